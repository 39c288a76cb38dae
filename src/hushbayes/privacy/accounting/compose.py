"""The cost of a whole plan by the tightest valid accountant, and the noise that a budget allows."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from hushbayes.base.errors import BudgetError
from hushbayes.privacy.accounting import gdp, pld, rdp
from hushbayes.privacy.accounting.bisection import edge
from hushbayes.privacy.budget import SMALLEST_DELTA, Budget, Neighbours, valid_delta
from hushbayes.privacy.charge import Charge, as_written, rounded
from hushbayes.privacy.costs import Barker, Cost, Gaussians, Lots
from hushbayes.privacy.receipt import SMALLER_DELTA

_SMALLER_DELTA = 1e-12


@dataclass(frozen=True, order=True)
class Spent:
    epsilon: float
    accountant: str


def _unsampled_mu(costs: Sequence[Gaussians | Lots], neighbours: Neighbours) -> float:
    return math.hypot(
        *(
            cost.mu if isinstance(cost, Gaussians) else rdp.all_rows_mu(cost, neighbours) * math.sqrt(cost.steps)
            for cost in costs
        )
    )


@lru_cache
def spent(plan: tuple[Cost, ...], delta: float, neighbours: Neighbours) -> Spent:
    """An upper bound on the plan's ε at `delta`: the least of several, each valid by itself."""
    delta = valid_delta(delta)
    if not all(isinstance(cost, Cost) for cost in plan):
        raise BudgetError("The accountant knows no bound for this kind of mechanism.")
    sums = [cost for cost in plan if not isinstance(cost, Barker)]
    sampled = [cost for cost in sums if isinstance(cost, Lots) and cost.rate < 1]
    with np.errstate(over="ignore"):
        divergences = np.sum([rdp.curve(cost, neighbours) for cost in plan], axis=0)
    best = Spent(rdp.epsilon_of(divergences, delta), "Rényi")
    if len(sums) == len(plan):
        # Sampling never costs more than using every row, so this bounds a sampled plan too.
        best = min(best, Spent(gdp.epsilon_of(_unsampled_mu(sums, neighbours), delta), "exact Gaussian"))
    if len(sums) == len(plan) and sampled:
        mu = _unsampled_mu([cost for cost in sums if cost not in sampled], neighbours)
        best = min(best, Spent(pld.epsilon_of(mu, sampled, delta, neighbours, best.epsilon), "PLD"))
    if not math.isfinite(best.epsilon):
        raise BudgetError("The noise is too small for any finite epsilon to be proved. Use more noise.")
    return best


def at_smaller_delta(epsilon_at: Callable[[float], float], delta: float) -> dict[str, float]:
    """An (ε, δ) alone would allow a row to be published with chance δ. The ε at a far smaller δ shows that none is."""
    smaller = max(min(_SMALLER_DELTA, float(f"{delta / 1_000:.1g}")), SMALLEST_DELTA)
    return {"epsilon": rounded(epsilon_at(smaller), up=True, digits=3), "delta": smaller}


def statement(plan: tuple[Cost, ...], budget: Budget) -> dict[str, Any]:
    """A plan as a receipt states it."""
    smaller = at_smaller_delta(lambda delta: spent(plan, delta, budget.neighbours).epsilon, budget.delta)
    return {
        "name": spent(plan, budget.delta, budget.neighbours).accountant,
        "plan": [{"kind": type(cost).__name__.lower(), **asdict(cost)} for cost in plan],
        **({"mu": plan[0].mu} if len(plan) == 1 and isinstance(plan[0], Gaussians) else {}),
        SMALLER_DELTA: smaller,
    }


def fits(plan: tuple[Cost, ...], budget: Budget) -> bool:
    return spent(plan, budget.delta, budget.neighbours).epsilon <= budget.epsilon


def rho(plan: tuple[Cost, ...], budget: Budget) -> float | None:
    """The plan's zCDP cost. Sampling buys nothing at high orders, so lots count in full; Barker tests have none."""
    sums = [cost for cost in plan if not isinstance(cost, Barker)]
    return _unsampled_mu(sums, budget.neighbours) ** 2 / 2 * (1 + 1e-14) if len(sums) == len(plan) else None


def charge(plan: tuple[Cost, ...], budget: Budget) -> Charge:
    """What a plan that `fits` the budget is charged. With every row in every lot, its noise is all Gaussian."""
    found = rho(plan, budget)
    return Charge(budget.epsilon, budget.delta, budget.neighbours, budget.unit, found, gaussian=found is not None)


def gaussian_charge(budget: Budget) -> Charge:
    """The charge for spending the whole budget on Gaussian noise over all rows."""
    return charge((Gaussians(gdp.mu_of(budget.epsilon, budget.delta)),), budget)


def pure_charge(epsilon: float, neighbours: Neighbours, unit: str | None = None) -> Charge:
    """ε-DP is ε²/2-zCDP (Bun and Steinke 2016, Proposition 1.4)."""
    return Charge(epsilon, 0.0, neighbours, unit, rounded(as_written(epsilon) ** 2 / 2, up=True))


def calibrate_lots(budget: Budget, rate: float, steps: int, beside: tuple[Gaussians, ...] = ()) -> Lots:
    """The least noise, within 0.2%, at which `steps` lots at `rate` fit the budget beside the other costs."""
    unit = Lots(1.0, rate, steps)
    good = _unsampled_mu([unit], budget.neighbours) / gdp.mu_of(budget.epsilon, budget.delta)
    good /= math.sqrt(1 - sum((cost.mu / gdp.mu_of(budget.epsilon, budget.delta)) ** 2 for cost in beside) * 1.000001)

    def safe(noise: float) -> bool:
        return fits((*beside, Lots(noise, rate, steps)), budget)

    if rate < 1:
        bad = good * rate
        while safe(bad):
            good = bad
            bad = bad / 2
        while 2 * bad < good and not safe(2 * bad):
            bad *= 2
        good = edge(safe, min(good, 2 * bad), bad, 2e-3)
    return Lots(good, rate, steps)


def calibrate_barker(budget: Budget, rows: int, batch: int, beside: tuple[Cost, ...], most: int) -> Barker:
    """The most tests, up to `most`, that fit the budget beside the other costs."""
    steps = bisect_left(range(1, most + 1), True, key=lambda n: not fits((*beside, Barker(rows, batch, n)), budget))
    if steps == 0:
        raise BudgetError(
            f"epsilon = {budget.epsilon:g} does not pay for one Barker test on a table of this size. "
            "Raise epsilon, or use the method score."
        )
    return Barker(rows, batch, steps)
