"""Groups, included files, correlations between sources and post-fit inputs."""

import numpy as np
import pytest
from running import write

from stavetool.blocks import dense
from stavetool.errors import InputError
from stavetool.read import load, read_documents
from stavetool.studies.knobs import between_groups_knob

ROWS = "measurements:\n" + "".join(
    f"  - {{name: {group}{n}, group: {group}, value: {n}, stat: 1, sys: {{s: 0.5}}}}\n"
    for group in "AB"
    for n in (1, 2)
)
TWO = "measurements: [{value: 1, stat: 1, sys: {s: 0.5}}, {value: 2, stat: 1, sys: {s: 0.5}}]\n"
FITS = """groups:
  A: {postfit: {names: [a, jes], covariance: [[0.2], [0.1, 0.5]], pulls: {jes: 0.7}}}
  B: {postfit: {names: [jes, b], covariance: [[0.4], [-0.1, 0.3]]}}
measurements: [{name: a, group: A, value: 1}, {name: b, group: B, value: 2}]
"""


@pytest.fixture
def read(tmp_path):
    def read(text, **others):
        for name, content in others.items():
            write(tmp_path / name.replace("_", "."), content)
        table, problems = next(
            (d.table, d.diagnostics) for d in read_documents([str(write(tmp_path / "top.yaml", text))])
        )
        if problems:
            raise InputError(*problems)
        return table

    return read


def source(table, name="s"):
    return next(each for each in table.sources if each.name == name)


def pairs(table, name="s"):
    """The correlations within the first group, within the second, and between them."""
    rho = dense(np.arange(4), source(table, name).blocks)
    assert np.ptp(rho[:2, 2:]) == 0
    return rho[0, 1], rho[2, 3], rho[0, 2]


@pytest.mark.parametrize(
    ("text", "expected", "word"),
    [
        ("sources: {s: {correlation: {within: 1, between: 0}}}", (1, 1, 0), "group"),
        ("sources: {s: {correlation: {within: 0.3, between: 0.3}}}", (0.3, 0.3, 0.3), "0.3"),
        ("sources: {s: {within: 0.8, between: 0.5}}", (0.8, 0.8, 0.5), "0.8 within, 0.5 between"),
        ("sources: {s: 0.2}\ngroups: {A: {correlation: {s: 0.7}}}", (0.7, 0.2, 0.2), "by group"),
        ("sources: {s: group}\ngroups: {B: {correlation: {s: [[1], [-0.4, 1]]}}}", (1, -0.4, 0), "by group"),
        ("sources: {s: none}\ngroups: {B: {correlation: {s: full}}}", (0, 1, 0), "by group"),
        ("sources: {'*': full}", (1, 1, 1), "full"),
        ("sources: {'*': full, s: group}", (1, 1, 0), "group"),
        ("sources: {'s*': full, s: {r: 0.2}}", (1, 1, 1), "full"),
    ],
)
def test_correlations_by_group(read, text, expected, word):
    table = read(ROWS + text)
    assert (pairs(table), source(table).assumption, pairs(table, "stat")) == (expected, word, (0, 0, 0))


def test_a_groups_covariance_and_its_rounding(read):
    table = read(ROWS + "sources: {s: none}\ngroups: {B: {covariance: {sys: [[4.00], [0.6, 9.00]]}}}")
    sys = source(table, "sys")
    assert (sys.rows.tolist(), sys.up.tolist()) == ([2, 3], [2, 3])
    assert (sys.blocks[0].correlation[0, 1], sys.blocks[0].rounding) == pytest.approx((0.1, 0.05 / 6))


@pytest.mark.parametrize(
    ("top", "first", "second", "expected"),
    [
        ("", "full", "full", (1, 1, 1)),
        ("", "group", "none", (1, 0, 0)),
        ("sources: {s: group}", "full", "0.3", (1, 1, 0)),
        ("sources: {s: {r: 0.2}}", "0.3", "0.3", (0.3, 0.3, 0.3)),
        ("sources: {s: {correlation: {between: 0.1}}}", "full", "[[1], [0.3, 1]]", (1, 0.3, 0.1)),
    ],
)
def test_included_sources_of_one_name_are_one(read, top, first, second, expected):
    files = {"a_yaml": TWO + f"sources: {{s: {first}}}", "b_yaml": TWO + f"sources: {{s: {second}}}"}
    assert pairs(read("include: [a.yaml, b.yaml]\n" + top, **files)) == expected


def test_an_included_file_keeps_what_is_its_own(read):
    table = read(
        "r: 0.1\ninclude: [a.yaml, b.csv]",
        a_yaml=TWO + "r: 0.4\nunit: GeV\nsources: {stat: 0.5, s: group}\nexpect: {method: chi2, value: 1}",
        b_csv="value,stat,sys.s (group)\n3,10%,1\n4,10%,1\n",
    )
    assert (table.groups, table.unit, table.expectations) == (("a", "a", "b", "b"), "GeV", ())
    assert (pairs(table, "stat"), source(table).r.tolist()) == ((0.5, 0, 0), [0.4, 0.4, 0.1, 0.1])
    assert source(table, "stat").up == pytest.approx([1, 1, 0.3, 0.4])
    assert table.places[2].path.endswith("b.csv")


def test_digests_and_batches_cover_included_files(read, tmp_path):
    tables = [read("include: a.yaml", a_yaml=f"measurements: [{value}(1)]") for value in (1, 2)]
    assert tables[0].digest != tables[1].digest
    assert load(tmp_path).values.tolist() == [2]
    write(tmp_path / "a.yaml", "include: top.yaml")
    with pytest.raises(InputError, match="cycle"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        ("include: top.yaml", "", "a.yaml:1:10: error: .*cycle, top.yaml → a.yaml → top.yaml"),
        ("include: b.yaml", "", "included twice"),
        ("measurements: [{value: 1, eror: 1}]", "", "a.yaml:1:27: error: unknown key"),
        ("measurements: [1(1)]\n---\nmeasurements: [1(1)]", "", "holds 2 combinations"),
        (TWO + "sources: {s: full}", TWO + "sources: {s: none}", "different correlations"),
        ("measurements: [1(1)]\nunit: MeV", "measurements: [1(1)]\nunit: GeV", "never converted"),
        (*[f"measurements: [1(1)]\nparameters: {{mu: {{min: {low}}}}}" for low in (0, 1)], "another way"),
        (*["measurements: [1 ± 1 (stat) ± 1 (jes)]"] * 2, "b.yaml.*must be stated"),
    ],
)
def test_refused_includes(read, first, second, cause):
    with pytest.raises(InputError, match=cause):
        read("include: [a.yaml, b.yaml]", a_yaml=first, b_yaml=second or "measurements: [1(1)]")


@pytest.mark.parametrize("form", ["covariance", "hessian"])
def test_a_postfit_gives_back_its_covariance(read, form):
    root = np.random.default_rng(1).normal(size=(4, 4))
    hessian = root @ root.T + np.eye(4)
    published = np.linalg.inv(hessian)
    matrix = (hessian if form == "hessian" else published).tolist()
    table = read(
        f"groups: {{A: {{postfit: {{names: [u, w, m, v], {form}: {matrix}, pulls: {{v: 0.5}}}}}}}}\n"
        "measurements:\n  - {group: A, quantity: m, value: 1, sys: {extra: 3}}\n"
        "  - {group: A, quantity: w, value: 2}"
    )
    (fit,), stat = table.postfits, source(table, "stat")
    shifts = np.array([source(table, name).up for name in fit.sources]).T
    left = np.outer(stat.up, stat.up) * stat.blocks[0].matrix()
    assert (fit.sources, fit.pulls.tolist(), table.values.tolist()) == (("u", "v"), [0, 0.5], [1, 2])
    assert shifts @ fit.covariance == pytest.approx(published[np.ix_([2, 1], [0, 3])])
    assert left + shifts @ fit.covariance @ shifts.T == pytest.approx(published[np.ix_([2, 1], [2, 1])])
    assert (source(table, "u").blocks[0].correlation, source(table, "extra").up.tolist()) == (1, [3])


def test_a_postfit_source_that_groups_share(read):
    full, apart = (read(FITS + f"sources: {{jes: {word}}}") for word in ("full", "group"))
    assert source(full, "jes").up == pytest.approx([0.2, -0.25])
    assert (len(source(full, "jes").blocks), source(apart, "jes").blocks) == (1, ())
    partly = read(FITS + "sources: {jes: {correlation: {within: 1, between: 0.5}}}")
    other = between_groups_knob(full, "jes").turn(full, 0.2)
    for table in (partly, *(between_groups_knob(each, "jes").turn(each, 0.5) for each in (full, other))):
        assert table.source_correlations == (("jes:A", "jes:B", 0.5),)
        assert [fit.sources for fit in table.postfits] == [("jes:A",), ("jes:B",)]


def test_linked_sources_keep_their_signs(read):
    table = read(
        "source_correlations: [[U, v, 0.5]]\n"
        "measurements: [{value: 1, stat: 1, sys: {u: -2}}, {value: 1, stat: 1, sys: {v: 1}}]"
    )
    assert (table.source_correlations, source(table, "u").up.tolist()) == ((("u", "v", 0.5),), [-2])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (FITS, "must be stated"),
        (FITS.replace("[0.1, 0.5]", "[0.1, 0.05]") + "sources: {jes: full}", "not positive definite"),
        (FITS.replace("{jes: 0.7}", "{jez: 0.7}") + "sources: {jes: full}", "did you mean 'jes'"),
        (FITS.replace("value: 1}", "value: 1, stat: 1}") + "sources: {jes: full}", "already gives 'stat'"),
        (FITS.replace("[a, jes]", "[aa, jes]"), "none of these names"),
        (ROWS + "sources: {s: full}\ngroups: {C: {correlation: {s: 0}}}", "no measurement is in the group"),
        (ROWS + "sources: {s: full}\ngroups: {A: {correlation: {sta: 0.1}}}", "did you mean 'stat'"),
        (ROWS + "sources: {s: full}\ngroups: {A: {correlation: 0.1}}", "by source"),
        (ROWS + "groups: {A: {correlation: {s: 0.1}}}", "must be stated"),
        (ROWS + "sources: {s: full}\nsource_correlations: [[s, stat, 0.5]]", "not one nuisance"),
        (TWO + "sources: {s: {correlation: {within: 1, between: 0.5}}}", "no measurement has a group"),
        (
            "measurements: [{value: 1, stat: 1, sys: {u: 1, v: 1, w: 1}}]\n"
            "source_correlations: [[u, v, 0.9], [v, w, 0.9]]",
            "semi-definite",
        ),
    ],
)
def test_refusals(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


@pytest.mark.parametrize("rho", [0, 0.2, 1])
def test_a_scan_between_groups_leaves_the_rest(read, rho):
    table = read(ROWS + "sources: {s: full}\ngroups: {A: {correlation: {s: 0.9}}}")
    assert pairs(between_groups_knob(table, "s").turn(table, rho)) == (0.9, 1, rho)
