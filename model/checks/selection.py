"""Choose among DREAM's architectures by k-fold cross-validation, holding out whole clusters."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from remscale.data_specs.errors import InputError
from remscale.data_specs.model import ARCHITECTURES, Model
from remscale.features.arrays import Floats
from remscale.model.sampled import load_problem, node_terms, one_blas_thread
from remscale.model.solvers import estimate
from remscale.pipeline.resources import Resources
from remscale.pipeline.runtime.progress import progress
from remscale.pipeline.storage.shards import Shards

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Contender = str | tuple[int, ...] | Model

_FOLDS = 7  # the purpose of the draws


@dataclass(frozen=True, eq=False)
class CrossValidation:
    """Held-out log-loss per event."""

    names: tuple[str, ...]
    settings: tuple[Model, ...]
    losses: Floats  # (candidates, folds)
    fold_events: Floats

    @property
    def mean(self) -> Floats:
        return np.average(self.losses, axis=1, weights=self.fold_events)

    @property
    def best(self) -> Model:
        return self.settings[int(self.mean.argmin())]

    def table(self) -> dict[str, NDArray[Any]]:
        """Give each candidate's loss, and its excess over the best, with errors paired by fold."""
        gaps, root = self.losses - self.losses[self.mean.argmin()], np.sqrt(self.losses.shape[1])
        return {
            "architecture": np.array(self.names),
            "log_loss": self.mean,
            "se": self.losses.std(1, ddof=1) / root,
            "excess": self.mean - self.mean.min(),
            "excess_se": gaps.std(1, ddof=1) / root,
        }

    def figure(self) -> "Figure":
        from remscale.model.plots.style import GREY, LINE, label, panels, plain

        table, x = self.table(), np.arange(len(self.names))
        note = "Grey: each fold. Blue: the mean, with two standard errors."
        with panels(1, note=note) as (figure, (axes,)):
            axes.plot(x, self.losses - self.losses[self.mean.argmin()], "o", color=GREY, markersize=2.5, alpha=0.6)
            axes.errorbar(x + 0.1, table["excess"], 2 * table["excess_se"], fmt="o", color=LINE, markersize=4)
            axes.set_xticks(x, [plain(name, 14) for name in self.names])
            axes.set_xlim(-0.5, len(x) - 0.4)
            label(axes, f"{self.losses.shape[1]}-fold cross-validation", "", "held-out log-loss above the best")
        return figure


def cross_validate(
    shards: Shards,
    settings: Model,
    resources: Resources,
    architectures: Sequence[Contender] = tuple(ARCHITECTURES),
    folds: int = 5,
) -> CrossValidation:
    """Fit each candidate ``folds`` times, choosing its smoothness from the training clusters alone.

    A candidate is an architecture's name or widths, ``"spline"``, ``"linear"``, or whole settings.
    """
    if folds < 2 or not architectures:
        raise InputError("Cross-validation needs at least 2 folds, and a candidate.")
    if node_terms(shards, settings):
        raise InputError("Cross-validation does not go with node effects. Choose an architecture without them.")
    candidates = [_settle(candidate, settings) for candidate in architectures]
    losses, sizes = np.zeros((len(candidates), folds)), np.zeros(folds)
    problem, loaded_for = None, None
    with progress("Cross-validating", losses.size) as advance, one_blas_thread():
        for row, candidate in zip(losses, candidates, strict=True):
            if problem is None or loaded_for != (candidate.kind == "linear", candidate.terms):
                problem = None  # frees the positions before others are read
                problem = load_problem(shards, candidate, resources)
                loaded_for = (candidate.kind == "linear", candidate.terms)
            likelihood = problem.likelihood
            if (n_clusters := likelihood.clusters.count) < folds:
                raise InputError(f"There are {n_clusters} clusters for {folds} folds. Use fewer folds.")
            rng = np.random.default_rng(np.random.SeedSequence(settings.seed, spawn_key=(_FOLDS,)))
            fold_of = rng.permutation(n_clusters) % folds
            sizes[:] = np.bincount(fold_of, likelihood.clusters.sizes(shards), folds)
            for fold in range(folds):
                held = (fold_of == fold).astype(np.uint8)
                table = estimate(problem.weighted(1 - held), candidate).table
                row[fold] = -likelihood.weighted(held).gradient(table)[0] / sizes[fold]
                advance(1)
    return CrossValidation(tuple(map(_name, candidates)), tuple(candidates), losses, sizes)


def _settle(candidate: Contender, settings: Model) -> Model:
    if isinstance(candidate, Model):
        return candidate
    if candidate == "spline" or candidate == "linear":
        return replace(settings, kind="spline" if candidate == "spline" else "linear")
    return replace(settings, kind="dream", architecture=candidate if isinstance(candidate, str) else tuple(candidate))


def _name(settings: Model) -> str:
    if settings.kind != "dream":
        return settings.kind
    named = settings.architecture
    extras = [f"{key} {value:g}" for key in ("dropout", "ridge", "lasso") if (value := getattr(settings, key))]
    return ", ".join([named if isinstance(named, str) else "-".join(map(str, named)), *extras])
