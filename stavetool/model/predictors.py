"""What predicts each row: a linear map, formulas, a curve, or several of them side by side."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from stavetool.table import Flags, Floats, Indices, Table

if TYPE_CHECKING:
    from stavetool.formula import Compiled

WIDE_BIN = 3.0  # a bin whose edges differ by more than this factor is integrated in log x
PLAIN_NODES = 16  # a finer rule than this is only asked for by a peak or a singular edge


class Predictor:
    """Predictions for a batch of parameter vectors, in the table's units. All else here is a hint."""

    linear: Flags  # a set of parameters in which it is jointly affine
    costly = False  # each call runs the user's own code, and derivatives are only numerical
    positions: Floats | None = None  # the x of the rows that are points of a curve
    curve_rows: Indices | slice = slice(None)  # and which those are

    def values(self, theta: Floats) -> Floats:
        """(batch, parameter) → (batch, row)."""
        return self.with_jacobian(theta)[0]

    def with_jacobian(self, theta: Floats) -> tuple[Floats, Floats]:
        """The values, and their derivatives (batch or 1, parameter, row)."""
        raise NotImplementedError

    def displaced(self, theta: Floats, shifts: Floats) -> tuple[Floats, Floats, Floats]:
        """With each x moved by `shifts` (batch, row): the values, the Jacobian and the slopes in x."""
        return *self.with_jacobian(theta), np.zeros(shifts.shape)

    def rounding(self, theta: Floats) -> Floats | float:
        """How far rounding has moved the values."""
        return 0.0

    def phases(self, theta: Floats) -> list[Floats]:
        """The argument (batch, row or 1) of each wave that the parameters move."""
        return []

    def failure(self, theta: Floats) -> str:
        """Why it has no value at this one point, if it can tell."""
        return ""


class Linear(Predictor):
    def __init__(self, constant: Floats, design: Floats) -> None:
        self.constant, self.design, self.linear = constant, design, np.ones(len(design), dtype=bool)

    def with_jacobian(self, theta: Floats) -> tuple[Floats, Floats]:
        return self.constant + theta @ self.design, self.design[None]


class Formulas(Predictor):
    """A row for each formula or, given `columns` of predictors, one formula at each point."""

    def __init__(
        self, table: Table, texts: Sequence[str], columns: Mapping[str, Floats] | None = None
    ) -> None:
        self._table, self._columns = table, columns or {}
        position = {text: index for index, text in enumerate(dict.fromkeys(texts))}
        self._texts = list(position)
        self._order = (
            np.array([position[text] for text in texts]) if len(self._texts) < len(texts) else slice(None)
        )
        self._compiled = self._compile()
        self.linear = np.array(self._compiled.linear, dtype=bool)
        self.positions = self._columns.get("x")

    def _compile(self, *variables: str) -> "Compiled":
        from stavetool.formula import Compiled, Formula, parse

        table = self._table
        names = {parameter.name for parameter in table.parameters}  # a quantity's name need not be a formula
        constants: dict[str, Any] = {p.name: p.fixed for p in table.parameters if p.fixed is not None}
        return Compiled(
            [Formula(text, (text,), (text,)) if text in names else parse(text) for text in self._texts],
            [*(p.name for p in table.free_parameters), *variables],
            constants | dict(self._columns),
            {name: parse(text) for name, text in table.derived.items()},
            next(map(len, self._columns.values()), None),
        )

    @cached_property
    def _with_free_x(self) -> "Compiled":
        return self._compile("x")

    def values(self, theta: Floats) -> Floats:
        return self._compiled.values(theta)[:, self._order]

    def with_jacobian(self, theta: Floats) -> tuple[Floats, Floats]:
        values, jacobian = self._compiled.with_jacobian(theta)
        return values[:, self._order], jacobian[:, :, self._order]

    def displaced(self, theta: Floats, shifts: Floats) -> tuple[Floats, Floats, Floats]:
        if self.positions is None:
            return super().displaced(theta, shifts)
        values, jacobian = self._with_free_x.with_jacobian(theta, self.positions + shifts)
        return values, jacobian[:, :-1], jacobian[:, -1]

    def rounding(self, theta: Floats) -> Floats:
        return self._compiled.rounding(theta)[:, self._order]

    def phases(self, theta: Floats) -> list[Floats]:
        return self._compiled.phases(theta)


class BinMeans(Predictor):
    """A curve's mean over each bin, from its values at the nodes of a quadrature."""

    def __init__(self, curve: Predictor, weights: Floats, centres: Floats) -> None:
        self.curve, self.weights, self.positions = curve, weights, centres
        self.linear, self.costly = curve.linear, curve.costly

    def _mean(self, at_nodes: Floats) -> Floats:
        return np.asarray(
            np.vecdot(at_nodes.reshape(*at_nodes.shape[:-1], *self.weights.shape), self.weights)
        )

    def values(self, theta: Floats) -> Floats:
        return self._mean(self.curve.values(theta))

    def with_jacobian(self, theta: Floats) -> tuple[Floats, Floats]:
        values, jacobian = self.curve.with_jacobian(theta)
        return self._mean(values), self._mean(jacobian)

    def displaced(self, theta: Floats, shifts: Floats) -> tuple[Floats, Floats, Floats]:
        moved = self.curve.displaced(theta, shifts.repeat(self.weights.shape[1], axis=-1))
        values, jacobian, slopes = map(self._mean, moved)
        return values, jacobian, slopes

    def rounding(self, theta: Floats) -> Floats | float:
        moved = self.curve.rounding(theta)
        return self._mean(moved) if isinstance(moved, np.ndarray) else moved

    def phases(self, theta: Floats) -> list[Floats]:
        return self.curve.phases(theta)

    def failure(self, theta: Floats) -> str:
        return self.curve.failure(theta)


class Stacked(Predictor):
    """Several predictors, each for its own rows."""

    def __init__(self, parts: Sequence[tuple[Indices, Predictor]]) -> None:
        self.rows, self.parts = [rows for rows, _ in parts], [part for _, part in parts]
        self.order = np.argsort(np.concatenate(self.rows))
        self.linear = np.all([part.linear for part in self.parts], axis=0)
        self.costly = any(part.costly for part in self.parts)
        curves = [
            (rows[part.curve_rows], part.positions) for rows, part in parts if part.positions is not None
        ]
        if curves:
            self.curve_rows, self.positions = (np.concatenate(column) for column in zip(*curves, strict=True))

    def _joined(self, pieces: Sequence[Floats], batch: int) -> Floats:
        whole = [piece if len(piece) == batch else piece.repeat(batch, 0) for piece in pieces]
        return np.concatenate(whole, axis=-1)[..., self.order]

    def values(self, theta: Floats) -> Floats:
        return self._joined([part.values(theta) for part in self.parts], len(theta))

    def with_jacobian(self, theta: Floats) -> tuple[Floats, Floats]:
        pieces = zip(*(part.with_jacobian(theta) for part in self.parts), strict=True)
        values, jacobian = (self._joined(each, len(theta)) for each in pieces)
        return values, jacobian

    def displaced(self, theta: Floats, shifts: Floats) -> tuple[Floats, Floats, Floats]:
        moved = (
            part.displaced(theta, shifts[:, rows]) for rows, part in zip(self.rows, self.parts, strict=True)
        )
        values, jacobian, slopes = (self._joined(each, len(theta)) for each in zip(*moved, strict=True))
        return values, jacobian, slopes

    def rounding(self, theta: Floats) -> Floats:
        pairs = zip(self.rows, self.parts, strict=True)
        return self._joined(
            [np.zeros((1, len(rows))) + part.rounding(theta) for rows, part in pairs], len(theta)
        )

    def phases(self, theta: Floats) -> list[Floats]:
        return [phase for part in self.parts for phase in part.phases(theta)]

    def failure(self, theta: Floats) -> str:
        return "".join(part.failure(theta) for part in self.parts)


def _quadrature(bins: Floats, count: int) -> tuple[Floats, Floats]:
    """(bin, node): Gauss–Legendre nodes, and weights that sum to 1."""
    nodes, weights = np.polynomial.legendre.leggauss(count)
    steps = (1 + nodes) / 2
    if count > PLAIN_NODES:  # crowd them towards the edges, where x^-0.5 and its like are singular
        steps, weights = steps**3 * (10 - 15 * steps + 6 * steps**2), weights * (steps * (1 - steps)) ** 2
    low, high = bins[:, :1], bins[:, 1:]
    wide = (low > 0) & (high > WIDE_BIN * low)
    x = np.where(
        wide, low * (high / np.where(wide, low, np.inf) + ~wide) ** steps, low + (high - low) * steps
    )
    weights = weights * np.where(wide, x, 1.0)
    return x, weights / weights.sum(1, keepdims=True)


def curve_at(table: Table, columns: Mapping[str, Floats], errors: Floats | None = None) -> Predictor:
    """The model at these values of its predictors. `errors` set the steps of numerical derivatives."""
    if table.function is not None:
        from stavetool.model.function import Function

        return Function(table, columns, errors)
    assert table.model is not None
    return Formulas(table, [table.model], columns)


def _curve(table: Table, rows: Indices, errors: Floats) -> Predictor:
    columns = {name: column[rows] for name, column in table.at.items()}
    columns |= {} if table.x is None else {"x": table.x[rows]}
    if table.bins is None or np.isnan(table.bins[rows]).all():
        return curve_at(table, columns or {"x": np.zeros(len(rows))}, errors[rows])
    centres = columns["x"]
    x, weights = _quadrature(
        np.where(np.isnan(table.bins[rows]), centres[:, None], table.bins[rows]), table.bin_nodes
    )
    columns = {name: column.repeat(table.bin_nodes) for name, column in columns.items()} | {"x": x.ravel()}
    return BinMeans(curve_at(table, columns, errors[rows].repeat(table.bin_nodes)), weights, centres)


def _linear(table: Table, rows: Indices) -> Linear:
    """For the rows that measure one parameter, or have a linear theory."""
    position = {p.name: index for index, p in enumerate(table.parameters)}
    design = np.zeros((len(position) + 1, len(rows)))
    design[[position.get(table.quantities[row], -1) for row in rows.tolist()], np.arange(len(rows))] = 1
    for name, column in table.slopes.items():
        design[position[name]] += np.nan_to_num(column[rows])
    constant = np.array([p.fixed or 0.0 for p in table.parameters]) @ design[:-1]
    constant += 0 if table.theory is None else np.nan_to_num(table.theory[rows])
    return Linear(constant, design[[position[p.name] for p in table.free_parameters]])


def predictor_of(table: Table, errors: Floats) -> Predictor:
    parts: list[tuple[Indices, Predictor]] = []
    formulas = np.zeros(len(table), dtype=bool)
    if table.measures or table.derived:
        formulas[:] = [
            s != q or s in table.derived for s, q in zip(table.subjects, table.quantities, strict=True)
        ]
    placed, predictors = formulas & False, {"x", *table.at} - {p.name for p in table.parameters}
    for text in dict.fromkeys(table.subjects[row] for row in np.flatnonzero(formulas).tolist()):
        if predictors & table.names_in(text):  # a curve of its own
            rows = np.flatnonzero([subject == text for subject in table.subjects])
            parts.append((rows, _curve(replace(table, model=text, function=None), rows, errors)))
            placed[rows] = True
    if (formulas & ~placed).any():  # direct measurements join them, since one predictor is faster than two
        formulas |= np.array(table.quantities) != ""
        rows = np.flatnonzero(formulas & ~placed)
        parts.append((rows, Formulas(table, [table.subjects[row] for row in rows.tolist()])))
    if len(table.points):
        parts.append((table.points, _curve(table, table.points, errors)))
    formulas[table.points] = True
    if len(rows := np.flatnonzero(~formulas)):
        parts.append((rows, _linear(table, rows)))
    return parts[0][1] if len(parts) == 1 else Stacked(parts)
