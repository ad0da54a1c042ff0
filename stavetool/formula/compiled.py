"""Parsed formulas, compiled into NumPy calls for their values and derivatives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from stavetool.formula.operations import PARTIALS
from stavetool.formula.tape import Function, Program, Tape, Term
from stavetool.table import Floats

Instruction = float | str | Function

SHAKE = 256  # in units of the last place


@dataclass(frozen=True)
class Formula:
    text: str
    parameters: tuple[str, ...]  # every name but x, in order of first appearance
    postfix: tuple[Instruction, ...]  # numbers, names and functions; flat, so that nothing recurses

    def bind(self, x: Floats, fixed: Mapping[str, float]) -> "Compiled":
        """The model at positions `x`, as a function of the parameters that are not `fixed`."""
        free = [name for name in self.parameters if name not in fixed]
        return Compiled([self], free, {**fixed, "x": np.asarray(x, dtype=float)}, size=len(x))


class Compiled:
    """One formula at `size` points, or a row for each of several. NaN and infinity pass through.

    A name is one of the `parameters`, a number or column in `constants`, or a formula in `derived`.
    """

    def __init__(
        self,
        formulas: Sequence[Formula],
        parameters: Sequence[str],
        constants: Mapping[str, Any],
        derived: Mapping[str, Formula] | None = None,
        size: int | None = None,
    ) -> None:
        self.parameters, self._size = tuple(parameters), len(formulas) if size is None else size
        self._tape, self._derived = Tape(len(parameters)), derived or {}
        self._slots = {name: self._tape.constant(value) for name, value in constants.items()}
        self._slots |= {name: index for index, name in enumerate(parameters)}
        self._operations: list[tuple[int, Function, list[int]]] = []
        self._results = [self._record(formula) for formula in formulas]
        self._values = self._tape.compile(self._results)

    def _record(self, formula: Formula) -> int:
        tape, stack = self._tape, list[int]()
        for instruction in formula.postfix:
            if callable(instruction):
                arguments, known = [stack.pop() for _ in PARTIALS[instruction]][::-1], tape.size
                stack.append(tape.call(instruction, *arguments))
                if stack[-1] >= known and stack[-1] not in tape.constants:
                    self._operations.append((stack[-1], instruction, arguments))
            elif isinstance(instruction, str):
                if instruction not in self._slots:
                    self._slots[instruction] = self._record(self._derived[instruction])
                stack.append(self._slots[instruction])
            else:
                stack.append(tape.constant(instruction))
        return stack.pop()

    def values(self, theta: Floats, *more: Floats) -> Floats:
        """(B, P) → (B, N). `more` holds the last parameters, if they differ from point to point."""
        return self._rows(self._values.run([*_columns(theta), *more]), len(theta))

    def with_jacobian(self, theta: Floats, *more: Floats) -> tuple[Floats, Floats]:
        """(B, P) → the values (B, N) and their derivatives (B, P, N)."""
        inputs, count = [*_columns(theta), *more], len(self._results)
        outputs = self._derivatives[0].run(inputs)
        values, jacobian = (
            self._rows(outputs[:count], len(theta)),
            self._jacobian(outputs[count:], len(theta)),
        )
        if not all(self.linear) and np.isnan(np.vdot(jacobian, jacobian)):
            # Mend 0·∞ in the chain rule, as in sqrt(a*x) at x = 0: there the value does not move.
            lost = np.isnan(jacobian) & np.isfinite(values)[:, None]
            if lost.any():
                limits = self._derivatives[0].replacing({np.multiply: _product_where_zero_wins}).run(inputs)
                np.copyto(jacobian, self._jacobian(limits[count:], len(theta)), where=lost)
        return values, jacobian

    def rounding(self, theta: Floats) -> Floats:
        """(B, N): about how far rounding has moved the values, which is far where large terms cancel."""
        return (self._rows(self._shaken.run(_columns(theta)), len(theta)) - self.values(theta)) / SHAKE

    def phases(self, theta: Floats) -> list[Floats]:
        """(B, N or 1) for each sine, cosine or tangent that the parameters move: its argument."""
        return self._phases.run(_columns(theta)) if self._phases.outputs else []

    @cached_property
    def _shaken(self) -> Program:
        return self._values.shaken(SHAKE * 2.0**-53)

    @cached_property
    def _phases(self) -> Program:
        waves = (np.sin, np.cos, np.tan)
        return self._tape.compile([slots[0] for _, function, slots in self._operations if function in waves])

    def _rows(self, outputs: list[Any], batch: int) -> Floats:
        """An array of full shape that the caller may overwrite."""
        if len(outputs) > 1:
            return np.concatenate([a if a.ndim else np.full((batch, 1), a) for a in outputs], axis=1)
        fresh = self._results[0] in self._tape.calls and outputs[0].shape == (batch, self._size)
        values: Floats = outputs[0] if fresh else np.full((batch, self._size), outputs[0])
        return values

    def _jacobian(self, slopes: list[Any], batch: int) -> Floats:
        _, parameters, rows, constant = self._derivatives
        jacobian = np.empty((batch, len(self.parameters), self._size))
        jacobian[:] = constant
        if len(self._results) > 1 and slopes:
            jacobian[:, parameters, rows] = np.concatenate(slopes, axis=1)
        else:
            for index, slope in zip(parameters, slopes, strict=True):
                jacobian[:, index] = slope
        return jacobian

    @cached_property
    def _derivatives(self) -> tuple[Program, list[int], list[int], Floats]:
        """The program, the parameter and formula of each slope that it gives, and the constant slopes.

        Forward mode, recorded once: each slot carries only the parameters that it depends on.
        """
        tape = self._tape
        slopes = {index: {index: Term(tape, tape.one)} for index in range(tape.inputs)}
        for slot, function, arguments in self._operations:
            terms = [Term(tape, each) for each in (slot, *arguments)]
            total: dict[int, Term] = {}
            for argument, rule in zip(arguments, PARTIALS[function], strict=True):
                if argument in slopes:
                    partial = rule(*terms)
                    for index, slope in slopes[argument].items():
                        part = slope * partial
                        total[index] = total[index] + part if index in total else part
            slopes[slot] = total
        constant, varying = np.zeros((tape.inputs, self._size)), []
        for row, result in enumerate(self._results):
            for index, slope in slopes.get(result, {}).items():
                if slope.slot in tape.constants:
                    constant[index, row if len(self._results) > 1 else slice(None)] = tape.constants[
                        slope.slot
                    ]
                else:
                    varying.append((index, row, slope.slot))
        parameters, rows, slots = ([entry[part] for entry in varying] for part in range(3))
        return tape.compile([*self._results, *slots]), parameters, rows, constant

    @cached_property
    def linear(self) -> tuple[bool, ...]:
        """Flags a maximal set of free parameters in which the model is jointly affine."""
        count = len(self.parameters)
        depends = {index: {index} for index in range(count)}
        clashes: list[set[int]] = [set() for _ in range(count)]
        for slot, function, arguments in self._operations:
            first, last = (depends.get(arguments[end], set()) for end in (0, -1))
            depends[slot] = first | last
            if function is np.multiply:
                for one, other in ((first, last), (last, first)):
                    for index in one:
                        clashes[index] |= other
            elif function not in (np.add, np.subtract, np.negative):
                for index in last if function is np.divide else depends[slot]:
                    clashes[index].add(index)
        candidates = {index for index in range(count) if index not in clashes[index]}
        chosen: set[int] = set()
        for index in sorted(candidates, key=lambda index: (len(clashes[index] & candidates), index)):
            if not clashes[index] & chosen:
                chosen.add(index)
        return tuple(index in chosen for index in range(count))


def _columns(theta: Floats) -> list[Floats]:
    return list(np.asarray(theta, dtype=float).T[:, :, None])


def _product_where_zero_wins(u: Any, v: Any) -> Any:
    return np.where((u == 0) | (v == 0), 0.0, u * v)
