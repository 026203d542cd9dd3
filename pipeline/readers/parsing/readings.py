"""The ways in which a cell can spell a number or a time, as SQL that gives a number or else NULL."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from remscale.data_specs.settings.spelling import Spelling

_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
_NAMED_MONTHS = ("%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%B %d %Y", "%d-%b-%Y")
_STAMPS = (
    *(f"{day}%d %b %Y {clock} %z" for day in ("%a, ", "") for clock in ("%H:%M:%S", "%H:%M")),  # mail
    *(f"%a %b %d %H:%M:%S {end}" for end in ("%Y %z", "%z %Y", "%Y")),  # git, Twitter and C
)
# The zones of RFC 5322, and central Europe's. Other short names, such as BST and IST, each stand for several.
_ZONES = {"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "CET": 1, "CEST": 2}
_TWO_DIGIT_YEAR = r"^((\w+, )?\d\d?[-./ ](\d\d?|[A-Za-z]+)[-./ ]|[A-Za-z]+ \d\d?,? )\d\d( |$)"


@dataclass(frozen=True, slots=True)
class Reading:
    """One way to read a column. Two that fit it, and have the same ``key``, must agree."""

    sql: str
    kind: Literal["number", "date", "duration", "truth"] = "number"  # dates and durations are in days
    key: str | None = None  # the key of a study that would choose this reading,
    value: str | None = None  # with this value
    full_years: bool = False  # no date that it reads lacks its century


def days_sql(moment: str) -> str:
    """Give a timestamp as days since 1970, or an interval as days."""
    return f"epoch_us({moment}) / 86400e6"


def typed_reading(column: str, kind: str) -> Reading | None:
    """Read a column by its type, unless that is text or a list."""
    if kind.startswith(("DATE", "TIMESTAMP")):
        return Reading(days_sql(f"{column}::TIMESTAMPTZ"), "date")
    if kind == "INTERVAL":
        return Reading(days_sql(column), "duration")
    if kind == "BOOLEAN":
        return Reading(f"{column}::DOUBLE", "truth")
    return None


def number_readings(column: str, kind: str, spelling: Spelling) -> list[Reading]:
    def finite(value: str) -> str:
        return f"CASE WHEN isfinite(try_cast({value} AS DOUBLE)) THEN try_cast({value} AS DOUBLE) END"

    if kind != "VARCHAR":
        return [Reading(finite(column))]
    # A space may only group thousands.
    signed = f"tidy(replace(replace({column}, '−', '-'), '\u202f', ' '))"
    cell = f"regexp_replace({signed}, ' (\\d{{3}})\\b', '\\1', 'g')"

    def grouped(group: str, point: str) -> Reading:
        pattern = f"[-+]?([1-9]\\d{{0,2}}([{group}]\\d{{3}})+|\\d+)([{point}]\\d+)?([eE][-+]?\\d+)?"
        plain = f"replace(replace({cell}, '{group}', ''), ',', '.')"
        sql = f"CASE WHEN regexp_full_match({cell}, '{pattern}') THEN try_cast({plain} AS DOUBLE) END"
        return Reading(sql, key="decimal", value=point)

    # DuckDB would read 1_000 as a number.
    plain = Reading(f"CASE WHEN NOT contains({column}, '_') THEN {finite(column)} END")
    point, comma = grouped(",", "."), grouped(".", ",")
    return {None: [plain, point, comma], ".": [plain, point], ",": [comma, plain]}[spelling.decimal]


def truth_reading(column: str) -> Reading:
    return Reading(f"CASE upper(trim({column}::VARCHAR)) WHEN 'TRUE' THEN 1e0 WHEN 'FALSE' THEN 0e0 END", "truth")


def two_digit_year_sql(column: str, spelling: Spelling) -> str:
    """Give the condition under which a date's century is not written."""
    stated = "%y" in (spelling.date_format or "")
    return "true" if stated else f"regexp_matches(trim({column}::VARCHAR), '{_TWO_DIGIT_YEAR}')"


def compact_date_sql(column: str) -> str:
    """Read 20200113, with or without a time of day, and also where it was saved as a float."""
    cell = f"trim({column}::VARCHAR)"
    digits = f"regexp_replace({cell}, '[T ]|[.,]0+$', '', 'g')"
    return days_sql(f"""
        CASE WHEN regexp_full_match({cell}, '(1[789]|2[01])\\d{{6}}([T ]?\\d{{4}}(\\d\\d)?)?([.,]0+)?')
        THEN try_strptime(rpad({digits}, 14, '0'), '%Y%m%d%H%M%S')::TIMESTAMPTZ END""")


def short_year_first_sql(column: str) -> str:
    """Read the day of 20-01-13 with its year first. That is never chosen unless ``date_format`` says so."""
    day = f"regexp_replace(trim({column}), '^(\\d\\d)[-./](\\d\\d?)[-./](\\d\\d)( .*)?$', '\\1/\\2/\\3')"
    return days_sql(f"try_strptime({day}, '%y/%m/%d')")


def time_readings(column: str, kind: str, spelling: Spelling, date_format: str, zone: str) -> list[Reading]:
    """List the readings of a time, the likeliest first. ``date_format`` is SQL for the study's own."""
    cell = f"trim({column}::VARCHAR)"

    def in_century(moment: str) -> str:
        if (first := spelling.first_year) is None:
            return moment
        years = f"({first} + ((year(t) - {first}) % 100 + 100) % 100 - year(t))::INTEGER"
        return f"list_transform([{moment}], lambda t: t + to_years({years}))[1]"

    def parsed(text: str, formats: Sequence[str]) -> str:
        full, short = (
            f"try_strptime({text}, [{', '.join(repr(own.replace('%Y', year)) for own in formats)}])"
            for year in ("%Y", "%y")
        )
        moment = f"CASE WHEN regexp_matches({cell}, '{_TWO_DIGIT_YEAR}') THEN {in_century(short)} ELSE {full} END"
        return days_sql(f"({moment})::TIMESTAMPTZ")

    def with_clocks(days: Sequence[str]) -> list[str]:
        return [day + clock for day in days for clock in _CLOCKS]

    zoned = f"regexp_replace(regexp_replace({cell}, '\\s*\\([^()]*\\)$', ''), ' (GMT|UTC?|Z)$', ' +0000')"
    for name, hours in _ZONES.items():
        zoned = f"replace({zoned}, ' {name}', ' {hours:+03}00')"
    year_first = f"""CASE WHEN regexp_full_match({cell}, '\\d{{4}}[-/]\\d\\d?[-/]\\d\\d?([ T][\\d:.+Z-]+)?')
                              THEN try_cast({cell} AS TIMESTAMPTZ)
                          WHEN regexp_full_match({zoned}, '\\d{{4}}[-/]\\d\\d?[-/].* ([-+][\\d:]+|\\w+/[\\w/]+)')
                              THEN try_cast(regexp_replace({zoned}, ' ([-+][\\d:]+)$', '\\1') AS TIMESTAMPTZ) END"""
    iso = days_sql(year_first)
    if zone == "UTC":  # then a time that states no zone needs no calendar, which is four times as fast
        bare = f"regexp_full_match({column}::VARCHAR, '\\d{{4}}-\\d\\d-\\d\\d([ T][\\d:.]+)?')"
        iso = f"CASE WHEN {bare} THEN {days_sql(f'try_cast({column}::VARCHAR AS TIMESTAMP)')} ELSE {iso} END"
    slashed = f"regexp_replace({cell}, '^(\\d\\d?)[-./](\\d\\d?)[-./]', '\\1/\\2/')"
    orders = ["%d/%m/%Y", "%m/%d/%Y"]
    readings = []
    if stated := spelling.date_format:
        # The stated format also settles the order of day and month in other spellings.
        orders = orders[:1] if stated.find("%d") < stated.find("%m") else orders[1:]
        moment = f"try_strptime({cell}, {date_format})"
        readings = [Reading(days_sql(f"({in_century(moment) if '%y' in stated else moment})::TIMESTAMPTZ"), "date")]
    elapsed = (
        f"CASE WHEN regexp_matches({cell}, '^-?\\d+ days?\\b') THEN try_cast(replace({cell}, '+', '') AS INTERVAL) END"
    )
    return [
        *readings,
        Reading(iso, "date", full_years=True),
        Reading(compact_date_sql(column), "date", full_years=True),
        *number_readings(column, kind, spelling),
        *(Reading(parsed(slashed, with_clocks([order])), "date", "date_format", order) for order in orders),
        Reading(f"coalesce({parsed(cell, with_clocks(_NAMED_MONTHS))}, {parsed(zoned, _STAMPS)})", "date"),
        Reading(days_sql(elapsed), "duration"),
    ]
