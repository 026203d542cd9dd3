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
from remscale.features.terms.averaged import Averaged
from remscale.features.terms.base import TERMS, Counting, Registered, Term, is_built_in, truth
from remscale.features.terms.typed import ByType, EventType
from remscale.features.terms.wrappers import WRAPPERS, Lagged, Wrapped

_AVERAGING = ("of", "sum")


@dataclass(frozen=True, slots=True)
class BoundCall:
    """A statistic whose name and options are known to be valid."""

    wrappers: tuple[str, ...]  # innermost first
    entry: Registered
    arguments: tuple[str, ...]
    options: dict[str, Any]  # `counting`, if the term takes it, holds the options of `Counting` as they are spelt
    category: str | None  # of the events that it sees
    same_type: bool  # it sees only those of the candidate's type
    lag: Any  # of a counting term, as it is spelt; None if it has none
    averaging: dict[str, Any]  # the options by which a term of pairs or nodes is taken over a hyperevent

    @property
    def calls(self) -> list["BoundCall"]:
        """Itself, and the statistics that are nested in it."""
        inner = [bind(argument) for argument in self.arguments if self.entry.make.nests and names_term(argument)]
        return [self, *(call for own in inner for call in own.calls)]

    @property
    def needs_all_pairs(self) -> bool:
        """Whether it may ask the pair index about events in which the sender took no part."""
        return any(own.entry.make.costly or own.entry.make.nests or "partners" in own.options for own in self.calls)


def names_term(text: str) -> bool:
    """Tell whether this is the name of a term, with or without options and wrappers.

    The bare name of one that goes inside no other, such as ``team``, is left to mean an attribute.
    """
    entry = TERMS.get(parse_call(text).core.name)
    if entry is None:
        return False
    return "(" in text or not (entry.make.takes_sets or entry.make.role == "level")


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
        bound, seen = _bind_options(name, arguments, options)
        category, same_type = seen.get("category"), seen.get("same_type", False)
        if truth("same_type", same_type) and category is not None:
            raise InputError("give category or same_type, not both.")
        if (lag := bound.get("counting", {}).pop("lag", None)) is not None:
            duration("lag", lag, "days")
        if "counting" in bound:
            Counting.of(bound["counting"], "days")
        category = None if category is None else str(category)
        averaging = {key: seen[key] for key in _AVERAGING if key in seen}
        return BoundCall(call.wrappers, TERMS[name], arguments, bound, category, same_type, lag, averaging)


def build_term(statistic: str, history: History) -> Term:
    """Make a fresh instance of a statistic, for one thread."""
    call = bind(statistic)
    if history.candidate_type is None and any(own.same_type or own.entry.make is EventType for own in call.calls):
        if not history.facts.types:
            raise InputError(f"Term {statistic!r} needs events that have types. Set typed = true under [data].")
        return ByType(history, [build_term(statistic, history.for_type(name)) for name in history.facts.types])
    with _naming(statistic):
        make: Any = call.entry.make
        options, is_averaged = dict(call.options), history.facts.is_hyper and not make.takes_sets
        if (make.takes_sets or call.averaging) and not history.facts.is_hyper:
            raise InputError(
                'this takes a whole hyperevent. It needs network = "hyper", and goes inside no other term.'
            )
        history = history.of_pairs() if is_averaged else history
        if (category := history.candidate_type if call.same_type else call.category) is not None:
            history = history.of_category(category)
        if "counting" in options:
            options["counting"] = _counting(call, history)
        history.term_classes.add(make)
        built = make(history, *call.entry.fixed, *call.arguments, **options)
        if is_averaged:
            built = Averaged(built, **call.averaging)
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
        or not is_built_in(call.entry.make)
    ):
        return counting
    if counting.weighted and any((history.events.read(chunk).weight < 0).any() for chunk in history.events.chunks):
        return counting
    return replace(counting, half_life=inf)


def _bind_options(
    name: str, arguments: tuple[str, ...], options: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Match the text's arguments to the constructor's. One named ``counting`` stands for its fields.

    The options that choose which events the term sees are given apart.
    """
    entry = TERMS[name]
    free = dict(list(inspect.signature(entry.make).parameters.items())[1 + len(entry.fixed) :])
    counting = [field.name for field in fields(Counting)] if free.pop("counting", None) else []
    counting += ["lag"] if counting and "lag" not in free else []
    seen = [name for name in ("category", "same_type") if (counting or entry.make.reads_events) and name not in free]
    averaging = [] if entry.make.takes_sets else [name for name in _AVERAGING if name in options and name not in free]
    seen += averaging
    for option in options:
        if option not in (known := [*free, *counting, *seen]):
            hint = suggest(option, known) if known else "It takes none."
            raise InputError(f"{name} has no option {option!r}. {hint}")
    own = {key: value for key, value in options.items() if key not in (*counting, *seen)}
    try:
        inspect.Signature(list(free.values())).bind(*arguments, **own)
    except TypeError:
        named = [name for name, own in free.items() if own.kind == own.KEYWORD_ONLY]
        positional = [name for name in free if name not in named]
        form = ", ".join([*positional, *(f"{option}=..." for option in (*counting, *seen, *named))])
        raise InputError(f"write it as {name}({form})." if form else f"{name} takes no options.") from None
    if counting:
        own["counting"] = {key: options[key] for key in counting if key in options}
    return own, {key: options[key] for key in seen if key in options}
