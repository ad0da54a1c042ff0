"""One combination from start to finish: the methods' results and what a report says about them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from stavetool.combiners import Workspace, find, run
from stavetool.combiners.profiled import Profiled
from stavetool.errors import FitError, InputError, StaveError
from stavetool.options import Options
from stavetool.results import LEAST_SQUARES, Analysis, Listing, Result
from stavetool.studies import comparisons, excluded, findings
from stavetool.studies.assumptions import assumptions
from stavetool.studies.data_sets import DataSets
from stavetool.studies.impacts import error_parts
from stavetool.studies.refits import most_discrepant
from stavetool.studies.residuals import Residuals
from stavetool.studies.tensions import TENSION, GroupTest, between_groups, node_listing
from stavetool.table import MAX_BLOCK, Table

RANDOM = "random"
FEW_INPUTS = 40  # among more, a χ² that is good without one input can still hide sets that differ
# The most parameters that all groups together may have for a test of them: by default, and with details.
MOST_APART, MOST_APART_IN_DETAIL = 200, 1000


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
    compared = {method: result for method, result in results.items() if result.inference}
    listings: list[Listing] = []
    if compared:
        listings += [
            *comparisons.reference_listing(work, compared),
            *excluded.excluded_listing(table, work, compared),
        ]
        listings += [comparisons.predictions(options.predict, compared)] if options.predict else []
    analysis = Analysis(
        table,
        replace(given, progress=Options().progress),
        results,
        failures,
        np.full(len(table), np.nan),
        findings=tuple(comparisons.reference_obstacles(table, work, compared)),
        assumptions=assumptions(included),
        listings=tuple(listings),
        citations=tuple(citation for method in results for citation in find(method).citations),
        refused=refusal is not None,
    )
    fits = _fits(work, results) if results else {}
    analysis = _explained(analysis, work, fits, details) if fits else analysis
    return _with_figures(analysis, compared, fits.get(analysis.explained)) if figures else analysis


def _fits(work: Workspace, results: Mapping[str, Result]) -> dict[str, Residuals]:
    """chi2's, and those of the methods with another likelihood.

    There are none where a method succeeded but χ² cannot, as when only priors determine a parameter.
    """
    try:
        chi2 = work.least_squares
    except StaveError:
        return {}
    profiled = {m: r.inference for m, r in results.items() if isinstance(r.inference, Profiled)}
    local = next((each.local for each in profiled.values() if each.fit is chi2), None)
    fits = {LEAST_SQUARES: Residuals(chi2, local=local)}
    for method, each in profiled.items():
        if method == RANDOM or (each.fit.likelihood.parts and any(work.table.groups)):
            fits[method] = Residuals(each.fit, method, each.local)
    return fits


def _group_test(
    work: Workspace, fit: Residuals, results: Mapping[str, Result], most: int
) -> GroupTest | None:
    if fit.method != RANDOM:
        return between_groups(fit, most)
    from stavetool.studies.subgroups import subgroup_test

    return subgroup_test(work, fit, results[RANDOM].inference.taus, most)


def _explained(analysis: Analysis, work: Workspace, fits: Mapping[str, Residuals], details: bool) -> Analysis:
    """With the pulls, the tensions and the sentences: chi2's, or random's own if it ran without chi2."""
    results, options, chi2 = dict(analysis.results), work.options, fits[LEAST_SQUARES]
    fit = fits[RANDOM if RANDOM in fits and LEAST_SQUARES not in results else LEAST_SQUARES]
    result, own = results.get(fit.method), fit is not chi2
    rows = excluded.Rows(analysis.table, fit, result.inference.taus if result and own else None)
    listings, suspects = list(analysis.listings), most_discrepant(chi2, TENSION)
    said = [*findings.agreement(chi2, results), *findings.driver(chi2, suspects)]

    if nodes := node_listing(fit, result, options.sigmas):
        listings.append(nodes)
        said += findings.nodes(nodes, fit.method)
    test, tense = None, (chi2.gof.significance or 0) >= TENSION
    if len(fit.groups) > 1:
        # Where one input explains a tension, or the sets are single inputs, they add nothing to what is said.
        explained = bool(suspects) and suspects[0][0] < TENSION and fit.rows <= FEW_INPUTS
        sets = DataSets(fit)
        listings += sets.listings()
        if details or own or (tense and not explained):
            test = _group_test(work, fit, results, MOST_APART_IN_DETAIL if details else MOST_APART)
        said += findings.groups(fit, test) if test and (own or (tense and not explained)) else ()
        if not own and not explained and len(sets.sets) < fit.rows:
            said += findings.data_sets(sets, results)
        for method in fits.keys() - {fit.method, LEAST_SQUARES}:
            theirs = (*results[method].listings, *DataSets(fits[method]).listings())
            results[method] = replace(results[method], listings=theirs)
    said += [*findings.stretches(chi2, results), *findings.missed_components(results)]
    said += findings.negative_weights(work, fit, results)

    listings += error_parts(fit, options)
    if details:
        from stavetool.studies.details import details as in_detail

        weighted = [fit, *(each for method, each in fits.items() if method == RANDOM and not own)]
        listings += in_detail(chi2, weighted, test, results, options)
        listings += [rows.equivalence()] if all(fit.table.subjects) else []
    return replace(
        analysis,
        results=results,
        pulls=rows.pulls,
        fitted=rows.fitted,
        explained=fit.method,
        findings=(*said, *analysis.findings),
        listings=tuple(listings),
    )


def _with_figures(analysis: Analysis, results: Mapping[str, Result], fit: Residuals | None) -> Analysis:
    from stavetool.studies.shapes import contour_pair, ellipses, ideograms, shapes

    table, pair = analysis.table, contour_pair(fit) if fit else None
    return replace(
        analysis,
        shapes={method: shapes(table, result, pair, fit) for method, result in results.items()},
        ideogram=ideograms(table.included),
        input_correlation=fit.correlation(np.arange(fit.rows)) if fit and fit.rows <= MAX_BLOCK else None,
        ellipses=ellipses(fit, pair) if fit and pair else {},
    )
