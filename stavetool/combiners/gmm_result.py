"""A mixture's estimates. Unrelated parts vary independently, so their components occur in every pairing."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np

from stavetool.combiners.chi2 import chi2_result
from stavetool.combiners.gmm_choice import Part
from stavetool.combiners.inference import Inference, correlation_of, estimate_from
from stavetool.combiners.profiled import Profiled
from stavetool.combiners.workspace import Workspace
from stavetool.fit.linearisation import Linearisation
from stavetool.fit.minimiser import descend
from stavetool.fit.search import Fit
from stavetool.fit.starts import SEED
from stavetool.likelihood.points import norms
from stavetool.mixture.components import Components
from stavetool.mixture.regions import GaussianSum
from stavetool.model.model import Model
from stavetool.results import Component, Estimate, GoodnessOfFit, Nuisance, Result
from stavetool.table import Floats, Indices

MOST_PAIRINGS, SHOWN_PAIRINGS = 256, 32  # beyond the first, the pairings are sampled
MOST_PROFILED = 12  # parameters, up to which a component's errors get their two sides


class Split:
    """One part's components, in the θ of the whole `model`."""

    def __init__(self, part: Part, k: int, model: Model) -> None:
        self.part, self.k, self.model = part, k, model
        self.found = found = Components(part.ladder.fitters[k - 1], part.ladder.mixtures[k - 1])
        self._own = [found.model.names.index(model.names[index]) for index in part.parameters.tolist()]
        ratio = (found.model.unit[self._own] / model.unit[part.parameters])[:, None]
        self.members, self.paper = (found.spreads(whole)[:, self._own] * ratio for whole in (False, True))
        self.solutions = [self._carried(each) for each in found.solutions]

    def _carried(self, theta: Floats) -> Floats:
        own, chosen = self.found.model, self.part.parameters
        shift = own.origin[self._own] - self.model.origin[chosen]  # apart, to keep the digits
        return np.asarray((shift + own.unit[self._own] * theta[:, self._own]) / self.model.unit[chosen])

    @cached_property
    def sides(self) -> list[Mapping[str, Estimate]]:
        """Where errors are asymmetric, each component's one-sigma profile from its members alone."""
        found, model, sides = self.found, self.found.model, list[Mapping[str, Estimate]]()
        wanted = (
            (model.skewed or model.has_kinks) and model.count <= MOST_PROFILED and not model.predictor.costly
        )
        for k, determined in enumerate(found.determined):
            sides.append({})
            if wanted and determined:
                likelihood, options = found.of_members(k), self.part.ladder.options
                point = descend(likelihood, found.theta[k : k + 1])
                if np.isfinite(point.q[0]) and point.converged[0]:
                    sides[k] = Profiled(Fit(likelihood, point), options, 1.0).estimates
        return sides


@dataclass(frozen=True)
class Pairings:
    """Each is one component of every split part. The rest of θ is as in the χ² fit."""

    choices: Indices  # (pairing, part)
    weights: Floats
    theta: Floats
    members: Floats  # the roots of the covariances
    paper: Floats


class MixtureInference(Inference):
    """`marginals` know each quantity's equal solutions and its errors' sides."""

    marginals: dict[int, GaussianSum]

    def marginal(self, index: int) -> GaussianSum:
        return self.marginals[index] if index in self.marginals else super().marginal(index)


class Description:
    def __init__(self, work: Workspace, parts: list[Part], counts: list[int]) -> None:
        self.work, self.options, self.fit, self.parts = work, work.options, work.least_squares, parts
        self.model, self.quantities = self.fit.model, self.fit.model.reported
        self.splits = [Split(part, k, self.model) for part, k in zip(parts, counts, strict=True) if k > 1]
        self.local = Linearisation(self.fit.likelihood, self.fit.best)
        self._pairings: dict[tuple[int, ...], Pairings] = {}
        self._reports: dict[tuple[int, ...], tuple[Floats, Floats, Floats]] = {}
        self.every = self.pairings(tuple(range(len(self.splits))))

    def _paired(self, chosen: tuple[int, ...], choices: Indices, weights: Floats) -> Pairings:
        theta, rest = np.tile(self.fit.theta, (len(choices), 1)), self.local.spread.copy()
        members, paper = list[Floats](), list[Floats]()
        for index, own in zip(chosen, choices.T, strict=True):
            split, parameters = self.splits[index], self.splits[index].part.parameters
            theta[:, parameters], rest[parameters] = np.array([each[0] for each in split.solutions])[own], 0
            for roots, spreads in ((members, split.members), (paper, split.paper)):
                roots.append(np.zeros((*theta.shape, spreads.shape[2])))
                roots[-1][:, parameters] = spreads[own]
        same = [np.broadcast_to(rest, (len(theta), *rest.shape))] * bool(rest[: self.model.count].any())
        return Pairings(
            choices, weights, theta, *(np.concatenate(same + each, 2) for each in (members, paper))
        )

    def pairings(self, chosen: tuple[int, ...]) -> Pairings:
        """Of these split parts: all, the heaviest first, or else a stratified sample."""
        if chosen not in self._pairings:
            weights = [self.splits[index].found.weights for index in chosen]
            if math.prod(map(len, weights)) <= MOST_PAIRINGS:
                self._pairings[chosen] = self._paired(chosen, *_heaviest(weights, MOST_PAIRINGS))
            else:
                rng, steps = np.random.default_rng(SEED), (np.arange(MOST_PAIRINGS) + 0.5) / MOST_PAIRINGS
                choices = np.transpose(
                    [rng.permutation(w.cumsum()[:-1].searchsorted(steps)) for w in weights]
                )
                self._pairings[chosen] = self._paired(chosen, choices, np.full(len(steps), 1 / len(steps)))
        return self._pairings[chosen]

    @cached_property
    def involved(self) -> list[tuple[int, ...]]:
        """For each quantity, the split parts on which it depends."""
        moved = (self.quantities.with_jacobian(self.every.theta)[1] != 0).any(0)
        flags = np.array([moved[split.part.parameters].any(0) for split in self.splits])
        return [tuple(np.flatnonzero(column).tolist()) for column in flags.T]

    def _reported(self, chosen: tuple[int, ...]) -> tuple[Floats, Floats, Floats]:
        """The values and the members' errors (pairing, quantity), and the root of the paper's covariance."""
        if chosen not in self._reports:
            found = self.pairings(chosen)
            values, paper = self.quantities.propagated(found.theta, found.paper)
            errors = norms(self.quantities.propagated(found.theta, found.members)[1])
            between = np.concatenate([paper, (values - found.weights @ values)[:, :, None]], axis=2)
            between *= np.sqrt(found.weights)[:, None, None]
            self._reports[chosen] = values, errors, between.swapaxes(0, 1).reshape(values.shape[1], -1)
        return self._reports[chosen]

    def _sides(self, index: int, choices: Mapping[int, int], error: float) -> tuple[float, float]:
        """One pairing's one-sigma errors of a quantity, in the engine's units."""
        if len(parts := self.involved[index]) == 1:
            estimate = self.splits[parts[0]].sides[choices[parts[0]]].get(self.quantities.names[index])
            if estimate and estimate.minus > 0 and 0 < estimate.plus < math.inf > estimate.minus:
                unit = float(self.quantities.unit[index])
                return estimate.minus / unit, estimate.plus / unit
        return error, error

    def marginal(self, index: int) -> GaussianSum:
        chosen, entries = self.involved[index], []
        found, (values, errors, _) = self.pairings(chosen), self._reported(chosen)
        for choices, weight, theta, value, error in zip(
            found.choices.tolist(),
            found.weights,
            found.theta,
            values[:, index],
            errors[:, index],
            strict=True,
        ):
            minus, plus = self._sides(index, dict(zip(chosen, choices, strict=True)), error)
            solutions = [self.splits[part].solutions[k] for part, k in zip(chosen, choices, strict=True)]
            centres = np.array([value])
            if 1 < math.prod(map(len, solutions)) <= MOST_PAIRINGS:
                columns = np.concatenate([self.splits[part].part.parameters for part in chosen])
                forms = np.array([np.concatenate(each) for each in product(*solutions)])
                copies = np.tile(theta, (len(forms), 1))
                copies[:, columns] = forms
                centres = self.quantities.values(copies)[:, index]
            width = max((minus + plus) / 2, 1e-14 * abs(value) + 1e-150)
            entries += [(weight / len(centres), each, width, (plus - minus) / width / 2) for each in centres]
        table = np.array(entries)
        return GaussianSum(*table[np.isfinite(table).all(1)].T)

    def _estimate(self, index: int, marginal: GaussianSum) -> tuple[Estimate, float]:
        """With its standard deviation."""
        quantities, chosen = self.quantities, self.involved[index]
        values, _, spread = self._reported(chosen)
        mean, error = self.pairings(chosen).weights @ values[:, index], float(norms(spread[index]))
        pieces = marginal.densest(self.options.cl) if len(marginal.weights) else [(mean, mean)]
        inside = np.clip(pieces, quantities.lower[index], quantities.upper[index]).tolist()
        error *= float(quantities.unit[index])
        half = error * self.options.sigmas
        return replace(estimate_from(self.model, index, float(mean), inside), minus=half, plus=half), error

    @cached_property
    def components(self) -> tuple[Component, ...]:
        chosen, quantities, found = tuple(range(len(self.splits))), self.quantities, []
        shown = self._paired(chosen, *_heaviest([each.found.weights for each in self.splits], SHOWN_PAIRINGS))
        values, spreads = quantities.propagated(shown.theta, shown.members)
        for choices, weight, own, spread in zip(shown.choices, shown.weights, values, spreads, strict=True):
            by_part, parameters = dict(enumerate(choices.tolist())), {}
            for index, (value, error) in enumerate(zip(quantities.outward(own), norms(spread), strict=True)):
                sides = (
                    np.array(self._sides(index, by_part, error))
                    * quantities.unit[index]
                    * self.options.sigmas
                )
                parameters[quantities.names[index]] = Estimate(
                    float(value), float(sides[0]), float(sides[1]), derived=index >= self.model.count
                )
            pairs = list(zip(self.splits, choices, strict=True))
            members = np.sort(np.concatenate([each.part.rows[each.found.owners == k] for each, k in pairs]))
            determined = all(each.found.determined[k] for each, k in pairs)
            found.append(Component(float(weight), parameters, members, correlation_of(spread), determined))
        return tuple(found)

    def _nuisances(self) -> dict[str, Nuisance]:
        """A split part's own, and the χ² fit's for the others."""
        model, quantities = self.model, self.quantities
        if len(self.splits[0].part.rows) == len(model.table):
            return self.splits[0].found.nuisances
        found = self.local.nuisances()
        slopes = np.tensordot(self.every.weights, self._slopes(), 1)
        for split in self.splits:
            for name, nuisance in split.found.nuisances.items():
                own = np.array([nuisance.impacts.get(each, 0.0) for each in model.names]) / model.unit
                impacts = own @ slopes[: model.count] * quantities.unit
                found[name] = replace(
                    nuisance, impacts=dict(zip(quantities.names, impacts.tolist(), strict=True))
                )
        return found

    def _slopes(self) -> Floats:
        slopes = np.nan_to_num(self.quantities.with_jacobian(self.every.theta)[1])
        return np.broadcast_to(slopes, (len(self.every.weights), *slopes.shape[1:]))

    def _goodness(self) -> GoodnessOfFit:
        statistic, dof = self.fit.q, self.model.dof
        for split in self.splits:
            space = split.found.space
            whole = len(split.part.rows) == len(self.model.table)
            statistic += split.found.chi2 - (self.fit.q if whole else split.part.fitters[0].space.fit.q)
            dof -= (split.k - 1) * (space.dimension - len(space.controls))
        return GoodnessOfFit(max(statistic, 0.0), max(dof, 0))

    def result(self) -> Result:
        """Its goodness of fit has no p-value yet."""
        names, plain = self.quantities.names, norms(self.local.reported) * self.quantities.unit
        estimates, errors, marginals = dict[str, Estimate](), plain.copy(), dict[int, GaussianSum]()
        for index, name in enumerate(names):
            if self.involved[index]:
                marginals[index] = self.marginal(index)
                estimates[name], errors[index] = self._estimate(index, marginals[index])
            else:
                estimates[name] = chi2_result(self.work).parameters[name]
                centre = self.quantities.values(self.fit.best.theta)[:, index]
                marginals[index] = GaussianSum(
                    np.ones(1), centre, norms(self.local.reported[index])[None] + 1e-150
                )
        every, (values, widths, spread) = self.every, self._reported(tuple(range(len(self.splits))))
        inference = MixtureInference(
            self.model, self.options, estimates, (every.weights, every.theta, every.members)
        )
        inference.marginals = marginals
        tolerances = np.divide(errors, plain, out=np.ones(len(names)), where=plain > 1e-9 * errors)
        count = self.model.count
        far = np.abs(values - every.weights @ values)[:, :count] > 2 * widths[:, :count]
        return Result(
            estimates,
            self._goodness(),
            {
                "tolerance": float(tolerances[:count].max()),
                "tolerances": dict(zip(names, tolerances.tolist(), strict=True)),
            },
            correlation=correlation_of(np.nan_to_num(spread)),
            components=self.components,
            components_first=bool(far.any(1).all()),
            nuisances=self._nuisances(),
            inference=inference,
            standard_errors=errors,
        )


def _heaviest(weights: list[Floats], most: int) -> tuple[Indices, Floats]:
    """The heaviest choices (choice, part) of one component from each part, and their weights."""
    choices, joint = np.zeros((1, 0), np.intp), np.ones(1)
    for own in weights:
        products = np.outer(joint, own).ravel()
        kept = np.argsort(-products.round(6), kind="stable")[:most]
        choices, joint = np.column_stack([choices[kept // len(own)], kept % len(own)]), products[kept]
    return choices, joint
