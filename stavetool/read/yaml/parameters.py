"""The `model`, `parameters` and `reference` keys."""

import math
import re

from stavetool.read import numbers
from stavetool.read.fields import Reader, unknown_key
from stavetool.read.nodes import Mapping, Node, Scalar, Sequence
from stavetool.read.numbers import shown
from stavetool.table import Constraint, Parameter, Prior, Reference, suggestion

KEYS = ("start", "fixed", "min", "max", "constraint", "prior")
CONSTRAINT_KEYS = ("value", "error", "r")
REFERENCE_KEYS = ("name", "value", "error", "parameter", "quantity")
PRIORS = {"normal": "[mean, sd]", "exponential": "tau", "uniform": "[a, b]", "log-uniform": "[a, b]"}


def model_parameters(reader: Reader, node: Scalar) -> tuple[str, ...] | None:
    """The names in a model, or None if it is not a valid formula."""
    from stavetool.formula import FormulaError, parse

    try:
        formula = parse(node.text)
    except FormulaError as error:
        # A quotation mark shifts the formula by one; --model has no line, so its message gives the column.
        at = Scalar("", node.line, node.column + node.quoted + error.column - 1)
        reader.error(at, f"in the model{'' if node.line else f', at column {error.column}'}: {error}")
        return None
    if "x" not in formula.postfix:
        _question_constant(reader, node, formula.parameters)
    if re.search(r"\be\s*(\^|\*\*)", node.text):
        reader.warn(node, "e is a parameter here, not 2.718; for the exponential, write exp(...)")
    return formula.parameters


def _question_constant(reader: Reader, node: Scalar, names: tuple[str, ...]) -> None:
    """A model without x is legal, but beyond a plain constant it is seldom meant."""
    cause = "x never appears in the model"
    joined = [name for name in names if re.fullmatch(r"\w+x\d?|x\w+", name)]
    name = min(joined, key=len, default="")
    short = 0 < len(name) <= 3  # flux and xsec are words
    if "X" in names:
        reader.error(node, "the model has X but no x; the position is x, in lower case")
    elif name and (short or len(names) > 1):
        product = re.sub(r"(?<=.)x(?=\d?$)", "*x", name) if name[0] != "x" else f"x*{name[1:]}"
        product = re.sub(r"(?<![^*])x\*?(\d)$", r"x^\1", product)
        report = reader.error if short and len(names) > 1 else reader.warn
        report(node, f"{cause}, as {shown(name)} is read as one parameter; did you mean {shown(product)}?")
    elif len(names) > 1:
        reader.warn(node, f"{cause}, so it is the same at every point; call the position x")


def parameter_named(text: str, names: tuple[str, ...]) -> str:
    """The parameter with this name, in any letter case that leaves no doubt."""
    text = text.strip()
    found = [text] if text in names else [name for name in names if name.lower() == text.lower()]
    if len(found) != 1:
        mend = suggestion(text[:40], names) or f"; use {', '.join(map(shown, names[:10]))}"
        raise ValueError(f"no parameter is named {shown(text)}{mend}")
    return found[0]


def read_parameters(
    reader: Reader, node: Node | None, names: tuple[str, ...], *, others_allowed: bool = False
) -> tuple[Parameter, ...]:
    described: dict[str, Parameter] = {}
    for typed, (key, given) in reader.entries(node, "parameters", str.strip).items():
        if others_allowed and typed.lower() not in map(str.lower, names):
            reader.warn(key, f"the model has no parameter {shown(typed)}, so this is not used")
        elif (name := reader.parsed(key, lambda text: parameter_named(text, names))) in described:
            reader.error(key, f"{shown(typed)} is given twice; keep one")
        elif name is not None:
            described[name] = _parameter(reader, name, key, given)
    return tuple(described.get(name) or Parameter(name) for name in names)


def _parameter(reader: Reader, name: str, key: Scalar, node: Node) -> Parameter:
    if isinstance(node, Scalar) and node.text and not node.null:
        reader.error(node, "a bare value could mean two things; write {start: ...} or {fixed: ...}")
    fields = {} if isinstance(node, Scalar) else reader.fields(node, "a parameter", KEYS)
    start, fixed = reader.number(fields.get("start")), _fixed(reader, fields)
    low, high = _bound(reader, fields.get("min"), -math.inf), _bound(reader, fields.get("max"), math.inf)
    if low >= high:
        reader.error(node, f"min = {low:g} is not below max = {high:g}; swap them, or use fixed")
    for what, value in (("start", start), ("fixed", fixed)):
        if value is not None and low < high and not low <= value <= high:
            reader.error(fields[what], f"{what} = {value:g} lies outside min and max; move it inside")
    constraint = None
    if "constraint" in fields:
        given = _control(reader, fields["constraint"], "a constraint", CONSTRAINT_KEYS)
        if measured := _value_and_errors(reader, fields["constraint"], given):
            value, minus, plus = measured
            constraint = Constraint(value, plus, reader.r(given.get("r")) or 0.0)
            if minus != plus:
                reader.error(fields["constraint"], "a constraint's error must be symmetric; give one number")
            elif not plus:
                reader.error(
                    fields["constraint"], "a constraint needs an error above 0; add one, or use fixed"
                )
    prior = _prior(reader, fields["prior"]) if "prior" in fields else Prior()
    if fixed is not None and (constraint or prior.kind != "flat"):
        reader.error(node, "a fixed parameter can have no constraint or prior; keep one of them")
    return Parameter(name, start, fixed, low, high, constraint, prior, reader.place(key))


def _fixed(reader: Reader, fields: dict[str, Node]) -> float | None:
    node = fields.get("fixed")
    word = node.text.lower() if isinstance(node, Scalar) else ""
    if word == "true" and "start" in fields:  # as Minuit's users write it
        return reader.number(fields["start"])
    return None if word == "false" else reader.number(node)


def _bound(reader: Reader, node: Node | None, default: float) -> float:
    if isinstance(node, Scalar) and node.text.lower().replace(".", "").lstrip("+") == str(default):
        return default
    bound = reader.number(node)
    return default if bound is None else bound


def _control(reader: Reader, node: Node, what: str, keys: tuple[str, ...]) -> dict[str, Node]:
    return {"value": node} if isinstance(node, Scalar) else reader.fields(node, what, keys)


def _value_and_errors(
    reader: Reader, node: Node, fields: dict[str, Node]
) -> tuple[float, float, float] | None:
    """A value and its lower and upper error, which are 0 if none is given."""
    if "value" not in fields:
        reader.error(node, "the value is missing; write {value: ..., error: ...}")
    quoted = reader.parsed(fields.get("value"), numbers.quoted_result)
    error = reader.size(fields["error"]) if "error" in fields else numbers.Size(0, 0)
    if quoted is None or error is None:
        return None
    if quoted.sizes and "error" in fields:
        reader.error(fields["error"], "the error is given twice, here and in the value; keep one")
    value, sizes = float(quoted.value), [error, *quoted.sizes.values()]
    if any(size.plus < 0 for size in sizes):
        reader.error(node, "this error cannot be negative; drop its sign")
    scaled = [(size, abs(value) if size.relative else 1) for size in sizes]
    minus = math.hypot(*(size.minus * scale for size, scale in scaled))
    return value, minus, math.hypot(*(size.plus * scale for size, scale in scaled))


def _prior(reader: Reader, node: Node) -> Prior:
    if isinstance(node, Scalar) and node.text.strip().lower() == "flat":
        return Prior()
    entries = reader.entries(node, "a prior") if isinstance(node, Mapping) else {}
    if len(entries) != 1:
        forms = ", ".join(f"{{{kind}: {form}}}" for kind, form in PRIORS.items())
        reader.error(node, f"this is not a prior; write one of flat, {forms}")
        return Prior()
    ((kind, (key, given)),) = entries.items()
    if (kind := kind.replace("_", "-")) not in PRIORS:
        reader.error(key, unknown_key(key.text, tuple(PRIORS)))
        return Prior()
    typed = [reader.number(item) for item in (given.items if isinstance(given, Sequence) else [given])]
    arguments = tuple(argument for argument in typed if argument is not None)
    if len(arguments) < len(typed):
        return Prior()
    match kind, arguments:
        case "normal", (_, sd) if sd > 0:
            return Prior("normal", arguments)
        case "exponential", (tau,) if tau > 0:
            return Prior("exponential", arguments)
        case "uniform", (a, b) if a < b:
            return Prior("uniform", arguments)
        case "log-uniform", (a, b) if 0 < a < b:
            return Prior("log-uniform", arguments)
    condition = {"normal": "sd > 0", "exponential": "tau > 0", "uniform": "a < b"}.get(kind, "0 < a < b")
    reader.error(given, f"this prior is not valid; write {{{kind}: {PRIORS[kind]}}} with {condition}")
    return Prior()


def read_reference(reader: Reader, node: Node, free: tuple[str, ...]) -> Reference | None:
    fields = _control(reader, node, "reference", REFERENCE_KEYS)
    measured = _value_and_errors(reader, node, fields)
    named = fields.get("parameter") or fields.get("quantity")
    if "parameter" in fields and "quantity" in fields:
        reader.error(node, "parameter and quantity mean the same here; keep one")
    if named is None and len(free) > 1:
        reader.error(node, f"there are several parameters; say which one, as in `parameter: {free[0]}`")
    parameter = reader.parsed(named, lambda text: parameter_named(text, free)) if named else free[0]
    if measured is None or parameter is None:
        return None
    name, (value, minus, plus) = reader.text(fields.get("name")) or "reference", measured
    return Reference(name, value, plus, parameter, None if minus == plus else minus)
