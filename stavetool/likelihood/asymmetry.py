"""The working error of an asymmetric error, which depends on the distance f − y."""

from dataclasses import dataclass

import numpy as np

from stavetool.table import Floats


@dataclass(frozen=True)
class Sides:
    plus: Floats
    minus: Floats
    rule: str  # pdg or linear-variance

    def widths(self, distance: Floats) -> tuple[Floats, Floats]:
        """The working error at this distance, and its derivative. NaN is past the rule's pole."""
        plus, minus = self.plus, self.minus
        if self.rule == "linear-variance":
            width = np.sqrt(plus * minus + (plus - minus) * distance)
            return width, (plus - minus) / (2 * width)
        inside, total = np.minimum(np.maximum(distance, -minus), plus), plus + minus
        slope = (plus - minus) / total
        return 2 * plus * minus / total + slope * inside, slope * (inside == distance)

    def pulls(self, distance: Floats) -> tuple[Floats, Floats]:
        """The distance over its working error, and the derivative of that."""
        width, slope = self.widths(distance)
        pulls = distance / width
        return pulls, (1 - pulls * slope) / width

    def sensitivities(self, distance: Floats) -> tuple[Floats, Floats]:
        """The derivatives of the working error's logarithm by p² and by m²."""
        plus, minus, width = self.plus, self.minus, self.widths(distance)[0]
        if self.rule == "linear-variance":
            by_plus, by_minus = (minus + distance) / (2 * width), (plus - distance) / (2 * width)
        else:
            inside, square = np.clip(distance, -minus, plus), (plus + minus) ** 2
            by_plus = np.where(distance > plus, 1, 2 * minus * (minus + inside) / square)
            by_minus = np.where(distance < -minus, 1, 2 * plus * (plus - inside) / square)
        return by_plus / (2 * plus * width), by_minus / (2 * minus * width)

    def distance_at(self, pulls: Floats) -> Floats:
        """The inverse of `pulls`."""
        plus, minus = self.plus, self.minus
        if self.rule == "linear-variance":
            skew = pulls * (plus - minus) / 2
            return np.asarray(pulls * (skew + np.sqrt(plus * minus + skew * skew)))
        return pulls * 2 * plus * minus / (plus + minus - np.clip(pulls, -1, 1) * (plus - minus))
