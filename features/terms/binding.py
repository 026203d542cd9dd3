"""Bind a parsed statistic to its registered class, check its options, and build the term."""

import inspect
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from math import inf
from typing import Any

from remscale.data_specs.durations import duration
from remscale.data_specs.errors import InputError, suggest
from remscale.data_specs.formula import parse_call
from remscale.features.history.history import History
from remscale.features.terms.base import TERMS, Counting, Registered, Term
from remscale.features.terms.wrappers import WRAPPERS, Lagged, Wrapped


@dataclass(frozen=True, slots=True)
class BoundCall:
    """A statistic whose name and options are known to be valid."""

    wrappers: tuple[str, ...]  # innermost first
    entry: Registered
    arguments: tuple[str, ...]
    options: dict[str, Any]  # `counting`, if the term takes it, holds the options of `Counting` as they are spelt
    category: str | None  # of the events that a counting term sees
    lag: Any  # of a counting term, as it is spelt; None if it has none

    @property
    def needs_all_pairs(self) -> bool:
        """Whether it asks the pair index about events in which the sender took no part."""
        inner = [bind(argument) for argument in self.arguments if self.entry.make.nests and names_term(argument)]
        return self.entry.make.costly or "partners" in self.options or any(own.needs_all_pairs for own in inner)


def names_term(text: str) -> bool:
    """Tell whether this is the name of a term, with or without options and wrappers."""
    return parse_call(text).core.name in TERMS


@contextmanager
def _naming(statistic: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"Term {statistic!r}: {error}") from None


def bind(statistic: str) -> BoundCall:
    """Check the name and the options of a statistic, without looking at any data."""
    with _naming(statistic):
        call = parse_call(statistic)
        name, arguments, options = call.core.name, call.core.arguments, dict(call.core.options)
        if not re.fullmatch(r"\w+\.?", name):
            raise InputError("write a name, with any options in brackets, as in inertia(window=30).")
        if name not in TERMS:
            known = [known + "x" if known.endswith(".") else known for known in (*TERMS, *WRAPPERS)]
            raise InputError(f"there is no term {name!r}. {suggest(name, known)}")
        if len(options) < len(call.core.options):
            raise InputError("an option is given twice.")
        bound = _bind_options(name, arguments, options)
        category = bound.get("counting", {}).pop("category", None)
        if (lag := bound.get("counting", {}).pop("lag", None)) is not None:
            duration("lag", lag, "days")
        if "counting" in bound:
            Counting.of(bound["counting"], "days")
        return BoundCall(call.wrappers, TERMS[name], arguments, bound, None if category is None else str(category), lag)


def build_term(statistic: str, history: History) -> Term:
    """Make a fresh instance of a statistic, for one thread."""
    call = bind(statistic)
    with _naming(statistic):
        make: Any = call.entry.make
        options = dict(call.options)
        if call.category is not None:
            history = history.of_category(call.category)
        if "counting" in options:
            options["counting"] = _counting(call, history)
        history.term_classes.add(make)
        built = make(history, *call.entry.fixed, *call.arguments, **options)
        if call.lag is not None:
            built = Lagged(built, duration("lag", call.lag, history.facts.clock.unit))
        for wrapper in call.wrappers:
            built = Wrapped(wrapper, built, statistic)
    return built


def _counting(call: BoundCall, history: History) -> Counting:
    """Give the call's way of counting, less a decay that ``any`` would see only as underflow."""
    counting = Counting.of(call.options["counting"], history.facts.clock.unit)
    if (
        counting.half_life == inf
        or "any" not in call.wrappers
        or "recency" in call.wrappers
        or not call.entry.make.__module__.startswith("remscale.")
    ):
        return counting
    if counting.weighted and any((history.events.read(chunk).weight < 0).any() for chunk in history.events.chunks):
        return counting
    return replace(counting, half_life=inf)


def _bind_options(name: str, arguments: tuple[str, ...], options: dict[str, Any]) -> dict[str, Any]:
    """Match the text's arguments to the constructor's. One named ``counting`` stands for its fields."""
    entry = TERMS[name]
    free = dict(list(inspect.signature(entry.make).parameters.items())[1 + len(entry.fixed) :])
    counting = [field.name for field in fields(Counting)] if free.pop("counting", None) else []
    counting += [name for name in ("category", "lag") if counting and name not in free]
    for option in options:
        if option not in (known := [*free, *counting]):
            hint = suggest(option, known) if known else "It takes none."
            raise InputError(f"{name} has no option {option!r}. {hint}")
    own = {key: value for key, value in options.items() if key not in counting}
    try:
        inspect.Signature(list(free.values())).bind(*arguments, **own)
    except TypeError:
        named = [name for name, own in free.items() if own.kind == own.KEYWORD_ONLY]
        positional = [name for name in free if name not in named]
        form = ", ".join([*positional, *(f"{option}=..." for option in (*counting, *named))])
        raise InputError(f"write it as {name}({form})." if form else f"{name} takes no options.") from None
    if counting:
        own["counting"] = {key: options[key] for key in counting if key in options}
    return own
