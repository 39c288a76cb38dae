"""Rényi accounting: curves over a fixed set of orders, which add under composition."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

import numpy as np
from scipy.special import gammaln, logsumexp

from hushbayes.base.arrays import Floats
from hushbayes.base.errors import BudgetError
from hushbayes.privacy import sensitivity
from hushbayes.privacy.budget import Neighbours
from hushbayes.privacy.costs import Barker, Cost, Gaussians, Lots, require_replace

ORDERS: Floats = np.unique(
    np.concatenate([1 + np.arange(1, 20) / 20, np.arange(2, 11, 0.25), np.arange(2, 257), 2.0 ** np.arange(9, 13)])
)
# A lot's cost is slow to compute, at fractional orders most of all, so it is computed at these only.
_LOT_ORDERS = np.unique(
    [1.1, 1.25, 1.5, 1.75, 2.5, 3.5, *range(2, 32), *np.geomspace(32, 256, 25).round(), 512, 1024, 2048]
)


def all_rows_mu(lots: Lots, neighbours: Neighbours) -> float:
    """The μ of one step if every row took part."""
    return sensitivity.VECTOR.under(neighbours) / lots.noise


@contextmanager
def _quiet() -> Iterator[None]:
    """dp-accounting logs each order that it gives up on; it returns infinity for it, which is safe."""
    logger = logging.getLogger("absl")
    disabled = logger.disabled
    logger.disabled = True
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        logger.disabled = disabled


@lru_cache
def _at_lot_orders(rate: float, noise: float) -> Floats:
    import dp_accounting as dp

    accountant = dp.rdp.RdpAccountant(list(_LOT_ORDERS), dp.NeighboringRelation.ADD_OR_REMOVE_ONE)
    with _quiet():
        accountant.compose(dp.PoissonSampledDpEvent(rate, dp.GaussianDpEvent(noise)))
    # It takes the logarithm of a number near 1, which can round a tiny cost to 0 or below.
    return np.asarray(accountant.rdp) * (1 + 1e-9) + 1e-13 / (_LOT_ORDERS - 1)


def _added_or_removed(lots: Lots, orders: Floats) -> Floats:
    """One lot under `add-remove`, in both directions (Mironov, Talwar and Zhang 2019).

    A divergence grows with its order, so an order that was not computed takes the value of the next that was.
    """
    return np.append(_at_lot_orders(lots.rate, lots.noise), math.inf)[np.searchsorted(_LOT_ORDERS, orders)]


def _one_lot(lots: Lots, neighbours: Neighbours, orders: Floats) -> Floats:
    mu = all_rows_mu(lots, neighbours)
    unsampled = orders * mu * mu / 2
    if lots.rate == 1 or not 1e-3 < lots.noise < 1e6:
        return unsampled
    if neighbours is Neighbours.ADD_REMOVE:
        return np.fmin(unsampled, _added_or_removed(lots, orders))
    # dp-accounting has no Poisson bound under `replace`. Replacing is removing and then adding, and the weak triangle
    # inequality (Mironov 2017, Proposition 11 and Corollary 4) joins the two.
    removed = _added_or_removed(lots, 2 * orders)
    added = _added_or_removed(lots, 2 * orders - 1)
    return np.fmin(unsampled, (orders - 0.5) / (orders - 1) * removed + added)


@lru_cache
def _one_barker_test(rows: int, batch: int) -> dict[float, float]:
    """A test's cost under `replace`, at each whole order below batch / 5, up to 256.

    `on_batch` is the cost to a row in the batch (Heikkilä, Jälkö, Dikmen and Honkela 2019). Sampling without
    replacement amplifies it (Wang, Balle and Kasiviswanathan 2019, Theorem 9).
    """
    j = np.arange(2, min(256, (batch - 1) // 5) + 1)
    on_batch = 5 / (2 * batch) + np.log(2 * batch / (batch - 5 * j)) / (2 * (j - 1)) + 2 * j / (batch - 5 * j)
    log_terms = j * math.log(batch / rows) + (j - 1) * on_batch + math.log(2)
    log_terms[0] += min(0, math.log(-2 * math.expm1(-on_batch[0])))
    costs = {}
    for order in j:
        k = j[: order - 1]
        log_choices = gammaln(order + 1) - gammaln(k + 1) - gammaln(order - k + 1)
        amplified = np.logaddexp(0, logsumexp(log_terms[: order - 1] + log_choices)) / (order - 1)
        costs[float(order)] = min(amplified, on_batch[order - 2]) * (1 + 1e-10)
    return costs


def curve(cost: Cost, neighbours: Neighbours, orders: Floats = ORDERS) -> Floats:
    """An upper bound on the cost's Rényi divergence at each order; infinity where none is known."""
    match cost:
        case Gaussians():
            return orders * cost.mu * cost.mu / 2
        case Lots():
            return cost.steps * _one_lot(cost, neighbours, orders)
        case Barker():
            require_replace(neighbours)
            known = _one_barker_test(cost.rows, cost.batch)
            return cost.steps * np.array([known.get(order, math.inf) for order in orders])
    raise BudgetError("The accountant knows no bound for this kind of mechanism.")


def epsilon_of(divergences: Floats, delta: float, orders: Floats = ORDERS) -> float:
    """The best ε over the orders (Canonne, Kamath and Steinke 2020, Proposition 12)."""
    each = divergences + np.log1p(-1 / orders) - (math.log(delta) + np.log(orders)) / (orders - 1)
    return max(0.0, float(np.where(divergences >= 0, each, math.inf).min())) * (1 + 1e-12)


def zcdp_epsilon(rho: float, delta: float) -> float:
    """The ε that ρ-zCDP gives at `delta`."""
    # Bun and Steinke (2016), Proposition 1.3, which is the better bound only past the largest order.
    plain = (rho + 2 * math.sqrt(rho * -math.log(delta))) * (1 + 1e-12)
    return min(plain, epsilon_of(ORDERS * min(rho, 1e100), delta))
