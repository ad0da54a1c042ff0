"""The further questions that a posterior's draws answer: densities, bands and comparisons."""

import math
from dataclasses import replace

import numpy as np

from stavetool.combiners import gvm
from stavetool.combiners.inference import Inference
from stavetool.fit.search import search
from stavetool.fit.starts import spaced
from stavetool.likelihood.distributions import normal_log_tail, significance
from stavetool.likelihood.objective import Likelihood
from stavetool.model.model import Model
from stavetool.options import Options
from stavetool.posterior.priors import with_priors, within_priors
from stavetool.posterior.summaries import Density
from stavetool.posterior.variances import predictive_pulls
from stavetool.results import Band, Contour, Curve, Estimate
from stavetool.table import Floats, Indices

MOST_PREDICTIONS, MOST_CALLS, FEWEST_DRAWS = 2_000_000, 3000, 200  # for one question
DECIDING_DRAWS = 20  # a tail that rests on fewer is noise
JOINT_DRAWS = 2500  # whose pairs are all compared


class Posterior(Inference):
    """`draws` are of θ, and `values` are those of the reported quantities."""

    def __init__(
        self, model: Model, options: Options, estimates: dict[str, Estimate], draws: Floats, values: Floats
    ) -> None:
        self.draws, self.values, self.model = draws, values, model
        few = self._few(len(model.table), 1 + model.count)
        points = (np.full(len(few), 1 / len(few)), few, np.zeros((len(few), few.shape[1], 1)))
        super().__init__(model, options, estimates, points)

    def _few(self, rows: int, calls: int = 1) -> Floats:
        """As many draws as can be predicted at so many rows, with so many calls of a function for each."""
        most = MOST_CALLS // calls if self.model.predictor.costly else MOST_PREDICTIONS // rows
        return self.draws[spaced(len(self.draws), max(most, FEWEST_DRAWS))]

    def curve(self, index: int) -> Curve:
        density = Density(self.values[np.isfinite(self.values[:, index]), index])
        height, span = density.log_density(16.0), self.span(index, 2, margin=3.0)
        shown = (density.centres >= span[0]) & (density.centres <= span[1])
        return Curve(
            self.outward(index, density.centres[shown]), 2 * (height.max() - height[shown]), None, "density"
        )

    def contour(self, first: int, second: int) -> Contour:
        x, y = self.span(first, 61), self.span(second, 61)
        counts = np.histogram2d(self.values[:, second], self.values[:, first], [y, x])[0]
        kernel = np.exp(-0.5 * np.subtract.outer(np.arange(60), np.arange(60)) ** 2 / 0.8)
        smooth = np.log(kernel @ counts @ kernel + 1e-3)
        return self.density_contour(first, second, (x[1:] + x[:-1]) / 2, (y[1:] + y[:-1]) / 2, smooth)

    def band(self, x: Floats) -> Band:
        with np.errstate(all="ignore"):
            values = self.curve_at(x).values(self.model.outward(self._few(len(x))))
        low, middle, high = np.quantile(
            values, [(1 - self.options.cl) / 2, 0.5, (1 + self.options.cl) / 2], axis=0
        )
        return Band(x, middle, middle - low, high - middle)

    def range_of(self, name: str) -> tuple[float, float]:
        bounds = ((p.min, p.max) for p in within_priors(self.model.table).parameters if p.name == name)
        return next(bounds, (-math.inf, math.inf))

    def _carried(self, wider: Model) -> tuple[Model, Floats]:
        """The draws in a wider model, with their nuisance parameters unless it has others."""
        model, rows = self.model, slice(len(self.model.table))
        if wider.size != model.size or not np.allclose(
            wider.slopes[..., rows], model.slopes[..., rows], atol=1e-3
        ):
            return wider.symmetrised, self.carried_to(wider.symmetrised)
        return wider, np.hstack([self.carried_to(wider)[:, : model.count], self.means[:, model.count :]])

    def _tail(self, wider: Model, row: int) -> float | None:
        """The two-sided chance of a value as far out, unless too few draws decide it."""
        if wider.completed_null(self.model) is not None:  # no draw meets an exact relation
            return None
        wider, theta = self._carried(wider.uncertain)
        with np.errstate(all="ignore"):
            pulls = predictive_pulls(wider, theta, row, self.options.seed)
        pulls = pulls * np.sign(np.median(pulls))
        tails = np.exp([normal_log_tail(abs(pull)) for pull in pulls.tolist()])
        tails = np.where(pulls > 0, tails, 2 - tails)
        return min(tails.mean(), 1) if tails.sum() > DECIDING_DRAWS * tails.max() else None

    def _joint_tail(self, wider: Model, rows: Indices) -> float | None:
        """The chance of values at which the predictive density is lower, unless too few draws decide it."""
        pulls, rng = self.joint_surprises(wider, rows)[0], np.random.default_rng(self.options.seed)
        pulls = pulls[np.isfinite(pulls).all(1)]
        at_origin = np.exp(-np.vecdot(pulls, pulls) / 2)
        if at_origin.sum() <= DECIDING_DRAWS * at_origin.max():
            return None
        pulls = rng.permutation(pulls)
        kernels, repeats = pulls[:JOINT_DRAWS], pulls[-JOINT_DRAWS:]
        repeats = repeats + rng.standard_normal(repeats.shape)
        squares = np.vecdot(repeats, repeats)[:, None] + np.vecdot(kernels, kernels) - 2 * repeats @ kernels.T
        lower = np.exp(-squares / 2).mean(1) < at_origin.mean()
        return float(lower.mean()) if lower.sum() > 5 * DECIDING_DRAWS else None

    def tension(self, wider: Model, rows: Indices) -> float:
        """The posterior predictive tail or, where the draws cannot give it, the rise in the log posterior."""
        tail = self._tail(wider, int(rows[0])) if len(rows) == 1 else self._joint_tail(wider, rows)
        if tail is not None:
            return significance(math.log(tail))
        home, options = self.carried_to(wider)[0], replace(self.options, interval="toys")
        without = search(Likelihood(with_priors(self.model), uncertain=True), home=self.means[0]).q
        return gvm.tension_of_row(with_priors(wider), rows, without, options, home, self.model)
