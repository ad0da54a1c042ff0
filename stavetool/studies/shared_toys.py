"""gvm's calibration for many pseudo-experiments, of which those with like variances share their toys."""

from dataclasses import replace

import numpy as np

from stavetool.calibration.thresholds import goodness_toys
from stavetool.calibration.toys import chunk_generator
from stavetool.combiners import Workspace, run
from stavetool.combiners.profiled import Profiled
from stavetool.errors import StaveError
from stavetool.fit.many_fits import ManyFits
from stavetool.likelihood.points import norms
from stavetool.options import Options
from stavetool.studies.pseudo_data import PseudoData, Sample
from stavetool.table import Flags, Floats

LARGEST_R = 0.36  # beyond it, terms in r⁴ tell experiments apart that those in r² take for alike
ALIKE = 0.02  # in the threshold, relative: at most 1% of a width, and next to nothing on average
MOST_POOLED = 8  # experiments whose toys one calibration may spend


def _leading_terms(fits: ManyFits) -> Floats:
    """(experiment, term): what each threshold depends on, to order r².

    With s the share of each part in a quantity's variance, those are 4 Σ r² s and Σ r² s².
    """
    likelihood, covariance = fits.data.likelihood(fits.every), fits.model.covariance
    scales = likelihood.scales(fits.best.inflation)
    assert scales is not None
    along = np.nan_to_num(fits.reported / norms(fits.reported)[:, :, None]) @ fits.linearised[1]
    solved = likelihood.precision(fits.best.inflation).solve(along)
    squares = covariance.by_part(covariance.project(solved.reshape(-1, len(covariance))) ** 2)
    shares = squares.reshape(*along.shape[:2], -1) * scales[:, None]
    return np.hstack([4 * shares @ (0.5 / covariance.nu), shares**2 @ (0.5 / covariance.nu)])


def _rises(profiled: Profiled) -> Floats:
    """Each quantity's threshold, as the mean of those at the ends of its interval."""
    quantities = profiled.quantities
    ends = np.array([(e.value - e.minus, e.value + e.plus) for e in profiled.estimates.values()]).T
    every = np.arange(len(quantities))
    levels: Floats = np.mean(
        [profiled.threshold(every, (end - quantities.origin) / quantities.unit) for end in ends], 0
    )
    return levels


def _equivalents(profiled: Profiled, statistics: Floats, seed: int, count: int) -> Floats:
    """The χ² as improbable as each statistic, from the same toys with and without errors on errors."""
    toys = goodness_toys(profiled.fit.likelihood, profiled.fit.best)
    if not toys.dof:
        return statistics
    draws = toys.draw(chunk_generator(seed, 0), count)
    own, known = (np.append(0, np.sort(each)) for each in (draws.statistic, draws.control))
    return np.asarray(np.interp(statistics, own, known))


def shared_calibration(
    data: PseudoData, sample: Sample, fits: ManyFits, options: Options
) -> tuple[Floats, Floats, Flags]:
    """Each experiment's thresholds and equivalent χ², and whether it has them.

    One experiment of each kind goes through gvm itself, with more toys the more others it stands for.
    """
    rises, equivalents = np.full(fits.values.shape, options.sigmas**2), fits.best.q.copy()
    terms, settled = _leading_terms(fits), np.zeros(len(sample), dtype=bool)
    waiting = np.flatnonzero(fits.best.converged & np.isfinite(terms).all(1))
    while len(waiting):
        first, alike = int(waiting[0]), np.abs(terms[waiting] - terms[waiting[0]]).max(1) < ALIKE
        members, waiting = waiting[alike], waiting[~alike]
        if len(members) == 1:
            continue
        seed, count = int(sample.seeds[first]), (options.toys or 1) * min(len(members), MOST_POOLED)
        work = Workspace(data.table_of(sample, first), replace(options, seed=seed, toys=count))
        try:
            profiled = run(work, "gvm").inference
        except StaveError:
            continue
        assert isinstance(profiled, Profiled)
        rises[members], settled[members] = _rises(profiled)[fits.indices], True
        equivalents[members] = _equivalents(profiled, fits.best.q[members], seed, count)
    return rises, equivalents, settled
