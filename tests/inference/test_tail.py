"""What noisy histograms and counts say of the length that a clip cuts off."""

import numpy as np
import pytest

from hushbayes.inference.common.tail import HEADROOM, Tail
from hushbayes.privacy.queries import LENGTH_BINS, Noisy

PEOPLE = 10_000


def tail_of(lengths, noise_sd, rng, stated_sd=None):
    counts = np.bincount(np.searchsorted(HEADROOM * LENGTH_BINS, lengths), minlength=len(LENGTH_BINS) + 1)
    return Tail.of(Noisy(counts + rng.normal(0, noise_sd, len(counts)), stated_sd or noise_sd), HEADROOM, PEOPLE, rng)


def test_without_noise_the_excess_is_the_rows_own():
    rng = np.random.default_rng(0)
    lengths = rng.lognormal(-1, 1, PEOPLE)
    for clip in (0.5, 2.0, 5.0):
        found = tail_of(lengths, 0.01, rng).excess(clip, 0.5)
        assert found == pytest.approx(np.maximum(lengths - clip, 0).sum(), rel=0.2)


@pytest.mark.parametrize(("stated_sd", "calibrated"), [(35.0, True), (3.0, False)])
def test_the_posterior_covers_a_tail_that_noise_hides(stated_sd, calibrated):
    rng, held = np.random.default_rng(1), []
    for sd in np.linspace(0.4, 1.2, 40):
        lengths = rng.lognormal(-1, sd, PEOPLE)
        clip, tail = np.sort(lengths)[-50], tail_of(lengths, 35.0, rng, stated_sd)
        held.append(tail.excess(clip, 0.05) < np.maximum(lengths - clip, 0).sum() < tail.excess(clip, 0.95))
    assert (np.mean(held) >= 0.8) == calibrated


def test_a_long_tail_gets_a_wider_clip_than_a_short_one_and_each_cuts_few_rows():
    rng = np.random.default_rng(2)
    short, long = (tail_of(rng.lognormal(-1, sd, PEOPLE), 10.0, rng) for sd in (0.3, 1.3))
    narrow, wide = (tail.best_clip(5, 10.0, 0.6) for tail in (short, long))
    assert wide > 5 * narrow
    assert 5 < short.rows_cut(narrow) < 60
    assert 5 < long.rows_cut(wide) < 60


def test_a_count_far_above_the_histograms_is_a_surprise_and_widens_the_excess():
    rng = np.random.default_rng(3)
    tail = tail_of(rng.lognormal(-1, 0.4, PEOPLE), 35.0, rng)
    extra, sd = tail.surprise(2.0, Noisy(np.array(200.0), 25.0))
    assert extra > 4 * sd
    assert tail.given([(2.0, Noisy(np.array(200.0), 25.0))]).excess(2.0) > 100
    assert tail.given([(2.0, Noisy(np.array(0.0), 25.0))]).excess(2.0) < 10
