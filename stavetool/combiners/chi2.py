"""The best linear unbiased estimate: the errors are taken as quoted."""

from functools import lru_cache

from stavetool.combiners.profiled import Profiled, fit_chi2
from stavetool.combiners.protocol import Combiner
from stavetool.likelihood.distributions import goodness
from stavetool.options import Options
from stavetool.results import Result
from stavetool.table import Table


@lru_cache(maxsize=4)
def chi2_result(table: Table, options: Options, tolerance: float) -> Result:
    """Remembered, since gvm without r and gmm with one component give the same."""
    likelihood, minima = fit_chi2(table, options.asymmetric)
    fit = Profiled(likelihood, minima, options, (options.sigmas * tolerance) ** 2)
    fit.scale = tolerance
    return Result(
        fit.estimates,
        goodness(minima.q[0], likelihood.problem.dof),
        {"tolerance": tolerance},
        fit.notes(),
        remark="" if tolerance == 1 else f"T = {tolerance:g}",
        correlation=fit.correlation,
        inference=fit,
    )


COMBINER = Combiner(
    "chi2",
    "Weighted least squares (BLUE), with the errors as quoted",
    lambda table, options: chi2_result(table, options, options.tolerance),
    ("L. Lyons, D. Gibaut and P. Clifford, Nucl. Instrum. Meth. A 270 (1988) 110",),
)
