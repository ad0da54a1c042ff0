"""A configuration of Convino (Kieseler, arXiv:1706.01681) and its measurement files → a stave file."""

import re
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

from stavetool.errors import Diagnostic, InputError, Place
from stavetool.read import numbers
from stavetool.read.files import read_file
from stavetool.read.importers.writing import comment, listed, nested, shifts, unused_name
from stavetool.read.numbers import shown
from stavetool.table import suggestion

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_UP_AND_DOWN = re.compile(rf"\(([-+]?{_NUMBER})([-+]{_NUMBER})\)")
_CORRELATED = re.compile(r"\s*\(([^&()]*)(?:&[^()]*)?\)\s*([^\s+]+)\s*(?:\+|$)")  # (0.2 & scan range) NAME +


class Line(NamedTuple):
    text: str
    place: Place

    def refusal(self, message: str) -> InputError:
        return InputError(Diagnostic(message, self.place))

    def number(self, text: str) -> Decimal:
        try:
            return numbers.exact_number(text)
        except ValueError as error:
            raise self.refusal(str(error)) from None

    def setting(self) -> tuple[str, "Line"]:
        key, equals, value = self.text.partition("=")
        if not equals:
            raise self.refusal(f"{shown(self.text)} has no =; write NAME = VALUE, or start a comment with #")
        return key.strip(), Line(value.strip(" \t;"), self.place)

    def path(self) -> str:
        path = Path(self.place.path).parent / self.text
        if not path.is_file():
            raise self.refusal(f"there is no file {str(path)!r}; give its path from this file's folder")
        return str(path)


def _lines(path: str, opened: list[str]) -> list[Line]:
    file = read_file(path)
    opened.append(path)
    return [Line(text.strip(), Place(file.name, n, 1)) for n, text in enumerate(file.text.split("\n"), 1)]


def _blocks(path: str, opened: list[str]) -> dict[str, list[Line]]:
    """The lines between each [name] and its [end name], without comments, and with any #!FILE in place."""
    blocks: dict[str, list[Line]] = {}
    name, pending, included = None, _lines(path, opened)[::-1], set[Path]()
    while pending:
        line = pending.pop()
        text = line.text.partition("#")[0].strip()
        if marker := re.fullmatch(r"\[\s*(end\s)?\s*([^\]]*?)\s*\]", text):
            name = None if marker[1] else marker[2].lower()
        elif name and line.text.startswith("#!FILE"):
            other = Line(line.text[2:].partition("#")[0], line.place).setting()[1].path()
            if Path(other).resolve() in included:
                raise line.refusal("this file is already included; remove the line")
            included.add(Path(other).resolve())
            pending += _lines(other, opened)[::-1]
        elif name and text:
            blocks.setdefault(name, []).append(Line(text, line.place))
    return blocks


def _settings(lines: list[Line]) -> dict[str, Line]:
    return dict(line.setting() for line in lines)


def _numbered(settings: dict[str, Line], count: str, prefix: str, where: str) -> list[Line]:
    """The settings prefix0, prefix1, ...: as many as `count` says."""
    if count not in settings:
        raise InputError(
            Diagnostic(f"{count} is missing, so this is not the Convino file needed", Place(where))
        )
    found = []
    for index in range(int(settings[count].number(settings[count].text))):
        if f"{prefix}{index}" not in settings:
            raise settings[count].refusal(f"{prefix}{index} is missing; add it, or lower {count}")
        found.append(settings[f"{prefix}{index}"])
    return found


@dataclass
class Experiment:
    """One measurement file."""

    values: dict[str, Decimal]
    fitted: list[str] = field(default_factory=list)  # the estimates and sources of its matrix
    matrix: dict[str, Any] = field(default_factory=dict)  # `hessian` or `covariance`
    stat: dict[str, Decimal] = field(default_factory=dict)
    external: dict[str, dict[str, tuple[float, float]]] = field(
        default_factory=dict
    )  # by source and estimate
    relative: set[str] = field(default_factory=set)

    @property
    def sources(self) -> list[str]:
        return [*(name for name in self.fitted if name not in self.values), *self.external]


def _read_matrix(experiment: Experiment, lines: list[Line], hessian: bool) -> None:
    """A lower triangle. In a correlation matrix, each name is followed by its error in brackets."""
    rows, errors = [], []
    for count, line in enumerate(lines, 1):
        name, *cells = re.sub(r"[()]", " ", line.text).split() or [""]
        if len(cells) - (not hessian) not in (count, len(lines)):
            wanted = f"a name{'' if hessian else ', its error in brackets'} and {count} numbers"
            raise line.refusal(f"this row of the triangle needs {wanted}")
        if name in experiment.fitted:
            raise line.refusal(f"{shown(name)} has two rows; keep one")
        experiment.fitted.append(name)
        errors.append(Decimal(1) if hessian else line.number(cells.pop(0)))
        rows.append(
            [line.number(cell) * errors[-1] * error for cell, error in zip(cells, errors, strict=False)]
        )
    experiment.matrix = {"hessian" if hessian else "covariance": rows}


def _read_external(experiment: Experiment, header: Line, lines: list[Line]) -> None:
    names = header.text.split()
    if len(set(names)) < len(names) or set(names) & set(experiment.fitted):
        raise header.refusal("an uncertainty is named twice in this file; give each its own name")
    for line in lines:
        estimate, *cells = re.findall(r"\([^()]*\)|\S+", line.text)
        if estimate not in experiment.values:
            raise line.refusal(
                f"{shown(estimate)} is not under [estimates]{suggestion(estimate, experiment.values)}"
            )
        if len(cells) != len(names):
            raise line.refusal(
                f"this row has {len(cells)} uncertainties; give one for each of {len(names)} names"
            )
        for name, cell in zip(names, cells, strict=True):
            pair = _UP_AND_DOWN.fullmatch(cell.replace(" ", ""))
            up, down = map(line.number, pair.groups()) if pair else (size := line.number(cell), -size)
            if name != "stat":
                experiment.external.setdefault(name, {})[estimate] = float(up), float(down)
            elif not experiment.fitted:  # a matrix holds the statistical error already
                experiment.stat[estimate] = up


def _experiment(path: str, opened: list[str]) -> Experiment:
    blocks = _blocks(path, opened)
    settings = _settings(blocks.get("estimates", []))
    names, values = (_numbered(settings, "n_estimates", prefix, path) for prefix in ("name_", "value_"))
    experiment = Experiment({name.text: v.number(v.text) for name, v in zip(names, values, strict=True)})
    if lines := blocks.get("hessian") or blocks.get("correlation matrix"):
        _read_matrix(experiment, lines, "hessian" in blocks)
    if lines := blocks.get("not fitted"):
        _read_external(experiment, lines[0], lines[1:])
    for name in names:
        if name.text not in experiment.fitted and not experiment.stat.get(name.text):
            raise name.refusal(f"{shown(name.text)} has no row in a matrix, and no stat under [not fitted]")
    for source, kind in _settings(blocks.get("systematics", [])).items():
        if source not in experiment.sources:
            raise kind.refusal(f"this file has no {shown(source)}{suggestion(source, experiment.sources)}")
        if kind.text not in ("absolute", "relative"):
            raise kind.refusal(f"the type {shown(kind.text)} is not supported; write absolute or relative")
        experiment.relative |= {source} if kind.text == "relative" else set()
    return experiment


def _quantities(lines: list[Line], experiments: dict[str, Experiment], path: str) -> dict[str, str]:
    """The observable that each estimate measures."""
    estimates = [name for experiment in experiments.values() for name in experiment.values]
    found: dict[str, str] = {}
    for observable, line in (line.setting() for line in lines):
        for name in map(str.strip, line.text.split("+")):
            if estimates.count(name) != 1 or name in found:
                cause = (
                    "is used twice" if name in estimates else f"is no estimate{suggestion(name, estimates)}"
                )
                raise line.refusal(f"{shown(name)} {cause}")
            found[name] = observable
    if unused := [name for name in estimates if name not in found]:
        message = f"{shown(unused[0])} is part of no observable; add it under [observables]"
        raise InputError(Diagnostic(message, Place(path)))
    return found


def _correlations(lines: list[Line], names: dict[str, str]) -> list[list[Any]]:
    """The nominal values. A later line overrides an earlier one."""
    pairs: dict[frozenset[str], list[Any]] = {}
    for first, line in (line.setting() for line in lines):
        if _CORRELATED.sub("", line.text) or not line.text:
            raise line.refusal("this is no list of correlations; write, say, a = (0.2) b + (0.5) c")
        for typed, second in _CORRELATED.findall(line.text):
            for name in (first, second):
                if name not in names:
                    raise line.refusal(f"no file has the uncertainty {shown(name)}{suggestion(name, names)}")
            if abs(rho := line.number(typed)) > 1:
                raise line.refusal(f"a correlation of {rho} is impossible; it must lie between -1 and 1")
            pairs[frozenset((first, second))] = [names[first], names[second], rho]
    return [link for pair, link in pairs.items() if link[2] and len(pair) == 2]


def _row(experiment: Experiment, estimate: str, names: dict[str, str]) -> dict[str, Any]:
    value, sizes = experiment.values[estimate], {}
    for source, by_estimate in experiment.external.items():
        if any(sides := by_estimate.get(estimate, (0.0, 0.0))):
            relative = source in experiment.relative and value != 0
            up, down = (side / (float(value) if relative else 1) for side in sides)
            sizes[names[source]] = shifts(up, down, relative)
    errors = {"stat": experiment.stat.get(estimate), "sys": sizes}
    return {"value": value} | {key: error for key, error in errors.items() if error}


def stave_file(path: str) -> tuple[str, list[Diagnostic], list[str]]:
    """The file's text, warnings of what does not carry over, and the paths that it was made from."""
    opened: list[str] = []
    blocks = _blocks(path, opened)
    experiments: dict[str, Experiment] = {}
    for line in _numbered(_settings(blocks.get("inputs", [])), "nFiles", "file", path):
        stem = Path(line.text).stem
        experiments[line.text if stem in experiments else stem] = _experiment(line.path(), opened)
    quantities = _quantities(blocks.get("observables", []), experiments, path)
    names: dict[str, str] = {}
    for source in dict.fromkeys(source for each in experiments.values() for source in each.sources):
        names[source] = unused_name(source, [*names.values(), *quantities, "sys"])
    sources: dict[str, dict[str, str]] = {name: {"correlation": "full"} for name in names.values()}
    for category, line in (line.setting() for line in blocks.get("uncertainty impacts", [])):
        for source in filter(names.__contains__, map(str.strip, line.text.split("+"))):
            sources[names[source]].setdefault("category", category)

    groups = {
        group: {"postfit": {"names": [names.get(name, name) for name in each.fitted]} | each.matrix}
        for group, each in experiments.items()
        if each.fitted
    }
    rows = [
        {"name": estimate, "group": group, "quantity": quantities[estimate]} | _row(each, estimate, names)
        for group, each in experiments.items()
        for estimate in each.values
    ]
    warnings, derived = [], {}
    if fixed := [name for each in experiments.values() for name in each.fitted if name in each.relative]:
        warnings.append(
            f"the fitted, relative {', '.join(fixed)} keep their published size; "
            "Convino scales it by the combined value over the estimate"
        )
    normalise = _settings(blocks.get("global", [])).get("normalise")
    if normalise and normalise.text.lower() in ("true", "1"):
        observables = list(dict.fromkeys(quantities.values()))
        if not all(name.isidentifier() for name in observables):
            raise normalise.refusal("to be normalised, observables need names of letters, digits and _")
        derived = {f"{name}_normalised": f"{name} / ({' + '.join(observables)})" for name in observables}
    notes = [f"From Convino's {Path(path).name}. `stave combine -m chi2` gives its combination.", *warnings]
    links = _correlations(blocks.get("correlations", []), names)
    text = "".join(map(comment, notes))
    text += nested({"derived": derived, "sources": sources, "source_correlations": links, "groups": groups})
    problems = [Diagnostic(message, Place(path), "warning") for message in warnings]
    return text + listed("measurements", rows), problems, opened
