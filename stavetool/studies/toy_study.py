"""How each method behaves on pseudo-experiments: coverage, bias, width and false alarms."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from stavetool.calibration.toys import chunk_generator
from stavetool.combiners import Workspace, run
from stavetool.errors import InputError, StaveError
from stavetool.likelihood.objective import Likelihood
from stavetool.options import Options
from stavetool.results import Column, Listing, Result
from stavetool.studies.batches import Batch, Outcomes, batched_methods
from stavetool.studies.executor import ordered_map
from stavetool.studies.pseudo_data import PseudoData
from stavetool.study import Study
from stavetool.table import Floats, Table

TRUTHS = ("quoted", "uncertain", "shifted")
EXPERIMENTS = 1000
# Each experiment's own toys. Their noise averages out over the experiments, so few are enough.
INNER_TOYS = 400
ALARM = 0.05
BINS = 20
# Experiments are drawn in blocks, so that a seed gives the same ones to any choice of methods.
BLOCK, BLOCK_WORK = 250, 2e6  # the most of them, and their parameters times `Likelihood.cost`
CHUNK = 10  # of a block, for one worker at a time, if some method takes them one by one
ROUNDING = 1e-9  # in errors: an interval that ends on a bound covers a truth that lies there

Tally = Counter[tuple[Any, ...]]


class _Record:
    """What one method made of each experiment of a chunk. One that failed has no values."""

    def __init__(self, data: PseudoData, count: int) -> None:
        self.names, self.truth = tuple(data.truth), np.array(list(data.truth.values()))
        self.slack, self.units = ROUNDING * data.errors, _units(data)
        self.values, self.widths, self.covered = np.full((3, count, len(self.names)), np.nan)
        self.p_values, self.split = np.full(count, np.nan), np.zeros(count, dtype=bool)
        self.entered = np.zeros(count, dtype=bool)

    def enter_batch(self, found: Outcomes) -> None:
        self.entered = chosen = found.settled
        low, high = np.moveaxis(found.ends[chosen], 2, 0)
        self.values[chosen], self.widths[chosen] = found.values[chosen], high - low
        self.covered[chosen] = (low - self.slack <= self.truth) & (self.truth <= high + self.slack)
        self.p_values[chosen] = found.p_values[chosen]

    def enter(self, experiment: int, result: Result) -> None:
        for index, name in enumerate(self.names):
            estimate, at = result.parameters[name], (experiment, index)
            truth, slack = self.truth[index], self.slack[index]
            self.values[at] = estimate.value
            self.widths[at] = sum(high - low for low, high in estimate.intervals)
            self.covered[at] = any(low - slack <= truth <= high + slack for low, high in estimate.intervals)
        self.p_values[experiment] = np.nan if result.gof.p_value is None else result.gof.p_value
        self.split[experiment] = bool(result.components)

    def figures(self) -> Iterator[tuple[tuple[Any, ...], Any]]:
        done, tested = ~np.isnan(self.covered).any(1), ~np.isnan(self.p_values)
        yield ("failed",), int((~done).sum())
        yield ("tested",), int(tested.sum())
        yield ("alarms",), int(((self.p_values < ALARM) | self.split)[tested].sum())
        for bin, count in Counter(np.minimum(self.p_values[tested] * BINS, BINS - 1).astype(int)).items():
            yield ("bin", int(bin)), count
        for index, name in enumerate(self.names):
            yield (name, "covered"), int(self.covered[done, index].sum())
            for key, figures in (("bias", self.values - self.truth), ("width", self.widths)):
                scaled = figures[done, index] / self.units[index]
                yield (name, key, 1), float(scaled.sum())
                yield (name, key, 2), float((np.minimum(np.abs(scaled), 1e150) ** 2).sum())


def _units(data: PseudoData) -> Floats:
    """Sums are kept in units of each error, so that their squares cannot overflow."""
    return np.where(data.errors > 0, data.errors, 1.0)


@dataclass(frozen=True)
class _Experiments:
    data: PseudoData
    methods: tuple[str, ...]
    options: Options
    count: int
    batched: set[str]

    @property
    def block(self) -> int:
        work = self.data.model.count * Likelihood(self.data.model, self.data.uncertain).cost
        return int(np.clip(BLOCK_WORK / work, CHUNK, BLOCK))

    def chunks(self) -> list[tuple[int, slice]]:
        """Each one's block, and its place in that."""
        block = self.block
        size = block if self.batched.issuperset(self.methods) else CHUNK
        return [
            (number, slice(start, min(start + size, self.count - first)))
            for number, first in enumerate(range(0, self.count, block))
            for start in range(0, min(block, self.count - first), size)
        ]

    def __call__(self, chunk: tuple[int, slice]) -> Tally:
        data = self.data
        sample = data.sample(chunk_generator(self.options.seed, chunk[0]), self.block)[chunk[1]]
        batch = Batch(data, sample, self.options)
        records = {method: _Record(data, len(sample)) for method in self.methods}
        for method in self.batched.intersection(self.methods):
            with suppress(LinAlgError):  # one by one, only the experiment that causes it fails
                records[method].enter_batch(batch.outcomes(method))
        left = ~np.array([record.entered for record in records.values()])
        for experiment in np.flatnonzero(left.any(0)).tolist():
            options = replace(self.options, seed=int(sample.seeds[experiment]))
            work = Workspace(data.table_of(sample, experiment), options)
            for method in compress(records, left[:, experiment]):
                with suppress(StaveError):
                    records[method].enter(experiment, run(work, method))
        return Counter({(m, *key): figure for m in records for key, figure in records[m].figures()})


def _share(hits: int, count: int) -> tuple[float | None, float | None]:
    """A fraction and its error, which stays above 0 at 0% and 100%."""
    shrunk = (hits + 0.5) / (count + 1)
    return (hits / count, math.sqrt(shrunk * (1 - shrunk) / count)) if count else (None, None)


def _listings(tally: Tally, experiments: _Experiments) -> tuple[Listing, Listing]:
    rows, histogram = [], []
    for method in experiments.methods:
        count, tested = experiments.count - tally[method, "failed"], tally[method, "tested"]
        for name, unit in zip(experiments.data.truth, _units(experiments.data).tolist(), strict=True):
            cells = list(_share(tally[method, name, "covered"], count))
            for key in ("bias", "width"):
                mean, square = (tally[method, name, key, power] / max(count, 1) for power in (1, 2))
                variance = square - mean * mean  # a constant width leaves only rounding here
                error = math.sqrt(variance / max(count - 1, 1)) if variance > 1e-10 * square else 0.0
                cells += (
                    [mean * unit, error * unit if math.isfinite(mean) else None] if count else [None, None]
                )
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
    inner = replace(quiet, toys=inner_toys, brief=True, r=None, exclude=())
    experiments = _Experiments(data, tuple(methods), inner, count, batched_methods(data, inner))
    tally: Tally = Counter()
    chunks = experiments.chunks()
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
