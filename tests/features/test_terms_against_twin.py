import butts_twin
import hyper_twin
import numpy as np
import pyarrow as pa
import pytest
from stream_twin import COUNTING, ONE, OPTIONS, OTHERS, SETTINGS, make_stream, read_rows

from remscale.data_specs.errors import InputError
from remscale.data_specs.settings.data import Data
from remscale.data_specs.settings.sample import Sample
from remscale.features.history.history import History
from remscale.features.shards.build import build_shards
from remscale.features.terms import build_term, check_terms, needs_vectors
from remscale.features.terms.base import TERMS
from remscale.pipeline.ingest.update import ingest

COUNTS = [name + options for name in COUNTING for options in OPTIONS]


def assert_equals_twin(stream, store, shards):
    rows = read_rows(store, shards)
    times = np.broadcast_to(rows["time"], rows["receiver"].shape)
    members = list(zip(rows["sender"].ravel(), rows["receiver"].ravel(), times.ravel(), strict=True))
    for column in shards.columns:
        found = rows[column.name].ravel()
        expected = [stream.value(column.statistic, *member) for member in members]
        if column.levels:
            assert [None if np.isnan(x) else column.levels[int(x)] for x in found] == expected
            continue
        if column.name != column.statistic:
            expected = np.array(expected)[:, shards.columns_of(column.statistic).index(column)]
        # Cosines come from vectors rounded to 8 bits, and these have only three elements.
        slack = 0.012 if column.name == "text_similarity" else 1e-12
        np.testing.assert_allclose(found, expected, rtol=1e-12, atol=slack, err_msg=column.name)
    return rows


@pytest.mark.parametrize("setting", ["citation", "repeated", "first contact", "two-mode"])
def test_counting_terms_equal_their_definitions_for_cases_and_controls(tmp_path, setting):
    stream = make_stream(**SETTINGS[setting], controls=2)
    rows = assert_equals_twin(stream, *stream.shards(tmp_path, COUNTS))
    if setting == "repeated":
        assert all(np.ptp(rows[name]) > 0 for name in COUNTS)


@pytest.mark.parametrize("setting", SETTINGS)
def test_other_terms_equal_their_definitions_for_cases_and_controls(tmp_path, setting):
    stream = make_stream(**SETTINGS[setting], seed=1, controls=3)
    statistics = [*OTHERS, "text_similarity", "vector_product"]
    statistics += ["receiver_references"] if stream.kind == "citation" else []
    assert_equals_twin(stream, *stream.shards(tmp_path, statistics, vectors=True))


def test_the_twin_covers_every_built_in_term():
    covered = [*COUNTING, *OTHERS, "text_similarity", "vector_product", "receiver_references"]
    # These have their twins in test_people_and_publications.py.
    covered += ["same_assignee", "shared_inventor", "same_country", "same_state", "distance_km"]
    covered += [*butts_twin.TERMS, "hour", "weekday"]  # the last two in test_checks.py
    covered += ["type", "degree", "shared_partners", "std"]  # in test_members_against_twin.py
    covered += [term for terms in hyper_twin.TERMS.values() for term in terms]
    covered += [
        "exact",
        "unordered",
        "mean",
        "sd",
        "absdiff_within",
        "absdiff_across",
        "differ_within",
        "differ_across",
    ]
    covered += ["random", "fixed"]  # in test_node_effects.py
    built_in = [name for name, entry in TERMS.items() if entry.make.__module__.startswith("remscale.")]
    assert [name for name in built_in if not any(term.startswith(name) for term in covered)] == []


def test_a_term_lists_every_member_that_changes(tmp_path):
    stream = make_stream("repeated", n=16, n_events=70)
    history = History.of(stream.store(tmp_path))
    sender, receiver = np.nonzero(~np.eye(stream.n, dtype=bool))
    query, times = (sender.astype(np.int32), receiver.astype(np.int32)), np.arange(3.5, 19)
    for statistic in [name + options for name in COUNTING for options in ("", "(window=3)")] + ["sender.size"]:
        built = build_term(statistic, history)
        member = {"sender": sender, "receiver": receiver, "sparse": sender << 32 | receiver}[built.scope]
        values = np.nan_to_num([built.values(*query, np.full(sender.size, t)) for t in times], nan=-1)
        step, place = np.nonzero(np.diff(values, axis=0, prepend=0 if built.scope == "sparse" else values[:1]))
        assert step.size
        assert set(zip(step, member[place], strict=True)) <= set(zip(*built.changes(times), strict=True)), statistic


def test_the_year_of_dated_nodes_is_the_calendar_year(tmp_path):
    dates = ["1969-12-31", "1970-01-01", "1999-12-31", "2000-01-01", "2004-12-31", "2005-06-01"]
    nodes = pa.table({"id": [f"n{i}" for i in range(6)], "time": dates})
    events = pa.table({"sender": ["n5"] * 5, "receiver": [f"n{i}" for i in range(5)]})
    store = ingest(Data(source=events, nodes=nodes), tmp_path / "store", ONE)
    shards = build_shards(store, None, Sample(), ("receiver_year",), tmp_path / "shards", ONE)
    assert read_rows(store, shards)["receiver_year"][0].tolist() == [1969, 1970, 1999, 2000, 2004]
    assert (shards.columns[0].role, shards.columns[0].unit) == ("year", "year")


@pytest.mark.parametrize(
    ("statistic", "message"),
    [
        ("reciever_indegree", "Did you mean 'receiver_indegree'"),
        ("log1p(intertia)", "Did you mean 'inertia'"),
        ("inertia(windw=3)", "Did you mean 'window'"),
        ("inertia(window=0)", "positive number"),
        ("inertia(window=30m)", "positive number, or a length such as"),
        ("inertia(window=3, half_life=2)", "not both"),
        ("inertia(window=3, window=2)", "twice"),
        ("inertia(3)", r"inertia\(window=\.\.\."),
        ("receiver_age(window=3)", "takes none"),
        ("same()", r"same\(name\)"),
        ("inertia + cycle", "write a name"),
    ],
)
def test_a_misspelt_term_is_named_with_a_way_out(statistic, message):
    with pytest.raises(InputError, match=message):
        check_terms([statistic])


def test_terms_that_the_data_cannot_supply_are_refused(tmp_path):
    history = History.of(make_stream("repeated").store(tmp_path))
    for statistic, message in {
        "sender.sise": "Did you mean 'size'",
        "absdiff(team)": r"Use same\(team\)",
        "log1p(sender.team)": "needs numbers",
        "pair.distanse": "Did you mean 'distance'",
        "text_similarity": "no vectors",
        "receiver_references": "citation",
    }.items():
        with pytest.raises(InputError, match=f"Term .*{message}"):
            build_term(statistic, history)


def test_only_the_vector_terms_need_vectors():
    assert needs_vectors(["inertia", "any(text_similarity)"])
    assert not needs_vectors(["inertia", "class_jaccard"])
