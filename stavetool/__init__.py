"""Combine measurements, above all those that disagree.

Names load on first use, so that the command can set up NumPy's threads before importing it.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from stavetool.version import __version__

if TYPE_CHECKING:
    from stavetool.api import analyse, combine, with_model
    from stavetool.combiners import Combiner
    from stavetool.errors import FitError, InputError, StaveError
    from stavetool.options import Options
    from stavetool.read import load, load_all
    from stavetool.results import Analysis, Estimate, GoodnessOfFit, Result
    from stavetool.table import Constraint, Parameter, Prior, Table

__all__ = [
    "Analysis",
    "Combiner",
    "Constraint",
    "Estimate",
    "FitError",
    "GoodnessOfFit",
    "InputError",
    "Options",
    "Parameter",
    "Prior",
    "Result",
    "StaveError",
    "Table",
    "__version__",
    "analyse",
    "combine",
    "load",
    "load_all",
    "with_model",
]


def __dir__() -> list[str]:
    return list(__all__)


def __getattr__(name: str) -> Any:
    if name in __all__:
        for home in ("errors", "table", "options", "results", "api", "combiners", "read"):
            if name in vars(module := import_module(f"{__name__}.{home}")):
                return globals().setdefault(name, getattr(module, name))
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
