"""Privacy loss distributions, for a schedule fixed beforehand. The one place that calls dp-accounting's PLD."""

import math
from collections.abc import Sequence

from hushbayes.privacy.accounting.rdp import all_rows_mu
from hushbayes.privacy.budget import Neighbours
from hushbayes.privacy.costs import Lots

_MOST_POINTS = 200_000
_ROUNDING_PER_STEP = 1e-15


def epsilon_of(mu: float, schedule: Sequence[Lots], delta: float, neighbours: Neighbours, ceiling: float) -> float:
    """ε of Gaussians of total `mu` and the lots; infinity where the method cannot be trusted.

    `ceiling` is a looser bound on ε, which sets the grid. The grid rounds losses up, so it only costs tightness.
    """
    steps = sum(lots.steps for lots in schedule)
    # Composition by FFT leaves an absolute error in δ that grows with the steps, and can err downward.
    rounding = _ROUNDING_PER_STEP * (steps + 1_000)
    widest = max(mu, *(all_rows_mu(lots, neighbours) for lots in schedule))
    if delta < max(1e-9, 100 * rounding) or widest > 20 or not 0 < ceiling < 500:
        return math.inf

    import dp_accounting as dp

    from_gaussian = dp.pld.privacy_loss_distribution.from_gaussian_mechanism
    # One step's losses span about μ² + 20 μ; a grid much finer than that would exhaust memory.
    interval = max(ceiling * min(1e-3, 5e-3 / math.sqrt(steps)), widest * (widest + 20) / _MOST_POINTS, ceiling / 1e6)
    options = {"value_discretization_interval": interval, "pessimistic_estimate": True, "use_connect_dots": True}
    relations = dp.NeighboringRelation
    # Under REPLACE_ONE it doubles the sensitivity itself. `mu` already allows for the relation.
    relation = relations.REPLACE_ONE if neighbours is Neighbours.REPLACE else relations.ADD_OR_REMOVE_ONE
    parts = [
        from_gaussian(lots.noise, sampling_prob=lots.rate, neighboring_relation=relation, **options).self_compose(
            lots.steps
        )
        for lots in schedule
    ]
    total = from_gaussian(1 / mu, **options) if mu > 0 else parts.pop()
    for part in parts:
        total = total.compose(part)
    epsilon = float(total.get_epsilon_for_delta(delta - rounding))
    return epsilon if epsilon >= 0 else math.inf
