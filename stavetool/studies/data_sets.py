"""Each data set against the rest of a fit, and which of them disagree."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from stavetool.likelihood.distributions import goodness, normal_log_tail, significance
from stavetool.likelihood.points import norms
from stavetool.results import Column, GoodnessOfFit, Listing
from stavetool.studies.linear_fit import LinearFit
from stavetool.studies.refits import refit_without
from stavetool.studies.residuals import Residuals
from stavetool.studies.tensions import (
    FEWEST_SETS,
    MOST_SETS,
    SIGNIFICANCE,
    USUAL_SETS,
    Omission,
    affordable_sets,
    omissions_of,
    shares_of,
    sigmas_if_any,
    statistic_column,
)
from stavetool.table import Floats, Indices

MEASURED = 0.1  # of a set's largest share in what is known of any direction
TOGETHER = 4.0  # sigmas, from which sets differ although none stands out; high, as the test is rough


class DataSets:
    """The groups of a fit, each against the rest. Rows without a group are one more set."""

    def __init__(self, fit: Residuals) -> None:
        self.fit, sets = fit, dict(fit.groups)
        if len(rest := np.flatnonzero([not group for group in fit.table.groups])):
            sets[""] = rest
        self.shares = shares_of(fit, sets)
        self.sets = {name: sets[name] for name in self.shares}
        self.omissions = omissions_of(fit, self.sets, 0)
        self._directions = {name: self._measured(self.sets[name]) for name in self.omissions}
        self._falls = {name: self._fall_apart(fit.linear, name) for name in self.omissions}
        self.apart = {name: sigmas_if_any(*fall) for name, fall in self._falls.items()}

    def _fall_apart(self, linear: LinearFit, name: str) -> tuple[float, int]:
        design = np.zeros((len(self._directions[name]), self.fit.model.rows))
        design[:, self.sets[name]] = self._directions[name]
        return linear.fall_along(design)

    def _measured(self, rows: Indices) -> Floats:
        """The moves of a set's own parameters. Those that only constraints know would dilute the test."""
        levers = self.fit.parameter_levers[:, rows]
        if not self.fit.controls:
            return levers
        shares, directions = np.linalg.eigh(levers @ levers.T)
        return np.asarray(directions.T[shares >= MEASURED * shares[-1]] @ levers)

    @cached_property
    def _errors(self) -> Floats:
        errors = norms(self.fit.local.reported) * self.fit.model.reported.unit
        return np.where(errors > 0, errors, np.nan)

    def _direction(self, omission: Omission) -> str:
        """The two parameters that the set moves most."""
        model = self.fit.model
        pulls = np.nan_to_num(-omission.shifts / self._errors)[: model.count]
        chosen = [index for index in np.argsort(-np.abs(pulls))[:2] if abs(pulls[index]) >= 0.05]
        return ", ".join(f"{model.names[index]} {pulls[index]:+.1f}σ" for index in chosen)

    def listings(self) -> Iterator[Listing]:
        rows, shifts = list[tuple[Any, ...]](), []
        for name, chi2 in self.shares.items():
            label, points, found = name or "(no group)", len(self.sets[name]), self.omissions.get(name)
            if found is None:
                rows.append((label, points, chi2, sigmas_if_any(chi2, points), None, None, ""))
                continue
            moved = (found.significance, self.apart[name], found.distance, self._direction(found))
            rows.append((label, points, chi2, *moved))
            figures = zip(
                self.fit.model.reported.names,
                found.shifts.tolist(),
                (found.shifts / self._errors).tolist(),
                strict=True,
            )
            shifts += [(label, *each) for each in figures if math.isfinite(each[2])]
        rows.sort(key=lambda row: -round(max(row[3] or 0, row[4] or 0), 9))
        shifts.sort(key=lambda row: -round(abs(row[3]), 9))
        group, symbol = Column("group", "group", "text"), statistic_column(self.fit).title
        columns: tuple[Column, ...] = (
            *(group, Column("points", "points", "count"), statistic_column(self.fit), SIGNIFICANCE),
            *(Column("apart", "apart", "sigma"), Column("shift", "shift", "sigma")),
            Column("direction", "pulls", "text"),
        )
        held = " The stretches are held." if self.fit.fit.likelihood.parts else ""
        note = (
            f"Sigma is the fall in {symbol} without the set, apart that when it has its own "
            f"parameters, and shift how far the fit moves without it.{held}"
        )
        yield Listing("data_sets", f"Data sets in the {self.fit.method} fit", columns, tuple(rows), note)
        columns = (
            *(replace(group, title="without"), Column("parameter", "parameter", "text")),
            *(Column("shift", "shift", "size"), Column("sigmas", "in errors", "sigma")),
        )
        title = f"Shifts of the {self.fit.method} fit without each data set"
        yield Listing("data_set_shifts", title, columns, tuple(shifts), detail=True)

    def _beyond_chance(self, sigmas: float) -> float:
        """Allowing for the number of sets, and the two tests of each."""
        return significance(min(normal_log_tail(sigmas) + math.log(2 * len(self.sets)), 0))

    def disagreeing(self, sigmas: float) -> list[str]:
        """The worst set, then the worst of the rest without it, and so on: a bad set drags others."""
        linear, named, cheap = self.fit.linear, list[str](), affordable_sets(self.fit) == MOST_SETS
        falls = {name: fall for name, fall in self._falls.items() if name}
        scores = {name: max(self.omissions[name].significance or 0, self.apart[name] or 0) for name in falls}
        while ranked := sorted(scores, key=lambda name: -round(scores[name], 6)):
            # Each difference between two sets shows in both.
            fall, dof = np.sum(list(falls.values()), 0) * (1 - 1 / len(falls))
            if (
                self._beyond_chance(scores[ranked[0]]) < sigmas
                and (sigmas_if_any(fall, round(dof)) or 0) < TOGETHER
            ):
                break
            named.append(ranked[0])
            if len(self.sets) - len(named) < 2:
                break
            linear, others = linear.without(self.sets[ranked[0]]), ranked[1:]
            falls = {name: self._fall_apart(linear, name) for name in others}
            scores = {name: sigmas_if_any(*each) or 0 for name, each in falls.items()}
            for name in others[: USUAL_SETS if cheap else FEWEST_SETS]:  # this test takes a whole fit
                rest = linear.without(self.sets[name])
                scores[name] = max(
                    scores[name], sigmas_if_any(linear.chi2 - rest.chi2, linear.dof - rest.dof) or 0
                )
        return named

    def goodness_without(self, names: list[str]) -> GoodnessOfFit | None:
        fit, rows = self.fit, np.concatenate([self.sets[name] for name in names])
        if fit.exact:
            rest = fit.linear.without(rows)
            return goodness(rest.chi2, rest.dof)
        found = refit_without(fit, rows)
        return goodness(found.q, found.model.dof) if found else None
