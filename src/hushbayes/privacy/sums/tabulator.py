"""Exact tabulations, chunk by chunk. Nothing here adds noise, so its results go to a mechanism alone.

Claim: each person adds to a tabulation's cells, over all groups, weights that are not negative and total at most 1.
Argument: a row's weight is 1, or with a unit at most 1 / (its person's rows that count), which depends on that person
    alone. It goes to one group, and there to one cell, or is cut into parts at points that rise from 0 to the weight.
    All are whole steps, which float64 adds exactly for up to 2³³ people.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hushbayes.base.arrays import Floats, Row
from hushbayes.base.errors import HushbayesError
from hushbayes.data.table import Table
from hushbayes.data.tally import Tally
from hushbayes.schema.rules import missing_flag
from hushbayes.schema.schema import Schema
from hushbayes.schema.tabulation import STEPS, Bins, Counts, Moments, Tabulation


@dataclass(frozen=True)
class Totals:
    """Not private. For each tabulation, its sums by group and cell; and the table's tally.

    `are_counts` says that each person gave a whole 1 to one cell of the first.
    """

    sums: tuple[Floats, ...] = field(repr=False)
    tally: Tally = field(repr=False)
    are_counts: bool = False

    @property
    def usable_cells(self) -> Floats:
        """The first tabulation's, in the first group, as a model of one column needs them."""
        return self.sums[0][0, :-1]


@dataclass(frozen=True)
class Tabulator:
    """Tabulations within each of the groups `by`, of the rows that meet `cohort`, which reads `cohort_columns`."""

    wanted: tuple[Tabulation, ...]
    by: Counts = field(default_factory=Counts)
    cohort: Callable[[Row], Any] | None = None
    cohort_columns: tuple[str, ...] = ()

    def check(self, schema: Schema) -> None:
        """Refuse a tabulation that does not suit its column, for which a cell could raise an error or a NaN."""
        for each in (self.by, *self.wanted):
            column = None if each.column is None else schema[each.column]
            if isinstance(each, Counts):
                suits = each.cells == (1 if column is None else len(getattr(column, "levels", ())))
            elif isinstance(each, Bins):  # among edges out of order, one row's search could steer the next's
                suits = bool(np.all(np.diff(each.edges) >= 0))
            else:
                suits = each.cells in (2, 3) and 0 < each.upper - each.lower < math.inf
            if not suits:
                raise HushbayesError(f"A tabulation of {each.column!r} does not suit its entry in the schema.")

    def _weights(self, table: Table) -> Floats:
        keep = _present(table, [self.by.column])
        seen = {}  # what the cohort sees of a row
        for name in self.cohort_columns:
            seen[name] = table.columns[name]
            readable = _present(table, [name])
            if (flag := missing_flag(name)) in table.columns:
                seen[flag] = table.columns[flag]
                readable |= seen[flag] == 1
            keep &= readable
        if self.cohort is not None:
            from hushbayes.privacy.sums.summation import Rows  # JAX is slow to import, and only a cohort needs it

            keep = Rows(seen, keep).passing(self.cohort)
        if table.units is None:
            return keep * float(STEPS)
        keep = keep & table.units.is_not_null().to_numpy()
        person = table.units.rank("dense").fill_null(0).to_numpy()
        return keep * (STEPS // np.maximum(np.bincount(person, keep), 1))[person]

    def sums(self, table: Table) -> list[Floats]:
        """`table` must hold all the rows of each person in it."""
        weights = self._weights(table)
        sums: list[Floats] = []
        group = 0 if self.by.column is None else table.columns[self.by.column].astype(np.intp)
        for wanted in self.wanted:
            width = wanted.cells + 1
            present = _present(table, [wanted.column])
            total = np.zeros(self.by.cells * width)
            for cell, part in _parts(wanted, table, weights):
                total += np.bincount(group * width + np.where(present, cell, wanted.cells), part, len(total))
            sums.append(total.reshape(-1, width) / STEPS)
        return sums


def _present(table: Table, columns: Sequence[str | None]) -> NDArray[np.bool_]:
    present = np.ones(len(table.usable), bool)
    for name in columns:
        if name is not None and name in table.present:
            present &= table.present[name]
    return present


def _parts(wanted: Tabulation, table: Table, weights: Floats) -> Iterator[tuple[Any, Floats]]:
    """Each row's cell, and the part of its weight that goes there."""
    values: Any = 0 if wanted.column is None else table.columns[wanted.column]
    if isinstance(wanted, Moments):
        u = ((values - wanted.lower) / (wanted.upper - wanted.lower)).clip(0, 1)
        reached = np.zeros(len(weights))
        for cell, point in enumerate([1 - u, 1.0] if wanted.cells == 2 else [(1 - u) ** 2, 1 - u * u, 1.0]):
            cut = np.maximum(reached, np.rint(weights * point))
            yield cell, cut - reached
            reached = cut
    else:
        yield np.searchsorted(wanted.edges[1:-1], values, "right") if isinstance(wanted, Bins) else values, weights
