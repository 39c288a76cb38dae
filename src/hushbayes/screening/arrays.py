"""The checks on arrays, which have no columns to name."""

from collections.abc import Collection
from typing import Any

import jax

from hushbayes.data.arrays import checked_array
from hushbayes.screening import constants
from hushbayes.screening.naming import TableName

_CELLS_AT_ONCE = 2**22

_MOST_FEATURES = 8  # a loss that holds one feature's statistic usually holds them all


def screen_arrays(data: Any, published: Collection[float], delta: float) -> TableName:
    """Refuse a δ or a number that was computed from an array, or from one of its channels or features.

    Among so many statistics a rounded number would match by chance, so only those with all their digits count.
    """
    arrays = list(map(checked_array, jax.tree.leaves(data)))
    copied = list(filter(constants.is_copied, published))
    for number, array in enumerate(arrays if copied else (), 1):
        features: Any = array.reshape(-1, array.shape[-1]).T if array.ndim > 1 else []
        for values in (array.reshape(-1), *features[:_MOST_FEATURES]):
            profile = constants.Profile()
            for start in range(0, len(values), _CELLS_AT_ONCE):
                profile.add(values[start : start + _CELLS_AT_ONCE].astype(float))
            constants.stop_at_copies({f"array {number}": profile}, {}, copied)
    constants.stop_at_delta(delta, len(arrays[0]))
    return TableName(None, tuple(f"{array.dtype}{list(array.shape[1:])}" for array in arrays))
