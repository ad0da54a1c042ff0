"""Pseudo-experiments shaped like a table, with a known truth."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from stavetool.fit.self_consistency import best_fit
from stavetool.likelihood.points import norms
from stavetool.likelihood.residuals import WorkingErrors
from stavetool.model.effects import SINGULAR, SMALLEST_R
from stavetool.model.model import Model
from stavetool.table import Block, Floats, Source, Table


def _error_factors(rng: np.random.Generator, r: Floats) -> Floats:
    """Quoted over true errors: the root of a gamma variate with mean 1."""
    shape = 0.25 / np.maximum(r, SMALLEST_R) ** 2
    return np.where(r > SMALLEST_R, np.sqrt(np.maximum(rng.standard_gamma(shape) / shape, 1e-24)), 1.0)


def _split(source: Source) -> Iterator[Source]:
    """A partly correlated source as its shared and its uncorrelated half, whose errors vary separately."""
    own, blocks = np.zeros(len(source.rows)), []
    for block in source.blocks:
        rho = block.correlation
        plain = not isinstance(rho, np.ndarray) and rho > 0
        least = 1 - float(rho) if plain else float(np.linalg.eigvalsh(block.matrix())[0])
        least = least if SINGULAR * len(block.rows) < least < 1 else 0.0
        own[source.rows.searchsorted(block.rows)] = least
        blocks.append(
            Block(
                block.rows, 1.0 if plain else (block.matrix() - least * np.eye(len(block.rows))) / (1 - least)
            )
        )
    if source.common_scale or not (own * source.r).any():
        yield source
        return
    for name, share, shared in ((source.name, 1 - own, tuple(blocks)), (f"{source.name} (own)", own, ())):
        root = np.sqrt(share)
        yield replace(source.scaled(root), name=name, blocks=shared)


class PseudoData:
    """The truth is the χ² fit, and the file's errors are the true ones.

    With `uncertain`, each experiment quotes errors that scatter about them by r. `shifts` moves each
    measurement's mean, in units of its error.
    """

    def __init__(self, table: Table, asymmetric: str, uncertain: bool, shifts: Floats) -> None:
        found = best_fit(Model(table, asymmetric))
        fit, theta, minima = found.model, found.theta, found.minima
        self.truth = dict(zip(fit.names, fit.outward(theta).tolist(), strict=True))
        self.errors = dict(
            zip(fit.names, (norms(minima[:1].spread()[0, : fit.count]) * fit.unit).tolist(), strict=True)
        )
        self.table = replace(
            table,
            values=fit.predictions(theta),
            sources=tuple(half for source in table.sources for half in _split(source))
            if uncertain
            else table.sources,
            parameters=tuple(replace(p, start=self.truth.get(p.name)) for p in table.parameters),
        )
        self.model, self.uncertain, self.shifts = Model(self.table, asymmetric).symmetrised, uncertain, shifts

    def _requoted(self, rng: np.random.Generator, source: Source) -> Source:
        factors = _error_factors(rng, source.r)
        for block in source.blocks:
            inside = source.rows.searchsorted(block.rows)
            factors[inside] = factors[inside[0]]
        if source.common_scale:
            factors[:] = factors[0]
        return source.scaled(factors)

    def draw(self, rng: np.random.Generator) -> Table:
        table, model, rows = self.table, self.model, len(self.table)
        residuals = model.covariance.spread(rng.standard_normal((1, len(model.covariance.effect_parts))))[0]
        distances = residuals[:rows] - self.shifts
        if model.skewed:
            working = WorkingErrors(model, None)
            distances[working.rows] = working.quoted[0].distance_at(distances[working.rows])[0]
        values = table.values - model.errors * distances
        parameters, controls = [], iter(residuals[rows:].tolist())
        for parameter in table.parameters:
            if (control := parameter.constraint) and parameter.fixed is None:
                factor = float(_error_factors(rng, np.array([control.r * self.uncertain]))[0])
                value = self.truth[parameter.name] + control.error * next(controls)
                parameter = replace(
                    parameter, constraint=replace(control, value=value, error=control.error * factor)
                )
            parameters.append(parameter)
        sources = tuple(self._requoted(rng, s) if self.uncertain and s.r.any() else s for s in table.sources)
        return replace(table, values=values, sources=sources, parameters=tuple(parameters))
