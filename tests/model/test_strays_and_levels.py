"""A stray value changes next to nothing, and a fit carries its own levels."""

import numpy as np
import pandas as pd
import pytest
from studies import messages

import remscale
from remscale import InputError
from remscale.model.design.knots import place_knots

LOG = messages(700)


@pytest.fixture(scope="module")
def citations():
    """Six years of papers, each citing earlier ones with an effect of age that falls quickly at first."""
    rng = np.random.default_rng(0)
    day = np.sort(rng.choice(2200, 1200, replace=False))
    rows = []
    for sender in range(20, 1200):
        rate = 1 / (day[sender] - day[:sender] + 20)
        rows += [(sender, r) for r in rng.choice(sender, 8, replace=False, p=rate / rate.sum())]
    dates = (np.datetime64("1995-01-01") + day).astype(str)
    return pd.DataFrame(rows, columns=["sender", "receiver"]), pd.DataFrame({"id": range(1200), "time": dates})


@pytest.mark.parametrize("stray", ["9178-01-01", "1074-01-01"])
def test_one_mistyped_year_leaves_the_age_curve_as_it_was(citations, stray):
    events, nodes = citations

    def fall(nodes):
        result = remscale.fit(events, ["receiver_year", "receiver_age"], kind="spline", nodes=nodes, controls=3)
        young, old = result.score({"receiver_age": [30, 365], "receiver_year": 1997})
        return old - young, result

    clean, (dirty, result) = fall(nodes)[0], fall(nodes.assign(time=nodes.time.mask(nodes.id == 600, stray)))
    assert clean == pytest.approx(np.log(50 / 385), abs=0.15)
    assert dirty == pytest.approx(clean, abs=0.05)
    assert result.plot().axes[1].get_xlim()[1] < 2200
    assert "'600'" in result.summary()["notes"][0]


def test_a_long_tail_and_a_point_mass_are_no_strays():
    rng = np.random.default_rng(0)
    for sample in (
        np.floor(rng.pareto(1.1, 50_000)),
        np.r_[np.zeros(980), 100 + np.arange(20.0)],
        rng.lognormal(0, 2, 9999),
    ):
        assert place_knots("x", "", sample, 255).usual is None
    axis = place_knots("x", "", np.r_[rng.random(5000), -1e6, 1e9, 2e9], 32)
    assert len(axis.knots) <= 32 and (np.diff(axis.knots) > 0).all() and (np.diff(axis.places) > 0).all()
    assert np.ptp(axis.places[(axis.knots >= 0) & (axis.knots <= 1)]) > 0.85


@pytest.mark.parametrize("kind", ["linear", "cox"])
def test_a_product_with_time_depends_on_neither_its_zero_nor_a_stray(kind):
    def fitted(time, terms=("log1p(reciprocity)", "log1p(reciprocity):time")):
        return remscale.fit(LOG.assign(time=time), terms, kind=kind, network="repeated", controls=131)

    plain, unix = fitted(LOG.time), fitted(LOG.time + 1_600_000_000)
    assert unix.summary()["time_origin"] == 1_600_000_350 and "1600000350" in unix.summary()["notes"][0]
    np.testing.assert_allclose(unix.coefficients().estimate, plain.coefficients().estimate, rtol=1e-6)
    main = plain.coefficients().iloc[0]
    assert np.ptp(unix.score({"log1p(reciprocity)": [0, 1], "time": 1_600_000_350})) == pytest.approx(main.estimate)
    stray = fitted(LOG.time.replace(699, 10**9)).coefficients()
    assert (abs(stray.estimate - plain.coefficients().estimate) < 0.2 * plain.coefficients().se).all()


@pytest.mark.parametrize("kind", ["spline", "linear", "cox"])
def test_a_first_level_that_separates_costs_no_other_its_estimate(kind):
    nodes = pd.DataFrame({"id": range(13), "team": ["idle", *["a", "b", "b", "c"] * 3]})
    result = remscale.fit(LOG, ["receiver.team"], kind=kind, nodes=nodes, network="repeated", controls=3)
    table = result.coefficients().set_index("term")
    assert "receiver.team[b]" not in table.index
    assert (table.se[["receiver.team[a]", "receiver.team[c]"]] < 0.15).all()
    scores = result.score({"receiver.team": ["b", "c"]})
    assert scores[1] - scores[0] == pytest.approx(table.estimate["receiver.team[c]"])


@pytest.mark.parametrize("kind", ["spline", "linear", "cox"])
def test_a_held_result_keeps_its_levels_when_the_nodes_change(tmp_path, kind):
    nodes = pd.DataFrame({"id": range(1, 13), "team": ["a", "b", "c"] * 4})
    nodes.to_csv(path := tmp_path / "n.csv", index=False)
    result = remscale.fit(LOG, ["receiver.team"], kind=kind, nodes=path, network="repeated")
    before = result.predict(1, k=20).set_index("receiver").score
    pd.concat([pd.DataFrame({"id": ["0", "00"], "team": ["c", "new"]}), nodes]).to_csv(path, index=False)
    after = result.predict(1, k=20).set_index("receiver").score
    pd.testing.assert_series_equal(after[before.index], before)
    assert after["0"] == before["3"] != after["00"] == result.score({"receiver.team": [np.nan]})[0]
    if kind != "cox":
        assert result.model.score({"receiver.team": np.array([7.0])})[0] == after["00"]
    nodes.assign(team=range(12)).to_csv(path, index=False)
    with pytest.raises(InputError, match="between numbers and categories"):
        result.predict(1)


def test_levels_that_are_numbers_are_scored_by_name():
    nodes = pd.DataFrame({"id": range(1, 13), "x": pd.Categorical([2, 1, 0] * 4)})
    result = remscale.fit(LOG, ["receiver.x"], kind="cox", nodes=nodes, network="repeated")
    np.testing.assert_array_equal(
        result.score({"receiver.x": [0, 1, 2]}), result.score({"receiver.x": ["0", "1", "2"]})
    )


def test_two_mode_prediction_finds_the_sender_among_nodes_of_one_id():
    result = remscale.fit(LOG, ["inertia"], kind="spline", network="repeated", two_mode=True, infer_entry=True)
    assert all(len(result.predict(sender, k=3)) == 3 for sender in range(1, 13))
    assert result.coefficients().empty and "estimate" in result.coefficients()
