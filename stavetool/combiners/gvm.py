"""The gamma-variance model: systematic errors that are themselves uncertain by r."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from stavetool.calibration import importance
from stavetool.calibration.bartlett import expected_statistic
from stavetool.calibration.postfit_goodness import given_postfits
from stavetool.calibration.shared_toys import SharedToys
from stavetool.calibration.thresholds import ToyThresholds, toys_at
from stavetool.calibration.toys import Toys
from stavetool.combiners.chi2 import chi2_result
from stavetool.combiners.profiled import Profiled, profile_of
from stavetool.combiners.protocol import Combiner, Sharing, by_name
from stavetool.combiners.tails import sigmas_of
from stavetool.combiners.workspace import Workspace
from stavetool.fit.linearisation import Linearisation
from stavetool.fit.reduced import quickest_search
from stavetool.fit.search import Fit
from stavetool.fit.self_consistency import best_fit
from stavetool.likelihood.distributions import chi2_log_tail, goodness
from stavetool.likelihood.gamma_variance import MILD_NU
from stavetool.likelihood.objective import Likelihood
from stavetool.model.implied import spaces
from stavetool.model.model import Model
from stavetool.options import Options
from stavetool.results import Column, GoodnessOfFit, Listing, Result
from stavetool.table import Floats, Indices, Table

DETACHED = 1e14  # a variance that leaves a row no say
GOOD_FIT = math.log(0.01)  # a p-value
NOTABLE_NOISE = 0.012  # of a half-width: more can change its second digit


def _equivalent(toys: Toys, observed: float, options: Options) -> importance.Calibrated:
    """The χ² that is as improbable as the observed statistic."""
    if options.interval == "toys":
        return importance.equivalent_chi2(toys, observed, options.seed, options.toys)
    factor = toys.dof / expected_statistic(toys) if options.interval == "bartlett" else 1
    return importance.Calibrated(observed * factor, 0.0, 0)


def _off_relation(local: Linearisation, narrower: Model, row: int) -> Floats:
    """(1, row): how the residuals may move without the relation that the last bin of a spectrum brings."""
    wider, count = local.model, narrower.count
    null, jacobian = wider.nulls[:, row] @ wider.nulls, local.jacobian[:count]
    normals = narrower.violations(narrower.inward(wider.outward(local.theta))[None])[1][0, :, :count]
    sizes = np.maximum(np.abs(jacobian).max(1), 1e-300)
    normals = normals * wider.unit / narrower.unit / sizes
    moves = spaces(normals / np.abs(normals).max(1, keepdims=True, initial=1e-300))[1].T @ (
        jacobian / sizes[:, None]
    )
    move = moves @ null @ moves
    move[row] -= move @ null / null[row]
    return np.asarray(move[None] / np.linalg.norm(move))


def tension_of_row(
    wider: Model, rows: Indices, without: float, options: Options, home: Floats, narrower: Model
) -> float:
    """In sigmas, the rise in q from some rows, calibrated like an interval. `without` is q of `narrower`."""
    tied = quickest_search(Likelihood(wider, uncertain=True), home=home)
    detach = np.equal.outer(rows, np.arange(wider.rows)).astype(float)
    blocks = wider.symmetrised.covariance.blocks
    # The rows may change the parts. A spectrum's last bin only brings a relation, and cannot be detached.
    last_bin = len(wider.nulls) > len(narrower.nulls)
    if np.isin(blocks, blocks[rows]).sum() > len(rows) and not last_bin:
        without = quickest_search(Likelihood(wider, True, DETACHED * detach.sum(0)), home=home).q
    rise = max(tied.q - without, 0)
    if tied.likelihood.parts:
        local = Linearisation(tied.likelihood, tied.best)
        more = _off_relation(local, narrower, int(rows[0])) if last_bin else detach
        rise = _equivalent(toys_at(local, more=more), rise, options).value
    return sigmas_of(rise, len(rows))


class _Profiled(Profiled):
    def tension(self, wider: Model, rows: Indices) -> float:
        return tension_of_row(wider, rows, self.fit.q, self.options, self.carried_to(wider)[0], self.model)


def _goodness(
    toys: Toys, q: float, options: Options, details: dict[str, Any]
) -> tuple[GoodnessOfFit, list[str]]:
    if toys.dof == 0:
        return goodness(q, 0), []
    options.progress("gvm: goodness of fit", 0.9)
    equivalent = _equivalent(toys, q, options)
    if equivalent.toys:
        details |= {"gof_toys": equivalent.toys, "significance_noise": equivalent.noise}
    notes = ["The p-value lies beyond the toys' reach and is extrapolated from their distribution."]
    return goodness(q, toys.dof, equivalent.value), notes if equivalent.extrapolated else []


def _stretches(fit: Fit) -> Listing:
    """The fitted size of each uncertain error over its quoted size."""
    covariance, table = fit.model.symmetrised.covariance, fit.model.table
    scales = fit.likelihood.scales(fit.best.inflation)
    assert scales is not None
    rows = []
    for part in np.argsort(-scales[0], kind="stable").tolist():
        row = int(covariance.part_rows[part])
        where = table.labels[row] if row < len(table) else ""
        where = f"shared, most on {where}" if covariance.shared_parts[part] else where
        rows.append(
            (where, covariance.origins[part], (2 * covariance.nu[part]) ** -0.5, math.sqrt(scales[0, part]))
        )
    columns = (
        Column("measurement", "measurement", "text"),
        Column("source", "source", "text"),
        Column("r", "r", "number"),
        Column("stretch", "stretch", "number"),
    )
    note = "The fitted size of each uncertain error, as a multiple of its quoted size."
    return Listing("stretches", "How far gvm stretched the errors", columns, tuple(rows), note, detail=True)


def _canonical(table: Table) -> Table:
    """The rows in an order of their own, so that the toys do not depend on the order of the file."""
    keys = [*table.errors("stat"), *table.errors(), table.values]
    keys += [*table.at.values(), *([] if table.x is None else [table.x]), np.array(table.subjects)]
    return table.take(np.lexsort(keys))


def fit_errors_on_errors(work: Workspace) -> Fit:
    model, home, starts = Model(_canonical(work.model.table), work.options.asymmetric), work.home, None
    if home is not None and (model.covariance.nu >= MILD_NU).all():
        gaussian = work.least_squares
        # With no outlier to hide another curve, the χ² fit's search has found all that there are.
        if chi2_log_tail(gaussian.q, max(model.dof, 1)) > GOOD_FIT and not gaussian.degenerate_gain:
            starts = gaussian.model.outward(gaussian.minima.theta)
    return best_fit(model, True, home, starts)


def combine(work: Workspace) -> Result:
    table, options = work.table, work.options
    if not len(work.model.covariance.nu):
        only_stat = all(source.name == "stat" for source in table.sources)
        why = (
            "All errors are statistical, and r never applies to those"
            if only_stat
            else "No r above 0 was given"
        )
        gaussian = chi2_result(work)
        return replace(
            gaussian, details={"interval": options.interval}, notes=(f"{why}, so gvm equals chi2.",)
        )

    fit, notes = fit_errors_on_errors(work), []
    details: dict[str, Any] = {"interval": options.interval}
    if options.interval == "toys":
        thresholds = ToyThresholds(profile_of(fit), options)
        profiled = _Profiled(fit, options, thresholds, thresholds.intervals())
        toys = Toys(thresholds.shared.form).at_true_variances()
        details |= {"toys": thresholds.count, "width_noise": thresholds.noise}
        if thresholds.noise > NOTABLE_NOISE and options.toys is None:
            notes.append(
                f"The toys leave {thresholds.noise:.1%} of noise on the interval; --toys N lowers it."
            )
    else:
        local, names = Linearisation(fit.likelihood, fit.best), fit.model.reported.names
        toys, factors = toys_at(local), np.ones(len(names))
        if options.interval == "bartlett":
            shared = SharedToys(toys.form, local.reported)
            factors = np.array([expected_statistic(shared.testing(index)) for index in range(len(names))])
            details["bartlett_factor"] = by_name(names, factors.tolist())
        profiled = _Profiled(fit, options, lambda indices, _: factors[indices] * options.sigmas**2)
    toys, q = given_postfits(fit) if fit.model.auxiliary else (toys, fit.q)
    gof, gof_notes = _goodness(toys, q, options, details)
    r = (2 * fit.model.covariance.nu) ** -0.5
    remark = f"r = {r[0]:.3g}" if r.min() == r.max() else f"r ≤ {r.max():.3g}"
    result = profiled.result(replace(gof, symbol="q"), details, (*notes, *gof_notes), remark)
    return replace(result, listings=(_stretches(fit),))


COMBINER = Combiner(
    "gvm",
    "Gamma-variance model: errors on errors, calibrated by toys",
    Sharing(combine),
    (
        "G. Cowan, Eur. Phys. J. C 79 (2019) 133, arXiv:1809.05778",
        "E. Canonero and G. Cowan, arXiv:2407.05322",
    ),
)
