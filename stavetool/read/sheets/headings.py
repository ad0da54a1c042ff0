"""What each heading of a sheet means."""

import re
from collections.abc import Iterable

from stavetool.read.fields import standard_key
from stavetool.read.labels import source_name, split_coverage
from stavetool.read.yaml.rows import UNNAMED_SOURCES

TEXT_KEYS = ("name", "group", "note", "quantity", "measures", "exclude")
NUMBER_KEYS = ("value", *UNNAMED_SOURCES, "variance", "k", "dof", "r", "x", "x_error", "theory")
SIDES = ("plus", "minus", "up", "down")
EXPANDED = "U"  # the one heading whose letter case matters: u is a standard uncertainty, and U is k times it

_NAMED = re.compile(r"(at|slope)s?\.\s*([^(\[]+?)\s*(?:[(\[](.*)[)\]])?", re.IGNORECASE)
_REMARK = re.compile(r"(.*?)\s*(?:[(\[](.*)[)\]])?", re.DOTALL)
_SHIFT = re.compile(r"(.+)\.(up|down)", re.IGNORECASE)
# Headings that are told by their letters alone, whatever spaces, points and underscores part them.
_RUN_TOGETHER = {
    word: path
    for path, words in {
        ("se",): "se sei sem stderr stderror standarderror standarduncertainty",
        ("x_error",): "xerror xerr errx dx ex sigmax",
        ("bin", "low"): "binlow binlo xlow xlo xmin",
        ("bin", "high"): "binhigh binhi xhigh xhi xmax",
        ("variance",): "variance var vi",
        ("dof",): "dof df degreesoffreedom",
        ("k",): "coveragefactor",
        (EXPANDED,): "expandeduncertainty u95",
    }.items()
    for word in words.split()
}
_HEADING = re.compile(
    r"(?P<key>[^.(\[]*?)(?:\.(?!(?:plus|minus)\b)(?P<source>.*?))??(?:[._ ](?P<side>plus|minus))?"
    r"\s*(?:[(\[](?P<remark>.*)[)\]])?",
    re.IGNORECASE | re.DOTALL,
)
_SIDES = {"+": ".plus", "-": ".minus"}
_LONE_SIDE = re.compile(r"(plus|minus)\s*($|[(\[])", re.IGNORECASE)
# `sys.unc` is left to name a source, as it often stands for "uncorrelated".
_IN_WORDS = re.compile(
    r"^(?:(?:stat|sys|tot)[a-z]*(?:\.?[ _]+|\.?(?=err))(?:err|unc)[a-z]*|statistical|systematics?)", re.I
)
# Everyday headings, each with the keys that it may stand for. It takes the first that no other column has,
# and those higher up choose first. `mean` is left out, as the error beside one may be a sample's spread.
_EVERYDAY = {
    word: keys
    for keys, words in {
        ("value",): "values, val, measured value, central value, result, estimate, y, yi",
        ("error",): "errors, err, uncertainty, uncertainties, unc, sigma, σ, ±, +/-, se, u, "
        "dy, ey, yerr, y_err, y_error, sigma_y",
        ("value", "name", "note"): "measurement",
        ("name", "note"): "label, study",
        ("name", "group", "note"): "experiment, collaboration, laboratory, lab",
        ("note",): "notes, comment, comments, remark, remarks, year, date, method, doi",
    }.items()
    for word in words.split(", ")
} | dict.fromkeys(("author", "authors", "source", "reference", "ref"), ("name", "note"))
VALUE_WORD = re.compile("|".join(rf"\b{word}\b" for word, keys in _EVERYDAY.items() if "value" in keys))

Heading = tuple[tuple[str, ...], str]  # where a column's cells go in a measurement, and what is in brackets


def read_headings(typed: Iterable[str]) -> list[Heading]:
    """What each column of a header holds."""
    headings = list(map(_as_spelt, typed))
    taken, meanings = {path[0] for path, _ in headings}, {}
    for word, keys in _EVERYDAY.items():
        if word in taken:
            meanings[word] = next((key for key in keys if key not in taken), keys[-1])
            taken.add(meanings[word])
    for index, ((word, *rest), remark) in enumerate(headings):
        key = meanings.get(word, word)
        if key == "error" and source_name(remark) in UNNAMED_SOURCES:  # as in `error (stat)`
            key, remark = source_name(remark), ""
        headings[index] = (key, *rest), remark
    paths = {path for path, _ in headings}
    return [(_with_shift(path, paths), remark) for path, remark in headings]


def _with_shift(path: tuple[str, ...], paths: set[tuple[str, ...]]) -> tuple[str, ...]:
    """`sys.jes.up` is one side of jes. `sys.up` is a source called up, unless `sys.down` stands beside it."""
    if len(path) != 2 or path[0] not in UNNAMED_SOURCES:
        return path
    if match := _SHIFT.fullmatch(path[1]):
        return path[0], match[1], match[2].lower()
    if (side := path[1].lower()) not in ("up", "down"):
        return path
    if path[0] != "sys":
        return path[0], side
    paired = {("sys", "up"), ("sys", "down")} <= {tuple(map(str.lower, each)) for each in paths}
    return ("sys", "sys", side) if paired else path


def _as_spelt(heading: str) -> Heading:
    words, remark = without_remark(heading)
    if words == EXPANDED:
        return (EXPANDED,), remark
    if path := _RUN_TOGETHER.get(re.sub("[ ._]", "", words.lower())):
        return path, remark
    if len(heading) < 200 and (named := _NAMED.fullmatch(heading.strip())):
        return ("at" if named[1].lower() == "at" else "slopes", named[2]), remark
    coverage, rest = split_coverage(words) if "sys." not in words.lower() else (None, words)
    if coverage:  # as in `2σ` and `error 2σ`
        stated = words.replace(rest, "", 1).strip(" ,;±")
        return _as_spelt(rest or "error")[0], ", ".join(filter(None, (stated, remark)))
    spelt = re.sub(r"(?<=\w)[ ._]?([-+])(?=$| ?[(\[])", lambda sign: _SIDES[sign[1]], heading.strip())
    spelt = _IN_WORDS.sub(lambda words: source_name(words[0]), spelt)
    match = _HEADING.fullmatch("error." * bool(_LONE_SIDE.match(spelt)) + spelt) if len(spelt) < 200 else None
    if match is None:
        return (heading,), ""
    parts = standard_key(match["key"]), (match["source"] or "").strip(), (match["side"] or "").lower()
    return (parts[0], *filter(None, parts[1:])), (match["remark"] or "").strip()


def is_known(path: tuple[str, ...]) -> bool:
    key, *rest = path
    if key in ("at", "slopes"):
        return bool(rest)
    if key == "bin":
        return rest in (["low"], ["high"])
    if key in UNNAMED_SOURCES:
        return key == "sys" or not rest or rest[0] in SIDES
    return not rest and key in (*TEXT_KEYS, *NUMBER_KEYS, EXPANDED)


def is_standard(heading: str) -> bool:
    """Whether a heading says of itself that it holds one standard deviation."""
    return _as_spelt(heading)[0] in (("u",), ("se",))


def without_remark(heading: str) -> tuple[str, str]:
    """A heading's words, and what it has in brackets."""
    match = _REMARK.fullmatch(heading.strip()) if len(heading) < 200 else None
    return (match[1], (match[2] or "").strip()) if match else (heading, "")
