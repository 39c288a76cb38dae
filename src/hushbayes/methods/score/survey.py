"""Where the columns lie within their bounds, from noisy histograms. Bounds are often far wider than the data."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np

from hushbayes.contract.queries import Floats, Form, Noisy, Row, Sum
from hushbayes.methods.score.purse import Purse, rate_for
from hushbayes.methods.score.tuning import TUNING

_KNOTS = 12
_MOST_ROUNDS = 8
_LEAST_SHARE, _WHOLE_SHARE = 0.001, 0.1  # for a round, and for all of them
_FEWEST_SAMPLED = 20_000
# In deviations of the noise: a count that is surely real, and one that is likely so.
_CLEAR, _LIKELY = 4.0, 3.0
_CROWDED = 0.85  # the share of the people at two neighbouring knots that calls for a closer look
_SMALLEST_MAGNITUDE = 1e-9  # of a window, that a look at magnitudes reaches
_FEWEST_INVENTED = 4  # rows of each level


@dataclass(frozen=True)
class Marginal:
    """A number's rough distribution: weights on knots."""

    knots: Floats
    weights: Floats
    blur: Floats  # how far each knot's weight spreads to either side
    resolved: bool  # whether the histograms showed its spread

    @property
    def mean(self) -> float:
        return float(self.weights @ self.knots)

    @property
    def sd(self) -> float:
        return math.sqrt(self.weights @ ((self.knots - self.mean) ** 2 + self.blur**2 / 3))

    def invent(self, count: int, bounds: Floats, rng: np.random.Generator) -> Floats:
        places = invent_levels(self.weights, count, rng, fewest=0)
        return np.asarray(np.clip(self.knots[places] + rng.uniform(-1, 1, count) * self.blur[places], *bounds))


def invent_levels(shares: Floats, count: int, rng: np.random.Generator, fewest: int = _FEWEST_INVENTED) -> Any:
    """Positions of levels in these shares, shuffled. Every level gets at least about `fewest` of them."""
    shares = np.maximum(shares / shares.sum(), fewest / count)
    return rng.permutation(np.searchsorted(shares.cumsum() / shares.sum(), (np.arange(count) + 0.5) / count))


@dataclass(frozen=True)
class _Votes:
    """Each number splits one vote between the two knots around it, and each indicator votes for itself."""

    values: Callable[[Row], tuple[Any, Any]]

    def __call__(self, public: Any, row: Row) -> dict[str, Any]:
        knots, asked, is_first = public
        numbers, indicators = self.values(row)
        passed = jnp.clip((numbers[:, None] - knots[:, :-1]) / jnp.maximum(jnp.diff(knots), 1e-300), 0, 1)
        votes = -jnp.diff(passed, prepend=1.0, append=0.0) * asked[:, None]
        return {"votes": jnp.concatenate([votes.ravel(), indicators * is_first])}


def _magnitudes(low: float, high: float) -> Floats:
    """Knots that shrink toward 0 by equal ratios, for a window that holds 0 or lies near it."""
    if low >= 0:
        return np.append(low, low + (high - low) * np.geomspace(_SMALLEST_MAGNITUDE, 1, _KNOTS - 1))
    if high <= 0:
        return -_magnitudes(-high, -low)[::-1]
    steps = np.geomspace(_SMALLEST_MAGNITUDE ** (2 / 3), 1, _KNOTS // 2)
    return np.concatenate([low * steps[::-1], high * steps])


class _Column:
    """One number's histograms, each over a narrower window than the last."""

    def __init__(self, bounds: Floats) -> None:
        self.bounds = bounds
        self.knots = np.linspace(*bounds, _KNOTS)
        self.open = True
        self._looks = 0

    def _sight(self, counts: Noisy, people: float) -> Marginal:
        # A small count beside a likely one is likely real; far from any, it is likely noise.
        likely = np.convolve(counts.value, [0.35, 0.87, 0.35], "same") > _LIKELY * counts.noise_sd
        near = np.convolve(likely, [1, 1, 1], "same") > 0
        kept = np.where(near, np.maximum(counts.value - counts.noise_sd / 2, 0), 0)
        # What the noise hides is taken to lie near the middle.
        kept += max(people / 2 - kept.sum(), 0) * np.hanning(_KNOTS) / np.hanning(_KNOTS).sum()
        gaps = np.diff(self.knots)
        blur = np.minimum(np.append(gaps, np.inf), np.append(np.inf, gaps)) / 2
        return Marginal(self.knots, kept / kept.sum(), blur, people > 2 * _LIKELY * counts.noise_sd)

    def _with_outliers(self, seen: Marginal) -> Marginal:
        """Add what earlier histograms saw beyond this one's window. Here it piles up at the ends."""
        before, weights = self.marginal, seen.weights.copy()
        outliers = np.zeros(len(before.knots))
        for end, beyond in ((0, before.knots < self.knots[0]), (-1, before.knots > self.knots[-1])):
            if (total := before.weights @ beyond) > 0:
                moved = min(weights[end], total)
                outliers += before.weights * beyond * moved / total
                weights[end] -= moved
        knots, blur = np.append(seen.knots, before.knots), np.append(seen.blur, before.blur)
        return Marginal(knots, np.append(weights, outliers), blur, seen.resolved)

    def see(self, counts: Noisy, people: float) -> None:
        knots, is_first = self.knots, self._looks == 0
        self._looks += 1
        seen = self._sight(counts, people)
        clear = counts.value > max(_CLEAR * counts.noise_sd, people / 1_000)
        if is_first and clear[0] and clear[-1] and not clear[1:-1].any():  # it has two values, which are its bounds
            self.marginal, self.open = replace(seen, blur=seen.blur / 100), False
            return
        pairs = np.convolve(seen.weights, [1, 1], "valid")
        crowded = bool(pairs.max() > _CROWDED and clear.any())
        uneven = np.ptp(np.diff(knots)) > np.diff(knots).min()
        if is_first or clear.sum() > 1:
            seen_whole = seen if is_first else self._with_outliers(seen)
            self.marginal = replace(seen_whole, resolved=seen.resolved and (uneven or not crowded))
        self.open = bool(clear.any() and (crowded or uneven))
        if not self.open:
            return
        crowd = np.flatnonzero(seen.weights > 1 - _CROWDED)
        crowd = crowd if len(crowd) else np.flatnonzero(clear)
        low, high = knots[max(crowd[0] - 1, 0)], knots[min(crowd[-1] + 1, _KNOTS - 1)]
        if len(crowd) == 2 and not uneven:  # the crowd lies between the two
            low, high = (low + knots[crowd[0]]) / 2, (high + knots[crowd[-1]]) / 2
        near_zero = max(low, -high) < (high - low) / _KNOTS
        self.knots = _magnitudes(low, high) if is_first and near_zero else np.linspace(low, high, _KNOTS)
        self.open = bool(high - low > 1e-12 * max(abs(low), abs(high)))


def survey(
    purse: Purse, people: float, values: Callable[[Row], tuple[Any, Any]], ranges: Floats, groups: int
) -> tuple[list[Marginal], Floats]:
    """Each number's marginal, and each indicator's share. A person's rows count as one in all.

    `values` gives a row's numbers, which lie within `ranges`, and its indicators, of which at most `groups` are 1.
    """
    columns = list(map(_Column, ranges))
    wanted_sd = TUNING.survey_noise * people
    spent = 0.0
    for number in range(_MOST_ROUNDS):
        asked = np.array([column.open for column in columns], float)
        bound = math.sqrt(max(asked.sum() + groups * (number == 0), 1))
        share = purse.share_for(purse.square_reach * bound, wanted_sd, _LEAST_SHARE, TUNING.survey_share)
        if number and (not asked.any() or spent + share > _WHOLE_SHARE):
            break
        spent += share
        # Where even the least share leaves noise to spare, a sample of the rows serves as well, and is quicker.
        enough = 2 * purse.noise_sd(purse.square_reach * bound, share) / TUNING.survey_noise
        rate = rate_for(max(enough, _FEWEST_SAMPLED), people)
        public = np.array([column.knots for column in columns]).reshape(-1, _KNOTS), asked, float(number == 0)
        query = Sum("votes", "where each column lies", bound, share, Form.NON_NEGATIVE)
        noisy = purse.ask(_Votes(values), public, [query], rate=rate, averaged=True)["votes"].vector
        histograms, counts = np.split(noisy.value, [len(ranges) * _KNOTS])
        for column, histogram in zip(columns, histograms.reshape(-1, _KNOTS), strict=True):
            if column.open:
                column.see(Noisy(histogram, noisy.noise_sd), people)
        if number == 0:
            least = min(noisy.noise_sd / people / 2 + 0.5 / (people + 2), 0.3)
            shares = np.clip(counts / people, least, 1 - least)
    return [column.marginal for column in columns], shares
