# ruff: noqa: E501
"""Code whose output changes has a new version, and a new version reaches existing studies.

``versions.json`` records what each version of each stage and reader makes of the small inputs below. After raising a
version in ``data_specs/versions.py``, run these tests with REMSCALE_RECORD=1. That records new versions only.
"""

import json
import logging
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
from studies import ROOT, contents, exported, messages

from benchmarks.weekly import grant_xml
from remscale import Study
from remscale.data_specs.versions import READER_VERSIONS, STAGE_VERSIONS
from remscale.features.vectors import embedding
from remscale.pipeline.readers.register import READERS

RECORDS = Path(__file__).with_name("versions.json")
TABLES = {
    "events.csv": '# log\nFrom;To;Time;Weight;Category\n7.0;"b, c";13/01/2020 10:00;1,5;NA\n8.0;NA;14/01/2020;2;x\n8.0;7;15/01/2020;2;\n',
    "nodes.csv": "id,time,text,classes,x,day,code\n7,2019-12-31,A  pump,B;A,1.1,2020-01-02,u\n8,,NA,,1.10,NA,\nb,,,,,,\nc,,,,,,\n",
    "pairs.csv": "sender,receiver,x,y\n7,8,true,a\n8,7,NA,b\n",
    "changes.csv": "id,time,x\n7,2020-01-14,3\n",
    "globals.csv": "time,x,y\n2020-01-14,3,a\n2020-01-15,,b\n",
    "teams.csv": "Event,Senders,Receivers,Time\np,a;b;a,,1\nq,b,p;x,2\nq,c,,2\n",
    "rows.csv": "x,x_2,g,g_2,time\n1,2,u,v,3\nNA,4.5,v,,1\n",
    "owners.csv": "patent_id,owner,claims\n5000001.0,a,3\n5000001,b,3\n9000000,NA,\n",
    "pv/g_patent.tsv": "patent_id\tpatent_type\tpatent_date\twithdrawn\n5000001\tutility\t1991-03-19\t0\n9000000\t\t7 Apr 2015\t\nD1\tdesign\t1074-01-00\t1\n",
    "pv/g_us_patent_citation.tsv": "patent_id\tcitation_patent_id\tcitation_category\n9000000\tUS5000001B2\tcited by other\n9000000\tDRE1\t\n",
    "pv/g_patent_abstract.tsv": 'patent_id\tpatent_abstract\n5000001\t"A 2"" pipe &amp; b"\n9000000\tNULL\n',
    "pv/g_ipc_at_issue.tsv": "patent_id\tsection\tipc_class\tsubclass\n5000001\tg\t6\tf\n9000000\tK\t06\tF\n",
    "pv/g_cpc_current.tsv": "patent_id\tcpc_group\n5000001\tY02E10/50\n",
    "pv/g_application.tsv": "patent_id\tfiling_date\n9000000\t2012-01-02\n5000001\t1074-01-00\n",
    "pv/g_us_application_citation.tsv": "patent_id\tcitation_document_number\tcitation_category\n9000000\t2013/123456\t\n9000000\tx\t\n",
    "pv/pg_granted_pgpubs_crosswalk.tsv": "pgpub_id\tpatent_id\tcurrent_patent_id_flag\n20130123456\t9000000\tTRUE\n",
    "pv/pg_published_application.tsv": "pgpub_id\tpublished_date\n20130123456\t2013-07-04\n",
    "pv/g_assignee_disambiguated.tsv": "patent_id\tassignee_sequence\tassignee_id\tassignee_type\n5000001\t0\ta\t2.0\n",
    "pv/g_inventor_disambiguated.tsv": "patent_id\tinventor_sequence\tinventor_id\tlocation_id\n5000001\t0\ta;b\tx\n",
    "pv/g_location_disambiguated.tsv": "location_id\tdisambig_state\tdisambig_country\tlatitude\tlongitude\nx\tkh\tNA\t-22.5\t17\n",
    "pv/g_wipo_technology.tsv": "patent_id\twipo_field_sequence\twipo_sector_title\twipo_field_title\n5000001\t0\tInstruments\tOptics\n",
    "oa/works/a.jsonl": '{"id": "W1", "publication_date": "2001-01-01", "referenced_works": ["W3"], "abstract_inverted_index": {"b": [1], "a": [0]}}\n',
    "oa/merged_ids/works/a.csv": "merge_date,id,merge_into_id\n2024-01-01,W3,W2\n",
    "fp/grant_grant.csv": 'patnum,pubdate,ipc,abstract\nre300015,19790522,g06f015//00,"a\nb"\n5000001,19910319,1402,\n',
    "fp/grant_cite.csv": "src,dst\n5000001,re30001\n5000001,2014\n",
    "fp/grant_ipc.csv": "patnum,ipc\n5000001,G06F017//00\n",
    "nber/apat63_99.txt": '"PATENT","GDATE","NCLASS"\n1,1096,2\n2,2000,\n',
    "nber/cite75_99.txt": '"CITING","CITED"\n2,1\n',
    "xml/ipg150407.xml": grant_xml(
        {"patent_id": "9000000", "patent_date": "2015-04-07"},
        [{"citation_patent_id": number, "citation_category": "cited by examiner"} for number in ("1", "2014/0123456")],
        [],
        "TEXT",
        "x",
    ).replace("TEXT", "5&deg;C"),
}  # fmt: skip
STUDIES = {
    "events.csv": {
        "network": "repeated",
        "columns": {"sender": "From", "receiver": "To"},
        "spelling": {"pairs": {"columns": {"sender": "sender", "receiver": "receiver"}}},
        "recipient_separator": ",",
        "date_format": "%d/%m/%Y",
        **{name: f"{name}.csv" for name in ("nodes", "pairs", "changes", "globals")},
    },
    "teams.csv": {"network": "hyper", "citing": True},
    "rows.csv": {"format": "case-control"},
    "pv": {"format": "patentsview", "nodes": "owners.csv", "categories": ["applicant"]},
    "pv/": {
        "format": "patentsview",
        "class_scheme": "cpc",
        "clock": "filing",
        "terms": ["same_assignee", "shared_inventor", "same_state", "same(field)"],
    },
    "oa": {"format": "openalex", "cite_same_year": True, "terms": ["overlap(authors)"]},
    "fp": {"format": "fastpat", "types": ["utility", "reissue"]},
    "nber": {"format": "nber"},
    "xml": {"format": "uspto-xml", "categories": ["examiner"]},
}


def split(output):
    """Take the floats out of an output, so that they can be compared with a tolerance."""
    floats = []
    shape = json.loads(
        json.dumps(output, default=np.ndarray.tolist), parse_float=lambda x: floats.append(float(x)) or 0
    )
    return json.dumps(shape, sort_keys=True), floats


def assert_as_recorded(name, version, output, tolerance=1e-9):
    key = f"{name} {version}"
    records = json.loads(RECORDS.read_text())
    if os.environ.get("REMSCALE_RECORD") and key not in records:
        records = {k: v for k, v in records.items() if k.rpartition(" ")[0] != name}
        records[key] = json.loads(json.dumps(output, default=np.ndarray.tolist))
        RECORDS.write_text("{\n" + ",\n".join(f'"{k}": {json.dumps(v)}' for k, v in sorted(records.items())) + "\n}\n")
    assert key in records, f"{key} has no record. Run with REMSCALE_RECORD=1."
    (shape, floats), (expected, numbers) = split(output), split(records[key])
    advice = f"The output of {name} has changed. Raise its version."
    assert shape == expected, advice
    np.testing.assert_allclose(floats, numbers, rtol=tolerance, atol=tolerance, err_msg=advice)


def test_each_reader_and_ingest_give_what_their_versions_gave(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in TABLES.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    staged, stores = {}, {}
    for source, keys in STUDIES.items():
        study = Study.from_tables(source, **keys)
        store = study.run("ingest", accept_losses=True).store
        stores[source] = contents(store) if store.partitions else pq.read_table(store.paths("rows")).to_pydict()
        for record in store.manifest.sources:
            tables = {name: pq.read_table(store.snapshot.path(part)) for name, part in record.parts.items()}
            rows = {name: sorted(map(str, table.to_pylist())) for name, table in tables.items()}
            staged.setdefault(record.reader, rows | {"notes": record.notes, "faults": record.faults})
    assert staged.keys() == READERS.keys() == READER_VERSIONS.keys() - {"vectors"}
    for reader, output in staged.items():
        assert_as_recorded(reader, READER_VERSIONS[reader], output)
    assert_as_recorded("ingest of hyperevents", STAGE_VERSIONS["ingest"], stores.pop("teams.csv"))
    assert_as_recorded("ingest", STAGE_VERSIONS["ingest"], stores)


NODES = pd.DataFrame({"id": range(1, 13), "team": ["a", "b", None] * 4, "classes": ["A", "A;B", "C"] * 4, "time": -1})
VECTORS = pd.DataFrame({"id": range(1, 13), "a": np.arange(12) - 3.5, "b": np.arange(12) % 5})
TERMS = ["log1p(reciprocity(window=50))", "receiver_indegree(half_life=20)", "receiver.team", "text_similarity"]


def study_of(**keys):
    return Study.from_tables(
        messages(), **{"network": "repeated", "nodes": NODES, "vectors": VECTORS, "terms": TERMS} | keys
    )


def test_each_later_stage_gives_what_its_version_gave(tiny_model):
    from stream_twin import COUNTING, OTHERS

    vectors = (study := study_of(kind="linear")).run("embed").vectors
    assert_as_recorded("vectors", READER_VERSIONS["vectors"], vectors.raw(np.arange(12)))
    texts = study_of(
        vectors=None, nodes=NODES.assign(text=["piston valve", "gene"] * 6), embedding={"model": str(tiny_model)}
    )
    # The tolerance is that of bfloat16.
    assert_as_recorded("embed", STAGE_VERSIONS["embed"], texts.run("embed").vectors.raw(np.arange(2))[:, :4], 0.02)

    terms = [*COUNTING, *(term for term in OTHERS if not re.search("size|tags|pair[.]", term)), *TERMS[:2], TERMS[3]]
    rows = exported(study_of(terms=terms, controls=3, counter_match="partners")).select_dtypes(float)
    weighted = rows.mul(np.arange(len(rows)) % 7, axis=0).sum()
    drawn = exported(study_of(kind="linear", controls=2, candidates=8)).select_dtypes(float).mean()
    assert_as_recorded("features", STAGE_VERSIONS["features"], [weighted.to_dict(), drawn.to_dict()], 1e-6)

    probe = {TERMS[0]: [0, 1, 1], TERMS[1]: [1, 2, 4], TERMS[2]: ["a", "b", "a"], TERMS[3]: [0, 0.5, 1], "time": 99}
    fits = {kind: study_of(kind=kind).fit() for kind in ("linear", "cox", "aalen", "spline", "dream")}
    output = {kind: [fit.score(probe), fit.coefficients().se.to_numpy(float)] for kind, fit in fits.items()}
    # Processors round differently, and a smooth fit's stopping rule magnifies that.
    assert_as_recorded("fit", STAGE_VERSIONS["fit"], output, 0.005)
    assert_as_recorded("evaluate", STAGE_VERSIONS["evaluate"], study.evaluate(), 1e-4)
    page = study.report().read_text().split('<h2 id="repeat">')[0]
    words = re.sub(r'src="[^"]*"|-?[\d.,]+(e-?\d+)?', "", page[page.index("<nav>") :])
    assert_as_recorded("report", STAGE_VERSIONS["report"], words)


def test_a_raised_version_redoes_that_work_in_an_existing_study(tmp_path, tiny_model, monkeypatch, caplog):
    nodes = NODES.assign(text=["piston valve", "gene", "lens"] * 4)
    study = study_of(kind="linear", vectors=None, nodes=nodes, embedding={"model": str(tiny_model)}, out=tmp_path)
    study.workspace.title = None
    study.run()
    monkeypatch.setattr(embedding, "encode", None)
    caplog.set_level(logging.INFO, "remscale")
    for versions, name, stage, parts in [
        (READER_VERSIONS, "events", "ingest", "store/parts/source-*"),
        (STAGE_VERSIONS, "ingest", "ingest", None),
        (STAGE_VERSIONS, "embed", "embed", None),
        (STAGE_VERSIONS, "features", "features", "shards/parts/shard-*"),
        (STAGE_VERSIONS, "fit", "fit", "model/parts/fit-*"),
    ]:
        before = set(tmp_path.glob(parts)) if parts else None
        monkeypatch.setitem(versions, name, 99)
        caplog.clear()
        study.summary()
        assert f"{stage}: running, as the version of this stage changed" in caplog.text
        assert parts is None or set(tmp_path.glob(parts)) - before


def test_a_kernel_is_compiled_again_when_any_file_of_the_package_changes(tmp_path):
    package = shutil.copytree(ROOT / "remscale", tmp_path / "remscale")
    for layer in ("data_specs", "pipeline"):
        shutil.copytree(ROOT / layer, package / layer, ignore=shutil.ignore_patterns("__pycache__"))
    (package / "own.py").write_text(
        "from remscale.constant import K, Pair\nfrom remscale.pipeline.runtime.compiled import kernel\n"
        "@kernel\ndef f(pair):\n    return K\n"
    )
    script = "from remscale.own import Pair, f; print(f(Pair(0)), len(f.stats.cache_hits))"

    def run(constant):
        # The class of an argument is renamed too, so that the earlier index cannot even be read.
        tuple_class = f"from typing import NamedTuple\nclass Pair{constant}(NamedTuple):\n    x: int\n"
        (package / "constant.py").write_text(f"{tuple_class}K, Pair = {constant}, Pair{constant}")
        return subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True).stdout

    assert [run(1), run(1), run(22)] == ["1 0\n", "1 1\n", "22 0\n"]
