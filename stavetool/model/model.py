"""A table as a least-squares problem: residuals and their Jacobian, in units of the errors."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np

from stavetool.errors import FitError
from stavetool.likelihood.asymmetry import Asymmetry, SharedAsymmetry, Sides
from stavetool.model.covariance import Precision
from stavetool.model.effects import decompose, total_errors
from stavetool.table import Constraint, Flags, Floats, Indices, Reference, Table

if TYPE_CHECKING:
    from stavetool.formula import Model

FARTHEST = 1e40  # in errors; the sixth power of a residual must not overflow
BEARABLE_BLUR = 1e-3  # in errors: the most that rounding may move a formula's value
Outcome = TypeVar("Outcome")


class Problem:
    """The engine's parameters are (value − origin)/unit, so that no result depends on units or offset.

    The rows are the measurements and then the control measurements. A residual is (f − y)/error.
    """

    def __init__(self, table: Table, asymmetric: str, references: tuple[Reference, ...] = ()) -> None:
        """Each of the `references` becomes one more control measurement, in the last rows."""
        self.table, self.asymmetric, self.references = table, asymmetric, references
        parameters = table.free_parameters
        if not parameters:
            raise table.refusal("every parameter is fixed, so there is nothing to estimate; free one")
        self.names = tuple(parameter.name for parameter in parameters)
        self.covariance = decompose(table)
        self.errors = total_errors(table)
        plus, minus = table.errors()
        self.sides = Sides(plus / self.errors, minus / self.errors, asymmetric)
        self.fixed = {p.name: p.fixed for p in table.parameters if p.fixed is not None}
        start = np.array([1.0 if p.start is None else p.start for p in parameters])
        lower, upper = np.array([(p.min, p.max) for p in parameters]).T

        self.model = None
        if table.model is not None and table.x is not None:
            self.model = self.model_at(table.x)
            self.linear_parameters = np.array(self.model.linear)
            controls = [p.constraint.value if p.constraint and p.start is None else None for p in parameters]
            start = np.array([given if c is None else c for given, c in zip(start, controls, strict=True)])
            self.origin, self.unit = np.zeros(len(start)), np.ones(len(start))
            if self.linear_parameters.all():  # no start is needed, and 0 is right in any units
                start = np.zeros(len(start))
            # A start on a bound is often a singular point, such as a width of 0.
            inset = np.minimum(upper - lower, np.abs(np.clip(start, lower, upper)) + np.abs(start)) / 4
            start = np.where(start < lower, lower + inset, np.where(start > upper, upper - inset, start))
        else:
            self.linear_parameters = np.ones(len(start), dtype=bool)
            self._lay_out_averages(self.fixed)
            start = np.clip(self.origin, lower, upper)
        self.start, self.lower, self.upper = (self.inward(values) for values in (start, lower, upper))
        self.bounded = bool(np.isfinite(lower).any() or np.isfinite(upper).any())

        controlled = [(i, p.constraint) for i, p in enumerate(parameters) if p.constraint]
        for reference in references:
            controlled.append(
                (self.names.index(reference.parameter), Constraint(reference.value, reference.error))
            )
            fixed, blocks = self.covariance.fixed, self.covariance.blocks
            self.covariance = replace(
                self.covariance, fixed=np.append(fixed, 1), blocks=np.append(blocks, len(fixed))
            )
        self.control_design = np.zeros((len(parameters), len(controlled)))
        self.control_offset = np.zeros(len(controlled))
        for row, (index, control) in enumerate(controlled):
            self.control_design[index, row] = self.unit[index] / control.error
            self.control_offset[row] = (self.origin[index] - control.value) / control.error
        # By kind of likelihood: the minima of a problem so like this one that no new search is needed.
        self.known_minima: dict[str, Any] | None = None
        self.dof = len(self.covariance) - len(parameters)
        self.asymmetry, self.symmetric = Asymmetry(self.sides), bool((plus == minus).all())
        if self.covariance.panels and any((s.up != -s.down).any() for s in table.sources):
            self.asymmetry, self.symmetric = self._shared_asymmetry(self.covariance.quoted), False
        self.curved = not self.linear_parameters.all()
        self.linear = self.symmetric and not self.curved

    def _lay_out_averages(self, fixed: dict[str, float]) -> None:
        table, count = self.table, len(self.names)
        position = {name: index for index, name in enumerate(self.names)}
        self.measured: Indices = np.array([position.get(name, -1) for name in table.quantities])
        self.origin, self.unit = np.zeros(count), np.ones(count)
        self._design = np.zeros((count, len(table)))
        centre = np.array([fixed.get(name, 0.0) for name in table.quantities]) if fixed else table.values * 0
        for index in range(count):
            rows = np.flatnonzero(self.measured == index)
            centre[rows] = self.origin[index] = np.sort(table.values[rows])[len(rows) // 2]
            self.unit[index] = self.errors[rows].min()
            self._design[index, rows] = self.unit[index] / self.errors[rows]
        with np.errstate(over="ignore"):
            self._offset = (centre - table.values) / self.errors
        if np.abs(self._offset).max() > FARTHEST:
            row = int(np.abs(self._offset).argmax())
            message = f"{table.labels[row]} lies over 1e40 of its errors from the others; check its units"
            raise table.refusal(message, row)

    def model_at(self, x: Floats) -> "Model":
        from stavetool.formula import parse

        assert self.table.model is not None
        return parse(self.table.model).bind(x, self.fixed)

    def inward(self, values: Floats) -> Floats:
        return (values - self.origin) / self.unit

    def outward(self, theta: Floats) -> Floats:
        return self.origin + self.unit * theta

    def distances(self, theta: Floats) -> tuple[Floats, Floats]:
        """(f − y)/error of the measurements and its Jacobian, whose batch axis may be 1."""
        if self.model is None:
            return self._offset + theta @ self._design, self._design[None]
        values, jacobian = self.model.with_jacobian(theta)
        jacobian /= self.errors
        return (values - self.table.values) / self.errors, jacobian

    def predictions(self, theta: Floats) -> Floats:
        """f at one point, in the table's units."""
        with np.errstate(all="ignore"):
            return np.asarray(self.table.values + self.errors * self.distances(theta[None])[0][0])

    def _shared_asymmetry(self, weights: Precision) -> SharedAsymmetry:
        return SharedAsymmetry(self.table, self.errors, self.covariance, self.asymmetric, weights)

    def weighted(self, weights: Precision) -> Self:
        """The same problem, with shared asymmetric shifts estimated at these weights."""
        twin = copy(self)
        twin.asymmetry = self._shared_asymmetry(weights)
        return twin

    def row_by_row(self) -> Self:
        """The same problem with shared errors made symmetric, so that no residual depends on another row."""
        if not isinstance(self.asymmetry, SharedAsymmetry):
            return self
        twin = copy(self)
        twin.sides, twin.known_minima = self.asymmetry.own_sides, None
        twin.asymmetry, twin.symmetric = (
            Asymmetry(twin.sides),
            bool((twin.sides.plus == twin.sides.minus).all()),
        )
        twin.linear = twin.symmetric and not self.curved
        return twin

    def residuals(self, theta: Floats) -> tuple[Floats, Floats]:
        """(batch, row) and (batch or 1, parameter, row)."""
        residuals, jacobian = self.distances(theta)
        if not self.symmetric:
            residuals, jacobian = self.asymmetry.residuals(residuals, jacobian)
        if len(self.control_offset):
            residuals = np.hstack([residuals, self.control_offset + theta @ self.control_design])
            controls = np.broadcast_to(self.control_design, (len(jacobian), *self.control_design.shape))
            jacobian = np.concatenate([jacobian, controls], axis=2)
        return residuals, jacobian

    def residual_values(self, theta: Floats) -> Floats:
        """The residuals alone, which for a formula cost much less."""
        if self.model is None or not self.symmetric or len(self.control_offset):
            return self.residuals(theta)[0]
        return (self.model.values(theta) - self.table.values) / self.errors

    @cached_property
    def rounding(self) -> float:
        """The size of the residuals' rounding errors, taken together."""
        return 0.0 if self.model is None else 1e-15 * float(np.linalg.norm(self.table.values / self.errors))

    def blur(self, theta: Floats) -> Floats:
        """The formula's own rounding errors at each point, as a share of what a fit can bear."""
        assert self.model is not None
        moved = np.abs(self.model.rounding(theta) / self.errors).max(1)
        return np.asarray(moved / max(BEARABLE_BLUR, 1e3 * self.rounding))

    def ignores_sign(self, theta: Floats) -> Flags:
        """The parameters, such as a width, whose negative gives the same fit as this point."""
        with np.errstate(all="ignore"):
            residuals = self.residual_values(np.vstack([theta, theta * (1 - 2 * np.eye(len(theta)))]))
        return np.asarray((residuals[1:] == residuals[0]).all(1) & (theta != 0))


@lru_cache(maxsize=16)
def problem_for(table: Table, asymmetric: str = "pdg") -> Problem:
    return Problem(table, asymmetric)


def self_consistent(
    table: Table, asymmetric: str, fit: Callable[[Problem], tuple[Outcome, Floats]], tolerance: float = 1e-5
) -> Outcome:
    """Fit until correlated percentages are percentages of the fitted values, which `fit` also returns."""
    if not any(source.follows_fit for source in table.sources):
        return fit(problem_for(table, asymmetric))[0]
    base, last_move, share = table.values if table.fitted is None else table.fitted, None, 1.0
    known: dict[str, Any] = {}
    swings = 0
    for _ in range(200):
        problem = Problem(replace(table, fitted=base), asymmetric)
        problem.known_minima = known
        outcome, fitted = fit(problem)
        move = (fitted - base) / problem.errors
        if share * np.abs(move).max() < tolerance:
            return outcome
        if last_move is not None:  # a secant's step length; it shrinks if the fit swings about the solution
            rate = float(move @ last_move / (last_move @ last_move))
            # Each of two solutions can favour the other. Ever shorter steps then end where they tie.
            swings += rate < 0 or swings > 10
            share = min(share / (1 - min(rate, 0.7)), 3 * 0.85 ** max(swings - 10, 0))
        if (np.abs(fitted - base) > 0.5 * np.abs(base) + problem.errors).any():
            known = {}
        base, last_move = base + share * (fitted - base), move
    raise FitError("the percentage errors and the fitted values did not settle; give the errors as numbers")
