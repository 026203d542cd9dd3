"""Time a command or a call, and find its peak resident memory."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_gb: float
    output: str


def run(*arguments: Any) -> Cost:
    """Run ``python ARGUMENTS``. Its peak memory includes mapped files."""
    with tempfile.TemporaryFile("w+") as output:
        started = time.perf_counter()
        process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - started, os.waitstatus_to_exitcode(status)
        output.seek(0)
        if process.returncode:
            raise SystemExit(f"{arguments} failed:\n{output.read()}")
        return Cost(seconds, usage.ru_maxrss * 1024 / 1e9, output.read())


def remscale(*arguments: Any) -> Cost:
    return run("-m", "remscale", *arguments)


def seconds_of(call: Callable[[], Any]) -> float:
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def show(cells: Sequence[Any]) -> None:
    """Print one row of a Markdown table."""
    print(
        "| " + " | ".join(f"{cell:,.2f}" if isinstance(cell, float) else str(cell) for cell in cells) + " |",
        flush=True,
    )


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function in a fresh process."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def own_peak_gb() -> float:
    """Give this process's peak resident memory. Unlike ``ru_maxrss``, it leaves out the parent's."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e9
