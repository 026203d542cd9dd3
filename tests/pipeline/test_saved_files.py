"""Files as people save them give the clean file's store, or a message that names the cause."""

import gzip
import unicodedata
import zipfile
from datetime import datetime

import pandas as pd
import pytest
from studies import stored

from remscale import InputError, Study
from remscale.data_specs.limits import MAX_LINE_BYTES

ROWS = [
    ("007", "Zoë", datetime(2020, 3, 4), 1.5),
    ("Zoë", "7", datetime(2020, 3, 25), 2.25),
    ("7", "007", datetime(2020, 11, 2), 1000.5),
]
EXPECTED = [(s, r, (t - datetime(1970, 1, 1)).days, w) for s, r, t, w in ROWS]


def text(separator=",", date="%Y-%m-%d", header=("sender", "receiver", "time", "weight"), number=str):
    rows = [header, *((s, r, t.strftime(date), number(w)) for s, r, t, w in ROWS)]
    return "".join(separator.join(row) + "\n" for row in rows if row)


def events_of(path, content, **keys):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return stored(path, network="repeated", **keys)["events"]


SAVED = {
    "clean": text(),
    "tabs": text("\t"),
    "pipes": text("|"),
    "aligned": text("   "),
    "space after comma": text(", "),
    "decimal comma": text(";", number=lambda w: str(w).replace(".", ",")),
    "thousands": text(";", number=lambda w: f"{w:,}"),
    "bom": text().encode("utf-8-sig"),
    "utf-16": text("\t").encode("utf-16"),
    "windows": text().replace("\n", "\r\n").encode("cp1252"),
    "mixed line ends": text().replace("\n", "\r\n", 2),
    "decomposed accents": unicodedata.normalize("NFD", text()),
    "header case": text(header=(" Sender", "RECEIVER ", "Time", "Weight")),
    "title": "Messages of 2020, by sender\n\n" + text(),
    "comments": "# sender receiver and more\n" + text().replace("\n7,", "\n# a, b, c, d\n7,"),
    "empty rows": text().replace("\n", "\n\n,,,\n  \n"),
    "trailing separator": text().replace("5\n", "5,\n"),
    "day first": text(date="%d/%m/%Y"),
    "month first": text(date="%m/%d/%y"),
    "dots": text(date="%d.%m.%Y %H:%M"),
    "words": text(date="%d %b %Y"),
    "compact": text(date="%Y%m%d"),
    "offset": text(date="%Y-%m-%dT02:00:00+02:00"),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_saved_file_equals_the_clean_one(tmp_path, name):
    assert events_of(tmp_path / "it's [a] file.csv", SAVED[name]) == EXPECTED


def test_packed_files_workbooks_and_parquet_equal_the_clean_file(tmp_path):
    assert events_of(tmp_path / "e.CSV.gz", gzip.compress(text().encode())) == EXPECTED
    with zipfile.ZipFile(tmp_path / "e.zip", "w") as archive:
        archive.writestr("e.csv", text())
    frame = pd.DataFrame(ROWS, columns=["Sender", "Receiver", "Time", "Weight"])
    frame.to_parquet(tmp_path / "e[1].parquet")
    with pd.ExcelWriter(tmp_path / "e.xlsx") as book:
        pd.DataFrame({"notes": ["none"]}).to_excel(book, sheet_name="About")
        frame.to_excel(book, sheet_name="Log", startrow=2, startcol=1, index=False)
    for name in ("e.zip", "e[1].parquet", "e.xlsx"):
        assert stored(tmp_path / name, network="repeated")["events"] == EXPECTED


def test_edge_lists_need_no_header(tmp_path):
    expected = [("1", "2", 10), ("2", "3", 11)]
    assert events_of(tmp_path / "e.txt", "# FromNodeId\tToNodeId\n1\t2\t10\n2\t3\t11\n") == expected
    konect = events_of(tmp_path / "e.txt", "% asym\n1 2 1 10\n2 3 1 11\n", header=["sender", "receiver", "n", "time"])
    assert konect == expected


def test_the_keys_settle_what_is_ambiguous(tmp_path):
    content = "sender;receiver;time;weight\na;b;03/04/2020 02:00;1,250\n"
    keys = {"date_format": "%d/%m/%Y", "decimal": ",", "time_zone": "Europe/Berlin"}
    assert events_of(tmp_path / "e.csv", content, **keys) == [
        ("a", "b", (datetime(2020, 4, 3) - datetime(1970, 1, 1)).days, 1.25)
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("sender,receiver,time\na,b,03/04/2020\n", "ambiguous.*03/04/2020.*date_format"),
        ("sender;receiver;time;weight\na;b;1;1,250\n", "ambiguous.*decimal"),
        ("sender,receiver,time\na,b,1\nb,a,soon\nb,c,3\n", "row 3: 'soon' in column 'time'"),
        ("sender,receiver,time\na,b,1\nb,a,2,3\nb,c,3\n", "row 3 has 4 cells"),
        ("sender,reciever,time\na,b,1\n", "no column is named 'receiver'.*Did you mean 'reciever'"),
        ("sender,receiver,Sender,time\na,b,c,1\n", "two columns are named"),
        ('sender,receiver,time\na,"b,1\nb,c",2\n', "quote is not closed"),
        ("", "it is empty"),
        ("sender,receiver,time\n", "gives no event"),
        pytest.param("x" * (MAX_LINE_BYTES + 1), "longer than the limit", id="long"),
    ],
)
def test_bad_input_names_the_file_and_the_cause(tmp_path, content, message):
    (tmp_path / "e.csv").write_text(content)
    with pytest.raises(InputError, match=f"e.csv.*{message}"):
        Study.from_tables(tmp_path / "e.csv", network="repeated").run("ingest")


def test_utf8_is_never_taken_for_a_windows_encoding(tmp_path):
    assert events_of(tmp_path / "e.csv", "sender,receiver,time\na,b,\u22121\n") == [("a", "b", -1)]


def test_addresses_that_differ_in_case_are_one_node_or_two_as_the_study_says(tmp_path):
    content = "sender,receiver,time\nAnn@x.org,b,1\nb,ann@x.org,2\n"
    with pytest.raises(InputError, match="differ only in letter case"):
        events_of(tmp_path / "e.csv", content)
    assert events_of(tmp_path / "e.csv", content, ignore_case=True) == [
        ("ann@x.org", "b", 1),
        ("b", "ann@x.org", 2),
    ]
    assert events_of(tmp_path / "e.csv", content, ignore_case=False)[0][0] == "Ann@x.org"


MAIL = [("a@x.org", "b@x.org", 1), ("a@x.org", "c@x.org", 1), ("b@x.org", "a@x.org", 2)]


@pytest.mark.parametrize(
    ("columns", "keys"),
    [
        ({"receiver": ["b@x.org; c@x.org;", "a@x.org"]}, {"recipient_separator": ";"}),
        ({"receiver": ['"B, b" <b@x.org>, c@x.org', "A a <a@x.org>"]}, {"recipient_separator": ","}),
        ({"receiver": [["c@x.org", "B <b@x.org>"], ["a@x.org"]]}, {}),
        ({"To": ["b@x.org", "a@x.org"], "Cc": ["c@x.org", None]}, {"columns": {"receiver": ["To", "Cc"]}}),
    ],
)
def test_recipients_and_display_names_give_one_event_for_each_address(columns, keys):
    log = pd.DataFrame({"sender": ['"A; a" <a@x.org>', "b@x.org"], "time": [1, 2], **columns})
    events = stored(log, network="repeated", **keys)["events"]
    assert [event[:3] for event in events] == MAIL
    assert events[0][3] == events[1][3] != events[2][3]


@pytest.mark.parametrize("mark", ";,")
def test_a_list_of_recipients_is_never_taken_for_one_person(mark):
    log = pd.DataFrame({"sender": ["a", "b"], "receiver": ["D, d <d@x.org>", f"b@x.org{mark} c@x.org"], "time": [1, 2]})
    with pytest.raises(InputError, match=f'row 2.*several receivers. Set recipient_separator = "{mark}"'):
        stored(log, network="repeated")
    assert len(stored(log, network="repeated", recipient_separator="")["events"]) == 2


def test_numbers_have_the_same_keys_among_text_ids_as_alone():
    numbers = pd.DataFrame({"sender": ["1", " 2", "0"], "receiver": ["2", "0", "123456789012"], "time": 1})
    words = pd.concat([numbers, pd.DataFrame({"sender": ["x"], "receiver": ["y"], "time": 1})])
    alone, among = (Study.from_tables(table, network="repeated") for table in (numbers, words))
    keys = [study.run("ingest").store.nodes("key").to_pylist() for study in (alone, among)]
    assert keys[0] == keys[1][:4] == [0, 1, 123456789012, 2]


def test_one_workbook_holds_events_and_nodes_and_a_row_of_totals_is_no_node(tmp_path):
    def save(*ids):
        with pd.ExcelWriter(path := tmp_path / "book.xlsx") as book:
            for sheet in ("Old", "Log"):
                pd.DataFrame({"sender": ["a"], "receiver": ["b"], "time": len(sheet) + (sheet == "Log")}).to_excel(
                    book, sheet_name=sheet, index=False
                )
            pd.DataFrame({"id": ids}).to_excel(book, sheet_name="Staff", index=False)
        return stored(path, nodes=path, sheet="Log", network="repeated")

    assert save("a", "b")["events"] == [("a", "b", 4)]
    with pytest.raises(InputError, match=r"'Total'.*row of totals"):
        save("a", "b", "Total")


def test_likely_mistakes_in_a_study_are_named():
    log = pd.DataFrame({"sender": list("aabb"), "receiver": list("bbaa"), "time": pd.date_range("2001", periods=4)})
    with pytest.raises(InputError, match=r'several times.*network = "repeated"'):
        stored(log)
    with pytest.raises(InputError, match=r"such as '.' to '.'; the nodes have ids such as 'A'"):
        Study.from_tables(log, nodes=pd.DataFrame({"id": ["A"]}), network="repeated").run()
    with pytest.raises(InputError, match="such as 2001-01-01"):
        Study.from_tables(log, network="repeated", start=2001).run()
    nodes = pd.DataFrame({"id": ["a", "b"], "classes": ["H04", "G06"]})
    with pytest.raises(InputError, match="Did you mean 'H04'"):
        Study.from_tables(log, nodes=nodes, network="repeated", classes=["G06", "H4"]).run()


def test_a_cut_off_gzip_is_refused(tmp_path):
    with pytest.raises(InputError, match="cut off"):
        events_of(tmp_path / "e.csv.gz", gzip.compress(text().encode())[:-12])


def test_nodes_may_be_saved_as_freely(tmp_path):
    content = 'Staff\n\nID;Size (m²);Team\'"; Classes\n007;1,5;x;A\nZoë;NA;;\n7;2;y;"B; A"\n'
    (tmp_path / "n.csv").write_bytes(content.encode("cp1252"))
    (tmp_path / "e.csv").write_text(text())
    nodes = stored(tmp_path / "e.csv", nodes=tmp_path / "n.csv", network="repeated")["nodes"]
    assert [(node["size_(m2)"], node["team'\""], node["classes"]) for node in nodes.values()] == [
        (1.5, "x", ["A"]),
        (2, "y", ["A", "B"]),
        (None, None, None),
    ]
