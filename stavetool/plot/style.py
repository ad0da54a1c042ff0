"""What all figures share: colours, safe labels, axis scales and the export."""

import io
import math
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.font_manager import fontManager
from matplotlib.mathtext import MathTextParser
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from stavetool import notation
from stavetool.plot.labels import parameter_names, unit_of
from stavetool.plot.lineup import padded
from stavetool.results import Analysis
from stavetool.table import AVERAGE, Axis, Floats

# Okabe and Ito's colours, which stay distinct with every common colour blindness.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#000000")
# Muted, so that groups of inputs are not taken for methods.
GROUP_COLOURS = ("#8c564b", "#9467bd", "#7f7f7f", "#17a2b8", "#a0a020", "#e377c2", "#3b4f8c", "#c49c6c")
DASHES = ("-", (0, (5, 1.5)), (0, (4, 1.2, 1, 1.2)), (0, (1.2, 1.2)), (0, (8, 2)), (0, (2.5, 2.5)))
MARKERS = "os^Dv<>P"
INK, GREY, PALE = "#1a1a1a", "#707070", "#f1f1f1"
ALERT = "#c0392b"
TENSION = 2.0  # sigmas, from which a node or a data set is marked
RASTER_POINTS = 2_000  # more marks than this would bloat a vector file
LONGEST_FORMULA = 200

_WIDE_SCRIPTS = {"Noto Sans CJK JP", "Noto Sans CJK SC", "Hiragino Sans", "Microsoft YaHei"}
_SETTINGS = {
    "font.family": ["DejaVu Sans", *sorted(_WIDE_SCRIPTS & set(fontManager.get_font_names()))],
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-6, 7),
    "xtick.direction": "in",
    "ytick.direction": "in",
    "xtick.top": True,
    "ytick.right": True,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "legend.handlelength": 2.4,
    "legend.columnspacing": 1.2,
    "figure.constrained_layout.use": True,
    "figure.constrained_layout.h_pad": 0.06,
    "figure.constrained_layout.w_pad": 0.06,
    "savefig.dpi": 150,
    "pdf.fonttype": 42,
    "svg.hashsalt": "stave",
}
_UNDATED: dict[str, Any] = {"png": {}, "pdf": {"CreationDate": None}, "svg": {"Date": None, "Creator": None}}


@dataclass(frozen=True)
class Panel:
    """A part of a figure, and the inches that it needs."""

    draw: Callable[[SubFigure], None]
    width: float
    height: float


def line_style(index: int, width: float = 1.6) -> dict[str, Any]:
    """Methods differ in dashes as well as colour, so that coinciding curves all show."""
    return {"color": colour(index), "linestyle": DASHES[index % len(DASHES)], "linewidth": width}


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def marker(index: int) -> str:
    return MARKERS[index % len(MARKERS)]


def group_colour(index: int, count: int) -> str:
    """Black and grey while those tell the groups apart."""
    return (INK, GREY)[index % 2] if count <= 2 else GROUP_COLOURS[index % len(GROUP_COLOURS)]


def label(text: str, most: int = 34) -> str:
    """A user's text for matplotlib: valid $...$ is mathematics, and anything else is drawn as typed."""
    text = notation.printable(text)
    dollars = text.count("$") - text.count(r"\$")
    if dollars and dollars % 2 == 0 and len(text) <= LONGEST_FORMULA:
        try:
            if MathTextParser("path").parse(text).width <= 7 * most:
                return text
        except (ValueError, RecursionError):
            pass
    return notation.shorten(text, most).replace("$", r"\$")


def number(text: str) -> str:
    """A number written by `notation`, typeset only where it needs to be."""
    needs_tex = notation.POWER.search(text) or notation.ASYMMETRIC.search(text)
    return notation.to_tex(text) if needs_tex else text.replace("-", "−")


def legend(part: SubFigure, *axes: Axes) -> None:
    """One legend below the axes, where it hides no data."""
    entries = {
        name: handle for ax in axes for handle, name in zip(*ax.get_legend_handles_labels(), strict=True)
    }
    if entries:
        room = 72 * part.bbox.width / part.dpi
        columns = max(1, int(room / (38 + 4.6 * min(max(map(len, entries)), 40))))
        part.legend(entries.values(), entries, loc="outside lower center", ncols=columns)


def fit_figures(chi2: float | None, count: int, sigmas: float | None) -> str:
    figures = "" if chi2 is None else f"{notation.fixed(chi2, -1)}/{count:,}"
    return figures if sigmas is None or math.isnan(sigmas) else f"{figures}, {notation.sigma_text(sigmas)}σ"


def tension_rows(ax: Axes, names: list[str], figures: list[str], sigmas: list[float | None]) -> None:
    """Name the rows on the left, with their figures on the right. Those in tension are bold and red."""
    ax.set_ylim(len(names) - 0.5, -0.5)
    right = ax.secondary_yaxis("right")
    for side, texts in ((ax, [label(name) for name in names]), (right, figures)):
        side.set_yticks(range(len(names)), texts)
        side.tick_params(axis="y", length=0, pad=6)
        for text, size in zip(side.get_yticklabels(), sigmas, strict=True):
            if (size or 0) >= TENSION:
                text.set(color=ALERT, fontweight="bold")


def grid_shape(count: int, most_columns: int) -> tuple[int, int]:
    rows = math.ceil(count / most_columns)
    return rows, math.ceil(count / rows)


def axes_grid(part: SubFigure, count: int, most_columns: int) -> list[Axes]:
    return [part.add_subplot(*grid_shape(count, most_columns), index + 1) for index in range(count)]


class _SpacedTicks(MaxNLocator):
    """As many round x ticks as leave a gap between their labels, at the width that the layout gives."""

    DIGIT, GAP = 5.8, 12  # points

    def __init__(self, ax: Axes) -> None:
        super().__init__(steps=[1, 2, 5, 10])
        self._ax = ax

    def tick_values(self, vmin: float, vmax: float) -> Sequence[float]:
        room = 72 * self._ax.bbox.width / self._ax.figure.dpi
        for bins in range(6, 0, -1):
            self.set_params(nbins=bins, min_n_ticks=3 if bins > 3 else 2)
            ticks = super().tick_values(vmin, vmax)
            step = ticks[1] - ticks[0]
            decimals = max(0, -math.floor(math.log10(1.01 * step)))
            longest = max(len(f"{end:.{decimals}f}") for end in (vmin, vmax))
            if room * step >= (self.DIGIT * longest + self.GAP) * abs(vmax - vmin):
                break
        return ticks


@dataclass(frozen=True)
class Scale:
    """Maps values to numbers of everyday size, so that an axis can show 1.000000002 or 1e170."""

    low: float
    high: float
    offset: float = 0.0
    power: int = 0
    log: bool = False
    title: str = ""  # the file's own label for the axis

    @classmethod
    def between(cls, low: float, high: float) -> Self:
        span, offset = math.floor(math.log10(high - low)), 0.0
        if max(abs(low), abs(high)) > 3e4 * (high - low):
            offset = round(low, -span - 1)
        size = math.floor(math.log10(max(abs(low - offset), abs(high - offset))))
        return cls(low, high, offset, 0 if -3 < size < 5 else size)

    @classmethod
    def around(cls, *values: ArrayLike, log: bool = False, decades: float = 3) -> Self:
        """With `log`, logarithmic if the values are positive and span so many decades."""
        numbers = np.concatenate([np.ravel(np.array(part, dtype=float)) for part in values])
        numbers = numbers[np.isfinite(numbers)]
        low, high = (float(numbers.min()), float(numbers.max())) if len(numbers) else (0.0, 0.0)
        if log and 0 < 10**decades * low < high:
            return cls(low / 1.6, high * 1.6, log=True)
        return cls.between(*padded(low, high))

    def shown(self, axis: Axis, *values: ArrayLike) -> Self:
        """As the file's `display` wants it. `values` are what is drawn, for the lower end of a log scale."""
        low, high = sorted(axis.range or (self.low, self.high))
        log = self.log and low > 0 if axis.log is None else axis.log
        if log and low <= 0:
            numbers = np.concatenate([[high], *(np.ravel(np.array(part, dtype=float)) for part in values)])
            low = float(numbers[numbers > 0].min(initial=math.inf)) / 1.6
        if log and low < high:
            return type(self)(low, high, log=True, title=axis.label)
        if self.log and not axis.range:
            return replace(self.around(*values), title=axis.label)
        return replace(self.between(*sorted(axis.range)) if axis.range else self, title=axis.label)

    def preferring(self, power: int) -> Self:
        """In the power of ten that the numbers beside the axis use, if that is near its own."""
        return (
            replace(self, power=power)
            if not (self.offset or self.log) and abs(power - self.power) == 1
            else self
        )

    def __call__(self, values: ArrayLike) -> Floats:
        """Far and infinite values stop well outside the axis, so that lines to them are still drawn."""
        room = 100 * (self.high - self.low)
        near = np.clip(
            np.array(values, dtype=float), self.low / 1e3 if self.log else self.low - room, self.high + room
        )
        return np.asarray((near - self.offset) / 10.0**self.power)

    def fit(self, ax: Axes, side: str, name: str, unit: str = "", suffix: str = "") -> None:
        """Set the range and the title of the x or y axis."""
        title = label(self.title or name, 70 if self.title else 34)
        unit = "" if re.search(rf"\[|\(.*{re.escape(unit)}", self.title) else unit  # the label has it
        if self.offset:
            title += f" {'−' if self.offset > 0 else '+'} {number(notation.exact_text(abs(self.offset)))}"
        if self.power:
            title = f"({title})" if self.offset else title
            title += f" / $10^{{{self.power}}}$"
        title += f" [{label(unit, 20)}]" if unit else ""
        ax.set(
            **{
                f"{side}scale": "log" if self.log else "linear",
                f"{side}label": title + suffix if name else "",
            }
        )
        ax.set(**{f"{side}lim": tuple(self([self.low, self.high]))})
        if side == "x" and not self.log:
            ax.xaxis.set_major_locator(_SpacedTicks(ax))


def mark_beyond(ax: Axes, scale: Scale, lows: Floats, highs: Floats, heights: Floats, colour: str) -> None:
    """Arrows at the ends of the x axis for what runs past them."""
    for beyond, edge, arrow in ((lows < scale.low, scale.low, "<"), (highs > scale.high, scale.high, ">")):
        if beyond.any():
            x = scale(np.full(beyond.sum(), edge))
            ax.plot(x, heights[beyond], arrow, color=colour, ms=4, clip_on=False)


def axis_words(analysis: Analysis, parameter: str) -> tuple[str, str]:
    """A parameter's name and unit."""
    table = analysis.table
    return "value" if parameter == AVERAGE and not table.model else parameter, unit_of(table, parameter)


def value_axis(analysis: Analysis) -> Axis:
    """What the file says of the axis along which an average's one quantity runs."""
    table = analysis.table
    if not table.is_average or len(parameter_names(analysis)) > 1:
        return Axis()
    return table.display.y if table.display.x == Axis() else table.display.x


@contextmanager
def _own_settings() -> Iterator[None]:
    """The user's matplotlibrc has no say, so figures are repeatable."""
    with matplotlib.style.context(["default", _SETTINGS]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


class Picture(Figure):
    """A Figure that keeps its look when it is saved later, and shows in a notebook without pyplot."""

    def savefig(self, *arguments: Any, **settings: Any) -> None:
        with _own_settings():
            super().savefig(*arguments, **settings)

    def saved(self, suffix: str, **settings: Any) -> bytes:
        file = io.BytesIO()
        self.savefig(file, format=suffix, metadata=_UNDATED[suffix], **settings)
        return file.getvalue()

    def _repr_png_(self) -> bytes:
        return self.saved("png", dpi=100)


def picture(arrange: Callable[[], list[list[Panel]]], title: str) -> Picture:
    """Draw columns of panels side by side."""
    with _own_settings():
        columns = [column for column in arrange() if column]
        widths = [max(panel.width for panel in column) for column in columns]
        height = max(sum(panel.height for panel in column) for column in columns)
        figure = Picture(figsize=(sum(widths), height + (0.35 if title else 0)))
        strips = figure.subfigures(1, len(columns), width_ratios=widths, wspace=0.03, squeeze=False)[0]
        for strip, column in zip(strips, columns, strict=True):
            heights = [panel.height for panel in column]
            parts = strip.subfigures(len(column), 1, height_ratios=heights, squeeze=False)[:, 0]
            for part, panel in zip(parts, column, strict=True):
                panel.draw(part)
        if title:
            figure.suptitle(label(title, int(9 * sum(widths))), fontsize=12, fontweight="bold")
    return figure


def export(arrange: Callable[[], list[list[Panel]]], title: str, suffix: str) -> bytes:
    return picture(arrange, title).saved(suffix)
