"""The Python API: the command's options as keywords."""

from collections.abc import Iterable
from typing import Any

from stavetool import combiners
from stavetool.options import Options
from stavetool.results import Analysis, Result
from stavetool.table import Table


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
