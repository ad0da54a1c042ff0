"""Random effects' own test of whether the groups differ: a meta-regression on them."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from stavetool.combiners import Workspace
from stavetool.combiners.heterogeneity import heterogeneity
from stavetool.combiners.random_effects import fit_with
from stavetool.errors import StaveError
from stavetool.model.nodes import as_average, nodes
from stavetool.studies.residuals import Residuals
from stavetool.studies.tensions import GroupTest, between_groups
from stavetool.table import Indices, Parameter

INDEPENDENT = 1e-9  # of the largest singular value


def _tau_within(work: Workspace, fit: Residuals, rows: Indices) -> float | None:
    """A node's τ when each group has its own values; None if that leaves nothing to estimate it from."""
    slopes = fit.parameter_levers[:, rows] / fit.local.slopes[rows]
    groups = np.array(fit.table.groups)[rows]
    design = np.vstack([slopes * (groups == group) for group in np.unique(groups)])
    _, sizes, directions = np.linalg.svd(design, full_matrices=False)
    directions = directions[sizes > INDEPENDENT * sizes[0]] * fit.model.errors[rows]
    if not 0 < len(directions) < len(rows):
        return None
    names = [f"p{index}" for index in range(len(directions))]
    linear = replace(
        as_average(fit.table, rows),
        quantities=("",) * len(rows),
        bins=None,
        theory=fit.fitted[rows],
        slopes=dict(zip(names, directions, strict=True)),
        parameters=tuple(map(Parameter, names)),
    )
    return heterogeneity(Workspace(linear, work.options), np.ones(len(rows), dtype=bool)).tau


def subgroup_test(work: Workspace, fit: Residuals, taus: Mapping[str, float], most: int) -> GroupTest | None:
    """`fit` is random's own, with these τ by node."""
    if between_groups(fit, most) is None:
        return None
    try:
        within = {
            node: _tau_within(work, fit, rows) for node, rows in nodes(fit.table).items() if node in taus
        }
        found = fit_with(work, {node: taus[node] if tau is None else tau for node, tau in within.items()})
    except StaveError:
        return None
    return between_groups(Residuals(found, fit.method), most)
