"""Markov chains as mechanisms. Each returns what its loop kept, by chain and step; `sums.loops` runs them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from hushbayes.base.arrays import Floats
from hushbayes.base.errors import BudgetError
from hushbayes.privacy import sensitivity
from hushbayes.privacy.costs import Barker, Gaussians, Share
from hushbayes.privacy.grant import Grant
from hushbayes.privacy.queries import BarkerStage, Form, Loop, Stage
from hushbayes.privacy.samplers import gaussian
from hushbayes.privacy.sums import barker
from hushbayes.privacy.sums.loops import BarkerChains, SumChains
from hushbayes.privacy.sums.stores import Store


@dataclass(frozen=True)
class SumLoop:
    """Run a loop of noisy sums over all rows, in which each row's vector is clipped to length 1.

    A stage's `tell` gets a pair: the noisy sum, and the noise's deviation.

    Claim: each stage's uses are Gaussian releases that take, together, its share of the plan's μ².
    Argument: n releases at one deviation compose as one with √n times their sensitivity.
    """

    stages: Sequence[Stage]
    shares: Sequence[float]
    loop: Loop

    @property
    def cost(self) -> list[Share]:
        return [Share(Gaussians, share) for share in self.shares]

    def run(self, store: Store, grant: Grant) -> dict[str, Floats]:
        chains = SumChains(tuple(self.stages), self.loop, store.held(), grant.rng)
        noises = []
        logs = []
        for stage, share, count, length in zip(chains.stages, self.shares, chains.counts, chains.lengths, strict=True):
            moved = sensitivity.of_clipped_sum(Form.VECTOR, 1.0, length, grant.neighbours)
            parameters = gaussian.parameters(Form.VECTOR, 1.0, moved, grant.deviation(share, moved * math.sqrt(count)))
            logs.append(grant.enter_gaussian(stage.purpose, share, parameters, count))
            noises.append((parameters["noise_sd"], parameters["grid"]))
        return chains.run(noises, logs)


@dataclass(frozen=True)
class BarkerLoop:
    """Run a loop of subsampled Barker tests.

    Claim: each step of each chain costs one step of the plan's `Barker`.
    Argument: the table has the planned number of rows, each batch is new and secret, and `sums.barker` does the rest.
    """

    stage: BarkerStage
    loop: Loop

    @property
    def _steps(self) -> int:
        return len(self.loop.starts) * self.loop.steps

    @property
    def cost(self) -> list[Share]:
        return [Share(Barker, self._steps)]

    def run(self, store: Store, grant: Grant) -> dict[str, Floats]:
        tests = grant.spend(Barker, self._steps)
        rows = store.held()
        if not tests.rows == len(rows.keep) == grant.public_rows():
            raise BudgetError("The Barker tests were planned for a table of another size.")
        chains = BarkerChains(self.stage, self.loop, rows, grant.rng, tests.batch)
        share = grant.sampled_share * chains.count / tests.steps
        return chains.run(
            grant.enter("barker", self.stage.purpose, share, barker.parameters(tests), count=chains.count)
        )
