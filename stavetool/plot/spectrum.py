"""A bin-by-bin combination, as a spectrum with each input's ratio to the result below."""

from functools import partial

import numpy as np
from matplotlib.figure import SubFigure

from stavetool import notation
from stavetool.plot import style
from stavetool.plot.labels import full_label, method_name
from stavetool.plot.lineup import padded
from stavetool.plot.style import GREY, Panel, Scale
from stavetool.results import Analysis
from stavetool.table import Floats, Table

LEAST_BINS = 3
MOST_GROUPS = 6
SAFE_RATIO = 2.0  # errors from 0; a ratio to a bin that is nearer says little, so differences are drawn


def _bins(table: Table) -> dict[str, int]:
    """The first row of each bin, if the table is a spectrum: quantities that each lie at their own x."""
    if table.x is None or not all(table.quantities) or not np.isfinite(table.x).all():
        return {}
    first = {quantity: row for row, quantity in reversed(list(enumerate(table.quantities)))}
    x = table.x[list(first.values())]
    one_each = (table.x == table.x[[first[quantity] for quantity in table.quantities]]).all()
    return first if one_each and len(set(x.tolist())) == len(x) >= LEAST_BINS else {}


def _edges(table: Table, x: Floats) -> Floats:
    """(row, 2). A point without a bin gets a part of the way to its nearest neighbour."""
    distinct = np.unique(x)
    gaps = np.diff(distinct)
    half = 0.3 * np.minimum(np.append(gaps, np.inf), np.append(np.inf, gaps))[np.searchsorted(distinct, x)]
    around = np.column_stack([x - half, x + half])
    return around if table.bins is None else np.where(np.isfinite(table.bins), table.bins, around)


def _combined(analysis: Analysis, method: str) -> Floats:
    """(value, minus or plus; row), NaN where the method has none."""
    found = analysis.results[method].parameters
    estimates = (found.get(quantity) for quantity in analysis.table.quantities)
    return np.array([(e.value, e.minus, e.plus) if e else (np.nan,) * 3 for e in estimates]).T


def _draw(analysis: Analysis, part: SubFigure) -> None:
    table, sigmas = analysis.table, analysis.options.sigmas
    assert table.x is not None
    top, bottom = part.subplots(2, 1, sharex=True, height_ratios=(2, 1))
    edges, firsts = _edges(table, table.x), np.array(list(_bins(table).values()))
    plus, minus = sigmas * np.array(table.errors())
    results = {method: _combined(analysis, method) for method in analysis.results}
    lead = next(iter(results))
    centre, *errors = results[lead]
    ratio = not (np.abs(centre) < SAFE_RATIO * np.maximum(*errors) / sigmas).any()

    def relative(values: Floats) -> Floats:
        return np.asarray(values / centre if ratio else values - centre)

    lows, highs = table.values - minus, table.values + plus
    across = Scale.around(edges, log=True).shown(table.display.x, edges)
    up = Scale.around(lows, highs) if lows.min() <= 0 else Scale.around(lows, highs, log=True, decades=2)
    up = up.shown(table.display.y, lows, highs)
    ends = np.concatenate([relative(lows), relative(highs), relative(centre)])
    down = Scale.between(*padded(float(np.nanmin(ends)), float(np.nanmax(ends)), 0.1))
    left, right = across(edges[firsts]).T
    drawn: list[Floats] = []
    for index, (method, (value, below, above)) in enumerate(results.items()):
        if any(np.allclose(results[method], other, rtol=1e-9, atol=0, equal_nan=True) for other in drawn):
            continue
        drawn.append(results[method])
        same = [m for m in results if np.allclose(results[m], drawn[-1], rtol=1e-9, atol=0, equal_nan=True)]
        names = [method_name(table, m) for m in same] if len(same) > 1 else [full_label(analysis, method)]
        look = style.line_style(index, 1.2)
        top.plot([], [], label=style.label(", ".join(names), 40), **look)
        for ax, scale, turn in ((top, up, np.asarray), (bottom, down, relative)):
            middle, low, high = (scale(turn(y))[firsts] for y in (value, value - below, value + above))
            ax.hlines(middle, left, right).set(**look)
            if not index:
                ax.bar(
                    left, high - low, right - left, low, align="edge", color=look["color"], alpha=0.22, lw=0
                )
            elif ax is bottom:
                ax.hlines([*low, *high], [*left] * 2, [*right] * 2).set(**style.line_style(index, 0.5))
    groups = np.array(table.groups if len(set(table.groups)) <= MOST_GROUPS else [""] * len(table))
    names = list(dict.fromkeys(groups.tolist()))
    x, seen = np.zeros(len(table)), dict[str, list[int]]()
    for row in sorted(range(len(table)), key=lambda row: names.index(groups[row])):
        seen.setdefault(table.quantities[row], []).append(row)
    for rows in seen.values():  # side by side within their bin
        spread = np.geomspace if across.log and edges[rows[0], 0] > 0 else np.linspace
        x[rows] = spread(edges[rows[0], 0], edges[rows[0], 1], len(rows) + 4)[2:-2]
    sets = [((groups == name) & ~table.excluded, name or "inputs", False) for name in names]
    for index, (own, name, hollow) in enumerate([*sets, (table.excluded, "excluded", True)]):
        colour = GREY if hollow else style.group_colour(index, len(names))
        for ax, scale, turn in ((top, up, np.asarray), (bottom, down, relative)) if own.any() else ():
            middle, low, high = (scale(turn(y))[own] for y in (table.values, lows, highs))
            ax.vlines(across(x[own]), low, high, colors=colour, linewidth=0.9)
            marks = ax.plot(across(x[own]), middle, style.marker(index), color=colour, ms=3.6)[0]
            marks.set(mfc="white" if hollow else colour, label=" " + style.label(name, 24))
    up.fit(top, "y", "value", table.unit)
    across.fit(bottom, "x", "x")
    down.fit(bottom, "y", f"{'ratio to' if ratio else 'less'} {method_name(table, lead)}")
    top.set_title(f"Inputs and results at {notation.level_text(analysis.options.cl)} confidence")
    part.align_ylabels()
    style.legend(part, top)


def spectrum(analysis: Analysis, rounding: str) -> Panel | None:
    return Panel(partial(_draw, analysis), 6.4, 5.4) if analysis.results and _bins(analysis.table) else None
