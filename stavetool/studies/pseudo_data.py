"""Pseudo-experiments shaped like a table, with a known truth."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from stavetool.combiners import Workspace
from stavetool.fit.linearisation import Linearisation
from stavetool.fit.search import Fit
from stavetool.likelihood.points import column_sizes, norms
from stavetool.likelihood.residuals import WorkingErrors
from stavetool.model.effects import KNOWN, source_sizes
from stavetool.model.model import Model
from stavetool.model.nuisances import decompose
from stavetool.options import Options
from stavetool.studies.pseudo_postfits import PseudoPostFits
from stavetool.table import Flags, Floats, Indices, Source, Table

LEAST_QUOTED = 1e-24  # of the true variance: at a large r a gamma variate can underflow to 0
PINNED = 1e-8  # the share of its error that a quantity keeps, by rounding, when relations fix it
WHOLE = 1 - 1e-12  # a share of a variance that leaves only rounding


@dataclass(frozen=True)
class Sample:
    """What some pseudo-experiments observe. Each array has a row for each of them."""

    misses: Floats  # observed minus true, on each row of the model and in units of its true error
    variances: Floats  # quoted over true, for each of the model's parts
    x_pulls: Floats
    scores: Floats  # of the post-fit inputs
    seeds: Indices  # for the methods' own random numbers

    def __len__(self) -> int:
        return len(self.seeds)

    def __getitem__(self, chosen: Indices | slice) -> Self:
        return type(self)(*[array[chosen] for array in vars(self).values()])


def _own_errors(table: Table, source: Source) -> Iterator[tuple[Indices, Floats, Indices]]:
    """A source's uncertain errors that act on one row: where in the source, their variance, their part."""
    cutter = decompose(table).cutter
    for own in cutter.own:
        if cutter.origins[own.parts[0]] == source.name:
            yield source.rows.searchsorted(own.rows), own.variance, own.parts


def _split(table: Table, source: Source) -> Iterator[Source]:
    """A partly correlated source as its shared and its uncorrelated half, whose errors vary separately."""
    own, sizes = np.zeros(len(source.rows)), source_sizes(table, source, decompose(table).total)
    for inside, variance, _ in _own_errors(table, source):
        own[inside] = variance / sizes[inside] ** 2
    own[own > WHOLE] = 0
    if source.common_scale or not own.any():
        yield source
        return
    blocks = []
    for block in source.blocks:
        left, rho = 1 - own[source.rows.searchsorted(block.rows)], block.correlation
        if isinstance(rho, np.ndarray):
            rho = np.where(np.eye(len(left)), 1.0, np.clip(rho / np.sqrt(np.outer(left, left)), -1, 1))
        elif left.min() < 1:
            rho = 1.0 if rho > 0 else max(rho / float(left.min()), -1.0)
        blocks.append(replace(block, correlation=rho))
    yield replace(source.scaled(np.sqrt(1 - own)), blocks=tuple(blocks))
    yield replace(source.scaled(np.sqrt(own)), name=f"{source.name} (own)", blocks=())


def _parts_of(table: Table, source: Source) -> Indices:
    """On each of a split source's rows, the part that its error belongs to."""
    parts = np.full(len(source.rows), KNOWN)
    for inside, _, own in _own_errors(table, source):
        parts[inside] = own
    for effects in decompose(table).cutter.shared:
        if effects.source is source and effects.part != KNOWN:
            parts[source.rows.searchsorted(effects.rows)] = effects.part
    return parts


def _pinned(fit: Fit, errors: Floats) -> Flags:
    """The quantities that relations fix, such as a sum that must be 1. Their coverage would mean nothing."""
    if not fit.model.relations:
        return np.zeros(len(errors), dtype=bool)
    gradients = fit.model.reported.with_jacobian(fit.best.theta)[1][0]
    return np.asarray(errors <= PINNED * norms(gradients.T / column_sizes(fit.best.root)))


class PseudoData:
    """The truth is the χ² fit, and the file's errors and x are the true ones.

    With `uncertain`, each experiment quotes errors that scatter about them by r. `shifts` moves each
    measurement's mean, in units of its error. `truth` holds the `estimated` ones of the reported quantities.
    """

    def __init__(self, table: Table, asymmetric: str, uncertain: bool, shifts: Floats) -> None:
        fit = Workspace(table, Options(asymmetric=asymmetric)).least_squares
        reported, spread = fit.model.reported, Linearisation(fit.likelihood, fit.best).reported
        values = reported.outward(reported.values(fit.best.theta)[0])
        errors, true = norms(spread), dict(zip(reported.names, values.tolist(), strict=True))
        self.estimated = np.flatnonzero(~_pinned(fit, errors))
        self.truth = {reported.names[index]: float(values[index]) for index in self.estimated}
        self.errors: Floats = (errors * reported.unit)[self.estimated]
        parameters = tuple(
            replace(
                p, start=true[p.name], constraint=p.constraint and replace(p.constraint, value=true[p.name])
            )
            if p.fixed is None
            else p
            for p in table.parameters
        )
        table = replace(
            fit.model.table,
            values=fit.model.predictions(fit.theta),
            fitted=None,
            parameters=parameters,
            postfits=tuple(replace(each, pulls=0 * each.pulls) for each in table.postfits),
        )
        if uncertain:
            table = replace(table, sources=tuple(half for s in table.sources for half in _split(table, s)))
        self.table, self.model = table, Model(table, asymmetric)
        self.theta = self.model.inward(fit.model.outward(fit.theta))
        self.uncertain, self.shifts = uncertain, shifts
        self._parts = [_parts_of(table, source) for source in table.sources]
        self._postfits = PseudoPostFits(table) if table.postfits else None

    def sample(self, rng: np.random.Generator, count: int) -> Sample:
        """Each residual of the likelihood is drawn from its Gaussian, and then solved for the observation."""
        model, covariance, measurements = self.model, self.model.covariance, len(self.table)
        residuals = covariance.spread(rng.standard_normal((count, len(covariance.effect_parts))))
        residuals[:, :measurements] -= self.shifts
        if model.skewed:
            working = WorkingErrors(model, None)
            sides, error = working.quoted
            residuals[:, working.rows] = sides.distance_at(residuals[:, working.rows] / error)
        # The residual of an explicit nuisance parameter's prior is that parameter's true value.
        u = residuals[:, model.rows - (model.size - model.count) :]
        misses = np.maximum(u, 0) @ model.slopes[0] + np.minimum(u, 0) @ model.slopes[1] - residuals
        misses -= misses @ model.nulls.T @ model.nulls  # a normalised spectrum keeps its sum
        shapes, variances = covariance.nu / 2, np.ones((count, len(covariance.nu)))
        if self.uncertain:
            variances = np.maximum(rng.standard_gamma(shapes, variances.shape) / shapes, LEAST_QUOTED)
        x_pulls = rng.standard_normal((count, 0 if model.x_errors is None else measurements))
        scores = self._postfits.scores(rng, count) if self._postfits else np.zeros((count, 0))
        return Sample(misses, variances, x_pulls, scores, rng.integers(2**62, size=count))

    def table_of(self, sample: Sample, experiment: int) -> Table:
        """One experiment as the table that it would publish."""
        table, model, misses = self.table, self.model, sample.misses[experiment]
        factors = np.sqrt(np.append(sample.variances[experiment], 1))  # the last is that of a KNOWN error
        own = np.ones(model.rows)
        own[model.covariance.own_rows] = factors[model.covariance.own_parts]
        parameters, row = [], len(table)
        for parameter in table.parameters:
            if (control := parameter.constraint) and parameter.fixed is None:
                value, error = control.value + control.error * misses[row], control.error * own[row]
                control, row = replace(control, value=float(value), error=float(error)), row + 1
            parameters.append(replace(parameter, constraint=control))
        sources = tuple(
            source.scaled(factors[parts]) if self.uncertain and source.r.any() else source
            for source, parts in zip(table.sources, self._parts, strict=True)
        )
        x = table.x
        if x is not None and model.x_errors is not None:
            x = x + model.x_errors * sample.x_pulls[experiment]
        values = table.values + model.errors * misses[: len(table)]
        drawn = replace(table, values=values, x=x, sources=sources, parameters=tuple(parameters))
        return (
            self._postfits.published(drawn, sample.scores[experiment], factors) if self._postfits else drawn
        )
