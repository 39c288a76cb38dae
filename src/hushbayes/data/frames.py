"""Frames, Arrow tables, and Parquet and Arrow files to columns."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import timedelta
from decimal import Decimal
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from hushbayes.base.errors import HushbayesError
from hushbayes.data.header import locate
from hushbayes.data.libraries import quietly
from hushbayes.data.table import Raw
from hushbayes.schema.schema import days

UNREADABLE = "The table cannot be read: its file is damaged, or its query fails."
UNSTEADY = (
    "A partition of the Dask frame held other rows when it was computed again: its files changed, or it is random, as "
    "the order after a shuffle is. Persist the frame, or write it to Parquet, first."
)
_SCALARS = (pl.String, pl.Categorical, pl.Enum, pl.Boolean, pl.Date, pl.Datetime, pl.Time, pl.Duration, pl.Null)
_SECONDS_A_DAY = 86_400
_TICKS_A_SECOND = {"ms": 10**3, "us": 10**6, "ns": 10**9}


def _is_loaded(data: object, module: str, kind: str = "DataFrame") -> bool:
    """Whether `data` is that module's frame, without importing it."""
    return isinstance(data, getattr(sys.modules.get(module), kind, ()))


def _is_arrow(data: object) -> bool:
    """A reader of batches does not count, since it could be read only once."""
    return _is_loaded(data, "pyarrow", "Table") or _is_loaded(data, "pyarrow", "RecordBatch")


def is_held(data: object) -> bool:
    return isinstance(data, pl.DataFrame) or _is_arrow(data) or _is_loaded(data, "pandas")


def is_dask(data: object) -> bool:
    return _is_loaded(data, "dask.dataframe")


def is_frame(data: object) -> bool:
    return is_held(data) or is_dask(data) or isinstance(data, pl.LazyFrame)


def digest(columns: Iterable[Any]) -> tuple[int, int]:
    """The number of rows, and the sum of their hashes, which is the same in any order."""
    hashes = pl.DataFrame({str(number): column for number, column in enumerate(columns)}).hash_rows().to_numpy()
    return len(hashes), int(hashes.sum())


def _on_calendar(cells: pl.Series) -> pl.Series:
    """A date outside the years 1 to 9999, as a database's `infinity` is, becomes missing. Polars may panic on it."""
    if cells.dtype not in (pl.Date, pl.Datetime):
        return cells
    per_day = _SECONDS_A_DAY * _TICKS_A_SECOND[cells.dtype.time_unit] if isinstance(cells.dtype, pl.Datetime) else 1
    known = (cells.to_physical() // per_day).is_between(days("0001-01-01"), days("9999-12-31"))
    return cells if known.all() else pl.select(pl.when(known).then(cells)).to_series()


def _plain(cells: pl.Series) -> pl.Series:
    """The cells in a type that every reader gives. A duration is its number of days."""
    if isinstance(cells.dtype, pl.Duration):
        return pl.Series(cells.to_physical().to_numpy() / (_SECONDS_A_DAY * _TICKS_A_SECOND[cells.dtype.time_unit]))
    return _on_calendar(cells)


def _from_pandas(column: Any, decimal: str | None) -> pl.Series:
    if column.dtype.name.startswith("Sparse"):
        column = column.sparse.to_dense()
    if column.dtype.name == "category" and column.cat.categories.dtype.kind in "fm":
        column = column.astype(column.cat.categories.dtype)
    if column.dtype.kind == "m":
        return pl.Series(column.dt.total_seconds().to_numpy(float, na_value=np.nan) / _SECONDS_A_DAY)
    if column.dtype.kind in "iuf":
        if isinstance(column.dtype, np.dtype) and column.dtype.itemsize >= 4:
            return pl.Series(column.to_numpy())
        if column.dtype.kind == "f":
            return pl.Series(column.to_numpy(f"f{column.dtype.itemsize}", na_value=np.nan))
        whole = pl.Series(column.to_numpy(f"{column.dtype.kind}8", na_value=0))  # a float would lose digits
        return whole.set(pl.Series(column.isna().to_numpy()), None)
    if column.dtype == np.bool_:
        return pl.Series(column.to_numpy())
    if column.dtype.kind == "M":  # the time on the clock where it was taken
        moments = (
            column.astype("datetime64[us]") if str(column.dtype).startswith("date3") else column.dt.tz_localize(None)
        )
        return pl.Series(moments.to_numpy().astype("datetime64[us]"))
    if getattr(column.dtype, "storage", None) == "python":  # older pandas pools strings that agree up to a NUL
        column = column.astype(object)
    text_of = partial(cell_text, decimal=decimal)
    if column.dtype == object:
        if sys.modules["pandas"].api.types.infer_dtype(column, skipna=False) == "string":
            with suppress(UnicodeError):  # a short cut: text stays as it is
                return pl.Series(column.tolist(), dtype=pl.String)
        # Cell by cell: inferring one type, or pooling equal cells such as 1 and True, would let rows affect each other.
        return pl.Series(list(map(text_of, column.to_numpy())), dtype=pl.String).scatter(
            np.flatnonzero(column.isna()), None
        )
    codes, distinct = column.factorize()
    return pl.Series([*map(text_of, distinct), None], dtype=pl.String).gather(codes % (len(distinct) + 1))


def cell_text(cell: object, decimal: str | None) -> str:
    """A stored number is written as the custodian writes their text."""
    if isinstance(cell, timedelta):
        cell = cell.total_seconds() / _SECONDS_A_DAY
    elif isinstance(cell, np.timedelta64):
        with suppress(TypeError, OverflowError):  # months and years have no fixed length
            cell = float(cell / np.timedelta64(1, "D"))
    if decimal == "," and isinstance(cell, float | np.floating | Decimal):
        return str(cell).removesuffix(".0").replace(".", ",")
    return (cell if isinstance(cell, str) else str(cell)).encode(errors="replace").decode()


def _scalar_columns(schema: pl.Schema, wanted: Sequence[str]) -> list[int]:
    positions = locate(schema.names(), wanted)
    dtypes = schema.dtypes()
    for name, position in zip(wanted, positions, strict=True):
        if not ((dtype := dtypes[position]).is_numeric() or dtype in _SCALARS):
            raise HushbayesError(f"Column {name!r} holds {dtype.base_type()} values; it needs numbers or text.")
    return positions


def _readable(dtypes: Iterable[tuple[Any, Any]], numbers: bool) -> list[str]:
    """From pairs of a name and a type, which is Polars' or pandas'."""

    def fits(dtype: Any) -> bool:
        if isinstance(dtype, pl.DataType):
            return dtype.is_numeric() or (not numbers and dtype in _SCALARS)
        return dtype.kind in "iuf" or not numbers

    return [str(name) for name, dtype in dtypes if fits(dtype)]


class Held:
    """A pandas or Polars frame, or an Arrow table, in memory."""

    def __init__(self, frame: Any, wanted: Sequence[str], decimal: str | None = None) -> None:
        if _is_arrow(frame):
            frame = quietly(partial(pl.DataFrame, frame), UNREADABLE)
        if not isinstance(frame, pl.DataFrame):  # a named index is a column too, and often names people
            levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
            frame = frame.reset_index(levels) if levels else frame
        self.names = tuple(map(str, frame.columns))
        self._decimal = decimal
        if isinstance(frame, pl.DataFrame):
            columns = [frame.to_series(position) for position in _scalar_columns(frame.schema, wanted)]
        else:
            columns = [frame.iloc[:, position] for position in locate(self.names, wanted)]
        self._columns = dict(zip(wanted, columns, strict=True))
        self._count = len(frame)
        self.readable = partial(_readable, list(zip(frame.columns, frame.dtypes, strict=True)))

    def rows(self, start: int, stop: int) -> Raw:
        columns = {}
        for name, column in self._columns.items():
            if isinstance(column, pl.Series):
                columns[name] = _plain(column[start:stop])
            else:
                columns[name] = _plain(_from_pandas(column.iloc[start:stop], self._decimal))
        return Raw(columns, done=stop / max(self._count, 1))

    def chunks(self, rows: int) -> Iterator[Raw]:
        for start in range(0, self._count, rows):
            yield self.rows(start, min(start + rows, self._count))


class Query:
    """A LazyFrame, run anew on each pass."""

    def __init__(self, frame: pl.LazyFrame, wanted: Sequence[str]) -> None:
        schema = quietly(frame.collect_schema, UNREADABLE)
        self.names = tuple(schema.names())
        self._wanted = wanted
        self.readable = partial(_readable, schema.items())
        self._query = frame.select(pl.nth(_scalar_columns(schema, wanted)))
        self._count = 0  # the number of rows, where it is cheap to know

    def chunks(self, rows: int) -> Iterator[Raw]:
        batches = quietly(lambda: iter(self._query.collect_batches(chunk_size=rows, engine="streaming")), UNREADABLE)
        read = 0
        while (batch := quietly(lambda: next(batches, None), UNREADABLE)) is not None:
            read += len(batch)
            columns = dict(zip(self._wanted, map(_plain, batch), strict=True))
            yield Raw(columns, done=read / self._count if self._count else 0.0)


def _rows_in(frame: pl.LazyFrame) -> int:
    """The engine is named, since the user's default may be a remote one."""
    return int(quietly(lambda: frame.select(pl.len()).collect(engine="streaming"), UNREADABLE).item())


def parquet_rows(path: Path) -> int:
    return _rows_in(pl.scan_parquet(path, glob=False))


class Scanned(Query):
    """A Parquet or Arrow file. `span` is a start and a length, to read only those rows."""

    def __init__(
        self, scan: Callable[[], pl.LazyFrame], wanted: Sequence[str], span: tuple[int, int] | None = None
    ) -> None:
        frame = quietly(scan, UNREADABLE)
        super().__init__(frame.slice(*span or (0, None)), wanted)
        self._count = span[1] if span else _rows_in(frame)


def _partition_rows(partition: Any, wanted: Sequence[str], decimal: str | None) -> Raw:
    return Held(partition, wanted, decimal).rows(0, len(partition))


def _partition_digest(partition: Any, wanted: Sequence[str], decimal: str | None) -> tuple[int, int]:
    return digest(_partition_rows(partition, wanted, decimal).columns.values())


class Partitions:
    """A Dask DataFrame, fetched one partition at a time.

    Each fetch runs the graph anew, and after a shuffle two runs may put one row in different partitions, so that it
    would count twice. So each partition is compared with what it held in one run of the whole graph.
    """

    def __init__(self, frame: Any, wanted: Sequence[str], decimal: str | None) -> None:
        self.names = tuple(map(str, frame.columns))
        self._wanted = wanted
        self._decimal = decimal
        self.readable = partial(_readable, list(frame.dtypes.items()))
        self._frame = frame[[frame.columns[position] for position in locate(self.names, wanted)]]

    @cached_property
    def _expected(self) -> list[tuple[Any, tuple[int, int]]]:
        import dask  # an extra

        task = dask.delayed(partial(_partition_digest, wanted=self._wanted, decimal=self._decimal), pure=False)
        partitions = self._frame.to_delayed()
        return list(zip(partitions, dask.compute(*map(task, partitions)), strict=True))

    def chunks(self, rows: int) -> Iterator[Raw]:
        expected = quietly(lambda: self._expected, UNREADABLE)
        for number, (partition, before) in enumerate(expected):
            raw = _partition_rows(quietly(partition.compute, UNREADABLE), self._wanted, self._decimal)
            if digest(raw.columns.values()) != before:
                raise HushbayesError(UNSTEADY)
            for start in range(0, raw.rows, rows):
                columns = {name: cells[start : start + rows] for name, cells in raw.columns.items()}
                yield Raw(columns, done=(number + min((start + rows) / raw.rows, 1)) / len(expected))


class Compared(Query):
    """A LazyFrame. The files behind it are out of sight, so its passes are compared."""

    _first: tuple[int, int] | None = None

    def chunks(self, rows: int) -> Iterator[Raw]:
        count = total = 0
        for raw in super().chunks(rows):
            length, hashes = digest(raw.columns.values())
            count = count + length
            total = (total + hashes) % 2**64
            yield raw
        if self._first not in (None, (count, total)):
            raise HushbayesError(
                "The lazy frame gave other rows on a later pass: its files changed, or its query is random. "
                "Collect it first, or write it to Parquet."
            )
        self._first = count, total
