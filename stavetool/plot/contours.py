"""Two parameters together: each method's joint regions, each experiment's ellipse, and the reference."""

import math
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure

from stavetool import notation
from stavetool.plot import style
from stavetool.plot.labels import method_name
from stavetool.plot.lineup import padded
from stavetool.plot.style import GREY, INK, Panel, Scale
from stavetool.results import Analysis
from stavetool.table import Axis, Floats, Indices, JointReference, Table

MOST_ELLIPSES = 8


def _extent(grid: Floats, marked: Indices) -> tuple[float, float]:
    """The part of a grid that reaches just past the marked points."""
    first, last = (marked.min(), marked.max()) if len(marked) else (0, len(grid))
    return padded(grid[max(first - 1, 0)], grid[min(last + 1, len(grid) - 1)])


def _ellipse(centre: Floats, errors: Floats, rho: float, cl: float) -> Floats:
    """(x or y, point) around the region that holds `cl` of a two-dimensional Gaussian."""
    turn = np.linspace(0, 2 * math.pi, 121)
    circle = np.array([np.cos(turn), np.cos(turn - math.acos(np.clip(rho, -1, 1)))])
    return np.asarray(centre[:, None] + math.sqrt(-2 * math.log1p(-cl)) * errors[:, None] * circle)


def _experiments(analysis: Analysis, pair: tuple[str, str], cl: float) -> dict[str, Floats]:
    ellipses = {}
    for group, (own, centre, covariance) in analysis.ellipses.items():
        if set(own) == set(pair):
            errors = np.sqrt(np.diag(covariance))
            points = _ellipse(np.asarray(centre), errors, covariance[0, 1] / errors[0] / errors[1], cl)
            ellipses[group] = points if tuple(own) == pair else points[::-1]
    return dict(list(ellipses.items())[:MOST_ELLIPSES])


def _prediction(table: Table, pair: tuple[str, str], cl: float) -> Floats | None:
    reference = table.reference
    names = [part.parameter for part in reference.parts] if reference else []
    if not isinstance(reference, JointReference) or not set(pair) <= set(names):
        return None
    first, second = map(names.index, pair)
    parts = reference.parts[first], reference.parts[second]
    unit = _ellipse(np.zeros(2), np.ones(2), reference.correlation[first, second], cl)
    return np.array([p.value + u * np.where(u < 0, *p.sides) for p, u in zip(parts, unit, strict=True)])


def _draw_others(ax: Axes, across: Scale, up: Scale, ellipses: dict[str, Floats]) -> None:
    for colour, (group, (x, y)) in zip(style.GROUP_COLOURS, ellipses.items(), strict=False):
        ax.fill(across(x), up(y), facecolor=colour, alpha=0.08, linewidth=0)
        ax.plot(across(x), up(y), color=colour, linewidth=0.9, label=" " + style.label(group, 24))
        ax.plot(across(x[:-1].mean()), up(y[:-1].mean()), ".", color=colour, ms=4)


def _lone_rows(analysis: Analysis, pair: tuple[str, str]) -> list[int]:
    """The inputs of experiments that measure only one of the two, where the others have ellipses."""
    table = analysis.table
    rows = [
        row
        for row, (group, quantity) in enumerate(zip(table.groups, table.quantities, strict=True))
        if quantity in pair and group not in analysis.ellipses and not table.excluded[row]
    ]
    return rows if analysis.ellipses and len(rows) <= MOST_ELLIPSES else []


def _draw_lone(ax: Axes, table: Table, rows: list[int], first: str, scales: tuple[Scale, Scale]) -> None:
    """One-sigma bars along the axis of the quantity that each measures."""
    plus, minus = table.errors()
    for place, row in enumerate(rows):
        along_x = table.quantities[row] == first
        value, edge = table.values[row], [0.025 * (place + 1)] * 3
        ends = scales[not along_x]([value - minus[row], value, value + plus[row]])
        name = style.label(table.groups[row] or table.labels[row], 24)
        line = ax.plot(*((ends, edge) if along_x else (edge, ends)), marker=style.marker(place + 1))[0]
        line.set(transform=ax.get_xaxis_transform() if along_x else ax.get_yaxis_transform())
        line.set(color=GREY, linewidth=0.9, ms=3.5, markevery=[1], label=f"   {name}, ±1σ")


def _draw(analysis: Analysis, part: SubFigure) -> None:
    ax, table, extents = part.add_subplot(), analysis.table, []
    shapes = [(i, name, analysis.shapes.get(name)) for i, name in enumerate(analysis.results)]
    contours = [(index, name, own.contour) for index, name, own in shapes if own and own.contour]
    pair, levels = contours[0][2].parameters, [cl for _, cl in contours[0][2].levels]
    for *_, contour in contours:
        rows, columns = np.nonzero(contour.rise <= contour.levels[-1][0])
        extents.append(np.array([_extent(contour.x, columns), _extent(contour.y, rows)]))
    ellipses, prediction = _experiments(analysis, pair, levels[0]), _prediction(table, pair, levels[0])
    reach = np.hstack([*extents, *ellipses.values(), *([] if prediction is None else [prediction])])
    # The file's axes are those of its curve or its spectrum, where it has one.
    own_axes = table.x is None and len(table.free_parameters) == 2
    axes = (table.display.x, table.display.y) if own_axes else (Axis(), Axis())
    lone, (plus, minus) = _lone_rows(analysis, pair), table.errors()
    for row in lone:
        ends = np.full((2, 2), np.nan)
        ends[pair.index(table.quantities[row])] = table.values[row] + np.array([-minus[row], plus[row]])
        reach = np.hstack([reach, ends])
    across, up = (Scale.around(side).shown(axis, side) for side, axis in zip(reach, axes, strict=True))
    for index, name, contour in contours:
        look, result = style.line_style(index), analysis.results[name]
        rises = [rise for rise, _ in contour.levels]
        surface = np.minimum(np.nan_to_num(contour.rise, nan=np.inf), 50 * rises[-1])
        lines = ax.contour(across(contour.x), up(contour.y), surface, rises, colors=look["color"], zorder=3)
        lines.set(linestyle=[look["linestyle"]], linewidth=np.linspace(1.7, 0.7, len(rises)))
        ax.plot([], [], label=style.label(method_name(table, name)), **look)
        for centre in result.components or [result]:
            if centre.parameters.keys() >= set(pair):
                x, y = (centre.parameters[parameter].value for parameter in pair)
                ax.plot(across(x), up(y), "+", color=look["color"])
    _draw_others(ax, across, up, ellipses)
    _draw_lone(ax, table, lone, pair[0], (across, up))
    if table.reference and prediction is not None:
        x, y = (next(p.value for p in table.reference.parts if p.parameter == name) for name in pair)
        ax.fill(across(prediction[0]), up(prediction[1]), facecolor=GREY, alpha=0.5, edgecolor=INK, lw=0.8)
        ax.plot(across(x), up(y), "D", color=INK, ms=3, label="  " + style.label(table.reference.name, 24))
    title = f"Joint {' and '.join(map(notation.level_text, levels))} regions"
    others = f"; the others at {notation.level_text(levels[0])}" * (bool(ellipses) or prediction is not None)
    ax.set_title(title + others)
    for scale, side, parameter in zip((across, up), "xy", pair, strict=True):
        scale.fit(ax, side, *style.axis_words(analysis, parameter))
    style.legend(part, ax)


def contour(analysis: Analysis, rounding: str) -> Panel | None:
    drawable = any(shapes.contour for shapes in analysis.shapes.values())
    return (
        Panel(partial(_draw, analysis), *((5.4, 5.2) if analysis.ellipses else (4.6, 4.2)))
        if drawable
        else None
    )
