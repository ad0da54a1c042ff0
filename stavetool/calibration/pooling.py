"""What the data say about the parts' true variances, when each part learns from all the others.

At large r a part's own fitted variance is far too small wherever other errors hide it, and toys drawn there
are too tame. So the parts' ratios of variance to noise are taken to stem from one distribution, which is
fitted on a grid (empirical Bayes, after Kiefer and Wolfowitz).
"""

import numpy as np

from stavetool.model.covariance import Covariance
from stavetool.table import Flags, Floats

GRID = 48
STEPS = 60
LOWEST, HIGHEST = -7.0, 12.0  # in ln(variance/noise): all but hidden, and all but exactly seen
SEED = 20_240_604
# A few parts cannot fix a distribution, and the best one for them makes intervals too narrow. So Jeffreys'
# prior for the ratio counts as this many more parts.
JEFFREYS_PARTS = 2.0
# For one effect, pooling sets in between r = 0.22 and 0.45. Below, the fitted Q serves as well.
TRUSTED_FROM, TRUSTED_AT = 0.1, 0.4  # in M/ν
# The posterior's scatter is real once many parts have fixed the prior. With few it is mostly noise.
HALF_SCATTER_PARTS = 30
DRAWS, MOST_ENTRIES = (4, 128), 2e5  # choices of evidence, and those times parts


class _Pool:
    """`seen` is the share of each part's fitted variance that the data resolve, summed over its effects.

    `vague` is the weight, in parts, of Jeffreys' prior.
    """

    def __init__(
        self,
        covariance: Covariance,
        scales: Floats,
        inflation: Floats,
        seen: Floats,
        members: Flags,
        vague: float = 0,
    ) -> None:
        self.nu, self.rank, scales = covariance.nu[members], covariance.rank[members], scales[members]
        share = np.clip(seen[members] / self.rank, 1e-30, 1 - 1e-9)
        # Each effect is as if measured with this variance, in units of the quoted one, and with this χ².
        self.noise = scales * (1 - share) / share
        self.chi2 = self.nu * inflation[members] / share**2 / self.noise
        self.fitted = np.log(scales / self.noise)
        quoted = -np.log(self.noise)
        top = min(max(quoted.max(), np.log1p(self.chi2 / self.rank).max()), HIGHEST) + 1 + vague
        self.grid = np.linspace(min(max((quoted - 3 * (self.rank > 1)).min(), LOWEST), top - 1), top, GRID)
        ratios, below = np.exp(self.grid), np.minimum(quoted, top)[:, None] - self.grid
        fit = self.nu[:, None] * (below - np.exp(below)) - self.rank[:, None] * np.log1p(ratios)
        fit -= self.chi2[:, None] / (1 + ratios)
        likelihood = np.exp((fit - fit.max(1, keepdims=True)) / 2)
        self.prior = np.full(GRID, 1 / GRID)
        jeffreys = ratios / (1 + ratios)
        jeffreys *= vague / jeffreys.sum()
        for _ in range(STEPS):
            counts = self.prior * ((1 / (likelihood @ self.prior)) @ likelihood)
            self.prior = (counts + jeffreys) / (len(likelihood) + vague)
        self.posterior = likelihood * self.prior / (likelihood @ self.prior)[:, None]

    def log_factors(self) -> Floats:
        """Changes to the fitted variances that keep their order and give them the common distribution."""
        order = np.argsort(np.argsort(self.posterior @ self.grid, kind="stable"))
        below = self.prior.cumsum() - self.prior / 2
        pooled = np.interp((order + 0.5) / len(order), below, self.grid)
        return np.asarray(np.where(self.fitted > HIGHEST, 0, pooled - self.fitted))

    def log_evidence(self, draws: int) -> tuple[Floats, Floats]:
        """ln(ν + Q) for the true effects' χ²: its typical value, and (draw, part) from its posterior."""
        kept = 1 / (1 + np.exp(-self.grid))
        mean = self.noise[:, None] * (self.chi2[:, None] * kept**2 + self.rank[:, None] * kept)
        typical = np.vecdot(self.posterior, np.log(self.nu[:, None] + mean))
        rng, shape = np.random.default_rng(SEED), (draws, len(self.nu))
        kept = kept[(self.posterior.cumsum(1)[:, :-1] < rng.random((*shape, 1))).sum(2)]
        drawn = (
            self.noise * kept * rng.noncentral_chisquare(self.rank, np.minimum(self.chi2 * kept, 1e15), shape)
        )
        return typical, np.log(self.nu + drawn)


def pooled_evidence(covariance: Covariance, scales: Floats, inflation: Floats, seen: Floats) -> Floats:
    """(choice, part): values of ν + Q for toys to condition on."""
    nu, count, partly = covariance.nu, len(inflation), covariance.measured < covariance.rank
    # A dense matrix speaks for itself: each effect that the data do not show is like those that they do.
    plain = np.log(
        nu * (1 + inflation) * np.where(partly, (nu + covariance.rank) / (nu + np.maximum(seen, 1)), 1)
    )
    trust = (
        np.clip((covariance.rank / covariance.nu - TRUSTED_FROM) / (TRUSTED_AT - TRUSTED_FROM), 0, 1)
        * ~partly
    )
    if not trust.any():
        return np.asarray(np.exp(plain)[None])
    members = trust > 0
    typical, drawn = _Pool(covariance, scales, inflation, seen, members, JEFFREYS_PARTS).log_evidence(
        int(np.clip(MOST_ENTRIES / count, *DRAWS))
    )
    scatter = members.sum() / (members.sum() + HALF_SCATTER_PARTS)
    evidence = np.tile(plain, (len(drawn), 1))
    evidence[:, members] += trust[members] * (typical + scatter * (drawn - typical) - plain[members])
    return np.asarray(np.exp(evidence))


def pooled_factors(covariance: Covariance, scales: Floats, inflation: Floats, seen: Floats) -> Floats:
    """Factors on the fitted variances of the parts with one effect, for the toys of the goodness of fit."""
    nu, single = covariance.nu, covariance.rank == 1
    factors = np.ones(len(nu))
    # The bias of a single effect grows steeply with r, and adds up over the parts.
    own = (2 / (nu + 1.5)) ** 3 / 4 * single
    bias = np.maximum(np.minimum(single.sum() * own, own.sum()) - own, 0)
    trust = bias**2 / (1 + bias**2)
    if (members := trust > 1e-4).any():
        factors[members] = np.exp(
            trust[members] * _Pool(covariance, scales, inflation, seen, members).log_factors()
        )
    return factors
