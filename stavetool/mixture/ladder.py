"""The best mixture for each K, and the choice between them."""

import math

import numpy as np

from stavetool.mixture.em import ANY_HEIGHT, Goal
from stavetool.mixture.fitters import Fitter, padded
from stavetool.mixture.space import Mixture
from stavetool.options import Options
from stavetool.table import Floats

AIC_PENALTY = 2.0
CLOSE_CALL = 2.0  # a criterion within this of its best does not settle K
# K stops where the search would take many seconds: at this over √(rows × parameters), within the limits.
GROWTH_BUDGET, FEWEST_AFFORDED, MOST_AFFORDED = 1500, 8, 40
NO_GAIN = 1e-9
# The gain of a cycle at which a mixture that cannot be chosen is left: if it is listed, and if not.
LISTED, UNREAD = 1e-5, 1e-2
COSTLY_AFFORDED = 6  # where every step calls the user's function


def penalties(options: Options, rows: int) -> dict[str, float]:
    """What each criterion in use asks of one parameter."""
    every = {"aic": AIC_PENALTY, "bic": math.log(rows)}
    return every if options.criterion == "both" else {options.criterion: every[options.criterion]}


class Ladder:
    """K rises until both criteria get worse. `known` are the mixtures of all but equal errors."""

    def __init__(self, fitter: Fitter, options: Options, known: list[Mixture]) -> None:
        self.fitter, self.space, self.options = fitter, fitter.space, options
        space, supported = fitter.space, fitter.supported()
        affordable = int(GROWTH_BUDGET / math.sqrt(space.rows * space.dimension))
        affordable = min(max(affordable, FEWEST_AFFORDED), MOST_AFFORDED)
        affordable = COSTLY_AFFORDED if space.model.predictor.costly else affordable
        self.fixed = min(options.components or 0, supported)
        self.fitters, self.mixtures = [fitter], [space.single]
        with np.errstate(all="ignore"):
            for mixture in known[1:]:
                self._add(*fitter.settled(fitter.refitted(mixture)))
            while not known and len(self.mixtures) < (self.fixed or min(supported, affordable)):
                options.progress("gmm: components", 1 - 1 / len(self.mixtures))
                if not self._grow():
                    break
                if not self.fixed and all(score[-1] > score[-2] for score in self.scores().values()):
                    break
        self.k = self.fixed or 1 + min(int(score.argmin()) for score in self._used())
        self.capped = not self.fixed and self.k == affordable < supported

    def _add(self, fitter: Fitter, mixture: Mixture) -> None:
        self.fitters.append(fitter)
        self.mixtures.append(mixture)

    def _grow(self) -> bool:
        """Add a rung, unless no one will read it and it cannot be chosen."""
        fitter, last, brief = self.fitter, self.mixtures[-1], self.options.brief and not self.fixed
        if brief and -2 * last.log_likelihood < fitter.least_price:
            return False
        most = fitter.most_gain(last)
        if brief and most < fitter.least_price:
            return False
        if most > NO_GAIN:
            wanted = last.log_likelihood + (fitter.least_price - CLOSE_CALL) / 2
            exact = self.fixed or self.space.slow or len(self.space.shifts)
            goal = ANY_HEIGHT if exact else Goal(wanted, UNREAD if brief else LISTED)
            fitter, found = fitter.settled(fitter.search(last, goal))
            if found.log_likelihood > last.log_likelihood + NO_GAIN:
                self._add(fitter, found)
                return True
        self._add(self.fitters[-1], padded(last, self.space.single.free))
        return True

    def gain(self, k: int, penalty: float = 0.0) -> float:
        """By how much K = k lowers −2 ln L, less `penalty` for each further parameter."""
        mixture, single = self.mixtures[min(k, len(self.mixtures)) - 1], self.mixtures[0]
        return 2 * (mixture.log_likelihood - single.log_likelihood) - penalty * (mixture.free - single.free)

    def scores(self) -> dict[str, Floats]:
        """AIC and BIC for each K, without the normalisation that all K share."""
        fit, free = np.array([(-2 * mixture.log_likelihood, mixture.free) for mixture in self.mixtures]).T
        return {"aic": fit + AIC_PENALTY * free, "bic": fit + math.log(self.space.rows) * free}

    def _used(self) -> Floats:
        scores = self.scores()
        return np.array([scores[name] for name in penalties(self.options, self.space.rows)])

    def runner_up(self) -> int | None:
        """The K that a change of under CLOSE_CALL in the likelihood would have chosen."""
        behind = self._used()
        behind -= behind[:, [self.k - 1]]
        # A smaller K needs only one criterion, and a larger one needs them all.
        margin = np.where(np.arange(behind.shape[1]) < self.k, behind.min(0), behind.max(0))
        margin[self.k - 1] = np.inf
        rival = int(margin.argmin()) + 1
        differs = abs(self.gain(rival) - self.gain(self.k)) > 2e-3
        return rival if margin[rival - 1] < CLOSE_CALL and differs and not self.fixed else None

    def fitted_values(self) -> Floats:
        """Each row's prediction, averaged over its memberships."""
        mixture = self.mixtures[self.k - 1]
        curves = np.array([self.space.model.predictions(theta) for theta in mixture.theta])
        return np.asarray(np.where(mixture.shares > 0, mixture.shares * curves, 0).sum(0))

    def normalisation(self) -> float:
        """What −2 ln L has besides its χ²."""
        model = self.space.model.symmetrised
        scale = 2 * np.log(model.errors).sum() + model.covariance.quoted.log_determinant()[0]
        return float(scale) + len(model.table) * math.log(2 * math.pi)
