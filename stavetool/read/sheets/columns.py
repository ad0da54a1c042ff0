"""A header, or the columns that were picked → what each column holds, and in what unit."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from stavetool.read.fields import Reader, unknown_key
from stavetool.read.labels import Coverage, is_unit, source_name, split_coverage
from stavetool.read.nodes import Scalar
from stavetool.read.numbers import shown
from stavetool.read.sheets.cells import Row
from stavetool.read.sheets.header import matches
from stavetool.read.sheets.headings import (
    EXPANDED,
    NUMBER_KEYS,
    TEXT_KEYS,
    is_known,
    is_standard,
    read_headings,
    without_remark,
)
from stavetool.read.yaml.rows import UNNAMED_SOURCES

CORRELATION = re.compile(r"none|full|group|[-+]?[01]?\.\d+|0", re.IGNORECASE)

_OFFERED = (*NUMBER_KEYS, *TEXT_KEYS, "sys.NAME", "at.NAME", "slope.NAME", "bin.low", "bin.high")
_ERRORS = (*UNNAMED_SOURCES, "variance", EXPANDED)
_ONLY_ERROR_WORDS = re.compile(r"(?:\ds|err(?:or)?|unc|abs|rel|[%±\s])+", re.IGNORECASE)
_PICK = "pick the columns to read, as in --columns value=2,error=3"


@dataclass
class Column:
    path: tuple[str, ...]  # where its cells go in a measurement, such as ("sys", "lumi", "plus")
    heading: Scalar
    unit: str = ""  # or %
    correlation: str = ""
    coverage: Coverage | None = None
    expanded: bool = False  # whether it is headed U
    key: str = field(init=False)  # "" for a column that is not read

    def __post_init__(self) -> None:
        self.key = self.path[0]

    @property
    def numeric(self) -> bool:
        return self.key not in TEXT_KEYS

    @property
    def source(self) -> str | None:
        if self.key not in UNNAMED_SOURCES:
            return None
        named = self.key == "sys" and len(self.path) > 1 and self.path[1] not in ("plus", "minus")
        return self.path[named]

    def annotate(self, remark: str) -> None:
        """Take in what stands in its brackets, or in the row of units."""
        # On a systematic, 90% is as likely to be a correlation as a level.
        bare = self.key == "sys" and re.fullmatch(r"[\d.]+\s*%", remark)
        coverage, rest = (None, remark) if bare else split_coverage(remark)
        self.coverage = coverage or self.coverage
        for part in map(str.strip, rest.split(",") if self.source else [rest]):
            if self.source and CORRELATION.fullmatch(part):
                self.correlation = part
            elif part and not (self.source and part.lower() in ("abs", "absolute")):
                self.unit = part


Columns = dict[int, Column]


def headed_columns(reader: Reader, header: Row, predictors: Collection[str]) -> Columns:
    """Every column that has a heading."""
    headings, columns, unknown = read_headings(header.cells), {}, []
    starts, keys = header.columns(len(headings)), [path[0] for path, _ in headings]
    for index, (path, remark) in enumerate(headings):
        heading = Scalar(header.text(index), header.line, starts[index], True)
        if not heading.text:
            continue
        if (word := without_remark(heading.text)[0]) in predictors and word != "x":
            path = _as_predictor(reader, heading, path, keys[:index] + keys[index + 1 :])
        if path[0] and not is_known(path):
            unknown.append(heading)
            path = ("",)
        columns[index] = _column(path, heading, remark)
    if len(unknown) > 1:
        listed = ", ".join(shown(each.text) for each in unknown[:6]) + ", …" * (len(unknown) > 6)
        reader.error(
            unknown[0], f"{len(unknown)} columns are unknown keys: {listed}; rename them, or {_PICK}"
        )
    elif unknown:
        message = unknown_key(unknown[0].text, _OFFERED).partition("; use ")[0]
        reader.error(
            unknown[0], message + (f" Or {_PICK}" if message[-1] == "?" else f"; rename it, or {_PICK}")
        )
    # Key comparisons list u, k and U = k·u side by side. The first says it all.
    if any(column.expanded for column in columns.values()) and any(map(is_standard, header.cells)):
        for column in columns.values():
            if column.expanded or column.key == "k":
                column.key, column.path, column.expanded = "", (), False
    return _without_twins(reader, columns)


def _column(path: tuple[str, ...], heading: Scalar, remark: str) -> Column:
    column = Column(("error",) if path == (EXPANDED,) else path, heading, expanded=path == (EXPANDED,))
    column.annotate(remark)
    return column


def _as_predictor(
    reader: Reader, heading: Scalar, path: tuple[str, ...], others: list[str]
) -> tuple[str, ...]:
    """The model names this column. It keeps the meaning of its heading only where the sheet needs that."""
    word, key = without_remark(heading.text)[0], path[0]
    spare = key in others or (key in _ERRORS and any(other in _ERRORS for other in others))
    if (
        not is_known(path)
        or (word != key and (spare or key == "note"))
        or (key == EXPANDED and "k" not in others)
    ):
        return "at", word
    doubtful = key in ("k", "dof", "x_error", "theory") or (key == "r" and "x" not in others)
    if doubtful and not (key == "k" and EXPANDED in others):
        mend = f"head it at.{word} for the first, or rename the model's {word}"
        reader.error(heading, f"{shown(word)} could be the model's {word} or each row's own {key}; {mend}")
        return ("",)
    return path


def picked_columns(reader: Reader, header: Row | None, first: Row, picks: Mapping[str, str]) -> Columns:
    """Only the columns that were picked. Their own headings still give their units."""
    columns: Columns = {}
    top, width = header or first, max(len(first.cells), len(header.cells) if header else 0)
    for (key, pick), (path, remark) in zip(picks.items(), read_headings(picks), strict=True):
        found = [int(pick) - 1] if pick.isdecimal() else matches(top.cells, pick)
        at = top.node(min(max(found[0], 0), width))
        if not is_known(path):
            reader.error(at, f"among the picked columns, {unknown_key(key, _OFFERED)}")
        elif len(found) > 1:
            reader.error(at, f"{len(found)} columns are headed {shown(pick)}; pick one by its number")
        elif not 0 <= found[0] < width:
            reader.error(at, f"there is no column {pick}; they are numbered from 1 to {width}")
        elif found[0] in columns:
            reader.error(at, f"the column {shown(pick)} is picked twice; pick another for {key}")
        else:
            heading = Scalar(at.text if header else key, at.line, at.column)
            column = columns[found[0]] = _column(path, heading, "")
            if header:
                _take_own_heading(reader, column)
            column.annotate(remark)
    if not reader.failed and not any(column.key == "value" for column in columns.values()):
        reader.error(top.node(0), "no column is picked as the value; add one, as in value=2")
    return _without_twins(reader, dict(sorted(columns.items())))


def _take_own_heading(reader: Reader, column: Column) -> None:
    """What a picked column's heading says of its unit and coverage, as in `dm (MeV)` or `Age_2SE`."""
    text = column.heading.text
    (words, remark), ((meaning, *_), _) = without_remark(text), read_headings([text])[0]
    # The z of H(z) is no unit, and nor is the T of C(T).
    unit = is_unit(remark) and (len(remark) > 1 or remark in "smgKV%")
    if (f"{words}(" not in text or unit or split_coverage(remark)[0]) and source_name(
        remark
    ) not in UNNAMED_SOURCES:
        column.annotate(remark)
    if not column.source:
        return
    spaced = re.sub(r"_|(?<=[^\W\d])(?=\d)", " ", words)
    if not re.search(r"\ds\b", spaced) or _ONLY_ERROR_WORDS.fullmatch(spaced):  # 2s is also an atom's state
        column.coverage = column.coverage or split_coverage(spaced)[0]
    if re.search(r"(?<![\d\s])\s*%|^%|\b(?:pct|percent)\b", spaced, re.IGNORECASE):
        column.unit = "%"
    column.expanded |= meaning == EXPANDED
    if meaning == "variance":
        reader.warn(column.heading, f"{shown(text)} is read as an error; for its square, pick it as variance")


def _without_twins(reader: Reader, columns: Columns) -> Columns:
    seen = set()
    for index, column in columns.items():
        spelling = tuple(map(str.lower, column.path)) if column.source else column.path
        if column.key not in ("", "note") and spelling in seen:
            name, typed = shown(".".join(column.path)), shown(column.heading.text)
            cause = f"{name} is given twice, the second time as {typed}"
            reader.error(column.heading, f"the column {cause}; keep one, or {_PICK}")
            columns[index] = Column(("",), column.heading)
        seen.add(spelling)
    return columns


def check_units(reader: Reader, columns: Collection[Column]) -> str:
    """The values' unit, which the errors must share."""
    units = {column.key: column.unit for column in columns}
    unit, position = units.get("value", ""), units.get("x") or units.get("bin", "")
    for column in columns:
        allowed, whose = [unit], "value"
        if column.key in ("x_error", "bin"):
            allowed, whose = [position or column.unit], "x"
        elif column.key == "variance":
            allowed = [form.format(unit) for form in ("{}²", "{}^2", "{}2", "({})²", "({})^2")]
        elif not column.source and column.key != "theory":
            continue
        if column.source and column.unit == unit == "%":
            mend = "drop it from this heading, and write % in any cell that is relative"
            reader.error(column.heading, f"% could be the value's unit or a relative error; {mend}")
        elif column.unit not in ("", *allowed) and not (column.unit == "%" and column.source):
            mend = "convert the column to that unit, as stave never does"
            mend += "; %, a correlation or a coverage such as 2σ may stand here too" * bool(column.source)
            reader.error(
                column.heading, f"{shown(column.unit)} is not the unit of the {whose} column; {mend}"
            )
    return unit


def check_coverage(reader: Reader, columns: Collection[Column]) -> None:
    """Every error must be divided by its coverage factor, and only once."""
    keys = {column.key for column in columns}
    for column in columns:
        name, coverage = shown(column.heading.text), column.coverage
        if not (column.source or column.key in ("value", "variance")):
            continue
        if "k" in keys:
            if coverage and coverage.from_level:
                column.coverage = None  # k says what that level takes
            elif coverage or is_standard(column.heading.text):
                mend = "head the errors U if k is to divide them, or leave k out"
                reader.error(
                    column.heading, f"{name} states its own coverage, and so does the column k; {mend}"
                )
        elif (column.expanded and not coverage) or (
            coverage and coverage.from_level and (column.expanded or "dof" in keys)
        ):
            cause = f"{name} is an expanded uncertainty, which is ambiguous without its coverage factor"
            mend = "add a column k, or write U (k=2), or u if it is a standard uncertainty"
            reader.error(column.heading, f"{cause}; {mend}")
        elif coverage and coverage.factor != 1 and not column.source:
            mend = "state it in the errors' heading, as in error (2σ), or add a column k"
            reader.error(column.heading, f"it is unclear which errors the coverage in {name} is for; {mend}")
