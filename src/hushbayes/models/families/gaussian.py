"""A number with normal errors."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from hushbayes.models.families.base import DispersionAssumption, Family
from hushbayes.models.families.links import IDENTITY, Link

if TYPE_CHECKING:
    from numpy.random import Generator

    from hushbayes.base.arrays import Floats

_SIGMAS_IN_RANGE = 10  # of an invented outcome, so that its bounds seldom clamp it


@dataclass(frozen=True)
class Gaussian(Family):
    link: Link = IDENTITY

    name = "gaussian"
    title = "linear regression"
    aliases = ("linear", "normal")
    known_as = "linear"
    can_be_negative = True
    dispersion = "sigma"
    dispersion_power = 2
    dispersion_is_linear = True

    def log_likelihood(self, y: Any, eta: Any, sigma: Any) -> Any:
        import jax.numpy as jnp

        return -(((y - eta) / sigma) ** 2) / 2 - jnp.log(sigma) - jnp.log(2 * jnp.pi) / 2

    def draw(self, rng: "Generator", eta: "Floats", sigma: Any) -> "Floats":
        return rng.normal(eta, sigma)

    def first_dispersion(self, outcome_sd: float) -> float:
        return outcome_sd

    def dispersion_assumption(self, outcome_range: float) -> DispersionAssumption:
        return DispersionAssumption(float(f"{outcome_range / _SIGMAS_IN_RANGE:.2g}"))
