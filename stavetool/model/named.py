"""What is known of the named nuisance parameters before the measurements are compared.

That is their priors, `source_correlations`, and what each post-fit input's own data have found. With V a
fit's covariance of them and p its pulls, those data add uᵀ(V⁻¹ − 1)u − 2 pᵀV⁻¹u to χ².
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stavetool.errors import Diagnostic, InputError
from stavetool.table import Floats, Indices, PostFit, Table

NEGLIGIBLE = 1e-13  # of a weight in a matrix's root
NO_INFORMATION = 1e-9  # beside the prior's 1: what inverting a matrix leaves of a zero
WEAK_INFORMATION = 0.01  # rounding alone gives this much, in a matrix of two digits
LARGEST_WEAK_PULL = 4.0  # in errors; a weaker measurement that lies farther out is that rounding


@dataclass(frozen=True, eq=False)
class Knowledge:
    """The parameters `tied` are mean + mixing · z, where each z is an independent effect with its own r.

    An auxiliary row measures loadings · (those parameters) as `observed`, with unit error.
    """

    tied: Indices
    mixing: Floats
    mean: Floats
    loadings: Floats  # (auxiliary row, tied parameter)
    observed: Floats


def nuisance_names(table: Table, fit: PostFit) -> list[str]:
    by_group = {source.name for source in table.sources if source.assumption == "group"}
    return [f"{name}:{fit.group}" if name in by_group else name for name in fit.sources]


def knowledge(table: Table, names: Sequence[str], auxiliary: bool) -> Knowledge | None:
    """None if all are independent, with unit priors.

    Gaussian priors absorb the fits' data exactly. One with an r does not, so `auxiliary` keeps them as rows.
    """
    if not table.source_correlations and not table.postfits:
        return None
    position = {name: index for index, name in enumerate(names)}
    links = [link for link in table.source_correlations if link[2] and {*link[:2]} <= position.keys()]
    fitted = [[position[name] for name in nuisance_names(table, fit)] for fit in table.postfits]
    tied = np.array(sorted({position[name] for link in links for name in link[:2]}.union(*fitted)), np.intp)
    if not len(tied):
        return None
    correlation = np.eye(len(tied))
    for first, second, rho in links:
        pair = tied.searchsorted([position[first], position[second]])
        correlation[pair, pair[::-1]] = rho
    values, vectors = np.linalg.eigh(correlation)
    root = (vectors * np.sqrt(np.maximum(values, 0))) @ vectors.T
    information, linear = np.zeros_like(root), np.zeros(len(tied))
    for fit, own in zip(table.postfits, map(tied.searchsorted, fitted), strict=True):
        precision = np.linalg.inv(fit.covariance)
        information[np.ix_(own, own)] += precision - np.eye(len(own))
        linear[own] += precision @ fit.pulls

    values, vectors = np.linalg.eigh(root @ information @ root)
    if values[0] <= NO_INFORMATION - 1:
        raise _impossible(table, names[tied[np.abs(root @ vectors[:, 0]).argmax()]])
    along = linear @ root @ vectors
    plausible = (values > WEAK_INFORMATION) | (along**2 < LARGEST_WEAK_PULL**2 * values)
    rows = auxiliary & (values > NO_INFORMATION) & plausible
    variances, roots = np.where(rows, 1, 1 / (1 + values)), np.sqrt(values[rows])
    mixing = root @ (vectors * np.sqrt(variances)) @ vectors.T
    mean = root @ vectors @ np.where(rows, 0, along * variances)
    loadings = (information @ root @ vectors[:, rows] / roots).T
    return Knowledge(
        tied, np.where(np.abs(mixing) > NEGLIGIBLE, mixing, 0.0), mean, loadings, along[rows] / roots
    )


def _impossible(table: Table, name: str) -> InputError:
    fits = [fit for fit in table.postfits if name in nuisance_names(table, fit)] or table.postfits
    message = (
        f"together, the postfits leave {name!r} unconstrained, since they make it wider than its prior; "
        "give each nuisance parameter in units of its prior's width, and check source_correlations"
    )
    return InputError(Diagnostic(message, fits[0].place))


def pulled(table: Table) -> Floats:
    """How far the pulls of its own fit have moved each measurement."""
    moved, sources = np.zeros(len(table)), {source.name: source for source in table.sources}
    for fit in table.postfits:
        moved[fit.rows] += fit.pulls @ fit.shifts(sources)
    return moved
