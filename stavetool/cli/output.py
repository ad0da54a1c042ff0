"""Where results go. A file is written whole or not at all, and never over an input."""

import os
import shutil
import stat
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TypedDict

from stavetool.errors import Diagnostic, InputError, Place
from stavetool.read.files import STDIN
from stavetool.read.paths import files_in, included_files

PLOT_SUFFIXES = (".png", ".pdf", ".svg")
_NOT_REPORTS = (*PLOT_SUFFIXES, ".yaml", ".yml", ".tsv", ".xml", ".xlsx", ".docx")


class Screen(TypedDict):
    width: int
    colour: bool


def _refusal(path: str, message: str) -> InputError:
    return InputError(Diagnostic(message, Place(path)))


def choose_format(format: str | None, output: str | None) -> str:
    from stavetool.report import format_for

    if format is None and output and output.lower().endswith(_NOT_REPORTS):
        raise _refusal(output, "no report has this suffix; use --plot for a figure, or give --format")
    return format or format_for(output or "") or "text"


def plot_suffix(path: str) -> str:
    """The suffix of a figure's file, with its dot."""
    if (suffix := Path(path).suffix.lower()) not in PLOT_SUFFIXES:
        raise _refusal(path, "a figure is PNG, PDF or SVG; end its name with one of those")
    return suffix


def screen(output: str | None) -> Screen:
    """The `width` and `colour` for a text report that goes to `output`."""
    if output not in (None, "-") or not sys.stdout.isatty():
        return {"width": 80, "colour": False}
    plain = bool(os.environ.get("NO_COLOR")) or os.environ.get("TERM") == "dumb"
    return {"width": shutil.get_terminal_size().columns, "colour": not plain}


def _identity(path: str | int) -> tuple[int, int] | None:
    """What makes two names the same regular file, whatever links lie between."""
    with suppress(OSError):
        status = os.stat(path)
        if stat.S_ISREG(status.st_mode):
            return status.st_dev, status.st_ino
    return None


def guard_outputs(outputs: Iterable[str | None], inputs: Iterable[str]) -> None:
    """Refuse, before any work is done, outputs that cannot be written or would destroy an input."""
    paths = [path for path in outputs if path not in (None, "-") and path is not None]
    real = [os.path.realpath(path) for path in paths]
    for path, target in zip(paths, real, strict=True):
        if real.count(target) > 1:
            raise _refusal(path, "two outputs would go to this file; give each its own")
        if os.path.isdir(target) or path.endswith(os.sep):
            raise _refusal(path, "this is a folder; give the name of a file")
        if not os.path.exists(path) and not os.path.isdir(os.path.dirname(target)):
            raise _refusal(path, "its folder does not exist; create it first")
    if existing := {identity: path for path in paths if (identity := _identity(path))}:
        files = [file for path in inputs for file in (files_in(path) if os.path.isdir(path) else [path])]
        for file in (*files, *included_files(files)):
            if (identity := _identity(0 if file == STDIN else file)) in existing:
                raise _refusal(
                    existing[identity], "this is one of the inputs; write the output somewhere else"
                )


def emit(content: str | bytes, output: str | None = None) -> None:
    """Write to the file `output`, or to standard output."""
    data = content.encode(errors="replace") if isinstance(content, str) else content
    try:
        if output is None or output == "-":
            sys.stdout.write(content) if isinstance(content, str) else sys.stdout.buffer.write(data)
            sys.stdout.flush()
        elif output.startswith(("/dev/std", "/dev/fd/")) or (
            os.path.exists(output) and not _identity(output)
        ):
            with open(output, "ab") as stream:  # a device or a pipe cannot be replaced
                stream.write(data)
        else:
            _replace(Path(os.path.realpath(output)), data)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise _refusal(output or "<stdout>", f"cannot be written: {error.strerror}") from None


def _replace(path: Path, data: bytes) -> None:
    if path.exists() and not os.access(path, os.W_OK):
        raise PermissionError(0, "the file is read-only")
    draft = path.with_name(f".stave-{os.urandom(6).hex()}.tmp")
    try:
        with draft.open("xb") as stream:
            if path.exists():
                shutil.copymode(path, draft)
            stream.write(data)
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
