"""What a user asks to have fitted, and the shape of a release that is ready to be made."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from hushbayes.api.names import check_where
from hushbayes.privacy.charge import Account, Charge
from hushbayes.privacy.rng import Entropy
from hushbayes.release.release import Release
from hushbayes.schema.dialect import Dialect
from hushbayes.schema.schema import Schema


@dataclass(frozen=True)
class Request:
    """The fields but the last two are `fit`'s arguments of the same names."""

    model: Any
    family: str | None = None
    priors: Mapping[str, Any] | None = None
    method: Any = "auto"
    where: str | None = None
    rows: int | None = None
    # What its cost is to be composed with, if anything. Then "auto" must keep to Gaussian noise over all rows.
    composed: str = ""
    # Columns over which no cohort or term is refused: their entries are invented, or a refusal would not be free.
    unsure: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        check_where(self.where)

    @property
    def subject(self) -> str:
        model = self.model if isinstance(self.model, str) else getattr(self.model, "__name__", "a NumPyro model")
        return f"{model}, where {self.where}" if self.where else model


class Task(Protocol):
    """A release that has passed every check that needs no rows."""

    @property
    def cost(self) -> Charge: ...

    @property
    def schema(self) -> Schema:
        """Of the columns in use alone."""

    @property
    def censored(self) -> tuple[str, ...]:
        """The columns whose cells it expects beyond their bounds."""

    @property
    def constants(self) -> Iterable[float]:
        """The numbers that it would publish as they stand, apart from the schema's."""

    def public(self) -> dict[str, Any]:
        """What its receipt will list as public."""

    def check_size(self, data: Any, dialect: Dialect) -> None:
        """Make those refusals of `read` that follow from the table's size. The schema may be an invented one."""

    def read(
        self, data: Any, dialect: Dialect, entropy: Entropy, account: Account, progress: bool
    ) -> Callable[[], Release]:
        """Read the table, with the checks that need its rows. Only calling the result charges `account`."""
