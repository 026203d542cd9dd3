"""The one rule by which a column of any table becomes numbers, times or an attribute."""

from remscale.data_specs.errors import InputError
from remscale.data_specs.formula import canonical
from remscale.data_specs.schemas import ATTRIBUTE
from remscale.pipeline.readers.parsing import readings
from remscale.pipeline.readers.parsing.cells import SAMPLED_CELLS, Cells
from remscale.pipeline.readers.parsing.readings import Reading
from remscale.pipeline.readers.staged import NUMBER
from remscale.pipeline.runtime.database import quote

_DAY_2030 = 21_915  # a two-digit year from 30 to 68 is in the 1900s for a spreadsheet, and in the 2000s for C
_FIRST_COMPACT_DATE = 17_000_101
_EXACT = 2**53  # floats hold every whole number up to this
_DECIMAL_COMMA = r"\s*[-+]?[\d.]*\d,(\d\d?|\d{4,})\s*"


def read_number(cells: Cells, column: str) -> str:
    """Read a column that must hold numbers or nothing."""
    kind = cells.types[column]
    typed = readings.typed_reading(column, kind)
    return _choose(
        cells, column, [typed] if typed else readings.number_readings(column, kind, cells.spelling), "a number"
    ).sql


def read_time(cells: Cells, column: str) -> str:
    """Read a column as numbers, or as dates in days since 1970, and note which in the findings."""
    reading, findings = _choose(cells, column, _time_readings(cells, column), "a time like the others"), cells.findings
    if not cells.any(cells.filled(column)):
        return reading.sql
    if findings.dated not in (None, reading.kind == "date"):
        raise InputError("it mixes dates and plain numbers as times. Use one kind.")
    findings.dated = reading.kind == "date"
    if reading.kind == "number":
        findings.acted |= {"time_unit", "time_origin"}
        return _from_origin(cells, column, reading.sql)
    findings.in_days = reading.kind == "duration"
    _refuse_false_ties(cells, column, reading.sql)
    return reading.sql


def read_attribute(cells: Cells, column: str, name: str, *, spelt: bool) -> str:
    """Select an attribute: as text in ``ATTRIBUTE + name``, and in ``NUMBER + name`` if it holds nothing else.

    Numbers are also given as text only if ``spelt``. A column that no term uses must not stop the run, so what is
    wrong with it goes into the findings.
    """
    name, text, number = canonical(name), "NULL::VARCHAR", "NULL::DOUBLE"
    try:
        if reading := _attribute_reading(cells, column):
            number = reading.sql
            if spelt and reading.kind == "number":
                text = f"regexp_replace({cells.label(column)}, '(\\d)\\.0+$', '\\1')"
            elif spelt:
                text = f"({number})::VARCHAR"
        elif cells.types[column].endswith("]") or cells.any(cells.is_printed_list(column)):
            text = f"nullif(array_to_string({cells.members(column, ';')}, ';'), '')"
        else:
            text = cells.label(column)
    except InputError as error:
        cells.findings.faults[name] = str(error)
        text, number = f"nullif(tidy({cells.text(column)}), '')", "NULL::DOUBLE"
    return f"{text} AS {quote(ATTRIBUTE + name)}, {number} AS {quote(NUMBER + name)}"


def _time_readings(cells: Cells, column: str) -> list[Reading]:
    kind, spelling = cells.types[column], cells.spelling
    if typed := readings.typed_reading(column, kind):
        return [typed]
    stated = cells.database.bind(spelling.date_format) if spelling.date_format else ""
    return readings.time_readings(column, kind, spelling, stated, cells.data.time_zone)


def _attribute_reading(cells: Cells, column: str) -> Reading | None:
    """Find the reading that fits every cell. Refuse a column of which most rows, or most distinct values, fit one."""
    kind = cells.types[column]
    if column in cells.categorical or (kind.endswith(("]", ")")) and not kind.startswith("DECIMAL")):
        return None
    if kind.startswith(("BLOB", "UUID")) or kind == "TIME":
        return None
    has_digits = f"regexp_matches({column}::VARCHAR, '(?i)\\d|^\\s*(true|false)')"
    if cells.any(cells.filled(column)) and not cells.mostly(column, has_digits, first=SAMPLED_CELLS):
        return None
    candidates = [*_time_readings(cells, column), readings.truth_reading(column)]
    if cells.spelling.date_format and "%d" not in cells.spelling.date_format:
        # A format such as %Y fits any whole number, which does not make that a date.
        candidates.sort(key=lambda reading: reading.kind != "number")
    if fitting := _fitting(cells, column, candidates):
        return _settle(cells, column, fitting)
    best, _ = _best(cells, column, candidates)
    words = f"({best.sql}) IS NULL AND {cells.filled(column)}"
    if cells.mostly(column, f"({best.sql}) IS NOT NULL"):
        kinds = {"truth": "true or false"}.get(best.kind, f"{best.kind}s")
        cells.refuse(
            column,
            f"{words} AND NOT contains({column}::VARCHAR, ';')",
            f"stands among values that are mostly {kinds}",
            f"Correct or empty such cells. If the values are codes, set categorical = "
            f'["{cells.names[column]}"] in {cells.request.place}.',
        )
    return None


def _misfit(cells: Cells, column: str, reading: Reading) -> str:
    return f"CASE WHEN ({reading.sql}) IS NULL THEN {cells.filled(column)} END"


def _fitting(cells: Cells, column: str, candidates: list[Reading]) -> list[Reading]:
    """Find the first reading that fits every cell, with its rival if it has one."""
    fitting: list[Reading] = []
    for reading in candidates:
        is_rival = bool(fitting) and reading.key is not None and reading.key == fitting[0].key
        if (not fitting or is_rival) and not cells.any(_misfit(cells, column, reading)):
            fitting.append(reading)
    return fitting


def _best(cells: Cells, column: str, candidates: list[Reading]) -> tuple[Reading, int]:
    """Find the reading that fits most of the first cells, and count those."""
    counts = ", ".join(f"count({reading.sql})" for reading in candidates)
    fits = cells.database.run(f"SELECT {counts} FROM (FROM cells WHERE {cells.filled(column)} LIMIT 2000)")[0]
    return candidates[fits.index(max(fits))], max(fits)


def _choose(cells: Cells, column: str, candidates: list[Reading], wanted: str) -> Reading:
    if not (fitting := _fitting(cells, column, candidates)):
        best, fits = _best(cells, column, candidates)
        is_time = any(reading.kind == "date" for reading in candidates)
        hint = f", and date_format in {cells.request.place} can spell it" if is_time and not fits else ""
        cells.refuse(column, _misfit(cells, column, best), f"is not {wanted}{hint}")
    return _settle(cells, column, fitting)


def _settle(cells: Cells, column: str, fitting: list[Reading]) -> Reading:
    """Take the first fitting reading, unless another would give other values."""
    reading, *rivals = fitting
    findings = cells.findings
    if reading.kind == "number" and reading.key is None and cells.types[column] == "VARCHAR":
        rivals = _with_thousands(cells, column)
    for rival in rivals:
        sql = f"SELECT {column}::VARCHAR FROM cells WHERE ({reading.sql}) <> ({rival.sql}) ORDER BY line LIMIT 1"
        if example := cells.database.value(sql):
            raise InputError(
                f"column {cells.names[column]!r} is ambiguous: every value, such as {example!r}, can be read in two "
                f'ways. Settle it in {cells.request.place} with {rival.key} = "{reading.value or "."}" or '
                f'{rival.key} = "{rival.value}".'
            )
    if reading.kind == "number" and not cells.data.time_unit:
        _refuse_broken_dates(cells, column, reading)
    if reading.key and not rivals:
        findings.guesses[reading.key] = reading.value
    findings.acted |= {"date_format", "first_year", "time_zone"} if reading.kind == "date" else {"decimal"}
    if reading.kind == "date" and cells.types[column] == "VARCHAR" and not reading.full_years:
        _refuse_year_first(cells, column, reading)
        _check_century(cells, column, reading)
    if cells.spelling.missing:  # such as -999, which a reading would take for a number
        sql = f"CASE WHEN NOT {cells.is_missing(cells.text(column))} THEN {reading.sql} END"
        return Reading(sql, reading.kind)
    return reading


def _with_thousands(cells: Cells, column: str) -> list[Reading]:
    """Give the reading of 1.250 as 1,250, where it fits and another column has decimal commas."""
    if cells.spelling.decimal:
        return []
    comma = readings.number_readings(column, "VARCHAR", cells.spelling)[-1]
    if not cells.any(f"contains({column}, '.')") or cells.any(_misfit(cells, column, comma)):
        return []
    texts = [other for other in cells.names if cells.types[other] == "VARCHAR"]
    return [comma] if cells.any(" OR ".join(f"regexp_full_match({c}, '{_DECIMAL_COMMA}')" for c in texts)) else []


def _refuse_broken_dates(cells: Cells, column: str, number: Reading) -> None:
    """Refuse what would turn a column of dates such as 20200113 into plain numbers."""
    some = f"SELECT median({number.sql}) FROM (FROM cells LIMIT 100)"
    if (cells.database.value(some) or 0) < _FIRST_COMPACT_DATE:
        return
    date = readings.compact_date_sql(column)
    if cells.mostly(column, f"({date}) IS NOT NULL", first=SAMPLED_CELLS):
        cells.refuse(column, f"({date}) IS NULL AND {cells.filled(column)}", "is no date, as the others are")


def _refuse_year_first(cells: Cells, column: str, reading: Reading) -> None:
    """Refuse dates such as 20-01-13 that lie closer together with the year first than with it last."""
    other = Reading(readings.short_year_first_sql(column))
    if cells.spelling.date_format or cells.any(_misfit(cells, column, other)):
        return
    spans = (f"max({sql}) - min({sql})" for sql in (other.sql, reading.sql))
    if cells.database.value(f"SELECT {' + 1 < '.join(spans)} FROM cells"):
        advice = f'Settle it in {cells.request.place}, as with date_format = "%y-%m-%d" or "%d-%m-%y".'
        cells.refuse(column, cells.filled(column), "could have its year first or last", advice)


def _check_century(cells: Cells, column: str, reading: Reading) -> None:
    short = readings.two_digit_year_sql(column, cells.spelling)
    if cells.spelling.first_year is None and cells.any(short):
        advice = f"Give the first year of the data in {cells.request.place}, as in first_year = 1950."
        cells.refuse(column, f"{short} AND ({reading.sql}) >= {_DAY_2030}", "could be in either century", advice)
        cells.findings.notes.append(f"the two-digit years in {cells.names[column]!r} were taken as 1969 to 2029.")


def _from_origin(cells: Cells, column: str, number: str) -> str:
    """Take ``time_origin`` off numeric times, and refuse whole numbers whose gaps a float would not keep."""
    origin, kind = cells.data.time_origin, cells.types[column]
    if kind in ("DOUBLE", "FLOAT"):
        return f"({number}) - ({origin})" if origin else number
    digits = f"trim({column}::VARCHAR)"
    whole = f"CASE WHEN regexp_full_match({digits}, '-?\\d+') THEN try_cast({digits} AS HUGEINT) - ({origin}) END"
    if cells.any(f"strlen({column}) > 15" if kind == "VARCHAR" else f"abs({column}::DOUBLE) > {_EXACT}"):
        first, largest, gap, rounded = cells.database.run(f"""
            SELECT min(t), max(abs(t)), min(t - before), bool_or(t::DOUBLE::HUGEINT <> t)
            FROM (SELECT t, lag(t) OVER (ORDER BY t) AS before FROM (SELECT DISTINCT {whole} AS t FROM cells))""")[0]
        # Without an origin, no gap may change by more than about a thousandth. With one, none may close.
        if rounded and gap and gap * _EXACT < largest * (2 if origin else 1000):
            advice = "Round them to a coarser unit." if origin else f"Set time_origin = {first} in [data]."
            raise InputError(
                f"column {cells.names[column]!r} has times as close as {gap:,}, which floats near {largest:.1e} "
                f"cannot keep apart. {advice}"
            )
    return f"coalesce(({whole})::DOUBLE + 0 * ({number}), ({number}) - ({origin}))" if origin else number


def _refuse_false_ties(cells: Cells, column: str, days: str) -> None:
    """Refuse distinct times that fall in one microsecond."""
    kind = cells.types[column]
    finer = f"strlen({column}) > 26 AND regexp_matches({column}, ':\\d\\d\\.\\d{{7}}')"
    if kind.endswith("_NS"):
        finer = f"epoch_ns({column}) % 1000 <> 0"
    if (kind == "VARCHAR" or kind.endswith("_NS")) and cells.any(finer):
        tied = f"({days}) IN (SELECT {days} FROM cells GROUP BY 1 HAVING min({column}) < max({column}))"
        advice = "Round the times to microseconds, or give them as whole numbers with time_origin in [data]."
        cells.refuse(column, tied, "is within a microsecond of another time, and would tie with it", advice)
