"""What a table says of its parameters."""

import math
from dataclasses import dataclass
from typing import Literal

from stavetool.errors import Place


@dataclass(frozen=True)
class Constraint:
    """A control measurement of one parameter, which every method uses as one more input.

    `value` and `error` are in the parameter's unit, and `r` is the relative error on that error.

        Parameter("background", constraint=Constraint(5.0, 1.0, r=0.2))
    """

    value: float
    error: float
    r: float = 0.0


@dataclass(frozen=True)
class Prior:
    """What `bayes` believes of a parameter beforehand. The other methods ignore it.

    The `arguments` are (mean, sd) for the `kind` normal, (tau,) for exponential, (low, high) for uniform
    and log-uniform, and none for flat.

        Parameter("tau", prior=Prior("log-uniform", (0.1, 100)))
    """

    kind: Literal["flat", "normal", "exponential", "uniform", "log-uniform"] = "flat"
    arguments: tuple[float, ...] = ()


@dataclass(frozen=True)
class Parameter:
    """One parameter of a model, for `with_model`.

    `name` is as in the formula or the function. The fit sets out from `start`, keeps between `min` and
    `max`, or holds it at `fixed`. `constraint` is a control measurement of it, and `prior` is for `bayes`.

        with_model(table, "a * exp(-x/tau)", Parameter("a", min=0), Parameter("tau", start=2))
    """

    name: str
    start: float | None = None
    fixed: float | None = None
    min: float = -math.inf
    max: float = math.inf
    constraint: Constraint | None = None
    prior: Prior = Prior()
    place: Place | None = None


@dataclass(frozen=True)
class Relation:
    """An exact equation between formulas of the parameters."""

    left: str
    right: str
    place: Place | None = None

    def __str__(self) -> str:
        return f"{self.left} = {self.right}"
