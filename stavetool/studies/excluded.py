"""Excluded measurements against the fit, and against each method's result."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from stavetool.combiners import Inference, Workspace
from stavetool.combiners.comparison import signed_tension
from stavetool.combiners.profiled import Profiled
from stavetool.errors import StaveError
from stavetool.likelihood.objective import Likelihood
from stavetool.likelihood.points import norms
from stavetool.model.model import Model
from stavetool.model.predictors import predictor_of
from stavetool.options import Options
from stavetool.results import LEAST_SQUARES, Column, Estimate, Listing, Result
from stavetool.studies.comparisons import SIGMAS_NOTE, sigma_columns
from stavetool.studies.linear_fit import LEFT_OUT
from stavetool.studies.residuals import NO_FREEDOM, Residuals, covariances_with
from stavetool.studies.wording import listed
from stavetool.table import Floats, Indices, Table

FEWEST_COMPARED, MOST_COMPARED = 3, 100
COMPARISON_BUDGET = 5e5  # in the units of `Likelihood.cost`
MOST_ENTRIES = 2e7  # excluded rows times all rows
UNTESTED = 1e-9  # the share of a combination's variance that only rounding leaves to its residual
COVERAGE_FACTOR = 2  # of a degree of equivalence


def _comparable(table: Table) -> Indices:
    """The excluded rows that the fit says something about: those that bring no parameter of their own."""
    rows = np.flatnonzero(table.excluded)
    lost = {p.name for p in table.parameters} - {p.name for p in table.included.parameters}
    if not lost:
        return rows

    def involved(row: int) -> set[str]:
        if subject := table.subjects[row]:
            plain = subject == table.quantities[row] and subject not in table.derived
            return {subject} if plain else table.names_in(subject)
        if table.model is None:
            return {name for name, slopes in table.slopes.items() if slopes[row]}
        return set() if len(table.included.points) else lost

    return np.array([row for row in rows.tolist() if lost.isdisjoint(involved(row))], np.intp)


def _with_rows(table: Table, rows: Indices, model: Model, values: Floats) -> Model:
    """The model with excluded rows after its measurements, and percentages of what these values predict."""
    wider = table.take(np.append(np.flatnonzero(~table.excluded), rows))
    wider = replace(wider, bin_nodes=model.table.bin_nodes)
    if model.table.fitted is not None:
        with np.errstate(all="ignore"):
            wider = replace(wider, fitted=predictor_of(wider, wider.errors()[0]).values(values[None])[0])
    return Model(wider, model.asymmetric)


def _adds_nothing(wider: Model, model: Model) -> bool:
    """Whether the one further row is the last bin of a spectrum, and the fit already has that relation."""
    return wider.completed_null(model) is not None and wider.relation_count <= model.relation_count


def _with_row(table: Table, row: int, inference: Inference) -> Model:
    model = inference.model
    return _with_rows(table, np.array([row]), model, model.outward(inference.weights @ inference.means))


def _affordable(model: Model) -> int:
    return int(np.clip(COMPARISON_BUDGET / Likelihood(model).cost, FEWEST_COMPARED, MOST_COMPARED))


class Rows:
    """Every row of a table, the excluded ones too, against one fit."""

    def __init__(self, table: Table, fit: Residuals, taus: Mapping[str, float] | None) -> None:
        self.table, self.fit, self.taus, self.excluded = table, fit, taus, _comparable(table)
        self.values = fit.model.outward(fit.theta)

    def _laid_out(self, included: Floats, excluded: Floats | float) -> Floats:
        if len(included) == len(self.table):
            return included
        figures = np.full(len(self.table), np.nan)
        figures[~self.table.excluded], figures[self.excluded] = included, excluded
        return figures

    @cached_property
    def fitted(self) -> Floats:
        if not len(self.excluded):
            return self._laid_out(self.fit.fitted, np.nan)
        wider = self.table.take(np.append(np.flatnonzero(~self.table.excluded), self.excluded))
        predictor = predictor_of(replace(wider, bin_nodes=self.fit.table.bin_nodes), wider.errors()[0])
        with np.errstate(all="ignore"):
            return self._laid_out(self.fit.fitted, predictor.values(self.values[None])[0, self.fit.rows :])

    def against(self, rows: Indices) -> Floats:
        """For some excluded rows: their pulls given all that was fitted, and the errors of y − f."""
        fit, extra = self.fit, None
        wider = _with_rows(self.table, rows, fit.model, self.values).symmetrised
        if len(rows) > 1 and len(wider.nulls) > len(fit.model.nulls):
            # Each is compared without the others, so they must not complete a spectrum between them.
            halves = np.empty((2, len(rows)))
            halves[:, ::2], halves[:, 1::2] = self.against(rows[::2]), self.against(rows[1::2])
            return halves
        if self.taus is not None:
            from stavetool.combiners.heterogeneity import exposure
            from stavetool.combiners.random_effects import row_taus

            extra = exposure(wider, row_taus(wider.table, self.taus))
        with np.errstate(all="ignore"):
            found = Likelihood(wider, extra=extra).residuals(
                wider.inward(self.values[None]), np.zeros((1, 0))
            )
        new, count = fit.rows + np.arange(len(rows)), wider.count
        residuals, slopes = found.values[0], np.broadcast_to(found.slopes, found.values.shape)[0, new]
        levers = (
            fit.loose
            @ fit.spread[:count].T
            @ (found.jacobian[0, :count] * (fit.model.unit / wider.unit)[:, None])
        )
        added = np.zeros(wider.rows) if extra is None else extra
        if (null := wider.completed_null(fit.model)) is not None:
            pulls, variances = self._last_bin(null, residuals, levers, _adds_nothing(wider, fit.model))
        elif not wider.covariance.panels:
            variances = (wider.variances + added)[new] + norms(levers[:, new].T) ** 2
            pulls = -residuals[new] / np.sqrt(variances)
        else:
            variances = (wider.variances + added)[new] + norms(levers[:, new].T) ** 2
            left, shared = (wider.covariance.diagonal + added)[new], covariances_with(wider.covariance, new)
            shared[:, new], added = 0, np.where(np.isin(np.arange(wider.rows), new), LEFT_OUT, added)
            given = wider.covariance.inverse(extra=added).solve(shared[None])[0]
            left += norms(levers[:, new].T - given @ levers.T) ** 2 - np.vecdot(given, shared)
            variances -= 2 * np.vecdot(levers[:, new].T, given @ levers.T)
            pulls = (given @ residuals - residuals[new]) / np.sqrt(np.where(left > NO_FREEDOM, left, np.nan))
        return np.array([pulls, np.sqrt(np.maximum(variances, 0)) / np.abs(slopes) * wider.errors[new]])

    def _last_bin(
        self, null: Floats, residuals: Floats, levers: Floats, known: bool
    ) -> tuple[Floats, Floats]:
        """The pull, and the variance of y − f, of a row that is a combination of the fitted ones.

        All that it can test is the relation. If that is `known`, it has its pull as a fitted row.
        """
        fit, model = self.fit, self.fit.model.symmetrised
        others = np.zeros(model.rows)
        others[: fit.rows] = -null[: fit.rows]
        others -= model.nulls @ others @ model.nulls
        whole = (model.covariance.project(others[None]) ** 2).sum(1)
        others = others[: fit.rows]
        whole += others**2 @ fit.extra[: fit.rows]
        variance = whole - ((levers[:, : fit.rows] @ others) ** 2).sum()
        if known:
            variance = np.where(variance > UNTESTED * whole, variance, np.nan)
            return -others @ residuals[: fit.rows] / np.sqrt(variance), variance
        of_relation = ((levers @ null) ** 2).sum(keepdims=True)
        return -null @ residuals / np.sqrt(
            np.where(of_relation > 0, of_relation, np.nan)
        ), variance + of_relation

    @cached_property
    def _outside(self) -> Floats:
        """(pull or error, excluded row)."""
        rows, found = self.excluded, np.full((2, len(self.excluded)), np.nan)
        if not len(rows):
            return found
        if not self.table.correlated or len(rows) * len(self.table) < MOST_ENTRIES:
            with suppress(StaveError):  # they may be fully correlated with each other
                return self.against(rows)
        for index in range(len(rows))[: _affordable(self.fit.model)]:
            with suppress(StaveError):
                found[:, index] = np.ravel(self.against(rows[index : index + 1]))
        return found

    @property
    def pulls(self) -> Floats:
        """An excluded row's error adds to the fit's, where an included one's loses it."""
        fit, outside = self.fit, self._outside[0].copy()
        if fit.model.bounded and len(outside) and fit.method == LEAST_SQUARES:
            chi2, rows = Profiled(fit.fit, Options(), 1.0), self.excluded[: _affordable(fit.model)]
            for index, row in enumerate(rows.tolist()):
                try:
                    if not _adds_nothing(wider := _with_row(self.table, row, chi2), fit.model):
                        outside[index] = signed_tension(chi2, wider, fit.rows)
                except StaveError:
                    outside[index] = np.nan
        return self._laid_out(fit.pulls, outside)

    def equivalence(self) -> Listing:
        """The degrees of equivalence of a key comparison."""
        table, errors = self.table, self._laid_out(self.fit.difference_errors, self._outside[1])
        figures = zip(
            table.distinct_labels,
            (self._laid_out(self.fit.model.values, table.values[self.excluded]) - self.fitted).tolist(),
            (COVERAGE_FACTOR * errors).tolist(),
            strict=True,
        )
        rows = tuple((name, Estimate(d, size, size), d / size) for name, d, size in figures if size > 0)
        columns = (
            Column("name", "name", "text"),
            Column("difference", f"difference (k = {COVERAGE_FACTOR})", "estimate"),
            Column("en", "En", "number"),
        )
        note = (
            f"Each input less the {self.fit.method} result, with the expanded uncertainty of that "
            "difference, which allows for their correlation. En is their ratio."
        )
        return Listing("equivalence", "Degrees of equivalence", columns, rows, note, detail=True)


def _pull_in_fit(table: Table, row: int, work: Workspace, result: Result, wider: Model) -> float | None:
    """y − f over its error. Errors on errors and mixtures give that difference no one error."""
    inference: Inference = result.inference
    if result.method in ("gvm", "bayes") and Likelihood(inference.model, uncertain=True).parts:
        return None
    if result.method == "gmm" and len(inference.weights) > 1:
        return None
    taus = result.inference.taus if result.method == "random" else None
    rows = Rows(table, Residuals(work.least_squares if taus is None else result.inference.fit), taus)
    ((pull,), (error,)) = rows.against(np.array([row]))
    fitted = wider.predictions(inference.weights @ inference.carried_to(wider))[-1]
    pull += (rows.fitted[row] - fitted) / error
    return float(pull / inference.scale) if math.isfinite(pull) else None


def excluded_listing(table: Table, work: Workspace, results: Mapping[str, Result]) -> Iterator[Listing]:
    if not table.excluded.any() or not len(rows := _comparable(table)):
        return
    (plus, minus), distinct = table.errors(), {id(r.inference): r for r in results.values()}
    most, cells = min(_affordable(result.inference.model) for result in distinct.values()), []
    implied: dict[int, str] = {}
    for row in rows[:most].tolist():
        sigmas: dict[int, float | None] = dict.fromkeys(distinct)
        for key, result in distinct.items():
            with suppress(StaveError):  # such as a superseded result, fully correlated with its successor
                wider, model = _with_row(table, row, result.inference), result.inference.model
                if _adds_nothing(wider, model):
                    implied[row] = table.distinct_labels[row]
                    sigmas[key] = _pull_in_fit(table, row, work, result, wider)
                else:
                    sigmas[key] = signed_tension(result.inference, wider, len(model.table))
        value = Estimate(float(table.values[row]), float(minus[row]), float(plus[row]))
        cells.append(
            (table.distinct_labels[row], value, *(sigmas[id(r.inference)] for r in results.values()))
        )
    cut = f" Only the first {most} of {len(rows):,} are compared." * (len(rows) > most)
    if implied:
        cut += (
            f" The other bins fix {listed(list(implied.values()))}, so the exclusion changes nothing: "
            "the figure is the pull in the fit."
        )
    yield Listing(
        "excluded", "Excluded measurements", sigma_columns(results), tuple(cells), SIGMAS_NOTE + cut
    )
