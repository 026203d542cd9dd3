"""A user's table in DuckDB, and its cells as text: ids, labels and sets of them."""

from collections.abc import Sequence

from remscale.data_specs.errors import InputError, suggest
from remscale.data_specs.formula import canonical
from remscale.data_specs.schemas import MISSING_WORDS
from remscale.pipeline.readers.findings import Findings
from remscale.pipeline.readers.staged import Request
from remscale.pipeline.runtime.database import Database

_WIDE = 24  # columns
SAMPLED_CELLS = 10_000  # enough to tell what a column mostly holds
_WHOLE_FLOAT = r"-?\d+(\.0+|,0)|-?\d(\.\d+)?[eE]\+\d+"  # as pandas, R and spreadsheets write a whole number
QUOTED_NAME = r"""'"([^"\\]|\\.)*"\s*<'"""  # before an address; it may hold any separator
# A list as Python, JSON or R prints it: of quoted words, of numbers, or empty.
_NO_ITEM = "NA|nan|None|null"
_WORDS = rf"""(c?\(|[\[{{])\s*((''[^'']*''|"[^"]*"|{_NO_ITEM})[,\s]*)+[)\]}}]"""
_LIST = rf"{_WORDS}|(c\(|\[)([-\d.,\s]|{_NO_ITEM})*[)\]]"
_BRACKETED = r"c?\(.*\)|\[.*\]|\{.*\}"
_INTERVAL = r"\([^,]*,[^,]*\]|\[[^,]*,[^,]*\)"  # as cut() labels a level


class Cells:
    """The view ``cells``, with columns c0, c1 and so on. Its column ``line`` numbers the rows as the file does.

    Methods that take a column return SQL for a query on that view.
    """

    def __init__(
        self, database: Database, request: Request, rows: str, names: Sequence[str], findings: Findings
    ) -> None:
        self.database, self.request, self.findings = database, request, findings
        self.data, self.spelling = request.data, request.spelling
        self.names = {f"c{i}": name.strip() for i, name in enumerate(names) if name.strip()}
        self._columns = {canonical(name): column for column, name in self.names.items()}
        if len(self._columns) < len(self.names):
            twice = next(n for c, n in self.names.items() if self._columns[canonical(n)] != c)
            raise InputError(f"two columns are named {twice!r}. Rename one.")
        self.categorical = {column for name in self.spelling.categorical if (column := self.find(name))}
        findings.acted |= {"missing", *(f"categorical.{name}" for name in self.spelling.categorical if self.find(name))}
        self.loose_quotes = False  # as in Records
        self.marked_rows = False  # likewise, where the mark is in c0
        self.commented = False  # the file has comments
        self._texts: dict[str, str] = {}
        self._plain: dict[str, bool] = {}
        self._lists: dict[str, str] = {}
        words = MISSING_WORDS if self.spelling.missing is None else self.spelling.missing
        self._missing = database.bind(["", *words])
        self._longest = max((len(word.encode()) for word in words), default=0)

        database.run("SET TimeZone = $zone", zone=self.data.time_zone)
        self.types = database.columns(f"({rows})")
        filled = " OR ".join(
            f"{c} >= '!' OR trim({c}) <> ''" if kind == "VARCHAR" else f"{c} IS NOT NULL"
            for c, kind in self.types.items()
            if c != "line"
        )
        # Each column is queried in turn, and a view would test all the others for emptiness each time.
        self._kind = "TABLE" if len(self.names) > _WIDE else "VIEW"
        self._query, self._n_derived = f"FROM ({rows}) WHERE {filled}", 0
        database.run(f"CREATE TEMP {self._kind} cells AS {self._query}")

    def derive(self, sql: str) -> str:
        """Add a column, and name it. A macro copies its argument many times, so a long one takes seconds to plan."""
        self._n_derived += 1
        self._query = f"SELECT *, {sql} AS derived{self._n_derived} FROM ({self._query})"
        self.database.run(f"CREATE OR REPLACE TEMP {self._kind} cells AS {self._query}")
        return f"derived{self._n_derived}"

    def close(self) -> None:
        self.database.run(f"DROP {self._kind} IF EXISTS cells")

    def find(self, *spellings: str) -> str | None:
        """Give the column that has the first of these names."""
        return next((self._columns[canonical(s)] for s in spellings if canonical(s) in self._columns), None)

    def require(self, *spellings: str) -> str:
        if column := self.find(*spellings):
            return column
        raise InputError(f"no column is named {spellings[0]!r}. {suggest(spellings[0], self.names.values())}")

    def any(self, condition: str) -> bool:
        """Tell whether some row meets a condition."""
        return bool(self.database.value(f"SELECT 1 FROM cells WHERE {condition} LIMIT 1"))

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

    def is_missing(self, text: str) -> str:
        """Give the condition under which a text is empty, or is a word for a missing value."""
        # Trimming is slow, and so is searching the words, so most cells are spared both.
        padded = f"{text} < '!' OR ends_with({text}, ' ') OR starts_with({text}, chr(160))"
        # None of the usual words starts with a digit.
        number = "false" if self.spelling.missing else f"{text} BETWEEN '0' AND ':'"
        return f"""CASE WHEN {padded} THEN list_contains({self._missing}, tidy({text}))
                        WHEN strlen({text}) > {self._longest} OR {number} THEN false
                        ELSE list_contains({self._missing}, {text}) END"""

    def filled(self, column: str) -> str:
        """Give the condition under which a cell has a value."""
        if self.types[column] in ("DOUBLE", "FLOAT"):
            return f"NOT isnan({column})"
        return f"NOT {self.is_missing(column)}" if self.types[column] == "VARCHAR" else f"{column} IS NOT NULL"

    def is_plain(self, column: str) -> bool:
        """Tell whether every cell is digits, or one bare address. One such pass spares a column of ids ten others."""
        if column not in self._plain:
            odd = f"NOT regexp_full_match({column}, '\\d*|[\\w.+-]+@[\\w.-]+')"
            self._plain[column] = self.types[column] == "VARCHAR" and not self.spelling.missing and not self.any(odd)
        return self._plain[column]

    def text(self, column: str) -> str:
        """Read a column as text. Whole numbers that were saved as floats, as ``7.0`` or ``1e+05``, become digits."""
        if column not in self._texts:
            self._texts[column] = self._as_text(column)
        return self._texts[column]

    def label(self, column: str) -> str:
        """Read a column of names or codes: tidied, and NULL where missing."""
        self.refuse_stray_quotes(column)
        return f"CASE WHEN {self.filled(column)} THEN nullif(tidy({self.text(column)}), '') END"

    def members(self, column: str, separator: str) -> str:
        """Read a column of lists, or of text split on ``separator``, as lists of tidied labels."""
        self.refuse_stray_quotes(column)
        if self.types[column].endswith("]"):
            whole = "CASE WHEN x = round(x) THEN x::HUGEINT::VARCHAR ELSE x::VARCHAR END"
            is_float = self.types[column].startswith(("DOUBLE", "FLOAT"))
            pieces = f"list_transform({column}, lambda x: {whole})" if is_float else f"{column}::VARCHAR[]"
        else:
            text = self.text(column)
            pieces = f"string_split(regexp_replace({text}, {QUOTED_NAME}, '<', 'g'), {self.database.bind(separator)})"
            if self.any(listed := self.is_printed_list(column)):
                pieces = f"CASE WHEN {listed} THEN {_items_sql(text)} ELSE {pieces} END"
        tidied = f"list_transform({pieces}, lambda x: tidy(x))"
        return f"list_filter({tidied}, lambda x: NOT list_contains({self._missing}, x))"

    def is_printed_list(self, column: str) -> str:
        """Give the condition under which a cell is a list that was printed as text, such as ``['a', 'b']``."""
        if column not in self._lists:
            self._lists[column] = self._find_lists(column) if self.types[column] == "VARCHAR" else "false"
        return self._lists[column]

    def _find_lists(self, column: str) -> str:
        closed = " OR ".join(f"ends_with({column}, '{sign}')" for sign in ")]}")

        def matches(pattern: str) -> str:
            return f"CASE WHEN {closed} THEN regexp_full_match(trim({column}), '{pattern}') ELSE false END"

        if not self.any(closed) or self.any(matches(_INTERVAL)):
            return "false"
        # Bare words in brackets, as databases print them, are lists only if every cell is so. `[deleted]` is an id.
        every_cell = not self.any(f"{self.filled(column)} AND NOT {matches(_BRACKETED)}")
        return matches(_BRACKETED if every_cell and self.any(f"contains({column}, ',')") else _LIST)

    def mostly(self, column: str, condition: str, *, first: int | None = None) -> bool:
        """Tell whether most filled cells, or most of their distinct values, meet a condition."""
        rows = f"FROM cells WHERE {self.filled(column)}" + (f" LIMIT {first}" if first else "")
        counted = f"SELECT {condition} AS meets, n FROM (SELECT {column}, count(*) AS n FROM ({rows}) GROUP BY 1)"
        sql = f"SELECT 2 * count(*) FILTER (meets) > count(*) OR 2 * sum(n) FILTER (meets) > sum(n) FROM ({counted})"
        return bool(self.database.value(sql))

    def refuse_stray_quotes(self, column: str) -> None:
        """In a file with quotes out of place, refuse a value that has any but around its words."""
        if self.loose_quotes and self.spelling.quote is None:
            rest = f"""regexp_replace({column}, '(^|[\\s,;\\[(])"[^"]+"([\\s,;<\\])]|$)', ' ', 'g')"""
            advice = f"Remove it or, if it belongs there, set quote = '\"' in {self.request.place}."
            stray = f"""contains(regexp_replace({rest}, ' "[^"]+"', '', 'g'), '"')"""
            self.refuse(column, f"""contains({column}, '"') AND {stray}""", "has a stray quote", advice)

    def _as_text(self, column: str) -> str:
        kind = self.types[column]
        if kind in ("DOUBLE", "FLOAT"):
            whole = f"{column} = round({column}) AND abs({column}) < 1e18"
            return f"CASE WHEN {whole} THEN {column}::BIGINT::VARCHAR ELSE nullif({column}::VARCHAR, 'nan') END"
        if kind.endswith("]"):
            return f"array_to_string({column}, ';')"
        if kind.startswith("DECIMAL"):
            return f"regexp_replace({column}::VARCHAR, '\\.0+$', '')"
        endings = f"ends_with({column}, '.0') OR ends_with({column}, ',0') OR contains({column}, '+')"
        if kind != "VARCHAR" or not self.any(endings):
            return f"{column}::VARCHAR"
        cell = f"trim({column})"
        whole = f"regexp_full_match({cell}, '-?\\d+|{_WHOLE_FLOAT}')"
        # Among fractions, or among words, 1.0 is a name like any other.
        fraction = f"regexp_full_match({cell}, '-?\\d+([.,]\\d+)+') AND NOT {whole}"
        if self.any(fraction) or not self.mostly(column, whole, first=SAMPLED_CELLS):
            return column
        expanded = f"try_cast(try_cast({cell} AS DOUBLE) AS HUGEINT)::VARCHAR"
        return f"""CASE WHEN NOT {whole} THEN {column} WHEN contains({cell}, '+') THEN {expanded}
                        ELSE regexp_replace({cell}, '[.,]0+$', '') END"""


def _items_sql(text: str) -> str:
    """Split a printed list. Quotes, NumPy's wrappers and the .0 of a whole number are taken off each item."""
    inside = f"regexp_replace(trim({text}), '(?s)^c?.(.*).$', '\\1')"
    inside = f"regexp_replace({inside}, 'np\\.\\w+\\(([^()]*)\\)', '\\1', 'g')"
    items = f"""regexp_extract_all({inside}, '''[^'']*''|"[^"]*"|-?\\d[\\d.]*\\s|[^,\\s][^,]*')"""
    unquoted = """regexp_replace(trim(x), '(?s)^[''"](.*).$|^(-?\\d+)\\.0*$', '\\1\\2')"""
    return f"list_transform({items}, lambda x: {unquoted})"
