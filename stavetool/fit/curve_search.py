"""The search for the minima of a nonlinear model."""

import numpy as np

from stavetool.fit import curve_starts, starts
from stavetool.fit.equivalents import without_equivalents
from stavetool.fit.minima import BATCH_BUDGET, TIE, affordable, distinct
from stavetool.fit.minimiser import descend, with_best_linear
from stavetool.fit.validity import first_sound, running_away
from stavetool.likelihood.distributions import chi2_log_tail
from stavetool.likelihood.objective import Likelihood
from stavetool.likelihood.points import Points, norms
from stavetool.model.model import BEARABLE_ROUNDOFF, Model
from stavetool.table import Floats

# Starts drawn, the decades that they span, starts followed, and their catch_up.
ROUNDS = ((48, 1.0, 4, 0), (300, 1.5, 16, 6), (1500, 2.0, 40, 40), *[(3000, 2.5, 60, 100)] * 6)
SHALLOW = 40.0  # in q
FEW_PARAMETERS = 5
BAD_LOG_P = -7.0
GROSS_MISFIT = 3.0  # χ²/dof: less is the everyday tension among many formulas, and no sign of a wrong minimum
SIGN_STEPS = 10  # a head start for the other signs, which begin far behind


def _scored(likelihood: Likelihood, theta: Floats) -> tuple[Floats, Floats]:
    """The starts with their linear parameters fitted, and a score by which to rank them."""
    model = likelihood.model
    # Among many formulas, most parameters are measured too directly for a fit of some to change the ranking.
    many = model.predictor.positions is None and model.count > FEW_PARAMETERS
    if not many and (
        model.linear_parameters.any() or likelihood.parts or model.covariance.panels or model.relations
    ):
        tried = with_best_linear(likelihood, theta)
        return tried.theta, tried.q
    with np.errstate(all="ignore"):
        return theta, (model.distance_values(np.clip(theta, model.lower, model.upper)) ** 2).sum(1)


def _looks_local(likelihood: Likelihood, found: Points) -> bool:
    """Whether the residuals look like those of a wrong minimum, and not merely of discrepant data."""
    model, table = likelihood.model, likelihood.model.table
    if model.predictor.positions is None:
        return False
    rows = np.arange(len(table))[model.predictor.curve_rows][
        np.argsort(model.predictor.positions, kind="stable")
    ]
    residuals, values = starts.linearised(likelihood, found)[0][rows], table.values[rows]
    misfit = float(residuals @ residuals)
    if misfit < 1e-3:
        return False
    in_runs = residuals[1:] @ residuals[:-1] * len(rows) ** 0.5 > 2 * misfit
    # A few outliers spoil even the right minimum.
    bulk = np.sort(np.abs(residuals))[: len(rows) - (len(rows) + 10) // 20]
    little_explained = 3 * norms(bulk) > norms((values - np.median(values)) / model.errors[rows])
    bad = chi2_log_tail(float(bulk @ bulk), max(model.dof, 1)) < -5
    return bool(in_runs or (bad and (little_explained or model.dof < 15)))


def _is_new(likelihood: Likelihood, sweep: Floats, seen: set[bytes]) -> bool:
    """A long sweep of a lone wave is its periodogram, whatever phase and amplitude it sets out from."""
    model = likelihood.model
    if (
        affordable(likelihood, len(sweep)) == len(sweep)
        or len(model.predictor.phases(sweep[:1, : model.count])) != 1
    ):
        return True
    shaping = ~model.linear_parameters & (curve_starts.half_turns(model, sweep[:1])[0] == 0)
    key, count = sweep[:, shaping].astype(np.float32).tobytes(), len(seen)
    seen.add(key)
    return len(seen) > count


def _swept(likelihood: Likelihood, bases: list[Floats], seen: set[bytes]) -> Floats:
    """The best start of each sweep through these points."""
    most = int(max(10 * BATCH_BUDGET / likelihood.cost, 16))
    sweeps = [sweep for base in bases for sweep in curve_starts.sweeps(likelihood.model, base, most)]
    if not (sweeps := [sweep for sweep in sweeps if _is_new(likelihood, sweep, seen)]):
        return np.array(bases)
    theta, score = _scored(likelihood, np.vstack(sweeps))
    parts = np.split(np.arange(len(theta)), np.cumsum([len(sweep) for sweep in sweeps[:-1]]))
    best = np.array([part[np.argsort(score[part])[0]] for part in parts])
    # A sweep that only returns to its base scores best, so waves need more places for their aliases.
    places = 64 if curve_starts.frequencies(likelihood.model, bases[0]) else 16
    best = best[np.argsort(score[best])[: affordable(likelihood, places)]]
    # A head start, since the race gives up on a walker that is far behind a finished one.
    return descend(likelihood, theta[best], iterations=5).theta


def _demote_runaways(model: Model, points: Points) -> None:
    """A walker that has stalled far out is no minimum, and must not win by its rounding errors."""
    points.converged &= ~running_away(model, points).any(1)
    if len(stalled := np.flatnonzero(~points.converged & np.isfinite(points.q))):
        with np.errstate(all="ignore"):
            noise = np.fmin(model.roundoff(points.theta[stalled]), 1) * BEARABLE_ROUNDOFF
        points.q[stalled] += 2 * TIE + 10 * noise * np.sqrt(np.abs(points.q[stalled]))


def _bad(q: float, dof: int, misfit: float) -> bool:
    return q > misfit * dof and chi2_log_tail(q, max(dof, 1)) < BAD_LOG_P


def race_starts(likelihood: Likelihood, start: Floats) -> Points:
    """Race the user's start against scattered ones, with more of them while the fit is bad or improving."""
    model, found, first, idle = likelihood.model, None, None, 0
    seen: set[bytes] = set()
    # Formulas have no curve to betray a wrong minimum, so a small set of them is always searched well.
    formulas = model.predictor.positions is None
    doubtful = bool(curve_starts.frequencies(model, start))
    doubtful |= formulas and (
        model.count <= FEW_PARAMETERS or bool(curve_starts.half_turns(model, start[None]).any())
    )
    for count, decades, keep, catch_up in ROUNDS:
        drawn = int(np.clip(20 * BATCH_BUDGET / likelihood.cost, 16, count)) + idle
        leader = start if found is None else found.theta[0]
        theta, score = _scored(
            likelihood, np.vstack([leader, curve_starts.scattered(model, leader, drawn, decades)])
        )
        # The best scores crowd around one minimum, so half of the places go to also-rans.
        ranked, half = 1 + np.argsort(score[1:]), affordable(likelihood, keep) // 2
        chosen = np.concatenate([[0], ranked[:half], ranked[half + starts.spaced(drawn // 4, half)]])
        entrants = [leader[None], theta[chosen]]
        if found is not None and (doubtful or first != 0):
            bases = [start, curve_starts.revived(model, found[:1]), *found.theta[:3]]
            entrants.append(_swept(likelihood, bases, seen))
        if found is not None and formulas:
            signs = np.vstack([curve_starts.other_signs(model, base) for base in (start, leader)])
            tried = descend(likelihood, signs, iterations=SIGN_STEPS)
            entrants.append(tried.theta[np.argsort(tried.q)[: affordable(likelihood, keep)]])
        rivals = descend(likelihood, np.vstack(entrants), tolerance=1e-10, iterations=200, catch_up=catch_up)
        _demote_runaways(model, rivals)
        # At first the mark is where the user's start was heading.
        before = (rivals.q - (rivals.residual**2).sum(1))[:2].min() - 1 if found is None else found.q[0]
        rivals = rivals[rivals.converged | (rivals.q <= rivals.q.min())]
        rivals = rivals if found is None else Points.join(found[found.converged], rivals)
        found = without_equivalents(model, distinct(rivals, 100), start)[:24]
        # Where starts drawn at random fit almost as well, the data say little, and that is easily missed.
        doubtful |= bool((score < found.q[0] + SHALLOW).mean() > 0.1 and not formulas)
        doubtful |= bool((curve_starts.loose(found[:1]) & ~model.linear_parameters).any())
        idle = 0 if found.q[0] < before - 0.1 else idle + 1
        if (first := first_sound(model, found)) is None or (first and idle < 3):
            continue
        # With many parameters, a start vouches only for a minimum that lies near it.
        many = model.count > FEW_PARAMETERS and not formulas
        near = (np.abs(found.theta[0] - model.start) < 0.4 * np.abs(model.start)) | model.linear_parameters
        patience = 1 if count == ROUNDS[0][0] and (near.all() or not many) else 4 if many else 2
        if _looks_local(likelihood, found):
            patience = min(max(len(model.names), 2), 5)
            doubtful = True
        elif doubtful or _bad(found.q[0], model.dof, GROSS_MISFIT * formulas):
            patience = max(patience, 2)
        if idle >= patience:
            break
    assert found is not None
    return found
