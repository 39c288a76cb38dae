"""Chains whose acceptance test's own randomness gives the privacy (Heikkilä, Jälkö, Dikmen and Honkela 2019)."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import jax.numpy as jnp
import jax.random as jr
import numpy as np

from hushbayes.base.arguments import positive, whole
from hushbayes.base.arrays import Row
from hushbayes.base.caution import Caution
from hushbayes.base.errors import BudgetError, HushbayesError, quoted
from hushbayes.base.keywords import checks_keywords
from hushbayes.base.progress import Progress
from hushbayes.inference.common.calibration import calibrate_barker
from hushbayes.inference.common.method import Inference, Shortfall, refuse_units
from hushbayes.inference.mcmc import chains
from hushbayes.inference.mcmc.chains import ChainSettings, State, Walk
from hushbayes.inference.pilot.run import Pilot, run_pilot
from hushbayes.models.model import Model
from hushbayes.privacy import barker_correction
from hushbayes.privacy.budget import Budget
from hushbayes.privacy.costs import MAX_BATCH, require_replace
from hushbayes.privacy.mechanisms.loops import BarkerLoop, SumLoop
from hushbayes.privacy.plans import GaussianPlan, Plan, SampledPlan, gaussians
from hushbayes.privacy.session import Oracle

_CHAINS = 4  # by default, on minibatches
_MOST_STEPS = 100_000  # in all, unless the user asks for more
_LONGEST_STEP = 2.4  # in posterior standard deviations
_ACCEPTANCE = 0.45  # of short steps
_SQUARED_JUMPS_WANTED = 100  # the sum of squared step lengths, for each parameter, at which the default tempering aims
_BATCH_PER_ORDER = 15  # rows in a batch, over log(1/δ) / ε, which is about the Rényi order that is needed
_BATCH_GROWTH = 1e-8  # rows in a batch, over (rows · ε)², where the budget has room
_USUAL_BATCHES = 50, 1_000  # the range of that size
_FEWEST_TEMPERED = 10  # rows that the tempered likelihood counts, for each parameter
_CLIP_MARGIN = 0.9999  # keeps the noise's variance below what the test has room for


@dataclass(frozen=True)
class BatchStage:
    """One Barker test on a minibatch.

    The proposal is normal if `normal`, and otherwise of nearly fixed length, which clips fewer rows.
    """

    model: Model
    normal: bool = False
    purpose: str = "acceptance test of each proposal"
    repeats: int = 1

    def ask(self, walk: Walk, key: Any, state: State) -> State:
        step = jr.normal(key, (self.model.size,)) if self.normal else chains.direction(key, self.model.size)
        return {**state, "proposal": state["position"] + walk.shape @ step}

    def row(self, walk: Walk, state: State, row: Row) -> Any:
        return walk.power / walk.bound * chains.log_ratio(self.model, state, row)

    def offset(self, walk: Walk, state: State) -> Any:
        return chains.prior_ratio(walk.model, state)

    def tell(self, walk: Walk, key: Any, state: State, answer: Any) -> State:
        return chains.moved(state, answer)


@dataclass(frozen=True)
class FullStage(BatchStage):
    """One Barker test on all rows, where the normal part of its noise is simply the Gaussian mechanism."""

    def tell(self, walk: Walk, key: Any, state: State, answer: Any) -> State:
        total, noise_sd = answer
        keys = jr.split(key)
        places = np.array(barker_correction.PLACES)
        weights = np.array(barker_correction.WEIGHTS)
        place = jr.choice(keys[0], np.append(places, -places), p=np.append(weights, weights) / 2)
        missing = jnp.maximum(barker_correction.NORMAL_VARIANCE - (walk.bound * noise_sd) ** 2, 0)
        rest = place + jnp.sqrt(missing + barker_correction.COMPONENT_SD**2) * jr.normal(keys[1])
        return chains.moved(state, walk.bound * total[0] + self.offset(walk, state) + rest > 0)


def _full_data_squared_jumps(mu: float, bound: Any) -> Any:
    """The sum of the steps' squared lengths. A step's μ is 2 · clip / √2, since the noise's variance is fixed at 2."""
    return mu**2 / (2 * bound**2)


@checks_keywords
@dataclass(frozen=True)
class Barker(ChainSettings):
    """The Barker test on a small batch of rows. A step is cheap on any table, but the posterior is tempered.

    Args:
        batch: Rows in each test. By default it follows from the table's size and the budget.
        tempered_rows: The likelihood is tempered to count as this many rows. By default, as many as leave the chains
            room to mix; with `full_data`, all of them.
        full_data: Test on all rows. Steps are slower, and no tempering is needed.
        proposal_sd: A normal proposal with this deviation in each unconstrained parameter, in place of the pilot's.
            With it, `pilot` may be 0: the chains then start at the centre of the prior.
    """

    name: ClassVar[str] = "barker"
    composes_exactly: ClassVar[bool] = False

    batch: int | None = None
    tempered_rows: float | None = None
    full_data: bool = False
    proposal_sd: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.full_data, bool):
            raise HushbayesError(f"full_data is true or false, but it is {quoted(self.full_data)}.")
        if self.batch is not None and (whole("batch", self.batch, least=11) > MAX_BATCH or self.full_data):
            raise HushbayesError(f"batch may be at most {MAX_BATCH:,}, and does not go with full_data.")
        for name in ("tempered_rows", "proposal_sd"):
            if getattr(self, name) is not None:
                positive(name, getattr(self, name))

    def check(self, model: Model, budget: Budget) -> None:
        require_replace(budget.neighbours)
        refuse_units(budget, self.name)
        if self.pilot or self.proposal_sd is None:
            super().check(model, budget)

    def shortfall(self, model: Model, budget: Budget, rows: int, mu: float) -> Shortfall | None:
        """Say what an untempered chain on all rows lacks.

        A tempered chain has the room to mix that its tempering gives it.
        """
        if not self.full_data or self.tempered_rows is not None:
            return None

        def draws_at(bound: float) -> float:
            squared_jumps = (1 - self.pilot) * _full_data_squared_jumps(mu, bound / math.sqrt(rows))
            return float(chains.effective_draws(squared_jumps, model.size, _ACCEPTANCE))

        return chains.mixing_shortfall(self.name, model, rows, mu, draws_at)

    def _batch(self, rows: int, budget: Budget) -> int:
        """Choose the size of a minibatch.

        Small batches buy more steps, but the theorem's orders end at batch / 5, and a small ε needs high ones.
        """
        needed = _BATCH_PER_ORDER * math.log(1 / budget.delta) / budget.epsilon
        affordable = float(np.clip(_BATCH_GROWTH * (rows * budget.epsilon) ** 2, *_USUAL_BATCHES))
        return self.batch or int(min(max(needed, affordable), rows, MAX_BATCH))

    def _walk(self, model: Model, pilot: Pilot | None, longest: float) -> tuple[State, Any, float]:
        """The first state, the proposal's shape, and about how many posterior deviations it moves."""
        state = chains.first_state(pilot.start if pilot else model.prior_centre())
        if self.proposal_sd is not None:
            shape = self.proposal_sd * np.eye(model.size)
            return state, shape, float(np.linalg.norm(np.linalg.solve(pilot.shape, shape))) if pilot else 1.0
        assert pilot is not None
        length = min(longest, _LONGEST_STEP)
        return state, length * pilot.shape, length

    def plan(self, budget: Budget, public_rows: Callable[[], int]) -> Plan:
        if self.full_data:
            return GaussianPlan(budget, in_memory=True)
        rows = public_rows()
        count = self.chains or _CHAINS
        most = count * self.steps if self.steps else _MOST_STEPS
        tests = calibrate_barker(budget, rows, self._batch(rows, budget), gaussians(budget, self.pilot), most)
        if tests.steps < count * (self.steps or chains.FEWEST_STEPS):
            raise BudgetError(
                f"The budget pays for only {tests.steps:,} steps in all chains together. Ask for fewer steps "
                "or chains, raise epsilon, or use another method: barker needs a large table."
            )
        return SampledPlan(budget, tests, self.pilot)

    def run(self, model: Model, oracle: Oracle, progress: Progress) -> Inference:
        rows = oracle.public_rows()
        mu = oracle.plan.mu
        normal = self.proposal_sd is not None
        if self.full_data:
            portion = self.pilot
            tempered = self.tempered_rows or rows
        else:
            count = self.chains or _CHAINS
            tests = oracle.plan.sampled
            steps = tests.steps // count
            portion = 1.0
            affordable = tests.steps * tests.batch / (chains.USUAL_BOUND**2 * _SQUARED_JUMPS_WANTED * model.size)
            tempered = self.tempered_rows or max(round(affordable), _FEWEST_TEMPERED * model.size)
        power = min(tempered / rows, 1.0)
        rng = np.random.default_rng(oracle.public_seed())
        pilot = run_pilot(model, oracle, portion, power, rng, progress) if self.pilot else None

        share = oracle.unspent

        def squared_jumps_at(bound: Any) -> Any:
            if self.full_data:
                return share * _full_data_squared_jumps(mu, bound)
            return tests.steps * tests.batch * (rows * bound) ** -2

        ratio_bound = math.inf
        if pilot:
            ratio_bound = pilot.ratio_bound(
                lambda at: chains.effective_draws(squared_jumps_at(at), model.size, _ACCEPTANCE)
            )
        if self.full_data:
            squared_jumps = squared_jumps_at(ratio_bound)
            count, steps = self.schedule(2 * squared_jumps / model.size, squared_jumps, *chains.STEPS)
            clip = bound = _CLIP_MARGIN * mu * math.sqrt(share / (2 * count * steps))
            mechanism: Any = partial(SumLoop, [FullStage(model, normal)], [share])
        else:
            clip = math.sqrt(tests.batch) / rows
            bound = 1.0
            mechanism = partial(BarkerLoop, BatchStage(model, normal))
        state, shape, length = self._walk(model, pilot, clip / ratio_bound)
        walk = Walk(pilot.model if pilot else model, shape, bound, power)
        sampled = chains.run_chains(oracle, mechanism, walk, state, (count, steps), progress)
        warning = Caution(
            "This posterior is TEMPERED",
            f": it counts the {rows:,} rows as {tempered:,.0f}, so its intervals are up to "
            f"{power**-0.5:.3g} times as wide as the real posterior's. The other methods are not tempered.",
        )
        warnings = [warning] * (power < 1)
        return chains.inference(self, sampled, pilot, clip / length, rng, *warnings, **{"tempering power": power})
