"""Streams that are drawn from a fit, in the user's ids and times."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from remscale.data_specs.errors import InputError
from remscale.features.calendar import as_given
from remscale.features.risk_sets.kinds import RiskSet, make_risk_set
from remscale.model.fit import Fit
from remscale.model.simulation.comparison import StreamFeatures
from remscale.model.simulation.rates import Simulated
from remscale.model.simulation.streams import Replicate, Script
from remscale.output.tables import as_html, as_text, table_of
from remscale.predicting import open_risk_set
from remscale.stages.workspace import Workspace

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_REPLICATES = 1000


@dataclass(frozen=True, repr=False)
class Simulation:
    """Simulated events, which print as their comparison with the observed ones."""

    events: pd.DataFrame  # replicate, sender, receiver, time; and weight, and category or type, where the data has them
    _observed: StreamFeatures
    _simulated: list[StreamFeatures]

    def comparison(self) -> pd.DataFrame:
        """Give a row for each measure: ``observed``, and the mean, ``lowest`` and ``highest`` of the ``simulated``."""
        drawn = pd.DataFrame([own.numbers() for own in self._simulated])
        columns = {"simulated": drawn.mean(), "lowest": drawn.min(), "highest": drawn.max()}
        return pd.DataFrame({"observed": pd.Series(self._observed.numbers())} | columns)

    def plot(self) -> "Figure":
        """Draw the degrees, repetition, reciprocation and closure of each replicate, and of the observed events."""
        from remscale.model.simulation.figure import draw_simulation

        return draw_simulation(self._observed, self._simulated)

    def __repr__(self) -> str:
        return as_text(table_of("Simulation", "", self.comparison().to_dict("index")))

    def _repr_html_(self) -> str:
        return as_html(table_of("Simulation", "", self.comparison().to_dict("index")))


def simulate(
    fit: Fit,
    workspace: Workspace,
    n_events: int | None,
    replicates: int,
    seed: int,
    choice: tuple[Fit, Workspace] | None,
) -> Simulation:
    """See ``Result.simulate``."""
    if not 1 <= replicates <= _MOST_REPLICATES or seed < 0 or (n_events is not None and n_events < 1):
        raise InputError(f"Give 1 to {_MOST_REPLICATES} replicates, a seed of 0 or more, and at least one event.")
    context, risk = open_risk_set(workspace)
    script, history = Script.of(risk, n_events), risk.history
    chooser, model = _chooser(risk, choice), Simulated.of(fit, risk, context.model)
    tables, simulated, ids = [], [], history.nodes.ids()
    for number in range(replicates):
        replicate = Replicate(model, chooser, script, np.random.default_rng([seed, number]))
        drawn = replicate.run()
        simulated.append(StreamFeatures.of(history, replicate.history.stream, drawn))
        columns: dict[str, Any] = {"replicate": number + 1}
        columns |= {end: ids.take(getattr(drawn, end)).to_numpy() for end in ("sender", "receiver")}
        columns["time"] = as_given(history.facts.clock, drawn.time)
        columns |= {
            name: getattr(drawn, name) for name in ("weight", "category") if name in history.facts.event_columns
        }
        tables.append(pd.DataFrame(columns))
    events = pd.concat(tables, ignore_index=True).rename(columns={"category": "type"} if history.facts.types else {})
    return Simulation(events, StreamFeatures.of(history, script.observed, script.modelled), simulated)


def _chooser(risk: RiskSet, choice: tuple[Fit, Workspace] | None) -> Simulated | None:
    """Give what draws the receivers, if the fit itself does not."""
    if choice is None:
        sample = replace(risk.sample, sender_rate=False, receiver_choice=True, match=())
        return None if risk.has_receivers else Simulated(None, make_risk_set(risk.history, sample))
    context, own = open_risk_set(choice[1])
    if risk.has_receivers or not own.fixed_sender or own.sample.match:
        raise InputError("`choice` takes a fit with receiver_choice and no match, to go with one that has sender_rate.")
    if own.history.nodes.ids() != risk.history.nodes.ids() or own.history.facts.types != risk.history.facts.types:
        raise InputError("`choice` was fitted to other nodes or types. Fit both models to the same data.")
    return Simulated.of(choice[0], own, context.model)
