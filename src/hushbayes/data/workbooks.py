"""A sheet of a workbook to columns of text.

Claim: changing one data row changes at most that row of the result, or stops the run.
Argument: the sheet and the header follow from the path and the rows up to each header. Every load names its type, so
    none is inferred from other rows. A workbook does not store its empty rows, so they are never people.
Not covered: a formula's saved value, which may depend on other rows.
"""

import fnmatch
import io
import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from hushbayes.base.errors import HushbayesError, suggest
from hushbayes.data.amounts import LARGEST_FRACTION
from hushbayes.data.cell_formats import shown_cells, styles_of
from hushbayes.data.containers import Container
from hushbayes.data.frames import Held
from hushbayes.data.header import Header, candidates, choose, locate
from hushbayes.data.libraries import library, quietly
from hushbayes.data.table import Raw
from hushbayes.schema.dialect import Dialect
from hushbayes.schema.schema import Schema

MAX_CELLS = 2**26


def _largest_area(book: bytes) -> int:
    """The most cells that a sheet says it spans. The library allocates them all, even for one stray cell far away."""
    areas = [0]
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(io.BytesIO(book)) as archive:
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


def _refuse_hidden_percentages(file: str, cells: pl.DataFrame, schema: Schema) -> None:
    """Where formats cannot be read, fractions under a bound of 100 are likely shown as percentages."""
    for column in cells:
        numbers = column.str.replace(",", ".").cast(pl.Float64, strict=False).abs()
        are_fractions = numbers.is_between(0, 1, "none").any() and (numbers <= LARGEST_FRACTION).all()
        if are_fractions and getattr(schema.columns.get(column.name), "upper", None) == 100:
            raise HushbayesError(
                f"Column {column.name!r} of {file!r} holds fractions, which the sheet may show as percentages. Save "
                "it as .xlsx, whose formats are read."
            )


class _Sheet(NamedTuple):
    """A sheet's cells, under names that stand for their columns, with each column's place in the sheet."""

    cells: pl.DataFrame
    positions: dict[str, int]
    visible: bool


class Workbook:
    """The named sheet, or else the only visible one that has the wanted columns. They are held in memory."""

    def __init__(self, file: Container, wanted: Sequence[str], dialect: Dialect, schema: Schema) -> None:
        fastexcel = library("fastexcel", file.name, "a workbook")
        self._file = file.name
        self._complaint = (
            f"{file.name!r} is a damaged workbook, one with a password, or another kind of office document. Save the "
            "table as CSV."
        )
        whole = file.whole()
        self._bytes = whole.read_bytes() if isinstance(whole, Path) else whole.getvalue()
        if quietly(lambda: _largest_area(self._bytes), self._complaint) > MAX_CELLS:
            raise HushbayesError(
                f"A sheet of {file.name!r} spans over {MAX_CELLS:,} cells. Delete the rows and columns beyond its "
                "table, or save it as CSV."
            )
        book = quietly(lambda: fastexcel.read_excel(self._bytes), self._complaint)
        if file.sheet is not None and file.sheet not in book.sheet_names:
            raise HushbayesError(f"{file.name!r} has no sheet {file.sheet!r}.{suggest(file.sheet, book.sheet_names)}")
        sheet, text, header = self._only_table(book, file.sheet, wanted)
        self.names = header.names
        cells = pl.DataFrame()
        if wanted:
            cells = self._cells(book, sheet, text.select(pl.nth(locate(header.names, wanted))), dialect.decimal)
            cells = cells.filter(self._people(text, header)).rename(dict(zip(cells.columns, wanted, strict=True)))
            if quietly(lambda: styles_of(self._bytes), self._complaint) is None:
                _refuse_hidden_percentages(file.name, cells, schema)
        self._held = Held(cells, wanted)

    def _cells(self, book: Any, sheet: str, text: pl.DataFrame, decimal: str | None) -> pl.DataFrame:
        """Some columns' text, with each stored number in full, and as its format means it."""
        numbers = self._load(book, sheet, "float", text.columns, from_the_top=True)
        cells = _unrounded(text, numbers.cells.tail(len(text)))
        if decimal == ",":
            cells = _with_commas(cells, self._load(book, sheet, "boolean", text.columns).cells)
        columns = [numbers.positions[name] for name in text.columns]
        if shown := shown_cells(self._bytes, self._file, sheet, columns, len(numbers.cells), decimal):
            pairs = zip(shown, cells, strict=True)
            cells = pl.DataFrame({plain.name: meant.tail(len(text)).fill_null(plain) for meant, plain in pairs})
        return cells

    def _people(self, text: pl.DataFrame, header: Header) -> pl.Series:
        """Which rows lie below the header and are not empty."""
        filled = pl.any_horizontal(pl.all().str.strip_chars() != "")
        return text.select(filled & (pl.int_range(pl.len()) >= header.line)).to_series()

    def _load(self, book: Any, sheet: str, dtype: str, only: Sequence[str] = (), from_the_top: bool = False) -> _Sheet:
        """The sheet from its first row that is not empty, or from the very first."""

        def load() -> _Sheet:
            loaded = book.load_sheet(
                sheet,
                header_row=None,
                skip_rows=0 if from_the_top else None,
                dtypes=dtype,
                use_columns=lambda column: not only or column.name in only,
            )
            positions = {column.name: column.absolute_index for column in loaded.selected_columns}
            return _Sheet(
                loaded.to_polars() if loaded.width else pl.DataFrame(), positions, loaded.visible == "visible"
            )

        return quietly(load, self._complaint)

    def _only_table(self, book: Any, named: str | None, wanted: Sequence[str]) -> tuple[str, pl.DataFrame, Header]:
        tables = []
        failures = []
        for sheet in book.sheet_names if named is None else [named]:
            text, _, visible = self._load(book, sheet, "string")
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
