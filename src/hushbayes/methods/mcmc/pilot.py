"""The charged pilot: where the chains start, the shape of their proposals, and how far rows are clipped."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import betaincc

from hushbayes.contract.progress import Progress
from hushbayes.contract.queries import Floats, Form, Noisy, Oracle, Row, Sum
from hushbayes.methods.score.matrices import noise_radius, with_eigenvalues
from hushbayes.methods.score.method import run_score
from hushbayes.methods.score.purse import Purse
from hushbayes.models.model import Model

_SCORE_PART = 0.7  # of the pilot's budget


@dataclass(frozen=True)
class _Scores:
    model: Model

    def __call__(self, public: Any, row: Row) -> dict[str, Any]:
        start, whitener = public
        score = jax.grad(self.model.log_likelihood)(start, row) @ whitener
        return {"score": score, "lengths": length_vote(jnp.linalg.norm(score), len(score))}


@dataclass(frozen=True)
class Pilot:
    """`shape @ z`, for standard normal z, is about as wide as the target posterior.

    `lengths` and `counts` describe the rows' scores in those coordinates, times the tempering power.
    """

    start: Floats
    shape: Floats
    lengths: Floats
    counts: Floats
    rows: float
    warnings: tuple[str, ...] = ()

    def _tolerated(self) -> float:
        """How many rows may be clipped: 0.2%, or fewer where their bias would outgrow a standard error."""
        return min(0.002 * self.rows, 1.2 * math.sqrt(self.rows))

    def ratios_clipped(self, bound: Any) -> Any:
        """How many rows' log ratios pass `bound` on a unit step in a uniformly random direction."""
        cosines = np.minimum(np.asarray(bound)[..., None] / self.lengths, 1.0)
        d = len(self.start)
        return (betaincc(0.5, (d - 1) / 2, cosines**2) if d > 1 else cosines < 1) @ self.counts

    def ratio_bound(self) -> float:
        """The least bound on a row's log ratio, for a unit step, that clips few enough rows."""
        bounds = self.lengths[0] / math.sqrt(len(self.start)) * 2 ** np.arange(2, 16, 1 / 16)
        return float(bounds[np.argmax(self.ratios_clipped(bounds) <= self._tolerated())])

    def gradient_bound(self) -> float:
        longer = self.counts[::-1].cumsum()[::-1]
        return float(self.lengths[np.argmax(longer <= max(2 * self._tolerated(), longer[-1]))])


@partial(jax.jit, static_argnums=0)
def _prior_curvature(model: Model, theta: Any) -> Any:
    return -jax.hessian(model.log_prior)(theta)


def _positive_part(matrix: Floats, least: float) -> tuple[Floats, Floats]:
    values, vectors = np.linalg.eigh((matrix + matrix.T) / 2)
    return np.maximum(values, least), vectors


def run_pilot(
    model: Model, oracle: Oracle, mu: float, portion: float, power: float, rng: np.random.Generator, progress: Progress
) -> Pilot:
    """Spend `portion` of the plan's Gaussians, whose total is `mu`. The target's likelihood is raised to `power`."""

    def report(doing: str, fraction: float) -> None:
        progress("Pilot", fraction)

    scored = run_score(model, Purse(oracle, mu, _SCORE_PART * portion, report), rng, max(1_000, 10 * model.size))
    purse = Purse(oracle, mu, (1 - _SCORE_PART) * portion / (1 - _SCORE_PART * portion), report)
    start, rows, d = np.median(scored.thetas, axis=0), scored.rows, model.size
    values, vectors = np.linalg.eigh(np.atleast_2d(np.corrcoef(scored.thetas.T)))
    wide = scored.thetas.std(axis=0)[:, None] * with_eigenvalues(np.sqrt(np.maximum(values, 1e-14)), vectors)

    def lengths_under(whitener: Floats, share: float) -> tuple[Floats, Floats]:
        query = Sum("lengths", "pilot: lengths of the scores", 1.0, share, Form.NON_NEGATIVE)
        return spread_out(purse.ask(_Scores(model), (start, whitener), [query])["lengths"].vector, d)

    # The pilot's posterior is wider than the real one by its noise, unevenly. The rows' information shows how much.
    lengths, counts = lengths_under(wide * math.sqrt(rows), 0.15)
    bound = lengths[np.argmax(counts.cumsum() >= counts.sum() - 0.02 * rows)]
    query = Sum("score", "pilot: information, to shape the proposals", max(bound, math.sqrt(d)), 0.45, Form.SQUARE)
    square = purse.ask(_Scores(model), (start, wide * math.sqrt(rows)), [query])["score"].square
    information = Noisy(square.value / rows, square.noise_sd / rows)
    seen = with_eigenvalues(*_positive_part(information.value, noise_radius(information) / 2))
    prior = with_eigenvalues(*_positive_part(wide.T @ np.nan_to_num(_prior_curvature(model, start)) @ wide, 0.0))
    precisions, axes = _positive_part(power * seen + prior, power)
    shape = wide @ with_eigenvalues(precisions**-0.5, axes)

    lengths, counts = lengths_under(shape * math.sqrt(rows * power), 0.4 * (1 - 1e-9))
    warnings: tuple[str, ...] = ()
    if scored.evidence.flatness > 0.7:
        warnings = ("Noise swamped the pilot, so the chains may have started far from the posterior.",)
    return Pilot(start, shape, lengths * math.sqrt(power / rows), counts, rows, warnings)
