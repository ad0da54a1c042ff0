"""Parameter sets that hand a method's uncertainty on: random replicas, and eigenvector members."""

from dataclasses import replace

import numpy as np

from stavetool.combiners import Inference, Workspace, run
from stavetool.errors import FitError, InputError
from stavetool.options import ONE_SIGMA
from stavetool.results import Result
from stavetool.studies.members import Peak, allowed, peaks_of
from stavetool.table import Floats, Table

DEFAULT_COUNT = 1000
MOST_ENTRIES = 50_000_000  # replicas times parameters
ROUNDS = 20  # of drawing again for replicas that cannot be brought onto the relations


def _inference(result: Result) -> Inference:
    if not isinstance(result.inference, Inference):
        raise InputError(f"this result of {result.method} holds no fit to take parameter sets from")
    return result.inference


def _reported(inference: Inference, theta: Floats) -> Floats:
    quantities, parameters = inference.quantities, inference.model.table.free_parameters
    values = quantities.outward(quantities.values(theta))
    bounds = np.array([(p.min, p.max) for p in parameters]).T  # which the change of units may round across
    values[:, : len(parameters)] = np.clip(values[:, : len(parameters)], *bounds)
    return values


def _from_mixture(inference: Inference, rng: np.random.Generator, count: int) -> Floats:
    which, drawn = (
        rng.choice(len(inference.weights), count, p=inference.weights / inference.weights.sum()),
        [],
    )
    for index, (mean, spread) in enumerate(zip(inference.means, inference.spreads, strict=True)):
        unit = rng.standard_normal((int((which == index).sum()), spread.shape[1]))
        drawn.append(allowed(inference.model, mean + unit @ spread.T, spread))
    return np.vstack(drawn)


def _from_peaks(peaks: list[Peak], rng: np.random.Generator, count: int) -> Floats:
    weights = np.array([peak.weight for peak in peaks])
    counts = zip(peaks, rng.multinomial(count, weights / weights.sum()).tolist(), strict=True)
    return np.vstack(
        [peak.at(rng.standard_normal((n, peak.directions)), spill=True) for peak, n in counts if n]
    )


def replicas(result: Result, count: int = DEFAULT_COUNT, table: Table | None = None) -> Floats:
    """(replica, quantity). `table` is what the result was made from, with the options applied."""
    inference = _inference(result)
    if isinstance(count, bool) or not isinstance(count, int | np.integer) or count < 1:
        raise InputError(f"count: {count!r} is not a number of replicas; give a whole number from 1")
    if count * len(inference.quantities) > MOST_ENTRIES:
        raise InputError(f"count: {MOST_ENTRIES // len(inference.quantities):,} replicas are the most here")
    if inference.options.cl != ONE_SIGMA:  # their widths are the one-sigma errors, whatever is reported
        table = replace(inference.model.table, fitted=None) if table is None else table
        result = run(Workspace(table, replace(inference.options, cl=ONE_SIGMA)), result.method)
        inference = _inference(result)
    rng = np.random.default_rng(inference.options.seed)
    if result.samples is not None:
        draws = result.samples.reshape(-1, result.samples.shape[-1])
        draws = draws[np.resize(rng.permutation(len(draws)), count)]
        whole = draws.shape[1] == len(inference.quantities)  # a plug-in's have no derived quantities
        return draws if whole else _reported(inference, inference.model.inward(draws))
    peaks, found = None if len(inference.weights) > 1 else peaks_of(result, inference), []
    missing = count
    for _ in range(ROUNDS):
        theta = _from_mixture(inference, rng, missing) if peaks is None else _from_peaks(peaks, rng, missing)
        found.append(theta[np.isfinite(theta).all(1)])
        if not (missing := missing - len(found[-1])):
            return _reported(inference, rng.permutation(np.vstack(found)))
    raise FitError(f"the replicas of {result.method} cannot be made to meet the relations within the bounds")


def eigenvectors(result: Result) -> Floats:
    """(member, quantity): the central one, then a plus and a minus one for each direction, widest first."""
    inference = _inference(result)
    peak = peaks_of(result, inference)[0]
    steps = np.kron(
        np.eye(peak.directions)[np.argsort(-peak.sizes.round(6), kind="stable")], [[1], [-1]]
    ).astype(float)
    theta = np.vstack([allowed(peak.model, peak.centre[None], peak.spread), peak.at(steps)])
    if not np.isfinite(theta).all():
        raise FitError(f"the eigenvectors of {result.method} leave the relations; use --replicas")
    return _reported(inference, theta)
