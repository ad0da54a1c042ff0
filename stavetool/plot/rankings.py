"""What stands out in a large fit: its nuisance parameters, its constrained parameters and its data sets."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure

from stavetool import notation
from stavetool.plot import style
from stavetool.plot.labels import against_constraints, is_crowded, leading, method_name, standing_out
from stavetool.plot.style import GREY, INK, PALE, Panel, Scale
from stavetool.results import Analysis, Estimate

MOST_RANKED = 20  # as in the LHC's ranking plots
MOST_SETS = 30
ROW_INCHES = 0.24
LEAST_REACH = 2.3  # sigmas, so that the two-sigma band always shows
IMPACT_FILL, IMPACT_EDGE = "#b5d7ee", "#6aa9d2"

Pulls = dict[str, dict[str, Estimate]]  # method → name → its value and error, where 0 ± 1 was quoted


def _draw_pulls(ax: Axes, analysis: Analysis, names: list[str], pulls: Pulls) -> None:
    """A row for each name. Methods that agree share their marks."""
    groups: dict[tuple[float, ...], list[str]] = {}
    for method, own in pulls.items():
        figures = (round(x, 2) for name in names if name in own for x in (own[name].value, own[name].error))
        groups.setdefault(tuple(figures), []).append(method)
    reach = LEAST_REACH
    for position, methods in enumerate(groups.values()):
        own, index = pulls[methods[0]], list(analysis.results).index(methods[0])
        rows = [(row, own[name]) for row, name in enumerate(names) if name in own]
        heights, values, minus, plus = (
            np.array([(r, e.value, e.minus, e.plus) for r, e in rows]).reshape(-1, 4).T
        )
        heights += 0.6 * ((position + 0.5) / len(groups) - 0.5)
        colour = style.colour(index) if position else INK
        label = style.label(", ".join(method_name(analysis.table, method) for method in methods), 40)
        minus, plus = np.minimum([minus, plus], 1e3)
        ax.hlines(heights, values - minus, values + plus, colors=colour, linewidth=1.2)
        ax.plot(values, heights, style.marker(position), color=colour, ms=4, label=label)
        reach = max(reach, 1.08 * np.max(np.abs(values) + np.minimum(np.maximum(minus, plus), 2), initial=0))
    for edge in (-1, 0, 1):
        ax.axvline(edge, color=GREY, linewidth=0.7, linestyle="--" if edge else "-", zorder=1)
    ax.set_yticks(range(len(names)), [style.label(name, 26) for name in names])
    ax.tick_params(axis="y", length=0)
    ax.set(xlim=(-reach, reach), ylim=(len(names) - 0.4, -0.6))


def _draw_ranking(analysis: Analysis, parameter: str, part: SubFigure) -> None:
    results = {method: result.nuisances for method, result in analysis.results.items() if result.nuisances}
    method, first = next(iter(results.items()))
    by_pull = is_crowded(analysis.table)  # no one parameter's impacts matter most
    sizes = {name: abs(n.pull if by_pull else n.impacts.get(parameter, 0)) for name, n in first.items()}
    names = sorted(sizes, key=lambda name: -sizes[name])[:MOST_RANKED]
    ax = part.add_subplot()
    pulls = {
        method: {name: Estimate(n.pull, n.constraint, n.constraint) for name, n in own.items()}
        for method, own in results.items()
    }
    _draw_pulls(ax, analysis, names, pulls)
    ax.set_xlabel("pull ± constraint")
    bars = ax.twiny()
    ax.set_zorder(bars.get_zorder() + 1)
    ax.patch.set_visible(False)
    ax.tick_params(top=False)
    impacts = np.array([first[name].impacts.get(parameter, 0.0) for name in names])
    reach = 1.15 * float(np.abs(impacts).max()) or 1.0
    scale = Scale.between(-reach, reach)
    for sign, word, fill in ((1, "up", IMPACT_FILL), (-1, "down", "white")):
        label, widths = f"impact, source {word}", scale(sign * impacts)
        bars.barh(range(len(names)), widths, 0.75, color=fill, edgecolor=IMPACT_EDGE, lw=0.7, label=label)
    name, unit = style.axis_words(analysis, parameter)
    scale.fit(bars, "x", f"impact on {name}", unit, f" ({style.label(method_name(analysis.table, method))})")
    stretching = ((m, own) for m, own in results.items() if any(n.stretch for n in own.values()))
    if found := next(stretching, None):
        stretches = [found[1][name].stretch if name in found[1] else None for name in names]
        right = ax.secondary_yaxis("right")
        right.set_yticks(range(len(names)), [f"×{notation.fixed(s, -2)}" if s else "" for s in stretches])
        right.tick_params(length=0)
        right.set_ylabel(f"stretch ({style.label(method_name(analysis.table, found[0]))})")
    cut = f" ({len(names)} of {len(first):,})" * (len(names) < len(first))
    bars.set_title(f"Nuisance parameters by {'pull' if by_pull else 'impact'}{cut}")
    style.legend(part, ax, bars)


def ranking(analysis: Analysis, rounding: str) -> Panel | None:
    count = next((len(result.nuisances) for result in analysis.results.values() if result.nuisances), 0)
    if not count:
        return None
    height = 2.0 + ROW_INCHES * min(count, MOST_RANKED)
    return Panel(partial(_draw_ranking, analysis, leading(analysis, 1)[0]), 5.8, height)


def _draw_parameters(analysis: Analysis, names: list[str], part: SubFigure) -> None:
    ax, table = part.add_subplot(), analysis.table
    pulls = {m: against_constraints(table, r, analysis.options.sigmas) for m, r in analysis.results.items()}
    _draw_pulls(ax, analysis, names, pulls)
    ax.set_xlabel("shift ± error, in units of the constraint's error")
    total = sum(parameter.constraint is not None for parameter in table.free_parameters)
    cut = f"Best measured and most shifted of {total:,} parameters"
    ax.set_title(cut if total > len(names) else "Constrained parameters")
    style.legend(part, ax)


def parameters(analysis: Analysis, rounding: str) -> Panel | None:
    names = list(
        dict.fromkeys([*standing_out(analysis, MOST_RANKED // 2), *standing_out(analysis, MOST_RANKED)])
    )
    names = names[:MOST_RANKED]
    return (
        Panel(partial(_draw_parameters, analysis, names), 5.4, 1.4 + ROW_INCHES * len(names))
        if names
        else None
    )


def _draw_pull_cloud(ax: Axes, analysis: Analysis, sets: list[dict[str, object]]) -> None:
    groups = np.array(analysis.table.groups)
    for height, row in enumerate(sets):
        pulls = analysis.pulls[(groups == row["group"]) & ~analysis.table.excluded]
        heights = height + np.linspace(-0.36, 0.36, len(pulls) + 2)[1:-1]
        size, dense = 3.0 if len(pulls) < 30 else 1.6, len(groups) > style.RASTER_POINTS
        ax.plot(pulls, heights, "o", color=style.colour(height % 2 * 5), ms=size, mew=0, rasterized=dense)
    reach = 1.08 * np.abs(analysis.pulls[np.isfinite(analysis.pulls)]).max(initial=LEAST_REACH)
    ax.axvspan(-2, 2, color=PALE, linewidth=0, zorder=0)
    ax.axvline(0, color=GREY, linewidth=0.7, zorder=1)
    ax.set(xlim=(-reach, reach), xlabel="pull of each point, in the file's order")


def _draw_sets(analysis: Analysis, part: SubFigure) -> None:
    everything = analysis.listing("data_sets")
    sets, ax = everything[:MOST_SETS], part.add_subplot()
    _draw_pull_cloud(ax, analysis, sets)
    figures = [style.fit_figures(row["chi2"], row["points"], row["significance"]) for row in sets]
    style.tension_rows(ax, [row["group"] for row in sets], figures, [row["significance"] for row in sets])
    cut = f" ({len(sets)} of {len(everything):,})" * (len(sets) < len(everything))
    ax.set_title(f"Data sets, with χ²/points{cut}")


def data_sets(analysis: Analysis, rounding: str) -> Panel | None:
    count = min(len(analysis.listing("data_sets")), MOST_SETS)
    return Panel(partial(_draw_sets, analysis), 6.2, 1.0 + 0.36 * max(count, 3)) if count else None
