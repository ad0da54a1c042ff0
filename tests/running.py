"""Running the command, in this process or as a user would."""

import json
import subprocess
import sys
from pathlib import Path

from click.testing import CliRunner

from stavetool.cli.group import stave as group

ROOT = Path(__file__).parents[1]
INPUTS = ROOT / "inputs"
EXTERNAL = ROOT.parent / "shared" / "external"
COMMAND = [sys.executable, "-m", "stavetool"]
TWO_ROWS = "measurements:\n  - {name: A, value: 10, error: 1}\n  - {name: B, value: 12, error: 1}\n"


def stave(*arguments, stdin=None):
    """Has `exit_code`, `stdout` and `stderr`."""
    return CliRunner().invoke(group, list(map(str, arguments)), input=stdin, catch_exceptions=False)


def process(*arguments, **settings):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, encoding="utf-8", timeout=120, **settings
    )


def records(run):
    return [json.loads(line) for line in run.stdout.splitlines()]


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def signed_sides(table, source):
    """The upper error, negative where the source lowers the value as it goes up, and the lower one."""
    (plus, minus), (up, down) = table.sides(source), table.shifts(source)
    return plus * (1 - 2 * (up < down)), minus


def contents(table):
    """What a table says, in a form that compares with ==."""
    sources = {
        source.name: (
            source.rows.tolist(),
            [[float(f"{size:.12g}") for size in side] for side in signed_sides(table, source)],
            source.r.tolist(),
            [block.rows.tolist() for block in source.blocks],
        )
        for source in table.sources
    }
    return table.names, table.groups, table.values.tolist(), table.excluded.tolist(), sources
