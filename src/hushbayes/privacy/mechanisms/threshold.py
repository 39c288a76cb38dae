"""Noisy counts of votes, for columns that have no schema yet. A person has at most one vote in each column."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtri

from hushbayes.base.arrays import Floats
from hushbayes.data.votes import Votes
from hushbayes.privacy import sensitivity
from hushbayes.privacy.costs import Gaussians, Share, Threshold
from hushbayes.privacy.grant import Grant
from hushbayes.privacy.samplers import gaussian
from hushbayes.schema.hints import Name
from hushbayes.schema.tabulation import VoteBins

FEWEST_VOTES = 10  # a cell with fewer is never named, so that delta is never the chance of publishing one person's

ASSUMPTIONS = (
    f"Levels that were found privately passed a threshold. A level of under {FEWEST_VOTES} people never does, and one "
    "of just that many does with a chance that is part of delta. The transcript holds only the counts that passed.",
)


@dataclass(frozen=True)
class NoisyVotes:
    """A column's noisy votes: for each bin, and for all other text together."""

    numbers: Floats
    dates: Floats
    text: float
    noise_sd: float


@dataclass(frozen=True)
class Names:
    """A column's cells whose noisy votes passed the threshold."""

    votes: Mapping[Name, float]
    noise_sd: float
    threshold: float


def threshold(noise_sd: float, columns: int, delta: float) -> float:
    """What `FEWEST_VOTES` pass, in any of `columns`, with chance at most `delta`. It allows for the grid."""
    return FEWEST_VOTES + gaussian.grid_of(noise_sd) - noise_sd * float(ndtri(delta / columns * (1 - 1e-6)))


def _parameters(grant: Grant, columns: Collection[str], share: float) -> dict[str, Any]:
    """Spend the share, and return the parameters from which the noise is then drawn."""
    moved = sensitivity.of_histograms(len(columns), grant.neighbours)
    parameters = gaussian.parameters("one vote a column", 1.0, moved, grant.deviation(share, moved))
    return parameters | {"columns": list(columns)}


@dataclass(frozen=True)
class VoteHistogram:
    """Release each column's votes in its `bins`.

    Claim: it is a Gaussian release that takes `share` of the plan's μ², for all the columns together.
    Argument: the bins are public, so each column gives one histogram.
    """

    bins: Mapping[str, VoteBins]
    purpose: str
    share: float

    @property
    def cost(self) -> list[Share]:
        return [Share(Gaussians, self.share)]

    def run(self, votes: Mapping[str, Votes], grant: Grant) -> dict[str, NoisyVotes]:
        parameters = _parameters(grant, self.bins, self.share)
        log = grant.enter("gaussian", self.purpose, self.share, parameters, assumptions=ASSUMPTIONS)
        histograms = {}
        for column, edges in self.bins.items():
            noisy = grant.add_gaussian(votes[column].binned(edges), parameters)
            log.append(noisy.copy())
            numbers, dates = np.split(noisy[:-1], [len(edges.numbers) + 1])
            histograms[column] = NoisyVotes(numbers, dates, float(noisy[-1]), parameters["noise_sd"])
        return histograms


@dataclass(frozen=True)
class ThresholdedHistogram:
    """Release the cells of each column whose noisy votes pass a threshold.

    Claim: write d for the δ of the plan's `Threshold`. For any two neighbours, the answers on each are a mixture, and
        with weight 1 − d they are those of a Gaussian release that takes `share` of the plan's μ². So a plan that is
        (ε, δ)-DP with that release is (ε, δ + d)-DP with this in its place, and its zCDP is d-approximate.
    Argument: every cell with under `FEWEST_VOTES` is discarded. Fix the neighbours, and consider the mechanism that
        noises only the cells which both tables keep: it is a Gaussian release, with the threshold as post-processing.
        Each table keeps at most one further cell in each column, with just `FEWEST_VOTES` and noise of its own. Unless
        one of those passes the threshold, which has chance at most d whatever was answered before, this answers as
        that mechanism does. Write P and P′ for the runs with that mechanism, and w for 1 − d. An event's chance on one
        table is at most w P + d, so at most w (exp(ε) P′ + δ) + d, and its chance on the other is at least w P′.
        What fails the threshold leaves no trace, not even in a length, and the order is that of the spellings.
    Not covered: what `gaussian.add_noise` leaves out.
    """

    columns: Sequence[str]
    purpose: str
    share: float

    @property
    def cost(self) -> list[Share]:
        return [Share(Gaussians, self.share), Share(Threshold)]

    def run(self, votes: Mapping[str, Votes], grant: Grant) -> dict[str, Names]:
        delta = grant.spend(Threshold).delta
        parameters = _parameters(grant, self.columns, self.share)
        least = threshold(parameters["noise_sd"], len(self.columns), delta)
        parameters |= {"threshold": least, "delta": delta}
        log = grant.enter("thresholded gaussian", self.purpose, self.share, parameters, assumptions=ASSUMPTIONS)
        named = {}
        for column in self.columns:
            names, counts = votes[column].named()
            kept = np.flatnonzero(counts >= FEWEST_VOTES)
            noisy = grant.add_gaussian(counts[kept], parameters)
            passed = noisy > least
            log.append(noisy[passed])
            passing = {names[i]: float(count) for i, count in zip(kept[passed], noisy[passed], strict=True)}
            named[column] = Names(passing, parameters["noise_sd"], least)
        return named
