"""What each row measures, and so which names are the parameters."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from stavetool.read.functions import Model, signature_of
from stavetool.read.nodes import Scalar
from stavetool.read.numbers import shown
from stavetool.read.yaml.formulas import (
    Typed,
    expanded,
    names_of,
    question_constant,
    read_derived,
    read_formula,
    read_relations,
)
from stavetool.read.yaml.parts import Part
from stavetool.read.yaml.rows import Rows
from stavetool.table import AVERAGE, Floats, suggestion

_HYPHENATED = re.compile(r"\w+(-(\d+|pi|π))+")  # K-pi and run-2 are names, whatever else there is


class Subjects:
    """Unless it is `sound`, a formula was faulty, and nothing can be said of the parameters."""

    def __init__(self, top: Part, rows: Rows, override: Model | None) -> None:
        self.rows, self.sound = rows, True
        self.starts: dict[str, float | None] = {}
        self.has_model = override is not None or any("model" in part.fields for part in top.walk())
        self.model = self._model(top, override) if self.has_model else None
        derived, relations = read_derived(top), read_relations(top)
        self.derived, self.relations = derived or {}, relations or {}
        self.sound &= derived is not None and relations is not None and bool(self.model) == self.has_model
        self._parts = {name: formula.names for name, formula in self.derived.items()}
        placed = self.has_model or bool(rows.positions.x)
        self.predictors = ["x"] * placed + list(rows.positions.at)
        self.quantities, self.measures = list(rows.quantities), dict[int, Typed]()
        self.slopes = {name: np.zeros(len(rows)) for name in rows.slopes}
        for name, given in rows.slopes.items():
            for at, slopes in given:
                self.slopes[name][at] = slopes
        self.theory = self._theory()
        self._read_measures()
        self.points = self._sort_rows()
        self.names: tuple[str, ...] = ()  # of the parameters
        self.unmeasured: list[str] = []  # those among them that only derived quantities involve
        if self.sound:
            self._check_model(override is not None and not isinstance(override, str))
            self._check_predictors()
            self._name_parameters()

    def reach(self, names: Iterable[str]) -> list[str]:
        return expanded(names, self._parts)

    def predictors_in(self, names: Iterable[str]) -> list[str]:
        return [name for name in self.reach(names) if name in self.predictors]

    def _model(self, top: Part, override: Model | None) -> Typed | None:
        if isinstance(override, str):
            return read_formula(top.reader, Scalar(override, 0, 1), "the model")
        if override is not None:
            signature = signature_of(override)
            signature.check(["x", *self.rows.positions.at])
            self.starts = signature.arguments
            return Typed(top.reader, Scalar("", 0, 1), str(signature), tuple(signature.arguments))
        parts = [top] if "model" in top.fields else [part for part in top.walk() if "model" in part.fields]
        first, *others = (read_formula(part.reader, part.fields["model"], "the model") for part in parts)
        for other in others:
            if first and other and other.text.replace(" ", "") != first.text.replace(" ", ""):
                other.error(
                    f"{first.reader.path} has another model; give the one to fit in the including file"
                )
        return first

    def _theory(self) -> Floats | None:
        rows = self.rows
        if not rows.theory and not self.slopes:
            return None
        theory = np.full(len(rows), math.nan)
        theory[list(rows.theory)] = list(rows.theory.values())
        sloped = np.any([np.zeros(len(rows)), *self.slopes.values()], axis=0)
        if not rows.theory:
            theory[sloped] = 0.0
        for row in np.flatnonzero(sloped & np.isnan(theory)).tolist():
            rows.error(row, f"{rows.label(row)} has slopes but no theory, though others have one; add it")
            rows.faulty.add(row)
        return theory

    def _read_measures(self) -> None:
        rows, read = self.rows, dict[str, Typed | None]()
        for row, node in rows.measures.items():
            if (formula := read.get(node.text)) is None:
                formula = read[node.text] = read_formula(rows.readers[row], node, "measures")
            if formula is None:
                self.sound = False
                rows.faulty.add(row)
            elif self.quantities[row]:
                rows.error(row, "quantity and measures both say what this measures; keep one")
            elif not set(self.reach(formula.names)) - {*self.predictors, *self.derived}:
                rows.readers[row].error(node, "this formula has no parameter; write what the value measures")
                rows.faulty.add(row)
            elif formula.names == (formula.text,) and not self.predictors_in(formula.names):
                self.quantities[row] = formula.text
            else:
                self.measures[row] = formula

    def _sort_rows(self) -> list[int]:
        """Check that each row says what it measures in one way. Returns the points of the model."""
        rows, x = self.rows, self.rows.positions.x
        linear = set() if self.theory is None else set(np.flatnonzero(~np.isnan(self.theory)).tolist())
        bare = [
            row for row, q in enumerate(self.quantities) if not (q or row in self.measures or row in linear)
        ]
        for row in sorted(linear):
            if self.has_model:
                rows.error(row, "a linear theory cannot be used with a model; remove one of them")
            elif self.quantities[row] or row in self.measures:
                rows.error(
                    row, "theory and slopes already say what this measures; remove quantity or measures"
                )
        if self.has_model:
            for row in x:
                if rows.quantities[row]:
                    rows.error(row, "a quantity cannot be used with a model at an x; remove one of them")
                    rows.faulty.add(row)
            return bare
        if len(bare) < len(rows):
            for row in bare:
                mend = "say which it measures" + ", or give a model for the points" * (row in x)
                rows.error(row, f"{rows.label(row)} has no quantity, though others have; {mend}")
        else:
            self._require("x", bare if x else [])
            self.quantities = self._bin_names() or [AVERAGE] * len(rows)
        return []

    def _bin_names(self) -> list[str]:
        """Several groups' spectra in the same bins are combined bin by bin."""
        rows, positions = self.rows, self.rows.positions
        if len(positions.bins) < len(rows):
            return []
        names, groups = [], defaultdict(set)
        for row, (low, high) in positions.bins.items():
            labels = (
                f", {name} = {column[row]:.12g}" for name, column in positions.at.items() if row in column
            )
            names.append(f"{low:.12g} to {high:.12g}{''.join(labels)}")
            groups[names[-1]].add(rows.groups[row])
        return names if len(groups) > 1 and max(map(len, groups.values())) > 1 else []

    def _require(self, predictor: str, needy: Iterable[int]) -> None:
        rows, given = self.rows, self.rows.positions.of(predictor)
        mend = "give every measurement its position" if predictor == "x" else f"add at: {{{predictor}: ...}}"
        for row in needy:
            if row not in given:
                rows.error(row, f"{rows.label(row)} has no {predictor}; {mend}")

    def _check_model(self, is_function: bool) -> None:
        if (model := self.model) is None:
            return
        used = self.predictors_in(model.names)
        if not used and not is_function:
            question_constant(model)
        for predictor in used or ["x"]:
            self._require(predictor, self.points)
        if not self.points and not self.rows.reader.failed:
            model.error(
                "no measurement is a point of the model; give some an x and no quantity, or remove it"
            )
        for name in self.rows.positions.at:
            twins = [other for other in self.reach(model.names) if other.lower() == name.lower()]
            if twins and name not in twins:
                model.error(f"the model has {shown(twins[0])} and the rows {shown(name)}; spell them alike")

    def _check_predictors(self) -> None:
        """A predictor is never a parameter."""
        rows = self.rows
        for row, formula in self.measures.items() if self.predictors else ():
            for predictor in self.predictors_in(formula.names):
                self._require(predictor, [row])
        for name in self.derived.keys() & self.predictors:
            self.derived[name].error(f"{shown(name)} is a predictor; give the derived quantity another name")
        for relation in self.relations.values():
            if used := self.predictors_in(relation.names):
                relation.error(f"{shown(used[0])} is a predictor; a relation ties only parameters")
            elif not set(self.reach(relation.names)) - self.derived.keys():
                relation.error("this relation has no parameter; remove it")
        for quantity in dict.fromkeys(filter(None, self.quantities)) if self._has_formulas else ():
            if used := self.predictors_in([quantity]):
                cause = f"{shown(quantity)} {'is' if quantity in used else 'depends on'} a predictor"
                rows.error(self.quantities.index(quantity), f"{cause}, so it is no quantity; rename it")
        for name, given in rows.slopes.items():
            if name in self.derived or name in self.predictors:
                kind = "derived" if name in self.derived else "a predictor"
                row = int(given[0][0][0]) if len(given[0][0]) else 0
                rows.error(row, f"{shown(name)} is {kind}, and a slope is of a parameter; rename one of them")

    @property
    def _has_formulas(self) -> bool:
        return bool(self.has_model or self.measures or self.derived or self.relations or self.slopes)

    def _name_parameters(self) -> None:
        used = list(self.model.names if self.model else ())
        for row, quantity in enumerate(self.quantities):
            used += [quantity] if quantity else self.measures[row].names if row in self.measures else ()
        used += [*self.slopes, *(name for relation in self.relations.values() for name in relation.names)]
        others = {*self.derived, *(self.predictors if self._has_formulas else ())}
        measured = [name for name in self.reach(used) if name not in others]
        others.update(measured)
        self.unmeasured = [name for name in self.reach(self.derived) if name not in others]
        self.names = (*measured, *self.unmeasured)
        known = {*self.names, *self.derived}
        for quantity in dict.fromkeys(self.quantities):
            if _reads_as_formula(quantity, known):
                cause = f"{shown(quantity)} reads as a formula of other quantities, but would be one more"
                self.rows.error(self.quantities.index(quantity), f"{cause}; write measures, or rename it")

    def drop_derived(self, name: str) -> None:
        """Forget an unmeasured name, and the derived quantities that need it."""
        self.derived = {key: each for key, each in self.derived.items() if name not in self.reach([key])}
        self.names = tuple(other for other in self.names if other != name)

    def unmeasured_problem(self, name: str) -> tuple[Typed, str]:
        formula = next(each for each in self.derived.values() if name in each.names)
        known = [other for other in (*self.names, *self.derived) if other not in self.unmeasured]
        mend = suggestion(name[:40], known) or "; measure it, or fix or constrain it under parameters"
        return formula, f"nothing measures {shown(name)}{mend}"


def _reads_as_formula(quantity: str, known: set[str]) -> bool:
    if not re.search(r"[-+*/^(−–×·⋅²³]", quantity) or _HYPHENATED.fullmatch(quantity):
        return False
    try:
        names = names_of(quantity)
    except ValueError:
        return False
    return bool(names) and known.issuperset(names)
