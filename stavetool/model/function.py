"""A Python function as the model. It may be slow, take one point at a time, and fail at a trial point."""

import inspect
import warnings
from collections.abc import Mapping

import numpy as np

from stavetool.model.predictors import Predictor
from stavetool.table import Floats, Table

FIRST_STEP = 1e-6  # of a parameter's size, for its numerical derivative
LONGEST_STEP = 1e-2
# In errors, how far a step should move the curve: above an integrator's noise, and within the linear range.
LEAST_CHANGE, WANTED_CHANGE, MOST_CHANGE = 1e-5, 1e-3, 3e-2


class Function(Predictor):
    costly = True

    def __init__(self, table: Table, columns: Mapping[str, Floats], errors: Floats | None) -> None:
        assert table.function is not None
        self.function, self.errors, self.positions = table.function, errors, columns.get("x")
        taken, free = inspect.signature(table.function).parameters, table.free_parameters
        self.size = len(next(iter(columns.values())))
        self.columns = {name: column for name, column in columns.items() if name in taken}
        self.fixed = {p.name: p.fixed for p in table.parameters if p.fixed is not None and p.name in taken}
        self.arguments = {p.name: index for index, p in enumerate(free) if p.name in taken}
        self.linear = np.array([p.name not in taken for p in free])
        self.typical = np.array([abs(p.start or 1.0) for p in free])
        self.upper = np.array([p.max for p in free])
        self.takes_arrays: bool | None = None  # learnt from the first call that works

    def _run(self, theta: Floats, columns: Mapping[str, Floats]) -> Floats:
        named = self.fixed | {name: float(theta[index]) for name, index in self.arguments.items()}
        if self.takes_arrays is not False:
            try:
                values = np.array(
                    self.function(**{k: v.copy() for k, v in columns.items()}, **named), dtype=float
                )
                if values.shape == (self.size,):
                    self.takes_arrays = True
                    return values
            except Exception:
                if self.takes_arrays:
                    raise
        points = ({name: float(column[row]) for name, column in columns.items()} for row in range(self.size))
        values = np.array([self.function(**point, **named) for point in points], dtype=float).reshape(
            self.size
        )
        self.takes_arrays = bool(self.takes_arrays)
        return values

    def _call(self, theta: Floats, columns: Mapping[str, Floats]) -> Floats:
        """NaN where the function fails, which turns the fit away from there."""
        try:
            with warnings.catch_warnings(action="ignore"):
                return self._run(theta, columns) if np.isfinite(theta).all() else np.full(self.size, np.nan)
        except Exception:
            return np.full(self.size, np.nan)

    def _slope(self, theta: Floats, index: int, values: Floats, columns: Mapping[str, Floats]) -> Floats:
        def difference(step: float) -> Floats:
            for sign in (1, -1) if theta[index] + step <= self.upper[index] else (-1,):
                moved = theta.copy()
                moved[index] += sign * step
                slope = (self._call(moved, columns) - values) / (moved[index] - theta[index])
                if np.isfinite(slope).all():
                    break
            return np.asarray(slope)

        step = FIRST_STEP * (abs(theta[index]) or self.typical[index])
        slope = difference(step)
        if self.errors is not None:
            change = float(np.linalg.norm(slope / self.errors)) * step
            if change < LEAST_CHANGE or change > MOST_CHANGE:
                longest = LONGEST_STEP * max(abs(theta[index]), self.typical[index])
                step = max(min(step * WANTED_CHANGE / (change or 1e-300), longest), 1e-4 * step)
                slope = difference(step)
        return slope

    def _differentiated(self, theta: Floats, columns: Mapping[str, Floats]) -> tuple[Floats, Floats]:
        values, jacobian = self._call(theta, columns), np.zeros((len(theta), self.size))
        for index in self.arguments.values() if np.isfinite(values).any() else ():
            jacobian[index] = self._slope(theta, index, values, columns)
        return values, jacobian

    def values(self, theta: Floats) -> Floats:
        return np.reshape([self._call(point, self.columns) for point in theta], (-1, self.size))

    def with_jacobian(self, theta: Floats) -> tuple[Floats, Floats]:
        points, copies = np.unique(theta, axis=0, return_inverse=True)
        values, jacobian = zip(*(self._differentiated(point, self.columns) for point in points), strict=True)
        return np.array(values)[copies.ravel()], np.array(jacobian)[copies.ravel()]

    def displaced(self, theta: Floats, shifts: Floats) -> tuple[Floats, Floats, Floats]:
        if "x" not in self.columns:
            return super().displaced(theta, shifts)
        found = []
        for point, x in zip(theta, self.columns["x"] + shifts, strict=True):
            values, jacobian = self._differentiated(point, self.columns | {"x": x})
            ahead = x + FIRST_STEP * np.clip(np.abs(x), 1e-3 * np.ptp(x), np.ptp(x) or np.inf)
            found.append(
                (values, jacobian, (self._call(point, self.columns | {"x": ahead}) - values) / (ahead - x))
            )
        values, jacobian, slopes = (np.array(column) for column in zip(*found, strict=True))
        return values, jacobian, slopes

    def failure(self, theta: Floats) -> str:
        try:
            with warnings.catch_warnings(action="ignore"):
                self._run(theta, self.columns)
        except Exception as error:
            return f"it raises {type(error).__name__}: {error}"
        return ""
