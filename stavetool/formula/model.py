"""A parsed formula, and the model that it becomes at given positions."""

from collections.abc import Mapping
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
    parameters: tuple[str, ...]  # in order of first appearance
    postfix: tuple[Instruction, ...]  # numbers, names and functions; flat, so that nothing recurses

    def bind(self, x: Floats, fixed: Mapping[str, float]) -> "Model":
        """The model at positions `x`, as a function of the parameters that are not `fixed`."""
        return Model(self, np.asarray(x, dtype=float), fixed)


class Model:
    """Predictions for a batch of parameter vectors. NaN and infinity pass through."""

    def __init__(self, formula: Formula, x: Floats, fixed: Mapping[str, float]) -> None:
        self.parameters = tuple(name for name in formula.parameters if name not in fixed)
        self._size = len(x)
        self._tape = tape = Tape(len(self.parameters))
        slots = {name: tape.constant(value) for name, value in {**fixed, "x": x}.items()}
        slots |= {name: index for index, name in enumerate(self.parameters)}
        self._operations: list[tuple[int, Function, list[int]]] = []
        stack: list[int] = []
        for instruction in formula.postfix:
            if callable(instruction):
                arguments = [stack.pop() for _ in PARTIALS[instruction]][::-1]
                stack.append(tape.call(instruction, *arguments))
                if stack[-1] not in tape.constants and stack[-1] not in arguments:
                    self._operations.append((stack[-1], instruction, arguments))
            else:
                stack.append(
                    slots[instruction] if isinstance(instruction, str) else tape.constant(instruction)
                )
        self._result = stack.pop()
        self._values = tape.compile([self._result])

    def values(self, theta: Floats) -> Floats:
        """(B, P) → (B, N)."""
        return self._owned(self._values.run(_columns(theta))[0], len(theta))

    def with_jacobian(self, theta: Floats) -> tuple[Floats, Floats]:
        """(B, P) → the values (B, N) and their derivatives (B, P, N)."""
        program, columns = self._derivatives, _columns(theta)
        values, *slopes = program.run(columns)
        jacobian = np.empty((len(theta), len(slopes), self._size))
        for index, slope in enumerate(slopes):
            jacobian[:, index] = slope
        values = self._owned(values, len(theta))
        if not all(self.linear) and np.isnan(np.vdot(jacobian, jacobian)):
            self._take_limits(theta, values, jacobian)
        return values, jacobian

    def rounding(self, theta: Floats) -> Floats:
        """(B, N): about how far rounding has moved the values, which is far where large terms cancel."""
        return (self._owned(self._shaken.run(_columns(theta))[0], len(theta)) - self.values(theta)) / SHAKE

    @cached_property
    def _shaken(self) -> Program:
        return self._values.shaken(SHAKE * 2.0**-53)

    @cached_property
    def _phases(self) -> Program:
        waves = (np.sin, np.cos, np.tan)
        return self._tape.compile([slots[0] for _, function, slots in self._operations if function in waves])

    def phases(self, theta: Floats) -> list[Floats]:
        """(B, N) for each sine, cosine or tangent that the parameters move: its argument."""
        return [np.broadcast_to(u, (len(theta), self._size)) for u in self._phases.run(_columns(theta))]

    def _take_limits(self, theta: Floats, values: Floats, jacobian: Floats) -> None:
        """Mend 0·∞ in the chain rule, as in sqrt(a*x) at x = 0: there the value does not move."""
        lost = np.isnan(jacobian) & np.isfinite(values)[:, None]
        if lost.any():
            program = self._derivatives.replacing({np.multiply: _product_where_zero_wins})
            for index, slope in enumerate(program.run(_columns(theta))[1:]):
                np.copyto(jacobian[:, index], slope, where=lost[:, index])

    def _owned(self, array: Any, batch: int) -> Floats:
        """An array of full shape that the caller may overwrite."""
        fresh = self._result in self._tape.calls and array.shape == (batch, self._size)
        values: Floats = array if fresh else np.full((batch, self._size), array)
        return values

    @cached_property
    def _derivatives(self) -> Program:
        """Forward mode, recorded once: each slot carries only the parameters that it depends on."""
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
        return tape.compile([self._result, *(slopes[self._result][i].slot for i in range(tape.inputs))])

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
