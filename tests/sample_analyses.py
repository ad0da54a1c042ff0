"""Analyses made by hand, as a plug-in's would be, so that reports are tested apart from the statistics."""

from dataclasses import replace

import numpy as np

from stavetool.options import Options
from stavetool.results import Analysis, Estimate, GoodnessOfFit, Result
from stavetool.table import Table

AWKWARD_NAMES = (
    "sigma [pb] [/x] :100:",
    "$a_b_c$ 50% & #1 ~ ^ {x} \\input{x}",
    "<script>alert(1)</script>",
    "=1+1",
    "a | b *c* `d` [e](f)",
    "\x1b[31mred\nline\u202e",
    "中文实验 Müller χ² ‰",
    "[1] -- x",
    "A name far too long for any column, " * 4,
)


def analysis_of(values=(1.0, 2.0, 3.0), error=1.0, *, names=None, groups=None, title="", unit="", **changes):
    table = Table.from_arrays(values, error=error, names=names, groups=groups, title=title, unit=unit)
    spread = float(np.max(error))
    estimate = Estimate(float(np.mean(values)), spread / 2, spread / 2)
    result = Result(
        {"mu": estimate}, GoodnessOfFit(2.0, 2, 0.37, 0.9), remark="c = 7", notes=("A plug-in's note.",)
    )
    pulls = (table.values - estimate.value) / spread
    analysis = Analysis(
        table,
        Options(),
        {"plugin": result},
        {},
        pulls,
        ("A finding.",),
        ("An assumption.",),
        (),
        ("A paper",),
    )
    return replace(analysis, **changes)


def awkward_analysis():
    names = AWKWARD_NAMES
    return analysis_of(
        range(len(names)), names=names, groups=names[::-1], title=names[2] + names[1], unit="%_$"
    )
