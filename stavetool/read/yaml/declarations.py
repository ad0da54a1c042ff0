"""The `sources` key of one file."""

from dataclasses import dataclass, replace

from stavetool.errors import Place
from stavetool.read.fields import Entries
from stavetool.read.nodes import Mapping, Node, Scalar
from stavetool.read.numbers import shown
from stavetool.read.yaml.correlations import Stated, read_covariance
from stavetool.read.yaml.parts import Part
from stavetool.read.yaml.patterns import fits, patterns_among
from stavetool.read.yaml.rows import UNNAMED_SOURCES, Rows
from stavetool.table import suggestion

KEYS = ("correlation", "covariance", "r", "common_scale", "of", "category")
BASES = ("fitted", "measured")


@dataclass(frozen=True)
class Declaration:
    """None is what it leaves unsaid."""

    key: Scalar
    place: Place
    correlation: Node | None
    covariance: Stated | None
    r: float | None
    common_scale: bool | None
    of: str | None
    category: str


class Declarations:
    """Sources go by their names in lower case. A covariance gives its sizes to the rows at once."""

    def __init__(self, part: Part, rows: Rows) -> None:
        self.part = part
        entries = part.reader.entries(part.fields.get("sources"), "sources")
        self.by_key = {name: self._read(name, key, node, rows) for name, (key, node) in entries.items()}
        self.patterns: list[str] = []

    def _read(self, name: str, key: Scalar, node: Node, rows: Rows) -> Declaration:
        reader = self.part.reader
        entries: Entries = {"correlation": (key, node)}  # `lumi: full` is short for this
        if isinstance(node, Mapping) and not (entries := reader.entries(node, "a source")).keys() - _LEVELS:
            entries = {"correlation": (key, node)} if entries else {}
        fields, covariance = reader.known(entries, KEYS), None
        if "covariance" in fields:
            if "correlation" in fields:
                reader.error(key, "a covariance already holds the correlation; keep one of the two")
            spelt = name if name in UNNAMED_SOURCES else key.text.strip()
            covariance = read_covariance(reader, fields["covariance"], rows, self.part.scope, spelt)
        if (r := reader.r(fields.get("r"))) and name == "stat":
            reader.error(fields["r"], "stat is exactly known, so r never applies to it; remove r")
        common = reader.flag(fields["common_scale"]) if "common_scale" in fields else None
        of, category = reader.parsed(fields.get("of"), _base), reader.text(fields.get("category"))
        form = "covariance" if covariance else "correlation"
        key = Scalar(key.text.strip(), key.line, key.column)
        place = reader.place(entries[form][0] if form in fields else key)
        return Declaration(key, place, fields.get("correlation"), covariance, r, common, of, category)

    def settle(self, rows: Rows) -> None:
        """Tell patterns from names, now that every source in use is known."""
        self.patterns = patterns_among(self.by_key, rows.uses)
        named = [name for name in rows.uses if name not in UNNAMED_SOURCES]
        for name, declared in self.by_key.items() if not rows.faulty else ():
            typed = shown(declared.key.text)
            if name in self.patterns:
                if not any(fits(other, name) for other in named):
                    self.part.reader.warn(declared.key, f"no source fits {typed}; correct it or remove it")
            elif name not in rows.uses:
                hint = suggestion(name[:40], [each.name for each in rows.uses.values()][:200])
                message = f"no measurement uses the source {typed}{hint or '; use it or remove it'}"
                self.part.reader.warn(declared.key, message)

    def of(self, name: str) -> Declaration | None:
        """An exact name beats a pattern, and takes its correlation only if it has none."""
        exact = self.by_key.get(name)
        if name in UNNAMED_SOURCES or (exact and (exact.correlation or exact.covariance)):
            return exact
        general = next((self.by_key[pattern] for pattern in self.patterns if fits(name, pattern)), None)
        return replace(exact, correlation=general.correlation) if exact and general else exact or general


_LEVELS = frozenset(("within", "between"))


def _base(text: str) -> str:
    if (word := text.strip().lower()) not in BASES:
        raise ValueError(f"percentages cannot be of {shown(text)}; write fitted or measured")
    return word
