"""The summary figure: every input with its error bars, and each method's result below."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure

from stavetool import notation
from stavetool.plot import style
from stavetool.plot.labels import full_label, leading, parameter_names, row_labels
from stavetool.plot.lineup import Lineup, line_ups, published_places
from stavetool.plot.style import GREY, INK, PALE, Panel, Scale
from stavetool.results import Analysis, Estimate
from stavetool.table import Floats, Indices, Table

MOST_NAMED = 60
MOST_PARAMETERS = 12
CROWD_ROWS = 16
ROW_INCHES = 0.235


@dataclass
class _Rows:
    """The text on both sides of the axes, from the top down."""

    next: float = 0.0
    lines: list[tuple[float, str, str, str, str]] = field(default_factory=list)

    def add(self, name: str, numbers: str = "", colour: str = INK, weight: str = "normal") -> float:
        self.lines.append((self.next, name, numbers and style.number(numbers), colour, weight))
        self.next += 1
        return self.next - 1

    def write(self, ax: Axes) -> None:
        heights, names, numbers, colours, weights = zip(*self.lines, strict=True)
        ax.set_ylim(self.next - 0.3, -0.8)
        ax.set_yticks(heights, names)
        right = ax.secondary_yaxis("right")
        right.set_yticks(heights, numbers)
        for side in (ax, right):
            side.tick_params(axis="y", length=0, pad=6)
        for text, colour, weight in zip(ax.get_yticklabels(), colours, weights, strict=True):
            text.set(color=colour, fontweight=weight)


def _grouped(table: Table, rows: Indices) -> dict[str, list[int]]:
    """Indices into `rows` by group. Groups that mostly have one member are not worth headings."""
    groups: dict[str, list[int]] = {}
    for index, row in enumerate(rows.tolist()):
        groups.setdefault(table.groups[row], []).append(index)
    return groups if len(groups) <= 0.7 * len(rows) else {"": list(range(len(rows)))}


def _place_inputs(ax: Axes, rows: _Rows, table: Table, lineup: Lineup, rounding: str) -> Floats:
    """Each input's height."""
    heights = np.zeros(len(lineup.rows))
    if len(heights) > MOST_NAMED:
        heights[np.argsort(-lineup.minus - lineup.plus, kind="stable")] = np.linspace(
            0, CROWD_ROWS, len(heights)
        )
        rows.next = CROWD_ROWS / 2
        rows.add(f"{len(heights):,} inputs,\nmost precise\nlowest")
        rows.next = CROWD_ROWS + 1
        return heights
    groups, power = _grouped(table, lineup.rows), lineup.power()
    places = published_places(table, lineup.rows.tolist(), rounding)
    labels = row_labels(table, lineup.rows.tolist())
    for position, (group, members) in enumerate(groups.items()):
        top = rows.next
        if group and [labels[index] for index in members] != [group]:
            rows.add(style.label(group, 28), colour=GREY, weight="bold")
        for index in members:
            row = lineup.rows[index]
            numbers = notation.input_text(lineup.input(index), places[index], rounding, power)
            heights[index] = rows.add(
                style.label(labels[index]), numbers, GREY if table.excluded[row] else INK
            )
        if position % 2:
            ax.axhspan(top - 0.5, rows.next - 0.5, color=PALE, linewidth=0, zorder=0)
    return heights


def _draw_inputs(ax: Axes, scale: Scale, analysis: Analysis, lineup: Lineup, heights: Floats) -> None:
    table = analysis.table
    values, crowd = lineup.values, len(heights) > MOST_NAMED
    lows, highs = values - lineup.minus, values + lineup.plus
    plus, minus = (analysis.options.sigmas * error[lineup.rows] for error in table.errors("stat"))
    split = (plus > 0) & (plus < lineup.plus) & (not crowd)
    dense = len(heights) > style.RASTER_POINTS
    for excluded, colour in ((False, INK), (True, GREY)):
        own = table.excluded[lineup.rows] == excluded
        inner = own & split
        thin = {"linewidth": 0.4, "alpha": 0.35} if crowd else {"linewidth": 1}
        ax.hlines(heights[own], scale(lows[own]), scale(highs[own]), colors=colour, rasterized=dense).set(
            **thin
        )
        if inner.any():
            ends = scale((values - minus)[inner]), scale((values + plus)[inner])
            ax.hlines(
                heights[inner],
                *ends,
                colors=colour,
                linewidth=3.2,
                label="stat (inner), total (outer)" * (not excluded),
            )
        if own.any():
            look = {
                "ms": 1.6 + 1.4 * excluded if crowd else 5.5,
                "mfc": "white" if excluded else colour,
                "rasterized": dense,
            }
            ax.plot(scale(values[own]), heights[own], "o", color=colour, label="excluded" * excluded)[0].set(
                **look
            )
        if own.any() and not crowd:
            ax.plot(
                scale(np.append(lows[own], highs[own])), np.tile(heights[own], 2), "|", color=colour, ms=5
            )
        # In a crowd, only for those that are wholly out of view.
        ends = (highs[own], lows[own]) if crowd else (lows[own], highs[own])
        style.mark_beyond(ax, scale, *ends, heights[own], colour)


def _draw_estimate(
    ax: Axes, scale: Scale, estimate: Estimate, height: float, colour: str, whole: bool
) -> None:
    lows, highs = np.array(estimate.intervals).T
    heights = np.full(len(lows), height)
    ax.hlines(heights, scale(lows), scale(highs), colors=colour, linewidth=2.6 if whole else 1.2)
    ax.plot(scale(np.append(lows, highs)), np.tile(heights, 2), "|", color=colour, ms=7 if whole else 5)
    ax.plot(
        scale(estimate.value),
        height,
        "s",
        color=colour,
        ms=6 if whole else 4,
        mfc=colour if whole else "white",
    )
    # For a mixture the quoted errors are not the interval, so they get a line of their own.
    quoted = scale([estimate.value - estimate.minus, estimate.value + estimate.plus])
    ax.plot(quoted, [height] * 2, color=colour, linewidth=0.7)
    style.mark_beyond(ax, scale, lows, highs, heights, colour)


def _draw_lineup(ax: Axes, analysis: Analysis, lineup: Lineup, rounding: str) -> None:
    rows, power = _Rows(), lineup.power()
    scale = Scale.between(*lineup.window()).shown(style.value_axis(analysis), lineup.values).preferring(power)
    if len(lineup.rows):
        _draw_inputs(ax, scale, analysis, lineup, _place_inputs(ax, rows, analysis.table, lineup, rounding))
        ax.axhline(rows.next - 0.3, color=INK, linewidth=0.6)
        rows.next += 0.4
    for index, (name, estimate) in enumerate(lineup.results.items()):
        colour, parts = style.colour(index), lineup.components[name]
        title = style.label(full_label(analysis, name), 40)
        height = rows.add(title, notation.estimate_text(estimate, rounding, power), weight="bold")
        _draw_estimate(ax, scale, estimate, height, colour, whole=True)
        for k, part in enumerate(parts):
            title = f"component {k + 1}, {notation.percent_text(analysis.results[name].components[k].weight)}"
            height = rows.add(title, notation.estimate_text(part, rounding, power), GREY)
            _draw_estimate(ax, scale, part, height, colour, whole=False)
    if lineup.reference:
        name, predicted = lineup.reference
        value, minus, plus = predicted.value, predicted.minus, predicted.plus
        height = rows.add(
            style.label(name), notation.input_text(predicted, rounding=rounding, power=power), GREY
        )
        style.mark_beyond(
            ax, scale, np.array([value + plus]), np.array([value - minus]), np.array([height]), GREY
        )
        ax.axvspan(*scale([value - minus, value + plus]), color=GREY, alpha=0.25, linewidth=0, zorder=0.5)
        ax.axvline(float(scale(value)), color=GREY, linewidth=0.8, linestyle="--", zorder=0.6)
        ax.plot(scale(value), height, "D", color=GREY, ms=5)
    if rows.lines:
        rows.write(ax)
    ax.grid(axis="x", color="#dddddd", linewidth=0.5)
    ax.set_axisbelow(True)
    scale.fit(ax, "x", *style.axis_words(analysis, lineup.parameter))


def _draw(analysis: Analysis, lineups: list[Lineup], rounding: str, part: SubFigure) -> None:
    axes = style.axes_grid(part, len(lineups), _columns(lineups))
    for ax, lineup in zip(axes, lineups, strict=True):
        _draw_lineup(ax, analysis, lineup, rounding)
    inputs = "Inputs and results" if any(len(lineup.rows) for lineup in lineups) else "Results"
    title = f"{inputs} at {notation.level_text(analysis.options.cl)} confidence"
    total = len(parameter_names(analysis))
    axes[0].set_title(title + f" ({len(lineups)} of {total})" * (total > len(lineups)))
    style.legend(part, *axes)


def _columns(lineups: list[Lineup]) -> int:
    return 1 if len(lineups) <= 3 else 2


def _row_count(table: Table, lineup: Lineup) -> int:
    inputs = len(lineup.rows)
    inputs = CROWD_ROWS if inputs > MOST_NAMED else inputs + sum(map(bool, _grouped(table, lineup.rows)))
    return inputs + len(lineup.results) + sum(map(len, lineup.components.values())) + bool(lineup.reference)


def summary(analysis: Analysis, rounding: str) -> Panel:
    table = analysis.table
    lineups = line_ups(analysis, leading(analysis, MOST_PARAMETERS))
    rows, columns = style.grid_shape(len(lineups), _columns(lineups))
    longest = (
        min(max(map(len, (*table.labels, *table.groups))), 34)
        if len(table) <= MOST_NAMED * len(lineups)
        else 0
    )
    longest = max([longest, *(min(len(full_label(analysis, name)), 40) for name in analysis.results)])
    digits = max(
        (len(notation.estimate_text(e, rounding)) for lineup in lineups for e in lineup.results.values()),
        default=0,
    )
    width = 3.6 + 0.075 * (max(longest, 18) + digits)
    height = 0.8 + ROW_INCHES * max(_row_count(table, lineup) for lineup in lineups)
    return Panel(partial(_draw, analysis, lineups, rounding), columns * width, rows * height + 0.5)
