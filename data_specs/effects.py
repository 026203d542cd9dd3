"""How an entry of ``terms`` combines statistics: ``x``, ``linear(x)``, ``x:y`` or ``x:time``."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from remscale.data_specs.errors import InputError
from remscale.data_specs.limits import MAX_TERM_LENGTH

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
    if len(text) > MAX_TERM_LENGTH:
        raise InputError(f"Term {text[:40]!r}... is longer than the limit of {MAX_TERM_LENGTH} characters.")
    wrapped = re.fullmatch(r"\s*linear\s*\((.*)\)\s*", text)
    inputs = tuple(part.strip() for part in (wrapped[1] if wrapped else text).split(":"))
    if len(inputs) > 2 or not all(inputs) or len(set(inputs)) < len(inputs):
        raise InputError(f"Term {text!r}: write one statistic, or two different ones joined by ':'.")
    return Effect(":".join(inputs), inputs, linear=bool(wrapped))


def parse_effects(terms: Iterable[str]) -> list[Effect]:
    """Parse the entries of ``terms``, refusing one that is listed twice, and time by itself."""
    effects: dict[frozenset[str], Effect] = {}
    for effect in map(parse_effect, terms):
        if effect.inputs == (TIME,):
            raise InputError(
                "Term 'time' is constant within every risk set (but `x:time` lets an effect vary), so its effect "
                "cannot be estimated. Remove it from `terms`."
            )
        if frozenset(effect.inputs) in effects:
            raise InputError(f"Term {effect.label!r} is listed twice. Remove one from `terms`.")
        effects[frozenset(effect.inputs)] = effect
    return list(effects.values())


def statistics_of(terms: Iterable[str]) -> tuple[str, ...]:
    """List, once each and in order, the statistics that shards must hold for ``terms``."""
    inputs = (name for effect in parse_effects(terms) for name in effect.inputs)
    return tuple(dict.fromkeys(name for name in inputs if name != TIME))
