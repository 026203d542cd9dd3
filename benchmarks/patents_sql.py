"""The seven patent terms in pure DuckDB SQL: the peer for the features stage."""

import shutil
from dataclasses import replace
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.measure import seconds_of
from remscale import Study
from remscale.data_specs.patents import PATENT_TERMS
from remscale.data_specs.settings.sample import Sample

_FEATURES = """
WITH risk_sets AS (
    SELECT time, min(node) AS size FROM nodes GROUP BY time
), members AS (
    SELECT sender, receiver, time, true AS is_case FROM events
    UNION ALL
    SELECT sender, draw + (draw >= receiver)::INTEGER, time, false
    FROM (SELECT *, (hash(sender, receiver) % greatest(size - 1, 1))::INTEGER AS draw
          FROM events JOIN risk_sets USING (time))
), history AS (
    SELECT receiver, time, sum(count(*)) OVER (PARTITION BY receiver ORDER BY time) AS received
    FROM events GROUP BY receiver, time
), counted AS (
    SELECT m.*, coalesce(h.received, 0)::INTEGER AS received, h.time AS last
    FROM members AS m ASOF LEFT JOIN history AS h ON m.receiver = h.receiver AND m.time > h.time
)
SELECT m.sender, m.receiver, m.is_case,
       year(DATE '1970-01-01' + r.time::INTEGER) AS receiver_year,
       m.time - r.time AS receiver_age,
       r.listed AS receiver_references,
       array_inner_product(s.vector, r.vector) AS text_similarity,
       bit_count(s.classes & r.classes) / bit_count(s.classes | r.classes) AS class_jaccard,
       m.received AS receiver_indegree,
       m.time - coalesce(m.last, r.time) AS time_since_received
FROM counted AS m JOIN nodes AS s ON s.node = m.sender JOIN nodes AS r ON r.node = m.receiver
"""


def compare(path: Path) -> tuple[int, float, float]:
    """Give the number of events and each side's best of three, having checked that both give the cases the same values.

    SQL starts from tables in memory, with unit vectors and classes as bit sets; remscale starts from its store.
    """
    study = Study(replace(Study.open(path).settings, sample=Sample(proposal="uniform")), path.with_suffix(".out"))
    context = study.run("features")
    store, vectors = context.store, context.vectors
    assert vectors

    def rebuild() -> float:
        shutil.rmtree(study.out / "shards")
        return seconds_of(lambda: study.run("features"))

    ours = min(rebuild() for _ in range(3))

    unit = vectors.raw(np.arange(store.n_nodes)).astype(np.float32)
    unit /= np.linalg.norm(unit, axis=1, keepdims=True)
    sets = store.node_sets("classes")
    given = pa.table({
        "node": np.arange(store.n_nodes, dtype=np.int32),
        "time": store.nodes("time"),
        "listed": store.references(),
        "codes": pa.LargeListArray.from_arrays(sets.offsets, sets.codes),
        "vector": pa.FixedSizeListArray.from_arrays(unit.ravel(), vectors.width),
    })  # fmt: skip
    database = duckdb.connect(config={"preserve_insertion_order": False, "temp_directory": str(path.parent / "spill")})
    database.execute("SET enable_progress_bar = false")
    database.register("given", given)
    bits = "list_aggregate(list_transform(codes, lambda code: 1::HUGEINT << code), 'bit_or')"
    database.execute(f"CREATE TABLE nodes AS SELECT * EXCLUDE (codes), {bits} AS classes FROM given")
    database.execute("CREATE TABLE events AS FROM read_parquet($paths)", {"paths": store.paths("events")})
    theirs, copy = path.parent / "sql.parquet", f"COPY ({_FEATURES}) TO $path (COMPRESSION zstd)"
    sql_seconds = min(seconds_of(lambda: database.execute(copy, {"path": str(theirs)})) for _ in range(3))

    study.export(path.parent / "rows.parquet")
    expected = pq.read_table(path.parent / "rows.parquet", filters=[("case", "=", 1)])
    found = pq.read_table(theirs, filters=[("is_case", "=", True)]).sort_by(
        [("sender", "ascending"), ("receiver", "ascending")]
    )
    for term in PATENT_TERMS:
        np.testing.assert_allclose(found[term].to_numpy(), expected[term].to_numpy(), atol=1e-5)
    return store.n_events, ours, sql_seconds
