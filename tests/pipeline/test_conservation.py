"""No row is lost or made up: a damaged file gives the clean answer, or an error that names a line."""

import csv
import gzip
import io
import lzma
import os
import random
import re
import zipfile
from pathlib import Path

import pandas as pd
import pytest
from studies import messages, stored

from benchmarks.weekly import grant_xml
from remscale import InputError, Study
from remscale.pipeline.readers.parsing import records

LOG = messages(40).assign(time=lambda log: log.time + 1_600_000_000, subject="Re: budget")
NODES = pd.DataFrame({"id": range(1, 13), "time": range(12), "text": "A pump", "size": range(12)})
PATENTS = pd.DataFrame({"patent_id": range(5_000_001, 5_000_021), "patent_title": "Pump"})
PATENTS["patent_date"] = [f"{year}-03-05" for year in range(1991, 2011)]
RELEASE = {
    "g_patent": PATENTS,
    "g_patent_abstract": PATENTS[["patent_id"]].assign(patent_abstract="A pump"),
    "g_us_patent_citation": pd.DataFrame(
        [(5_000_001 + s, 5_000_001 + r, "Roe") for s in range(20) for r in range(max(0, s - 2), s)],
        columns=["patent_id", "citation_patent_id", "record_name"],
    ),
}


def damage(text, rng):
    """Do one to three things to the quotes, the comments or the line ends of the rows."""
    header, *lines = text.splitlines(keepends=True)
    kinds = ["quote", "open", "open and close", "unquote", "comment", "end", "blank", "join", "header"]
    for kind in rng.choices(kinds, k=rng.randint(1, 3)):
        row = rng.randrange(len(lines) - 1)
        line = lines[row]
        starts = [0, *(found.end() for found in re.finditer("[,\t]", line))]
        if kind in ("quote", "open"):
            place = rng.choice(starts) if kind == "open" else rng.randrange(len(line))
            lines[row] = line if '"' in line[max(place - 1, 0) : place + 1] else f'{line[:place]}"{line[place:]}'
        elif kind == "open and close":
            later = rng.randrange(row + 1, len(lines))
            lines[row], lines[later] = f'{line[: starts[-1]]}"{line[starts[-1] :]}', lines[later].rstrip("\r\n") + '"\n'
        elif kind == "unquote" and '"' in line:
            place = rng.choice([found.start() for found in re.finditer('"', line)])
            lines[row] = line[:place] + line[place + 1 :]
        elif kind == "comment":
            lines.insert(row, rng.choice(["# checked\n", '% 5" pipe, see "notes\n', "#\n", "# a,b,c,d\n"]))
            header = rng.choice(["", "# export\n"]) + header
        elif kind == "end":
            lines[row] = line.rstrip("\r\n") + rng.choice(["\r\n", "\r"])
        elif kind == "join" and not line.startswith(("#", "%")) and lines[row + 1][0] not in "#%":
            lines[row] = line.rstrip("\r\n")
        elif kind in ("blank", "header"):
            lines.insert(row, "\n" if kind == "blank" else header.splitlines(keepends=True)[-1])
    return header + "".join(lines)


def outcome(read):
    try:
        return read()
    except InputError as error:
        assert re.search(r"\.[ct]sv: (line|row) \d+", str(error)), error
        return None


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("table", ["events", "nodes", *RELEASE])
def test_a_damaged_table_gives_the_clean_answer_or_names_a_line(tmp_path, monkeypatch, table, quoting):
    rng, patents = random.Random(f"{table}{quoting}"), table in RELEASE
    tables = RELEASE if patents else {"events": LOG, "nodes": NODES}
    paths = {name: tmp_path / f"{name}.{'tsv' if patents else 'csv'}" for name in tables}
    for name, rows in tables.items():
        rows.to_csv(paths[name], sep="\t" if patents else ",", index=False, quoting=quoting)
    keys = {"format": "patentsview"} if patents else {"network": "repeated", "nodes": paths["nodes"]}

    def read():
        found = stored(tmp_path if patents else paths["events"], **keys, out=tmp_path / "kept.out")
        # In free text, a stray quote cannot be told from one that is meant. A stray in a number spoils its term.
        nodes = {name: (node["time"], node["text_key"] is None) for name, node in found["nodes"].items()}
        return found | {"nodes": nodes}

    clean, text, refused = read(), paths[table].read_text(), []
    for _ in range(int(os.environ.get("REMSCALE_DAMAGES", 12))):
        monkeypatch.setattr(records, "_BLOCK_CHARACTERS", rng.choice([100, 2**22]))
        paths[table].write_bytes((damaged := damage(text, rng)).encode())
        refused.append((found := outcome(read)) is None)
        assert found in (None, clean), damaged
    assert any(refused) and not all(refused)


def events_of(tmp_path, text, name="e.csv", **keys):
    (tmp_path / name).write_text(text)
    return [event[:3] for event in stored(tmp_path / name, **{"network": "repeated"} | keys)["events"]]


CLEAN = [(str(s), str(r), t) for s, r, t in LOG.values[:, :3]]


@pytest.mark.parametrize("block", [64, 2**22])
def test_cells_that_really_span_lines_are_read_and_later_rows_keep_their_line(tmp_path, monkeypatch, block):
    monkeypatch.setattr(records, "_BLOCK_CHARACTERS", block)
    text = LOG.assign(subject='Dear all,\n\n# 1, the "pump", as agreed, is\nhere, now, at last, yes').to_csv(
        index=False
    )
    assert events_of(tmp_path, text) == CLEAN
    with pytest.raises(InputError, match="row 162: 'soon'"):
        events_of(tmp_path, text + "1,2,soon,x\n")


def test_a_cell_that_looks_like_rows_is_read_only_as_the_study_says(tmp_path):
    lines = LOG.to_csv(index=False).splitlines()
    lines[3], lines[9] = lines[3].replace("Re", '"Re'), lines[9] + '"'
    text = "\n".join(lines)
    with pytest.raises(InputError, match=r'line 4: a quote is not closed until line 10.*quote = "".*multiline = true'):
        events_of(tmp_path, text)
    assert events_of(tmp_path, text, quote="") == CLEAN
    assert events_of(tmp_path, text, multiline=True) == CLEAN[:3] + CLEAN[9:]


def test_ids_may_start_with_a_comments_mark(tmp_path):
    tag = {1: "#news", 2: "%sales"}
    log = LOG.assign(
        sender=[tag.get(s, f"p{s}") for s in LOG.sender], receiver=[tag.get(r, f"p{r}") for r in LOG.receiver]
    )
    expected = [tuple(row) for row in log.values[:, :3]]
    assert events_of(tmp_path, "# export\n" + log.to_csv(index=False)) == expected
    bare = log.iloc[:, :3].sort_values("sender").to_csv(index=False, header=False)
    assert events_of(tmp_path, "# export\n" + bare, header=["sender", "receiver", "time"]) == expected
    tickets = LOG.set_index(pd.Index([f"#{k}" for k in range(40)], name="ticket"))
    assert events_of(tmp_path, "# export\n" + tickets.to_csv(quoting=csv.QUOTE_NONNUMERIC)) == CLEAN


@pytest.mark.parametrize("mark", ["#", "# "])
def test_a_row_that_may_be_commented_out_is_read_only_as_the_study_says(tmp_path, mark):
    lines = LOG.to_csv(index=False).splitlines()
    text = "\n".join([*lines[:20], mark + lines[20], *lines[21:]])
    with pytest.raises(InputError, match=r'(row|line) 21.*comment = "#"'):
        events_of(tmp_path, text)
    assert events_of(tmp_path, text, comment="#") == CLEAN[:19] + CLEAN[20:]
    assert events_of(tmp_path, text, comment="")[19][0] == mark + CLEAN[19][0]


def test_rows_that_sorting_put_above_the_header_are_no_titles(tmp_path):
    header, *lines = LOG.to_csv(index=False).splitlines(keepends=True)
    with pytest.raises(InputError, match="line 1 looks like a row, and stands above the header, on line 11"):
        events_of(tmp_path, "".join([*lines[:10], header, *lines[10:]]))


def test_each_file_of_a_folder_is_read_or_named(tmp_path, caplog):
    parts = [LOG[k::4].to_csv(index=False).encode() for k in range(4)]
    files = {"a.csv": parts[0], "b.csv.xz": lzma.compress(parts[1]), "_c.csv": parts[2], "d.csv/d.csv": parts[3]}
    for name, content in (files | {"e.csv.7z": b"?", "old/f.csv": parts[0], "notes.json": b"{}"}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    assert [event[:3] for event in stored(tmp_path, network="repeated")["events"]] == CLEAN
    assert caplog.messages[-1].endswith(": e.csv.7z, notes.json, old")


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        (
            "a.csv.gz",
            lambda path: path.write_bytes(gzip.compress(b"sender,receiver,time\n1,2,3")),
            "copies of one table",
        ),
        ("copy.parquet", lambda path: LOG[::-1].to_parquet(path), "hold the same rows"),
        ("b.csv", lambda path: LOG.assign(weight=2).to_csv(path), r"b.csv has a column 'weight', and .*a.csv has none"),
        ("b.csv", lambda path: LOG.assign(cluster=2).to_csv(path), "has a column 'cluster'"),
    ],
)
def test_files_that_are_not_parts_of_one_table_are_refused(tmp_path, name, write, message):
    LOG.to_csv(tmp_path / "a.csv", index=False)
    write(tmp_path / name)
    with pytest.raises(InputError, match=message):
        stored(tmp_path, network="repeated")


def write_release(folder, **tables):
    for name, rows in (RELEASE | tables).items():
        rows.to_csv(folder / f"{name}.tsv", sep="\t", index=False)
    return stored(folder, format="patentsview")


def test_a_release_that_pandas_saved_again_is_the_same_release(tmp_path):
    abstracts = RELEASE["g_patent_abstract"].assign(patent_abstract='A 2" pump,\twith "valves"\nand more')
    for name, rows in (RELEASE | {"g_patent_abstract": abstracts}).items():
        rows.to_csv(tmp_path / f"{name}.tsv", sep="\t", index=False, quoting=csv.QUOTE_ALL)
    expected = stored(tmp_path, format="patentsview")
    citations = RELEASE["g_us_patent_citation"].astype({"citation_patent_id": float})
    patents = PATENTS.assign(patent_title='Clamp\tfor 2" pipe')
    patents.loc[15:, "patent_date"] = pd.to_datetime(patents.patent_date[15:]).dt.strftime("%d %b %Y")
    assert (
        write_release(tmp_path, g_patent=patents, g_patent_abstract=abstracts, g_us_patent_citation=citations)
        == expected
    )
    assert (len(expected["nodes"]), len(expected["events"])) == (20, 37)


def test_a_table_in_its_own_subfolder_is_read_and_an_absent_one_is_noted(tmp_path):
    write_release(tmp_path)
    study = Study.from_tables(tmp_path, format="patentsview")
    assert study.run("ingest").data_notes[1:] == [
        "class_jaccard is left out of the usual terms, since the files have no data for it."
    ]
    (folder := tmp_path / "g_ipc_at_issue.tsv").mkdir()
    (folder / folder.name).write_text("patent_id\tsection\tipc_class\tsubclass\n5000001\tG\t6.0\tF\n")
    assert stored(tmp_path, format="patentsview")["nodes"]["5000001"]["classes"] == ["G06"]


def test_a_zip_that_python_cannot_open_says_to_unpack_it(tmp_path):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("e.csv", LOG.to_csv())
    content = bytearray(buffer.getvalue())
    content[content.rindex(b"PK\x01\x02") + 10] = 9  # Deflate64
    (tmp_path / "e.zip").write_bytes(content)
    with pytest.raises(InputError, match=r"e\.zip.*Unpack it"):
        stored(tmp_path / "e.zip", network="repeated")


def test_every_grant_of_an_xml_file_is_read_with_its_entities(tmp_path):
    cited = [{"citation_patent_id": "5000001", "citation_category": ""}]
    old = grant_xml({"patent_id": "5000001", "patent_date": "1991-03-19"}, [], [], "A “smart” pump at 5°C & more", "x")
    new = grant_xml({"patent_id": "9000000", "patent_date": "2015-04-07"}, cited, [], "TEXT", "x")
    new = new.replace("TEXT", "A &ldquo;<b>smart</b>&rdquo; pump<!-- no --> at 5&deg;C &amp; more")
    path = Path(tmp_path, "ipg150407.xml")
    path.write_text(old + new[new.index("<us-patent-grant") :])
    first, second = stored(path, format="uspto-xml")["nodes"].values()
    assert first["text_key"] == second["text_key"]
    path.write_text(old + new.replace("<us-patent-grant", "<damaged"))
    with pytest.raises(InputError, match="lost its start"):
        stored(path, format="uspto-xml")
