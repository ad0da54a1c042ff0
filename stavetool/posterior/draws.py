"""The chains' draws as those of the quantities that are reported."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from stavetool.errors import FitError
from stavetool.fit.curve_starts import half_turns
from stavetool.likelihood.points import column_sizes, norms
from stavetool.options import ONE_SIGMA
from stavetool.posterior.marginals import Marginal
from stavetool.posterior.modes import WHOLE, Modes
from stavetool.posterior.summaries import Convergence, convergence
from stavetool.table import Flags, Floats

FIXED = 1e-8  # a quantity that varies by less than this share of its terms' errors is fixed by the relations
OUTLYING = 5.0  # in errors: farther draws are drawn in, or a heavy tail would decide a correlation alone
THIN = 0.01  # an eigenvalue of the correlation matrix
FILLED = 0.5  # a phase is undetermined if half a turn away its density is still this share of the mean


class Draws:
    """`kept` is (chain, step, θ and then the named sources). The arrays here have one row for each draw."""

    def __init__(self, modes: Modes, kept: Floats) -> None:
        self.model = model = modes.priors.model
        self.chains, flat, quantities = len(kept), kept.reshape(-1, kept.shape[2]), model.reported
        self.theta, self.sources = flat[:, : model.size], flat[:, model.size :]
        self.undetermined = self._wrap(modes)
        self.values = quantities.values(self.theta)
        self.values = np.where(np.isfinite(self.values), self.values, np.nan)
        self.undefined = np.isnan(self.values).mean(0)
        if self.undefined.max() == 1:
            name = quantities.names[int(self.undefined.argmax())]
            raise FitError(f"{name} has no value anywhere in the posterior; check its formula")
        medians, slopes = np.nanmedian(self.values, axis=0), quantities.with_jacobian(self.theta[:1])[1][0]
        scale = np.nan_to_num(np.abs(slopes).T) @ (1 / column_sizes(modes.points.root[:1])[0])
        ranges = np.nanmax(self.values, axis=0) - np.nanmin(self.values, axis=0)
        self.constant: Flags = ranges <= 1e-14 * np.abs(medians) + FIXED * scale * bool(model.relations)
        self.values[:, self.constant] = medians[self.constant]

        self.marginals = [
            Marginal(self.defined(index), peaks, self._circle(modes, index))
            for index, peaks in enumerate(quantities.values(modes.solutions).T)
        ]
        self.solutions = 1 + max(len(each.cuts) for each in self.marginals)

    def _wrap(self, modes: Modes) -> list[int]:
        """Bring each free phase into one turn, around its best value unless it had bounds.

        Returns those that fill the turn.
        """
        best, filled = modes.points.theta[:1], []
        for index in np.flatnonzero(modes.turns * modes.unlimited).tolist():
            low, high = modes.freed.get(index, (-np.inf, np.inf))
            away = self.theta[:, index] - ((low + high) / 2 if index in modes.freed else best[0, index])
            if np.abs(away).max() > 0.4 * modes.turns[index]:  # an epoch's turn is each draw's own period
                halves = half_turns(self.model, np.vstack([best, self.theta]))[:, index]
                turns = modes.turns[index] * np.where(halves[1:] > 0, halves[1:] / halves[0], 1)
                self.theta, shares = self.theta.copy(), away / turns
                self.theta[:, index] = np.clip(self.theta[:, index] - np.round(shares) * turns, low, high)
                filled += [index] * bool(np.mean(np.abs(shares - np.round(shares)) > 0.4) > 0.2 * FILLED)
        return filled

    def _circle(self, modes: Modes, index: int) -> tuple[float, float] | None:
        """The bounds of a phase, if they are a whole number of turns apart."""
        model = modes.guide.model
        if index >= model.count or not (modes.turns[index] and model.boxed[index]):
            return None
        turns = modes.turns_allowed[index]
        return (model.lower[index], model.upper[index]) if abs(turns - max(round(turns), 1)) < WHOLE else None

    def defined(self, index: int) -> Floats:
        return np.asarray(self.values[~np.isnan(self.values[:, index]), index])

    def _of_marginals(self, columns: list[Floats]) -> Floats:
        """Columns that run over each quantity's defined draws, with the median for the others."""
        table = np.empty(self.values.shape[::-1])
        for row, column, missing in zip(table, columns, np.isnan(self.values).T, strict=True):
            row[~missing], row[missing] = column, np.median(column) if missing.any() else 0
        return table.T

    def convergence(self, cl: float) -> Convergence:
        varying = np.flatnonzero(~self.constant)
        folded = self._of_marginals([each.folded() for each in self.marginals])[:, varying]
        with np.errstate(all="ignore"):
            state = convergence(folded.reshape(self.chains, -1, len(varying)), cl)
        return replace(state, worst=int(varying[state.worst]))

    @cached_property
    def _widths(self) -> Floats:
        return np.array([each.central(ONE_SIGMA)[1] for each in self.marginals])

    @cached_property
    def _leading(self) -> Flags:
        """The draws that belong to the best fit's solution."""
        leading = self._of_marginals([1.0 * (each.labels == each.lead) for each in self.marginals])
        return np.asarray(leading.all(1))

    @cached_property
    def spread(self) -> Floats:
        """(quantity, draw) of that solution, centred. Whole draws are drawn in, so that relations hold."""
        own = self._of_marginals([each.draws for each in self.marginals])[self._leading]
        own = own - np.median(own, axis=0) if not self.model.relations else own - own.mean(0)
        farthest = np.abs(own / np.where(self.constant, np.inf, self._widths)).max(1, keepdims=True)
        own = own / np.maximum(farthest / OUTLYING, 1) * ~self.constant
        return np.asarray((own - own.mean(0)).T / len(own) ** 0.5)

    def standard_errors(self) -> Floats:
        """Central half-widths, unless a factor for each would break a relation or a close correlation."""
        errors, varying = norms(self.spread), ~self.constant
        own = self.spread[: self.model.count][varying[: self.model.count]]
        if np.linalg.eigvalsh(np.atleast_2d(np.corrcoef(own)))[0] > THIN and not self.model.relations:
            return self._widths
        return np.asarray(errors * np.median(self._widths[varying] / errors[varying]))

    def correlation_with_sources(self) -> Floats:
        """(source, quantity)."""
        own = np.nan_to_num(self.sources[self._leading])
        own = np.clip(own, *np.quantile(own, [1e-3, 1 - 1e-3], axis=0))
        first, second = (
            each / np.maximum(norms(each), 1e-300)[:, None] for each in ((own - own.mean(0)).T, self.spread)
        )
        return np.asarray(first @ second.T)
