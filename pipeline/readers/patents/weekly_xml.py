"""Reader for the USPTO's weekly grant files, v4.x: many XML documents end to end."""

import html
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
from lxml import etree

from remscale.data_specs.errors import InputError
from remscale.pipeline.readers.findings import Findings
from remscale.pipeline.readers.parsing.packing import open_bytes, open_member, zip_members
from remscale.pipeline.readers.patents import releases as patents
from remscale.pipeline.readers.staged import Request, Staged, texts_sql
from remscale.pipeline.runtime.database import Database

_ROOT, _END = b"<us-patent-grant", b"</us-patent-grant>"
_BODY = re.compile(rb"<(?:drawings|description|claims)[ >]")
_APPLICATION = re.compile(r"\d{4}/\d{6,7}|(?:19|20)\d{8,9}")
_CLASS_PATHS = {
    "ipc": "classifications-ipcr/classification-ipcr",
    "cpc": "classifications-cpc/*/classification-cpc",
}
_TABLES = {
    "grants": ("id", "date"),
    "citations": ("citing", "cited", "category"),
    "cited_publications": ("citing", "cited", "category"),
    "published": ("id", "publication", "date"),
    "filed": ("id", "date"),
    "codes": ("id", "code"),
    "abstracts": ("id", "abstract"),
}
ParsedRows = dict[str, list[tuple[str | None, ...]]]


def _streams(path: Path, findings: Findings) -> Iterator[IO[bytes]]:
    if path.suffix.lower() != ".zip":
        with open_bytes(path) as file:
            yield file
        return
    with zipfile.ZipFile(path) as archive:
        for member in zip_members(archive):
            if member.filename.lower().endswith(".xml"):
                with open_member(archive, member) as file:
                    yield file
            else:
                findings.notes.append(f"its member {member.filename} is not XML, and was skipped.")


def _documents(file: IO[bytes]) -> Iterator[bytes]:
    """Give what comes before the first grant, and then what follows each one's start, up to the next."""
    pending = b""
    while block := file.read(max(2**18, len(pending))):
        *whole, pending = (pending + block).split(_ROOT)
        yield from whole
    yield pending


def _front_page(document: bytes, parser: Any) -> Any:
    """Parse a grant up to its drawings, which skips nine tenths of the bytes."""
    end = document.find(_END)
    if end < 0:
        raise ValueError("it is cut off")
    if document.find(_END, end + 1) >= 0:
        raise ValueError("the grant after it has lost its start")
    body = _BODY.search(document, max(0, document.find(b"</us-bibliographic-data-grant>")), end)
    # An external subset that is never loaded lets a named entity stand undefined, and declares none.
    prolog = b'<!DOCTYPE us-patent-grant SYSTEM "">'
    return etree.fromstring(prolog + _ROOT + document[: body.start() if body else end] + _END, parser)


def _text_of(element: Any) -> str:
    """Join the text inside an element. The DTD's named entities, such as ``&deg;``, are those of HTML."""
    own = html.unescape(element.text) if element.tag is etree.Entity else element.text or ""
    return own + "".join(_text_of(child) + (child.tail or "") for child in element)


def _collect(grant: Any, scheme: str, rows: ParsedRows) -> None:
    front = grant.find("us-bibliographic-data-grant")
    own = front.find("publication-reference/document-id") if front is not None else None
    if own is None:
        raise ValueError("it has no publication reference")
    number = own.findtext("doc-number")
    rows["grants"].append((number, own.findtext("date")))
    rows["filed"].append((number, front.findtext("application-reference/document-id/date")))
    for earlier in front.iterfind("us-related-documents/related-publication/document-id"):
        rows["published"].append((number, earlier.findtext("doc-number"), earlier.findtext("date")))
    for cited in front.iterchildren("references-cited", "us-references-cited"):
        for patent in cited.iter("patcit"):
            fields = {field.tag: field.text for field in patent[0]} if len(patent) else {}
            target = fields.get("doc-number")
            if fields.get("country") == "US":  # foreign patents are no references, as in PatentsView
                category = next(patent.itersiblings("category"), None)
                table = "cited_publications" if _APPLICATION.fullmatch(target or "") else "citations"
                rows[table].append((number, target, None if category is None else category.text))
    for code in front.iterfind(_CLASS_PATHS[scheme]):
        section, digits, letter, group = (
            code.findtext(tag, "").strip() for tag in ("section", "class", "subclass", "main-group")
        )
        rows["codes"].append((number, f"{section}{digits:0>2}{letter}{group}/"))
    if scheme == "ipc":
        for code in front.iterfind("classification-ipc/*"):
            if code.tag in ("main-classification", "further-classification"):
                rows["codes"].append((number, code.text))
    paragraphs = map(_text_of, grant.iterfind("abstract/p"))
    rows["abstracts"].append((number, " ".join(paragraphs)))


def read_weekly_xml(database: Database, path: Path, request: Request) -> Iterator[Staged]:
    parser = etree.XMLParser(
        resolve_entities=False, load_dtd=False, no_network=True, remove_pis=True, remove_comments=True
    )
    findings = Findings(dated=True)
    rows: ParsedRows = {table: [] for table in _TABLES}
    for file in _streams(path, findings):
        for number, document in enumerate(_documents(file)):
            try:
                if number:
                    _collect(_front_page(document, parser), request.data.class_scheme, rows)
                elif _END in document:
                    raise ValueError("it has lost its start")
            except (ValueError, etree.XMLSyntaxError) as error:
                raise InputError(f"document {number or 1} cannot be read: {error}. Download it again.") from None
    if not rows["grants"]:
        raise InputError("it holds no grant in XML v4.x, which the USPTO has used since 2005. Remove it.")
    for table, names in _TABLES.items():
        columns = [pa.array([row[i] for row in rows[table]], pa.string()) for i in range(len(names))]
        database.register(table, pa.table(columns, names))
    queries = {
        "nodes": patents.grants_sql("grants"),
        "events": f"""{patents.citations_sql("citations", request)}
                      UNION ALL {patents.publication_citations_sql("cited_publications", request)}""",
        "classes": patents.classes_sql(patents.split_symbols("codes"), request),
    }
    if request.publications:
        alias = "publication_key(publication) AS alias"
        queries["aliases"] = f"SELECT {alias}, id_key(id) AS key, true AS is_current FROM published"
        queries["publications"] = patents.dates_sql("published", alias)
    if request.data.clock == "filing":
        queries["filings"] = patents.dates_sql("filed", "id_key(id) AS key")
    if request.texts:
        queries["texts"] = texts_sql("abstracts", key="id_key(id)", text="abstract")
    yield Staged(queries, findings)
