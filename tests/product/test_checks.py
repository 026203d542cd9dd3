"""Checks and comparisons of fits, and the tables and terms of time, as users meet them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import chi2
from studies import call, exported, messages, stored, write_study

import remscale
from remscale import InputError, Study

LOG = messages(600)
REPLY = ["any(reciprocity(window=20))"]


def fit(terms, events=LOG, **keys):
    return remscale.fit(events, terms, **{"kind": "cox", "network": "repeated"} | keys)


def test_compare_gives_criteria_and_tests_nested_exact_fits_only():
    fits = {
        "small": fit(REPLY),
        "other": fit(["log1p(inertia)"]),
        "plain": fit([*REPLY, "log1p(inertia)", "log1p(reciprocity)"], cluster="none"),
        "sampled": fit([*REPLY, "log1p(inertia)"], kind="linear", controls=1, proposal="uniform"),
        "clustered": fit(["any( reciprocity(window=20.0) )", "log1p(reciprocity)"]),
    }
    found = remscale.compare(fits)
    table, own = found.fits, {name: result.summary()["log_likelihood"] for name, result in fits.items()}
    assert table.against.dropna().to_dict() == {"plain": "small", "clustered": "small"}
    assert table.p["plain"] == pytest.approx(chi2.sf(2 * (own["plain"] - own["small"]), 2))
    assert table.p["clustered"] > chi2.sf(table.lr["clustered"], 1)
    assert table.bic["plain"] == pytest.approx(3 * np.log(600) - 2 * own["plain"])
    # On whole risk sets, the sampled estimates fall just short of the exact ones.
    best = fit([*REPLY, "log1p(inertia)"]).summary()["log_likelihood"]
    assert best - 20 < table.log_likelihood["sampled"] < best < own["sampled"] - 1000
    assert len(found.coefficients) == 9 and "log1p(inertia)" in repr(found)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"events": messages(600, seed=1)}, "modelled events"),
        ({"receiver_choice": True}, "risk sets"),
        ({"likelihood": "timing"}, "likelihood"),
        ({"kind": "aalen"}, "no likelihood"),
    ],
)
def test_fits_that_cannot_be_compared_are_refused(keys, message):
    with pytest.raises(InputError, match=message):
        remscale.compare([fit(REPLY), fit(REPLY, **keys)])


def test_residuals_and_the_baseline_equal_their_definitions():
    result = fit(["receiver_indegree"])
    beta, degree, rows = result.coefficients().estimate[0], np.zeros(13), []
    for receiver in LOG.receiver:
        score = np.repeat(beta * degree[1:], 11)
        own, total = beta * degree[receiver], np.exp(score).sum()
        rows.append(((score > own).sum() + ((score == own).sum() + 1) / 2, 2 * (np.log(total) - own), 1 / total))
        degree[receiver] += 1
    found, (rank, deviance, hazard) = result.residuals(), np.array(rows).T
    assert (found.receiver.astype(int) == LOG.receiver).all() and (found.risk_set_size == 132).all()
    assert_allclose(found[["rank", "deviance"]].T, [rank, deviance])
    assert_allclose(result.baseline().cumulative, np.cumsum(hazard))


@pytest.mark.parametrize("likelihood", ["order", "timing"])
def test_the_check_finds_what_was_left_out_and_what_changed(likelihood):
    rng = np.random.default_rng(1)
    sender = np.where(np.arange(600) < 300, rng.integers(0, 20, 600), rng.integers(0, 10, 600))
    events = pd.DataFrame({"sender": sender, "receiver": (sender + rng.integers(1, 20, 600)) % 20})
    nodes = pd.DataFrame({"id": range(20), "late": [1] * 10 + [0] * 10, "coin": [0, 1] * 10})
    keys = {"events": events.assign(time=rng.exponential(size=600).cumsum()), "nodes": nodes, "likelihood": likelihood}
    p = fit(["sender.late", "receiver.coin"], **keys).check(["sender.coin"]).set_index("term").p
    assert p["sender.late"] == p["(all terms)"] == 0.0005 and p.drop(["sender.late", "(all terms)"]).min() > 0.01
    p = (
        fit(["receiver.coin"], **keys)
        .check(["sender.late", "receiver.coin", "log1p(receiver.coin)"])
        .set_index("term")
        .p
    )
    assert p["sender.late"] == 0.0005 and "log1p(receiver.coin)" not in p


def test_an_ordered_list_goes_from_init_to_its_checks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    named = LOG.assign(sender=LOG.sender.replace(1, "=one"), receiver=LOG.receiver.replace(1, "=one"))
    (tmp_path / "calls.csv").write_text(named.drop(columns="time").to_csv(index=False).replace("\n", "\n\n", 5))
    with pytest.raises(InputError, match="ordered = true"):
        stored("calls.csv", network="repeated")
    with pytest.raises(InputError, match="'time' would be ignored"):
        stored(LOG, network="repeated", ordered=True)
    call("init", "calls.csv", "--ordered")
    assert Study.open("study.toml").run("ingest").store.n_events == 600
    keys = {"network": "repeated", "ordered": True}
    assert stored("calls.csv", **keys) == stored(named.astype(str).assign(time=LOG.time + 1), network="repeated")
    for name, terms in (("a", REPLY), ("b", [*REPLY, "shift(AB-BA)"])):
        write_study(tmp_path / f"{name}.toml", source="calls.csv", kind="cox", terms=terms, **keys)
    assert "lr_df" in call("compare", "a.toml", "b.toml") and "log1p(inertia)" in call("check", "b.toml")
    call("residuals", "b.toml", "out.csv")
    assert "'=one" in set(pd.read_csv("out.csv").sender)
    assert "rightly left out" in Study.open("b.toml").report().read_text()


def test_the_calendar_is_that_of_the_time_zone_and_its_rates_are_events_over_exposure():
    zone, rng = "Australia/Adelaide", np.random.default_rng(0)  # half an hour off, and its clocks go back on 7 April
    minutes = pd.date_range("2024-03-25", "2024-04-15", freq="min", tz=zone, inclusive="left")
    times = minutes[np.sort(rng.choice(len(minutes), 600, replace=False))] + pd.Timedelta("30s")
    events, keys = LOG.assign(time=times), {"time_zone": zone, "start": "2024-03-25", "end": "2024-04-14"}
    for term, label in (("hour", "%H:00"), ("weekday", "%A")):
        rates = times.strftime(label).value_counts() / (minutes.strftime(label).value_counts() * 132 / 1440)
        found = fit([term], events, likelihood="timing", **keys).coefficients().set_index("term").estimate
        fitted = [found["intercept"] + found.get(f"{term}[{level}]", 0) for level in rates.index]
        assert_allclose(fitted, np.log(rates), atol=1e-6)
    study = Study.from_tables(events, network="repeated", terms=["hour(harmonics=2)"], proposal="uniform", **keys)
    hours = exported(study).query("case == 1").sort_values("time")["hour(harmonics=2)"]
    assert_allclose(hours, times.hour + 0.5)


@pytest.mark.parametrize("kind", ["linear", "spline"])
def test_controls_from_the_model_give_the_exact_fit_of_shifts_and_ranks(kind):
    terms = ["shift(AB-BA)", "shift(AB-XY)", "rank_received", "shift(AB-AY):global.busy"]
    keys = {"globals": pd.DataFrame({"time": [0, 200, 400], "busy": [0, 1, 0]})}
    exact = fit(terms, **keys).coefficients().set_index("term")
    sampled = (
        fit([f"linear({term})" for term in terms], kind=kind, controls=20, **keys).coefficients().set_index("term")
    )
    assert (abs(sampled.estimate[terms] - exact.estimate[terms]) < 0.5 * exact.se[terms]).all()


def test_a_changed_table_of_globals_is_fitted_afresh(tmp_path):
    keys = {"likelihood": "timing", "out": tmp_path}
    for sign in (1, -1):
        table = pd.DataFrame({"time": [0, 100.5], "x": [0, sign]})
        found = fit(["global.x"], LOG.drop(range(101, 600, 2)), globals=table, end=600, **keys).coefficients()
        assert found.estimate[1] == pytest.approx(sign * np.log(249 / 499.5 / (101 / 100.5)))
    with pytest.raises(InputError, match="several values"):
        fit(["global.x"], globals=pd.DataFrame({"time": [0, 0], "x": [0, 1]}), **keys)


@pytest.mark.parametrize(
    ("terms", "keys", "message"),
    [
        (REPLY, {"kind": "aalen", "likelihood": "timing"}, "does not go with"),
        (REPLY, {"receiver_choice": True, "likelihood": "timing"}, "does not go with"),
        (REPLY, {"ties": "efron", "likelihood": "timing"}, "would do nothing"),
        (REPLY, {"drift": "hold"}, "would do nothing"),
        (REPLY, {"start": 5, "end": 5, "likelihood": "timing"}, "no length"),
        (["global.x"], {"globals": pd.DataFrame({"time": [0, 9], "x": [0, 1]})}, "constant within every risk set"),
    ],
)
def test_keys_that_do_not_go_together_are_refused(terms, keys, message):
    with pytest.raises(InputError, match=message):
        fit(terms, **keys)


def test_a_plugin_asks_about_pairs_partners_and_ids(tmp_path):
    (plugin := tmp_path / "mine.py").write_text("""
from remscale.features.terms import Term, term
import numpy as np

@term("from_friends")
class FromFriends(Term):
    def values(self, sender, receiver, time):
        network = self.history.network()
        row, friend = network.partners(sender, time, "in")
        counts = network.count(friend, receiver[row], time[row]) * (friend != network.numbers(["3"]))
        since = np.nan_to_num(time - network.last_time(sender, receiver, time), nan=-1)
        return np.bincount(row, counts, time.size) + 1000 * since + network.ids(receiver).astype(int) / 100
""")
    keys = {"network": "repeated", "terms": ["from_friends"], "plugins": [plugin], "proposal": "uniform"}
    for row in exported(Study.from_tables(LOG[:60], **keys)).itertuples():
        past, s, r = LOG[: int(row.time)], int(row.sender), int(row.receiver)
        to_r, friends = past[past.receiver == r], set(past.sender[past.receiver == s]) - {3}
        since = np.nan_to_num(row.time - to_r.time[to_r.sender == s].max(), nan=-1)
        assert row.from_friends == pytest.approx(to_r.sender.isin(friends).sum() + 1000 * since + r / 100)


def test_a_plugins_term_takes_the_place_of_a_built_in_one_in_its_own_study(tmp_path):
    (plugin := tmp_path / "mine.py").write_text("""
from remscale.features.terms import Term, term

@term("sender_degree")
@term("recency")
class Mine(Term):
    def __init__(self, history, scale=1):
        self.history, self.scale = history, scale

    def values(self, sender, receiver, time):
        return -self.scale * (1 + time)
""")
    keys = {"network": "repeated", "proposal": "uniform"}
    own = exported(Study.from_tables(LOG[:60], terms=["sender_degree", "recency(scale=2)"], plugins=[plugin], **keys))
    assert (own.sender_degree == -1 - own.time).all() and (own["recency(scale=2)"] == 2 * own.sender_degree).all()
    assert exported(Study.from_tables(LOG[:60], terms=["sender_degree"], **keys)).sender_degree.min() == 0
