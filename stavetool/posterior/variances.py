"""Draws of the uncertain variances, at given parameters."""

import numpy as np

from stavetool.blocks import linked_rows
from stavetool.fit.starts import spaced
from stavetool.likelihood.objective import Likelihood
from stavetool.model.covariance import Covariance, Precision, Totals
from stavetool.model.model import Model
from stavetool.posterior.target import Rows, Target
from stavetool.table import Floats

LOG_STEP = 1.5  # of a random walk in ln λ for a part with ν + M = 2: about its prior's width


def next_scales(
    covariance: Covariance, rng: np.random.Generator, residuals: Floats, scales: Floats, precision: Precision
) -> Floats:
    """A Gibbs step: the effects given the residuals, and then the variances given the effects."""
    roots = np.sqrt(covariance.per_effect(scales))
    effects = rng.standard_normal(roots.shape) * roots
    miss = residuals - covariance.spread(effects)
    effects += roots * roots * covariance.project(precision.solve(miss[:, None])[:, 0])
    squares = np.nan_to_num(covariance.by_part(effects * effects))
    return np.minimum(
        (covariance.nu + squares) / rng.chisquare(covariance.nu + covariance.rank, squares.shape), 1e30
    )


def predictive_pulls(model: Model, theta: Floats, row: int, seed: int) -> Floats:
    """For each draw, the pull of a row that the draws have not seen, at variances drawn given the others."""
    covariance, rng = model.covariance, np.random.default_rng(seed)
    if covariance.blocks[row] not in covariance.blocks[covariance.part_rows]:
        given = covariance.quoted.solve(np.eye(1, len(covariance), row)[None])[0, 0]
        pulls = Likelihood(model).residual_values(theta) @ given / np.sqrt(given[row])
        return np.asarray(pulls[np.isfinite(pulls)])
    sweeps = 12 if (covariance.blocks == covariance.blocks[row]).sum() > 1 else 0
    theta = theta[spaced(len(theta), max(int(3e7 / covariance.cost / (1 + sweeps)), 100))]
    residuals = Likelihood(model).residual_values(theta)
    unit = np.tile(np.eye(1, len(covariance), row), (len(theta), 1, 1))
    scales = np.minimum(covariance.nu / rng.chisquare(covariance.nu, (len(theta), len(covariance.nu))), 1e12)
    for sweep in range(sweeps + 1):
        precision = covariance.inverse(scales)
        given = precision.solve(unit)[:, 0]
        root = np.sqrt(given[:, row])
        pulls = np.vecdot(given, residuals) / root
        if sweep < sweeps:
            imputed = residuals + unit[:, 0] * ((rng.standard_normal(len(theta)) - pulls) / root)[:, None]
            scales = next_scales(covariance, rng, imputed, scales, precision)
    return np.asarray(pulls[np.isfinite(pulls)])


class WorkingVariances:
    """Metropolis steps for variances on which the residuals depend, by asymmetric errors or errors in x.

    Rows that no variance links are accepted or rejected apart, so that many rows do not slow the chain.
    """

    def __init__(self, target: Target) -> None:
        assert target.working is not None
        self.target, self.rows, covariance = target, target.working.rows, target.covariance
        self.covariance, own, count = covariance, covariance.own_parts, len(covariance.nu)
        links = [rows for panel in covariance.panels for rows in panel.rows]
        on_awkward_rows = np.bincount(own[target.working.effects], minlength=count)
        for part in np.flatnonzero(covariance.rank > 1).tolist():
            shared = (panel.rows[(panel.parts == part).any(1)].ravel() for panel in covariance.panels)
            links.append(np.concatenate([covariance.own_rows[own == part], *shared]))
        self.groups = groups = linked_rows(len(covariance), links)
        self.group_of_part = groups[covariance.part_rows]
        self.over_rows = Totals(groups[self.rows], len(covariance))
        self.over_parts = Totals(self.group_of_part, len(covariance))
        self.steps = LOG_STEP * np.sqrt(2 / (covariance.nu + covariance.rank))
        self.steps *= on_awkward_rows == covariance.rank

    def _terms(self, rows: Rows, scales: Floats) -> tuple[Floats, Floats]:
        """For the awkward rows: their terms in −2 ln L without the determinant, and their variances."""
        variances = self.covariance.uncorrelated(scales)
        terms = rows.residuals**2 / variances + (0 if rows.from_x is None else rows.from_x)
        return np.nan_to_num(terms[:, self.rows], nan=1e300, posinf=1e300), variances[:, self.rows]

    def step(
        self, rng: np.random.Generator, theta: Floats, rows: Rows, scales: Floats, precision: Precision
    ) -> Floats:
        """The symmetric Gibbs step as a proposal and then, since it may be a poor one, a random walk.

        `rows` are brought up to date.
        """
        plain = self.target.rows_at(theta, None, rows.distances).residuals
        plain = np.where(np.isfinite(plain), plain, 0)
        for walking in range(1 + self.steps.any()):
            if walking:
                drawn = np.minimum(scales * np.exp(self.steps * rng.standard_normal(scales.shape)), 1e30)
            else:
                drawn = next_scales(self.covariance, rng, plain, scales, precision)
            trial = self.target.rows_at(theta, drawn, rows.distances)
            (old, before), (new, after) = self._terms(rows, scales), self._terms(trial, drawn)
            if walking:
                prior = self.covariance.nu * (np.log(drawn / scales) + 1 / drawn - 1 / scales)
                rise = self.over_rows(new - old + np.log(after / before)) + self.over_parts(prior)
            else:
                rise = self.over_rows(new - old - plain[:, self.rows] ** 2 * (1 / after - 1 / before))
            taken = rng.standard_exponential(rise.shape) > rise / 2
            scales = np.where(taken[:, self.group_of_part], drawn, scales)
            rows.take(trial, taken[:, self.groups])
        return scales
