"""Rank events within their whole risk sets."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from remscale.data_specs.errors import InputError
from remscale.features.arrays import Floats, Values, pair_code, run_starts
from remscale.features.candidates import Candidates
from remscale.features.risk_sets.cases import Cases
from remscale.features.risk_sets.kinds import RiskSet
from remscale.features.terms import Term, columns_of
from remscale.features.terms.base import TooManyChanges
from remscale.features.whole_sets.change_log import ChangeLog
from remscale.features.whole_sets.sweep import Statistics, TiedCases, WholeSets, count_columns, statistics_at
from remscale.model.ranking.kernels import correct_for_slots, count_sums
from remscale.pipeline.runtime.executor import Threads
from remscale.pipeline.runtime.progress import progress

MAX_CELLS = 10**11  # members scored, times columns
_TIE = 1e-11  # scores this close, relative to the largest among the cases, differ only by rounding
_CANCELLED = 1e-6  # a sum that corrections shrink below this share has lost six digits, and is made afresh


@dataclass(frozen=True, slots=True)
class Scorer:
    """A way to order candidates. ``additive``: a sum over its statistics, the same at all times."""

    statistics: tuple[str, ...]
    score: Callable[[dict[str, Values], Any], Floats]
    additive: bool = True

    def __call__(self, terms: Mapping[str, Term], statistics: Statistics, time: Floats | float) -> Floats:
        values = {
            column.name: row
            for name in self.statistics
            for column, row in zip(columns_of(name, terms[name]), statistics[name], strict=True)
        }
        return self.score(values, np.broadcast_to(time, next(iter(values.values())).shape))


class Ranks(NamedTuple):
    """One entry for each event."""

    rank: Floats  # 1 is the best; ties are at their mid-rank
    log_likelihood: Floats  # taking the score as a log rate


def can_factor(risk: RiskSet, terms: Mapping[str, Term], scorer: Scorer) -> bool:
    """Tell whether pairs might be ranked from the scores of their nodes and slots."""
    whole = risk.lists_all_gaps and not (risk.fixed_sender or risk.unordered) and risk.types.size == 1
    return whole and _separable((terms[name] for name in scorer.statistics), scorer.additive)


def _separable(terms: Iterable[Term], additive: bool) -> bool:
    return additive and not any(term.scope == "dense" for term in terms)


def refuse_hopeless(risk: RiskSet, terms: Mapping[str, Term], additive: bool, time: float, n_sets: int) -> None:
    """Before any fit, refuse pair risk sets of which not even ``n_sets``, at ``time``, could be ranked."""
    if risk.fixed_sender or risk.is_matched:
        return
    at, node = np.array([time]), np.zeros(1, np.int32)
    cells = n_sets * float(risk.sizes(Candidates(node, node, at))[0]) * count_columns(terms)
    # Each of these has a new value for every pair that has fired, in every set.
    decaying = sum(term.scope == "sparse" and term.drifts and not term.costly for term in terms.values())
    if not _separable(terms.values(), additive):
        _refuse_long_sweep(cells, "Leave out interactions and terms that compare two nodes")
    elif decaying and n_sets * decaying * int(risk.history.index.n_edges(at)[0]) > risk.history.most_changes:
        _refuse_long_sweep(cells, "Raise the memory setting, use fewer pair terms that decay or count time")


def _refuse_long_sweep(cells: float, advice: str) -> None:
    if cells > MAX_CELLS:
        raise InputError(
            f"Ranking would visit {cells:.1e} values, and the limit is {MAX_CELLS:.0e}. {advice}, or set "
            "receiver_choice = true under [sample]."
        )


def rank_cases(
    risk: RiskSet,
    terms: Mapping[str, Term],
    cases: Cases,
    scorers: Mapping[str, Scorer],
    advice: str = "Lower [evaluate] events",
) -> dict[str, Ranks]:
    """Rank each case among all the members of its risk set, by each scorer. ``advice`` goes with a refusal."""
    groups = TiedCases.of(cases, risk)
    statistics = statistics_at(terms, cases.candidates, cases.type)
    standings = {name: _Standing(scorer(terms, statistics, cases.time), groups) for name, scorer in scorers.items()}
    swept = dict(scorers)
    factored = [name for name, scorer in scorers.items() if can_factor(risk, terms, scorer)]
    for own in dict.fromkeys(scorers[name].statistics for name in factored):
        with suppress(TooManyChanges):
            log = ChangeLog(risk, {statistic: terms[statistic] for statistic in own}, groups.times)
            names = [name for name in factored if scorers[name].statistics == own]
            with progress(f"Ranking by {', '.join(names)}", len(names) * log.times.size) as advance:
                rank = partial(_rank_factored, log, terms, statistics, advance)
                pairs = [(swept.pop(name), standings[name]) for name in names]
                list(Threads(risk.history.resources.workers).stream(rank, pairs))
    if swept:
        needed = {name: terms[name] for scorer in swept.values() for name in scorer.statistics}
        _refuse_long_sweep(groups.size.sum(dtype=float) * count_columns(needed), advice)
        sets = WholeSets(risk, needed, groups.times)
        with progress("Ranking", groups.step.size) as advance:
            for group, (step, sender, strata) in enumerate(groups.sets()):
                for block in sets.blocks(step, sender, strata):
                    for name, scorer in swept.items():
                        score = scorer(terms, block.statistics, groups.times[step])
                        standings[name].meet(group, score[block.allowed])
                advance(1)
    return {name: standing.ranks() for name, standing in standings.items()}


class _Standing:
    """How many members score at least each case's lower bound, and how many at least its upper one."""

    def __init__(self, score: Floats, groups: TiedCases) -> None:
        slack = _TIE * abs(score).max() + 1e-300
        self.score, self.groups = score, groups
        self.bounds = np.stack([score - slack, score + slack], axis=1)
        self.at_least = np.zeros(self.bounds.shape, np.int64)
        self.log_total = np.full(groups.step.size, -np.inf)

    def rows(self, group: int) -> slice:
        return slice(*self.groups.offsets[group : group + 2])

    def meet(self, group: int, score: Floats) -> None:
        if score.size:
            score, rows = np.sort(score), self.rows(group)
            self.at_least[rows] += score.size - np.searchsorted(score, self.bounds[rows])
            log_total = score[-1] + np.log(np.exp(score - score[-1]).sum())
            self.log_total[group] = np.logaddexp(self.log_total[group], log_total)

    def ranks(self) -> Ranks:
        log_total = np.repeat(self.log_total, np.diff(self.groups.offsets))
        return Ranks((self.at_least.sum(axis=1) + 1) / 2, self.score - log_total)


def _rank_factored(
    log: ChangeLog,
    terms: Mapping[str, Term],
    of_cases: Statistics,
    advance: Callable[[float], None],
    method: tuple[Scorer, _Standing],
) -> None:
    """Score each pair as a[sender] + b[receiver] + c[slot], where c is zero for a pair without a slot."""
    scorer, standing = method
    reference = {
        name: np.full_like(of_cases[name][:, :1], terms[name].background)
        if scope == "sparse"
        else of_cases[name][:, :1]
        for name, scope in log.scopes.items()
    }
    base = scorer(terms, reference, log.times[-1])[0]
    sizes = {"sender": log.n_nodes, "receiver": log.n_nodes, "sparse": log.slot_ends.shape[1]}
    # One row for being at risk (0 or -inf), and one for each statistic's share of the score.
    parts = {scope: np.zeros((1 + len(log.of(scope)), size)) for scope, size in sizes.items()}
    parts["sender"][0] = parts["receiver"][0] = -np.inf
    tracks = [(scope, 0, track, np.where(track.values[0], 0, -np.inf)) for scope, track in log.at_risk.items()]
    for name, scope in log.scopes.items():
        track = log.tracks[name]
        share = np.empty(track.step.size)
        for rows in (slice(first, first + 2**17) for first in range(0, share.size, 2**17)):
            varied = {n: np.broadcast_to(x, (len(x), share[rows].size)) for n, x in reference.items()}
            share[rows] = scorer(terms, varied | {name: track.values[:, rows]}, log.times[-1]) - base
        tracks.append((scope, 1 + log.of(scope).index(name), track, share))
    offsets = [np.searchsorted(track.step, np.arange(log.times.size + 1)) for _, _, track, _ in tracks]

    c, excess = np.zeros((2, sizes["sparse"]))
    for step in range(log.times.size):
        for (scope, row, track, share), bounds in zip(tracks, offsets, strict=True):
            rows = slice(bounds[step], bounds[step + 1])
            parts[scope][row, member := track.member[rows]] = share[rows]
            if scope == "sparse" and member.size:
                c[member] = parts[scope][:, member].sum(axis=0)
                with np.errstate(over="ignore"):
                    excess[member] = np.expm1(c[member])
        a, b = parts["sender"].sum(axis=0) + base, parts["receiver"].sum(axis=0)
        used = slice(log.n_slots[step])
        sender, receiver = log.slot_ends[:, used]
        _meet_factored(standing, step, a, b, sender, receiver, c[used], excess[used])
        advance(1)


def _meet_factored(
    standing: _Standing,
    group: int,
    a: Floats,
    b: Floats,
    sender: Values,
    receiver: Values,
    c: Floats,
    excess: Floats,
) -> None:
    rows = standing.rows(group)
    bounds, which = np.unique(standing.bounds[rows], return_inverse=True)
    senders, receivers = (np.unique(score[score > -np.inf], return_counts=True) for score in (a, b))
    count_sums(*senders, *receivers, bounds, at_least := np.empty(bounds.size, np.int64))
    weight = np.exp(b - (highest := b.max()))
    lines, moved = np.full(a.size, weight.sum()), np.zeros(bounds.size + 1, np.int64)
    correct_for_slots(
        a, b, weight, sender, receiver, c, excess, bounds, np.zeros(64 * bounds.size + 512, np.uint32), moved, lines
    )
    standing.at_least[rows] = (at_least + np.cumsum(moved[::-1])[-2::-1])[which.reshape(-1, 2)]

    sound = np.isfinite(lines) & (lines > _CANCELLED * weight.sum())
    log_lines = np.log(np.where(sound, lines, 1)) + highest
    if (unsound := ~sound & (a > -np.inf)).any():
        slots = np.flatnonzero(unsound[sender])
        log_lines[unsound] = _careful_log_lines(b, sender[slots], receiver[slots], c[slots])
    top = (log_lines := log_lines + a).max()
    standing.log_total[group] = top + np.log(np.exp(log_lines - top).sum())


def _careful_log_lines(b: Floats, sender: Values, receiver: Values, c: Floats) -> Floats:
    """Give the log of the total weight of each sender among these slots, with no overflow or cancellation.

    Its other receivers are summed from the best of them down, so what is taken off is never nearly all.
    """
    best = np.argsort(-b)
    place = np.empty_like(best)
    place[best] = np.arange(best.size)
    log_tails = np.r_[np.logaddexp.accumulate(b[best][::-1])[::-1], -np.inf]
    order = np.argsort(pair_code(sender, place[receiver]))
    receiver, c, new = receiver[order], c[order], run_starts(sender[order])
    first, line = np.flatnonzero(new), np.cumsum(new) - 1
    leading = place[receiver] == np.arange(line.size) - first[line]
    log_tail = log_tails[np.bincount(line, leading).astype(np.intp)]
    later = ~leading & (b[receiver] > -np.inf)
    taken = np.bincount(line[later], np.exp(b[receiver[later]] - log_tail[line[later]]), first.size)
    return np.logaddexp(log_tail + np.log1p(-taken), np.logaddexp.reduceat(b[receiver] + c, first))
