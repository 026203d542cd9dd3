"""Turn prepared case-control rows into shards."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from remscale.data_specs.errors import InputError, suggest
from remscale.data_specs.sample import Sample
from remscale.data_specs.tables import ATTRIBUTE, canonical
from remscale.features.terms.wrappers import WRAPPERS, wrap
from remscale.pipeline.folder import Folder, digest
from remscale.pipeline.network import Network
from remscale.pipeline.shards import GROUP_EVENTS, Block, Column, Shards, commit_shards, write_shard


def _parse(statistic: str, known: Sequence[str]) -> tuple[list[str], str]:
    """Split ``log1p(x)`` into its wrappers, innermost first, and the table's column."""
    if canonical(statistic) in known:
        return [], canonical(statistic)
    if wrapped := re.fullmatch(rf"({'|'.join(WRAPPERS)})\s*\((.*)\)", statistic):
        wrappers, name = _parse(wrapped[2].strip(), known)
        return [*wrappers, wrapped[1]], name
    raise InputError(f"Term {statistic!r} is no column that has a control's twin. {suggest(statistic, known)}")


def _levels(file: pq.ParquetFile, names: list[str]) -> tuple[str, ...] | None:
    if not any(pa.types.is_string(file.schema_arrow.field(name).type) for name in names):
        return None
    values = (pc.unique(column.cast(pa.string())).drop_null().to_pylist() for column in file.read(names).columns)
    return tuple(sorted(set().union(*values)))


def _values(cells: list[pa.Array], column: Column, wrappers: list[str]) -> NDArray[np.float64]:
    if column.levels is not None:
        if wrappers:
            raise InputError(
                f"Term {column.name!r} needs numbers, but its column holds text such as {column.levels[-1]!r}."
            )
        cells = [pc.index_in(cell.cast(pa.string()), pa.array(column.levels)) for cell in cells]
    values = np.array([cell.to_numpy(zero_copy_only=False) for cell in cells], np.float64)
    for wrapper in wrappers:
        values = wrap(wrapper, values, column.name)
    return values


def shards_of_prepared(network: Network, sample: Sample, statistics: Sequence[str], root: Path, *, key: str) -> Shards:
    """Commit shards for the rows in ``sample``'s period. With no ``statistics``, all columns are taken."""
    if sample != Sample(start=sample.start, end=sample.end, seed=sample.seed, controls=sample.controls):
        raise InputError("Case-control rows are sampled already: of [sample], only start and end apply to them.")
    if not network.snapshot.content["timed"] and (sample.start, sample.end) != (None, None):
        raise InputError('[sample] start and end need a column of times. Name it: columns = { time = "day" }.')
    start, end = network.period(sample)
    folder, (path,) = Folder(root, "shards"), network.paths("rows")
    file = pq.ParquetFile(path)
    stored = file.schema_arrow.names
    parsed = {statistic: _parse(statistic, network.attributes) for statistic in statistics or network.attributes}
    members = sum(name.startswith(f"{ATTRIBUTE}{network.attributes[0]}#") for name in stored)
    sources = {s: [f"{ATTRIBUTE}{name}#{j}" for j in range(members)] for s, (_, name) in parsed.items()}
    columns = [Column(statistic, statistic, levels=_levels(file, names)) for statistic, names in sources.items()]

    def write(batch: pa.RecordBatch, target: Path) -> dict[str, Any]:
        def nodes(end: str) -> NDArray[np.int32]:
            unknown = np.full(batch.num_rows, -1, np.int32)
            return np.array(
                [batch[f"{end}#{j}"] if f"{end}#{j}" in stored else unknown for j in range(members)], np.int32
            )

        block = Block(
            **{name: batch[name].to_numpy() for name in ("event", "time", "cluster")},
            risk_set_size=np.zeros(batch.num_rows, np.int64),
            n_members=np.full(batch.num_rows, members, np.int16),
            sender=nodes("sender")[: members if "sender#1" in stored else 1],
            receiver=nodes("receiver"),
            offset=None,
            values={c.name: _values([batch[n] for n in sources[c.name]], c, parsed[c.name][0]) for c in columns},
        )
        return write_shard(target, block)

    parts = []
    for number, batch in enumerate(file.iter_batches(4 * GROUP_EVENTS)):
        time = batch["time"].to_numpy()
        if (modelled := batch.filter((start <= time) & (time <= end))).num_rows:
            name = f"shard-{digest(Path(path).name, number, start, end, list(parsed))}.parquet"
            parts.append(folder.write(name, partial(write, modelled)))
    if not parts:
        raise InputError("No case-control row is left to model. Check the file, and start and end in [sample].")
    outside = file.metadata.num_rows - sum(part.info["events"] for part in parts)
    return commit_shards(folder, key, parts, columns, members=members, dated=network.dated, history_only=outside)
