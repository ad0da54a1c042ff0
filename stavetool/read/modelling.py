"""Giving a table that has been read another model."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from stavetool.errors import InputError
from stavetool.formula import FormulaError
from stavetool.read.functions import Model, signature_of
from stavetool.read.yaml.formulas import expanded, names_of
from stavetool.read.yaml.parameters import started
from stavetool.table import Parameter, Table, suggestion


def remodelled(table: Table, model: Model, parameters: Iterable[Parameter]) -> Table:
    columns = ({} if table.x is None else {"x": table.x}) | dict(table.at)
    if not columns:
        raise table.refusal("a model needs an x for every measurement")
    if table.theory is not None:
        raise table.refusal("a linear theory cannot be used with a model; remove one of them")
    predictors = ["x", *table.at]
    text, starts = _arguments(model, predictors)
    parts = {name: names_of(formula) for name, formula in table.derived.items()}
    measures = table.measures or ("",) * len(table)
    # Without a model so far, the points are the rows that have a position.
    placed = np.isfinite(list(columns.values())).sum(axis=0) * (table.model is None)
    quantities = tuple("" if point else name for point, name in zip(placed, table.quantities, strict=True))
    points = np.array([not (name or formula) for name, formula in zip(quantities, measures, strict=True)])
    for name in expanded(starts, parts):
        if name in predictors and (lacking := points & np.isnan(columns.get(name, np.nan))).any():
            row = int(lacking.argmax())
            raise table.refusal(f"the model needs {name}, which {table.labels[row]} does not have", row)
    formulas = [*filter(None, measures), *(side for r in table.relations for side in (r.left, r.right))]
    used = [*starts, *filter(None, quantities), *(name for each in formulas for name in names_of(each))]
    given = {parameter.name: parameter for parameter in parameters}
    described = {parameter.name: parameter for parameter in table.parameters} | given
    known = {name for name, p in described.items() if p.fixed is not None or p.constraint}
    known.update(expanded(used, parts), predictors, parts)
    derived = {
        name: each for name, each in table.derived.items() if known.issuperset(expanded([name], parts))
    }
    names = [n for n in expanded([*used, *derived], parts) if n not in predictors and n not in parts]
    if unknown := sorted(given.keys() - names):
        raise InputError(f"the model has no parameter {unknown[0]!r}{suggestion(unknown[0], names)}")
    reference = table.reference
    compared = reference is not None and {*names, *derived} >= {part.parameter for part in reference.parts}
    return replace(
        table,
        model=text,
        function=model if callable(model) else None,
        quantities=quantities,
        derived=derived,
        parameters=tuple(started(described.get(name, Parameter(name)), starts.get(name)) for name in names),
        reference=reference if compared else None,
    )


def _arguments(model: Model, predictors: list[str]) -> tuple[str, dict[str, float | None]]:
    """The model as text, and its names with their starts."""
    if callable(model):
        signature = signature_of(model)
        signature.check(predictors)
        return str(signature), signature.arguments
    try:
        return model, dict.fromkeys(names_of(model))
    except FormulaError as error:
        raise InputError(f"model, column {error.column}: {error}") from None
