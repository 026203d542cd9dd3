"""From tables to a fitted model in one call."""

from collections.abc import Sequence
from typing import Any

from remscale.data_specs.settings.data import Source
from remscale.result import Result
from remscale.study import Study


def fit(
    events: Source, terms: Sequence[str] = (), *, kind: str = "dream", accept_losses: bool = False, **keys: Any
) -> Result:
    """Fit a model to a pandas, Polars or Arrow table, or to a file.

    Parameters
    ----------
    events
        One row for each event, with the columns ``sender``, ``receiver`` and ``time``.
    terms
        The statistics whose effects are wanted. By default, a usual set for the kind of network.
    kind
        ``dream``, ``spline`` or ``linear`` on sampled controls; ``cox`` or ``aalen`` on the whole risk set.
    accept_losses
        Go on though most rows are set aside, or a file has lost most of its rows since the last call with ``out``.
    keys
        Any other key of a study file, such as ``network``, ``nodes``, ``controls`` or ``start``.
    """
    return Study.from_tables(events, terms=terms, kind=kind, **keys).fit(accept_losses=accept_losses)
