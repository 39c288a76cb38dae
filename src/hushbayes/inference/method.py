"""The one shape of every inference method."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, NamedTuple, Protocol, runtime_checkable

from hushbayes.base.arrays import Floats
from hushbayes.base.errors import HushbayesError, suggest
from hushbayes.base.progress import Progress
from hushbayes.models.model import Model
from hushbayes.privacy.budget import Budget
from hushbayes.privacy.queries import Oracle

MOST_DRAWS = 100_000


@dataclass(frozen=True)
class Inference:
    """A method's result. All of it is computed from released values."""

    thetas: Floats  # by chain, draw and parameter
    warnings: tuple[str, ...] = ()
    diagnostics: Mapping[str, Any] = field(default_factory=dict)
    model: Model | None = None  # with its default priors as the run scaled them
    chains: Floats | None = None  # the raw Markov chains, if `thetas` were made from some
    widened: bool = False  # whether `thetas` allow for what those chains miss


def with_settings(kind: Any, settings: Mapping[str, Any], hints: Mapping[str, str] | None = None) -> Any:
    """A method of that class. `hints` has what to say of an unknown setting, in place of the nearest known one."""
    known = [each.name for each in fields(kind)]
    for key in settings:
        if key not in known:
            hint = (hints or {}).get(key) or suggest(key, known)
            raise HushbayesError(f"The method {kind.name} has no setting {key!r}.{hint}")
    return kind(**settings)


def refuse_units(budget: Budget, name: str) -> None:
    """For a method whose target treats all rows as independent."""
    if budget.unit is not None:
        raise HushbayesError(
            f"{name} treats rows as independent, so with several rows a person its intervals would be too narrow. "
            "Use the method score, which allows for the correlation within a person."
        )


class Shortfall(NamedTuple):
    """Why a budget is too small for a method, and what would suffice: either of `rows` and `mu`."""

    cause: str
    rows: float
    mu: float
    remedy: str = "the method score"


@runtime_checkable
class Demanding(Protocol):
    """A method that needs a large table or a large budget."""

    def shortfall(self, model: Model, budget: Budget, rows: int, mu: float) -> Shortfall | None:
        """What public facts alone show to be lacking. `mu` is the whole budget's."""


class Method(Protocol):
    """A frozen dataclass of settings, each with a default."""

    name: ClassVar[str]

    def check(self, model: Model, budget: Budget) -> None:
        """Refuse what the method cannot do, before any row is read."""

    def plan(self, oracle: Oracle) -> None:
        """Fix the plan, which charges it."""

    def run(self, model: Model, oracle: Oracle, progress: Progress) -> Inference:
        """Spend what is left of the plan."""
