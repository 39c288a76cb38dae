"""`accuracy`: with probability 1 − β a mechanism's error is at most α; and the ε that a wanted α needs."""

import math
from dataclasses import asdict, dataclass
from numbers import Real
from typing import Any

from scipy.special import ndtri

from hushbayes.base.arguments import positive, whole
from hushbayes.base.errors import HushbayesError, quoted, suggest
from hushbayes.base.keywords import checks_keywords
from hushbayes.privacy.accounting import gdp
from hushbayes.privacy.budget import valid_delta, valid_epsilon
from hushbayes.privacy.charge import rounded

_ERRORS = {
    "laplace": "the noise in every value",
    "gaussian": "the noise in every value",
    "randomized-response": "the error in every level's unbiased share",
    "exponential": "the shortfall of every chosen score from the best",
}


@checks_keywords
@dataclass(frozen=True)
class Accuracy:
    """At (`epsilon`, `delta`), with probability 1 − `beta`, the mechanism's error is at most `alpha`."""

    mechanism: str
    epsilon: float
    delta: float
    alpha: float
    beta: float

    def sentence(self, error: str, unit: float = 1.0) -> str:
        """`error` names what is bounded, and `unit` is the size of 1 in its terms."""
        bound = rounded(self.alpha * unit, up=True, digits=3)
        return f"With probability {100 * (1 - self.beta):.10g}%, {error} is at most {bound:,.12g}."

    def to_dict(self) -> dict[str, Any]:
        return {"statement": self.sentence(_ERRORS[self.mechanism]), **asdict(self)}


def _responses(
    epsilon: float | None, alpha: float | None, beta: float, rows: int | None, levels: int
) -> tuple[float, float]:
    """Hoeffding's bound on each level's share of the answers, over the chance γ that an answer is candid."""
    events = 2 if whole("levels", levels, 2) == 2 else 2 * levels  # two levels' errors are one error
    floor = math.sqrt(math.log(events / beta) / (2 * whole("rows", rows)))
    if epsilon is not None:
        return epsilon, floor * (1 + levels / math.expm1(min(epsilon, 700)))
    assert alpha is not None
    if alpha <= floor:
        raise HushbayesError(f"With {rows:,} rows this bound stays above {floor:.4g} at any epsilon. Ask for less.")
    return math.log1p(levels * floor / (alpha - floor)), alpha


@checks_keywords
def accuracy(
    mechanism: str,
    *,
    epsilon: float | None = None,
    alpha: float | None = None,
    beta: float = 0.05,
    sensitivity: float = 1.0,
    count: int = 1,
    delta: float = 1e-6,
    rows: int | None = None,
    levels: int = 2,
    candidates: int | None = None,
) -> Accuracy:
    """A mechanism's error bound at `epsilon`, or the epsilon at which the bound is `alpha`. It needs no data.

    Args:
        mechanism: "laplace", "gaussian", "randomized-response" or "exponential".
        beta: The chance that the bound fails.
        sensitivity: Of the values together (L1 for Laplace, L2 for Gaussian), or of the exponential mechanism's score.
        count: How many values the bound must hold for at once; or how many choices, each made at `epsilon`.
        delta: For Gaussian noise.
        rows: For randomized response, as is `levels`.
        candidates: How many the exponential mechanism chooses among.
    """
    mechanism = str(mechanism).replace("_", "-").replace(" ", "-")
    if mechanism not in _ERRORS:
        raise HushbayesError(f"{mechanism!r} is not a mechanism.{suggest(mechanism, _ERRORS)}")
    if (epsilon is None) == (alpha is None):
        raise HushbayesError("Give either epsilon, to get the bound alpha, or alpha, to get the epsilon that it needs.")
    if not isinstance(beta, Real) or not 1e-100 <= beta < 1:
        raise HushbayesError(f"beta is the chance that the bound fails, such as 0.05, but it is {quoted(beta)}.")
    epsilon = None if epsilon is None else valid_epsilon(epsilon)
    alpha = None if alpha is None else positive("alpha", alpha)
    sensitivity = positive("sensitivity", sensitivity)
    each = -math.expm1(math.log1p(-beta) / whole("count", count))  # the errors are independent
    delta = valid_delta(delta) if mechanism == "gaussian" else 0.0
    if mechanism == "randomized-response":
        epsilon, alpha = _responses(epsilon, alpha, beta, rows, levels)
    elif mechanism == "gaussian":
        product = sensitivity * -float(ndtri(each / 2))  # of α and μ
        alpha = alpha or product / gdp.mu_of(epsilon, delta)
        epsilon = epsilon or gdp.epsilon_of(max(product / alpha, 1e-100), delta)
    else:
        # Of α and ε: Laplace's tail is exact, and each poor candidate has at most exp(−εα / 2Δ) of the best's chance.
        product = sensitivity * -math.log(each)
        if mechanism == "exponential":
            product = 2 * (product + sensitivity * math.log(whole("candidates", candidates)))
        alpha = alpha or product / (epsilon or 1)
        epsilon = epsilon or product / alpha
    if not math.isfinite(epsilon + alpha):
        raise HushbayesError("The answer is too large for a number. Check alpha and the sensitivity.")
    return Accuracy(mechanism, epsilon, delta, alpha, float(beta))
