"""The Particle Data Group's own database, as the `pdg` package ships it → a stave file."""

import math
import re
import sqlite3
from importlib.util import find_spec
from pathlib import Path
from typing import Self

from stavetool import combiners
from stavetool.errors import Diagnostic, InputError, StaveError
from stavetool.notation import printable
from stavetool.options import Options
from stavetool.read.fields import Reader
from stavetool.read.files import File
from stavetool.read.importers.pdg_inputs import Input, measurements, read_input
from stavetool.read.importers.writing import comment, keyed, listed, nested
from stavetool.read.nodes import parse_yaml
from stavetool.read.numbers import shown
from stavetool.read.yaml.document import Overrides, read_document
from stavetool.results import Estimate
from stavetool.table import AVERAGE

_MEASUREMENTS = """
    SELECT v.*, m.comment, r.document_id FROM pdgmeasurement m
    JOIN pdgmeasurement_values v ON v.pdgmeasurement_id = m.id
    LEFT JOIN pdgreference r ON r.id = m.pdgreference_id
    WHERE m.pdgid_id = (SELECT id FROM pdgid WHERE pdgid = ?) ORDER BY m.sort, v.sort"""
_FOOTNOTES = """
    SELECT f.text FROM pdgmeasurement_footnote link JOIN pdgfootnote f ON f.id = link.pdgfootnote_id
    WHERE link.pdgmeasurement_id = ? AND f.text IS NOT NULL ORDER BY f.footnote_index"""
_AVERAGE = "SELECT * FROM pdgdata WHERE pdgid = ? AND value_type = 'AC'"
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
AGREEMENT = 0.05  # of the PDG's error: a smaller difference hardly shows in the two digits that it quotes
_SAME_SCALE = 3  # errors, within which two averages of the same inputs surely lie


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
        """The file's text, and warnings of what was left out and of any difference from the PDG's average."""
        identifier = identifier.upper()
        entries = self._query(_MEASUREMENTS, identifier)
        listing = _one_column(identifier, entries, column)
        inputs, omitted, warnings = [], [], []
        for entry in listing:
            name, text = " ".join((entry["document_id"] or "").split()), (entry["value_text"] or "").strip()
            if found := read_input(entry):
                notes = self._query(_FOOTNOTES, entry["pdgmeasurement_id"])
                inputs.append(found._replace(name=name, footnotes=[" ".join(n[0].split()) for n in notes]))
            elif text:
                omitted.append(comment(f"Left out, as it is not a value with errors: {name}: {text}"))
                if entry["used_in_average"] and not entry["limit_type"]:
                    warnings.append(
                        f"{name} exists only as the text {shown(text)}; add it by hand if it belongs"
                    )
        if not inputs:
            raise InputError(f"{identifier} has only limits or text, and no value with errors to combine")
        average = next(iter(self._query(_AVERAGE, identifier)), None)
        if listing[0]["column_name"] != entries[0]["column_name"] and column and column.lower() != "value":
            average = None  # it is that of the listing's main column
        body, differences = _body(inputs), list[str]()
        if not any(each.averaged for each in inputs):
            warnings.append("the PDG averages none of these; remove `exclude` from those that you want")
        elif average and average["value"] is not None and average["error_positive"]:
            body, differences = _compared(inputs, average)
        description, parent = self._query(_DESCRIPTIONS, identifier)[0]
        title = f"{description} ({identifier}{f' {column}' if column else ''})"
        head = self._credit(identifier, average) + (comment(f"Listed under {parent}.") if parent else "")
        head += "".join(map(comment, differences)) + keyed(title=title, unit=listing[0]["unit_text"])
        problems = [Diagnostic(printable(line), severity="warning") for line in (*warnings, *differences)]
        return head + body + "".join(omitted), problems

    def _credit(self, identifier: str, average: sqlite3.Row | None) -> str:
        info = {row["name"]: row["value"] for row in self._query("SELECT name, value FROM pdginfo")}
        lines = [
            f"From {re.sub('</?i>', '', info['citation'])}.",
            f"{info['license']}; reformatted from listing {identifier} of the {info['edition']} edition.",
            "`exclude` marks what the PDG does not average.",
        ]
        if average:
            scale = f", with S = {average['scale_factor']:.2f}" if (average["scale_factor"] or 1) > 1 else ""
            lines.append(f"The PDG's average: {average['value_text']}{scale}.")
        return "".join(map(comment, lines))


def _body(inputs: list[Input]) -> str:
    rows, shared = measurements(inputs)
    why = comment("The footnotes say that these inputs are common to several measurements.") if shared else ""
    sources = nested({"sources": {name: {"correlation": "full"} for name in shared}})
    return why + sources + listed("measurements", rows)


def _average(body: str) -> Estimate | None:
    """What `stave combine -m pdg` will give."""
    root, aliased = parse_yaml(body, "")
    table = root and read_document(Reader(""), File("", body, ""), root, aliased, Overrides()).table
    try:
        return combiners.combine(table, "pdg", Options()).parameters[AVERAGE] if table else None
    except StaveError:
        return None


def _compared(inputs: list[Input], average: sqlite3.Row) -> tuple[str, list[str]]:
    """The measurements as text, and how their average differs from the PDG's."""
    value, plus = average["value"], average["error_positive"]
    minus = abs(average["error_negative"] or plus)
    ours, lines = _average(body := _body(inputs)), []
    if ours is None:
        return body, [f"these inputs cannot be averaged as they are; the PDG has {average['value_text']}"]
    # The database has lost the power of ten from the heading of a few columns.
    factor, reach = 10.0 ** average["display_power_of_ten"], _SAME_SCALE * max(plus, minus)
    if abs(ours.value * factor - value) < reach < min(abs(ours.value - value), ours.plus):
        lines.append(
            f"the database's inputs differ from the PDG's average, {average['value_text']}, by a factor of "
            f"{1 / factor:g}, the unit of its printed column; they are multiplied by {factor:g}"
        )
        inputs = [each.scaled(factor) for each in inputs]
        ours = _average(body := _body(inputs)) or ours
    gaps = (ours.value - value, ours.plus - plus, ours.minus - minus)
    if max(map(abs, gaps)) > AGREEMENT * (plus + minus) / 2:
        digits = 3 + max(0, math.floor(math.log10(abs(value / plus) or 1)))
        here, there = (
            f"{centre:.{digits}g} +{upper:.3g} -{lower:.3g}"
            for centre, upper, lower in ((ours.value, ours.plus, ours.minus), (value, plus, minus))
        )
        cause = "the database rounds its inputs, and lacks the PDG's correlations and inputs from elsewhere"
        if measurements(inputs)[1]:
            cause += "; and the PDG finds S after spreading a common error over the inputs' own"
        lines.append(f"-m pdg gives {here}, which differs from the PDG's average, {there}; {cause}")
    if lines:
        footnotes = dict.fromkeys(note for each in inputs if each.averaged for note in each.footnotes)
        lines += [f"footnote: {note}" for note in footnotes]
    return body, lines


def _one_column(identifier: str, listing: list[sqlite3.Row], wanted: str | None) -> list[sqlite3.Row]:
    columns = list(dict.fromkeys(entry["column_name"] or "" for entry in listing))
    chosen = [name for name in columns if name.lower() == (wanted or "value").lower()]
    if wanted is None and not chosen:
        chosen = (
            list(dict.fromkeys(entry["column_name"] for entry in listing if read_input(entry))) or columns[:1]
        )
    if len(chosen) != 1:
        raise InputError(f"{identifier} has the columns {', '.join(columns)}; choose one with --column")
    return [entry for entry in listing if entry["column_name"] == chosen[0]]
