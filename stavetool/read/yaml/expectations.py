"""The `expect` block."""

from typing import Any

from stavetool.errors import InputError
from stavetool.options import Options
from stavetool.read import numbers
from stavetool.read.fields import Reader, standard_key
from stavetool.read.nodes import Mapping, Node, Sequence
from stavetool.read.yaml.parameters import parameter_named
from stavetool.table import Expectation

SETTINGS = ("method", "parameter", "with", "within")
OF_A_PARAMETER = ("value", "minus", "plus", "error", "pieces")
OF_THE_FIT = ("statistic", "dof", "p_value", "significance")


def read_expectations(
    reader: Reader, node: Node | None, free: tuple[str, ...], reported: tuple[str, ...]
) -> tuple[Expectation, ...]:
    """`reported` has the derived quantities too."""
    entries = [node] if isinstance(node, Mapping) else reader.items(node, "expect")
    return tuple(_expectation(reader, entry, free, reported) for entry in entries)


def _expectation(reader: Reader, node: Node, free: tuple[str, ...], reported: tuple[str, ...]) -> Expectation:
    fields = {name: value for name, (_, value) in reader.entries(node, "an expectation").items()}
    fields |= {
        name: value for name, (_, value) in reader.entries(fields.pop("details", None), "details").items()
    }
    method = reader.text(fields.get("method"))
    if not method and isinstance(node, Mapping):
        reader.error(node, "this expectation names no method; add one, as in `method: chi2`")
    parameter = reader.parsed(fields.get("parameter"), lambda text: parameter_named(text, reported))
    if "parameter" not in fields and len(free) > 1 and fields.keys() & OF_A_PARAMETER:
        reader.error(node, f"there are several parameters; say which one, as in `parameter: {free[0]}`")
    within = reader.parsed(fields.get("within"), _margin)
    figures = {}
    for name, given in fields.items():
        if name not in SETTINGS and (typed := reader.parsed(given, numbers.exact_number)) is not None:
            if within is None:
                margin = float(f"5e{int(typed.as_tuple().exponent) - 1}")
            else:
                margin = within.plus * (abs(float(typed)) if within.relative else 1)
            figures[name] = float(typed), margin
    if method and fields.keys() <= set(SETTINGS):
        reader.error(node, "this expectation pins nothing; add a figure such as value or error")
    return Expectation(method, figures, parameter, _options(reader, fields.get("with")), reader.place(node))


def _margin(text: str) -> numbers.Size:
    margin = numbers.uncertainty(text)
    if margin.plus != margin.minus:
        raise ValueError("within is one number that is not negative; write, say, 0.01 or 1%")
    return margin


def _options(reader: Reader, node: Node | None) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for name, (key, given) in reader.entries(
        node, "with", lambda text: standard_key(text).lstrip("-")
    ).items():
        options[name] = (
            list(map(reader.text, given.items)) if isinstance(given, Sequence) else reader.text(given)
        )
        try:
            Options().parse({name: options[name]})
        except InputError as error:
            reader.error(key, error.diagnostics[0].message)
    return options
