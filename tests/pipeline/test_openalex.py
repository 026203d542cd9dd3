"""A snapshot of OpenAlex's works."""

import gzip
import json

import pyarrow.parquet as pq
import pytest
from studies import call, contents, stored

from remscale import InputError, Study, synth

SITE = "https://openalex.org/"


def work(number, day, cited=(), field=17, **more):
    subject = {"id": f"{SITE}T1", "subfield": {"id": f"{SITE}subfields/{field}02"}, "score": 0.9}
    subject["field"] = {"id": f"{SITE}fields/{field}", "display_name": {17: "Computer Science"}.get(field, "Other")}
    usual = {"id": f"{SITE}W{number}", "publication_date": day, "type": "article", "topics": [subject], "title": "x"}
    return usual | {"referenced_works": [f"{SITE}W{own}" for own in cited]} | more


@pytest.fixture
def snapshot(tmp_path):
    author = {"author": {"id": f"{SITE}A7", "orcid": None}, "institutions": [{"id": f"{SITE}I1", "country_code": "NA"}]}
    folders = {
        "2024-01-01": [
            work(1, "2000-05-05", abstract_inverted_index={"be": [1, 5], 'to "x"': [0, 4], "or": [2], "not": [3]}),
            work(3, "2002-01-01", [1]),
            work(6, "2003-01-02", [1]),
            work(7, "2000-02-02"),
        ],
        "2024-06-01": [
            work(2, "2002-03-03", [8, 4285719527, 5, 99], authorships=[author, author]),
            work(3, "2002-01-01", [2, 1]),
            work(4, "2004-01-02", [1], is_retracted=True),
            work(5, "2001-01-02", [1], field=27),
            work(6, "2003-01-02", [1], field=27),
            work(9, "2003-01-02", [1], is_paratext=True),
        ],
    }
    for day, works in folders.items():
        path = tmp_path / "data" / "works" / f"updated_date={day}" / "part_000.gz"
        path.parent.mkdir(parents=True)
        path.write_bytes(gzip.compress("".join(json.dumps(own) + "\n" for own in works).encode()))
    merged = tmp_path / "data" / "merged_ids" / "works"
    merged.mkdir(parents=True)
    (merged / "a.csv.gz").write_bytes(
        gzip.compress(b"merge_date,id,merge_into_id\n2024-01-01,W8,W7\n2024-02-01,W7,W1\n")
    )
    return tmp_path


def test_works_are_filtered_updated_merged_and_accounted_for(snapshot):
    keys = {"format": "openalex", "where": {"field": "computer science"}, "terms": ["overlap(authors)"]}
    study = Study.from_tables(snapshot, **keys)
    store = study.run("ingest").store
    found = contents(store)
    assert [event[:2] for event in found["events"]] == [("W3", "W1"), ("W2", "W1")]
    assert found["set_aside"] == {
        "deleted_work": 1, "receiver_not_older": 1, "sender_withdrawn": 1, "superseded": 2, "unknown_receiver": 2,
    }  # fmt: skip
    assert store.manifest.nodes_set_aside == {
        "filtered": 2,
        "merged": 1,
        "paratext": 1,
        "superseded": 3,
        "withdrawn": 1,
    }
    assert [found["nodes"]["W2"][name] for name in ("classes", "authors", "country", "references")] == [
        ["1702"],
        "A7",
        "NA",
        3,
    ]
    texts = pq.read_table([store.snapshot.path(own.parts["texts"]) for own in store.manifest.sources[:2]])
    assert texts["text"].drop_null().to_pylist() == ['to "x" be or not to "x" be']
    assert ("W3", "W2") in [event[:2] for event in stored(snapshot, cite_same_year=True, **keys)["events"]]
    assert list(stored(snapshot / "data/works", format="openalex", years=[2001, 2002])["nodes"]) == ["W5", "W3", "W2"]


def test_a_filter_that_nothing_passes_and_a_damaged_line_are_refused(snapshot):
    for where, message in [({"field": 71}, "keeps 71 in 'field'"), ({"feild": 17}, "Did you mean 'field'")]:
        with pytest.raises(InputError, match=message):
            stored(snapshot, format="openalex", where=where)
    (snapshot / "data/works/more.jsonl").write_text(json.dumps(work(20, "2010-01-02")) + '\n{"id": \n')
    with pytest.raises(InputError, match=r"more\.jsonl cannot be read"):
        stored(snapshot, format="openalex")


@pytest.mark.slow
def test_the_same_world_gives_the_same_network_as_patents_and_as_works(tmp_path):
    def network(name, **keys):
        found = contents(Study.open(synth(tmp_path / name, 3000, **keys)).run("ingest").store)
        order = {node: place for place, node in enumerate(found["nodes"])}
        return [(order[s], order[r], t) for s, r, t in found["events"]], [
            n["text_key"] for n in found["nodes"].values()
        ]

    assert network("works", format="openalex") == network("patents")
    call("init", tmp_path / "works", "--out", tmp_path / "drafted.toml")
    assert Study.open(tmp_path / "drafted.toml").settings.data.format == "openalex"
