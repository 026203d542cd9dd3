"""The most likely receivers of a sender's next event."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from remscale.data_specs.errors import InputError, suggest
from remscale.data_specs.schemas import SENDS
from remscale.data_specs.settings.sample import Sample
from remscale.features.arrays import Floats, Values, just_after
from remscale.features.history.history import History
from remscale.features.history.newcomer import with_newcomer
from remscale.features.risk_sets.kinds import RISK_SETS, risk_set_of
from remscale.features.terms import Term, build_terms, check_terms, columns_of
from remscale.features.terms.binding import bind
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
    sender: str | None = None,
    vector: Values | None = None,
    classes: Sequence[str] = (),
    time: float | None = None,
    k: int = 10,
    resources: Resources | None = None,
) -> dict[str, Values]:
    """Score the sender's whole risk set, and return ``rank``, ``receiver`` and ``score`` for the best ``k``.

    With no ``sender``, it is a new node with the given ``vector`` and ``classes``. The default time is just
    after the last event or entry; for a known node of a citation network it is that node's entry.
    Among equal scores the older node comes first.
    """
    if k < 1:
        raise InputError(f"k = {k}: ask for at least one receiver.")
    if sender is not None and (vector is not None or classes):
        raise InputError("Give a known sender, or a new node's text and classes, but not both.")
    check_terms(statistics, sample.plugins)
    history, ids = History.of(store, vectors, resources), store.nodes("id")
    node = store.n_nodes if sender is None else _find_sender(history, ids, sender)
    if time is None and sender is not None and RISK_SETS[history.facts.network].sends_on_entry:
        time = float(history.entry[node])
    elif time is None:
        time = float(just_after(max(history.events.read(history.events.chunks[-1]).time[-1], history.entry[-1])))
    if sender is None:
        history = with_newcomer(store, vectors, time, vector, classes, resources)
    # For one sender at one time, each tally goes through all the events, and only paths need others' pairs.
    history.events.keep_more_chunks(history.budget.take(history.budget.free_bytes / 4))
    if not sample.plugins and not any(bind(statistic).entry.make.costly for statistic in statistics):
        history.index_only_of = node
    terms = build_terms(statistics, history)
    risk, scorer = (
        risk_set_of(history, replace(sample, receiver_choice=True)),
        Scorer(tuple(statistics), _with_own_levels(fit, terms)),
    )
    best, scores = np.empty(0, np.int32), np.empty(0)
    for block in WholeSets(risk, terms, np.array([time], float)).blocks(0, node):
        score = scorer(terms, block.statistics, time)
        better = block.allowed & (score > scores[-1] if scores.size == k else True)
        best, scores = np.r_[best, block.receiver[better]], np.r_[scores, score[better]]
        order = np.argsort(-scores, kind="stable")[:k]
        best, scores = best[order], scores[order]
    if not best.size:
        raise InputError(f"No receiver is at risk at time {time:g}. Give a later time.")
    return {
        "rank": np.arange(1, best.size + 1),
        "receiver": np.array(ids.take(best).to_pylist()),
        "score": scores,
    }


def _find_sender(history: History, ids: pa.ChunkedArray, sender: str) -> int:
    """Number the node. In a two-mode network a receiver may have the same id."""
    nodes = np.flatnonzero(pc.equal(ids, sender).to_numpy())
    if not nodes.size:
        raise InputError(f"No node has the id {sender!r}. {suggest(sender, ids[-5000:].to_pylist())}")
    if history.facts.two_mode:
        nodes = nodes[history.node_array("mode")[nodes] & SENDS > 0]
    if not nodes.size:
        raise InputError(f"{sender!r} is a receiver in this two-mode network. Give a sender's id.")
    return int(nodes[0])


def _with_own_levels(fit: Fit, terms: Mapping[str, Term]) -> Callable[[dict[str, Values], Any], Floats]:
    """Score by the names of levels, since the store may have renumbered them since the fit. A new one is missing."""
    inputs, recodings = fit.inputs(), {}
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
