"""Every key acts or is refused."""

import pandas as pd
import pytest
from studies import messages

import remscale
from remscale import InputError, Study

LOG = messages(60)
WIDE = pd.DataFrame({"x": [1, 2, 3], "x_2": [2, 1, 0]})


@pytest.mark.parametrize(
    ("kind", "key", "value"),
    [
        ("linear", "ridge", 0.1),
        ("linear", "device", "cuda"),
        ("spline", "architecture", "large"),
        ("spline", "replicates", 50),
        ("dream", "bandwidth", 3),
        ("cox", "bands", "bootstrap"),
        ("cox", "dropout", 0.1),
        ("aalen", "counter_match", "partners"),
        ("cox", "class_level", "subclass"),
        ("cox", "control_suffix", "_b"),
        ("cox", "cite_same_time", True),
        ("cox", "time_zone", "Europe/Paris"),
        ("cox", "date_format", "%d/%m/%Y"),
        ("cox", "sheet", "Log"),
        ("cox", "separator", ";"),
        ("cox", "categorical", ["team"]),
        ("cox", "columns", {"exit": "left"}),
        ("cox", "spelling", {"nodes": {"decimal": ","}}),
        ("cox", "prompt", "query: "),
        ("dream", "lasso", 0.1),
    ],
)
def test_a_key_that_would_do_nothing_for_a_table_is_refused(kind, key, value):
    with pytest.raises(InputError, match=f"{key}.* would do nothing, since"):
        remscale.fit(LOG, ["any(inertia)"], kind=kind, network="repeated", **{key: value})


@pytest.mark.parametrize("keys", [{"controls": 3}, {"nodes": WIDE}, {"network": "repeated"}, {"split": 3}])
def test_a_key_that_would_do_nothing_for_prepared_rows_is_refused(keys):
    with pytest.raises(InputError, match=f"{next(iter(keys))} would do nothing"):
        remscale.fit(WIDE, format="case-control", **keys)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"columns": {"cluster": "assignee_id"}}, "columns.cluster would do nothing"),
        ({"columns": {"time": "nonsense"}}, "columns.time would do nothing"),
        ({"header": ["a", "b"]}, "header would do nothing"),
        ({"time_zone": "Asia/Tokyo"}, "time_zone would do nothing"),
        ({"infer_entry": True}, "infer_entry would do nothing"),
        ({"nodes": pd.DataFrame({"id": [1], "time": [5]})}, "column 'time' would be ignored"),
        ({"nodes": pd.DataFrame({"id": [1], "classes": ["G06"]})}, "column 'classes' would be ignored"),
        ({"pairs": pd.DataFrame({"sender": [2], "receiver": [1], "time": [9], "x": [1]})}, "has dates as times"),
        ({"categories": ["examiner"]}, "no column citation_category"),
    ],
)
def test_a_key_or_a_column_that_would_do_nothing_for_patents_is_refused(tmp_path, keys, message):
    (tmp_path / "g_patent.tsv").write_text("patent_id\tpatent_date\n1\t1990-01-02\n2\t1991-01-01\n")
    (tmp_path / "g_us_patent_citation.tsv").write_text("patent_id\tcitation_patent_id\n2\t1\n")
    with pytest.raises(InputError, match=message):
        Study.from_tables(tmp_path, format="patentsview", **keys).run("ingest")


def test_a_kind_of_model_is_no_embedding_model(tmp_path):
    with pytest.raises(InputError, match='kind="cox"'):
        remscale.fit(LOG, network="repeated", model="cox")
    with pytest.raises(InputError, match="ridge would do nothing"):
        remscale.fit_shards(tmp_path, kind="linear", ridge=1.0)


@pytest.mark.parametrize("kind", ["linear", "cox"])
@pytest.mark.parametrize(
    ("terms", "message"),
    [
        (["inertia", "inertia"], "listed twice"),
        (["inertia:time", "time : inertia"], "listed twice"),
        (["inertia", "time"], "constant within every risk set"),
        (["log1p(" * 2000 + "inertia" + ")" * 2000], "longer than the limit"),
    ],
)
def test_terms_that_no_model_can_take_are_refused(kind, terms, message):
    with pytest.raises(InputError, match=message):
        remscale.fit(LOG, terms, kind=kind, network="repeated")


def test_aalens_bandwidth_takes_a_unit():
    keys = {"kind": "aalen", "network": "repeated", "time_unit": "minutes"}
    assert remscale.fit(LOG, ["inertia"], bandwidth="0.5h", **keys).summary()["bandwidth"] == 30
