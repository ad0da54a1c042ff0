"""Whole inputs for Hypothesis to build and shrink. A document is an input file as plain dicts and lists.

STAVE_SEEDS=10 tries ten times as many. STAVE_SHRINK=0 reports the first failing input as it was drawn.
"""

import math
import os
import tempfile
from pathlib import Path

import pytest
import yaml
from hypothesis import Phase, currently_in_test_context, given, note, seed, settings
from hypothesis import strategies as st

import stavetool

SHAPES = ("average", "quantities", "line", "curve", "theory", "formulas", "relation")
FEATURES = frozenset(
    {
        *("asymmetric stat and sys", "asymmetric sources", "signed", "up and down", "percentages", "r"),
        *("none", "full", "group", "rho", "within and between", "source_correlations"),
        *("ratios", "derived", "x_error", "bins", "bounds", "constraints", "exclusions"),
    }
)
ASYMMETRY = {"asymmetric stat and sys", "asymmetric sources", "up and down"}
TOTAL = 30  # of the three quantities in the relation

# For each shape, the true parameters, and the rows that determine them with a degree of freedom to spare.
TRUTHS = {
    "average": ({"mu": 10}, ["mu"] * 2),
    "quantities": ({"p": 10, "q": 14}, ["p", "q", "p"]),
    "line": ({"a": 10, "b": 1}, [None] * 4),
    "curve": ({"a": 30, "b": 0.2}, [None] * 4),
    "theory": ({"a": 1, "b": 2}, [None] * 4),
    "formulas": ({"p": 10, "q": 14}, ["p", "q", "link"]),
    "relation": ({"p": 10, "q": 12, "s": 8}, ["p", "q", "s"]),
}
SLOPES = [(1, 0.2), (-0.3, 1), (0.8, -0.9), (1.2, 0.7), (-1, 0.4), (0.1, -1.3), (0.5, 0.5)]
# Added row by row, so that not even a shrunk input has two equally good solutions.
UNEVEN = [0, 0.13, -0.07, 0.29, -0.18, 0.04, -0.31]


def tenths(low, high):
    return st.integers(round(10 * low), round(10 * high)).map(lambda count: count / 10)


def written(up, down):
    """An uncertainty with these signed shifts."""
    if up == -down:
        return up
    return {"plus": up, "minus": abs(down)} if up * down < 0 else {"up": up, "down": down}


def unit_of(row):
    """The size of a row's errors, next to those of the others."""
    return 0.1 if "/" in row.get("measures", "") else 1


def _has(draw, features, feature, one_in=2):
    return feature in features and draw(st.integers(1, one_in)) == one_in


def _size(draw, row, asymmetric=False, signed=False, same_sign=False, percent=False):
    up = draw(tenths(0.3, 1.5))
    down = -up * (draw(st.sampled_from([1, 0.5, 2, 0.8, 1.3])) if asymmetric else 1)
    if same_sign and draw(st.booleans()):
        down = -down / 4
    if signed and draw(st.booleans()):
        up, down = -up, -down
    size = written(*(round(shift * (4 if percent else unit_of(row)), 4) for shift in (up, down)))
    if percent:
        return {side: f"{n}%" for side, n in size.items()} if isinstance(size, dict) else f"{size}%"
    return size


def _add_groups(draw, rows):
    for index, row in enumerate(rows):
        if "group" not in row:
            row["group"] = draw(st.sampled_from(["South", "North"])) if index > 1 else "North"


def add_source(draw, document, name, correlation, features):
    """Put one more source on the first two rows and on some of the others."""
    shared = correlation != "none"
    # A matrix with several effects has no one way to cut it, so their sides and r would be a convention.
    plain = isinstance(correlation, dict)
    if plain or correlation == "group":
        _add_groups(draw, document["measurements"])
    style = {
        "asymmetric": not plain and _has(draw, features, "asymmetric sources"),
        "signed": shared and _has(draw, features, "signed", 3),
        "same_sign": correlation == "full" and _has(draw, features, "up and down", 4),
        "percent": _has(draw, features, "percentages", 4),
    }
    r = draw(st.sampled_from([0, 0.2, 0.4])) if "r" in features and not plain else 0
    document.setdefault("sources", {})[name] = {"correlation": correlation, "r": r}
    for index, row in enumerate(document["measurements"]):
        if index < 2 or draw(st.integers(0, 3)) < 3:
            row["sys"][name] = _size(draw, row, **style)


def correlations(features):
    kinds = {
        "full": st.just("full"),
        "none": st.just("none"),
        "rho": st.sampled_from([0.5, 0.2, 0.9]),
        "group": st.just("group"),
        "within and between": st.sampled_from(
            [{"within": 1, "between": 0.5}, {"within": 0.7, "between": 0.2}]
        ),
    }
    return st.one_of([kind for name, kind in kinds.items() if name in features])


def _subject(draw, shape, index, measured, features):
    """The keys that say what a row measures, and its true value."""
    truth = TRUTHS[shape][0]
    if shape == "theory":
        a, b = SLOPES[index]
        return {"theory": 10 + index, "slopes": {"a": a, "b": b}}, 10 + index + a * truth["a"] + b * truth[
            "b"
        ]
    if shape in ("line", "curve"):
        x = [0, 4, 2, 6, 1, 5, 3][index]
        true = truth["a"] + truth["b"] * x if shape == "line" else truth["a"] * math.exp(-truth["b"] * x)
        if "bins" in features:
            return {"bin": [x - 1, x + 1]}, true
        return {"x": x} | (
            {"x_error": draw(tenths(0.1, 0.4))} if _has(draw, features, "x_error") else {}
        ), true
    if measured == "link":
        if _has(draw, features, "ratios"):
            return {"measures": "q/p"}, truth["q"] / truth["p"]
        return {"measures": "p + q"}, truth["p"] + truth["q"]
    return ({} if shape == "average" else {"quantity": measured}), truth[measured]


def _parameters(draw, shape, features):
    truth = TRUTHS[shape][0]
    described = {name: {"start": value} for name, value in truth.items()} if shape == "curve" else {}
    # Only `q`, of the quantities: the others are replaced where a relation or a formula is substituted.
    name = "q" if "q" in truth else draw(st.sampled_from(list(truth)))
    unit = {("line", "b"): 0.2, ("curve", "b"): 0.02}.get((shape, name), 1)
    if _has(draw, features, "bounds", 4):
        side = draw(st.sampled_from(["min", "max"]))
        bound = round(truth[name] + unit * draw(tenths(-0.5, 1)) * (1 if side == "max" else -1), 4)
        described[name] = {side: bound}
    if _has(draw, features, "constraints", 4):
        value, error = truth[name] + unit * draw(tenths(-2, 2)), unit * draw(tenths(0.5, 2))
        r = draw(st.sampled_from([0, 0.3])) if "r" in features else 0
        control = {"value": round(value, 4), "error": round(error, 4), "r": r}
        described.setdefault(name, {})["constraint"] = control
    return described


@st.composite
def documents(draw, shapes=SHAPES, without=(), scatter=3, most_sources=2):
    """An input of one of the shapes, which may have any feature that is not in `without`."""
    assert set(without) <= FEATURES
    shape, features = draw(st.sampled_from(shapes)), set(FEATURES) - set(without)
    document = {"line": {"model": "a + b*x"}, "curve": {"model": "a*exp(-b*x)"}}.get(shape, {})
    if not (document and _has(draw, features, "bins", 4)):
        features.discard("bins")
    # A percentage could be of the curve at the measured x or at the true one, so the two are kept apart.
    features.discard("percentages" if document and _has(draw, features, "x_error") else "x_error")
    needed = TRUTHS[shape][1]
    more = draw(st.lists(st.sampled_from(needed), max_size=4 if shape == "average" else 3))
    rows = []
    for index, measured in enumerate(needed + more):
        subject, true = _subject(draw, shape, index, measured, features)
        value = true + unit_of(subject) * (draw(tenths(-scatter, scatter)) + UNEVEN[index])
        row = {"name": "ABCDEFG"[index], **subject, "value": round(value, 3), "sys": {}}
        row["stat"] = _size(draw, row, _has(draw, features, "asymmetric stat and sys", 3))
        if draw(st.booleans()):
            row["sys"][f"own{index}"] = _size(draw, row, _has(draw, features, "asymmetric stat and sys", 3))
            row["r"] = draw(st.sampled_from([0.2, 0, 0.5])) if "r" in features else 0
        if index >= len(needed) and _has(draw, features, "exclusions", 4):
            row["exclude"] = True
        rows.append(row)
    document["measurements"] = rows

    kinds = draw(st.lists(correlations(features), max_size=most_sources))
    linked = most_sources > 1 and _has(draw, features, "source_correlations", 6)
    for name, kind in zip(("lumi", "scale"), ["full", "full"] if linked else kinds, strict=False):
        add_source(draw, document, name, kind, features - ({"r"} if linked else set()))
    if linked:
        document["source_correlations"] = [["lumi", "scale", draw(st.sampled_from([0.5, -0.3, 0.9]))]]
    if draw(st.booleans()):
        _add_groups(draw, rows)

    if described := _parameters(draw, shape, features):
        document["parameters"] = described
    if shape == "relation":
        document["relations"] = [f"p + q + s = {TOTAL}"]
    if "q" in TRUTHS[shape][0] and _has(draw, features, "derived"):
        document["derived"] = {"D": "p/q" if _has(draw, features, "ratios") else "p - q"}
    return document


def as_text(document):
    def tidy(row):
        """A row's own systematic is its `sys`, where it has no other."""
        named = row.get("sys")
        if not isinstance(named, dict) or not all(name.startswith("own") for name in named):
            return row
        rest = {key: item for key, item in row.items() if key != "sys"}
        return rest | dict(zip(["sys"], named.values(), strict=False))

    class Plain(yaml.SafeDumper):
        def ignore_aliases(self, data):
            return True

    head = {key: item for key, item in document.items() if key != "measurements"}
    lines = [
        f"{key}: {yaml.dump(item, Dumper=Plain, **FLOW).removesuffix(END)}" for key, item in head.items()
    ]
    rows = [f"  - {yaml.dump(tidy(row), Dumper=Plain, **FLOW)}" for row in document["measurements"]]
    return "".join([*lines, "measurements:\n", *rows])


FLOW, END = {"default_flow_style": True, "sort_keys": False, "width": 1000}, "...\n"


def table_of(document):
    """The document, written to a file and loaded. A failing test prints the file."""
    text = as_text(document)
    if currently_in_test_context():
        note(f"---\n{text}")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "input.yaml")
        path.write_text(text, encoding="utf-8")
        return stavetool.load(path)


def for_methods(**counts):
    """Run a test of (method, draw) on so many inputs for each method, and on other inputs for each."""
    phases = [Phase.generate, *[Phase.shrink] * int(os.environ.get("STAVE_SHRINK", 1))]

    def build(check):
        @pytest.mark.parametrize("method", counts)
        def test(method):
            # The first input that Hypothesis tries is always the simplest, so it is not counted.
            count = 1 + counts[method] * int(os.environ.get("STAVE_SEEDS", 1))

            @seed(f"{check.__name__} {method}")
            @settings(max_examples=count, phases=phases, report_multiple_bugs=False)
            @given(st.data())
            def run(data):
                check(method, data.draw)

            run()

        return test

    return build
