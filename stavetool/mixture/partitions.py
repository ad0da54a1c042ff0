"""Fits in which each group certainly belongs to one component. They are linear, so many can be tried."""

from dataclasses import dataclass

import numpy as np

from stavetool.mixture.em import ridges
from stavetool.mixture.groups import Reduced, hard_shares, joint_curvature
from stavetool.table import Floats, Indices

BATCH = 1_000_000  # entries of the matrices that are solved at once
LISTING_BUDGET = 1e9  # the operations that one list of partitions may take
LONGEST_LIST, SHORTEST_LIST = 512, 16
CUTS = (0.1, 0.3, 0.5, 0.7, 0.9)  # where groups, in the order of their pulls, are cut in two
MOST_MOVES = 10


@dataclass
class PartitionFits:
    """Each entry is one partition fitted to one data set."""

    partitions: Indices  # (entry, group)
    offsets: Floats  # (entry, component, direction)
    gains: Floats  # in 2 ln L, over the χ² fit
    free: Floats  # the parameters that the data determine, and the weights

    def __getitem__(self, chosen: Indices) -> "PartitionFits":
        return PartitionFits(*(array[chosen] for array in vars(self).values()))

    @classmethod
    def join(cls, batches: list["PartitionFits"]) -> "PartitionFits":
        return cls(*(np.concatenate([vars(each)[key] for each in batches]) for key in vars(batches[0])))

    def merits(self, penalty: float) -> Floats:
        return self.gains - penalty * self.free

    def shares(self) -> Floats:
        return hard_shares(self.partitions, self.offsets.shape[1])

    def states(self) -> Floats:
        weights = np.maximum(self.shares().mean(2), 1e-3 / self.partitions.shape[1])
        return np.concatenate([np.log(weights)[..., None], self.offsets], axis=2)


def _solved(
    reduced: Reduced, partitions: Indices, components: int, gradients: Floats, controls: Floats
) -> tuple[Floats, Floats, Floats]:
    """The offsets (partition, all of them, data set), the gains (partition, data set) and the counts."""
    size, shares = len(reduced.jacobian), hard_shares(partitions, components)
    prior = np.kron(np.eye(components), reduced.controls @ reduced.controls.T)
    if reduced.shared:
        curvature = joint_curvature(shares[..., None, None] * shares[:, None, None], reduced.information)
    else:
        blocks = np.tensordot(shares, reduced.information, 1)
        curvature = np.einsum("skpq,kl->skplq", blocks, np.eye(components)).reshape(-1, *prior.shape)
    held = prior + ridges(curvature + prior, size)[..., None] * np.eye(len(prior))
    inverse = np.linalg.inv(curvature + held)
    slopes = np.tensordot(shares, gradients, 1) + reduced.controls @ controls.T
    slopes, sizes = slopes.reshape(len(shares), len(prior), -1), shares.sum(2)
    moves = -inverse @ slopes
    gains = -np.einsum("apt,apt->at", moves, slopes) - (components - 1) * np.vecdot(controls, controls)
    gains += 2 * (sizes * np.log(np.maximum(sizes, 1) / reduced.count)).sum(1)[:, None]
    free = len(prior) - (inverse * held).sum((1, 2)) + components - 1
    # A component without a group may still have shares in all of them.
    free += (sizes == 0).sum(1) * reduced.space.single.free
    return moves, gains, free if controls.size else free.round()


def _width(reduced: Reduced, components: int, sets: int) -> int:
    size = components * len(reduced.jacobian)
    return max(BATCH // (size * (size + sets) + (components * reduced.count) ** (1 + reduced.shared)), 1)


def fitted(reduced: Reduced, partitions: Indices, components: int) -> PartitionFits:
    """Every partition, to the data."""
    residuals, width, found = reduced.residuals[None], _width(reduced, components, 1), []
    gradients = reduced.gradients(residuals)
    for some in np.split(partitions, range(width, len(partitions), width)):
        moves, gains, free = _solved(reduced, some, components, gradients, residuals[:, reduced.rows :])
        found.append(PartitionFits(some, moves.reshape(len(some), components, -1), gains[:, 0], free))
    return PartitionFits.join(found)


def best_halves(reduced: Reduced, residuals: Floats, penalty: float) -> PartitionFits:
    """For each data set (batch, row), the best of a list of splits that owes nothing to the data."""
    partitions = _halves(reduced, np.arange(reduced.count), 2).astype(np.intp)
    width, every, found = _width(reduced, 2, len(residuals)), np.arange(len(residuals)), []
    gradients = reduced.gradients(residuals)
    for some in np.split(partitions, range(width, len(partitions), width)):
        moves, gains, free = _solved(reduced, some, 2, gradients, residuals[:, reduced.rows :])
        top = (gains - penalty * free[:, None]).argmax(0)
        offsets = moves[top, :, every].reshape(len(top), 2, -1)
        found.append(PartitionFits(some[top], offsets, gains[top, every], free[top]))
    best = np.argmax([each.merits(penalty) for each in found], axis=0)
    return PartitionFits.join(found)[best * len(every) + every]


def _affordable(reduced: Reduced, components: int) -> int:
    return int(
        np.clip(LISTING_BUDGET / (components * len(reduced.jacobian)) ** 3, SHORTEST_LIST, LONGEST_LIST)
    )


def _halves(reduced: Reduced, groups: Indices, components: int) -> np.ndarray:
    """(split, group): every way to take some of these groups from the rest, or else each alone."""
    most = _affordable(reduced, components)
    if 2 ** (len(groups) - 1) <= most:
        return np.asarray((np.arange(1, 2 ** (len(groups) - 1))[:, None] >> np.arange(len(groups))) % 2 == 1)
    return np.asarray(np.arange(min(len(groups), LONGEST_LIST))[:, None] == np.arange(len(groups)))


def _splits(reduced: Reduced, last: PartitionFits) -> Indices:
    """Partitions in which one component of the last has been cut in two."""
    labels, offsets, components, found = last.partitions[0], last.offsets[0], last.offsets.shape[1], []
    moved = reduced.residuals[: reduced.rows] + np.vecdot(offsets[labels[reduced.labels]], reduced.jacobian.T)
    pulls = reduced.gradients(moved[None])[..., 0]
    misfits = np.bincount(reduced.labels, reduced.solve(moved) ** 2, reduced.count)
    for component in range(components):
        groups = np.flatnonzero(labels == component)
        if len(groups) < 2:
            continue
        groups = groups[np.argsort(-misfits[groups], kind="stable")]
        halves = _halves(reduced, groups, components + 1)
        if len(halves) < 2 ** (len(groups) - 1) - 1:
            along = np.linalg.svd(pulls[groups], full_matrices=False)[0][:, :3]
            cuts = along.T[:, None] > np.quantile(along, CUTS, axis=0).T[..., None]
            halves = np.vstack([halves, cuts.reshape(-1, len(groups))])
        found.append(np.tile(labels, (len(halves), 1)))
        found[-1][:, groups] = np.where(halves, components, component)
    return np.vstack(found)


def ranked(reduced: Reduced, labels: Indices, components: int, penalty: float) -> PartitionFits:
    """Partitions with one component more than `labels` has, the best first."""
    found = fitted(reduced, _splits(reduced, fitted(reduced, labels[None], components - 1)), components)
    complete = components == 2 and len(found.gains) == 2 ** (reduced.count - 1) - 1
    moves = reduced.count * (components - 1)
    # With many parameters a component fits its members so well that EM cannot move one, so try it here.
    for _ in range(0 if complete or moves > 4 * _affordable(reduced, components) else MOST_MOVES):
        merits = found.merits(penalty)
        near = np.tile(found.partitions[merits.argmax()], (moves, 1))
        near[np.arange(moves), np.arange(moves) % reduced.count] += 1 + np.arange(moves) // reduced.count
        found = PartitionFits.join([found, fitted(reduced, near % components, components)])
        if found.merits(penalty).max() <= merits.max() + 1e-6:
            break
    return found[np.argsort(-found.merits(penalty), kind="stable")]
