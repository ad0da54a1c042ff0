"""A list of NumPy calls, with constants folded and repeated work shared while it is recorded."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

Function = Callable[..., Any]


@dataclass(frozen=True, eq=False)
class Program:
    """The calls that some outputs need. A register is reused once its array is dead."""

    registers: list[Any]  # the inputs' places first, then constants and scratch space
    steps: list[tuple[Function, int, int | None, int]]  # function, its one or two arguments, its result
    outputs: list[int]

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        held = [*inputs, *self.registers[len(inputs) :]]
        for function, first, second, result in self.steps:
            held[result] = function(held[first]) if second is None else function(held[first], held[second])
        return [held[output] for output in self.outputs]

    def replacing(self, functions: Mapping[Function, Function]) -> "Program":
        steps = [(functions.get(f, f), first, second, result) for f, first, second, result in self.steps]
        return Program(self.registers, steps, self.outputs)

    def shaken(self, size: float) -> "Program":
        """The same calls, each wrong by its own share of this relative size."""

        def off_by(function: Function, factor: float) -> Function:
            return lambda *arguments: function(*arguments) * factor

        steps = [
            (off_by(f, 1 + size * (1 + math.cos(2.4 * index) / 2)), first, second, result)
            for index, (f, first, second, result) in enumerate(self.steps)
        ]
        return Program(self.registers, steps, self.outputs)


class Tape:
    """Every quantity is a slot: an input, a constant, or a call on earlier slots."""

    def __init__(self, inputs: int) -> None:
        self.inputs = self.size = inputs
        self.constants: dict[int, Any] = {}
        self.calls: dict[int, tuple[Function, tuple[int, ...]]] = {}
        self._known: dict[object, int] = {}
        self.one = self.constant(1.0)

    def _slot(self, key: object) -> int:
        slot = self._known.setdefault(key, self.size)
        self.size += slot == self.size
        return slot

    def constant(self, value: Any) -> int:
        scalar = np.ndim(value) == 0
        slot = self._slot(float(value).hex() if scalar else object())
        self.constants[slot] = np.float64(value) if scalar else value
        return slot

    def call(self, function: Function, *arguments: int) -> int:
        if function in (np.multiply, np.divide, np.power) and arguments[1] == self.one:
            return arguments[0]
        if function is np.multiply and arguments[0] == self.one:
            return arguments[1]
        if function is np.power and arguments[1] == self.constant(2.0):
            return self.call(np.square, arguments[0])
        key = (function, arguments)
        if key not in self._known and all(argument in self.constants for argument in arguments):
            with np.errstate(all="ignore"):
                self._known[key] = self.constant(function(*(self.constants[a] for a in arguments)))
        slot = self._slot(key)
        if slot not in self.constants:
            self.calls[slot] = key
        return slot

    def compile(self, outputs: Sequence[int]) -> Program:
        last_use = dict.fromkeys(outputs, self.size)
        for slot in reversed(self.calls):
            if slot in last_use:
                for argument in self.calls[slot][1]:
                    last_use.setdefault(argument, slot)
        fixed = [*range(self.inputs), *(slot for slot in self.constants if slot in last_use)]
        register = {slot: index for index, slot in enumerate(fixed)}
        registers = [self.constants.get(slot) for slot in fixed]
        spare: list[int] = []
        steps = []
        for slot, (function, arguments) in self.calls.items():
            if slot in last_use:
                spare += {register[a] for a in arguments if last_use[a] == slot}
                if not spare:
                    spare.append(len(registers))
                    registers.append(None)
                register[slot] = spare.pop()
                second = register[arguments[1]] if len(arguments) == 2 else None
                steps.append((function, register[arguments[0]], second, register[slot]))
        return Program(registers, steps, [register[output] for output in outputs])


@dataclass(frozen=True)
class Term:
    """A slot that records the arithmetic done on it, so that derivatives can be written as formulas."""

    tape: Tape
    slot: int

    def apply(self, function: Function, *others: "Term | float") -> "Term":
        slots = [other.slot if isinstance(other, Term) else self.tape.constant(other) for other in others]
        return Term(self.tape, self.tape.call(function, self.slot, *slots))

    def __add__(self, other: "Term | float") -> "Term":
        return self.apply(np.add, other)

    def __sub__(self, other: "Term | float") -> "Term":
        return self.apply(np.subtract, other)

    def __mul__(self, other: "Term | float") -> "Term":
        return self.apply(np.multiply, other)

    def __truediv__(self, other: "Term | float") -> "Term":
        return self.apply(np.divide, other)

    def __pow__(self, other: "Term | float") -> "Term":
        return self.apply(np.power, other)

    def __neg__(self) -> "Term":
        return self.apply(np.negative)

    def __rtruediv__(self, other: float) -> "Term":
        return Term(self.tape, self.tape.constant(other)) / self
