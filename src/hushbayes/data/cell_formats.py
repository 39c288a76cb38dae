"""The cells of a workbook whose display format changes what they mean: percentages and durations.

Claim: what a cell becomes depends on its own value and its own format.
Argument: each is found by its absolute row and column. The short cut skips only a workbook that has no such format.
"""

import io
import re
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from decimal import Decimal
from typing import Any

import polars as pl

from hushbayes.data.frames import cell_text
from hushbayes.data.libraries import library, quietly

_STYLES = "xl/styles.xml"
# Excel's own formats 0%, 0.00% and [h]:mm:ss have these numbers.
_SUCH_A_FORMAT = rb'numFmtId="(?:9|10|46)"|formatCode="[^"]*(?:%|\[[hms]+\])'
_LITERAL = r'"[^"]*"|[\\_*].'  # text in a format, which scales nothing


def styles_of(book: bytes) -> bytes | None:
    """An .xlsx file's formats. Other workbooks give None, since theirs cannot be read."""
    with suppress(zipfile.BadZipFile, KeyError), zipfile.ZipFile(io.BytesIO(book)) as archive:
        return archive.read(_STYLES) if "xl/workbook.xml" in archive.namelist() else None
    return None


def _shown(cell: Any, decimal: str | None) -> str | None:
    if isinstance(cell.value, timedelta):
        return cell_text(cell.value, decimal)
    if type(cell.value) in (int, float) and "%" in re.sub(_LITERAL, "", cell.number_format):
        return f"{Decimal(repr(cell.value)).scaleb(2):f}%".replace(".", decimal or ".")
    return None


def shown_cells(
    book: bytes, file: str, sheet: str, columns: Sequence[int], rows: int, decimal: str | None
) -> list[pl.Series] | None:
    """For these columns' first `rows` rows, the text of such cells, and otherwise null. None if there are none."""
    if not re.search(_SUCH_A_FORMAT, styles_of(book) or b"", re.IGNORECASE):
        return None
    openpyxl = library("openpyxl", file, "a workbook")

    def read() -> list[pl.Series]:
        opened = openpyxl.load_workbook(io.BytesIO(book), read_only=True, data_only=True)[sheet]
        cells = opened.iter_rows(min_row=1, max_row=rows, min_col=1, max_col=max(columns) + 1)
        texts = [[_shown(row[column], decimal) for column in columns] for row in cells]
        return [pl.Series(column, dtype=pl.String) for column in zip(*texts, strict=True)]

    return quietly(read, f"{file!r} is a workbook whose formats are damaged. Save the table as CSV.")
