"""The registry of methods. Other packages add theirs through the entry-point group `stavetool.combiners`."""

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

from numpy.linalg import LinAlgError

from stavetool.combiners.comparison import Comparison, compare
from stavetool.combiners.constants import with_constants
from stavetool.combiners.inference import Inference, correlation_of, estimate_from
from stavetool.combiners.protocol import Combiner
from stavetool.combiners.workspace import Workspace
from stavetool.errors import FitError, InputError, StaveError
from stavetool.likelihood.points import norms
from stavetool.options import Options
from stavetool.results import Result
from stavetool.table import Table, suggestion

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

__all__ = [
    "DEFAULT_METHODS",
    "Combiner",
    "Inference",
    "Workspace",
    "available",
    "combine",
    "comparison_of",
    "find",
    "resolve",
    "run",
]

DEFAULT_METHODS = ("chi2", "pdg", "gvm", "gmm")
BUILT_IN = {
    "chi2": "chi2",
    "pdg": "pdg",
    "gvm": "gvm",
    "gmm": "gmm",
    "random": "random_effects",
    "bayes": "bayes",
}


def _plug_ins() -> dict[str, "EntryPoint"]:
    from importlib.metadata import entry_points

    return {
        point.name: point for point in entry_points(group="stavetool.combiners") if point.name not in BUILT_IN
    }


@cache
def find(name: str) -> Combiner:
    """The method with this name. Installed packages are scanned only for a name that is not built in."""
    if name in BUILT_IN:
        combiner: Combiner = import_module(f"{__name__}.{BUILT_IN[name]}").COMBINER
        return combiner
    plug_ins = _plug_ins()
    if name not in plug_ins:
        known = [*BUILT_IN, *plug_ins]
        raise InputError(
            f"unknown method {name!r}{suggestion(name, known) or '; use one of ' + ', '.join(known)}"
        )
    try:
        combiner = plug_ins[name].load()
    except Exception as error:
        raise InputError(f"the plug-in {name!r} does not load ({error}); mend or uninstall it") from error
    if not isinstance(combiner, Combiner):
        raise InputError(
            f"the plug-in {name!r} must point at a stavetool.Combiner, not {plug_ins[name].value}"
        )
    return replace(combiner, name=name)


def available() -> list[Combiner]:
    return [find(name) for name in (*BUILT_IN, *sorted(_plug_ins()))]


def resolve(names: Iterable[str]) -> tuple[str, ...]:
    """Method names as the user gave them, with commas split and `all` expanded."""
    given = [part.strip() for name in names for part in name.split(",") if part.strip()]
    given = [name.lower() if name.lower() in (*BUILT_IN, "all") else name for name in given]
    methods = (method for name in given for method in (available() if name == "all" else [find(name)]))
    return tuple(dict.fromkeys(method.name for method in methods)) or DEFAULT_METHODS


def _completed(work: Workspace, result: Result) -> Result:
    """A plug-in's result with what stave can add to it, by taking it as Gaussian."""
    try:
        inference = Inference.of(work.model, work.options, result)
    except (StaveError, KeyError):  # it has made something of a table that stave cannot
        return result
    quantities, (values, spreads) = inference.quantities, inference.reported()
    errors, estimates = norms(spreads[0]), dict(result.parameters)
    for index, name in enumerate(quantities.names):
        half = errors[index] * work.options.sigmas
        estimates.setdefault(
            name,
            estimate_from(
                work.model, index, values[0, index], [(values[0, index] - half, values[0, index] + half)]
            ),
        )
    if tuple(estimates) == quantities.names:
        correlation = (
            correlation_of(spreads[0]) if len(estimates) > len(result.parameters) else result.correlation
        )
        result = replace(
            result, parameters=estimates, correlation=correlation, standard_errors=errors * quantities.unit
        )
    inference.estimates = result.parameters
    return replace(result, inference=inference)


def comparison_of(work: Workspace, result: Result) -> Comparison:
    """With the table's reference. Methods that share an inference share this too."""
    if work.table.reference is None or result.inference is None:
        return Comparison()
    if (key := ("reference", result.inference)) not in work.shared:
        work.shared[key] = compare(result, work.table.reference)
    comparison: Comparison = work.shared[key]
    return comparison


def run(work: Workspace, method: str) -> Result:
    try:
        result = find(method).run(work)
    except LinAlgError as error:
        raise FitError(f"the fit broke down numerically ({error}); try other starts, or bounds") from error
    result = result if isinstance(result.inference, Inference) else _completed(work, result)
    if work.table.derived and result.inference and result.inference.model.relations:
        with suppress(StaveError):  # χ² has no fit where only priors determine a parameter
            result = with_constants(work.least_squares, result)
    if work.table.reference:
        sigmas = abs(comparison_of(work, result).sigmas)
        compared = {"reference_significance": None if math.isnan(sigmas) else sigmas}
        result = replace(result, details={**result.details, **compared})
    return replace(result, method=method)


def combine(table: Table, method: str, options: Options) -> Result:
    """Run one method on the table as the options change it."""
    return run(Workspace(options.apply(table).included, options), method)
