"""Lending the rows to a proved program, once its grade is charged."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, TypeVar

import numpy as np

from hushbayes.base.arrays import Floats
from hushbayes.base.errors import BudgetError
from hushbayes.data.records import Records
from hushbayes.hush.runtime.mechanisms import Mechanisms, lots_of
from hushbayes.privacy.accounting import compose, rdp
from hushbayes.privacy.budget import LARGEST_EPSILON, Neighbours, honoured_delta, valid_delta
from hushbayes.privacy.charge import Account, Charge, Unrecorded
from hushbayes.privacy.costs import Barker, Cost
from hushbayes.privacy.programs import Proof
from hushbayes.privacy.receipt import SMALLER_DELTA, Mechanism, Receipt
from hushbayes.privacy.record import Record
from hushbayes.privacy.rng import Entropy
from hushbayes.reals.numbers import Number, nearest

Result = TypeVar("Result")

ORDERS: tuple[float, ...] = tuple(rdp.ORDERS.tolist())
ASSUMPTIONS = (
    "The Hush checker's rules and trusted facts are sound, and the interpreter follows the language's meaning.",
    "A comparison that neither intervals nor exact algebra can settle stops the run; like other stops, that lies "
    "outside the guarantee.",
)


@lru_cache
def _curve(cost: Cost, neighbours: Neighbours) -> dict[float, float]:
    return dict(zip(ORDERS, rdp.curve(cost, neighbours).tolist(), strict=True))


def _divergence(cost: Cost, order: Number, neighbours: Neighbours) -> float:
    """A Rényi divergence grows with its order, so the next known order bounds it."""
    curve = _curve(cost, neighbours)
    rounded = nearest(order)
    return curve.get(rounded) or min((curve[known] for known in ORDERS if known >= rounded), default=math.inf)


def lot_rdp(order: Number, rate: Number, noise: Number, neighbours: Neighbours) -> float:
    return _divergence(lots_of(rate, noise), order, neighbours)


def barker_rdp(order: Number, batch: int, rows: int, neighbours: Neighbours) -> float:
    return _divergence(Barker(rows, batch), order, neighbours)


def _converted(proof: Proof, delta: float) -> float:
    """The ε of a `zcdp` or an `rdp` grade."""
    if proof.kind == "zcdp":
        return rdp.zcdp_epsilon(proof.cost[0], delta)
    return rdp.epsilon_of(np.array(proof.cost), delta)


def guarantee(proof: Proof, delta: float) -> tuple[float, float]:
    """The (ε, δ) that a proved grade gives. `delta` serves only to convert `zcdp` and `rdp`."""
    delta = valid_delta(delta)
    if proof.kind == "dp":
        epsilon, delta = (*proof.cost, 0.0)[:2]
    else:
        epsilon = _converted(proof, delta)
    if not (0 <= epsilon <= LARGEST_EPSILON and 0 <= delta < 1):
        raise BudgetError(
            f"With these arguments {proof.grade} gives epsilon = {epsilon:g} and delta = {delta:g}, which promises "
            "nothing. Choose arguments that cost less."
        )
    return epsilon, honoured_delta(delta) if delta else 0.0


def cost_of(proof: Proof, delta: float) -> Charge:
    """Only a `zcdp` grade and a pure one have a ρ: an `rdp` grade is evaluated at some orders, not bounded at all."""
    epsilon, delta = guarantee(proof, delta)
    if not delta:
        return compose.pure_charge(epsilon, proof.neighbours)
    return Charge(epsilon, delta, proof.neighbours, rho=proof.cost[0] if proof.kind == "zcdp" else None)


class Loan:
    """One run of one proved program.

    Claim: the run's result and its receipt are, together, (ε, δ)-DP under the proof's neighbour relation.
    Argument: the grade follows from public values, and is charged before the rows are handed over. The proof covers
        the result, given these mechanisms. The receipt is written from the proof alone, and the transcript from the
        result alone: which mechanisms ran, how often and what they drew is recorded nowhere.
    Not covered: `ASSUMPTIONS`, running time and memory.
    """

    def __init__(self, proof: Proof, delta: float, entropy: Entropy, account: Account | None = None) -> None:
        self._proof = proof
        self._entropy = entropy
        self._record = Record()
        self._cost = cost_of(proof, delta)
        self._account = account or Unrecorded()
        self._answers: list[Floats] | None = None

    def lend(self, records: Records, program: Callable[[list[Any], Mechanisms], Result]) -> Result:
        if self._answers is not None:
            raise BudgetError("A proved grade pays for one run.")
        self._account.charge(self._cost)
        proof = self._proof
        self._record.size_is_public = proof.neighbours is Neighbours.REPLACE  # a program may take the list's length
        parameters = {"sha256": proof.sha256, "grade": proof.grade, "names": list(proof.mechanisms)}
        self._answers = self._record.charge(Mechanism("hush program", "the program's result", 1.0, parameters))
        return program(
            records.rows(self._entropy.below, keep_all=self._record.size_is_public), Mechanisms(self._entropy)
        )

    def close(self, released: Sequence[float], public: Mapping[str, Any]) -> tuple[Receipt, tuple[Floats, ...]]:
        """The receipt and the transcript. `released` lists the numbers in the result."""
        if self._answers is None:
            raise BudgetError("Nothing has been charged, so there is no receipt.")
        self._answers[:] = [np.array(released, np.float64)]
        proof = self._proof
        accountant: dict[str, Any] = {"name": "Hush proof", "grade": proof.grade}
        if proof.kind != "dp":
            accountant["conversion"] = "Rényi"
            accountant[SMALLER_DELTA] = compose.at_smaller_delta(partial(_converted, proof), self._cost.delta)
        if proof.kind == "zcdp":
            accountant["rho"] = proof.cost[0]
        receipt = self._record.receipt(
            private=self._entropy.private,
            epsilon=self._cost.epsilon,
            delta=self._cost.delta,
            neighbours=proof.neighbours,
            accountant=accountant,
            public={"program": proof.sha256, "arguments": dict(proof.arguments), **public},
            assumptions=ASSUMPTIONS,
        )
        self._account.file(receipt)
        return receipt, self._record.transcript()
