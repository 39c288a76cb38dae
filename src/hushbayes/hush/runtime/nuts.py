"""`infer` by NUTS, for a public model that is neither conjugate nor finite. Its seed is fixed, so it repeats."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.diagnostics import effective_sample_size, split_gelman_rubin
from numpyro.infer import MCMC, NUTS

from hushbayes.hush.runtime import shapes
from hushbayes.hush.runtime.distributions import of_outcomes, revalidated
from hushbayes.hush.runtime.joint import MOST_LATENTS, Joint
from hushbayes.hush.runtime.traced import Traced, Weight, array_of, current_trace, tracing
from hushbayes.hush.runtime.values import CHAINS, Dist, Failure, List, Model, OutOfReach, Value
from hushbayes.reals.numbers import divide, exact

WARMUP = 500
DRAWS = 1_000
_PROBES = 512  # random points, among which the chains' starts are chosen
_BEST_PROBES = _PROBES // 8
_TARGET_ACCEPTANCE = 0.9
_MOST_DENSE_LATENTS = 30  # with more, the mass matrix is diagonal
_LARGEST_R_HAT = 1.05
_SMALLEST_ESS = 100
_MOST_PARTS = 10**7


class _Point(NamedTuple):
    log_density: Any
    failed: Any
    log_weights: Any  # of the finite cases
    scalars: Any  # of each case's value


def _mark(value: Value) -> Hashable:
    return bool if isinstance(value, Traced) and value.array.dtype == bool else shapes.as_scalar(value)


class _Target:
    def __init__(self, model: Model) -> None:
        self._model = model
        self.size = 0
        self.shapes: list[shapes.Shape] = []
        jax.eval_shape(self._at, np.zeros(MOST_LATENTS))
        self.at: Callable[[Any], _Point] = jax.jit(self._at)

    def _at(self, position: Any) -> _Point:
        joint = Joint(position)
        with tracing() as trace:
            outcomes = joint.outcomes(self._model)
        cases = [shapes.split(value, _mark) for value, _ in outcomes]
        self.size = joint.used
        self.shapes = [shape for shape, _ in cases]
        log_weights = jnp.array([Weight.of(chance).log for _, chance in outcomes])
        scalars = [jnp.array([array_of(scalar) for scalar in case], jnp.float64) for _, case in cases]
        log_density = joint.log_prior + jax.nn.logsumexp(log_weights)
        return _Point(log_density, jnp.asarray(trace.failed), log_weights, scalars)

    def potential(self, position: Any) -> Any:
        point = self.at(position)
        return jnp.where(point.failed | jnp.isnan(point.log_density), jnp.inf, -point.log_density)

    def each(self, positions: Any) -> _Point:
        return jax.device_get(jax.lax.map(self.at, positions))


def _canonical(model: Model) -> Model:
    """The same model with nothing in it but what the checker compares; see `shapes`."""
    return shapes.join(shapes.split(model, shapes.Fixed, room=_MOST_PARTS)[0], (), lambda scalar, _: scalar)


def _exact_scalar(scalar: Any, kind: type) -> Value:
    return bool(scalar) if kind is bool else exact(scalar)


def _starts(target: _Target, generator: np.random.Generator) -> Any:
    """Choose each chain's starting point, spread over the probes of highest density."""
    probes = generator.standard_normal((_PROBES, target.size))
    points = target.each(probes)
    possible = np.flatnonzero(np.isfinite(points.log_density))
    if points.failed[possible].any():
        raise Failure("a model fails for some values of its variables, as on a deviation that is not positive")
    if not len(possible):
        raise Failure("what is observed has probability 0, or too little for NUTS to find a start")
    best = possible[np.argsort(-points.log_density[possible], kind="stable")][:_BEST_PROBES]
    return probes[best[np.linspace(0, len(best) - 1, CHAINS).astype(int)]]


def _warnings(positions: Any, diverged: int) -> list[str]:
    with np.errstate(all="ignore"):
        r_hat = np.max(split_gelman_rubin(positions))
        ess = np.min(effective_sample_size(positions))
    warnings = []
    if not (r_hat < _LARGEST_R_HAT and ess > _SMALLEST_ESS):
        warnings.append(f"NUTS did not mix well (R-hat {r_hat:.2f}, {ess:.0f} effective draws): distrust `infer`.")
    if diverged:
        warnings.append(
            f"{diverged:,} of NUTS's steps diverged, as they do at a hard edge or a narrow neck of a model."
        )
    return warnings


def fit(model: Model) -> tuple[Dist, list[str]]:
    """The posterior's draws, and warnings about them. Both follow from the model alone."""
    if current_trace():
        raise OutOfReach("An `infer` that needs NUTS cannot stand inside another, or inside a compiled function.")
    generator = np.random.default_rng(0)
    with jax.enable_x64(True):
        target = _Target(_canonical(model))
        dense_mass = target.size <= _MOST_DENSE_LATENTS
        kernel = NUTS(potential_fn=target.potential, dense_mass=dense_mass, target_accept_prob=_TARGET_ACCEPTANCE)
        chains = MCMC(
            kernel,
            num_warmup=WARMUP,
            num_samples=DRAWS,
            num_chains=CHAINS,
            chain_method="vectorized",
            progress_bar=False,
        )
        chains.run(jax.random.key(0), init_params=_starts(target, generator))
        positions = np.asarray(chains.get_samples(group_by_chain=True))
        diverged = int(chains.get_extra_fields()["diverging"].sum())
        points = target.each(positions.reshape(-1, target.size))
    if not all(np.isfinite(case).all() for case in points.scalars):
        raise Failure("a model's value is too large for NUTS")
    cases = np.argmax(points.log_weights + generator.gumbel(size=points.log_weights.shape), axis=1)
    values = [
        shapes.join(target.shapes[case], points.scalars[case][draw], _exact_scalar) for draw, case in enumerate(cases)
    ]
    if isinstance(values[0], bool):
        posterior = of_outcomes([(value, divide(1, len(values))) for value in values])
    else:
        posterior = Dist("draws", (revalidated(List.of(values)),))
    return posterior, _warnings(positions, diverged)
