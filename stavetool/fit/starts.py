"""Where to start fits so that one of them reaches each minimum that matters."""

import math
from itertools import combinations, product

import numpy as np

from stavetool.likelihood.objective import Likelihood
from stavetool.likelihood.points import Points, norms
from stavetool.model.model import Model
from stavetool.table import Floats, Indices

SEED = 20_240_603  # the starts are part of the method, so --seed does not move them
# Below a ratio of 3 between its sides a row's term is convex, but for the kink at its smaller error.
MILD_ASYMMETRY = 2.5
KINK_REACH, PAST_KINK = 3.0, 0.05  # a margin on how far off a kink can still make a minimum; a step past it
ONE_SIDE = 0.3  # a nuisance parameter starts at least this far from its kink
ALL_SIDES = 5  # with up to this many asymmetric ones, every choice of their sides is tried
MOST_SUBSET_SIZE = 40  # with more parameters, hardly any subset is free of outliers


def spaced(count: int, most: int) -> Indices:
    """Up to `most` indices spread evenly over `count`."""
    return np.arange(count) if count <= most else np.linspace(0, count - 1, most).round().astype(np.intp)


def linearised(likelihood: Likelihood, point: Points) -> tuple[Floats, Floats]:
    """The residuals and the Jacobian at one point."""
    with np.errstate(all="ignore"):
        found = likelihood.residuals(point.theta[:1], point.inflation[:1])
    return np.nan_to_num(found.values[0]), np.nan_to_num(found.jacobian[0])


def _spreads(points: Points, held: Floats | None) -> tuple[Floats, Floats]:
    """The roots of the points' covariances: whole, and with the quantities of these gradients held."""
    spread = points.spread()
    if held is None:
        return spread, spread
    along = (np.nan_to_num(held)[:, None] @ spread)[:, 0]
    along /= np.maximum(norms(along), 1e-300)[:, None]
    return spread, spread - np.vecdot(spread, along[:, None])[:, :, None] * along[:, None]


def _past_kinks(likelihood: Likelihood, points: Points, held: Floats | None) -> tuple[Indices, Floats]:
    """Starts just across each kink that is near enough to have a minimum on either side."""
    assert likelihood.working is not None
    rows, (sides, error) = likelihood.working.rows, likelihood.working.quoted
    distances, jacobian = likelihood.model.distances(points.theta)
    spread = _spreads(points, held)[1]
    levers = jacobian[:, :, rows].mT @ spread
    narrow, variance = np.minimum(sides.plus, sides.minus), np.vecdot(levers, levers)
    beyond = distances[:, rows] - np.where(sides.plus < sides.minus, narrow, -narrow)
    jump = np.abs(sides.plus - sides.minus) / (sides.plus + sides.minus) / narrow
    point, row = np.nonzero(np.abs(beyond) < KINK_REACH * jump * variance)
    shift = beyond + np.copysign(PAST_KINK * np.minimum(error, np.sqrt(variance)), beyond)
    moves = np.vecdot(spread[point], levers[point, row, None]) * (shift / variance)[point, row, None]
    return point, points.theta[point] - moves


def through_measurements(
    likelihood: Likelihood, point: Points, most: int, held: Floats | None = None
) -> Floats:
    """For each row, the cheapest move from `point` that passes through it, and moves part of the way."""
    model, theta = likelihood.model, point.theta[0]
    with np.errstate(all="ignore"):
        (whole,), (spread,) = _spreads(point, held)
        distances, jacobian = (np.nan_to_num(array[0]) for array in model.distances(point.theta))
        if likelihood.working and model.skewed:  # and to both sides of the ridge at each smaller error
            rows, sides = (
                likelihood.working.rows,
                likelihood.working.sides(likelihood.scales(point.inflation))[0],
            )
            beyond = distances[rows] - np.where(sides.plus < sides.minus, sides.plus, -sides.minus)[0]
            distances = np.concatenate([distances, beyond - PAST_KINK, beyond + PAST_KINK])
            jacobian = np.hstack([jacobian, jacobian[:, rows], jacobian[:, rows]])
        lever = jacobian.T @ spread
        moves = -(lever @ spread.T) * (distances / np.vecdot(lever, lever))[:, None]
        distance = distances / np.sqrt(np.vecdot(lever, lever)) * np.sign(lever[:, 0] + 1e-300)
        usable = np.isfinite(moves).all(1) & (norms(lever) > 1e-6 * norms(jacobian.T @ whole))
    moves, distance = moves[usable], distance[usable]
    order = np.argsort(distance)
    if len(order) > most:  # a sample of them all, and the nearest, whose wells may be the deepest
        order = order[
            np.union1d(spaced(len(order), most // 2 + 1), np.argsort(np.abs(distance[order]))[: most // 2])
        ]
    moves = moves[order]
    if len(theta) == 1 and len(moves) * 4 <= most:
        moves = np.concatenate([moves, *(s * moves[1:] + (1 - s) * moves[:-1] for s in (0.25, 0.5, 0.75))])
    return np.asarray(theta + moves)


def other_sides(model: Model, theta: Floats, most: int) -> Floats:
    """The point with its asymmetric nuisance parameters on other sides: all, or the likeliest."""
    kinked = np.flatnonzero(model.kinked)
    if len(kinked) <= ALL_SIDES or 2 ** len(kinked) <= most:
        flips = np.array(list(product((1, -1), repeat=len(kinked))))
    else:
        cheapest = np.argsort(np.argsort(np.abs(theta[kinked]), kind="stable"))
        flips = np.where(np.arange(min(len(kinked), most))[:, None] == cheapest, -1, 1)
        scattered = np.random.default_rng(SEED).choice([1, -1], (max(most - len(flips), 0), len(kinked)))
        flips = np.vstack([flips, scattered])
    others = np.tile(theta, (len(flips), 1))
    others[:, kinked] = flips * np.copysign(np.maximum(np.abs(theta[kinked]), ONE_SIDE), theta[kinked])
    return others


def rivals(
    likelihood: Likelihood, points: Points, most: int, held: Floats | None = None
) -> tuple[Indices, Floats]:
    """Starts that may lead to other minima than these points, and the point that each belongs to.

    `held` has the gradient of the quantity that each point keeps fixed.
    """
    model, working, found = likelihood.model, likelihood.working, []
    ratio = np.abs(np.log(working.quoted[0].plus / working.quoted[0].minus)).max() if working else 0
    rough = likelihood.parts or model.x_errors is not None or ratio > math.log(MILD_ASYMMETRY)
    for index in range(len(points) if rough or model.has_kinks else 0):
        point, gradient = points[index : index + 1], None if held is None else held[index : index + 1]
        theta = [through_measurements(likelihood, point, most, gradient)] if rough else []
        theta += [other_sides(model, point.theta[0], most)] if model.has_kinks else []
        found += [(np.full(len(each), index), each) for each in theta]
    if working and not rough:
        with np.errstate(all="ignore"):
            found.append(_past_kinks(likelihood, points, held))
    owners, starts = (np.concatenate(column) for column in zip(*found, strict=True))
    return owners, starts


def subsets(model: Model, most: int) -> Indices:
    """Sets of as many rows as there are parameters: some set holds no outlier."""
    size, count = model.rows, model.size - model.relation_count
    if math.comb(size, count) <= most:
        return np.array(list(combinations(range(size), count)))
    # One row from each stretch of x, or a wide random choice when that is too regular.
    rng, table = np.random.default_rng(SEED), model.table
    order = np.lexsort([table.values, *([] if table.x is None else [table.x]), np.array(table.subjects)])
    order = np.append(order, np.arange(len(table), size))
    strata = (np.arange(count) + rng.random((most, count))) / count
    strata[::2] = rng.random(strata[::2].shape)
    return np.asarray(order[(strata * len(order)).astype(np.intp)])


def through_subsets(likelihood: Likelihood, point: Points, most: int) -> Floats:
    """Curves through each of the `subsets`, for the model linearised at `point`."""
    if likelihood.model.size > MOST_SUBSET_SIZE:
        return point.theta[:0]
    theta, spread, rows = point.theta[0], point.spread()[0], subsets(likelihood.model, most)
    residuals, jacobian = linearised(likelihood, point)
    lever = (jacobian.T @ spread)[rows]
    moves = np.linalg.pinv(np.nan_to_num(lever), rcond=1e-9) @ residuals[rows][:, :, None]
    return np.asarray(theta - moves[:, :, 0] @ spread.T)
