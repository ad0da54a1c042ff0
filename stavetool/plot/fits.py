"""Data with fitted curves, and the pulls below them."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure

from stavetool import notation
from stavetool.plot import style
from stavetool.plot.lineup import method_label, padded
from stavetool.plot.style import GREY, INK, PALE, Panel, Scale
from stavetool.results import Analysis, Band
from stavetool.table import Indices

MOST_GROUPS = 6


class _Canvas:
    """Two axes that share x: the data above, and one method's pulls below."""

    def __init__(self, part: SubFigure, analysis: Analysis, method: str) -> None:
        table = self.table = analysis.table
        assert table.x is not None
        self.x, (self.plus, self.minus) = table.x, table.errors()
        self.top: Axes
        self.bottom: Axes
        self.top, self.bottom = part.subplots(2, 1, sharex=True, height_ratios=(3, 1))
        self.across = Scale.around(self.x, log=True)
        self.up = Scale.around(table.values, log=True)
        if not self.up.log:
            # Room for the curves, but one vague point must not flatten the rest.
            reach = 3 * np.median(self.plus) + np.ptp(table.values)
            lows, highs = (
                table.values - np.minimum(self.minus, reach),
                table.values + np.minimum(self.plus, reach),
            )
            self.up = Scale.between(*padded(lows.min(), highs.max(), 0.12))
        self.pulls = np.full(len(table), np.nan)
        if method in analysis.shapes and (pulls := analysis.shapes[method].pulls) is not None:
            self.pulls[~table.excluded] = pulls

    def points(self, rows: Indices, name: str, colour: str, marker: str, fill: str | None = None) -> None:
        if not len(rows):
            return
        x, values = self.across(self.x[rows]), self.table.values[rows]
        dense = len(self.table) > style.RASTER_POINTS
        size = float(np.interp(len(self.table), (20, 100, 1000), (4.5, 3.2, 1.4)))
        ends = self.up(values - self.minus[rows]), self.up(values + self.plus[rows])
        self.top.vlines(x, *ends, colors=colour, linewidth=size / 5, alpha=min(1, size / 4), rasterized=dense)
        for ax, y, title in ((self.top, self.up(values), name), (self.bottom, self.pulls[rows], "")):
            ax.plot(
                x,
                y,
                marker,
                color=colour,
                mfc=fill or colour,
                ms=size,
                mew=0.7,
                label=title,
                rasterized=dense,
            )

    def curve(self, band: Band, name: str, index: int) -> None:
        x = self.across(band.x)
        edges = self.up(band.value - band.minus), self.up(band.value + band.plus)
        self.top.fill_between(x, *edges, color=style.colour(index), alpha=0.14, linewidth=0, zorder=2.4)
        self.top.plot(x, self.up(band.value), label=name, zorder=2.5, **style.line_style(index, 1.3))

    def finish(self, part: SubFigure, title: str, pulls: str) -> None:
        self.points(np.flatnonzero(self.table.excluded), "excluded", GREY, "o", "white")
        self.top.set_title(title)
        self.up.fit(self.top, "y", "value", self.table.unit)
        self.across.fit(self.bottom, "x", "x")
        reach = 1.15 * np.abs(self.pulls[np.isfinite(self.pulls)]).max(initial=2.5)
        self.bottom.axhspan(-2, 2, color=PALE, linewidth=0, zorder=0)
        self.bottom.axhline(0, color=GREY, linewidth=0.7, zorder=1)
        self.bottom.set(ylim=(-reach, reach), ylabel=pulls)
        part.align_ylabels()
        style.legend(part, self.top)


def _draw_fit(analysis: Analysis, part: SubFigure) -> None:
    table, first = analysis.table, next(iter(analysis.results), "")
    canvas = _Canvas(part, analysis, first)
    for index, (name, result) in enumerate(analysis.results.items()):
        if band := analysis.shapes[name].band:
            canvas.curve(band, style.label(method_label(name, result)), index)
    groups = np.array(table.groups if len(set(table.groups)) <= MOST_GROUPS else [""] * len(table))
    for index, group in enumerate(dict.fromkeys(groups.tolist())):
        rows = np.flatnonzero((groups == group) & ~table.excluded)
        canvas.points(
            rows, " " + style.label(group or "data", 24), (INK, GREY)[index % 2], style.MARKERS[index]
        )
    title = f"Curves with {notation.level_text(analysis.options.cl)} bands"
    canvas.finish(part, title, f"pull ({style.label(first, 10)})" if first else "pull")


def _draw_components(analysis: Analysis, method: str, part: SubFigure) -> None:
    canvas, included = _Canvas(part, analysis, method), np.flatnonzero(~analysis.table.excluded)
    pairs = zip(analysis.results[method].components, analysis.shapes[method].component_bands, strict=True)
    for index, (component, band) in enumerate(pairs):
        marker, look = style.MARKERS[index % len(style.MARKERS)], style.line_style(index, 1.3)
        canvas.curve(band, "", index)
        canvas.points(included[component.members], "", style.colour(index), marker)
        share = (
            f"{notation.percent_text(component.weight)}, {notation.counted(len(component.members), 'point')}"
        )
        canvas.top.plot([], [], marker=marker, ms=4, label=f"component {index + 1}: {share}", **look)
    canvas.finish(part, f"{style.label(method)}: components and their members", "pull")


def fit(analysis: Analysis, rounding: str) -> Panel | None:
    return Panel(partial(_draw_fit, analysis), 6.2, 5.0) if analysis.table.model else None


def components(analysis: Analysis, rounding: str) -> Panel | None:
    method = next((name for name, shapes in analysis.shapes.items() if shapes.component_bands), None)
    return Panel(partial(_draw_components, analysis, method), 6.2, 5.0) if method else None
