"""What the tests of whole studies share."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from remscale import Study
from remscale.cli import app
from remscale.data_specs.settings.study_file import sort_keys
from remscale.data_specs.settings.writing import toml_value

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


def messages(n_events=240, n_nodes=12, seed=0):
    """A log at the times 0, 1, 2, ..., in which about a third of the messages answer an earlier one."""
    rng, rows = np.random.default_rng(seed), []
    for time in range(n_events):
        fresh = (1 + rng.choice(n_nodes, 2, replace=False)).tolist()
        rows.append([*(rows[rng.integers(time)][1::-1] if time and rng.random() < 1 / 3 else fresh), time])
    return pd.DataFrame(rows, columns=["sender", "receiver", "time"])


def call(*arguments):
    """Run a command in this process, and give what it prints."""
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def exported(study):
    with tempfile.TemporaryDirectory() as folder:
        study.export(Path(folder) / "rows.parquet")
        return pd.read_parquet(Path(folder) / "rows.parquet")


def stored(source, **keys):
    """Ingest, and give the events by id, the nodes and the counts set aside."""
    study = Study.from_tables(source, **keys)
    return contents(study.run("ingest", accept_losses=True).store)


def contents(store):
    ids = store.nodes("id").to_pylist()
    columns = {
        name: store.nodes(name).to_pylist() for name in ("time", "classes", "text_key", *store.manifest.attributes)
    }
    columns["references"] = store.references().tolist()
    events = [
        (ids[row.pop("sender")], ids[row.pop("receiver")], *row.values())
        for partition in store.partitions
        for row in store.events(partition, ["time", "sender", "receiver", *store.manifest.event_columns]).to_pylist()
    ]
    nodes = {name: {column: values[i] for column, values in columns.items()} for i, name in enumerate(ids)}
    return {"events": events, "nodes": nodes, "set_aside": store.manifest.set_aside}


def shard_files(study):
    return {path.name: path.stat().st_mtime_ns for path in study.out.glob("shards/parts/shard-*.parquet")}


def remscale(*arguments, **options):
    return subprocess.run(
        [sys.executable, "-m", "remscale", *map(str, arguments)], capture_output=True, text=True, **options
    )
