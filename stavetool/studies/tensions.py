"""Where a fit is in tension: what a set of rows adds to it, its nodes, and its groups."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from stavetool.combiners.tails import sigmas_of
from stavetool.likelihood.distributions import goodness
from stavetool.likelihood.points import norms
from stavetool.model.nodes import nodes
from stavetool.results import LEAST_SQUARES, Column, Estimate, GoodnessOfFit, Listing, Result
from stavetool.studies.linear_fit import LinearFit
from stavetool.studies.refits import affordable_refits, refit, refit_without
from stavetool.studies.residuals import Residuals
from stavetool.table import Floats, Indices

TENSION = 2.0  # sigmas; below it the data count as consistent
# Linear fits for one question: their cost, and the cost up to which a usual number of sets is still done.
LINEAR_BUDGET, HARD_BUDGET = 2e7, 2e8
FEWEST_SETS, USUAL_SETS, MOST_SETS = 2, 12, 200
WORTH_A_REFIT = 1.5  # sigmas, by the linear guess


def sigmas_if_any(fall: float, dof: int) -> float | None:
    return sigmas_of(fall, dof) if dof > 0 else None


def affordable_sets(fit: Residuals) -> int:
    least = np.clip(HARD_BUDGET / fit.linear.cost, FEWEST_SETS, USUAL_SETS)
    return int(np.clip(LINEAR_BUDGET / fit.linear.cost, least, MOST_SETS))


def shares_of(fit: Residuals, sets: Mapping[str, Indices]) -> dict[str, float]:
    """Each set's part of the statistic, the largest for its size first."""
    parts, inflation = fit.fit.likelihood.parts, fit.fit.best.inflation[0]
    penalties = None if parts is None else parts.weight * (np.log1p(inflation) - inflation / (1 + inflation))
    shares = fit.linear.row_shares(fit.rows, penalties)
    found = {name: float(shares[rows].sum()) for name, rows in sets.items()}
    return dict(
        sorted(found.items(), key=lambda item: (len(sets[item[0]]) - item[1]) / len(sets[item[0]]) ** 0.5)
    )


@dataclass(frozen=True)
class Omission:
    significance: float | None  # of the fall in χ²
    shifts: Floats  # of the reported quantities, in their units; NaN where the rest do not determine one
    distance: float  # the largest shift of any combination of the parameters, in its error


def _linear_omission(fit: Residuals, rows: Indices) -> Omission:
    rest, spread = fit.linear.without(rows), fit.local.reported @ fit.loose.T
    lost = norms(spread @ rest.lost) > 1e-4 * norms(spread)
    shifts = np.where(lost, np.nan, spread @ rest.shift * fit.model.reported.unit)
    return Omission(
        sigmas_if_any(fit.linear.chi2 - rest.chi2, fit.linear.dof - rest.dof), shifts, _distance(fit, shifts)
    )


def _distance(fit: Residuals, shifts: Floats) -> float:
    spread = fit.local.reported[: fit.model.count]
    errors, shifts = norms(spread), shifts[: fit.model.count] / fit.model.unit
    known = np.isfinite(shifts) & (errors > 0)
    if not known.any():
        return math.nan
    return math.hypot(*np.linalg.lstsq(spread[known] / errors[known, None], shifts[known] / errors[known])[0])


def _true_omission(fit: Residuals, rows: Indices) -> Omission | None:
    if fit.exact or fit.method != LEAST_SQUARES or not (rest := refit_without(fit, rows)):
        return None
    before, after = (
        dict(
            zip(
                each.model.reported.names,
                each.model.reported.outward(each.model.reported.values(each.best.theta))[0],
                strict=True,
            )
        )
        for each in (fit.fit, rest)
    )
    shifts = np.array([after.get(name, np.nan) - value for name, value in before.items()])
    return Omission(
        sigmas_if_any(fit.fit.q - rest.q, fit.model.dof - rest.model.dof), shifts, _distance(fit, shifts)
    )


def omissions_of(fit: Residuals, sets: Mapping[str, Indices], refit_from: float) -> dict[str, Omission]:
    """For as many sets as is affordable, in their order. The most tense are truly refitted."""
    found = {name: _linear_omission(fit, sets[name]) for name in list(sets)[: affordable_sets(fit)]}
    for name in sorted(found, key=lambda name: -(found[name].significance or 0))[: affordable_refits(fit)]:
        if (found[name].significance or 0) >= refit_from:
            found[name] = _true_omission(fit, sets[name]) or found[name]
    return found


SIGNIFICANCE = Column("significance", "sigma", "sigma")


def statistic_column(fit: Residuals) -> Column:
    return Column("chi2", "q" if fit.fit.likelihood.parts else "χ²", "number")


def node_listing(fit: Residuals, result: Result | None, sigmas: float) -> Listing | None:
    """`result` is the fit's own, and `sigmas` the confidence level."""
    if fit.table.is_average or not any(fit.table.subjects):
        return None
    if not (members := {name: rows for name, rows in nodes(fit.table).items() if name}):
        return None
    sigmas *= float(np.median(result.inference.widening)) if result else 1.0
    shares = shares_of(fit, members)
    omissions = omissions_of(fit, {name: members[name] for name in shares}, WORTH_A_REFIT)
    listed = []
    for name, chi2 in shares.items():
        rows = members[name]
        error = float(fit.fitted_errors[rows[0]]) * sigmas
        fitted = result.parameters.get(name) if result else None
        fitted = (
            replace(fitted, derived=False) if fitted else Estimate(float(fit.fitted[rows[0]]), error, error)
        )
        tension = omissions[name].significance if name in omissions else sigmas_if_any(chi2, len(rows))
        listed.append((name, len(rows), fitted, chi2, tension))
    columns = (
        Column("node", "node", "text"),
        Column("inputs", "inputs", "count"),
        Column("fitted", "fitted", "estimate"),
        statistic_column(fit),
        SIGNIFICANCE,
    )
    note = "Sigma is that of the fall in χ² when the node's inputs are left out."
    listed.sort(key=lambda row: -round(row[-1] or 0, 9))
    return Listing("nodes", f"Nodes of the {fit.method} fit", columns, tuple(listed), note)


@dataclass(frozen=True)
class GroupTest:
    """The fall in χ² when each group gets parameters of its own."""

    gof: GoodnessOfFit
    exact: bool  # and not that of the linearised fit


def between_groups(fit: Residuals, most: int) -> GroupTest | None:
    """None if that would make more than `most` parameters."""
    groups, model = fit.groups, fit.model
    if len(groups) < 2 or len(groups) * model.count > most or len(groups) * model.count * model.rows > 2e7:
        return None
    if not fit.exact and (found := _refitted_apart(fit)):
        return GroupTest(found, True)
    # The groups are compared with each other, so control measurements and bounds have no say.
    design = np.vstack([fit.own_values(np.arange(fit.rows)), fit.local.jacobian[model.count :]])
    design /= np.maximum(norms(design), 1e-300)[:, None]
    common = LinearFit(fit.precision, fit.linear.scales, fit.extra, fit.misfit, design, model.nulls)
    fall, dof = common.fall_along(np.vstack([fit.own_values(rows) for rows in groups.values()]))
    return GroupTest(goodness(fall, dof), model.linear) if dof else None


def _refitted_apart(fit: Residuals) -> GoodnessOfFit | None:
    """The same from each group's own fit, where nothing but the parameters ties the groups together."""
    model, members = fit.model, list(fit.groups.values())
    blocks = [np.unique(model.symmetrised.covariance.blocks[rows]) for rows in members]
    tied = sum(map(len, blocks)) > len(np.unique(np.concatenate(blocks))) or fit.controls or model.bounded
    if (
        tied
        or fit.method != LEAST_SQUARES
        or len(members) > affordable_refits(fit)
        or not all(fit.table.groups)
    ):
        return None
    found = [each for rows in members if (each := refit(fit, fit.table.take(rows)))]
    dof = model.dof - sum(each.model.dof for each in found)
    return (
        goodness(fit.fit.q - sum(each.q for each in found), dof)
        if len(found) == len(members) and dof > 0
        else None
    )
