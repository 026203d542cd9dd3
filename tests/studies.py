"""What the tests of whole studies share."""

import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
import pytest

from remscale import Study
from remscale.data_specs.study_file import sort_keys, toml_value

ROOT = Path(__file__).parents[1]
REAL = ROOT.parent / "shared" / "data"
needs_real_data = pytest.mark.skipif(not REAL.is_dir(), reason="the real data is not in ../shared/data")


def write_study(path, **keys):
    tables = sort_keys(keys)
    path.write_text(
        "".join(
            f"[{name}]\n" + "".join(f"{k} = {toml_value(v)}\n" for k, v in table.items())
            for name, table in tables.items()
        )
    )
    return path


def exported(study):
    with tempfile.TemporaryDirectory() as folder:
        study.export(Path(folder) / "rows.parquet")
        return pd.read_parquet(Path(folder) / "rows.parquet")


def stored(source, **keys):
    """Ingest, and give the events by id, the nodes and the counts set aside."""
    study = Study.from_tables(source, **keys)
    return contents(study.run("ingest", accept_losses=True).network)


def contents(network):
    ids = network.nodes("id").to_pylist()
    columns = {name: network.nodes(name).to_pylist() for name in ("time", "classes", "text_key", *network.attributes)}
    columns["references"] = network.references().tolist()
    events = [
        (ids[row.pop("sender")], ids[row.pop("receiver")], *row.values())
        for partition in network.partitions
        for row in network.events(partition, ["time", "sender", "receiver", *network.event_columns]).to_pylist()
    ]
    nodes = {name: {column: values[i] for column, values in columns.items()} for i, name in enumerate(ids)}
    return {"events": events, "nodes": nodes, "set_aside": network.set_aside}


def shard_files(study):
    return {path.name: path.stat().st_mtime_ns for path in study.out.glob("shards/parts/shard-*.parquet")}


def remscale(*arguments, **options):
    return subprocess.run(
        [sys.executable, "-m", "remscale", *map(str, arguments)], capture_output=True, text=True, **options
    )
