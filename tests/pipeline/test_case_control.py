"""Rows that are sampled already give the same fit, wide or long."""

import numpy as np
import pandas as pd
import pytest
from studies import call, exported, messages

import remscale
from remscale import InputError, Study
from remscale.features.shards import prepared

KEYS = {"format": "case-control", "kind": "linear"}


@pytest.fixture(scope="module")
def wide():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 2))
    x = np.where(rng.random((400, 1)) < 1 / (1 + np.exp(x[:, 1:] - x[:, :1])), x, x[:, ::-1])
    return pd.DataFrame({"x": x[:, 0], "x_2": x[:, 1]})


def long_of(wide, **names):
    rows = [wide[[name]].rename(columns={name: "x"}).assign(case=name == "x", stratum=wide.index) for name in wide]
    return pd.concat(rows).sample(frac=1, random_state=0).rename(columns=names)


def test_long_rows_in_any_order_equal_wide_ones(wide, monkeypatch):
    monkeypatch.setattr(prepared, "_SHARD_ROWS", 77)
    expected = exported(Study.from_tables(wide, **KEYS))
    assert expected.query("case == 1").x.sort_values().tolist() == sorted(wide.x)
    for rows, keys in [
        (long_of(wide), {}),
        (long_of(wide, case="IS_OBSERVED", stratum="EVENT_INTERVAL"), {}),
        (long_of(wide, case="y", stratum="g"), {"columns": {"case": "y", "stratum": "g"}}),
    ]:
        pd.testing.assert_frame_equal(exported(Study.from_tables(rows, **KEYS, **keys)), expected)


@pytest.mark.parametrize("name", ["rows.csv", "rows.parquet"])
def test_an_export_with_offsets_and_short_risk_sets_reproduces_its_fit(tmp_path, name):
    nodes = pd.DataFrame({"id": range(1, 13), "team": ["a", "b", None] * 4, "time": [0] * 4 + [60] * 8})
    keys = {"network": "repeated", "receiver_choice": True, "controls": 5, "counter_match": "partners"}
    first = remscale.fit(messages(), ["log1p(reciprocity)", "receiver.team"], kind="linear", nodes=nodes, **keys)
    first.study.export(tmp_path / name)
    call("init", tmp_path / name, "--out", tmp_path / "s.toml")
    assert Study.open(tmp_path / "s.toml").settings.data.format == "case-control"
    again = remscale.fit(tmp_path / name, **KEYS)
    pd.testing.assert_frame_equal(again.coefficients(), first.coefficients(), rtol=1e-6)
    with pytest.raises(InputError, match=r"column 'case' marks some rows as controls.*case-control"):
        remscale.fit(tmp_path / name, network="repeated")
    cases = Study.from_tables(tmp_path / name, network="repeated", where={"case": 1}).run("ingest").store
    assert cases.n_events == first.summary()["events_modelled"]


def test_a_column_named_offset_is_an_offset_or_a_term_and_never_both(wide):
    both = wide.assign(offset=wide.x, offset_2=wide.x_2)
    with pytest.raises(InputError, match="could be a term or the log sampling weight"):
        remscale.fit(both, **KEYS)
    plain, shifted = remscale.fit(wide, **KEYS), remscale.fit(both, **KEYS, columns={"offset": "offset"})
    assert shifted.coefficients().estimate.tolist() == pytest.approx([plain.coefficients().estimate[0] - 1], abs=1e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda wide: long_of(wide).query("stratum != 7 or not case"), "'7' in column 'stratum'.*exactly one case"),
        (lambda wide: wide.astype(str).assign(x_2=["oops", *map(str, range(399))]), "row 1: 'oops'.*mostly numbers"),
        (lambda wide: wide.assign(event=wide.x, event_2=wide.x_2), "cannot be named 'event'"),
    ],
)
def test_rows_that_cannot_be_fitted_as_they_stand_are_refused(wide, change, message):
    with pytest.raises(InputError, match=message):
        remscale.fit(change(wide), **KEYS)


def test_each_wide_row_is_modelled_or_set_aside(wide):
    rows = wide.assign(time=[None] * 3 + list(range(397)), kind=["a", "b"] * 200)
    summary = remscale.fit(rows, **KEYS, where={"kind": "a"}, start=101).summary()
    assert (summary["events_modelled"], summary["history_only"]) == (148, 50)
    assert summary["set_aside"] == {"filtered": 200, "missing_time": 2}
