"""The marginal posterior of each parameter, with errors on errors as Student's t."""

import math
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from stavetool.combiners.bayes_inference import Posterior
from stavetool.combiners.inference import correlation_of, estimate_from
from stavetool.combiners.protocol import Combiner, Sharing, by_name
from stavetool.combiners.workspace import Workspace
from stavetool.errors import FitError
from stavetool.fit.linearisation import Linearisation
from stavetool.options import ONE_SIGMA, Options
from stavetool.posterior.draws import Draws
from stavetool.posterior.modes import Modes, find_modes
from stavetool.posterior.sampler import FEW_DIMENSIONS, Chains
from stavetool.posterior.summaries import Convergence, Density
from stavetool.results import Estimate, Nuisance, Result
from stavetool.table import Floats

MAX_R_HAT, MAX_END_NOISE, WANTED_END_NOISE = 1.01, 0.02, 0.014
# Enough where each draw is a call, or where the worst of many estimates overstates the noise.
BEARABLE_END_NOISE, MANY_QUANTITIES = 0.018, 8
BUDGET, SWEEP_COST = 5e8, 5e4  # in the units of `Likelihood.cost`
LEAST_BUDGET, MOST_CALLS = 200_000, 80_000  # in moves of one chain
WARM_UP, WARM_UPS, FIRST_STEPS = 20, 10, 180
MOST_DRAWS = 200_000


def _sample(modes: Modes, options: Options) -> tuple[Chains, Draws, Convergence]:
    """The draws, and the proof that there are enough of them."""
    chains, model = Chains(modes, options.seed), modes.priors.model
    costly = model.predictor.costly
    for attempt in range(0 if chains.gaussian else 3 if costly else WARM_UPS):
        chains.warm_up(WARM_UP)
        settled = chains.pace > 0.4 or (attempt > 2 and chains.space.size > FEW_DIMENSIONS)
        if attempt > chains.space.curved and settled:
            break
    kept, sweeps, spent = chains.run(FIRST_STEPS), 1, FIRST_STEPS + 2 * WARM_UP
    allowed = max(BUDGET / (chains.count * chains.target.cost + SWEEP_COST), LEAST_BUDGET / chains.count)
    allowed = MOST_CALLS / chains.count if costly else allowed
    while True:
        draws = Draws(modes, kept)
        state = draws.convergence(options.cl)
        # Each of several solutions has only a share of the draws.
        wanted = WANTED_END_NOISE / math.sqrt(min(draws.solutions, 4))
        wanted = BEARABLE_END_NOISE if costly or len(model.reported) > MANY_QUANTITIES else wanted
        shortfall = max((state.r_hat**2 - 1) / (MAX_R_HAT**2 - 1), (state.end_noise / wanted) ** 2)
        if shortfall < 1 or spent > allowed:
            break
        options.progress("bayes: sampling", max(1 / shortfall, spent / allowed))
        steps = int(kept.shape[1] * np.clip(1.2 * shortfall - 1, 0.25, 1))
        steps = min(steps, max(int((allowed - spent) / sweeps) + 1, WARM_UP)) if costly else steps
        spent += steps * sweeps
        if state.r_hat > 1.1 and spent < allowed / 2:  # the chains were still finding their way
            chains.warm_up(steps * sweeps // 2)
            spent += 3 * steps * sweeps // 2
            sweeps *= 2
            kept = chains.run(max(steps, FIRST_STEPS), sweeps)
        else:
            kept = np.concatenate([kept, chains.run(steps, sweeps)], axis=1)
        if kept.shape[0] * kept.shape[1] > MOST_DRAWS and not chains.gaussian:
            kept, sweeps = kept[:, ::2], 2 * sweeps
    if not (state.r_hat < MAX_R_HAT and state.end_noise < MAX_END_NOISE):
        raise FitError(
            f"the chains of {model.reported.names[state.worst]} did not converge (R-hat {state.r_hat:.3f}, "
            f"interval ends uncertain by {state.end_noise:.1%}); give it bounds or a prior"
        )
    return chains, draws, state


def _nuisances(chains: Chains, modes: Modes, draws: Draws, errors: Floats) -> dict[str, Nuisance]:
    """Medians and central half-widths, since with errors on errors a posterior need not have a variance."""
    names, quantities = chains.target.sources.names, chains.model.reported.names
    if not names:
        return {}
    if chains.gaussian:
        exact = Linearisation(modes.guide, modes.points[:1]).nuisances()
        return {name: exact[name] for name in names if name in exact}
    low, pulls, high = np.nanquantile(draws.sources, [(1 - ONE_SIGMA) / 2, 0.5, (1 + ONE_SIGMA) / 2], axis=0)
    widths = (high - low) / 2
    impacts = widths[:, None] * draws.correlation_with_sources() * errors
    return {
        name: Nuisance(pull, width, dict(zip(quantities, row, strict=True)))
        for name, pull, width, row in zip(
            names, pulls.tolist(), widths.tolist(), impacts.tolist(), strict=True
        )
    }


def _notes(
    modes: Modes, draws: Draws, estimates: dict[str, Estimate], shortest: list[Estimate]
) -> Iterator[str]:
    for index, (name, estimate) in enumerate(estimates.items()):
        gaps = (b[0] - a[1] > 0.2 * estimate.error for a, b in pairwise(shortest[index].intervals))
        if index in draws.undetermined:
            yield f"The phase {name} is undetermined: its posterior fills the one turn that is shown."
        elif count := len(draws.marginals[index].cuts):
            yield (
                f"The posterior of {name} has {count + 1} equal solutions. Each has its central interval, "
                "and the value is the median of one."
            )
        elif len(estimate.intervals) == 1 and any(gaps):
            yield (
                f"The posterior of {name} has separate peaks, "
                "and its central interval spans the gap between them."
            )
        if share := draws.undefined[index]:
            yield f"{name} has no value in {share:.1%} of the draws, which its interval leaves out."
    for name in modes.mirrored:
        yield f"Either sign of {name} gives the same curves, so only one sign is sampled."


def combine(work: Workspace) -> Result:
    options, home = work.options, work.home
    modes = find_modes(work.model, home, None if home is None else work.least_squares)
    chains, draws, state = _sample(modes, options)
    model, quantities = chains.model, chains.model.reported
    estimates, shortest, peaks = {}, [], []
    for index, (name, marginal) in enumerate(zip(quantities.names, draws.marginals, strict=True)):
        median, _, pieces = marginal.central(options.cl)
        estimates[name] = estimate_from(model, index, median, pieces)
        density = None if draws.constant[index] else Density(draws.defined(index))
        shortest.append(
            estimate_from(model, index, median, density.shortest(options.cl) if density else pieces)
        )
        peaks.append(density.mode() if density else median)
    details = {
        "r_hat": state.r_hat,
        "ess": state.ess,
        "mean": by_name(quantities.names, quantities.outward(np.nanmean(draws.values, axis=0)).tolist()),
        "mode": by_name(quantities.names, quantities.outward(np.array(peaks)).tolist()),
        "shortest": by_name(quantities.names, [each.intervals for each in shortest]),
    }
    errors = draws.standard_errors() * quantities.unit
    return Result(
        estimates,
        details=details,
        notes=tuple(_notes(modes, draws, estimates, shortest)),
        remark=f"R-hat {state.r_hat:.3f}",
        correlation=correlation_of(draws.spread),
        samples=quantities.outward(draws.values).reshape(chains.count, -1, len(quantities)),
        nuisances=_nuisances(chains, modes, draws, errors),
        inference=Posterior(model, options, estimates, draws.theta, draws.values),
        standard_errors=errors,
    )


COMBINER = Combiner(
    "bayes",
    "Bayesian posterior by Metropolis-Hastings, with priors and errors on errors",
    Sharing(combine),
    ("W. K. Hastings, Biometrika 57 (1970) 97",),
    quick=False,
)
