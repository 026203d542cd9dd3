"""Readers for the patent tables of PatentsView, fastpat and NBER, and the rules that all formats share."""

from collections.abc import Iterator
from pathlib import Path

from remscale.data_specs.errors import InputError
from remscale.data_specs.patents import CLASS_LEVELS, SERIES
from remscale.pipeline.readers.ids import MISSING_SQL
from remscale.pipeline.readers.parsing.cells import Cells
from remscale.pipeline.readers.parsing.values import read_time
from remscale.pipeline.readers.patents.bulk import Bulk, open_bulk
from remscale.pipeline.readers.staged import Request, Staged, events_sql, keyed_sql, nodes_sql, texts_sql
from remscale.pipeline.runtime.database import Database

_TYPE_OF_KEY = "[" + ", ".join(f"'{kind}'" for kind in SERIES.values()) + "][key // 1000000000 + 1]"

_ISSUED_DATE = r"""CASE WHEN regexp_full_match(trim(date), '\d{8}') THEN try_strptime(trim(date), '%Y%m%d')::DATE
                        WHEN regexp_matches(date, '^\s*\d{4}') THEN try_cast(date AS DATE) END"""
# A date that is missing, or spelt as issued though perhaps impossible, as 1074-01-00 is, has not been respelt.
_RESPELT = rf"trim(date) NOT IN {MISSING_SQL} AND NOT regexp_full_match(date, '\s*(\d{{8}}|\d{{4}}[-/]\d\d?[-/].*)\s*')"

# Before 2013, what an applicant cited was labelled "cited by other".
_CATEGORY = """
    CASE category WHEN 'cited by examiner' THEN 'examiner' WHEN 'cited by applicant' THEN 'applicant'
                  WHEN 'cited by other' THEN 'applicant'
    ELSE CASE WHEN category ILIKE '%examiner%' THEN 'examiner'
              WHEN category ILIKE '%applicant%' OR category ILIKE '%other%' THEN 'applicant'
              WHEN category ILIKE '%third party%' THEN 'third party'
              WHEN category ILIKE 'imported%' THEN 'imported' END END"""


def _days(day: str) -> str:
    return f"CASE WHEN {day} BETWEEN '1790-01-01' AND '2199-12-31' THEN {day} - DATE '1970-01-01' END"


def dates_sql(rows: str, key: str) -> str:
    """Select ``key``, an expression with its name, and the time of the column ``date``."""
    return f"SELECT {key}, ({_days('day')})::DOUBLE AS time FROM (SELECT *, {_ISSUED_DATE} AS day FROM {rows})"


def grants_sql(
    rows: str, *, raw_id: str = "id", date: str = _ISSUED_DATE, kind: str = "NULL", withdrawn: str = "NULL"
) -> str:
    """Select patents from ``rows``, whose column ``date`` is the grant date unless that is given."""
    return nodes_sql(
        f"(SELECT *, {date} AS day FROM {rows})",
        raw_id=raw_id,
        time=_days("day"),
        kind=f"""CASE WHEN {kind} = 'utility' THEN 'utility'
                      WHEN tidy({kind}) IN {MISSING_SQL} THEN {_TYPE_OF_KEY}
                      ELSE lower(tidy({kind})) END""",
        withdrawn=f"coalesce(lower({withdrawn}::VARCHAR) IN ('1', '1.0', 'true'), false)",
    )


def citations_sql(rows: str, request: Request, *, sender: str = "citing", application: str = "false") -> str:
    """Select citations from the columns ``citing``, ``cited`` and ``category``."""
    extra = {"category": _CATEGORY} if request.needs.categories else {}
    return events_sql(keyed_sql(rows, sender, "cited"), {"published_application": application}, extra)


def publication_citations_sql(rows: str, request: Request) -> str:
    """Do the same where ``cited`` is a pre-grant publication."""
    keyed = f"""(
        SELECT *, spare_text(sender_key, citing) AS sender_text, spare_text(receiver_key, cited) AS receiver_text
        FROM (SELECT *, quick_key(citing, try_cast(citing AS INTEGER)) AS sender_key,
                     publication_key(cited) AS receiver_key FROM {rows}))"""
    extra = {"category": _CATEGORY} if request.needs.categories else {}
    return events_sql(keyed, {"published_application": str(not request.publications)}, extra)


def classes_sql(rows: str, request: Request, *, raw_id: str = "id") -> str:
    """Select classes from the columns ``section``, ``class``, ``subclass`` and ``main_group``."""
    data = request.data
    sections = "A-HY" if data.class_scheme == "cpc" else "A-H"
    valid = f"'[{sections}][0-9][0-9][A-Z]'"
    digits = "replace(trim(class), '.0', '')"  # pandas saves a column of numbers with gaps as floats
    tidied = (
        f"upper(trim(section) || CASE WHEN length({digits}) = 1 THEN '0' ELSE '' END || {digits} || trim(subclass))"
    )
    group = "nullif(regexp_extract(main_group, '^\\s*0*([1-9]\\d{0,3})(\\.0)?\\s*$', 1), '')"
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


def with_issued_dates(database: Database, table: Bulk, request: Request) -> str:
    """Put back the dates that a spreadsheet has saved in another spelling. A quick attempt fails at the first."""
    table.findings.dated = True
    table.findings.acted |= {"date_format", "first_year"}
    if table.n_lines:
        date = f"CASE WHEN {_RESPELT} THEN error('respelt date') ELSE date END"
    else:
        respelt = f"SELECT line, date AS c0 FROM {table.rows} WHERE {_RESPELT}"
        cells = Cells(database, request, respelt, ["date"], table.findings)
        cells.refuse("c0", "try_cast(c0 AS DOUBLE) IS NOT NULL", "is a number, not a date", "Save dates as 2001-12-31.")
        days = f"floor({read_time(cells, 'c0')})::INTEGER"
        cells.close()
        date = f"CASE WHEN {_RESPELT} THEN (DATE '1970-01-01' + {days})::VARCHAR ELSE date END"
    return f"(SELECT * REPLACE ({date} AS date) FROM (SELECT *, date AS c0 FROM {table.rows}))"


def read_patentsview_patents(database: Database, path: Path, request: Request) -> Iterator[Staged]:
    required = {"id": "patent_id id", "date": "patent_date date"}
    optional = {"kind": "patent_type type", "flag": "withdrawn"}
    for table in open_bulk(
        database, path, request, required, optional | _abstract(request, "patent_abstract abstract")
    ):
        queries = {"nodes": grants_sql(with_issued_dates(database, table, request), kind="kind", withdrawn="flag")}
        if "abstract" in table.present:
            queries["texts"] = abstracts_sql(table.rows)
        yield table.staged(queries)


def _abstract(request: Request, names: str) -> dict[str, str]:
    return {"abstract": names} if request.texts else {}


def read_patentsview_abstracts(database: Database, path: Path, request: Request) -> Iterator[Staged]:
    for table in open_bulk(database, path, request, {"id": "patent_id", "abstract": "patent_abstract abstract"}):
        yield table.staged({"texts": abstracts_sql(table.rows)})


def read_citations(database: Database, path: Path, request: Request) -> Iterator[Staged]:
    """Read PatentsView's citations, or NBER's."""
    for table in open_citations(database, path, request, "citation_patent_id citation_id cited"):
        yield table.staged({"events": citations_sql(table.rows, request)})


def open_citations(database: Database, path: Path, request: Request, cited: str) -> Iterator[Bulk]:
    """Open a table of citations, whose cited end has one of these names."""
    optional = {"category": "citation_category category"} if request.needs.categories else {}
    for table in open_bulk(database, path, request, {"citing": "patent_id citing", "cited": cited}, optional):
        if optional.keys() - table.present:
            raise InputError("it has no column citation_category. Remove whatever uses categories from the study.")
        yield table


def read_patentsview_filings(database: Database, path: Path, request: Request) -> Iterator[Staged]:
    for table in open_bulk(database, path, request, {"patent": "patent_id", "date": "filing_date date"}):
        yield table.staged({"filings": dates_sql(with_issued_dates(database, table, request), "id_key(patent) AS key")})


def read_patentsview_ipc(database: Database, path: Path, request: Request) -> Iterator[Staged]:
    required = {"id": "patent_id", "section": "section", "class": "ipc_class", "subclass": "subclass"}
    for table in open_bulk(database, path, request, required, {"main_group": "main_group"}):
        yield table.staged({"classes": classes_sql(table.rows, request)})


def read_patentsview_cpc(database: Database, path: Path, request: Request) -> Iterator[Staged]:
    for table in open_bulk(database, path, request, {"id": "patent_id", "code": "cpc_group subgroup_id"}):
        yield table.staged({"classes": classes_sql(split_symbols(table.rows), request)})


def _without_check_digit(raw: str) -> str:
    """Before 2002, fastpat leaves a check digit on a reissue's, plant patent's or registration's own number.

    It shows as a number higher than any that has been issued in the series.
    """
    too_high = r"(?i)re\d{6}|pp\d{6}|pp[4-9]\d{4}|pp39[89]\d\d|h\d{5}"
    return f"CASE WHEN regexp_full_match({raw}, '{too_high}') THEN {raw}[:-2] ELSE {raw} END"


def read_fastpat_patents(database: Database, path: Path, request: Request) -> Iterator[Staged]:
    own, optional = _without_check_digit("id"), {"code": "ipc"} | _abstract(request, "abstract")
    filed = {"filed": "appdate"} if request.data.clock == "filing" else {}
    for table in open_bulk(database, path, request, {"id": "patnum", "date": "pubdate"} | filed, optional):
        queries = {
            "nodes": grants_sql(with_issued_dates(database, table, request), raw_id=own),
            "classes": classes_sql(split_symbols(table.rows), request, raw_id=own),
        }
        if "abstract" in table.present:
            queries["texts"] = abstracts_sql(table.rows, raw_id=own)
        if filed:
            queries["filings"] = dates_sql(f"(SELECT id, filed AS date FROM {table.rows})", f"id_key({own}) AS key")
        yield table.staged(queries)


def read_fastpat_citations(database: Database, path: Path, request: Request) -> Iterator[Staged]:
    # All that fastpat leaves of a published application is its year, or its first eight digits.
    application, sender = r"regexp_full_match(cited, '20[0-3]\d(\d{4})?')", _without_check_digit("citing")
    for table in open_bulk(database, path, request, {"citing": "src", "cited": "dst"}, {"category": "category"}):
        yield table.staged({"events": citations_sql(table.rows, request, sender=sender, application=application)})


def read_fastpat_ipc(database: Database, path: Path, request: Request) -> Iterator[Staged]:
    for table in open_bulk(database, path, request, {"id": "patnum", "code": "ipc"}):
        classes = classes_sql(split_symbols(table.rows), request, raw_id=_without_check_digit("id"))
        yield table.staged({"classes": classes})


def read_nber_patents(database: Database, path: Path, request: Request) -> Iterator[Staged]:
    """NBER has no IPC, so the US class stands in."""
    date = r"DATE '1960-01-01' + nullif(regexp_extract(days, '^\s*(\d{1,5})(\.0)?\s*$', 1), '')::INTEGER"
    us_class = rf"CASE WHEN trim(class) NOT IN {MISSING_SQL} THEN regexp_replace(trim(class), '\.0$', '') END"
    for table in open_bulk(database, path, request, {"id": "patent", "days": "gdate"}, {"class": "nclass"}):
        table.findings.dated = True
        classes = f"SELECT id_key(id) AS key, {us_class} AS class FROM {table.rows}"
        yield table.staged({"nodes": grants_sql(table.rows, date=date), "classes": classes})
