"""What is audited: a claim, and ways to run the code that makes it on two neighbouring tables."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from hushbayes.base.arrays import Floats
from hushbayes.privacy.budget import Budget


@dataclass(frozen=True)
class Pair:
    """`draw(side, count)` runs the code `count` times on table 0 or 1, and gives a row of numbers for each run."""

    words: str
    draw: Callable[[int, int], Floats]
    number: str = "the result"  # what a run gives, if that is one number


@dataclass(frozen=True)
class Subject:
    """Code that claims (`epsilon`, `delta`)-DP.

    Args:
        pairs: Neighbours to try. The likeliest to show a fault is picked on runs of its own.
        mu: Set where the code claims more: to be no easier to see through than one Gaussian release at this μ.
        runs: The default number of runs on each table.
        batch: The most runs to ask for at once.
        exposed: Once the runs are done, the μ that the neighbours showed if the noise was as stated, where known.
    """

    epsilon: float
    delta: float
    neighbours: str
    pairs: Sequence[Pair]
    runs: int
    batch: int
    mu: float | None = None
    exposed: Callable[[], float] | None = None


@dataclass(frozen=True)
class Asked:
    """The user's choices, as every kind of subject takes them."""

    budget: Budget
    settings: dict[str, Any]
    family: str | None = None
    rows: int | None = None
    row_length: int | None = None
