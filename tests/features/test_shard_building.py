import logging
from dataclasses import replace

import numpy as np
import pytest
from distributed import LocalCluster
from stream_twin import COUNTING, SETTINGS, assert_same_rows, make_stream, read_rows

from remscale.features.history import events
from remscale.features.sampling import proposals
from remscale.features.shards import plan
from remscale.features.terms import columns
from remscale.pipeline.resources import Resources

STATISTICS = [name + options for name in COUNTING for options in ("(window=3)", "(half_life=5, weighted=true)")]
STATISTICS += ["receiver_indegree", "time_since_received", "class_jaccard", "receiver.team", "receiver_age"]
PLUGIN = """
from remscale.features.terms import Term, build_term, term

@term("popularity_gap")
class PopularityGap(Term):
    def __init__(self, history, scale=1):
        super().__init__(history)
        self.scale = scale
        self.ours, self.theirs = (build_term(f"{end}_indegree", history) for end in ("sender", "receiver"))

    def values(self, *query):
        return self.scale * (self.theirs.values(*query) %s self.ours.values(*query))
"""


@pytest.mark.parametrize("setting", ["citation", "repeated", "first contact", "inferred entry"])
def test_rows_depend_on_neither_order_partitions_blocks_nor_workers(tmp_path, monkeypatch, setting):
    design = "class" if setting == "citation" else "partners"
    stream = make_stream(**SETTINGS[setting], controls=3, counter_match=design)
    expected = read_rows(*stream.shards(tmp_path / "whole", STATISTICS, partition_events=10**6))
    order = np.random.default_rng(0).permutation(len(stream.events))
    built = stream.shards(tmp_path / "cut", STATISTICS, Resources(workers=3), partition_events=12, order=order)
    assert len(built[0].partitions) > 4
    assert_same_rows(read_rows(*built), expected)

    monkeypatch.setattr(events, "CHUNK_EVENTS", 5)
    monkeypatch.setattr(plan, "CHUNK_EVENTS", 3)
    monkeypatch.setattr(proposals, "BATCH_MEMBERS", 8)
    monkeypatch.setattr(columns, "_CACHED_NODES", 0)
    assert_same_rows(read_rows(*stream.shards(tmp_path / "blocks", STATISTICS, partition_events=50)), expected)


@pytest.mark.parametrize("setting", ["citation", "repeated", "first contact"])
def test_a_refresh_keeps_earlier_shards_and_equals_a_rebuild(tmp_path, setting):
    stream = make_stream(**SETTINGS[setting], side_tables=False, controls=2)
    _, before = stream.shards(tmp_path / "grown", STATISTICS, partition_events=12, until=11)
    written = {group.shard: before.snapshot.path(group.shard).stat().st_mtime_ns for group in before.groups}
    store, after = stream.shards(tmp_path / "grown", STATISTICS, partition_events=12)
    kept = [group.shard for group in after.groups if group.shard in written]
    assert len(kept) >= len(written) - 1 > 1
    assert all(after.snapshot.path(name).stat().st_mtime_ns == written[name] for name in kept)
    assert_same_rows(read_rows(store, after), read_rows(*stream.shards(tmp_path / "fresh", STATISTICS)))


def test_a_refresh_starts_from_the_saved_state_and_reads_no_early_events(tmp_path, monkeypatch):
    stream = make_stream("repeated", side_tables=False)
    statistics = ["receiver_indegree", "sender_outdegree(half_life=2)", "time_since_received"]
    early, _ = stream.shards(tmp_path / "grown", statistics, partition_events=12, until=13)
    read, original = [], events._read_events
    monkeypatch.setattr(events, "_read_events", lambda *given: read.append(given[1].partition) or original(*given))
    grown = read_rows(*stream.shards(tmp_path / "grown", statistics, partition_events=12))
    assert min(read) >= len(early.partitions) - 1 > 2
    assert_same_rows(grown, read_rows(*stream.shards(tmp_path / "fresh", statistics)))


def test_a_late_reference_redoes_the_shards_that_count_it(tmp_path):
    stream = make_stream(**SETTINGS["citation"], side_tables=False, controls=5)
    stream.shards(tmp_path / "grown", ["receiver_references"], partition_events=12)
    s, r = map(int, np.flatnonzero(np.isinf(stream.exit))[[0, -1]])
    stream.events = [event for event in stream.events if event[1:3] != (s, r)] + [(30.0, s, r, 1.0)]
    grown = read_rows(*stream.shards(tmp_path / "grown", ["receiver_references"], partition_events=12))
    assert_same_rows(grown, read_rows(*stream.shards(tmp_path / "fresh", ["receiver_references"])))


def test_a_later_start_remakes_only_the_shard_that_it_cuts(tmp_path, caplog):
    stream = make_stream("repeated")
    stream.shards(tmp_path, ["inertia"], partition_events=30)
    stream.sample = replace(stream.sample, start=9)
    with caplog.at_level(logging.INFO):
        _, shards = stream.shards(tmp_path, ["inertia"], partition_events=30)
    assert "reused, 1 made" in caplog.text
    assert shards.n_events == len(stream.modelled())


def test_a_plugin_term_runs_on_a_cluster_and_an_edit_redoes_its_shards(tmp_path):
    plugin = tmp_path / "mine.py"
    plugin.write_text(PLUGIN % "-")
    stream = make_stream("repeated", plugins=(plugin,), controls=2)
    statistics = [
        "popularity_gap(scale=2)",
        "sender_indegree",
        "receiver_indegree",
        "cycle",
        "text_similarity",
    ]
    rows = read_rows(*stream.shards(tmp_path / "local", statistics, vectors=True))
    np.testing.assert_array_equal(rows[statistics[0]], 2 * (rows["receiver_indegree"] - rows["sender_indegree"]))

    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        resources = Resources(scheduler=cluster.scheduler_address)
        assert_same_rows(read_rows(*stream.shards(tmp_path / "cluster", statistics, resources, vectors=True)), rows)

    plugin.write_text(PLUGIN % "+")
    rows = read_rows(*stream.shards(tmp_path / "local", statistics, vectors=True))
    np.testing.assert_array_equal(rows[statistics[0]], 2 * (rows["receiver_indegree"] + rows["sender_indegree"]))


@pytest.mark.parametrize("keys", [{"receiver_share": 0.3}, {"start": 13}, {"classes": ("B",)}])
def test_shards_are_sized_by_the_events_that_are_modelled(tmp_path, monkeypatch, keys):
    stream = make_stream("repeated", n=20, n_events=400, **keys)
    whole = read_rows(*stream.shards(tmp_path / "whole", ["inertia"], partition_events=10**6))
    monkeypatch.setattr(plan, "SHARD_CELLS", 2 * 5 * 10)  # ten events
    store, shards = stream.shards(tmp_path / "cut", ["inertia"], partition_events=10**6)
    assert_same_rows(read_rows(store, shards), whole)
    assert 1 < len(list(tmp_path.glob("cut/shards/parts/shard-*.parquet"))) == -(-shards.n_events // 10) < 40
