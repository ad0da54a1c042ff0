"""The curves, contours and bands that figures draw."""

from dataclasses import replace

import numpy as np

from stavetool.combiners import Inference
from stavetool.combiners.inference import correlation_of
from stavetool.errors import InputError
from stavetool.fit.linearisation import Linearisation
from stavetool.likelihood.points import norms
from stavetool.mixture.regions import GaussianSum
from stavetool.results import Result, Shapes
from stavetool.studies.refits import refit
from stavetool.studies.residuals import Residuals
from stavetool.table import Floats, Table

MOST_CURVES = 12
MANY_PARAMETERS, FEW_CURVES = 50, 3  # each curve of so large a fit is dear, and says little
MOST_GROUPS = 20
BAND_POINTS = 240


def _band_positions(table: Table) -> Floats | None:
    """Even steps from edge to edge, with more of them wherever the data crowd."""
    if table.x is None or not len(x := table.x[table.points]) or not np.isfinite(x).all():
        return None
    ends = x if table.bins is None else np.append(x, table.bins[table.points])
    even = np.linspace(np.nanmin(ends), np.nanmax(ends), BAND_POINTS)
    return np.union1d(even, np.quantile(x, np.linspace(0, 1, BAND_POINTS // 2)))


def contour_pair(fit: Residuals) -> tuple[int, int] | None:
    """Two that the reference predicts; then that most groups measure both; then the most correlated."""
    table, names = fit.table, fit.model.reported.names
    predicted = np.isin(names, [part.parameter for part in table.reference.parts] if table.reference else [])
    measured = np.array(
        [np.isin(names, [table.quantities[row] for row in rows]) for rows in fit.groups.values()], dtype=float
    ).reshape(-1, len(names))
    strength, free = np.abs(correlation_of(fit.local.reported)), np.arange(len(names)) < fit.model.count
    score = (
        1 + strength + 2 * measured.T @ measured + 2 * (len(measured) + 1) * np.outer(predicted, predicted)
    )
    # Two that determine each other have a line, and no region.
    allowed = (np.outer(free, free) | np.outer(predicted, predicted)) & np.outer(
        *[norms(fit.local.reported) > 0] * 2
    )
    score = np.triu(score * allowed * ((strength < 1 - 1e-12) | (fit.spread.shape[1] == fit.model.size)), 1)
    first, second = divmod(int(score.argmax()), len(score))
    return (first, second) if score.any() else None


def ellipses(fit: Residuals, pair: tuple[int, int]) -> dict[str, tuple[tuple[str, str], Floats, Floats]]:
    """Each group's own values of the pair and their covariance, where it determines both."""
    first, second = (fit.model.reported.names[index] for index in pair)
    found = {}
    cheap = len(fit.groups) > 1 and not fit.model.predictor.costly and len(fit.controls) < fit.model.count
    for group, rows in list(fit.groups.items())[:MOST_GROUPS] if cheap else ():
        own = refit(fit, fit.table.take(rows))
        if own and {first, second} <= set((quantities := own.model.reported).names):
            chosen = [quantities.names.index(first), quantities.names.index(second)]
            spread = (Linearisation(own.likelihood, own.best).reported * quantities.unit[:, None])[chosen]
            centre = quantities.outward(quantities.values(own.best.theta))[0, chosen]
            found[group] = ((first, second), centre, spread @ spread.T)
    return found


def _pulls(result: Result, fit: Residuals) -> Floats:
    """Each row's distance from this method's curve, or its component's, over the error of a residual."""
    inference, model = result.inference, result.inference.model
    values = np.array([[result.parameters[name].value for name in model.names]])
    owner = np.zeros(fit.rows, dtype=np.intp)
    for index, component in enumerate(result.components):
        owner[component.members] = index
    with np.errstate(all="ignore"):
        curves = model.predictor.values(model.outward(inference.means) if result.components else values)
    return np.asarray((fit.model.values - curves[owner, np.arange(fit.rows)]) / fit.difference_errors)


def shapes(table: Table, result: Result, pair: tuple[int, int] | None, fit: Residuals | None) -> Shapes:
    inference: Inference = result.inference
    names = inference.quantities.names
    most = MOST_CURVES if inference.model.count <= MANY_PARAMETERS else FEW_CURVES
    shown = [name for name in names if name in result.parameters and result.parameters[name].error > 0][:most]
    curves = {name: inference.curve(names.index(name)) for name in shown}
    found = Shapes(curves, inference.contour(*pair) if pair else None)
    if fit and "" in table.subjects:
        found = replace(found, pulls=_pulls(result, fit))
    if (x := _band_positions(table)) is None or not len(inference.model.table.points):
        return found
    try:
        bands = tuple(inference.component_bands(x)) if result.components else ()
        return replace(found, band=inference.band(x), component_bands=bands)
    except InputError:  # with more predictors than x, no one curve passes through the points
        return found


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
        x = GaussianSum(errors[:40], values[:40], errors[:40]).grid(4.0, 41)
        x = np.union1d(x, np.linspace((values - 3 * errors).min(), (values + 3 * errors).max(), 300))
        height = GaussianSum(errors[0] / errors, values, errors).log_density(x)
        drawn[parameter.name] = (x, np.exp(height - height.max()))
    return drawn
