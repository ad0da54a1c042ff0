"""What can go wrong, and where in the input it went wrong."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class Place:
    """A position in an input. Lines and columns count from 1; 0 means unknown."""

    path: str
    line: int = 0
    column: int = 0

    def __str__(self) -> str:
        return f"{self.path}:{self.line}:{self.column}" if self.line else self.path


@dataclass(frozen=True, slots=True)
class Diagnostic:
    """One problem. The message gives the cause and the mend."""

    message: str
    place: Place | None = None
    severity: Literal["error", "warning"] = "error"

    def __str__(self) -> str:
        return f"{self.place or 'stave'}: {self.severity}: {self.message}"


class StaveError(Exception):
    """The base of every error that stave raises on purpose.

    `problems` are messages or Diagnostics. `diagnostics` holds them, each with its `message` and `place`.

        try:
            result = combine(load("wmass.yaml"))
        except StaveError as error:
            print(*error.diagnostics, sep="; ")
    """

    def __init__(self, *problems: Diagnostic | str) -> None:
        self.diagnostics = tuple(Diagnostic(p) if isinstance(p, str) else p for p in problems)
        super().__init__(*self.diagnostics)

    def __str__(self) -> str:
        return "\n".join(map(str, self.diagnostics))


class InputError(StaveError, ValueError):
    """The input or an option is wrong. Its `diagnostics` give every fault, with its place.

    try:
        table = load("wmass.yaml")
    except InputError as error:
        lines = [problem.place.line for problem in error.diagnostics if problem.place]
    """


class FitError(StaveError):
    """A fit or a sampler did not converge, so there is no result. The message says what to try.

    try:
        result = combine(table, "bayes")
    except FitError:
        result = combine(table, "gvm")
    """
