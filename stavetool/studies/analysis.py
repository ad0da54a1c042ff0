"""One combination from start to finish: the methods' results and what a report says about them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from stavetool.combiners import Workspace, find, run
from stavetool.combiners.inference import correlation_of
from stavetool.errors import FitError, InputError, StaveError
from stavetool.options import Options
from stavetool.results import Analysis, Listing
from stavetool.studies import comparisons
from stavetool.studies.findings import assumptions, findings
from stavetool.studies.residuals import Residuals
from stavetool.table import MAX_BLOCK, Table


def _most_correlated(fit: Residuals) -> tuple[int, int] | None:
    strength = np.triu(np.abs(correlation_of(fit.spread[: fit.model.count])) + 1, 1)
    first, second = divmod(int(strength.argmax()), len(strength))
    return (first, second) if len(strength) > 1 else None


def analyse(
    table: Table, methods: Sequence[str], options: Options, *, details: bool = False, figures: bool = False
) -> Analysis:
    """Run the methods side by side. One that gives no result is listed in `failures`."""
    given, table = options, options.apply(table)
    options, included = replace(options, r=None, exclude=()), table.included
    if options.predict and table.model is None:
        raise table.refusal("--predict needs a model; add one to the file, or give --model")
    work, results, failures, refusal = Workspace(included, options), {}, {}, None
    for method in methods:
        try:
            results[method] = run(work, method)
        except FitError as error:
            failures[method] = error.diagnostics[0].message
        except InputError as error:  # perhaps by this method alone, as bayes refuses an improper posterior
            failures[method], refusal = error.diagnostics[0].message, refusal or error
    if refusal and not results:
        raise refusal
    analysis = Analysis(
        table,
        replace(given, progress=Options().progress),
        results,
        failures,
        np.full(len(table), np.nan),
        findings=(),
        assumptions=assumptions(included),
        listings=(),
        citations=tuple(citation for method in results for citation in find(method).citations),
        refused=refusal is not None,
    )
    compared = table.reference or table.excluded.any() or options.predict or figures
    inferences = {
        method: result.inference for method, result in results.items() if compared and result.inference
    }
    listings: list[Listing] = list(comparisons.comparisons(table, inferences)) if inferences else []
    if options.predict and inferences:
        listings.append(comparisons.predictions(options.predict, inferences))

    fit = _least_squares(work) if results else None
    if fit:
        from stavetool.studies import details as explained

        if table.model is not None and len(fit.groups) > 1:
            listings.append(explained.group_misfits(fit))
        if details or figures:
            listings += (
                explained.details(fit, results, options) if details else [explained.impacts(fit, options)]
            )
        analysis = replace(analysis, pulls=comparisons.pulls(table, fit), findings=findings(fit, results))
    if figures:
        from stavetool.studies.shapes import ideograms, shapes

        pair = _most_correlated(fit) if fit else None
        analysis = replace(
            analysis,
            shapes={
                method: shapes(table, results[method], found, pair, fit.residual_errors if fit else 1.0)
                for method, found in inferences.items()
            },
            ideogram=ideograms(included),
            input_correlation=fit.correlation(np.arange(fit.rows)) if fit and fit.rows <= MAX_BLOCK else None,
        )
    return replace(analysis, listings=tuple(listings))


def _least_squares(work: Workspace) -> Residuals | None:
    """None where another method succeeded but χ² cannot, as when only priors determine a parameter."""
    try:
        return Residuals(work.least_squares)
    except StaveError:
        return None
