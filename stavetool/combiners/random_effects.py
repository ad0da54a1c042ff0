"""Random effects: one unexplained variance τ², added to every measurement."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stavetool.combiners.heterogeneity import Heterogeneity, exposure, heterogeneity
from stavetool.combiners.profiled import Profiled
from stavetool.combiners.protocol import Combiner, Sharing, by_name
from stavetool.combiners.tails import sigmas_of
from stavetool.combiners.workspace import Workspace
from stavetool.fit.search import Fit, search
from stavetool.fit.self_consistency import self_consistent
from stavetool.likelihood.distributions import goodness, significance
from stavetool.likelihood.objective import Likelihood
from stavetool.likelihood.points import norms
from stavetool.model.model import Model
from stavetool.model.nodes import as_average, constant_as_quantity, linked_parts, nodes
from stavetool.model.references import REFERENCE
from stavetool.notation import level_text
from stavetool.options import Options
from stavetool.results import Result
from stavetool.table import Floats, Indices, Table


@dataclass(frozen=True)
class _Scatter:
    """The χ² and the degrees of freedom that are left with τ, for Knapp and Hartung's interval."""

    chi2: float = 0.0
    dof: float = 0

    def quantile(self, options: Options) -> float:
        """Student's t, or the normal quantile where that is asked for."""
        from scipy.special import stdtrit

        plain = options.interval == "asymptotic" or not self.dof
        return options.sigmas if plain else -float(stdtrit(self.dof, (1 - options.cl) / 2))

    def widening(self, options: Options) -> float:
        """Of the standard error; 0 where Wald's interval is the wider one, and so is used."""
        factor = math.sqrt(self.chi2 / self.dof) if self.dof and options.interval != "asymptotic" else 1.0
        return factor if factor * self.quantile(options) > options.sigmas else 0.0


def _heterogeneities(work: Workspace) -> dict[str, Heterogeneity]:
    """By node, since quantities need not share a unit. A curve's points are one node."""
    table, found = work.table, {}
    averages = (
        {}
        if not any(table.quantities)
        else {part.quantities[0]: part for _, _, part in linked_parts(table) if part.is_average}
    )
    for subject, rows in (members := nodes(table)).items():
        if not subject or (len(members) == 1 and table.is_average):
            found[subject] = heterogeneity(work, np.isin(np.arange(len(table)), rows))
        elif subject not in [p.name for p in table.parameters if p.fixed is not None]:
            alone = averages.get(subject) or as_average(table, rows)
            found[subject] = heterogeneity(Workspace(alone, work.options), np.ones(len(rows), dtype=bool))
    return found


def row_taus(table: Table, taus: Mapping[str, float]) -> Floats:
    """Each row's τ. A reference has none."""
    found = np.zeros(len(table))
    for subject, rows in nodes(table).items():
        found[rows] = taus.get(subject, 0.0)
    for source in table.sources:
        found[source.rows] *= not source.name.startswith(REFERENCE)
    return found


def fit_with(work: Workspace, taus: Mapping[str, float]) -> Fit:
    start = work.least_squares

    def fit(model: Model, _: Fit | None) -> tuple[Fit, Floats]:
        likelihood = Likelihood(model, extra=exposure(model, row_taus(model.table, taus)))
        found = search(likelihood, model.inward(start.model.outward(start.minima.theta)))
        return found, model.predictions(found.theta)

    return self_consistent(start.model, fit)


def _scatters(work: Workspace, fit: Fit, taus: Mapping[str, float]) -> list[_Scatter]:
    """For each quantity, from the rows of the parameters that are linked with it."""
    model, parts = fit.model, linked_parts(work.table)
    scatters, own_scatters = [_Scatter()] * model.count, []
    for own, _, part in parts:
        alone = fit if len(own) == model.count else fit_with(Workspace(part, work.options), taus)
        own_scatters.append(_Scatter(alone.q, alone.model.dof))
        for index in own:
            scatters[index] = own_scatters[-1]
    gradients = model.reported.with_jacobian(fit.best.theta)[1][0, : model.count, model.count :]
    spread = fit.best.spread()[0, : model.count]
    for gradient in np.nan_to_num(gradients.T):
        # A function of several takes Welch and Satterthwaite's degrees of freedom.
        shares = np.array([norms(gradient[own] @ spread[own]) for own, _, _ in parts])
        shares = (shares / (norms(shares) or 1)) ** 2
        scaled = shares * [each.chi2 / each.dof if each.dof else 1 for each in own_scatters]
        noise = sum(part**2 / each.dof for part, each in zip(scaled, own_scatters, strict=True) if each.dof)
        dof = scaled.sum() ** 2 / noise if noise > 1e-200 else 0
        scatters.append(_Scatter(scaled.sum() * dof, dof))
    return scatters


class RandomEffects(Profiled):
    taus: Mapping[str, float]  # by node
    scatters: list[_Scatter]  # by quantity

    def tension(self, wider: Model, rows: Indices) -> float:
        """The rise in χ² from the further rows, judged by Student's t, or F, as the interval is."""
        from scipy.special import fdtrc

        likelihood = Likelihood(wider, extra=exposure(wider, row_taus(wider.table, self.taus)))
        start = wider.inward(self.model.outward(self.fit.minima.theta))
        rise = max(search(likelihood, start).q - self.fit.q, 0)
        wald = sigmas_of(rise, len(rows))
        moves = (
            np.abs(wider.distances(start[:1])[1][0, : wider.count][:, rows]).max(1)
            / wider.unit
            * self.standard_errors[: wider.count]
        )
        scatter = self.scatters[int(np.nan_to_num(moves).argmax())]
        if self.options.interval == "asymptotic" or not scatter.dof or scatter.chi2 <= 0:
            return wald
        tail = fdtrc(len(rows), scatter.dof, rise / len(rows) / (scatter.chi2 / scatter.dof))
        return min(wald, significance(math.log(tail))) if tail > 0 else wald


def combine(work: Workspace) -> Result:
    options, found = work.options, _heterogeneities(work)
    taus = {subject: each.tau for subject, each in found.items()}
    fit = fit_with(work, taus)
    names, scatters = fit.model.reported.names, _scatters(work, fit, taus)
    quantiles = np.array(
        [each.quantile(options) if each.widening(options) else options.sigmas for each in scatters]
    )
    widening = np.array([each.widening(options) or 1.0 for each in scatters])
    profiled = RandomEffects(fit, options, lambda indices, _: (quantiles * widening)[indices] ** 2)
    profiled.taus, profiled.scatters = taus, scatters
    errors = norms(profiled.local.reported) * fit.model.reported.unit * widening
    profiled.standard_errors = errors
    # Where the true value behind one more measurement would lie. A curve's parameters have no such thing.
    constant = constant_as_quantity(work.table)
    own = {name: taus.get(name, taus.get("")) for name in names if name in constant.quantities}
    predictions = {
        name: [
            estimate.value + sign * scatter.quantile(options) * math.hypot(own[name] or 0, error)
            for sign in (-1, 1)
        ]
        for (name, estimate), scatter, error in zip(
            profiled.estimates.items(), scatters, errors.tolist(), strict=True
        )
        if name in own
    }
    subjects = [subject or "model" for subject in found]
    details: dict[str, Any] = {
        "tau": by_name(subjects, list(taus.values())),
        "i_squared": by_name(subjects, [each.i_squared for each in found.values()]),
        "standard_error": by_name(names, errors.tolist()),
        "prediction_interval": by_name(list(predictions), list(predictions.values()))
        if predictions
        else None,
        "estimator": options.tau,
        "interval": "knapp-hartung"
        if any(s.dof for s in scatters) and options.interval != "asymptotic"
        else "wald",
    }
    gof = replace(goodness(work.least_squares.q, fit.model.dof), symbol="Q")
    remark = f"τ = {details['tau']:.2g}" if len(taus) == 1 else "a τ for each"
    return profiled.result(gof, details, tuple(_notes(details, gof.dof or 0, options)), remark)


def _notes(details: Mapping[str, Any], dof: int, options: Options) -> Iterator[str]:
    if isinstance(taus := details["tau"], Mapping):
        above = [f"{tau:.2g} for {name}" for name, tau in taus.items() if tau]
        rest = ("0 for all the rest" if above else "0 for all") if len(above) < len(taus) else ""
        yield f"τ is {', '.join(filter(None, [*above, rest]))}."
    elif dof:
        ends, tail = details["prediction_interval"], ""
        if isinstance(ends, list):
            digits = max(1 - math.floor(math.log10((ends[1] - ends[0]) / 2)), 0)
            low, high = (f"{end:.{digits}f}" for end in ends)
            tail = f" The {level_text(options.cl)} prediction interval is {low} to {high}."
        yield f"τ² is I² = {details['i_squared']:.0%} of a typical variance; Q and p test τ = 0.{tail}"


COMBINER = Combiner(
    "random",
    "Random effects: a common extra variance, with the Knapp-Hartung interval",
    Sharing(combine),
    (
        "R. DerSimonian and R. Kacker, Contemp. Clin. Trials 28 (2007) 105",
        "G. Knapp and J. Hartung, Stat. Med. 22 (2003) 2693",
    ),
)
