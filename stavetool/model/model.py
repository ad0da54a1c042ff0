"""A table compiled for fitting: the distance of each row from its prediction, in units of its error."""

from functools import cached_property

import numpy as np

from stavetool.model.first_guess import first_guess
from stavetool.model.implied import Implied, Reach, singular
from stavetool.model.nuisances import Decomposition, decompose
from stavetool.model.predictors import Formulas, Linear, Predictor, Stacked, predictor_of
from stavetool.model.quantities import Quantities
from stavetool.table import Flags, Floats, Table

FARTHEST = 1e40  # in errors; the sixth power of a residual must not overflow
BEARABLE_ROUNDOFF = 1e-3  # in errors: the most that rounding may move a formula's value


class Model:
    """θ holds the free parameters as (value − origin)/unit, and then any explicit nuisance parameters.

    The rows are the measurements, the control measurements, any `auxiliary` rows (see `uncertain`), and the
    priors of those nuisance parameters. A `symmetrised` model has none: its shared errors are made symmetric.

    The covariance's null directions, `nulls`, are out of χ² and `dof`. The relations that they imply follow
    the table's in `relations`, unless it is `relaxed`. `like` lends those, and its origin and unit.
    """

    origin: Floats
    unit: Floats

    def __init__(
        self,
        table: Table,
        asymmetric: str = "pdg",
        *,
        symmetrised: bool = False,
        auxiliary: bool | None = None,
        relaxed: bool = False,
        like: "Model | None" = None,
    ) -> None:
        self.table, self.asymmetric, self.is_symmetrised = table, asymmetric, symmetrised
        parameters = table.free_parameters
        self._decomposition = decomposition = Decomposition(table, True) if auxiliary else decompose(table)
        if len(parameters) <= len(table.relations):
            why = "the relations leave no parameter free" if parameters else "every parameter is fixed"
            raise table.refusal(f"{why}, so there is nothing to estimate; free one")
        self.names, self.errors = tuple(p.name for p in parameters), decomposition.total
        self.nuisances = decomposition.symmetrised if symmetrised else decomposition.exact
        self.covariance, self.slopes = self.nuisances.covariance, self.nuisances.slopes
        self.count, explicit = len(parameters), self.slopes.shape[1]
        self.size, self.rows = self.count + explicit, len(self.covariance)
        self._asked_for_auxiliary = auxiliary
        self.auxiliary, offsets = decomposition.auxiliary, self.nuisances.offsets
        # What the predictions are compared with. A post-fit input moves as others add to what it knew.
        self.values = table.values if offsets is None else table.values - self.errors * offsets[: len(table)]
        self.predictor = predictor_of(table, self.errors)
        sides = [f"({each.left}) - ({each.right})" for each in table.relations]
        self._stated = Formulas(table, sides) if sides else None
        self._implied: Implied | None = None if like is None else like._implied
        if decomposition.nulls and like is None and not relaxed:
            self._implied = self._implied_relations()
        self.relations, self.relation_count = self._all_relations()
        self.dof = self.rows - len(decomposition.nulls) - self.size + self.relation_count

        self.x_errors = table.x_error if table.x_error is not None and table.x_error.any() else None
        self.skewed = bool(self.covariance.skewed.any())  # a row's own error has two sides
        self.kinked = self._padded(np.zeros(self.count, bool), (self.slopes[0] != self.slopes[1]).any(1))
        self.has_kinks = bool(self.kinked.any())  # a shared one has
        straight = self.predictor.linear.all() and (self.relations is None or self.relations.linear.all())
        self.curved = not straight or self.x_errors is not None
        self.gaussian = not (self.skewed or self.has_kinks or self.x_errors is not None)
        self.linear = self.gaussian and not self.curved
        # Holding all but the linear parameters could leave no way to meet a relation.
        self.linear_parameters = self._padded(
            self.predictor.linear & (straight or self.relations is None), True
        )

        scales: tuple[Floats, Floats] = self._scales() if like is None else (like.origin, like.unit)
        self.origin, self.unit = scales
        lower, upper = np.array([(p.min, p.max) for p in parameters]).T
        self.lower = self._padded((lower - self.origin) / self.unit, -np.inf)
        self.upper = self._padded((upper - self.origin) / self.unit, np.inf)
        self.bounded = bool(np.isfinite(lower).any() or np.isfinite(upper).any())
        self.boxed: Flags = np.isfinite(self.lower) & np.isfinite(self.upper)
        self._offset, self._design = self._affine_part()
        self.start = self.inward(
            np.clip(self.origin, lower, upper)
            if straight
            else first_guess(table, self.predictor, self.relations)
        )

    def _reach(self, values: Floats) -> Reach:
        violations, normals = np.zeros((1, 0)), np.zeros((1, self.count, 0))
        with np.errstate(all="ignore"):
            predictions, jacobian = self.predictor.with_jacobian(values[None])
            if self._stated is not None:
                violations, normals = self._stated.with_jacobian(values[None])
            distances, slopes = (predictions[0] - self.values) / self.errors, jacobian[0] / self.errors
        return Reach(self._decomposition.nulls, distances, slopes, violations[0], normals[0])

    def _implied_relations(self) -> Implied | None:
        """Judged at the start, which for a curved model `best_fit` moves to its relaxed fit."""
        table, reach = self.table, self._reach(first_guess(self.table, self.predictor, self._stated))
        if self.predictor.linear.all() and (self._stated is None or self._stated.linear.all()):
            reach.require_agreement(table)
        weights = reach.weights(len(table))
        if weights.shape[1] + len(table.relations) >= self.count:
            cause = "fixes every parameter exactly; add an uncorrelated error such as stat, or leave out one"
            raise singular(table, reach.nulls[0], cause)
        return Implied(self.predictor, weights / self.errors[:, None], self.values) if weights.size else None

    def require_agreement(self, theta: Floats) -> None:
        """Refuse null directions that the data contradict, judged at this fit."""
        self._reach(self.outward(theta)).require_agreement(self.table)

    def relation_allowances(self, theta: Floats) -> Floats:
        """How far the rounding of the measurements may have moved each relation, near this point."""
        stated, nulls = np.zeros(len(self.table.relations)), self._decomposition.nulls
        if self._implied is None:
            return stated
        distances = (self.predictions(theta) - self.values) / self.errors
        weights = self._implied.weights * self.errors[:, None]
        sizes = [null.allowance + null.tilt * np.linalg.norm(distances[null.members]) for null in nulls]
        return np.append(stated, sizes @ np.abs([null.direction @ weights[null.rows] for null in nulls]))

    def completed_null(self, narrower: "Model") -> Floats | None:
        """If one more measurement than `narrower` has makes a null direction: that, with 1 in its row."""
        if len(self.nulls) <= len(narrower.nulls) or len(self.table) != (row := len(narrower.table)) + 1:
            return None
        direction = self.nulls[:, row] @ self.nulls
        return np.asarray(direction / direction[row])

    def _all_relations(self) -> tuple[Predictor | None, int]:
        stated = len(self.table.relations)
        if self._implied is None:
            return self._stated, stated
        count = stated + self._implied.weights.shape[1]
        if self._stated is None:
            return self._implied, count
        return Stacked([(np.arange(stated), self._stated), (np.arange(stated, count), self._implied)]), count

    @cached_property
    def nulls(self) -> Floats:
        """(direction, row), orthonormal. The covariance is huge along them, and the data never scatter so."""
        directions = np.zeros((len(self._decomposition.nulls), self.rows))
        for direction, null in zip(directions, self._decomposition.nulls, strict=True):
            direction[null.rows] = null.direction
        return np.asarray(np.linalg.qr(directions.T)[0].T) if len(directions) else directions

    @cached_property
    def variances(self) -> Floats:
        """The covariance's diagonal, without what frees its null directions."""
        if not len(nulls := self.nulls):
            return self.covariance.diagonal
        along = self.covariance.project(nulls)
        return np.asarray(self.covariance.diagonal - (nulls * (along @ along.T @ nulls)).sum(0))

    def _padded(self, own: Floats | Flags, nuisances: Flags | float) -> np.ndarray:
        return (
            own
            if self.size == self.count
            else np.append(own, np.broadcast_to(nuisances, self.size - self.count))
        )

    def _scales(self) -> tuple[Floats, Floats]:
        """Those of an average keep its digits, and make its result independent of any offset or unit."""
        origin, unit = np.zeros(self.count), np.ones(self.count)
        if isinstance(self.predictor, Linear) and self.relations is None:
            quantities = np.array(self.table.quantities)
            for index, name in enumerate(self.names):
                if len(rows := np.flatnonzero(quantities == name)):
                    origin[index] = np.sort(self.table.values[rows])[len(rows) // 2]
                    unit[index] = self.errors[rows].min()
        return origin, unit

    def _affine_part(self) -> tuple[Floats, Floats]:
        """Of the distances: all but a formula's, with every nuisance parameter above 0."""
        table, offset, design = self.table, np.zeros(self.rows), np.zeros((self.size, self.rows))
        design[self.count :] = self.slopes[0]
        if self.nuisances.offsets is not None:
            offset[len(table) :] = self.nuisances.offsets[len(table) :]
        controls = [(i, p.constraint) for i, p in enumerate(table.free_parameters) if p.constraint]
        for row, (index, control) in enumerate(controls, len(table)):
            design[index, row] = self.unit[index] / control.error
            offset[row] = (self.origin[index] - control.value) / control.error
        if isinstance(self.predictor, Linear):
            design[: self.count, : len(table)] = self.predictor.design * self.unit[:, None] / self.errors
            with np.errstate(over="ignore"):
                offset[: len(table)] = (
                    self.predictor.values(self.origin[None])[0] - self.values
                ) / self.errors
            if np.abs(offset[: len(table)]).max() > FARTHEST:
                row = int(np.abs(offset[: len(table)]).argmax())
                message = f"{table.labels[row]} lies over 1e40 of its errors from the others; check its units"
                raise table.refusal(message, row)
        return offset, design

    @cached_property
    def reported(self) -> Quantities:
        """The parameters, and the derived quantities that do not depend on a predictor."""
        table = self.table
        known = {p.name for p in table.parameters}
        derived = tuple(name for name in table.derived if table.names_in(name) <= known)
        return Quantities(self, Formulas(table, derived) if derived else None, derived)

    @cached_property
    def symmetrised(self) -> "Model":
        if self.size == self.count:
            return self
        auxiliary = self._asked_for_auxiliary
        return Model(self.table, self.asymmetric, symmetrised=True, auxiliary=auxiliary, like=self)

    @cached_property
    def uncertain(self) -> "Model":
        """The model for errors on errors, in the same θ.

        What post-fit inputs know of a nuisance parameter merges with its prior only while that is Gaussian.
        Where it has an r, the knowledge becomes `auxiliary` rows, which count in `dof`. A model that was
        made with `auxiliary` true or false stays as it is.
        """
        if self._asked_for_auxiliary is not None or not self._decomposition.constrains_uncertain_sources:
            return self
        apart = Model(self.table, self.asymmetric, symmetrised=self.is_symmetrised, auxiliary=True, like=self)
        return apart if apart.auxiliary else self

    def inward(self, values: Floats) -> Floats:
        """θ from the parameters' values, with every nuisance parameter at 0."""
        theta = np.zeros((*values.shape[:-1], self.size))
        theta[..., : self.count] = (values - self.origin) / self.unit
        return theta

    def outward(self, theta: Floats) -> Floats:
        """The parameters' values, in the table's units."""
        return self.origin + self.unit * theta[..., : self.count]

    def predictions(self, theta: Floats) -> Floats:
        """f at one point, in the table's units."""
        with np.errstate(all="ignore"):
            return np.asarray(self.predictor.values(self.outward(theta[None]))[0])

    def _affine(self, theta: Floats) -> tuple[Floats, Floats]:
        distances, jacobian = self._offset + theta @ self._design, self._design[None]
        if self.has_kinks:  # at 0 the sign bit says which side's slope is wanted
            bend, own = self.slopes[1] - self.slopes[0], theta[:, self.count :]
            distances += np.minimum(own, 0) @ bend
            jacobian = jacobian.repeat(len(theta), 0)
            jacobian[:, self.count :] += np.signbit(own)[:, :, None] * bend
        return distances, jacobian

    def _with_formula(self, theta: Floats, values: Floats, slopes: Floats) -> tuple[Floats, Floats]:
        misses, slopes = (values - self.values) / self.errors, slopes / self.errors
        if self.rows == len(self.table):
            return misses, slopes
        distances, jacobian = self._affine(theta)
        jacobian = jacobian if self.has_kinks else jacobian.repeat(len(theta), 0)
        distances[:, : len(self.table)] += misses
        jacobian[:, : self.count, : len(self.table)] = slopes
        return distances, jacobian

    def distances(self, theta: Floats) -> tuple[Floats, Floats]:
        """(f − y − explicit shifts)/error (batch, row), and its Jacobian (batch or 1, parameter, row)."""
        if isinstance(self.predictor, Linear):
            return self._affine(theta)
        return self._with_formula(theta, *self.predictor.with_jacobian(theta[:, : self.count]))

    def distance_values(self, theta: Floats) -> Floats:
        """The distances alone, which for a formula cost much less."""
        if isinstance(self.predictor, Linear):
            return self._affine(theta)[0]
        misses = (self.predictor.values(theta[:, : self.count]) - self.values) / self.errors
        if self.rows == len(self.table):
            return misses
        distances = self._affine(theta)[0]
        distances[:, : len(self.table)] += misses
        return distances

    def displaced(self, theta: Floats, pulls: Floats) -> tuple[Floats, Floats, Floats]:
        """The distances with each x moved by `pulls` of its error, their Jacobian, and their slopes in x."""
        assert self.x_errors is not None
        values, jacobian, slopes = self.predictor.displaced(theta[:, : self.count], pulls * self.x_errors)
        slopes = np.where(self.x_errors > 0, slopes * self.x_errors / self.errors, 0.0)
        return *self._with_formula(theta, values, jacobian), slopes

    def violations(self, theta: Floats) -> tuple[Floats, Floats]:
        """How far each relation is from holding (batch, relation), and its gradient (batch, relation, θ)."""
        normals = np.zeros((len(theta), self.relation_count, self.size))
        if self.relations is None:
            return normals[:, :, 0], normals
        values, jacobian = self.relations.with_jacobian(theta[:, : self.count])
        normals[:, :, : self.count] = jacobian.mT
        return values, normals

    def box(self, theta: Floats) -> tuple[Floats, Floats]:
        """The bounds, with each asymmetric nuisance parameter kept to its side, where the model is smooth."""
        if not self.has_kinks:
            return self.lower, self.upper
        below = np.signbit(theta)
        return np.where(self.kinked & ~below, 0.0, self.lower), np.where(self.kinked & below, 0.0, self.upper)

    @cached_property
    def rounding(self) -> float:
        """The size of the residuals' rounding errors, taken together."""
        centred = isinstance(self.predictor, Linear) and self.relations is None
        return 0.0 if centred else 1e-15 * float(np.linalg.norm(self.table.values / self.errors))

    def roundoff(self, theta: Floats) -> Floats:
        """The formula's own rounding errors at each point, as a share of what a fit can bear."""
        moved = np.abs(self.predictor.rounding(theta[:, : self.count]) / self.errors).max(-1)
        return np.full(len(theta), moved / max(BEARABLE_ROUNDOFF, 1e3 * self.rounding))

    def ignores_sign(self, theta: Floats) -> Flags:
        """The parameters, such as a width, whose negative gives the same fit as this point."""
        mirrored = np.vstack([theta, theta * (1 - 2 * np.eye(self.count, self.size))])
        with np.errstate(all="ignore"):
            seen = np.hstack([self.distance_values(mirrored), self.violations(mirrored)[0]])
        return np.asarray((seen[1:] == seen[0]).all(1) & (theta[: self.count] != 0))
