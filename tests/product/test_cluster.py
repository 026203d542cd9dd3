"""A real scheduler and two worker processes on loopback, one of which is killed."""

import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pandas as pd
import pytest
from distributed import Client
from studies import exported, write_study

from remscale import InputError, Study
from remscale.features.synth.writing import synth


def wait_for(condition):
    deadline = time.monotonic() + 240
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@pytest.mark.slow
def test_a_cluster_that_loses_a_worker_gives_the_rows_of_a_local_run(tmp_path, tiny_model):
    synth(tmp_path / "data", 20_000)
    path = write_study(
        tmp_path / "s.toml",
        format="patentsview",
        source="data",
        partition_events=200,
        kind="linear",
        controls=4,
        embedding={"model": tiny_model, "cache": "cache"},
    )
    contact = tmp_path / "scheduler.json"
    common = [
        "--scheduler-file",
        contact,
        "--host",
        "127.0.0.1",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
    ]
    commands = [["scheduler", "--port", "0"], *[["worker", "--nthreads", "1", "--no-nanny"]] * 2]
    processes = [
        subprocess.Popen([sys.executable, "-m", "dask", *command, *common], cwd=tmp_path, stderr=subprocess.DEVNULL)
        for command in commands
    ]
    try:
        wait_for(lambda: contact.exists() and contact.read_text().endswith("}"))
        address = json.loads(contact.read_text())["address"]
        with Client(address, set_as_default=False) as client, ThreadPoolExecutor(1) as pool:
            client.wait_for_workers(2, timeout=120)
            study = Study.open(path, scheduler=address)
            running = pool.submit(study.run, "features")
            wait_for(lambda: running.done() or any(study.out.glob("shards/parts/shard-*.receipt")))
            processes[1].kill()
            assert not (study.out / "shards" / "manifest.json").exists()
            running.result()
            used = client.run(
                lambda: {"remscale.features.vectors.embedding", "remscale.features.shards.job"} <= sys.modules.keys()
            )
            assert list(used.values()) == [True]
    finally:
        for process in processes:
            process.kill()
            process.wait()
    local = Study(replace(study.settings, run=replace(study.settings.run, scheduler=None)), tmp_path / "local")
    pd.testing.assert_frame_equal(exported(study), exported(local), check_exact=True)


def test_a_bad_scheduler_address_is_explained(tmp_path):
    study = Study.open(synth(tmp_path, 600, vectors=True), scheduler="nonsense://127.0.0.1:1")
    with pytest.raises(InputError, match="No Dask scheduler answers"):
        study.run("features")
