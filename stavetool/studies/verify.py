"""Holding results to `expect` blocks and to thresholds, and making such blocks."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from stavetool.combiners import combine, resolve
from stavetool.errors import Diagnostic, FitError, InputError
from stavetool.options import Options
from stavetool.results import Analysis, Result
from stavetool.table import Expectation, Table, suggestion

PIN_MARGIN = 0.02  # of the error: above the noise of toys, below what a reader would notice


@dataclass
class Verdict:
    """What checking one combination found."""

    file: str
    title: str = ""
    line: int = 0
    diagnostics: list[Diagnostic] = field(default_factory=list)
    held: int = 0  # expectations that hold
    status: int = 0  # 0: fine; 1: an expectation or a threshold failed; 2: bad input
    pins: list[dict[str, Any]] = field(default_factory=list)

    def add(self, status: int, *diagnostics: Diagnostic) -> None:
        if diagnostics:
            self.diagnostics += diagnostics
            self.status = max(self.status, status)


def verify(table: Table, options: Options, verdict: Verdict) -> None:
    """Check the table's `expect` block. Each entry's own options are laid over `options`."""
    results: dict[tuple[str, Options], Result] = {}
    for expectation in table.expectations:
        try:
            methods = resolve([expectation.method])
            settings = options.parse(expectation.options)
            misses: list[str] = []
            for method in methods:
                if (method, settings) not in results:
                    results[method, settings] = combine(table, method, settings)
                misses += _misses(expectation, results[method, settings])
        except (InputError, FitError) as error:
            located = (
                Diagnostic(each.message, each.place or expectation.place) for each in error.diagnostics
            )
            verdict.add(2 if isinstance(error, InputError) else 1, *located)
        else:
            verdict.add(1, *(Diagnostic(miss, expectation.place) for miss in misses))
            verdict.held += not misses


def _figures(result: Result, parameter: str) -> dict[str, Any]:
    if parameter not in result.parameters:
        raise InputError(
            f"{parameter!r} has no result, as all its measurements are excluded; remove this entry"
        )
    estimate = result.parameters[parameter]
    details = {
        name.lower(): detail.get(parameter) if isinstance(detail, Mapping) else detail
        for name, detail in result.details.items()
    }
    own = {"value": estimate.value, "minus": estimate.minus, "plus": estimate.plus, "error": estimate.error}
    return details | result.gof.to_dict() | own | {"pieces": len(estimate.intervals)}


def _misses(expectation: Expectation, result: Result) -> Iterator[str]:
    figures = _figures(result, expectation.parameter or next(iter(result.parameters)))
    subject = " ".join(filter(None, (result.method, expectation.parameter)))
    for name, (expected, margin) in expectation.figures.items():
        if name not in figures:
            mend = suggestion(name, figures) or f"; use {', '.join(figures)}"
            raise InputError(f"{result.method} gives no figure called {name!r}{mend}")
        found = figures[name]
        if isinstance(found, list | tuple):
            found = len(found)
        wanted = f"expected {expected:.15g} within {margin:.2g}"
        if not isinstance(found, int | float):
            yield f"{subject}: {name} is not defined for these data; {wanted}"
        # Exactly half a unit off still agrees, whichever way the decimal digits were rounded to binary.
        elif not abs(found - expected) <= margin * (1 + 1e-9) + 2 * math.ulp(expected):
            yield f"{subject}: {name} is {_rounded(found, margin / 10):.15g}; {wanted}"


def _rounded(number: float, step: float) -> float:
    """To the decimal place of `step`."""
    return round(float(number), -math.floor(math.log10(step))) if 0 < step < math.inf else float(number)


def inconsistencies(analysis: Analysis, min_p: float | None, max_pull: float | None) -> Iterator[Diagnostic]:
    table = analysis.table
    if min_p is not None and all(result.gof.dof is None for result in analysis.results.values()):
        yield Diagnostic("--min-p needs a method with a p-value; add one, such as -m chi2", table.place)
    for method, result in analysis.results.items():
        if min_p is not None and (p := result.gof.p_value) is not None and p < min_p:
            message = f"the data disagree: {method} gives p = {p:.3g}, below --min-p {min_p:g}"
            yield Diagnostic(message, table.place)
    for row, pull in enumerate(analysis.pulls.tolist() if max_pull is not None else ()):
        if max_pull is not None and abs(pull) > max_pull and not table.excluded[row]:
            message = f"{table.labels[row]!r} has a pull of {pull:+.2f}, beyond --max-pull {max_pull:g}"
            yield from table.refusal(message, row).diagnostics


def pins(analysis: Analysis, given: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Entries of an `expect` block that today's results meet. `given` holds the options as typed."""
    for method, result in analysis.results.items():
        head: dict[str, Any] = {"method": method} | ({"with": dict(given)} if given else {})
        for name, estimate in result.parameters.items():
            sides = {
                side: size for side in ("minus", "plus") if math.isfinite(size := getattr(estimate, side))
            }
            scale = max(sides.values(), default=0.0) or abs(estimate.value)
            within = float(f"{PIN_MARGIN * scale:.1g}")
            figures = {"value": estimate.value, **sides}
            named = {"parameter": name} if len(analysis.table.free_parameters) > 1 else {}
            rounded = {key: _rounded(figure, within / 10) for key, figure in figures.items()}
            yield head | named | rounded | {"within": within}
        if (statistic := result.gof.statistic) is not None and math.isfinite(statistic):
            within = float(f"{max(0.01, 1e-6 * abs(statistic)):.1g}")
            dof = {} if result.gof.dof is None else {"dof": int(result.gof.dof)}
            yield head | {"statistic": _rounded(statistic, within / 10)} | dof | {"within": within}
