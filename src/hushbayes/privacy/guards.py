"""Checks that read the rows before a charge. They can stop a release, and give nothing else back."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, product
from typing import Any, Protocol

import numpy as np

from hushbayes.base.errors import HushbayesError, quoted
from hushbayes.data.naming import TableName
from hushbayes.data.screening import TableChecks
from hushbayes.privacy.budget import Neighbours
from hushbayes.privacy.reader import Reader
from hushbayes.schema.schema import Schema

LONG = 100  # a shorter array is more likely a constant of the model


class Guard(Protocol):
    def check(self, rows: Any) -> None: ...


@dataclass(frozen=True)
class Screening:
    """Stop at signs that the guarantee would not hold for a table.

    Args:
        declared: The columns in use, but for those in `to_find`. Arrays have none.
        constants: The numbers in the model and the settings, which are published as they stand.
        together: Whether a row counts only if it has a cell in each column that is to be found.
    """

    declared: Schema | None
    constants: Collection[float] = ()
    to_find: Collection[str] = ()
    together: bool = False

    def run(self, reader: Reader) -> TableName:
        """Make the checks, and return the name that the default ledger knows the table by."""
        source = reader.source
        cost = reader.cost
        if not isinstance(source.one_row_each, bool):
            raise HushbayesError(f"one_row_each is true or false, but it is {quoted(source.one_row_each)}.")
        if not reader.custodian.is_present:
            return TableName()
        if self.declared is None:
            from hushbayes.data.arrays import screen_arrays  # JAX is slow to import

            return screen_arrays(source.data, self.constants, cost.delta)
        used = [*self.declared.columns, *self.to_find]
        table = TableChecks(source.data, used, self.declared, source.dialect, cost.unit)
        table.check_totals()
        if not source.one_row_each:
            table.check_repeats()
        if cost.neighbours is Neighbours.ADD_REMOVE:
            table.check_presence()
        table.check_constants(self.constants)
        table.check_delta(cost.delta)
        if self.together:
            table.check_filled(list(self.to_find))
        return table.name()


@dataclass(frozen=True)
class RoughSize:
    """Let `refuse` raise, given the number of rows to two digits. Its message then cannot give the size away."""

    refuse: Callable[[int], None]

    def check(self, rows: Any) -> None:
        if size := rows.tally.rows:
            self.refuse(rough(size))


def rough(size: int) -> int:
    return int(float(f"{max(round(size, -1), 10):.2g}"))


def _about_as_long(length: int, rows: int) -> bool:
    """Dropping incomplete rows, or splitting off a test set, changes a table's length a little."""
    return max(LONG, rows / 2) <= length <= 2 * rows


@dataclass(frozen=True)
class HeldTable:
    """Refuse a model that seems to hold the table itself, whose rows would bypass the clipping and the noise.

    `lengths` are those of the arrays in the model's reach, each with its variable. The model needs the `explained`.
    """

    lengths: Mapping[int, str]
    explained: Collection[int] = ()

    def check(self, rows: Any) -> None:
        size = rows.tally.rows
        for length, name in self.lengths.items():
            if length == size or (_about_as_long(length, size) and length not in self.explained):
                raise HushbayesError(
                    f"The model closes over an array about as long as the table, through {name}. If that holds rows, "
                    "they would bypass the curator and reach the release. Take each column as an argument."
                )


@dataclass(frozen=True)
class HeldExamples:
    """Refuse a loss that seems to hold the examples. It closes over `held`, and its parameters have `shapes`."""

    held: Sequence[Any]
    shapes: Sequence[tuple[int, ...]]

    def check(self, rows: Any) -> None:
        arrays = [array for array in rows.leaves if len(array) > 1]
        explained = set(chain(*self.shapes, *(array.shape[1:] for array in arrays)))
        for held, array in product(self.held, arrays):
            shape = np.shape(held)
            alike = len(shape) == array.ndim and shape[1:] == array.shape[1:] and _about_as_long(shape[0], len(array))
            same = (shape == one.shape and np.allclose(held, one, equal_nan=True) for one in (array, array.T))
            # Such as a frame's columns, stacked.
            row_for_row = len(array) >= LONG and len(array) in set(shape) - explained
            if alike or row_for_row or any(same):
                raise HushbayesError(
                    "The loss closes over an array like one in data, or with an entry for each row. Its rows would "
                    "bypass the clipping and reach the parameters. Read each value from the loss's example argument."
                )
