"""A full-rank guide, fitted by natural gradients of the ELBO.

The ELBO's gradient in the guide's mean is the score's mean under the guide, and that in its covariance is the
curvature's mean (Bonnet's and Price's theorems). So a natural-gradient step is a Newton step on those two means, and
the passes of `score` serve, with each row's part averaged over a draw from the guide and its mirror image.
"""

import math
from dataclasses import dataclass
from typing import Any, cast

import jax
import numpy as np

from hushbayes.base.arrays import Floats, Row
from hushbayes.inference.common.budget_tracker import BudgetTracker
from hushbayes.inference.score.dispersion import likelihood_weight
from hushbayes.inference.score.equation import Equation, QueryParams
from hushbayes.inference.score.method import Scored, solve
from hushbayes.privacy.queries import RowFunction

_LONGEST_DRAW = 0.3  # in whitened units: with few rows for each parameter, a longer one leaves the likelihood's bowl


@dataclass(frozen=True)
class _Mirrored:
    """A row function, averaged over two positions. They are so near that a curvature's roots can be averaged too."""

    function: RowFunction

    def __call__(self, query: QueryParams, row: Row) -> dict[str, Any]:
        nuisance, draw = query.nuisance
        above, below = (
            dict(self.function(query._replace(position=query.position + side * draw, nuisance=nuisance), row))
            for side in (1, -1)
        )
        means: dict[str, Any] = jax.tree.map(lambda one, other: (one + other) / 2, above, below)
        return means


class _UnderGuide:
    """An `Equation` whose rows are read under a guide of about the posterior's width."""

    def __init__(self, equation: Equation, people: float, rng: np.random.Generator) -> None:
        self._equation = equation
        self._people = people
        self._rng = rng
        self.function = _Mirrored(equation.function)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._equation, name)

    def nuisance(self, position: Floats, whitener: Floats) -> tuple[Any, Floats]:
        d = len(position)
        sd = min(self._people**-0.5, _LONGEST_DRAW / math.sqrt(d)) * math.sqrt(
            likelihood_weight(self._equation.dispersion)
        )
        return self._equation.nuisance(position, whitener), whitener @ self._rng.normal(0, sd, d)


def fit_full_rank(
    equation: Equation, tracker: BudgetTracker, people: float, rng: np.random.Generator, draws: int, clip: float | None
) -> Scored:
    return solve(cast(Equation, _UnderGuide(equation, people, rng)), tracker, people, rng, draws, clip)
