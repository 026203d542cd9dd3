"""Redraw the DREAM paper's simulation study: recovery, likelihood, time, and the choice of architecture."""

import argparse
import csv
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.known_effects import Floats
from benchmarks.mgcv import FIRST_SEED, fit_bam, has_mgcv, timed_fit, warm_up
from remscale.data_specs.model import ARCHITECTURES, Model
from remscale.features.paper_simulation import PaperSimulation
from remscale.model.checks.selection import cross_validate
from remscale.model.plots.style import ACCENT, COLOURS, draw_band, label, panels
from remscale.model.sampled_fit import SampledFit
from remscale.pipeline.resources import Resources
from remscale.pipeline.storage.shards import Shards

GRID = np.linspace(0, 1, 2001)
PER_EVENTS = 500_000


def _read(shards: Shards) -> dict[str, Floats]:
    names = [column.name for column in shards.columns]
    groups = [shards.read(group, names) for group in shards.groups]
    return {name: np.hstack([group[name] for group in groups]).astype(np.float64) for name in names}


def _log_choice(score: Floats) -> Floats:
    return score - np.logaddexp.reduce(score)


def _write(path: Path, rows: list[dict[str, Any]]) -> None:
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    print(f"\n{path}\n" + "".join(f"{name:>20}" for name in rows[0]))
    for row in rows:
        print(
            "".join(f"{cell:20.8g}" if isinstance(cell, float) else f"{cell:>20}" for cell in row.values()),
            flush=True,
        )


def draw_recovery(fit: SampledFit, simulation: PaperSimulation, values: dict[str, Floats], path: Path) -> None:
    """Figure 2."""
    effects = fit.effects()
    with panels(2) as (figure, grid):
        for axes, (name, truth), title in zip(grid, simulation.truth.items(), ("Sender", "Receiver"), strict=True):
            x, *band = (effects[column][effects["term"] == name] for column in ("x", "estimate", "lower", "upper"))
            draw_band(axes, x, *band)
            axes.plot(x, truth(x) - truth(values[name][1]).mean(), "--", color=ACCENT, linewidth=1, label="truth")
            label(axes, f"{title} effect", "covariate", "effect on log rate")
        grid[0].legend()
    for suffix in (".pdf", ".png"):
        figure.savefig(path.with_suffix(suffix))


def compare_likelihoods(scratch: Path, out: Path, n_events: int, n_seeds: int, with_bam: bool) -> None:
    """Table 1, averaged over seeds, with the shortfall from the truth on held-out events per 500,000."""
    found: dict[str, list[list[float]]] = {}
    for seed in range(FIRST_SEED, FIRST_SEED + n_seeds):
        simulation = PaperSimulation(seed=seed)
        shards = simulation.write(scratch / f"table-{seed}", n_events)
        seen, unseen = _read(shards), simulation.draw(4 * n_events, first=n_events).values
        fits = {"dream": timed_fit(shards, Model())[0], "spline": timed_fit(shards, Model(kind="spline"))[0]}
        if seed == FIRST_SEED:
            draw_recovery(fits["dream"], simulation, seen, out / "figure2")
        scores = {"truth": [simulation.score(values) for values in (seen, unseen)]}
        scores |= {kind: [fit.score(values) for values in (seen, unseen)] for kind, fit in fits.items()}
        if with_bam:
            curves = dict(zip(seen, fit_bam(shards, dict.fromkeys(seen, GRID))[0], strict=True))
            scores["mgcv"] = [np.sum([np.interp(v[n], GRID, curves[n]) for n in v], axis=0) for v in (seen, unseen)]
        true_seen, true_unseen = map(_log_choice, scores["truth"])
        for kind, pair in scores.items():
            own_seen, own_unseen = map(_log_choice, pair)
            divergence = (np.exp(true_seen) * (true_seen - own_seen)).sum()
            shortfall = (true_unseen[0] - own_unseen[0]).mean() * PER_EVENTS
            found.setdefault(kind, []).append([own_seen[0].sum(), divergence, shortfall])
    names = ("log_likelihood", "kl_divergence", "held_out_shortfall")
    rows = [{"model": kind} | dict(zip(names, np.mean(runs, 0).round(1), strict=True)) for kind, runs in found.items()]
    _write(out / "table1.csv", rows)


def compare_times(scratch: Path, out: Path, sizes: list[tuple[int, int]], counts: list[int], with_bam: bool) -> None:
    """Figure 3."""
    rows: list[dict[str, Any]] = []
    with panels(len(sizes)) as (figure, grid):
        for axes, (n_nodes, n_events) in zip(grid, sizes, strict=True):
            for count in counts:
                shards = PaperSimulation(n_nodes=n_nodes, n_covariates=count).write(
                    scratch / f"time-{n_events}-{count}", n_events
                )
                seconds = {
                    m.kind: timed_fit(shards, m)[1] for m in (Model(bands="none"), Model(kind="spline", bands="none"))
                }
                peer = (
                    {"mgcv": fit_bam(shards, {c.name: GRID for c in shards.columns}, threads=Resources().workers)[1]}
                    if with_bam
                    else {}
                )
                rows.append(
                    {"events": n_events, "covariates": count} | {k: round(s, 2) for k, s in (seconds | peer).items()}
                )
            for kind, colour in zip(list(rows[0])[2:], COLOURS, strict=False):
                axes.plot(
                    counts,
                    [row[kind] for row in rows[-len(counts) :]],
                    "o-",
                    color=colour,
                    markersize=3,
                    label=kind,
                )
            axes.set(yscale="log", xticks=counts)
            label(axes, f"{n_nodes:,} nodes, {n_events:,} events", "covariates", "seconds to fit")
        grid[0].legend()
    for suffix in (".pdf", ".png"):
        figure.savefig(out / f"figure3{suffix}")
    _write(out / "figure3.csv", rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="small sizes, and two architectures")
    parser.add_argument("--out", type=Path, default=Path("build/paper"))
    options = parser.parse_args()
    out, quick, with_bam = options.out, options.quick, has_mgcv()
    out.mkdir(parents=True, exist_ok=True)
    if not with_bam:
        print("R with mgcv was not found, so the comparison with it is left out.")
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        warm_up(scratch)
        n_events = 20_000 if quick else PER_EVENTS
        compare_likelihoods(scratch, out, n_events, 1 if quick else 3, with_bam)
        sizes = [(1000, 20_000)] if quick else [(1000, 100_000), (5000, 500_000)]
        compare_times(scratch, out, sizes, [2, 4] if quick else [2, 4, 6, 8, 10], with_bam)
        shards = PaperSimulation(seed=FIRST_SEED).write(scratch / "select", n_events)
        result = cross_validate(
            shards, Model(), Resources(), list(ARCHITECTURES)[: 2 if quick else 4], 3 if quick else 10
        )
    for suffix in (".pdf", ".png"):
        result.figure().savefig(out / f"architectures{suffix}")
    table = result.table()
    _write(
        out / "architectures.csv",
        [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)],
    )


if __name__ == "__main__":
    main()
