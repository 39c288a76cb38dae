"""From a chain to draws whose intervals hold the ordinary fit. All of it is computed from released values.

A chain misses four things: its own Monte Carlo error, the error of its start, the bias that clipping can cause, and
the sandwich variance's excess where the model is wrong. Its draws are centred on the best estimate that the chain and
the pilot give together, and get the normal spread that they lack.
On a long chain and a right model, both changes vanish.
"""

from typing import NamedTuple

import numpy as np

from hushbayes.base.arrays import Floats
from hushbayes.base.caution import Caution
from hushbayes.inference.common.cautions import clipping_warning, named
from hushbayes.inference.common.matrices import at_least, power
from hushbayes.inference.common.method import mean_shares
from hushbayes.inference.common.tail import clipping_bias
from hushbayes.inference.pilot.run import Pilot

_FEWEST_DRAWS = 4_000  # in all chains
_LONGEST_JUMP = 4.0  # squared, for each parameter; a longer one is a fall from a far start
_LEAST_TIME = 1e-9  # of diffusion, for a chain that never moved
_NORMAL_ERROR = 0.1  # of the target's variance: the pilot takes the likelihood for normal, and the chain does not
_FLATTEST = 1e-6  # the least curvature that is allowed for
_CLIPPING_MATTERS = 0.3  # the share of a variance from which clipping gets a warning
_NOISE_DOMINATES = 0.7  # and from which Monte Carlo error and the start's error do


class Estimate(NamedTuple):
    """What a chain alone says of the target's centre: it lies `drift` beyond `mean`, in the pilot's coordinates."""

    mean: Floats
    drift: Floats  # the log target's mean gradient along the chain
    covariance: Floats  # of the error in that


class Widened(NamedTuple):
    thetas: Floats
    shares: dict[str, float]  # of the variance, by cause
    warnings: list[str]


def estimate_from(paths: Floats) -> Estimate:
    """Estimate the target's centre from chains that began at 0, given by chain, step and coordinate.

    A reversible chain on a standard normal moves toward the centre by half its mean squared jump, times its distance.
    So the jumps give the time that has passed, and the net movement over that time gives the mean distance.
    """
    d = paths.shape[-1]
    jumps = np.diff(paths, axis=1, prepend=0.0)
    squares = np.minimum(np.mean(jumps**2, axis=-1), _LONGEST_JUMP)
    time = max(float(squares.sum()) / 2, _LEAST_TIME)
    return Estimate((paths - jumps).mean(axis=(0, 1)), paths[:, -1].sum(axis=0) / time, 2 / time * np.eye(d))


def _pilot_errors(pilot: Pilot) -> tuple[Floats, Floats]:
    """The covariance of the start about the ordinary fit, and that of the ordinary fit about the truth."""
    d = len(pilot.start)
    excess = at_least(pilot.covariance - pilot.sandwich, 0.0)
    # The pilot does not tell a dispersion's sampling error from its noise, so all of it is taken to be sampling error.
    along = np.outer(pilot.dispersion_axis, pilot.dispersion_axis)
    across = np.eye(d) - along
    return across @ excess @ across + _NORMAL_ERROR * np.eye(d), pilot.sandwich + along @ excess @ along


def _chain_error(pilot: Pilot, estimate: Estimate, chain_cov: Floats, excess: float) -> Floats:
    """The covariance of the chain's estimate, if the target is as flat as the pilot allows, or as `chain_cov`."""
    gain = power(at_least(pilot.flattest, _FLATTEST), -1)
    gain += at_least(chain_cov - gain, 0.0)
    linearisation_error = gain @ estimate.drift - estimate.drift
    # Of a dispersion's score, clipping cuts off one side only.
    one_sided = excess * pilot.dispersion_axis
    return np.asarray(
        gain @ estimate.covariance @ gain
        + np.outer(linearisation_error, linearisation_error)
        + np.outer(one_sided, one_sided)
    )


def _warnings(names: tuple[str, ...], shares: dict[str, Floats]) -> list[str]:
    warnings: list[str] = []
    if (noisy := shares["Monte Carlo and the start"] > _NOISE_DOMINATES).any():
        rest = (
            f" the variance of {named(names, noisy)}. The intervals allow for it. The method score, more rows or a "
            "larger epsilon would narrow them."
        )
        warnings.append(Caution("Privacy noise dominates", rest))
    if (clipped := shares["clipping"] > _CLIPPING_MATTERS).any():
        warnings.append(clipping_warning(names, clipped))
    return warnings


def widened(pilot: Pilot, kept: Floats, estimate: Estimate, excess: float, rng: np.random.Generator) -> Widened:
    """Centre the draws on the best estimate, and add the variance that the chains miss.

    `kept` is the chains after warm-up, in the pilot's coordinates. `excess` is the length that clipping cut off.
    """
    chains, steps, d = kept.shape
    deviations = kept - kept.mean(axis=(0, 1))
    chain_cov = np.einsum("csi,csj->ij", deviations, deviations) / (chains * steps)

    start_error, sandwich = _pilot_errors(pilot)
    # The pilot's clip cuts the same rows as the chain's. So the bias is common to both, as far as the pilot can err.
    bias = clipping_bias(d, excess) ** 2 / d * np.eye(d)
    common = bias @ power(bias + start_error, -1) @ start_error
    chain_precision = power(_chain_error(pilot, estimate, chain_cov, excess) + bias - common, -1)
    error = power(power(start_error, -1) + chain_precision, -1)
    centre = error @ chain_precision @ (estimate.mean + estimate.drift)

    added = {"sampling": at_least(sandwich - chain_cov, 0.0), "Monte Carlo and the start": error, "clipping": common}
    deviations = np.repeat(deviations, -(-_FEWEST_DRAWS // (chains * steps)), axis=1)
    missing = rng.standard_normal(deviations.shape) @ power(sum(added.values(), np.zeros((d, d))), 0.5)

    causes = {"the chains": chain_cov, **added}
    variances = {cause: np.sum(pilot.shape @ matrix * pilot.shape, axis=1) for cause, matrix in causes.items()}
    shares = {cause: variance / sum(variances.values()) for cause, variance in variances.items()}
    return Widened(
        pilot.start + (centre + deviations + missing) @ pilot.shape.T,
        mean_shares(shares),
        _warnings(pilot.model.names, shares),
    )
