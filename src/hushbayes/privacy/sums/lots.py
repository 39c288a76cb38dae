"""Poisson lots of people, as batches of examples. Who is in a lot, and how many, must not leave the kernel."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushbayes.data.arrays import Examples
from hushbayes.privacy.rng import Entropy
from hushbayes.privacy.sums.summation import check_count


def shuffled_lot(entropy: Entropy, rows: int, rate: float) -> NDArray[np.intp]:
    """A Poisson sample in uniformly random order: each row joins by itself, with a chance of at most `rate`.

    A row's coin is a 72-bit number. Its first byte nearly always decides, so the rest is drawn only on a tie.
    """
    first, rest = divmod(int(rate * 2**72), 2**64)
    coins = entropy.words(-(-rows // 8)).view(np.uint8)[:rows]
    near = np.flatnonzero(coins <= min(first, 255))
    lot = near[(coins[near].astype(int) < first) | (entropy.words(len(near)) < np.uint64(rest))]
    return lot[np.argsort(entropy.words(len(lot)))]


def aligned(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """A new array that starts on a 64-byte boundary, which JAX reads in place and would otherwise copy."""
    size = math.prod(shape) * dtype.itemsize
    raw = np.empty(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)


def _gathered(at: NDArray[np.intp], array: NDArray[Any], one: Any) -> NDArray[Any]:
    if array.dtype == one.dtype and array.flags.c_contiguous:  # `take` would copy any other array whole
        return array.take(at, axis=0, out=aligned((len(at), *one.shape), one.dtype), mode="clip")
    with np.errstate(all="ignore"):  # a warning would tell of a cell too large for float32
        return array[at].astype(one.dtype)


class Population:
    """Examples, and who holds which. Without `keys` each row is a person; with them, a row with no key is nobody's."""

    def __init__(self, examples: Examples, keys: pl.Series | None) -> None:
        check_count(len(examples.usable))
        self._arrays = examples.arrays
        self.leaves = jax.tree.leaves(examples.arrays)
        self.usable = examples.usable  # for each person, whether they have a usable row
        self._rows = None
        if keys is not None:
            rows = np.flatnonzero(examples.usable)
            person = keys.rank("dense").fill_null(0).to_numpy().astype(np.intp)[rows] - 1
            self._counts = np.bincount(person, minlength=keys.drop_nulls().n_unique())
            self._starts = np.cumsum(self._counts) - self._counts
            self.usable = self._counts > 0
            self._rows = np.append(rows[np.argsort(person, kind="stable")], 0)

    def held(self) -> None:
        """Examples are always in memory."""

    def lot(self, entropy: Entropy, rate: float) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
        """A row for each person in a new lot, drawn from their usable ones, and whether they have any.

        A person's draw is independent of all else. So it can be taken to move with the person, who then is one row.
        """
        lot = shuffled_lot(entropy, len(self.usable), rate)
        if self._rows is None:
            return lot, self.usable[lot]
        picks = entropy.words(len(lot)) % np.maximum(self._counts[lot], 1).astype(np.uint64)
        return self._rows[self._starts[lot] + picks.astype(np.intp)], self.usable[lot]

    def batches(self, entropy: Entropy, rate: float, size: int, blank: Any) -> Iterator[tuple[Any, NDArray[np.bool_]]]:
        """A new lot, in one or more batches of one shape. `blank` has the shapes of one example and of any key."""
        example, key = blank
        lot, usable = self.lot(entropy, rate)
        if not (count := len(lot)):
            lot = np.zeros(1, np.intp)
            usable = np.zeros(1, bool)
        # A row's key is independent of all else, so it can be taken to move with the row.
        keys = entropy.words(len(lot)).view(np.uint32).reshape(-1, 2)
        for start in range(0, len(lot), size):
            places = np.arange(start, start + size)  # what lies past the count repeats the last row, and is not kept
            rows = jax.tree.map(partial(_gathered, lot.take(places, mode="clip")), self._arrays, example)
            row_keys = None if key is None else keys.take(places, axis=0, mode="clip")
            yield (rows, row_keys), usable.take(places, mode="clip") & (places < count)
