"""Stata, SPSS and SAS files to columns. Types, formats, labels and missing values come from the file's dictionary."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from hushbayes.base.errors import HushbayesError
from hushbayes.data.containers import Container
from hushbayes.data.dates import PERIODS_A_YEAR, period_start
from hushbayes.data.header import locate
from hushbayes.data.libraries import library, quietly
from hushbayes.data.numbers import meaning
from hushbayes.data.table import Raw
from hushbayes.schema.dialect import Dialect
from hushbayes.schema.schema import MISSING, OTHER, Categorical, Column, Date, Schema, days

_ROWS_AT_ONCE = 2**18  # the library makes a Python object of each cell

_SECONDS_A_DAY = 86_400


class Kind(NamedTuple):
    """A program's file. `dates` has the display formats that make a number a date, with its units in a day."""

    name: str
    magic: bytes
    reader: str
    epoch: str
    dates: Mapping[str, int]


_STATA_DATES = {"%-?t?d.*": 1, "%-?t[cC].*": 1_000 * _SECONDS_A_DAY}
_SPSS_DATES = {r"(?:[AEJS]?DATE|DATETIME|YMDHMS|MOYR|QYR|WKYR)[\d.]*": _SECONDS_A_DAY}
_SAS_DATES = {
    r"(?:DATETIME|DATEAMPM|MDYAMPM|NLDATM\w*|DT[A-Z]+|(?:[BE]|IS)8601D[TNZX])[\d.]*": _SECONDS_A_DAY,
    r"(?:DATE|(?:DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|MONYY|YYMON|JULIAN|NLDATE\w*|(?:WEEK|WORD)DAT[EX]"
    r"|(?:[BE]|IS)8601DA)[\d.]*": 1,
}
_STATA = Kind("Stata", rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01", "read_dta", "1960-01-01", _STATA_DATES)
KINDS = (
    _STATA,
    Kind("SPSS", rb"\$FL[23]", "read_sav", "1582-10-14", _SPSS_DATES),
    Kind("SAS", rb"\x00{12}\xc2\xea", "read_sas7bdat", "1960-01-01", _SAS_DATES),
    Kind("SAS transport", rb"HEADER RECORD\*{3}", "read_xport", "1960-01-01", _SAS_DATES),
)
# Stata counts these periods from 1960, and years from 0.
_PERIOD = re.compile("%-?t([wmqhy]).*")


def _labels_in_use(labels: Mapping[Any, str], column: Column | None) -> dict[Any, str]:
    """The codes to be read as their labels: in a schema, numbers stand for codes and text for labels."""
    if column is None:
        # Labels on the first codes name categories; others only mark a few numbers. A label that is itself a number
        # would enter a found schema as one, and then be taken for a code.
        words = all(meaning(label, ".,", False) is None for label in labels.values())
        return dict(labels) if words and 1 in labels and (0 in labels or 2 in labels) else {}
    if not isinstance(column, Categorical):
        return {}
    declared = [cell for cells in column.cells for cell in cells if cell not in (MISSING, OTHER)]
    codes = {cell for cell in (*declared, *column.missing) if not isinstance(cell, bool)}
    has_text = any(isinstance(cell, str | bool) for cell in declared)
    return {code: label for code, label in labels.items() if code not in codes and (has_text or label in codes)}


def _is_cut_short(file: Container) -> bool:
    """A Stata file's labels come last, and the library would not miss them."""
    if not file.start.startswith(b"<stata_dta>"):
        return False
    with file.open() as (stream, _):
        stream.seek(max(stream.seek(0, os.SEEK_END) - 64, 0))
        return b"</stata_dta>" not in stream.read()


def _as_dates(day: pl.Series) -> pl.Series:
    known = day.is_between(days("0001-01-01"), days("9999-12-31"))
    return day.set(~known, None).cast(pl.Int32).cast(pl.Date)


def _period_starts(periods: pl.Series, unit: str) -> pl.Series:
    """The first day of each of Stata's weeks, months, quarters, half-years or years."""
    years, within = np.divmod(np.floor(periods.cast(pl.Float64).to_numpy()), PERIODS_A_YEAR[unit])
    return _as_dates(pl.Series(period_start(years + (0 if unit == "y" else 1960), unit, within)))


class Labelled:
    """A file of one of the `KINDS`."""

    def __init__(self, file: Container, kind: Kind, wanted: Sequence[str], dialect: Dialect, schema: Schema) -> None:
        read = getattr(library("pyreadstat", file.name, kind.name), kind.reader)
        encoding = dialect.encoding and dialect.encoding.replace("iso8859", "iso-8859").removesuffix("-sig")
        # The library's own dates would raise on a far one, and its frames infer their types.
        options = {"encoding": encoding, "output_format": "dict", "disable_datetime_conversion": True}
        self._read = lambda **part: read(file.whole(), **options, **part)
        self._complaint = f"{file.name!r} is a damaged {kind.name} file, or its text needs another --encoding."
        file.whole()  # a file that unpacks to too much is refused as such
        if quietly(partial(_is_cut_short, file), self._complaint):
            raise HushbayesError(self._complaint)
        self._about = quietly(partial(self._read, metadataonly=True), self._complaint)[1]
        self.names = tuple(self._about.column_names)
        self._kind = kind
        self._schema = schema
        self._comma = dialect.decimal == ","
        self._stored = {name: self.names[i] for name, i in zip(wanted, locate(self.names, wanted), strict=True)}

    def _dates(self, cells: pl.Series, shown_as: str, column: Column | None) -> pl.Series | None:
        """The cells as dates, if their display format makes them so."""
        for pattern, per_day in self._kind.dates.items():
            if re.fullmatch(pattern, shown_as):
                return _as_dates((cells.cast(pl.Float64) / per_day).floor() + days(self._kind.epoch))
        if self._kind is _STATA and (period := _PERIOD.fullmatch(shown_as)):
            # A period is also a useful number, so the schema chooses. Without an entry, only a year stays one.
            is_date = period[1] != "y" if column is None else isinstance(column, Date)
            return _period_starts(cells, period[1]) if is_date else None
        return None

    def readable(self, numbers: bool) -> Sequence[str]:
        return [name for name in self.names if not numbers or self._about.readstat_variable_types[name] != "string"]

    def _column(self, name: str, values: Sequence[Any]) -> pl.Series:
        stored = self._stored[name]
        kind = self._about.readstat_variable_types[stored]
        dtype = pl.String if kind == "string" else pl.Float32 if kind == "float" else pl.Float64
        cells = pl.Series(list(values), dtype=dtype, strict=False)
        shown_as = "" if kind == "string" else self._about.original_variable_types[stored] or ""
        if (dated := self._dates(cells, shown_as, self._schema.columns.get(name))) is not None:
            return dated
        labels = _labels_in_use(self._about.variable_value_labels.get(stored, {}), self._schema.columns.get(name))
        labels = {code: label for code, label in labels.items() if isinstance(code, str) == (kind == "string")}
        if not labels:
            return cells
        text = cells if kind == "string" else cells.fill_nan(None).cast(pl.String)
        if self._comma and kind != "string":
            text = text.str.replace(".", ",", literal=True)
        return cells.replace_strict(
            pl.Series(list(labels), dtype=dtype, strict=False), list(labels.values()), default=text
        )

    def chunks(self, rows: int) -> Iterator[Raw]:
        rows = min(rows, _ROWS_AT_ONCE)
        start = 0
        total = self._about.number_rows
        while total is None or start < total:  # an SPSS or transport file need not state its length
            read = partial(self._read, usecols=list(self._stored.values()), row_offset=start, row_limit=rows)
            cells_read = quietly(read, self._complaint)[0]
            raw = {name: self._column(name, cells_read[stored]) for name, stored in self._stored.items()}
            start += (count := Raw(raw).rows)
            if count:
                yield Raw(raw, done=start / (total or 2 * start))
            if count < rows:
                return
