"""Each modelled event's rank and probability in its whole risk set, under a fit of any kind but Aalen's."""

from collections.abc import Sequence

from remscale.data_specs.errors import InputError
from remscale.features.arrays import Ints
from remscale.features.risk_sets.cases import Cases, all_cases
from remscale.features.risk_sets.kinds import RiskSet
from remscale.features.terms import build_terms
from remscale.model.fit import Fit
from remscale.model.ranking.prediction import scorer_of
from remscale.model.ranking.ranks import Ranks, rank_cases

_MOST_EVENTS = 5_000_000
_MOST_NODE_VISITS = 10**10  # event times, times nodes: even where pairs are not visited, nodes are
_ADVICE = "Model a shorter period, or use `remscale evaluate`, which ranks a sample"


def modelled_events(risk: RiskSet) -> tuple[Cases, Ints]:
    """Give the modelled events, and the sizes of their risk sets."""
    cases = all_cases(
        risk, _MOST_EVENTS, InputError(f"This takes at most {_MOST_EVENTS:,} modelled events. {_ADVICE}.")
    )
    return cases, risk.sizes(cases.candidates)


def rank_modelled(fit: Fit, risk: RiskSet, statistics: Sequence[str], cases: Cases) -> Ranks:
    """Rank the ``cases`` by the fit, whose inputs are these ``statistics``."""
    additive = all(len(inputs) == 1 for inputs in fit.effect_inputs().values())
    if (visits := (1 + (cases.time[1:] > cases.time[:-1]).sum()) * risk.history.n_nodes) > _MOST_NODE_VISITS:
        raise InputError(
            f"Ranking would visit {visits:.1e} nodes, and the limit is {_MOST_NODE_VISITS:.0e}. {_ADVICE}."
        )
    terms = build_terms(statistics, risk.history)
    return rank_cases(risk, terms, cases, {fit.kind: scorer_of(fit, terms, additive=additive)}, _ADVICE)[fit.kind]
