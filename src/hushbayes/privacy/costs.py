"""Privacy costs as plain data. A plan holds some, and each mechanism takes shares of them."""

from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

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


@dataclass(frozen=True)
class Pure:
    """Releases whose ε add up to at most `epsilon`, with no δ."""

    epsilon: Fraction


@dataclass(frozen=True)
class Concentrated:
    """Releases that are together `rho`-zCDP."""

    rho: float


@dataclass(frozen=True)
class Threshold:
    """One threshold, which a cell that only one of two neighbours has passes with chance at most `delta`."""

    delta: float


@dataclass(frozen=True)
class Proof:
    """The checker's word that a program's result costs at most `grade`, at these public `arguments`.

    `cost` is the grade's value, rounded up: ε and δ under `dp`, ρ under `zcdp`, and under `rdp` the divergence at
    each of the accountant's orders, infinite where none is known.
    """

    sha256: str
    neighbours: Neighbours
    grade: str  # as it is written
    kind: str
    cost: tuple[float, ...]
    arguments: Mapping[str, Any]
    mechanisms: tuple[str, ...]  # that its text names, whether or not they run


Cost = Gaussians | Lots | Barker | Pure | Concentrated | Threshold | Proof


class Share(NamedTuple):
    """A part of a plan's cost of this `kind`: a number of its steps if it has any, and otherwise a fraction of it."""

    kind: type[Cost]
    amount: Fraction | float = 1


def require_replace(neighbours: Neighbours) -> None:
    """Refuse the Barker test under `add-remove`: it is private only between tables of one size."""
    if neighbours is not Neighbours.REPLACE:
        raise HushbayesError(
            "barker cannot run under add-remove: its test and its proof use the exact number of rows, which is "
            "secret there. Use the replace relation, or the method penalty or hmc."
        )
