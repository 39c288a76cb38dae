"""What a training run is asked to do, and what it releases on the way. All of it is public."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from hushbayes.base.arguments import positive, whole
from hushbayes.base.errors import HushbayesError

MOST_STEPS = 10**7


@dataclass(frozen=True)
class Schedule:
    """Lots of `lot` rows on average, for `steps` steps or else for `epochs` passes over the rows."""

    lot: int
    epochs: float | None
    steps: int | None

    def __post_init__(self) -> None:
        whole("lot", self.lot)
        if (self.epochs is None) == (self.steps is None):
            raise HushbayesError("Give epochs or steps, not both.")
        if self.epochs is not None:
            positive("epochs", self.epochs)
        else:
            whole("steps", self.steps, most=MOST_STEPS)

    def over(self, rows: float) -> tuple[float, int]:
        """The rate and the number of steps, for a public or a noisy number of rows."""
        rate = min(1.0, self.lot / rows)
        return rate, int(self.steps) if self.epochs is None else math.ceil(min(self.epochs / rate, MOST_STEPS))  # type: ignore[arg-type]


class Tallies(NamedTuple):
    """Noisy sums over one lot's usable rows, each with noise of deviation `noise_sd`."""

    count: Any
    votes: Any  # 1 for a gradient that was clipped, and -1 for one that was not
    losses: Any  # each loss, clamped to its range and mapped to [-1, 1]
    noise_sd: Any


class Learner(Protocol):
    """Pure functions of released values. The state is any JAX pytree."""

    def start(self, steps: int, expected_lot: float) -> Any: ...

    def params(self, state: Any) -> Any: ...

    def clip(self, state: Any) -> Any:
        """The bound for the next lot."""

    def tell(self, state: Any, gradient: Any, tallies: Tallies) -> Any:
        """The state after a lot. `gradient` is its noisy clipped sum, shaped like the parameters."""
