"""Other minima of the gamma-variance model: those in which another uncertain error is stretched."""

import numpy as np

from stavetool.fit.constraints import Held
from stavetool.fit.minima import GAIN, ROUGH, ROUGH_STEPS, affordable
from stavetool.fit.minimiser import descend
from stavetool.fit.starts import SEED, linearised
from stavetool.likelihood.objective import Likelihood
from stavetool.likelihood.points import Points
from stavetool.table import Flags, Floats, Indices

STRETCH_STARTS = 400
INFLATED = 0.5  # half of the inflation at which a part's term turns concave
# One part against known errors has a second minimum only once it could take up 27/8 of its M + ν in χ².
TEMPTING = 1.5
# Stretching a part until its term turns concave costs (M + ν) ln 2, which this share of M + ν in χ² may pay.
AFFORDS_STRETCH = 0.3
FEW_PARTS = 16  # in a block this small, any part may take over from any other


def _chi2_drops(likelihood: Likelihood, point: Points, residuals: Floats, jacobian: Floats) -> Floats:
    """About the most that χ² could fall if a part were set free."""
    covariance, precision = likelihood.model.covariance, likelihood.precision(point.inflation)
    with np.errstate(all="ignore"):
        vectors = np.vstack([residuals, point.spread()[0].T @ jacobian])
        projected = covariance.project(precision.solve(vectors[None])[0]) ** 2
        single = projected[:1] / np.maximum(precision.effect_diagonal() - projected[1:].sum(0), 1e-30)
        chi2_drop = covariance.by_part(np.nan_to_num(np.clip(single, 0, point.q[0])))[0]
    return np.asarray(np.where(covariance.rank > 1, point.q[0] / 2, chi2_drop))


def unrivalled(likelihood: Likelihood, points: Points) -> Flags:
    """The minima from which no other stretch leads to another.

    q is convex while no inflation passes 1. A point that is well inside that region has a rival only if some
    part could take up enough χ² to pay for leaving it.
    """
    parts = likelihood.parts
    if parts is None or not parts.mild:
        return np.zeros(len(points), dtype=bool)
    calm = (points.inflation.max(1) < INFLATED) & np.isfinite(points.q)
    for index in np.flatnonzero(calm & (points.q > TEMPTING * parts.weight.min())):
        point = points[index : index + 1]
        drops = _chi2_drops(likelihood, point, *linearised(likelihood, point))
        calm[index] = (drops < TEMPTING * parts.weight).all()
    return np.asarray(calm)


def other_stretches(likelihood: Likelihood, point: Points, most: int) -> tuple[Floats, Indices, Indices]:
    """Inflations in which another part absorbs a block's misfit; the block of each, and of each part."""
    model, covariance, inflation = likelihood.model, likelihood.model.covariance, point.inflation[0]
    residuals, jacobian = linearised(likelihood, point)
    explicit = model.size - model.count
    row_blocks = 0 * covariance.blocks if explicit else covariance.blocks  # explicit effects tie rows too
    blocks = row_blocks[covariance.part_rows]
    misfit = np.bincount(row_blocks, residuals**2)[blocks]
    if explicit:  # and have taken up some of the distances
        misfit += ((point.theta[0, model.count :] @ jacobian[model.count :]) ** 2).sum()
    share = covariance.by_part(covariance.project(np.ones((1, len(covariance)))) ** 2)[0]
    released = 10 * (1 + misfit) / np.clip(share, 1e-4, 1)
    # A stretch moves most readily to a part that is already inflated, or whose block fits badly.
    chi2_drop = _chi2_drops(likelihood, point, residuals, jacobian)
    # An inflated part can hand over to one on its own row, to a shared one, or to any if it is itself shared.
    inflated, shared = (
        inflation > INFLATED,
        covariance.shared_parts | (covariance.part_rows >= model.rows - explicit),
    )
    contested = np.isin(covariance.part_rows, covariance.part_rows[inflated]) | np.isin(
        blocks, blocks[inflated & shared]
    )
    contested |= (shared | (np.bincount(blocks)[blocks] <= FEW_PARTS)) & np.isin(blocks, blocks[inflated])
    ranked = np.argsort(-(np.log1p(misfit) * contested + np.log1p(chi2_drop + inflation)), kind="stable")
    assert likelihood.parts is not None
    enough = (TEMPTING if likelihood.parts.mild else AFFORDS_STRETCH) * likelihood.parts.weight
    ranked = ranked[(contested | (chi2_drop > enough))[ranked]]
    trials, touched = [], []
    for part in ranked.tolist():
        rivals = (blocks == blocks[part]) & (inflation > INFLATED)
        variants = [inflation.copy()] + ([np.where(rivals, 0.0, inflation)] if rivals.any() else [])
        for trial in variants:
            trial[part] = released[part]
        if rivals[part]:
            variants[0][part] = 0
        trials += variants
        touched += [blocks[part]] * len(variants)
        if len(trials) >= most:
            break
    # Sometimes only several parts together can explain a block's misfit.
    worst = blocks[misfit.argmax()]
    members = np.flatnonzero((blocks == worst) & (shared | ((blocks == worst).sum() <= FEW_PARTS)))
    if len(members) > 1 and point.q[0] > 1.2 * (covariance.measured + covariance.nu)[members].min():
        chances = np.random.default_rng(SEED).random(
            (min(most // 4, 4 * 2 ** min(len(members), 3)), len(members))
        )
        for chosen in np.unique(
            chances < np.linspace(1, min(0.3, 2 / len(members)), len(chances))[:, None], axis=0
        ):
            trials.append(inflation.copy())
            trials[-1][members] = np.where(chosen, np.minimum(1e3 * released[members], 1e12), 0)
            touched.append(worst)
    return np.reshape(trials, (-1, len(inflation))), np.array(touched), blocks


def restretched(likelihood: Likelihood, points: Points, held: Held | None = None) -> tuple[Indices, Points]:
    """The minima reached by changing which uncertain error is stretched, and first the point of each."""
    most = affordable(likelihood, STRETCH_STARTS)
    trials = [other_stretches(likelihood, points[i : i + 1], most) for i in range(len(points))]
    owners = np.arange(len(points)).repeat([len(trial[0]) for trial in trials])
    if not len(owners):
        return owners, points[owners]

    def settled(owners: Indices, inflations: Floats) -> Points:
        theta, kept = points.theta[owners], held and held[owners]
        return descend(likelihood, theta, inflations, None, kept, tolerance=ROUGH, iterations=ROUGH_STEPS)

    found = settled(owners, np.vstack([trial[0] for trial in trials]))
    touched, blocks = np.concatenate([trial[1] for trial in trials]), trials[0][2]
    # Gains in separate blocks add up, so take them all at once.
    merged, improved = points.inflation.copy(), np.flatnonzero(found.q < points.q[owners] - GAIN)
    for walker in improved[np.argsort(-found.q[improved])]:
        block = blocks == touched[walker]
        merged[owners[walker], block] = found.inflation[walker, block]
    gains = np.unique(np.column_stack([owners, touched])[improved], axis=0)[:, 0].astype(np.intp)
    if not len(several := np.flatnonzero(np.bincount(gains) > 1)):
        return owners, found
    return np.append(owners, several), Points.join(found, settled(several, merged[several]))
