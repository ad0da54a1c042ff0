"""Figures of results. Nothing here computes a statistic, and matplotlib loads only when one is drawn."""

from functools import partial
from typing import TYPE_CHECKING

from stavetool.errors import InputError
from stavetool.results import Analysis
from stavetool.study import Study

if TYPE_CHECKING:
    from stavetool.plot.style import Picture

KINDS = (
    *("summary", "likelihood", "ideogram", "impacts", "correlation"),
    *("fit", "components", "contour", "posterior"),
    *("ranking", "nodes", "spectrum", "parameters", "data_sets"),
)
SUFFIXES = (".png", ".pdf", ".svg")


def file_type(suffix: str) -> str:
    """`png`, `pdf` or `svg`, from a suffix with or without its dot."""
    name = suffix.lower().removeprefix(".")
    if f".{name}" not in SUFFIXES:
        raise InputError(f"a plot cannot be saved as {suffix!r}; end its name in {', '.join(SUFFIXES)}")
    return name


def needs_shapes(kind: str | None) -> bool:
    """Whether this figure needs an analysis that was made with `figures=True`. Refuses an unknown kind."""
    if kind is not None and kind not in KINDS:
        raise InputError(f"there is no plot called {kind!r}; use {', '.join(KINDS)}")
    return kind not in ("summary", "ranking", "spectrum", "parameters", "impacts", "nodes", "data_sets")


def draw(analysis: Analysis, kind: str | None, *, rounding: str = "default") -> "Picture":
    """The figure that `save` writes."""
    from stavetool.plot import figures, style

    return style.picture(partial(figures.arrange, analysis, kind, rounding), analysis.table.title)


def save(analysis: Analysis, kind: str | None, suffix: str, *, rounding: str = "default") -> bytes:
    """One of `KINDS`, or with None the overview. The analysis must have been made with `figures=True`."""
    from stavetool.plot import figures, style

    return style.export(
        partial(figures.arrange, analysis, kind, rounding), analysis.table.title, file_type(suffix)
    )


def svgs(analysis: Analysis, *, rounding: str = "default") -> list[str]:
    """Every figure that is worth showing, without titles, for a report."""
    from stavetool.plot import figures, style

    return [
        style.export(partial(figures.arrange, analysis, kind, rounding), "", "svg").decode()
        for kind in figures.telling_kinds(analysis)
    ]


def save_scan(study: Study, suffix: str) -> bytes:
    from stavetool.plot import studies, style

    return style.export(partial(studies.scan, study), study.title, file_type(suffix))


def save_toy_study(study: Study, suffix: str) -> bytes:
    from stavetool.plot import studies, style

    return style.export(partial(studies.toy_study, study), study.title, file_type(suffix))
