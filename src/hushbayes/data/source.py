"""Any supported table to chunks of untyped cells, again on each pass."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

import polars as pl

from hushbayes.base.errors import HushbayesError
from hushbayes.base.files import reading
from hushbayes.data import delimited, frames, labelled, paths, workbooks
from hushbayes.data.table import Raw
from hushbayes.schema.dialect import Dialect
from hushbayes.schema.schema import Schema

CHUNK_ROWS = 2**20
_CHUNK_CELLS = 2**22

_UNREAD_FORMATS = {
    b"ARROW1": "an Arrow file",
    b"SQLite format": "an SQLite database",
    b"\0" * 12 + b"\xc2\xea": "a SAS file",
    b"HEADER RECORD***": "a SAS transport file",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard",
    b"\xfd7zXZ": "compressed with xz",
    b"BZh91AY": "compressed with bzip2",
    b"%PDF-": "a PDF document",
}


class Reader(Protocol):
    """One frame or file, whose header has been found and holds the wanted columns."""

    @property
    def names(self) -> tuple[str, ...]: ...

    def readable(self, numbers: bool) -> Sequence[str]:
        """The columns that it can give. With `numbers`, only those whose type allows for numbers."""

    def chunks(self, rows: int) -> Iterator[Raw]:
        """The wanted columns, at most `rows` rows at a time."""


def is_parquet(path: Path) -> bool:
    """By its name or its start. Polars goes by its end, which in a text file is someone's row."""
    with path.open("rb") as stream:
        return path.suffix == ".parquet" or stream.read(5) == b"PAR1\x15"


def _file_reader(file: paths.File, wanted: Sequence[str], dialect: Dialect, schema: Schema) -> Reader:
    path = file.path
    with path.open("rb") as stream:
        start = stream.read(16)
    for magic, what in _UNREAD_FORMATS.items():
        if start.startswith(magic):
            raise HushbayesError(f"{path.name!r} is {what}. Save the table as CSV, CSV.gz or Parquet.")
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return workbooks.Workbook(path, file.sheet, wanted, dialect)
    if file.sheet is not None:
        raise HushbayesError(f"{path.name!r} is not a workbook, so it has no sheet {file.sheet!r}.")
    if re.match(rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01|\$FL[23]", start):
        return labelled.Labelled(path, "SPSS" if start.startswith(b"$") else "Stata", wanted, dialect, schema)
    if is_parquet(path):
        return frames.Parquet(path, wanted, file.span)
    return delimited.Delimited(path, wanted, dialect)


class _File:
    """A file that must stay as it was when it was opened."""

    def __init__(self, file: paths.File, wanted: Sequence[str], dialect: Dialect, schema: Schema) -> None:
        self._path = file.path
        self.file_name = file.path.name
        self._shown = paths.without_cells(file.path) if file.partition else file.path
        self._constants: dict[str, str | None] = {}
        with reading(self._shown, "data"):
            self._stamp = paths.stamp(self._path)
            try:
                self._reader = _file_reader(file, wanted, dialect, schema)
            except HushbayesError:
                self._constants = {name: file.partition[name] for name in wanted if name in file.partition}
                if not 0 < len(self._constants) < len(wanted):
                    raise
                self._reader = _file_reader(
                    file, [name for name in wanted if name not in self._constants], dialect, schema
                )
        self.names = self._reader.names + tuple(name for name in file.partition if name not in self._reader.names)

    def readable(self, numbers: bool) -> Sequence[str]:
        return [*self._reader.readable(numbers), *(() if numbers else self.names[len(self._reader.names) :])]

    def _check(self) -> None:
        if paths.stamp(self._path) != self._stamp:
            raise HushbayesError(
                f"{self._path.name!r} changed while it was in use. Run again on a copy that is at rest."
            )

    def chunks(self, rows: int) -> Iterator[Raw]:
        with reading(self._shown, "data"):
            self._check()
            for raw in self._reader.chunks(rows):
                self._check()
                constants = {
                    name: pl.repeat(cell, raw.rows, dtype=pl.String, eager=True)
                    for name, cell in self._constants.items()
                }
                yield replace(raw, columns={**raw.columns, **constants})
            self._check()


def _files(data: str | os.PathLike[str], wanted: Sequence[str], dialect: Dialect, schema: Schema) -> Iterator[_File]:
    files = paths.files_of(data)
    for file in files:
        try:
            yield _File(file, wanted, dialect, schema)
        except HushbayesError as error:
            if len(files) > 1 and (name := repr(file.path.name)) not in str(error):
                error.args = (f"In {name}: {error}",)
            raise


class Columns:
    """Some columns of a table. Opening it checks every header, and hands on no row."""

    def __init__(self, data: Any, wanted: Sequence[str], dialect: Dialect, schema: Schema) -> None:
        self.in_memory = frames.is_held(data)
        self.chunk_rows = min(CHUNK_ROWS, _CHUNK_CELLS >> max(len(wanted) - 1, 0).bit_length())
        self.files: Sequence[Reader]  # a frame counts as one
        if self.in_memory:
            self.files = [frames.Held(data, wanted, dialect.decimal)]
        elif frames.is_dask(data):
            self.files = [frames.Partitions(data, wanted, dialect.decimal)]
        elif isinstance(data, pl.LazyFrame):
            self.files = [frames.Compared(data, wanted)]
        elif isinstance(data, paths.File):
            self.files = [_File(data, wanted, dialect, schema)]
        elif isinstance(data, str | os.PathLike):
            self.files = list(_files(data, wanted, dialect, schema))
        else:
            raise HushbayesError(
                f"data must be a path, or a pandas, Polars or Dask frame, but it is a {type(data).__name__}."
            )
        self.names = self.files[0].names
        self.file_names = [file.file_name for file in self.files if isinstance(file, _File)]

    def chunks(self, rows: int | None = None) -> Iterator[Raw]:
        """Every row once, in order. A column's dtype may differ from file to file."""
        for number, reader in enumerate(self.files):
            for raw in reader.chunks(rows or self.chunk_rows):
                yield replace(raw, done=(number + raw.done) / len(self.files))


def with_unit(names: Iterable[str], unit: str | None) -> list[str]:
    """The columns to read, each once."""
    return list(dict.fromkeys([*names, *([] if unit is None else [unit])]))


def open_columns(data: Any, names: Sequence[str], dialect: Dialect, schema: Schema | None = None) -> Columns:
    """The `schema` only chooses between the codes and the labels of a Stata or SPSS file."""
    return Columns(data, list(dict.fromkeys(names)), dialect, schema or Schema({}))
