"""Where the posterior's mass lies: its modes, their copies, and the proof that it has ends."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from stavetool.errors import Diagnostic, FitError, InputError
from stavetool.fit.curve_starts import half_turns
from stavetool.fit.intervals import extents
from stavetool.fit.profile import Profile
from stavetool.fit.search import Fit, search
from stavetool.fit.self_consistency import self_consistent
from stavetool.likelihood.objective import Likelihood
from stavetool.likelihood.points import Points, norms
from stavetool.model.model import Model
from stavetool.posterior.priors import Priors
from stavetool.table import Flags, Floats, Prior

PLATEAU = 25.0  # a likelihood that levels off within this rise lets chains drift away for ever
RELEVANT = 40.0  # in q: a mode that is higher holds no mass
SAME_HEIGHT = 1e-2  # in q, between equal solutions
SAME_FIT = 1e-6  # in errors, between two ways to write one curve
REACH = 4.0  # in errors: how far beyond a bound a mode's copy still matters
MOST_COPIES = 128
WHOLE = 1e-2  # in turns: bounds are typed as 6.28


@dataclass(frozen=True)
class Modes:
    """`guide` is the likelihood with the priors' bounds and rough pull, and `points` are its minima."""

    priors: Priors
    guide: Likelihood
    points: Points
    turns: Floats  # for each entry of θ, its period if it is a phase, or else 0
    mirrored: tuple[str, ...] = ()  # the parameters that are kept to one sign
    freed: dict[int, tuple[float, float]] = field(default_factory=dict)  # phases, and the bounds they had

    @property
    def turns_allowed(self) -> Floats:
        """How many turns of each phase its bounds hold."""
        model = self.guide.model
        return np.asarray((model.upper - model.lower) / np.where(self.turns > 0, self.turns, np.nan))

    @property
    def unlimited(self) -> Flags:
        """The parameters with neither a bound nor a prior."""
        model = self.guide.model
        free: Flags = np.isinf(model.lower) & np.isinf(model.upper) & (np.arange(model.size) < model.count)
        free[self.priors.proper] = False
        return free

    @property
    def solutions(self) -> Floats:
        """θ of the best fit and of any that fit as well, which only a nonlinear model has by design."""
        equal = self.points.q < self.points.q[0] + SAME_HEIGHT
        return self.points.theta[equal] if self.guide.model.curved else self.points.theta[:1]

    def with_copies(self) -> Points:
        """The modes, and their copies whole turns away whose flanks reach over a phase's bounds."""
        model, points = self.guide.model, self.points
        for index in np.flatnonzero((self.turns > 0) & model.boxed).tolist():
            steps = np.outer(np.arange(1, REACH + 1), [-1, 1]).ravel()
            copies = Points.join(*[points] * len(steps))
            copies.theta[:, index] += steps.repeat(len(points)) * self.turns[index]
            values, errors = copies.theta[:, index], norms(copies.spread()[:, index])
            beyond = np.maximum(model.lower[index] - values, values - model.upper[index])
            near = (beyond > 0) & ((beyond / errors) ** 2 + copies.q - points.q[0] < REACH**2)
            near &= errors < self.turns[index]  # or the mode's own proposals reach everywhere
            points = Points.join(points, copies[near])[:MOST_COPIES]
        return points

    def widths(self) -> Floats:
        """The range beyond which each entry of θ is all but ruled out. It must have one, or be a phase."""
        model = self.guide.model
        widths: Floats = model.upper - model.lower
        if not model.curved:
            return widths
        ends = extents(Profile(self.guide, self.points, model.reported), PLATEAU)
        periodic = self.unlimited & (self.turns > 0)
        for index, parameter in enumerate(self.priors.parameters):
            if index not in self.priors.proper and not periodic[index] and np.isinf(ends[index]).any():
                message = (
                    f"the posterior is improper: the likelihood levels off as {parameter.name} goes to "
                    f"{'-' * math.isinf(ends[index, 0])}infinity, and its prior is flat; "
                    "give it bounds or a prior"
                )
                raise InputError(Diagnostic(message, parameter.place or model.table.place))
        widths[: model.count] = ends[:, 1] - ends[:, 0]
        return np.where(widths > 0, widths, np.inf)  # a relation may fix a parameter


def _same_fit(model: Model, theta: Floats, others: Floats) -> Flags:
    """Which of `others` give the predictions of θ, and meet the relations too."""
    points = np.vstack([theta, others])
    with np.errstate(all="ignore"):
        distances, (violations, normals) = model.distance_values(points), model.violations(points)
        met = np.abs(violations[1:]) <= SAME_FIT * norms(normals[0] * theta)
        same = np.abs(distances[1:] - distances[0]) < SAME_FIT + 10 * model.rounding
    return np.asarray(same.all(1) & met.all(1))


def _turns(model: Model, theta: Floats) -> Floats:
    """The argument of a wave is only a phase if nothing else tells its turns apart."""
    turns, half = np.zeros(model.size), half_turns(model, theta[None])[0]
    for multiple in (8, 6, 4, 2) if half.any() else ():  # for a phase that is in an overtone too
        turns = np.where(_same_fit(model, theta, theta + np.diag(multiple * half)), multiple * half, turns)
    return turns


def _search(
    model: Model, home: Floats | None, known: Fit | None = None, pull_all: bool = False
) -> tuple[Modes, Floats]:
    priors = Priors(model.uncertain, pull_all)
    try:
        guide = Likelihood(priors.guide, uncertain=True)
        flat = all(parameter.prior.kind == "flat" for parameter in priors.parameters)
        if known and known.model is model and flat and not guide.parts:
            points = known.minima
        else:
            points = search(guide, home=None if home is None else model.inward(home)).minima
    except (InputError, FitError) as error:
        if priors.proper and not pull_all:
            return _search(model, home, pull_all=True)
        if isinstance(error, FitError):
            raise
        problems = (
            replace(p, message=f"the posterior is improper: {p.message}, or give a prior")
            for p in error.diagnostics
        )
        raise InputError(*problems) from None
    best = points.theta[0]
    modes = Modes(priors, guide, points[points.q < points.q[0] + RELEVANT], _turns(model, best))
    return modes, model.predictions(best)


def _mirrored(modes: Modes) -> Flags:
    """Parameters whose posterior would be two mirror images: a width, or an amplitude with a free phase."""
    model, theta = modes.priors.model, modes.points.theta[0]
    if not model.curved or not (free := modes.unlimited[: model.count]).any():
        return np.zeros(model.count, dtype=bool)
    same, flipped = model.ignores_sign(theta), theta * (1 - 2 * np.eye(model.count, model.size))
    for phase in np.flatnonzero(modes.turns * modes.unlimited).tolist():
        turned = flipped + modes.turns / 2 * (np.arange(model.size) == phase)
        twins = np.flatnonzero(_same_fit(model, theta, turned) & (modes.turns == 0)[: model.count] & free)
        same[twins[~same[twins]][:1]] = True
    return np.asarray(same & free & (theta[: model.count] != 0))


def _redeclared(modes: Modes, home: Floats | None, bounds: dict[int, tuple[float, float]]) -> Modes:
    """The modes with other bounds on some parameters."""
    if not bounds:
        return modes
    model, named = modes.priors.model, {modes.priors.model.names[i]: ends for i, ends in bounds.items()}
    parameters = tuple(
        replace(p, min=named[p.name][0], max=named[p.name][1], prior=Prior()) if p.name in named else p
        for p in model.table.parameters
    )
    model = Model(replace(model.table, parameters=parameters), model.asymmetric, like=model)
    return self_consistent(model, lambda model, _: _search(model, home))


def find_modes(model: Model, home: Floats | None, known: Fit | None) -> Modes:
    """`home` holds the parameters' values from which a nonlinear model's search sets out.

    `known` is the χ² fit, if there is one. Without priors and errors on errors its minima are the modes.
    """
    modes = self_consistent(model, lambda model, _: _search(model, home, known))
    # Bounds of one turn would cut the valley of an undetermined phase into strips. Without them it is whole.
    loose = (np.abs(modes.turns_allowed - 1) < WHOLE) & (norms(modes.points[:1].spread()[0]) > modes.turns)
    loose[modes.priors.sloped] = False
    guide = modes.guide.model
    freed = {i: (float(guide.lower[i]), float(guide.upper[i])) for i in np.flatnonzero(loose).tolist()}
    modes = _redeclared(modes, home, dict.fromkeys(freed, (-math.inf, math.inf)))
    best, mirrored = modes.points.theta[0], np.flatnonzero(_mirrored(modes)).tolist()
    modes = _redeclared(modes, home, {i: (0, math.inf) if best[i] > 0 else (-math.inf, 0) for i in mirrored})
    return replace(modes, mirrored=tuple(model.names[i] for i in mirrored), freed=freed)
