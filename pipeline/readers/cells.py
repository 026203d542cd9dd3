"""Read the cells of a user's table as text, numbers or times, whichever way they are spelt."""

from collections.abc import Sequence

from remscale.data_specs.errors import InputError, suggest
from remscale.data_specs.study import Data
from remscale.data_specs.tables import canonical
from remscale.pipeline.database import Database

_WIDE = 24  # columns
_BLANKS = "('', 'NA', 'N/A', '#N/A', 'NAN', 'NULL', 'NONE', '\\N')"
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
_NAMED_MONTHS = (
    "%d %b %Y",
    "%d %B %Y",
    "%b %d, %Y",
    "%B %d, %Y",
    "%b %d %Y",
    "%B %d %Y",
    "%d-%b-%y",
    "%d-%b-%Y",
)
_MAIL_DATES = ("%a, %d %b %Y %H:%M:%S %z", "%d %b %Y %H:%M:%S %z")


def _days(timestamp: str) -> str:
    return f"epoch_us({timestamp}) / 86400e6"


def _dates(cell: str, formats: Sequence[str], extra: Sequence[str] = ()) -> str:
    spellings = ", ".join(f"'{f}'" for f in [*(day + clock for day in formats for clock in _CLOCKS), *extra])
    return f"try_strptime({cell}, [{spellings}])::TIMESTAMPTZ"


class Cells:
    """The view ``cells``, with columns c0, c1 and so on. Its column ``line`` numbers the rows as the file does."""

    def __init__(self, database: Database, data: Data, rows: str, names: Sequence[str]) -> None:
        self.database, self.data = database, data
        self.names = {f"c{i}": name.strip() for i, name in enumerate(names) if name.strip()}
        self.dated: bool | None = None  # None until a time is read
        self._columns = {canonical(name): column for column, name in self.names.items()}
        if len(self._columns) < len(self.names):
            twice = next(n for c, n in self.names.items() if self._columns[canonical(n)] != c)
            raise InputError(f"two columns are named {twice!r}. Rename one.")
        self.types = database.columns(f"({rows})")
        filled = " OR ".join(
            f"trim({c}) <> ''" if self.types[c] == "VARCHAR" else f"{c} IS NOT NULL" for c in self.names
        )
        # Each column is queried in turn, and a view would test all the others for emptiness each time.
        kind = "TABLE" if len(self.names) > _WIDE else "VIEW"
        database.run(f"CREATE TEMP {kind} cells AS FROM ({rows}) WHERE {filled}")
        self.close = lambda: database.run(f"DROP {kind} cells")

    def find(self, *spellings: str) -> str | None:
        """Give the column that has the first of these names."""
        return next((self._columns[canonical(s)] for s in spellings if canonical(s) in self._columns), None)

    def require(self, *spellings: str) -> str:
        if column := self.find(*spellings):
            return column
        raise InputError(f"no column is named {spellings[0]!r}. {suggest(spellings[0], self.names.values())}")

    def text(self, column: str) -> str:
        """Read a column as text. A data frame holds whole numbers as floats when one is missing."""
        if self.types[column] in ("DOUBLE", "FLOAT"):
            whole = f"{column} = round({column}) AND abs({column}) < 1e18"
            other = f"nullif({column}::VARCHAR, 'nan')"
            return f"CASE WHEN {whole} THEN {column}::BIGINT::VARCHAR ELSE {other} END"
        if self.types[column].endswith("]"):
            return f"array_to_string({column}, ';')"
        return f"{column}::VARCHAR"

    def number(self, column: str) -> str:
        """Read a column that must hold numbers or nothing."""
        return self._choose(column, self._numbers(column), "a number")[1]

    def attribute(self, column: str) -> str:
        """Read a column as numbers if it holds nothing else, and otherwise as text."""
        kind = self.types[column]
        if kind.startswith(("DATE", "TIMESTAMP")):
            return _days(f"{column}::TIMESTAMPTZ")
        if kind == "VARCHAR" or not (kind.endswith("]") or kind.startswith(("ENUM", "BLOB", "UUID"))):
            readings = self._numbers(column)
            truth = f"CASE upper(trim({column}::VARCHAR)) WHEN 'TRUE' THEN 1e0 WHEN 'FALSE' THEN 0e0 END"
            if fitting := self._fitting(column, readings | {"true or false": truth}):
                return self._settle(column, fitting)[1]
        return f"CASE WHEN {self._filled(column)} THEN tidy({self.text(column)}) END"

    def time(self, column: str) -> str:
        """Read a column as numbers, or as dates in days since 1970, and set ``dated``."""
        cell = f"trim({column}::VARCHAR)"
        if self.types[column].startswith(("DATE", "TIMESTAMP")):
            name, sql = "date", _days(f"{column}::TIMESTAMPTZ")
        else:
            short_year = f"regexp_matches({cell}, '^\\d+[-./]\\d+[-./]\\d\\d( |$)')"
            slashed = f"regexp_replace({cell}, '^(\\d\\d?)[-./](\\d\\d?)[-./]', '\\1/\\2/')"

            def ordered(order: str) -> str:
                short, full = (_dates(slashed, [f"{order}/{year}"]) for year in ("%y", "%Y"))
                return _days(f"CASE WHEN {short_year} THEN {short} ELSE {full} END")

            year_first = f"regexp_matches({cell}, '^\\d{{4}}[-/]\\d\\d?[-/]')"
            compact = f"regexp_full_match({cell}, '(1[789]|2[01])\\d{{6}}')"
            readings = {
                "date": _days(f"CASE WHEN {year_first} THEN try_cast({cell} AS TIMESTAMPTZ) END"),
                "date without dashes": _days(f"CASE WHEN {compact} THEN {_dates(cell, ['%Y%m%d'])} END"),
                **self._numbers(column),
                'date_format = "%d/%m/%Y"': ordered("%d/%m"),
                'date_format = "%m/%d/%Y"': ordered("%m/%d"),
                "date in words": _days(_dates(cell, _NAMED_MONTHS, _MAIL_DATES)),
            }
            if stated := self.data.date_format:
                # The stated format also settles the order of day and month in other spellings.
                day_first = stated.find("%d") < stated.find("%m")
                del readings['date_format = "%m/%d/%Y"' if day_first else 'date_format = "%d/%m/%Y"']
                parsed = f"try_strptime({cell}, {self.database.bind(stated)})::TIMESTAMPTZ"
                readings = {"date as stated": _days(parsed)} | readings
            name, sql = self._choose(column, readings, "a time like the others")
        if self.database.value(f"SELECT 1 FROM cells WHERE {self._filled(column)} LIMIT 1"):
            if self.dated not in (None, name.startswith("date")):
                raise InputError("it mixes dates and plain numbers as times. Use one kind.")
            self.dated = name.startswith("date")
        return sql

    def refuse(
        self, column: str, condition: str, problem: str, advice: str = "Correct it, or leave the cell empty."
    ) -> None:
        """Raise an error that names the first row where ``condition`` holds, if there is one."""
        sql = f"SELECT count(*), min(line), arg_min({column}::VARCHAR, line) FROM cells WHERE {condition}"
        count, line, value = self.database.run(sql)[0]
        if count:
            others = f" ({count:,} rows in all)" if count > 1 else ""
            raise InputError(
                f"row {line}: {str(value)[:60]!r} in column {self.names[column]!r} {problem}{others}. {advice}"
            )

    def _filled(self, column: str) -> str:
        if self.types[column] in ("DOUBLE", "FLOAT"):
            return f"NOT isnan({column})"
        return f"upper(trim({column}::VARCHAR)) NOT IN {_BLANKS}"

    def _numbers(self, column: str) -> dict[str, str]:
        def finite(value: str) -> str:
            return f"CASE WHEN isfinite(try_cast({value} AS DOUBLE)) THEN try_cast({value} AS DOUBLE) END"

        if self.types[column] != "VARCHAR":
            return {"number": finite(column)}
        cell = f"regexp_replace(replace({column}, '−', '-'), '[\\s\u00a0\u202f]', '', 'g')"

        def grouped(group: str, point: str) -> str:
            pattern = f"[-+]?([1-9]\\d{{0,2}}([{group}]\\d{{3}})+|\\d+)([{point}]\\d+)?([eE][-+]?\\d+)?"
            plain = f"replace(replace({cell}, '{group}', ''), ',', '.')"
            return f"CASE WHEN regexp_full_match({cell}, '{pattern}') THEN try_cast({plain} AS DOUBLE) END"

        # DuckDB would read 1_000 as a number.
        plain = {"number": f"CASE WHEN NOT contains({column}, '_') THEN {finite(column)} END"}
        point, comma = {'decimal = "."': grouped(",", ".")}, {'decimal = ","': grouped(".", ",")}
        return {None: plain | point | comma, ".": plain | point, ",": comma | plain}[self.data.decimal]

    def _misfit(self, column: str, reading: str) -> str:
        return f"CASE WHEN ({reading}) IS NULL THEN {self._filled(column)} END"

    def _fitting(self, column: str, readings: dict[str, str]) -> dict[str, str]:
        """Find the first reading that fits every cell, with its rival if it has one."""
        fitting: dict[str, str] = {}
        for name, reading in readings.items():
            if fitting and not ("=" in name and name.split()[0] == next(iter(fitting)).split()[0]):
                continue
            if not self.database.value(f"SELECT 1 FROM cells WHERE {self._misfit(column, reading)} LIMIT 1"):
                fitting[name] = reading
        return fitting

    def _settle(self, column: str, fitting: dict[str, str]) -> tuple[str, str]:
        (name, reading), *rivals = fitting.items()
        for rival_name, rival in rivals:
            sql = f"SELECT {column}::VARCHAR FROM cells WHERE ({reading}) <> ({rival}) ORDER BY line LIMIT 1"
            if example := self.database.value(sql):
                raise InputError(
                    f"column {self.names[column]!r} is ambiguous: every value, such as {example!r}, can be "
                    f"read in two ways. Settle it in [data] with {name} or {rival_name}."
                )
        return name, reading

    def _choose(self, column: str, readings: dict[str, str], wanted: str) -> tuple[str, str]:
        fitting = self._fitting(column, readings)
        if not fitting:
            counts = ", ".join(f"count({reading})" for reading in readings.values())
            fits = self.database.run(f"SELECT {counts} FROM (FROM cells LIMIT 10000)")[0]
            best = list(readings.values())[fits.index(max(fits))]
            hint = "" if max(fits) or "date" not in readings else ", and date_format in [data] can spell it"
            self.refuse(column, self._misfit(column, best), f"is not {wanted}{hint}")
        return self._settle(column, fitting)
