"""Meeting a method's refusals before the charge, also one that it does not make itself, as in a study."""

import math
from contextlib import suppress

from hushbayes.base.errors import HushbayesError
from hushbayes.inference.method import Demanding, Method
from hushbayes.models.model import Model
from hushbayes.privacy.accounting import gdp
from hushbayes.privacy.budget import Budget
from hushbayes.privacy.charge import Account, Charge, Unrecorded
from hushbayes.privacy.curator import Curator
from hushbayes.privacy.receipt import Receipt


class _Planned(Exception):
    """The method got as far as its charge."""


class Gate:
    """It stops every charge, until it is given an `account` to pass them on to."""

    def __init__(self) -> None:
        self.account: Account | None = None

    def charge(self, cost: Charge) -> None:
        if self.account is None:
            raise _Planned
        self.account.charge(cost)

    def file(self, receipt: Receipt) -> None:
        (self.account or Unrecorded()).file(receipt)


def _rounded_up(value: float) -> float:
    """To two significant digits."""
    unit = 10.0 ** (math.floor(math.log10(value)) - 1)
    return math.ceil(value / unit) * unit


def check_sufficient(method: Method, model: Model, budget: Budget, rows: int | None) -> None:
    """Refuse a method for which the budget and the table are plainly too small."""
    if not rows or not isinstance(method, Demanding):
        return
    rows = int(float(f"{max(round(rows, -1), 10):.2g}"))  # so that the message cannot give the size away
    if lack := method.shortfall(model, budget, rows, gdp.mu_of(budget.epsilon, budget.delta)):
        epsilon = _rounded_up(gdp.epsilon_of(lack.mu, budget.delta))
        raise HushbayesError(
            f"On a table of this size at epsilon = {budget.epsilon:.3g}, {lack.cause}. About "
            f"{_rounded_up(lack.rows):,.0f} rows, or epsilon = {epsilon:g}, would suffice; or use {lack.remedy}."
        )


def try_plan(method: Method, curator: Curator) -> None:
    """Plan up to the charge. Behind a shut `Gate`, the curator fixes no plan and so answers nothing."""
    with suppress(_Planned):
        method.plan(curator)
