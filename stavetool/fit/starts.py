"""Where to start fits so that one of them reaches each minimum that matters."""

import math
from itertools import combinations

import numpy as np

from stavetool.likelihood.objective import Likelihood, Points, norms
from stavetool.model.model import Problem
from stavetool.table import Floats, Indices

SEED = 20_240_603  # the starts are part of the method, so --seed does not move them
FEW_PARTS = 16  # in a block this small, any part may take over from any other


def spaced(count: int, most: int) -> Indices:
    """Up to `most` indices spread evenly over `count`."""
    return np.arange(count) if count <= most else np.linspace(0, count - 1, most).round().astype(np.intp)


def linearised(problem: Problem, theta: Floats) -> tuple[Floats, Floats]:
    """The residuals and the Jacobian at one point."""
    with np.errstate(all="ignore"):
        residuals, jacobian = problem.residuals(theta[None])
    return np.nan_to_num(residuals[0]), np.nan_to_num(jacobian[0])


def _with_kinks(
    problem: Problem, theta: Floats, residuals: Floats, jacobian: Floats
) -> tuple[Floats, Floats]:
    """Distances to each row, and to both sides of the ridge that its smaller error puts into χ²."""
    distances, slopes = (array[0] for array in problem.distances(theta[None]))
    rows, skewed = len(distances), problem.sides.plus != problem.sides.minus
    beyond = (
        distances
        - np.where(problem.sides.plus < problem.sides.minus, problem.sides.plus, -problem.sides.minus)
    )[skewed]
    return (
        np.concatenate([distances, residuals[rows:], beyond - 0.05, beyond + 0.05]),
        np.hstack([slopes, jacobian[:, rows:], slopes[:, skewed], slopes[:, skewed]]),
    )


def through_measurements(problem: Problem, point: Points, most: int, held: int | None = None) -> Floats:
    """For each row, the cheapest move from `point` that passes through it, and moves part of the way."""
    theta, spread = point.theta[0], point.spread()[0]
    residuals, jacobian = linearised(problem, theta)
    with np.errstate(all="ignore"):
        if not problem.symmetric:
            residuals, jacobian = _with_kinks(problem, theta, residuals, jacobian)
        whole = norms(jacobian.T @ spread)
        if held is not None:
            along = spread[held] / np.abs(spread[held]).max()
            spread = spread - np.outer(spread @ along, along) / (along @ along)
        lever = jacobian.T @ spread
        moves = -(lever @ spread.T) * (residuals / np.vecdot(lever, lever))[:, None]
        distance = residuals / np.sqrt(np.vecdot(lever, lever)) * np.sign(lever[:, 0] + 1e-300)
    usable = np.isfinite(moves).all(1) & (norms(lever) > 1e-6 * whole)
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


def subsets(problem: Problem, most: int) -> Indices:
    """Sets of as many rows as there are parameters: some set holds no outlier."""
    size, count = len(problem.covariance), len(problem.names)
    if math.comb(size, count) <= most:
        return np.array(list(combinations(range(size), count)))
    # One row from each stretch of x, or a wide random choice when that is too regular.
    rng, table = np.random.default_rng(SEED), problem.table
    order = np.lexsort([table.values, table.x if table.x is not None else problem.measured])
    strata = (np.arange(count) + rng.random((most, count))) / count
    strata[::2] = rng.random(strata[::2].shape)
    return np.asarray(order[(strata * len(order)).astype(np.intp)])


def through_subsets(problem: Problem, point: Points, most: int) -> Floats:
    """Curves through each of the `subsets`, for the model linearised at `point`."""
    theta, spread, rows = point.theta[0], point.spread()[0], subsets(problem, most)
    residuals, jacobian = linearised(problem, theta)
    lever = (jacobian.T @ spread)[rows]
    moves = np.linalg.pinv(np.nan_to_num(lever), rcond=1e-9) @ residuals[rows][:, :, None]
    return np.asarray(theta - moves[:, :, 0] @ spread.T)


def _reliefs(likelihood: Likelihood, point: Points, residuals: Floats, jacobian: Floats) -> Floats:
    """About the most that χ² could fall if a part were set free."""
    covariance, precision = likelihood.problem.covariance, likelihood.precision(point.strain)
    with np.errstate(all="ignore"):
        vectors = np.vstack([residuals, point.spread()[0].T @ jacobian])
        projected = covariance.project(precision.solve(vectors[None])[0]) ** 2
        single = projected[:1] / np.maximum(precision.effect_diagonal() - projected[1:].sum(0), 1e-30)
        relief = covariance.by_part(np.nan_to_num(np.clip(single, 0, point.q[0])))[0]
    return np.asarray(np.where(covariance.rank > 1, point.q[0] / 2, relief))


def strain_toggles(likelihood: Likelihood, point: Points, most: int) -> tuple[Floats, Indices]:
    """Strains in which one part takes the blame for its block, or gives it up, and the blocks concerned."""
    covariance, strain = likelihood.problem.covariance, point.strain[0]
    residuals, jacobian = linearised(likelihood.problem, point.theta[0])
    blocks = covariance.blocks[covariance.part_rows]
    misfit = np.bincount(covariance.blocks, residuals**2)[blocks]
    share = covariance.by_part(covariance.project(np.ones((1, len(covariance)))) ** 2)[0]
    released = 10 * (1 + misfit) / np.clip(share, 1e-4, 1)
    # Blame moves most readily to a part that is already strained, or whose block fits badly.
    relief = _reliefs(likelihood, point, residuals, jacobian)
    # A strained part can hand over to one on its own row, to a shared one, or to any if it is itself shared.
    strained, shared = strain > 0.5, covariance.shared_parts
    contested = np.isin(covariance.part_rows, covariance.part_rows[strained]) | np.isin(
        blocks, blocks[strained & shared]
    )
    contested |= (shared | (np.bincount(blocks)[blocks] <= FEW_PARTS)) & np.isin(blocks, blocks[strained])
    ranked = np.argsort(-(np.log1p(misfit) * contested + np.log1p(relief + strain)), kind="stable")
    # Stretching a part until its term turns concave costs (M + ν) ln 2, which must be able to pay.
    ranked = ranked[(contested | (relief > 0.3 * (covariance.rank + covariance.nu)))[ranked]]
    trials, touched = [], []
    for part in ranked.tolist():
        rivals = (blocks == blocks[part]) & (strain > 0.5)
        variants = [strain.copy()] + ([np.where(rivals, 0.0, strain)] if rivals.any() else [])
        for trial in variants:
            trial[part] = released[part]
        if rivals[part]:
            variants[0][part] = 0
        trials += variants
        touched += [blocks[part]] * len(variants)
        if len(trials) >= most:
            break
    # Sometimes only several parts together can explain a block's misfit.
    worst = blocks[misfit.argmax()]
    members = np.flatnonzero((blocks == worst) & (shared | ((blocks == worst).sum() <= FEW_PARTS)))
    if len(members) > 1 and point.q[0] > 1.2 * (covariance.rank + covariance.nu)[members].min():
        chances = np.random.default_rng(SEED).random(
            (min(most // 4, 4 * 2 ** min(len(members), 3)), len(members))
        )
        for chosen in np.unique(
            chances < np.linspace(1, min(0.3, 2 / len(members)), len(chances))[:, None], axis=0
        ):
            trials.append(strain.copy())
            trials[-1][members] = np.where(chosen, np.minimum(1e3 * released[members], 1e12), 0)
            touched.append(worst)
    return np.reshape(trials, (-1, len(strain))), np.array(touched)
