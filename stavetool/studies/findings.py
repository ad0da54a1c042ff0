"""Plain sentences on what the data say. Each figure in them is that of a fit, and of the method named."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from stavetool.combiners import Workspace, find
from stavetool.errors import StaveError
from stavetool.likelihood.distributions import goodness
from stavetool.notation import probability_text
from stavetool.results import LEAST_SQUARES, Listing, Result
from stavetool.studies.data_sets import DataSets
from stavetool.studies.residuals import Residuals
from stavetool.studies.tensions import TENSION, GroupTest
from stavetool.studies.wording import figure, listed

MOST_NAMED = 4
MOST_SETS_NAMED = 12
MOST_REMAINING = 0.7  # of the significance: an input that leaves more explains nothing
NEGATIVE_WEIGHT = -0.005  # a smaller one would show as 0%
NUDGE = 0.01  # of an input's error, to see which way the average goes
NOTABLE_STRETCH = 1.2
HIDDEN_TENSION = 3.0  # sigmas, from which a data set is named although the fit as a whole is good


def driver(fit: Residuals, found: list[tuple[float, int]]) -> Iterator[str]:
    """`found` are the most discrepant inputs."""
    if not found:
        return
    labels = [*fit.table.distinct_labels, *(f"the constraint on {name}" for name in fit.controls)]
    (rest, worst), (rival, second) = found[0], found[1] if len(found) > 1 else (np.inf, 0)
    culprit = labels[worst] if worst < fit.rows else f"T{labels[worst][1:]}"
    if rival < TENSION:
        yield f"Without either {labels[worst]} or {labels[second]} the rest would agree."
    elif rest < TENSION:
        yield f"{culprit} drives that: without it the rest agree."
    elif rest < MOST_REMAINING * (fit.gof.significance or 0):
        yield f"{culprit} adds most to that, but without it {figure(rest)} sigma remain."
    else:
        yield "No single input explains that."


def agreement(fit: Residuals, results: Mapping[str, Result]) -> Iterator[str]:
    """With the errors as quoted, which it says where chi2's row is not there to show it."""
    gof, table = fit.gof, fit.table
    if gof.significance is None or gof.p_value is None:
        yield "There are no degrees of freedom, so nothing tests the errors."
        return
    symbol = "Q" if {result.gof.symbol for result in results.values()} == {"Q"} else "χ²"
    figures = f"{symbol} = {figure(fit.fit.q)} for {gof.dof} degree{'s' * (gof.dof != 1)} of freedom"
    fitted = "curve" if len(table.points) else "theory" if table.theory is not None else ""
    if gof.significance >= TENSION:
        parties = (
            ["The data", "one curve" if fitted == "curve" else "the theory"] if fitted else ["The inputs"]
        )
        held = [name for name, pinned in zip(fit.model.names, fit.pinned, strict=False) if pinned]
        for kind, names in (("constraint", list(fit.controls)), ("bound", held)):
            parties += (
                [f"the {kind} on {name}" for name in names] if len(names) < 3 else [f"{len(names)} {kind}s"]
            )
        parties += [f"the relation{'s' * (len(table.relations) > 1)}"] * bool(table.relations)
        sigmas = figure(gof.significance)
        yield f"{listed(parties)} disagree at {sigmas} sigma with the errors as quoted ({figures})."
    elif gof.p_value > 0.995 and fit.model.dof > 2:
        yield f"The data scatter far less than their errors ({figures}): a correlation may be missing."
    else:
        verdicts = {"curve": "The curve describes the data", "theory": "The inputs agree with the theory"}
        quoted = ", with the errors as quoted" * (LEAST_SQUARES not in results)
        yield f"{verdicts.get(fitted, 'The inputs agree')}{quoted} ({figures})."


def groups(fit: Residuals, test: GroupTest) -> Iterator[str]:
    between = test.gof
    if between.significance is None or between.p_value is None:
        return
    differ = f"differ from each other at {'about ' * (not test.exact)}{figure(between.significance)} sigma"
    if fit.method != LEAST_SQUARES:
        verdict = differ if between.significance >= TENSION else "do not differ"
        p = probability_text(between.p_value)
        yield f"With {fit.method}'s scatter within each, the groups {verdict} (p {'= ' * p[0].isdigit()}{p})."
    elif between.significance >= TENSION:
        yield f"The groups {differ}."


def data_sets(sets: DataSets, results: Mapping[str, Result]) -> Iterator[str]:
    tense = (sets.fit.gof.significance or 0) >= TENSION
    if not (names := sets.disagreeing(TENSION if tense else HIDDEN_TENSION)):
        return
    the = "The" if LEAST_SQUARES in results else "With the errors as quoted, the"
    if len(sets.sets) == 2 and all(sets.sets) and (sets.apart[names[0]] or 0) >= TENSION:
        yield f"{the} data sets {listed(list(sets.fit.groups))} disagree with each other."
        return
    several, rest = len(names) > 1, sets.goodness_without(names)
    subject = f"{the} data set{'s' * several} {listed(names, MOST_SETS_NAMED)} disagree{'s' * (not several)}"
    sentence, them = f"{subject} with the fit to the rest", "them" if several else "it"
    if rest is None or rest.significance is None:
        yield f"{sentence}."
    elif rest.significance < TENSION:
        yield f"{sentence}; without {them} the rest agree."
    else:
        yield f"{sentence}; without {them} {figure(rest.significance)} sigma are left."


def nodes(listing: Listing, method: str) -> Iterator[str]:
    tested = [(row[0], row[-1]) for row in listing.rows if row[-1] is not None]
    tense, where = [name for name, sigmas in tested if sigmas >= TENSION], f" in the {method} fit"
    if tense:
        subject = f"The node {tense[0]} is" if len(tense) == 1 else f"The nodes {listed(tense, 6)} are"
        by_chance = round(len(tested) * (goodness(TENSION**2, 1).p_value or 0))
        tail = f" Of {len(tested)} nodes, about {by_chance} would be by chance." * bool(by_chance)
        yield f"{subject} in tension{where}, at {TENSION:g} sigma or more.{tail}"
    elif len(tested) > 1:
        yield f"No node is in tension{where}."


def stretches(fit: Residuals, results: Mapping[str, Result]) -> Iterator[str]:
    """Of a method with errors on errors: the shared sources that it stretches."""
    for method, result in results.items():
        sizes = {
            name: each.stretch
            for name, each in result.nuisances.items()
            if (each.stretch or 0) > NOTABLE_STRETCH
        }
        if not (names := sorted(sizes, key=lambda name: -(sizes[name] or 0))):
            continue
        pull, size = result.nuisances[names[0]].pull, sizes[names[0]]
        if len(names) == 1 and _absorbs(fit, names[0]):
            yield (
                f"In {method}, the source {names[0]} absorbs the disagreement: it is pulled by "
                f"{pull:+.1f} of its quoted error, and stretched to {size:.1f} times that error."
            )
        else:
            each = [f"{name} (×{sizes[name]:.1f})" for name in names]
            yield f"{method} stretches the source{'s' * (len(names) > 1)} {listed(each, MOST_NAMED)}."


def _absorbs(fit: Residuals, source: str) -> bool:
    """Whether the inputs disagree, but would agree if this source were free."""
    quoted = fit.local.nuisances().get(source)
    if quoted is None or (fit.gof.significance or 0) < TENSION or quoted.constraint >= 1:
        return False
    rest = goodness(fit.fit.q - quoted.pull**2 / (1 - quoted.constraint**2), fit.model.dof - 1)
    return (rest.significance or 0) < TENSION


def missed_components(results: Mapping[str, Result]) -> Iterator[str]:
    for method, mixture in results.items():
        for name in mixture.parameters if sum(part.determined for part in mixture.components) > 1 else ():
            values = [component.parameters[name].value for component in mixture.components]
            missing = [
                other
                for other, result in results.items()
                if not result.components
                and name in result.parameters
                and not any(
                    low <= value <= high
                    for value in values
                    for low, high in result.parameters[name].intervals
                )
            ]
            if missing:
                which = f" of {name}" if len(mixture.parameters) > 1 else ""
                verb = "intervals{} contain" if len(missing) > 1 else "interval{} contains"
                none = "neither" if len(values) == 2 else "none"
                subject = f"The {listed(missing, 6)} {verb.format(which)}"
                yield f"{subject} {none} of the {len(values)} values that {method} finds."
                return


def _lowers(work: Workspace, fit: Residuals, row: int) -> bool:
    """Whether raising this input lowers the average, with all that adapts to it: τ, sides, percentages."""
    if fit.exact and fit.method == LEAST_SQUARES:
        return True
    values = work.table.values + NUDGE * fit.model.errors[row] * (np.arange(fit.rows) == row)
    try:
        result = find(fit.method).combine(replace(work.table, values=values), work.options)
    except StaveError:
        return False
    return bool(result.parameters[fit.model.names[0]].value < fit.model.outward(fit.theta)[0])


def negative_weights(work: Workspace, fit: Residuals, results: Mapping[str, Result]) -> Iterator[str]:
    table = fit.table
    if not table.is_average or fit.model.count > 1 or not table.correlated or fit.pinned.any():
        return
    name, mean = fit.model.names[0], fit.model.outward(fit.theta)[0]
    near = 1e-6 * fit.model.errors.min()
    same = [
        m for m, r in results.items() if name in r.parameters and abs(r.parameters[name].value - mean) <= near
    ]
    rows = np.flatnonzero(fit.weights[0] < NEGATIVE_WEIGHT).tolist() if same else []
    rows = [row for index, row in enumerate(rows) if index >= MOST_NAMED or _lowers(work, fit, row)]
    if negative := [table.distinct_labels[row] for row in rows]:
        beyond = bool(max(table.values.min() - mean, mean - table.values.max()) > near)
        # A constraint or a published pull can put it there too.
        outside = beyond and not fit.controls and not table.postfits and not fit.model.has_kinks
        verb = "have negative weights" if len(rows) > 1 else "has a negative weight"
        where = f" in {listed(same)}" * (len(same) < len(results))
        yield (
            f"{listed(negative, MOST_NAMED)} {verb}"
            f"{where}{', which puts the average outside the inputs' * outside}. That is no fault: "
            "an input that shares most of its error with a more precise one "
            "shows which way the shared error went."
        )
