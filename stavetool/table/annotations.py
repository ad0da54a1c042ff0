"""What a file says besides its data: predictions to compare with, labels, and expected results."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from stavetool.errors import Place
from stavetool.table.basics import AVERAGE, Floats, Frozen


@dataclass(frozen=True)
class Reference:
    """A prediction that the results are compared with."""

    name: str
    value: float
    error: float = 0.0  # the upper one, if `minus` is given
    parameter: str = AVERAGE
    minus: float | None = None  # the lower error, where it differs
    last_digit: int | None = field(default=None, compare=False)  # the power of ten of the value's, as typed

    @property
    def sides(self) -> tuple[float, float]:
        """The lower and the upper error."""
        return self.error if self.minus is None else self.minus, self.error

    @property
    def parts(self) -> tuple["Reference", ...]:
        return (self,)


@dataclass(frozen=True, eq=False)
class JointReference(Frozen):
    """A prediction of several quantities at once."""

    name: str
    parts: tuple[Reference, ...]
    correlation: Floats


@dataclass(frozen=True)
class Axis:
    label: str = ""
    range: tuple[float, float] | None = None
    log: bool | None = None  # None leaves it to the figure


@dataclass(frozen=True)
class Display:
    """How the file wants its figures and reports labelled."""

    x: Axis = Axis()
    y: Axis = Axis()
    methods: Mapping[str, str] = field(default_factory=dict)  # method → the name to show


@dataclass(frozen=True)
class Expectation:
    """One entry of an `expect` block."""

    method: str
    figures: Mapping[str, tuple[float, float]]  # name → (expected value, allowed difference)
    parameter: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)  # for `Options.parse`
    place: Place | None = None
