"""Noisy counts of votes, for columns that have no schema yet."""

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np
from scipy.special import ndtri

from hushbayes.base.arguments import positive
from hushbayes.base.arrays import Floats
from hushbayes.base.errors import BudgetError
from hushbayes.data.votes import Votes
from hushbayes.privacy.budget import Neighbours
from hushbayes.privacy.mechanisms.threshold import FEWEST_VOTES, Names, NoisyVotes
from hushbayes.privacy.receipt import Mechanism
from hushbayes.privacy.record import Record
from hushbayes.privacy.rng import Entropy
from hushbayes.privacy.samplers import gaussian
from hushbayes.schema.tabulation import VoteBins


def sensitivity(columns: int, neighbours: Neighbours) -> float:
    """In each column, a person adds one to one count. Their replacement also takes one from another."""
    return math.sqrt(columns * (2 if neighbours is Neighbours.REPLACE else 1))


def threshold(noise_sd: float, columns: int, delta: float) -> float:
    """What `FEWEST_VOTES` pass, in any of `columns`, with chance at most `delta`. It allows for the grid."""
    return FEWEST_VOTES + gaussian.grid_of(noise_sd) - noise_sd * float(ndtri(delta / columns * (1 - 1e-6)))


class Pollster:
    """Answers the search for a schema. See `contract.polls.Poll`. Its cost must be charged before it is made.

    Claim: for any two neighbours, its answers on each are a mixture. With weight 1 − `delta` they are those of
        Gaussian releases whose μ² add up to at most `mu`². So if a plan that starts with a Gaussian release at `mu` is
        (ε, δ)-DP, with this in its place it is (ε, δ + `delta`)-DP. Alone, it is `delta`-approximate (`mu`²/2)-zCDP.
    Argument: each person has at most one vote in each column. `count` has public bins, so it is a Gaussian release.
        `name` discards every cell with under `FEWEST_VOTES`. Fix the neighbours, and consider the mechanism that noises
        only the cells which both tables keep: it is a Gaussian release, with the threshold as post-processing. Each
        table keeps at most one further cell in each column, with just `FEWEST_VOTES` and noise of its own. Unless one
        of those passes the threshold, which has chance at most `delta` whatever was answered before, `name` answers as
        that mechanism does. Write P and P′ for the runs with that mechanism, and w for 1 − `delta`. An event's chance
        on one table is at most w P + `delta`, so at most w (exp(ε) P′ + δ) + `delta`, and its chance on the other is
        at least w P′.
        What fails the threshold leaves no trace, not even in a length, and the order is that of the spellings.
    Not covered: running time, and what `gaussian.add_noise` leaves out.
    """

    def __init__(
        self, votes: Mapping[str, Votes], mu: float, delta: float, neighbours: Neighbours, entropy: Entropy
    ) -> None:
        self._votes = votes
        self._mu = mu
        self._delta = delta
        self._neighbours = neighbours
        self._entropy = entropy
        self._unspent = Fraction(1)
        self.record = Record()

    @property
    def unspent(self) -> float:
        return math.nextafter(float(self._unspent), 0) * (1 - 1e-12)

    def noise_sd(self, columns: int, share: float) -> float:
        return gaussian.deviation(sensitivity(columns, self._neighbours), self._mu, share)

    def _charge(self, columns: Sequence[str], share: float) -> dict[str, Any]:
        """Take the share, and return the parameters from which the noise is then drawn."""
        if Fraction(positive("A query's share", share)) > self._unspent:
            raise BudgetError("This query costs more than is left of the budget.")
        self._unspent -= Fraction(share)
        spread = sensitivity(len(columns), self._neighbours), self.noise_sd(len(columns), share)
        return {**gaussian.parameters("one vote a column", 1.0, *spread), "columns": list(columns)}

    def _noised(self, counts: Any, parameters: Mapping[str, Any]) -> Floats:
        noise = self._entropy.normal(len(counts))
        return np.asarray(gaussian.add_noise(counts, noise, parameters["noise_sd"], parameters["grid"]))

    def count(self, bins: Mapping[str, VoteBins], purpose: str, share: float) -> dict[str, NoisyVotes]:
        parameters = self._charge(list(bins), share)
        log = self.record.charge(Mechanism("gaussian", purpose, share, parameters))
        tallies = {}
        for column, edges in bins.items():
            noisy = self._noised(self._votes[column].binned(edges), parameters)
            log.append(noisy.copy())
            numbers, dates = np.split(noisy[:-1], [len(edges.numbers) + 1])
            tallies[column] = NoisyVotes(numbers, dates, float(noisy[-1]), parameters["noise_sd"])
        return tallies

    def name(self, columns: Sequence[str], purpose: str, share: float) -> dict[str, Names]:
        if not self._delta:
            raise BudgetError("The threshold's delta is used up.")
        parameters = self._charge(columns, share)
        least = threshold(parameters["noise_sd"], len(columns), self._delta)
        parameters |= {"threshold": least, "delta": self._delta}
        self._delta = 0.0
        log = self.record.charge(Mechanism("thresholded gaussian", purpose, share, parameters))
        found = {}
        for column in columns:
            names, counts = self._votes[column].named()
            kept = np.flatnonzero(counts >= FEWEST_VOTES)
            noisy = self._noised(counts[kept], parameters)
            passed = noisy > least
            log.append(noisy[passed])
            votes = {names[i]: float(count) for i, count in zip(kept[passed], noisy[passed], strict=True)}
            found[column] = Names(votes, parameters["noise_sd"], least)
        return found
