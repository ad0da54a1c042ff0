"""Figures of scans and toy studies."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure

from stavetool import notation
from stavetool.plot import style
from stavetool.plot.style import GREY, Panel, Scale
from stavetool.study import Study
from stavetool.table import AVERAGE, Floats

MOST_PARAMETERS = 6
NOMINAL_FALSE_ALARMS = 0.05

Rows = list[dict[str, Any]]


def _split(rows: Rows, key: str) -> dict[str, Rows]:
    parts: dict[str, Rows] = {}
    for row in rows:
        parts.setdefault(row[key], []).append(row)
    return parts


def _numbers(rows: Iterable[dict[str, Any]], key: str) -> Floats:
    """An empty cell becomes NaN, which leaves a gap in a line."""
    return np.array([row.get(key) for row in rows], dtype=float)


def _draw_scan(study: Study, parameters: dict[str, Rows], part: SubFigure) -> None:
    key, title = study.listings[0].columns[0].key, study.listings[0].columns[0].title
    across = Scale.around(_numbers(study.records("scan"), key))
    ratios = [2] * len(parameters) + [1.2]
    *axes, bottom = part.subplots(len(ratios), 1, sharex=True, height_ratios=ratios)
    for ax, (parameter, rows) in zip(axes, parameters.items(), strict=True):
        values = _numbers(rows, "value")
        up = Scale.around(values, values - _numbers(rows, "minus"), values + _numbers(rows, "plus"))
        for index, (method, own) in enumerate(_split(rows, "method").items()):
            x, value, look = across(_numbers(own, key)), _numbers(own, "value"), style.line_style(index)
            edges = up(value - _numbers(own, "minus")), up(value + _numbers(own, "plus"))
            ax.fill_between(x, *edges, color=look["color"], alpha=0.1, linewidth=0)
            ax.plot(x, edges[0], x, edges[1], **style.line_style(index, 0.6))
            look |= {"marker": style.MARKERS[index % len(style.MARKERS)], "markersize": 3}
            ax.plot(x, up(value), label=style.label(method), **look)
            if ax is axes[0]:
                bottom.plot(x, _numbers(own, "significance"), **look)
        up.fit(ax, "y", "estimate" if parameter == AVERAGE else parameter, study.unit)
    axes[0].set_title(f"Estimates with {notation.level_text(study.options.cl)} errors")
    bottom.set(ylabel="misfit [σ]", ylim=(0, 1.05 * max(1, bottom.get_ylim()[1])))
    bottom.grid(axis="y", color="#dddddd", linewidth=0.5)
    across.fit(bottom, "x", title, study.settings.get("scanned_unit", ""))
    part.align_ylabels()
    style.legend(part, axes[0])


def scan(study: Study) -> list[list[Panel]]:
    parameters = dict(list(_split(study.records("scan"), "parameter").items())[:MOST_PARAMETERS])
    return [[Panel(partial(_draw_scan, study, parameters), 6.4, 2.4 + 2.4 * len(parameters))]]


def _draw_measure(ax: Axes, rows: Rows, key: str, name: str, unit: str, nominal: float | None) -> None:
    """One figure of merit for each row, with a line where it should be."""
    factor = 100 if unit == "%" and nominal else 1
    values, errors = factor * _numbers(rows, key), factor * np.nan_to_num(_numbers(rows, f"{key}_error"))
    target = factor * (nominal or 0)
    scale, methods = Scale.around(values - errors, values + errors, [target]), list(_split(rows, "method"))
    for height, (row, value, error) in enumerate(zip(rows, values, errors, strict=True)):
        colour = style.colour(methods.index(row["method"]))
        ax.plot(scale([value - error, value + error]), [height] * 2, "|-", color=colour)
        ax.plot(scale(value), height, "o", color=colour, ms=5)
    if nominal is not None:
        ax.axvline(float(scale(target)), color=GREY, linewidth=0.9, linestyle="--")
    ax.set_yticks(range(len(rows)), [style.label(row["method"], 16) for row in rows])
    ax.set_ylim(len(rows) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    scale.fit(ax, "x", name, unit)


def _draw_parameter(study: Study, parameter: str, rows: Rows, part: SubFigure) -> None:
    coverage, bias, width = part.subplots(1, 3, sharey=True)
    _draw_measure(coverage, rows, "coverage", "coverage", "%", study.options.cl)
    _draw_measure(bias, rows, "bias", "bias", study.unit, 0.0)
    _draw_measure(width, rows, "width", "mean width", study.unit, None)
    subject = "" if parameter == AVERAGE else f" for {style.label(parameter)}"
    coverage.set_title(f"{notation.level_text(study.options.cl)} intervals{subject}")


def _draw_p_values(study: Study, rows: Rows, part: SubFigure) -> None:
    alarms, shares = part.subplots(1, 2, width_ratios=(1, 2))
    _draw_measure(alarms, rows, "false_alarms", "alarms", "%", NOMINAL_FALSE_ALARMS)
    alarms.set_title("Goodness of fit")
    histograms = _split(study.records("p_values"), "method")
    for index, method in enumerate(_split(rows, "method")):
        if bins := histograms.get(method):
            edges = np.append(_numbers(bins, "low"), bins[-1]["high"])
            density = _numbers(bins, "share") / np.diff(edges)
            shares.stairs(density, edges, baseline=None, label=style.label(method), **style.line_style(index))
    shares.axhline(1, color=GREY, linewidth=0.9, linestyle="--", label="nominal")
    shares.set(xlim=(0, 1), ylim=(0, max(2, shares.get_ylim()[1])), xlabel="p-value", ylabel="density")
    style.legend(part, shares)


def toy_study(study: Study) -> list[list[Panel]]:
    parameters = list(_split(study.records("toys"), "parameter").items())[:MOST_PARAMETERS]
    panels = [
        Panel(partial(_draw_parameter, study, name, rows), 9, 1.1 + 0.28 * len(rows))
        for name, rows in parameters
    ]
    return [[*panels, Panel(partial(_draw_p_values, study, parameters[0][1]), 9, 3)]]
