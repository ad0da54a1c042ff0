"""Each method's result against what it did not use: the reference, excluded measurements, other x."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from stavetool.combiners import Inference
from stavetool.combiners.inference import nearest_piece
from stavetool.combiners.profiled import Profiled
from stavetool.errors import StaveError
from stavetool.likelihood.objective import Likelihood
from stavetool.likelihood.points import norms
from stavetool.model.model import Model
from stavetool.model.references import with_references
from stavetool.options import Options
from stavetool.results import Column, Estimate, Listing
from stavetool.studies.residuals import Residuals
from stavetool.table import Floats, Indices, Reference, Table

MOST_COMPARED = 100


def _comparable(table: Table) -> Indices:
    """The excluded rows that the fit says something about."""
    known = {parameter.name for parameter in table.included.parameters}
    return np.array(
        [
            r
            for r in np.flatnonzero(table.excluded)
            if not table.quantities[r] or table.quantities[r] in known
        ],
        np.intp,
    )


def _with_rows(table: Table, rows: Indices, inference: Inference) -> Model:
    """The fitted model with excluded rows after its measurements."""
    wider = table.take(np.append(np.flatnonzero(~table.excluded), rows))
    model = inference.model
    if model.table.fitted is not None:
        bare = Model(_uncorrelated(wider), model.asymmetric)
        wider = replace(
            wider, fitted=bare.predictions(bare.inward(model.outward(inference.weights @ inference.means)))
        )
    return Model(wider, model.asymmetric)


def _uncorrelated(table: Table) -> Table:
    return replace(table, sources=tuple(replace(source, blocks=()) for source in table.sources))


def _signed_tension(inference: Inference, wider: Model, row: int) -> float:
    """Positive where the row lies above the result."""
    return math.copysign(
        inference.tension(wider, np.array([row])), -np.median(inference.surprises(wider, row)[0])
    )


def _row_tension(table: Table, row: int, inference: Inference) -> float | None:
    try:
        return _signed_tension(inference, _with_rows(table, np.array([row]), inference), len(table.included))
    except StaveError:  # such as a superseded result that is fully correlated with its successor
        return None


def _facing(reference: Reference, estimate: Estimate) -> Reference:
    """The reference with one error: that of the side on which the result's nearest piece lies."""
    low, high = nearest_piece(estimate.intervals, reference.value)
    minus, plus = reference.sides
    error = plus if min(max(estimate.value, low), high) > reference.value else minus
    # An exact prediction is one whose error is too small to matter.
    least = 1e-4 * min((e for e in (estimate.minus, estimate.plus) if 0 < e < math.inf), default=1e-4)
    return replace(reference, error=max(error, least), minus=None)


def pulls(table: Table, fit: Residuals) -> Floats:
    """Every row's pull. An excluded row's error adds to the fit's, where an included one's loses it."""
    result = np.full(len(table), np.nan)
    result[~table.excluded] = fit.pulls
    rows = _comparable(table)
    chi2 = Inference(fit.model, Options(), {}, (np.ones(1), fit.theta[None], fit.spread[None]))
    if fit.model.bounded and len(rows):
        chi2 = Profiled(fit.fit, Options(), 1.0)
    if table.correlated or fit.model.bounded:
        result[rows[:MOST_COMPARED]] = [_row_tension(table, row, chi2) for row in rows[:MOST_COMPARED]]
    elif len(rows):
        wider = _with_rows(table, rows, chi2)
        found = Likelihood(wider).residuals(chi2.carried_to(wider), np.zeros((1, 0)))
        residuals, jacobian = found.values[0], found.jacobian[0]
        errors = np.hypot(1, norms(jacobian.T * (fit.model.unit / wider.unit) @ fit.spread))
        result[rows] = (-residuals / errors)[fit.rows : fit.rows + len(rows)]
    return result


def comparisons(table: Table, inferences: Mapping[str, Inference]) -> Iterator[Listing]:
    methods = tuple(Column(method, method, "sigma") for method in inferences)
    columns = (Column("name", "name", "text"), Column("value", "value", "estimate"), *methods)
    note = "The difference from each method's result in sigmas, positive above it."
    reference = table.reference
    if isinstance(reference, Reference) and all(
        reference.parameter in inference.estimates for inference in inferences.values()
    ):
        tensions = []
        for inference in inferences.values():
            model, estimate = inference.model, inference.estimates[reference.parameter]
            wider = Model(
                with_references(model.table, [_facing(reference, estimate)]), model.asymmetric, like=model
            )
            low, high = inference.range_of(reference.parameter)
            possible = low <= reference.value <= high or any(reference.sides)
            try:
                row = len(model.table)
                tensions.append(_signed_tension(inference, wider, row) if possible else math.nan)
            except StaveError:
                tensions.append(math.nan)
        cells = (reference.name, Estimate(reference.value, *reference.sides), *tensions)
        blank = " None is given outside the bounds, or if that fit fails." * any(map(math.isnan, tensions))
        yield Listing("reference", "Against the reference", columns, (cells,), note + blank)
    if len(rows := _comparable(table)):
        plus, minus = table.errors()
        listed = tuple(
            (
                table.distinct_labels[row],
                Estimate(float(table.values[row]), float(minus[row]), float(plus[row])),
                *(_row_tension(table, row, inference) for inference in inferences.values()),
            )
            for row in rows[:MOST_COMPARED].tolist()
        )
        cut = f" Only the first {MOST_COMPARED} are compared." * (len(rows) > MOST_COMPARED)
        yield Listing("excluded", "Excluded measurements", columns, listed, note + cut)


def predictions(positions: tuple[float, ...], inferences: Mapping[str, Inference]) -> Listing:
    bands = {method: inference.band(np.array(positions)) for method, inference in inferences.items()}
    rows = []
    for index, x in enumerate(positions):
        for method, band in bands.items():
            value, minus, plus = (float(column[index]) for column in (band.value, band.minus, band.plus))
            rows.append((x, method, Estimate(value, minus, plus) if math.isfinite(value) else None))
    columns = (
        Column("x", "x", "exact"),
        Column("method", "method", "text"),
        Column("estimate", "curve", "estimate"),
    )
    return Listing("predictions", "Predictions", columns, tuple(rows))
