"""Clipped sums of gradients in float32, a batch at a time. Nothing here adds noise, so nothing may leave the kernel.

Totals are in units in which a gradient at the clip bound has length `UNIT`. Write u for 2⁻²⁴, B for `MOST_BLOCK` and d
for the number of parameters.

Claim: let a lot be in uniformly random order. Then its total with one more row can be paired with its total without
    that row so that they differ by at most `UNIT · radius(d)`, whatever the rows hold.
Argument: 1. A row's squared length is computed as an upper bound: each float32 sum of squares is raised by more than
    rounding and underflow can have taken. A row that is unusable or not finite adds exactly zero. So after
    scaling, which rounds twice, a row's exact outer products have length at most `UNIT` (1 + 3u).
    2. A batch is added in blocks of at most B such rows, in float32. In any order of addition, the roundings that the
    rows pass through number at most B (B + 3) / 2 in all, so the error is at most that times u `UNIT`, to first order.
    Rounding a block's sum to whole numbers adds √d / 2. Whole numbers add exactly in float64, up to `MAX_ROWS` rows.
    3. Put the new row in a uniformly random place, and move the row that was there to the end. The order is again
    uniform, and only two blocks have changed. So the totals differ by the new row and by four blocks' errors.
    4. The tallies are whole numbers of at most `TALLY` a row, in coordinates of their own.
    5. The factors may come from products of any precision, such as a GPU's TF32, since they are measured afterwards.
    The products here must be true float32: they ask for it, and `check_arithmetic` refuses a device that gives less.
Not covered: running time, and a compiler under which a row's factors depend on its place in a batch, or a block's sum
    on rows that are not added to it.
"""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from hushbayes.base.errors import HushbayesError

UNIT = 2.0**22
MOST_BLOCK = 288
MOST_BATCH = 2 * MOST_BLOCK  # more is no faster
# A row's part in each tally: the count, the vote on the clip bound, and the loss. They add 0.6% to the noise.
TALLY = 2.0**18
TALLIES = 3
# With these limits, a row's scale is a normal float32, and no scaled factor can overflow.
LEAST_CLIP = 1e-9
MOST_CLIP = 1e9
_LONGEST = 1e20

_ROUNDOFF = 2.0**-24
_SMALLEST_NORMAL = 2.0**-126
_RUN = 2**12  # the most squares that are added in float32


def radius(size: int) -> float:
    """How far one row can move a lot's total of `size` parameters and its tallies, in clip bounds."""
    block_error = 1.001 * _ROUNDOFF * MOST_BLOCK * (MOST_BLOCK + 3) / 2 + (math.sqrt(size) / 2 + 1) / UNIT
    return math.hypot(1 + 4 * _ROUNDOFF + 4 * block_error, math.sqrt(TALLIES) * TALLY / UNIT)


def _squares(vectors: jax.Array) -> jax.Array:
    """For each row, an upper bound in float64 on its squared length."""
    rows, width = vectors.shape
    whole = width - width % _RUN
    runs = [vectors[:, :whole].reshape(rows, whole // _RUN, _RUN), vectors[:, None, whole:]]
    total = sum(jnp.sum(run * run, axis=2).astype(jnp.float64).sum(axis=1) for run in runs if run.size)
    return jnp.broadcast_to(total * (1 + 2 * (min(width, _RUN) + 2) * _ROUNDOFF) + width * _SMALLEST_NORMAL, rows)


def allowed(batch: int) -> int:
    """The largest size up to `batch` that splits into equal blocks."""
    return batch - batch % math.ceil(batch / MOST_BLOCK)


def _block_sums(part: Sequence[jax.Array], scale: jax.Array) -> jax.Array:
    """For each block, the sum of its scaled rows."""
    blocks = math.ceil(len(scale) / MOST_BLOCK)
    left, right = part if len(part) == 2 else (jnp.ones((len(scale), 1), jnp.float32), part[0])

    def product(first: jax.Array, second: jax.Array) -> jax.Array:
        first, second = (factor.reshape(blocks, len(scale) // blocks, factor.shape[1]) for factor in (first, second))
        return jnp.einsum("kri,krj->kij", first, second, precision="highest")

    # The narrower factor takes the scale, and a much narrower one goes first, where the product is faster.
    if left.shape[1] <= right.shape[1]:
        sums = product(left * scale[:, None], right)
    elif left.shape[1] > 16 * right.shape[1]:
        sums = product(right * scale[:, None], left).swapaxes(1, 2)
    else:
        sums = product(left, right * scale[:, None])
    return sums.reshape(blocks, left.shape[1] * right.shape[1])


def check_arithmetic(sizes: Sequence[Sequence[int]], batch: int) -> None:
    """Refuse a device that shortens the factors of a product although asked not to. It sees no row."""
    entry = np.float32(4 / 3)  # which has no short form in binary

    @jax.jit
    def extremes(entry: jax.Array, scale: jax.Array) -> list[jax.Array]:
        parts = [[jnp.full((batch, width), entry) for width in size] for size in distinct]
        firsts = [_block_sums(part, scale)[0] for part in jax.lax.optimization_barrier(parts)]
        return [jnp.stack([first.min(), first.max()]) for first in firsts]

    distinct = sorted({tuple(size) for size in sizes if math.prod(size)})
    for size, computed in zip(distinct, extremes(entry, entry * (np.arange(batch) == 0)), strict=True):
        if not np.allclose(np.asarray(computed, float), float(entry) ** (len(size) + 1), rtol=3 * _ROUNDOFF, atol=0):
            raise HushbayesError(
                "This device multiplies float32 matrices with fewer bits than it is asked for, which could let a "
                "clipped gradient pass its bound. Remove any setting that forces TF32 or bfloat16, or train on the "
                "CPU with JAX_PLATFORMS=cpu."
            )


def _weighted_sums(parts: Any, measurable: jax.Array, scale: jax.Array) -> list[jax.Array]:
    """A scale of zero removes a finite row. Any other must be overwritten, which is done only if there is one."""

    def sums(parts: Any) -> list[jax.Array]:
        return [_block_sums(part, scale) for part in parts]

    def cleaned(parts: Any) -> list[jax.Array]:
        return sums(jax.tree.map(lambda factor: jnp.where(measurable[:, None], factor, 0), parts))

    # A GPU may add in another order in each branch, and one row would then change how other blocks are rounded.
    if jax.default_backend() != "cpu":
        return cleaned(parts)
    return jax.lax.cond(measurable.all(), sums, cleaned, parts)


def clipped_sums(
    losses: jax.Array, parts: Sequence[Sequence[jax.Array]], keep: jax.Array, clip: jax.Array, loss_range: jax.Array
) -> tuple[list[jax.Array], jax.Array]:
    """A batch's sum for each part, as whole numbers in float64, and its tallies.

    A part has one float32 vector for each row, or two that stand for their outer product.
    """

    def clipped(parts: Any) -> Any:
        lengths = jnp.sqrt(sum(math.prod(map(_squares, part)) for part in parts))
        measurable = lengths < _LONGEST
        good = keep & measurable & jnp.isfinite(losses)
        scale = jnp.where(good, UNIT / jnp.maximum(lengths, clip), 0).astype(jnp.float32)
        placed = 2 * (losses.astype(jnp.float64) - loss_range[0]) / (loss_range[1] - loss_range[0]) - 1
        tallies = jnp.stack([jnp.ones(len(keep)), jnp.where(lengths > clip, 1.0, -1.0), placed])
        tallies = jnp.where(good & ~jnp.isnan(tallies), jnp.rint(TALLY * jnp.clip(tallies, -1, 1)), 0).sum(axis=1)
        return _weighted_sums(parts, measurable, scale), tallies

    def nothing(parts: Any) -> Any:
        return jax.tree.map(jnp.zeros_like, jax.eval_shape(clipped, parts))

    # As in `clipping.integer_sums`, the branch makes XLA store the factors, so that it measures the ones it adds.
    sums, tallies = jax.lax.cond(clip > 0, clipped, nothing, parts)
    return [reduce(jnp.add, (jnp.rint(block).astype(jnp.float64) for block in part)) for part in sums], tallies


def empty_total(sizes: Sequence[Sequence[int]]) -> Any:
    return [jnp.zeros(math.prod(size), jnp.float64) for size in sizes], jnp.zeros(TALLIES, jnp.float64)
