"""A global fit: each node's inputs against its fitted value."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import SubFigure

from stavetool import notation
from stavetool.model.nodes import nodes as node_rows
from stavetool.plot import style
from stavetool.plot.style import ALERT, GREY, INK, Panel, Scale
from stavetool.results import Analysis, Estimate

MOST_NODES = 32
FARTHEST = 8.0  # errors of a node's best input; an input beyond them is drawn as an arrow
LEAST_REACH = 3.0


def _draw(analysis: Analysis, nodes: list[dict[str, Any]], rounding: str, part: SubFigure) -> None:
    table, sigmas, ax = analysis.table, analysis.options.sigmas, part.add_subplot()
    members = {table.subjects[row]: rows for rows in node_rows(table).values() for row in rows.tolist()}
    plus, minus = table.errors()
    drawn = []
    for node in nodes:
        rows = members[node["node"]]
        # Nodes differ in size and unit, so each is measured by its own most precise input.
        unit = (plus / 2 + minus / 2)[rows[~table.excluded[rows]]].min(initial=np.inf)
        offsets = (table.values[rows] - node["fitted"].value) / unit
        drawn.append((rows, unit, offsets, sigmas * minus[rows] / unit, sigmas * plus[rows] / unit))
    needed = max(np.abs(offsets).max(initial=0) for _, _, offsets, *_ in drawn) + 1.2 * sigmas
    reach = float(np.clip(needed, LEAST_REACH, FARTHEST + sigmas))
    scale = Scale(-reach, reach)
    for height, (node, (rows, unit, offsets, below, above)) in enumerate(zip(nodes, drawn, strict=True)):
        fitted: Estimate = node["fitted"]
        left, right = scale([-fitted.minus / unit, fitted.plus / unit])
        label = "fitted value" * (not height)
        ax.barh(height, right - left, 0.86, left, color=style.colour(0), alpha=0.25, lw=0, label=label)
        colour = ALERT if (node["significance"] or 0) >= style.TENSION else INK
        heights = height + np.linspace(-0.45, 0.45, len(rows) + 2)[1:-1]
        ax.hlines(heights, scale(offsets - below), scale(offsets + above), colors=colour, linewidth=0.8)
        x, hollow = scale(offsets), table.excluded[rows]
        ax.plot(x[~hollow], heights[~hollow], "o", color=colour, ms=3.2 if len(rows) < 6 else 2.2)
        if hollow.any():
            ax.plot(x[hollow], heights[hollow], "o", color=GREY, mfc="white", ms=3.2, label="excluded")
        style.mark_beyond(ax, scale, offsets + above, offsets - below, heights, colour)
        ax.axhline(height + 0.5, color="#dddddd", linewidth=0.5)
    ax.axvline(0, color=style.colour(0), linewidth=0.8, zorder=1)
    ax.plot([], [], "o-", color=INK, ms=3, lw=0.8, label="input")
    ax.plot([], [], "o-", color=ALERT, ms=3, lw=0.8, label=f"node in tension, {style.TENSION:g}σ or more")
    figures = [
        style.number(notation.estimate_text(node["fitted"], rounding))
        + f"   {style.fit_figures(node['chi2'], node['inputs'], node['significance'])}"
        for node in nodes
    ]
    style.tension_rows(ax, [node["node"] for node in nodes], figures, [n["significance"] for n in nodes])
    ax.set(xlim=(-reach, reach), xlabel="(input − fit) / error of the node's best input")
    total, level = len(analysis.listing("nodes")), notation.level_text(analysis.options.cl)
    cut = f", the {len(nodes)} most tense of {total:,}" * (total > len(nodes))
    ax.set_title(f"Nodes at {level}, with fitted value and χ²/inputs{cut}")
    style.legend(part, ax)


def nodes(analysis: Analysis, rounding: str) -> Panel | None:
    listed = [node for node in analysis.listing("nodes") if node["fitted"]][:MOST_NODES]
    if not listed:
        return None
    row_inches = float(np.clip(0.07 * max(node["inputs"] for node in listed), 0.3, 0.42))
    return Panel(partial(_draw, analysis, listed, rounding), 8.2, 1.4 + row_inches * max(len(listed), 4))
