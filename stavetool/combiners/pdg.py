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
from stavetool.model.nodes import Part, constant_as_quantity, linked_parts, nodes
from stavetool.results import Result
from stavetool.table import Flags, Floats, Table

FAR = 1e30  # a distance at which each working error is that of its side
AT_EXTREME = 0.1  # a Gaussian error below this share of the profile's longer side does not describe it


def _is_average(table: Table) -> bool:
    return table.is_average and len(table.free_parameters) == 1


def _unbounded(table: Table) -> Table:
    """An average's S is about the mean of its inputs, wherever a bound lies."""
    return replace(table, parameters=tuple(replace(p, min=-math.inf, max=math.inf) for p in table.parameters))


def _central_fit(model: Model, starts: Floats | None, first: Floats | None = None) -> Fit:
    """A curve's is the χ² fit. Otherwise the working errors are held, and iterated from the `first` ones.

    `starts` (start, parameter) are in the table's units.
    """
    table = model.table
    settled = procedure.AVERAGE_SETTLED * model.count if table.is_average else procedure.FIT_SETTLED

    def fit(model: Model, _: Fit | None) -> tuple[Fit, Floats]:
        start = None if starts is None else model.inward(starts)
        if "" in nodes(table):
            found = search(Likelihood(model), start)
        else:
            extra = None if first is None else np.append(first, np.zeros(model.rows - len(first)))
            found = procedure.iterated(model, start, settled, first=extra)
        return found, model.predictions(found.theta)

    return self_consistent(model, fit)


def _scaling(fit: Fit) -> procedure.Scaling:
    table = fit.model.table
    if _is_average(table):
        return procedure.of_average(
            _central_fit(Model(_unbounded(table)), None) if fit.model.bounded else fit
        )
    if "" not in nodes(table):
        return procedure.of_constrained_fit(fit)
    return procedure.Scaling(fit, procedure.scale_factor(fit.q, fit.model.dof))


def _scalings(work: Workspace, parts: list[Part]) -> tuple[Fit, list[procedure.Scaling]]:
    """The fit of all, and the scaling of each set of linked parameters from its own rows."""
    table, model, scalings = work.table, work.model, []
    starts = model.outward(work.least_squares.minima.theta) if model.curved else None
    as_chi2 = "" in nodes(table) or not model.skewed
    if len(parts) == 1 and len(parts[0].rows) == len(table) and len(parts[0].parameters) == model.count:
        fit = work.least_squares if as_chi2 else _central_fit(model, starts)
        return fit, [_scaling(fit)]
    # So that each average stops its iteration where it would in a file of its own.
    first, blocks, apart = np.zeros(len(table)), model.symmetrised.covariance.blocks[: len(table)], True
    for part in parts:
        # An error that is shared with another part is a row's own in this part alone.
        apart = apart and np.isin(blocks, blocks[part.rows]).sum() == len(part.rows)
        alone = Model(replace(part.table, bin_nodes=model.table.bin_nodes))
        fit = _central_fit(alone, starts[:, part.parameters] if starts is not None and alone.curved else None)
        scalings.append(_scaling(fit))
        first[part.rows] = 0 if fit.likelihood.extra is None else fit.likelihood.extra[: len(part.rows)]
    return work.least_squares if as_chi2 else _central_fit(model, starts, first if apart else None), scalings


def _scaled_spread(local: Linearisation, parts: list[Part], scalings: list[procedure.Scaling]) -> Floats:
    """The root of the covariance of θ, with each set of parameters given its scaled covariance."""
    spread = local.spread.copy()
    for (own, _, _), scaling in zip(parts, scalings, strict=True):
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


def _side_factors(local: Linearisation, averaged: Flags) -> Floats:
    """(2, quantity): how the errors change when each `averaged` row has that of its lower, or upper, side."""
    model, factors = local.model, np.ones((2, len(local.model.reported)))
    errors, held = norms(local.reported), local.likelihood.extra
    if held is None or not averaged.any():
        return factors

    def with_sides(directions: Floats) -> Floats:
        extra = np.where(averaged, procedure.working_variances(model, FAR * directions), held)
        likelihood = Likelihood(model, extra=extra, symmetric=True)
        point = likelihood.evaluate(local.point.theta, local.point.inflation)[0]
        return np.asarray(
            norms(Linearisation(likelihood, point).reported) / np.where(errors > 0, errors, np.inf)
        )

    weights = local.reported @ local.solve(local.levers)
    for side, sign in enumerate((-1, 1)):
        factors[side] = with_sides(np.full(model.rows, sign))
        for index in range(model.count, len(errors)):
            factors[side, index] = with_sides(np.where(weights[index] < 0, -sign, sign))[index]
    return factors


def _intervals(fit: Fit, parts: list[Part], factors: Floats, sigmas: float) -> tuple[list[Pieces], bool]:
    """The unscaled intervals, stretched by `factors` (side, quantity); and whether all of them could be.

    Several pieces, or one that meets a bound, cannot. The profile is then cut at the factor's square.
    """
    model, quantities, profile = fit.model, fit.model.reported, profile_of(fit)
    values, spread = (each[0] for each in quantities.propagated(fit.best.theta, fit.best.spread()))
    pieces = intervals(profile, constant(sigmas**2))
    widths = np.abs(np.array([each[0] for each in pieces]).T - values)
    plain = np.array([len(each) == 1 for each in pieces]) & np.isfinite(widths.sum(0))
    reach = widths * np.maximum(factors, 1) * (1 + 1e-9)
    plain &= (values - reach[0] > quantities.lower) & (values + reach[1] < quantities.upper)
    plain[model.count :] &= plain[: model.count].all()
    for part in parts:
        plain[part.parameters] = plain[part.parameters].all()
        if not _is_average(part.table) and "" not in nodes(part.table) and not model.has_kinks:
            own = part.parameters
            deltas = sigmas * norms(spread[own])  # the PDG's δ, which vanishes at a parameter's extreme
            widths[:, own] = np.where(deltas > AT_EXTREME * widths[:, own].max(0), deltas, widths[:, own])
    if not plain.all() and (factors != 1).any():
        pieces = intervals(profile, lambda i, at: (factors[(at > values[i]).astype(int), i] * sigmas) ** 2)
    low, high = (values + factors * widths * [[-1], [1]]).tolist()
    return [[(low[i], high[i])] if plain[i] else each for i, each in enumerate(pieces)], bool(plain.all())


def combine(work: Workspace) -> Result:
    options, table = work.options, constant_as_quantity(work.table)
    if table is not work.table or options.asymmetric != "pdg":
        work = Workspace(table, replace(options, asymmetric="pdg"))
    parts = linked_parts(table)
    fit, scalings = _scalings(work, parts)
    local, model = Linearisation(fit.likelihood, fit.best), fit.model
    spread = _scaled_spread(local, parts, scalings)
    scaled, errors = model.reported.propagated(fit.best.theta, spread[None])[1][0], norms(local.reported)
    scales = np.where(errors > 0, norms(scaled) / np.where(errors > 0, errors, 1), 1.0)
    for (own, _, _), scaling in zip(parts, scalings, strict=True):
        scales[own] = scaling.factor if scaling.spread is None else scales[own]
    averaged = np.zeros(model.rows, dtype=bool)
    for part in parts:
        averaged[part.rows] = _is_average(part.table)
    pieces, plain = _intervals(fit, parts, scales * _side_factors(local, averaged), options.sigmas)
    profiled = Profiled(fit, options, lambda indices, _: (scales[indices] * options.sigmas) ** 2, pieces)
    largest, notes = float(scales[: model.count].max()), tuple[str, ...]()
    if plain:
        profiled.spreads, profiled.correlation = spread[None], correlation_of(scaled)
    if count := sum(each.left_out for each in scalings if each.factor > 1 or each.spread is not None):
        notes = (f"S leaves out {count} imprecise input{'s' * (count > 1)}, as the PDG's cutoff prescribes.",)
    details = {
        "scale_factor": largest,
        "scale_factors": dict(zip(model.reported.names, scales.tolist(), strict=True)),
    }
    remark = f"S {'=' if np.ptp(scales[: model.count]) < 0.005 else '≤'} {largest:.2f}"
    result = profiled.result(goodness(fit.q, model.dof), details, notes, remark)
    if plain and "" not in nodes(table) and not fit.likelihood.working:
        result = replace(result, inference=Inference.of(model, options, result))
    result.inference.scale = largest
    return result


COMBINER = Combiner(
    "pdg",
    "The Particle Data Group's average, with its scale factor S",
    Sharing(combine),
    ("Particle Data Group, Review of Particle Physics, Introduction, section 5.2 (Averages and fits)",),
)
