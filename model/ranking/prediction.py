"""The most likely receivers of a sender's next event."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from remscale.data_specs.errors import InputError, suggest
from remscale.data_specs.formula import GROUP
from remscale.data_specs.schemas import CITING_TIME, SENDS
from remscale.data_specs.settings.sample import Sample
from remscale.features.arrays import Flags, Floats, Nodes, Values, just_after, pair_code, split_code
from remscale.features.history.history import History
from remscale.features.history.newcomer import with_newcomer
from remscale.features.opening import risk_set_of
from remscale.features.risk_sets.kinds import RISK_SETS, make_risk_set
from remscale.features.terms import Term, build_terms, check_terms, columns_of, level_names
from remscale.features.terms.binding import bind
from remscale.features.terms.standardised import Standardised
from remscale.features.whole_sets.sweep import WholeSets
from remscale.model.fit import Fit
from remscale.model.ranking.ranks import Scorer
from remscale.pipeline.resources import Resources
from remscale.pipeline.storage.event_store import EventStore

if TYPE_CHECKING:
    from remscale.features.vectors.mapped import Vectors


def predict(
    fit: Fit,
    store: EventStore,
    vectors: "Vectors | None",
    sample: Sample,
    statistics: Sequence[str],
    *,
    senders: Sequence[str] | None = None,
    vector: Values | None = None,
    classes: Sequence[str] = (),
    time: float | None = None,
    k: int = 10,
    resources: Resources | None = None,
    embed: "Callable[[Flags], Vectors] | None" = None,
) -> dict[str, Values]:
    """Score each sender's whole risk set, and give its best ``k`` receivers. Of equals, the older node comes first.

    The columns are ``sender, rank, receiver, score``, and ``probability`` where the score is a log rate. With no
    ``senders``, it is a new node with the given ``vector`` and ``classes``. The default time is just after the last
    event or entry; for a known node of a citation network it is when that node cites. ``embed`` gives the vectors of
    the marked nodes, should some be pending.
    """
    if k < 1:
        raise InputError(f"k = {k}: ask for at least one receiver.")
    if senders is not None and (vector is not None or classes):
        raise InputError("Give a known sender, or a new node's text and classes, but not both.")
    check_terms(statistics, sample.plugins)
    if sample.sender_rate:
        raise InputError("A model of the senders' rates says nothing of receivers. Fit one with receiver_choice.")
    fitted, sample = sample, replace(sample, receiver_choice=True, match=())
    history, ids = History.of(store, vectors, resources), store.nodes("id")
    nodes = np.array([store.n_nodes], np.int32) if senders is None else _find_senders(history, ids, senders)
    times = _default_times(history, nodes, known=senders is not None) if time is None else np.full(nodes.size, time)
    if vectors and vectors.manifest.pending and embed:
        wanted = make_risk_set(history, sample).nodes.receives & (history.entry <= times.max())
        wanted[nodes[nodes < store.n_nodes]] = True
        if vectors.any_pending(wanted):
            history = History.of(store, vectors := embed(wanted), resources)
    if senders is None and history.facts.has_sequences:
        raise InputError("A new node is in no sequence. Give a known sender.")
    if senders is None:
        history = with_newcomer(store, vectors, times[0], vector, classes, resources)
    # For one sender at one time, each tally goes through all the events, and only paths need others' pairs.
    history.events.keep_more_chunks(history.budget.take(history.budget.free_bytes / 4))
    if nodes.size == 1 and not sample.plugins and not any(bind(name).needs_all_pairs for name in statistics):
        history.index_only_of = int(nodes[0])
    if any(call.entry.make is Standardised for name in statistics for call in bind(name).calls):
        risk_set_of(history, fitted)
    terms, (distinct_times, steps) = build_terms(statistics, history), np.unique(times, return_inverse=True)
    sets, scorer = WholeSets(make_risk_set(history, sample), terms, distinct_times), scorer_of(fit, terms)
    found = {}
    for row in np.argsort(steps, kind="stable").tolist():
        best, scores, log_total = np.empty(0, np.int64), np.empty(0), -np.inf
        for block in sets.blocks(steps[row], nodes[row], (0, history.sequence_numbers[nodes[row]])):
            score = np.where(block.allowed, scorer(terms, block.statistics, times[row]), -np.inf)
            top = max(score.max(), -1e300)
            with np.errstate(divide="ignore"):
                log_total = np.logaddexp(log_total, top + np.log(np.exp(score - top).sum()))
            better = score > (scores[-1] if scores.size == k else -np.inf)
            best = np.r_[best, pair_code(np.array(block.type), block.receiver[better])]
            scores = np.r_[scores, score[better]]
            order = np.argsort(-scores, kind="stable")[:k]
            best, scores = best[order], scores[order]
        found[row] = np.full(best.size, row), np.arange(1, best.size + 1), best, scores, np.exp(scores - log_total)
    rows, rank, best, scores, chance = map(np.concatenate, zip(*(found[row] for row in sorted(found)), strict=True))
    if not best.size:
        raise InputError(f"No receiver is at risk at time {times.max():g}. Give a later time.")
    types, receivers = split_code(best)
    columns = {
        "sender": np.array(senders or [""])[rows],
        "rank": rank,
        "receiver": np.array(ids.take(receivers).to_pylist()),
    } | ({"type": np.array(history.facts.types)[types]} if history.facts.types else {})
    return columns | {"score": scores} | ({} if fit.kind == "aalen" else {"probability": chance})


def _default_times(history: History, nodes: Nodes, *, known: bool) -> Floats:
    if known and RISK_SETS[history.facts.network].sends_on_entry:
        own = history.node_array(CITING_TIME)[nodes] if history.facts.cites_apart else np.nan
        return np.where(np.isnan(own), history.entry[nodes], own)
    return np.full(nodes.size, just_after(max(history.events.time_of(history.events.count - 1), history.entry[-1])))


def _find_senders(history: History, ids: pa.ChunkedArray, senders: Sequence[str]) -> Nodes:
    """Number the nodes. In a two-mode network a receiver may have the same id."""
    named = np.flatnonzero(pc.is_in(ids, pa.array(senders, pa.string())).to_numpy())
    sending = named[history.node_array("mode")[named] & SENDS > 0]
    numbers = dict(zip(ids.take(sending).to_pylist(), sending.tolist(), strict=True))
    for sender in senders:
        if sender in numbers:
            continue
        if sender in ids.take(named).to_pylist():
            raise InputError(f"{sender!r} is a receiver in this two-mode network. Give a sender's id.")
        raise InputError(f"No node has the id {sender!r}. {suggest(sender, ids[-5000:].to_pylist())}")
    return np.array([numbers[sender] for sender in senders], np.int32)


def scorer_of(fit: Fit, terms: Mapping[str, Term], *, additive: bool = True) -> Scorer:
    """Give the fit's score of the statistics that these terms compute."""
    if GROUP in fit.inputs() and GROUP not in terms:
        raise InputError("This takes one model for all events. Fit one without `by`.")
    return Scorer(tuple(terms), _with_own_levels(fit, terms), additive)


def _with_own_levels(fit: Fit, terms: Mapping[str, Term]) -> Callable[[dict[str, Values], Any], Floats]:
    """Score by the names of levels, since the store may have renumbered them since the fit. A new one is missing."""
    fit, inputs, recodings = fit.renumbered(level_names(terms)), fit.inputs(), {}
    for column in (column for name, term in terms.items() for column in columns_of(name, term)):
        codes = inputs.get(column.name)
        if column.name in inputs and (codes is None) != (column.levels is None):
            raise InputError(f"{column.name!r} has changed between numbers and categories since the fit. Fit again.")
        if codes and column.levels:
            recodings[column.name] = np.array([*(codes.get(level, np.nan) for level in column.levels), np.nan])

    def score(values: dict[str, Values], time: Any) -> Floats:
        recoded = {name: own[np.nan_to_num(values[name], nan=-1).astype(np.intp)] for name, own in recodings.items()}
        return fit.score(values | recoded, time)

    return score
