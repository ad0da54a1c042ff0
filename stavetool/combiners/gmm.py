"""A Gaussian mixture: the measurements may stem from K different values of the parameters."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from stavetool.combiners.chi2 import chi2_result
from stavetool.combiners.gmm_choice import Part, mixtures_of, split_significance
from stavetool.combiners.gmm_notes import criteria, near_split, split_notes
from stavetool.combiners.gmm_result import Description
from stavetool.combiners.protocol import Combiner, Sharing
from stavetool.combiners.workspace import Workspace
from stavetool.likelihood.distributions import SMALLEST_P, significance
from stavetool.results import Column, Component, Estimate, Listing, Result
from stavetool.table import Table


class _Details(Mapping[str, Any]):
    """A function among them is called when its figure is read, so that unread toys are never drawn."""

    def __init__(self, entries: dict[str, Any | Callable[[], Any]]) -> None:
        self._entries = entries

    def __getitem__(self, key: str) -> Any:
        entry = self._entries[key]
        return entry() if callable(entry) else entry

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __repr__(self) -> str:
        return repr(dict(self))

    def __reduce__(self) -> tuple[type, tuple[dict[str, Any]]]:
        return dict, (dict(self),)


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


def _estimates(work: Workspace, parts: list[Part], counts: list[int]) -> Mapping[str, Estimate]:
    return (Description(work, parts, counts).result() if max(counts) > 1 else chi2_result(work)).parameters


def _with_runner_up(work: Workspace, parts: list[Part], result: Result, details: dict[str, Any]) -> Result:
    counts = [part.ladder.k for part in parts]
    rivals = [part.ladder.runner_up() or part.ladder.k for part in parts]
    if rivals == counts:
        return result
    other, k = _estimates(work, parts, rivals), math.prod(rivals)
    details["runner_up"] = {"k": k, "parameters": other}
    columns = (Column("parameter", "parameter", "text"), Column("estimate", f"with K = {k}", "estimate"))
    note = f"K = {k} fits almost as well as K = {details['k']}, and the result jumps with K."
    changed = tuple(item for item in other.items() if item[1] != result.parameters[item[0]])
    listing = Listing("runner_up", "The runner-up mixture", columns, changed, note)
    return replace(result, listings=(*result.listings, listing))


def _membership(parts: list[Part], asked: str) -> str:
    deciding = [part for part in parts if part.ladder.k > 1] or parts
    by_group = asked == "group" or any(part.membership == "group" for part in deciding)
    return "group" if by_group else "measurement"


def _remark(counts: list[int]) -> str:
    split = [k for k in counts if k > 1] or [1]
    return f"K = {' × '.join(map(str, split))}" if len(split) <= 3 else f"{len(split)} parts split"


def combine(work: Workspace) -> Result:
    table, parts = work.table, mixtures_of(work)
    counts, split_test = [part.ladder.k for part in parts], cache(lambda: split_significance(parts, work))

    def split_p_value() -> float:
        return max(math.exp(split_test()[0]), SMALLEST_P)

    if (k := math.prod(counts)) > 1:
        description = Description(work, parts, counts)
        result = description.result()
        # The χ² about the components has no known distribution, since the data chose them.
        gof = replace(result.gof, p_value=split_p_value(), significance=significance(split_test()[0]))
        result = replace(result, gof=gof)
        notes = list(split_notes(description, result, split_test()[1]))
    else:
        result = replace(chi2_result(work), details={"tolerance": 1.0})
        notes = [] if work.options.brief else list(near_split(parts, table, split_p_value))
    if work.options.brief:
        return replace(result, details={"k": k}, remark=_remark(counts))
    if capped := [part.ladder.k for part in parts if part.ladder.capped]:
        notes.append(
            f"K was not raised beyond {capped[0]}: the values spread continuously, which -m random describes "
            "better."
        )
    listing = criteria(parts, table)
    details = {
        "k": k,
        "membership": _membership(parts, work.options.membership),
        "split_p_value": split_p_value,
        "split_p_value_extrapolated": lambda: split_test()[1],
        **result.details,
        "components": _component_details(table, result),
        "criteria": listing,
    }
    result = replace(result, notes=tuple(notes), remark=_remark(counts), listings=(listing,))
    return replace(_with_runner_up(work, parts, result, details), details=_Details(details))


COMBINER = Combiner(
    "gmm",
    "Gaussian mixture, with the number of components from AIC and BIC",
    Sharing(combine),
    ("M. Yan, T.-J. Hou, Z. Li, K. Mohan and C.-P. Yuan, arXiv:2406.01664",),
)
