"""A Python function as the model: its arguments, and loading one from a file."""

import inspect
import sys
import traceback
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import lru_cache, partial
from numbers import Real
from pathlib import Path
from types import ModuleType
from typing import Any

from stavetool.errors import Diagnostic, InputError, Place
from stavetool.table import suggestion

Function = Callable[..., Any]
Model = str | Function


@dataclass(frozen=True)
class Signature:
    name: str
    arguments: dict[str, float | None]  # with the numeric defaults

    def __str__(self) -> str:
        return f"{self.name}({', '.join(self.arguments)})"

    def check(self, predictors: Collection[str]) -> None:
        if not self.arguments.keys() & predictors:
            have = " or ".join(predictors) or "x"
            raise InputError(f"no argument of {self} is a predictor; call the position {have}")


def signature_of(function: Function) -> Signature:
    """An argument that `partial` has set, or whose default is no number, is a setting and is left alone."""
    inner = function.func if isinstance(function, partial) else function
    name = getattr(inner, "__name__", "")
    name = name if name.isidentifier() else "f"
    try:
        given = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        raise InputError(f"{name} does not name its arguments; wrap it, as in def f(x, a, b)") from None
    settings = function.keywords if isinstance(function, partial) else {}
    arguments: dict[str, float | None] = {}
    for argument in given:
        if argument.kind in (argument.VAR_POSITIONAL, argument.POSITIONAL_ONLY):
            raise InputError(f"{name} must take {argument.name} by name; write it as def {name}(x, a, b)")
        if argument.kind == argument.VAR_KEYWORD or argument.name in settings:
            continue
        if argument.default is argument.empty:
            arguments[argument.name] = None
        elif isinstance(argument.default, Real) and not isinstance(argument.default, bool):
            arguments[argument.name] = float(argument.default)
    return Signature(name, arguments)


class FileFunction:
    """`FILE.py:NAME`. It travels to other processes as the file's text, and is run once in each."""

    def __init__(self, typed: str) -> None:
        path, _, self.__name__ = typed.rpartition(":")
        if not path or not self.__name__.isidentifier():
            raise InputError(f"--function: {typed!r} is not a file and a name; write, say, model.py:line")
        try:
            self.source = Path(path).read_bytes()
        except OSError as error:
            message = f"cannot be read: {error.strerror}; check the path"
            raise InputError(Diagnostic(message, Place(path))) from None
        self.path, self.folder = path, str(Path(path).absolute().parent)
        signature_of(self.__wrapped__)

    @property
    def __wrapped__(self) -> Function:  # which `inspect.signature` follows
        return _loaded(self.path, self.folder, self.source, self.__name__)

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        return self.__wrapped__(*arguments, **named)


@lru_cache(maxsize=8)
def _loaded(path: str, folder: str, source: bytes, name: str) -> Function:
    module = ModuleType(f"stave_function_{Path(path).stem}")
    module.__file__ = str(Path(folder, Path(path).name))
    sys.modules[module.__name__] = module  # dataclasses look their module up
    if folder not in sys.path:
        sys.path.append(folder)  # for the modules beside it
    try:
        exec(compile(source, path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path
        ]
        line, cause = lines[-1] if lines else 0, str(error)
        if isinstance(error, SyntaxError) and not lines:
            line, cause = error.lineno, error.msg
        message = f"loading this file raised {type(error).__name__}: {' '.join(cause.split())}"
        raise InputError(Diagnostic(message, Place(path, line or 0, 1))) from None
    functions: dict[str, Function] = {key: item for key, item in vars(module).items() if callable(item)}
    if name not in functions:
        own = [key for key, item in functions.items() if getattr(item, "__module__", "") == module.__name__]
        mend = suggestion(name, own) or (f"; it has {', '.join(own[:10])}" if own else "; define it there")
        raise InputError(Diagnostic(f"there is no function {name!r} in this file{mend}", Place(path)))
    return functions[name]
