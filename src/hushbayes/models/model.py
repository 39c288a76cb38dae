"""The general model: a prior and a one-row log likelihood, over one vector of unconstrained parameters."""

from dataclasses import dataclass
from typing import Any, Protocol

from hushbayes.contract.queries import Floats, Row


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

    def log_likelihood(self, theta: Any, row: Row) -> Any: ...

    def log_prior(self, theta: Any) -> Any:
        """Up to a constant, and with the Jacobian of any constraint."""

    def prior_centre(self) -> Floats:
        """Parameters in the middle of the prior."""

    def check_table(self, rows: int) -> None:
        """Refuse a model that seems to hold a table of this many rows itself."""

    def values(self, thetas: Floats) -> dict[str, Floats]:
        """What the user named, for each row of `thetas`."""

    def describe(self) -> dict[str, Any]:
        """The model and its priors, for the receipt."""
