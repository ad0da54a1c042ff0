"""The Particle Data Group's average: least squares, with the errors scaled up when the inputs disagree."""

import math
from dataclasses import replace

import numpy as np

from stavetool.combiners import pdg_procedure as procedure
from stavetool.combiners.inference import Inference, correlation_of
from stavetool.combiners.profiled import Profiled, profile_of
from stavetool.combiners.protocol import Combiner, Sharing
from stavetool.combiners.workspace import Workspace
from stavetool.fit.intervals import Pieces, constant, intervals
from stavetool.fit.linearisation import Linearisation
from stavetool.fit.search import Fit, search
from stavetool.fit.self_consistency import self_consistent
from stavetool.likelihood.distributions import goodness
from stavetool.likelihood.objective import Likelihood
from stavetool.likelihood.points import norms
from stavetool.model.model import Model
from stavetool.model.nodes import constant_as_quantity, linked_parts, nodes
from stavetool.results import Result
from stavetool.table import Floats, Indices, Table

FAR = 1e30  # a distance at which each working error is that of its side


def _is_average(table: Table) -> bool:
    return table.is_average and len(table.free_parameters) == 1


def _unbounded(table: Table) -> Table:
    """An average's S is about the mean of its inputs, wherever a bound lies."""
    return replace(table, parameters=tuple(replace(p, min=-math.inf, max=math.inf) for p in table.parameters))


def _central_fit(work: Workspace) -> Fit:
    """A curve's is the χ² fit. Otherwise the working errors are held, and iterated."""
    table, model = work.table, work.model
    if "" in nodes(table) or not model.skewed:
        return work.least_squares
    settled = procedure.AVERAGE_SETTLED if table.is_average else procedure.FIT_SETTLED

    def fit(model: Model, _: Fit | None) -> tuple[Fit, Floats]:
        found = procedure.iterated(model, None if work.home is None else model.inward(work.home), settled)
        return found, model.predictions(found.theta)

    return self_consistent(model, fit)


def _scaling(work: Workspace, fit: Fit) -> procedure.Scaling:
    if _is_average(work.table):
        return procedure.of_average(
            _central_fit(Workspace(_unbounded(work.table), work.options)) if fit.model.bounded else fit
        )
    if "" not in nodes(work.table):
        return procedure.of_constrained_fit(fit)
    return procedure.Scaling(fit, procedure.scale_factor(fit.q, fit.model.dof))


def _scalings(work: Workspace) -> tuple[Fit, list[tuple[Indices, procedure.Scaling]]]:
    """The fit of all, and the scaling of each set of linked parameters from its own rows."""
    table, parts = work.table, linked_parts(work.table)
    if len(parts) == 1 and len(parts[0][1]) == len(table) and len(parts[0][0]) == len(table.free_parameters):
        fit = _central_fit(work)
        return fit, [(parts[0][0], _scaling(work, fit))]
    fit, scalings = _central_fit(work), []
    values = dict(zip(fit.model.names, fit.model.outward(fit.theta).tolist(), strict=True))
    for own, part in parts:
        started = tuple(replace(p, start=values.get(p.name)) for p in part.parameters)
        alone = Workspace(
            replace(part, parameters=started, bin_nodes=fit.model.table.bin_nodes), work.options
        )
        scalings.append((own, _scaling(alone, _central_fit(alone))))
    if fit.model.skewed and table.is_average and not table.correlated:
        # Each average stops its iteration where it would in a file of its own.
        extra, quantities = np.zeros(fit.model.rows), np.array(table.quantities)
        for own, scaling in scalings:
            rows, held = np.flatnonzero(quantities == fit.model.names[own[0]]), scaling.fit.likelihood.extra
            extra[rows] = 0 if held is None else held[: len(rows)]
        fit = search(Likelihood(fit.model, extra=extra, symmetric=True))
    return fit, scalings


def _scaled_spread(local: Linearisation, scalings: list[tuple[Indices, procedure.Scaling]]) -> Floats:
    """The root of the covariance of θ, with each set of parameters given its scaled covariance."""
    spread = local.spread.copy()
    for own, scaling in scalings:
        if scaling.spread is not None:
            old = (
                Linearisation(scaling.fit.likelihood, scaling.fit.best).spread[: len(own)]
                * scaling.fit.model.unit[:, None]
            )
            size = np.maximum(norms(old), 1e-300)[:, None]
            whiten = np.linalg.pinv(old / size, rcond=1e-10)
            left, values, _ = np.linalg.svd(whiten @ (scaling.spread / size), full_matrices=False)
            unit = local.model.unit[own, None] / size
            spread[own] = (old / size) @ (left * values) @ left.T @ whiten @ (spread[own] * unit) / unit
        spread[own] *= scaling.factor
    return spread


def _side_factors(local: Linearisation, derived: bool) -> Floats:
    """(2, quantity): the lower and upper error with every input's on that side, over the working one."""
    model, factors = local.model, np.ones((2, len(local.model.reported)))
    errors = norms(local.reported)
    if not model.skewed or local.likelihood.working:
        return factors

    def with_sides(directions: Floats) -> Floats:
        likelihood = Likelihood(
            model, extra=procedure.working_variances(model, FAR * directions), symmetric=True
        )
        point = likelihood.evaluate(local.point.theta, local.point.inflation)[0]
        return np.asarray(
            norms(Linearisation(likelihood, point).reported) / np.where(errors > 0, errors, np.inf)
        )

    weights = local.reported @ local.solve(local.levers)
    for side, sign in enumerate((-1, 1)):
        factors[side] = with_sides(np.full(model.rows, sign))
        for index in range(model.count, len(errors)) if derived else ():
            factors[side, index] = with_sides(np.where(weights[index] < 0, -sign, sign))[index]
    return factors


def _stretched(fit: Fit, local: Linearisation, scales: Floats, sigmas: float) -> list[Pieces] | None:
    """The unscaled intervals times S. Only one piece that meets no bound can be stretched."""
    model, quantities, table = fit.model, fit.model.reported, fit.model.table
    pieces, values = intervals(profile_of(fit), constant(sigmas**2)), quantities.values(fit.best.theta)[0]
    if any(len(each) > 1 for each in pieces[: model.count]):
        return None
    ends = np.array([each[0] for each in pieces]).T
    if model.bounded and ((ends[0] <= quantities.lower) | (ends[1] >= quantities.upper))[: model.count].any():
        return None
    widths = np.abs(ends - values) * _side_factors(local, len(quantities) > model.count)
    for own, part in linked_parts(table) if not table.is_average else ():
        if "" not in nodes(part) and not _is_average(part) and not model.has_kinks:  # the fit's own errors
            widths[:, own] = sigmas * norms(local.reported[own])
    low, high = values - scales * widths[0], values + scales * widths[1]
    if (low < quantities.lower).any() or (high > quantities.upper).any():
        return None
    stretched = [[piece] for piece in zip(low.tolist(), high.tolist(), strict=True)]
    if curved := [
        i
        for i in range(model.count, len(values))
        if not quantities.linear and (scales[i] > 1 or len(pieces[i]) > 1)
    ]:
        cut = intervals(profile_of(fit), lambda indices, _: (scales[indices] * sigmas) ** 2)
        stretched = [
            cut[i] if i in curved and (len(cut[i]) > 1 or np.isinf(cut[i]).any()) else each
            for i, each in enumerate(stretched)
        ]
    return stretched


def combine(work: Workspace) -> Result:
    options, table = work.options, constant_as_quantity(work.table)
    if table is not work.table or options.asymmetric != "pdg":
        work = Workspace(table, replace(options, asymmetric="pdg"))
    fit, scalings = _scalings(work)
    local, model = Linearisation(fit.likelihood, fit.best), fit.model
    spread = _scaled_spread(local, scalings)
    scaled, errors = model.reported.propagated(fit.best.theta, spread[None])[1][0], norms(local.reported)
    scales = np.where(errors > 0, norms(scaled) / np.where(errors > 0, errors, 1), 1.0)
    for own, scaling in scalings:
        scales[own] = scaling.factor if scaling.spread is None else scales[own]
    pieces = _stretched(fit, local, scales, options.sigmas)
    fit = fit if pieces else work.least_squares
    profiled = Profiled(fit, options, lambda indices, _: (scales[indices] * options.sigmas) ** 2, pieces)
    largest, notes = float(scales[: model.count].max()), tuple[str, ...]()
    if pieces:
        profiled.spreads, profiled.correlation = spread[None], correlation_of(scaled)
    if count := sum(each.left_out for _, each in scalings if each.factor > 1 or each.spread is not None):
        notes = (f"S leaves out {count} imprecise input{'s' * (count > 1)}, as the PDG's cutoff prescribes.",)
    details = {
        "scale_factor": largest,
        "scale_factors": dict(zip(model.reported.names, scales.tolist(), strict=True)),
    }
    remark = f"S {'=' if np.ptp(scales[: model.count]) < 0.005 else '≤'} {largest:.2f}"
    result = profiled.result(goodness(fit.q, model.dof), details, notes, remark)
    if pieces and "" not in nodes(table) and not fit.likelihood.working:
        result = replace(result, inference=Inference.of(model, options, result))
    result.inference.scale = largest
    return result


COMBINER = Combiner(
    "pdg",
    "The Particle Data Group's average, with its scale factor S",
    Sharing(combine),
    ("Particle Data Group, Review of Particle Physics, Introduction, section 5.2 (Averages and fits)",),
)
