"""The file that --samples writes."""

import csv
import io

import numpy as np

from stavetool.errors import InputError
from stavetool.notation import printable
from stavetool.results import Analysis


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
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        # The apostrophe keeps a spreadsheet from running a quantity's name as a formula.
        writer.writerow(["chain", "step", *("'" * (name[0] in "=+-@") + printable(name) for name in names)])
        for chain, steps in enumerate(draws):
            writer.writerows((chain, step, *draw) for step, draw in enumerate(steps.tolist()))
        return text.getvalue().encode()
    return stream.getvalue()
