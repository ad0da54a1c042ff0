"""The input format as a JSON Schema, for editors. The reader also checks the numbers."""

from collections.abc import Iterable
from typing import Any

from stavetool.options import CHOICES, PARSERS
from stavetool.read.yaml import correlations, expectations
from stavetool.table import MAX_MEASUREMENTS, MAX_R

Schema = dict[str, Any]

_TEXT: Schema = {"type": ["string", "number", "boolean", "null"]}  # YAML 1.1 reads the name NO as a boolean
_NUMERAL: Schema = {"type": "string", "pattern": r"\d"}  # and 1e-3 as text
_NUMBER: Schema = {"anyOf": [{"type": "number"}, _NUMERAL]}
_FLAG: Schema = {"type": ["boolean", "string", "integer"]}
_R: Schema = {"anyOf": [{"type": "number", "minimum": 0, "maximum": MAX_R}, _NUMERAL]}


def _either(*forms: Schema) -> Schema:
    return {"anyOf": list(forms)}


def _list(items: Schema, least: int = 0, most: int = MAX_MEASUREMENTS) -> Schema:
    return {"type": "array", "items": items, "minItems": least, "maxItems": most}


def _any_case(key: str) -> str:
    return "^" + "".join(f"[{c}{c.upper()}]" if c.isalpha() else c for c in key) + "$"


def _object(
    fields: dict[str, tuple[Schema, str]], required: Iterable[str] = (), others: Any = False
) -> Schema:
    """Keys are offered in lower case and accepted in any."""
    needed = [{"not": {"propertyNames": {"not": {"pattern": _any_case(key)}}}} for key in required]
    return {
        "type": "object",
        "properties": {key: {"description": text} for key, (_, text) in fields.items()},
        "patternProperties": {_any_case(key): schema for key, (schema, _) in fields.items()},
        "additionalProperties": others,
    } | ({"allOf": needed} if needed else {})


def _named(name: str) -> Schema:
    return {"$ref": f"#/definitions/{name}"}


_FILE = _object({"file": (_TEXT, "A path from this file's folder")}, ["file"])


def _measurement() -> Schema:
    size = _named("uncertainty")
    systematics = _either(size, {"type": "object", "additionalProperties": size})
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
        "exclude": (_FLAG, "Show and compare it, but do not combine it"),
    }
    return _either(_object(fields, ["value"]), _NUMERAL)


def _source() -> Schema:
    matrix = _either(_list(_list(_NUMBER, 1), 1), _FILE)
    pairs = _object({"pairs": (_list(_list(_TEXT, 3, 3)), "Entries such as [A, B, 0.35]")}, ["pairs"])
    words = {
        "type": "string",
        "pattern": "|".join(map(_any_case, correlations.WORDS)),
        "examples": correlations.WORDS,
    }
    simple = _either(words, {"type": "number", "minimum": -1, "maximum": 1}, _NUMERAL)
    fields = {
        "correlation": (
            _either(simple, matrix, pairs),
            "none, full, group, a number, a matrix, pairs or a file",
        ),
        "covariance": (matrix, "A matrix, in place of sizes and correlation"),
        "r": (_R, "The relative error on this source's size"),
        "common_scale": (_FLAG, "One uncertain variance for the whole source"),
    }
    return _either(_object(fields), simple, matrix)


def _parameter() -> Schema:
    two = _list(_NUMBER, 2, 2)
    priors = {
        "normal": (two, "[mean, sd]"),
        "exponential": (_NUMBER, "tau"),
        "uniform": (two, "[a, b]"),
        "log-uniform": (two, "[a, b]"),
    }
    prior = _either({"const": "flat"}, _object(priors) | {"minProperties": 1, "maxProperties": 1})
    control = {
        "value": (_NUMBER, "As measured"),
        "error": (_NUMBER, "Its error"),
        "r": (_R, "The error's error"),
    }
    fields = {
        "start": (_NUMBER, "Where the fit starts; by default 1"),
        "fixed": (_either(_NUMBER, {"type": "boolean"}), "Hold it at this value"),
        "min": (_NUMBER, "A lower bound"),
        "max": (_NUMBER, "An upper bound"),
        "constraint": (_either(_object(control, ["value"]), _NUMERAL), "A control measurement"),
        "prior": (prior, "Used by bayes"),
    }
    return _either(_object(fields), {"type": "null"})


def _expectation() -> Schema:
    options = {name: ({"enum": CHOICES[name]} if name in CHOICES else {}, f"As --{name}") for name in PARSERS}
    figures = (*expectations.OF_A_PARAMETER, *expectations.OF_THE_FIT)
    fields = {
        "method": (_TEXT, "The method whose result is pinned"),
        "parameter": (_TEXT, "Needed when there are several"),
        "with": (_object(options), "Long options"),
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
    reference = {
        "name": (_TEXT, "What the prediction is called"),
        "value": (_NUMBER, "The prediction"),
        "error": (_named("uncertainty"), "Its error"),
        "parameter": (_TEXT, "Needed when there are several"),
        "quantity": (_TEXT, "The same as parameter"),
    }
    fields = {
        "title": (_TEXT, "What is combined"),
        "unit": (_TEXT, "The unit of the values and the errors"),
        "r": (_R, "The default relative error on systematic errors"),
        "reference": (_either(_object(reference, ["value"]), _NUMBER), "A prediction to compare with"),
        "sources": ({"type": "object", "additionalProperties": _source()}, "Correlations, by source"),
        "model": ({"type": "string"}, "A formula in x, such as a + b*x"),
        "parameters": ({"type": "object", "additionalProperties": _parameter()}, "Starts, bounds and priors"),
        "measurements": (_either(_list(_measurement(), 1), _FILE), "A list, or {file: sheet.csv}"),
        "expect": (_either(_list(_named("expectation")), _named("expectation")), "Results for `stave check`"),
    }
    document = _object(fields, ["measurements"])
    document["patternProperties"][r"^(x-|[._])"] = {"description": "A place for YAML anchors"}
    definitions = {"uncertainty": _either(_NUMBER, _object(sides, sides)), "expectation": _expectation()}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "stave input",
        **document,
        "definitions": definitions,
    }
