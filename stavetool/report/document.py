"""The description of a report that the text, Markdown, LaTeX and HTML writers all draw on.

Every string in it is plain text. Each writer escapes it in its own way.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from stavetool.plot.lineup import Lineup
from stavetool.table import Table

INDENT = "  "  # before a label that belongs under the row above


def titled(title: str, unit: str) -> str:
    return f"{title} [{unit}]" if unit else title


def file_of(table: Table) -> str:
    return table.place.path if table.place else ""


@dataclass(frozen=True)
class Failure:
    """A combination that gave no results."""

    file: str
    title: str
    message: str


@dataclass(frozen=True)
class View:
    """How much a report shows, and to how many digits."""

    rounding: str = "default"
    details: bool = False
    most_rows: int = 40  # a longer table is cut
    provenance: bool = False  # end with what a reader needs to reproduce and cite the result
    alone: str = ""  # the one table that is wanted, of which the others are only named

    @property
    def brief(self) -> bool:
        """Whether it is the terminal's default report, which says only what matters most."""
        return not (self.details or self.provenance)


@dataclass(frozen=True)
class Heading:
    text: str
    subtitle: str = ""


@dataclass(frozen=True)
class Sentences:
    items: Sequence[str]
    title: str = ""


@dataclass(frozen=True)
class Field:
    """One column of a grid."""

    title: str
    cells: Sequence[str]
    numeric: bool = True  # its cells were written by `notation`
    spare: int = 0  # where room is short, the highest goes first; 0 always stays
    ragged: bool = False  # its numbers are unrelated, so their decimal points need not line up


@dataclass(frozen=True)
class Grid:
    title: str
    fields: Sequence[Field]
    note: str = ""
    keys: int = 1  # the leading fields that say what a row is
    tones: dict[int, str] = field(default_factory=dict)  # row → "alert" or "faint"
    name: str = ""  # for --table
    rules: tuple[int, ...] = ()  # the rows that a line sets off from those above

    @property
    def filled(self) -> list[Field]:
        """The fields that have something to show."""
        return [column for column in self.fields if any(column.cells)]


@dataclass(frozen=True)
class Chart:
    """A picture in characters, for the formats that have no figures."""

    title: str
    lineup: Lineup
    labels: Sequence[str]  # of the lineup's inputs
    excluded: Sequence[bool]
    methods: Mapping[str, str]  # the names to show, where they differ


@dataclass(frozen=True)
class Figure:
    svg: str


Block = Heading | Sentences | Grid | Chart | Figure
