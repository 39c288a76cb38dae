"""The teller: it releases tabulations, each with noise that it has charged for."""

import math
from collections.abc import Mapping
from fractions import Fraction
from functools import lru_cache
from typing import Any

import numpy as np

from hushbayes.base.arrays import Floats
from hushbayes.base.errors import BudgetError
from hushbayes.privacy.accounting import compose, gdp, rdp
from hushbayes.privacy.accounting.bisection import edge
from hushbayes.privacy.budget import Budget, Neighbours
from hushbayes.privacy.charge import Account, Charge, as_written, rounded
from hushbayes.privacy.costs import Gaussians
from hushbayes.privacy.queries import Noisy
from hushbayes.privacy.receipt import Mechanism, Receipt
from hushbayes.privacy.record import Record
from hushbayes.privacy.rng import Entropy
from hushbayes.privacy.samplers import exponential, gaussian, laplace, response, tempering
from hushbayes.privacy.sums.tabulator import Totals
from hushbayes.reals.candidates import Candidates
from hushbayes.reals.numbers import nearest
from hushbayes.schema.tabulation import CELL_COUNTS, STEPS

WHOLE = Fraction(1)
_ROWS_AT_ONCE = 2**20


def tabulation_sensitivity(cost: Charge, cells: int = 2) -> float:
    """In the norm that the charge's noise needs. A single cell moves by at most 1 under either relation."""
    moved = 2 if cost.neighbours is Neighbours.REPLACE and cells > 1 else 1
    return math.sqrt(moved) if cost.gaussian else moved


def laplace_scale(cost: Charge, share: Fraction, sensitivity: float) -> Fraction:
    return laplace.on_grid(Fraction(sensitivity) / (as_written(cost.epsilon) * share))


def gaussian_sd(cost: Charge, share: Fraction, sensitivity: float) -> float:
    return gaussian.deviation(sensitivity, gdp.mu_of(cost.epsilon, cost.delta), float(share))


@lru_cache
def renyi_charge(budget: Budget) -> Charge:
    """The largest ρ whose Rényi curve, ρ times the order, stays within the budget."""

    def safe(rho: float) -> bool:
        return rdp.epsilon_of(rdp.ORDERS * rho, budget.delta) <= budget.epsilon

    if not safe(1e-30):
        raise BudgetError("No Rényi bound reaches so small an epsilon. Use the pure form.")
    rho = rounded(edge(safe, 1e-30, budget.epsilon + 100, 1e-9), up=False)
    return Charge(budget.epsilon, budget.delta, budget.neighbours, budget.unit, rho)


def each_draw(cost: Charge, draws: int) -> Fraction:
    """The ε that each of so many draws of bounded range may take."""
    if not cost.delta:
        return as_written(cost.epsilon) / draws
    return Fraction(math.sqrt(8 * (cost.rho or 0) / draws) * (1 - 1e-14))


def temper_of(cost: Charge, posterior: tempering.Shares | tempering.Mean, draws: int) -> Fraction:
    span = Fraction(posterior.reach) * (2 if cost.neighbours is Neighbours.REPLACE else 1)
    return min(WHOLE, as_written(rounded(each_draw(cost, draws) / span, up=False)))


class Teller:
    """Releases one table's tabulations at one cost, which is charged as it is made.

    Claim: all that it returns costs, together, at most that charge.
    Argument: each answer takes a share, and the shares add up to at most 1. Under a pure charge they are shares of ε,
        which add; under a Gaussian one, shares of μ², which add too. `contract.tabulation` gives each sensitivity.
        Tempered draws take the whole charge, as `tempering` counts it.
    Not covered: running time.
    """

    def __init__(self, cost: Charge, entropy: Entropy, account: Account) -> None:
        account.charge(cost)
        self.cost = cost
        self._entropy = entropy
        self._account = account
        self._record = Record()
        self._left = WHOLE
        self._mechanisms: list[Mechanism] = []
        self._replace = cost.neighbours is Neighbours.REPLACE

    def _enter(self, valid: bool, kind: str, purpose: str, share: Fraction, count: int = 1, **parameters: Any) -> None:
        if not (valid and 0 < share <= self._left):
            raise BudgetError(f"The charge does not pay for this use of the {kind} mechanism.")
        self._left -= share
        self._mechanisms.append(Mechanism(kind, purpose, float(share), parameters, count))
        self._log = self._record.charge(self._mechanisms[-1])

    def _answer(self, noisy: Floats) -> Floats:
        self._log.append(noisy.copy())
        return noisy

    def _laplace(self, cells: Floats, purpose: str, share: Fraction, sensitivity: float) -> Floats:
        scale = laplace_scale(self.cost, share, sensitivity)
        parameters = {"sensitivity": sensitivity, "scale": float(scale), "grid": 1 / STEPS}
        self._enter(not self.cost.delta, "laplace", purpose, share, 1, **parameters)
        return self._answer(laplace.add_noise_to_all(self._entropy, cells, scale))

    def _gaussian(self, cells: Floats, purpose: str, share: Fraction, parameters: Mapping[str, Any]) -> Floats:
        self._enter(self.cost.gaussian, "gaussian", purpose, share, 1, **parameters)
        normal = self._entropy.normal(cells.shape)
        return self._answer(gaussian.add_noise(cells, normal, parameters["noise_sd"], parameters["grid"]))

    def laplace(self, cells: Floats, purpose: str, share: Fraction = WHOLE) -> Floats:
        """A tabulation with Laplace noise."""
        return self._laplace(cells, purpose, share, tabulation_sensitivity(self.cost, cells.size))

    def gaussian(self, cells: Floats, purpose: str, share: Fraction = WHOLE, *, each_of_rows: int = 1) -> Floats:
        """A tabulation with Gaussian noise. Noise on each of a public number of rows is drawn as its sum."""
        if each_of_rows < 1 or not (self._replace or each_of_rows == 1):
            raise BudgetError("The charge does not pay for this use of the gaussian mechanism.")
        sensitivity = tabulation_sensitivity(self.cost)
        noise_sd = gaussian_sd(self.cost, share, sensitivity) * math.sqrt(each_of_rows)
        return self._gaussian(cells, purpose, share, gaussian.parameters("tabulation", 1.0, sensitivity, noise_sd))

    def count_cells(self, counts: Floats, share: Fraction) -> Noisy:
        """Numbers of people, each of which one person moves by at most 1."""
        if self.cost.gaussian:
            sensitivity = math.sqrt(len(counts)) * (1 + 1e-15)
            noise_sd = gaussian_sd(self.cost, share, sensitivity)
            parameters = gaussian.parameters("one vote a count", 1.0, sensitivity, noise_sd)
            return Noisy(self._gaussian(counts, CELL_COUNTS, share, parameters), noise_sd)
        noisy = self._laplace(counts, CELL_COUNTS, share, len(counts))
        return Noisy(noisy, math.sqrt(2) * self._mechanisms[-1].parameters["scale"])

    def public_rows(self, totals: Totals) -> int:
        """The exact number of rows, for a method whose proof needs it. The receipt then lists it as public."""
        if not self._replace:
            raise BudgetError("Under add-remove the number of rows is secret.")
        self._record.size_is_public = True
        return totals.tally.rows

    def respond(self, counts: Floats, rows: int, purpose: str, share: Fraction) -> Floats:
        """The counts of all rows' randomized responses. Rows that `counts` leaves out respond too."""
        levels = len(counts)
        epsilon = as_written(self.cost.epsilon) * share
        parameters = {"levels": levels, "candour": float(response.candour(epsilon, levels))}
        self._enter(self._replace and not self.cost.delta, "randomized response", purpose, share, 1, **parameters)
        # The counts do not depend on the rows' order, so the rows are made again, sorted by level.
        answers = np.zeros(levels)
        ends = counts.cumsum()
        for start in range(0, rows, _ROWS_AT_ONCE):
            truths = ends.searchsorted(np.arange(start, min(rows, start + _ROWS_AT_ONCE)), "right")
            truths[truths == levels] = -1
            answers += np.bincount(response.respond_all(self._entropy, truths, levels, epsilon), minlength=levels)
        return self._answer(answers)

    def pick(self, cells: Floats, candidates: Candidates, purpose: str, share: Fraction) -> Floats:
        """A candidate's cells, by the exponential mechanism. By the triangle inequality, a candidate's distance moves
        no further than the table's own posterior does."""
        sensitivity = math.nextafter(nearest(candidates.sensitivity), math.inf)
        weight = as_written(self.cost.epsilon) * share / (2 * Fraction(sensitivity))
        parameters = {"candidates": candidates.size, "sensitivity": sensitivity, "weight": float(weight)}
        self._enter(not self.cost.delta, "exponential", purpose, share, 1, **parameters)
        bounds = -float(weight) * (1 - 1e-14) * np.maximum(candidates.lower_bounds(cells), 0)
        (position,) = exponential.choose_many(self._entropy, bounds, lambda at: -weight * candidates.exact(cells, at))
        return self._answer(candidates.cells[:, position].copy())

    def sample(self, cells: Floats, posterior: tempering.Shares | tempering.Mean, purpose: str, draws: int) -> Floats:
        temper = temper_of(self.cost, posterior, draws)
        parameters = {"temper": float(temper), "reach": posterior.reach, "points": posterior.points}
        self._enter(not self.cost.gaussian, "posterior sample", purpose, WHOLE, draws, **parameters)
        return self._answer(posterior.draw(self._entropy, cells, temper, draws))

    @property
    def mechanisms(self) -> tuple[Mechanism, ...]:
        return tuple(self._mechanisms)

    def transcript(self) -> tuple[Floats, ...]:
        return self._record.transcript()

    def receipt(self, public: Mapping[str, Any]) -> Receipt:
        cost = self.cost
        accountant: dict[str, Any] = {"name": "Rényi", "rho": cost.rho} if cost.delta else {"name": "pure epsilon"}
        if cost.gaussian:
            budget = Budget(cost.epsilon, cost.delta, cost.neighbours)
            accountant = compose.statement((Gaussians(gdp.mu_of(cost.epsilon, cost.delta)),), budget)
        receipt = self._record.receipt(
            private=self._entropy.private,
            epsilon=cost.epsilon,
            delta=cost.delta,
            neighbours=cost.neighbours,
            accountant=accountant,
            public=public,
            unit=cost.unit,
        )
        self._account.file(receipt)
        return receipt
