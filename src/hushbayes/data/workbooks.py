"""A sheet of a workbook to columns of text.

Claim: changing one data row changes at most that row of the result, or stops the run.
Argument: the sheet and the header follow from the path and the rows up to each header. Every load names its type, so
    none is inferred from other rows. A workbook does not store its empty rows, so they are never people.
Not covered: a formula's saved value, which may depend on other rows.
"""

import fnmatch
import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import polars as pl

from hushbayes.base.errors import HushbayesError, suggest
from hushbayes.data.frames import Held
from hushbayes.data.header import Header, candidates, choose, locate
from hushbayes.data.libraries import library, quietly
from hushbayes.data.table import Raw
from hushbayes.schema.dialect import Dialect

MAX_CELLS = 2**26


def _largest_area(path: Path) -> int:
    """The most cells that a sheet says it spans. The library allocates them all, even for one stray cell far away."""
    areas = [0]
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        for name in fnmatch.filter(archive.namelist(), "xl/worksheets/*.xml"):
            with archive.open(name) as sheet:
                corner = re.search(rb'dimension ref="\w+:([A-Z]+)([0-9]+)"', sheet.read(4096))
            if corner:
                width = sum((letter - 64) * 26**place for place, letter in enumerate(reversed(corner[1])))
                areas.append(width * int(corner[2]))
    return max(areas)


def _unrounded(text: pl.DataFrame, numbers: pl.DataFrame) -> pl.DataFrame:
    """As text, a number comes rounded to nine places."""
    return text.select(
        pl.when(cells.cast(pl.Float64, strict=False) != numbers[cells.name])
        .then(numbers[cells.name].cast(pl.String))
        .otherwise(cells)
        for cells in text
    )


def _with_commas(text: pl.DataFrame, truths: pl.DataFrame) -> pl.DataFrame:
    """Write stored numbers as the custodian writes their text. A cell of text has no truth value."""
    return text.select(
        pl.when(truths[cells.name].is_null()).then(cells).otherwise(cells.str.replace(".", ",", literal=True))
        for cells in text
    )


class Workbook:
    """The named sheet, or else the only visible one that has the wanted columns. They are held in memory."""

    def __init__(self, path: Path, sheet: str | None, wanted: Sequence[str], dialect: Dialect) -> None:
        fastexcel = library("fastexcel", path, "a workbook")
        self._file = path.name
        self._complaint = (
            f"{path.name!r} is a zip file, or a workbook that is damaged or has a password. Save the table as CSV."
        )
        if quietly(lambda: _largest_area(path), self._complaint) > MAX_CELLS:
            raise HushbayesError(
                f"A sheet of {path.name!r} spans over {MAX_CELLS:,} cells. Delete the rows and columns beyond its "
                "table, or save it as CSV."
            )
        book = quietly(lambda: fastexcel.read_excel(path.read_bytes()), self._complaint)
        if sheet is not None and sheet not in book.sheet_names:
            raise HushbayesError(f"{path.name!r} has no sheet {sheet!r}.{suggest(sheet, book.sheet_names)}")
        sheet, text, header = self._only_table(book, sheet, wanted)
        self.names = header.names
        cells = pl.DataFrame()
        if wanted:
            cells = text.select(pl.nth(locate(header.names, wanted)))
            cells = _unrounded(cells, self._load(book, sheet, "float", cells.columns)[0])
            if dialect.decimal == ",":
                cells = _with_commas(cells, self._load(book, sheet, "boolean", cells.columns)[0])
            cells = cells.filter(self._people(text, header)).rename(dict(zip(cells.columns, wanted, strict=True)))
        self._held = Held(cells, wanted)

    def _people(self, text: pl.DataFrame, header: Header) -> pl.Series:
        """Which rows lie below the header and are not empty."""
        filled = pl.any_horizontal(pl.all().str.strip_chars() != "")
        return text.select(filled & (pl.int_range(pl.len()) >= header.line)).to_series()

    def _load(self, book: Any, sheet: str, dtype: str, only: Sequence[str] = ()) -> tuple[pl.DataFrame, bool]:
        """The sheet's cells, under names that stand for their positions; and whether it is visible."""

        def load() -> tuple[pl.DataFrame, bool]:
            loaded = book.load_sheet(
                sheet, header_row=None, dtypes=dtype, use_columns=lambda c: not only or c.name in only
            )
            return loaded.to_polars() if loaded.width else pl.DataFrame(), loaded.visible == "visible"

        return quietly(load, self._complaint)

    def _only_table(self, book: Any, named: str | None, wanted: Sequence[str]) -> tuple[str, pl.DataFrame, Header]:
        tables = []
        failures = []
        for sheet in book.sheet_names if named is None else [named]:
            text, visible = self._load(book, sheet, "string")
            headers = list(candidates(enumerate(text.iter_rows(), 1)))
            if named is None and not (visible and headers):
                continue
            if_title = None if named else f"name the sheet, as in {f'{self._file}#{sheet}'!r}"
            try:
                tables.append((sheet, text, choose(self._file, headers, wanted, if_title=if_title)))
            except HushbayesError as error:
                failures.append((sheet, error))
        rivals = [sheet for sheet, *_ in tables] + [sheet for sheet, _ in failures if not (wanted and tables)]
        if len(rivals) > 1:
            raise HushbayesError(
                f"{'Several sheets' if tables else 'No sheet'} of {self._file!r} may hold the table. Name one of "
                f"{', '.join(map(repr, rivals[:12]))}, as in {f'{self._file}#{rivals[0]}'!r}."
            )
        if not tables:
            raise failures[0][1] if failures else HushbayesError(f"{self._file!r} is empty: it has no header line.")
        return tables[0]

    def readable(self, numbers: bool) -> Sequence[str]:
        return self.names

    def chunks(self, rows: int) -> Iterator[Raw]:
        return self._held.chunks(rows)
