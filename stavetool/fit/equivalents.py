"""Parameter values that give the same predictions, and which of them to report.

One is chosen, unless they differ in a parameter with two bounds: the user has then said what counts.
"""

from itertools import combinations, product

import numpy as np

from stavetool.fit.curve_starts import frequencies, half_turns
from stavetool.fit.minimiser import with_best_linear
from stavetool.likelihood.objective import Likelihood
from stavetool.likelihood.points import Points, norms
from stavetool.model.model import Model
from stavetool.table import Flags, Floats

SAME_MINIMUM, SAME_FORMULA = 1e-2, 1e-6  # in errors: between two fits, and between two ways to write one
# How much a difference from the start counts: a frequency most. Linear parameters and phases break ties.
FREQUENCY_WEIGHT, LINEAR_WEIGHT, PHASE_WEIGHT = 100, 1e-3, 1e-5
MOST_FLIPS, MOST_SIGNS, MOST_PHASES, MOST_TURNS, MOST_SOLUTIONS = 3, 10, 4, 16, 64


def _distances(model: Model, theta: Floats, start: Floats) -> Floats:
    """From the start, in ratios."""
    start, weight = start.copy(), np.where(model.linear_parameters, LINEAR_WEIGHT, 1)
    for index, grid in frequencies(model, theta[0]).items():
        weight = np.where(half_turns(model, theta[:1])[0] > 0, PHASE_WEIGHT, weight)
        weight[index] = FREQUENCY_WEIGHT
        if model.table.free_parameters[index].start is None:  # of a wave's aliases, the slowest
            start[index] = grid[0]
    size = np.where(start == 0, 1, np.abs(start))
    return np.asarray(np.abs(np.arcsinh(100 * theta / size) - np.arcsinh(100 * start / size)) @ weight)


def _curves(model: Model, theta: Floats) -> Floats:
    """The distances, and how far each relation is from holding, in shares of its terms."""
    if model.relations is None:
        return model.distance_values(theta)
    violations, normals = model.violations(theta)
    return np.hstack([model.distance_values(theta), violations / (norms(normals * theta[:, None]) + 1e-300)])


def _same_curve(model: Model, curves: Floats, curve: Floats, within: float) -> Flags:
    return np.asarray(np.abs(curves - curve).max(1) < within + 10 * model.rounding)


def _choice(model: Model, theta: Floats, same: Flags, start: Floats, spread: Floats) -> list[int]:
    """For each point the nearest to the start of those that are the `same`, and of its own solution."""
    distances, boxed = _distances(model, theta, start), theta[:, model.boxed]
    slack = np.minimum(0.1 * norms(spread)[model.boxed], 1e-3 * (model.upper - model.lower)[model.boxed])
    alike = same & (np.abs(boxed[:, None] - boxed) <= slack).all(2)
    leaders = (np.where(each, distances, np.inf).argmin(1) for each in (same, alike))
    return list(dict.fromkeys(np.column_stack(list(leaders)).ravel().tolist()))


def without_equivalents(model: Model, found: Points, start: Floats) -> Points:
    """Of minima that give the same curve, as when two terms swap, the one nearest the start."""
    if len(found) == 1:
        return found
    with np.errstate(all="ignore"):
        curves = _curves(model, found.theta)
        same = np.array([_same_curve(model, curves, curve, SAME_MINIMUM) for curve in curves])
        same &= found.converged & (np.abs(found.q - found.q[:, None]) < 1e-3 + 100 * model.rounding)
        same |= np.eye(len(found), dtype=bool)
        return found[np.array(_choice(model, found.theta, same, start, found[:1].spread()[0]))]


def _sign_changes(model: Model, theta: Floats, suspects: Flags) -> Floats:
    chosen = np.flatnonzero(suspects[: model.count])[:MOST_SIGNS].tolist()
    flips = [each for count in range(MOST_FLIPS + 1) for each in combinations(chosen, count)]
    forms = np.tile(theta, (len(flips), 1))
    for form, flipped in zip(forms, flips, strict=True):
        form[list(flipped)] *= -1
    return forms


def _rewritten(likelihood: Likelihood, theta: Floats, start: Floats) -> Floats:
    """The point with some signs changed, and each phase within a turn of its start or in its bounds."""
    model, half = likelihood.model, half_turns(likelihood.model, theta[None])[0]
    suspects = (theta * start < 0) | (half > 0) | half.any() & (model.count < MOST_SIGNS - 1)
    forms = _sign_changes(
        model, theta, suspects | model.boxed & (-theta >= model.lower) & (-theta <= model.upper)
    )
    if likelihood.separable and (turned := (theta * start < 0) & ~model.linear_parameters).any():
        # With the other sign of an exponent, the linear parameters may have to trade places.
        forms = np.vstack(
            [forms, with_best_linear(likelihood, _sign_changes(model, theta, turned)[1:]).theta]
        )
    phases = np.flatnonzero(half)[:MOST_PHASES].tolist()
    for index in phases:
        forms = np.vstack([forms, forms + half * (np.arange(len(theta)) == index)])
    lowest = np.where(model.boxed, model.lower, np.clip(start - half, model.lower, model.upper - 2 * half))
    forms = np.where(half > 0, lowest + (forms - lowest) % np.where(half > 0, 2 * half, 1), forms)
    reach = np.where(model.boxed & (half > 0), np.ceil((model.upper - model.lower) / (2 * half)), 1)
    turns = np.zeros((int(np.minimum(reach[phases], MOST_TURNS).prod()), len(theta)))
    turns[:, phases] = list(product(*(range(int(min(reach[index], MOST_TURNS))) for index in phases)))
    return np.asarray((forms + 2 * half * turns[:MOST_SOLUTIONS, None]).reshape(-1, len(theta)))


def canonical_forms(likelihood: Likelihood, found: Points, start: Floats) -> Points:
    """Each minimum with its start's signs and a small phase, and its copies within the bounds."""
    model, theta, origins = likelihood.model, [], []
    with np.errstate(all="ignore"):
        for index, point in enumerate(found.theta):
            forms = np.vstack([point, _rewritten(likelihood, point, start)])
            forms = forms[((forms >= model.lower) & (forms <= model.upper)).all(1)]
            if (forms == point).all():
                forms = forms[:1]
            else:
                curves = _curves(model, forms)
                valid = _same_curve(model, curves, curves[0], SAME_FORMULA)
                valid[0] = not valid[1:].any()
                forms = forms[valid]
                same, spread = np.ones((len(forms),) * 2, dtype=bool), found[index : index + 1].spread()[0]
                forms = forms[_choice(model, forms, same, start, spread)[:MOST_SOLUTIONS]]
            theta.append(forms)
            origins += [index] * len(forms)
        if not np.array_equal(np.vstack(theta), found.theta):
            old, found = (
                found[np.array(origins)],
                likelihood.evaluate(np.vstack(theta), found.inflation[origins])[0],
            )
            found.q, found.converged = old.q, old.converged
    return without_equivalents(model, found, start)
