"""Curves over the parameters: likelihoods with their thresholds, posteriors and ideograms."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure

from stavetool import notation
from stavetool.plot import style
from stavetool.plot.labels import method_name, parameter_names
from stavetool.plot.lineup import line_up
from stavetool.plot.style import GREY, INK, Panel, Scale
from stavetool.results import Analysis, Curve

MOST_COLUMNS = 3


def _curves(analysis: Analysis, parameter: str, kind: str | None = None) -> list[tuple[int, str, Curve]]:
    """Each method's place in the order of colours, its name and its curve."""
    return [
        (index, name, curve)
        for index, name in enumerate(analysis.results)
        if name in analysis.shapes and (curve := analysis.shapes[name].curves.get(parameter))
        if kind in (None, curve.kind)
    ]


def _scale_below(analysis: Analysis, parameter: str, curves: list[Curve], rise: float) -> Scale:
    """The range over which the curves stay below this rise, unless a far outlier stretches that."""
    scale = Scale.around(*(curve.x[curve.rise <= rise] for curve in curves))
    if (lineup := line_up(analysis, parameter)).outliers().any():
        scale = Scale.between(*lineup.window())
    return replace(scale, title=style.value_axis(analysis).label)


def _draw_likelihood(ax: Axes, analysis: Analysis, parameter: str) -> None:
    curves = _curves(analysis, parameter)
    cuts = [np.nanmedian(c.threshold) for *_, c in curves if c.threshold is not None]
    top = 1.5 * max([analysis.options.sigmas**2 + 2, *filter(np.isfinite, cuts)])
    scale = _scale_below(analysis, parameter, [curve for *_, curve in curves], top)
    for index, name, curve in curves:
        title = style.label(method_name(analysis.table, name))
        ax.plot(scale(curve.x), np.minimum(curve.rise, 100 * top), label=title, **style.line_style(index))
        if curve.threshold is not None and (known := np.isfinite(curve.threshold)).any():
            # Level beyond the method's own range, so that the line crosses the panel.
            x = np.union1d(curve.x[known], [scale.low, scale.high])
            cut = np.interp(x, curve.x[known], curve.threshold[known])
            ax.plot(scale(x), cut, **style.line_style(index, 0.7))
    if cuts:
        ax.plot(
            [], [], color=GREY, linewidth=0.7, label=f"{notation.level_text(analysis.options.cl)} threshold"
        )
    ax.set(ylim=(0, top), ylabel="−2 Δ ln L")
    scale.fit(ax, "x", *style.axis_words(analysis, parameter))


def _draw_posterior(ax: Axes, analysis: Analysis, parameter: str) -> None:
    curves = _curves(analysis, parameter, "density")
    scale = _scale_below(
        analysis, parameter, [curve for *_, curve in curves], analysis.options.sigmas**2 + 10
    )
    for index, name, curve in curves:
        height = np.exp(-curve.rise / 2)
        ax.plot(
            scale(curve.x),
            height,
            label=style.label(method_name(analysis.table, name)),
            **style.line_style(index),
        )
        for piece in analysis.results[name].parameters[parameter].intervals:
            x = np.union1d(np.clip(curve.x, *piece), np.clip(piece, curve.x[0], curve.x[-1]))
            ax.fill_between(
                scale(x), np.interp(x, curve.x, height), color=style.colour(index), alpha=0.2, lw=0
            )
    ax.fill_between(
        [], [], color=GREY, alpha=0.3, lw=0, label=f"{notation.level_text(analysis.options.cl)} interval"
    )
    ax.set(ylim=(0, 1.08), ylabel="density / peak")
    scale.fit(ax, "x", *style.axis_words(analysis, parameter))


def _draw_ideogram(ax: Axes, analysis: Analysis, parameter: str) -> None:
    x, height = analysis.ideogram[parameter]
    lineup = line_up(analysis, parameter)
    scale = Scale.around(x[height > 0.03 * height.max()], [e.value for e in lineup.results.values()])
    scale = Scale.between(*lineup.window()) if lineup.outliers().any() else scale
    scale = scale.shown(style.value_axis(analysis), lineup.values).preferring(lineup.power())
    ax.fill_between(scale(x), height, color=GREY, alpha=0.2, linewidth=0)
    ax.plot(scale(x), height, color=INK, linewidth=1.2)
    for index, (name, estimate) in enumerate(lineup.results.items()):
        level, colour = 1.08 + 0.07 * (len(lineup.results) - 1 - index), style.colour(index)
        ends = np.array(estimate.intervals).T
        lows, highs = scale(ends)
        ax.hlines([level] * len(lows), lows, highs, colors=colour, linewidth=1.6)
        style.mark_beyond(ax, scale, ends[0], ends[1], np.full(len(lows), level), colour)
        marker = style.marker(index)
        ax.plot(
            scale(estimate.value),
            level,
            marker,
            color=colour,
            ms=4,
            label=style.label(method_name(analysis.table, name)),
        )
    ax.set(ylim=(0, 1.12 + 0.07 * len(lineup.results)), yticks=[], ylabel="sum of the inputs")
    scale.fit(ax, "x", *style.axis_words(analysis, parameter))


def _per_parameter(
    title: str, draw: Callable[[Axes, Analysis, str], None], analysis: Analysis, parameters: list[str]
) -> Panel | None:
    if not parameters:
        return None

    def draw_all(part: SubFigure) -> None:
        axes = style.axes_grid(part, len(parameters), MOST_COLUMNS)
        for ax, parameter in zip(axes, parameters, strict=True):
            draw(ax, analysis, parameter)
        axes[0].set_title(title)
        style.legend(part, *axes)

    rows, columns = style.grid_shape(len(parameters), MOST_COLUMNS)
    return Panel(draw_all, max(4.6, 3.0 * columns), 0.8 + 2.2 * rows)


def _with_curves(analysis: Analysis, kind: str | None = None) -> list[str]:
    return [name for name in parameter_names(analysis) if _curves(analysis, name, kind)]


def likelihood(analysis: Analysis, rounding: str) -> Panel | None:
    return _per_parameter("Likelihood", _draw_likelihood, analysis, _with_curves(analysis))


def posterior(analysis: Analysis, rounding: str) -> Panel | None:
    return _per_parameter("Marginal density", _draw_posterior, analysis, _with_curves(analysis, "density"))


def ideogram(analysis: Analysis, rounding: str) -> Panel | None:
    return _per_parameter("PDG ideogram", _draw_ideogram, analysis, list(analysis.ideogram))
