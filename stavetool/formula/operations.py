"""What a formula may compute, and the derivative of each operation."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from stavetool.formula.tape import Function, Term


def erf(u: Any) -> Any:
    return np.vectorize(math.erf, otypes=[float])(u)


def erfc(u: Any) -> Any:
    return np.vectorize(math.erfc, otypes=[float])(u)


def sinc(u: Any) -> Any:
    """sin(u)/u, where NumPy's own has π in it."""
    return np.sinc(u / np.pi)


def _slope_of_sinc(u: Any) -> Any:
    small = np.abs(u) < 1e-2  # where the exact form cancels, the series is good to the last digits
    return np.where(
        small, u * (u * u / 30 - u**4 / 840 - 1 / 3), (np.cos(u) - sinc(u)) / np.where(small, 1, u)
    )


def _log_of_base(u: Any) -> Any:
    """0**a is 0 whatever a is, so its derivative must not pick up log(0)."""
    return np.log(np.where(u == 0, 1.0, u))


def _is_above(u: Any, v: Any) -> Any:
    return np.heaviside(u - v, 0.5)


def _bell(u: Term) -> Term:
    return (-(u**2)).apply(np.exp) * (2 / math.sqrt(math.pi))


def _root_of_one_minus_square(u: Term) -> Term:
    return (-(u**2) + 1).apply(np.sqrt)


# For each argument, the partial derivative from the result f and the arguments.
PARTIALS: dict[Function, tuple[Callable[..., Term | float], ...]] = {
    np.add: (lambda f, u, v: 1.0, lambda f, u, v: 1.0),
    np.subtract: (lambda f, u, v: 1.0, lambda f, u, v: -1.0),
    np.multiply: (lambda f, u, v: v, lambda f, u, v: u),
    np.divide: (lambda f, u, v: 1 / v, lambda f, u, v: -f / v),
    np.power: (lambda f, u, v: v * u ** (v - 1), lambda f, u, v: f * u.apply(_log_of_base)),
    np.arctan2: (lambda f, u, v: v / (u**2 + v**2), lambda f, u, v: -u / (u**2 + v**2)),
    np.hypot: (lambda f, u, v: u / f, lambda f, u, v: v / f),
    np.maximum: (lambda f, u, v: u.apply(_is_above, v), lambda f, u, v: v.apply(_is_above, u)),
    np.minimum: (lambda f, u, v: v.apply(_is_above, u), lambda f, u, v: u.apply(_is_above, v)),
    np.negative: (lambda f, u: -1.0,),
    np.absolute: (lambda f, u: u.apply(np.sign),),
    np.sqrt: (lambda f, u: 0.5 / f,),
    np.cbrt: (lambda f, u: (1 / 3) / f**2,),
    np.exp: (lambda f, u: f,),
    np.expm1: (lambda f, u: u.apply(np.exp),),
    np.log: (lambda f, u: 1 / u,),
    np.log2: (lambda f, u: (1 / math.log(2)) / u,),
    np.log10: (lambda f, u: (1 / math.log(10)) / u,),
    np.log1p: (lambda f, u: 1 / (u + 1),),
    np.sin: (lambda f, u: u.apply(np.cos),),
    np.cos: (lambda f, u: -u.apply(np.sin),),
    np.tan: (lambda f, u: f**2 + 1,),
    np.arcsin: (lambda f, u: 1 / _root_of_one_minus_square(u),),
    np.arccos: (lambda f, u: -1 / _root_of_one_minus_square(u),),
    np.arctan: (lambda f, u: 1 / (u**2 + 1),),
    np.sinh: (lambda f, u: u.apply(np.cosh),),
    np.cosh: (lambda f, u: u.apply(np.sinh),),
    np.tanh: (lambda f, u: 1 / u.apply(np.cosh) ** 2,),
    np.arcsinh: (lambda f, u: 1 / u.apply(np.hypot, 1.0),),
    np.arccosh: (lambda f, u: 1 / (u**2 - 1).apply(np.sqrt),),
    np.arctanh: (lambda f, u: -1 / (u**2 - 1),),
    sinc: (lambda f, u: u.apply(_slope_of_sinc),),
    erf: (lambda f, u: _bell(u),),
    erfc: (lambda f, u: -_bell(u),),
}

_CIRCULAR = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
_AS_IN_NUMPY = ("sqrt", "cbrt", "exp", "expm1", "log", "log2", "log10", "log1p", "hypot", *_CIRCULAR)

FUNCTIONS: dict[str, Function] = {
    **{name: getattr(np, name) for name in _AS_IN_NUMPY},
    **{prefix + name: getattr(np, "arc" + name) for name in (*_CIRCULAR, "tan2") for prefix in ("a", "arc")},
    "ln": np.log,
    "abs": np.absolute,
    "pow": np.power,
    "min": np.minimum,
    "max": np.maximum,
    "sinc": sinc,
    "erf": erf,
    "erfc": erfc,
}
