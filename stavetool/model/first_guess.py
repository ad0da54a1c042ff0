"""Where a nonlinear fit starts: at the user's values, or else at those that the measurements suggest."""

import numpy as np

from stavetool.model.predictors import Predictor
from stavetool.table import Flags, Floats, Table

LOG_STEPS = 12
CLOSE_ENOUGH = 0.2  # in the logarithm of each parameter
LONGEST_LOG_STEP = 30.0


def _from_formulas(
    table: Table, predictor: Predictor, relations: Predictor | None, start: Floats, unknown: Flags
) -> Floats:
    """Fit the unknown parameters' logarithms, in which products and ratios are linear at any scale."""
    rows = np.array([bool(subject) for subject in table.subjects])
    for _ in range(LOG_STEPS):
        (values,), (jacobian,) = predictor.with_jacobian(start[None])
        misses, slopes = (
            np.log(np.abs(values / table.values))[rows],
            (jacobian * start[:, None] / values)[:, rows],
        )
        if relations is not None:
            (values,), (jacobian,) = relations.with_jacobian(start[None])
            size = np.abs(jacobian * start[:, None]).sum(0)
            misses = np.append(misses, np.clip(values / size, -1, 1))
            slopes = np.hstack([slopes, jacobian * start[:, None] / size])
        usable = np.isfinite(misses + slopes[unknown].sum(0))
        step = -np.linalg.lstsq(slopes[unknown][:, usable].T, misses[usable], rcond=1e-3)[0]
        start[unknown] *= np.exp(np.clip(step, -LONGEST_LOG_STEP, LONGEST_LOG_STEP))
        if np.abs(step).max() < CLOSE_ENOUGH:
            break
    return start


def _epochs(predictor: Predictor, start: Floats) -> Flags:
    """The parameters that shift a wave along x, as t0 does in sin(w*(x - t0))."""
    x, found = predictor.positions, np.zeros(len(start), dtype=bool)
    # Values of no special kind, so that a phase is not taken for an epoch where the frequency starts at 1.
    trial = np.where(start == 0, 1, start) * 1.3
    for phase in predictor.phases(np.vstack([trial, trial + np.eye(len(start))])):
        if x is not None and phase.shape[1] == len(x) and np.ptp(x):
            pace = (phase[0, x.argmax()] - phase[0, x.argmin()]) / np.ptp(x)
            shifts = np.isclose(phase[1:] - phase[0], -pace, rtol=1e-6, atol=0).all(1)
            found |= shifts & (abs(pace) != 1) & (pace != 0)
    return found


def first_guess(table: Table, predictor: Predictor, relations: Predictor | None) -> Floats:
    parameters, direct = table.free_parameters, dict[str, list[float]]()
    for quantity, value in zip(table.quantities, table.values.tolist(), strict=True):
        if quantity and value:
            direct.setdefault(quantity, []).append(value)
    suggested = {name: sorted(values)[len(values) // 2] for name, values in direct.items()}
    suggested |= {p.name: p.constraint.value for p in parameters if p.constraint}
    suggested |= {p.name: p.start for p in parameters if p.start is not None}
    start = np.array([suggested.get(p.name, 1.0) for p in parameters])
    unknown = np.array([p.name not in suggested for p in parameters])
    with np.errstate(all="ignore"):
        if unknown.any() and (relations or any(table.subjects)):
            start = _from_formulas(table, predictor, relations, start, unknown)
        # Far from the data, an epoch would inherit the period's error many times over.
        if unknown.any() and predictor.positions is not None and predictor.phases(start[None]):
            start[unknown & _epochs(predictor, start)] = np.median(predictor.positions)
    # A start on a bound is often a singular point, such as a width of 0.
    lower, upper = np.array([(p.min, p.max) for p in parameters]).T
    inset = np.minimum(upper - lower, np.abs(np.clip(start, lower, upper)) + np.abs(start)) / 4
    start = np.where(start < lower, lower + inset, np.where(start > upper, upper - inset, start))
    return np.asarray(np.where(unknown & (start == upper), upper - inset, start))
