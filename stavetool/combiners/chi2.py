"""The best linear unbiased estimate: the errors are taken as quoted."""

from stavetool.combiners.profiled import Profiled
from stavetool.combiners.protocol import Combiner, Sharing
from stavetool.combiners.workspace import Workspace
from stavetool.likelihood.distributions import goodness
from stavetool.results import Result


def chi2_result(work: Workspace, tolerance: float = 1.0) -> Result:
    """Shared, since gvm without r and gmm with one component give the same."""
    if ("chi2", tolerance) not in work.shared:
        fit = work.least_squares
        profiled = Profiled(fit, work.options, (work.options.sigmas * tolerance) ** 2)
        profiled.scale = tolerance
        remark = "" if tolerance == 1 else f"T = {tolerance:g}"
        work.shared["chi2", tolerance] = profiled.result(
            goodness(fit.q, fit.model.dof), {"tolerance": tolerance}, (), remark
        )
    result: Result = work.shared["chi2", tolerance]
    return result


def combine(work: Workspace) -> Result:
    return chi2_result(work, work.options.tolerance)


COMBINER = Combiner(
    "chi2",
    "Weighted least squares (BLUE), with the errors as quoted",
    Sharing(combine),
    ("L. Lyons, D. Gibaut and P. Clifford, Nucl. Instrum. Meth. A 270 (1988) 110",),
)
