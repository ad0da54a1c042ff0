"""Where the error comes from: each source's impact, and the correlations between the inputs."""

from functools import partial

import numpy as np
from matplotlib.figure import SubFigure

from stavetool import notation
from stavetool.plot import style
from stavetool.plot.labels import leading
from stavetool.plot.style import INK, Panel, Scale
from stavetool.results import Analysis
from stavetool.table import Floats

MOST_SOURCES = 30
MOST_PARAMETERS = 9
MOST_NAMED = 50
MOST_NUMBERED = 16

Impacts = dict[str, list[tuple[float, str]]]  # parameter → (error, source), the largest first


def _draw_impacts(analysis: Analysis, shares: Impacts, rounding: str, part: SubFigure) -> None:
    axes = style.axes_grid(part, len(shares), 3)
    for ax, (parameter, sources) in zip(axes, shares.items(), strict=True):
        errors, names = zip(*sources[:MOST_SOURCES], strict=True)
        scale = Scale.between(min(0, 1.4 * min(errors)), 1.4 * max(errors) if max(errors) > 0 else 1)
        bars = ax.barh(range(len(errors)), scale(errors), height=0.65, color=style.colour(0))
        ax.bar_label(
            bars, [style.number(notation.size_text(e, rounding)) for e in errors], padding=3, fontsize=8
        )
        ax.set_yticks(range(len(names)), [style.label(name, 26) for name in names])
        ax.tick_params(axis="y", length=0)
        ax.set_ylim(len(errors) - 0.3, -0.7)
        name, unit = style.axis_words(analysis, parameter)
        scale.fit(ax, "x", f"error on {name}", unit)
    count = max(map(len, shares.values()))
    axes[0].set_title("Error by source" + f" (largest {MOST_SOURCES} of {count:,})" * (count > MOST_SOURCES))


def impacts(analysis: Analysis, rounding: str) -> Panel | None:
    shares: Impacts = {}
    for row in analysis.listing("impacts"):
        shares.setdefault(row["parameter"], []).append((row["error"] or 0.0, row["source"]))
    shares = {
        name: sorted(shares[name], key=lambda share: -abs(share[0]))
        for name in leading(analysis, MOST_PARAMETERS)
        if name in shares
    }
    if not shares:
        return None
    rows, columns = style.grid_shape(len(shares), 3)
    height = 0.8 + 0.22 * min(max(map(len, shares.values())), MOST_SOURCES)
    return Panel(
        partial(_draw_impacts, analysis, shares, rounding), max(6.2, 4.2 * columns), rows * height + 0.3
    )


def _draw_matrix(matrix: Floats, names: tuple[str, ...], part: SubFigure) -> None:
    ax, count = part.add_subplot(), len(matrix)
    edges = (0.5, count + 0.5, count + 0.5, 0.5)
    image = ax.imshow(
        matrix,
        cmap="RdBu_r",
        vmin=-1,
        vmax=1,
        extent=edges,
        interpolation="nearest" if count < 500 else "auto",
    )
    part.colorbar(image, cax=ax.inset_axes((1.03, 0, 0.035, 1)), label="correlation")
    ax.set_title("Correlations between the inputs")
    ax.tick_params(length=0)
    if count > MOST_NAMED:
        ax.set(xlabel="measurement", ylabel="measurement")
        return
    labels, size = [style.label(name, 22) for name in names], 9 if count <= MOST_NUMBERED else 7
    ax.set_xticks(range(1, count + 1), labels, rotation=90, fontsize=size)
    ax.set_yticks(range(1, count + 1), labels, fontsize=size)
    for (row, column), rho in np.ndenumerate(matrix) if count <= MOST_NUMBERED else ():
        text, colour = style.number(notation.fixed(rho, -2)), "white" if abs(rho) > 0.6 else INK
        ax.text(column + 1, row + 1, text, ha="center", va="center", color=colour, fontsize=7)


def correlation(analysis: Analysis, rounding: str) -> Panel | None:
    matrix = analysis.input_correlation
    if matrix is None:
        return None
    names = analysis.table.included.labels
    side = float(np.clip(0.36 * len(names), 2.8, 6.2))
    side += 0.07 * min(max(map(len, names)), 22) if len(names) <= MOST_NAMED else 0.3
    return Panel(partial(_draw_matrix, matrix, names), side + 1.2, side + 0.6)
