"""A censored time to an event, whose hazard is constant between public cut points."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from hushbayes.models.families.base import Family
from hushbayes.models.families.links import LOG, Link
from hushbayes.models.left_side import SURVIVAL_EXAMPLE, LeftSide

if TYPE_CHECKING:
    from numpy.random import Generator

    from hushbayes.base.arrays import Floats

WHY_NOT_COX = (
    "Cox regression compares each event with everyone still at risk, so one person moves every term of its likelihood, "
    "which no clipping can bound. A piecewise-exponential model estimates the same hazard ratios from one row at a "
    f"time: use the family survival, with public cut points, as in {SURVIVAL_EXAMPLE}."
)


@dataclass(frozen=True)
class Survival(Family):
    link: Link = LOG

    name = "survival"
    title = "piecewise-exponential proportional-hazards model"
    aliases = ("piecewise-exponential",)
    ratio = "hazard ratio"
    left_side = LeftSide.FOLLOW_UP
    is_event = True

    def log_likelihood(self, event: Any, eta: Any, cumulative_hazard: Any) -> Any:
        return event * eta - cumulative_hazard

    def draw(self, rng: "Generator", eta: "Floats", _: Any) -> "Floats":
        """Draw whether the event comes within one unit of time."""
        return (rng.standard_exponential(eta.shape) < self.link.capped_inverse(eta)).astype(float)
