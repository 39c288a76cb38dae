"""Cells to days since 1970. The order of day and month is declared, or plain from the cell; it is never guessed."""

import math
import re
from contextlib import suppress
from datetime import date, datetime
from typing import Any

import numpy as np
import polars as pl

from hushbayes.base.arrays import Floats
from hushbayes.data.faults import Fault
from hushbayes.data.text import Faults, Reading, each
from hushbayes.schema.columns import SERIAL, Date, date_of, days, folded

_TIME_OF_DAY = (
    r"(?i)(?:[T:]|,? +)[0-9]{1,2}:[0-9]{2}(?::[0-9]{2}(?:[.,][0-9]+)?)? ?(?:[ap]m)? ?(?:z|utc|gmt|[+-][0-9:]+)?$"
)
_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_PLAIN = [
    re.compile(pattern)
    for pattern in (
        r"(?P<y>\d{4})[-/.](?P<m>\d\d?|[a-z]{3,9})[-/.](?P<d>\d\d?)",
        r"(?P<y>\d{4})(?P<m>\d\d)(?P<d>\d\d)",
        r"(?P<d>\d\d?)\.?[- /]?(?P<m>[a-z]{3,9})[.,]?[- /]?(?P<y>\d{4})",
        r"(?P<m>[a-z]{3,9})\.? (?P<d>\d\d?),? (?P<y>\d{4})",
    )
]
_NEEDS_A_FORMAT = re.compile(r"\d\d?[-/. ]+(?:\d\d?|[a-z]{3,9})[-/. ]+\d\d(?:\d\d)?")

# A month, a quarter, a half-year or a week, as Stata and pandas write them. It stands for its first day.
PERIOD = r"(?i)^\s*([0-9]{4})[- ]?([wmqh])([0-9]{1,2})\s*$"
PERIODS_A_YEAR = {"w": 52, "m": 12, "q": 4, "h": 2, "y": 1}


def period_start(years: Any, unit: str, within: Any) -> Any:
    """The first day of the period that is so many into the year; NaN for a year that is not on the calendar."""
    known = (years >= date.min.year) & (years <= date.max.year)
    months = 12 * (years - 1970) + (0 if unit == "w" else within * 12 // PERIODS_A_YEAR[unit])
    first = np.where(known, months, 0).astype(np.int64).astype("datetime64[M]").astype("datetime64[D]")
    return np.where(known, first.astype(np.int64) + (7 * within if unit == "w" else 0), np.nan)


def _period(text: str) -> float | None:
    if not (match := re.match(PERIOD, text)) or match[0][4:6] == "-w":  # ISO's weeks are not Stata's
        return None
    unit = match[2]
    within = int(match[3]) - 1
    return float(period_start(np.array(int(match[1])), unit, within)) if 0 <= within < PERIODS_A_YEAR[unit] else None


def _plain(text: str) -> date | None:
    """A date that can be read only one way: its year comes first, or its month is a word."""
    for pattern in _PLAIN:
        if match := pattern.fullmatch(text):
            named = (number for number, name in enumerate(_MONTHS, 1) if name.startswith(match["m"]))
            with suppress(ValueError):
                return date(int(match["y"]), int(next(named, match["m"])), int(match["d"]))
    return None


def _formatted(text: str, form: str, column: Date) -> date | None:
    if re.fullmatch("(?:%[dmyY])+", form):  # all digits, of which a number type drops a leading zero
        width = len(form) + 2 * ("%Y" in form)
        text = text if form.startswith("%Y") else text.zfill(width)
        if len(text) != width:
            return None
    with suppress(ValueError):
        day = datetime.strptime(text, form).date()
        first = (date_of(column.lower).year + date_of(column.upper).year) // 2 - 49
        return day.replace(year=first + (day.year - first) % 100) if "%y" in form else day
    return None


def _read(cell: str, column: Date) -> Reading:
    text = folded(cell).removesuffix(".0")
    form = column.format
    if form == SERIAL:
        if serial := re.fullmatch(r"([0-9]{1,7})(?:[.,][0-9]*)?", text):
            return days("1899-12-30") + int(serial[1]), None
    elif form:
        if day := _formatted(text, form, column):
            return days(day), None
        if _formatted(text, form.replace("%d", "%_").replace("%m", "%d").replace("%_", "%m"), column):
            return math.nan, Fault.DATE_ORDER
    if (day := _plain(text)) and not (form and text.isdigit()):
        return days(day), None
    if (start := _period(text)) is not None:
        return start, None
    return math.nan, Fault.DATE_ORDER if _NEEDS_A_FORMAT.fullmatch(text) else None


def dates(cells: pl.Series, column: Date, faults: Faults) -> Floats:
    """Each cell's day on its own clock, not yet clamped; NaN where it has none, or is a missing code."""
    codes = {folded(str(code)) for code in column.missing}
    if cells.dtype in (pl.Date, pl.Datetime):
        values = cells.dt.date().to_physical().cast(pl.Float64).to_numpy()
    else:
        text = cells.cast(pl.String).str.strip_chars().str.replace(_TIME_OF_DAY, "")
        values = each(text, lambda cell: (math.nan, None) if folded(cell) in codes else _read(cell, column), faults)
    return np.where(np.isin(values, [_read(code, column)[0] for code in codes]), np.nan, values) if codes else values
