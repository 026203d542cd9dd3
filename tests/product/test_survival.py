"""Kill the process, or fill its disk: the committed state opens, and the next run ends with the same rows.

Set REMSCALE_KILLS=200 for the long version.
"""

import logging
import multiprocessing
import os
import random
import resource
import shutil
import signal
import subprocess
import time
from collections import Counter

import pandas as pd
import pytest
from studies import exported, remscale, write_study

from remscale import Study
from remscale.data_specs.patents import PATENT_TERMS
from remscale.data_specs.records import Record
from remscale.data_specs.versions import FORMAT_VERSIONS
from remscale.features.synth.release import Release
from remscale.features.synth.world import N_WEEKS, draw_world
from remscale.features.synth.writing import synth
from remscale.pipeline.resources import Resources
from remscale.pipeline.runtime.database import connect
from remscale.pipeline.storage.folder import Folder, write_atomically

STAGES = ["ingest", "embed", "features", "fit"]


def announce_and_run(path, pipe):
    handler = logging.Handler()
    handler.emit = lambda record: pipe.send(record.getMessage())
    logging.getLogger("remscale").addHandler(handler)
    logging.getLogger("remscale").setLevel(logging.INFO)
    Study.open(path).run()


def run_child(path, stage=None, delay=0):
    """Run a study in a child, killed ``delay`` seconds into ``stage``. Give its exit code and each stage's time."""
    context = multiprocessing.get_context("forkserver")
    modules = [
        "study",
        "pipeline.ingest.update",
        "features.vectors.embedding",
        "model.pilot.rounds",
        "model.plots.effects",
    ]
    context.set_forkserver_preload(
        ["sentence_transformers", "pandas", "pytest", "dask.threaded", *(f"remscale.{m}" for m in modules)]
    )
    ours, theirs = context.Pipe(duplex=False)
    child = context.Process(target=announce_and_run, args=(path, theirs))
    child.start()
    theirs.close()
    seconds = {}
    try:
        while True:
            name, _, message = ours.recv().partition(": ")
            if message.startswith("done in"):
                seconds[name] = float(message.split()[2])
            if name == stage and message.startswith("running"):
                time.sleep(delay)
                child.kill()
    except EOFError:
        child.join()
    return child.exitcode, seconds


def assert_committed_state_is_whole(out):
    for name in FORMAT_VERSIONS:
        snapshot = Folder(out / name, name).open()
        assert snapshot is None or snapshot.find_damage() == []


@pytest.mark.slow
def test_a_kill_at_any_moment_loses_nothing(tmp_path, tiny_model):
    release, rng = Release(draw_world(8000, 0)), random.Random(0)
    keys = {"format": "patentsview", "source": "data", "partition_events": 800, "kind": "linear"}
    path = write_study(tmp_path / "s.toml", **keys, embedding={"model": tiny_model, "cache": "s.out/cache"})
    study, phases, expected, seconds = Study.open(path), {"build": N_WEEKS - 200, "refresh": N_WEEKS}, {}, {}
    for phase, weeks in phases.items():
        release.write_tables(tmp_path / "data", weeks)
        code, seconds[phase] = run_child(path)
        assert code == 0
        expected[phase] = exported(study), study.summary()["log_likelihood"]

    kills = Counter()
    while kills.total() < int(os.environ.get("REMSCALE_KILLS", 5)):
        shutil.rmtree(study.out)
        for phase, weeks in phases.items():
            release.write_tables(tmp_path / "data", weeks)
            for stage in STAGES:
                code, _ = run_child(path, stage, rng.uniform(0, seconds[phase][stage]))
                assert code in (0, -signal.SIGKILL)
                kills[phase, stage] += code != 0
                assert_committed_state_is_whole(study.out)
            study.run()
            pd.testing.assert_frame_equal(exported(study), expected[phase][0], check_exact=True)
            assert study.summary()["log_likelihood"] == pytest.approx(expected[phase][1], rel=1e-6)
            assert not list(study.out.glob("*/parts/*.tmp"))
    print(kills.total(), "kills:", dict(kills))


@pytest.mark.slow
def test_a_full_disk_loses_nothing(tmp_path):
    synth(tmp_path / "data", 20_000, vectors=True)
    (disk := tmp_path / "disk").mkdir()
    # A small file system needs root. Without one, a limit on the size of files makes writes fail as well.
    mounted = (
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=12m", "tmpfs", disk], capture_output=True).returncode == 0
    )
    try:
        keys = {
            "format": "patentsview",
            "source": "../data",
            "vectors": "../data/vectors",
            "kind": "linear",
            "terms": PATENT_TERMS[1:],
            "proposal": "uniform",
        }
        study = Study.open(write_study(disk / "s.toml", **keys))
        study.run()
        old = exported(study)
        synth(tmp_path / "data", 30_000, seed=1, vectors=True)
        expected = exported(Study(study.settings, tmp_path / "fresh"))
        for room in (30_000, 500_000, 1_500_000)[: 3 if mounted else 2]:
            if mounted:
                (disk / "ballast").unlink(missing_ok=True)
                (disk / "ballast").write_bytes(bytes(shutil.disk_usage(disk).free - room))
            limit = None if mounted else lambda room=room: resource.setrlimit(resource.RLIMIT_FSIZE, (room // 5,) * 2)
            done = remscale("run", disk / "s.toml", preexec_fn=limit)
            assert done.returncode == 1 and "Traceback" not in done.stderr
            assert ("The disk is full" if mounted else "too large") in done.stderr
            assert_committed_state_is_whole(study.out)
        (disk / "ballast").unlink(missing_ok=True)
        assert not old.equals(expected)
        pd.testing.assert_frame_equal(exported(study), expected, check_exact=True)
    finally:
        if mounted:
            subprocess.run(["umount", "--lazy", disk], check=True)


def test_ctrl_c_in_a_query_is_an_ordinary_interrupt(tmp_path):
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt), connect(tmp_path, Resources(workers=1)) as database:
            signal.setitimer(signal.ITIMER_REAL, 0.2)
            database.run("SELECT max(hash(range)) FROM range(20_000_000_000)")
    finally:
        signal.signal(signal.SIGALRM, before)


def test_what_a_killed_writer_left_is_cleared_even_if_it_wrote_atomically_itself(tmp_path):
    folder, name, temporaries = Folder(tmp_path, "model"), f"fit-{'0' * 32}.npz", []

    def write(path):
        temporaries.append(path)
        path.write_text("whole")

    folder.commit("key", Record(), [folder.write(name, lambda path: write_atomically(path, write))])
    temporaries[0].write_text("cut off")
    folder.clean()
    assert sorted(path.name for path in (tmp_path / "parts").iterdir()) == [name, f"{name}.receipt"]
