"""A user's table in DuckDB, and its cells as text: ids, labels and sets of them."""

from collections.abc import Sequence

from remscale.data_specs.errors import InputError, suggest
from remscale.data_specs.schemas import MISSING_WORDS, canonical
from remscale.pipeline.readers.findings import Findings
from remscale.pipeline.readers.staged import Request
from remscale.pipeline.runtime.database import Database

_WIDE = 24  # columns
_WHOLE_FLOAT = r"-?\d+\.0+|-?\d(\.\d+)?[eE]\+\d+"  # as pandas, R and spreadsheets write a whole number
# A list as Python, JSON or R prints it: of quoted words, of numbers, or empty.
_LIST = r"""(c?\(|[\[{])\s*((''[^'']*''|"[^"]*")[,\s]*)+[)\]}]|(c\(|\[)[-\d.,\s]*[)\]]"""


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
        words = MISSING_WORDS if self.spelling.missing is None else self.spelling.missing
        self._missing = database.bind(["", *words])
        self._longest = max((len(word.encode()) for word in words), default=0)
        self._not_words = "" if self.spelling.missing else "OR {} BETWEEN '0' AND ':'"  # starts with a digit

        database.run("SET TimeZone = $zone", zone=self.data.time_zone)
        self.types = database.columns(f"({rows})")
        filled = " OR ".join(
            f"{c} >= '!' OR trim({c}) <> ''" if kind == "VARCHAR" else f"{c} IS NOT NULL"
            for c, kind in self.types.items()
            if c != "line"
        )
        # Each column is queried in turn, and a view would test all the others for emptiness each time.
        self._kind = "TABLE" if len(self.names) > _WIDE else "VIEW"
        database.run(f"CREATE TEMP {self._kind} cells AS FROM ({rows}) WHERE {filled}")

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
        return f"""CASE WHEN {padded} THEN list_contains({self._missing}, tidy({text}))
                        WHEN strlen({text}) > {self._longest} {self._not_words.format(text)} THEN false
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
            # A quoted name before an address may hold any separator.
            bare = f"""regexp_replace({text}, '"[^"]*"\\s*<', '<', 'g')"""
            pieces = f"string_split({bare}, {self.database.bind(separator)})"
            if self.any(listed := self.is_printed_list(column)):
                items = f"""regexp_extract_all({text}, '''[^'']*''|"[^"]*"|-?\\d[\\d.]*')"""
                unquoted = f"""list_transform({items}, lambda x: regexp_replace(x, '(?s)^[''"](.*).$', '\\1'))"""
                pieces = f"CASE WHEN {listed} THEN {unquoted} ELSE {pieces} END"
        tidied = f"list_transform({pieces}, lambda x: tidy(x))"
        return f"list_filter({tidied}, lambda x: NOT list_contains({self._missing}, x))"

    def is_printed_list(self, column: str) -> str:
        """Give the condition under which a cell is a list that was printed as text, such as ``['a', 'b']``."""
        if self.types[column] != "VARCHAR":
            return "false"
        closed = " OR ".join(f"ends_with({column}, '{sign}')" for sign in ")]}")
        return f"CASE WHEN {closed} THEN regexp_full_match(trim({column}), '{_LIST}') ELSE false END"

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
        if kind != "VARCHAR" or not self.any(f"ends_with({column}, '.0') OR contains({column}, '+')"):
            return f"{column}::VARCHAR"
        # Among words and fractions, 1.0 is a name like any other.
        cell = f"trim({column})"
        if self.any(f"{self.filled(column)} AND NOT regexp_full_match({cell}, '-?\\d+|{_WHOLE_FLOAT}')"):
            return column
        expanded = f"try_cast(try_cast({cell} AS DOUBLE) AS HUGEINT)::VARCHAR"
        return f"CASE WHEN contains({cell}, '+') THEN {expanded} ELSE regexp_replace({cell}, '\\.0+$', '') END"
