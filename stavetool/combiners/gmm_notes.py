"""What a mixture's report says in words, and its table of criteria."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from stavetool import notation
from stavetool.combiners.gmm_choice import Part
from stavetool.combiners.gmm_result import Description, Split
from stavetool.mixture.ladder import AIC_PENALTY
from stavetool.results import Column, Listing, Result
from stavetool.table import Table

NAMED = 6  # in a sentence
NOTABLE = 0.05  # the p-value below which a split that was not chosen is told
CERTAIN = 0.9  # the share from which a group is said to belong to a component


def _listed(names: Iterable[str]) -> str:
    every = list(names)
    shown = every if len(every) <= NAMED else [*every[: NAMED - 1], f"{len(every) - NAMED + 1} more"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))


def _subject(part: Part, table: Table) -> str:
    return _listed(table.free_parameters[index].name for index in part.parameters.tolist())


def criteria(parts: list[Part], table: Table) -> Listing:
    rows, several = list[tuple[Any, ...]](), any(len(part.rows) < len(table) for part in parts)
    for part in parts:
        scores, constant = part.ladder.scores(), part.ladder.normalisation()
        for k, mixture in enumerate(part.ladder.mixtures):
            figures = (scores["aic"][k] + constant, scores["bic"][k] + constant, mixture.free)
            rows.append(
                (*[_subject(part, table)] * several, k + 1, mixture.log_likelihood - constant / 2, *figures)
            )
    columns = (
        *[Column("of", "of", "text")] * several,
        Column("k", "K", "count"),
        Column("log_likelihood", "ln L", "number"),
        Column("aic", "AIC", "number"),
        Column("bic", "BIC", "number"),
        Column("free", "parameters", "number"),
    )
    return Listing("criteria", "Choice of K", columns, tuple(rows), "Lower is better.", detail=True)


def _sets_apart(part: Part, k: int, table: Table) -> str:
    """The groups that lie in different components, each with certainty."""
    if part.membership != "group":
        return ""
    names, sides = (
        np.array([table.groups[row] or table.distinct_labels[row] for row in part.rows.tolist()]),
        [],
    )
    for shares in part.ladder.mixtures[k - 1].shares:
        sides += [sorted(set(names[shares > CERTAIN].tolist()))] * bool((shares > CERTAIN).any())
    if len(sides) < 2:
        return ""
    main, *others = sorted(sides, key=len, reverse=True)
    if len(others) > 1:
        return f" These disagree: {'; '.join(map(_listed, [main, *others][:NAMED]))}."
    return f" {_listed(others[0])} {'disagree' + 's' * (len(others[0]) == 1)} with {_listed(main)}."


def near_split(parts: list[Part], table: Table, p_value: Callable[[], float]) -> Iterator[str]:
    """Where K = 1: the groups that disagree, though by less than the criterion asks."""
    grouped = [part for part in parts if part.membership == "group" and part.ladder.gain(2, AIC_PENALTY) > 0]
    nearest = max(grouped, key=lambda part: part.ladder.gain(2, part.ladder.fitter.penalty), default=None)
    if nearest and (sets := _sets_apart(nearest, 2, table)) and p_value() < NOTABLE:
        yield (
            f"{sets.strip()} Consistent data split as well with p = {notation.probability_text(p_value())}, "
            "but the criterion keeps K = 1; --membership group --components 2 shows the split."
        )


def _undetermined(split: Split, table: Table, numbered: bool) -> Iterator[str]:
    found = split.found
    for k, determined in enumerate(found.determined):
        rows = split.part.rows[found.owners == k].tolist()
        if determined or not rows:
            continue
        which = f"Component {k + 1}" if numbered else f"A component of {_subject(split.part, table)}"
        if split.part.membership == "group" and all(table.groups[row] for row in rows):
            yield (
                f"{which} ({_listed(dict.fromkeys(table.groups[row] for row in rows))}) does not determine "
                "every parameter; where it cannot, it follows the other data."
            )
        else:
            names = _listed(table.distinct_labels[row] for row in rows)
            yield (
                f"{which} has too few members ({names}) for its "
                "parameters: it marks outliers, not a population. Do not quote it or the mixture's mean; gvm "
                "is made for outliers."
            )


def split_notes(description: Description, result: Result, extrapolated: bool) -> Iterator[str]:
    table, splits, fixed = description.work.table, description.splits, description.options.components
    whole = len(splits) == 1 and len(splits[0].part.rows) == len(table)
    if whole:
        by = " of whole groups" * (splits[0].part.membership == "group")
        opening = (
            f"K was fixed at {splits[0].k}" if fixed else f"The data split into {splits[0].k} components{by}"
        )
    else:
        counts = _listed(f"{split.k} for {_subject(split.part, table)}" for split in splits)
        opening = f"Unrelated quantities have components of their own, {counts}"
    assert result.gof.p_value is not None
    yield (
        f"{opening}; chi2 would need a tolerance of T = {result.details['tolerance']:.1f} to be as wide."
        + "".join(_sets_apart(split.part, split.k, table) for split in splits[:NAMED])
        + f" Consistent data split as well with p = {notation.probability_text(result.gof.p_value)}"
        + (", extrapolated from toys." if extrapolated else ", by toys.")
    )
    for split in splits:
        yield from _undetermined(split, table, len(splits) == 1)
    if len(splits) > 1:
        left = sum(component.weight for component in result.components) < 1 - 1e-9
        shown = "the likeliest pairings" if left else "every pairing"
        yield f"They vary independently, so the table has {shown}."
    if result.components_first:
        yield "The mixture's mean lies where no component does, so it is no value to quote."
