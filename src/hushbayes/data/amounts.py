"""Numbers that are written with a unit: money, percentages and durations. Each cell is read by itself."""

import numpy as np
import polars as pl

from hushbayes.base.arrays import Floats
from hushbayes.data.faults import CURRENCIES, Fault
from hushbayes.data.text import Faults
from hushbayes.schema.schema import Numeric

# With bounds inside ±this, 25% is 0.25. With wider ones it is 25.
LARGEST_FRACTION = 2

_SYMBOL = f"[{''.join(CURRENCIES)}]"
_SYMBOL_BESIDE = rf"(?:us|[acr]|au|ca|nz|hk)?{_SYMBOL}"
_MONEY = rf"^[(+-]? ?{_SYMBOL_BESIDE}|{_SYMBOL}\)?$"
# As pandas, Python, R and ISO 8601 write them.
_DURATIONS = (
    r"^(?<sign>)(?<d>-?[0-9]+(?:\.[0-9]+)?) days?(?:,? \+?(?<h>[0-9]+):(?<m>[0-9]{2}):(?<s>[0-9.]+))?$",
    r"^(?<sign>-?)p(?:(?<d>-?[0-9]+)d)?(?:t(?:(?<h>[0-9]+)h)?(?:(?<m>[0-9]+)m)?(?:(?<s>[0-9.]+)s)?)?$",
)
_SECONDS = {"d": 86_400, "h": 3_600, "m": 60, "s": 1}


def without_currency(text: pl.Series, faults: Faults) -> pl.Series:
    """$1,234.50 as 1,234.50. In accounts, brackets mark a negative amount and a dash stands for zero."""
    is_money = text.str.contains(_MONEY) & (text.str.count_matches(_SYMBOL) == 1)
    if not is_money.any():
        return text
    for symbol, fault in CURRENCIES.items():
        faults[fault] += int((is_money & text.str.contains(symbol, literal=True)).sum())
    bare = text.str.replace(rf" ?{_SYMBOL_BESIDE} ?", "").str.replace(r"^\((.*)\)$", "-${1}")
    return bare.replace("-", "0").zip_with(is_money, text)


def reads_fractions(column: Numeric) -> bool:
    return max(-column.lower, column.upper) <= LARGEST_FRACTION


def count_fractions(fractions: Floats, column: Numeric, faults: Faults) -> None:
    """Count the percentages that were read as fractions, by whether the bounds would also hold them as written."""
    written = 100 * fractions[np.isfinite(fractions) & (fractions != 0)]
    both = int(np.count_nonzero((column.lower <= written) & (written <= column.upper)))
    faults[Fault.PERCENT_FITS] += both
    faults[Fault.ONLY_FRACTION_FITS] += len(written) - both


def durations(text: pl.Series) -> Floats:
    """Each cell's days, if it is written as a duration; otherwise NaN."""
    days = np.full(len(text), np.nan)
    for pattern in _DURATIONS if len(text) else ():
        parts = text.str.extract_groups(pattern).struct.unnest()
        seconds = sum(parts[part].cast(pl.Float64, strict=False).fill_null(0) * each for part, each in _SECONDS.items())
        signed = np.where(parts["sign"].eq_missing("-"), -1, 1) * np.asarray(seconds) / _SECONDS["d"]
        days = np.where(parts.select(pl.any_horizontal(pl.col(*_SECONDS).is_not_null())).to_series(), signed, days)
    return days
