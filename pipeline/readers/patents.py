"""Readers for the patent tables of PatentsView, fastpat and NBER, and the rules that all formats share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from remscale.data_specs.limits import MAX_LINE_BYTES
from remscale.data_specs.patents import CLASS_LEVELS, SERIES
from remscale.data_specs.tables import canonical
from remscale.pipeline.database import Database, literal_path
from remscale.pipeline.readers import layout
from remscale.pipeline.readers.cells import Cells
from remscale.pipeline.readers.staged import Request, Staged, events_sql, keyed_sql, nodes_sql, texts_sql

_TYPE_OF_KEY = "[" + ", ".join(f"'{kind}'" for kind in SERIES.values()) + "][key // 1000000000 + 1]"

_ISSUED_DATE = r"""CASE WHEN regexp_full_match(trim(date), '\d{8}') THEN try_strptime(trim(date), '%Y%m%d')::DATE
                        WHEN regexp_matches(date, '^\s*\d{4}') THEN try_cast(date AS DATE) END"""

# Before 2013, what an applicant cited was labelled "cited by other".
_CATEGORY = """
    CASE category WHEN 'cited by examiner' THEN 'examiner' WHEN 'cited by applicant' THEN 'applicant'
                  WHEN 'cited by other' THEN 'applicant'
    ELSE CASE WHEN category ILIKE '%examiner%' THEN 'examiner'
              WHEN category ILIKE '%applicant%' OR category ILIKE '%other%' THEN 'applicant'
              WHEN category ILIKE '%third party%' THEN 'third party'
              WHEN category ILIKE 'imported%' THEN 'imported' END END"""


def grants_sql(
    rows: str, *, raw_id: str = "id", date: str = _ISSUED_DATE, kind: str = "NULL", withdrawn: str = "NULL"
) -> str:
    """Select patents from ``rows``, whose column ``date`` is the grant date unless that is given."""
    return nodes_sql(
        f"(SELECT *, {date} AS day FROM {rows})",
        raw_id=raw_id,
        time="CASE WHEN day BETWEEN '1790-01-01' AND '2199-12-31' THEN day - DATE '1970-01-01' END",
        kind=f"""CASE WHEN {kind} = 'utility' THEN 'utility'
                      WHEN upper(tidy({kind})) IN ('', 'NULL', '\\N') THEN {_TYPE_OF_KEY}
                      ELSE lower(tidy({kind})) END""",
        withdrawn=f"coalesce(lower({withdrawn}::VARCHAR) IN ('1', '1.0', 'true'), false)",
    )


def citations_sql(rows: str, request: Request, *, sender: str = "citing", application: str = "false") -> str:
    """Select citations from the columns ``citing``, ``cited`` and ``category``."""
    extra = {"category": _CATEGORY} if request.categories else {}
    return events_sql(keyed_sql(rows, sender, "cited"), {"published_application": application}, extra)


def classes_sql(rows: str, request: Request, *, raw_id: str = "id") -> str:
    """Select classes from the columns ``section``, ``class``, ``subclass`` and ``main_group``."""
    data = request.data
    sections = "A-HY" if data.class_scheme == "cpc" else "A-H"
    valid = f"'[{sections}][0-9][0-9][A-Z]'"
    tidied = """upper(trim(section) || CASE WHEN length(trim(class)) = 1 THEN '0' ELSE '' END
                      || trim(class) || trim(subclass))"""
    group = "nullif(regexp_extract(main_group, '^\\s*0*([1-9]\\d{0,3})\\s*$', 1), '')"
    kept = f"symbol || {group}" if data.class_level == "group" else f"symbol[:{CLASS_LEVELS[data.class_level]}]"
    return f"""
        SELECT quick_key({raw_id}, try_cast({raw_id} AS INTEGER)) AS key, {kept} AS class
        FROM (SELECT *, CASE WHEN regexp_full_match(joined, {valid}) THEN joined
                             WHEN regexp_full_match({tidied}, {valid}) THEN {tidied} END AS symbol
              FROM (SELECT *, section || class || subclass AS joined FROM {rows}))"""


def split_symbols(rows: str) -> str:
    """Split the column ``code``, such as ``G06F015/00`` or ``F25D 2312``, as ``classes_sql`` needs it."""
    # Without a slash the code is in fixed columns, and the main group takes three.
    return f"""(SELECT id, code[1] AS section, code[2:3] AS class, code[4] AS subclass,
                       CASE WHEN contains(code, '/') THEN split_part(code[5:], '/', 1) ELSE code[5:7] END AS main_group
                FROM (SELECT id, trim(code) AS code FROM {rows}))"""


def abstracts_sql(rows: str, *, raw_id: str = "id") -> str:
    """Select texts from the column ``abstract``, undoing the HTML escapes of old releases."""
    text = "abstract"
    for escape, character in (("lt", "<"), ("gt", ">"), ("quot", '"'), ("apos", "''"), ("amp", "&")):
        text = f"replace({text}, '&{escape};', '{character}')"
    text = f"CASE WHEN contains(abstract, '&') THEN {text} ELSE abstract END"
    return texts_sql(rows, key=f"id_key({raw_id})", text=text)


@contextmanager
def _open(
    database: Database, path: Path, required: dict[str, str], optional: dict[str, str] | None = None
) -> Iterator[tuple[str, set[str]]]:
    """Give a table expression with the asked columns, each found by one of its names, and those that exist."""
    with layout.unzipped(path, database.scratch) as plain:
        found = layout.find_layout(plain, [names.split() for names in required.values()], encoding="utf-8")
        position = {canonical(name): i for i, name in enumerate(found.names)}
        columns = {
            column: next((f"c{position[name]}" for name in names.split() if name in position), "NULL::VARCHAR")
            for column, names in (required | (optional or {})).items()
        }
        # The old tab-separated files, whose header is bare, hold lone quotes that open nothing.
        mark = '"' if found.quoted_header or found.separator != "\t" else ""
        declared = ", ".join(f"c{i}: 'VARCHAR'" for i in range(len(found.names)))
        table = f"""read_csv({database.bind(literal_path(plain))}, columns = {{{declared}}}, header = false,
            skip = {found.skip}, delim = '{found.separator}', quote = '{mark}', escape = '{mark}',
            auto_detect = false, strict_mode = false, hive_partitioning = false,
            max_line_size = {MAX_LINE_BYTES}, buffer_size = {2 * MAX_LINE_BYTES})"""
        selected = ", ".join(f"{sql} AS {column}" for column, sql in columns.items())
        yield f"(SELECT {selected} FROM {table})", {c for c, sql in columns.items() if sql.startswith("c")}


def _with_issued_dates(database: Database, rows: str, request: Request) -> str:
    """Put back the dates of a table that a spreadsheet has saved in another spelling."""
    filled, read = database.run(f"SELECT count(date), count({_ISSUED_DATE}) FROM (FROM {rows} LIMIT 1000)")[0]
    if 2 * read >= filled:
        return rows
    database.run("SET TimeZone = 'UTC'")
    cells = Cells(database, request.data, f"SELECT row_number() OVER () + 1 AS line, date AS c0 FROM {rows}", ["date"])
    days = cells.time("c0")
    if not cells.dated:
        cells.refuse("c0", "true", "is a number, not a date", "Save the dates as 2001-12-31.")
    cells.close()
    date = f"(DATE '1970-01-01' + floor({days})::INTEGER)::VARCHAR"
    return f"(SELECT * REPLACE ({date} AS date) FROM (SELECT *, date AS c0 FROM {rows}))"


@contextmanager
def read_patentsview_patents(database: Database, path: Path, request: Request) -> Iterator[Staged]:
    required = {"id": "patent_id id", "date": "patent_date date"}
    optional = {"kind": "patent_type type", "flag": "withdrawn", "abstract": "patent_abstract abstract"}
    with _open(database, path, required, optional) as (rows, present):
        queries = {"nodes": grants_sql(_with_issued_dates(database, rows, request), kind="kind", withdrawn="flag")}
        if "abstract" in present and request.texts:
            queries["texts"] = abstracts_sql(rows)
        yield Staged(queries, dated=True)


@contextmanager
def read_patentsview_abstracts(database: Database, path: Path, request: Request) -> Iterator[Staged]:
    with _open(database, path, {"id": "patent_id", "abstract": "patent_abstract abstract"}) as (rows, _):
        yield Staged({"texts": abstracts_sql(rows)})


@contextmanager
def read_citations(database: Database, path: Path, request: Request) -> Iterator[Staged]:
    """Read PatentsView's citations, or NBER's."""
    required = {"citing": "patent_id citing", "cited": "citation_patent_id citation_id cited"}
    with _open(database, path, required, {"category": "citation_category category"}) as (rows, _):
        yield Staged({"events": citations_sql(rows, request)})


@contextmanager
def read_patentsview_ipc(database: Database, path: Path, request: Request) -> Iterator[Staged]:
    required = {"id": "patent_id", "section": "section", "class": "ipc_class", "subclass": "subclass"}
    with _open(database, path, required, {"main_group": "main_group"}) as (rows, _):
        yield Staged({"classes": classes_sql(rows, request)})


@contextmanager
def read_patentsview_cpc(database: Database, path: Path, request: Request) -> Iterator[Staged]:
    with _open(database, path, {"id": "patent_id", "code": "cpc_group subgroup_id"}) as (rows, _):
        yield Staged({"classes": classes_sql(split_symbols(rows), request)})


def _without_check_digit(raw: str) -> str:
    """Before 2002, fastpat leaves a check digit on a reissue's, plant patent's or registration's own number.

    It shows as a number higher than any that has been issued in the series.
    """
    too_high = r"(?i)re\d{6}|pp\d{6}|pp[4-9]\d{4}|pp39[89]\d\d|h\d{5}"
    return f"CASE WHEN regexp_full_match({raw}, '{too_high}') THEN {raw}[:-2] ELSE {raw} END"


@contextmanager
def read_fastpat_patents(database: Database, path: Path, request: Request) -> Iterator[Staged]:
    optional = {"abstract": "abstract", "code": "ipc"}
    with _open(database, path, {"id": "patnum", "date": "pubdate"}, optional) as (rows, present):
        own = _without_check_digit("id")
        queries = {"nodes": grants_sql(_with_issued_dates(database, rows, request), raw_id=own)}
        if request.data.class_scheme == "ipc":
            queries["classes"] = classes_sql(split_symbols(rows), request, raw_id=own)
        if "abstract" in present and request.texts:
            queries["texts"] = abstracts_sql(rows, raw_id=own)
        yield Staged(queries, dated=True)


@contextmanager
def read_fastpat_citations(database: Database, path: Path, request: Request) -> Iterator[Staged]:
    with _open(database, path, {"citing": "src", "cited": "dst"}, {"category": "category"}) as (rows, _):
        # All that fastpat leaves of a published application is its year, or its first eight digits.
        application = r"regexp_full_match(cited, '20[0-3]\d(\d{4})?')"
        sender = _without_check_digit("citing")
        yield Staged({"events": citations_sql(rows, request, sender=sender, application=application)})


@contextmanager
def read_fastpat_ipc(database: Database, path: Path, request: Request) -> Iterator[Staged]:
    with _open(database, path, {"id": "patnum", "code": "ipc"}) as (rows, _):
        yield Staged({"classes": classes_sql(split_symbols(rows), request, raw_id=_without_check_digit("id"))})


@contextmanager
def read_nber_patents(database: Database, path: Path, request: Request) -> Iterator[Staged]:
    """NBER has no IPC, so the US class stands in."""
    with _open(database, path, {"id": "patent", "days": "gdate"}, {"class": "nclass"}) as (rows, _):
        date = r"DATE '1960-01-01' + nullif(regexp_extract(days, '^\s*(\d{1,5})\s*$', 1), '')::INTEGER"
        classes = f"SELECT id_key(id) AS key, nullif(trim(class), '') AS class FROM {rows}"
        yield Staged({"nodes": grants_sql(rows, date=date), "classes": classes}, dated=True)
