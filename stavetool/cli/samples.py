"""The file that --samples writes."""

import io

import numpy as np

from stavetool.errors import InputError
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
        from stavetool.report.records import _csv

        rows = (
            f"{chain},{step},{','.join(map(repr, draw))}\n"
            for chain, steps in enumerate(draws.tolist())
            for step, draw in enumerate(steps)
        )
        return (_csv([], ["chain", "step", *names]) + "".join(rows)).encode()
    return stream.getvalue()
