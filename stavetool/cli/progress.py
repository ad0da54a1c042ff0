"""A progress bar on standard error: only on a terminal, and only once the work has taken a while."""

import shutil
import sys
import time
from collections.abc import Iterable, Iterator
from typing import Self, TypeVar

T = TypeVar("T")

DELAY = 1.0
_REDRAW = 0.1
_LENGTH = 24


class ProgressBar:
    """A context manager that can be given as `Options.progress`. It erases itself at the end."""

    def __init__(self) -> None:
        self.visible = sys.stderr.isatty()
        self._due = time.monotonic() + DELAY
        self._drawn = False

    def __call__(self, task: str, fraction: float) -> None:
        if self.visible and time.monotonic() >= self._due:
            self._due, self._drawn = time.monotonic() + _REDRAW, True
            done = round(_LENGTH * min(max(fraction, 0), 1))
            line = f"[{'#' * done:-<{_LENGTH}}] {fraction:4.0%} {task}"
            sys.stderr.write(f"\r{line[: shutil.get_terminal_size().columns - 1]}\x1b[K")
            sys.stderr.flush()

    def over(self, items: Iterable[T], total: int, task: str) -> Iterator[T]:
        for done, item in enumerate(items, 1):
            yield item
            self(f"{task} {done:,} of {total:,}", done / max(total, done))

    def erase(self) -> None:
        if self._drawn:
            self._drawn = False
            sys.stderr.write("\r\x1b[K")
            sys.stderr.flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.erase()

    def __reduce__(self) -> tuple[object, ...]:
        return _hidden_bar, ()  # a copy in a worker process must not draw


def _hidden_bar() -> ProgressBar:
    bar = ProgressBar()
    bar.visible = False
    return bar
