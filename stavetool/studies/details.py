"""The reasons behind a result: weights, the error's parts, and what happens without each input."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from stavetool.combiners import find
from stavetool.errors import StaveError
from stavetool.likelihood.distributions import goodness
from stavetool.notation import level_text
from stavetool.options import Options
from stavetool.results import Column, Listing, Result
from stavetool.studies.residuals import Residuals
from stavetool.table import Indices, Table

RERUN_ALL_METHODS = 40  # measurements; beyond it only chi2 is rerun
MOST_PAIRS = 10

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


def impacts(fit: Residuals, options: Options) -> Listing:
    """The error from each source, largest first."""
    shares = {source.name: fit.variance_shares(source) for source in fit.table.sources}
    controlled = [p.name for p in fit.table.free_parameters if p.constraint]
    for name, response in zip(
        controlled, fit.responses[:, fit.rows : fit.model.symmetrised.rows].T, strict=True
    ):
        shares[f"constraint on {name}"] = (response / fit.errors) ** 2
    rows = [
        (
            source,
            name,
            float(np.sign(share[index]) * np.sqrt(abs(share[index])) * fit.errors[index] * options.sigmas),
        )
        for index, name in enumerate(fit.model.names)
        for source, share in sorted(shares.items(), key=lambda item: -item[1][index])
    ]
    note = "The parts add in quadrature."
    note += " A negative one subtracts: its matrix has a negative eigenvalue." * any(
        row[2] < 0 for row in rows
    )
    columns = (Column("source", "source", "text"), PARAMETER, Column("error", "error", "size"))
    return _listing("impacts", "The chi2 error by source", columns, rows, note)


def _breakdown(fit: Residuals, options: Options) -> Listing:
    shares = {kind: np.zeros(fit.model.count) for kind in ("stat", "sys", "error")}
    for source in fit.table.sources:
        shares[source.name if source.name in shares else "sys"] += fit.variance_shares(source)
    shares["constraints"] = (
        (fit.responses[:, fit.rows : fit.model.symmetrised.rows] / fit.errors[:, None]) ** 2
    ).sum(1)
    shares = {kind: share for kind, share in shares.items() if share.any()} | {
        "total": np.ones(fit.model.count)
    }
    errors = np.sqrt(np.maximum(list(shares.values()), 0)) * fit.errors * options.sigmas
    columns = (PARAMETER, *(Column(kind, "unsplit" if kind == "error" else kind, "size") for kind in shares))
    rows = [(name, *row) for name, row in zip(fit.model.names, errors.T.tolist(), strict=True)]
    note = (
        f"The total is the Gaussian error at {level_text(options.cl)} ({options.sigmas:.3g}σ). Unlike "
        "a result's interval, it is symmetric, ignores bounds, and takes the errors as quoted."
    )
    return _listing("breakdown", "The chi2 error in parts", columns, rows, note)


def _weights(fit: Residuals) -> Listing:
    table = fit.table
    if table.is_average:
        own = (fit.weights * np.equal.outer(fit.model.names, table.quantities)).sum(0)
        title, note = "weight", "Each input's weight in the chi2 average of its own quantity."
    else:
        own = np.vecdot(fit.levers.T, fit.solved_levers.T)[: fit.rows]
        title, note = "leverage", "Leverage is how far the chi2 curve follows a shift of that point."
    if own.min() < 0:
        note += " A negative one corrects for an error that the input shares with more precise ones."
    order = np.argsort(-np.abs(own), kind="stable").tolist()
    subject = (
        [Column("quantity", "quantity", "text")] if table.model is None and len(table.parameters) > 1 else []
    )
    rows = [(table.labels[i], *[table.quantities[i]] * len(subject), own[i], fit.pulls[i]) for i in order]
    columns = (NAME, *subject, Column("weight", title, "fraction"), Column("pull", "pull", "sigma"))
    return _listing(
        "weights", "Weights and pulls", columns, rows, note + " Pulls allow for correlation with the result."
    )


def _rerun(table: Table, method: str, options: Options) -> Result | None:
    try:
        return find(method).combine(table, options)
    except StaveError:  # what is left cannot determine the parameters
        return None


def _subset(fit: Residuals, rows: Indices) -> Table:
    """Some of the measurements, with the fit to all of them as the start."""
    best = dict(zip(fit.model.names, fit.model.outward(fit.theta).tolist(), strict=True))
    table = fit.table.take(rows)
    return replace(table, parameters=tuple(replace(p, start=best.get(p.name)) for p in table.parameters))


def _fit_cells(result: Result) -> tuple[Any, ...]:
    return result.gof.statistic, result.gof.dof, result.gof.significance


def _without(
    fit: Residuals,
    what: str,
    sets: list[tuple[str, Indices]],
    results: Mapping[str, Result],
    options: Options,
) -> Listing:
    others = [m for m in results if m != "chi2" and find(m).quick and fit.rows <= RERUN_ALL_METHODS]
    quick = replace(options, interval="asymptotic", progress=Options().progress)
    centre = dict(
        zip(fit.model.names, zip(fit.model.outward(fit.theta), fit.errors, strict=True), strict=True)
    )
    rows = []
    for done, (label, left_out) in enumerate(sets):
        options.progress(f"without each {what}", done / len(sets))
        if len(left_out) == fit.rows:
            continue
        rest = _subset(fit, np.setdiff1d(np.arange(fit.rows), left_out))
        if result := _rerun(rest, "chi2", quick):
            name = max(
                result.parameters.keys() & centre.keys(),
                key=lambda n: abs(result.parameters[n].value - centre[n][0]) / centre[n][1],
            )
            reruns = [_rerun(rest, method, quick) for method in others]
            shifts = [
                rerun and rerun.parameters[name].value - results[method].parameters[name].value
                for method, rerun in zip(others, reruns, strict=True)
            ]
            rows.append((label, name, result.parameters[name], *_fit_cells(result), *shifts))
    moves = (Column(f"{method}_shift", f"Δ {method}", "size") for method in others)
    columns = (
        Column("name", "without", "text"),
        PARAMETER,
        Column("estimate", "chi2", "estimate"),
        *FIT,
        *moves,
    )
    note = "The parameter shown is the one that moves most. " * (len(centre) > 1)
    note += "Δ is the shift of that method's value." * bool(others)
    return _listing(f"leave_one_{what}_out", f"Without each {what}", columns, rows, note.strip())


def group_misfits(fit: Residuals, most: int = 200) -> Listing:
    rows = [(group, len(members), fit.chi2_of(members)) for group, members in list(fit.groups.items())[:most]]
    columns = (Column("group", "group", "text"), Column("points", "points", "count"), FIT[0])
    return Listing("group_chi2", "Each group's χ² about the chi2 fit", columns, tuple(rows))


def _groups(fit: Residuals, options: Options, most: int) -> Iterator[Listing]:
    rows = []
    for group, members in list(fit.groups.items())[:most]:
        if result := _rerun(_subset(fit, members), "chi2", options):
            rows += [
                (group, name, estimate, *_fit_cells(result)) for name, estimate in result.parameters.items()
            ]
    columns = (Column("group", "group", "text"), PARAMETER, Column("estimate", "chi2", "estimate"), *FIT)
    yield _listing("groups", "Each group alone", columns, rows)
    if fit.between_groups:
        gof = goodness(*fit.between_groups)
        note = (
            "The fall in χ² when each group gets its own values, with the correlations between groups kept."
        )
        row = (gof.statistic, gof.dof, gof.significance, gof.p_value)
        yield _listing(
            "group_tension",
            "Tension between the groups",
            (*FIT, Column("p_value", "p", "probability")),
            [row],
            note,
        )


def _pairs(fit: Residuals) -> Listing:
    """Measurements of the same thing, by their difference over its error."""
    table = fit.table
    rows = np.sort(np.argsort(-np.abs(np.nan_to_num(fit.pulls)))[:300])
    subject = np.array(table.quantities)[rows] if table.x is None or table.model is None else table.x[rows]
    high, low = np.nonzero((subject[:, None] == subject) & (table.values[rows][:, None] > table.values[rows]))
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
    order = np.argsort(-np.abs(matrix[first, second]).round(9), kind="stable")[:1000]
    listed = [(labels[rows[first[i]]], labels[rows[second[i]]], matrix[first[i], second[i]]) for i in order]
    columns = (
        Column("first", "input", "text"),
        Column("second", "input", "text"),
        Column("correlation", "ρ", "number"),
    )
    return _listing("correlations", "The strongest correlations between inputs", columns, listed)


def details(fit: Residuals, results: Mapping[str, Result], options: Options) -> list[Listing]:
    options = replace(options, tolerance=1.0)
    most = int(np.clip(3e5 / fit.model.covariance.cost, 10, 300))
    order = np.argsort(-fit.chi2_drops[: fit.rows].round(9), kind="stable")[:most]
    alone = _without(
        fit,
        "measurement",
        [(fit.table.distinct_labels[row], np.array([row])) for row in order],
        results,
        options,
    )
    if most < fit.rows:
        alone = replace(alone, note=f"The {most} that add most to χ². {alone.note}".strip())
    listings = [_weights(fit), _breakdown(fit, options), impacts(fit, options), alone]
    if fit.groups:
        listings += [
            _without(fit, "group", list(fit.groups.items())[:most], results, options),
            *_groups(fit, options, most),
        ]
    return [listing for listing in (*listings, _pairs(fit), _correlations(fit)) if listing.rows]
