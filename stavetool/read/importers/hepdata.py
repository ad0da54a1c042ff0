"""Tables in HEPData's YAML format → a stave file."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from stavetool.errors import Diagnostic, InputError
from stavetool.read.fields import Reader
from stavetool.read.importers.hepdata_errors import Point, error_fields, stated_correlation
from stavetool.read.importers.hepdata_matrices import Placed
from stavetool.read.importers.hepdata_selection import Column, Selection, select
from stavetool.read.importers.hepdata_tables import Key, choose, number, refusal
from stavetool.read.importers.hepdata_totals import UNSPLIT, listing
from stavetool.read.importers.writing import comment, keyed, listed, nested
from stavetool.read.nodes import Scalar
from stavetool.read.numbers import shown
from stavetool.read.yaml.parameters import model_parameters

Rows = dict[Point, dict[str, Any]]  # each point that is written, and its keys


def stave_file(paths: Sequence[str], selection: Selection) -> tuple[str, list[Diagnostic], list[str]]:
    """The file's text, warnings of what was decided or left out, and the paths that it was made from."""
    problems, opened = list[Diagnostic](), list[str]()
    if selection.model is not None:
        model_parameters(Reader(paths[0], problems), Scalar(selection.model, 0, 1))
    if selection.average and (selection.x or selection.model):
        raise InputError("--average writes no x; leave out --x and --model")
    default = _chosen_correlation(selection.correlation)
    columns, matrices = select(paths, selection, problems, opened)
    first, tables = columns[0], list(dict.fromkeys(column.table for column in columns))
    if len({_plain(column.variable.unit) for column in columns} - {""}) > 1:
        units = listing(list(dict.fromkeys(shown(column.variable.unit) for column in columns)))
        raise refusal(first.reader, f"these columns are in different units, {units}; choose one quantity")
    average = selection.average or (len(tables) > 1 and not selection.model and not selection.x)
    axes = [_axis(column, selection, average) for column in columns]
    average = average or None in axes
    rows = _measurements(columns, axes, average)
    if not rows:
        message = "none of these rows has a number with errors; choose others"
        raise refusal(first.reader, message, first.variable.node)
    sources, groups = _matrices(matrices, rows)
    sources = _declarations(first, rows, matrices, default, len(tables)) | sources
    if first.reader.failed:
        raise InputError(*dict.fromkeys(problems))

    origins = (", ".join(filter(None, (Path(t.file).name, t.name))) for t in tables)
    notes = [f"From HEPData: {'; '.join(origins)}. Cite the paper that each table belongs to."]
    notes += dict.fromkeys(qualifier for column in columns for qualifier in column.variable.qualifiers)
    if axes[0] is not None and not average:
        axis = first.table.inputs[axes[0]]
        notes.append(f"x is {axis.name}{f' [{axis.unit}]' * bool(axis.unit)}.")
    if not average and not selection.model:
        notes.append("Add a model, or give one to `stave fit --model`.")
    if "sys" not in sources and sum("sys" in p.errors for p in rows) > 1 and not groups:
        notes.append("sys is uncorrelated here. If the paper says otherwise, describe it under sources.")
    problems = list({problem.message: problem for problem in reversed(problems)}.values())[::-1]
    text = "".join(map(comment, [*notes, *(problem.message for problem in problems)]))
    title = ", ".join(dict.fromkeys(column.variable.name for column in columns))
    text += keyed(title=title, unit=first.variable.unit, model=selection.model)
    text += nested({"sources": sources, "groups": groups})
    return text + listed("measurements", rows.values()), problems, opened


def _chosen_correlation(typed: str | None) -> Any:
    if typed is None or (word := typed.strip().lower()) in ("none", "full", "group"):
        return typed and word
    if (rho := number(typed)) is None or abs(rho) > 1:
        raise InputError(f"--correlation: {shown(typed)} is not none, full, group or a number from -1 to 1")
    return rho


def _plain(text: str) -> str:
    """A name or a unit without its case and typesetting."""
    return re.sub(r"\\(?:mathrm|text|rm)|[\s${}\\^_~]", "", text).lower()


def _axis(column: Column, selection: Selection, average: bool) -> int | None:
    """The independent variable that serves as x. Without one, the rows are for an average."""
    names = [variable.name for variable in column.table.inputs]
    if selection.x:
        return choose(column.reader, "--x", selection.x, names)
    varying = [
        index
        for index in range(len(names))
        if len({point.key[index] for point in column.chosen if not isinstance(point.key[index], str)}) > 1
    ]
    if len(varying) > 1 and not average:
        choose(column.reader, "--x (or --average, or --rows)", None, names)
    if selection.model and not varying:
        if len(names) == 1 and len(column.points) == 1:  # such as one energy, to be fitted with other tables
            return 0
        raise refusal(column.reader, "no independent variable varies, so there is no x; leave out --model")
    return varying[0] if len(varying) == 1 else None


def _group_names(columns: list[Column]) -> list[str]:
    several_files = len({column.table.file for column in columns}) > 1
    names = []
    for column in columns:
        table, siblings = column.table, sum(other.table is column.table for other in columns)
        parts = [Path(table.file).stem] * (several_files and bool(table.name))
        parts += [table.title] * (siblings < len(columns)) + [column.variable.name] * (siblings > 1)
        names.append(", ".join(parts))
    return [name if names.count(name) == 1 and name else f"{name} ({i})" for i, name in enumerate(names, 1)]


def _quantities(columns: list[Column]) -> dict[Point, str]:
    """A name for each bin, which the columns that measure it share."""

    def axes(column: Column) -> list[int]:
        keys = [point.key for point in column.points]
        return [i for i in range(len(column.table.inputs)) if len({key[i] for key in keys}) > 1]

    def title(column: Column) -> str:
        return ", ".join(column.table.inputs[i].name for i in axes(column))

    # Within a record, another name is another observable. Two records name the same one as they please.
    titles = {(column.table.file, _plain(title(column))) for column in columns}
    several = len(titles) > len({file for file, _ in titles})
    names: dict[tuple[Key, ...], str] = {}
    found: dict[Point, str] = {}
    for column in columns:
        used, inputs = axes(column), column.table.inputs
        known, unique = set(names), len({point.key for point in column.points}) == len(column.points)
        keys = []
        for point in column.chosen:
            label = ", ".join(inputs[i].label(point.row) for i in used)
            label = label if label and unique else f"{label} row {point.row + 1}".strip()
            key = (_plain(title(column)) * several, "" if unique else label, *(point.key[i] for i in used))
            found[point] = names.setdefault(key, f"{title(column)} {label}" if several else label)
            keys.append(key)
        if known and not several:
            if known.isdisjoint(keys):
                message = f"{shown(column.table.title)} shares no bin with the tables before it"
                column.reader.warn(column.variable.node, f"{message}; give --model to fit them together")
            elif _plain(title(column)) != _plain(title(columns[0])):
                message = f"{shown(title(column))} is taken to be the same as {shown(title(columns[0]))}"
                column.reader.warn(column.variable.node, f"{message}, since they have the same bins")
    # A row such as a/b beside a and b is averaged by itself, so its name must not read as their formula.
    plain = {name for name in found.values() if name.isidentifier()}
    formulas = {
        name for name in set(found.values()) - plain if not plain.isdisjoint(re.findall(r"\w+", name))
    }
    return {point: f"{name}, as measured" if name in formulas else name for point, name in found.items()}


def _measurements(columns: list[Column], axes: list[int | None], average: bool) -> Rows:
    rows: Rows = {}
    spelling: dict[str, str] = {}
    several = len(columns) > 1
    by_bin = average and several and any(len(column.chosen) > 1 for column in columns)
    quantities = _quantities(columns) if by_bin else {}
    for column, axis, group in zip(columns, axes, _group_names(columns), strict=True):
        for point in column.chosen:
            x = "" if axis is None else point.key[axis]
            if reason := point.left_out or ("has no finite x" if not average and isinstance(x, str) else ""):
                message = f"row {point.row + 1}{f' of {shown(group)}' * several} {reason}, so it is left out"
                column.reader.warn(column.variable.nodes[point.row], message)
                continue
            fields: dict[str, Any] = {"bin": list(x)} if isinstance(x, tuple) else {"x": x}
            if by_bin:
                edges = fields if isinstance(x, tuple) else {}
                fields = {"name": f"{group}, {quantities[point]}", "quantity": quantities[point]} | edges
            elif average:
                label = ", ".join(filter(None, (each.label(point.row) for each in column.table.inputs)))
                fields = {"name": group if several else label or f"row {point.row + 1}"}
            point.errors = {spelling.setdefault(n.lower(), n): shift for n, shift in point.errors.items()}
            grouped = {"group": group} if several else {}
            rows[point] = fields | {"value": point.value} | error_fields(point.errors) | grouped
    return rows


def _matrices(matrices: list[Placed], rows: Rows) -> tuple[dict[str, Any], dict[str, Any]]:
    """`sources` for the matrices that run over every row, and `groups` for those of one group."""
    sources: dict[str, Any] = {}
    groups: dict[str, Any] = {}
    for placed in matrices:
        index = {point: i for i, point in enumerate(placed.points)}
        order = [index[point] for point in rows if point in index]
        triangle = [[placed.entries[i, j] for j in order[: n + 1]] for n, i in enumerate(order)]
        owners = {row.get("group", "") for point, row in rows.items() if point in index}
        if len(order) == len(rows):
            sources[placed.source] = {placed.kind: triangle}
        elif len(owners) == 1:
            groups.setdefault(owners.pop(), {}).setdefault(placed.kind, {})[placed.source] = triangle
        elif owners:
            mend = "import those by themselves, and join the files with `include`"
            raise placed.matrix.refusal(f"this matrix runs over several of the tables but not all; {mend}")
    return sources, groups


def _declarations(
    first: Column, rows: Rows, matrices: list[Placed], default: Any, tables: int
) -> dict[str, Any]:
    """What the labels say. A source whose label says nothing is left for the reader to ask about."""
    uses = Counter(name for point in rows for name in point.errors if name not in ("stat", "error"))
    signed = {name for point in rows for name, shift in point.errors.items() if shift.signed}
    covered = {(each.source, point) for each in matrices for point in each.points}
    without_matrix = {name for point in rows for name in point.errors if (name, point) not in covered}
    declared, silent, across = {}, [], []
    for name, count in uses.items():
        correlation: Any = stated_correlation(name) or default
        if name in ("sys", UNSPLIT, "remainder") or name not in without_matrix or count == 1:
            needed = name in signed or (name != "sys" and count > 1)
            correlation = "none" if needed else None
        elif correlation is None:
            silent.append(name)
        elif stated_correlation(name) == "full" and tables > 1:
            across += [name] * (len({row["group"] for p, row in rows.items() if name in p.errors}) > 1)
        if correlation is not None:
            # Unlike none, a correlation of 0 allows shifts with signs.
            declared[name] = {"correlation": 0 if correlation == "none" and name in signed else correlation}
    if silent:
        mend = "state each under sources from the paper, or give --correlation for all"
        first.reader.warn(first.variable.node, f"no label gives the correlation of {listing(silent)}; {mend}")
    if across:
        cause = f"{listing(across)}: taken as fully correlated between the tables too"
        first.reader.warn(first.variable.node, f"{cause}; for independent experiments, change full to group")
    return declared
