"""Plain sentences on what was assumed about the data. Their lists are whole; the terminal shortens them."""

from collections.abc import Iterator

import numpy as np

from stavetool.model.nuisances import decompose
from stavetool.notation import counted
from stavetool.studies.wording import listed
from stavetool.table import Parameter, Source, Table

MOST_SENTENCES = 4  # on parameters; beyond it each kind of knowledge gets one list


def _named(source: Source) -> str:
    return "the unsplit errors" if source.name == "error" else source.name


def _how(assumption: str) -> str:
    wording = {"full": "fully", "group": "fully within each group", "pairs": "for the pairs given"}
    return wording.get(
        assumption, f"by {assumption}" if any(map(str.isdigit, assumption)) else "by the matrix given"
    )


def _errors(table: Table) -> Iterator[str]:
    kinds: dict[str, list[str]] = {}
    for source in table.sources:
        if source.blocks:
            kinds.setdefault(_how(source.assumption), []).append(_named(source))
    how = [f"{listed(names)} {kind}" for kind, names in kinds.items()]
    how += [f"{first} with {second} by {rho:g}" for first, second, rho in table.source_correlations if rho]
    rest = " All other errors are uncorrelated." if any(not source.blocks for source in table.sources) else ""
    sentence = f"Correlated: {'; '.join(how)}.{rest}" if how else "All errors are taken as uncorrelated."
    given = np.concatenate([source.r[source.r > 0] for source in table.sources])
    if len(given):
        size = f"{given[0]:g}" if given.min() == given.max() else f"{given.min():g} to {given.max():g}"
        names = [_named(source) for source in table.sources if source.r.any()]
        sentence += f" r = {size} applies to {listed(names)}, and only gvm and bayes use it."
    yield sentence
    for fit in table.postfits:
        yield (
            f"{fit.group} is the outcome of a fit with {listed(fit.sources or ['no nuisance parameter'])}. "
            "Its likelihood is taken as Gaussian, and each prior of 0 ± 1 is counted once."
        )
    if count := len(decompose(table).nulls):
        yield (
            f"The covariance has {counted(count, 'null direction')}, as that of a normalised spectrum does: "
            "each is taken as exact, and is left out of χ²."
        )
    if indefinite := decompose(table).cutter.indefinite:
        yield (
            f"The correlations of {listed(indefinite)} have negative eigenvalues "
            "and are used as given; the total is valid."
        )
    if relative := [source.name for source in table.sources if source.follows_fit]:
        yield f"Percentages in {listed(relative)} are of the fitted value, which avoids Peelle's bias."


def _model(table: Table) -> Iterator[str]:
    if table.relations:
        yield f"{listed(list(map(str, table.relations)))} hold{'s' * (len(table.relations) == 1)} exactly."
    if table.x_error is not None and (count := int(np.count_nonzero(table.x_error))):
        yield f"The true x of {counted(count, 'point')} is fitted too, with uncorrelated errors in x."
    curves = table.model is not None or any(table.measures)
    if curves and table.bins is not None and (count := int(np.isfinite(table.bins[:, 0]).sum())):
        yield f"In {counted(count, 'bin')}, the value is the model's mean over the bin."


def _prior_knowledge(parameter: Parameter) -> Iterator[tuple[str, str, str]]:
    """Each piece's words for one parameter, its heading in a list of many, and its figures."""
    if control := parameter.constraint:
        figures = f"{control.value:.10g} ± {control.error:g}"
        yield f"a control measurement of {figures}", "Control measurements", figures
    for side, bound in (("a lower", parameter.min), ("an upper", parameter.max)):
        if np.isfinite(bound):
            yield f"{side} bound of {bound:.10g}", f"{side.split()[1].title()} bounds", f"{bound:.10g}"
    if parameter.prior.kind != "flat":
        prior = f"{parameter.prior.kind}({', '.join(f'{each:.10g}' for each in parameter.prior.arguments)})"
        yield f"the prior {prior}, which only bayes uses", "Priors, which only bayes uses", prior


def _parameters(table: Table) -> Iterator[str]:
    alike: dict[str, list[str]] = {}
    kinds: dict[str, list[str]] = {}
    for parameter in table.free_parameters:
        if known := list(_prior_knowledge(parameter)):
            alike.setdefault(listed([words for words, _, _ in known]), []).append(parameter.name)
        for _, kind, figures in known:
            kinds.setdefault(kind, []).append(f"{parameter.name} ({figures})")
    if len(alike) > MOST_SENTENCES:
        yield from (f"{kind}: {listed(each)}." for kind, each in kinds.items())
    else:
        for words, names in alike.items():
            yield f"{listed(names)} {'each have' if len(names) > 1 else 'has'} {words}."


def assumptions(table: Table) -> tuple[str, ...]:
    return (*_errors(table), *_model(table), *_parameters(table))
