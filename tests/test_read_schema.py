"""The schema and the reader agree."""

import json

import jsonschema
import pytest
import yaml
from running import INPUTS, ROOT, TWO_ROWS, stave, write
from test_read_yaml import EVERYTHING

from stavetool.read import read_documents
from stavetool.read.yaml import declarations, display, groups, parameters, parts, rows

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
    for keys in (groups.KEYS, groups.POSTFIT_KEYS, display.KEYS, display.AXIS_KEYS, parameters.JOINT_KEYS):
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
        ("defaults: &b {error: 1}\nmeasurements: [{<<: *b, value: 1}]", True),
        ("measurements: [1, 2]\nsources: {stat: {covariance: [[1], [0, 1]]}}", True),
        (TWO_ROWS + "  - {value: 1, stat: 1, sys: null, x: null, dof: inf, k: 2}\nsources:\nexpect:", True),
        (TWO_ROWS + "  - {value: 1, stat: 1, sys: {a: null, b: {up: 1, down: 2}}}", True),
        (TWO_ROWS + "parameters: {mu: {min: -inf, prior: Flat, constraint: 10(1)}}", True),
        (TWO_ROWS + "parameters: {mu: {prior: {log_uniform: [1, 20]}}}", True),
        (TWO_ROWS + "expect: {method: gvm, with: {--cl: 95%, interval: Toys}, value: 1}", True),
        (TWO_ROWS + "derived: {twice: 2*mu}\nreference: {values: {mu: 1(1), twice: 2(1)}}", True),
        (TWO_ROWS + "plot: {x: mass, y: {range: [1, 2], log: true}, methods: {gvm: Ours}}", True),
        (TWO_ROWS + "sourcs: {error: full}", False),
        (TWO_ROWS + "sources: {error: {of: guessed}}", False),
        (TWO_ROWS + "  - {value: 1, error: 1, bin: [1]}", False),
        (TWO_ROWS + "plot: {x: {colour: red}}", False),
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
