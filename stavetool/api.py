"""The Python API: the command's options as keywords."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from stavetool import combiners
from stavetool.errors import InputError
from stavetool.options import Options
from stavetool.results import Analysis, Result
from stavetool.table import Parameter, Table, suggestion


def with_model(table: Table, model: str, *parameters: Parameter) -> Table:
    """The same points with a formula to fit. Parameters that are not described start at 1."""
    from stavetool.formula import FormulaError, parse

    if table.x is None:
        raise table.refusal("a model needs an x for every measurement")
    try:
        names = parse(model).parameters
    except FormulaError as error:
        raise InputError(f"model, column {error.column}: {error}") from None
    described = {parameter.name: parameter for parameter in parameters}
    if unknown := sorted(set(described) - set(names)):
        raise InputError(f"the model has no parameter {unknown[0]!r}{suggestion(unknown[0], names)}")
    return replace(
        table, model=model, parameters=tuple(described.get(name, Parameter(name)) for name in names)
    )


def combine(table: Table, method: str = "gvm", **options: Any) -> Result:
    """One method's result for an average or a fit.

    Raises InputError for bad input or options, and FitError if the fit does not converge.
    """
    return combiners.combine(table, method, Options().parse(options))


def analyse(
    table: Table,
    methods: str | Iterable[str] = (),
    *,
    details: bool = False,
    figures: bool = False,
    **options: Any,
) -> Analysis:
    """Several methods side by side, with the pulls, findings and comparisons that the report shows."""
    from stavetool.studies import analysis

    names = combiners.resolve([methods] if isinstance(methods, str) else methods)
    return analysis.analyse(table, names, Options().parse(options), details=details, figures=figures)
