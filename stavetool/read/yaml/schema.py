"""The input format as a JSON Schema, for editors. The reader also checks the numbers."""

from collections.abc import Iterable
from typing import Any

from stavetool.options import CHOICES, PARSERS
from stavetool.read.yaml import correlations, declarations, expectations
from stavetool.table import MAX_MEASUREMENTS, MAX_R

Schema = dict[str, Any]

_TEXT: Schema = {"type": ["string", "number", "boolean", "null"]}  # YAML 1.1 reads the name NO as a boolean
_NUMERAL: Schema = {"type": "string", "pattern": r"\d"}  # and 1e-3 as text
_NUMBER: Schema = {"anyOf": [{"type": "number"}, _NUMERAL]}
_NULL: Schema = {"type": "null"}
_FORMULA: Schema = {"type": ["string", "number"]}
_FLAG: Schema = {"type": ["boolean", "string", "integer"]}
_INFINITY: Schema = {"type": "string", "pattern": r"[iI][nN][fF]|∞"}
_R: Schema = {"anyOf": [{"type": "number", "minimum": 0, "maximum": MAX_R}, _NUMERAL]}


def _either(*forms: Schema) -> Schema:
    return {"anyOf": list(forms)}


def _list(items: Schema, least: int = 0, most: int = MAX_MEASUREMENTS) -> Schema:
    return {"type": "array", "items": items, "minItems": least, "maxItems": most}


def _any_case(key: str) -> str:
    letters = (f"[{c}{c.upper()}]" if c.isalpha() else "[-_]" if c == "-" else c for c in key)
    return rf"^\s*{''.join(letters)}\s*$"


def _word(*words: str) -> Schema:
    return {"type": "string", "pattern": "|".join(map(_any_case, words)), "examples": words}


def _by_name(values: Schema) -> Schema:
    return {"type": "object", "additionalProperties": values}


def _misspelt(keys: Iterable[str]) -> str:
    """A pattern for the words that are one slip from a key."""
    slips = [
        f"{key[:i]}(.?{key[i + 1 :]}|.{key[i:]}|{key[i : i + 2][::-1]}{key[i + 2 :]})"
        for key in keys
        for i in range(len(key) + 1)
        if len(key) > 3
    ]
    return f"^(?!({'|'.join(keys)})$)({'|'.join(slips)})$"


def _object(
    fields: dict[str, tuple[Schema, str]], required: Iterable[str] = (), others: Any = False
) -> Schema:
    """Keys are offered in lower case and accepted in any. `null` is the same as leaving one out."""
    needed = [{"not": {"propertyNames": {"not": {"pattern": _any_case(key)}}}} for key in required]
    return {
        "type": "object",
        "properties": {key: {"description": text} for key, (_, text) in fields.items()},
        "patternProperties": {
            _any_case(key): schema if key in required else _either(schema, _NULL)
            for key, (schema, _) in fields.items()
        },
        "additionalProperties": others,
    } | ({"allOf": needed} if needed else {})


def _named(name: str) -> Schema:
    return {"$ref": f"#/definitions/{name}"}


_FILE = _object({"file": (_TEXT, "A path from this file's folder")}, ["file"])
_ROWS = _list(_list(_NUMBER, 1), 1)
_COEFFICIENT = _either({"type": "number", "minimum": -1, "maximum": 1}, _NUMERAL)
_LEVEL = _either(_COEFFICIENT, _word("none", "full"))
_LEVELS = _object({"within": (_LEVEL, "Within a group"), "between": (_LEVEL, "Between groups")})


def _measurement() -> Schema:
    size = _named("uncertainty")
    systematics = _either(size, _by_name(_either(size, _NULL)))
    numbers = _by_name(_either(_NUMBER, _NULL))
    fields = {
        "value": (_NUMBER, "A number, or a result as papers print it: 80.4335(94), 12.0 ± 0.3 ± 0.4"),
        "stat": (size, "The statistical error, exactly known"),
        "sys": (systematics, "One systematic error, or a mapping of named sources"),
        "syst": (systematics, "The same as sys"),
        "error": (size, "An unsplit total, in place of stat and sys"),
        "r": (_R, "The relative error on this measurement's systematic errors"),
        "group": (_TEXT, "The experiment or data set"),
        "name": (_TEXT, "Free text"),
        "note": (_TEXT, "Free text"),
        "quantity": (_TEXT, "Which of several quantities this measures"),
        "x": (_NUMBER, "The position, for a file with a model"),
        "x_error": (size, "The error of x"),
        "bin": (_list(_NUMBER, 2, 2), "[low, high], in place of x: the model's mean over the bin"),
        "at": (numbers, "Further predictors, by name"),
        "measures": (_FORMULA, "A formula of the parameters"),
        "theory": (_NUMBER, "A linear prediction, where all parameters are 0"),
        "slopes": (numbers, "Its slopes, by parameter"),
        "k": (_NUMBER, "A coverage factor, which divides the errors"),
        "dof": (_either(_NUMBER, _INFINITY), "Degrees of freedom, which set r"),
        "variance": (_NUMBER, "The square of error"),
        "exclude": (_FLAG, "Show and compare it, but do not combine it"),
    }
    return _either(_object(fields, ["value"]), _NUMBER)


def _correlation() -> Schema:
    pairs = _object({"pairs": (_list(_list(_TEXT, 3, 3)), "Entries such as [A, B, 0.35]")}, ["pairs"])
    return _either(_word(*correlations.WORDS), _COEFFICIENT, _named("matrix"), pairs, _LEVELS)


def _source() -> Schema:
    fields = {
        "correlation": (
            _named("correlation"),
            "none, full, group, a number, within and between, a matrix, pairs or a file",
        ),
        "covariance": (_named("matrix"), "A matrix, in place of sizes and correlation"),
        "r": (_R, "The relative error on this source's size"),
        "common_scale": (_FLAG, "One uncertain variance for the whole source"),
        "of": (_word(*declarations.BASES), "The value that its percentages are of"),
        "category": (_TEXT, "The heading under which reports sum it with others"),
    }
    return _either(_object(fields), _word(*correlations.WORDS), _COEFFICIENT, _ROWS, _LEVELS, _NULL)


def _group() -> Schema:
    postfit = {
        "names": (_list(_TEXT, 1), "This group's rows, and sources, in the matrix's order"),
        "covariance": (_named("matrix"), "After the fit"),
        "hessian": (_named("matrix"), "The inverse of the covariance"),
        "pulls": (_by_name(_either(_NUMBER, _NULL)), "By source; 0 where not given"),
    }
    fields = {
        "correlation": (_by_name(_named("correlation")), "By source, over this group's rows"),
        "covariance": (_by_name(_named("matrix")), "By source, over this group's rows"),
        "postfit": (_object(postfit, ["names"]), "The outcome of a profile-likelihood fit"),
    }
    return _either(_object(fields), _NULL)


def _plot() -> Schema:
    axis = {
        "label": (_TEXT, "The axis's title"),
        "range": (_list(_NUMBER, 2, 2), "[low, high]"),
        "log": (_FLAG, "A logarithmic scale"),
    }
    fields = {name: (_either(_object(axis), _TEXT), f"The {name} axis") for name in "xy"}
    return _object(fields | {"methods": (_by_name(_TEXT), "The name to show, by method")})


def _reference() -> Schema:
    name = {"name": (_TEXT, "What the prediction is called")}
    one = {"value": (_NUMBER, "The prediction"), "error": (_named("uncertainty"), "Its error")}
    which = {
        "parameter": (_TEXT, "Needed when there are several"),
        "quantity": (_TEXT, "The same as parameter"),
    }
    joint = {
        "values": (_by_name(_either(_NUMBER, _object(one, ["value"]))), "Several predictions, by parameter"),
        "correlation": (_either(_LEVEL, _named("matrix")), "A number, or a matrix in their order"),
    }
    return _either(_object(name | one | which, ["value"]), _object(name | joint, ["values"]), _NUMBER)


def _parameter() -> Schema:
    two = _list(_NUMBER, 2, 2)
    priors = {
        "normal": (two, "[mean, sd]"),
        "exponential": (_NUMBER, "tau"),
        "uniform": (two, "[a, b]"),
        "log-uniform": (two, "[a, b]"),
    }
    prior = _either(_word("flat"), _object(priors) | {"minProperties": 1, "maxProperties": 1})
    control = {
        "value": (_NUMBER, "As measured"),
        "error": (_named("uncertainty"), "Its error"),
        "r": (_R, "The error's error"),
    }
    fields = {
        "start": (_NUMBER, "Where the fit starts; by default 1"),
        "fixed": (_either(_NUMBER, {"type": "boolean"}, _word("true", "false")), "Hold it at this value"),
        "min": (_either(_NUMBER, _INFINITY), "A lower bound"),
        "max": (_either(_NUMBER, _INFINITY), "An upper bound"),
        "constraint": (_either(_object(control, ["value"]), _NUMERAL), "A control measurement"),
        "prior": (prior, "Used by bayes"),
    }
    return _either(_object(fields), {"type": "null"})


def _expectation() -> Schema:
    options = {name: (_word(*CHOICES[name]) if name in CHOICES else {}, f"As --{name}") for name in PARSERS}
    typed = "|".join(["^-", *map(_any_case, PARSERS)])
    figures = (*expectations.OF_A_PARAMETER, *expectations.OF_THE_FIT)
    fields = {
        "method": ({"type": "string"}, "The method whose result is pinned"),
        "parameter": (_TEXT, "Needed when there are several"),
        "with": (
            _object(options) | {"additionalProperties": True, "propertyNames": {"pattern": typed}},
            "Long options",
        ),
        "within": (_NUMBER, "The allowed difference; by default half a unit of the last digit"),
        "details": ({"type": "object", "additionalProperties": _NUMBER}, "Numbers in the result's details"),
        **dict.fromkeys(figures, (_NUMBER, "The expected figure")),
    }
    return _object(fields, ["method"], others=_NUMBER)


def input_schema() -> Schema:
    sides = {
        "plus": (_NUMBER, "The upper error"),
        "minus": (_NUMBER, "The lower error, with or without its sign"),
    }
    shifts = {
        "up": (_NUMBER, "The signed shift as the source goes up"),
        "down": (_NUMBER, "The signed shift as it goes down"),
    }
    sheet = {
        "file": (_TEXT, "A path from this file's folder"),
        "columns": (_by_name(_TEXT), "The heading or number of each column to read, by key"),
    }
    fields = {
        "title": (_TEXT, "What is combined"),
        "unit": (_TEXT, "The unit of the values and the errors"),
        "r": (_R, "The default relative error on systematic errors"),
        "reference": (_reference(), "A prediction to compare with"),
        "include": (_either(_list(_TEXT), _TEXT), "Other files, each of which is a group"),
        "sources": (_by_name(_source()), "Correlations, by source or by a pattern such as pdf*"),
        "source_correlations": (_list(_list(_TEXT, 3, 3)), "Entries such as [btag-A, btag-B, 0.5]"),
        "groups": (_by_name(_group()), "Each group's own matrices or fit"),
        "model": ({"type": "string"}, "A formula in x, such as a + b*x"),
        "derived": (_by_name(_FORMULA), "Named formulas, reported like parameters"),
        "relations": (_either(_list(_FORMULA), _FORMULA), "Exact equations, such as B1 + B2 = 1"),
        "parameters": (_by_name(_parameter()), "Starts, bounds and priors, by name or pattern"),
        "measurements": (
            _either(_list(_measurement()), _object(sheet, ["file"])),
            "A list, or {file: sheet.csv}",
        ),
        "plot": (_plot(), "Labels, ranges and scales"),
        "expect": (_either(_list(_named("expectation")), _named("expectation")), "Results for `stave check`"),
    }
    # A validator sees no anchors, so any other key may hold one, unless it looks like a slip.
    document = _object(fields, others=_either({"type": ["object", "array"]}, _NUMBER))
    document["patternProperties"][r"^(x-|[._])"] = {"description": "A place for YAML anchors"}
    document["propertyNames"] = {"not": {"pattern": _misspelt(fields)}}
    filled = {"type": ["array", "object", "string"], "minItems": 1}
    document["anyOf"] = [
        _object({key: (filled, fields[key][1])}, [key], True) for key in ("measurements", "include")
    ]
    definitions = {
        "uncertainty": _either(_NUMBER, _object(sides, sides), _object(shifts, shifts)),
        "matrix": _either(_ROWS, _FILE),
        "correlation": _correlation(),
        "expectation": _expectation(),
    }
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "stave input",
        **document,
        "definitions": definitions,
    }
