"""Where a sheet's table starts, what separates its cells, and which line is its header."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from itertools import islice

from stavetool.read.fields import OTHER_WORDS
from stavetool.read.labels import split_coverage
from stavetool.read.numbers import shown
from stavetool.read.sheets.cells import MAX_LINE, SPACES, Row, is_numeric, lines_of, split_line
from stavetool.read.sheets.headings import TEXT_KEYS, VALUE_WORD, is_known, read_headings, without_remark
from stavetool.read.sheets.units import are_units

DELIMITERS = ",;\t|"

_HEADER_WITHIN = 200  # lines
_SAMPLE = 20  # lines by which the delimiter of a table without a header is judged
_OUTPUT_MARKS = ({"method", "pieces", "intervals"}, {"method", "coverage", "bias"}, {"chain", "step"})
_SPACED_HEADING = re.compile(r'"([^"]*)"|\[([^\]]*)\]|((?:[^\s(\[]+(?:\s*(?:\([^)]*\)|\[[^\]]*\]))?)+|\S+)')


@dataclass(frozen=True)
class Layout:
    header: Row | None
    start: int  # how many lines stand above the rows
    delimiter: str  # of the rows; a header that is a comment may have another


def find_layout(text: str, picks: Mapping[str, str] | None = None) -> Layout | None:
    """By the first header with a `value` column, or else by the headings or numbers that were picked."""
    lines = [line if len(line) <= MAX_LINE else "\n" for line in islice(lines_of(text), _HEADER_WITHIN)]
    if not picks:
        return _by_header(lines, _known_headings)
    if wanted := [heading for heading in picks.values() if not heading.isdecimal()]:
        return _by_header(lines, lambda line, cells: all(matches(cells, h) for h in wanted) * len(cells))
    numeric = [int(at) - 1 for key, at in picks.items() if read_headings([key])[0][0][0] not in TEXT_KEYS]
    return _by_numbers(lines, numeric)


def guess_layout(text: str) -> Layout | None:
    """Of a table in which no heading is known: it starts where the numbers do."""
    return _by_numbers([line[:MAX_LINE] for line in islice(lines_of(text), _HEADER_WITHIN)], ())


def matches(cells: list[str], heading: str) -> list[int]:
    """The columns that a heading picks: as typed, or else without letter case and brackets."""
    forms: tuple[Callable[[str], str], ...] = (str, lambda cell: without_remark(cell)[0])
    for fold in (str, str.lower):
        for form in forms:
            if found := [i for i, cell in enumerate(cells) if fold(form(cell.strip())) == fold(heading)]:
                return found
    return []


def header_cells(line: str, delimiter: str) -> list[str]:
    line = line.lstrip().lstrip("#%!") if _is_comment(line) else line
    if delimiter != SPACES:
        return split_line(line, delimiter)
    return ["".join(forms) for forms in _SPACED_HEADING.findall(line)]


def _is_comment(line: str) -> bool:
    return line.lstrip().startswith(("#", "% ", "%%", "! "))


def _known_headings(line: str, cells: list[str]) -> int:
    if not ((plain := "value" in line.lower()) or VALUE_WORD.search(line.lower())):
        return 0
    paths, comment = [path for path, _ in read_headings(cells)], _is_comment(line)
    # A title or a comment may well hold such a word as "result", so that takes more to convince.
    least = 1 + comment if plain else max(2, len(paths) * comment)
    count = sum(map(is_known, paths))
    return count if count >= least and any(path[0] == "value" for path in paths) else 0


def _by_header(lines: list[str], score: Callable[[str, list[str]], int]) -> Layout | None:
    spaced: list[tuple[float, int, Layout]] = []
    for index, line in enumerate(lines):
        if (
            not _is_comment(line)
            and any(map(is_numeric, line.split()))
            and any(fit > 1 for fit, *_ in spaced)
        ):
            break  # the rows have begun
        splits = {
            mark: header_cells(line, mark) for mark in DELIMITERS + SPACES if mark in line or mark == ","
        }
        scores = {mark: score(line, cells) for mark, cells in splits.items()}
        marked = [mark for mark in scores if scores[mark] and mark != SPACES and mark in line]
        mark = max(marked or scores, key=scores.__getitem__)
        if not scores[mark]:
            continue
        following = "".join(lines[index + 1 : index + 2])
        if not _is_comment(following) and score(following, header_cells(following, mark)) > scores[mark]:
            continue  # a line of captions over the headings
        header, below = Row(index + 1, line, splits[mark]), _data_lines(lines[index + 1 :])
        foreign = _is_comment(line) and below and (mark == SPACES or not any(mark in each for each in below))
        layout = Layout(header, index + 1, _delimiter(below) if foreign else mark)
        if mark != SPACES:
            return layout
        # Any sentence is words between spaces, so the rows must bear it out, and a better header wins.
        paths = [path for path, _ in read_headings(header.cells)]
        known = sum(map(is_known, paths)) / len(paths)
        cells = split_line(below[0], layout.delimiter) if below else []
        fits = abs(len(cells) - len(paths)) <= 1 and any(map(is_numeric, cells))
        if fits or known == 1 or (scores[mark] == len(paths) and cells):
            spaced.append((2 * fits + known, index, layout))
    return max(spaced, key=lambda each: each[:2])[2] if spaced else None


def _data_lines(lines: list[str]) -> list[str]:
    return [line for line in lines if not _is_comment(line) and re.search(r"(?<![\w^-])-?\d", line)][:_SAMPLE]


def _delimiter(sample: list[str]) -> str:
    """Of rows of numbers. The first may yet be a title."""
    for mark in ";|\t":
        if all(mark in line.strip() for line in sample[1:] or sample):
            cells = [cell for line in sample[1:] or sample for cell in split_line(line, mark)]
            if not any(len(words := cell.split()) > 1 and all(map(is_numeric, words)) for cell in cells):
                return mark

    def numbers(mark: str) -> int:
        return sum(is_numeric(cell) for line in sample for cell in split_line(line, mark))

    return max(SPACES + ",", key=numbers) if any("," in line for line in sample) else SPACES


def _is_datum(cell: str) -> bool:
    """Generous, so that a first row with a slip in it is refused, and not dropped as the header."""
    if re.fullmatch(r"(?i)\s*(nan|n/?a|[-+]?inf|[-–—?]|#\S+[!?])\s*", cell):
        return True
    if not re.match(r"\s*[-+−–±(<>≈~$]*\s?[.,]?\d(?!\d*(?:st|nd|rd|th)|\d*[A-Z][a-z]?/)", cell):
        return False
    return split_coverage(without_remark(cell)[0])[0] is None


def _by_numbers(lines: list[str], numeric: Collection[int]) -> Layout | None:
    delimiter = _delimiter(sample) if (sample := _data_lines(lines)) else SPACES
    widths = [len(split_line(line, delimiter)) for line in sample]
    for start in range(len(lines)):
        cells = [] if _is_comment(lines[start]) else split_line(lines[start], delimiter)
        units = are_units([cell for i, cell in enumerate(cells) if not numeric or i in numeric])
        found = [] if units else [i for i, cell in enumerate(cells) if _is_datum(cell)]
        # A title may hold a number, but it is not as wide as the rows and has no second one.
        if any(not numeric or i in numeric for i in found) and (len(found) > 1 or len(cells) == widths[-1]):
            break
    else:
        return None
    above = [(number, line) for number, line in enumerate(lines[:start], 1) if re.search(r"\w", line)]
    # The line just above may be the units, so the one over it is tried first.
    for number, line in above[-2:]:
        for mark in (delimiter, ",") if _is_comment(line) else (delimiter,):
            headings = header_cells(line, mark)
            spare = _is_comment(line) and delimiter == SPACES  # such headers often outlive a last column
            alike = 0 <= len(headings) - len(cells) <= spare and not any(map(is_numeric, headings))
            if alike and (number == above[-1][0] or are_units(header_cells(above[-1][1], delimiter))):
                return Layout(Row(number, line, headings), number, delimiter)
    return Layout(None, start, delimiter)


def missing_header(text: str, picks: Mapping[str, str]) -> tuple[int, str]:
    """The line to point at where `find_layout` finds nothing, and the cause and the mend."""
    layout = guess_layout(text)
    header = layout.header if layout else None
    line = header.line if header else layout.start + 1 if layout else 1
    headings = [cell.strip() for cell in header.cells if cell.strip()] if header else []
    listed = ", ".join(map(shown, headings[:12])) + ", …" * (len(headings) > 12)
    if picks:
        words = [each for each in picks.values() if not each.isdecimal()]
        lines = [line[:MAX_LINE] for line in islice(lines_of(text), _HEADER_WITHIN)]
        seen = [headings] if headings else [header_cells(each, SPACES) for each in lines]
        if absent := [word for word in words if not any(matches(cells, word) for cells in seen)] or words:
            mend = f"the headings are {listed}" if headings else "pick columns by their numbers, from 1"
            return line, f"no header has a column called {shown(absent[0])}; {mend}"
        return line, "no row has a number in the picked columns; count the columns from 1"
    keys = [path[0] for path, _ in read_headings(headings)]
    meant = {key: OTHER_WORDS[key] for key in keys if key in OTHER_WORDS and not is_known((key,))}
    if "value" in meant.values():
        mend = "rename " + " and ".join(f"{shown(key)} to {word}" for key, word in meant.items())
    elif headings:
        mend = f"rename one of {listed}"
    else:
        mend = "add one such as name,value,stat,sys"
    return (
        line,
        f"no header has a column called value; {mend}, or pick columns, as in --columns value=2,error=3",
    )


def is_output(text: str) -> bool:
    """Whether stave wrote this sheet: results, a scan, a toy study or a posterior's samples."""
    headings = set(text[:1000].partition("\n")[0].split(","))
    return any(headings >= marks for marks in _OUTPUT_MARKS)
