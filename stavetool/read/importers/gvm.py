"""An input file of gvm-combinations → a stave file."""

from pathlib import Path
from typing import Any

import numpy as np

from stavetool.errors import Diagnostic, InputError
from stavetool.read.fields import Reader
from stavetool.read.files import read_file
from stavetool.read.importers.writing import comment, keyed, listed, nested, unused_name
from stavetool.read.matrices import read_matrix
from stavetool.read.nodes import Mapping, Node, Scalar, Sequence, parse_yaml
from stavetool.read.numbers import shown

_GLOBAL_KEYS = ("name", "n_meas", "n_syst", "matrix_dir", "corr_dir")


class _Converter:
    def __init__(self, reader: Reader, folder: str, labels: list[str]) -> None:
        self.reader, self.folder, self.labels = reader, folder, labels
        self.sources: dict[str, dict[str, Any]] = {}
        self.sizes: list[dict[str, float]] = [{} for _ in labels]

    def matrix(self, path: Node) -> list[list[float]]:
        """Its lower triangle, to be written in place so that the new file can be kept anywhere."""
        where = path.line, path.column
        name = Scalar(str(Path(self.folder, self.reader.text(path)).expanduser()), *where)
        matrix = read_matrix(self.reader, Mapping([Scalar("file", *where), name], *where), self.labels)
        if matrix is None:
            return []
        if not np.allclose(matrix.entries, matrix.entries.T, atol=0):
            self.reader.warn(path, "this matrix is not symmetric, so it is averaged with its transpose")
        entries = (matrix.entries + matrix.entries.T) / 2
        return [row[: index + 1] for index, row in enumerate(entries.tolist())]

    def each(self, node: Node, what: str, broadcast: bool = False) -> list[Node]:
        items: list[Node] = node.items if isinstance(node, Sequence) else [node]
        items = items * len(self.labels) if broadcast and len(items) == 1 else items
        if len(items) != len(self.labels):
            self.reader.error(
                node, f"{what} needs one number for each of the {len(self.labels)} measurements"
            )
        return items[: len(self.labels)]

    def systematic(self, node: Node) -> None:
        reader = self.reader
        fields = _fields(reader, node, "a systematic", ("name", "shift"), ("error-on-error",))
        shift = _fields(reader, fields["shift"], "shift", ("value", "correlation"))
        uncertain = reader.fields(fields.get("error-on-error"), "error-on-error", ("value", "type"))
        kind = reader.text(uncertain.get("type")) or "dependent"
        typed = reader.text(shift["correlation"])
        correlation = {"diagonal": "none", "ones": "full"}.get(typed) or self.matrix(shift["correlation"])
        if isinstance(correlation, list) and all(row == [0] * i + [1] for i, row in enumerate(correlation)):
            correlation = "none"
        if kind not in ("dependent", "independent"):
            reader.error(uncertain["type"], f"{shown(kind)} is no type; write dependent or independent")
        elif kind == "independent" and correlation != "none":
            reader.error(uncertain["type"], "an independent error on the error needs `correlation: diagonal`")
        sizes = [reader.number(each) or 0.0 for each in self.each(shift["value"], "shift.value")]
        given = uncertain.get("value", Scalar("0", node.line, node.column))
        nodes = self.each(given, "error-on-error", True) if kind == "independent" else [given] * len(sizes)
        rows = [
            (row, size, reader.r(r)) for row, (size, r) in enumerate(zip(sizes, nodes, strict=False)) if size
        ]
        # A source has one r, so one whose r varies is divided. Being uncorrelated, it loses nothing.
        rs = list(dict.fromkeys(r for _, _, r in rows))
        for r in rs:
            name = unused_name(
                reader.text(fields["name"]) + (f" (r {r})" if len(rs) > 1 else ""), self.sources
            )
            lone = len(rows) == 1
            extras = {"r": r, "common_scale": bool(r) and kind == "dependent"}
            self.sources[name] = {"correlation": "none" if lone else correlation}
            self.sources[name] |= {key: extra for key, extra in extras.items() if extra}
            for row, size, own in rows:
                if own == r:
                    self.sizes[row][name] = abs(size) if lone or correlation == "none" else size


def _fields(
    reader: Reader, node: Node | None, what: str, needed: tuple[str, ...], optional: tuple[str, ...] = ()
) -> dict[str, Node]:
    entries = reader.entries(node, what, str.strip)
    if missing := [key for key in needed if key not in entries]:
        message = f"{what} has no `{missing[0]}`, which gvm-combinations needs; add it"
        reader.error(node or Scalar("", 1, 1), message)
        raise InputError(*reader.problems)
    for key, (typed, _) in entries.items():
        if key not in (*needed, *optional):
            reader.warn(typed, f"{shown(typed.text)} is left out, as gvm-combinations ignores it too")
    return {key: value for key, (_, value) in entries.items()}


def stave_file(path: str) -> tuple[str, list[Diagnostic], list[str]]:
    """The file's text, any warnings, and the paths that it was made from."""
    file = read_file(path)
    reader = Reader(file.name)
    top = _fields(reader, parse_yaml(file.text, file.name)[0], "this file", ("data",), ("global", "syst"))
    general = _fields(reader, top.get("global"), "global", (), _GLOBAL_KEYS)
    data = _fields(reader, top["data"], "data", ("measurements",), ("stat_cov_path",))
    covariance = (
        data["stat_cov_path"] if reader.text(data.get("stat_cov_path")) not in ("", "null", "~") else None
    )
    needed = ("label", "central") if covariance else ("label", "central", "stat_error")
    entries = [
        _fields(reader, node, "a measurement", needed, ("stat_error",))
        for node in reader.items(data["measurements"], "measurements")
    ]
    if not entries:
        reader.error(data["measurements"], "there are no measurements; list them")
        raise InputError(*reader.problems)
    folder = reader.text(general.get("matrix_dir") or general.get("corr_dir"))
    converter = _Converter(reader, folder, [reader.text(entry["label"]) for entry in entries])
    if covariance:
        converter.sources["stat"] = {"covariance": converter.matrix(covariance)}
    systematics = reader.items(top.get("syst"), "syst")
    for node in systematics:
        converter.systematic(node)
    for key, count in (("n_meas", len(entries)), ("n_syst", len(systematics))):
        if reader.number(general.get(key)) not in (None, count):
            reader.error(general[key], f"{key} is not the {count} that the file lists; mend one or the other")
    rows = []
    for label, entry, sizes in zip(converter.labels, entries, converter.sizes, strict=True):
        errors = {"stat": None if covariance else reader.number(entry["stat_error"]), "sys": sizes}
        rows.append(
            {"name": label, "value": reader.number(entry["central"])} | {k: e for k, e in errors.items() if e}
        )
    if reader.failed:
        raise InputError(*dict.fromkeys(reader.problems))
    text = comment(f"From {Path(file.name).name}. `-m gvm --interval bartlett` is gvm-combinations' method.")
    text += keyed(title=reader.text(general.get("name"))) + nested({"sources": converter.sources})
    return (
        text + listed("measurements", rows),
        reader.problems,
        [path, *(each.name for each in reader.included)],
    )
