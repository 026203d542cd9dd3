"""The same patents give the same store from every format, and each kind of dirt is met."""

import zipfile

import pandas as pd
import pytest
from studies import REAL, contents, exported, needs_real_data, stored

from benchmarks.weekly import grant_xml, write_week
from remscale import InputError, Study
from remscale.features.synth.release import Release
from remscale.features.synth.world import N_WEEKS, WITHDRAWN, draw_world

PATENTS = '"patent_id"\t"patent_type"\t"patent_date"\t"withdrawn"\n'
CITATIONS = '"patent_id"\t"citation_patent_id"\t"citation_date"\t"citation_category"\n'


@pytest.fixture(scope="module")
def release():
    world = draw_world(1500, 1)
    world.status[world.status == WITHDRAWN] = 0
    return Release(world)


@pytest.fixture(scope="module")
def snapshot(release, tmp_path_factory):
    folder = tmp_path_factory.mktemp("snapshot")
    release.write_tables(folder)
    tables = {path.stem: pd.read_csv(path, sep="\t", dtype=str, keep_default_na=False) for path in folder.glob("*.tsv")}
    return tables, stored(folder, format="patentsview", class_level="group")


def tsv(rows):
    return "".join("\t".join(f'"{cell}"' for cell in row) + "\n" for row in rows)


def tiny(folder, cited, patents=(), **keys):
    rows = [("5000001", "utility", "1991-03-19", 0), ("9000000", "utility", "2015-04-07", ""), *patents]
    (folder / "g_patent.tsv").write_text(PATENTS + tsv(rows))
    (folder / "g_us_patent_citation.tsv").write_text(CITATIONS + tsv(("9000000", c, "0000-00-00", "") for c in cited))
    return stored(folder, format="patentsview", **keys)


def test_zipped_tables_give_the_same_store(release, snapshot, tmp_path):
    release.write_tables(tmp_path, zipped=True)
    assert not list(tmp_path.glob("*.tsv"))
    assert stored(tmp_path, format="patentsview", class_level="group") == snapshot[1]


@pytest.mark.parametrize("spelling", ["%m/%d/%Y", "%d.%m.%Y", "%m/%d/%y", "%d %b %Y"])
def test_grant_dates_that_a_spreadsheet_respelt_give_the_same_store(release, snapshot, tmp_path, spelling):
    release.write_tables(tmp_path)
    patents = snapshot[0]["g_patent"]
    patents = patents.assign(patent_date=pd.to_datetime(patents["patent_date"]).dt.strftime(spelling))
    patents.to_csv(tmp_path / "g_patent.tsv", sep="\t", index=False)
    assert stored(tmp_path, format="patentsview", class_level="group") == snapshot[1]


def test_ambiguous_grant_dates_follow_the_stated_format(tmp_path):
    (tmp_path / "g_patent.tsv").write_text(PATENTS + tsv([(1, "utility", "03/04/1991", 0), (2, "", "04/07/2015", 0)]))
    (tmp_path / "g_us_patent_citation.tsv").write_text(CITATIONS + tsv([(2, 1, "", "")]))

    def first_grant(**keys):
        study = Study.from_tables(tmp_path, format="patentsview", out=tmp_path / "kept.out", **keys)
        return str(pd.Timestamp(study.run("ingest").store.nodes("time")[0].as_py(), unit="D").date())

    with pytest.raises(InputError, match=r"g_patent\.tsv.*date_format"):
        first_grant()
    assert first_grant(date_format="%d/%m/%Y") == "1991-04-03"
    assert first_grant(date_format="%m/%d/%Y") == "1991-03-04"


def test_legacy_unquoted_tables_give_the_same_store(snapshot, tmp_path):
    tables, expected = snapshot
    patents = tables["g_patent"].merge(tables["g_patent_abstract"]).assign(patent_title='"lone quote')
    legacy = {
        "patent": patents.rename(columns=lambda name: name.removeprefix("patent_")),
        "uspatentcitation": tables["g_us_patent_citation"]
        .rename(columns={"citation_patent_id": "citation_id"})
        .iloc[::-1, ::-1],
        "ipcr": tables["g_ipc_at_issue"],
    }
    for name, table in legacy.items():
        lines = ["\t".join(row) + "\r\n"[i % 2 :] for i, row in enumerate([table.columns, *table.values])]
        (tmp_path / f"{name}.tsv").write_bytes("".join(lines).encode())
    assert stored(tmp_path, format="patentsview", class_level="group") == expected


def test_weekly_xml_gives_the_same_store(release, snapshot, tmp_path):
    weeks = filter(None, (write_week(release, week, tmp_path / "zips") for week in range(N_WEEKS)))
    (tmp_path / "all.xml").write_bytes(
        b"".join(zipfile.ZipFile(path).read(f"{path.stem}.xml").strip() for path in weeks)
    )
    assert stored(tmp_path / "all.xml", format="uspto-xml", class_level="group") == snapshot[1]


def test_fastpat_gives_the_same_store(snapshot, tmp_path):
    tables, expected = snapshot
    grants = tables["g_patent"].merge(tables["g_patent_abstract"])
    grants = pd.DataFrame({
        "patnum": grants.patent_id.str.lower(),
        "pubdate": grants.patent_date.str.replace("-", ""),
        "abstract": grants.patent_abstract.str.replace(". ", ".\n"),
    })  # fmt: skip
    pd.concat([grants, grants.tail(3)]).to_csv(tmp_path / "grant_grant.csv", index=False)
    cites, ipc = tables["g_us_patent_citation"], tables["g_ipc_at_issue"]
    pairs = [
        *zip(
            cites.patent_id.str.lower(),
            cites.citation_patent_id.str.replace("^D(?=.*\\d{3}$)", "d", regex=True),
            strict=True,
        )
    ]
    pairs += [(pairs[-1][0], "2014"), (pairs[-1][0], "20170123")]
    pd.DataFrame(pairs, columns=["src", "dst"]).to_csv(tmp_path / "grant_cite.csv", index=False)
    codes = (ipc.section + ipc.ipc_class.str.zfill(2) + ipc.subclass + ipc.main_group.str.zfill(3) + "//00").str.lower()
    pd.DataFrame({"patnum": ipc.patent_id, "ipc": codes}).to_csv(tmp_path / "grant_ipc.csv", index=False)
    found = stored(tmp_path, format="fastpat", class_level="group")
    assert found["set_aside"].pop("published_application") == 2
    assert found == expected


def test_nber_gives_the_same_events(snapshot, tmp_path):
    tables, expected = snapshot
    grants = tables["g_patent"].query("patent_type == 'utility'")
    days = (pd.to_datetime(grants.patent_date) - pd.Timestamp("1960-01-01")).dt.days
    (tmp_path / "apat63_99.txt").write_text(
        '"PATENT","GDATE","NCLASS"\n' + "".join(f"{p},{d},2\n" for p, d in zip(grants.patent_id, days, strict=True))
    )
    cites = tables["g_us_patent_citation"]
    (tmp_path / "cite75_99.txt").write_text(
        '"CITING","CITED"\n' + "".join(cites.patent_id + "," + cites.citation_patent_id + "\n")
    )
    found = stored(tmp_path, format="nber")
    assert found["events"] == expected["events"]
    assert {node["classes"][0] for node in found["nodes"].values()} == {"2"}


@pytest.mark.parametrize(
    ("own", "kind", "spellings"),
    [
        (
            "7000001",
            "utility",
            [
                "07000001",
                "US 7,000,001 B2",
                "US7000001B2",
                "US-7000001-B2",
                "7000001 B1",
                "7000001.0",
                " 7000001",
                "007000001",
            ],
        ),
        ("D400001", "design", ["D0400001", "Des. 400,001", "USD400001S1", "D. 400001", "d400001"]),
        ("PP9001", "plant", ["PP009001", "Plant 9,001", "Plt9001"]),
        ("RE30001", "reissue", ["RE030001", "Re30001", "Re. 30,001"]),
        ("H1001", "statutory invention registration", ["H0001001", "H1,001"]),
        ("T900001", "defensive publication", ["T900,001"]),
    ],
)
def test_every_spelling_of_a_number_is_one_patent(tmp_path, own, kind, spellings):
    found = tiny(tmp_path, spellings, [(own, kind, "2000-01-04", 0)], types=["utility", kind])
    assert [event[1] for event in found["events"]] == [own]
    assert found["set_aside"].get("duplicate", 0) == len(spellings) - 1


def test_bad_citations_are_set_aside_by_reason(tmp_path):
    others = [
        ("D1", "design", "2000-01-04", 0),
        ("6000000", "utility", "2000-01-04", 1),
        ("10000000", "utility", "2018-06-19", 0),
        ("6000001", "utility", "1074-01-00", 0),
    ]
    cited = [
        "5000001",
        "5000001",
        "5000001A",
        "DRE5000001",
        "",
        "NULL",
        "\\N",
        "1963218",
        "X1001",
        "9000000",
        "10000000",
        "D1",
        "6000000",
        "6000001",
    ]
    found = tiny(tmp_path, cited, others)
    assert found["events"] == [("9000000", "5000001", 16532)]
    assert found["set_aside"] == {
        "duplicate": 1, "malformed_id": 2, "missing_id": 3, "unknown_receiver": 2, "self_citation": 1,
        "receiver_not_older": 1, "receiver_of_other_type": 1, "receiver_withdrawn": 1, "receiver_without_entry_time": 1,
    }  # fmt: skip
    assert found["nodes"]["9000000"]["references"] == 10
    assert len(tiny(tmp_path, cited, others, withdrawn=True)["events"]) == 2


@pytest.mark.parametrize(
    ("level", "expected"),
    [("section", ["A", "G"]), ("class", ["A61", "G06"]), ("group", ["A61K31", "G06F15"])],
)
def test_only_valid_classes_are_kept(tmp_path, level, expected):
    rows = [
        ("g", "6", "f", "015"),
        ("G", "06", "F", "15"),
        ("A", "61", "K", "31"),
        ("K", "06", "F", "1"),
        ("D", "14", "02", ""),
        ("1", "40", "2", ""),
        ("NULL", "", "", ""),
        ("Y", "02", "E", "10"),
    ]
    (tmp_path / "g_ipc_at_issue.tsv").write_text(
        tsv(
            [
                ("patent_id", "section", "ipc_class", "subclass", "main_group"),
                *(("5000001", *row) for row in rows),
            ]
        )
    )
    (tmp_path / "g_cpc_current.tsv").write_text(tsv([("patent_id", "cpc_group"), ("5000001", "Y02E10/50")]))
    nodes = tiny(tmp_path, ["5000001"], class_level=level)["nodes"]
    assert (nodes["5000001"]["classes"], nodes["9000000"]["classes"]) == (expected, None)
    assert tiny(tmp_path, ["5000001"], class_scheme="cpc")["nodes"]["5000001"]["classes"] == ["Y02"]


def test_abstracts_are_the_same_whatever_their_dirt(tmp_path):
    def keys(first, second):
        (tmp_path / "g_patent_abstract.tsv").write_text(
            tsv([("patent_id", "patent_abstract"), ("5000001", first), ("9000000", second)])
        )
        return [node["text_key"] for node in tiny(tmp_path, ["5000001"])["nodes"].values()]

    clean, dirty = keys('A #2"" pipe & b \\', "A\t#2&quot;\npipe\0&amp; b \\")
    assert clean == dirty is not None
    assert keys("NULL", "") == [None, None]


def test_fastpat_check_digits_are_removed(tmp_path):
    (tmp_path / "grant_grant.csv").write_text("patnum,pubdate\nre300015,19790522\n5000001,19910319\n")
    (tmp_path / "grant_cite.csv").write_text("src,dst\n5000001,re30001\n5000001,d. 4000\n")
    found = stored(tmp_path, format="fastpat", types=["utility", "reissue"])
    assert ([event[1] for event in found["events"]], found["set_aside"]) == (
        ["RE30001"],
        {"unknown_receiver": 1},
    )


def test_xml_skips_other_documents_and_never_loads_an_entity(tmp_path):
    (tmp_path / "secret.txt").write_text("secret")
    cited = [{"citation_patent_id": n, "citation_category": ""} for n in ("5000001", "2014/0123456", "20140123456")]
    old = grant_xml({"patent_id": "5000001", "patent_date": "1991-03-19"}, [], [], "A b")
    new = grant_xml({"patent_id": "9000000", "patent_date": "2015-04-07"}, cited, [], "A TEXT")
    new = new.replace("[ ]", f'[<!ENTITY x SYSTEM "{tmp_path}/secret.txt">]')
    sequence = '<?xml version="1.0"?><sequence-cwu>ACGT</sequence-cwu>'

    def read(inner):
        (tmp_path / "ipg150407.xml").write_text(old + sequence + new.replace("TEXT", inner))
        return stored(tmp_path / "ipg150407.xml", format="uspto-xml")

    found = read("<i>b</i>")
    assert (len(found["events"]), found["set_aside"]) == (1, {"duplicate": 1, "publication_not_granted": 1})
    assert found["nodes"]["5000001"]["text_key"] == found["nodes"]["9000000"]["text_key"]
    assert read("&x;")["nodes"]["9000000"]["text_key"] != read("secret")["nodes"]["9000000"]["text_key"]
    (tmp_path / "ipg150407.xml").write_text(old + new[:-30])
    with pytest.raises(InputError, match=r"ipg150407.xml: document 2 .* cut off"):
        stored(tmp_path / "ipg150407.xml", format="uspto-xml")


@pytest.mark.parametrize(
    ("tail", "message"),
    [(b'"9000000"\t"50', "line 3: a quote is not closed"), (b'"9000000"\t"\xff"\t""\t""\n', "line 3 is not in utf-8")],
)
def test_a_damaged_table_is_refused(tmp_path, tail, message):
    tiny(tmp_path, ["5000001"])
    with (tmp_path / "g_us_patent_citation.tsv").open("ab") as file:
        file.write(tail)
    with pytest.raises(InputError, match=f"g_us_patent_citation.tsv: {message}"):
        stored(tmp_path, format="patentsview")


def test_filters_restrict_the_modelled_events_and_not_the_history(release, snapshot, tmp_path):
    release.write_tables(tmp_path)
    keys = {"format": "patentsview", "terms": ["receiver_indegree"]}
    cases = exported(Study.from_tables(tmp_path, **keys)).query("case == 1").set_index(["sender", "receiver"])
    cites = snapshot[0]["g_us_patent_citation"].query("citation_category == 'cited by examiner'")
    by_examiner = set(zip(cites.patent_id, cites.citation_patent_id.str.lstrip("0"), strict=True))
    field = {name for name, node in snapshot[1]["nodes"].items() if any(c[0] == "G" for c in node["classes"])}
    wanted = {
        "categories": (["examiner"], set(cases.index) & by_examiner),
        "classes": (["G"], {pair for pair in cases.index if set(pair) <= field}),
        "start": ("2010-01-01", set(cases.query("time >= 14610").index)),
    }
    for key, (value, pairs) in wanted.items():
        found = (
            exported(Study.from_tables(tmp_path, **keys, **{key: value}))
            .query("case == 1")
            .set_index(["sender", "receiver"])
        )
        assert set(found.index) == pairs
        assert found.receiver_indegree.equals(cases.receiver_indegree[found.index])


def test_a_table_of_assignees_measures_self_citation(tmp_path):
    tiny(tmp_path, ["5000001", "5000002"], [("5000002", "utility", "1991-03-19", 0)])
    owners = pd.DataFrame({"patent_id": ["09000000", "9000000", "5000001", "5000002"], "assignee": [1, 2, 2, 3]})
    study = Study.from_tables(tmp_path, format="patentsview", nodes=owners, terms=["overlap(assignee)"])
    assert exported(study).query("case == 1")["overlap(assignee)"].tolist() == [1, 0]
    assert contents(study.run("ingest").store)["nodes"]["9000000"]["assignee"] == "1;2"


@needs_real_data
def test_real_grants_of_every_version_are_read():
    nodes = stored(REAL / "uspto-xml", format="uspto-xml", class_level="group")["nodes"]
    assert len(nodes) == 66
    assert all(node["classes"] and node["text_key"] for node in nodes.values())
    assert nodes["10000000"]["classes"] == ["G01S13", "G01S7"]


@needs_real_data
def test_real_legacy_tables_are_read(tmp_path):
    for name in ("patent.tsv", "uspatentcitation.tsv"):
        (tmp_path / name).symlink_to(REAL / "patentsview" / name)
    found = stored(tmp_path, format="patentsview")
    assert (len(found["nodes"]), found["set_aside"]) == (9, {"unknown_sender": 9})
