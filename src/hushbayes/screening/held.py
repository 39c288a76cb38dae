"""Finding a model or a loss that holds the table itself, whose rows would bypass the clipping and the noise."""

from collections.abc import Collection, Mapping, Sequence
from itertools import chain, product
from typing import Any

import numpy as np

from hushbayes.base.arrays import LONG
from hushbayes.base.errors import HushbayesError


def _about_as_long(length: int, rows: int) -> bool:
    """Dropping incomplete rows, or splitting off a test set, changes a table's length a little."""
    return max(LONG, rows / 2) <= length <= 2 * rows


def stop_at_held_table(lengths: Mapping[int, str], explained: Collection[int], rows: int) -> None:
    for length, name in lengths.items():
        if length == rows or (_about_as_long(length, rows) and length not in explained):
            raise HushbayesError(
                f"The model closes over an array about as long as the table, through {name}. If that holds rows, "
                "they would bypass the curator and reach the release. Take each column as an argument."
            )


def stop_at_held_examples(closed_over: Sequence[Any], shapes: Sequence[tuple[int, ...]], leaves: Sequence[Any]) -> None:
    arrays = [array for array in leaves if len(array) > 1]
    explained = set(chain(*shapes, *(array.shape[1:] for array in arrays)))
    for held, array in product(closed_over, arrays):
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
