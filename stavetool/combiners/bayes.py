"""The marginal posterior of each parameter, with errors on errors as Student's t."""

import math
from dataclasses import replace
from itertools import pairwise

import numpy as np

from stavetool.combiners import gvm
from stavetool.combiners.inference import Inference, correlation_of, estimate_from
from stavetool.combiners.protocol import Combiner, Sharing, by_name
from stavetool.combiners.workspace import Workspace
from stavetool.errors import Diagnostic, FitError, InputError
from stavetool.fit.intervals import extents
from stavetool.fit.profile import Profile
from stavetool.fit.search import search
from stavetool.fit.self_consistency import self_consistent
from stavetool.likelihood.distributions import normal_log_tail, significance
from stavetool.likelihood.objective import Likelihood
from stavetool.likelihood.points import Points, norms
from stavetool.model.model import Model
from stavetool.options import Options
from stavetool.posterior.priors import Priors, with_priors, within_priors
from stavetool.posterior.sampler import Chains, predictive_pulls
from stavetool.posterior.summaries import Convergence, Density, convergence
from stavetool.results import Band, Contour, Curve, Estimate, Result
from stavetool.table import Floats, Indices, Table

MAX_R_HAT, MAX_END_NOISE, WANTED_END_NOISE = 1.01, 0.02, 0.014
PLATEAU = 25.0  # a likelihood that levels off within this rise lets chains drift away for ever
BUDGET = 5e8  # in the units of `Likelihood.cost`
MOST_DRAWS = 4_000_000


def _modes(model: Model, home: Floats | None) -> tuple[tuple[Priors, Likelihood, Points], Floats]:
    priors = Priors(model)
    try:
        guide = Likelihood(priors.guide, uncertain=True)
        modes = search(guide, home=None if home is None else model.inward(home)).minima
    except InputError as error:
        problems = (
            replace(p, message=f"the posterior is improper: {p.message}, or give a prior")
            for p in error.diagnostics
        )
        raise InputError(*problems) from None
    return (priors, guide, modes), model.predictions(modes.theta[0])


def _unmirrored(table: Table, model: Model, theta: Floats) -> tuple[Table, list[str]]:
    """Keep to one sign of a parameter such as a width, whose posterior would be two mirror images."""
    if not model.curved:
        return table, []
    same = model.ignores_sign(theta)
    signs = {
        name: value for name, value, even in zip(model.names, theta[: model.count], same, strict=True) if even
    }
    free = [
        p
        for p in table.parameters
        if p.name in signs and p.prior.kind == "flat" and p.min == -p.max == -math.inf
    ]
    halves = {p.name: replace(p, min=0.0) if signs[p.name] > 0 else replace(p, max=0.0) for p in free}
    return replace(table, parameters=tuple(halves.get(p.name, p) for p in table.parameters)), list(halves)


def _widths(priors: Priors, guide: Likelihood, modes: Points) -> Floats:
    """The range beyond which each parameter of a nonlinear model is all but ruled out. It must have one."""
    if not guide.model.curved:
        return np.full(guide.model.size, np.inf)
    ends = extents(Profile(guide, modes, guide.model.reported), PLATEAU)
    for index, parameter in enumerate(priors.parameters):
        if index not in priors.proper and np.isinf(ends[index]).any():
            message = (
                f"the posterior is improper: the likelihood levels off as {parameter.name} goes to "
                f"{'-' * math.isinf(ends[index, 0])}infinity, and its prior is flat; "
                "give it bounds or a prior"
            )
            raise InputError(Diagnostic(message, parameter.place or guide.model.table.place))
    return np.append(ends[:, 1] - ends[:, 0], np.full(guide.model.size - len(ends), np.inf))


def _sample(chains: Chains, options: Options) -> tuple[Floats, Convergence]:
    """Draws of the offsets, and the proof that there are enough of them."""
    for attempt in range(10):
        chains.tune(chains.run(20))
        if attempt and chains.pace > 0.4:
            break
    draws, sweeps, spent = chains.run(180), 1, 220
    allowed = BUDGET / (chains.count * chains.guide.cost + 5e4)
    while True:
        with np.errstate(all="ignore"):
            state = convergence(draws @ (chains.basis / norms(chains.basis.T)), options.cl)
        shortfall = max((state.r_hat**2 - 1) / (MAX_R_HAT**2 - 1), (state.end_noise / WANTED_END_NOISE) ** 2)
        if shortfall < 1 or spent > allowed:
            break
        options.progress("bayes: sampling", max(1 / shortfall, spent / allowed))
        steps = int(draws.shape[1] * np.clip(1.2 * shortfall - 1, 0.25, 1))
        spent += steps * sweeps
        if state.r_hat > 1.1:  # the chains are still finding their way, so this was warm-up
            chains.tune(draws)
            spent += steps * sweeps
            sweeps *= 2
            draws = chains.run(steps, sweeps)
        else:
            draws = np.concatenate([draws, chains.run(steps, sweeps)], axis=1)
        if draws.size > MOST_DRAWS:
            draws, sweeps = draws[:, ::2], 2 * sweeps
    if not (state.r_hat < MAX_R_HAT and state.end_noise < MAX_END_NOISE):
        raise FitError(
            f"the chains of {chains.model.names[min(state.worst, chains.model.count - 1)]} "
            f"did not converge (R-hat {state.r_hat:.3f}, "
            f"interval ends uncertain by {state.end_noise:.1%}); "
            "give it bounds or a prior"
        )
    return draws, state


class _Posterior(Inference):
    def __init__(self, model: Model, options: Options, estimates: dict[str, Estimate], draws: Floats) -> None:
        self.draws = draws
        few = draws[:: max(len(draws) * len(model.table) // 2_000_000, 1)]
        super().__init__(
            model,
            options,
            estimates,
            (np.full(len(few), 1 / len(few)), few, np.zeros((len(few), few.shape[1], 1))),
        )

    def curve(self, index: int) -> Curve:
        density = Density(self.draws[:, index])
        height, span = density.log_density(16.0), self.span(index, 2, margin=3.0)
        shown = (density.centres >= span[0]) & (density.centres <= span[1])
        return Curve(
            self.outward(index, density.centres[shown]), 2 * (height.max() - height[shown]), None, "density"
        )

    def contour(self, first: int, second: int) -> Contour:
        x, y = self.span(first, 61), self.span(second, 61)
        counts = np.histogram2d(self.draws[:, second], self.draws[:, first], [y, x])[0]
        kernel = np.exp(-0.5 * np.subtract.outer(np.arange(60), np.arange(60)) ** 2 / 0.8)
        smooth = np.log(kernel @ counts @ kernel + 1e-3)
        return self.density_contour(first, second, (x[1:] + x[:-1]) / 2, (y[1:] + y[:-1]) / 2, smooth)

    def band(self, x: Floats) -> Band:
        with np.errstate(all="ignore"):
            values = self.curve_at(x).values(
                self.model.outward(self.draws[:: max(len(self.draws) * len(x) // 2_000_000, 1)])
            )
        low, middle, high = np.quantile(
            values, [(1 - self.options.cl) / 2, 0.5, (1 + self.options.cl) / 2], axis=0
        )
        return Band(x, middle, middle - low, high - middle)

    def range_of(self, name: str) -> tuple[float, float]:
        return next((p.min, p.max) for p in within_priors(self.model.table).parameters if p.name == name)

    def tension(self, wider: Model, rows: Indices) -> float:
        """The posterior predictive tail or, where the draws cannot give it, the rise in the log posterior."""
        covariance, row = wider.symmetrised.covariance, int(rows[0])
        if covariance.blocks[row] in covariance.blocks[covariance.part_rows]:
            with np.errstate(all="ignore"):
                pulls = predictive_pulls(
                    wider.symmetrised, self.carried_to(wider.symmetrised), row, self.options.seed
                )
        else:
            pulls = self.surprises(wider, row)[0]
        pulls = pulls * np.sign(np.median(pulls))
        tails = np.exp([normal_log_tail(abs(pull)) for pull in pulls.tolist()])
        tails = np.where(pulls > 0, tails, 2 - tails)
        if len(rows) == 1 and tails.sum() > 20 * tails.max():
            return significance(math.log(min(tails.mean(), 1)))
        without = search(Likelihood(with_priors(self.model), uncertain=True)).q
        return gvm.tension_of_row(with_priors(wider), rows, without, replace(self.options, interval="toys"))


def combine(work: Workspace) -> Result:
    options = work.options
    priors, guide, modes = self_consistent(work.model, lambda model, _: _modes(model, work.home))
    table, mirrored = _unmirrored(priors.model.table, priors.model, modes.theta[0])
    if mirrored:
        priors, guide, modes = self_consistent(
            Model(table, options.asymmetric), lambda model, _: _modes(model, work.home)
        )
    model = priors.model
    chains = Chains(model, priors, guide, modes, _widths(priors, guide, modes), options.seed)
    offsets, state = _sample(chains, options)
    samples = chains.theta(offsets)
    every = samples.reshape(-1, model.size)
    draws = every[:, : model.count]
    low, median, high = np.quantile(draws, [(1 - options.cl) / 2, 0.5, (1 + options.cl) / 2], axis=0)
    estimates = {
        n: estimate_from(model, i, median[i], [(low[i], high[i])]) for i, n in enumerate(model.names)
    }
    densities = [Density(column) for column in draws.T]
    shortest = [
        estimate_from(model, i, median[i], d.shortest(options.cl)).intervals for i, d in enumerate(densities)
    ]
    details = {
        "r_hat": state.r_hat,
        "ess": state.ess,
        "mean": by_name(model.names, model.outward(draws.mean(0)).tolist()),
        "mode": by_name(model.names, model.outward(np.array([d.mode() for d in densities])).tolist()),
        "shortest": by_name(model.names, shortest),
    }
    notes = tuple(
        f"The posterior of {name} has separate peaks, and its central interval spans the gap between them."
        for name, pieces in zip(model.names, shortest, strict=True)
        if any(b[0] - a[1] > 0.2 * estimates[name].error for a, b in pairwise(pieces))
    )
    notes += tuple(f"The model ignores the sign of {name}, so only one sign is sampled." for name in mirrored)
    clipped = np.clip(draws, *np.quantile(draws, [1e-3, 1 - 1e-3], axis=0))
    return Result(
        estimates,
        details=details,
        notes=notes,
        remark=f"R-hat {state.r_hat:.3f}",
        correlation=correlation_of((clipped - clipped.mean(0)).T),
        samples=model.outward(samples),
        inference=_Posterior(model, options, estimates, every),
    )


COMBINER = Combiner(
    "bayes",
    "Bayesian posterior by Metropolis-Hastings, with priors and errors on errors",
    Sharing(combine),
    ("W. K. Hastings, Biometrika 57 (1970) 97",),
    quick=False,
)
