"""The general model: a prior and a one-row log likelihood, over one vector of unconstrained parameters."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from hushbayes.base.arrays import Floats, Row
from hushbayes.privacy.guards import HeldTable

if TYPE_CHECKING:
    from hushbayes.models.formula.expressions import Expression  # it imports JAX, which conjugate models do without


@dataclass(frozen=True)
class Normal:
    """The normal distribution under which `root @ (x - mean)` is standard."""

    mean: Floats
    root: Floats


class Model(Protocol):
    """Hashable by value, so that repeated fits share their compiled code. `theta` is a JAX vector."""

    @property
    def size(self) -> int: ...

    @property
    def names(self) -> tuple[str, ...]:
        """Of the entries of `theta`."""

    @property
    def columns(self) -> tuple[str, ...]:
        """The table's columns that it reads."""

    @property
    def centred(self) -> Mapping[str, "Expression"]:
        """The numbers whose noisy moments it needs, by name."""

    @property
    def censored(self) -> tuple[str, ...]:
        """The columns whose cells it expects beyond their bounds."""

    @property
    def constants(self) -> tuple[float, ...]:
        """The numbers in its code, which its draws could give away."""

    def log_likelihood(self, theta: Any, row: Row) -> Any: ...

    def log_prior(self, theta: Any) -> Any:
        """Up to a constant, and with the Jacobian of any constraint."""

    def prior_centre(self) -> Floats:
        """Parameters in the middle of the prior."""

    def held_table(self) -> HeldTable:
        """The guard against a model that holds the table itself."""

    def values(self, thetas: Floats) -> dict[str, Floats]:
        """What the user named, for each row of `thetas`."""

    def describe(self) -> dict[str, Any]:
        """The model and its priors, for the receipt."""
