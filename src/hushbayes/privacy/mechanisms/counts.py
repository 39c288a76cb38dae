"""Noisy counts that need no pass over the rows, since reading the table gave them."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from hushbayes.privacy import sensitivity
from hushbayes.privacy.costs import Gaussians, Pure, Share
from hushbayes.privacy.grant import Grant
from hushbayes.privacy.queries import Form, Noisy
from hushbayes.privacy.receipt import USABLE_ROWS
from hushbayes.schema.tabulation import Mark

_CELL_COUNTS = "counts of clamped and unusable cells"


@dataclass(frozen=True)
class RowCount:
    """Release the number of usable rows, where each person has one.

    Claim: it is a Gaussian release that takes `share` of the plan's μ².
    Argument: it is the clipped sum of a 1 from each usable row.
    """

    share: float

    @property
    def cost(self) -> list[Share]:
        return [Share(Gaussians, self.share)]

    def run(self, store: Any, grant: Grant) -> Noisy:
        store.blank.require_one_row_each()
        moved = sensitivity.of_clipped_sum(Form.NON_NEGATIVE, 1.0, 1, grant.neighbours)
        count = np.array([store.kept], float)
        return grant.release_gaussian(
            count, "count of usable rows", self.share, moved, Form.NON_NEGATIVE, **USABLE_ROWS
        )


@dataclass(frozen=True)
class CellCounts:
    """Release the number of people who have each of the `marks`, with the noise that `kind` of cost pays for.

    Claim: it takes `share` of the plan's μ², or of its ε.
    Argument: a person moves each count by at most 1, under either relation and with any number of rows.
    """

    marks: tuple[Mark, ...]
    share: Any
    kind: type[Gaussians | Pure] = Gaussians

    @property
    def cost(self) -> list[Share]:
        return [Share(self.kind, self.share)]

    def run(self, rows: Any, grant: Grant) -> Noisy:
        counts = rows.tally.people(self.marks)
        moved = len(counts) * sensitivity.COUNT.under(grant.neighbours)
        if self.kind is Pure:
            return grant.release_laplace(counts, _CELL_COUNTS, self.share, moved)
        rounded_up = math.sqrt(moved) * (1 + 1e-15)
        return grant.release_gaussian(counts, _CELL_COUNTS, self.share, rounded_up, "one vote a count")
