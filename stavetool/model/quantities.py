"""What a fit can be asked about: its parameters, and any functions of them."""

from typing import TYPE_CHECKING

import numpy as np

from stavetool.model.predictors import Predictor
from stavetool.table import Floats, Indices

if TYPE_CHECKING:
    from stavetool.model.model import Model


class Quantities:
    """The parameters in the engine's units, followed by the rows of `functions` in their own."""

    def __init__(self, model: "Model", functions: Predictor | None, names: tuple[str, ...]) -> None:
        self.model, self.functions, self.names = model, functions, model.names + names
        self.parameters, more = model.count, np.ones(len(names))
        self.origin, self.unit = np.append(model.origin, 0 * more), np.append(model.unit, more)
        self.lower = np.append(model.lower[: model.count], -np.inf * more)
        self.upper = np.append(model.upper[: model.count], np.inf * more)
        self.linear = functions is None or bool(functions.linear.all())
        self._axes = np.eye(model.size, model.count)

    def __len__(self) -> int:
        return len(self.names)

    def values(self, theta: Floats) -> Floats:
        """(batch, quantity)."""
        own = theta[:, : self.parameters]
        if self.functions is None:
            return own
        with np.errstate(all="ignore"):
            return np.hstack([own, self.functions.values(self.model.outward(theta))])

    def with_jacobian(self, theta: Floats) -> tuple[Floats, Floats]:
        """The values, and their derivatives (batch or 1, θ, quantity)."""
        if self.functions is None:
            return theta[:, : self.parameters], self._axes[None]
        with np.errstate(all="ignore"):
            values, slopes = self.functions.with_jacobian(self.model.outward(theta))
        jacobian = np.zeros((len(theta), self.model.size, len(self)))
        jacobian[:, :, : self.parameters] = self._axes
        jacobian[:, : self.parameters, self.parameters :] = slopes * self.model.unit[:, None]
        return np.hstack([theta[:, : self.parameters], values]), jacobian

    def pick(self, theta: Floats, indices: Indices) -> tuple[Floats, Floats]:
        """One quantity at each point: its value (batch), and its gradient (batch, θ)."""
        every = np.arange(len(theta))
        if self.functions is None or not (indices >= self.parameters).any():
            return theta[every, indices], self._axes.T[indices]
        values, jacobian = self.with_jacobian(theta)
        return values[every, indices], jacobian[every, :, indices]

    def propagated(self, theta: Floats, spread: Floats) -> tuple[Floats, Floats]:
        """The values, and the root of their covariance (batch, quantity, direction) from that of θ."""
        if self.functions is None:
            return theta[:, : self.parameters], spread[:, : self.parameters]
        values, jacobian = self.with_jacobian(theta)
        return values, np.nan_to_num(jacobian).mT @ spread

    def outward(self, values: Floats) -> Floats:
        return self.origin + self.unit * values
