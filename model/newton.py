"""Newton's method for a concave log-likelihood, and the reasons why it can have no single maximum."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from remscale.data_specs.errors import Unidentified
from remscale.features.arrays import Floats
from remscale.model.line_search import ANY_GAIN, LineSearch

Derivatives = tuple[float, Floats, Floats]  # log-likelihood, gradient, information

_MAX_ITERATIONS = 100  # a level that separates takes about 25, one for each e-fold of its information
_DETERMINED = 1e-10  # share of a term's variance that the earlier terms leave unexplained
_CONVERGED = 1e-10  # squared length of the next step, in standard errors


@dataclass(frozen=True, slots=True)
class Maximum:
    """A converged fit. Arrays cover every term; one that was dropped has estimate 0 and no covariance."""

    estimate: Floats
    log_likelihood: float
    covariance: Floats  # inverse information; zero in the rows and columns of dropped terms
    kept: NDArray[np.bool_]
    unbounded: NDArray[np.bool_]  # optional terms that separate: their estimate is large, and arbitrary
    trace: tuple[float, ...]  # the log-likelihood at the start and after each step
    notes: tuple[str, ...]  # a sentence for each dropped or unbounded term


def _equilibrate(matrix: Floats) -> tuple[Floats, Floats]:
    scale = 1 / np.sqrt(np.maximum(matrix.diagonal(), 1e-300))
    scaled = matrix * scale * scale[:, None]
    scaled.flat[:: len(scale) + 1] += 1e-14
    return scaled, scale


def invert(matrix: Floats) -> Floats:
    """Invert a positive definite matrix whose rows may differ widely in scale."""
    scaled, scale = _equilibrate(matrix)
    return np.linalg.inv(scaled) * scale * scale[:, None]


def solve(matrix: Floats, vector: Floats) -> Floats:
    """Give ``invert(matrix) @ vector``, at a quarter of the cost."""
    scaled, scale = _equilibrate(matrix)
    return np.linalg.solve(scaled, vector * scale) * scale


def screen_terms(
    information: Floats, names: Sequence[str], optional: Collection[str] = ()
) -> tuple[NDArray[np.bool_], list[str]]:
    """Find the terms that can be estimated, and say why the others cannot.

    A term that is constant within risk sets, or a combination of others there, raises ``InputError``, unless
    it is ``optional`` (an indicator of missing values), in which case it is dropped. The diagonal of
    ``information`` must be zero, not rounding noise, for a constant term.
    """
    variance = np.diag(information)
    scale = 1 / np.sqrt(np.where(variance > 0, variance, 1))
    residual = information * np.outer(scale, scale)
    correlation = residual.copy()
    kept = np.zeros(len(names), bool)
    notes = []
    for term in sorted(range(len(names)), key=lambda term: names[term] in optional):
        if variance[term] > 0 and residual[term, term] > _DETERMINED:
            kept[term] = True
            residual -= np.outer(residual[term], residual[term] / residual[term, term])
            continue
        if variance[term] > 0:
            weights = np.linalg.solve(correlation[np.ix_(kept, kept)], correlation[kept, term])
            others = ", ".join(repr(names[other]) for other in np.flatnonzero(kept)[abs(weights) > 1e-4])
            reason = f"is collinear with {others} within risk sets"
        else:
            reason = "is constant within every risk set"
        if names[term] not in optional:
            raise unidentified(names[term], reason)
        notes.append(f"{names[term]!r} {reason}, and was dropped.")
    return kept, notes


def unidentified(name: str, reason: str) -> Unidentified:
    return Unidentified(f"Term {name!r} {reason}, so its effect cannot be estimated. Remove it from `terms`.", [name])


def maximise(
    evaluate: Callable[[Floats], Derivatives],
    names: Sequence[str],
    *,
    optional: Collection[str] = (),
    start: Floats | None = None,
) -> Maximum:
    """Maximise by Newton's method with step halving, after screening the terms at zero.

    ``evaluate`` always gets a coefficient for every name, and may return a log-likelihood that is not finite.
    A term that separates cases from controls raises ``InputError``, unless it is ``optional``.

    >>> fit = maximise(lambda b: (-((b[0] - 2) ** 2) / 2, 2 - b, np.eye(1)), ["x"])
    >>> round(float(fit.estimate[0]), 6)
    2.0
    """
    estimate = np.zeros(len(names))
    value, gradient, information = evaluate(estimate)
    kept, notes = screen_terms(information, names, optional)
    block = np.ix_(kept, kept)
    null_variance = np.diag(invert(information[block]))
    if start is not None and (warm := evaluate(start * kept))[0] > value:
        estimate, (value, gradient, information) = start * kept, warm
    trace = [value]
    step = np.zeros(len(names))
    converged = False
    for _ in range(_MAX_ITERATIONS):
        step[kept] = invert(information[block]) @ gradient[kept]
        converged = bool(step @ gradient < _CONVERGED)
        if converged:
            break
        search = LineSearch(value, float(step @ gradient), share=ANY_GAIN)
        while not search.failed:
            moved = estimate + search.length * step
            trial = evaluate(moved)
            if search.accepts(trial[0] if np.isfinite(trial[2]).all() else -np.inf):
                break
        if search.failed:
            break
        estimate, (value, gradient, information) = moved, trial
        trace.append(value)

    covariance = np.zeros_like(information)
    covariance[block] = invert(information[block])
    # Along a separating direction the information dies away while Newton's step keeps its length.
    unbounded = np.zeros(len(names), bool)
    unbounded[kept] = (abs(np.diag(covariance)[kept]) > 1e5 * null_variance) & (
        (step[kept] ** 2 > 1e-6 * null_variance) | (not converged)
    )
    separating = [names[term] for term in np.flatnonzero(unbounded).tolist()]
    if required := [name for name in separating if name not in optional]:
        raise Unidentified(
            f"The cases are separated from the rest of their risk sets by {', '.join(map(repr, required))}: "
            "the likelihood rises without limit. Remove or coarsen the term, or use more events or controls.",
            required,
        )
    if not converged:
        raise Unidentified(
            f"Newton's method did not converge for {', '.join(names)}. "
            "Wrap heavy-tailed terms in log1p(), or remove terms that nearly repeat others."
        )
    notes += [f"{name!r} separates cases from controls, so it has no finite estimate." for name in separating]
    return Maximum(estimate, float(value), covariance, kept, unbounded, tuple(map(float, trace)), tuple(notes))
