"""A release's whole cost, and what it is charged to: the ledgers, a share of a split budget, or nothing."""

import math
from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from fractions import Fraction
from typing import Any, Protocol

from hushbayes.base.errors import BudgetError
from hushbayes.privacy.budget import Budget, Neighbours
from hushbayes.privacy.receipt import Receipt


def as_written(cost: float) -> Fraction:
    """A cost stands for its shortest decimal, which is what a user types and a receipt prints: 0.1 is one tenth."""
    return Fraction(repr(float(cost)))


def rounded(value: Fraction | float, *, up: bool, digits: int = 15) -> float:
    """A float that, as written, lies on that side of `value`. Any decimal of 15 digits survives as a float."""
    exact = value if isinstance(value, Fraction) else as_written(value)
    return float(Context(digits, ROUND_CEILING if up else ROUND_FLOOR).divide(exact.numerator, exact.denominator))


def listed(amounts: dict[str, float]) -> str:
    return ", ".join(f"{name} = {amount:.15g}" for name, amount in amounts.items())


@dataclass(frozen=True)
class Charge:
    """A release's whole cost, fixed before its first query.

    Args:
        delta: 0 for a pure release.
        unit: The column that names each person; None where a person is a row.
        rho: A zCDP cost proved at all orders, if the mechanisms have one. It is never derived from (ε, δ).
        extra_delta: The chance of failure that `rho` leaves out, such as a threshold's. It is part of `delta`.
        gaussian: Whether `rho` is μ²/2 for Gaussian noise, so that the release composes exactly with others like it.
    """

    epsilon: float
    delta: float
    neighbours: Neighbours
    unit: str | None = None
    rho: float | None = None
    extra_delta: float = 0.0
    gaussian: bool = False

    def __post_init__(self) -> None:
        if not all(0 <= cost < math.inf for cost in (self.epsilon, self.delta, self.rho or 0, self.extra_delta)):
            raise BudgetError("A charge must be finite, and cannot be negative.")
        if self.gaussian and not (self.rho and self.delta):
            raise BudgetError("A charge for Gaussian noise needs a rho and a delta.")
        object.__setattr__(self, "neighbours", Neighbours.named(self.neighbours))

    @classmethod
    def of(cls, budget: Budget, **more: Any) -> "Charge":
        """A whole budget's charge."""
        return cls(budget.epsilon, budget.delta, budget.neighbours, budget.unit, **more)

    @classmethod
    def pure(cls, epsilon: float, neighbours: Neighbours, unit: str | None = None) -> "Charge":
        """A charge with no δ. ε-DP is ε²/2-zCDP (Bun and Steinke 2016, Proposition 1.4)."""
        return cls(epsilon, 0.0, neighbours, unit, rounded(as_written(epsilon) ** 2 / 2, up=True))


class Account(Protocol):
    def charge(self, cost: Charge) -> None:
        """Record the cost durably, or raise. No noisy answer may be computed before it returns."""

    def file(self, receipt: Receipt) -> None:
        """Keep the receipt of the last charge. It never raises, since the release is paid for."""


class Unrecorded:
    """For runs on invented tables."""

    def charge(self, cost: Charge) -> None: ...

    def file(self, receipt: Receipt) -> None: ...


class Refusing(Unrecorded):
    """For trials on the real table, which must release nothing."""

    def charge(self, cost: Charge) -> None:
        raise BudgetError("A trial cannot be charged.")
