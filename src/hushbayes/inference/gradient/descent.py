"""The learner of `train`: an optax optimiser, and a clip bound that follows a quantile of the gradients' lengths."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from hushbayes.base.arrays import Floats
from hushbayes.privacy.mechanisms.dpsgd import Tallies

_PEAK_RATE = 3e-3  # of the default optimiser
_CLIP_RATE = 0.2  # of the log bound, a step
_FIRST_STEPS = 10  # in which the bound moves faster, since its start is a guess
_FIRST_SPEEDUP = 10  # how much faster it moves at first
_VOTE_DAMPING = 4  # standard deviations of the votes' noise, which are added to the lot's size
_CLIP_RANGE = 1e-9, 1e9
_COUNT_PRECISION = 50  # a stretch of the history has at least this count of rows, over its noise


class State(NamedTuple):
    params: Any
    optimiser: Any
    clip: Any
    step: Any
    steps: Any
    expected_lot: Any
    relative: Any  # 1 if the optimiser sees gradients in units of the bound


@dataclass(frozen=True)
class Descent:
    """See `privacy.mechanisms.dpsgd.Learner`. With no `optimizer` it is Adam, with a cosine decay to zero."""

    first_params: Any
    optimizer: Any
    fixed_clip: float | None
    clipped_share: float

    def _optimizer(self, steps: Any) -> Any:
        if self.optimizer is not None:
            return self.optimizer
        return optax.adam(lambda step: _PEAK_RATE * (1 + jnp.cos(jnp.pi * step / steps)) / 2)

    @cached_property
    def _ignores_scale(self) -> bool:
        """Whether the optimiser, as Adam does, takes the same steps when all gradients are multiplied by a constant."""
        optimizer = self._optimizer(100.0)
        params = jax.tree.map(jnp.zeros_like, self.first_params)

        @jax.jit
        def steps(scale: Any) -> Any:
            gradient = jax.tree.map(lambda leaf: jnp.full_like(leaf, scale), params)
            # The second step, since a warm-up makes the first one zero.
            state = optimizer.update(gradient, optimizer.init(params), params)[1]
            return sum(jnp.abs(leaf).sum() for leaf in jax.tree.leaves(optimizer.update(gradient, state, params)[0]))

        return bool(np.isclose(steps(np.float32(1e-2)), steps(np.float32(1e2)), rtol=0.1, atol=0))

    def start(self, steps: int, expected_lot: float) -> State:
        relative = self.fixed_clip is None and (self.optimizer is None or self._ignores_scale)
        numbers = map(np.float32, (self.fixed_clip or 1.0, 0, steps, expected_lot, relative))
        state = State(self.first_params, self._optimizer(steps).init(self.first_params), *numbers)
        # Copies, since the run reuses the state's memory. Their types are made strong so that it compiles once.
        return jax.tree.map(lambda leaf: jnp.array(leaf, jnp.result_type(leaf)), state)

    def params(self, state: State) -> Any:
        return state.params

    def clip(self, state: State) -> Any:
        return state.clip

    def _next_clip(self, state: State, tallies: Tallies) -> Any:
        """A geometric step toward the quantile (Andrew et al. 2021), shorter where the votes are mostly noise."""
        if self.fixed_clip is not None:
            return state.clip
        excess = (tallies.votes + tallies.count) / 2 - self.clipped_share * tallies.count
        rate = _CLIP_RATE * (1 + _FIRST_SPEEDUP * jnp.exp(-state.step / _FIRST_STEPS))
        change = rate * jnp.clip(excess / (state.expected_lot + _VOTE_DAMPING * tallies.noise_sd), -1, 1)
        return jnp.clip(state.clip * jnp.exp(change), *_CLIP_RANGE)

    def tell(self, state: State, gradient: Any, tallies: Tallies) -> State:
        # Adam remembers the size of old gradients, so it would take a falling bound for a falling learning rate.
        weight = 1 / (state.expected_lot * jnp.where(state.relative, state.clip, 1))
        mean = jax.tree.map(lambda total: total * weight.astype(total.dtype), gradient)
        updates, optimiser = self._optimizer(state.steps).update(mean, state.optimiser, state.params)
        params = optax.apply_updates(state.params, updates)
        clip = self._next_clip(state, tallies)
        return state._replace(params=params, optimiser=optimiser, clip=clip, step=state.step + 1)


def history(clips: Floats, tallies: Tallies, loss_range: tuple[float, float], points: int = 50) -> dict[str, Floats]:
    """The run in up to `points` stretches, each long enough that its noisy count of rows is clear of the noise."""
    steps = len(clips)
    low, high = loss_range
    needed = (_COUNT_PRECISION * tallies.noise_sd / max(float(tallies.count.mean()), tallies.noise_sd / steps)) ** 2
    starts = np.linspace(0, steps, int(np.clip(steps / needed, 1, min(points, steps))), endpoint=False).astype(int)
    lengths = np.diff(starts, append=steps)
    count, votes, losses = (np.add.reduceat(tally, starts) for tally in tallies[:3])
    noise_sd = tallies.noise_sd * np.sqrt(lengths)
    count = np.maximum(count, noise_sd)
    placed = np.clip(losses / count, -1, 1)
    return {
        "step": starts + lengths,
        "loss": low + (high - low) * (placed + 1) / 2,
        "loss_sd": (high - low) / 2 * np.hypot(1, placed) * noise_sd / count,
        "clip": np.add.reduceat(clips, starts) / lengths,
        "clipped": np.clip((votes / count + 1) / 2, 0, 1),
    }
