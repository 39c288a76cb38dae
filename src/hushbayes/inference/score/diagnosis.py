"""Why each interval is as wide as it is, and what the user is told of that. All of it is from released values."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hushbayes.base.arrays import Floats
from hushbayes.inference.common.cautions import Caution, clipping_warning, named, noise_warning, swamped_warning
from hushbayes.inference.common.matrices import at_least, noise_radius, power
from hushbayes.inference.common.tail import Tail
from hushbayes.inference.score.evidence import Evidence
from hushbayes.inference.score.pooling import Measurement
from hushbayes.inference.score.posterior import normal_posteriors
from hushbayes.models.model import Normal

_SWAMPED = 2.0  # an interval's width, over what it would be if the Jacobian had no noise
_NOISY = 0.3  # the share of a variance, under which sampling no longer rules it
_MATTERS = 0.3  # the share of a variance from which clipping, or a lack of convergence, is told of
_MANY_CUT = 0.2  # of the people; the score's slope is then unsure too
_FEWEST_PEOPLE = 15  # for each parameter
_FAR_OUT = 3.5  # deviations of the prior
_PLAIN_DOUBT = 1.3  # the most that a deviation without privacy may be off, and still be shown

FAILED = Caution(
    "The search for the estimate failed",
    ", so this posterior is only the prior and says nothing of the rows. The "
    "likelihood may overflow within the columns' bounds. Check the model on a table from `simulate`.",
)


@dataclass(frozen=True)
class Diagnosis:
    """Each array is by coefficient."""

    shares: dict[str, Floats]  # of the variance, by cause, if the Jacobian were known
    swamped: Any  # whether the Jacobian's noise has much widened the interval, or left it to the prior
    plain_sds: Floats  # what the deviation would be without privacy; NaN where the released values do not tell


def _sds(found: Evidence, prior: Normal, jacobians: Floats, variance: Floats) -> Floats:
    """The posterior deviations under each of some Jacobians, if the score had this variance."""
    _, roots = normal_posteriors(replace(found, slopes=power(variance, -0.5) @ jacobians), prior)
    return np.asarray(np.linalg.norm(found.whitener @ roots, axis=2))


def diagnose(measured: Measurement, found: Evidence, tail: Tail, prior: Normal) -> Diagnosis:
    d = len(found.position)
    visible = measured.visible
    unit = np.eye(d)
    radius = noise_radius(found.jacobian)
    jacobian = visible @ at_least(found.jacobian.value, radius / 2) @ visible
    causes = {
        "sampling": found.sampling,
        "privacy noise": measured.score.noise_sd**2 * unit,
        "clipping": measured.bias,
        "curvature": measured.slip,
    }
    total = sum(causes.values(), 0 * unit)
    standardise = power(total, -0.5)
    _, (root,) = normal_posteriors(replace(found, slopes=(standardise @ jacobian)[None]), prior)
    # How each coefficient's posterior mean moves with the released score.
    gains = found.whitener @ root @ root.T @ jacobian @ standardise @ standardise
    variances = {cause: np.sum(gains @ variance * gains, axis=1) for cause, variance in causes.items()}
    whole = sum(variances.values(), np.full(d, 1e-300))

    _, roots = normal_posteriors(found, prior)
    widths = np.quantile(np.linalg.norm(found.whitener @ roots, axis=2), 0.9, axis=0)
    swamped = widths > _SWAMPED * np.linalg.norm(found.whitener @ root, axis=1)
    swamped |= np.linalg.eigvalsh(found.jacobian.value)[-1] < radius

    # Without privacy nothing would be cut. The two ends allow for the noise in the Jacobian, the square and the tail.
    ends = []
    for sign, level in ((-1, 0.25), (1, 0.75)):
        spread = (tail.squares_cut(measured.clip, level) / d + sign * measured.variance.noise_sd / math.sqrt(d)) * unit
        variance = at_least(found.sampling + spread, 1e-9 * float(np.trace(total)))
        blurred = visible @ at_least(jacobian - sign * found.jacobian.noise_sd * unit, 0.0) @ visible
        ends.append(_sds(found, prior, blurred[None], variance)[0])
    shares = {cause: variance / whole for cause, variance in variances.items()}
    known = (ends[1] < _PLAIN_DOUBT**2 * ends[0]) & ~swamped & (shares["curvature"] < _MATTERS)
    return Diagnosis(shares, swamped, np.where(known, np.sqrt(ends[0] * ends[1]), np.nan))


def warnings_of(found: Diagnosis, names: Sequence[str], cut: float, people: float, prior_gaps: Floats) -> list[str]:
    """`prior_gaps` is how far each estimate lies from its prior's centre, in the prior's deviations."""
    shares = found.shares
    warnings = []
    if found.swamped.any():
        warnings.append(swamped_warning(names, found.swamped))
    noisy = (shares["sampling"] < _NOISY) & (shares["privacy noise"] > _MATTERS) & ~found.swamped
    if noisy.any():
        warnings.append(noise_warning(names, noisy, shares["privacy noise"]))
    mostly_cut = cut > _MANY_CUT * people
    if (clipped := (shares["clipping"] > _MATTERS) | mostly_cut).any():
        warnings.append(
            clipping_warning(names, clipped).followed_by(f"About {min(cut / people, 1):.1%} of contributions were cut.")
        )
    if (unsettled := shares["curvature"] > _MATTERS).any() and not mostly_cut:
        warnings.append(
            Caution(
                "The fit had not converged when the budget ran out",
                f", so the intervals of {named(names, unsettled)} have "
                "been widened and are rough. A predictor may separate the outcome, or the outcome may be too rare for "
                "this epsilon.",
            )
        )
    if people < _FEWEST_PEOPLE * len(names):
        warnings.append(
            Caution("There seem to be few usable rows or people for each parameter", ", and this method assumes many.")
        )
    if (far := np.abs(prior_gaps) > _FAR_OUT).any():
        warnings.append(
            Caution("The rows and the prior disagree", f": {named(names, far)} lies far out in its prior's tail.")
        )
    return warnings
