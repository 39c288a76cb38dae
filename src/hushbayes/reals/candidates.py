"""The posteriors that a number of rows could give, and their distances from the one that a table does give.

A table enters through the two or more cells of its tabulation. Each set of candidates gives a distance exactly, and
in floats from all candidates at once.
"""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, lru_cache

import numpy as np

from hushbayes.base.arrays import Floats
from hushbayes.reals import distances, estimates
from hushbayes.reals import numbers as n
from hushbayes.reals.numbers import Number


@lru_cache(2)
def _lattice(prior: tuple[float, ...], rows: int) -> tuple[Floats, Floats, Floats]:
    """Every way to put the rows in the levels, by level and candidate; their weights; and the weights' `log_beta`."""
    counts = np.empty((0, 1))
    left = np.array([rows])
    for _ in prior[1:]:
        parents = np.repeat(np.arange(len(left)), left + 1)
        taken = np.arange(len(parents)) - ((left + 1).cumsum() - left - 1)[parents]
        counts = np.vstack([counts[:, parents], taken])
        left = left[parents] - taken
    counts = np.vstack([counts, left])
    weights = counts + np.array(prior)[:, None]
    return counts, weights, estimates.log_beta(weights)


@dataclass(frozen=True)
class Dirichlets:
    """The prior's weights plus each way to count `rows` rows. Total variation is for two levels alone."""

    prior: tuple[float, ...]
    rows: int
    by_tv: bool = False

    @property
    def size(self) -> int:
        return math.comb(self.rows + len(self.prior) - 1, len(self.prior) - 1)

    @property
    def cells(self) -> Floats:
        """By cell and candidate."""
        return _lattice(self.prior, self.rows)[0]

    @cached_property
    def sensitivity(self) -> Number:
        """The most that one row can move the posterior: a weight rises by 1, or one falls by 1, or both.

        Both at once, at weights a and b, leave an overlap of r(a) r(b), where r(a) = Γ(a + ½) / √(Γ(a) Γ(a + 1)) rises
        towards 1; one alone leaves r(a) / r(total), which is more. For total variation, both at once give
        exp(f(a) + f(b) − f(a + b)), where f(a) = log(aᵃ / Γ(a + 1)) is convex, so it falls with a and b; one alone
        gives b / (a + b) of that. So the worst case is both at once, at the prior's least weight.
        """
        least = Fraction(min(self.prior))
        half = Fraction(1, 2)
        if self.by_tv:
            return n.exp(n.log_beta(least + half, half)) / n.pi()
        return distances.hellinger_dirichlet((least + 1, least), (least, least + 1))

    def exact(self, cells: Floats, position: int) -> Number:
        observed, other = (
            [Fraction(weight) + int(count) for weight, count in zip(self.prior, counts, strict=True)]
            for counts in (cells, self.cells[:, position])
        )
        if self.by_tv:
            return distances.tv_beta((observed[0], observed[1]), (other[0], other[1]))
        return distances.hellinger_dirichlet(observed, other)

    def estimates(self, cells: Floats) -> Floats:
        measure = estimates.tv_beta if self.by_tv else estimates.hellinger_dirichlet
        return measure((cells + self.prior)[:, None], *_lattice(self.prior, self.rows)[1:])

    def lower_bounds(self, cells: Floats) -> Floats:
        error = estimates.rounding(sum(self.prior) + len(self.prior) + max(self.rows, float(cells.sum())))
        estimate = self.estimates(cells)
        return estimate - error if self.by_tv else np.sqrt(np.maximum(estimate**2 - error, 0))


@dataclass(frozen=True)
class Normals:
    """Posteriors of a mean from `rows` values in [0, 1], an eighth of a deviation apart.

    They are measured along the sum of (value − ½), where their deviation is `sd`. A table's own posterior is given that
    public deviation too.
    """

    sd: float
    rows: int
    by_tv: bool = False

    @property
    def size(self) -> int:
        return max(16, math.ceil(8 * self.rows / self.sd)) + 1

    @cached_property
    def cells(self) -> Floats:
        upper = np.linspace(0, self.rows, self.size)
        return np.array([upper[::-1], upper])

    def _apart(self, gap: Fraction) -> Number:
        sd = Fraction(self.sd)
        return (distances.tv_normal if self.by_tv else distances.hellinger_normal)((gap, sd), (0, sd))

    @cached_property
    def sensitivity(self) -> Number:
        """One row moves the sum by at most 1."""
        return self._apart(Fraction(1))

    def exact(self, cells: Floats, position: int) -> Number:
        observed, other = (Fraction(upper) - Fraction(lower) for lower, upper in (cells, self.cells[:, position]))
        return self._apart((observed - other) / 2)

    def _measured(self, cells: Floats, slack: float) -> Floats:
        gaps = np.maximum(abs(cells[1] - cells[0] - (self.cells[1] - self.cells[0])) / 2 - slack, 0) / self.sd
        return estimates.tv_shift(gaps) if self.by_tv else estimates.hellinger_shift(gaps)

    def estimates(self, cells: Floats) -> Floats:
        return self._measured(cells, 0)

    def lower_bounds(self, cells: Floats) -> Floats:
        return self._measured(cells, 1e-13 * (self.rows + float(cells.sum()))) * (1 - 1e-13)


Candidates = Dirichlets | Normals
