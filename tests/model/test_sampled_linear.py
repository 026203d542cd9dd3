"""Linear effects on sampled risk sets, against R and published values, and the diagnoses of bad terms."""

import csv
import tempfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sampled_cases import choose_cases, curve, everything, fit, patent_shards, write

from remscale.data_specs.errors import InputError
from remscale.data_specs.manifests import Column

KINDS = ("linear", "spline")


def test_coefficients_and_both_standard_errors_equal_coxph(tmp_path):
    summary = fit(
        everything(tmp_path, 1500, parts=2)[0], "linear", "a", "b", "c", "g", "a:c", base={"g": "red"}
    ).summary()
    rows = list(csv.DictReader(Path(__file__).with_name("sampled_linear.csv").read_text().splitlines()[1:]))
    assert list(summary["coefficients"]) == ["a", "b", "missing(b)", "c", "g[green]", "g[$blue$]", "a:c"]
    for ours, theirs in zip(summary["coefficients"].values(), rows, strict=True):
        assert ours == pytest.approx({key: float(theirs[key]) for key in ours}, rel=1e-5)
    assert summary["log_likelihood"] == pytest.approx(float(rows[0]["log_likelihood"]), abs=1e-7)


def test_patent_sample_gives_the_known_answer(tmp_path):
    summary = fit(patent_shards(tmp_path), "linear", "lag", "sim", "jac_sim", "rec_outd").summary()
    found = [[row[key] for row in summary["coefficients"].values()] for key in ("estimate", "se")]
    # From shared/data/README.md, to the digits given there.
    expected = [
        [-1.696910e-4, 15.855526, 2.987872, 2.962182e-3],
        [1.348800e-5, 0.506177, 0.155654, 9.700406e-4],
    ]
    assert_allclose(found, expected, rtol=3e-6)
    assert summary["log_likelihood"] == pytest.approx(-979.89866, abs=1e-5)


def test_linear_effect_is_centred_over_the_controls_that_have_it(tmp_path):
    shards, values, offset = everything(tmp_path, 1500)
    result = fit(shards, "linear", "b")
    controls = values["b"][1:][np.isfinite(offset[1:])]
    line, row = curve(result, "b"), result.summary()["coefficients"]["b"]
    assert_allclose(line["estimate"], row["estimate"] * (line["x"] - np.nanmean(controls)))
    assert result.summary()["missing"]["b"]["controls"] == pytest.approx(np.isnan(controls).mean())


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    rng = np.random.default_rng(0)
    values = {"x": rng.normal(size=(3, 800)), "y": rng.normal(size=(3, 800)), "z": rng.normal(size=(3, 800))}
    values = choose_cases(rng, values, values["x"].copy())
    case, absent = np.arange(3)[:, None] == np.zeros(800), rng.random((3, 800)) < 0.2
    values |= {
        "sender.size": np.tile(1e9 + rng.normal(size=800), (3, 1)),
        "unix": 1.7e9 + values["x"],
        "double": 2 * values["x"] + 1,
        "tell": case * (rng.random(800) < 0.1) * 1.0,
        "sum": 3.0 * case - values["y"] * 50,
        "y100": values["y"] * 100,
        "y_gap": np.where(absent, np.nan, values["y"]),
        "z_gap": np.where(absent, np.nan, values["z"]),
        "control_gap": np.where(absent & ~case, np.nan, values["z"]),
        "count": np.where(absent, 0, rng.integers(1, 9, (3, 800))),
        "void": np.full((3, 800), np.nan),
        "endless": np.where(absent, np.inf, 1.0),
    }
    return write(tmp_path_factory.mktemp("awkward"), values)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("terms", "message"),
    [
        (("x", "sender.size"), "'sender.size' is constant within every risk set"),
        (("x", "y", "double"), "'double' is collinear with 'x' within"),
        (("x", "linear(tell)"), "tell.*separat|separat.*tell"),
        (("x", "void"), "'void' is missing for every"),
        (("endless",), "'endless' has infinite"),
        (("x", "linear(x)"), "listed twice"),
        (("time",), "x:time"),
        (("duble",), "Did you mean 'double'"),
    ],
)
def test_a_term_that_cannot_be_fitted_is_named(awkward, kind, terms, message):
    with pytest.raises(InputError, match=message):
        fit(awkward, kind, *terms)


def test_terms_that_separate_only_together_are_named(awkward):
    with pytest.raises(InputError, match=r"separated.*'sum', 'y100'"):
        fit(awkward, "linear", "sum", "y100")


def test_a_column_far_from_zero_loses_no_precision(awkward):
    near, far = (fit(awkward, "linear", name) for name in ("x", "unix"))
    assert far.summary()["coefficients"]["unix"] == pytest.approx(near.summary()["coefficients"]["x"], rel=1e-6)
    assert_allclose(far.effects()["estimate"], near.effects()["estimate"], atol=1e-4)


def test_a_smooth_term_that_separates_is_diagnosed(awkward):
    assert "'tell' separates" in " ".join(fit(awkward, "spline", "x", "tell").summary()["notes"])


@pytest.mark.parametrize("kind", KINDS)
def test_a_determined_indicator_is_dropped_and_reported(awkward, kind):
    summary = fit(awkward, kind, "x", "y_gap", "z_gap").summary()
    assert "missing(y_gap)" in summary["coefficients"]
    assert "missing(z_gap)" not in summary["coefficients"]
    assert "'missing(z_gap)' is collinear with 'missing(y_gap)'" in " ".join(summary["notes"])


def test_an_indicator_that_a_curve_determines_is_dropped(awkward):
    summary = fit(awkward, "spline", "x", "y_gap", "count").summary()
    assert not summary["coefficients"]
    assert "'missing(y_gap)' is determined by 'count'" in " ".join(summary["notes"])


def test_an_indicator_that_separates_has_no_estimate_and_spares_the_rest(awkward):
    summary = fit(awkward, "linear", "x", "control_gap").summary()
    assert summary["coefficients"]["missing(control_gap)"]["estimate"] is None
    assert summary["coefficients"]["x"]["estimate"] == pytest.approx(1, abs=0.2)


def test_each_element_of_a_vector_gets_a_coefficient_in_any_kind(tmp_path):
    rng = np.random.default_rng(1)
    values = {f"v[{k}]": rng.normal(size=(2, 3000)) for k in range(14)} | {"x": rng.random((2, 3000))}
    columns = [Column(f"v[{k}]", "v") for k in range(14)]
    shards = write(tmp_path, choose_cases(rng, values, values["v[3]"].copy()), columns=columns)
    result = fit(shards)
    assert_allclose([row["estimate"] for row in result.summary()["coefficients"].values()], np.eye(14)[3], atol=0.15)
    assert len(result.figure().axes) == 2


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        _, values, offset = everything(folder, 1500)
    print("event,case,cluster,offset,a,b,c,g")
    for member, event in zip(*np.nonzero(np.isfinite(offset)), strict=True):
        cells = (event, int(member == 0), event // 5, *(v[member, event] for v in (offset, *values.values())))
        print(*cells, sep=",")
