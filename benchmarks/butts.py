"""Butts' model: its speed, the coverage of the timing likelihood, and the level of the tests of fit."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import remscale
from benchmarks import measure
from remscale.data_specs.model import Model
from remscale.data_specs.summaries import quantile_95
from remscale.model.exact.fitting import fit_exact

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
TURNS = ["rank_received", "rank_sent", "shift(AB-BA)", "shift(AB-BY)", "shift(AB-AY)"]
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


def truth(root: Path, size: int) -> None:
    covered, rejected, terms = [], [], list(TRUTH)[1:]
    for seed in range(size):
        keys = draw_stream(seed) | {"kind": "cox", "network": "repeated"}
        timed = remscale.fit(terms=terms, likelihood="timing", start=0, end=_END, **keys)
        rows = timed.coefficients().set_index("term")
        error = abs(rows.estimate - pd.Series(TRUTH))
        covered.append(
            {"model-based": error < quantile_95(None) * rows.se, "default": error < rows.upper - rows.estimate}
        )
        ordered = remscale.fit(terms=[term for term in terms if term != "global.night"], **keys)
        for name, result in (("timing", timed), ("order", ordered)):
            rejected.append(result.check().assign(likelihood=name, rejects=lambda tests: tests.p <= 0.05))
    print(f"Of {size} streams, the % whose 95% interval holds the truth:")
    print((100 * pd.concat(map(pd.DataFrame, covered)).groupby(level=0).mean()).round(1))
    print("The % of tests that reject at 5%:")
    print((100 * pd.concat(rejected).groupby(["likelihood", "hypothesis", "term"]).rejects.mean()).round(1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="20 streams, not 400")
    parser.add_argument("--checks", nargs="+", default=["speed", "truth"])
    options = parser.parse_args()
    for check in (speed, truth):
        if check is speed and not DATA.is_dir():
            print(f"Skipped: the speeds need the public data sets, in {DATA}.")
        elif check.__name__ in options.checks:
            with tempfile.TemporaryDirectory() as folder:
                check(Path(folder), 20 if options.quick else 400)


if __name__ == "__main__":
    main()
