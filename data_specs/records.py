"""Frozen classes that are stored as JSON."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, Self, Union, get_args, get_origin, get_type_hints


@dataclass(frozen=True)
class Record:
    """A field that an earlier version of the format lacks has a default, which says what that version meant.

    >>> @dataclass(frozen=True)
    ... class Point(Record):
    ...     place: tuple[float, ...]
    ...     label: str | None = None
    >>> Point.from_json({"place": [1, 2]})
    Point(place=(1, 2), label=None)
    """

    def to_json(self) -> dict[str, Any]:
        return json.loads(json.dumps(asdict(self)))

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Self:
        """Make the record and those inside it. Keys that are no field are ignored."""
        return _decode(cls, content)


_hints = cache(get_type_hints)


def _decode(kind: Any, value: Any) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if value is None:
        return None
    if origin in (Union, UnionType):
        return _decode(next(option for option in arguments if option is not NoneType), value)
    if origin in (tuple, list):
        return origin(_decode(arguments[0], item) for item in value)
    if origin is dict:
        return {key: _decode(arguments[1], item) for key, item in value.items()}
    if isinstance(kind, type) and is_dataclass(kind):
        return kind(**{name: _decode(hint, value[name]) for name, hint in _hints(kind).items() if name in value})
    return value
