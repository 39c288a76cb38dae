"""Clipped totals over people who may have many rows. Like `summation`, nothing here may leave the kernel.

Claim: changing all of one person's rows moves a total as far as changing one row would, and no further.
Argument: each row's vector is rounded to integers, and a person's integers are added. That sum is exact, so it does
    not depend on where blocks end, nor on anyone else. `clipping` then takes it as one row. Of a score's roots, the
    squares of the integers are added, so a person's curvature is positive semi-definite as `scores` needs.
Not covered: running time. A person is a key: one under two keys counts as two, and two under one key as one.
"""

import math
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from hushbayes.privacy.queries import Form, RowFunction
from hushbayes.privacy.sums.clipping import ExactTotal, added, integer_sums
from hushbayes.privacy.sums.isolation import row_arithmetic
from hushbayes.privacy.sums.summation import (
    Columns,
    Parts,
    as_arrays,
    checked_shapes,
    each_in_parallel,
    padded,
    row_vectors,
    rows_at_once,
)

_LONGEST_BLOCK = 2**12
_ROWS_A_THREAD = 2**16
# A row's integers, and the products of its roots', stay below 2³³. So those of `MAX_ROWS` rows add up in int64.
_ROOT_UNIT = 2.0**13
_UNIT = _ROOT_UNIT**2  # the integer that stands for the bound
_LONGEST_ROOT = 4.0  # in bounds
_LONGEST_ROW = 64.0


def _rounded(vectors: jax.Array, longest: float, unit: float) -> jax.Array:
    """Each row's vector as integers. Privacy does not rest on this first clip, only exactness does."""
    norms = jnp.sqrt(jnp.sum(vectors * vectors, axis=tuple(range(1, vectors.ndim)), keepdims=True))
    integers = jnp.rint(vectors * (unit * longest / jnp.maximum(norms, longest)))
    integers = jnp.clip(integers, -unit * longest, unit * longest)
    return jnp.where(jnp.isfinite(norms) & jnp.isfinite(integers), integers, 0.0)


def _row_integers(vectors: jax.Array, weights: jax.Array, form: Form) -> jax.Array:
    """What each row adds to its person's total, for vectors in units of the bound."""
    weights = weights.reshape(-1, *[1] * (vectors.ndim - 1))
    if form is not Form.SCORE_AND_ROOTS:
        return _rounded(vectors * weights, _LONGEST_ROW, _UNIT)
    roots = _rounded(vectors[:, 1:] * jnp.sqrt(weights), _LONGEST_ROOT, _ROOT_UNIT)
    # This is exact. As one product of one stored array with itself, it is also positive semi-definite.
    squares = jnp.einsum("nli,nlj->nij", roots, roots, precision="highest")
    return jnp.concatenate([_rounded(vectors[:, :1] * weights, _LONGEST_ROW, _UNIT), squares], axis=1)


def _total_shape(shape: tuple[int, ...], form: Form) -> tuple[int, ...]:
    return (shape[-1] + 1, shape[-1]) if form is Form.SCORE_AND_ROOTS else shape


@partial(jax.jit, static_argnums=(0, 1))
def _block_sums(function: RowFunction, parts: Parts, public: Any, bounds: Any, block: Any) -> Any:
    """Each part's integer sums over the people who end in this block, and the total so far of one who goes on."""
    columns, weights, person, ending, carried = block
    length = len(person)
    sums = []
    onward = []
    all_vectors = row_vectors(function, parts, public, columns)
    for vectors, (_, form), bound, before in zip(all_vectors, parts, bounds, carried, strict=True):
        integers = _row_integers(vectors / bound, weights, form).astype(jnp.int64)
        totals = jax.ops.segment_sum(integers, person, length, indices_are_sorted=True).at[0].add(before)
        onward.append(jnp.where(ending == length, 0, totals[jnp.minimum(ending, length - 1)]))
        sums.append(integer_sums(totals * (bound / _UNIT), np.arange(length) < ending, bound, form, formed=True))
    return sums, onward


@partial(jax.jit, static_argnums=(0, 1))
def _empties(function: RowFunction, parts: Parts, public: Any, columns: Any) -> Any:
    return [vectors[:0] for vectors in row_vectors(function, parts, public, columns)]


class People:
    """Usable rows, with each person's together. `firsts` holds the position of each person's first row."""

    def __init__(self, columns: Columns, firsts: NDArray[np.intp], rows: int) -> None:
        self._columns = columns
        self._edges = np.append(firsts, rows)

    def _blank(self) -> dict[str, Any]:
        return {name: np.zeros(1, column.dtype) for name, column in self._columns.items()}

    def _row_shapes(self, function: RowFunction, parts: Parts, public: Any) -> list[tuple[int, ...]]:
        with row_arithmetic():
            return checked_shapes(_empties.eval_shape(function, parts, as_arrays(public), self._blank()))

    def prepare(self, function: RowFunction, parts: Parts, public: Any) -> list[tuple[int, ...]]:
        """Check a query on no rows, and return the shape of a person's total for each part."""
        shapes = self._row_shapes(function, parts, public)
        return [_total_shape(shape, form) for shape, (_, form) in zip(shapes, parts, strict=True)]

    def integers(
        self, function: RowFunction, parts: Parts, public: Any, bounds: Sequence[float], averaged: bool
    ) -> list[ExactTotal]:
        """For each part, the exact total of the people's clipped contributions, in the integers of `clipping`."""
        public = as_arrays(public)
        row_shapes = self._row_shapes(function, parts, public)
        shapes = [_total_shape(shape, form) for shape, (_, form) in zip(row_shapes, parts, strict=True)]
        length = rows_at_once(sum(map(math.prod, [*row_shapes, *shapes])), _LONGEST_BLOCK)

        def run_sums(people: tuple[int, int]) -> list[ExactTotal]:
            edges = self._edges[people[0] : people[1] + 1]
            sizes = np.diff(edges)
            persons = np.repeat(np.arange(len(sizes)), sizes)
            weights = 1 / sizes if averaged else np.ones(len(sizes))
            carried = [np.zeros(shape, np.int64) for shape in shapes]
            totals: list[list[ExactTotal]] = []
            for start in range(0, max(len(persons), 1), length):
                owners = persons[start : start + length]
                rows = slice(edges[0] + start, edges[-1])
                columns = {name: padded(column[rows][:length], length) for name, column in self._columns.items()}
                first = owners[0] if len(owners) else 0
                # The people before the one who holds the next block's first row end in this block.
                ending = (persons[start + length] if start + length < len(persons) else len(sizes)) - first
                person = np.append(owners - first, np.full(length - len(owners), length - 1))
                block = columns, padded(weights[owners], length), person, np.int64(ending), carried
                sums, carried = jax.device_get(_block_sums(function, parts, public, np.array(bounds), block))
                totals = [added([*totals, list(map(ExactTotal.of, sums))])]
            return totals[0]

        cuts = np.unique(np.searchsorted(self._edges, np.arange(0, self._edges[-1], _ROWS_A_THREAD)))
        runs = list(pairwise([*cuts, len(self._edges) - 1])) or [(0, 0)]
        return added(each_in_parallel(run_sums, runs))
