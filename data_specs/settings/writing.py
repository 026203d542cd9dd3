"""Write settings as TOML."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomlkit

from remscale.data_specs.settings.spelling import Spelling


def toml_value(value: Any) -> str:
    """Spell the value of a key.

    >>> print(toml_value({"type": ["a", "b"]}))
    {type = ["a", "b"]}
    """
    return str(_item(value).as_string())


def toml_document(tables: Mapping[str, Mapping[str, Any]]) -> tomlkit.TOMLDocument:
    """Put each table under its own heading, with a line for each key."""
    document = tomlkit.document()
    for name, keys in tables.items():
        document[name] = tomlkit.table()
        document[name].update({key: _item(value) for key, value in keys.items()})
    return document


def _item(value: Any) -> Any:
    if isinstance(value, Spelling):
        value = value.stated()
    if isinstance(value, dict):
        table = tomlkit.inline_table()
        table.update({key: _item(item) for key, item in value.items()})
        return table
    if isinstance(value, list | tuple):
        return tomlkit.item(list(map(_item, value)))
    return tomlkit.item(str(value) if isinstance(value, Path) else value)
