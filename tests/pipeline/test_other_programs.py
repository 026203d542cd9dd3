"""Tables as other programs write them give the clean answer, or a refusal that names the cause."""

import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from studies import exported, messages, stored

from remscale import InputError, Study

LOG = messages(90, 8)
DAYS = pd.Timestamp("2020-01-01") + pd.to_timedelta(LOG.time // 4, "D")


def ingested(tmp_path, table, sep=",", decimal=".", **keys):
    table.to_csv(path := tmp_path / "e.csv", index=False, sep=sep, decimal=decimal)
    return stored(path, network="repeated", **keys)


def receivers(tmp_path, cells, **keys):
    found = ingested(tmp_path, pd.DataFrame({"sender": "s", "receiver": cells, "time": range(len(cells))}), **keys)
    return sorted(event[1] for event in found["events"])


@pytest.mark.parametrize("spelling", ["%Y%m%d.0", "%Y%m%d 000000", "%Y%m%d000000.000"])
def test_compact_dates_stay_dates(tmp_path, spelling):
    assert ingested(tmp_path, LOG.assign(time=DAYS.dt.strftime(spelling))) == ingested(tmp_path, LOG.assign(time=DAYS))


def test_compact_dates_stay_dates_in_a_frame_with_a_blank():
    times = DAYS.dt.strftime("%Y%m%d").astype(float).mask(LOG.time == 5)
    assert stored(LOG.assign(time=times), network="repeated")["events"][0][2] == 18262


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"time": DAYS.dt.strftime("%Y%m%d").mask(LOG.time == 5, "20200230")}, "row 7: '20200230'.*no date"),
        ({"time": DAYS.dt.strftime("%y-%m-%d")}, "year first or last"),
        ({"time": LOG.time % 4 * 6, "date": DAYS}, "time of day"),
        ({"receiver": LOG.receiver.astype(str).mask(LOG.time == 5, ".")}, "missing id"),
        ({"sender": LOG.sender.astype(str).mask(LOG.time == 5, "#REF!"), "receiver": "x"}, "missing id"),
        ({"sender": LOG.sender.astype(str).mask(LOG.time == 5, "1;2")}, "several senders"),
        ({"sender": LOG.sender.astype(str).mask(LOG.time == 5, "1,000")}, "several senders"),
    ],
)
def test_what_is_doubtful_is_refused(tmp_path, columns, message):
    with pytest.raises(InputError, match=message):
        ingested(tmp_path, LOG.assign(**columns)[["time", "receiver", "sender", *columns.keys() & {"date"}]])


def test_two_digit_years_are_read_where_they_are_plain_or_stated(tmp_path):
    clean = ingested(tmp_path, LOG.assign(time=DAYS))
    assert ingested(tmp_path, LOG.assign(time=DAYS.dt.strftime("%d-%m-%y"))) == clean
    assert ingested(tmp_path, LOG.assign(time=DAYS.dt.strftime("%y-%m-%d")), date_format="%y-%m-%d") == clean


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["{ann,bob}", "{ann}"], "ann ann bob"),
        (["[ann, bob]", "[]"], "ann bob"),
        (["(1, 2)", "(3,)"], "1 2 3"),
        (["[np.int64(1), np.int64(2)]"], "1 2"),
        (["[3.0, 4.0]", "[3. 5.]"], "3 3 4 5"),
        (["['ann', nan]", 'c("bob", NA)'], "ann bob"),
        (["1|2", "1"], "1 1 2"),
        (["a@x.org b@x.org"], "a@x.org b@x.org"),
        (["ann, bob", "ann", "bob"], "ann ann bob bob"),
        (
            ['"Doe, \\"J\\" y" <a@x.org>, b@x.org (B)', "'a@x.org'", "undisclosed-recipients:"],
            "a@x.org a@x.org b@x.org",
        ),
    ],
)
def test_a_list_is_refused_until_the_advice_is_taken(tmp_path, cells, expected):
    with pytest.raises(InputError, match="several receivers") as refusal:
        receivers(tmp_path, cells)
    separator = re.search('recipient_separator = "(.)"', str(refusal.value))[1]
    assert receivers(tmp_path, cells, recipient_separator=separator) == expected.split()


@pytest.mark.parametrize("cells", [["[deleted]", "ann"], ["Doe, Jane", "Roe, Jo"], ["{3F25-AB}", "{1A00-CD}"]])
def test_ids_with_brackets_or_commas_are_no_lists(tmp_path, cells):
    assert receivers(tmp_path, cells) == sorted(cells)


@pytest.mark.parametrize(
    ("cell", "separator", "message"),
    [("Doe, J <a@x.org>, b@x.org", ",", "cut in two"), ("a@x.org, b@x.org", ";", "does not separate")],
)
def test_addresses_that_the_separator_would_cut_wrongly_are_refused(tmp_path, cell, separator, message):
    with pytest.raises(InputError, match=message):
        receivers(tmp_path, [cell], recipient_separator=separator)


def test_whole_numbers_are_one_id_however_they_were_saved(tmp_path):
    floats = LOG.astype({"sender": float, "receiver": float})
    assert ingested(tmp_path, floats, ";", ",") == ingested(tmp_path, LOG)
    assert receivers(tmp_path, ["7.0", "8.0", "7.0", "all"]) == ["7", "7", "8", "all"]
    assert receivers(tmp_path, ['="7"', "7\u200b", "7"], quote='"') == ["7"] * 3
    assert receivers(tmp_path, ["7.0", "-99.0"], missing=["-99"]) == ["7"]


def test_overlapping_exports_are_refused_and_interleaved_files_are_not(tmp_path):
    LOG[:60].to_csv(tmp_path / "a.csv", index=False)
    LOG[40:].to_csv(tmp_path / "b.csv", index=False)
    with pytest.raises(InputError, match=r"a\.csv and .*b\.csv overlap"):
        stored(tmp_path, network="repeated")
    LOG[::2].to_csv(tmp_path / "a.csv", index=False)
    LOG[1::2].to_csv(tmp_path / "b.csv", index=False)
    assert stored(tmp_path, network="repeated") == stored(LOG, network="repeated")


NODES = pd.DataFrame({"id": range(1, 9), "age": range(21, 29)})


def nodes_of(nodes, events=LOG, **keys):
    return stored(events, nodes=nodes, network="repeated", **keys)["nodes"]


def test_the_columns_of_nodes_keep_their_meaning():
    assert nodes_of(NODES.set_index("id")) == nodes_of(NODES)
    assert nodes_of(NODES, LOG.assign(time=LOG.time + 1900), date_format="%Y")["1"]["age"] == 21
    assert stored(LOG, nodes=NODES.assign(time=0, entry=30), network="repeated")["set_aside"] == {
        "sender_not_present": 30
    }
    tags = pl.Series("tags", [["a", "b"]] * 8, pl.List(pl.Categorical))
    assert nodes_of(pl.DataFrame({"id": range(1, 9)}).with_columns(tags))["1"]["tags"] == "a;b"
    assert nodes_of(NODES.assign(band=["[0,10]", "(10,20]"] * 4))["1"]["band"] == "[0,10]"
    with pytest.raises(InputError, match="table of nodes"):
        nodes_of(NODES.astype({"age": "Sparse[int]"}))


@pytest.mark.parametrize("footer", ["(8 rows)", "--", "Source: HR export", "Average"])
def test_a_remark_below_the_nodes_is_no_node(footer):
    with pytest.raises(InputError, match=r"is in no event|stand for a missing id"):
        nodes_of(pd.DataFrame({"id": [*map(str, range(1, 9)), footer]}))


@pytest.mark.parametrize("both", ["1,2", "a,b", "a|b", "a b"])
@pytest.mark.parametrize(("column", "term"), [("tags", "overlap(tags)"), ("classes", "class_jaccard")])
def test_sets_with_another_separator_are_refused(both, column, term):
    nodes = NODES.assign(**{column: [both[0], both[2], both, both[0]] * 2})
    with pytest.raises(InputError, match="seem to be sets"):
        exported(Study.from_tables(LOG, nodes=nodes, network="repeated", terms=[term]))


def test_each_value_of_a_filter_must_occur(tmp_path):
    table = LOG.assign(category=["a", "b", "c"] * 30, ok=[True, False] * 45)
    assert len(ingested(tmp_path, table, where={"ok": [True]})["events"]) == 45
    with pytest.raises(InputError, match="'B' in 'category'"):
        ingested(tmp_path, table, where={"category": ["a", "B"]})
    with pytest.raises(InputError, match="Did you mean 'b'"):
        exported(Study.from_tables(table, network="repeated", categories=["a", "B"]))


def test_a_named_sheet_is_never_passed_over(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "n.xlsx") as book:
        NODES.to_excel(book, sheet_name="Old", index=False)
        NODES.rename(columns={"id": "name"}).to_excel(book, sheet_name="New", index=False)
    with pytest.raises(InputError, match="sheet would do nothing"):
        nodes_of(path, spelling={"nodes": {"sheet": "New"}})


def test_the_layout_of_case_control_rows_is_not_mistaken():
    x = np.random.default_rng(0).normal(size=90)
    long = pd.DataFrame({"stratum": np.arange(90) // 3, "case": [1, 0, 0] * 30, "x": x, "x_2": x**2})
    assert Study.from_tables(long, format="case-control", kind="linear").summary()["events_modelled"] == 30
    with pytest.raises(InputError, match="second control"):
        Study.from_tables(pd.DataFrame({"x": x, "x_2": -x, "x_3": x / 2}), format="case-control").run("ingest")
