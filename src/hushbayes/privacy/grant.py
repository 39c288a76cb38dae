"""What is left of a plan, and what a mechanism is lent while it runs."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from hushbayes.base.arguments import positive
from hushbayes.base.arrays import Floats
from hushbayes.base.errors import BudgetError
from hushbayes.privacy.budget import Neighbours
from hushbayes.privacy.costs import Cost, Gaussians, Pure, Share
from hushbayes.privacy.custodian import Custodian
from hushbayes.privacy.plans import Plan
from hushbayes.privacy.queries import Noisy
from hushbayes.privacy.receipt import MechanismRecord
from hushbayes.privacy.record import Record
from hushbayes.privacy.rng import Entropy
from hushbayes.privacy.samplers import gaussian, laplace
from hushbayes.schema.tabulation import STEPS


class Allowance:
    """How much of each kind of cost may still be spent. The sums are rational, so nothing is rounded."""

    def __init__(self, shares: Iterable[Share] = ()) -> None:
        self.left: dict[type[Cost], Fraction] = {}
        for kind, amount in shares:
            self.left[kind] = self.left.get(kind, 0) + _exact(amount)

    def take(self, shares: Iterable[Share]) -> "Allowance":
        """Move all of these shares into a new allowance, or refuse and move none."""
        taken = Allowance(shares)
        for kind, amount in taken.left.items():
            if kind not in self.left:
                raise BudgetError("The plan has no budget for this kind of query.")
            if amount > self.left[kind]:
                raise BudgetError("This query costs more than is left of the budget.")
        for kind, amount in taken.left.items():
            self.left[kind] -= amount
        return taken


def _exact(amount: Fraction | float) -> Fraction:
    checked = positive("A query's share", amount)
    return amount if isinstance(amount, Fraction) else Fraction(checked)


@dataclass(frozen=True, repr=False)
class Grant:
    """A mechanism's means. It learns the plan's μ or ε only by spending, so its noise cannot outrun its stated cost."""

    _plan: Plan
    _allowance: Allowance
    _record: Record
    rng: Entropy
    custodian: Custodian
    neighbours: Neighbours
    public_rows: Callable[[], int]

    def spend(self, kind: type[Cost], amount: Fraction | float = 1) -> Any:
        """Take that much of the grant, and return the plan's whole cost of that kind."""
        self._allowance.take([Share(kind, amount)])
        return self._plan.cost(kind)

    @property
    def sampled_share(self) -> float:
        """How much of the budget the plan's steps stand for in the receipt."""
        return 1 - self._plan.gaussian_share

    def enter(
        self,
        kind: str,
        purpose: str,
        share: Fraction | float,
        parameters: Mapping[str, Any],
        *,
        count: int = 1,
        repeat: bool = False,
        assumptions: Sequence[str] = (),
    ) -> list[Floats]:
        """Enter a use in the record, and return the list to which its answers go."""
        self._record.assumptions |= dict.fromkeys(assumptions)
        return self._record.enter(MechanismRecord(kind, purpose, float(share), parameters, count), repeat=repeat)

    def deviation(self, share: Fraction | float, sensitivity: float) -> float:
        """Spend a share of the plan's μ², and return the deviation of the Gaussian noise that it buys."""
        return gaussian.deviation(sensitivity, self.spend(Gaussians, share).mu, float(share))

    def enter_gaussian(
        self, purpose: str, share: Fraction | float, parameters: Mapping[str, Any], count: int = 1
    ) -> list[Floats]:
        return self.enter("gaussian", purpose, share * self._plan.gaussian_share, parameters, count=count)

    def add_gaussian(self, total: Floats, parameters: Mapping[str, Any]) -> Floats:
        """Add noise to `total`, from the very values that the receipt states."""
        normal = self.rng.normal(total.shape)
        return np.asarray(gaussian.add_noise(total, normal, parameters["noise_sd"], parameters["grid"]))

    def release_gaussian(
        self,
        total: Floats,
        purpose: str,
        share: Fraction | float,
        sensitivity: float,
        form: str,
        bound: float = 1.0,
        **details: Any,
    ) -> Noisy:
        """The Gaussian mechanism: spend the share, enter it, and add noise for this L2 `sensitivity`."""
        noise_sd = self.deviation(share, sensitivity)
        parameters = gaussian.parameters(form, bound, sensitivity, noise_sd) | details
        noisy = self.add_gaussian(total, parameters)
        self.enter_gaussian(purpose, share, parameters).append(noisy.copy())
        return Noisy(noisy, noise_sd)

    def release_laplace(self, cells: Floats, purpose: str, share: Fraction, sensitivity: float) -> Noisy:
        """The Laplace mechanism: spend the share, enter it, and add noise for this L1 `sensitivity`."""
        scale = laplace.scale_for(sensitivity, self.spend(Pure, share).epsilon * share)
        noisy = laplace.add_noise_to_all(self.rng, cells, scale)
        parameters = {"sensitivity": sensitivity, "scale": float(scale), "grid": 1 / STEPS}
        self.enter("laplace", purpose, share, parameters).append(noisy.copy())
        return Noisy(noisy, math.sqrt(2) * float(scale))
