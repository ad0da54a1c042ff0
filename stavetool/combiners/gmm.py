"""A Gaussian mixture: the measurements may stem from K different values of the parameters."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from stavetool.combiners.chi2 import chi2_result
from stavetool.combiners.inference import Inference, correlation_of, estimate_from
from stavetool.combiners.protocol import Combiner, Sharing
from stavetool.combiners.workspace import Workspace
from stavetool.fit.self_consistency import self_consistent
from stavetool.likelihood.distributions import goodness
from stavetool.likelihood.points import norms
from stavetool.mixture.em import MixtureFitter
from stavetool.mixture.space import Mixture
from stavetool.model.model import Model
from stavetool.options import Options
from stavetool.results import Column, Component, Estimate, Listing, Result
from stavetool.table import Floats, Table

CLOSE_CALL = 2.0  # a criterion within this of its best does not settle K


class _Ladder:
    """The best mixture for each K up to where both criteria get worse, and the one that is chosen."""

    def __init__(self, model: Model, options: Options, start: Floats, known: list[Mixture]) -> None:
        self.model, self.options, self.fitter = model.symmetrised, options, MixtureFitter(model, start)
        rows, size = len(model.table), len(model.names) - len(model.table.relations)
        supported = max(rows // size if not model.table.is_average else rows, 1)
        if options.components and options.components > supported:
            raise model.table.refusal(
                f"{rows} measurements support {supported} components at most; lower --components"
            )
        affordable = int(np.clip(1500 / math.sqrt(rows * size), 8, 40))
        self.mixtures = [self.fitter.single]
        self.mixtures += [self.fitter.refitted(mixture) for mixture in known[1:]]
        while not known and len(self.mixtures) < (options.components or min(supported, affordable)):
            last = self.mixtures[-1]
            options.progress("gmm: components", 1 - 1 / len(self.mixtures))
            self.mixtures.append(
                self.fitter.padded(last) if self.fitter.saturated(last) else self.fitter.grown(last)
            )
            if not options.components and all(score[-1] > score[-2] for score in self.scores().values()):
                break
        self.capped = not options.components and self.choice() == affordable < supported

    def scores(self) -> dict[str, Floats]:
        """AIC and BIC for each K, without the normalisation that all K share."""
        fit = np.array([-2 * mixture.log_likelihood for mixture in self.mixtures])
        free = np.arange(1, len(fit) + 1) * (len(self.fitter.basis) + 1) - 1
        return {"aic": fit + 2 * free, "bic": fit + math.log(len(self.model.table)) * free}

    def choice(self) -> int:
        scores = self.scores()
        used = scores if self.options.criterion == "both" else [self.options.criterion]
        return self.options.components or 1 + min(int(scores[name].argmin()) for name in used)

    def runner_up(self) -> int | None:
        """The K that a change of under CLOSE_CALL in the likelihood would have chosen."""
        scores, chosen = self.scores(), self.choice()
        used = scores if self.options.criterion == "both" else [self.options.criterion]
        behind = np.array([scores[name] - scores[name][chosen - 1] for name in used])
        # A smaller K needs only one criterion, and a larger one needs them all.
        margin = np.where(np.arange(behind.shape[1]) < chosen, behind.min(0), behind.max(0))
        margin[chosen - 1] = np.inf
        rival = int(margin.argmin())
        gains = abs(self.mixtures[rival].log_likelihood - self.mixtures[chosen - 1].log_likelihood) > 1e-3
        return rival + 1 if margin[rival] < CLOSE_CALL and gains and not self.options.components else None

    def listing(self) -> Listing:
        model, scores = self.model, self.scores()
        normalisation = float(2 * np.log(model.errors).sum() + model.covariance.quoted.log_determinant()[0])
        normalisation += len(model.table) * math.log(2 * math.pi)
        rows = tuple(
            (
                k + 1,
                mixture.log_likelihood - normalisation / 2,
                scores["aic"][k] + normalisation,
                scores["bic"][k] + normalisation,
            )
            for k, mixture in enumerate(self.mixtures)
        )
        columns = (
            Column("k", "K", "count"),
            Column("log_likelihood", "ln L", "number"),
            Column("aic", "AIC", "number"),
            Column("bic", "BIC", "number"),
        )
        return Listing("criteria", "Choice of K", columns, rows, "Lower is better.", detail=True)


def _members_alone(components: list[Component], errors: Floats) -> Listing:
    rows = tuple(
        (number, name, Estimate(estimate.value, error, error))
        for number, (component, own) in enumerate(zip(components, errors.tolist(), strict=True), 1)
        for (name, estimate), error in zip(component.parameters.items(), own, strict=True)
    )
    columns = (
        Column("component", "comp.", "count"),
        Column("parameter", "parameter", "text"),
        Column("estimate", "estimate", "estimate"),
    )
    note = (
        "Each measurement counts by its probability of membership, and any constraint counts in full. "
        "The mixture's component errors are smaller, since they count all the data."
    )
    return Listing("members_alone", "Each component from its members alone", columns, rows, note, True)


def _describe(ladder: _Ladder, mixture: Mixture, options: Options) -> Result:
    model, sigmas = ladder.model, options.sigmas
    order = np.lexsort([mixture.theta[:, 0], -mixture.weights.round(6)])
    mixture = replace(
        mixture, theta=mixture.theta[order], weights=mixture.weights[order], shares=mixture.shares[order]
    )
    weights, theta, spreads = mixture.weights, mixture.theta, ladder.fitter.spreads(mixture)
    inference = Inference(model, options, estimates := dict[str, Estimate](), (weights, theta, spreads))
    quantities, (theta, spreads) = model.reported, inference.reported()
    mean, widths = weights @ theta, norms(spreads)
    between = np.concatenate([spreads, (theta - mean)[:, :, None]], axis=2) * np.sqrt(weights)[:, None, None]
    spread = between.swapaxes(0, 1).reshape(len(mean), -1)
    for index, name in enumerate(quantities.names):
        pieces = np.clip(
            inference.marginal(index).densest(options.cl), quantities.lower[index], quantities.upper[index]
        )
        error = float(norms(spread[index]) * quantities.unit[index]) * sigmas
        estimates[name] = replace(
            estimate_from(model, index, mean[index], pieces.tolist()), minus=error, plus=error
        )
    components = []
    for k, weight in enumerate(weights.tolist()):
        own = zip(
            quantities.names,
            quantities.outward(theta[k]).tolist(),
            (widths[k] * quantities.unit * sigmas).tolist(),
            strict=True,
        )
        parameters = {
            name: Estimate(value, error, error, derived=name not in model.names) for name, value, error in own
        }
        components.append(
            Component(
                weight, parameters, np.flatnonzero(mixture.shares.argmax(0) == k), correlation_of(spreads[k])
            )
        )
    own_spreads = quantities.propagated(mixture.theta, ladder.fitter.spreads(mixture, members_only=True))[1]
    alone = norms(own_spreads) * quantities.unit * sigmas
    tolerances = norms(spread) / np.maximum(
        norms(quantities.propagated(ladder.fitter.fit.theta, ladder.fitter.fit.spread())[1][0]), 1e-300
    )
    apart = bool((np.abs(theta - mean) > 2 * widths).any(1).all())
    return Result(
        estimates,
        goodness(
            ladder.fitter.chi2(mixture),
            len(model.table) + len(weights) * (model.dof - len(model.table)),
        ),
        {
            "tolerance": float(tolerances.max()),
            "tolerances": dict(zip(quantities.names, tolerances.tolist(), strict=True)),
        },
        ("The mixture's mean lies where no component does, so it is no value to quote.",) if apart else (),
        correlation=correlation_of(spread),
        components=tuple(components),
        components_first=apart,
        listings=(_members_alone(components, alone),),
        inference=inference,
    )


def _stray_notes(table: Table, result: Result) -> Iterator[str]:
    for number, component in enumerate(result.components, 1):
        if not component.determined and len(component.members):
            names = ", ".join(table.distinct_labels[row] for row in component.members[:5])
            yield (
                f"Component {number} has fewer members ({names}) than parameters: it marks outliers, "
                "not a population. Do not quote it or the mixture's mean; gvm is made for outliers."
            )


def _result_for(ladder: _Ladder, k: int, work: Workspace) -> Result:
    if k > 1:
        return _describe(ladder, ladder.mixtures[k - 1], work.options)
    return replace(chi2_result(work), details={"tolerance": 1.0}, notes=())


def _component_details(table: Table, result: Result) -> list[dict[str, Any]]:
    whole = Component(1.0, result.parameters, np.arange(len(table)), np.eye(1))
    return [
        {
            "weight": component.weight,
            "determined": component.determined,
            "parameters": component.parameters,
            "members": [table.distinct_labels[row] for row in component.members.tolist()],
            "groups": sorted({table.groups[row] for row in component.members.tolist()} - {""}),
        }
        for component in result.components or (whole,)
    ]


def combine(work: Workspace) -> Result:
    table, options, chi2 = work.table, work.options, work.least_squares

    def fit(model: Model, last: _Ladder | None) -> tuple[_Ladder, Floats]:
        ladder = _Ladder(model, options, chi2.model.outward(chi2.theta), last.mixtures if last else [])
        mixture = ladder.mixtures[ladder.choice() - 1]
        curves = np.array([model.predictions(theta) for theta in mixture.theta])
        return ladder, np.where(mixture.shares > 0, mixture.shares * curves, 0).sum(0)

    ladder = self_consistent(chi2.model, fit, 1e-3)
    k, criteria = ladder.choice(), ladder.listing()
    result = _result_for(ladder, k, work)
    details = {
        "k": k,
        **result.details,
        "components": _component_details(table, result),
        "criteria": criteria,
    }
    notes, listings = list(result.notes), [*result.listings, criteria]
    if k > 1:
        opening = f"K was fixed at {k}" if options.components else f"The data split into {k} components"
        split = (
            f"{opening}; chi2 would need a tolerance of T = {details['tolerance']:.1f} to be as wide. "
            "A component's error counts all the data; --details has it from its members alone."
        )
        notes[:0] = [split, *_stray_notes(table, result)]
    if k > 1 and table.model is None and len(table.free_parameters) > 1 and not table.correlated:
        notes.append(
            "Nothing ties one quantity's measurements to another's, so the components pair them arbitrarily "
            "and their correlation means nothing. Combine each quantity on its own."
        )
    if ladder.capped:
        notes.append(
            f"K was not raised beyond {k}: the values spread continuously, which -m random describes better."
        )
    if rival := ladder.runner_up():
        other = _result_for(ladder, rival, work).parameters
        details["runner_up"] = {"k": rival, "parameters": other}
        columns = (
            Column("parameter", "parameter", "text"),
            Column("estimate", f"with K = {rival}", "estimate"),
        )
        note = f"K = {rival} fits almost as well as K = {k}, and the result jumps with K."
        listings.append(Listing("runner_up", "The runner-up mixture", columns, tuple(other.items()), note))
    return replace(result, details=details, notes=tuple(notes), remark=f"K = {k}", listings=tuple(listings))


COMBINER = Combiner(
    "gmm",
    "Gaussian mixture, with the number of components from AIC and BIC",
    Sharing(combine),
    ("M. Yan, T.-J. Hou, Z. Li, K. Mohan and C.-P. Yuan, arXiv:2406.01664",),
)
