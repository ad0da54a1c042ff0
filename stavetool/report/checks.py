"""What `stave check` found, as text, JSON, GitHub annotations or JUnit XML."""

import json
from collections.abc import Callable, Sequence
from itertools import groupby

from stavetool.errors import Diagnostic, Place
from stavetool.notation import counted, printable
from stavetool.report.records import SCHEMA
from stavetool.studies.verify import Verdict
from stavetool.version import __version__

STATUSES = ("ok", "failed", "invalid")


def _tally(verdicts: Sequence[Verdict]) -> str:
    severities = [problem.severity for verdict in verdicts for problem in verdict.diagnostics]
    counts = [counted(len(verdicts), "combination")] if len(verdicts) > 1 else []
    if held := sum(verdict.held for verdict in verdicts):
        counts.append(f"{counted(held, 'expectation')} held")
    counts += [counted(severities.count(kind), kind) for kind in ("error", "warning") if kind in severities]
    return ", ".join(counts) or "valid"


def _summary(name: str, verdicts: Sequence[Verdict]) -> str:
    return f"{STATUSES[max(verdict.status for verdict in verdicts)]:8}{printable(name)}: {_tally(verdicts)}\n"


def _text(verdicts: Sequence[Verdict]) -> str:
    lines = [_summary(file, list(own)) for file, own in groupby(verdicts, lambda verdict: verdict.file)]
    return "".join(lines) + (_summary(counted(len(lines), "file"), verdicts) if len(lines) > 1 else "")


def _json(verdicts: Sequence[Verdict]) -> str:
    def problem(diagnostic: Diagnostic, file: str) -> dict[str, object]:
        place = diagnostic.place or Place(file)
        where = {"file": place.path, "line": place.line or None, "column": place.column or None}
        return {**where, "severity": diagnostic.severity, "message": diagnostic.message}

    records = (
        {"schema": SCHEMA, "version": __version__, "file": verdict.file, "title": verdict.title}
        | {"ok": not verdict.status, "status": STATUSES[verdict.status], "held": verdict.held}
        | {"diagnostics": [problem(each, verdict.file) for each in verdict.diagnostics]}
        for verdict in verdicts
    )
    return "".join(json.dumps(record) + "\n" for record in records)


def _github(verdicts: Sequence[Verdict]) -> str:
    def escaped(text: str, marks: str = "") -> str:
        for mark in "%" + marks:
            text = text.replace(mark, f"%{ord(mark):02X}")
        return printable(text)

    lines = []
    for verdict in verdicts:
        for diagnostic in verdict.diagnostics:
            place = diagnostic.place or Place(verdict.file)
            where = f"file={escaped(place.path, ':,')}" + (
                f",line={place.line},col={place.column}" * bool(place.line)
            )
            lines.append(f"::{diagnostic.severity} {where}::{escaped(diagnostic.message)}\n")
    return "".join(lines) + _summary("stave check", verdicts)


def _junit(verdicts: Sequence[Verdict]) -> str:
    from xml.etree.ElementTree import Element, SubElement, indent, tostring

    statuses = [verdict.status for verdict in verdicts]
    counts = {
        "tests": str(len(statuses)),
        "failures": str(statuses.count(1)),
        "errors": str(statuses.count(2)),
    }
    root = Element("testsuites", counts)
    suite = SubElement(root, "testsuite", {"name": "stave check", **counts})
    for verdict in verdicts:
        file = printable(verdict.file)
        name = f"{file}:{verdict.line or 1} {printable(verdict.title)}".strip()
        case = SubElement(
            suite, "testcase", classname=file, name=name, file=file, line=str(verdict.line or 1)
        )
        if verdict.diagnostics:
            detail = SubElement(case, ("system-err", "failure", "error")[verdict.status])
            detail.text = "\n".join(printable(str(each)) for each in verdict.diagnostics)
            if verdict.status:
                worst = min(verdict.diagnostics, key=lambda each: each.severity != "error")
                detail.set("message", printable(worst.message))
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


WRITERS: dict[str, Callable[[Sequence[Verdict]], str]] = {
    "text": _text,
    "json": _json,
    "github": _github,
    "junit": _junit,
}
