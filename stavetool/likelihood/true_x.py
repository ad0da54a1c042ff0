"""Errors in x: the true x of each row is a nuisance parameter, which is fitted row by row."""

from collections.abc import Callable

import numpy as np

from stavetool.table import Floats

STEPS = 40
PRECISION = 1e-8  # in errors of x
STRAIGHT = 0.05  # a curve whose slope changes by less than this share has one nearest point
RESTARTS = np.array(
    [-1, -2 / 3, -1 / 3, 1 / 3, 2 / 3, 1]
)  # as shares of the farthest that a better x can lie

# From the pulls of x, the pulls of y and their derivatives by those of x: all (…, batch, row).
Pulls = Callable[[Floats], tuple[Floats, Floats]]


def _descend(pulls_at: Pulls, shift: Floats, precision: float) -> tuple[Floats, Floats, Floats]:
    """The local minimum of shift² + pull²: the shifts, that sum, and how much the slope has changed."""
    pull, first_slope = pulls_at(shift)
    height, gradient, slope = pull * pull + shift * shift, pull * first_slope + shift, first_slope
    step = -gradient / (1 + slope * slope)
    for _ in range(STEPS):
        if not (np.abs(step) > precision).any():
            break
        trial = shift + step
        pull, new_slope = pulls_at(trial)
        new_height, new_gradient = pull * pull + trial * trial, pull * new_slope + trial
        better = new_height <= height * (1 + 1e-14)
        # Gauss–Newton leaves out the curve's bend, which the secant has seen.
        secant, plain = (new_gradient - gradient) / step, 1 + new_slope * new_slope
        step = np.where(better, -new_gradient / np.where(secant > 0.1 * plain, secant, plain), step / 3)
        new, old = (trial, new_height, new_gradient, new_slope), (shift, height, gradient, slope)
        shift, height, gradient, slope = np.where(better, new, old)
    return shift, height, np.abs(slope - first_slope) / (np.abs(slope) + np.abs(first_slope) + PRECISION)


@np.errstate(all="ignore")
def best_shifts(pulls_at: Pulls, shape: tuple[int, int], precision: float) -> Floats:
    """The pulls of x that bring each row nearest to its curve."""
    shift, height, bend = _descend(pulls_at, np.zeros(shape), precision)
    if (bend > STRAIGHT).any():  # another flank of the curve may pass closer
        starts = RESTARTS[:, None, None] * np.sqrt(np.nan_to_num(height))
        for other, lower in zip(*_descend(pulls_at, starts, precision)[:2], strict=True):
            shift, height = np.where(lower < height - PRECISION, (other, lower), (shift, height))
    return shift
