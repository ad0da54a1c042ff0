"""The Python API: the command's options as keywords."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from stavetool import combiners
from stavetool.errors import InputError
from stavetool.options import Options
from stavetool.results import Analysis, Result
from stavetool.table import Constraint, Parameter, Prior, Table, suggestion


def _checked(table: Table) -> Table:
    if not isinstance(table, Table):
        raise TypeError(f"expected a Table, from load(path) or Table.from_arrays, not {type(table).__name__}")
    for parameter in table.parameters:
        if not isinstance(parameter.prior, Prior) or not isinstance(parameter.constraint, Constraint | None):
            raise TypeError(
                f'{parameter.name}: write Prior("normal", (mean, sd)) and Constraint(value, error)'
            )
    return table


def with_model(table: Table, model: str, *parameters: Parameter) -> Table:
    """The same points with a formula to fit. Parameters that are not described start at 1."""
    from stavetool.formula import FormulaError, parse

    if not isinstance(model, str):
        raise TypeError("a model is a formula as text, such as 'a + b*x'")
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
        table,
        model=model,
        quantities=("",) * len(table),
        parameters=tuple(described.get(name, Parameter(name)) for name in names),
    )


def combine(table: Table, method: str = "gvm", **options: Any) -> Result:
    """One method's result for an average or a fit.

    Raises InputError for bad input or options, and FitError if the fit does not converge.
    """
    if "predict" in options:
        raise InputError("a Result holds no predictions; use analyse(table, method, predict=...).listings")
    return combiners.combine(_checked(table), method, Options().parse(options))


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
    return analysis.analyse(
        _checked(table), names, Options().parse(options), details=details, figures=figures
    )
