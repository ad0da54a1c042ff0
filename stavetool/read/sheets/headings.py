"""Finding a sheet's header, and what each heading means."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import islice

from stavetool.read.fields import OTHER_WORDS, standard_key
from stavetool.read.numbers import shown, source_name
from stavetool.read.sheets.cells import MAX_LINE, lines_of
from stavetool.read.yaml.rows import KEYS, UNNAMED_SOURCES

DELIMITERS = ",;\t|"

_HEADER_WITHIN = 200  # lines
_OUTPUT_MARKS = ({"method", "pieces", "intervals"}, {"method", "coverage", "bias"}, {"chain", "step"})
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
        ("value",): "values, val, measured value, central value, result, estimate, y",
        ("error",): "errors, err, uncertainty, uncertainties, unc, sigma, σ, ±, +/-, standard error, "
        "standard uncertainty, dy, ey, yerr, y_err, y_error, sigma_y",
        ("value", "name", "note"): "measurement",
        ("name", "note"): "label, study",
        ("name", "group", "note"): "experiment, collaboration, laboratory, lab",
        ("note",): "notes, comment, comments, remark, remarks, year, date, method, doi",
    }.items()
    for word in words.split(", ")
} | dict.fromkeys(("author", "authors", "source", "reference", "ref"), ("name", "note"))
_VALUE_WORD = re.compile("|".join(rf"\b{word}\b" for word, keys in _EVERYDAY.items() if "value" in keys))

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
    return headings


def _as_spelt(heading: str) -> Heading:
    spelt = re.sub(r"(?<=\w)[ ._]?([-+])(?=$| ?[(\[])", lambda sign: _SIDES[sign[1]], heading.strip())
    spelt = _IN_WORDS.sub(lambda words: source_name(words[0]), spelt)
    match = _HEADING.fullmatch("error." * bool(_LONE_SIDE.match(spelt)) + spelt) if len(spelt) < 200 else None
    if match is None:
        return (heading,), ""
    parts = standard_key(match["key"]), (match["source"] or "").strip(), (match["side"] or "").lower()
    return (parts[0], *filter(None, parts[1:])), (match["remark"] or "").strip()


def _top_lines(text: str) -> Iterator[tuple[int, str]]:
    lines = enumerate(islice(lines_of(text), _HEADER_WITHIN))
    return ((index, line) for index, line in lines if len(line) <= MAX_LINE)


def _keys(line: str, delimiter: str) -> list[str]:
    cells = next(csv.reader([line.lstrip("#")], delimiter=delimiter, skipinitialspace=True))
    return [path[0] for path, _ in read_headings(cells)]


def find_header(text: str) -> tuple[int, str] | None:
    """The index of the first line with a `value` column, and the delimiter that it uses."""
    for index, line in _top_lines(text):
        if (plain := "value" in line.lower()) or _VALUE_WORD.search(line.lower()):
            known, comment = {}, line.startswith("#")
            for delimiter in DELIMITERS:
                keys = _keys(line, delimiter)
                # A title or a comment may well hold such a word as "result", so that takes more to convince.
                least = 1 + comment if plain else max(2, len(keys) * comment)
                if "value" in keys and (count := sum(key in KEYS for key in keys)) >= least:
                    known[delimiter] = count
            if known:
                return index, max(known, key=known.__getitem__)
    return None


def missing_header(text: str) -> tuple[int, str]:
    """The line to blame where `find_header` finds none, and the mend."""
    for index, line in _top_lines(text):
        keys = _keys(line, max(DELIMITERS, key=line.count))
        meant = {key: OTHER_WORDS[key] for key in keys if OTHER_WORDS.get(key) in KEYS}
        if "value" in meant.values() and len(keys) > 1:
            return index + 1, "rename " + " and ".join(f"{shown(k)} to {word}" for k, word in meant.items())
    return 1, "add one such as name,value,stat,sys, separated by commas, semicolons or tabs"


def is_output(text: str) -> bool:
    """Whether stave wrote this sheet: results, a scan, a toy study or a posterior's samples."""
    headings = set(text[:1000].partition("\n")[0].split(","))
    return any(headings >= marks for marks in _OUTPUT_MARKS)
