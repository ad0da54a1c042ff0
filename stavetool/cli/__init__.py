"""The `stave` command. Nothing heavy is imported until a command that needs it is chosen."""

import gc
import io
import os
import sys

_THREAD_SETTINGS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


def main() -> None:
    # Starting BLAS threads takes longer than most combinations do. This must come before NumPy loads.
    if not any(name in os.environ for name in _THREAD_SETTINGS):
        os.environ.update(dict.fromkeys(_THREAD_SETTINGS, "1"))
    # Imports and readers make many objects and few cycles, so frequent collections find nothing.
    gc.set_threshold(200_000, 20, 100)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=stream.encoding if stream.isatty() else "utf-8", errors="replace")
    try:
        from stavetool.cli.group import stave

        stave(prog_name="stave")
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        gc.freeze()  # spares the interpreter a last collection on its way out
