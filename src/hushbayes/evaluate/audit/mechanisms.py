"""The kernel's mechanisms as subjects, each run millions of times at once through the code that releases use."""

from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from hushbayes.base.arrays import Floats, Row
from hushbayes.data.table import Table
from hushbayes.evaluate.audit.subject import Pair, Subject
from hushbayes.privacy.accounting import gdp
from hushbayes.privacy.budget import Budget, Neighbours
from hushbayes.privacy.charge import Charge, as_written
from hushbayes.privacy.plans import GaussianPlan
from hushbayes.privacy.queries import Sum
from hushbayes.privacy.rng import Entropy
from hushbayes.privacy.samplers import exponential, gaussian, laplace, response

RUNS = 4_000_000
_BATCH = 500_000
_CANDIDATES = 16


def _totals(side: int, count: int) -> Floats:
    """Two totals a run. Only the first differs, so the second would give away noise that they shared."""
    return np.tile([float(side), 0.0], (count, 1))


def _subject(budget: Budget, pair: Pair, mu: float | None = None) -> Subject:
    return Subject(budget.epsilon, budget.delta if mu else 0.0, budget.neighbours, [pair], RUNS, _BATCH, mu)


def _gaussian(budget: Budget, entropy: Entropy) -> Subject:
    mu = gdp.mu_of(budget.epsilon, budget.delta)

    def draw(side: int, count: int) -> Floats:
        noisy = gaussian.add_noise(_totals(side, count), entropy.normal((count, 2)), 1 / mu, gaussian.grid_of(1 / mu))
        return np.asarray(noisy)

    return _subject(budget, Pair("the totals (0, 0) and (1, 0)", draw), mu)


def _laplace(budget: Budget, entropy: Entropy) -> Subject:
    def draw(side: int, count: int) -> Floats:
        totals = _totals(side, count).ravel()
        return laplace.add_noise_to_all(entropy, totals, 1 / as_written(budget.epsilon)).reshape(count, 2)

    return _subject(budget, Pair("the totals (0, 0) and (1, 0)", draw))


def _response(budget: Budget, entropy: Entropy) -> Subject:
    def draw(side: int, count: int) -> Floats:
        truths = _totals(side, count).ravel().astype(np.int64)
        return response.respond_all(entropy, truths, 2, as_written(budget.epsilon)).reshape(count, 2).astype(float)

    return _subject(budget, Pair("the answers (no, no) and (yes, no)", draw))


def _exponential(budget: Budget, entropy: Entropy) -> Subject:
    def draw(side: int, count: int) -> Floats:
        scores = [(place == 0) == bool(side) for place in range(_CANDIDATES)]
        exponents: list[Fraction] = [as_written(budget.epsilon) / 2 * score for score in scores]
        ceilings = np.nextafter(np.array(exponents, float), np.inf)
        return np.asarray(exponential.choose_many(entropy, ceilings, exponents.__getitem__, count), float)[:, None]

    return _subject(budget, Pair(f"one of {_CANDIDATES} scores rises by 1 and the rest fall by 1", draw))


class _Stacked(Entropy):
    """Gives a query `count` rows of noise in place of one, so that a session's one answer is `count` runs."""

    def __init__(self, entropy: Entropy, count: int) -> None:
        super().__init__()
        self._source = entropy
        self._count = count

    def normal(self, shape: Any) -> Floats:
        return self._source.normal((self._count, *np.atleast_1d(shape)))


def _signed(sign: Any, row: Row) -> dict[str, Any]:
    return {"sum": sign * row["x"] * np.array([1.0, 0.0])}


def _sum(budget: Budget, entropy: Entropy, person_rows: int = 1) -> Subject:
    # JAX is slow to import.
    from hushbayes.privacy.mechanisms.clipped_sum import ClippedSums
    from hushbayes.privacy.session import Session
    from hushbayes.privacy.sums.stores import Local

    replaced = budget.neighbours is Neighbours.REPLACE
    people = person_rows > 1
    budget = replace(budget, unit="person" if people else None)
    query = Sum("sum", "audit", 3.0 if people else 1.0, 0.5)
    tables = []
    for differing in ([-1e9] * person_rows * replaced, [1e9] * person_rows):
        units = pl.Series([0] + [1] * len(differing)) if people else None
        tables.append(Table({"x": np.array([0.5, *differing])}, np.ones(len(differing) + 1, bool), units=units))

    def draw(side: int, count: int) -> Floats:
        rng = _Stacked(entropy, count)
        session = Session.invented(Local.of(tables[side], rng), Charge.of(budget), rng)
        session.charge(GaussianPlan(budget))
        # With opposite signs, noise that the two queries shared would cancel and leave the sum.
        for sign in (1.0, -1.0):
            session.ask(ClippedSums(_signed, sign, [query]))
        return np.hstack([answer.reshape(count, 2) for answer in session.transcript()])

    who = f"a person with {person_rows} rows" if people else "a row"
    words = f"{who} of {'-1e9 changes to 1e9' if replaced else '1e9 is added'}, in two clipped sums"
    return _subject(budget, Pair(words, draw), gdp.mu_of(budget.epsilon, budget.delta))


MECHANISMS: dict[str, Callable[[Budget, Entropy], Subject]] = {
    "gaussian": _gaussian,
    "laplace": _laplace,
    "response": _response,
    "exponential": _exponential,
    "sum": _sum,
    "person-sum": partial(_sum, person_rows=500),
}
