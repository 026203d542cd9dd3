"""Default fits on public data, where every model is wrong: their gap to whole risk sets, and the level of their tests.

gaps       Linear estimates beside exact Cox, over three seeds, and beside one uniform control.
curves     Curves beside a smooth fit to every member of every risk set, made here by brute force.
placebos   The share of coin-flip attributes that are significant at 5%, and of their curves' points whose band holds 0.
"""

import argparse
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd

import remscale
from benchmarks.whole_set_curves import whole_set_curves

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
FIVE = ("sender_outdegree", "receiver_indegree", "inertia", "reciprocity", "transitivity")
CITING = ("receiver_indegree", "receiver_age", "time_since_received")
SEEDS = (0, 1, 2)


def logged(terms: Sequence[str]) -> list[str]:
    return [f"log1p({term})" for term in terms]


def messages(name: str) -> pd.DataFrame:
    if name == "irvine":
        table = pd.read_csv(DATA / "irvine/CollegeMsg.txt.gz", sep=r"\s+")
    else:
        table = pd.read_csv(DATA / "enron/enron_events.csv.gz").query("type == 'email'").iloc[:, 1:4]
    return table.set_axis(["sender", "receiver", "time"], axis=1)


def study_keys(name: str, scratch: Path) -> dict[str, Any]:
    """Give the data and the linear terms of one study."""
    if name in ("irvine", "enron"):
        return {"events": messages(name), "network": "repeated", "terms": logged(FIVE)}
    terms = [*logged(CITING), "text_similarity"]
    if name == "synthetic":
        remscale.synth(scratch / "synth", 300_000, vectors=True, quality=1.0)
        keys = {"format": "patentsview", "vectors": scratch / "synth/vectors"}
        return keys | {"events": scratch / "synth", "terms": [*terms, "class_jaccard"]}
    keys = {"events": DATA / name / "events.csv.gz", "nodes": DATA / name / "nodes.csv.gz", "terms": terms}
    return keys | ({"vectors": DATA / "hep-th/topics.csv.gz", "start": 11729} if name == "hep-th" else {})


def gaps(name: str, scratch: Path) -> None:
    keys = study_keys(name, scratch) | {"out": scratch / name}
    with patch("remscale.model.exact.problem.MAX_CELLS", np.inf):
        exact = remscale.fit(kind="cox", cluster="none", **keys).coefficients().set_index("term")
    print(f"{name}: exact {exact.estimate.round(3).tolist()}, se {exact.se.round(3).tolist()}")
    for more in ({"proposal": "uniform"}, *({"seed": seed} for seed in SEEDS)):
        result = remscale.fit(kind="linear", **keys, **more)
        gap = (result.coefficients().set_index("term").estimate - exact.estimate).abs()
        summary, relative = result.summary(), gap / exact.estimate.abs().clip(lower=1)
        reported = max(summary["gap"].values()) if summary["gap"] else np.nan
        print(
            f"  {more}: largest gap {relative.max():.3f} ({relative.idxmax()}), {(gap / exact.se).max():.2f} se; "
            f"reported {reported:.3f}; {summary['sampling']}",
            flush=True,
        )


def curves(name: str, scratch: Path) -> None:
    keys = study_keys(name, scratch) | {"out": scratch / name, "terms": FIVE}
    if name == "irvine":
        keys["events"] = keys["events"][:5000]
    else:
        keys |= {"terms": [*CITING, "text_similarity"], "start": 11464, "end": 11494}
    for seed in SEEDS:
        result = remscale.fit(seed=seed, **keys)
        if not seed:
            exact, cases = whole_set_curves(result)
        found = {}
        for label, effect in exact.items():
            own = result.effects().query("term == @label")
            found[label] = round(float(np.std(np.interp(cases[label], own.x, own.estimate) - effect)), 3)
        print(f"{name}, seed {seed}: RMS over the cases {found}", flush=True)


def _with_placebos(name: str, scratch: Path, count: int, rng: np.random.Generator, *, coins: bool) -> tuple[dict, dict]:
    """Give a study with ``count`` placebos of each kind, and their terms by kind."""
    keys, numbers = study_keys(name, scratch), range(count)

    def draw(prefix: str, size: int) -> dict[str, np.ndarray]:
        return {f"{prefix}{k}": rng.choice([-1, 1], size) if coins else rng.uniform(-1, 1, size) for k in numbers}

    terms = {"senders": [f"sender.s{k}" for k in numbers], "receivers": [f"receiver.r{k}" for k in numbers]}
    if name == "hep-th":
        # A citing paper is the same throughout its risk set, so its placebo acts on the effect of age.
        nodes = pd.read_csv(keys["nodes"])
        terms["senders"] = [f"sender.s{k}:log1p(receiver_age)" for k in numbers if coins]
        terms["pairs"] = [f"{'same' if coins else 'absdiff'}(p{k})" for k in numbers]
        keys |= {"terms": logged(CITING), "vectors": None, "start": 11464, "end": 11524}
    else:
        events = keys["events"]
        nodes = pd.DataFrame({"id": np.unique(events[["sender", "receiver"]])})
        ends = np.unique(np.sort(events[["sender", "receiver"]].query("sender != receiver"), axis=1), axis=0)
        pairs = pd.DataFrame({"sender": ends[:, 0], "receiver": ends[:, 1], **draw("p", len(ends))})
        both = pd.concat([pairs, pairs.rename(columns={"sender": "receiver", "receiver": "sender"})])
        # Only pairs that fire are listed. A slope cannot tell them from the rest, and a curve could.
        terms["pairs"] = [f"pair.p{k}" if coins else f"absdiff(p{k})" for k in numbers]
        keys |= {"terms": logged(FIVE[:4]), "pairs": both}
    keys["nodes"] = nodes.assign(**draw("s", len(nodes)), **draw("r", len(nodes)), **draw("p", len(nodes)))
    return keys | {"terms": [*keys["terms"], *chain(*terms.values())]}, terms


def placebos(name: str, scratch: Path, kind: str, total: int) -> None:
    # Many placebos in one fit would take up a small network's few degrees of freedom.
    rng, rows, at_once = np.random.default_rng(0), [], 1 if kind == "spline" else 2 if name == "enron" else 10
    for number in range(total // at_once):
        keys, terms = _with_placebos(name, scratch, at_once, rng, coins=kind != "spline")
        result = remscale.fit(kind=kind, seed=number % 3, **keys)
        for role, own in terms.items():
            if kind == "spline":
                bands = result.effects().loc[lambda table, own=own: table.term.isin(own)]
                rows.append((role, ((bands.lower <= 0) & (bands.upper >= 0)).mean(), np.nan))
            else:
                found = result.coefficients().query("term in @own")
                rows += [(role, row.p < 0.05, abs(row.estimate) > 1.96 * row.se) for row in found.itertuples()]
    shares = 100 * pd.DataFrame(rows, columns=["role", "default", "model-based"]).set_index("role").astype(float)
    what = "points whose band holds zero" if kind == "spline" else "significant"
    print(
        f"{name}, {kind}, % {what}: {shares.groupby('role').mean().dropna(axis=1, how='all').round(1).to_dict()}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--quick", action="store_true", help="Enron alone, with 20 placebos")
    parser.add_argument("--checks", nargs="+", default=["gaps", "curves", "placebos"])
    parser.add_argument("--data", nargs="+", default=["irvine", "enron", "hep-th", "vis-papers", "synthetic"])
    parser.add_argument("--kinds", nargs="+", default=["linear", "cox", "spline"], help="for placebos")
    options = parser.parse_args()
    if not DATA.is_dir():
        print(f"Skipped: the public data sets are not in {DATA}.")
        return
    for name in ["enron"] if options.quick else options.data:
        with TemporaryDirectory() as folder:
            if "gaps" in options.checks:
                gaps(name, Path(folder))
            if "curves" in options.checks and name in ("irvine", "hep-th"):
                curves(name, Path(folder))
            for kind in options.kinds if "placebos" in options.checks and name in ("irvine", "enron", "hep-th") else ():
                placebos(name, Path(folder), kind, (20 if options.quick else 200) // (20 if kind == "spline" else 1))


if __name__ == "__main__":
    main()
