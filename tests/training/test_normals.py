"""The trainer's noise is normal, to full precision and far into the tails."""

import jax
import mpmath
import numpy as np
import pytest
from scipy.stats import expon, kstest

from hushbayes.privacy.rng import Entropy
from hushbayes.privacy.samplers.normals import from_polar


def normals(polar):
    with jax.enable_x64(True):
        return np.asarray(from_polar(polar))


def test_the_transform_is_exact_to_float64():
    edges = np.array([0, 2.0**-53, 0.25, 0.5, 0.75, 1 - 2.0**-53, 0.25 + 2.0**-53, 0.75 - 2.0**-53])
    turns = np.append(edges, np.random.default_rng(0).random(2_000))
    found = normals(np.stack([np.ones_like(turns), turns]))
    with mpmath.workdps(30):
        for row, exact in zip(found, (mpmath.cospi, mpmath.sinpi), strict=True):
            assert max(abs(value - exact(2 * mpmath.mpf(t) - 1)) for value, t in zip(row, turns, strict=True)) < 1e-15
    with pytest.raises(TypeError, match="float64"):
        from_polar(np.ones((2, 2), np.float32))


def test_a_pair_is_two_independent_normals():
    first, second = normals(Entropy(0).fill_polar(np.empty((2, 200_000))))
    for mixed in (first, second, (first + second) / np.sqrt(2), (first - 2 * second) / np.sqrt(5)):
        assert kstest(mixed, "norm").pvalue > 1e-4
        assert kstest(mixed * 1.03, "norm").pvalue < 1e-4
    assert abs(np.corrcoef(first**2, second**2)[0, 1]) < 0.01


def test_the_tail_that_is_drawn_afresh_is_still_exponential():
    halves = Entropy(0).fill_polar(np.empty((2, 5_000_000)))[0] ** 2 / 2
    far = halves[halves > 6.5]
    assert len(far) == pytest.approx(5e6 * np.exp(-6.5), rel=0.05)
    assert kstest(far, expon(6.5).cdf).pvalue > 1e-4
    assert kstest(far, expon(6.5, 1.15).cdf).pvalue < 1e-4
    assert far.max() > 14
