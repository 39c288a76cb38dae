"""What the search for a schema may ask about columns that have none yet, and what it gets back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from hushbayes.base.arrays import Floats
from hushbayes.schema.hints import Name
from hushbayes.schema.tabulation import VoteBins

FEWEST_VOTES = 10  # a cell with fewer is never named, so that delta is never the chance of publishing one person's


@dataclass(frozen=True)
class NoisyVotes:
    """A column's noisy votes: for each bin, and for all other text together."""

    numbers: Floats
    dates: Floats
    text: float
    noise_sd: float


@dataclass(frozen=True)
class Names:
    """A column's cells whose noisy votes passed the threshold."""

    votes: Mapping[Name, float]
    noise_sd: float
    threshold: float


class Poll(Protocol):
    """The pollster as the search sees it. A `share` is of the search's own μ², and covers all the columns asked."""

    @property
    def unspent(self) -> float: ...

    def noise_sd(self, columns: int, share: float) -> float:
        """The noise on each count of such a query."""

    def count(self, bins: Mapping[str, VoteBins], purpose: str, share: float) -> dict[str, NoisyVotes]: ...

    def name(self, columns: Sequence[str], purpose: str, share: float) -> dict[str, Names]:
        """It spends the threshold's δ, so it may be asked once."""
