"""The curves, contours and bands that figures draw."""

import numpy as np

from stavetool.combiners import Inference
from stavetool.likelihood.objective import Likelihood
from stavetool.mixture.regions import GaussianSum
from stavetool.results import Result, Shapes
from stavetool.table import Floats, Table

MOST_CURVES = 12
BAND_POINTS = 240


def band_positions(x: Floats) -> Floats:
    """Even steps, with more of them wherever the data crowd."""
    even = np.linspace(x.min(), x.max(), BAND_POINTS)
    return np.union1d(even, np.quantile(x, np.linspace(0, 1, BAND_POINTS // 2)))


def shapes(
    table: Table,
    result: Result,
    inference: Inference,
    pair: tuple[int, int] | None,
    residual_errors: Floats | float,
) -> Shapes:
    model = inference.model
    curves = {
        name: inference.curve(index) for index, name in enumerate(list(result.parameters)[:MOST_CURVES])
    }
    contour = inference.contour(*pair) if pair else None
    if model.table.x is None or table.x is None or table.model is None:
        return Shapes(curves, contour)
    x, rows = band_positions(table.x), len(model.table)
    centres = (
        inference.means
        if result.components
        else model.inward(np.array([[result.parameters[name].value for name in model.names]]))
    )
    with np.errstate(all="ignore"):
        residuals = Likelihood(model.symmetrised).residual_values(centres[:, : model.count])[:, :rows]
    owner = np.zeros(rows, dtype=np.intp)
    for index, component in enumerate(result.components):
        owner[component.members] = index
    bands = tuple(inference.component_bands(x)) if result.components else ()
    return Shapes(
        curves, contour, inference.band(x), bands, -residuals[owner, np.arange(rows)] / residual_errors
    )


def ideograms(table: Table) -> dict[str, tuple[Floats, Floats]]:
    """The PDG's picture of a quantity: a Gaussian for each input, with an area of 1/error."""
    plus, minus = table.errors()
    drawn = {}
    for parameter in table.free_parameters[:MOST_CURVES] if table.model is None else ():
        rows = np.flatnonzero(np.array(table.quantities) == parameter.name)
        if not len(rows):
            continue
        errors = plus[rows] / 2 + minus[rows] / 2
        precise = np.argsort(errors)[:2000]
        values, errors = table.values[rows][precise], errors[precise]
        x = GaussianSum(errors, values[:40], errors[:40]).grid(4.0, 41)
        x = np.union1d(x, np.linspace((values - 3 * errors).min(), (values + 3 * errors).max(), 300))
        height = GaussianSum(errors[0] / errors, values, errors).log_density(x)
        drawn[parameter.name] = (x, np.exp(height - height.max()))
    return drawn
