"""A result against a reference: a prediction of one of its quantities, or of several together."""

import math
from dataclasses import dataclass, replace

import numpy as np

from stavetool.combiners.inference import Inference, nearest_piece
from stavetool.errors import StaveError
from stavetool.model.model import Model
from stavetool.model.references import with_references
from stavetool.results import Estimate, Result
from stavetool.table import Floats, JointReference, Reference

EXACT = 1e-4  # of the result's error: an exact prediction is one whose error is too small to matter
DEPENDENT = 1e-9  # the eigenvalue of a correlation matrix below which one quantity follows from the others


@dataclass(frozen=True)
class Comparison:
    sigmas: float = math.nan  # for one quantity, positive where the reference lies above the result
    obstacle: str = ""  # why there are none


def signed_tension(inference: Inference, wider: Model, row: int) -> float:
    """Positive where the row lies above the result."""
    side = -np.median(inference.surprises(wider, row)[0])
    return math.copysign(inference.tension(wider, np.array([row])), side)


def _facing(reference: Reference, estimate: Estimate) -> Reference:
    """The reference with one error: that of the side on which the result's nearest piece lies."""
    low, high = nearest_piece(estimate.intervals, reference.value)
    minus, plus = reference.sides
    error = plus if min(max(estimate.value, low), high) > reference.value else minus
    least = EXACT * min((e for e in (estimate.minus, estimate.plus) if 0 < e < math.inf), default=EXACT)
    return replace(reference, error=max(error, least), minus=None)


def _testable(parts: tuple[Reference, ...], result: Result) -> list[int]:
    """The parts that have a result, but for an exact one that follows from other exact ones."""
    kept, exact, names = [], list[int](), list(result.parameters)
    for index, part in enumerate(parts):
        if part.parameter not in names:
            continue
        if len(parts) > 1 and not any(part.sides) and result.correlation is not None:
            together = [*exact, names.index(part.parameter)]
            if np.linalg.eigvalsh(result.correlation[np.ix_(together, together)])[0] < DEPENDENT:
                continue
            exact = together
        kept.append(index)
    return kept


def compare(result: Result, reference: Reference | JointReference) -> Comparison:
    """With those of its quantities that the result has."""
    inference: Inference = result.inference
    model, kept = inference.model, _testable(reference.parts, result)
    parts = [reference.parts[index] for index in kept]
    if not parts:
        return Comparison()
    for part in parts:
        low, high = inference.range_of(part.parameter)
        if not low <= part.value <= high and not any(part.sides):
            return Comparison(obstacle=f"it is exact, and lies outside the bounds of {part.parameter}")
    correlation: Floats | None = None
    if isinstance(reference, JointReference):
        correlation = reference.correlation[np.ix_(kept, kept)]
    facing = [_facing(part, result.parameters[part.parameter]) for part in parts]
    direct = all(part.parameter in model.names for part in parts)  # a formula has no use for an origin
    rows = len(model.table) + np.arange(len(parts))
    try:
        table = with_references(model.table, facing, correlation)
        wider = Model(table, model.asymmetric, like=model if direct else None)
        if len(reference.parts) > 1:
            return Comparison(inference.tension(wider, rows))
        return Comparison(signed_tension(inference, wider, int(rows[0])))
    except StaveError as error:
        return Comparison(obstacle=f"the fit that includes it fails ({error.diagnostics[0].message})")
    except np.linalg.LinAlgError:
        return Comparison(obstacle="the fit that includes it breaks down numerically")
