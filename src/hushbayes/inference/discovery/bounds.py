"""Bounds from noisy histograms. A tight bound biases a fit and a loose one costs little, so they err wide."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from hushbayes.base.arrays import Floats
from hushbayes.schema.tabulation import VoteBins

# 0 and 1 each have a bin to themselves, which starts here.
_UNDER_0 = -1e-300
_UNDER_1 = math.nextafter(1, 0)
_ATOMS = np.array([_UNDER_0, 0, _UNDER_1, 1])
_OCTAVES = 2.0 ** np.arange(-70, 101)

# Numbers by sign and power of two, and dates from 1790 to 2228 by about 11 years.
FIRST_BINS = VoteBins(np.unique([*-_OCTAVES, *_ATOMS, *_OCTAVES]), 4096.0 * np.arange(-16, 24))

_WINDOWS = (1, 2, 4, 8, 16)  # the numbers of neighbouring bins whose votes are tested together
_FALSE_ALARM = 0.0005  # the chance that noise alone passes any of those tests
_PARTS = 16  # the most into which one bin is split
_POOL = 4  # neighbouring bins whose thin votes are counted together
_BUSY_SDS = 2  # of the noise, from which one bin's count is likely real
_SUSPECT_SDS = 2.6  # of the noise, from which a pool of bins is counted again
_HIDDEN_SDS = 4  # of the noise: about the most votes that can lie unseen beyond an end
_SDS_A_PART = 8  # a full bin gets one more part for each so many standard deviations of its count
_NEAR_BINS = 7  # the width of the window around a busy bin whose edges are kept
_CONSTANT_WIDTH = 1e-5  # relative, under which a column is taken to have one value
_INWARD_VOTES = 8  # times the hidden votes: how far into a tail its rate of fall is measured
_MOST_TAIL_STEPS = 4  # for which that fall is extrapolated
_HEAVY_RATIO = 2.5  # of a tail's end over its inner point, from which it is taken to be heavy
_MOST_HEAVY_GROWTH = 3  # the factor by which a heavy tail may move a bound further out


@dataclass(frozen=True)
class Histogram:
    """Noisy counts of numbers, or of dates, for which 0 and 1 are nothing special."""

    edges: Floats
    counts: Floats
    noise_sd: float
    dates: bool = False

    @cached_property
    def seen(self) -> slice | None:
        """The bins from the first to the last that is sure to hold votes, alone or with those beside it."""
        sums = np.concatenate([[0], np.cumsum(self.counts)])
        least = -float(ndtri(_FALSE_ALARM / (len(_WINDOWS) * len(self.counts)))) * self.noise_sd
        clear: dict[tuple[int, int], float] = {}  # from each run of bins to its strength
        for width in _WINDOWS:
            strengths = (sums[width:] - sums[:-width]) / math.sqrt(width)
            clear |= {(int(i), int(i) + width): strengths[i] for i in np.flatnonzero(strengths > least)}
        if not clear:
            return None
        lowest = min(clear, key=lambda run: (run[1], -run[0]))
        highest = max(clear, key=lambda run: (run[0], -run[1]))
        if lowest[1] > highest[0]:  # all the runs overlap
            return slice(*max(clear, key=clear.__getitem__))
        first, last = (start + int(self.counts[start:stop].argmax()) for start, stop in (lowest, highest))
        return slice(first, last + 1)

    @cached_property
    def spans(self) -> tuple[Floats, Floats]:
        """Each bin's lowest and highest value. The two open bins count as far wider than the rest."""
        edges = self.edges
        if not self.dates:
            edges = np.select([edges == _UNDER_0, edges == _UNDER_1], [0.0, 1.0], edges)
        overhang = 2 * max(edges[-1] - edges[0], 1e-300)
        return np.concatenate([[edges[0] - overhang], edges]), np.concatenate([edges, [edges[-1] + overhang]])

    @property
    def _weights(self) -> Floats:
        """The counts of the bins in `seen`, less those that may well be noise alone."""
        counts = self.counts[self.seen]
        return np.where(counts > min(_BUSY_SDS * self.noise_sd, float(counts.max()) / 2), counts, 0.0)

    @property
    def votes(self) -> float:
        return 0.0 if self.seen is None else float(self._weights.sum())

    @property
    def bins_seen(self) -> int:
        """How many noisy counts `votes` adds up."""
        return 0 if self.seen is None else int(np.count_nonzero(self._weights))

    @property
    def is_open(self) -> bool:
        """Whether votes lie beyond the outermost edges."""
        return self.seen is not None and (self.seen.start == 0 or self.seen.stop == len(self.counts))

    @property
    def range(self) -> tuple[float, float]:
        lows, highs = self.spans
        return float(lows[self.seen][0]), float(highs[self.seen][-1])

    @property
    def is_narrow(self) -> bool:
        """Whether the votes crowd into so few bins that their spread is unknown, as years do at first."""
        lows, highs = self.spans
        widths = (highs - lows)[self.seen]
        return len(widths) <= 2 and float(widths.min()) > (1 if self.dates else 0)

    @property
    def is_constant(self) -> bool:
        low, high = self.range
        return high - low <= (1 if self.dates else _CONSTANT_WIDTH * abs(high))

    @property
    def is_binary(self) -> bool:
        """Whether nothing was seen but 0 and 1."""
        between = self.counts[self.seen][1:-1]
        return self.range == (0, 1) and not (len(between) and Histogram(self.edges, between, self.noise_sd).seen)

    def split(self) -> Floats:
        """The edges, with more of them where the votes are."""
        assert self.seen is not None
        lows, highs = self.spans
        low, high = self.range
        added = [self.edges]
        for i in range(max(self.seen.start - 1, 0), min(self.seen.stop + 1, len(self.counts))):
            if highs[i] > lows[i] and high > low:
                # Wide bins and full ones are split the most, but few votes must not be spread too thin to see.
                strength = self.counts[i] / self.noise_sd
                wanted = max(_PARTS * (highs[i] - lows[i]) / (high - low), strength / _SDS_A_PART, 1)
                parts = 2 ** round(math.log2(min(wanted, max(strength / 2, 2), _PARTS)))
                added.append(np.linspace(lows[i], highs[i], parts + 1))
        return np.unique(np.concatenate(added))

    def pruned(self, edges: Floats) -> Floats:
        """`edges`, less those far from any vote. Fewer empty bins make a thin tail easier to see."""
        assert self.seen is not None
        busy = self.counts > _BUSY_SDS * self.noise_sd
        busy[: self.seen.start] = busy[self.seen.stop :] = False
        busy[[self.seen.start, self.seen.stop - 1]] = True
        near = np.convolve(busy, np.ones(_NEAR_BINS), "same") > 0
        # Votes spread thinly, far from the rest, may be clear once they are pooled and counted again.
        suspects = np.convolve(self.counts, np.ones(_POOL), "same") > _SUSPECT_SDS * self.noise_sd * math.sqrt(_POOL)
        around = np.convolve(suspects, np.ones(2 * _POOL + 1), "same")[:-1] > 0
        pools = self.edges[around & (np.arange(len(self.edges)) % (_POOL // 2) == 0)]
        return np.unique([*edges[near[np.searchsorted(self.edges, edges)]], *pools, *([] if self.dates else _ATOMS)])

    def bounds(self) -> tuple[float, float]:
        """Where the two tails would run out, if each went on falling as it does where it can be seen."""
        lows, highs = (ends[self.seen] for ends in self.spans)
        hidden = max(_HIDDEN_SDS * self.noise_sd, 2.0)
        lower = _lower_end(lows, highs, self._weights, hidden, self.dates)
        upper = -_lower_end(-highs[::-1], -lows[::-1], self._weights[::-1], hidden, self.dates)
        return lower, upper


def _lower_end(lows: Floats, highs: Floats, weights: Floats, hidden: float, dates: bool) -> float:
    end = float(lows[0])
    inward = min(_INWARD_VOTES * hidden, float(weights.sum()) / 2)
    place = int(np.searchsorted(np.cumsum(weights), inward))
    inner = lows[place] + (highs[place] - lows[place]) * (inward - weights[:place].sum()) / weights[place]
    # From `inner` to `end` the tail falls from `inward` votes to `hidden`; it takes this many such steps to reach 1.
    steps = min(math.log(hidden) / math.log(max(inward / hidden, 2)), _MOST_TAIL_STEPS)
    least_margin = (highs[-1] - end) / 4
    if dates or end < 0:
        lower = end - max(steps * (inner - end), least_margin)
        if not dates and end < _HEAVY_RATIO * inner < 0:  # a heavy tail, which may fall by factors and not by steps
            lower = max(-math.sqrt(lower * end * (end / inner) ** steps), _MOST_HEAVY_GROWTH * lower)
        return float(min(lower, end - least_margin))
    if highs[0] == 0:
        return 0.0
    # Numbers that were seen on one side of 0 stay there, so that a later model can take their logarithm.
    end = end or min(highs[0] / 4, inner)
    return float(min(end * (end / inner) ** steps, max(end - least_margin, end / 2)))


def rounded(lower: float, upper: float) -> tuple[float, float]:
    """The bounds moved outward to round numbers, without reaching 0."""

    def down(value: float) -> float:
        step = 10.0 ** math.floor(math.log10(min((upper - lower) / 5, abs(value) or math.inf)))
        return float(f"{math.floor(value / step + 1e-9) * step:.15g}")

    return down(lower), 0.0 - down(-upper)
