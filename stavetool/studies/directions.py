"""A Gaussian's independent directions, and how far to stretch them so that each parameter has its errors."""

from dataclasses import dataclass

import numpy as np

from stavetool.likelihood.points import norms
from stavetool.table import Flags, Floats, Indices

# A combination of parameters that is narrower than this share of their errors keeps its Gaussian width:
# stretching each parameter by its own factor would push the sets far off the data.
THIN = 0.1
DETERMINED = 1e-6  # the share of its error below which the others leave a parameter no freedom


def _typical(ratios: Floats) -> float:
    return float(np.median(ratios[np.isfinite(ratios)])) if np.isfinite(ratios).any() else 1.0


@dataclass(frozen=True)
class Directions:
    """Those of some parameters' correlation matrix, which no choice of units changes."""

    axes: Floats  # (parameter, direction)
    sizes: Floats
    turn: Floats  # (column of the covariance's root, direction)
    scale: float  # of the whole Gaussian
    reach: Floats  # (2, parameter): the sides over the scaled errors
    cut: Flags  # (2, parameter): the sides that end at a bound

    def stretched(self, points: Floats, spill: bool) -> Floats:
        """With `spill`, a side that ends at its bound runs on as far as the other."""
        minus, plus = np.where(self.cut & spill, self.reach.max(0), self.reach)
        pulls = points @ (self.axes * self.sizes).T
        excess = pulls * (np.where(pulls > 0, plus, minus) - 1)
        return np.asarray(points + excess @ self.axes * self.sizes**3 / (self.sizes**4 + THIN**4))


def _directions(spread: Floats, sides: Floats, cut: Flags, most: int) -> Directions:
    errors = norms(spread)
    # A skew raises the sides' sum, but hardly their product. A cut side says nothing of the width.
    scale = _typical(np.where(sides.all(0) & ~cut.any(0), np.sqrt(sides).prod(0), sides.max(0)) / errors)
    axes, sizes, turn = np.linalg.svd(spread / errors[:, None], full_matrices=False)
    count = min(int((sizes > DETERMINED).sum()) if cut.any() else len(sizes), most)
    axes = axes[:, :count]
    signs = np.sign(axes[np.abs(axes).round(6).argmax(0), np.arange(count)])
    reach = np.where(np.isinf(sides), 1, sides / (scale * errors))
    return Directions(axes * signs, sizes[:count], turn[:count].T * signs, scale, reach, cut)


def _sides_when_held(
    spread: Floats, sides: Floats, cut: Flags, held: Indices, rest: Indices, first: Directions, left: Floats
) -> Floats:
    """The sides of the `rest` while those `held` stay put, which leaves them the Gaussian errors `left`."""
    steps = first.stretched(np.kron(np.eye(len(first.sizes)), [[1], [-1]]).astype(float), spill=False)
    shifts = first.scale * spread[rest] @ first.turn @ steps.T
    carried = norms(np.maximum([-shifts, shifts], 0))  # how far the held ones take each side

    # That adds in quadrature only where the likelihood is a parabola about the centre: not up to a bound,
    # and not away from one that the fit presses on. So each parameter goes by the side with less of those.
    pressed = (cut[:, held] & (sides[:, held] <= DETERMINED * sides[:, held].max(0))).any(0)
    down, up = np.where(cut[:, held] | pressed, sides[:, held], 0)
    slopes = spread[rest] @ spread[held].T / norms(spread[held]) ** 2
    doubts = norms(slopes * np.array([np.where(slopes > 0, down, up), np.where(slopes > 0, up, down)]))
    own = sides[:, rest]
    widths = own * left / np.hypot(left, carried / _typical(own.max(0) / norms(spread[rest])))
    trusted = widths[doubts.argmin(0), np.arange(len(rest))]
    return np.asarray(np.clip(trusted, own - carried, own))


def directions_of(spread: Floats, sides: Floats, cut: Flags, varying: Flags, most: int) -> list[Directions]:
    """One set, or where bounds cut some intervals two: the other parameters' with those held, and theirs.

    A bound narrows only what follows its parameter. Stretching all the parameters to the sides that it has
    shortened would also narrow the combinations that it leaves alone.
    """
    held, rest = np.flatnonzero(varying & cut.any(0)), np.flatnonzero(varying & ~cut.any(0))
    if not len(held):
        return [_directions(spread[rest], sides[:, rest], cut[:, rest], most)]
    first = _directions(spread[held], sides[:, held], cut[:, held], most)
    remainder = spread - spread @ first.turn @ first.turn.T
    rest = rest[norms(remainder[rest]) > DETERMINED * norms(spread[rest])]
    if not len(rest) or len(first.sizes) == most:
        return [first]
    narrower = _sides_when_held(spread, sides, cut, held, rest, first, norms(remainder[rest]))
    return [_directions(remainder[rest], narrower, cut[:, rest], most - len(first.sizes)), first]
