"""Many rows with known errors, rotated into the few that the parameters and the shared effects can see."""

from dataclasses import replace

import numpy as np

from stavetool.model.covariance import Covariance, Panel
from stavetool.table import Floats

FEW_ROWS = 50  # dropping fewer saves less than the rotation costs
MOST_JOINED = 500  # separate blocks with more effects than this in all are cheaper left apart


def condensed(covariance: Covariance, vectors: Floats) -> tuple[Covariance, Floats]:
    """A smaller covariance, in which these (vector, row) have the same products under C(λ)⁻¹ at every λ.

    The rows that are dropped hold only noise. Rows with an uncertain error of their own stay.
    """
    plain = covariance.fixed > 0
    plain[covariance.own_rows] = False
    panels, effects = covariance.panels, sum(panel.parts.size for panel in covariance.panels)
    dropped = int(plain.sum()) - effects - len(vectors)
    if dropped < FEW_ROWS or (effects > MOST_JOINED and sum(len(panel.rows) for panel in panels) > 1):
        return covariance, vectors
    columns, start = np.zeros((len(covariance), effects + len(vectors))), 0
    columns[:, effects:] = vectors.T
    for panel in panels:
        places = start + np.arange(panel.parts.size).reshape(panel.parts.shape)
        columns[panel.rows[:, :, None], places[:, None]] = panel.columns
        start += panel.parts.size
    triangle = np.linalg.qr(columns[plain] / np.sqrt(covariance.fixed[plain])[:, None], mode="r")
    columns, size = np.vstack([columns[~plain], triangle]), len(covariance) - dropped
    if panels:
        parts = np.concatenate([panel.parts.ravel() for panel in panels])
        panels = (Panel(np.arange(size)[None], columns[None, :, :effects].copy(), parts[None]),)
    smaller = replace(
        covariance,
        fixed=np.append(covariance.fixed[~plain], np.ones(len(triangle))),
        fixed_skew=np.zeros(size),
        own_rows=(~plain).cumsum()[covariance.own_rows] - 1,
        panels=panels,
        blocks=np.zeros(size, np.intp) if panels else np.arange(size),
    )
    return (smaller, columns[:, effects:].T) if smaller.cost < covariance.cost else (covariance, vectors)
