"""An event that happens or does not."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from hushbayes.base.errors import BoundsError, HushbayesError
from hushbayes.models.families.base import Bounded, Family
from hushbayes.models.families.links import LOGIT, Link
from hushbayes.models.left_side import TRIALS_EXAMPLE
from hushbayes.schema.hints import Use

if TYPE_CHECKING:
    from numpy.random import Generator

    from hushbayes.base.arrays import Floats


@dataclass(frozen=True)
class Bernoulli(Family):
    link: Link = LOGIT

    name = "bernoulli"
    title = "logistic regression"
    known_as = "logistic"
    quantity = "probability"
    ratio = "odds ratio"
    use = Use.BINARY
    is_event = True

    def log_likelihood(self, y: Any, eta: Any, _: Any) -> Any:
        from jax.nn import softplus

        return y * eta - softplus(eta)

    def draw(self, rng: "Generator", eta: "Floats", _: Any) -> "Floats":
        return (rng.random(eta.shape) < self.link.inverse(eta)).astype(float)

    def level_values(self, column: str, levels: Sequence[Any]) -> Sequence[float]:
        if len(levels) != 2:
            example = f"I({column} == {levels[-1]!r})"
            raise HushbayesError(f"A bernoulli outcome has two levels. Pick one of {column!r}: {example}.")
        return [0, 1]

    def check_bounds(self, value: Bounded) -> None:
        if (value.lower, value.upper) != (0, 1):
            bounds = f"[{value.lower:g}, {value.upper:g}]"
            raise BoundsError(
                f"A bernoulli outcome has two levels, or is a condition, but this spans {bounds}. "
                f"Write a condition, as in I(y > 0) ~ age; or give the family binomial its trials: {TRIALS_EXAMPLE}.",
                "A bernoulli outcome must be a condition, or be 0 or 1",
                value.columns,
            )
