"""Successes out of a known number of trials."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from hushbayes.models.families.base import Family
from hushbayes.models.families.bernoulli import Bernoulli
from hushbayes.models.families.links import LOGIT, Link
from hushbayes.models.left_side import LeftSide
from hushbayes.schema.hints import Use

if TYPE_CHECKING:
    from numpy.random import Generator

    from hushbayes.base.arrays import Floats


@dataclass(frozen=True)
class Binomial(Family):
    link: Link = LOGIT

    name = "binomial"
    title = "binomial logistic regression"
    aliases = ("logistic", "logit")  # not bernoulli's, so that they work with trials too
    known_as = "logistic"
    quantity = "probability"
    ratio = "odds ratio"
    left_side = LeftSide.TRIALS
    use = Use.BINARY  # without trials; with them, the formula itself says that the columns are counts
    is_count = True

    def log_likelihood(self, y: Any, eta: Any, trials: Any) -> Any:
        from jax.nn import softplus
        from jax.scipy.special import gammaln

        log_choices = gammaln(trials + 1) - gammaln(y + 1) - gammaln(trials - y + 1)
        return log_choices + y * eta - trials * softplus(eta)

    def draw(self, rng: "Generator", eta: "Floats", trials: Any) -> "Floats":
        import numpy as np

        whole_trials = np.asarray(trials, np.int64)
        return np.asarray(rng.binomial(whole_trials, self.link.inverse(eta)), float)

    def substitute(self, left_side: LeftSide) -> Family | None:
        # As in R, a binomial outcome without trials has one trial.
        return Bernoulli(self.link) if left_side is LeftSide.VALUE else None
