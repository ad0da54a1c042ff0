"""What the methods of one analysis share: the compiled model, and its χ² fit."""

from functools import cached_property
from typing import Any

from stavetool.errors import StaveError
from stavetool.fit.search import Fit
from stavetool.fit.self_consistency import best_fit, with_converged_bins
from stavetool.model.model import Model
from stavetool.options import Options
from stavetool.table import Floats, Table


class Workspace:
    """`table` has no excluded rows, and the options are already applied to it."""

    def __init__(self, table: Table, options: Options) -> None:
        self.table, self.options = table, options
        self.shared: dict[Any, Any] = {}  # results that one method has, and another would repeat

    @cached_property
    def _compiled(self) -> Model:
        return Model(self.table, self.options.asymmetric)

    @cached_property
    def _outcome(self) -> Fit | StaveError:
        try:
            return with_converged_bins(best_fit(self._compiled))
        except StaveError as error:
            return error

    @property
    def least_squares(self) -> Fit:
        if isinstance(self._outcome, StaveError):
            raise self._outcome
        return self._outcome

    @property
    def model(self) -> Model:
        """Where to start from: with the percentages and the quadrature of the χ² fit, if there is one."""
        settles = self.table.bins is not None or any(source.follows_fit for source in self.table.sources)
        settles = settles or (self._compiled.curved and len(self._compiled.nulls) > 0)
        return self._outcome.model if settles and isinstance(self._outcome, Fit) else self._compiled

    @property
    def home(self) -> Floats | None:
        """A nonlinear model's χ² values. Searching from there, every method names the model's terms alike."""
        found = self._outcome if self._compiled.curved else None
        return found.model.outward(found.theta) if isinstance(found, Fit) else None
