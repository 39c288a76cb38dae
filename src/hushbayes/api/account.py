"""The accountant by itself. It reads no table and spends nothing."""

from dataclasses import asdict
from typing import Any

from hushbayes.base.errors import HushbayesError
from hushbayes.inference.common.calibration import calibrate_barker, calibrate_lots
from hushbayes.privacy.accounting import compose
from hushbayes.privacy.budget import HypotheticalBudget, Neighbours, valid_delta
from hushbayes.privacy.costs import Barker, Lots

_MOST_STEPS = 10**9


def _account(cost: Lots | Barker, delta: float, neighbours: Neighbours) -> dict[str, Any]:
    if cost.steps > _MOST_STEPS:
        raise HushbayesError(f"steps may be at most {_MOST_STEPS:,}.")
    spent = compose.spent((cost,), valid_delta(delta), neighbours)
    return {**asdict(spent), "delta": delta, "neighbours": str(neighbours), **asdict(cost)}


def account_gaussian(
    *,
    noise: float | None = None,
    epsilon: float | None = None,
    rate: float = 1.0,
    steps: int = 1,
    delta: float = 1e-6,
    neighbours: str = "replace",
) -> dict[str, Any]:
    """The ε of `steps` clipped sums with Gaussian noise of `noise` clip bounds; or, given ε, the least such noise."""
    relation = Neighbours.named(neighbours)
    if noise is not None and epsilon is None:
        return _account(Lots(noise, rate, steps), delta, relation)
    if epsilon is not None and noise is None:
        return _account(calibrate_lots(HypotheticalBudget(epsilon, delta, relation), rate, steps), delta, relation)
    raise HushbayesError("Give either --noise, to find its epsilon, or --epsilon, to find the noise that it needs.")


def account_barker(
    *,
    rows: int,
    batch: int,
    steps: int | None = None,
    epsilon: float | None = None,
    delta: float = 1e-6,
    neighbours: str = "replace",
) -> dict[str, Any]:
    """The ε of `steps` subsampled Barker tests; or, given ε, the most steps that it pays for."""
    relation = Neighbours.named(neighbours)
    if steps is not None and epsilon is None:
        return _account(Barker(rows, batch, steps), delta, relation)
    if epsilon is not None and steps is None:
        tests = calibrate_barker(HypotheticalBudget(epsilon, delta, relation), rows, batch, (), _MOST_STEPS)
        return _account(tests, delta, relation)
    raise HushbayesError("Give either --steps, to find their epsilon, or --epsilon, to find the steps that it buys.")
