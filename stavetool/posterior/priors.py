"""The parameters' priors, in the engine's units."""

import math
from dataclasses import replace

import numpy as np

from stavetool.errors import Diagnostic, InputError
from stavetool.model.model import Model
from stavetool.model.references import with_references
from stavetool.table import Floats, Parameter, Reference, Table


def _restricted(parameter: Parameter) -> Parameter:
    """The parameter with its bounds narrowed to where its prior is not 0."""
    kind, arguments = parameter.prior.kind, parameter.prior.arguments
    low, high = arguments if "uniform" in kind else (0 if kind == "exponential" else -math.inf, math.inf)
    low, high = max(low, parameter.min), min(high, parameter.max)
    if low >= high:
        message = f"the prior of {parameter.name} is 0 everywhere within its bounds; widen one of them"
        raise InputError(Diagnostic(message, parameter.place))
    return replace(parameter, min=low, max=high)


def _rough_pull(parameter: Parameter) -> Reference:
    """A Gaussian stand-in for a proper prior, so that a fit finds the modes even if the data say nothing."""
    kind, arguments = parameter.prior.kind, parameter.prior.arguments
    if kind == "normal":
        return Reference("prior", arguments[0], arguments[1], parameter.name)
    if kind == "exponential":
        return Reference("prior", arguments[0], 4 * arguments[0], parameter.name)
    return Reference(
        "prior", (parameter.min + parameter.max) / 2, parameter.max - parameter.min, parameter.name
    )


def within_priors(table: Table) -> Table:
    return replace(table, parameters=tuple(map(_restricted, table.parameters)))


def with_priors(model: Model) -> Model:
    """The model with its priors as bounds and last rows. A log-uniform one's gentle slope is left out."""
    table, rows = within_priors(model.table), []
    for parameter in table.free_parameters:
        if parameter.prior.kind == "normal":
            rows.append(_rough_pull(parameter))
        elif parameter.prior.kind == "exponential":  # the far flank of a wide Gaussian
            tau = parameter.prior.arguments[0]
            rows.append(Reference("prior", -1e4 * tau, 100 * tau, parameter.name))
    return Model(with_references(table, rows) if rows else table, model.asymmetric, like=model)


class Priors:
    """With `pull_all`, even a prior that only has ends pulls on the `guide`, for where the data cannot."""

    def __init__(self, model: Model, pull_all: bool = False) -> None:
        self.model = model
        table = within_priors(model.table)
        self.parameters = table.free_parameters
        self.proper = [
            i for i, p in enumerate(self.parameters) if p.prior.kind != "flat" or math.isfinite(p.max - p.min)
        ]
        self.sloped = [i for i in self.proper if self.parameters[i].prior.kind not in ("flat", "uniform")]
        chosen = (self.parameters[index] for index in self.proper)
        pulls = [_rough_pull(p) for p in chosen if pull_all or p.prior.kind in ("normal", "exponential")]
        table = with_references(table, pulls) if pulls else table
        # What the modes are sought in. It has the same units as `model`.
        self.guide = Model(table, model.asymmetric, like=model) if self.proper else model

    def gradient(self, theta: Floats) -> Floats:
        gradient = np.zeros(theta.shape)
        for index in self.sloped:
            prior, value = self.parameters[index].prior, self.model.outward(theta)[:, index]
            if prior.kind == "normal":
                slope = (value - prior.arguments[0]) / prior.arguments[1] / prior.arguments[1]
            else:
                slope = 1 / np.where(prior.kind == "exponential", prior.arguments[0], value)
            gradient[:, index] = -slope * self.model.unit[index]
        return gradient

    def log_density(self, theta: Floats) -> Floats:
        density = np.zeros(len(theta))
        for index in self.sloped:
            prior, value = self.parameters[index].prior, self.model.outward(theta)[:, index]
            if prior.kind == "normal":
                density -= ((value - prior.arguments[0]) / prior.arguments[1]) ** 2 / 2
            elif prior.kind == "exponential":
                density -= value / prior.arguments[0]
            elif prior.kind == "log-uniform":
                density -= np.log(np.abs(value))
        if self.guide.bounded:
            density[((theta < self.guide.lower) | (theta > self.guide.upper)).any(1)] = -np.inf
        return density

    def redraw(self, rng: np.random.Generator, theta: Floats) -> Floats:
        """The same points with one parameter drawn anew from its prior."""
        index = self.proper[rng.integers(len(self.proper))]
        parameter, count = self.parameters[index], len(theta)
        kind, arguments = parameter.prior.kind, parameter.prior.arguments
        if kind == "normal":
            values = rng.normal(arguments[0], arguments[1], count)
        elif kind == "exponential":
            values = rng.exponential(arguments[0], count)
        elif kind == "log-uniform":
            values = np.exp(rng.uniform(math.log(parameter.min), math.log(parameter.max), count))
        else:
            values = rng.uniform(parameter.min, parameter.max, count)
        redrawn = theta.copy()
        redrawn[:, index] = (values - self.model.origin[index]) / self.model.unit[index]
        return redrawn
