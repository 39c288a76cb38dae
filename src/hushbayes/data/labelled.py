"""Stata and SPSS files to columns. Types, formats, value labels and missing values come from the file's dictionary."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from hushbayes.base.errors import HushbayesError
from hushbayes.data.header import locate
from hushbayes.data.libraries import library, quietly
from hushbayes.data.numbers import meaning
from hushbayes.data.table import Raw
from hushbayes.schema.dialect import Dialect
from hushbayes.schema.schema import MISSING, OTHER, Categorical, Column, Schema, days

_ROWS_AT_ONCE = 2**18  # the library makes a Python object of each cell

# Display formats that make a number a date: how many of its units make a day, and the day that it counts from.
_DATES = {
    "%-?t?d.*": (1, "1960-01-01"),
    "%-?t[cC].*": (86_400_000, "1960-01-01"),
    r"(?:[AEJS]?DATE|DATETIME|YMDHMS|MOYR|QYR|WKYR)[\d.]*": (86_400, "1582-10-14"),
}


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


def _is_cut_short(path: Path) -> bool:
    """A Stata file's labels come last, and the library would not miss them."""
    with path.open("rb") as stream:
        start = stream.read(11)
        stream.seek(max(stream.seek(0, os.SEEK_END) - 64, 0))
        return start == b"<stata_dta>" and b"</stata_dta>" not in stream.read()


class Labelled:
    def __init__(self, path: Path, kind: str, wanted: Sequence[str], dialect: Dialect, schema: Schema) -> None:
        pyreadstat = library("pyreadstat", path, kind)
        read = pyreadstat.read_dta if kind == "Stata" else pyreadstat.read_sav
        encoding = dialect.encoding and dialect.encoding.replace("iso8859", "iso-8859").removesuffix("-sig")
        # The library's own dates would raise on a far one, and its frames infer their types.
        self._read = partial(read, path, encoding=encoding, output_format="dict", disable_datetime_conversion=True)
        self._complaint = f"{path.name!r} is a damaged {kind} file, or its text needs another --encoding."
        if _is_cut_short(path):
            raise HushbayesError(self._complaint)
        self._about = quietly(partial(self._read, metadataonly=True), self._complaint)[1]
        self.names = tuple(self._about.column_names)
        self._schema = schema
        self._comma = dialect.decimal == ","
        self._stored = {name: self.names[i] for name, i in zip(wanted, locate(self.names, wanted), strict=True)}

    def readable(self, numbers: bool) -> Sequence[str]:
        return [name for name in self.names if not numbers or self._about.readstat_variable_types[name] != "string"]

    def _column(self, name: str, values: Sequence[Any]) -> pl.Series:
        stored = self._stored[name]
        kind = self._about.readstat_variable_types[stored]
        dtype = pl.String if kind == "string" else pl.Float32 if kind == "float" else pl.Float64
        cells = pl.Series(list(values), dtype=dtype, strict=False)
        for pattern, (per_day, start) in _DATES.items():
            if kind != "string" and re.fullmatch(pattern, self._about.original_variable_types[stored] or ""):
                day = (cells.cast(pl.Float64) / per_day).floor() + days(start)
                known = day.is_between(days("0001-01-01"), days("9999-12-31"))
                return day.set(~known, None).cast(pl.Int32).cast(pl.Date)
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
        while total is None or start < total:  # an SPSS file need not state its length
            read = partial(self._read, usecols=list(self._stored.values()), row_offset=start, row_limit=rows)
            cells_read = quietly(read, self._complaint)[0]
            raw = {name: self._column(name, cells_read[stored]) for name, stored in self._stored.items()}
            start += (count := Raw(raw).rows)
            if count:
                yield Raw(raw, done=start / (total or 2 * start))
            if count < rows:
                return
