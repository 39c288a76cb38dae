"""What the search for a schema may ask about columns that have none yet, and what it gets back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from hushbayes.contract.queries import Floats
from hushbayes.contract.schema import folded
from hushbayes.contract.uses import Use

Name = str | int | float
"""A cell in its canonical spelling."""

FEWEST_VOTES = 10  # a cell with fewer is never named, so that delta is never the chance of publishing one person's


def name_of(value: str | float) -> Name:
    """The one spelling of all the cells that mean `value`."""
    if isinstance(value, str):
        return folded(value)
    return int(value) if abs(value) < 1e15 and float(value).is_integer() else float(value)


@dataclass(frozen=True)
class Hint:
    """What the model and the cohort say about a column. They are public, so this costs nothing."""

    use: Use = Use.ANY
    named: tuple[Name, ...] = ()  # what it is said to equal
    points: tuple[Name, ...] = ()  # what it is otherwise compared with, or cut at

    @property
    def constants(self) -> tuple[Name, ...]:
        return self.named + self.points


@dataclass(frozen=True)
class Bins:
    """Rising edges. A value goes to the first bin whose edge is not below it, or else to one more bin at the end."""

    numbers: Floats
    dates: Floats  # in days since 1970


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

    def count(self, bins: Mapping[str, Bins], purpose: str, share: float) -> dict[str, NoisyVotes]: ...

    def name(self, columns: Sequence[str], purpose: str, share: float) -> dict[str, Names]:
        """It spends the threshold's δ, so it may be asked once."""
