"""Numbers that carry their own errors, as those of the `uncertainties` package do, known by their shape."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stavetool.errors import InputError
from stavetool.table import MAX_BLOCK, Block, Source


def is_uncertain(number: object) -> bool:
    return hasattr(number, "nominal_value") and hasattr(number, "derivatives")


def with_correlations(source: Source, numbers: Sequence[Any]) -> Source:
    """Correlate the rows whose numbers depend on the same variables."""
    from scipy.sparse import coo_array, csgraph

    variables: dict[int, int] = {}
    terms = [
        (slope * variable.std_dev / error, row, variables.setdefault(id(variable), len(variables)))
        for row, number in enumerate(numbers)
        if is_uncertain(number) and (error := number.std_dev)
        for variable, slope in number.derivatives.items()
        if slope and variable.std_dev
    ]
    if len(terms) == len(variables):
        return source
    shares, rows, columns = map(np.array, zip(*terms, strict=True))
    loadings = coo_array((shares, (rows, columns)), shape=(len(numbers), len(variables))).tocsr()
    # Rows and variables are the nodes of one graph, so that no matrix is formed before its size is known.
    graph = coo_array((shares, (rows, len(numbers) + columns)), shape=(len(numbers) + len(variables),) * 2)
    parts = csgraph.connected_components(graph, directed=False)[1][: len(numbers)]
    blocks = []
    for members in np.split(np.argsort(parts, kind="stable"), np.cumsum(np.bincount(parts))[:-1]):
        if len(members) > MAX_BLOCK:
            limit = f"the limit for one correlated block is {MAX_BLOCK:,}"
            raise InputError(f"{len(members):,} of these numbers are correlated; {limit}")
        if len(members) > 1:
            own = loadings[members]
            rho = np.clip((own @ own.T).toarray(), -1, 1)
            np.fill_diagonal(rho, 1)
            blocks.append(Block(members, rho))
    return replace(source, blocks=tuple(blocks), assumption="covariance")
