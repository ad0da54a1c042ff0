"""The relations that a covariance's null directions put on the parameters."""

import numpy as np

from stavetool.errors import Diagnostic, InputError
from stavetool.model.nulls import Null
from stavetool.model.predictors import Predictor
from stavetool.table import Floats, Table

UNSEEN = 1e-10  # a singular value, beside the largest, that is only rounding


class Implied(Predictor):
    """Combinations (row, relation) of the predictions that must equal those of the measurements."""

    def __init__(self, predictor: Predictor, weights: Floats, values: Floats) -> None:
        self.predictor, self.weights, self.measured = predictor, weights, values
        self.linear, self.costly = predictor.linear, predictor.costly

    def with_jacobian(self, theta: Floats) -> tuple[Floats, Floats]:
        values, jacobian = self.predictor.with_jacobian(theta)
        return (values - self.measured) @ self.weights, jacobian @ self.weights


def spaces(matrix: Floats) -> tuple[Floats, Floats]:
    """Orthonormal bases of what its columns span, and of the moves that change nothing."""
    left, values, right = np.linalg.svd(matrix, full_matrices=len(matrix) < matrix.shape[1])
    rank = int((values > UNSEEN * values.max(initial=0)).sum())
    return left[:, :rank], right[rank:].T


class Reach:
    """Which combinations of the null directions the parameters can move, near one point.

    The others hold identically: two experiments state the same relation, or the model normalises itself.
    `distances` and `jacobian` are the measurements', and `violations` and `normals` the stated relations'.
    """

    def __init__(
        self, nulls: list[Null], distances: Floats, jacobian: Floats, violations: Floats, normals: Floats
    ) -> None:
        self.nulls, self.rows = nulls, np.unique(np.concatenate([null.rows for null in nulls]))
        self.directions = np.zeros((len(nulls), len(self.rows)))
        for direction, null in zip(self.directions, nulls, strict=True):
            direction[self.rows.searchsorted(null.rows)] = null.direction
        distances, jacobian, violations, normals = (
            np.nan_to_num(each, posinf=0, neginf=0)
            for each in (distances[self.rows], jacobian[:, self.rows], violations, normals)
        )
        size = np.abs(jacobian).max(1, keepdims=True)
        size = np.where(size > 0, size, 1)
        moves, normals = (jacobian / size).T, (normals / size).T
        if len(violations):
            lengths = np.maximum(np.abs(normals).max(1), 1e-300)
            normals = normals / lengths[:, None]
            distances = distances - moves @ np.linalg.lstsq(normals, violations / lengths)[0]
            moves = moves @ spaces(normals)[1]
        tangent = spaces(moves)[0]
        self.distances = distances - tangent @ (distances @ tangent)
        # What a direction's tilt alone could make of it sets the scale, whatever each experiment's precision.
        noise = [
            null.tilt * np.linalg.norm(tangent[self.rows.searchsorted(null.members)], 2)
            if tangent.size
            else 1
            for null in nulls
        ]
        slopes = self.directions @ tangent
        _, values, right = np.linalg.svd(slopes / np.maximum(noise, UNSEEN)[:, None], full_matrices=False)
        self.slopes = slopes @ right[values > 1].T  # (null, relation)

    def _combinations(self, allowances: Floats) -> Floats:
        """(null, relation), orthonormal. The more finely typed of two equal relations has the greater say."""
        return np.asarray(np.linalg.qr(self.slopes / allowances[:, None])[0])

    def weights(self, count: int) -> Floats:
        """(row, relation): the combinations of the distances that must vanish."""
        allowances = np.array([null.allowance for null in self.nulls])
        weights = np.zeros((count, self.slopes.shape[1]))
        weights[self.rows] = self.directions.T @ (self._combinations(allowances) / allowances[:, None])
        return np.asarray(weights / np.linalg.norm(weights, axis=0))

    def require_agreement(self, table: Table) -> None:
        """Refuse relations that no parameters can meet within the rounding."""
        spreads = np.sqrt((self.directions != 0) @ self.distances**2)
        allowances = np.array([null.allowance for null in self.nulls])
        allowances += spreads * [null.tilt for null in self.nulls]
        misses, moved = self.directions @ self.distances / allowances, self._combinations(allowances)
        misses = np.abs(misses - moved @ (misses @ moved))
        if misses.max() > 1:
            cause = (
                "fixes a sum of them, as in a normalised spectrum, but the other measurements or the model "
                "contradict that sum by more than its rounding; check the values, or leave out one bin"
            )
            raise singular(table, self.nulls[int(misses.argmax())], cause)


def singular(table: Table, null: Null, cause: str) -> InputError:
    names = [table.labels[row] for row in null.members.tolist()]
    listed = (
        " and ".join([", ".join(names[:-1]), names[-1]]) if len(names) < 6 else f"{names[0]} to {names[-1]}"
    )
    message = f"the total covariance is singular: that of {listed} {cause}"
    return InputError(Diagnostic(message, null.source.place or table.place))
