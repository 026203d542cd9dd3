"""The one parser for the entries of ``terms``.

    entry      = product | "linear(" product ")"
    product    = statistic [":" statistic]
    statistic  = wrapper "(" statistic ")" | name ["(" arguments and options ")"] | side "." attribute

It knows no names but the wrappers': ``features/terms`` binds a name to its class, and prepared rows to a column.
Results are labelled as the user wrote them. Whether two entries are the same is decided by their canonical spelling.
"""

import json
import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from math import inf
from typing import Any

from remscale.data_specs.errors import InputError
from remscale.data_specs.limits import MAX_TERM_LENGTH

TIME = "time"
GROUP, NO_GROUP = "group", "(missing)"  # the column that ``[model] by`` adds to shards, and one of its levels
IN_GROUP = " | "  # between an effect's label and its group
WRAPPER_NAMES = ("log1p", "any", "recency")

_QUOTED = re.compile(r"""(?<=[=(,])\s*("[^"]*"|'[^']*')""")
_OPTION = re.compile(r"[^(]*=")  # an argument may be a statistic with options of its own


@dataclass(frozen=True, slots=True)
class Call:
    """One statistic. Text that has no other reading, such as a column's name, is a ``name`` alone."""

    text: str  # as written
    name: str  # of an attribute's term, with its dot: "sender."
    arguments: tuple[str, ...] = ()
    options: tuple[tuple[str, Any], ...] = ()  # in the order written; values are numbers, truths or text
    inner: "Call | None" = None  # what a wrapper wraps

    @property
    def wrappers(self) -> tuple[str, ...]:
        """Their names, innermost first."""
        return (*self.inner.wrappers, self.name) if self.inner else ()

    @property
    def core(self) -> "Call":
        """The statistic inside all wrappers."""
        return self.inner.core if self.inner else self

    @property
    def cores(self) -> list["Call"]:
        """The core, and those of its arguments, which may be statistics too."""
        return [self.core, *(own for argument in self.core.arguments for own in parse_call(argument).cores)]

    @property
    def canonical(self) -> str:
        """The one spelling of all texts that differ only in spacing, quotes, or the order or form of options.

        >>> parse_call("log1p( inertia(window = 30.0, weighted=TRUE) )").canonical
        'log1p(inertia(weighted=true, window=30))'
        """
        if self.inner:
            return f"{self.name}({self.inner.canonical})"
        if self.name.endswith(".") and self.arguments:
            return self.name + self.arguments[0]
        options = sorted(f"{key}={_spell(value)}" for key, value in self.options)
        items = ", ".join([*(parse_call(argument).canonical for argument in self.arguments), *options])
        return f"{self.name}({items})" if items else self.name


@dataclass(frozen=True, slots=True)
class Formula:
    """One entry of ``terms``, which gives one effect."""

    inputs: tuple[str, ...]  # one or two statistics, or TIME
    linear: bool = False  # held linear in a model whose other effects are smooth

    @property
    def label(self) -> str:
        return ":".join(self.inputs)


@dataclass(frozen=True, slots=True)
class NodeTerm:
    """An entry ``random(end)`` or ``fixed(end)``, which gives each node, or each level of an attribute, an effect."""

    label: str
    variance: float | None  # None: it is estimated; infinite for fixed effects

    @property
    def is_fixed(self) -> bool:
        return self.variance == inf

    @classmethod
    def of(cls, statistic: str) -> "NodeTerm | None":
        """Read a statistic, if it is one.

        >>> NodeTerm.of("random(receiver.firm, variance=2)").variance, NodeTerm.of("inertia")
        (2.0, None)
        """
        call = parse_call(statistic)
        if call.core.name not in ("random", "fixed") or len(call.core.arguments) != 1:
            return None
        if call.inner:
            raise InputError(f"Term {statistic!r}: a node effect goes inside no other term.")
        variance = dict(call.options).get("variance")
        if variance is not None and (
            call.name == "fixed" or isinstance(variance, bool | str) or not 0 < variance < inf
        ):
            raise InputError(f"Term {statistic!r}: variance is a number above 0, and is for random effects alone.")
        return cls(statistic, inf if call.name == "fixed" else variance and float(variance))

    @staticmethod
    def split(end: str) -> tuple[str, str]:
        """Give the side that an argument names, and any attribute."""
        side, _, attribute = (part.strip() for part in end.partition("."))
        if side not in ("sender", "receiver", "node"):
            raise InputError("give sender, receiver or node, or an attribute of one, as in receiver.firm.")
        return side, attribute


def split_node_terms(terms: Iterable[str]) -> tuple[tuple[str, ...], list[NodeTerm]]:
    """Give the entries that are no node terms, and those that are."""
    others, found = [], []
    for entry in terms:
        formula = parse_formula(entry)
        own = list(filter(None, map(NodeTerm.of, formula.inputs)))
        if own and (len(formula.inputs) > 1 or formula.linear):
            raise InputError(f"Term {entry!r}: a node effect stands by itself in `terms`.")
        found += own
        others += [] if own else [entry]
    if found and not others:
        raise InputError("Node effects need another term beside them. Add one to `terms`.")
    return tuple(others), found


def canonical(name: object) -> str:
    """Spell a column's name without regard to case or spacing.

    >>> canonical(" Patent ID ")
    'patent_id'
    """
    return re.sub(r"[\s_]+", "_", unicodedata.normalize("NFKC", str(name)).strip().casefold())


def parse_call(text: str) -> Call:
    """Split a statistic into its parts.

    >>> call = parse_call("any(inertia(window='5min'))")
    >>> call.wrappers, call.core.name, call.core.options
    (('any',), 'inertia', (('window', '5min'),))
    """
    text = text.strip()
    if dotted := re.fullmatch(r"(\w+\.)(.+)", text):
        return Call(text, dotted[1], (dotted[2].strip(),))
    call = re.fullmatch(r"(\w+)\s*\((.*)\)", text)
    if not call:
        return Call(text, text)
    name, inside = call.groups()
    if name in WRAPPER_NAMES and not _OPTION.match(inside):
        return Call(text, name, inner=parse_call(inside))
    items = [item for item in split_outside_brackets(inside, ",") if item]
    named = [item.split("=", 1) for item in items if _OPTION.match(item)]
    arguments = tuple(item for item in items if not _OPTION.match(item))
    return Call(text, name, arguments, tuple((key.strip(), _literal(value.strip())) for key, value in named))


def parse_formula(entry: str) -> Formula:
    """Split one entry of ``terms`` into its inputs.

    >>> parse_formula("linear(inertia : time)")
    Formula(inputs=('inertia', 'time'), linear=True)
    """
    if len(entry) > MAX_TERM_LENGTH:
        raise InputError(f"Term {entry[:40]!r}... is longer than the limit of {MAX_TERM_LENGTH} characters.")
    wrapped = re.fullmatch(r"\s*linear\s*\((.*)\)\s*", entry)
    inputs = tuple(split_outside_brackets(wrapped[1] if wrapped else entry, ":"))
    if len(inputs) > 2 or not all(inputs) or len({parse_call(name).canonical for name in inputs}) < len(inputs):
        raise InputError(f"Term {entry!r}: write one statistic, or two different ones joined by ':'.")
    return Formula(inputs, linear=bool(wrapped))


def parse_formulas(terms: Iterable[str]) -> list[Formula]:
    """Parse all entries. A statistic keeps its first spelling. An entry twice, or time by itself, is refused."""
    spellings: dict[str, str] = {}
    formulas: dict[frozenset[str], Formula] = {}
    for written in map(parse_formula, terms):
        inputs = tuple(spellings.setdefault(parse_call(name).canonical, name) for name in written.inputs)
        if inputs == (TIME,):
            raise InputError(
                "Term 'time' is constant within every risk set (but `x:time` lets an effect vary), so its effect "
                "cannot be estimated. Remove it from `terms`."
            )
        if frozenset(inputs) in formulas:
            raise InputError(f"Term {written.label!r} is listed twice. Remove one from `terms`.")
        formulas[frozenset(inputs)] = Formula(inputs, written.linear)
    return list(formulas.values())


def statistics_of(terms: Iterable[str]) -> tuple[str, ...]:
    """List, once each and in order, the statistics that shards must hold for ``terms``."""
    inputs = (name for formula in parse_formulas(terms) for name in formula.inputs)
    return tuple(dict.fromkeys(name for name in inputs if name != TIME))


def matched_on(entry: str) -> tuple[str, str]:
    """Split an entry of ``[sample] match`` into a side and an attribute. The side is the receiver unless it is named.

    >>> [matched_on(entry) for entry in ("sender.Firm", "receiver_year", "classes")]
    [('sender', 'firm'), ('receiver', 'year'), ('receiver', 'class')]
    """
    named = re.fullmatch(r"\s*(sender|receiver)\.(.+)", entry)
    side, name = named.groups() if named else ("receiver", entry)
    return side, {"receiver_year": "year", "classes": "class"}.get(canonical(name), canonical(name))


def split_outside_brackets(text: str, separator: str) -> list[str]:
    """Split at each ``separator`` that is in no brackets and no quoted option, and strip the pieces.

    >>> split_outside_brackets("a, b(c=1, d=')'), e", ",")
    ['a', "b(c=1, d=')')", 'e']
    """
    pieces, start, depth = [], 0, 0
    for place, sign in enumerate(_QUOTED.sub(lambda quoted: "_" * len(quoted[0]), text)):
        if sign in "()":
            depth += 1 if sign == "(" else -1
        elif sign == separator and depth <= 0:
            pieces.append(text[start:place].strip())
            start = place + 1
    return [*pieces, text[start:].strip()]


def _literal(text: str) -> Any:
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    return {"true": True, "false": False}.get(text.lower(), text.strip("'\""))


def _spell(value: Any) -> str:
    return json.dumps(int(value) if isinstance(value, float) and value.is_integer() else value)
