"""What may be spent, and between which tables the guarantee holds."""

from dataclasses import dataclass
from enum import StrEnum
from numbers import Real

from hushbayes.base.arguments import positive
from hushbayes.base.errors import HushbayesError, quoted, suggest

# Past these, float64 cannot carry the accounting.
SMALLEST_EPSILON = 1e-6
LARGEST_EPSILON = 1e6
SMALLEST_ACCOUNTED_DELTA = 1e-100

# The least δ of anything that draws noise. A billion guesses find the noise's 128-bit key with chance 3e-30.
SMALLEST_DELTA = 1e-30


class Neighbours(StrEnum):
    """Which pairs of tables a reader of the release cannot tell apart."""

    REPLACE = "replace"
    ADD_REMOVE = "add-remove"

    @classmethod
    def named(cls, name: str) -> "Neighbours":
        try:
            return cls(str(name).replace("_", "-"))
        except ValueError:
            choices = suggest(str(name), map(str, cls))
            raise HushbayesError(f"{name!r} is not a neighbour relation.{choices}") from None


def valid_epsilon(value: object) -> float:
    epsilon = positive("epsilon", value)
    if not SMALLEST_EPSILON <= epsilon <= LARGEST_EPSILON:
        raise HushbayesError(
            f"epsilon must lie between {SMALLEST_EPSILON:g} and {LARGEST_EPSILON:g}, but it is {epsilon:g}. "
            "1 is a common choice."
        )
    return epsilon


def valid_delta(value: object) -> float:
    """A δ that the accountant can work with. Where noise will be drawn, use `honoured_delta`."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < 1:
        raise HushbayesError(
            f"delta must lie strictly between 0 and 1, but it is {quoted(value)}. 1e-6 is a common choice."
        )
    if float(value) < SMALLEST_ACCOUNTED_DELTA:
        raise HushbayesError(f"delta must be at least {SMALLEST_ACCOUNTED_DELTA:g}, but it is {quoted(value)}.")
    return float(value)


def honoured_delta(value: object) -> float:
    """A δ that a release can promise."""
    if isinstance(value, Real) and 0 < float(value) < SMALLEST_DELTA:
        raise HushbayesError(
            f"delta must be at least {SMALLEST_DELTA:g}, but it is {quoted(value)}. "
            "Noise that comes from a 128-bit key cannot honour a smaller one."
        )
    return valid_delta(value)


def valid_unit(value: object) -> str | None:
    if value is None or (isinstance(value, str) and value.strip() and "\0" not in value):
        return value
    raise HushbayesError(f"unit is the name of the column that names each person, but it is {quoted(value)}.")


@dataclass(frozen=True)
class Budget:
    """An (ε, δ) guarantee under a named neighbour relation, for each value of the column `unit`, or for each row."""

    epsilon: float
    delta: float = 1e-6
    neighbours: Neighbours = Neighbours.REPLACE
    unit: str | None = None

    def __post_init__(self) -> None:
        valid_unit(self.unit)
        object.__setattr__(self, "epsilon", valid_epsilon(self.epsilon))
        object.__setattr__(self, "delta", self._valid_delta())
        object.__setattr__(self, "neighbours", Neighbours.named(self.neighbours))

    def _valid_delta(self) -> float:
        return honoured_delta(self.delta)


class HypotheticalBudget(Budget):
    """A budget to ask the accountant about. No noise is drawn for it, so its δ may be smaller than a release's."""

    def _valid_delta(self) -> float:
        return valid_delta(self.delta)
