"""The least noise, or the most steps, that a budget allows. The session checks the result before it charges."""

import math
from bisect import bisect_left

from hushbayes.base.errors import BudgetError
from hushbayes.privacy.accounting import gdp, rdp
from hushbayes.privacy.accounting.bisection import edge
from hushbayes.privacy.accounting.compose import fits
from hushbayes.privacy.budget import Budget
from hushbayes.privacy.costs import Barker, Cost, Gaussians, Lots

_NOISE_TOLERANCE = 2e-3


def calibrate_lots(budget: Budget, rate: float, steps: int, beside: tuple[Gaussians, ...] = ()) -> Lots:
    """The least noise, within 0.2%, at which `steps` lots at `rate` fit the budget beside the other costs."""
    mu = gdp.mu_of(budget.epsilon, budget.delta)
    taken = sum((cost.mu / mu) ** 2 for cost in beside)
    # Start from the noise that would suffice if every row were in every lot.
    good = rdp.all_rows_mu(Lots(1.0, rate, steps), budget.neighbours) * math.sqrt(steps) / mu
    good /= math.sqrt(1 - taken * 1.000001)

    def safe(noise: float) -> bool:
        return fits((*beside, Lots(noise, rate, steps)), budget)

    if rate < 1:
        bad = good * rate
        while safe(bad):
            good = bad
            bad /= 2
        while 2 * bad < good and not safe(2 * bad):
            bad *= 2
        good = edge(safe, min(good, 2 * bad), bad, _NOISE_TOLERANCE)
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
