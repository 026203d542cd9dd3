"""From the text of a statistic, such as ``log1p(inertia(window=30))``, to a term."""

import inspect
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields, replace
from math import inf
from typing import Any

from remscale.data_specs.errors import InputError, suggest
from remscale.features.history import History
from remscale.features.terms.base import TERMS, Counting, Entry, Term
from remscale.features.terms.wrappers import WRAPPERS, Wrapped


@dataclass(frozen=True, slots=True)
class Call:
    """A parsed statistic."""

    wrappers: tuple[str, ...]  # innermost first
    entry: Entry
    arguments: tuple[str, ...]
    options: dict[str, Any]  # `counting`, if the term takes it, holds the options of `Counting` as they are spelt


@contextmanager
def _naming(statistic: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"Term {statistic!r}: {error}") from None


def parse(statistic: str) -> Call:
    """Check the name and the options of a statistic, without looking at any data."""
    with _naming(statistic):
        text, wrappers = statistic.strip(), list[str]()
        while (call := re.fullmatch(r"(\w+)\s*\((.*)\)", text)) and call[1] in WRAPPERS:
            text, wrappers = call[2].strip(), [call[1], *wrappers]
        name, items = _split(text)
        if name not in TERMS:
            known = [known + "x" if known.endswith(".") else known for known in (*TERMS, *WRAPPERS)]
            raise InputError(f"there is no term {name!r}. {suggest(name, known)}")
        named = [] if name.endswith(".") else [item.split("=", 1) for item in items if "=" in item]
        options = {key.strip(): _literal(value.strip()) for key, value in named}
        if len(options) < len(named):
            raise InputError("an option is given twice.")
        arguments = tuple(item for item in items if name.endswith(".") or "=" not in item)
        return Call(tuple(wrappers), TERMS[name], arguments, _bind(name, arguments, options))


def build_term(statistic: str, history: History) -> Term:
    """Make a fresh instance of a statistic, for one thread."""
    call = parse(statistic)
    with _naming(statistic):
        make: Any = call.entry.make
        options = dict(call.options)
        if "counting" in options:
            options["counting"] = _counting(call, history)
        history.kinds_built.add(make)
        built = make(history, *call.entry.fixed, *call.arguments, **options)
        for wrapper in call.wrappers:
            built = Wrapped(wrapper, built, statistic)
    return built


def _counting(call: Call, history: History) -> Counting:
    """Give the call's way of counting, less a decay that ``any`` would see only as underflow."""
    counting = Counting.of(call.options["counting"], history.network.clock.unit)
    if (
        counting.half_life == inf
        or "any" not in call.wrappers
        or not call.entry.make.__module__.startswith("remscale.")
    ):
        return counting
    if counting.weighted and any((history.read(chunk).weight < 0).any() for chunk in history.chunks):
        return counting
    return replace(counting, half_life=inf)


def _split(text: str) -> tuple[str, list[str]]:
    if dotted := re.fullmatch(r"(\w+\.)(.+)", text):
        return dotted[1], [dotted[2].strip()]
    if call := re.fullmatch(r"(\w+)\s*(?:\((.*)\))?", text):
        return call[1], [item.strip() for item in (call[2] or "").split(",") if item.strip()]
    raise InputError("write a name, with any options in brackets, as in inertia(window=30).")


def _literal(text: str) -> Any:
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    return {"true": True, "false": False}.get(text.lower(), text.strip("'\""))


def _bind(name: str, arguments: tuple[str, ...], options: dict[str, Any]) -> dict[str, Any]:
    """Match the text's arguments to the constructor's. One named ``counting`` stands for its fields."""
    entry = TERMS[name]
    free = dict(list(inspect.signature(entry.make).parameters.items())[1 + len(entry.fixed) :])
    counting = [field.name for field in fields(Counting)] if free.pop("counting", None) else []
    for option in options:
        if option not in (known := [*free, *counting]):
            hint = suggest(option, known) if known else "It takes none."
            raise InputError(f"{name} has no option {option!r}. {hint}")
    own = {key: value for key, value in options.items() if key not in counting}
    try:
        inspect.Signature(list(free.values())).bind(*arguments, **own)
    except TypeError:
        form = ", ".join([*free, *(f"{option}=..." for option in counting)])
        raise InputError(f"write it as {name}({form})." if form else f"{name} takes no options.") from None
    if counting:
        own["counting"] = {key: options[key] for key in counting if key in options}
        Counting.of(own["counting"], "days")
    return own
