"""A result against a reference: a prediction of one of its quantities, or of several together."""

import math
from dataclasses import dataclass, replace

import numpy as np

from stavetool.combiners.inference import Inference, correlation_of, nearest_piece
from stavetool.errors import StaveError
from stavetool.fit.reduced import quickest_search
from stavetool.likelihood.objective import Likelihood
from stavetool.model.model import Model
from stavetool.model.references import with_references
from stavetool.model.shared_relations import EXACT, Shared, shared_relations
from stavetool.results import Estimate, Result
from stavetool.table import Floats, Indices, JointReference, Reference

UNREACHED = 100  # of an exact row's negligible error: a fit that could meet it would come much closer
LEAST_EIGENVALUE = EXACT**2  # of the correlations of a reference, which may be singular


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


def _shared(result: Result, parts: list[Reference], correlation: Floats) -> Shared:
    inference: Inference = result.inference
    model, errors = inference.model, np.array([result.parameters[n].error for n in inference.model.names])
    # A parameter that a relation pins has no error but rounding.
    usable = np.isfinite(errors) & (
        errors > 1e-13 * np.abs([result.parameters[n].value for n in model.names])
    )
    theta = inference.means[inference.weights.argmax()]
    return shared_relations(model, theta, np.where(usable, errors / model.unit, 1), parts, correlation)


def _regular(correlation: Floats) -> Floats:
    """With a negligible error for each combination that has none, as an exact value gets."""
    values, vectors = np.linalg.eigh(correlation)
    if values[0] >= LEAST_EIGENVALUE:
        return correlation
    return correlation_of(vectors * np.sqrt(np.maximum(values, LEAST_EIGENVALUE)))


def _broken(names: list[str]) -> str:
    if len(names) == 1:
        return f"it is exact, and differs from the value at which the fit holds {names[0]}"
    which = f"{', '.join(names[:-1])} and {names[-1]}"
    return f"it breaks an exact relation between {which} by more than its digits and errors allow"


def _out_of_reach(inference: Inference, wider: Model, rows: Indices) -> bool:
    """Whether the relations, bounds and formulas together allow no point at these exact rows."""
    model, table = inference.model, wider.table
    if not len(rows) or model.predictor.costly or (wider.linear and not wider.bounded):
        return False
    if model.relations is None and all(table.quantities[row] in model.names for row in rows.tolist()):
        return False
    home = inference.carried_to(wider)[inference.weights.argmax()]
    try:
        nearest = quickest_search(Likelihood(wider), home=home).theta
    except StaveError:
        return False
    left, whole = (np.abs(wider.predictions(theta) - table.values)[rows] for theta in (nearest, home))
    return bool((left > UNREACHED * (wider.errors[rows] + EXACT * whole)).any())


def _against(result: Result, parts: list[Reference], correlation: Floats, signed: bool) -> Comparison:
    """With parts of which none follows from the others."""
    if not parts:  # it only repeats the relations
        return Comparison(0.0)
    inference: Inference = result.inference
    model, facing = inference.model, [_facing(part, result.parameters[part.parameter]) for part in parts]
    direct = all(part.parameter in model.names for part in parts)  # a formula has no use for an origin
    rows = len(model.table) + np.arange(len(parts))
    table = with_references(model.table, facing, None if signed else _regular(correlation))
    wider = Model(table, model.asymmetric, like=model if direct else None)
    if _out_of_reach(inference, wider, rows[[not any(part.sides) for part in parts]]):
        return Comparison(obstacle="it is exact, and the relations, bounds or formulas rule it out")
    return Comparison(
        signed_tension(inference, wider, int(rows[0])) if signed else inference.tension(wider, rows)
    )


def compare(result: Result, reference: Reference | JointReference) -> Comparison:
    """With those of its quantities that the result has."""
    kept = [index for index, part in enumerate(reference.parts) if part.parameter in result.parameters]
    parts = [reference.parts[index] for index in kept]
    if not parts:
        return Comparison()
    for part in parts:
        low, high = result.inference.range_of(part.parameter)
        if not low <= part.value <= high and not any(part.sides):
            return Comparison(obstacle=f"it is exact, and lies outside the bounds of {part.parameter}")
    correlation = np.eye(1)
    if isinstance(reference, JointReference):
        correlation = reference.correlation[np.ix_(kept, kept)]
    try:
        shared = _shared(result, parts, correlation)
        if shared.broken:
            return Comparison(obstacle=_broken(shared.broken))
        parts = [
            replace(part, value=value) for part, value in zip(parts, shared.values.tolist(), strict=True)
        ]
        found = [
            _against(
                result, [parts[i] for i in own], correlation[np.ix_(own, own)], len(reference.parts) == 1
            )
            for own in shared.choices
        ]
    except StaveError as error:
        return Comparison(obstacle=f"the fit that includes it fails ({error.diagnostics[0].message})")
    except np.linalg.LinAlgError:
        return Comparison(obstacle="the fit that includes it breaks down numerically")
    return max(found, key=lambda each: math.inf if each.obstacle else each.sigmas)
