"""Telling the input of a tool that stave imports from a stave file."""

import re

from stavetool.errors import Diagnostic, InputError, Place
from stavetool.read.files import File

_HEAD = 200_000  # characters; each sign comes early, and a large sheet should not be searched to its end
_OWN = re.compile(r"^(measurements|include)\s*:", re.MULTILINE | re.IGNORECASE)
_SIGNS = (
    (
        "hepdata",
        "from HEPData",
        r"^((in)?dependent_variables|data_file)\s*:|\"(in)?dependent_variables\"\s*:",
    ),
    ("convino", "an input of Convino", r"^[ \t]*\[end (inputs?|observables|hessian|not fitted|estimates)\]"),
    ("gvm", "an input of gvm-combinations", r"^[ \t]+(n_meas|n_syst|error-on-error|central)\s*:"),
)


def refuse_foreign(file: File) -> None:
    head = file.text[:_HEAD]
    for importer, what, sign in () if _OWN.search(head) else _SIGNS:
        if re.search(sign, head, re.MULTILINE):
            given = "CONFIG" if importer == "convino" else file.name
            mend = f"convert it with `stave import {importer} {given}`"
            raise InputError(Diagnostic(f"this is {what}, not a stave file; {mend}", Place(file.name)))
