"""A model's joint density, as a JAX function of unbounded latent variables. Finite choices are summed out."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from hushbayes.hush.runtime import shapes
from hushbayes.hush.runtime.distributions import Weighted
from hushbayes.hush.runtime.inference import Enumeration
from hushbayes.hush.runtime.traced import (
    Traced,
    Weight,
    array_of,
    current_trace,
    log_beta,
    oldest_of,
    traced_scalar,
    tracing,
)
from hushbayes.hush.runtime.values import Dist, Function, List, Model, OutOfReach, Value, merged
from hushbayes.reals.numbers import nearest

MOST_LATENTS = 1_000
_MOST_OUTCOMES = 1_024
_SMALLEST_GROUP = 8  # of like observations that are worth evaluating at once
_MOST_SINGLE = 2_000  # observations that each get code of their own


def _latents_fixed(value: Value) -> Hashable:
    return shapes.Fixed(value) if isinstance(value, Traced) else shapes.as_scalar(value)


class Joint(Enumeration):
    """Reads latent variables from `position`, and adds their prior's log density to `log_prior`."""

    def __init__(self, position: Any) -> None:
        self._position = position
        self._forks = 0
        self._single = 0
        self.used = 0
        self.log_prior: Any = 0.0

    def _latent(self) -> Any:
        if self.used == len(self._position):
            raise OutOfReach(f"A model may have at most {MOST_LATENTS:,} continuous variables.")
        self.used += 1
        return self._position[self.used - 1]

    def continuous(self, dist: Dist) -> Value:
        parts = [*dist.parts[0]] if dist.kind == "dirichlet" else dist.parts
        oldest = min(self.used, oldest_of(*parts))
        given = [array_of(part) for part in parts]
        if dist.kind == "dirichlet":
            # Shares of independent Gamma variables, each the exponential of a latent.
            logs = jnp.stack([self._latent() for _ in given])
            weights = jnp.array(given)
            self.log_prior += jnp.sum(weights * logs - jnp.exp(logs) - jax.scipy.special.gammaln(weights))
            return List.of([Traced(share, oldest) for share in jax.nn.softmax(logs)])
        z = self._latent()
        if dist.kind == "normal":
            self.log_prior -= z * z / 2
            return Traced(given[0] + given[1] * z, oldest)
        # A uniform is a Beta(1, 1), stretched to its ends.
        a, b = given if dist.kind == "beta" else (1.0, 1.0)
        lo, hi = (0.0, 1.0) if dist.kind == "beta" else given
        self.log_prior += a * jax.nn.log_sigmoid(z) + b * jax.nn.log_sigmoid(-z) - log_beta(a, b)
        return Traced(lo + (hi - lo) * jax.nn.sigmoid(z), oldest)

    def alongside(self, model: Model, arms: int) -> Weighted:
        self._forks += arms > 1
        try:
            return self.outcomes(model)
        finally:
            self._forks -= arms > 1

    def conditioned(self, model: Model, binders: Sequence[Function]) -> Weighted:
        start = self.used
        outcomes = self.weighed(self.unconditioned(model), binders)
        if self.used == start or not outcomes:
            return self.rescaled(outcomes)
        # The rescaling is an integral. It can be left out only if it is the same everywhere.
        if self._forks or oldest_of(*[chance for _, chance in outcomes]) < start:
            raise OutOfReach(
                "An `observe` of a continuous model stands under an `mlet`, a branch or a test that it depends on, so "
                "its rescaling is unknown. Return all the variables from one model, and `observe` that."
            )
        return outcomes

    def collected(self, outcomes: Weighted) -> Weighted:
        with suppress(OutOfReach):  # traced values cannot be told apart
            outcomes = merged(outcomes)
        if len(outcomes) > _MOST_OUTCOMES:
            raise OutOfReach(f"A model with continuous variables may have at most {_MOST_OUTCOMES:,} finite cases.")
        return outcomes

    def likelihood(self, binders: Sequence[Function], value: Value) -> Value:
        groups: dict[shapes.Shape, list[tuple[Function, list[Value]]]] = {}
        for binder in binders:
            try:
                shape, scalars = shapes.split(binder, _latents_fixed)
            except shapes.TooLarge:
                shape = (shapes.Fixed(binder),)
                scalars = []
            groups.setdefault(shape, []).append((binder, scalars))
        product: Value = 1
        for shape, members in groups.items():
            if len(members) >= _SMALLEST_GROUP:
                with suppress(OutOfReach):
                    product = product * self._at_once(shape, [scalars for _, scalars in members], value)
                    continue
            self._single += len(members)
            if self._single > _MOST_SINGLE:
                raise OutOfReach(f"A model may have at most {_MOST_SINGLE:,} observations that differ in form.")
            for binder, _ in members:
                if (product == 0) is not True:
                    factor = self.factor(binder, value)
                    product = product * (Weight.of(factor) if isinstance(factor, Traced) else factor)
        return product

    def _at_once(self, shape: shapes.Shape, scalars: list[list[Value]], value: Value) -> Weight:
        oldest = []

        def one(row: Any) -> tuple[Any, Any]:
            with tracing() as inner:
                weight = Weight.of(Joint(()).factor(shapes.join(shape, row, traced_scalar), value))
            oldest.append(weight.oldest)
            return jnp.asarray(weight.log), jnp.asarray(inner.failed)

        logs, failed = jax.vmap(one)(np.array([[*map(nearest, row)] for row in scalars]))
        if trace := current_trace():
            trace.fail(failed.any())
        return Weight(logs.sum(), oldest[0])
