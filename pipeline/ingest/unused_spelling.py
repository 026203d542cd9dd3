"""Refuse each key that spells a table, if no file that was read had anything for it to act on."""

from remscale.data_specs.errors import InputError
from remscale.data_specs.manifests import SourceRecord
from remscale.data_specs.settings.data import Data
from remscale.data_specs.settings.spelling import LAYOUT_KEYS, Spelling

_OF_VECTORS = {"columns.id", "encoding", "decimal", "sheet", "missing"}  # these are read in a later stage
_REASONS = {
    "columns": "no table that was read takes such a column",
    "categorical": "no table has such a column",
    "sheet": "no workbook has that sheet, with the columns that a table needs",
    "encoding": "no table is a text file",
    "decimal": "no table of yours has numbers",
    "missing": "the patent files have their own words for a missing value",
    "control_suffix": "each control has a row of its own",
    **dict.fromkeys(LAYOUT_KEYS, "it is for text tables of your own"),
    **dict.fromkeys(("date_format", "first_year", "time_zone"), "no column holds dates"),
    **dict.fromkeys(("time_unit", "time_origin"), "the times are not plain numbers"),
}


def refuse_unused_spelling(data: Data, records: list[SourceRecord]) -> None:
    def acted(*tables: str) -> set[str]:
        return {key for record in records if not tables or record.table in tables for key in record.acted}

    usual = Data(source=None)
    others = ("time_zone", "time_unit", "time_origin", "control_suffix")
    stated = _keys(data) + [key for key in others if getattr(data, key) != getattr(usual, key)]
    anywhere = (acted() - set(LAYOUT_KEYS)) | acted("source") | (_OF_VECTORS if data.vectors is not None else set())
    _refuse("[data]", stated, anywhere)
    for name in data.where:
        for value in data.allowed(name):
            if f"where.{name} = {value}" not in anywhere:
                raise InputError(f"[data] where keeps {value!r} in {name!r}, and no row has it. Correct or remove it.")
    for table, spelling in data.spelling.items():
        if getattr(data, table) is None:
            raise InputError(f"[data.spelling.{table}] would do nothing, since [data] has no `{table}`. Remove it.")
        own = _OF_VECTORS | set(LAYOUT_KEYS) if table == "vectors" else acted(table)
        _refuse(f"[data.spelling.{table}]", _keys(spelling), own)


def _keys(spelling: Spelling) -> list[str]:
    keys = [key for key in spelling.stated() if key not in ("columns", "categorical")]
    return [
        *keys,
        *(f"columns.{role}" for role in spelling.columns),
        *(f"categorical.{x}" for x in spelling.categorical),
    ]


def _refuse(place: str, stated: list[str], acted: set[str]) -> None:
    for key in stated:
        if key not in acted:
            raise InputError(f"{place} {key} would do nothing, since {_REASONS[key.split('.')[0]]}. Remove it.")
