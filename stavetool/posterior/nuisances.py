"""Draws of the sources that are one nuisance parameter, be they in θ or integrated out."""

import numpy as np

from stavetool.fit.linearisation import MOST_NUISANCE_ENTRIES
from stavetool.model.covariance import Covariance, Precision
from stavetool.model.effects import KNOWN
from stavetool.model.model import Model
from stavetool.table import Floats


class Sources:
    """`covariance` and `slopes` are those of the rows that the chains work on."""

    def __init__(self, model: Model, covariance: Covariance, slopes: Floats) -> None:
        named, self.mixing = model.nuisances.named, model.nuisances.mixing
        named = named if len(named) * model.rows <= MOST_NUISANCE_ENTRIES else ()
        self.names, count = [each.name for each in named], len(covariance.nu)
        self.means = model.nuisances.means[: len(named)]
        self.parts = np.array([count if each.part == KNOWN else each.part for each in named], dtype=np.intp)
        self.columns = np.zeros((len(named), len(covariance)))
        for column, effects in zip(self.columns, named, strict=True):
            column[effects.rows] = effects.columns[:, 0]
        if named and self.mixing is not None:
            self.columns = self.mixing.T @ self.columns
        self._move_to_priors(covariance, slopes)

    def _move_to_priors(self, covariance: Covariance, slopes: Floats) -> None:
        """A source whose block has been made explicit is a sum of those parameters: their priors see it."""
        priors = np.arange(len(covariance) - slopes.shape[1], len(covariance))
        row_parts = np.full(len(covariance), len(covariance.nu))
        row_parts[covariance.own_rows] = covariance.own_parts
        shifts = -slopes[0]
        shifts[np.arange(len(priors)), priors] = 0
        from_blocks = ~self.columns[:, priors].any(0)
        in_panels = np.zeros(len(covariance), dtype=bool)
        for panel in covariance.panels:
            in_panels[panel.rows] = True
        moved = (np.count_nonzero(self.columns, axis=1) > 1) & ~self.columns[:, in_panels].any(1)
        for part in np.unique(self.parts[moved]):
            which, own = moved & (self.parts == part), from_blocks & (row_parts[priors] == part)
            weights = np.linalg.lstsq(shifts[own].T, self.columns[which].T)[0]
            self.columns[which] = 0
            self.columns[np.ix_(which, priors[own])] = weights.T

    def draw(
        self,
        rng: np.random.Generator,
        residuals: Floats,
        slopes: Floats | float,
        scales: Floats | None,
        precision: Precision,
    ) -> Floats:
        """(chain, source), each from its own Gaussian at the chain's parameters and variances."""
        prior = np.ones((1, len(self.names)))
        if scales is not None:
            prior = np.column_stack([scales, np.ones(len(scales))])[:, self.parts]
        forces = precision.solve(residuals[:, None])[:, 0] * slopes
        means = prior * (forces @ self.columns.T)
        if self.mixing is None and not precision.panels:
            variances = prior - prior**2 * ((slopes * slopes / precision.variance) @ (self.columns**2).T)
        else:
            columns = self.columns * (slopes[:, None] if isinstance(slopes, np.ndarray) else [[[1]]])
            columns = prior[:, :, None] * columns
            if self.mixing is not None:
                means, prior, columns = means @ self.mixing.T, prior @ self.mixing.T**2, self.mixing @ columns
            variances = prior - np.vecdot(precision.solve(columns), columns)
        noise = np.sqrt(np.fmax(variances, 0)) * rng.standard_normal(means.shape)
        return np.asarray(self.means + means + noise)
