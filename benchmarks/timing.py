"""What the benchmarks share: their inputs, their clock and their table."""

import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

import stavetool

ROOT = Path(__file__).parent.parent
STAVE = str(Path(sys.executable).with_name("stave"))


def example(name):
    return next(
        path for folder in ("inputs", "tests/cases") for path in (ROOT / folder).rglob(f"{name}.yaml")
    )


def timed(work, seconds=3.0):
    """The best time of as many runs as fit in `seconds`, and the outcome."""
    times = []
    while sum(times) < seconds:
        start = time.perf_counter()
        outcome = work()
        times.append(time.perf_counter() - start)
    return min(times), outcome


def process(*command):
    return lambda: subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True).stdout


def in_process(table, method, **options):
    # A copy each time, so that nothing cached from the run before is used.
    return lambda: stavetool.combine(replace(table), method, **options)


def require_agreement(ours, theirs, allowed):
    if not np.allclose(ours, theirs, rtol=0, atol=allowed):
        raise SystemExit(f"the answers differ: stave has {ours}, the peer {theirs}")


def show(work, ours, theirs, ratio, goal):
    print(f"| {work} | {ours} | {theirs} | {ratio:,.1f}× | {goal} |", flush=True)


def show_times(work, ours, theirs, goal):
    show(work, f"{ours * 1e3:,.1f} ms", f"{theirs * 1e3:,.1f} ms", theirs / ours, f"{goal}×")
