"""A count whose variance is its mean."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from hushbayes.models.families.base import Family
from hushbayes.models.families.links import LOG, Link
from hushbayes.models.families.survival import Survival
from hushbayes.models.left_side import LeftSide
from hushbayes.schema.hints import Use

if TYPE_CHECKING:
    from numpy.random import Generator

    from hushbayes.base.arrays import Floats


@dataclass(frozen=True)
class Poisson(Family):
    link: Link = LOG

    name = "poisson"
    title = "Poisson regression"
    quantity = "expected count"
    ratio = "rate ratio"
    use = Use.COUNT
    is_count = True

    def log_likelihood(self, y: Any, eta: Any, _: Any) -> Any:
        import jax.numpy as jnp
        from jax.scipy.special import gammaln

        return y * eta - jnp.exp(eta) - gammaln(y + 1)

    def draw(self, rng: "Generator", eta: "Floats", _: Any) -> "Floats":
        return rng.poisson(self.link.capped_inverse(eta), eta.shape).astype(float)

    def substitute(self, left_side: LeftSide) -> Family | None:
        # A piecewise-exponential model has the likelihood of a Poisson regression on each interval's events.
        return Survival() if left_side is LeftSide.FOLLOW_UP else None
