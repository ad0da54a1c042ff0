"""The Particle Data Group's scale factors: for the average of one quantity, and for a constrained fit."""

import math
from dataclasses import dataclass, replace

import numpy as np

from stavetool.errors import FitError, StaveError
from stavetool.fit.linearisation import Linearisation
from stavetool.fit.minimiser import descend
from stavetool.fit.search import Fit, search
from stavetool.likelihood.objective import Likelihood
from stavetool.likelihood.points import norms
from stavetool.likelihood.residuals import WorkingErrors
from stavetool.model.model import Model
from stavetool.model.nodes import nodes
from stavetool.table import Flags, Floats

AVERAGE_SETTLED, FIT_SETTLED = (
    0.01,
    1e-5,
)  # the change in χ² at which the iteration stops; the first is the PDG's
PLAIN_STEPS, MOST_STEPS = 50, 1000
CUTOFF = 3.0  # times √N and the result's error: a less precise input does not count towards S
LEFT_OUT = 1e30  # a variance that takes a row out of a χ²
ALONE = 1e-6  # a row whose residual has less than this share of its variance fixes its node alone


@dataclass(frozen=True)
class Scaling:
    """The outcome for one set of linked parameters."""

    fit: Fit
    factor: float = 1.0  # for a single S
    spread: Floats | None = (
        None  # or else the root of the parameters' scaled covariance, in the table's units
    )
    left_out: int = 0


def scale_factor(chi2: float, dof: int) -> float:
    return max(1.0, math.sqrt(chi2 / dof)) if dof > 0 else 1.0


def working_variances(model: Model, distances: Floats) -> Floats:
    """What each row's variance gains when its own error is replaced by the working error at this distance."""
    extra = np.zeros(model.rows)
    if model.skewed:
        working = WorkingErrors(model, None)
        sides, error = working.quoted
        extra[working.rows] = (sides.widths(distances[working.rows])[0] ** 2 - error**2)[0]
    return extra


def iterated(
    model: Model,
    start: Floats | None,
    settled: float,
    left_out: Flags | bool = False,
    first: Floats | None = None,
) -> Fit:
    """The fit whose working errors are those at its own distances.

    `first` holds what they add to each variance at the start. They are kept if a step would change little.
    """
    fits: list[Fit] = []
    extra = working_variances(model, np.zeros(model.rows)) if first is None else first
    for step in range(MOST_STEPS):
        likelihood = Likelihood(model, extra=extra + LEFT_OUT * left_out, symmetric=True)
        fits = [
            *fits[-1:],
            search(likelihood, fits[-1].minima.theta if fits and model.curved else start),
        ]
        if not model.skewed or (step and abs(fits[1].q - fits[0].q) < settled):
            return fits[0 if step == 1 and first is not None else -1]
        # Very asymmetric errors can swing for ever, and smaller steps reach the same fixed point.
        wanted = working_variances(model, model.distance_values(fits[-1].best.theta)[0])
        extra = wanted if step < PLAIN_STEPS else extra + (wanted - extra) / 10
    raise FitError("the PDG's iteration for asymmetric errors did not settle; use -m chi2")


def _inputs(fit: Fit) -> tuple[Floats, Floats, Floats]:
    """For each measurement and control measurement: f − y, its working variance, and that of f."""
    model, rows = fit.model, fit.model.rows - (fit.model.size - fit.model.count)
    distances, jacobian = (each[0] for each in model.distances(model.inward(model.outward(fit.best.theta))))
    variance = model.symmetrised.variances + (
        0 if fit.likelihood.extra is None else fit.likelihood.extra[:rows]
    )
    moves = jacobian[: model.count, :rows].T @ fit.best.spread()[0, : model.count]
    return distances[:rows], variance, norms(moves) ** 2


def _padded(model: Model, flags: Flags) -> Flags:
    return np.append(flags, np.zeros(model.rows - len(flags), dtype=bool))


def precise_inputs(weights: Floats) -> Flags:
    """Those that count towards an average's S. Each weight is the mean's variance over the input's."""
    reach = weights * CUTOFF**2 * weights.shape[-1] * (1 + 1e-12)
    # Shared errors can cancel in the mean, and make it so precise that no input is left.
    few = (reach >= 1).sum(-1, keepdims=True) < 2
    return np.asarray((reach >= 1) | few & (reach >= weights.sum(-1, keepdims=True)))


def of_average(fit: Fit) -> Scaling:
    """A control measurement counts as an input."""
    model, (_, variance, of_mean) = fit.model, _inputs(fit)
    kept = precise_inputs(of_mean / variance)
    chi2 = fit.q
    if not kept.all():  # about the mean of all
        extra = LEFT_OUT * _padded(model, ~kept) + (
            0 if fit.likelihood.extra is None else fit.likelihood.extra
        )
        nuisances = np.arange(model.size) >= model.count
        chi2 = descend(Likelihood(model, extra=extra, symmetric=True), fit.best.theta, None, nuisances).q[0]
    return Scaling(fit, scale_factor(chi2, int(kept.sum()) - 1), left_out=int((~kept).sum()))


def _with_errors_scaled(model: Model, factors: Floats) -> Model:
    table, controls = model.table, iter(factors[len(model.table) :].tolist())
    parameters = tuple(
        replace(p, constraint=replace(p.constraint, error=p.constraint.error * next(controls)))
        if p.constraint and p.fixed is None
        else p
        for p in table.parameters
    )
    sources = tuple(source.scaled(factors[source.rows]) for source in table.sources)
    return Model(replace(table, sources=sources, parameters=parameters), "pdg", like=model)


def of_constrained_fit(fit: Fit) -> Scaling:
    """Each node's scale factor goes into its errors, and a last fit gives the parameters'."""
    model, table, members = fit.model, fit.model.table, nodes(fit.model.table)
    for row, name in enumerate((p.name for p in table.free_parameters if p.constraint), len(table)):
        members[name] = np.append(members.get(name, []), row).astype(np.intp)
    _, variance, of_node = _inputs(fit)
    dropped = np.zeros(len(variance), dtype=bool)
    for rows in members.values():
        dropped[rows] = variance[rows] > CUTOFF**2 * len(rows) * of_node[rows]
    left_out = _padded(model, dropped)
    try:
        second = iterated(model, fit.best.theta, FIT_SETTLED, left_out) if dropped.any() else fit
        usable = bool((norms(second.best.spread()[0]) < 1e6 * norms(fit.best.spread()[0]) + 1e-300).all())
    except StaveError:
        usable = False
    if not usable:  # many imprecise rows were all that determined some parameter
        second, dropped, left_out = fit, dropped & False, left_out & False
    distances, variance, of_node = _inputs(second)
    squares = distances**2 / np.where(variance - of_node > ALONE * variance, variance - of_node, np.inf)
    factors = np.ones(len(variance))
    for rows in members.values():
        kept = rows[~dropped[rows]]
        factors[kept] = scale_factor(float(squares[kept].sum()), len(kept))
    if factors.max() == 1:
        return Scaling(fit)
    last = iterated(_with_errors_scaled(model, factors), second.best.theta, FIT_SETTLED, left_out)
    spread = Linearisation(last.likelihood, last.best).spread[: model.count] * model.unit[:, None]
    return Scaling(fit, spread=spread, left_out=int(dropped.sum()))
