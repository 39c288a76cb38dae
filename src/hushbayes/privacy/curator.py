"""The curator: it alone holds the rows, and it answers only with noise that it has charged for."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

from hushbayes.base.arguments import positive
from hushbayes.base.arrays import Floats
from hushbayes.base.errors import BudgetError, HushbayesError
from hushbayes.data.table import Table
from hushbayes.privacy.accounting import compose, gdp
from hushbayes.privacy.budget import Budget, Neighbours
from hushbayes.privacy.charge import Account, Unrecorded
from hushbayes.privacy.costs import Barker, Cost, Gaussians, Lots, require_replace
from hushbayes.privacy.queries import Answer, BarkerStage, Form, Loop, Noisy, RowFunction, Stage, Sum
from hushbayes.privacy.receipt import Mechanism, Receipt
from hushbayes.privacy.record import Record
from hushbayes.privacy.rng import Entropy
from hushbayes.privacy.samplers import gaussian
from hushbayes.privacy.sums import barker, clipping
from hushbayes.privacy.sums.loops import BarkerLoop, SumLoop
from hushbayes.privacy.sums.partitions import Cutter, Pass
from hushbayes.privacy.sums.stores import Advance, Local, Store, unwatched
from hushbayes.privacy.sums.summation import Rows
from hushbayes.schema.tabulation import CELL_COUNTS, Mark

_MOST_OF_A_PILOT = 0.1  # that the counts of cells take


class Curator:
    """Answers a method's queries about one table, within one budget. See `contract.queries.Oracle`.

    Claim: all that it returns is, together, (ε, δ)-DP under the budget's neighbour relation.
    Argument: the plan is fixed before the first query, and the accountant bounds its cost by the budget. Each query
        is charged to the plan before a row is read, and refused if the plan cannot pay. Its noise is set from the
        sensitivity that the clipping enforces. No answer, shape or error depends on the rows in any other way.
        An unusable row counts for as little as an absent one, so the number of rows shows only through `public_rows`.
    Not covered: running time, and reports of progress, which only the custodian sees.
    """

    def __init__(
        self,
        table: Table | Store,
        budget: Budget,
        entropy: Entropy,
        *,
        account: Account | None = None,
    ) -> None:
        store = Local(lambda _: [table], Cutter.drawn(entropy), True) if isinstance(table, Table) else table
        if (store.blank.keys is None) != (budget.unit is None):
            raise HushbayesError("The table and the budget disagree on whether a person has one row.")
        self._store = store
        self._budget = budget
        self._entropy = entropy
        self._account = account or Unrecorded()
        self._record = Record()
        self._plan: tuple[Cost, ...] = ()
        self._unspent = Fraction(0)
        self._steps_left = 0
        self._sums_share = 1.0  # how much of the budget the plan's Gaussians stand for in the receipt

    @property
    def budget(self) -> Budget:
        return self._budget

    def public_rows(self) -> int:
        require_replace(self._budget.neighbours)
        self._require_one_row_each()
        self._record.size_is_public = True
        return self._store.rows

    @property
    def mu(self) -> float:
        return next((cost.mu for cost in self._plan if isinstance(cost, Gaussians)), 0.0)

    @property
    def sampled(self) -> Any:
        return self._planned(Lots | Barker)

    @property
    def unspent(self) -> float:
        return math.nextafter(float(self._unspent), 0) * (1 - 1e-12)

    def public_seed(self) -> int:
        return int(self._entropy.words(1)[0])

    def _require_one_row_each(self) -> None:
        if self._budget.unit is not None:
            raise HushbayesError("This query clips each row, so it cannot protect a person who has several.")

    def _held(self) -> Rows:
        """Lots and loops take the rows one by one, from this process's memory."""
        self._require_one_row_each()
        return self._store.held()

    def _fix(self, *plan: Cost) -> None:
        if self._plan:
            raise BudgetError("The plan is already fixed, and cannot change once it is.")
        if not compose.fits(plan, self._budget):
            raise BudgetError(f"This plan costs more than epsilon = {self._budget.epsilon:g}.")
        if not all(isinstance(cost, Gaussians) for cost in plan):
            self._held()
        self._account.charge(compose.charge(plan, self._budget))
        self._plan = plan
        self._unspent = Fraction(any(isinstance(cost, Gaussians) for cost in plan))
        self._steps_left = sum(cost.steps for cost in plan if not isinstance(cost, Gaussians))

    def _planned(self, kind: Any) -> Any:
        for cost in self._plan:
            if isinstance(cost, kind):
                return cost
        raise BudgetError("The plan has no budget for this kind of query.")

    def _charge_steps(self, steps: int) -> None:
        if steps > self._steps_left:
            raise BudgetError("The plan's steps are used up.")
        self._steps_left -= steps

    def _pilot(self, share: float) -> tuple[Gaussians, ...]:
        return (Gaussians(gdp.mu_of(self._budget.epsilon, self._budget.delta) * math.sqrt(share)),) if share else ()

    def plan_sums(self, *, looped: bool = False) -> None:
        if looped:
            self._held()
        self._fix(*self._pilot(1.0))

    def plan_lots(self, rate: float, steps: int, pilot_share: float = 0.0) -> None:
        pilot = self._pilot(pilot_share)
        self._fix(*pilot, compose.calibrate_lots(self._budget, rate, steps, pilot))
        self._sums_share = pilot_share

    def plan_barker(self, batch: int, pilot_share: float, least: int, most: int) -> None:
        pilot = self._pilot(pilot_share)
        tests = compose.calibrate_barker(self._budget, self.public_rows(), batch, pilot, most)
        if tests.steps < least:
            raise BudgetError(
                f"The budget pays for only {tests.steps:,} steps in all chains together. Ask for fewer steps "
                "or chains, raise epsilon, or use another method: barker needs a large table."
            )
        self._fix(*pilot, tests)
        self._sums_share = pilot_share

    def _charge_shares(self, shares: Sequence[float]) -> list[float]:
        """Take shares of the Gaussians' total, and return the μ that each buys."""
        mu = self._planned(Gaussians).mu
        cost = sum(Fraction(positive("A query's share", share)) for share in shares)
        if cost > self._unspent:
            raise BudgetError("This query costs more than is left of the budget.")
        self._unspent -= cost
        return [mu * math.sqrt(share) * (1 - 1e-14) for share in shares]

    def _noised(self, total: Floats, mechanism: Mechanism, log: list[Floats]) -> Noisy:
        noise_sd = mechanism.parameters["noise_sd"]
        grid = mechanism.parameters["grid"]
        log.append(np.asarray(gaussian.add_noise(total, self._entropy.normal(total.shape), noise_sd, grid)))
        return Noisy(log[-1].copy(), noise_sd)

    def _charge_sum(self, query: Sum, length: int, mu: float, **more: Any) -> tuple[Mechanism, list[Floats]]:
        sensitivity = clipping.sensitivity(query.form, query.bound, length, self._budget.neighbours)
        parameters = gaussian.parameters(query.form, query.bound, sensitivity, sensitivity / mu) | more
        mechanism = Mechanism("gaussian", query.purpose, query.share * self._sums_share, parameters)
        return mechanism, self._record.charge(mechanism)

    def count(self, share: float) -> Noisy:
        self._require_one_row_each()
        query = Sum("rows", "count of usable rows", 1.0, share, Form.NON_NEGATIVE)
        return self._noised(
            np.array([self._store.kept], float), *self._charge_sum(query, 1, *self._charge_shares([share]))
        )

    def count_cells(self, marks: Sequence[Mark], share: float) -> Callable[[], Noisy]:
        """Set aside a share of the whole budget, for the noisy number of people who have each mark.

        A person moves each count by at most 1. No answer changes the query, so it may be made at any later time, once.
        """
        own = min(share / self._sums_share, _MOST_OF_A_PILOT)
        mus = self._charge_shares([own])

        def answer() -> Noisy:
            sensitivity = math.sqrt(len(marks)) * (1 + 1e-15)
            parameters = gaussian.parameters("one vote a count", 1.0, sensitivity, sensitivity / mus.pop())
            mechanism = Mechanism("gaussian", CELL_COUNTS, own * self._sums_share, parameters)
            return self._noised(self._store.tally.people(marks), mechanism, self._record.charge(mechanism))

        return answer

    def sums(
        self,
        function: RowFunction,
        public: Any,
        wanted: Sequence[Sum],
        *,
        keyed: bool = False,
        rate: float = 1.0,
        averaged: bool = False,
        progress: Advance = unwatched,
    ) -> dict[str, Answer]:
        wanted = tuple(replace(one, form=Form(one.form), bound=clipping.valid_bound(one.bound)) for one in wanted)
        if len({query.name for query in wanted}) != len(wanted):
            raise HushbayesError("Each sum of one pass needs its own name.")
        salt = int(self._entropy.words(1)[0]) if keyed else None
        work = Pass(function, public, wanted, min(positive("rate", rate), 1.0), salt, bool(averaged))
        details: dict[str, Any] = {"rate": work.rate} if work.rate < 1 else {}
        lengths = map(math.prod, self._store.blank.shapes(work))
        mus = self._charge_shares([query.share for query in wanted])
        charged = [self._charge_sum(*terms, **details) for terms in zip(wanted, lengths, mus, strict=True)]

        answers = {}
        for query, total, entry in zip(wanted, self._store.integers(work, progress), charged, strict=True):
            layout = query.form, query.bound, self._budget.neighbours
            noisy = self._noised(clipping.flat_total(total.value(), *layout), *entry)
            answers[query.name] = clipping.unpacked(noisy, *layout)
        return answers

    def lot_sum(self, function: RowFunction, public: Any, name: str, purpose: str, bound: float) -> Noisy:
        """Who is in the lot, and how many, stays here: amplification by sampling depends on it."""
        lots = self._planned(Lots)
        bound = clipping.valid_bound(bound)
        parts = ((name, Form.VECTOR),)
        rows = self._held()
        length = math.prod(*rows.prepare(function, parts, public))
        self._charge_steps(1)
        self._unspent = Fraction(0)  # PLD composes the pilot as one Gaussian release, made before the lots
        sensitivity = clipping.sensitivity(Form.VECTOR, bound, length, self._budget.neighbours)
        # The accountant takes `noise` in units of one row's length, and itself allows for the relation.
        noise_sd = lots.noise * clipping.sensitivity(Form.VECTOR, bound, length, Neighbours.ADD_REMOVE)
        parameters = {**gaussian.parameters(Form.VECTOR, bound, sensitivity, noise_sd), "rate": lots.rate}
        mechanism = Mechanism("sampled gaussian", purpose, (1 - self._sums_share) / lots.steps, parameters)
        log = self._record.charge(mechanism, repeat=True)
        lot = rows.take(self._entropy.lot(len(rows.keep), lots.rate))
        (total,) = lot.integers(function, parts, public, [bound])
        flat = clipping.flat_total(total.value(), Form.VECTOR, bound, self._budget.neighbours)
        return self._noised(flat, mechanism, log)

    def sum_loop(self, stages: Sequence[Stage], shares: Sequence[float], loop: Loop) -> dict[str, Floats]:
        run = SumLoop(tuple(stages), loop, self._held(), self._entropy)
        noises = []
        logs = []
        mus = self._charge_shares([share for share, _ in zip(shares, run.counts, strict=True)])
        for stage, share, mu, count, length in zip(run.stages, shares, mus, run.counts, run.lengths, strict=True):
            sensitivity = clipping.sensitivity(Form.VECTOR, 1.0, length, self._budget.neighbours)
            parameters = gaussian.parameters(Form.VECTOR, 1.0, sensitivity, sensitivity * math.sqrt(count) / mu)
            mechanism = Mechanism("gaussian", stage.purpose, share * self._sums_share, parameters, count)
            logs.append(self._record.charge(mechanism))
            noises.append((parameters["noise_sd"], parameters["grid"]))
        return run.run(noises, logs)

    def barker_loop(self, stage: BarkerStage, loop: Loop) -> dict[str, Floats]:
        tests = self._planned(Barker)
        run = BarkerLoop(stage, loop, self._held(), self._entropy, tests.batch)
        self._charge_steps(run.count)
        share = (1 - self._sums_share) * run.count / tests.steps
        mechanism = Mechanism("barker", stage.purpose, share, barker.parameters(tests), run.count)
        return run.run(self._record.charge(mechanism))

    def transcript(self) -> tuple[Floats, ...]:
        """For each of the receipt's mechanisms, the flat vector that got the noise."""
        return self._record.transcript()

    def receipt(self, public: Mapping[str, Any]) -> Receipt:
        """It states the whole budget even if less was used, since what was used may depend on noisy answers."""
        budget = self._budget
        receipt = self._record.receipt(
            private=self._entropy.private,
            epsilon=budget.epsilon,
            delta=budget.delta,
            neighbours=budget.neighbours,
            accountant=compose.statement(self._plan, budget),
            public=public,
            unit=budget.unit,
        )
        self._account.file(receipt)
        return receipt
