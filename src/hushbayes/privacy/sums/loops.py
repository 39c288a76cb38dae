"""Compiled loops of queries. A whole run is charged first, since a charge inside a compiled loop would run only once.

Claim: a loop releases exactly the queries that were charged, each with randomness of its own.
Argument: noise and batches are drawn on the host, one for each query, and the loop here hands each out once. A
    method supplies only a step's pure functions: `row` runs in isolation, and the others see no row and no draw.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from hushbayes.base.arguments import whole
from hushbayes.base.arrays import Floats
from hushbayes.base.errors import HushbayesError
from hushbayes.privacy.queries import BarkerStage, Form, Loop, Stage
from hushbayes.privacy.rng import Entropy
from hushbayes.privacy.samplers import gaussian
from hushbayes.privacy.sensitivity import SCALE
from hushbayes.privacy.sums import barker
from hushbayes.privacy.sums.clipping import integer_sums
from hushbayes.privacy.sums.isolation import each_row, row_arithmetic
from hushbayes.privacy.sums.summation import Rows, tile_rows

# Rows read between two returns to Python, where the progress bar moves and Ctrl-C is heard.
_ROWS_A_SEGMENT = 2**22
_BATCH_ROWS_A_SEGMENT = 2**18
_MOST_STEPS_A_SEGMENT = 512


def _key(words: jax.Array) -> jax.Array:
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def _row_values(stage: Stage, public: Any, state: Any, rows: Any) -> jax.Array:
    values = each_row(lambda known, row: stage.row(known[0], known[1], row), (public, state), rows)
    return jnp.asarray(values, jnp.float64)


def _sum_query(stage: Stage, public: Any, tiles: Any, noise: Any, state: Any, drawn: Any) -> tuple[Any, jax.Array]:
    noise_sd, grid = noise
    keys, normal = drawn
    state = stage.ask(public, _key(keys[0]), state)

    def add(total: jax.Array, tile: Any) -> tuple[jax.Array, None]:
        vectors = _row_values(stage, public, state, tile[0]).reshape(len(tile[1]), len(normal))
        return total + integer_sums(vectors, tile[1], jnp.sign(noise_sd), Form.VECTOR), None

    # Without squares, even the largest table's total is exact in float64. The bound above is 1, in a form that
    # XLA cannot fold away, as `integer_sums` needs.
    total, _ = jax.lax.scan(add, jnp.zeros(len(normal)), tiles)
    noisy = gaussian.add_noise(total / SCALE, normal, noise_sd, grid)
    return stage.tell(public, _key(keys[1]), state, (noisy, noise_sd)), noisy


@partial(jax.jit, static_argnums=(0, 1))
def _sum_segment(
    stages: tuple[Stage, ...], kept: tuple[str, ...], public: Any, tiles: Any, noises: Any, state: Any, drawn: Any
) -> Any:
    def step(state: Any, drawn: Any) -> Any:
        answers = []
        for stage, noise, draws in zip(stages, noises, drawn, strict=True):
            state, noisy = jax.lax.scan(partial(_sum_query, stage, public, tiles, noise), state, draws)
            answers.append(noisy)
        return state, ({name: state[name] for name in kept}, answers)

    return jax.lax.scan(step, state, drawn)


@partial(jax.jit, static_argnums=(0, 1))
def _barker_segment(stage: BarkerStage, kept: tuple[str, ...], public: Any, rows: Any, state: Any, drawn: Any) -> Any:
    def step(state: Any, drawn: Any) -> Any:
        keys, batch, keep, normal, correction = drawn
        state = stage.ask(public, _key(keys[0]), state)
        terms = _row_values(stage, public, state, batch).reshape(keep.shape)
        accepted = barker.accepts(terms, keep, rows, stage.offset(public, state), normal, correction)
        state = stage.tell(public, _key(keys[1]), state, accepted)
        return state, ({name: state[name] for name in kept}, [accepted])

    return jax.lax.scan(step, state, drawn)


class _Run:
    """Chains, run in segments of one length so that one compilation serves them all."""

    def __init__(self, loop: Loop, entropy: Entropy, length: int) -> None:
        self._loop = loop
        self._entropy = entropy
        self._starts = tuple(loop.starts)
        self._steps = whole("steps", loop.steps)
        self._length = max(1, min(length, _MOST_STEPS_A_SEGMENT))
        self.count = whole("chains", len(self._starts)) * self._steps

    def _keys(self, *shape: int) -> NDArray[np.uint32]:
        """Two keys a query, for the method's own draws. They are public."""
        shape = (self._length, *shape, 2)
        return self._entropy.words(math.prod(shape)).view(np.uint32).reshape(*shape, 2)

    def _chain(self, segment: Callable[[Any], Any], state: Any, logs: Sequence[list[Floats]]) -> Iterator[Any]:
        running: deque[Any] = deque()
        for done in range(0, self._steps, self._length):
            # JAX returns at once, so the next segment is drawn while this one runs.
            state, results = segment(state)
            running.append((min(self._length, self._steps - done), results))
            while len(running) > (done + self._length < self._steps):
                # The last segment may overrun the charged steps. What it computes there is dropped here, unseen.
                charged, results = running.popleft()
                kept, answers = jax.tree.map(itemgetter(slice(charged)), jax.device_get(results))
                for log, answer in zip(logs, answers, strict=True):
                    log.append(answer.copy())
                self._loop.advance(charged)
                yield kept

    def _chains(self, segment: Callable[[Any], Any], logs: Sequence[list[Floats]]) -> dict[str, Floats]:
        with row_arithmetic():
            chains = [list(self._chain(segment, start, logs)) for start in self._starts]
        return {
            name: np.stack([np.concatenate([kept[name] for kept in chain]) for chain in chains])
            for name in self._loop.kept
        }

    def _length_of(self, stage: Stage, rows: Rows) -> int:
        """Check the stage's row function on no rows, and return the length of its vector."""
        blank = {name: jax.ShapeDtypeStruct((1,), column.dtype) for name, column in rows.columns.items()}
        with row_arithmetic():
            return int(jax.eval_shape(partial(_row_values, stage), self._loop.public, self._starts[0], blank).size)


class SumChains(_Run):
    """Each step asks each stage for a noisy sum over all rows."""

    def __init__(self, stages: tuple[Stage, ...], loop: Loop, rows: Rows, entropy: Entropy) -> None:
        self._repeats = [whole("repeats", stage.repeats) for stage in stages]
        super().__init__(loop, entropy, _ROWS_A_SEGMENT // (max(len(rows.keep), tile_rows()) * sum(self._repeats)))
        self.stages = stages
        self._rows = rows
        self.counts = [self.count * repeats for repeats in self._repeats]
        self.lengths = [self._length_of(stage, rows) for stage in stages]

    def run(self, noises: Sequence[tuple[float, float]], logs: Sequence[list[Floats]]) -> dict[str, Floats]:
        """`noises` has each stage's deviation and grid."""
        tiles = self._rows.tiles()

        def segment(state: Any) -> Any:
            drawn = [
                (self._keys(repeats), self._entropy.normal((self._length, repeats, length)))
                for repeats, length in zip(self._repeats, self.lengths, strict=True)
            ]
            return _sum_segment(self.stages, self._loop.kept, self._loop.public, tiles, noises, state, drawn)

        return self._chains(segment, logs)


class BarkerChains(_Run):
    """Each step is one Barker test on a new batch."""

    def __init__(self, stage: BarkerStage, loop: Loop, rows: Rows, entropy: Entropy, batch: int) -> None:
        super().__init__(loop, entropy, _BATCH_ROWS_A_SEGMENT // batch)
        self._stage = stage
        self._rows = rows
        self._batch = batch
        if self._length_of(stage, rows) != 1:
            raise HushbayesError("A row's term in the Barker test must be one number.")

    def run(self, log: list[Floats]) -> dict[str, Floats]:
        rows = self._rows
        entropy = self._entropy
        length = self._length
        size = len(rows.keep)
        all_kept = rows.keep.all()

        def segment(state: Any) -> Any:
            at = entropy.batches(size, self._batch, length)
            batches = {name: column.take(at) for name, column in rows.columns.items()}
            keep = np.ones(at.shape, bool) if all_kept else rows.keep.take(at)
            drawn = (self._keys(), batches, keep, entropy.normal(length), entropy.corrections(length))
            return _barker_segment(self._stage, self._loop.kept, self._loop.public, float(size), state, drawn)

        return self._chains(segment, [log])
