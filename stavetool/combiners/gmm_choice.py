"""Which mixtures describe a table: one for each unrelated part, of single measurements or whole groups."""

import math
from dataclasses import dataclass

import numpy as np

from stavetool.combiners.workspace import Workspace
from stavetool.fit.search import Fit, search
from stavetool.fit.self_consistency import self_consistent
from stavetool.likelihood.distributions import SMALLEST_P
from stavetool.likelihood.objective import Likelihood
from stavetool.mixture.fitters import ByGroup, ByMeasurement, Fitter
from stavetool.mixture.ladder import AIC_PENALTY, Ladder, penalties
from stavetool.mixture.parts import part_of, unrelated_parts
from stavetool.mixture.space import MixtureSpace
from stavetool.mixture.split_toys import MOST_TOYS, SplitTest, shared_tail
from stavetool.model.model import Model
from stavetool.table import Floats, Indices

# Groups that share sources are fitted through a matrix over groups and parameters, and pairs of groups.
LARGEST_MATRIX, MOST_LINKED_GROUPS = 4000, 200
NO_GAIN = 1e-3  # in 2 ln L
SHORTFALL = 4.0  # the toys' short search has missed a split if it gains so much less than the full one
PERCENTAGES_SETTLED = 1e-3  # in errors


@dataclass(frozen=True)
class Part:
    """Some of a table's rows and free parameters, and their mixtures."""

    rows: Indices
    parameters: Indices
    ladder: Ladder
    fitters: tuple[Fitter, ...]  # of every membership that was open to it, at the χ² fit

    @property
    def membership(self) -> str:
        return self.ladder.fitter.membership


def _fitter(kind: type[Fitter], space: MixtureSpace, work: Workspace) -> Fitter:
    return kind(space, max(penalties(work.options, space.rows).values()))


def _ladder(fitter: Fitter, work: Workspace) -> Ladder:
    chi2 = work.least_squares
    if not any(source.follows_fit for source in work.table.sources):
        return Ladder(fitter, work.options, [])

    def fit(model: Model, last: Ladder | None) -> tuple[Ladder, Floats]:
        start = model.inward(chi2.model.outward(chi2.best.theta))
        space = MixtureSpace(chi2 if model is chi2.model else search(Likelihood(model), start))
        ladder = Ladder(type(fitter)(space, fitter.penalty), work.options, last.mixtures if last else [])
        return ladder, ladder.fitted_values()

    return self_consistent(chi2.model, fit, PERCENTAGES_SETTLED)


def _pieces(work: Workspace, by_group: bool) -> list[tuple[Indices, Indices, Workspace]]:
    found, table = unrelated_parts(work.least_squares, by_group), work.table
    if len(found) == 1:
        return [(*found[0], work)]
    names = np.array(work.model.names)
    return [
        (rows, parameters, Workspace(part_of(table, rows, set(names[parameters].tolist())), work.options))
        for rows, parameters in found
        if len(rows) > 1
    ]


def _within(parts: list[Part], rows: Indices, parameters: Indices, work: Workspace, whole: Fit) -> list[Part]:
    """Parts of a part, in the numbering of the whole."""
    index = {name: number for number, name in enumerate(whole.model.names)}
    numbers = np.array([index[name] for name in work.model.names])
    return [
        Part(rows[part.rows], np.intersect1d(numbers[part.parameters], parameters), part.ladder, part.fitters)
        for part in parts
    ]


def _by_measurement(work: Workspace, space: MixtureSpace | None = None) -> list[Part]:
    parts = []
    for rows, parameters, own in _pieces(work, by_group=False):
        fitter = _fitter(
            ByMeasurement, space if space and own is work else MixtureSpace(own.least_squares), own
        )
        parts.append(Part(rows, parameters, _ladder(fitter, own), (fitter,)))
    return parts


def _merit(parts: list[Part], penalty: float) -> float:
    """What their choices gain by the criterion."""
    return sum(part.ladder.gain(part.ladder.k, penalty) for part in parts)


def _linked(work: Workspace) -> list[Part]:
    """The mixtures of a table that its groups, if nothing else, hold together."""
    options, space = work.options, MixtureSpace(work.least_squares)
    fitter = ByGroup(space, max(penalties(options, space.rows).values()))
    if fitter.count == space.rows:  # every row is its own group
        return _by_measurement(work, space)
    large = fitter.count > MOST_LINKED_GROUPS or fitter.count * space.dimension > LARGEST_MATRIX
    if large and fitter.shared and options.membership == "group":
        raise work.table.refusal(
            f"{fitter.count} groups that share sources are too many for a mixture of groups; "
            "give every row a group, merge some, or use --membership measurement"
        )

    def grouped(*others: Fitter) -> list[Part]:
        return [
            Part(
                np.arange(space.rows), np.arange(space.model.count), _ladder(fitter, work), (fitter, *others)
            )
        ]

    if options.membership == "group":
        return grouped()
    single = _by_measurement(work, space)
    if (large and fitter.shared) or fitter.count < (options.components or 2):
        return single
    others = single[0].fitters if len(single) == 1 and single[0].fitters[0].space is space else ()
    if others:
        single = [Part(single[0].rows, single[0].parameters, single[0].ladder, (fitter, *others))]
    merit = _merit(single, fitter.penalty)
    short = bool(options.components) and all(part.ladder.k < (options.components or 0) for part in single)
    # Without a split, groups are also fitted where only AIC would split them, so that they can be named.
    price = fitter.least_price * (
        1 if merit or options.brief else AIC_PENALTY / max(fitter.penalty, AIC_PENALTY)
    )
    if not options.components and (
        space.fit.q < merit + price or fitter.most_gain(space.single) < merit + price
    ):
        return single
    whole = grouped(*others)
    lead = _merit(whole, fitter.penalty) - merit
    if whole[0].ladder.k == 1 and all(part.ladder.k == 1 for part in single):  # the nearer to a split
        rivals = [part.ladder.gain(2, fitter.penalty) for part in single if len(part.ladder.mixtures) > 1]
        lead = whole[0].ladder.gain(2, fitter.penalty) - max(rivals, default=-math.inf)
        lead = lead if whole[0].ladder.gain(2) > NO_GAIN else 0
    return whole if short or lead > NO_GAIN else single


def mixtures_of(work: Workspace) -> list[Part]:
    options = work.options
    if options.components == 1 or options.membership == "measurement" or not any(work.table.groups):
        parts = _by_measurement(work)
    else:
        parts = [
            part
            for rows, parameters, own in _pieces(work, by_group=True)
            for part in _within(_linked(own), rows, parameters, own, work.least_squares)
        ]
    most = max((part.ladder.k for part in parts), default=1)
    if options.components and most < options.components:
        by_group = parts and parts[0].membership == "group"
        members = f"{most} groups" if by_group else f"{len(work.table)} measurements"
        raise work.table.refusal(f"{members} support {most} components at most; lower --components")
    return parts


def split_significance(parts: list[Part], work: Workspace) -> tuple[float, bool]:
    """ln of the chance that consistent data split as well, in any part; and whether it is extrapolated."""
    tests, seen, options = [], [], work.options
    for part in parts:
        ladder, fitters = part.ladder, [each for each in part.fitters if each.supported() > 1]
        if not fitters:
            continue
        single = ladder.space.single.free
        extra = ladder.mixtures[1].free - single if len(ladder.mixtures) > 1 else single + 1
        chosen = next((each for each in fitters if each.membership == part.membership), None)
        by_rows = extra if part.membership == "measurement" else single + 1
        tests.append(test := SplitTest(fitters, chosen if ladder.k > 1 else None, by_rows))
        price, level = ladder.fitter.penalty * extra, ladder.gain(2, ladder.fitter.penalty)
        if ladder.k == 1 or not options.brief:
            short = test.observed()
            level = short if ladder.k == 1 or abs(level - short) < SHORTFALL else level
        # Whole groups belong with certainty far out in the tail, where their weight is then no freedom.
        seen.append((level, price, max(round(extra) - (part.membership == "group"), 1)))
    level, price, dof = max(seen, default=(0.0, 0.0, 1))
    if all(each[0] + each[1] < NO_GAIN for each in seen):
        return 0.0, False
    rng, share = np.random.default_rng(options.seed), 1 / len(tests)
    tails = [
        shared_tail(test)
        if options.brief
        else test.tail(rng, min(test.affordable(share), options.toys or MOST_TOYS), level + price)
        for test in tests
    ]
    logs = np.array([tail.log_chance(level, price, dof) for tail in tails])
    chances = np.minimum(np.exp(logs), 1 - 1e-16)
    any_part = -math.expm1(np.log1p(-chances).sum())
    log_p = math.log(any_part) if any_part > SMALLEST_P else float(np.logaddexp.reduce(logs))
    return log_p, tails[int(logs.argmax())].beyond(level)
