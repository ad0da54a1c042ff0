"""What each post-fit input would publish in a pseudo-experiment.

With V its covariance of the nuisance parameters u, its own data hold the information I = V⁻¹ − 1 on them.
They enter its fit through a score s, which is Gaussian with mean I u and covariance I. Its pulls are V s.
"""

from dataclasses import replace

import numpy as np

from stavetool.model.named import knowledge, nuisance_names, pulled
from stavetool.model.nuisances import decompose
from stavetool.table import Floats, Table


class PseudoPostFits:
    def __init__(self, table: Table) -> None:
        self.table, named = table, decompose(table).symmetrised.named
        names = [effects.name for effects in named]
        self._own = [[names.index(name) for name in nuisance_names(table, fit)] for fit in table.postfits]
        self._parts, self._prior = np.array([effects.part for effects in named]), np.eye(len(names))
        if known := knowledge(replace(table, postfits=()), names, auxiliary=False):
            self._prior[np.ix_(known.tied, known.tied)] = known.mixing
        self._roots = []
        for fit in table.postfits:  # rounding can leave the information slightly negative
            values, vectors = np.linalg.eigh(fit.covariance)
            self._roots.append(vectors * np.sqrt(np.maximum(1 / values - 1, 0)))

    def scores(self, rng: np.random.Generator, count: int) -> Floats:
        """(experiment, score), for one fit after another."""
        u = rng.standard_normal((count, len(self._prior))) @ self._prior.T
        pairs = zip(self._own, self._roots, strict=True)
        return np.hstack(
            [(u[:, own] @ root + rng.standard_normal((count, len(own)))) @ root.T for own, root in pairs]
        )

    def published(self, drawn: Table, scores: Floats, factors: Floats) -> Table:
        """`drawn` with these scores, and with priors that are quoted wider by their parts' `factors`.

        Its values have scattered only by what all the scores together leave unknown.
        """
        true, quoted, start = [], [], 0
        for fit, own, root in zip(self.table.postfits, self._own, self._roots, strict=True):
            score, widths, start = (
                scores[start : start + len(own)],
                factors[self._parts[own]],
                start + len(own),
            )
            true.append(replace(fit, pulls=fit.covariance @ score))
            covariance = fit.covariance
            if (widths != 1).any():  # a fit's nuisance parameters are in units of their quoted priors
                covariance = np.linalg.inv(np.eye(len(own)) + np.outer(widths, widths) * (root @ root.T))
            quoted.append(replace(fit, covariance=covariance, pulls=covariance @ (widths * score)))
        table, drawn = replace(self.table, postfits=tuple(true)), replace(drawn, postfits=tuple(quoted))
        errors = decompose(table)
        assert errors.symmetrised.offsets is not None
        moves = errors.symmetrised.offsets[: len(table)] * errors.total - pulled(table) + pulled(drawn)
        return replace(drawn, values=drawn.values + moves)
