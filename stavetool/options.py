"""The settings of a run, parsed once for the command line, `expect` blocks and the Python API."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from statistics import NormalDist
from typing import Any, Self

from stavetool.errors import InputError
from stavetool.table import MAX_R, Table, suggestion

ONE_SIGMA = math.erf(math.sqrt(0.5))
MAX_SIGMA = 7.0

CHOICES = {
    "interval": ("toys", "bartlett", "asymptotic"),
    "criterion": ("both", "aic", "bic"),
    "membership": ("auto", "measurement", "group"),
    "asymmetric": ("pdg", "linear-variance"),
    "tau": ("reml", "dl", "pm"),
}

Progress = Callable[[str, float], None]


def _no_progress(task: str, fraction: float) -> None:
    """Progress is ignored unless the caller asks for it."""


@dataclass(frozen=True)
class Options:
    """The command's long options, as a combiner receives them. `combine` and `analyse` take them as keywords.

    `cl` is the intervals' confidence level. `r` replaces the file's errors on errors, and `exclude` names
    measurements or groups to leave out. `asymmetric` is the rule for errors with two sides, `predict` the x
    at which to give the curve, and `seed` seeds all that is random. `progress(task, fraction)` is called
    during long work. The rest are for some methods: `interval` and `toys` for gvm; `criterion`, `membership`
    and `components` for gmm; `tolerance` for chi2; `tau` and `interval` for random. Only `parse` checks them.

        options = Options().parse({"cl": "95%", "r": 0.2})
    """

    cl: float = ONE_SIGMA
    r: float | None = None
    interval: str = "toys"
    toys: int | None = None  # None: as many as the precision needs
    seed: int = 0
    criterion: str = "both"
    membership: str = "auto"
    components: int | None = None
    tolerance: float = 1.0
    asymmetric: str = "pdg"
    tau: str = "reml"
    exclude: tuple[str, ...] = ()
    predict: tuple[float, ...] = ()
    # A study reads only the estimates, components and p-value, so a method may skip the rest.
    brief: bool = field(default=False, compare=False, repr=False)
    progress: Progress = field(default=_no_progress, compare=False, repr=False)

    @property
    def sigmas(self) -> float:
        """The confidence level as a number of standard deviations."""
        return 1.0 if self.cl == ONE_SIGMA else -NormalDist().inv_cdf((1 - self.cl) / 2)

    def parse(self, settings: Mapping[str, Any]) -> Self:
        """These options with `settings`, given as text or as values, checked and laid over them."""
        parsed = {}
        for name, given in settings.items():
            if name not in PARSERS:
                raise InputError(f"unknown option {name!r}{suggestion(name, PARSERS)}")
            if given is not None:
                try:
                    parsed[name] = PARSERS[name](given)
                except (ValueError, TypeError) as error:
                    raise InputError(f"{name}: {error}") from None
        return replace(self, **parsed)

    def apply(self, table: Table) -> Table:
        """The table as `r` and `exclude` change it."""
        table = table.excluding(self.exclude) if self.exclude else table
        return table if self.r is None else table.with_r(self.r)


def _number(given: Any) -> float:
    try:
        number = float(str(given).replace("−", "-"))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"{given!r} is not a finite number")
    return number


def _fraction(given: Any) -> float:
    text = str(given).strip()
    return _number(text[:-1]) / 100 if text.endswith("%") else _number(text)


def parse_r(given: Any) -> float:
    """A relative error on an error, as a number or a percentage. Raises ValueError with the mend."""
    r = _fraction(given)
    if not 0 <= r <= MAX_R:
        mend = f"write {r / 100:g} or {r:g}%" if MAX_R < r <= 100 * MAX_R else "write, say, 0.2 or 20%"
        raise ValueError(f"r = {r:g} is out of range (0 to {MAX_R:g}); {mend}")
    return r


def _confidence_level(given: Any) -> float:
    text = str(given).strip().lower().replace("σ", "sigma")
    if text.endswith("sigma"):
        level = math.erf(_number(text.removesuffix("sigma")) * math.sqrt(0.5))
    else:
        level = _fraction(text)
    if not 0 < level <= math.erf(MAX_SIGMA * math.sqrt(0.5)):
        raise ValueError(
            f"{given} is no probability up to {MAX_SIGMA:g} sigma's; write, say, 0.95, 95% or 2sigma"
        )
    return level


def _whole(least: int) -> Callable[[Any], int]:
    def parse(given: Any) -> int:
        number = int(given) if str(given).isdecimal() else _number(given)
        if number != int(number) or number < least:
            raise ValueError(f"{given} is not a whole number of at least {least}")
        return int(number)

    return parse


def _positive(given: Any) -> float:
    if _number(given) <= 0:
        raise ValueError(f"{given} is not above 0")
    return _number(given)


def _choice(choices: tuple[str, ...]) -> Callable[[Any], str]:
    def parse(given: Any) -> str:
        if str(given).lower() not in choices:
            raise ValueError(f"{given!r} is not one of {', '.join(choices)}")
        return str(given).lower()

    return parse


def _names(given: str | Iterable[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(map(str, given))


def _positions(given: Any) -> tuple[float, ...]:
    items = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    return tuple(_number(part) for item in items for part in str(item).split(","))


PARSERS: dict[str, Callable[[Any], Any]] = {
    "cl": _confidence_level,
    "r": parse_r,
    "toys": _whole(100),
    "seed": _whole(0),
    "components": _whole(1),
    "tolerance": _positive,
    "exclude": _names,
    "predict": _positions,
    **{name: _choice(choices) for name, choices in CHOICES.items()},
}
