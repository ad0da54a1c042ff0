"""Plain sentences on what the data say and on what was assumed about them."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from stavetool.likelihood.distributions import goodness
from stavetool.model.nuisances import decompose
from stavetool.results import Result
from stavetool.studies.residuals import Residuals
from stavetool.table import Parameter, Source, Table

TENSION = 2.0  # sigmas; below it the data count as consistent


def _listed(names: Sequence[str], most: int = 4) -> str:
    shown = list(names) if len(names) <= most else [*names[: most - 1], f"{len(names) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))


def _figure(number: float) -> str:
    return f"{number:.1f}" if number < 1e6 else f"{number:.2g}"


def _driver(fit: Residuals) -> Iterator[str]:
    if fit.model.dof < 2:
        return
    worst, second = np.argsort(-fit.chi2_drops[: fit.model.symmetrised.rows], kind="stable")[:2]
    rest = goodness(fit.chi2 - fit.chi2_drops[worst], fit.model.dof - 1).significance or 0.0
    controls = [f"the constraint on {p.name}" for p in fit.table.free_parameters if p.constraint]
    labels, whole = [*fit.table.distinct_labels, *controls], fit.gof.significance or 0.0
    culprit = labels[worst] if worst < fit.rows else f"T{labels[worst][1:]}"
    rival = goodness(fit.chi2 - fit.chi2_drops[second], fit.model.dof - 1).significance or 0.0
    if rest < TENSION and rival < TENSION:
        yield f"Without either {labels[worst]} or {labels[second]} the rest would agree."
    elif rest < TENSION:
        yield f"{culprit} drives that: without it the rest agree."
    elif rest < 0.7 * whole:
        yield f"{culprit} adds most to that, but without it {_figure(rest)} sigma remain."
    else:
        yield "No single input explains that."
    if rest >= TENSION and fit.between_groups:
        between = goodness(*fit.between_groups).significance or 0.0
        if between > TENSION:
            yield f"The groups differ from each other at {_figure(between)} sigma."


def _agreement(fit: Residuals) -> Iterator[str]:
    gof, curve = fit.gof, fit.table.model is not None
    if gof.significance is None or gof.p_value is None:
        yield "There are no degrees of freedom, so nothing tests the errors."
        return
    figures = f"χ² = {_figure(fit.chi2)} for {gof.dof} degree{'s' * (gof.dof != 1)} of freedom"
    if gof.significance >= TENSION:
        parties = ["The data", "one curve"] if curve else ["The inputs"]
        parties += [f"the constraint on {p.name}" for p in fit.table.free_parameters if p.constraint]
        parties += [
            f"the bound on {name}"
            for name, held in zip(fit.model.names, fit.pinned[: fit.model.count], strict=True)
            if held
        ]
        subject = _listed(parties)
        sigmas = _figure(gof.significance)
        yield f"{subject} disagree at {sigmas} sigma with the errors as quoted ({figures})."
        yield from _driver(fit)
    elif gof.p_value > 0.995 and fit.model.dof > 2:
        yield f"The data scatter far less than their errors ({figures}): a correlation may be missing."
    else:
        yield f"{'The curve describes the data' if curve else 'The inputs agree'} ({figures})."


def _missed_components(results: Mapping[str, Result]) -> Iterator[str]:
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
                subject = f"The {_listed(missing, 6)} {verb.format(which)}"
                yield f"{subject} {none} of the {len(values)} values that {method} finds."
                return


def _negative_weights(fit: Residuals) -> Iterator[str]:
    if not fit.table.is_average or fit.model.count > 1:
        return
    negative = [fit.table.distinct_labels[row] for row in np.flatnonzero(fit.weights[0] < -0.005)]
    if negative:
        outside = not fit.table.values.min() <= fit.model.outward(fit.theta)[0] <= fit.table.values.max()
        yield (
            f"{_listed(negative)} {'have negative weights' if len(negative) > 1 else 'has a negative weight'}"
            f"{', which puts the average outside the inputs' * outside}. That is no fault: "
            "an input that shares most of its error with a more precise one "
            "shows which way the shared error went."
        )


def findings(fit: Residuals, results: Mapping[str, Result]) -> tuple[str, ...]:
    return (*_agreement(fit), *_missed_components(results), *_negative_weights(fit))


def _named(source: Source) -> str:
    return "the unsplit errors" if source.name == "error" else source.name


def _prior_knowledge(parameter: Parameter) -> Iterator[str]:
    if control := parameter.constraint:
        yield f"a control measurement of {control.value:.10g} ± {control.error:g}"
    for side, bound in (("lower", parameter.min), ("upper", parameter.max)):
        if np.isfinite(bound):
            yield f"{'a' if side == 'lower' else 'an'} {side} bound of {bound:.10g}"
    if parameter.prior.kind != "flat":
        arguments = ", ".join(f"{argument:.10g}" for argument in parameter.prior.arguments)
        yield f"the prior {parameter.prior.kind}({arguments}), which only bayes uses"


def assumptions(table: Table) -> tuple[str, ...]:
    kinds: dict[str, list[str]] = {}
    for source in table.sources:
        if source.blocks:
            kinds.setdefault(source.assumption, []).append(_named(source))
    wording = {"full": "fully", "group": "fully within each group", "pairs": "for the pairs given"}
    how = [
        f"{_listed(names)} {wording.get(kind, f'by {kind}' if kind[-1].isdigit() else 'by the matrix given')}"
        for kind, names in kinds.items()
    ]
    rest = " All other errors are uncorrelated." if any(not source.blocks for source in table.sources) else ""
    sentences = [f"Correlated: {'; '.join(how)}.{rest}" if how else "All errors are taken as uncorrelated."]
    given = np.concatenate([source.r[source.r > 0] for source in table.sources])
    if len(given):
        size = f"{given[0]:g}" if given.min() == given.max() else f"{given.min():g} to {given.max():g}"
        names = [_named(source) for source in table.sources if source.r.any()]
        sentences[0] += f" r = {size} applies to {_listed(names)}, and only gvm and bayes use it."
    if indefinite := decompose(table).cutter.indefinite:
        sentences.append(
            f"The correlations of {_listed(indefinite)} have negative eigenvalues "
            "and are used as given; the total is valid."
        )
    if relative := [source.name for source in table.sources if source.follows_fit]:
        sentences.append(
            f"Percentages in {_listed(relative)} are of the fitted value, which avoids Peelle's bias."
        )
    for parameter in table.free_parameters:
        if known := list(_prior_knowledge(parameter)):
            sentences.append(f"{parameter.name} has {_listed(known)}.")
    return tuple(sentences)
