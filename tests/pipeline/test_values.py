"""One rule types ids, times and attributes, whichever table and whichever kind of file holds them."""

from datetime import UTC, datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from studies import exported, messages, stored

from remscale import InputError, Study

LOG = messages(60)
IDS = list(range(1, 13))


def saved(tmp_path, frame, name="e.csv", **options):
    frame.to_csv(tmp_path / name, index=False, **options)
    return tmp_path / name


def repeated(source, **keys):
    return stored(source, network="repeated", **keys)


@pytest.mark.parametrize("word", ["", "NA", "NaN", "NULL", "<NA>"])
@pytest.mark.parametrize("kind", ["Int64", "float"])
def test_a_missing_id_is_no_node_however_it_is_written(tmp_path, word, kind):
    log = LOG.astype({"receiver": kind}).assign(receiver=lambda log: log.receiver.mask(log.time % 9 == 0))
    found = repeated(saved(tmp_path, log, na_rep=word))
    assert found == repeated(log)
    assert (len(found["nodes"]), found["set_aside"]) == (12, {"missing_id": 7})


def test_ids_that_only_look_like_floats_stay_as_they_are(tmp_path):
    def ids(senders, receivers, **keys):
        log = pd.DataFrame({"sender": senders, "receiver": receivers, "time": 1})
        return sorted(repeated(saved(tmp_path, log), **keys)["nodes"])

    assert ids(["1.0", "1.1", "1.10"], ["1.1", "1", "1.0"]) == ["1", "1.0", "1.1", "1.10"]
    assert ids(["1e+05", "7"], ["7", "100000"]) == ["100000", "7"]
    assert ids(["NA", "ZA"], ["ZA", "US"], missing=[]) == ["NA", "US", "ZA"]
    with pytest.raises(InputError, match=r"row 2: 'NA'.*missing = \[\]"):
        ids(["NA", "ZA"], ["ZA", "US"])
    with pytest.raises(InputError, match=r"row 2: '1.23457E\+15'.*lost digits"):
        ids(["1.23457E+15", "7"], ["7", "8"])
    with pytest.raises(InputError, match="lost digits"):
        repeated(LOG.assign(sender=LOG.sender + 2.0**60))


@pytest.mark.parametrize(
    "cells",
    [
        ["['b@x.org', 'c@x.org']", "['a@x.org']"],
        ['["b@x.org","c@x.org"]', '["a@x.org"]'],
        ['c("b@x.org", "c@x.org")', "a@x.org"],
        ["['b@x.org' 'c@x.org']", "['a@x.org']"],
        ["b@x.org,\n\tc@x.org, NA", "a@x.org"],
    ],
)
def test_printed_and_folded_lists_of_recipients_are_lists(tmp_path, cells):
    path = saved(tmp_path, pd.DataFrame({"sender": ["a@x.org", "b@x.org"], "receiver": cells, "time": [1, 2]}))
    assert [event[1] for event in repeated(path, recipient_separator=",")["events"]] == [
        "b@x.org",
        "c@x.org",
        "a@x.org",
    ]
    with pytest.raises(InputError, match="recipient_separator"):
        repeated(path)


MOMENT = datetime(2020, 9, 13, 18, 32, 39, tzinfo=UTC).timestamp() / 86400


@pytest.mark.parametrize(
    "cell",
    [
        "20200913183239",
        "2020-09-13 20:32:39 +0200",
        "2020-09-13 20:32:39 CEST",
        "2020-09-13T18:32:39Z",
        "Sun, 13 Sep 2020 11:32:39 -0700 (PDT)",
        "Sun, 13 Sep 2020 18:32:39 GMT",
        "13 Sep 20 14:32:39 EDT",
        "Sun Sep 13 20:32:39 2020 +0200",
    ],
)
def test_each_spelling_of_a_moment_is_that_moment(cell):
    assert repeated(pd.DataFrame({"sender": [1], "receiver": [2], "time": [cell]}))["events"][0][2] == MOMENT


@pytest.mark.parametrize(("cell", "keys"), [("13-Jan-65", {}), ("13/01/65", {}), ("650113", {"date_format": "%y%m%d"})])
def test_a_year_in_either_century_needs_the_first_year(cell, keys):
    log = pd.DataFrame({"sender": [1], "receiver": [2], "time": [cell]})
    with pytest.raises(InputError, match=r"either century.*first_year"):
        repeated(log, **keys)
    assert repeated(log, first_year=1950, **keys)["events"][0][2] == (datetime(1965, 1, 13) - datetime(1970, 1, 1)).days


def test_a_zones_short_name_that_stands_for_several_is_refused():
    with pytest.raises(InputError, match="is not a time"):
        repeated(pd.DataFrame({"sender": [1], "receiver": [2], "time": ["2020-09-13 19:32:39 BST"]}))


def test_a_point_before_three_digits_is_ambiguous_beside_decimal_commas(tmp_path):
    (path := tmp_path / "e.csv").write_text("sender;receiver;time;weight\na;b;1,5;1.250\nb;a;2,25;2.000\n")
    with pytest.raises(InputError, match=r"'weight' is ambiguous.*decimal"):
        repeated(path)
    assert [event[2:] for event in repeated(path, decimal=",")["events"]] == [(1.5, 1250), (2.25, 2000)]


@pytest.mark.parametrize("form", ["frame", "csv"])
def test_large_whole_times_stay_apart(tmp_path, form):
    first = 1_700_000_000_000_000_001
    log = LOG.assign(time=LOG.time + first)
    source = log if form == "frame" else saved(tmp_path, log)
    with pytest.raises(InputError, match=f"time_origin = {first}"):
        repeated(source)
    assert repeated(source, time_origin=first) == repeated(LOG)
    study = Study.from_tables(source, network="repeated", time_origin=first, start=first + 50, terms=["inertia"])
    assert exported(study).time.min() == 50
    with pytest.raises(InputError, match="within a microsecond"):
        repeated(LOG.assign(time=pd.to_datetime(log.time)))


def statistic(term, **keys):
    """Give a term's value for each pair of nodes, as the cases of a log in which every pair fires once."""
    log = pd.DataFrame([(s, r, 0) for s in IDS for r in IDS if s != r], columns=["sender", "receiver", "time"])
    study = Study.from_tables(log, network="repeated", terms=[term], **keys)
    rows = exported(study).query("case == 1").astype({"sender": int, "receiver": int})
    return rows.set_index(["sender", "receiver"])[term]


@pytest.mark.parametrize("form", ["frame", "csv"])
@pytest.mark.parametrize("codes", [[2**62, 2**62 + 1], ["1.1", "1.10"], ["007", "7"]])
def test_codes_that_are_one_float_are_not_the_same(tmp_path, codes, form):
    nodes = pd.DataFrame({"id": IDS, "x": codes * 6})
    same = statistic("same(x)", nodes=nodes if form == "frame" else saved(tmp_path, nodes))
    assert (same[1, 2], same[1, 3]) == (0, 1)


def test_a_number_is_the_same_in_the_nodes_and_in_the_changes():
    changes = pd.DataFrame({"id": [1, 4], "time": [-1, -1], "x": ["2.0", "NA"]})
    same = statistic("same(x)", nodes=pd.DataFrame({"id": IDS, "x": [1, 2] * 6}), changes=changes)
    assert (same[1, 2], same[1, 3], same[2, 4]) == (1, 0, 1)


DAYS = np.arange(12.0)


@pytest.mark.parametrize("form", ["frame", "csv", "parquet", "xlsx"])
@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (pd.to_datetime(DAYS, unit="D"), DAYS),
        (pd.to_timedelta(DAYS * 36, unit="h"), DAYS * 1.5),
        (DAYS % 2 > 0, DAYS % 2),
        (np.where(DAYS == 3, np.nan, DAYS), np.where(DAYS == 3, np.nan, DAYS)),
    ],
    ids=["dates", "durations", "truths", "gaps"],
)
def test_an_attribute_is_the_same_number_in_every_kind_of_file(tmp_path, form, values, expected):
    nodes = source = pd.DataFrame({"id": IDS, "x": values})
    if form != "frame":
        getattr(nodes, f"to_{form.replace('xlsx', 'excel')}")(source := tmp_path / f"n.{form}", index=False)
    found = repeated(LOG, nodes=source)["nodes"]
    np.testing.assert_array_equal(np.array([found[str(i)]["x"] for i in IDS], float), expected)


def test_declared_categories_are_levels_though_they_are_numbers(tmp_path):
    nodes = pd.DataFrame({"id": IDS, "x": pd.Categorical([10, 20, 30] * 4)})
    nodes.to_parquet(tmp_path / "n.parquet")
    words = ["10", "20", "30"]
    for keys in (
        {"nodes": nodes},
        {"nodes": tmp_path / "n.parquet"},
        {"nodes": saved(tmp_path, nodes), "categorical": ["X"]},
        {"nodes": pl.DataFrame({"id": IDS, "x": pl.Series(words * 4, dtype=pl.Categorical)})},
        {"nodes": pl.DataFrame({"id": IDS, "x": pl.Series(words * 4, dtype=pl.Enum(words))})},
    ):
        assert [repeated(LOG, **keys)["nodes"][name]["x"] for name in "123"] == words
    assert repeated(LOG, nodes=nodes.assign(x=pd.cut(IDS, [0, 6, 12])))["nodes"]["1"]["x"] == "(0, 6]"


STRAY = ["#DIV/0!", *map(str, range(11))]


@pytest.mark.parametrize(
    ("term", "keys"),
    [
        ("receiver.x", {"nodes": pd.DataFrame({"id": IDS, "x": STRAY})}),
        ("same(x)", {"nodes": pd.DataFrame({"id": IDS, "x": STRAY})}),
        ("same(x)", {"changes": pd.DataFrame({"id": IDS, "time": 0, "x": STRAY})}),
        ("pair.x", {"pairs": pd.DataFrame({"sender": IDS, "receiver": IDS[::-1], "x": STRAY})}),
    ],
)
def test_a_stray_word_among_numbers_stops_only_a_term_that_uses_them(term, keys):
    assert statistic("inertia", **keys).size == 132
    with pytest.raises(InputError, match=r"row 1: '#DIV/0!' in column 'x'.*mostly numbers.*categorical"):
        statistic(term, **keys)
    assert statistic(term, **keys, categorical=["x"]).nunique() > 0


def test_two_tables_of_nodes_are_typed_as_one(tmp_path):
    saved(tmp_path, pd.DataFrame({"id": IDS[:6], "size": IDS[:6], "team": 1, "classes": "A"}), "n1.csv")
    saved(tmp_path, pd.DataFrame({"id": IDS[6:], "size": "NA", "team": "red", "age": 3}), "n2.csv")
    assert statistic("absdiff(size)", nodes=tmp_path / "n*.csv")[1, 4] == 3
    with pytest.raises(InputError, match="numbers in one file and text in another"):
        statistic("same(team)", nodes=tmp_path / "n*.csv")


@pytest.fixture
def release(tmp_path):
    patents = pd.DataFrame({"patent_id": IDS, "patent_date": [f"{1990 + i}-01-01" for i in IDS]})
    saved(tmp_path, patents, "g_patent.tsv", sep="\t")
    saved(
        tmp_path,
        pd.DataFrame({"patent_id": IDS[1:], "citation_patent_id": IDS[:-1]}),
        "g_us_patent_citation.tsv",
        sep="\t",
    )
    return tmp_path


def test_missing_never_matches_missing_and_sets_are_no_single_values(release):
    def cases(term, states):
        study = Study.from_tables(release, format="patentsview", nodes=states, terms=[term])
        return exported(study).query("case == 1")[term].tolist()[:4]

    states = pd.DataFrame({"patent_id": np.array([*IDS, 5], float), "state": ["", "NA", "CA", *["NY"] * 9, "CA"]})
    np.testing.assert_array_equal(cases("same(state)", states[:-1]), [np.nan, np.nan, 0, 1])
    np.testing.assert_array_equal(cases("overlap(state)", states), [np.nan, np.nan, 0, 1])
    with pytest.raises(InputError, match=r"holds sets, such as 'CA;NY'.*overlap\(state\)"):
        cases("same(state)", states)


def test_attributes_that_match_few_patents_are_refused(release):
    with pytest.raises(InputError, match="only 1 of its 12 ids are among the 12 nodes"):
        stored(release, format="patentsview", nodes=pd.DataFrame({"id": [1, *range(101, 112)], "x": 1}))


def test_one_time_zone_governs_the_data_the_period_and_the_calendar():
    log = LOG.assign(time=pd.date_range("2020-01-02", periods=60).strftime("%Y-%m-%d"))
    nodes = pd.DataFrame({"id": IDS, "time": ["2020-01-01", "2019-12-31 23:59"] * 6})
    for zone in ("Europe/Paris", "America/Los_Angeles"):
        keys = {"start": "2020-01-03", "end": "2020-01-05", "terms": ["receiver_year"], "controls": 5}
        rows = exported(Study.from_tables(log, nodes=nodes, network="repeated", time_zone=zone, **keys))
        assert rows.query("case == 1").sender.astype(int).tolist() == LOG.sender[1:4].tolist()
        assert (rows.receiver_year == 2019 + rows.receiver.astype(int) % 2).all()


@pytest.mark.parametrize("name", ["inertia", "sender_outdegree"])
def test_a_window_holds_the_event_that_is_exactly_one_window_earlier(name):
    hours = pd.DataFrame({"sender": 1, "receiver": 2, "time": range(3000)})
    dated = hours.assign(time=pd.Timestamp("2020-01-01") + pd.to_timedelta(hours.time, "h"))
    for log, window, keys in [
        (dated, 2 / 24, {}),
        (dated, '"120min"', {}),
        (hours.assign(time=pd.to_timedelta(hours.time, "h")), "2h", {}),
        (hours.assign(time=hours.time * 3600 + 1_600_000_000), '"2 hours"', {"time_unit": "seconds"}),
    ]:
        term = f"{name}(window={window})"
        counts = exported(Study.from_tables(log, network="repeated", terms=[term], **keys)).query("case == 1")[term]
        assert counts.tolist() == [0, 1, *[2] * 2998]
    with pytest.raises(InputError, match='time_unit = "seconds"'):
        exported(Study.from_tables(hours, network="repeated", terms=[f"{name}(window=2h)"]))


@pytest.mark.parametrize("name", ["transitivity", "inertia", "receiver_indegree"])
def test_any_event_however_decayed_is_an_event(name):
    terms = [f"any({name}(half_life=1))", f"any({name})"]
    rows = exported(Study.from_tables(LOG.assign(time=LOG.time * 500), network="repeated", terms=terms))
    assert rows[terms[0]].tolist() == rows[terms[1]].tolist() and rows[terms[1]].any()


def notes(source, **keys):
    return " ".join(Study.from_tables(source, **keys).run("ingest").store.manifest.notes)


def test_citations_within_a_year_are_noted_and_can_be_allowed():
    papers = pd.DataFrame({"id": IDS, "time": [2000 + i // 3 for i in range(12)]})
    cited = pd.DataFrame([(s, r) for s in IDS for r in range(1, s)], columns=["sender", "receiver"])
    assert "18% of the rows are set aside as receiver_not_older" in (found := notes(cited, nodes=papers))
    assert "cite_same_time = true" in found
    terms = ["receiver_references", "receiver_outdegree"]
    rows = exported(Study.from_tables(cited, nodes=papers, cite_same_time=True, controls=20, terms=terms))
    assert rows.case.sum() == 66 and rows[terms[0]].equals(rows[terms[1]])
    assert set(rows.query("sender == '2'").receiver) == {"1", "3"}


def test_times_far_from_all_others_and_pairs_that_never_repeat_are_named():
    nodes = pd.DataFrame({"id": range(60), "time": [*(f"{1950 + k}-01-01" for k in range(59)), "9178-01-01"]})
    assert "1 in all: '59' (9178-01-01)" in notes(pd.DataFrame({"sender": [5], "receiver": [4]}), nodes=nodes)
    assert "Event times far from all others, 1 in all: -5000" in notes(
        LOG.replace({"time": {7: -5000}}), network="repeated"
    )
    assert notes(messages(), network="repeated") == ""
    assert "first-contact" in notes(messages(300, 40).drop_duplicates(["sender", "receiver"]), network="repeated")


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (pd.concat([LOG, LOG.time], axis=1), "Duplicate column names"),
        (LOG.assign(sender=[1, "a"] * 30), "values of one type"),
        (LOG.assign(time=pd.period_range("2020-01", periods=60, freq="M")), "holds periods"),
    ],
)
def test_a_frame_that_is_no_table_is_refused(frame, message):
    with pytest.raises(InputError, match=f"The table of events.*{message}"):
        repeated(frame)
