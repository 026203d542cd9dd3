"""Butts' model and its relatives.

speed        Exact timing fits of the classroom and of Irvine.
sampled      A sampled timing fit of Irvine, beside the exact one.
large        A sampled timing fit of 10M messages, beside the four-term study of their order.
truth        The coverage of the timing likelihood, and the level of the tests of fit.
simulation   The time to draw an event, among ever more nodes; and refits of simulated streams.
"""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import remscale
from benchmarks import measure
from benchmarks.real_data import DATA, messages
from remscale.data_specs.model import Model
from remscale.data_specs.summaries import quantile_95
from remscale.model.exact.fitting import fit_exact

TURNS = ["rank_received", "rank_sent", "shift(AB-BA)", "shift(AB-BY)", "shift(AB-AY)"]
FOUR = ["sender_outdegree", "receiver_indegree", "inertia", "reciprocity"]
TRUTH = {"intercept": -3.0, "shift(AB-BA)": 2.0, "sender.x": 0.6, "global.night": -1.0, "recency(time_since_pair)": 1.0}
_NODES, _END, _DAY = 15, 60.0, 10.0


def speed(root: Path, size: int) -> None:
    terms = ("sender_outdegree(share=true)", "sender.teacher", "sender.female", "receiver.teacher", *TURNS)
    keys = {"nodes": DATA / "classroom/nodes.csv", "network": "repeated", "start": 0, "end": 50.92}
    context = remscale.Study.from_tables(DATA / "classroom/events.csv", out=root / "classroom", **keys).run("ingest")
    for cluster in ((), "none"):
        model, seconds = Model(kind="cox", likelihood="timing", terms=terms, cluster=cluster), []
        for _ in range(6):
            start = time.perf_counter()
            fit_exact(context.store, None, context.settings.sample, model, context.resources)
            seconds.append(time.perf_counter() - start)
        measure.show([f"classroom, timing, cluster = {cluster or 'default'}", f"{np.median(seconds[1:]):.3f} s"])

    terms = (
        *TURNS,
        "shift(AB-XA)",
        "shift(AB-XB)",
        "shift(AB-XY)",
        "log1p(sender_outdegree)",
        "log1p(receiver_indegree)",
    )
    (study := root / "irvine.toml").write_text(
        f'[data]\nsource = "{DATA}/irvine/CollegeMsg.txt.gz"\nnetwork = "repeated"\n'
        'columns = { sender = "src", receiver = "dst" }\n'
        f'[model]\nkind = "cox"\nlikelihood = "timing"\nterms = {list(terms)}\n'
    )
    cost = measure.remscale("run", study)
    measure.show(["Irvine, timing, from the shell", f"{cost.seconds:.1f} s", f"{cost.peak_gb:.1f} GB"])


def draw_stream(seed: int) -> dict[str, pd.DataFrame]:
    """Draw from ``TRUTH`` by thinning, with none of remscale's terms."""
    rng, x = np.random.default_rng(seed), np.linspace(-1, 1, _NODES)
    intercept, reply, slope, night, recency = TRUTH.values()
    steady = np.where(np.eye(_NODES, dtype=bool), -np.inf, intercept + slope * x[:, None])
    last, score, now, events = np.full(steady.shape, -np.inf), steady, 0.0, []
    while True:
        bound = np.exp(score + recency / (1 + now - last)).sum()
        if (now := now + rng.exponential() / bound) > _END:
            break
        rates = np.exp(score + recency / (1 + now - last) + night * (now % _DAY >= _DAY / 2)).ravel().cumsum()
        if (pair := np.searchsorted(rates, rng.random() * bound)) < rates.size:
            sender, receiver = divmod(int(pair), _NODES)
            events.append((sender, receiver, now))
            last[sender, receiver], score = now, steady.copy()
            score[receiver, sender] += reply
    halves = np.arange(2 * _END / _DAY)
    return {
        "events": pd.DataFrame(events, columns=["sender", "receiver", "time"]),
        "nodes": pd.DataFrame({"id": range(_NODES), "x": x}),
        "globals": pd.DataFrame({"time": halves * _DAY / 2, "night": halves % 2}),
    }


def sampled(root: Path, size: int) -> None:
    terms, found = [*TURNS, "log1p(sender_outdegree)", "log1p(receiver_indegree)"], {}
    keys = {"events": messages("irvine"), "terms": terms, "network": "repeated", "likelihood": "timing", "out": root}
    exact = remscale.fit(kind="cox", **keys).coefficients().set_index("term")
    for more in ({"seed": 0}, {"seed": 1}, {"seed": 2}, {"controls": 1}, {"proposal": "uniform"}):
        try:
            rows = remscale.fit(kind="linear", **keys, **more).coefficients().set_index("term")
            gap, errors = (
                abs(rows.estimate - exact.estimate) / exact.estimate.abs().clip(lower=1),
                rows.cluster_se / exact.cluster_se,
            )
            found[str(more)] = {"largest gap": gap.max(), "least error ratio": errors.min(), "greatest": errors.max()}
        except remscale.InputError as error:
            print(more, error)
    print(pd.DataFrame(found).T.round(3))


def write_messages(path: Path, n_events: int, n_nodes: int) -> None:
    """Write a log with heavy tails, in which a third of the messages answer an earlier one, most often a recent one."""
    rng = np.random.default_rng(0)
    activity = np.cumsum(rng.pareto(2, n_nodes) + 1)
    ends = np.searchsorted(activity, rng.random((n_events, 2)) * activity[-1])
    asked = np.arange(n_events) - np.exp(rng.uniform(0, 9, n_events)).astype(int)
    replies = np.flatnonzero((rng.random(n_events) < 1 / 3) & (asked >= 0))
    ends[replies] = ends[asked[replies], ::-1]
    table = {"sender": ends[:, 0], "receiver": ends[:, 1], "time": np.cumsum(rng.exponential(size=n_events))}
    pd.DataFrame(table).to_parquet(path)


def large(root: Path, size: int) -> None:
    write_messages(root / "log.parquet", n_events := 25_000 * size, n_events // 100)
    timing = f'likelihood = "timing"\nterms = {TURNS}'
    studies = {
        "four terms, one uniform control": f'terms = {FOUR}\n[sample]\nproposal = "uniform"',
        "four terms": f"terms = {FOUR}",
        "timing, one uniform control": f'{timing}\n[sample]\nproposal = "uniform"',
        "timing": timing,
    }
    for name, keys in studies.items():
        (study := root / f"{name}.toml").write_text(
            f'[data]\nsource = "log.parquet"\nnetwork = "repeated"\n[model]\n{keys}'
        )
        costs = {stage: measure.remscale(stage, study) for stage in ("ingest", "features", "fit")}
        cells = (f"{stage} {cost.seconds:.0f} s, {cost.peak_gb:.1f} GB" for stage, cost in costs.items())
        measure.show(
            [f"{n_events:,} messages, {name}", *cells, f"{sum(cost.seconds for cost in costs.values()):.0f} s"]
        )


def truth(root: Path, size: int) -> None:
    covered, rejected, terms = [], [], list(TRUTH)[1:]
    for seed in range(size):
        keys, own = draw_stream(seed) | {"network": "repeated"}, {}
        for kind in ("cox", "linear"):
            timed = remscale.fit(terms=terms, kind=kind, likelihood="timing", start=0, end=_END, **keys)
            rows = timed.coefficients().set_index("term")
            error = abs(rows.estimate - pd.Series(TRUTH))
            own[kind, "model-based"] = error < quantile_95(None) * rows.se
            own[kind, "default"] = error < rows.upper - rows.estimate
            if kind == "cox":
                rejected.append(timed.check().assign(fit="cox, timing"))
            ordered = remscale.fit(terms=[term for term in terms if term != "global.night"], kind=kind, **keys)
            rejected.append(ordered.check().assign(fit=f"{kind}, order"))
        covered.append(pd.DataFrame(own))
    print(f"Of {size} streams, the % whose 95% interval holds the truth:")
    print((100 * pd.concat(covered).groupby(level=0).mean()).round(1).to_string())
    print("The % of tests that reject at 5%:")
    tests = pd.concat(rejected).assign(rejects=lambda tests: 100 * (tests.p <= 0.05))
    print(tests.groupby(["fit", "hypothesis", "term"]).rejects.mean().round(1).to_string())


def simulation(root: Path, size: int) -> None:
    terms = ["log1p(sender_outdegree)", "log1p(receiver_indegree)", "any(reciprocity)", "shift(AB-BA)"]
    for n_nodes in (100, 1000, 10_000, 100_000):
        write_messages(root / "log.parquet", 10 * size, n_nodes)
        keys = {"nodes": pd.DataFrame({"id": range(n_nodes)}), "terms": terms, "kind": "cox", "network": "repeated"}
        result = remscale.fit(root / "log.parquet", **keys)
        setup, start = measure.seconds_of(partial(result.simulate, 1)), time.perf_counter()
        drawn = result.simulate(seed=n_nodes).events.drop(columns="replicate")
        each = (time.perf_counter() - start - setup) / len(drawn)
        first, again = result.coefficients(), remscale.fit(drawn, **keys).coefficients()
        errors = ((again.estimate - first.estimate) / again.se).round(1).tolist()
        measure.show([f"{n_nodes:,} nodes", f"{1000 * each:.1f} ms an event", f"refit, in standard errors: {errors}"])


def main() -> None:
    checks = speed, sampled, large, truth, simulation
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--quick", action="store_true", help="a twentieth of the streams and the events")
    parser.add_argument("--checks", nargs="+", default=[check.__name__ for check in checks])
    options = parser.parse_args()
    for check in (check for check in checks if check.__name__ in options.checks):
        if check in (speed, sampled) and not DATA.is_dir():
            print(f"Skipped: {check.__name__} needs the public data sets, in {DATA}.")
            continue
        with tempfile.TemporaryDirectory() as folder:
            check(Path(folder), 20 if options.quick else 400)


if __name__ == "__main__":
    main()
