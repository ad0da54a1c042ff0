"""The schema and the reader agree."""

import json

import jsonschema
import pytest
import yaml
from running import INPUTS, ROOT, TWO_ROWS, stave, write
from test_read_yaml import EVERYTHING

from stavetool.read import read_documents
from stavetool.read.yaml import declarations, parameters, parts, rows

SCHEMA = json.loads(stave("schema").stdout)
VALIDATOR = jsonschema.Draft7Validator(SCHEMA)
VALID = [path for path in [*INPUTS.iterdir(), *ROOT.glob("tests/cases/*/*")] if path.parent.name != "refused"]


def test_it_is_a_schema_of_the_readers_keys():
    jsonschema.Draft7Validator.check_schema(SCHEMA)
    offered = []
    json.loads(
        json.dumps(SCHEMA), object_hook=lambda part: offered.append(set(part.get("properties", ()))) or part
    )
    for keys in (parts.KEYS, (*rows.KEYS, "syst"), declarations.KEYS, parameters.KEYS, parameters.PRIORS):
        assert set(keys) in offered
    assert set(parameters.REFERENCE_KEYS) in offered and set(parameters.CONSTRAINT_KEYS) in offered


@pytest.mark.parametrize(
    "path", sorted(path for path in VALID if path.stat().st_size < 8000), ids=lambda p: p.stem
)
def test_stored_inputs_are_valid(path):
    VALIDATOR.validate(yaml.safe_load(path.read_text("utf-8")))


@pytest.mark.parametrize(
    ("text", "valid"),
    [
        (EVERYTHING, True),
        (TWO_ROWS.upper(), True),
        (TWO_ROWS + "  - 10.0(5)\nsources: {error: 0.5}\nreference: 11(1)", True),
        (TWO_ROWS + "reference: {value: 5, error: {plus: 2, minus: 1}}", True),
        ("x-base: &b {error: 1}\nmeasurements: [{<<: *b, value: 1}]", True),
        ("title: nothing", False),
        ("measurements: []", False),
        (TWO_ROWS + "colour: red", False),
        (TWO_ROWS + "r: 20", False),
        (TWO_ROWS + "  - {error: 1}", False),
        (TWO_ROWS + "  - {value: ten, error: 1}", False),
        (TWO_ROWS + "  - {value: 1, sysy: 1}", False),
        (TWO_ROWS + "  - {value: 1, error: {plus: 1}}", False),
        (TWO_ROWS + "sources: {error: {correlation: 1.5}}", False),
        (TWO_ROWS + "sources: {error: {correlation: most}}", False),
        (TWO_ROWS + "parameters: {mu: {prior: {normal: [1]}}}", False),
        (TWO_ROWS + "expect: [{value: 1}]", False),
        (TWO_ROWS + "expect: [{method: gvm, with: {interval: wide}, value: 1}]", False),
    ],
)
def test_both_give_the_same_answer(tmp_path, text, valid):
    (read,) = read_documents([str(write(tmp_path / "input.yaml", text))])
    assert (VALIDATOR.is_valid(yaml.safe_load(text)), read.table is not None) == (valid, valid)
