"""The Particle Data Group's own database, as the `pdg` package ships it → a stave file."""

import math
import re
import sqlite3
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

from stavetool.errors import Diagnostic, InputError
from stavetool.notation import printable
from stavetool.read import numbers
from stavetool.read.importers.writing import comment, keyed, listed, uncertainty
from stavetool.read.numbers import Size, shown

_MEASUREMENTS = """
    SELECT v.*, m.comment, r.document_id FROM pdgmeasurement m
    JOIN pdgmeasurement_values v ON v.pdgmeasurement_id = m.id
    LEFT JOIN pdgreference r ON r.id = m.pdgreference_id
    WHERE m.pdgid = ? ORDER BY m.sort, v.sort"""
_QUANTITIES = """
    SELECT q.pdgid, q.description, parent.description AS particle, count(*) AS inputs FROM pdgid q
    JOIN pdgmeasurement m ON m.pdgid_id = q.id
    JOIN pdgmeasurement_values v ON v.pdgmeasurement_id = m.id
    LEFT JOIN pdgid parent ON parent.id = q.parent_id
    WHERE v.limit_type IS NULL AND (v.error_positive > 0 OR v.value_text LIKE '%+%-%')
    GROUP BY q.id ORDER BY q.sort"""
_DESCRIPTIONS = """
    SELECT q.description, parent.description FROM pdgid q
    LEFT JOIN pdgid parent ON parent.id = q.parent_id WHERE q.pdgid = ?"""
# The listings use symbols and their own terms where people use these words.
_TERMS = {"lifetime": "life", "neutron": "n", "proton": "p", "muon": "mu", "electron": "e", "top": "t"}
_TERMS |= {"kaon": "k", "pion": "pi", "higgs": "h"}


class Database:
    """Read with sqlite3, since the package's own interface takes seconds to start and to search."""

    def __init__(self) -> None:
        package = find_spec("pdg")
        path = Path(package.origin).with_name("pdg.sqlite") if package and package.origin else None
        if path is None or not path.is_file():
            raise InputError("this needs the PDG's database; install it with pip install pdg")
        self._connection = sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)
        self._connection.row_factory = sqlite3.Row

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._connection.close()

    def _query(self, sql: str, *arguments: str) -> list[sqlite3.Row]:
        try:
            return self._connection.execute(sql, arguments).fetchall()
        except sqlite3.OperationalError as error:
            raise InputError(
                f"this edition of the PDG's database cannot be read ({error}); install pdg 2026"
            ) from None

    def has(self, identifier: str) -> bool:
        """Whether this is the identifier of a quantity with measurements."""
        return bool(self._query("SELECT 1 FROM pdgmeasurement WHERE pdgid = ? LIMIT 1", identifier.upper()))

    def search(self, phrase: str) -> str:
        """One line for each quantity with usable measurements that matches every word."""
        words = [_TERMS.get(word, word) for word in phrase.lower().split()]
        # A short word is a particle's symbol, and must not match inside another word.
        patterns = [
            re.compile(rf"(?<![a-z]){re.escape(word)}{'(?![a-z])' * (len(word) < 3)}") for word in words
        ]
        lines = []
        for row in self._query(_QUANTITIES):
            text = f"{row['pdgid']} {row['description']} {row['particle'] or ''}".lower()
            if all(pattern.search(text) for pattern in patterns):
                lines.append(f"{row['pdgid']:10}{row['inputs']:4} inputs  {printable(row['description'])}\n")
        if not lines:
            mend = "give an identifier such as S010M, or words such as 'W mass'"
            raise InputError(f"no PDG quantity with measurements matches {shown(phrase)}; {mend}")
        return "".join(lines)

    def stave_file(self, identifier: str, column: str | None = None) -> tuple[str, list[Diagnostic]]:
        identifier = identifier.upper()
        listing = _one_column(identifier, self._query(_MEASUREMENTS, identifier), column)
        rows, omitted, warnings = [], [], []
        for entry in listing:
            name, text = " ".join((entry["document_id"] or "").split()), (entry["value_text"] or "").strip()
            if figures := _figures(entry):
                extras = {"exclude": not entry["used_in_average"], "note": (entry["comment"] or "").strip()}
                rows.append(
                    {"name": name, **figures} | {key: extra for key, extra in extras.items() if extra}
                )
            elif text:
                omitted.append(comment(f"Left out, as it is not a value with errors: {name}: {text}"))
                if entry["used_in_average"] and not entry["limit_type"]:
                    message = f"{name} exists only as the text {shown(text)}; add it by hand if it belongs"
                    warnings.append(Diagnostic(message, severity="warning"))
        if not rows:
            raise InputError(f"{identifier} has only limits or text, and no value with errors to combine")
        if all("exclude" in row for row in rows):
            message = "the PDG averages none of these; remove `exclude` from those that you want"
            warnings.append(Diagnostic(message, severity="warning"))
        description, parent = self._query(_DESCRIPTIONS, identifier)[0]
        title = f"{description} ({identifier}{f' {column}' if column else ''})"
        head = self._credit(identifier) + (comment(f"Listed under {parent}.") if parent else "")
        head += keyed(title=title, unit=listing[0]["unit_text"])
        return head + listed("measurements", rows) + "".join(omitted), warnings

    def _credit(self, identifier: str) -> str:
        info = {row["name"]: row["value"] for row in self._query("SELECT name, value FROM pdginfo")}
        lines = [
            f"From {re.sub('</?i>', '', info['citation'])}.",
            f"{info['license']}; reformatted from listing {identifier} of the {info['edition']} edition.",
            "`exclude` marks what the PDG does not average. Its database holds no correlations,",
            "and rounds the inputs that it rescales, so results can differ slightly from its own.",
        ]
        for row in self._query("SELECT * FROM pdgdata WHERE pdgid = ? AND value_type = 'AC'", identifier):
            scale = f", with S = {row['scale_factor']:.2f}" if (row["scale_factor"] or 1) > 1 else ""
            lines.append(f"The PDG's average: {row['value_text']}{scale}.")
        return "".join(map(comment, lines))


def _one_column(identifier: str, listing: list[sqlite3.Row], wanted: str | None) -> list[sqlite3.Row]:
    columns = list(dict.fromkeys(entry["column_name"] or "" for entry in listing))
    chosen = [name for name in columns if name.lower() == (wanted or "value").lower()]
    if wanted is None and not chosen:
        chosen = (
            list(dict.fromkeys(entry["column_name"] for entry in listing if _figures(entry))) or columns[:1]
        )
    if len(chosen) != 1:
        raise InputError(f"{identifier} has the columns {', '.join(columns)}; choose one with --column")
    return [entry for entry in listing if entry["column_name"] == chosen[0]]


def _figures(entry: sqlite3.Row) -> dict[str, Any] | None:
    """The value and the errors, unless this is a limit, a range or a remark."""
    if entry["limit_type"]:
        return None
    if entry["value"] is not None and entry["error_positive"] is not None:
        stat, syst, total = (
            Size(abs(entry[f"{part}error_positive"] or 0.0), abs(entry[f"{part}error_negative"] or 0.0))
            for part in ("stat_", "syst_", "")
        )
        value, sizes = entry["value"], [stat, syst] if any(stat) and any(syst) else [total]
    else:  # results with three or more errors exist only as text
        try:
            value, _, sizes = numbers.labelled_errors(entry["value_text"] or "")
        except ValueError:
            return None
    if not any(size.plus for size in sizes) or not any(size.minus for size in sizes):
        return None
    parts = {"stat": sizes[:1], "sys": sizes[1:]} if len(sizes) > 1 else {"error": sizes}
    return {"value": float(value)} | {
        name: uncertainty(
            math.hypot(*(size.plus for size in part)), math.hypot(*(size.minus for size in part))
        )
        for name, part in parts.items()
    }
