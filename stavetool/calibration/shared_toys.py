"""One set of toys for the intervals of many quantities: each is drawn and fitted freely only once."""

import numpy as np

from stavetool.calibration.reduced_fits import FreeFits, fit_free
from stavetool.calibration.toys import CHUNK, UNTILTED, Draws, Tilt, Toys
from stavetool.likelihood.reduced import ReducedForm
from stavetool.table import Floats

MOST_KEPT = 1e7  # toys times uncertain effects: about 200 MB


class SharedToys:
    """Toys at one form's variances. `gradients` (quantity, direction) run along its design as given."""

    def __init__(self, form: ReducedForm, gradients: Floats) -> None:
        self.form, self.gradients, self.toys = form, form.unit_gradients(gradients), Toys(form)
        self.shared = len(gradients) > 1 and Toys(form, 1).reduced
        self.kept: list[Floats] = []
        if self.shared:  # once, before the form is turned for each quantity
            self.fitter = self.toys.reduced_free

    def testing(self, index: int) -> Toys:
        return (
            _OneQuantity(self, self.gradients[index])
            if self.shared
            else Toys(self.form.turned(self.gradients[index]), 1)
        )

    def take(self, rng: np.random.Generator, start: int, stop: int) -> tuple[Floats, Floats, FreeFits]:
        """These toys' parameters at known errors, their log gamma variates, and their free fits."""
        if (missing := stop - (len(self.kept[0]) if self.kept else 0)) > 0:
            chunks = [self.kept] if self.kept else []
            for size in self.toys.chunks(max(missing, stop // 5)):
                toys = self.toys.experiments(rng, size, UNTILTED, conditioned=True)
                fits = fit_free(self.fitter, toys.data, toys.rest, toys.weight)
                logs: Floats = np.log(toys.gammas).astype(fits.effects.dtype)
                chunks.append([toys.effects @ self.form.directions.T, logs, *vars(fits).values()])
            self.kept = [np.concatenate(column) for column in zip(*chunks, strict=True)]
        gaussian, logs, *columns = (each[start:stop] for each in self.kept)
        return gaussian, logs, FreeFits(*columns)


class _OneQuantity(Toys):
    """Draws from the shared toys in their order, for as long as it wants them untilted."""

    untilted_reach = 0.03  # shared toys are so much cheaper that tilting pays only further out

    def __init__(self, shared: SharedToys, gradient: Floats) -> None:
        super().__init__(shared.form.turned(gradient), 1)
        self.shared, self.gradient, self.used = shared, gradient, 0

    @property
    def cost(self) -> float:
        return super().cost / min(
            len(self.shared.gradients), 4
        )  # the held fit is about a quarter of the work

    def draw(
        self, rng: np.random.Generator, count: int, tilt: Tilt = UNTILTED, enough: float = -np.inf
    ) -> Draws:
        if tilt != UNTILTED or (self.used + count) * len(self.form.uncertain) > MOST_KEPT:
            return super().draw(rng, count, tilt)
        fitter, moves = self.reduced_held, self.gradient @ self.shared.form.directions
        side = np.copysign(1, moves @ self.form.directions[-1])  # the turn is a reflection
        width = max(CHUNK // len(fitter.held.parts), self.chunks(count)[0])
        with np.errstate(all="ignore"):
            gaussian, logs, fits = self.shared.take(rng, self.used, self.used + count)
            shifts, rises = -side * (fits.parameters @ self.gradient)[:, None], []
            for chunk in (slice(start, start + width) for start in range(0, count, width)):
                some = FreeFits(*(each[chunk] for each in vars(fits).values()))
                rises.append(fitter.rise(some, shifts[chunk]))
        self.used += count
        return Draws(
            np.maximum(np.concatenate(rises), 0), (gaussian @ self.gradient) ** 2, logs @ self.exposure
        )
