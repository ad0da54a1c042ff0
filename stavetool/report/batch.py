"""The summary of many combinations."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple

from stavetool import notation
from stavetool.plot.labels import full_label, method_name
from stavetool.report.document import Block, Failure, Field, Grid, Heading, Sentences, View, file_of, titled
from stavetool.report.estimates import fit_fields, statistics_note
from stavetool.results import Analysis, GoodnessOfFit
from stavetool.table import AVERAGE, Table


class _Row(NamedTuple):
    method: str
    parameter: str = ""
    estimate: str = ""
    gof: GoodnessOfFit = GoodnessOfFit()


def _shared_start(files: list[str]) -> str:
    """The one file that holds them all, or else their common folder."""
    if len(files) > len(set(files)) == 1:
        return files[0]
    folders = zip(*(file.split(os.sep)[:-1] for file in files), strict=False)
    return "".join(names[0] + os.sep for names in takewhile(lambda names: len(set(names)) == 1, folders))


def _one_unit(table: Table) -> bool:
    return table.is_average and not table.derived


def _labels(entries: Sequence[Analysis | Failure]) -> tuple[str, list[str]]:
    """What the paths have in common, and a name for each entry. Documents of one file go by their titles."""
    files = [entry.file if isinstance(entry, Failure) else file_of(entry.table) for entry in entries]
    shared, totals, seen, labels = _shared_start(files), Counter(files), Counter[str](), []
    for entry, file in zip(entries, files, strict=True):
        seen[file] += 1
        title = entry.title if isinstance(entry, Failure) else entry.table.title
        parts = (file.removeprefix(shared), (title or f"document {seen[file]}") if totals[file] > 1 else "")
        unit = entry.table.unit if isinstance(entry, Analysis) and _one_unit(entry.table) else ""
        labels.append(titled(": ".join(filter(None, parts)), unit))
    return shared, labels


def _rows(entry: Analysis | Failure, rounding: str) -> Iterator[_Row]:
    if isinstance(entry, Failure):
        yield _Row("failed")
        return
    for name, result in entry.results.items():
        split = any(len(estimate.intervals) > 1 for estimate in result.parameters.values())
        row = _Row(full_label(entry, name) + " *" * split, gof=result.gof)
        for parameter, estimate in result.parameters.items():
            text = notation.estimate_text(estimate, rounding)
            yield row._replace(parameter="" if parameter == AVERAGE else parameter, estimate=text)
            row = _Row("")
    yield from (_Row(f"{name} failed") for name in entry.failures)


def _problems(entry: Analysis | Failure, label: str) -> list[str]:
    if isinstance(entry, Analysis):
        return [f"{label}: {name}: {why}" for name, why in entry.failures.items()]
    return [line if line.startswith(entry.file) else f"{label}: {line}" for line in entry.message.split("\n")]


def describe_batch(entries: Sequence[Analysis | Failure], view: View) -> list[Block]:
    shared, labels = _labels(entries)
    names, rows, problems = [], [], []
    for entry, label in zip(entries, labels, strict=True):
        own = list(_rows(entry, view.rounding))
        names += [label] + [""] * (len(own) - 1)
        rows += own
        problems += _problems(entry, label)
    statistic, p_value, significance = fit_fields([row.gof for row in rows])
    columns = [
        Field("input", names, numeric=False),
        Field("method", [row.method for row in rows], numeric=False),
        Field("parameter", [row.parameter for row in rows], numeric=False),
        Field("estimate", [row.estimate for row in rows], ragged=True),
        replace(statistic, spare=1),
        p_value,
        significance,
    ]
    levels = {notation.level_text(entry.options.cl) for entry in entries if isinstance(entry, Analysis)}
    subtitle = [f"Errors at {level} confidence." for level in sorted(levels)] + [f"In {shared}"] * bool(
        shared
    )
    note = "* The interval has several pieces." * any(row.method.endswith(" *") for row in rows)
    analyses = (entry for entry in entries if isinstance(entry, Analysis))
    fits = ((method_name(each.table, m), r.gof) for each in analyses for m, r in each.results.items())
    note = f"{note} {statistics_note(fits)}".strip()
    tones = {index: "alert" for index, row in enumerate(rows) if not row.estimate}
    return [
        Heading(notation.counted(len(entries), "combination"), " ".join(subtitle)),
        Grid("", columns, note, keys=2, tones=tones),
        Sentences(problems, "Failures"),
    ]
