"""The files of parameter sets that --samples, --replicas and --eigenvectors write."""

import csv
import io
from collections.abc import Iterable

import numpy as np

from stavetool.cli.diagnostics import show
from stavetool.errors import Diagnostic, InputError
from stavetool.notation import printable
from stavetool.results import Analysis
from stavetool.table import Floats


def _sheet(names: Iterable[str], rows: Iterable[Iterable[float]]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    # The apostrophe keeps a spreadsheet from running a quantity's name as a formula.
    writer.writerow(["'" * (name[0] in "=+-@") + printable(name) for name in names])
    writer.writerows(rows)
    return text.getvalue().encode()


def _warn_of_gaps(analysis: Analysis, names: Iterable[str], sets: Floats, noun: str) -> None:
    gaps = np.isnan(sets).sum(0).tolist()
    if where := [f"{name} in {count:,}" for name, count in zip(names, gaps, strict=True) if count]:
        message = f"nan stands where a formula has no value: {', '.join(where)} of the {len(sets):,} {noun}"
        mend = "bounds on the parameters would keep them where it has one"
        show([Diagnostic(f"{message}; {mend}", analysis.table.place, "warning")])


def replicas_file(analysis: Analysis, count: int | None) -> bytes:
    from stavetool.studies.replicas import DEFAULT_COUNT, replicas

    (result,) = analysis.results.values()
    sets = replicas(result, count or DEFAULT_COUNT, analysis.table.included)
    _warn_of_gaps(analysis, result.parameters, sets, "replicas")
    return _sheet(result.parameters, sets.tolist())


def eigenvectors_file(analysis: Analysis) -> bytes:
    from stavetool.studies.replicas import eigenvectors

    (result,) = analysis.results.values()
    sets = eigenvectors(result)
    _warn_of_gaps(analysis, result.parameters, sets, "eigenvector sets")
    return _sheet(result.parameters, sets.tolist())


def samples_file(analysis: Analysis, path: str) -> bytes | None:
    """The chains in the format that `path` asks for, or None if the sampler failed."""
    result = next((result for result in analysis.results.values() if result.samples is not None), None)
    if result is None or result.samples is None:
        if analysis.failures:
            return None
        raise InputError("--samples: none of these methods draws samples; add -m bayes")
    names, draws, stream = list(result.parameters), result.samples, io.BytesIO()
    if path.lower().endswith(".npy"):
        np.save(stream, draws)
    elif path.lower().endswith(".npz"):
        np.savez(stream, samples=draws, parameters=np.array(names))
    else:
        rows = (
            (chain, step, *draw)
            for chain, steps in enumerate(draws)
            for step, draw in enumerate(steps.tolist())
        )
        return _sheet(["chain", "step", *names], rows)
    return stream.getvalue()
