"""Turn a TOML file, or the same keys given in Python, into checked settings."""

import tomllib
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, get_type_hints

from pydantic import TypeAdapter, ValidationError

from remscale.data_specs.errors import InputError, suggest
from remscale.data_specs.model import EXACT_KINDS, SAMPLED_KINDS
from remscale.data_specs.settings.applicability import check_applicable
from remscale.data_specs.settings.spelling import Spelling
from remscale.data_specs.settings.study import Settings

KEYS = {table: [key.name for key in fields(kind)] for table, kind in get_type_hints(Settings).items()}


def read_study(path: Path) -> Settings:
    """Read a study file. Paths in it are relative to the file."""
    try:
        return check_settings(tomllib.loads(path.read_text("utf-8-sig")), path.parent)
    except (FileNotFoundError, IsADirectoryError):
        raise InputError(f"There is no study file at {path}. `remscale init DATA` writes one.") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not valid TOML in UTF-8: {error}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def check_settings(tables: dict[str, Any], base: Path) -> Settings:
    """Validate the tables of a study, and anchor its paths at ``base``."""
    _check_keys(tables)
    try:
        settings = TypeAdapter(Settings).validate_python(tables)
    except ValidationError as error:
        raise InputError(_explain(error.errors()[0])) from None

    def anchor(path: str | Path) -> Path:
        return base.absolute() / Path(path).expanduser()

    paths: dict[str, Any] = {}
    for key, value in ({"source": None} | settings.data.sources()).items():
        if isinstance(value, str | Path):
            paths[key] = anchor(value)
        elif not hasattr(value, "__arrow_c_stream__"):
            raise InputError(f"[data] {key} must be one path or glob, or a data frame.")
    check_applicable(settings)
    model = settings.embedding.model
    return replace(
        settings,
        data=settings.data.with_sources(paths),
        sample=replace(settings.sample, plugins=tuple(map(anchor, settings.sample.plugins))),
        embedding=replace(
            settings.embedding,
            model=str(anchor(model)) if anchor(model).is_dir() else model,
            cache=anchor(settings.embedding.cache),
        ),
    )


def _check_keys(tables: dict[str, Any]) -> None:
    for table, keys in tables.items():
        if table not in KEYS or not isinstance(keys, dict):
            raise InputError(f"there is no table [{table}]. {_home_of(table) or suggest(table, KEYS)}")
        for key in keys:
            if key not in KEYS[table]:
                raise InputError(f"[{table}] has no key {key!r}. {_home_of(key) or suggest(key, KEYS[table])}")


def _home_of(key: str) -> str:
    return next((f"{key!r} belongs under [{table}]." for table, keys in KEYS.items() if key in keys), "")


def _explain(error: Any) -> str:
    table, *keys = error["loc"]
    place = f"[{table}] {keys[0]}" if keys else f"[{table}]"
    if keys[:1] == ["spelling"] and len(keys) > 2:
        place = f"[data.spelling.{keys[1]}] {keys[2]}"
        if error["type"] == "unexpected_keyword_argument":
            return f"{place} is no such key. {suggest(keys[2], (key.name for key in fields(Spelling)))}"
    if error["type"] == "missing":
        return f"{place} is missing. Add it."
    if error["type"] == "literal_error":
        choices = error["ctx"]["expected"].split("'")[1::2]
        return f"{place} cannot be {error['input']!r}. {suggest(str(error['input']), choices)}"
    wanted = error["msg"].replace("Input should", "it should").replace("a valid tuple", "a list in [brackets]")
    return f"{place} cannot be {error['input']!r}: {wanted}."


def sort_keys(keys: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Put each key under its table. ``seed`` serves two, and a table's own name takes a dict of its keys."""
    tables: dict[str, dict[str, Any]] = {}
    for key, value in keys.items():
        if key in KEYS and isinstance(value, dict):
            tables.setdefault(key, {}).update(value)
            continue
        if key == "model" and str(value).lower() in (*SAMPLED_KINDS, *EXACT_KINDS):
            raise InputError(f'`model` names the embedding model. Write kind="{str(value).lower()}".')
        homes = [table for table, known in KEYS.items() if key in known]
        if not homes:
            raise InputError(
                f"There is no setting {key!r}. {suggest(key, (k for known in KEYS.values() for k in known))}"
            )
        for table in homes:
            tables.setdefault(table, {})[key] = value
    return tables
