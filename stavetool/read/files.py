"""From a path to text, within the size limit."""

import hashlib
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from charset_normalizer import from_bytes

from stavetool.errors import Diagnostic, InputError, Place
from stavetool.read.sheets import workbooks

MAX_BYTES = 64 * 2**20
STDIN = "-"

_WIDE_SPACES = re.compile("[\xa0\u2000-\u200a\u202f\u205f\u3000]")
_INVISIBLE = re.compile("[\u200b\u200e\u200f\u2060\ufeff]")


@dataclass(frozen=True)
class File:
    name: str  # as diagnostics show it
    text: str
    digest: str
    array: bytes = b""  # a NumPy file as it was saved, which has no text


def read_file(path: str) -> File:
    """The text of a file or standard input, with plain line ends and plain spaces. A workbook gives CSV."""
    name = "<stdin>" if path == STDIN else path

    def refusal(message: str) -> InputError:
        return InputError(Diagnostic(message, Place(name)))

    try:
        if path == STDIN:
            data = sys.stdin.buffer.read(MAX_BYTES + 1)
        else:
            with Path(path).open("rb") as stream:
                data = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise refusal(f"cannot be read: {error.strerror}; check the path") from None
    if len(data) > MAX_BYTES:
        raise refusal(f"the file is over the limit of {MAX_BYTES // 2**20} MB; split it")
    digest = hashlib.sha256(data).hexdigest()
    if data.startswith(b"\x93NUMPY"):
        return File(name, "", digest, data)
    if name.lower().endswith(workbooks.SUFFIXES):
        try:
            return File(name, _plain(workbooks.as_text(data)), digest)
        except ValueError as error:
            raise refusal(str(error)) from None
    # With no sample to judge by, the first encoding that fits is taken, so nothing rests on a guess.
    encodings = ["utf_8", "utf_16", "cp1252"]
    match = from_bytes(data, steps=1, chunk_size=0, cp_isolation=encodings, preemptive_behaviour=False).best()
    text = "\0" if match is None else str(match)
    if "\0" in text:
        raise refusal(
            "this is not a text file in a known encoding; save it as YAML or CSV in UTF-8, or as .xlsx"
        )
    return File(name, _plain(text), digest)


def _plain(text: str) -> str:
    if not text.isascii():
        text = _INVISIBLE.sub("", _WIDE_SPACES.sub(" ", text))
    return text.replace("\r\n", "\n").replace("\r", "\n")
