"""The Particle Data Group's average: least squares, with the error scaled up when the inputs disagree."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from stavetool.combiners.profiled import Profiled, fit_chi2
from stavetool.combiners.protocol import Combiner, Inference, estimate_from
from stavetool.errors import FitError
from stavetool.fit.search import least_squares
from stavetool.likelihood.distributions import goodness
from stavetool.model.model import Problem, self_consistent
from stavetool.options import Options
from stavetool.results import Estimate, Result
from stavetool.table import Floats, Table

LEFT_OUT = 1e30  # a variance that takes a row out of a χ²


def _scale_factor(chi2: float, dof: int) -> float:
    return max(1.0, math.sqrt(chi2 / dof)) if dof > 0 else 1.0


def _result(
    estimates: Mapping[str, Estimate], chi2: float, dof: int, scale: float, notes: tuple[str, ...]
) -> Result:
    return Result(estimates, goodness(chi2, dof), {"scale_factor": scale}, notes, remark=f"S = {scale:.2f}")


def _average(problem: Problem, options: Options) -> tuple[Result, Floats]:
    """The PDG's own procedure for one quantity. A control measurement counts as an input."""
    asymmetry, solve = problem.asymmetry, problem.covariance.quoted.solve
    distance, slope = problem.distances(np.zeros((1, 1)))
    line, controls = (
        np.concatenate([distance[None], slope], 1),
        np.vstack([problem.control_offset, problem.control_design]),
    )

    def blue(factors: list[Floats]) -> tuple[float, float, Floats]:
        """The mean, its error and the pulls, with the working errors held."""
        offsets, slopes = np.hstack([asymmetry.stretched(line, factors)[0], controls])
        weights = solve(slopes[None, None])[0, 0]
        mean = float(-(weights @ offsets) / (weights @ slopes))
        return mean, float(weights @ slopes) ** -0.5, offsets + slopes * mean

    moved, chi2 = 0 * distance, math.inf
    for attempt in range(1000):
        mean, error, pulls = blue(asymmetry.factors(moved)[0])
        previous, chi2 = chi2, float(pulls @ solve(pulls[None, None])[0, 0])
        if problem.symmetric or abs(chi2 - previous) < 0.01:
            break
        # Very asymmetric errors can swing for ever, and smaller steps reach the same fixed point.
        moved += (distance + slope[0] * mean - moved) / (1 if attempt < 50 else 10)
    else:
        raise FitError("the PDG's iteration for asymmetric errors did not settle; use -m chi2")

    precisions = np.append(slope[0] / problem.sides.widths(moved)[0], controls[1])
    reach = precisions * 3 * math.sqrt(len(pulls)) * (1 + 1e-12)
    kept = reach * error >= 1
    if kept.sum() < 2:  # shared errors can cancel in the mean, and make it so precise that no input is left
        kept |= reach >= np.linalg.norm(precisions)
    chi2_kept = chi2
    if not kept.all():
        precision = problem.covariance.inverse(extra=np.where(kept, 0, LEFT_OUT))
        chi2_kept = float((pulls * kept) @ precision.solve((pulls * kept)[None, None])[0, 0])
    scale = _scale_factor(chi2_kept, int(kept.sum()) - 1)
    far = 1e30 * slope[0]  # where each working error is that of its side
    minus, plus = (scale * options.sigmas * blue(asymmetry.factors(sign * far)[0])[1] for sign in (-1, 1))
    piece = (mean - minus, mean + plus)
    notes: tuple[str, ...] = ()
    if scale > 1 and not kept.all():
        count = int((~kept).sum())
        notes = (f"S leaves out {count} imprecise input{'s' * (count > 1)}, as the PDG's cutoff prescribes.",)
    result = _result(
        {problem.names[0]: estimate_from(problem, 0, mean, [piece])}, chi2, problem.dof, scale, notes
    )
    fit = Inference.of(problem, options, result)
    if not problem.lower[0] <= piece[0] <= piece[1] <= problem.upper[0]:
        fit = Profiled(*least_squares(problem), options, (scale * options.sigmas) ** 2)
        result = replace(
            result,
            parameters=fit.estimates,
            gof=goodness(fit.minima.q[0], problem.dof),
            notes=(*notes, *fit.notes()),
        )
        mean = float(fit.means[0, 0])
    fit.scale = scale
    return replace(result, inference=fit), problem.predictions(np.array([mean]))


def combine(table: Table, options: Options) -> Result:
    if table.model is None and len(table.parameters) == 1:
        return self_consistent(table, "pdg", lambda problem: _average(problem, options))
    likelihood, minima = fit_chi2(table, "pdg")
    problem, chi2 = likelihood.problem, float(minima.q[0])
    scale = _scale_factor(chi2, problem.dof)
    plain = Profiled(likelihood, minima, options, options.sigmas**2).estimates
    # Only an interval with one piece and no bound can be stretched; otherwise the errors are scaled.
    pieces = None
    if not problem.bounded and all(len(estimate.intervals) == 1 for estimate in plain.values()):
        stretched = zip(minima.theta[0], scale / problem.unit, plain.values(), strict=True)
        pieces = [[(value - factor * e.minus, value + factor * e.plus)] for value, factor, e in stretched]
    fit = Profiled(likelihood, minima, options, (scale * options.sigmas) ** 2, pieces)
    fit.scale = scale
    result = _result(fit.estimates, chi2, problem.dof, scale, fit.notes())
    return replace(result, correlation=fit.correlation, inference=fit)


COMBINER = Combiner(
    "pdg",
    "The Particle Data Group's average, with its scale factor S",
    combine,
    ("Particle Data Group, Review of Particle Physics, Introduction, section 5.2 (Averages and fits)",),
)
