"""An upper bound on what any mixture can gain over one mean, for many sets of independent measurements."""

import numpy as np

from stavetool.table import Floats

GRID = 96  # the means that a component may have; the bound allows for those in between
STEPS = 40


def largest_gain(values: Floats, weights: Floats, enough: float) -> Floats:
    """A bound on 2 ΔlnL for each row of (set, measurement), tightened until it is below `enough`.

    No mixture beats a given one, with densities f, by more than N ln max_μ mean(density at μ / f) in ln L
    (Lindsay, 1983). EM on a grid of means supplies ever better ones.
    """
    count, low, span = values.shape[1], values.min(1), np.ptp(values, axis=1)
    means = low[:, None] + span[:, None] * np.linspace(0, 1, GRID)
    densities = np.exp(-0.5 * weights[:, None] * (values[:, None] - means[:, :, None]) ** 2)
    centre = np.vecdot(values, weights) / weights.sum(1)
    # The logarithm of that mean bends no faster than the narrowest density's.
    between = count * weights.max(1) * (span / (GRID - 1)) ** 2 / 4
    base = np.vecdot(weights, (values - centre[:, None]) ** 2) + between
    bounds, sets, shares = (
        np.full(len(values), np.inf),
        np.arange(len(values)),
        np.full(means.shape, 1 / GRID),
    )
    for _ in range(STEPS):
        mixed = (shares[:, None] @ densities)[:, 0]
        ratios = (densities @ (1 / mixed)[:, :, None])[:, :, 0] / count
        bound = base[sets] + 2 * (np.log(mixed).sum(1) + count * np.log(ratios.max(1)))
        bounds[sets] = np.fmin(bounds[sets], bound)
        going = bound >= enough
        sets, densities, shares = sets[going], densities[going], (shares * ratios)[going]
    return bounds
