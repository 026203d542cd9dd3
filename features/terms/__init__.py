"""Every statistic, each written once, and registered when its module is imported. See ``docs/terms.md``."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import pyarrow as pa

from remscale.data_specs.errors import InputError
from remscale.data_specs.limits import MAX_TERMS
from remscale.data_specs.manifests import Column
from remscale.data_specs.settings.sample import Sample
from remscale.features.history.history import History
from remscale.features.terms import (  # noqa: F401
    attributes,
    ends,
    hyper,
    nodes,
    pairs,
    places,
    shifts,
    similarity,
    standardised,
    summaries,
)
from remscale.features.terms.base import Changes, Counting, CountingTerm, Summand, Term, term
from remscale.features.terms.binding import bind, build_term
from remscale.features.terms.levels import NodeLevel
from remscale.features.terms.plugins import load_plugins
from remscale.features.terms.reads import find_reads

__all__ = [
    "Changes",
    "Counting",
    "CountingTerm",
    "Summand",
    "Term",
    "build_term",
    "build_terms",
    "check_members",
    "check_terms",
    "columns_of",
    "find_reads",
    "level_names",
    "needs_vectors",
    "term",
]


def check_terms(statistics: Iterable[str], plugins: Iterable[Path] = ()) -> None:
    """Run the ``plugins``, then raise ``InputError`` for a misspelt name or option."""
    load_plugins(plugins)
    bound = [bind(statistic) for statistic in statistics]
    if not 1 <= len(bound) <= MAX_TERMS:
        raise InputError(f"The model has {len(bound)} statistics. List 1 to {MAX_TERMS} under `terms`.")


def needs_vectors(statistics: Iterable[str]) -> bool:
    """Tell whether any statistic is known to read the nodes' vectors. ``find_reads`` also tries users' own."""
    return any(call.entry.needs_vectors for statistic in statistics for call in bind(statistic).calls)


def build_terms(statistics: Iterable[str], history: History) -> dict[str, Term]:
    """Make a fresh instance of each statistic, for one thread."""
    return {statistic: build_term(statistic, history) for statistic in statistics}


def check_members(terms: Mapping[str, Term], sample: Sample) -> None:
    """Refuse a term that has no value for the members of this study's risk sets."""
    for statistic, built in terms.items():
        if sample.sender_rate and built.reads_receiver:
            raise InputError(f"Term {statistic!r} needs a receiver, and with sender_rate there is none. Remove it.")
        if not (built.history.facts.directed or built.symmetric):
            raise InputError(
                f"Term {statistic!r} tells a sender from a receiver, which directed = false does not. Use inertia, "
                "shared_partners, or both nodes' values, as in sum(degree) and max(x)."
            )


def level_names(terms: Mapping[str, Term]) -> dict[str, pa.Array]:
    """Name the levels of those terms that are node effects."""
    return {statistic: built.level_names() for statistic, built in terms.items() if isinstance(built, NodeLevel)}


def columns_of(statistic: str, built: Term) -> list[Column]:
    """Describe the columns in which a term's values are stored."""
    names = [f"{statistic}[{element}]" for element in built.elements] or [statistic]
    return [Column(name, statistic, built.unit, built.levels, built.role, built.harmonics) for name in names]
