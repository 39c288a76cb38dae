"""The only source of privacy randomness."""

import hashlib
import secrets
from typing import NoReturn

import numpy as np
from numpy.typing import NDArray
from randomgen import AESCounter

from hushbayes.base.arguments import whole
from hushbayes.base.arrays import Floats
from hushbayes.privacy.barker_correction import draw_corrections

# NumPy's ziggurats draw on a lattice finer than 1e-15, out to 3.65 for a normal and 7.69 for an exponential. Past
# those they take the logarithm of one 53-bit uniform, so they grow coarse, and they end at 12.2 and 44.4. A draw
# past one of these points, which lie inside the lattices, is therefore made again.
_NORMAL_TAIL = 3.5
_EXPONENTIAL_TAIL = 7

# Half-way round AES's counter, which the main stream starts at 0 and never brings this far.
_TAIL_STREAM_START = 2**127


def _redraw_exponential_tail(generator: np.random.Generator, drawn: NDArray[np.float64]) -> None:
    """Give NumPy's standard exponentials an endless tail, in place. Past any point an exponential starts afresh."""
    start = _EXPONENTIAL_TAIL
    far = np.flatnonzero(drawn > start)
    while len(far):
        drawn[far] = start + generator.standard_exponential(len(far))
        start += _EXPONENTIAL_TAIL
        far = far[drawn[far] > start]


def _normal_tail(generator: np.random.Generator, count: int) -> Floats:
    """Standard normals, given that they exceed a = `_NORMAL_TAIL`, by Marsaglia's (1964) method.

    For a standard exponential E, x = √(a² + 2E) has a density proportional to x exp(−x²/2) past a. Keeping it with
    chance a / x leaves exp(−x²/2).
    """
    drawn = np.empty(count)
    pending = np.arange(count)
    while len(pending):
        exponentials = generator.standard_exponential(len(pending))
        _redraw_exponential_tail(generator, exponentials)
        proposed = np.sqrt(_NORMAL_TAIL**2 + 2 * exponentials)
        drawn[pending] = proposed
        rejected = generator.random(len(pending)) * proposed >= _NORMAL_TAIL
        pending = pending[rejected]
    return drawn


class Entropy:
    """AES-128 in counter mode under a new key from the operating system.

    Claim: to anyone without the key, what it returns is independent and has the stated distribution. For floats,
        `normal` and `normals` say how closely.
    Not covered: a guess of the key, right once in 2¹²⁸ tries; and `insecure_seed`, which derives the key from a
        guessable number so that a run repeats.
    """

    def __init__(self, insecure_seed: int | None = None) -> None:
        self.private = insecure_seed is None
        if insecure_seed is None:
            key = secrets.token_bytes(16)
        else:
            key = hashlib.sha256(str(whole("insecure_seed", insecure_seed, least=0)).encode()).digest()[:16]
        self._generator = np.random.Generator(AESCounter(key=int.from_bytes(key)))
        # Tails have a stream of their own, so that redrawing one moves no other draw of a seeded run.
        self._tails = np.random.Generator(AESCounter(key=int.from_bytes(key), counter=_TAIL_STREAM_START))

    def __reduce__(self) -> NoReturn:
        raise TypeError("Entropy cannot be saved or copied: a copy would repeat the noise.")

    def normal(self, shape: int | tuple[int, ...]) -> Floats:
        """Standard normals whose tails have no end.

        Claim: a draw z is within 4e-16 max(|z|, 3) of an exact normal, whose density is right to 1e-13 of itself.
        Argument: in units of 2⁻⁵³, the ziggurat's lattice has steps below 8, and its product is rounded by at most 2.
            An exponential E has steps below 9, and is rounded by at most 4 + E. Through `_normal_tail` that moves z
            by at most 13 / |z| + 2 |z|. The error in the density is that of NumPy's tables, measured as 1.5e-14.
        """
        drawn = self._generator.standard_normal(shape)
        flat = drawn.reshape(-1)  # a view, also for shape ()
        (far,) = (np.abs(flat) > _NORMAL_TAIL).nonzero()
        if len(far):
            flat[far] = np.copysign(_normal_tail(self._tails, len(far)), flat[far])
        return drawn

    def fill_polar(self, out: NDArray[np.float64]) -> Floats:
        """Fill two rows, for `normals.from_polar`: √(2E) for standard exponentials E, and uniforms on [0, 1)."""
        self._generator.standard_exponential(out=out[0])
        self._generator.random(out=out[1])
        _redraw_exponential_tail(self._generator, out[0])
        np.sqrt(np.add(out[0], out[0], out=out[0]), out=out[0])
        return out

    def words(self, count: int) -> NDArray[np.uint64]:
        """Uniform 64-bit integers."""
        return self._generator.integers(2**64, size=count, dtype=np.uint64)

    def integers(self, bound: int, count: int) -> NDArray[np.int64]:
        """Uniform integers from 0 up to `bound`, which is at most 2⁶³. NumPy draws them by rejection, without bias."""
        return self._generator.integers(bound, size=count, dtype=np.int64)

    def below(self, bound: int) -> int:
        """A uniform integer from 0 up to `bound`, which may be of any size. A draw that overshoots is made again."""
        bits = (bound - 1).bit_length()
        word = self._generator.bit_generator.random_raw
        while True:
            drawn = 0
            for _ in range(0, bits, 64):
                drawn = drawn << 64 | int(word())
            drawn >>= -bits % 64
            if drawn < bound:
                return drawn

    def lot(self, rows: int, rate: float) -> NDArray[np.intp]:
        """Positions of a Poisson sample: each row joins by itself, with a chance of at most `rate`."""
        if rate == 1:
            return np.arange(rows)
        return np.flatnonzero(self.words(rows) < np.uint64(int(rate * 2**64)))

    def batches(self, rows: int, size: int, count: int) -> NDArray[np.int32]:
        """`count` sets of `size` positions, each uniform among all such sets, in time that does not grow with `rows`.

        Repeats are drawn again until none is left. That treats all positions alike, so every set is equally likely.
        """
        if 4 * size > rows:
            return np.array([self._generator.choice(rows, size, replace=False) for _ in range(count)], np.int32)
        drawn = self._generator.integers(rows, size=(count, size), dtype=np.int32)
        batches = drawn
        pending = np.arange(count)
        while len(pending):
            batches.sort(axis=1)
            which, places = np.divmod(np.flatnonzero(batches[:, 1:] == batches[:, :-1]), size - 1)
            batches[which, places] = self._generator.integers(rows, size=len(which), dtype=np.int32)
            if batches is not drawn:
                drawn[pending] = batches
            pending = pending[np.unique(which)]
            batches = drawn[pending]
        return drawn

    def corrections(self, count: int) -> Floats:
        """Draws of the Barker test's correction."""
        return draw_corrections(self._generator, count)
