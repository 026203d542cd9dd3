"""The keys that say how a table is spelt, where the file does not settle it."""

from dataclasses import dataclass, field, fields
from typing import Any, Literal

from remscale.data_specs.errors import InputError, suggest

EVENT_COLUMNS = ("sender", "receiver", "time", "weight", "cluster", "category", "member", "event")
LISTED_ROLES = ("sender", "receiver", "member")  # their columns may also be named in the plural
NODE_COLUMNS = ("id", "entry", "exit", "text", "classes", "mode")
CASE_CONTROL_COLUMNS = ("case", "stratum", "offset")

# In [data], these describe `source` alone. The other keys there hold for every table.
LAYOUT_KEYS = ("header", "separator", "quote", "comment", "multiline")


@dataclass(frozen=True, kw_only=True)
class Spelling:
    """``[data.spelling.TABLE]``, or the same keys in ``[data]``. None leaves a matter to the file."""

    __pydantic_config__ = {"extra": "forbid"}  # noqa: RUF012

    columns: dict[str, str | tuple[str, ...]] = field(default_factory=dict)
    header: tuple[str, ...] = ()
    separator: str | None = None  # " ": any run of spaces and tabs
    quote: Literal['"', ""] | None = None  # "": a quote is an ordinary character
    comment: Literal["#", "%", ""] | None = None  # below the header, lines that start with this are skipped
    multiline: bool = False  # cells that span lines are meant, even if those lines look like rows
    sheet: str | None = None
    encoding: str | None = None
    decimal: Literal[".", ","] | None = None
    date_format: str | None = None
    first_year: int | None = None  # two-digit years lie in the hundred years from this one
    missing: tuple[str, ...] | None = None  # the words that mean a missing value, besides an empty cell
    categorical: tuple[str, ...] = ()  # attributes that are codes, even if they look like numbers

    def __post_init__(self) -> None:
        singular = {f"{role}s": role for role in LISTED_ROLES}
        object.__setattr__(self, "columns", {singular.get(role, role): name for role, name in self.columns.items()})
        known = (*EVENT_COLUMNS, *NODE_COLUMNS, *CASE_CONTROL_COLUMNS)
        for name in self.columns.keys() - known:
            raise InputError(f"[data] columns has no key {name!r}. {suggest(name, known)}")
        for name in self.columns:
            if not self.names_of(name) or (name != "receiver" and len(self.names_of(name)) > 1):
                raise InputError(f"[data] columns: give one name for {name!r}. Only the receiver may have several.")
        mark = self.separator
        if mark is not None and (len(mark) != 1 or not mark.isascii() or mark.isalnum() or mark in '"\r\n\0'):
            raise InputError(f'[data] separator cannot be {mark!r}. Give one sign, such as ",", "\\t" or " ".')
        if self.first_year is not None and not 1000 <= self.first_year <= 9000:
            raise InputError(f"[data] first_year cannot be {self.first_year}. Give a year such as 1950.")

    def names_of(self, role: str) -> list[str]:
        """List the names that the study gives to a column."""
        names = self.columns.get(role, ())
        return [names] if isinstance(names, str) else list(names)

    def stated(self) -> dict[str, Any]:
        """Give the keys of this class that differ from their defaults."""
        usual = Spelling()
        values = {key.name: getattr(self, key.name) for key in fields(Spelling)}
        return {name: value for name, value in values.items() if value != getattr(usual, name)}
