"""PatentsView's people, places, filing dates and publications, and several tables of nodes."""

import math
from datetime import date

import numpy as np
import pandas as pd
import pytest
from studies import REAL, exported, messages, needs_real_data, stored

from remscale import InputError, Study

TABLES = {
    "g_patent": """patent_id|patent_date
        1|1999-01-05
        2|2004-01-06
        3|2005-01-04
        4|2006-01-03
        5|2007-01-02""",
    "g_us_patent_citation": """patent_id|citation_patent_id|citation_category
        2|1|cited by examiner
        3|1|cited by other
        5|1|cited by examiner
        5|2|cited by other""",
    "g_us_application_citation": """patent_id|citation_document_number|citation_category
        3|2004/0000044|cited by examiner
        3|20030000033|cited by other
        2|2004/20040000044|cited by other
        5|US 2002/000022 A1|cited by examiner
        5|20039999999|cited by other
        5|2003/12|cited by other""",
    "pg_granted_pgpubs_crosswalk": """pgpub_id|patent_id|current_patent_id_flag
        20020000022|2|TRUE
        20030000033|3|1
        20040000044|1|FALSE
        20040000044|4|TRUE
        20050000045|4|TRUE
        20039999999||
        |5|TRUE""",
    "pg_published_application": """pgpub_id|published_date
        20020000022|2002-06-06
        20030000033|2003-06-05
        20040000044|2004-06-03
        20050000045|2005-06-02""",
    "g_application": """application_id|patent_id|filing_date
        a|1|1997-01-01
        b|2|1074-01-00
        c|3|2002-01-01
        e|5|2003-01-01""",
    "g_assignee_disambiguated": """patent_id|assignee_sequence|assignee_id|assignee_type
        1|1|b|3
        1|0|z|2.0
        2|0|b|3
        3|0||
        5|0|z|2""",
    "g_inventor_disambiguated": """patent_id|inventor_sequence|inventor_id|location_id
        1|0|m&uuml;ller|
        1|1|roe|seattle
        1|2|roe|perth
        2|0|ller|perth
        3|0|m&uuml;ller|windhoek
        4|0||tokyo
        5|0|doe|spokane""",
    "g_location_disambiguated": """location_id|disambig_state|disambig_country|latitude|longitude
        seattle|WA|US|47.6|-122.3
        spokane|WA|US|47.7|-117.4
        perth|WA|AU|-31.95|115.86
        windhoek||NA|-22.56|17.08
        tokyo|NULL|JP||""",
    "g_wipo_technology": """patent_id|wipo_field_sequence|wipo_sector_title|wipo_field_title
        1|1|Chemistry|Polymers
        1|0|Instruments|Optics""",
}


def day(text):
    return float((date.fromisoformat(text) - date(1970, 1, 1)).days)


@pytest.fixture
def folder(tmp_path):
    for name, text in TABLES.items():
        (tmp_path / f"{name}.tsv").write_text(
            "".join(f"{line.strip()}\n" for line in text.split("\n")).replace("|", "\t")
        )
    return tmp_path


def test_a_patent_is_citable_from_its_first_publication_and_cites_when_granted(folder):
    found = stored(folder, format="patentsview", categories=["examiner"])
    entries = ["1999-01-05", "2002-06-06", "2003-06-05", "2004-06-03", "2007-01-02"]
    assert [node["time"] for node in found["nodes"].values()] == list(map(day, entries))
    assert found["events"] == [
        ("2", "1", day("2004-01-06"), "examiner"),
        ("3", "1", day("2005-01-04"), "applicant"),
        ("3", "4", day("2005-01-04"), "examiner"),
        ("5", "1", day("2007-01-02"), "examiner"),
        ("5", "2", day("2007-01-02"), "examiner"),
    ]
    reasons = ["duplicate", "malformed_id", "publication_not_granted", "receiver_not_older", "self_citation"]
    assert found["set_aside"] == dict.fromkeys(reasons, 1)
    rows = exported(Study.from_tables(folder, format="patentsview", terms=["receiver_references"], controls=9))
    references = rows.pivot_table("receiver_references", "receiver", "sender")
    assert references.loc["2"].tolist()[-2:] == [2, 2] and references.loc["3", ["2", "5"]].tolist() == [0, 3]


def test_the_share_that_is_left_out_is_stated(folder):
    def notes(**keys):
        store = Study.from_tables(folder, format="patentsview", **keys).run("ingest").store
        return store.n_events, " ".join(note for note in store.manifest.notes if "pre-grant" in note)

    assert notes() == (5, "")
    assert notes(publications=False)[0] == 4 and "about a quarter" in notes(publications=False)[1]
    (folder / "pg_published_application.tsv").unlink()
    assert notes()[0] == 4 and "60% of the rows" in notes()[1]
    with pytest.raises(InputError, match="no file named pg_published_application"):
        notes(publications=True)


def test_the_filing_clock_dates_citations_and_not_entries(folder):
    found = stored(folder, format="patentsview", clock="filing")
    assert found["events"] == [
        ("3", "1", day("2002-01-01")),
        ("5", "1", day("2003-01-01")),
        ("5", "2", day("2003-01-01")),
    ]
    assert found["nodes"]["5"]["time"] == day("2007-01-02")
    assert found["set_aside"]["sender_without_filing_date"] == 2 and sum(found["set_aside"].values()) == 7


def haversine(one, other):
    north, east, other_north, other_east = map(math.radians, (*one, *other))
    cosine = math.sin(north) * math.sin(other_north) + math.cos(north) * math.cos(other_north) * math.cos(
        east - other_east
    )
    return 6371.0088 * math.acos(cosine)


def test_people_and_places_give_the_terms_of_their_definitions(folder):
    terms = ["same_assignee", "shared_inventor", "same_country", "same_state", "distance_km"]
    terms += ["receiver.assignee_type", "receiver.sector", 'receiver_indegree(category="examiner")']
    terms += ["shared_senders(category=applicant)"]
    rows = exported(Study.from_tables(folder, format="patentsview", terms=terms, controls=9))
    rows = rows.drop_duplicates(["sender", "receiver"]).set_index(["sender", "receiver"])
    nan, seattle, spokane = np.nan, (47.6, -122.3), (47.7, -117.4)
    expected = {
        ("5", "1"): [1, 0, 1, 1, haversine(spokane, seattle)],
        ("5", "2"): [0, 0, 0, 0, haversine(spokane, (-31.95, 115.86))],
        ("5", "4"): [nan, nan, 0, 0, nan],
        ("3", "1"): [nan, 1, 0, 0, haversine((-22.56, 17.08), seattle)],
        ("3", "2"): [nan, 0, 0, 0, haversine((-22.56, 17.08), (-31.95, 115.86))],
        ("2", "1"): [1, 0, 0, 0, haversine(seattle, (-31.95, 115.86))],
    }
    np.testing.assert_allclose(rows.loc[list(expected), terms[:5]], list(expected.values()), rtol=1e-5)
    assert rows.loc[("5", "1"), terms[5:]].tolist() == ["2", "Instruments", 1, 0]
    assert rows.loc[("5", "4"), terms[7]] == 1


def test_only_the_tables_that_a_study_needs_are_read_and_its_own_columns_prevail(folder):
    def read(**keys):
        store = (
            Study.from_tables(folder, format="patentsview", publications=False, out=folder / "out", **keys)
            .run("ingest")
            .store
        )
        return {source.reader.removeprefix("patentsview-") for source in store.manifest.sources} - {
            "patents",
            "citations",
        }, store

    assert read()[0] == set()
    assert read(exclude=["same_assignee"], match=["field"])[0] == {"assignees", "fields"}
    own = read(terms=["same_country"], nodes=pd.DataFrame({"id": [1, 2, 3], "country": "FR"}))[1]
    assert (
        own.nodes("country").to_pylist() == ["FR", "FR", "FR", None, None] and own.nodes("state")[0].as_py() == "US-WA"
    )
    (folder / "g_location_disambiguated.tsv").unlink()
    with pytest.raises(InputError, match=r"g_location_disambiguated\. Add it, or run `remscale download`"):
        read(cluster=["receiver.country"])


def test_coordinates_and_ranks_are_read_by_the_rule_for_numbers(folder):
    def longitudes():
        study = Study.from_tables(folder, format="patentsview", terms=["distance_km"])
        return study.run("ingest").store.nodes("longitude").to_pylist()

    clean, places = longitudes(), folder / "g_location_disambiguated.tsv"
    places.write_text(places.read_text().replace("-122.3", "−122,3").replace(".", ","))
    assert longitudes() == clean and -122.3 in clean
    places.write_text(places.read_text().replace("−122,3", "122,3 W"))
    with pytest.raises(InputError, match=r"g_location_disambiguated.tsv: row 2: '122,3 W' in column 'longitude'"):
        longitudes()


def test_counts_by_category_equal_the_counts_of_those_events_alone():
    log = messages(200).assign(category=np.random.default_rng(0).choice(["call", "mail", None], 200))
    names = ["sender_outdegree", "inertia", "transitivity"]
    terms = [f"{name}(category=mail, window=90)" for name in names]
    rows = exported(
        Study.from_tables(log, network="repeated", terms=terms, controls=2, proposal="uniform", partition_events=50)
    )
    for row in rows.iloc[::7].itertuples(index=False):
        y = np.zeros((13, 13))
        np.add.at(
            y,
            tuple(
                log.query("category == 'mail' and @row.time - 90 <= time < @row.time").to_numpy()[:, :2].T.astype(int)
            ),
            1,
        )
        s, r = int(row.sender), int(row.receiver)
        assert list(row[-3:]) == [y[s].sum(), y[s, r], np.minimum(y[s], y[:, r]).sum()]
    with pytest.raises(InputError, match="Did you mean 'mail'"):
        exported(Study.from_tables(log, network="repeated", terms=["inertia(category=mails)"]))


def test_several_tables_of_nodes_are_joined_and_numbers_in_sets_follow_a_rule():
    listed = pd.DataFrame({"id": range(1, 13), "grades": ["1;2;6", "4", None] * 4})
    staff = pd.DataFrame({"id": [1, 1, 1, 2, 99], "age": [30, 30, 60, 41, 5], "team": ["a", "b", "a", "c", "d"]})
    keys = {"network": "repeated", "nodes": [listed, staff]}
    nodes = stored(messages(), combine={"Age": "mean", "grades": "max"}, **keys)["nodes"]
    assert len(nodes) == 12
    assert [[nodes[i][name] for name in ("grades", "age", "team")] for i in "123"] == [
        [6, 40, "a;b"],
        [4, 41, "c"],
        [None] * 3,
    ]
    for more, message in [
        ({"terms": ["receiver.age"]}, 'combine = { age = "mean" }'),
        ({"combine": {"team": "min"}}, "needs numbers, and 'team' has 'a'"),
        ({"combine": {"ages": "min"}}, "Did you mean 'age'"),
        ({"nodes": [listed, staff.assign(id=list("vwxyz"))]}, "only 0 of its 5 ids"),
    ]:
        with pytest.raises(InputError, match=message):
            exported(Study.from_tables(messages(), **keys | more))


@needs_real_data
def test_real_grants_give_their_publications_and_filing_dates():
    path = REAL / "uspto-xml" / "ipg130416.small.xml.gz"
    plain, full = (stored(path, format="uspto-xml", publications=flag, clock="filing") for flag in (False, None))
    assert sum(plain["set_aside"].values()) == sum(full["set_aside"].values()) + len(full["events"])
    assert plain["set_aside"]["published_application"] > 0.2 * sum(plain["set_aside"].values())
    assert "published_application" not in full["set_aside"] and full["set_aside"]["publication_not_granted"]
    assert day("2012-03-15") in {node["time"] for node in full["nodes"].values()}
