"""How each method behaves on pseudo-experiments: coverage, bias, width and false alarms."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stavetool.calibration.toys import chunk_generator
from stavetool.combiners import find
from stavetool.errors import InputError, StaveError
from stavetool.options import Options
from stavetool.results import Column, Listing, Result
from stavetool.studies.executor import ordered_map
from stavetool.studies.pseudo_data import PseudoData
from stavetool.study import Study
from stavetool.table import Table

TRUTHS = ("quoted", "uncertain", "shifted")
EXPERIMENTS = 1000
# Each experiment's own toys. Their noise averages out over the experiments, so few are enough.
INNER_TOYS = 400
ALARM = 0.05
CHUNK, BINS = 10, 20

Tally = Counter[tuple[Any, ...]]


@dataclass(frozen=True)
class _Experiments:
    data: PseudoData
    methods: tuple[str, ...]
    options: Options
    count: int

    def __call__(self, chunk: int) -> Tally:
        rng = chunk_generator(self.options.seed, chunk)
        tally: Tally = Counter()
        for _ in range(min(CHUNK, self.count - chunk * CHUNK)):
            table, options = self.data.draw(rng), replace(self.options, seed=int(rng.integers(2**62)))
            for method in self.methods:
                try:
                    figures = dict(self._figures(find(method).combine(table, options)))
                except StaveError:
                    figures = {("failed",): 1}
                tally.update({(method, *key): figure for key, figure in figures.items()})
        return tally

    def _figures(self, result: Result) -> Iterator[tuple[tuple[Any, ...], Any]]:
        if (p := result.gof.p_value) is not None:
            yield ("tested",), 1
            yield ("alarms",), int(p < ALARM or bool(result.components))
            yield ("bin", min(int(p * BINS), BINS - 1)), 1
        for name, truth in self.data.truth.items():
            estimate = result.parameters[name]
            yield (name, "covered"), int(any(low <= truth <= high for low, high in estimate.intervals))
            width = sum(high - low for low, high in estimate.intervals)
            for key, figure in (("bias", estimate.value - truth), ("width", width)):
                # In units of the error, so that the squares cannot overflow.
                yield (name, key, 1), figure / self.data.errors[name]
                yield (name, key, 2), min(abs(figure / self.data.errors[name]), 1e150) ** 2


def _share(hits: int, count: int) -> tuple[float | None, float | None]:
    """A fraction and its error, which stays above 0 at 0% and 100%."""
    shrunk = (hits + 0.5) / (count + 1)
    return (hits / count, math.sqrt(shrunk * (1 - shrunk) / count)) if count else (None, None)


def _listings(tally: Tally, experiments: _Experiments) -> tuple[Listing, Listing]:
    rows, histogram = [], []
    for method in experiments.methods:
        count, tested = experiments.count - tally[method, "failed"], tally[method, "tested"]
        for name, unit in experiments.data.errors.items():
            cells = list(_share(tally[method, name, "covered"], count))
            for key in ("bias", "width"):
                mean, square = (tally[method, name, key, power] / max(count, 1) for power in (1, 2))
                variance = square - mean * mean  # a constant width leaves only rounding here
                error = math.sqrt(variance / max(count - 1, 1)) if variance > 1e-10 * square else 0.0
                cells += [mean * unit, error * unit] if count else [None, None]
            rows.append(
                (method, name, *cells, *_share(tally[method, "alarms"], tested), tally[method, "failed"])
            )
        histogram += [
            (method, i / BINS, (i + 1) / BINS, tally[method, "bin", i] / tested)
            for i in range(BINS)
            if tested
        ]
    method_column = Column("method", "method", "text")
    measured = (
        Column("coverage", "coverage", "fraction"),
        Column("bias", "bias", "size"),
        Column("width", "mean width", "size"),
        Column("false_alarms", "alarms", "fraction"),
    )
    columns = [
        c for column in measured for c in (column, replace(column, key=f"{column.key}_error", title="±"))
    ]
    every = (
        method_column,
        Column("parameter", "parameter", "text"),
        *columns,
        Column("failed", "failed", "count"),
    )
    bins = (
        method_column,
        Column("low", "from", "number"),
        Column("high", "to", "number"),
        Column("share", "share", "fraction"),
    )
    return (
        Listing("toys", "Methods on pseudo-experiments", every, tuple(rows)),
        Listing("p_values", "Distribution of the p-values", bins, tuple(histogram), detail=True),
    )


def toy_study(
    table: Table,
    methods: Sequence[str],
    options: Options,
    *,
    truth: str | None = None,
    shift: float | None = None,
    shifted: str | None = None,
    inner_toys: int = INNER_TOYS,
    jobs: int | None = 1,
    scheduler: str | None = None,
) -> Study:
    """Run `options.toys` pseudo-experiments. `shift` sigmas move `shifted`, or the most precise input."""
    table = options.apply(table).included
    has_r = any(source.r.any() for source in table.sources) or any(
        p.constraint and p.constraint.r for p in table.parameters
    )
    truth = truth or ("shifted" if shift is not None or shifted else "uncertain" if has_r else "quoted")
    if truth == "uncertain" and not has_r:
        raise table.refusal("no error has an r above 0, so none is uncertain; give r in the file, or --r")
    if truth == "shifted" and shift is None:
        raise InputError("a shifted truth and --shift go together; write, say, --shift 4")
    if truth != "shifted" and shift is not None:
        raise InputError(f"--shift makes the truth a shifted one; leave out --truth {truth}")
    subject = {"quoted": "the errors as quoted", "uncertain": "the errors uncertain by r"}.get(truth)
    shifts = np.zeros(len(table))
    if shift is not None:
        rows = table.rows_named(shifted) if shifted else np.argmin(np.hypot(*table.errors()), keepdims=True)
        shifts[rows], subject = shift, f"{shifted or table.labels[rows[0]]} shifted by {shift:g} sigma"
    data, count = (
        PseudoData(table, options.asymmetric, truth == "uncertain", shifts),
        options.toys or EXPERIMENTS,
    )
    quiet = replace(options, progress=Options().progress)
    experiments = _Experiments(data, tuple(methods), replace(quiet, toys=inner_toys), count)
    tally: Tally = Counter()
    chunks = range(math.ceil(count / CHUNK))
    for done, part in enumerate(ordered_map(experiments, chunks, jobs=jobs, scheduler=scheduler), 1):
        tally.update(part)
        options.progress("pseudo-experiments", done / len(chunks))
    alarms = "are detections of the shift" if shift else "are false, and 5% of them is right"
    notes = (
        f"A method can be trusted on such data if its coverage is near {options.cl:.1%} "
        "and its bias is small against its width.",
        f"An alarm is p < {ALARM}, or a split into components. Here alarms {alarms}.",
        "The truth is the chi2 fit to the file. Widths are full widths, summed over an interval's pieces.",
    )
    return Study(
        table.title,
        table.place.path if table.place else "",
        quiet,
        _listings(tally, experiments),
        notes,
        subject=f"{count:,} pseudo-experiments with {subject}",
        unit=table.unit,
        digest=table.digest,
        settings={"experiments": count, "truth": truth, "shift": shift, "true_values": data.truth},
    )
