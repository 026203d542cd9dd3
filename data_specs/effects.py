"""How an entry of ``terms`` combines statistics: ``x``, ``linear(x)``, ``x:y`` or ``x:time``."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from remscale.data_specs.errors import InputError

TIME = "time"
Z95 = 1.959963984540054  # standard errors on either side of a 95% interval


@dataclass(frozen=True, slots=True)
class Effect:
    """One additive part of the score."""

    label: str
    inputs: tuple[str, ...]  # one or two statistics, or TIME
    linear: bool  # held linear in a model whose other effects are smooth


def parse_effect(text: str) -> Effect:
    """Split one entry of ``terms`` into its inputs.

    >>> parse_effect("linear(inertia)")
    Effect(label='inertia', inputs=('inertia',), linear=True)
    """
    wrapped = re.fullmatch(r"\s*linear\s*\((.*)\)\s*", text)
    inputs = tuple(part.strip() for part in (wrapped[1] if wrapped else text).split(":"))
    if len(inputs) > 2 or not all(inputs) or len(set(inputs)) < len(inputs):
        raise InputError(f"Term {text!r}: write one statistic, or two different ones joined by ':'.")
    return Effect(":".join(inputs), inputs, linear=bool(wrapped))


def statistics_of(terms: Iterable[str]) -> tuple[str, ...]:
    """List, once each and in order, the statistics that shards must hold for ``terms``."""
    inputs = (name for term in terms for name in parse_effect(term).inputs)
    return tuple(dict.fromkeys(name for name in inputs if name != TIME))
