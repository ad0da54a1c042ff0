"""The Python API: the command's options as keywords."""

from collections.abc import Callable, Iterable
from typing import Any

from stavetool import combiners
from stavetool.errors import InputError
from stavetool.options import Options
from stavetool.results import Analysis, Result
from stavetool.table import Constraint, Parameter, Prior, Table


def _checked(table: Table) -> Table:
    if not isinstance(table, Table):
        raise TypeError(f"expected a Table, from load(path) or Table.from_arrays, not {type(table).__name__}")
    for parameter in table.parameters:
        if not isinstance(parameter.prior, Prior) or not isinstance(parameter.constraint, Constraint | None):
            raise TypeError(
                f'{parameter.name}: write Prior("normal", (mean, sd)) and Constraint(value, error)'
            )
    return table


def with_model(table: Table, model: str | Callable[..., Any], *parameters: Parameter) -> Table:
    """The same measurements with a curve to fit to those that have an x or other predictors.

    `model` is a formula, or a function whose arguments are x, the names in `at`, and the parameters.
    A function's numeric defaults are starts. `parameters` gives starts, bounds, constraints and priors;
    the others keep what the table says of them, or else start at 1.

        table = with_model(load("decay.csv"), lambda x, a, tau=2: a * np.exp(-x / tau), Parameter("a", min=0))
    """
    from stavetool.read.modelling import remodelled

    if not isinstance(model, str) and not callable(model):
        raise TypeError("a model is a formula as text, such as 'a + b*x', or a function f(x, a, b)")
    return remodelled(_checked(table), model, parameters)


def combine(table: Table, method: str = "gvm", **options: Any) -> Result:
    """One method's result for an average or a fit.

    `method` is chi2, pdg, random, gvm, gmm, bayes or a plug-in. `options` are the command's long options:
    cl, r, interval, toys, seed, criterion, components, membership, tolerance, asymmetric, tau and exclude.
    Raises InputError for bad input or options, and FitError if the fit does not converge.

        result = combine(load("wmass.yaml"), "gvm", r=0.3, cl="95%")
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
    """Several methods side by side, with the pulls, findings and comparisons that the report shows.

    `methods` are by default chi2, pdg, gvm and gmm. `details` adds weights, error breakdowns and
    leave-one-out results, and `figures` what the plots need. `options` are as for `combine`, with predict.

        analysis = analyse(load("wmass.yaml"), ["chi2", "gvm"], details=True, r=0.3)
    """
    from stavetool.studies import analysis

    names = combiners.resolve([methods] if isinstance(methods, str) else methods)
    return analysis.analyse(
        _checked(table), names, Options().parse(options), details=details, figures=figures
    )
