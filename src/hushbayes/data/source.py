"""Any supported table to chunks of untyped cells, again on each pass."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import polars as pl

from hushbayes.base.errors import HushbayesError
from hushbayes.base.files import reading
from hushbayes.data import delimited, frames, json_lines, labelled, paths, workbooks
from hushbayes.data.containers import Container
from hushbayes.data.decoding import line_blocks
from hushbayes.data.libraries import quietly
from hushbayes.data.table import Raw
from hushbayes.schema.dialect import Dialect
from hushbayes.schema.schema import Schema

CHUNK_ROWS = 2**20
_CHUNK_CELLS = 2**22

# How files of other kinds begin.
_UNREAD_FORMATS = {
    rb"SQLite format": "an SQLite database",
    rb".{8}DUCK.\x00": "a DuckDB database",
    rb"\x00\x01\x00\x00Standard (?:Jet|ACE)": "an Access database",
    rb"PGDMP[\x00-\x1f]": "a PostgreSQL dump",
    rb"RD[XAB][2-9]\n|[XB]\n\x00\x00\x00|A\n[23]\n\d{6}\n": "an R data file",
    rb"MATLAB \d\.\d MAT": "a MATLAB file",
    rb"\x89HDF|CDF[\x01\x02\x05]": "an HDF5 or NetCDF file",
    rb"\x93NUMPY": "a NumPy array",
    rb"\x80[\x02-\x05]": "a Python pickle",
    rb"ORC[^\w ]*[\x00-\x08]": "an ORC file",
    rb"Obj\x01": "an Avro file",
    rb"FEA1[\x00-\x1f]": "a Feather file of version 1",
    rb"\*\*COMPRESSED\*\*": "a SAS CPORT file",
    rb".{40}ASCII SPSS PORT": "an SPSS portable file",
    rb"\x28\xb5\x2f\xfd": "compressed with Zstandard",
    rb"\x1f\x8b": "compressed twice",
    rb"7z\xbc\xaf|Rar!\x1a|.{257}ustar {0,2}\x00": "a 7z, RAR or tar archive",
    rb"%PDF-": "a PDF document",
    rb"\x89PNG|\xff\xd8\xff": "an image",
    rb"(?i)(?:\xef\xbb\xbf)?\s*<(?:\?xml|!doctype|html|table)[\s>]": "an XML or HTML document",
}
_WORKBOOK = rb"PK\x03\x04|\xd0\xcf\x11\xe0"
_PARQUET = b"PAR1\x15"
_ARROW_FILE = b"ARROW1\0"
_ARROW_STREAM = b"\xff\xff\xff\xff"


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
        return path.suffix == ".parquet" or stream.read(len(_PARQUET)) == _PARQUET


def _file_reader(file: paths.File, wanted: Sequence[str], dialect: Dialect, schema: Schema) -> Reader:
    """The reader for the file's kind, which its first bytes show."""
    container = Container(file)
    start = container.start
    for magic, what in _UNREAD_FORMATS.items():
        if re.match(magic, start, re.DOTALL):
            raise HushbayesError(
                f"{container.name!r} is {what}, which hushbayes does not read. Save the table as CSV or Parquet, or "
                "load it in Python and pass the frame."
            )
    if re.match(_WORKBOOK, start):
        return workbooks.Workbook(container, wanted, dialect, schema)
    if container.sheet is not None:
        raise HushbayesError(f"{container.name!r} is not a workbook, so it has no sheet {container.sheet!r}.")
    for kind in labelled.KINDS:
        if re.match(kind.magic, start):
            return labelled.Labelled(container, kind, wanted, dialect, schema)
    if start.startswith(_PARQUET) or file.path.suffix == ".parquet":
        return frames.Scanned(partial(pl.scan_parquet, container.whole(), glob=False), wanted, file.span)
    if start.startswith(_ARROW_FILE):
        return frames.Scanned(partial(pl.scan_ipc, container.whole(), glob=False), wanted)
    if start.startswith(_ARROW_STREAM):
        return frames.Held(quietly(partial(pl.read_ipc_stream, container.whole()), frames.UNREADABLE), wanted)
    text, _ = next(line_blocks(container, dialect.encoding, len(start) + 1), ("", 1.0))
    if json_lines.START.match(text.lstrip().partition("\n")[0]):
        return json_lines.JsonLines(container, wanted, dialect)
    return delimited.Delimited(container, wanted, dialect)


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
                f"data must be a path, a pandas, Polars or Dask frame, or an Arrow table, but it is a "
                f"{type(data).__name__}."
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
    """The `schema` only chooses how to show what a file stores in two ways, as with a code and its label."""
    return Columns(data, list(dict.fromkeys(names)), dialect, schema or Schema({}))
