"""One way to spread work: in this process, over local processes, or over a Dask cluster."""

import os
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain, islice
from typing import Any, NamedTuple, TypeVar

from stavetool.errors import Diagnostic, InputError, StaveError
from stavetool.version import __version__

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

WORTH_A_POOL = 0.15  # seconds of work, after which starting processes costs little by comparison
CONNECT_SECONDS = 10
_QUEUED_PER_WORKER = 8
_LEAST_QUEUED_ON_DASK = 64  # an adaptive cluster grows only if it sees work waiting
_LOOK_SECONDS = 2  # how often to ask the scheduler for its workers
_MOST_ON_WINDOWS = 61  # a process there cannot wait on more handles


class _Pool(NamedTuple):
    submit: Callable[[Callable[[Any], Any], Any], Any]  # a function and its item → a future
    result: Callable[[Any], Any]  # waits for a future
    window: Callable[[], int]  # how many items to keep in flight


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
    with _processes(jobs or 1) if scheduler is None else _cluster(scheduler) as pool:
        flying: deque[Any] = deque()
        for item in items:
            flying.append(pool.submit(function, item))
            while flying and (flying[0].done() or len(flying) >= pool.window()):
                yield pool.result(flying.popleft())
        while flying:
            yield pool.result(flying.popleft())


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
def _processes(jobs: int) -> Iterator[_Pool]:
    from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

    jobs = min(jobs, _MOST_ON_WINDOWS) if sys.platform == "win32" else jobs
    pool = ProcessPoolExecutor(jobs, initializer=_start_worker)
    try:
        yield _Pool(pool.submit, lambda future: future.result(), lambda: _QUEUED_PER_WORKER * jobs)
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


def _versioned(wanted: str) -> Callable[[bytes], tuple[str | None, Any]]:
    """A task that gives its worker's version, and does the work only if that is the one wanted.

    Workers may join at any time, so each task checks. Being local, this function travels as code, and it
    unpickles nothing of stavetool's until the versions agree.
    """

    def stave(work: bytes) -> tuple[str | None, Any]:
        import pickle

        try:
            from stavetool import __version__ as found
        except ImportError:
            return None, None
        if found != wanted:
            return found, None
        function, item = pickle.loads(work)
        return found, function(item)

    return stave


@contextmanager
def _quiet_dask() -> Iterator[None]:
    """Dask logs a traceback for each broken connection, which the caller reports in one line."""
    import logging

    logger = logging.getLogger("distributed")
    loggers = {each: each.level for each in (logger, logger.getChild("client"))}
    for each in loggers:
        each.setLevel(logging.CRITICAL + 1)
    try:
        yield
    finally:
        for each, level in loggers.items():
            each.setLevel(level)


@contextmanager
def _cluster(address: str) -> Iterator[_Pool]:
    from concurrent.futures import CancelledError

    try:
        from distributed import Client, KilledWorker
        from distributed.comm.core import CommClosedError
        from distributed.protocol.pickle import dumps
    except ImportError:
        raise InputError('--scheduler needs Dask; install it with pip install "dask[distributed]"') from None
    task = _versioned(__version__)
    threads: int | None = None
    asked = -float("inf")

    def window() -> int:
        nonlocal threads, asked
        if time.monotonic() - asked > _LOOK_SECONDS:
            before, threads, asked = threads, sum(client.nthreads().values()), time.monotonic()
            if threads == 0 != before:  # no error, since a batch system may yet start some
                message = f"the Dask scheduler at {address} has no workers; waiting for one (Ctrl-C stops)"
                print(Diagnostic(message, severity="warning"), file=sys.stderr, flush=True)
        return max(_LEAST_QUEUED_ON_DASK, _QUEUED_PER_WORKER * (threads or 0))

    def submit(function: Callable[[Any], Any], item: Any) -> Any:
        return client.submit(task, dumps((function, item)), pure=False)

    def result(future: Any) -> Any:
        while not future.done():
            with suppress(TimeoutError):
                future.exception(timeout=_LOOK_SECONDS)
            window()
        found, outcome = future.result()
        if found != __version__:
            has = f"stavetool {found}" if found else "no stavetool"
            raise InputError(f"a Dask worker has {has}, and this is {__version__}; install the same on all")
        return outcome

    with _quiet_dask():
        try:
            client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            message = f"no Dask scheduler answers at {address!r} ({error}); check the address"
            raise InputError(message) from None
        with client:
            try:
                yield _Pool(submit, result, window)
            except Exception as error:
                # A closed client fails in many ways, depending on the call that first notices.
                if client.status != "running" or isinstance(error, CommClosedError):
                    raise StaveError(f"the Dask scheduler at {address} was lost; restart it") from None
                # The scheduler runs a lost worker's items again, so only repeated losses arrive here.
                if isinstance(error, KilledWorker | CancelledError):
                    raise StaveError(f"the Dask cluster lost the work ({error}); see its logs") from None
                raise
