"""The reasons behind a result: weights, and what happens without each input."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stavetool.combiners import find
from stavetool.errors import StaveError
from stavetool.fit.linearisation import Linearisation
from stavetool.likelihood.distributions import goodness
from stavetool.likelihood.points import norms
from stavetool.model.nodes import nodes
from stavetool.options import Options
from stavetool.results import LEAST_SQUARES, Column, Estimate, Listing, Result
from stavetool.studies.refits import others, refit, started
from stavetool.studies.residuals import Residuals
from stavetool.studies.tensions import GroupTest
from stavetool.table import Flags, Indices, Table

RERUN_ALL_METHODS, RERUN_ALL_PARAMETERS = (
    40,
    12,
)  # measurements and parameters; beyond them only chi2 is rerun
PROFILE_BUDGET = 3e3  # `Likelihood.cost` times the parameters, up to which a rerun is the whole method
CURVE_BUDGET, COSTLY_RERUNS = 5e4, 3  # the cost of a nonlinear model's reruns; their number with a function
MOST_PAIRS, MOST_LISTED = 10, 1000
MOST_CROSS_WEIGHTS = 4  # quantities that get a column each

NAME, PARAMETER = Column("name", "name", "text"), Column("parameter", "parameter", "text")
FIT = (
    Column("chi2", "χ²", "number"),
    Column("dof", "dof", "count"),
    Column("significance", "sigma", "sigma"),
)


def _listing(
    key: str, title: str, columns: tuple[Column, ...], rows: list[tuple[Any, ...]], note: str = ""
) -> Listing:
    return Listing(key, title, columns, tuple(rows), note, detail=True)


def _weights(fit: Residuals, beside: list[Residuals]) -> Listing:
    """`beside` are other methods' fits, whose weights get columns too."""
    table, names, method = fit.table, fit.model.names, fit.method
    columns, cells = [NAME], list[Sequence[Any]]([table.labels])
    if len(set(table.subjects)) > 1:
        columns.append(Column("quantity", "quantity" if table.is_average else "measures", "text"))
        cells.append(table.subjects)
    if table.is_average:
        mine = np.equal.outer(names, table.quantities)
        own, *more = ((each.weights[: len(names)] * mine).sum(0) for each in (fit, *beside))
        title, note = "weight", f"Each input's weight in the {method} average of its own quantity."
    else:
        own, *more = (
            np.vecdot(each.parameter_levers.T, each.solved_levers.T[: fit.rows]) for each in (fit, *beside)
        )
        title, note = (
            "leverage",
            f"Leverage is how far an input's {method} value follows a shift of that input.",
        )
    columns += [
        Column("weight", title, "fraction"),
        *(Column(each.method, each.method, "fraction") for each in beside),
    ]
    cells += [own, *more]
    if own.min() < 0:
        note += " A negative one corrects for an error that the input shares with more precise ones."
    crossed = np.abs(fit.weights[: len(names)] * ~mine).max() > 1e-9 if table.is_average else False
    if crossed and len(names) <= MOST_CROSS_WEIGHTS:
        columns += [Column(f"in.{name}", f"in {name}", "number") for name in names]
        cells += list(fit.weights[: len(names)])
        note += (
            " Through correlations, each quantity moves by the figure under its name times the input's shift."
        )
    every = list(zip(*cells, fit.pulls.tolist(), strict=True))
    rows = [every[row] for row in np.argsort(-np.abs(own), kind="stable").tolist()]
    note += " Pulls allow for correlation with the result."
    return _listing("weights", "Weights and pulls", (*columns, Column("pull", "pull", "sigma")), rows, note)


def _cross_weights(fit: Residuals) -> Listing:
    """Where the weights have no room for them."""
    table, names = fit.table, fit.model.names
    weights = fit.weights[: len(names)] * np.not_equal.outer(names, table.quantities)
    errors = norms(fit.local.reported[: len(names)]) * fit.model.unit
    sizes = np.abs(weights) * fit.model.errors / errors[:, None]
    chosen = [
        divmod(i, fit.rows) for i in np.argsort(-sizes, None)[:MOST_LISTED].tolist() if sizes.flat[i] > 1e-9
    ]
    rows = [(table.distinct_labels[row], names[index], weights[index, row]) for index, row in chosen]
    note = f"How far another quantity's {fit.method} value follows a shift of the input."
    columns = (NAME, PARAMETER, Column("weight", "weight", "number"))
    return _listing("cross_weights", "Weights in the other quantities", columns, rows, note)


def _rerun(table: Table, method: str, options: Options) -> Result | None:
    try:
        return find(method).combine(table, options)
    except StaveError:  # what is left cannot determine the parameters
        return None


def _chi2_of(fit: Residuals, rows: Indices, options: Options) -> Result | None:
    """The χ² result of some of the measurements. Where profiles are dear, its errors are Gaussian."""
    table, likelihood = fit.table.take(rows), fit.fit.likelihood
    if likelihood.cost * fit.model.count < PROFILE_BUDGET and not fit.model.predictor.costly:
        return _rerun(started(fit, table), "chi2", options)
    if (found := refit(fit, table)) is None:
        return None
    model, spread = found.model, Linearisation(found.likelihood, found.best).reported
    values, errors = (
        model.reported.outward(model.reported.values(found.best.theta))[0],
        norms(spread) * model.reported.unit * options.sigmas,
    )
    figures = zip(model.reported.names, values.tolist(), errors.tolist(), strict=True)
    return Result(
        {name: Estimate(value, error, error) for name, value, error in figures}, goodness(found.q, model.dof)
    )


def _fit_cells(result: Result) -> tuple[Any, ...]:
    return result.gof.statistic, result.gof.dof, result.gof.significance


def _without(
    fit: Residuals,
    what: str,
    sets: list[tuple[str, Indices]],
    results: Mapping[str, Result],
    options: Options,
) -> Listing:
    small = (
        fit.rows <= RERUN_ALL_METHODS
        and fit.model.count <= RERUN_ALL_PARAMETERS
        and not fit.model.predictor.costly
    )
    methods = [m for m in results if m != "chi2" and find(m).quick and small]
    quick = replace(options, interval="asymptotic", brief=True, progress=Options().progress)
    errors = np.maximum(norms(fit.spread[: fit.model.count]) * fit.model.unit, 1e-300)
    centre = dict(zip(fit.model.names, zip(fit.model.outward(fit.theta), errors, strict=True), strict=True))
    rows = []
    for done, (label, left_out) in enumerate(sets):
        options.progress(f"without each {what}", done / len(sets))
        if len(left_out) == fit.rows:
            continue
        if result := _chi2_of(fit, rest := others(fit, left_out), quick):
            name = max(
                (name for name in centre if name in result.parameters),
                key=lambda n: abs(result.parameters[n].value - centre[n][0]) / centre[n][1],
            )
            reruns = [_rerun(started(fit, fit.table.take(rest)), method, quick) for method in methods]
            shifts = [
                rerun and rerun.parameters[name].value - results[method].parameters[name].value
                for method, rerun in zip(methods, reruns, strict=True)
            ]
            rows.append((label, name, result.parameters[name], *_fit_cells(result), *shifts))
    moves = (Column(f"{method}_shift", f"Δ {method}", "size") for method in methods)
    columns = (
        Column("name", "without", "text"),
        PARAMETER,
        Column("estimate", "chi2", "estimate"),
        *FIT,
        *moves,
    )
    note = "The parameter shown is the one that moves most. " * (len(centre) > 1)
    note += "Δ is the shift of that method's value." * bool(methods)
    return _listing(f"leave_one_{what}_out", f"Without each {what}", columns, rows, note.strip())


def _groups(fit: Residuals, options: Options, most: int) -> Listing:
    rows = []
    for group, members in list(fit.groups.items())[:most]:
        if result := _chi2_of(fit, members, options):
            rows += [
                (group, name, estimate, *_fit_cells(result)) for name, estimate in result.parameters.items()
            ]
    columns = (Column("group", "group", "text"), PARAMETER, Column("estimate", "chi2", "estimate"), *FIT)
    return _listing("groups", "Each group alone", columns, rows)


def _group_tension(test: GroupTest, method: str) -> Listing:
    note = "The fall in χ² when each group gets its own values, with the correlations between groups kept."
    note += f" Each error includes {method}'s τ within the groups." * (method != LEAST_SQUARES)
    note += " The fit is linearised for it." * (not test.exact)
    row = (test.gof.statistic, test.gof.dof, test.gof.significance, test.gof.p_value)
    columns = (*FIT, Column("p_value", "p", "probability"))
    return _listing("group_tension", "Tension between the groups", columns, [row], note)


def _alike(table: Table, rows: Indices) -> Flags:
    """Which of these rows have the same prediction, whatever the parameters."""
    node, subjects = np.zeros(len(table)), np.array(table.subjects)[rows]
    for index, (subject, members) in enumerate(nodes(table).items(), 1):
        node[members] = index * bool(subject)
    places = [
        table.x,
        table.theory,
        *table.at.values(),
        *table.slopes.values(),
        *(() if table.bins is None else table.bins.T),
    ]
    same = subjects[:, None] == subjects
    for column in (np.nan_to_num(column[rows]) for column in places if column is not None):
        same &= column[:, None] == column
    if table.x_error is not None:  # the true x of such a point is its own
        same &= np.logical_and.outer(table.x_error[rows] == 0, table.x_error[rows] == 0)
    return np.asarray(np.where(node[rows] > 0, node[rows, None] == node[rows], same))


def _pairs(fit: Residuals) -> Listing:
    """Measurements of the same thing, by their difference over its error."""
    table = fit.table
    rows = np.sort(np.argsort(-np.abs(np.nan_to_num(fit.pulls)))[:300])
    high, low = np.nonzero(_alike(table, rows) & (table.values[rows][:, None] > table.values[rows]))
    plus, minus = (errors[rows] for errors in table.errors())
    scale = np.hypot(minus[high], plus[low])
    sizes, rho = fit.model.errors[rows], fit.correlation(rows)[high, low]
    # A shared error cancels whole, whichever of its sides the two rows turn to each other.
    overlap = 2 * rho * (sizes[high] / scale) * (sizes[low] / scale)
    overlap = np.where(overlap < 1, overlap, 2 * rho * (minus[high] / scale) * (plus[low] / scale))
    difference = table.values[rows[high]] - table.values[rows[low]]
    sigmas = difference / scale / np.sqrt(np.maximum(1 - overlap, 1e-15))
    listed = [
        (
            table.distinct_labels[rows[high[pair]]],
            table.distinct_labels[rows[low[pair]]],
            difference[pair],
            sigmas[pair],
        )
        for pair in np.argsort(-sigmas, kind="stable")[:MOST_PAIRS]
    ]
    columns = (
        Column("higher", "higher", "text"),
        Column("lower", "lower", "text"),
        Column("difference", "difference", "size"),
        Column("significance", "sigma", "sigma"),
    )
    return _listing(
        "pairs", "The most discrepant pairs", columns, listed, "Not corrected for the number of pairs."
    )


def _correlations(fit: Residuals) -> Listing:
    rows = np.sort(np.argsort(-np.abs(fit.responses[0, : fit.rows]))[:300])
    matrix, labels = fit.correlation(rows), fit.table.distinct_labels
    first, second = np.nonzero(np.triu(np.abs(matrix) > 1e-9, 1))
    order = np.argsort(-np.abs(matrix[first, second]).round(9), kind="stable")[:MOST_LISTED]
    listed = [(labels[rows[first[i]]], labels[rows[second[i]]], matrix[first[i], second[i]]) for i in order]
    columns = (
        Column("first", "input", "text"),
        Column("second", "input", "text"),
        Column("correlation", "ρ", "number"),
    )
    return _listing("correlations", "The strongest correlations between inputs", columns, listed)


def details(
    fit: Residuals,
    own: Sequence[Residuals],
    test: GroupTest | None,
    results: Mapping[str, Result],
    options: Options,
) -> list[Listing]:
    """`fit` is chi2's. The weights are those of the `own` fits, and `test` is that of the first of them."""
    options, model = replace(options, tolerance=1.0), fit.model
    most = int(np.clip(3e5 / model.covariance.cost, 10, 300))
    if model.curved:
        most = min(
            most,
            COSTLY_RERUNS if model.predictor.costly else max(int(CURVE_BUDGET / fit.fit.likelihood.cost), 10),
        )
    order = np.argsort(-fit.chi2_drops[: fit.rows].round(9), kind="stable")[:most]
    sets = [(fit.table.distinct_labels[row], np.array([row])) for row in order]
    alone = _without(fit, "measurement", sets, results, options)
    if most < fit.rows:
        alone = replace(alone, note=f"The {most} that add most to χ². {alone.note}".strip())
    listings = [_weights(own[0], list(own[1:])), alone]
    if fit.table.is_average and model.count > MOST_CROSS_WEIGHTS:
        listings.insert(1, _cross_weights(own[0]))
    if fit.groups:
        listings.append(_without(fit, "group", list(fit.groups.items())[:most], results, options))
        listings.append(_groups(fit, options, most))
        listings += [_group_tension(test, own[0].method)] if test else []
    return [listing for listing in (*listings, _pairs(fit), _correlations(fit)) if listing.rows]
