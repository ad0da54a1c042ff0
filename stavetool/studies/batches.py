"""Methods on many pseudo-experiments at once. What a batch cannot vouch for is left to the method itself."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from stavetool.combiners import pdg_procedure
from stavetool.combiners.profiled import profile_of
from stavetool.errors import StaveError
from stavetool.fit.intervals import constant, intervals
from stavetool.fit.linearisation import Linearisation
from stavetool.fit.many_fits import DataSets, ManyFits, local_minima
from stavetool.fit.search import ROW_STARTS, search
from stavetool.likelihood.distributions import chi2_log_tail
from stavetool.likelihood.objective import Likelihood
from stavetool.likelihood.points import norms
from stavetool.mixture.ladder import penalties
from stavetool.model.model import Model
from stavetool.model.nodes import constant_as_quantity, linked_parts, nodes
from stavetool.options import Options
from stavetool.studies.pseudo_data import PseudoData, Sample
from stavetool.studies.shared_toys import LARGEST_R, shared_calibration
from stavetool.studies.single_population import largest_gain
from stavetool.table import Flags, Floats

SCATTER = 5.0  # in sigmas: how far from the truth a pseudo-experiment's fit may land
MOST_DISTORTION = 3.0  # an end that far out may be so many times nearer or farther than a Gaussian's
SAME_MINIMUM = 0.05  # in errors
# From this ν on (r up to 0.35), a stretch costs too much for a second minimum to hide behind a convex first.
LEAST_MILD_NU = 4.0
MOST_BOUNDED = 200  # measurements: the bound on a mixture's gain holds a grid in memory for each
RIVAL = 2.0  # times the threshold, and as much again: a minimum below that may add a piece


@dataclass(frozen=True)
class Outcomes:
    """One method's results, in the table's units. Only those of the `settled` experiments count."""

    values: Floats  # (experiment, quantity)
    ends: Floats  # (experiment, quantity, 2)
    p_values: Floats  # NaN without degrees of freedom
    settled: Flags


def _same_errors(data: PseudoData) -> bool:
    """Whether an experiment's covariance is the model's with each part scaled, as a trial one shows."""
    if any(source.relative.any() for source in data.table.sources):
        return False
    rng, model = np.random.default_rng(0), data.model
    sample = data.sample(rng, 1)
    sample = replace(sample, variances=rng.uniform(0.5, 2, sample.variances.shape) ** data.uncertain)
    try:
        other = Model(data.table_of(sample, 0), model.asymmetric)
    except StaveError:
        return False
    if other.rows != model.rows:
        return False
    units, probe = np.ones(model.rows), rng.standard_normal((1, 1, model.rows))
    units[: len(model.errors)] = model.errors / other.errors
    controls = zip(model.table.free_parameters, other.table.free_parameters, strict=True)
    ratios = [p.constraint.error / q.constraint.error for p, q in controls if p.constraint and q.constraint]
    units[len(model.errors) :][: len(ratios)] = ratios
    wanted = other.covariance.quoted.solve(probe * units) * units
    found = model.covariance.inverse(sample.variances).solve(probe)
    return bool(np.abs(found - wanted).max() < 1e-8 * np.abs(wanted).max())


def _one_valley(data: PseudoData, rise: float) -> bool:
    """Whether, for data without noise, all that fits within `rise` is one valley that is nearly Gaussian."""
    if not data.model.curved and data.model.reported.linear:
        return True
    try:
        fit = search(Likelihood(data.model))
        pieces = intervals(profile_of(fit), constant(rise))
    except StaveError:
        return False
    if any(len(each) > 1 for each in pieces) or (fit.minima.q[1:] < fit.q + 2 * rise).any():
        return False
    ends, quantities = np.array(pieces)[:, 0].T, fit.model.reported
    gaussian = norms(Linearisation(fit.likelihood, fit.best).reported) * math.sqrt(rise)
    reach = np.abs(ends - quantities.values(fit.best.theta))
    far_enough = (reach >= gaussian / MOST_DISTORTION) | (ends == [quantities.lower, quantities.upper])
    return bool(((reach <= gaussian * MOST_DISTORTION) & far_enough)[:, data.estimated].all())


def _is_mean(model: Model) -> bool:
    return model.table.is_average and len(model.table.parameters) == 1


def batched_methods(data: PseudoData, options: Options) -> set[str]:
    """The methods that `Batch` can take on these data."""
    model, table, covariance = data.model, data.table, data.model.covariance
    reach = SCATTER + options.sigmas * max(options.tolerance, 1) + norms(data.shifts)
    if not (model.gaussian and _same_errors(data) and _one_valley(data, float(reach) ** 2)):
        return set()
    (own, rows, _), *others = linked_parts(table)
    one_curve = "" in nodes(table) and not others and (len(own), len(rows)) == (model.count, len(table))
    plain_mean = _is_mean(model) and model.rows == len(table) and not covariance.panels
    shares_toys = options.interval == "toys" and bool((covariance.nu >= 0.5 / LARGEST_R**2).all())
    # How many of a dense matrix's effects count as measured depends on the errors that are quoted.
    same_parts = not data.uncertain or bool((covariance.measured == covariance.rank).all())
    same_parts &= model.uncertain is model
    able = {
        "chi2": True,
        "pdg": _is_mean(model) or (one_curve and constant_as_quantity(table) is table),
        "gvm": not len(covariance.nu) or (same_parts and (options.interval == "asymptotic" or shares_toys)),
        "gmm": plain_mean and len(table) <= MOST_BOUNDED and not options.components,
    }
    return {method for method, can in able.items() if can}


def _p_values(statistics: Floats, dof: int) -> Floats:
    return np.exp([chi2_log_tail(each, dof) if dof > 0 else math.nan for each in statistics.tolist()])


class Batch:
    def __init__(self, data: PseudoData, sample: Sample, options: Options) -> None:
        self.data, self.sample, self.options, self.model = data, sample, options, data.model

    def outcomes(self, method: str) -> Outcomes:
        methods: dict[str, Callable[[], Outcomes]] = {
            "chi2": self._chi2,
            "pdg": self._pdg,
            "gvm": self._gvm,
            "gmm": self._gmm,
        }
        with np.errstate(all="ignore"):
            return methods[method]()

    def _fits(self, uncertain: bool) -> ManyFits:
        variances = self.sample.variances if self.data.uncertain else None
        sets = DataSets(Likelihood(self.model, uncertain), self.sample.misses, variances)
        return ManyFits(sets, self.data.theta, self.data.estimated)

    def _outward(self, fits: ManyFits, ends: Floats, statistics: Floats, settled: Flags) -> Outcomes:
        origin, unit = self.model.reported.origin[fits.indices], self.model.reported.unit[fits.indices]
        p_values = _p_values(statistics, self.model.dof)
        return Outcomes(origin + unit * fits.values, (origin + unit * ends.mT).mT, p_values, settled)

    @cached_property
    def _least_squares(self) -> ManyFits:
        return self._fits(False)

    def _cut_at(self, sigmas: float) -> Outcomes:
        fits = self._least_squares
        found = fits.intervals(sigmas**2)
        return self._outward(fits, found.ends, fits.best.q, found.found)

    @cached_property
    def _gaussian(self) -> Outcomes:
        return self._cut_at(self.options.sigmas)

    def _chi2(self) -> Outcomes:
        tolerance = self.options.tolerance
        return self._gaussian if tolerance == 1 else self._cut_at(self.options.sigmas * tolerance)

    @cached_property
    def _quoted(self) -> Floats:
        """Each row's whole variance, as each experiment quotes it."""
        covariance, variances = self.model.covariance, self.sample.variances
        total = covariance.uncorrelated(variances)
        padded = np.column_stack([variances, np.ones(len(variances))])
        for panel in covariance.panels:
            total[:, panel.rows] += np.vecdot(panel.columns**2, padded[:, panel.parts][:, :, None])
        return total

    def _pdg(self) -> Outcomes:
        fits, plain = self._least_squares, self._gaussian
        chi2, dof = fits.best.q, np.full(len(self.sample), self.model.dof)
        if _is_mean(self.model):
            residuals, levers = fits.linearised
            kept = pdg_procedure.precise_inputs(levers[:, 0] ** 2 / self._quoted)
            precision = self.model.covariance.inverse(
                self.sample.variances, np.where(kept, 0, pdg_procedure.LEFT_OUT)
            )
            chi2, dof = np.vecdot(residuals, precision.solve(residuals[:, None])[:, 0]), kept.sum(1) - 1
        factors = np.array(list(map(pdg_procedure.scale_factor, chi2.tolist(), dof.tolist())))
        centres = plain.values[:, :, None]
        ends, quantities = centres + factors[:, None, None] * (plain.ends - centres), self.model.reported
        # An interval that meets a bound is not simply stretched.
        lower, upper = quantities.outward(np.array([quantities.lower, quantities.upper]))[:, fits.indices]
        margin = SAME_MINIMUM * self.data.errors
        inside = ((ends[:, :, 0] > lower + margin) & (ends[:, :, 1] < upper - margin)).all(1)
        return replace(plain, ends=ends, settled=plain.settled & inside)

    def _gmm(self) -> Outcomes:
        """Where no mixture can gain what the criterion asks of a second component, it is χ²'s result."""
        table = self.data.table
        cost = 2 * max(penalties(self.options, len(table)).values())  # of its mean and its weight
        values, weights = self.sample.misses * self.model.errors, 1 / (self._quoted * self.model.errors**2)
        single = self._gaussian.settled & (largest_gain(values, weights, cost) < cost)
        if any(table.groups):  # a group that stays together is like one measurement
            names = [group or row for row, group in enumerate(table.groups)]
            members = np.array([[name == each for each in dict.fromkeys(names)] for name in names], float)
            means = (values * weights) @ members / (weights @ members)
            single &= largest_gain(means, weights @ members, cost) < cost
        return replace(self._gaussian, settled=single)

    def _gvm(self) -> Outcomes:
        if not len(self.model.covariance.nu):
            return self._gaussian
        fits = self._fits(True)
        best, parts = fits.best, fits.data.plain.parts
        assert parts is not None
        rises, statistics, settled = (
            np.full(fits.values.shape, self.options.sigmas**2),
            best.q,
            best.converged,
        )
        if self.options.interval == "toys":
            rises, statistics, settled = shared_calibration(self.data, self.sample, fits, self.options)
        found, rise = fits.intervals(rises), rises.max(1)
        # A part's term is convex up to an inflation of 1, which costs more than these fits can spend.
        convex = best.q + rise < parts.weight.min() * math.log(2)
        if self.model.size == 1 and parts.exact and self.model.rows <= ROW_STARTS:
            single = convex | _without_rivals(fits, ~convex, RIVAL * (rise + 1))
        else:
            mild = bool((parts.covariance.nu >= LEAST_MILD_NU).all())
            single = convex | (mild & (np.maximum(best.inflation.max(1), found.inflation) < 1))
        return self._outward(fits, found.ends, statistics, settled & found.found & single)


def _without_rivals(fits: ManyFits, doubtful: Flags, margin: Floats) -> Flags:
    """For one parameter: whether a start through each row leads back, or at least `margin` higher."""
    (residuals, levers), best, alone = fits.linearised, fits.best, np.ones(len(doubtful), dtype=bool)
    sets, rows = np.nonzero(doubtful[:, None] & (levers[:, 0] != 0))
    if len(sets):
        moves = fits.spread[sets, 0] * (residuals / levers[:, 0])[sets, rows, None]
        found = local_minima(fits.data, sets, best.theta[sets] - moves)
        apart = np.abs(found.theta - best.theta[sets])[:, 0] > SAME_MINIMUM * fits.spread[sets, 0, 0]
        alone[sets[apart & (found.q < (best.q + margin)[sets])]] = False
    return alone
