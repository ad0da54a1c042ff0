"""Which panels make up each figure."""

from collections.abc import Callable

from stavetool.errors import InputError
from stavetool.plot import contours, fits, likelihoods, nodes, rankings, sources, spectrum, summary
from stavetool.plot.labels import is_crowded, parameter_names
from stavetool.plot.style import Panel
from stavetool.results import Analysis

# Each kind of panel, and what it cannot be drawn without.
PANELS: dict[str, tuple[Callable[[Analysis, str], Panel | None], str]] = {
    "summary": (summary.summary, "a parameter"),
    "likelihood": (likelihoods.likelihood, "a method that converged"),
    "ideogram": (likelihoods.ideogram, "an average, not a fit"),
    "impacts": (sources.impacts, "a least-squares fit that converged"),
    "correlation": (sources.correlation, "a method that converged, and at most 2,000 measurements"),
    "fit": (fits.fit, "a model or a linear theory"),
    "components": (fits.components, "a model, and a mixture of two or more components"),
    "contour": (contours.contour, "two or more parameters"),
    "posterior": (likelihoods.posterior, "a method with a density, such as -m bayes"),
    "ranking": (rankings.ranking, "a source that is one nuisance parameter, as a fully correlated one is"),
    "nodes": (nodes.nodes, "rows that measure formulas, or relations"),
    "spectrum": (spectrum.spectrum, "three or more quantities, each with its own x or bin"),
    "parameters": (rankings.parameters, "a parameter with a constraint"),
    "data_sets": (rankings.data_sets, "two or more groups"),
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
    table, count = analysis.table, len(parameter_names(analysis))
    if is_crowded(table):
        left, right = ["data_sets", "parameters"], ["ranking"]
    elif len(table.points) or table.theory is not None:
        left, right = ["fit", "components", "nodes"], ["contour", *(sampled or ["likelihood"])]
        if count > 3:  # so many curves fill a column
            left.append(right.pop(0))
    elif _panels(analysis, rounding, "spectrum"):
        left, right = ["spectrum"], []
    elif _panels(analysis, rounding, "nodes"):
        left, right = ["nodes", *["likelihood"] * (count <= 6)], []
    elif count == 1:
        left, right = ["summary"], ["likelihood", "ideogram"]
    else:
        left, right = ["summary"], ["likelihood", "contour"] if count <= 3 else []
    columns = [_panels(analysis, rounding, *left), _panels(analysis, rounding, *right)]
    return columns if any(columns) else [_panels(analysis, rounding, "summary")]


def telling_kinds(analysis: Analysis) -> list[str]:
    """The kinds that say something about this analysis."""
    table = analysis.table
    dull = {
        "impacts": len(table.sources) < 2,
        "correlation": not table.correlated,
        "posterior": all(result.samples is None for result in analysis.results.values()),
        "parameters": not is_crowded(table),
        "data_sets": table.is_average,
    }
    if is_crowded(table):  # a dozen of so many parameters say nothing
        dull |= dict.fromkeys(("summary", "likelihood", "posterior", "impacts", "contour"), True)
    kinds = sorted(
        PANELS, key=lambda kind: kind not in ("fit", "components", "nodes", "spectrum", "data_sets")
    )
    return [kind for kind in kinds if not dull.get(kind) and _panels(analysis, "default", kind)]
