"""Many standard normals at once, by Box and Muller's transform.

A step of training needs one for each parameter, and this takes under half the time of `Entropy.normal`.

Claim: each is within 2e-15 (r + 1/r) of an exact normal, where r is its pair's radius, and the exact ones are
    independent. The tails have no end. So after `gaussian.add_noise`, the chance of a pair's two results has a
    relative error of at most 4e-8 (r + 1/r), if r > 1e-5.
Argument: if E is a standard exponential and A a uniform angle, √(2E) cos A and √(2E) sin A are independent standard
    normals. `Entropy.fill_polar` draws both to 53 bits. The angle is folded into a quarter turn without rounding, and
    there the sine's series is cut where its next term is below 2e-18. A pair's cell has four edges, and is at least
    2⁻²² wide each way.
Not covered: that relative error, which is not added to ε or δ; and pairs with r ≤ 1e-5, about 5 in 1e11, whose cells
    hold few values of E.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp

# Of sin(2π t) / t, in powers of t². XLA's own float64 sine is not vectorised on a CPU, and takes ten times as long.
_SERIES = [(-1) ** k * (2 * math.pi) ** (2 * k + 1) / math.factorial(2 * k + 1) for k in range(11)]


def _sine(turns: jax.Array) -> jax.Array:
    """For at most a quarter turn either way. Terms are added in pairs (Estrin's scheme), which a processor overlaps."""
    terms: list[Any] = _SERIES
    power = turns * turns
    while len(terms) > 1:
        paired = [low + high * power for low, high in zip(terms[::2], terms[1::2], strict=False)]
        terms = paired + terms[2 * len(paired) :]
        power = power * power
    return jnp.asarray(turns * terms[0])


@jax.jit
def from_polar(polar: jax.Array) -> jax.Array:
    """Two rows, of radii and of angles in turns from 0 up to 1, as two rows of normals."""
    if polar.dtype != jnp.float64:
        raise TypeError("Noise must be computed in float64.")
    radius = polar[0]
    turns = polar[1] - 0.5
    size = jnp.abs(turns)
    across = jnp.where(size > 0.25, jnp.where(turns < 0, -0.5, 0.5) - turns, turns)
    return radius * _sine(jnp.where(jnp.array([[True], [False]]), 0.25 - size, across))
