"""Noisy passes over the rows, and what they have shown so far."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hushbayes.contract.queries import LENGTH_BINS, Answer, Floats, Form, Noisy, Sum
from hushbayes.methods.score.equation import Equation, QueryParams, Rare, Reading
from hushbayes.methods.score.matrices import noise_radius, power
from hushbayes.methods.score.pooling import Measurement, newton_step, pool, working_jacobian
from hushbayes.methods.score.purse import Purse
from hushbayes.methods.score.tail import HEADROOM, Tail
from hushbayes.methods.score.tuning import TUNING

# The size of curvature that most rows have room for beside their score; see `core.scores`.
ROOM = {Form.SCORE_AND_ROOTS: 1.15, Form.SCORE_AND_CURVATURE: 0.8}
CURVATURE_REACH = 2.0  # about the sensitivity of a curvature, under either relation
FIRST_CAP = 3.0  # in mean sizes
_LEAST_CAP = 0.7
_PLAIN_COUNT = 15.0  # deviations of noise, from which a histogram is sure to show a group of rows
_RARE_MARGIN = 1.15  # since those rows' lengths vary
_MOST_HEADROOM = 2.0  # of the clip over those lengths, that whitening counts on
_MOST_GROWTH = 1.5  # of the curvature since it was whitened; more in a histogram may be a few rows', or noise
_LIMITS = 1e-60, 1e60  # of a clip or a cap


class Move(NamedTuple):
    """One step's length and what noise alone would give it, in whitened units; and what it changed."""

    length: float
    noise: float
    bend: float  # the log of a typical curvature
    shift: float  # how far it moved a typical score, over that score's length


class Solver:
    """Alternately looks at the lengths of the scores, to set the clip, and reads the score, to take a Newton step."""

    def __init__(self, purse: Purse, equation: Equation, people: float, rng: np.random.Generator) -> None:
        self.purse, self.equation, self.people, self._rng = purse, equation, people, rng
        self.position, self.whitener, self.clip, self.size = equation.start
        self.d = len(self.position)
        self.cap = FIRST_CAP * self.size
        # The start is meant for single rows. Those of one person point partly the same way.
        self._rows_each = purse.rows_each(people)
        self.whitener = self.whitener / math.sqrt(self._rows_each)
        self.clip *= self._rows_each**0.25
        self._last_step = np.zeros(self.d)
        self.readings: list[Reading] = []
        self._histograms: list[Noisy] = []
        self._counts: list[tuple[float, Noisy]] = []  # of the rows near each clip, since those histograms

    def _ask(self, clip: float, cap: float, sums: list[Sum], rate: float) -> dict[str, Answer]:
        query = QueryParams(self.position, self.whitener, clip, cap, self.equation.own(self.position, self.whitener))
        return self.purse.ask(self.equation.function, query, sums, keyed=self.equation.keyed, rate=rate)

    def look(self, share: float, sizes_share: float, rate: float = 1.0, again: bool = False) -> None:
        """Release histograms of the lengths. With `again`, the last ones still hold, and these add to them."""
        spread = self.equation.spread
        if not again:
            self._unit, self._histograms, self._counts = self.clip, [], []
            self._first_since_look = len(self.readings)
        sums = [
            Sum("lengths", "lengths of the scores, to choose their clip", HEADROOM, share, Form.LENGTHS),
            Sum("sizes", "sizes of the curvatures, to choose their cap", HEADROOM, sizes_share, Form.LENGTHS),
        ]
        answers = self._ask(self._unit, self.cap, sums + ([spread.look_query(sizes_share)] if spread else []), rate)
        self._histograms.append(answers["lengths"].vector)
        weights = np.array([histogram.noise_sd**-2 for histogram in self._histograms])
        counts = np.average([histogram.value for histogram in self._histograms], axis=0, weights=weights)
        self._histogram = Noisy(counts, weights.sum() ** -0.5)
        self._seen = Tail.of(self._histogram, HEADROOM * self._unit, self.people, self._rng)
        self.tail = self._seen.given(self._counts)
        self._looked_at = self.position
        self._sizes_noise = answers["sizes"].vector.noise_sd
        self._sizes = Tail.of(answers["sizes"].vector, HEADROOM * self.cap, self.people, self._rng)
        if spread:
            spread.see(answers)

    def _unseen(self, rare: Rare, noise_sd: float) -> float:
        """The least limit that spares rows which matter, such as a rare outcome's events, and are too few to show."""
        return _RARE_MARGIN * rare.length if rare.share * self.people < _PLAIN_COUNT * noise_sd else 0.0

    def best_clip(self, share: float, coherence: float, rate: float = 1.0, level: float | None = None) -> float:
        """The clip that suits readings with this share in all."""
        noise_sd = self.purse.noise_sd(self.purse.vector_reach, share) / rate
        coherence *= math.sqrt(np.diag(self.equation.bias_shape(self.whitener)).mean())
        clip = self.tail.best_clip(self.d, noise_sd, coherence, level)
        return max(clip, self._unseen(self.equation.rare_scores(self.whitener), self._histogram.noise_sd))

    def set_limits(self, clip: float, share: float, rate: float = 1.0) -> None:
        """Take this clip, and the cap that suits readings with this share in all."""
        self.clip = float(np.clip(clip, *_LIMITS))
        caps = self._sizes.clips
        total = max(float(self._sizes.excess(0.0, 0.5)), caps[0])
        capped = np.minimum(self._sizes.excess(caps, 0.5) / total, 0.99)
        noises = self.purse.noise_sd(CURVATURE_REACH, share) / rate * caps / ROOM[self.equation.form]
        blurs = noises * math.sqrt(2 * self.d) / (min(total / self.size, _MOST_GROWTH * self.people) * (1 - capped))
        errors = ((1 + TUNING.blur_cost * blurs**2) / (1 - capped)) ** 2
        least = max(self._unseen(self.equation.rare_curvatures, self._sizes_noise), _LEAST_CAP * self.size)
        errors[caps < min(least, caps[-1])] = np.inf
        best = np.flatnonzero(errors <= errors.min() * (1 + TUNING.free_noise / 100))[-1]
        self.cap, self._capped = float(np.clip(caps[best], *_LIMITS)), float(capped[best])

    def read(self, share: float, spread_share: float, *, searching: bool, rate: float = 1.0) -> Reading:
        """Release the clipped score, with its square, its Jacobian and the count of the rows that it cuts."""
        equation, spread = self.equation, self.equation.spread
        unit = self.cap / ROOM[equation.form]
        stage = "search" if searching else "measure"
        sums = [Sum("score", f"{stage}: clipped score, with its square, curvature and count", 1.0, share, equation.form)]
        if spread:
            sums.append(spread.query(spread_share, self._rows_each, self.cap / self.size, rate))
        answers = self._ask(self.clip, unit, sums, rate)
        if spread:
            spread.hear(answers, self.position, rate)

        def scaled(noisy: Noisy, factor: float) -> Noisy:
            return Noisy(factor * (noisy.value + noisy.value.T) / 2, factor * noisy.noise_sd)

        answer = answers["score"]
        if not searching:  # a search round's histogram is too rough for a count to be held against it
            self._counts.append((self.clip, answer.count))
        cut = min(max(float(self.tail.rows_cut(self.clip)), answer.count.value / 2 - answer.count.noise_sd), self.people)
        score, variance = scaled(answer.vector, self.clip), scaled(answer.square, self.clip**2)
        # The rows that are cut have more than their share of the curvature, and at most that of the largest.
        most_lost = self._sizes.longest_total(cut) / max(float(self._sizes.excess(0.0, 0.5)), 1e-300)
        lost = self._capped + math.sqrt(cut / self.people * most_lost)
        reading = Reading(self.position, self.clip, score, variance, scaled(answer.curvature, unit), answer.count, lost, rate, 0.0)
        self.readings.append(reading)
        return reading

    def _with_excess(self, number: int) -> Reading:
        """A reading, with what the newest histograms say that its clip cut off."""
        reading = self.readings[number]
        if number >= self._first_since_look:
            return replace(reading, excess=float(self.tail.excess(reading.clip)))
        # Scores are longer away from the root, by up to the distance times a row's curvature.
        distance = float(np.linalg.norm(np.linalg.solve(self.whitener, reading.position - self._looked_at)))
        excess = float(self.tail.excess(reading.clip + self.cap * distance / math.sqrt(self.d)))
        return replace(reading, excess=max(reading.excess, excess))

    def measurement(self) -> Measurement:
        self.tail = self._seen.given(self._counts)
        self.readings = list(map(self._with_excess, range(len(self.readings))))
        return pool(self.readings, self.people, self.equation, self.whitener, self.position)

    def step(self) -> Move:
        """Move to the root that the readings so far point to."""
        self._measured = self.measurement()
        step, noise = newton_step(self._measured, self.position, self.equation, self.people)
        # A step that turns back shows that the last one overshot, as this one then would by the same factor.
        last = np.linalg.solve(self.whitener, self._last_step)
        if np.linalg.norm(step) > 2 * noise and (back := -(step @ last) / max(last @ last, 1e-300)) > 0:
            step /= 1 + back * abs(step @ last) / float(np.linalg.norm(step) * np.linalg.norm(last))
        self._last_step = self.whitener @ step
        if not np.isfinite(self._last_step).all():
            raise FloatingPointError
        bend, _ = self.equation.bend(self.position, self.whitener, step)
        self._carried = self.equation.carry(self.position, self.whitener, step)
        self.position = self.position + self.whitener @ step
        length = float(np.linalg.norm(step))
        return Move(length, noise, bend, length * math.sqrt(self.d) / self.tail.typical_length)

    def give_up(self) -> Measurement:
        """Return to the start, and give a measurement that says nothing."""
        self.position, self.whitener, self.clip, _ = self.equation.start
        self.tail = Tail.of(Noisy(np.zeros(len(LENGTH_BINS) + 1), self.people), self.clip, self.people, self._rng)
        if self.equation.spread:
            self.equation.spread.forget()
        nothing = np.zeros((self.d, self.d))
        unknown = Noisy(nothing, 1e-30)
        score = Noisy(np.zeros(self.d), self.clip)
        return Measurement(
            self.position, self.whitener, np.eye(self.d), score, unknown, unknown, self.clip, 0.0, nothing, nothing
        )

    def whitening(self) -> Floats:
        """The change of whitener that the last step calls for."""
        # Whitening lengthens a rare level's scores. If they are too few to widen the clip, they must stay within it.
        rare = self.equation.rare_scores(self.whitener)
        within_clip = self.d * min(self.clip / max(rare.length, 1e-300), _MOST_HEADROOM) ** 2
        leverage = max(self.people * rare.share * self.purse.mu / TUNING.whitened_rows, within_clip, self.d)
        floor = self.equation.least_information(self.position, self.whitener, leverage)
        curvature = working_jacobian(self._measured, self.people) / self.people
        # The prior keeps a direction that the rows say nothing of from being blown up.
        root = self.equation.prior.root @ self.whitener
        dispersion = max(np.trace(self._measured.variance.value), 0) / (np.trace(curvature) * self.people)
        visible = self._measured.visible
        curvature = visible @ curvature @ visible + np.eye(self.d) - visible
        change = power(curvature + floor + dispersion * root.T @ root / self.people, -0.5)
        # The floors set the whitener's shape alone. Its scale keeps the mean curvature at 1.
        return self._carried @ change / math.sqrt(np.trace(change @ curvature @ change) / self.d)

    @property
    def blur(self) -> float:
        """The noise in the Jacobian at the last step, as a fraction of its eigenvalues."""
        return noise_radius(self._measured.jacobian) / self.people

    def whiten(self, change: Floats) -> None:
        """Change the whitener. The histograms then no longer hold."""
        stretch = float(np.median(np.linalg.svd(change, compute_uv=False)))
        self.whitener = self.whitener @ change
        self.clip = float(np.clip(self.clip * stretch, *_LIMITS))
        self.cap = FIRST_CAP * self.size
        self.readings = [reading.transformed(change) for reading in self.readings]
