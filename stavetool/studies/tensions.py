"""Where a fit is in tension: by node, by data set, and between the groups."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from stavetool.combiners.tails import sigmas_of
from stavetool.likelihood.distributions import goodness, normal_log_tail, significance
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
MEASURED = 0.1  # of a set's largest share in what is known of any direction
WORTH_A_REFIT = 1.5  # sigmas, by the linear guess


def _sigmas(fall: float, dof: int) -> float | None:
    return sigmas_of(fall, dof) if dof > 0 else None


def _affordable(fit: Residuals) -> int:
    least = np.clip(HARD_BUDGET / fit.linear.cost, FEWEST_SETS, USUAL_SETS)
    return int(np.clip(LINEAR_BUDGET / fit.linear.cost, least, MOST_SETS))


def _shares(fit: Residuals, sets: Mapping[str, Indices]) -> dict[str, float]:
    """Each set's part of the statistic, the largest for its size first."""
    parts, inflation = fit.fit.likelihood.parts, fit.fit.best.inflation[0]
    penalties = None if parts is None else parts.weight * (np.log1p(inflation) - inflation / (1 + inflation))
    shares = fit.linear.row_shares(fit.rows, penalties)
    found = {name: float(shares[rows].sum()) for name, rows in sets.items()}
    return dict(
        sorted(found.items(), key=lambda item: (len(sets[item[0]]) - item[1]) / len(sets[item[0]]) ** 0.5)
    )


@dataclass(frozen=True)
class _Omission:
    significance: float | None  # of the fall in χ²
    shifts: Floats  # of the reported quantities, in their units; NaN where the rest do not determine one
    distance: float  # the largest shift of any combination of the parameters, in its error


def _linear_omission(fit: Residuals, rows: Indices) -> _Omission:
    rest, spread = fit.linear.without(rows), fit.local.reported @ fit.loose.T
    lost = norms(spread @ rest.lost) > 1e-4 * norms(spread)
    shifts = np.where(lost, np.nan, spread @ rest.shift * fit.model.reported.unit)
    return _Omission(
        _sigmas(fit.linear.chi2 - rest.chi2, fit.linear.dof - rest.dof), shifts, _distance(fit, shifts)
    )


def _distance(fit: Residuals, shifts: Floats) -> float:
    spread = fit.local.reported[: fit.model.count]
    errors, shifts = norms(spread), shifts[: fit.model.count] / fit.model.unit
    known = np.isfinite(shifts) & (errors > 0)
    if not known.any():
        return math.nan
    return math.hypot(*np.linalg.lstsq(spread[known] / errors[known, None], shifts[known] / errors[known])[0])


def _true_omission(fit: Residuals, rows: Indices) -> _Omission | None:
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
    return _Omission(
        _sigmas(fit.fit.q - rest.q, fit.model.dof - rest.model.dof), shifts, _distance(fit, shifts)
    )


def _omissions(fit: Residuals, sets: Mapping[str, Indices], refit_from: float) -> dict[str, _Omission]:
    """For as many sets as is affordable, in their order. The most tense are truly refitted."""
    found = {name: _linear_omission(fit, sets[name]) for name in list(sets)[: _affordable(fit)]}
    for name in sorted(found, key=lambda name: -(found[name].significance or 0))[: affordable_refits(fit)]:
        if (found[name].significance or 0) >= refit_from:
            found[name] = _true_omission(fit, sets[name]) or found[name]
    return found


_SIGNIFICANCE = Column("significance", "sigma", "sigma")


def _statistic(fit: Residuals) -> Column:
    return Column("chi2", "q" if fit.fit.likelihood.parts else "χ²", "number")


def node_listing(fit: Residuals, result: Result | None, sigmas: float) -> Listing | None:
    """`result` is the fit's own, and `sigmas` the confidence level."""
    if fit.table.is_average or not any(fit.table.subjects):
        return None
    if not (members := {name: rows for name, rows in nodes(fit.table).items() if name}):
        return None
    sigmas *= float(np.median(result.inference.widening)) if result else 1.0
    shares = _shares(fit, members)
    omissions = _omissions(fit, {name: members[name] for name in shares}, WORTH_A_REFIT)
    listed = []
    for name, chi2 in shares.items():
        rows = members[name]
        error = float(fit.fitted_errors[rows[0]]) * sigmas
        fitted = result.parameters.get(name) if result else None
        fitted = (
            replace(fitted, derived=False) if fitted else Estimate(float(fit.fitted[rows[0]]), error, error)
        )
        tension = omissions[name].significance if name in omissions else _sigmas(chi2, len(rows))
        listed.append((name, len(rows), fitted, chi2, tension))
    columns = (
        Column("node", "node", "text"),
        Column("inputs", "inputs", "count"),
        Column("fitted", "fitted", "estimate"),
        _statistic(fit),
        _SIGNIFICANCE,
    )
    note = "Sigma is that of the fall in χ² when the node's inputs are left out."
    listed.sort(key=lambda row: -round(row[-1] or 0, 9))
    return Listing("nodes", f"Nodes of the {fit.method} fit", columns, tuple(listed), note)


class DataSets:
    """The groups of a fit, each against the rest. Rows without a group are one more set."""

    def __init__(self, fit: Residuals) -> None:
        self.fit, sets = fit, dict(fit.groups)
        if len(rest := np.flatnonzero([not group for group in fit.table.groups])):
            sets[""] = rest
        self.shares = _shares(fit, sets)
        self.sets = {name: sets[name] for name in self.shares}
        self.omissions = _omissions(fit, self.sets, 0)
        self._directions = {name: self._measured(self.sets[name]) for name in self.omissions}
        self.apart = {name: self._apart(fit.linear, name) for name in self.omissions}

    def _apart(self, linear: LinearFit, name: str) -> float | None:
        design = np.zeros((len(self._directions[name]), self.fit.model.rows))
        design[:, self.sets[name]] = self._directions[name]
        return _sigmas(*linear.fall_along(design))

    def _measured(self, rows: Indices) -> Floats:
        """The moves of a set's own parameters. Those that only constraints know would dilute the test."""
        levers = self.fit.parameter_levers[:, rows]
        if not self.fit.controls:
            return levers
        shares, directions = np.linalg.eigh(levers @ levers.T)
        return np.asarray(directions.T[shares >= MEASURED * shares[-1]] @ levers)

    @cached_property
    def _errors(self) -> Floats:
        errors = norms(self.fit.local.reported) * self.fit.model.reported.unit
        return np.where(errors > 0, errors, np.nan)

    def _direction(self, omission: _Omission) -> str:
        """The two parameters that the set moves most."""
        model = self.fit.model
        pulls = np.nan_to_num(-omission.shifts / self._errors)[: model.count]
        chosen = [index for index in np.argsort(-np.abs(pulls))[:2] if abs(pulls[index]) >= 0.05]
        return ", ".join(f"{model.names[index]} {pulls[index]:+.1f}σ" for index in chosen)

    def listings(self) -> Iterator[Listing]:
        rows, shifts = list[tuple[Any, ...]](), []
        for name, chi2 in self.shares.items():
            label, points, found = name or "(no group)", len(self.sets[name]), self.omissions.get(name)
            if found is None:
                rows.append((label, points, chi2, _sigmas(chi2, points), None, None, ""))
                continue
            moved = (found.significance, self.apart[name], found.distance, self._direction(found))
            rows.append((label, points, chi2, *moved))
            figures = zip(
                self.fit.model.reported.names,
                found.shifts.tolist(),
                (found.shifts / self._errors).tolist(),
                strict=True,
            )
            shifts += [(label, *each) for each in figures if math.isfinite(each[2])]
        rows.sort(key=lambda row: -round(max(row[3] or 0, row[4] or 0), 9))
        shifts.sort(key=lambda row: -round(abs(row[3]), 9))
        group, symbol = Column("group", "group", "text"), _statistic(self.fit).title
        columns: tuple[Column, ...] = (
            *(group, Column("points", "points", "count"), _statistic(self.fit), _SIGNIFICANCE),
            *(Column("apart", "apart", "sigma"), Column("shift", "shift", "sigma")),
            Column("direction", "pulls", "text"),
        )
        held = " The stretches are held." if self.fit.fit.likelihood.parts else ""
        note = (
            f"Sigma is the fall in {symbol} without the set, apart that when it has its own "
            f"parameters, and shift how far the fit moves without it.{held}"
        )
        yield Listing("data_sets", f"Data sets in the {self.fit.method} fit", columns, tuple(rows), note)
        columns = (
            *(replace(group, title="without"), Column("parameter", "parameter", "text")),
            *(Column("shift", "shift", "size"), Column("sigmas", "in errors", "sigma")),
        )
        title = f"Shifts of the {self.fit.method} fit without each data set"
        yield Listing("data_set_shifts", title, columns, tuple(shifts), detail=True)

    def _beyond_chance(self, *sigmas: float | None) -> float:
        """The largest of a set's significances, allowing for the number that were looked at."""
        largest = max(each or 0 for each in sigmas)
        return significance(min(normal_log_tail(largest) + math.log(len(sigmas) * len(self.sets)), 0))

    def disagreeing(self, sigmas: float) -> list[str]:
        """The worst set, then the worst of the rest without it, and so on: a bad set drags others."""
        scores = {
            n: self._beyond_chance(o.significance, self.apart[n]) for n, o in self.omissions.items() if n
        }
        linear, named, fit_is_cheap = self.fit.linear, list[str](), _affordable(self.fit) == MOST_SETS
        order = {name: place for place, name in enumerate(scores)}
        while scores and scores[worst := max(scores, key=lambda n: round(scores[n], 6))] >= sigmas:
            named.append(worst)
            suspects = sorted(scores.keys() - {worst}, key=lambda name: (-scores[name], order[name]))
            if len(self.sets) - len(named) < 2:
                break
            linear, scores = linear.without(self.sets[worst]), {}
            for place, name in enumerate(suspects[:USUAL_SETS]):
                fall = None
                if place < FEWEST_SETS or fit_is_cheap:  # this test takes a whole fit, and the other does not
                    rest = linear.without(self.sets[name])
                    fall = _sigmas(linear.chi2 - rest.chi2, linear.dof - rest.dof)
                scores[name] = self._beyond_chance(fall, self._apart(linear, name))
            scores |= dict.fromkeys(suspects[USUAL_SETS:], 0.0)
        return named

    def goodness_without(self, names: list[str]) -> GoodnessOfFit | None:
        fit, rows = self.fit, np.concatenate([self.sets[name] for name in names])
        if fit.exact:
            rest = fit.linear.without(rows)
            return goodness(rest.chi2, rest.dof)
        found = refit_without(fit, rows)
        return goodness(found.q, found.model.dof) if found else None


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
