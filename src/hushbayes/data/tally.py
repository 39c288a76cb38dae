"""Exact counts of a table's faults, and what the custodian is told of them.

The counts change nothing in how a row is read. They warn the custodian, or stop the run before it is charged.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from hushbayes.base.arrays import Floats
from hushbayes.base.errors import HushbayesError
from hushbayes.data.decoding import NAME_THE_ENCODING
from hushbayes.data.faults import CURRENCIES, Fault
from hushbayes.data.units import join_units
from hushbayes.schema.schema import OTHER
from hushbayes.schema.tabulation import Mark

# The faults that make a row unusable, each with what its cell should have been.
_NEEDS = {
    Fault.NO_NUMBER: "a finite number",
    Fault.NO_DATE: "a date in ISO's form or the schema's format",
    Fault.NO_LEVEL: "one of the schema's levels",
    Fault.NO_UNIT: "an identifier",
}
_SLIPS = 20  # 1 cell in so many may be a slip of the hand


@dataclass(frozen=True, repr=False)
class Headcount:
    """The people behind some rows. With a unit their keys are kept, since one person may stand in several chunks."""

    rows: int = 0
    keys: tuple[pl.Series, ...] = ()

    @classmethod
    def of(cls, marked: Any, units: pl.Series | None) -> "Headcount":
        return cls(int(marked.sum())) if units is None else cls(0, (units.filter(marked),))

    def _distinct(self) -> pl.Series:
        return join_units(self.keys).drop_nulls().unique()

    def __add__(self, other: "Headcount") -> "Headcount":
        both = Headcount(self.rows + other.rows, self.keys + other.keys)
        # Pooling the keys only when they have doubled keeps both the time and the memory in proportion.
        doubled = both.keys and sum(map(len, both.keys)) > 2 * len(both.keys[0])
        return Headcount(0, (both._distinct(),)) if doubled else both

    @property
    def people(self) -> int:
        return len(self._distinct()) if self.keys else self.rows


@dataclass(frozen=True, repr=False)
class Tally:
    """The counts of some rows. The tallies of a table's chunks add up to the table's; `Tally()` is zero."""

    rows: int = 0
    ragged: int = 0
    cells: Counter[tuple[str, Fault]] = field(default_factory=Counter)
    usable: int = 0  # rows
    marked: Mapping[Mark, Headcount] = field(default_factory=dict, compare=False)

    def __add__(self, other: "Tally") -> "Tally":
        marks = dict.fromkeys([*self.marked, *other.marked])
        return Tally(
            self.rows + other.rows,
            self.ragged + other.ragged,
            self.cells + other.cells,
            self.usable + other.usable,
            {mark: self.marked.get(mark, Headcount()) + other.marked.get(mark, Headcount()) for mark in marks},
        )

    def people(self, marks: Sequence[Mark]) -> Floats:
        """How many people have each mark."""
        return np.array([self.marked.get(mark, Headcount()).people for mark in marks], float)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _stop_if_coded_otherwise(name: str, faults: Counter[Fault]) -> None:
    """As -1 often means missing, it is doubted only where it all but replaces a level."""
    no = faults[Fault.AS_NO]
    yes = faults[Fault.AS_YES]
    minus = faults[Fault.CODE_MINUS_ONE]
    if (twos := faults[Fault.CODE_TWO] > no) or (minus > 20 * min(no, yes) and 20 * minus > no + yes):
        code, other = (2, 1) if twos else (-1, 0 if no > yes else 1)
        raise HushbayesError(
            f"Column {name!r} has levels that mean no and yes, but seems to be coded {other} and {code}, and which "
            f"is which is never guessed. Write levels = {{ no = {other}, yes = {code} }} or levels = {{ no = {code}, "
            f"yes = {other} }}. If {code} means neither, add missing = [{code}]."
        )


def _stop_if_unreadable(name: str, faults: Counter[Fault], rows: int) -> None:
    if faults[Fault.UNDECODED]:
        raise HushbayesError(
            f"Column {name!r} {NAME_THE_ENCODING} If only a few cells are damaged, give --encoding utf-8."
        )
    if sum(bool(faults[currency]) for currency in CURRENCIES.values()) > 1:
        raise HushbayesError(f"Column {name!r} holds amounts in several currencies. Convert them to one.")
    if faults[Fault.PERCENT_FITS] > _SLIPS * faults[Fault.ONLY_FRACTION_FITS]:
        raise HushbayesError(
            f"Column {name!r} holds percentages so small that its bounds do not say whether 0.5% is 0.5 or 0.005. "
            "Declare bounds that reach past 2 for the first, as in [0, 5], or write them as fractions for the second."
        )
    two_readings = faults[Fault.ASSUMED_POINT] + faults[Fault.COMMA_FITS]
    if (
        faults[Fault.UNKNOWN_MARK]
        or (two_readings and (faults[Fault.DECIMAL_COMMA] or faults[Fault.EUROS]))
        or 2 * faults[Fault.COMMA_FITS] > rows - faults[Fault.NO_NUMBER]
    ):
        raise HushbayesError(
            f"Column {name!r} has numbers of the form 1,234 or 1.234, whose mark may be a decimal mark or a thousands "
            "separator. Say which mark is the decimal one: --decimal . or --decimal ,"
        )
    if faults[Fault.ROUNDED_UNIT]:
        raise HushbayesError(
            f"Column {name!r} holds identifiers as floating-point numbers too large to be exact, or shortened as in "
            "1.23457E+11, so people may have been merged. Load or export it as text or as integers."
        )
    _stop_if_coded_otherwise(name, faults)
    if _SLIPS * faults[Fault.DATE_ORDER] > rows - faults[Fault.NO_DATE]:
        raise HushbayesError(
            f"Column {name!r} has dates whose format the schema does not give, and the order of day and month is never "
            'guessed. Set it in the column\'s entry, as in format = "%d/%m/%Y" or format = "%m/%d/%Y".'
        )
    for fault, need in _NEEDS.items():
        # A column that is wholly (missing) or (other) is usable: a stop would tell whether anyone has a rare level.
        if faults[fault] and faults[fault] + faults[Fault.AS_MISSING] == rows:
            raise HushbayesError(f"No cell of column {name!r} is {need}. Check the column against the schema.")


def _notices(faults: Counter[Fault], total: Tally) -> Iterator[str]:
    if faults[Fault.AS_MISSING] + faults[Fault.AS_OTHER] + faults[Fault.NO_LEVEL] == total.rows:
        yield "no cell is one of its named levels. Check the column against the schema"
    if faults[Fault.CLAMPED]:
        yield f"clamped {_count(faults[Fault.CLAMPED], 'cell')} to its bounds"
    if faults[Fault.IMPOSSIBLE]:
        yield f"left out {_count(faults[Fault.IMPOSSIBLE], 'row')} whose cell the model's family cannot have"
    if faults[Fault.AS_OTHER]:
        yield f"pooled {_count(faults[Fault.AS_OTHER], 'cell')} as {OTHER}"
    ragged = 0 if faults[Fault.AS_MISSING] else total.ragged  # their cells are blank, and were counted as such
    for fault, need in _NEEDS.items():
        if faults[fault] > ragged:
            yield f"left out {_count(faults[fault] - ragged, 'row')} whose cell is missing or not {need}"


def review(total: Tally) -> tuple[str, ...]:
    """The notices for the custodian, from a whole table's tally. Stops the run if the table cannot be used."""
    if not total.rows:
        raise HushbayesError("The table has a header but no rows.")
    if total.ragged == total.rows:
        raise HushbayesError("No row of the table has as many cells as its header. Check the header and --separator.")
    columns: dict[str, Counter[Fault]] = {}
    for (name, fault), count in total.cells.items():
        columns.setdefault(name, Counter())[fault] = count
    notices = []
    if total.ragged:
        notices.append(f"left out {_count(total.ragged, 'row')} with no cells, or more or fewer than the header")
    for name, faults in sorted(columns.items()):
        _stop_if_unreadable(name, faults, total.rows)
        notices += [f"{name!r}: {notice}" for notice in _notices(faults, total)]
    return tuple(notices)
