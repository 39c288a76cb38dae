"""Privacy costs as plain data. A plan is a tuple of them, fixed before the first query."""

from dataclasses import dataclass

from hushbayes.base.arguments import positive, whole
from hushbayes.base.errors import HushbayesError, quoted
from hushbayes.privacy.budget import Neighbours

MAX_BATCH = 2**14  # the most rows whose squares add exactly


@dataclass(frozen=True)
class Gaussians:
    """Gaussian releases over all rows whose (sensitivity / noise deviation)² add up to at most `mu`²."""

    mu: float

    def __post_init__(self) -> None:
        positive("mu", self.mu)


@dataclass(frozen=True)
class Lots:
    """`steps` clipped sums, each over a new Poisson lot at `rate`, with noise of `noise` times the clip bound."""

    noise: float
    rate: float = 1.0
    steps: int = 1

    def __post_init__(self) -> None:
        positive("noise", self.noise)
        whole("steps", self.steps)
        if positive("rate", self.rate) > 1:
            raise HushbayesError(
                f"rate is the chance that a row joins a lot, so at most 1, but it is {quoted(self.rate)}."
            )


@dataclass(frozen=True)
class Barker:
    """`steps` Barker tests, each on a new batch of `batch` of the `rows` rows, drawn without replacement."""

    rows: int
    batch: int
    steps: int = 1

    def __post_init__(self) -> None:
        whole("steps", self.steps)
        # The theorem needs a whole Rényi order from 2 up that lies below batch / 5.
        if whole("batch", self.batch, least=11) > whole("rows", self.rows):
            raise HushbayesError(f"A batch of {self.batch:,} cannot be drawn from so few rows.")
        if self.batch > MAX_BATCH:
            raise HushbayesError(f"A batch may have at most {MAX_BATCH:,} rows, but this one has {self.batch:,}.")


def require_replace(neighbours: Neighbours) -> None:
    """The Barker test is private between tables of one size only."""
    if neighbours is not Neighbours.REPLACE:
        raise HushbayesError(
            "barker cannot run under add-remove: its test and its proof use the exact number of rows, which is "
            "secret there. Use the replace relation, or the method penalty or hmc."
        )


Cost = Gaussians | Lots | Barker
