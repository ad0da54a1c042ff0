"""The table of correlations between the fitted parameters."""

import math

import numpy as np

from stavetool import notation
from stavetool.plot.labels import method_name
from stavetool.report.document import Block, Field, Grid, Sentences, View
from stavetool.report.estimates import coinciding
from stavetool.results import Analysis, Result
from stavetool.table import Floats

MOST_PAIRS = 10
NEGLIGIBLE = 0.0005  # prints as 0.000


def _text(rho: float) -> str:
    """With enough digits to tell it from ±1."""
    if not math.isfinite(rho):
        return ""
    return notation.fixed(rho, min(-3, notation.last_place(max(1 - abs(rho), 1e-6)) + 1))


def _matrix(result: Result, names: list[str]) -> Floats:
    """Over all the names, of which a method may lack some."""
    matrix = np.full((len(names), len(names)), np.nan)
    position = {name: index for index, name in enumerate(names)}
    own = [position[name] for name in result.parameters]
    matrix[np.ix_(own, own)] = result.correlation
    return matrix


def correlation_blocks(analysis: Analysis, view: View) -> list[Block]:
    """A row for each pair, and a column for each set of methods that agree."""
    results = {
        method_name(analysis.table, name): result
        for name, result in analysis.results.items()
        if result.correlation is not None and len(result.parameters) > 1
    }
    if not results:
        return []
    names = list(dict.fromkeys(name for result in results.values() for name in result.parameters))
    first, second = np.triu_indices(len(names), 1)
    rhos = {name: _matrix(result, names)[first, second] for name, result in results.items()}
    strength = np.fmax.reduce(np.abs(list(rhos.values())))
    kind = "quantities" if analysis.table.is_average else "parameters"
    if (strength < NEGLIGIBLE).all():
        return [Sentences([f"The results for the {len(names):,} {kind} are uncorrelated."])]
    pairs = np.flatnonzero(strength >= NEGLIGIBLE)
    note = "The other pairs are uncorrelated." if (strength < NEGLIGIBLE).any() else ""
    if len(pairs) > (most := view.most_rows if view.details else MOST_PAIRS):
        pairs = pairs[np.argsort(-strength[pairs], kind="stable")[:most]]
        note = f"The {most} strongest of {len(strength):,} pairs; JSON has them all."
    cells = {name: tuple(map(_text, rho[pairs].tolist())) for name, rho in rhos.items()}
    fields = [
        Field("between", [names[index] for index in first[pairs]], numeric=False),
        Field("and", [names[index] for index in second[pairs]], numeric=False),
        *(Field(", ".join(group), cells[group[0]]) for group in coinciding(cells)),
    ]
    return [Grid(f"Correlations of the {kind}", fields, note, keys=2, name="parameter_correlations")]
