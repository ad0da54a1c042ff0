"""Problems, on their way to standard error."""

import os
import sys
from collections.abc import Iterable

from stavetool.errors import Diagnostic, InputError, Place, StaveError


def show(diagnostics: Iterable[Diagnostic]) -> None:
    from stavetool.notation import printable

    if lines := "".join(f"{printable(str(diagnostic))}\n" for diagnostic in diagnostics):
        sys.stderr.write(("\r\x1b[K" if sys.stderr.isatty() else "") + lines)  # over any progress bar
        sys.stderr.flush()


def as_stave_error(error: Exception, place: Place | None = None) -> StaveError:
    """Any exception as diagnostics, placed at `place` unless they know better."""
    if isinstance(error, StaveError):
        return type(error)(*(Diagnostic(d.message, d.place or place, d.severity) for d in error.diagnostics))
    if os.environ.get("STAVE_TRACEBACK"):
        raise error
    if isinstance(error, MemoryError):
        return StaveError(Diagnostic("out of memory; use fewer toys, methods or measurements", place))
    mend = "this is a fault in stave or a plug-in; STAVE_TRACEBACK=1 shows where"
    return StaveError(Diagnostic(f"{type(error).__name__}: {error}; {mend}", place))


def exit_code(error: StaveError) -> int:
    return 2 if isinstance(error, InputError) else 1
