"""Which panels make up each figure."""

from collections.abc import Callable

from stavetool.errors import InputError
from stavetool.plot import fits, likelihoods, sources, summary
from stavetool.plot.style import Panel
from stavetool.results import Analysis

# Each kind of panel, and what it cannot be drawn without.
PANELS: dict[str, tuple[Callable[[Analysis, str], Panel | None], str]] = {
    "summary": (summary.summary, "a parameter"),
    "likelihood": (likelihoods.likelihood, "a method that converged"),
    "ideogram": (likelihoods.ideogram, "an average, not a fit"),
    "impacts": (sources.impacts, "a least-squares fit that converged"),
    "correlation": (sources.correlation, "a method that converged, and at most 2,000 measurements"),
    "fit": (fits.fit, "a model"),
    "components": (fits.components, "a model, and a mixture of two or more components"),
    "contour": (likelihoods.contour, "two or more parameters"),
    "posterior": (likelihoods.posterior, "a method with a density, such as -m bayes"),
}


def _panels(analysis: Analysis, rounding: str, *kinds: str) -> list[Panel]:
    return [panel for kind in kinds if (panel := PANELS[kind][0](analysis, rounding))]


def arrange(analysis: Analysis, kind: str | None, rounding: str) -> list[list[Panel]]:
    """The columns of one kind of figure, or of the overview."""
    if kind is not None:
        if panels := _panels(analysis, rounding, kind):
            return [panels]
        possible = ", ".join(other for other in PANELS if _panels(analysis, rounding, other))
        raise InputError(f"the {kind} plot needs {PANELS[kind][1]}; for this run, choose from {possible}")
    sampled = ["posterior"] * any(result.samples is not None for result in analysis.results.values())
    count = len(analysis.table.free_parameters)
    if analysis.table.model:
        left, right = ["fit", "components"], ["contour", *(sampled or ["likelihood"])]
        if count > 3:  # so many curves fill a column
            left.append(right.pop(0))
    elif count == 1:
        left, right = ["summary"], ["likelihood", "ideogram"]
    else:
        left, right = ["summary"], ["likelihood", "contour"] if count <= 3 else []
    return [_panels(analysis, rounding, *left), _panels(analysis, rounding, *right)]


def telling_kinds(analysis: Analysis) -> list[str]:
    """The kinds that say something about this analysis."""
    table = analysis.table
    dull = {
        "impacts": len(table.sources) < 2,
        "correlation": not table.correlated,
        "posterior": all(result.samples is None for result in analysis.results.values()),
    }
    kinds = sorted(PANELS, key=lambda kind: kind not in ("fit", "components"))
    return [kind for kind in kinds if not dull.get(kind) and _panels(analysis, "default", kind)]
