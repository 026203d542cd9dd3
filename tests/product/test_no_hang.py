"""Small hostile inputs are refused within the memory setting, and nothing waits without a word."""

import gzip
import signal
import subprocess
import sys
import time

import openpyxl
import psutil
import pytest
from studies import messages, write_study

from remscale import InputError
from remscale.pipeline.runtime import executor
from remscale.pipeline.runtime.executor import Cluster

CAP = 10**9


def run_capped(path):
    """Run a study, and kill it should it pass the cap."""
    child = psutil.Popen([sys.executable, "-m", "remscale", "run", path], stderr=subprocess.PIPE, text=True)
    while child.poll() is None:
        if child.memory_info().rss > CAP:
            child.kill()
            pytest.fail("it passed the memory setting")
        time.sleep(0.01)
    return child.stderr.read()


def far_cell(path):
    book = openpyxl.Workbook()
    for row in [("sender", "receiver", "time"), *messages().values.tolist()]:
        book.active.append(row)
    book.active["XFD20000"] = "x"
    book.save(path)


def one_time(path):
    path.write_bytes(gzip.compress(b"sender,receiver,time\n" + b"1,2,1\n" * 10**7))


@pytest.mark.parametrize(
    ("name", "write", "keys", "message"),
    [
        ("e.xlsx", far_cell, {}, "as far as row 20,000 and column 16,384"),
        ("e.csv.gz", one_time, {}, "10,000,000 rows share one time"),
        ("e.csv", messages().to_csv, {"architecture": [4096] * 16, "terms": ["inertia"]}, "smaller architecture"),
    ],
    ids=["far cell", "one time", "deep network"],
)
@pytest.mark.slow
def test_a_small_input_that_would_fill_the_memory_is_refused(tmp_path, name, write, keys, message):
    write(tmp_path / name)
    said = run_capped(write_study(tmp_path / "s.toml", source=name, network="repeated", memory="1GB", **keys))
    assert message in said and "Traceback" not in said


FORK = """
import multiprocessing, remscale
def fit():
    return remscale.fit("e.csv", network="repeated").summary()["log_likelihood"]
first = fit()
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert abs(pool.apply_async(fit).get(120) - first) < 1e-3
"""


@pytest.mark.slow
def test_dream_fits_in_a_child_forked_after_a_fit(tmp_path):
    messages(900, 30).to_csv(tmp_path / "e.csv")
    done = subprocess.run([sys.executable, "-c", FORK], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    "plugin",
    [
        "import time\ntry:\n    print(flush=True); time.sleep(600)\nexcept BaseException:\n    time.sleep(600)",
        "open('slow.py', 'w').write('import time; print(1, flush=True); time.sleep(600)')\nimport slow",
    ],
    ids=["swallowed", "in an import"],
)
def test_ctrl_c_always_ends_a_command(tmp_path, plugin):
    (tmp_path / "p.py").write_text(plugin)
    path = write_study(tmp_path / "s.toml", source="e.csv", plugins=["p.py"], terms=["inertia"])
    command = [sys.executable, "-m", "remscale", "run", path]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as child:
        child.stdout.readline()
        child.send_signal(signal.SIGINT)
        try:
            assert (child.wait(120), child.stderr.read()) == (130, "")
        finally:
            child.kill()


def test_a_scheduler_with_no_worker_is_named(monkeypatch, caplog):
    from distributed import LocalCluster

    monkeypatch.setattr(executor, "WORKER_WAIT_SECONDS", 0.1)
    with LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None) as cluster:
        workless = Cluster(cluster.scheduler_address)
        for wait in (workless.count_workers, lambda: workless.run(abs, [1], "")):
            with pytest.raises(InputError, match="has no worker"):
                wait()
    assert "Waiting up to" in caplog.text
