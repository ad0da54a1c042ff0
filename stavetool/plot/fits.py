"""Data with fitted curves, and the pulls below them."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure

from stavetool import notation
from stavetool.plot import style
from stavetool.plot.labels import full_label, method_name
from stavetool.plot.lineup import FEW, padded
from stavetool.plot.style import GREY, PALE, Panel, Scale
from stavetool.results import Analysis, Band
from stavetool.table import Flags, Floats, Indices, Table

MOST_GROUPS = 8
FAR_PULL = 10.0
FAR_RANGES = 3.0  # a point with such a pull, this many times the others' range beyond them, is an arrow


def _abscissa(table: Table) -> tuple[str, Floats]:
    """What the points are drawn against: x, or else a predictor that they all have, or else their order."""
    points = np.array([not subject for subject in table.subjects])
    for name, column in {"x": table.x, **table.at}.items():
        if column is not None and np.isfinite(column[points]).all():
            return name, np.where(points, column, np.nan)
    return "row", np.where(points, np.arange(1.0, len(table) + 1), np.nan)


def _in_view(values: Floats, errors: Floats, pulls: Floats) -> Flags:
    """All but the few points that are both far off the curve and far from the others."""
    sizes = np.nan_to_num(np.abs(pulls))
    suspects = np.argsort(-sizes)[: max(1, int(FEW * len(values) / 4)) if len(values) > 3 else 0]
    others = np.delete(values, suspects[sizes[suspects] > FAR_PULL])
    room = FAR_RANGES * (np.ptp(others) + 2 * np.median(errors))
    return np.asarray((values >= others.min() - room) & (values <= others.max() + room))


class _Canvas:
    """Two axes that share x: the data above, and one method's pulls below."""

    def __init__(self, part: SubFigure, analysis: Analysis, method: str) -> None:
        table, sigmas = analysis.table, analysis.options.sigmas
        self.table, (self.name, self.x) = table, _abscissa(table)
        self.explained = analysis.explained
        self.plus, self.minus = sigmas * np.array(table.errors())
        self.ends = np.array([self.x, self.x])
        if self.name == "x" and table.x_error is not None:
            self.ends += sigmas * np.nan_to_num(table.x_error) * [[-1], [1]]
        if self.name == "x" and table.bins is not None:
            self.ends = np.where(np.isfinite(table.bins.T), table.bins.T, self.ends)
        self.pulls = np.full(len(table), np.nan)
        if method in analysis.shapes and (pulls := analysis.shapes[method].pulls) is not None:
            self.pulls[~table.excluded] = pulls
        self.of_method = bool(np.isfinite(self.pulls).any())
        self.pulls = self.pulls if self.of_method else analysis.pulls
        self.top: Axes
        self.bottom: Axes
        self.top, self.bottom = part.subplots(2, 1, sharex=True, height_ratios=(3, 1))
        self.across = Scale.around(self.ends, log=True).shown(table.display.x, self.ends)
        rows = np.flatnonzero(np.isfinite(self.x))
        rows = rows[_in_view(table.values[rows], self.plus[rows], analysis.pulls[rows])]
        values = table.values[rows]
        self.up = Scale.around(values, log=True)
        if not self.up.log:
            # Room for the curves, but one vague point must not flatten the rest.
            reach = 3 * np.median(self.plus[rows]) + np.ptp(values)
            lows, highs = (
                values - np.minimum(self.minus[rows], reach),
                values + np.minimum(self.plus[rows], reach),
            )
            self.up = Scale.between(*padded(lows.min(), highs.max(), 0.12))
        self.up = self.up.shown(table.display.y, values)
        self.reach = 1.15 * np.nanmax(np.abs(self.pulls[rows]), initial=2.5)

    def points(self, rows: Indices, name: str, colour: str, marker: str, fill: str | None = None) -> None:
        if not len(rows := rows[np.isfinite(self.x[rows])]):
            return
        x, values = self.across(self.x[rows]), self.table.values[rows]
        dense = len(self.table) > style.RASTER_POINTS
        size = float(np.interp(len(self.table), (20, 100, 1000), (4.5, 3.2, 1.4)))
        bars = [self.top.vlines(x, self.up(values - self.minus[rows]), self.up(values + self.plus[rows]))]
        if (self.ends[0, rows] < self.ends[1, rows]).any():
            bars.append(self.top.hlines(self.up(values), *self.across(self.ends[:, rows])))
        for bar in bars:
            bar.set(color=colour, linewidth=size / 5, alpha=min(1, size / 4), rasterized=dense)
        for ax, y, title in ((self.top, self.up(values), name), (self.bottom, self.pulls[rows], "")):
            marks = ax.plot(x, y, marker, color=colour, ms=size, mew=0.7, label=title)[0]
            marks.set(mfc=fill or colour, rasterized=dense)
            low, high = self.up([self.up.low, self.up.high]) if ax is self.top else (-self.reach, self.reach)
            across = (self.x[rows] >= self.across.low) & (self.x[rows] <= self.across.high)
            for beyond, edge, arrow in ((across & (y < low), low, "v"), (across & (y > high), high, "^")):
                if beyond.any():
                    ax.plot(x[beyond], np.full(beyond.sum(), edge), arrow, color=style.ALERT, clip_on=False)

    def predictions(self, fitted: Floats) -> None:
        """Each point's own fitted value, where no one curve can pass through them."""
        look = {"color": style.colour(0), "rasterized": len(fitted) > style.RASTER_POINTS, "zorder": 2.6}
        binned = self.ends[0] < self.ends[1] if self.table.bins is not None else np.zeros(len(fitted), bool)
        if binned.any():
            bars = self.top.hlines(
                self.up(fitted[binned]), *self.across(self.ends[:, binned]), linewidth=3, alpha=0.4
            )
            bars.set(label=f"{method_name(self.table, self.explained)}, mean of the bin", **look)
        if (rest := ~binned & np.isfinite(self.x)).any():
            marks = self.top.plot(self.across(self.x[rest]), self.up(fitted[rest]), "_", ms=5)[0]
            marks.set(label=method_name(self.table, self.explained), **look)

    def curve(self, band: Band, name: str, index: int) -> None:
        x = self.across(band.x)
        edges = self.up(band.value - band.minus), self.up(band.value + band.plus)
        self.top.fill_between(x, *edges, color=style.colour(index), alpha=0.14, linewidth=0, zorder=2.4)
        self.top.plot(x, self.up(band.value), label=name, zorder=2.5, **style.line_style(index, 1.3))

    def finish(self, part: SubFigure, title: str, pulls: str) -> None:
        self.points(np.flatnonzero(self.table.excluded), "excluded", GREY, "o", "white")
        self.top.set_title(title)
        self.up.fit(self.top, "y", "value", self.table.unit)
        self.across.fit(self.bottom, "x", self.name)
        self.bottom.axhspan(-2, 2, color=PALE, linewidth=0, zorder=0)
        self.bottom.axhline(0, color=GREY, linewidth=0.7, zorder=1)
        self.bottom.set(ylim=(-self.reach, self.reach), ylabel=pulls)
        part.align_ylabels()
        style.legend(part, self.top)


def _draw_fit(analysis: Analysis, part: SubFigure) -> None:
    table, first = analysis.table, next(iter(analysis.results), "")
    canvas = _Canvas(part, analysis, first)
    bands = {name: shapes.band for name, shapes in analysis.shapes.items() if shapes.band}
    for index, name in enumerate(analysis.results):
        if name in bands:
            canvas.curve(bands[name], style.label(full_label(analysis, name), 40), index)
    if analysis.fitted is not None and (not bands or table.bins is not None):
        canvas.predictions(analysis.fitted)
    groups = np.array(table.groups if len(set(table.groups)) <= MOST_GROUPS else [""] * len(table))
    for index, group in enumerate(dict.fromkeys(groups.tolist())):
        rows = np.flatnonzero((groups == group) & ~table.excluded)
        canvas.points(
            rows,
            " " + style.label(group or "data", 24),
            style.group_colour(index, len(set(groups))),
            style.MARKERS[index],
        )
    title = (
        f"Data and {'curves' if bands else 'fit'} at {notation.level_text(analysis.options.cl)} confidence"
    )
    method = method_name(table, first if canvas.of_method else analysis.explained)
    canvas.finish(part, title, f"pull ({style.label(method, 10)})")


def _draw_components(analysis: Analysis, method: str, part: SubFigure) -> None:
    canvas, included = _Canvas(part, analysis, method), np.flatnonzero(~analysis.table.excluded)
    pairs = zip(analysis.results[method].components, analysis.shapes[method].component_bands, strict=True)
    for index, (component, band) in enumerate(pairs):
        marker, look = style.marker(index), style.line_style(index, 1.3)
        canvas.curve(band, "", index)
        canvas.points(included[component.members], "", style.colour(index), marker)
        share = (
            f"{notation.percent_text(component.weight)}, {notation.counted(len(component.members), 'point')}"
        )
        canvas.top.plot([], [], marker=marker, ms=4, label=f"component {index + 1}: {share}", **look)
    canvas.finish(
        part, f"{style.label(method_name(analysis.table, method))}: components and their members", "pull"
    )


def fit(analysis: Analysis, rounding: str) -> Panel | None:
    return Panel(partial(_draw_fit, analysis), 6.2, 5.0) if "" in analysis.table.subjects else None


def components(analysis: Analysis, rounding: str) -> Panel | None:
    method = next((name for name, shapes in analysis.shapes.items() if shapes.component_bands), None)
    return Panel(partial(_draw_components, analysis, method), 6.2, 5.0) if method else None
