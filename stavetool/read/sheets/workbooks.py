"""An Excel workbook → the CSV that each of its worksheets would be saved as, line for row."""

import csv
import io
import re
import warnings
from decimal import Decimal
from typing import Any

from stavetool.table import MAX_MEASUREMENTS

SUFFIXES = (".xlsx", ".xlsm")
MAX_UNPACKED = 256 * 2**20  # bytes of XML: about five million cells, which take minutes to parse

_MARK = "\0"  # stands before a worksheet's name; no text file holds one
_MOST_ROWS = 2 * MAX_MEASUREMENTS  # with the blank ones


def worksheets(text: str) -> dict[str, str]:
    """A workbook's worksheets by name. Any other text is one sheet without a name."""
    if not text.startswith(_MARK):
        return {"": text}
    return {name: rows for name, _, rows in (page.partition("\n") for page in text.split(_MARK)[1:])}


def as_text(data: bytes) -> str:
    """Raises ValueError with the cause and the mend."""
    import zipfile

    try:
        unpacked = sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(data)).infolist())
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which are not read
            text = _all_sheets(data) if unpacked <= MAX_UNPACKED else None
    except Exception:  # a damaged archive fails in many ways
        mend = "save it again as .xlsx without a password, or as CSV"
        raise ValueError(f"this is not an Excel workbook that can be read; {mend}") from None
    if text is None:
        limits = f"{MAX_UNPACKED // 2**20} MB unpacked or {_MOST_ROWS:,} rows"
        raise ValueError(f"the workbook is over the limit of {limits}; save the worksheet as CSV")
    return text


def _all_sheets(data: bytes) -> str | None:
    from openpyxl import load_workbook

    results, formulas = (
        load_workbook(io.BytesIO(data), read_only=True, data_only=only) for only in (True, False)
    )
    pages = []
    for sheet in results.worksheets:
        if sheet.sheet_state != "visible":
            continue
        typed, page = formulas[sheet.title], io.StringIO()
        sheet.reset_dimensions()  # some programs store wrong ones, which would cut rows off
        typed.reset_dimensions()
        writer = csv.writer(page, lineterminator="\n")
        for number, rows in enumerate(zip(sheet.iter_rows(), typed.iter_rows(values_only=True), strict=True)):
            cells = list(map(_cell, *rows))
            while cells and not cells[-1]:
                cells.pop()
            if number > _MOST_ROWS:
                if cells:
                    return None
                continue
            writer.writerow(cells)
        if page.getvalue().strip():
            pages.append(f"{_MARK}{sheet.title}\n{page.getvalue()}")
    return "".join(pages)


def _cell(cell: Any, formula: Any) -> str:
    value = cell.value
    if value is None:
        # A formula whose result was never stored must not pass for a blank.
        return "" if formula is None or cell.data_type != "n" else str(getattr(formula, "text", formula))
    if isinstance(value, bool) or not isinstance(value, int | float):
        return " ".join(str(value).split())
    style = re.sub(r'"[^"]*"|\\.', "", cell.number_format)
    if "%" in style:
        return f"{Decimal(repr(value)).scaleb(2):f}%"
    # Zeros that the sheet shows are digits that were published. No digit that it hides is dropped.
    padded = f"{value:.{len(style) - 2}f}" if re.fullmatch(r"0\.0+", style) else repr(value)
    return padded if float(padded) == value else repr(value)
