"""One way to spread work: in this process, over local processes, or over a Dask cluster."""

import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from typing import TYPE_CHECKING, TypeVar

from stavetool.errors import InputError, StaveError

if TYPE_CHECKING:
    from concurrent.futures import Executor, Future

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

WORTH_A_POOL = 0.15  # seconds of work, after which starting processes costs little by comparison
CONNECT_SECONDS = 10
_QUEUED_PER_WORKER = 8
_LEAST_QUEUED_ON_DASK = 64  # an adaptive cluster grows only if it sees work waiting


def cores() -> int:
    """How many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def ordered_map(
    function: Callable[[Item], Outcome],
    items: Iterable[Item],
    *,
    jobs: int | None = 1,
    scheduler: str | None = None,
) -> Iterator[Outcome]:
    """`map`, in input order, with a bounded number of items in flight.

    With `jobs=None` the work starts in this process and moves to every core once it proves long.
    `function` and the items must be picklable.
    """
    items = iter(items)
    if scheduler is None:
        spent = 0.0
        while jobs is None and spent < WORTH_A_POOL and (first := list(islice(items, 1))):
            started = time.perf_counter()
            outcome = function(first[0])
            spent += time.perf_counter() - started
            yield outcome
        ahead = list(islice(items, jobs or cores()))
        items, jobs = chain(ahead, items), len(ahead)
        if jobs <= 1:
            yield from map(function, items)
            return
    with _processes(jobs or 1) if scheduler is None else _cluster(scheduler) as (executor, window):
        flying: deque[Future[Outcome]] = deque()
        for item in items:
            flying.append(executor.submit(function, item))
            while flying and (flying[0].done() or len(flying) >= window()):
                yield flying.popleft().result()
        while flying:
            yield flying.popleft().result()


def _start_worker() -> None:
    """Ctrl-C is the parent's business, and a worker must not outlive a parent that was killed."""
    import multiprocessing
    import signal
    import threading

    def leave_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=leave_with_parent, daemon=True).start()


@contextmanager
def _processes(jobs: int) -> Iterator[tuple["Executor", Callable[[], int]]]:
    from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

    pool = ProcessPoolExecutor(jobs, initializer=_start_worker)
    try:
        yield pool, lambda: _QUEUED_PER_WORKER * jobs
    except BrokenProcessPool:
        raise StaveError(
            "a worker process was killed, perhaps for lack of memory; use fewer --jobs"
        ) from None
    except BaseException:
        # Shutting down would wait for the running items; `kill_workers` arrives only with Python 3.14.
        for worker in list(pool._processes.values()):
            worker.kill()
        raise
    finally:
        pool.shutdown()


@contextmanager
def _cluster(address: str) -> Iterator[tuple["Executor", Callable[[], int]]]:
    from concurrent.futures import CancelledError

    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise InputError('--scheduler needs Dask; install it with pip install "dask[distributed]"') from None
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"no Dask scheduler answers at {address!r} ({error}); check the address") from None
    threads, asked = 0, -float("inf")

    def window() -> int:
        nonlocal threads, asked
        if time.monotonic() - asked > 5:
            threads, asked = sum(client.nthreads().values()), time.monotonic()
        return max(_LEAST_QUEUED_ON_DASK, _QUEUED_PER_WORKER * threads)

    with client:
        try:
            # The scheduler runs a lost worker's items again, so only repeated losses arrive here.
            yield client.get_executor(pure=False), window
        except (KilledWorker, CancelledError) as error:
            raise StaveError(f"the Dask cluster lost the work ({error}); see its logs") from None
