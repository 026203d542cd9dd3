"""Write weeks of a synthetic release as the USPTO's grant XML."""

import zipfile
from collections import defaultdict
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

import pyarrow as pa

from remscale.features.synth.release import Release


def _by_patent(table: pa.Table) -> dict[str, list[dict[str, Any]]]:
    rows = defaultdict(list)
    for row in table.to_pylist():
        rows[row["patent_id"]].append(row)
    return rows


def grant_xml(patent: dict[str, Any], citations: list[Any], classes: list[Any], abstract: str, body: str = "") -> str:
    """Spell one grant, from its rows in PatentsView's tables."""
    number = patent["patent_id"]
    padded = number[0] + number[1:].zfill(7) if number[0] == "D" else number.zfill(8)
    codes = "".join(
        f"<classification-ipcr><section>{row['section']}</section><class>{row['ipc_class']}</class><subclass>"
        f"{row['subclass']}</subclass><main-group>{row['main_group']}</main-group></classification-ipcr>\n"
        for row in classes
    )
    cited = "".join(
        f"<us-citation><patcit><document-id><country>US</country><doc-number>{row['citation_patent_id']}"
        f"</doc-number><kind>A</kind><name>Roe</name><date>19900100</date></document-id></patcit><category>"
        f"{row['citation_category']}</category></us-citation>\n"
        for row in citations
    )
    return (
        '<?xml version="1.0" encoding="UTF-8"?>\n<!DOCTYPE us-patent-grant SYSTEM "us-patent-grant-v47.dtd" [ ]>\n'
        '<us-patent-grant dtd-version="v4.7 2022-02-17"><us-bibliographic-data-grant><publication-reference>'
        f"<document-id><doc-number>{padded}</doc-number><date>{patent['patent_date'].replace('-', '')}</date>"
        f"</document-id></publication-reference><classifications-ipcr>{codes}</classifications-ipcr>"
        f"<us-references-cited>{cited}</us-references-cited></us-bibliographic-data-grant>"
        f"<abstract><p>{escape(abstract)}</p></abstract><description><p>{body}</p></description></us-patent-grant>\n"
    )


def write_week(release: Release, week: int, folder: Path, *, revision: str = "", body: str = "") -> Path | None:
    """Write one week's zip, unless nothing was granted. XML cannot say that a patent was later withdrawn."""
    documents = []
    for run in release.runs(week, week + 1):
        citations, classes, texts = (
            _by_patent(table(run)) for table in (release.citations, release.ipc, release.abstracts)
        )
        for patent in release.patents(run).to_pylist():
            own = patent["patent_id"]
            documents.append(grant_xml(patent, citations[own], classes[own], texts[own][0]["patent_abstract"], body))
    if not documents:
        return None
    name = "ipg" + release.dates[week].as_py().replace("-", "")[2:] + revision
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(folder / f"{name}.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(f"{name}.xml", "".join(documents))
    return folder / f"{name}.zip"
