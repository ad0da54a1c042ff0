"""Imports point down the layers, and a quick command loads nothing slow."""

import ast
import subprocess
import sys

import pytest
from running import INPUTS, ROOT

PACKAGE = ROOT / "stavetool"
LAYERS = ["cli", "read", "report", "plot", "studies", "combiners", "posterior", "mixture"]
LAYERS += ["calibration", "fit", "likelihood", "model", "formula"]
ENTRANCES = {"__init__", "__main__", "api", "arrays", "notebook"}
# The methods of a Table or a Result that are only doors to a higher layer, which they import when called.
DOORS = {"table": {"arrays", "formula", "notebook"}, "results": {"notebook"}}
CONFINED = {"click": {"cli"}, "yaml": {"read"}, "matplotlib": {"plot", "report"}}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def depth(part):
    return -1 if part in ENTRANCES else LAYERS.index(part) if part in LAYERS else len(LAYERS)


def test_imports_point_down():
    wrong = []
    for path in PACKAGE.rglob("*.py"):
        part = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for top, *rest in imports(path):
            upward = top == "stavetool" and rest and depth(rest[0]) < depth(part)
            upward = upward and rest[0] not in DOORS.get(part, ())
            if upward or part not in CONFINED.get(top, {part}):
                wrong.append(f"{path.relative_to(ROOT)} imports {'.'.join([top, *rest])}")
    assert wrong == []


@pytest.mark.parametrize(
    ("arguments", "absent"),
    [
        (["--help"], {"numpy", "yaml"}),
        (
            ["combine", INPUTS / "wmass.yaml", "--format", "json"],
            {"rich", "matplotlib", "scipy", "distributed"},
        ),
        (["combine", INPUTS / "wmass.yaml"], {"matplotlib", "scipy", "multiprocessing"}),
    ],
)
def test_start_up_stays_light(arguments, absent):
    command = [sys.executable, "-X", "importtime", "-m", "stavetool", *arguments]
    run = subprocess.run(command, capture_output=True, encoding="utf-8", check=True)
    loaded = {line.rpartition("|")[2].strip().partition(".")[0] for line in run.stderr.splitlines()}
    assert "click" in loaded and not loaded & absent
