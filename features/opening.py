"""Open a study's risk set on a history, so that terms can be built for its members."""

from remscale.data_specs.settings.sample import Sample
from remscale.features.history.history import History
from remscale.features.risk_sets.kinds import RiskSet, make_risk_set
from remscale.features.whole_sets.spreads import RiskSetSpreads


def risk_set_of(history: History, sample: Sample) -> RiskSet:
    """Make the risk set. Terms that are built on the history from then on are standardised over it."""
    risk = make_risk_set(history, sample)
    history.spreads = RiskSetSpreads(risk)
    return risk
