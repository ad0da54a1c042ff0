"""A least-squares fit's error in parts: by source, and as statistical and systematic."""

import numpy as np

from stavetool.likelihood.points import norms
from stavetool.model.effects import source_sizes
from stavetool.notation import level_text
from stavetool.options import Options
from stavetool.results import SOURCE_LINKS, Column, Listing
from stavetool.studies.residuals import Residuals
from stavetool.table import Floats, Source

IN_X, SCATTER = "errors in x", "scatter τ"
_PARAMETER = Column("parameter", "parameter", "text")
_IMPACTS = (Column("source", "source", "text"), _PARAMETER, Column("error", "error", "size"))
_KINDS = {
    kind: Column(kind, {"error": "unsplit", "x_errors": "from x", "tau": "τ"}.get(kind, kind), "size")
    for kind in ("stat", "sys", "error", "x_errors", "tau", "constraints", "total")
}


def _variance(fit: Residuals, source: Source, moves: Floats) -> Floats:
    """wᵀ C_s w for each quantity, from `moves` (row, quantity). An indefinite matrix can make it negative."""
    shifts = moves[source.rows] * source_sizes(fit.table, source, fit.model.errors)[:, None]
    variance = np.einsum("ij,ij->j", shifts, shifts)
    for block in source.blocks:
        whole, rho = len(block.rows) == len(source.rows), block.correlation
        inside = shifts if whole else shifts[source.rows.searchsorted(block.rows)]
        own = np.einsum("ij,ij->j", inside, inside)
        variance += (
            np.einsum("ij,ij->j", rho @ inside, inside) - own
            if isinstance(rho, np.ndarray)
            else rho * (inside.sum(0) ** 2 - own)
        )
    return np.asarray(variance)


def _postfit_shares(fit: Residuals, errors: Floats) -> dict[str, Floats]:
    """Each source's from its prior. What the experiments' own data knew of it is statistical."""
    nuisances, shares = fit.local.nuisances(), dict[str, Floats]()
    names = list(nuisances)
    impacts = (
        np.array([list(each.impacts.values()) for each in nuisances.values()]).reshape(-1, len(errors))
        / errors
    )
    for effects, impact in zip(fit.model.nuisances.named, impacts, strict=False):
        shares[effects.source.name] = shares.get(effects.source.name, 0) + impact**2
    correlation = np.eye(len(names))
    for first, second, rho in fit.table.source_correlations:
        if first in names and second in names:
            pair = [names.index(first), names.index(second)]
            correlation[pair, pair[::-1]] = rho
    if np.triu(correlation, 1).any():
        shares[SOURCE_LINKS] = (
            impacts * (np.linalg.pinv(correlation, hermitian=True) @ impacts - impacts)
        ).sum(0)
    return shares


def _shares(fit: Residuals) -> tuple[Floats, dict[str, Floats]]:
    """Each quantity's error, and the shares of its variance. They have no side."""
    model, table, symmetrised = fit.model, fit.table, fit.model.symmetrised
    moves = (fit.responses * fit.local.slopes)[:, : symmetrised.rows]
    errors = norms(symmetrised.covariance.project(moves))
    further: dict[str, Floats] = {}
    if fit.extra.any():
        further[SCATTER] = norms(moves * np.sqrt(fit.extra[: symmetrised.rows]))
    if model.x_errors is not None:
        variances = (model.covariance.diagonal + fit.extra) * (1 - fit.local.y_shares)
        further[IN_X] = norms(fit.responses * np.sqrt(variances))
    errors = norms(np.transpose([errors, *further.values()])) if further else errors
    unit: Floats = np.where(errors > 0, errors, 1)
    moves = np.ascontiguousarray(moves.T / unit)
    shares: dict[str, Floats] = {source.name: _variance(fit, source, moves) for source in table.sources}
    shares |= {f"constraint on {name}": moves[row] ** 2 for name, row in fit.controls.items()}
    for name, error in further.items():
        shares[name] = np.asarray((error / unit) ** 2, dtype=np.float64)
    if table.postfits:
        shares |= _postfit_shares(fit, unit)
        shares["stat"] = shares.get("stat", 0) + (errors > 0) - sum(shares.values())
    elif table.source_correlations:
        shares[SOURCE_LINKS] = np.asarray((errors > 0) - sum(shares.values()), dtype=np.float64)
    if model.skewed or model.has_kinks:
        return _on_the_fitted_sides(fit, errors, shares)
    return errors, shares


def _on_the_fitted_sides(
    fit: Residuals, errors: Floats, shares: dict[str, Floats]
) -> tuple[Floats, dict[str, Floats]]:
    """An asymmetric source counts with the size that it has where the fit lies, and not with its mean one.

    The symmetric sources' parts are exact, so the others share what those leave of the fit's own error.
    """
    fitted = norms(fit.local.reported) * fit.model.reported.unit
    whole = np.divide(fitted, errors, out=np.zeros(len(errors)), where=errors > 0) ** 2
    uneven = {source.name for source in fit.table.sources if np.not_equal(*fit.table.sides(source)).any()}
    mean = sum((shares[name] for name in uneven), 0 * whole)
    left = np.maximum(whole - (sum(shares.values()) - mean), 0)
    factor = np.divide(left, mean, out=np.zeros(len(errors)), where=mean > 0)
    shares = {name: share * factor if name in uneven else share for name, share in shares.items()}
    total = sum(shares.values(), 0 * whole)
    return fitted, {name: share / np.where(total > 0, total, 1) for name, share in shares.items()}


def error_parts(fit: Residuals, options: Options) -> tuple[Listing, Listing]:
    """The listings `breakdown` and `impacts`."""
    (errors, shares), names = _shares(fit), fit.model.reported.names
    errors, sources, matrix = errors * options.sigmas, list(shares), np.array(list(shares.values())).T
    sizes = (np.sign(matrix) * np.sqrt(np.abs(matrix)) * errors[:, None]).tolist()
    rows = tuple(
        (sources[index], name, own[index])
        for name, own, order in zip(names, sizes, np.argsort(-matrix, kind="stable").tolist(), strict=True)
        for index in order
    )
    note = "The parts add in quadrature." + " A negative one subtracts." * bool(matrix.min() < -1e-12)
    impacts = Listing("impacts", f"The {fit.method} error by source", _IMPACTS, rows, note, detail=True)

    kinds = {"stat": "stat", "error": "error", IN_X: "x_errors", SCATTER: "tau"}
    kinds |= {f"constraint on {name}": "constraints" for name in fit.controls}
    found: dict[str, Floats] = {}
    for source, share in shares.items():
        kind = kinds.get(source, "sys")
        found[kind] = found[kind] + share if kind in found else share
    sums = {kind: found[kind] for kind in _KINDS if kind in found and found[kind].any()}
    sums["total"] = np.ones(len(names))
    parts = (np.sqrt(np.maximum(list(sums.values()), 0)) * errors).T.tolist()
    note = (
        f"The total is the Gaussian error at {level_text(options.cl)} ({options.sigmas:.3g}σ). Unlike "
        "a result's interval, it is symmetric, ignores bounds, and takes the errors as quoted"
        f"{', with τ' * bool(fit.extra.any())}."
    )
    return Listing(
        "breakdown",
        f"The {fit.method} error in parts",
        (_PARAMETER, *(_KINDS[kind] for kind in sums)),
        tuple((name, *row) for name, row in zip(names, parts, strict=True)),
        note,
        detail=True,
    ), impacts
