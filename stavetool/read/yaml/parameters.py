"""The `parameters` and `reference` keys."""

import math
from dataclasses import replace

import numpy as np

from stavetool.errors import Diagnostic
from stavetool.read import numbers
from stavetool.read.fields import Reader, unknown_key
from stavetool.read.matrices import ROUNDING, read_matrix
from stavetool.read.nodes import Mapping, Node, Scalar, Sequence
from stavetool.read.numbers import shown
from stavetool.read.yaml.correlations import level
from stavetool.read.yaml.formulas import model_parameters as model_parameters
from stavetool.read.yaml.parts import Part
from stavetool.read.yaml.patterns import fits, patterns_among
from stavetool.read.yaml.subjects import Subjects
from stavetool.table import Constraint, Floats, JointReference, Parameter, Prior, Reference, suggestion

Prediction = Reference | JointReference | None

KEYS = ("start", "fixed", "min", "max", "constraint", "prior")
CONSTRAINT_KEYS = ("value", "error", "r")
REFERENCE_KEYS = ("name", "value", "error", "parameter", "quantity")
JOINT_KEYS = ("name", "values", "correlation")
PRIORS = {"normal": "[mean, sd]", "exponential": "tau", "uniform": "[a, b]", "log-uniform": "[a, b]"}


def parameter_named(text: str, names: tuple[str, ...]) -> str:
    """The parameter with this name, in any letter case that leaves no doubt."""
    text = text.strip()
    found = [text] if text in names else [name for name in names if name.lower() == text.lower()]
    if len(found) != 1:
        mend = suggestion(text[:40], names) or f"; use {', '.join(map(shown, names[:10]))}"
        raise ValueError(f"no parameter is named {shown(text)}{mend}")
    return found[0]


def read_parameters(top: Part, subjects: Subjects, *, others_allowed: bool) -> tuple[Parameter, ...]:
    """`others_allowed` is for a model that replaces the file's own, and may lack some of its parameters."""
    described: dict[str, Parameter] = {}
    for part in top.walk():
        lenient = others_allowed or (part is not top and "model" in part.fields and "model" in top.fields)
        for name, parameter in _described(part, subjects, lenient).items():
            kept = described.setdefault(name, parameter)
            settled = kept.place is not None and kept.place.path == top.reader.path
            if not settled and replace(kept, place=parameter.place, start=parameter.start) != parameter:
                cause = f"{kept.place} describes {shown(name)} in another way"
                message = f"{cause}; describe it under parameters in the including file"
                part.reader.problems.append(Diagnostic(message, parameter.place))
    for name in subjects.unmeasured:
        given = described.get(name, Parameter(name))
        if (
            given.fixed is None
            and not given.constraint
            and any(name in f.names for f in subjects.derived.values())
        ):
            formula, message = subjects.unmeasured_problem(name)
            if others_allowed:
                formula.reader.warn(formula.node, f"the model has no {shown(name)}, so this is not used")
                subjects.drop_derived(name)
            else:
                formula.error(message)
    needed = subjects.reach(subjects.derived)
    names = [name for name in subjects.names if name not in subjects.unmeasured or name in needed]
    return tuple(started(described.get(name) or Parameter(name), subjects.starts.get(name)) for name in names)


def started(parameter: Parameter, default: float | None) -> Parameter:
    """With a function's default as its start, unless it has a better one."""
    usable = default is not None and math.isfinite(default) and parameter.min <= default <= parameter.max
    return replace(parameter, start=default) if usable and parameter.start is None else parameter


def _described(part: Part, subjects: Subjects, lenient: bool) -> dict[str, Parameter]:
    reader, names = part.reader, subjects.names
    entries = reader.entries(part.fields.get("parameters"), "parameters", str.strip)
    lowered = {name.lower() for name in names}
    patterns = patterns_among([typed for typed in entries if typed.lower() not in lowered], names)
    described: dict[str, Parameter] = {}
    for typed, (key, given) in entries.items():
        if typed in patterns:
            continue
        if typed not in names and (typed in subjects.derived or typed in subjects.predictors):
            kind = "derived" if typed in subjects.derived else "a predictor"
            reader.error(key, f"{shown(typed)} is {kind}, so it is no parameter; remove it here")
        elif lenient and typed.lower() not in lowered:
            reader.warn(key, f"the model has no parameter {shown(typed)}, so this is not used")
        elif (name := reader.parsed(key, lambda text: parameter_named(text, names))) in described:
            reader.error(key, f"{shown(typed)} is given twice; keep one")
        elif name is not None:
            described[name] = _parameter(reader, name, key, given)
    for pattern in patterns:
        general = _parameter(reader, pattern, *entries[pattern])
        fitting = [name for name in names if fits(name, pattern)]
        if not (fitting := fitting or [name for name in names if fits(name.lower(), pattern.lower())]):
            report = reader.warn if lenient else reader.error
            report(entries[pattern][0], f"no parameter fits {shown(pattern)}; correct it or remove it")
        described = {name: replace(general, name=name) for name in fitting} | described
    return described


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
            value, minus, plus, _ = measured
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
) -> tuple[float, float, float, int] | None:
    """A value, its lower and upper error, which are 0 if none is given, and the place of its last digit."""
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
    plus = math.hypot(*(size.plus * scale for size, scale in scaled))
    return value, minus, plus, int(quoted.value.as_tuple().exponent)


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


def read_reference(
    reader: Reader, node: Node, free: tuple[str, ...], reported: tuple[str, ...]
) -> Prediction:
    """`reported` has the derived quantities too."""
    if isinstance(node, Mapping) and "values" in reader.entries(node, "reference"):
        return _joint_reference(reader, reader.fields(node, "reference", JOINT_KEYS), node, reported)
    fields = _control(reader, node, "reference", REFERENCE_KEYS)
    measured = _value_and_errors(reader, node, fields)
    named = fields.get("parameter") or fields.get("quantity")
    if "parameter" in fields and "quantity" in fields:
        reader.error(node, "parameter and quantity mean the same here; keep one")
    if named is None and len(free) > 1:
        reader.error(node, f"there are several parameters; say which one, as in `parameter: {free[0]}`")
    parameter = reader.parsed(named, lambda text: parameter_named(text, reported)) if named else free[0]
    if measured is None or parameter is None:
        return None
    name, (value, minus, plus, last_digit) = reader.text(fields.get("name")) or "reference", measured
    return Reference(name, value, plus, parameter, None if minus == plus else minus, last_digit)


def _joint_reference(
    reader: Reader, fields: dict[str, Node], node: Node, names: tuple[str, ...]
) -> Prediction:
    name, parts = reader.text(fields.get("name")) or "reference", dict[str, Reference]()
    entries = reader.entries(fields.get("values"), "values", str.strip)
    for key, given in entries.values():
        parameter = reader.parsed(key, lambda text: parameter_named(text, names))
        measured = _value_and_errors(
            reader, given, _control(reader, given, "a prediction", ("value", "error"))
        )
        if parameter in parts:
            reader.error(key, f"{shown(key.text)} is given twice; keep one")
        elif parameter is not None and measured is not None:
            value, minus, plus, last_digit = measured
            parts[parameter] = Reference(
                name, value, plus, parameter, None if minus == plus else minus, last_digit
            )
    if not entries:
        reader.error(node, f"there are no values; write, say, values: {{{names[0]}: 0.299(3)}}")
    if not entries or len(parts) < len(entries):
        return None
    if len(parts) == 1:
        return next(iter(parts.values()))
    rho: Floats | None = np.eye(len(parts))
    if isinstance(stated := fields.get("correlation"), Scalar):
        rho = np.where(np.eye(len(parts), dtype=bool), 1.0, reader.parsed(stated, level) or 0.0)
    elif stated is not None:
        matrix = read_matrix(reader, stated, list(entries))
        rho = matrix.correlation(np.arange(len(parts))) if matrix else None
    if rho is not None and np.linalg.eigvalsh(rho)[0] < -ROUNDING:
        reader.error(stated or node, "these correlations are not positive semi-definite; weaken them")
    return None if rho is None else JointReference(name, tuple(parts.values()), rho)
