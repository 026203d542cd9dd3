"""The nodes that a study can reach: those that can be in a case or a control. Only their texts need embedding."""

from dataclasses import replace

import numpy as np

from remscale.data_specs.settings.sample import Sample
from remscale.features.arrays import Floats
from remscale.features.history.history import History
from remscale.features.risk_sets.cases import select_cases
from remscale.features.risk_sets.kinds import make_risk_set
from remscale.features.risk_sets.presence import receiver_lots


def reached_from(history: History, sample: Sample) -> Floats:
    """Give each node the ``receiver_share`` above which the study reaches it, or infinity if none would."""
    risk, lots = make_risk_set(history, replace(sample, receiver_share=1.0)), receiver_lots(history, sample)
    entered = history.entry <= risk.end
    shares = np.where(risk.nodes.receives & entered, lots, np.inf)
    if not risk.sends_on_entry:
        return np.where(risk.nodes.sends & entered, 0.0, shares)
    for chunk in history.events.between(risk.start, risk.end):
        cases = select_cases(risk, chunk)
        np.minimum.at(shares, cases.sender, lots[cases.receiver])
    return shares
