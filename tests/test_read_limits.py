"""Past a limit there is a quick, clear refusal, under caps on memory and processor time."""

import sys

import pytest
from running import TWO_ROWS, process, write

ROW = "  - {value: 1, stat: 1, sys: 1}\n"
LAUGHS = "".join(f"k{i}: &k{i} [{', '.join([f'*k{i - 1}' if i else '1'] * 10)}]\n" for i in range(12))
CHAIN = "".join(f"k{i}: &k{i} [{f'*k{i - 1}' if i else 1}]\n" for i in range(2000))
EXCESSES = {
    "rows.yaml": (lambda: "measurements:\n" + ROW * 1_000_000, "100,000 measurements"),
    "rows.csv": (lambda: "value,error\n" + "1,1\n" * 12_000_000, "100,000 measurements"),
    "wide.csv": (lambda: "value,error\n" + "1," * 20_000_000, "limit"),
    "block.yaml": (lambda: "sources: {sys: -0.00001}\nmeasurements:\n" + ROW * 30_000, "2,000"),
    "values.yaml": (lambda: "k:\n" + f"  - [{'1,' * 3000}1]\n" * 3400, "10,000,000 values"),
    "cells.csv": (lambda: "value,error\n" + ("1," * 200 + "1\n") * 60_000, "10,000,000 cells"),
    "large.yaml": (lambda: TWO_ROWS + "#" * 64 * 2**20, "64 MB"),
    "deep.yaml": (lambda: "title: " + "[" * 1_000_000, "20 deep"),
    "chain.yaml": (lambda: CHAIN, "20 deep"),
    "laughs.yaml": (lambda: LAUGHS, "1,000,000 nodes"),
    "formula.yaml": (
        lambda: f"model: {'a+' * 100_000}x\nmeasurements: [{{x: 1, value: 1, error: 1}}]",
        "2,000",
    ),
}


def cap():
    import resource

    resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))


@pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")
@pytest.mark.parametrize("name", EXCESSES)
def test_limits(tmp_path, name):
    content, limit = EXCESSES[name]
    path = write(tmp_path / name, content())
    run = process("check", path, preexec_fn=cap)
    path.unlink()
    assert run.returncode == 2 and limit in run.stderr and len(run.stderr) < 1000, run.stderr[:1000]
