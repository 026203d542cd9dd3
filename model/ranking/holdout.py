"""Train on the past, then rank later events in their whole risk sets, beside the baselines."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import numpy as np

from remscale.data_specs.errors import InputError
from remscale.data_specs.formula import parse_formula, split_node_terms, statistics_of
from remscale.data_specs.model import EXACT_KINDS, Model
from remscale.data_specs.settings.sample import Evaluate, Sample
from remscale.features.arrays import Floats, distinct
from remscale.features.draws import RANKED, THINNED, uniform
from remscale.features.history.history import History
from remscale.features.opening import risk_set_of
from remscale.features.risk_sets.cases import Cases, iter_cases, select_cases
from remscale.features.risk_sets.kinds import RiskSet, require_pairs
from remscale.features.shards.build import build_shards
from remscale.features.terms import Term, build_term, build_terms, check_terms
from remscale.features.whole_sets.sweep import TiedCases, count_columns
from remscale.model.exact.fitting import fit_exact
from remscale.model.fit import Fit
from remscale.model.ranking.baselines import SEEN_BEFORE, count_baselines, logistic_baseline
from remscale.model.ranking.evaluation import Evaluation
from remscale.model.ranking.ranks import Ranks, Scorer, can_factor, rank_cases, refuse_hopeless
from remscale.pipeline.resources import Resources
from remscale.pipeline.storage.event_store import EventStore

if TYPE_CHECKING:
    from remscale.features.vectors.mapped import Vectors

log = logging.getLogger(__name__)

_TEST_SHARE = 0.2
_RECENT_SHARE = 0.1  # of the training period, for "recent popularity"
_ENOUGH_EVENTS, _ENOUGH_SETS = 10_000, 200  # a recall then has a standard error of about 0.005 at most
_FEWEST_SETS = 2  # for a standard error
_HELD_NODE_BYTES = 200  # the arrays that ranking needs stay loaded during the fit
_CELLS, _CELLS_PER_EVENT = 5e8, 200  # the default budget of members scored, times columns: about as dear as the fit


def evaluate(
    store: EventStore,
    vectors: "Vectors | None",
    sample: Sample,
    model: Model,
    settings: Evaluate,
    scratch: Path,
    resources: Resources,
) -> Evaluation:
    """Fit ``model`` to the modelled events before the split, and rank those from the split on.

    Coefficients stay as trained, while history keeps advancing through the test phase.
    """
    if model.by:
        raise InputError("Evaluation takes one model for all events. Remove `by` from [model].")
    require_pairs(store.manifest, "Evaluation")
    statistics = statistics_of(model.terms)
    check_terms(statistics, sample.plugins)
    risk = risk_set_of(History.of(store, vectors, resources), sample)
    first, split, n_trained, n_tested = _split(risk, settings)
    training = replace(sample, end=float(np.nextafter(split, -np.inf)))
    additive = all(len(parse_formula(entry).inputs) == 1 for entry in model.terms)
    terms = build_terms(statistics, risk.history)
    refuse_hopeless(risk, terms, additive, split, 1 if settings.events else _FEWEST_SETS)

    scratch.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=scratch) as folder:
        if model.kind in EXACT_KINDS:
            fit: Fit = fit_exact(store, vectors, training, model, resources)
        else:
            from remscale.model.pilot.drawing import draw_shards
            from remscale.model.sampled import fit_sampled

            shards = draw_shards(store, vectors, training, model, Path(folder), resources)
            spare = max(resources.memory_bytes // 4, resources.memory_bytes - _HELD_NODE_BYTES * store.n_nodes)
            fit = fit_sampled(shards, replace(model, bands="none"), replace(resources, memory_bytes=spare))
        uniformly = replace(training, counter_match=None)
        shards = build_shards(store, vectors, uniformly, statistics, Path(folder), resources)
        logistic = logistic_baseline(shards, split_node_terms(model.terms)[0], terms, additive)

    scorers = {model.kind: Scorer(statistics, fit.score, additive), "logistic regression": logistic}
    scorers |= count_baselines(risk, _RECENT_SHARE * (split - first))
    for statistic in {name for scorer in scorers.values() for name in scorer.statistics} - terms.keys():
        terms[statistic] = build_term(statistic, risk.history)
    if settings.events:
        cases = _draw_cases(risk, split, settings.events, least_sets=1, most_sets=settings.events)
    else:
        most_sets, most_events = _affordable(risk, terms, scorers[model.kind])
        cases = _draw_cases(risk, split, _ENOUGH_EVENTS, least_sets=_ENOUGH_SETS, most_sets=most_sets)
        cases = cases.take(np.sort(np.argsort(uniform(sample.seed, THINNED, cases.event))[:most_events]))
    log.info("Ranking %s of %s test events.", f"{cases.time.size:,}", f"{n_tested:,}")
    ranks = rank_cases(risk, terms, cases, scorers)

    groups = TiedCases.of(cases, risk)
    group = np.repeat(np.arange(groups.size.size), np.diff(groups.offsets))
    size = groups.size[group]
    ranks["uniform"] = Ranks((size + 1) / 2, -np.log(size))
    for name in ranks.keys() & {"aalen", SEEN_BEFORE}:
        ranks[name].log_likelihood[:] = np.nan
    counts = {
        "split": split,
        "dated": store.clock.dated,
        "split_as_written": store.clock.spell(split),
        "events_trained": n_trained,
        "events_tested": n_tested,
        "events_ranked": size.size,
    }
    return Evaluation(tuple(ranks), counts, group, size, *map(np.array, zip(*ranks.values(), strict=True)))


def _split(risk: RiskSet, settings: Evaluate) -> tuple[float, float, int, int]:
    """Find the first modelled time and the split, and count the events on either side."""
    pieces = [np.unique(cases.time, return_counts=True) for cases in iter_cases(risk)]
    times, counts = map(np.concatenate, zip(*pieces, strict=True))
    if settings.split is None:
        before = np.cumsum(counts) - counts
        split = float(times[min(np.searchsorted(before, (1 - _TEST_SHARE) * counts.sum()), times.size - 1)])
    else:
        split = risk.history.facts.clock.to_time(settings.split)
    n_trained, n_tested = int(counts[times < split].sum()), int(counts[times >= split].sum())
    if not n_trained or not n_tested:
        raise InputError(
            f"The split leaves {n_trained:,} modelled events to train on and {n_tested:,} to test. Set "
            f"[evaluate] split after the first time ({times[0]:g}) and by the last ({times[-1]:g})."
        )
    return float(times[0]), split, n_trained, n_tested


def _affordable(risk: RiskSet, terms: Mapping[str, Term], scorer: Scorer) -> tuple[int, int]:
    """Count the risk sets, and the events in them, that the default budget pays for."""
    n_nodes, n_events = risk.history.n_nodes, risk.history.events.count
    budget = _CELLS + _CELLS_PER_EVENT * n_events
    members = float(risk.most_members)
    if not can_factor(risk, terms, scorer):
        return max(_FEWEST_SETS, int(budget / members / count_columns(terms))), n_events
    own = [terms[name] for name in scorer.statistics]
    slots = min(members, n_events * max((20 if t.costly else 2 for t in own if t.scope == "sparse"), default=0))
    # A term that drifts is logged for every member at every time.
    logged = sum(slots if term.scope == "sparse" else n_nodes for term in own if term.drifts)
    n_sets = min(budget / (15 * n_nodes + slots + 20 * logged), risk.history.most_changes / 2 / max(logged, 1))
    return max(_FEWEST_SETS, int(n_sets)), int(np.clip(budget / n_nodes, 1000, 2 * _ENOUGH_EVENTS))


def _draw_cases(risk: RiskSet, split: float, n_events: int, *, least_sets: int, most_sets: int) -> Cases:
    """Take the events of as few seeded risk sets as hold ``n_events``, within the bounds on their number."""
    key = risk.history.node_array("key")

    def lots(cases: Cases) -> Floats:
        sender_key = key[cases.sender] if risk.fixed_sender else np.zeros_like(cases.event)
        return uniform(risk.sample.seed, RANKED, sender_key, (cases.time + 0.0).view(np.int64))

    held: list[Cases] = []
    for chunk in risk.history.events.between(split, risk.end):
        cases = select_cases(risk, chunk)
        cases = Cases.join([*held, cases.take(cases.time >= split)])
        drawn = lots(cases)
        sets = distinct(drawn)[:most_sets]
        enough = np.r_[np.sort(drawn)[:n_events], sets[:least_sets]].max(initial=0)
        held = [cases.take(drawn <= min(enough, sets.max(initial=0)))]
    return held[0]
