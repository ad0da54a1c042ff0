import itertools
import logging
import multiprocessing
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import pytest
from running import COMMAND, INPUTS, TWO_ROWS, stave

from stavetool.errors import InputError, StaveError
from stavetool.studies import executor
from stavetool.studies.executor import ordered_map
from stavetool.version import __version__

LOCAL = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": logging.CRITICAL}


def slow_for_small(number):
    time.sleep(0.05 * (number < 2))
    return number**2, os.getpid()


@pytest.mark.parametrize("jobs", [1, 2, None])
def test_results_come_in_input_order(jobs):
    squares, _ = zip(*ordered_map(slow_for_small, range(40), jobs=jobs), strict=True)
    assert squares == tuple(number**2 for number in range(40))


def test_work_moves_to_other_processes_once_it_proves_long(monkeypatch):
    monkeypatch.setattr(executor, "cores", lambda: 2)
    monkeypatch.setattr(executor, "WORTH_A_POOL", 0.01)
    first, *rest = (pid for _, pid in ordered_map(slow_for_small, range(6), jobs=None))
    assert first == os.getpid() and first not in rest


def test_items_are_drawn_lazily_and_stopping_leaves_no_process():
    before = set(multiprocessing.active_children())
    endless = itertools.count()
    results = ordered_map(abs, endless, jobs=2)
    assert list(itertools.islice(results, 5)) == [0, 1, 2, 3, 4]
    results.close()
    assert next(endless) < 30 and set(multiprocessing.active_children()) <= before


def test_failures_reach_the_caller():
    with pytest.raises(ValueError, match="oops"):
        list(ordered_map(int, ["1", "oops", "3"], jobs=2))
    with pytest.raises(StaveError, match="worker process was killed"):
        list(ordered_map(os._exit, [1, 1], jobs=2))


@pytest.fixture(scope="module")
def cluster():
    distributed = pytest.importorskip("distributed")
    # By default the scheduler waits 30 s for a lost worker to hand over its results.
    impatient = pytest.importorskip("dask").config.set({"distributed.comm.timeouts.connect": "3s"})
    with (
        impatient,
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, scheduler_port=0, **LOCAL) as running,
    ):
        yield running


def test_a_batch_on_dask_equals_a_local_one(cluster):
    text = "---\n".join(f"r: 0.{digit}\n{TWO_ROWS}" for digit in range(3)) + "---\nbad: 1\n"
    arguments = ("combine", "-", "--format", "json", "--toys", 200)
    remote, local = (
        stave(*arguments, "--scheduler", cluster.scheduler_address, stdin=text),
        stave(*arguments, stdin=text),
    )
    assert remote.exit_code == 2 and remote.stdout == local.stdout and remote.stdout.count("\n") == 4


def test_a_worker_lost_mid_run_costs_no_result(cluster, tmp_path):
    def square_but_die_once(marker, number):
        if number == 20 and not os.path.exists(marker):
            os.mkdir(marker)
            os._exit(1)
        return number**2

    work = partial(square_but_die_once, str(tmp_path / "died"))
    assert list(ordered_map(work, range(90), scheduler=cluster.scheduler_address)) == [
        n**2 for n in range(90)
    ]
    assert (tmp_path / "died").exists()


def test_a_malformed_address_is_a_diagnostic():
    pytest.importorskip("distributed")
    with pytest.raises(InputError, match="no Dask scheduler"):
        list(ordered_map(abs, [1], scheduler="nonsense://"))


def test_a_worker_with_another_version_is_refused(cluster, monkeypatch):
    monkeypatch.setattr(executor, "__version__", "0.0.1")
    run = stave("combine", "-", "--scheduler", cluster.scheduler_address, stdin=TWO_ROWS)
    assert (run.exit_code, run.stdout) == (2, "")
    assert f"a Dask worker has stavetool {__version__}, and this is 0.0.1" in run.stderr


def test_no_workers_and_a_lost_scheduler_each_give_one_line():
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(n_workers=0, scheduler_port=0, **LOCAL) as empty:
        command = [*COMMAND, "combine", INPUTS / "wmass.yaml", "--scheduler", empty.scheduler_address]
        run = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, encoding="utf-8")
        waiting = run.stderr.readline()
    try:
        output, lost = run.communicate(timeout=60)
    finally:
        run.kill()
    assert "has no workers" in waiting and run.returncode != 0 and output == ""
    assert "was lost" in lost and lost.count("\n") == 1


def test_windows_gets_no_more_workers_than_it_can_wait_for(monkeypatch):
    asked = []

    def threads(jobs, initializer):
        asked.append(jobs)
        return ThreadPoolExecutor(1)

    monkeypatch.setattr("concurrent.futures.process.ProcessPoolExecutor", threads)
    monkeypatch.setattr(executor, "sys", SimpleNamespace(platform="win32"))
    assert list(ordered_map(abs, range(200), jobs=128)) == list(range(200)) and asked == [61]
