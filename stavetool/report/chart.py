"""Inputs and results on one axis, drawn in characters."""

import numpy as np
from rich.cells import cell_len

from stavetool import notation
from stavetool.report.document import Chart
from stavetool.report.layout import GAP, pad
from stavetool.results import Estimate

MOST_INPUTS = 24
WIDEST = 100
_LEVELS = " ▁▂▃▄▅▆▇█"


class _Ruler:
    def __init__(self, low: float, high: float, width: int) -> None:
        self.low, self.high, self.width = low, high, width

    def cell(self, x: float) -> int:
        """-1 or `width` for a point beyond the ends."""
        return int(np.clip(np.floor((x - self.low) / (self.high - self.low) * self.width), -1, self.width))

    def bar(self, estimate: Estimate, strokes: str) -> str:
        """`strokes` are the left end, the line, the right end and the marker."""
        left, line, right, marker = tuple(strokes)
        cells: dict[int, str] = {}
        for low, high in estimate.intervals:
            first, last = self.cell(low), self.cell(high)
            cells |= dict.fromkeys(range(first, last + 1), line)
            if first < last:
                cells |= {first: left, last: right}
        cells[self.cell(estimate.value)] = marker
        for beyond, edge, arrow in ((-1, 0, "<"), (self.width, self.width - 1, ">")):
            if beyond in cells and cells.get(edge) != marker:
                cells[edge] = arrow
        return "".join(cells.get(index, " ") for index in range(self.width))

    def histogram(self, values: list[float]) -> str:
        places = (np.array(values) - self.low) / (self.high - self.low)
        counts, _ = np.histogram(places, self.width, (0, 1))
        return "".join(_LEVELS[level] for level in np.ceil(8 * counts / max(counts.max(), 1)).astype(int))

    def axis(self, power: int) -> tuple[str, str]:
        """The line and its labels, with as many ticks as have room."""
        for most in range(7, 0, -1):
            ticks = notation.ticks(self.low, self.high, most)
            line, labels = ["─"] * self.width, ""
            for tick, text in zip(ticks, notation.aligned_texts(ticks, power), strict=True):
                cell = min(self.cell(tick), self.width - 1)
                start = max(0, min(cell - len(text) // 2, self.width - len(text)))
                if labels and start < len(labels) + GAP:
                    break
                line[cell], labels = "┬", labels.ljust(start) + text
            else:
                break
        return "".join(line), labels


def _clipped(label: str, width: int) -> str:
    label, most = notation.printable(label), width
    while cell_len(notation.shorten(label, most)) > width:
        most -= 1
    return notation.shorten(label, most)


def chart_lines(chart: Chart, width: int) -> list[tuple[str, str]]:
    """Each line with its tone."""
    lineup, width = chart.lineup, min(width, WIDEST)
    crowd = notation.counted(len(chart.labels), "input") if len(chart.labels) > MOST_INPUTS else ""
    rows = [
        (label, lineup.input(index), *(("├─┤○", "faint") if chart.excluded[index] else ("├─┤●", "")))
        for index, label in enumerate(() if crowd else chart.labels)
    ]
    if lineup.reference:
        rows.append((*lineup.reference, "├─┤◇", ""))
    for name, estimate in lineup.results.items():
        rows.append((chart.methods.get(name, name), estimate, "╞═╡■", "result"))
        rows += [
            (f"  comp. {k + 1}", part, "├─┤□", "result") for k, part in enumerate(lineup.components[name])
        ]
    margin = min(max(cell_len(label) for label in (crowd, *(row[0] for row in rows))), width // 4)
    ruler = _Ruler(*lineup.window(), width - margin - GAP)
    drawn = [(crowd, ruler.histogram(lineup.values.tolist()), "")] if crowd else []
    drawn += [(label, ruler.bar(estimate, strokes), tone) for label, estimate, strokes, tone in rows]
    drawn += [("", line, "faint") for line in ruler.axis(lineup.power())]
    return [((pad(_clipped(label, margin), margin + GAP) + bar).rstrip(), tone) for label, bar, tone in drawn]
