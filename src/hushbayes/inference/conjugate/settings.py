"""The four places to put the noise in a conjugate model."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar

from hushbayes.base.arguments import positive, whole
from hushbayes.base.errors import HushbayesError, quoted, suggest
from hushbayes.base.keywords import checks_keywords
from hushbayes.inference.common.method import MOST_DRAWS, with_settings


def _bound(settings: object, name: str, least: int, most: int) -> None:
    """Check a whole setting, and make it a plain int, which a receipt can hold."""
    object.__setattr__(settings, name, whole(name, getattr(settings, name), least, most))


def _one_of(name: str, value: object, *choices: str) -> None:
    if value not in choices:
        raise HushbayesError(f"{name} is {' or '.join(map(repr, choices))}, but it is {quoted(value)}.")


@dataclass(frozen=True, kw_only=True)
class _Noised:
    noise_aware: bool = True
    draws: int = 4_000

    def __post_init__(self) -> None:
        _bound(self, "draws", 2, MOST_DRAWS)
        if not isinstance(self.noise_aware, bool):
            raise HushbayesError(f"noise_aware is true or false, but it is {quoted(self.noise_aware)}.")


@dataclass(frozen=True, kw_only=True)
class Counted(_Noised):
    """A method that does not itself show how many rows were usable, and so buys a noisy count."""

    count_share: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        share = self.count_share
        if isinstance(share, bool) or not isinstance(share, Real) or not (share == 0 or 0.001 <= share <= 0.9):
            raise HushbayesError(f"count_share is 0, or lies between 0.001 and 0.9, but it is {quoted(share)}.")
        object.__setattr__(self, "count_share", float(share))


@checks_keywords
@dataclass(frozen=True, kw_only=True)
class Output(_Noised):
    """Laplace noise on the sufficient statistics.

    Args:
        noise_aware: False gives the plain posterior, which takes the noisy values for exact.
        draws: From the posterior. They are free.
    """

    name: ClassVar[str] = "output"


@checks_keywords
@dataclass(frozen=True, kw_only=True)
class Input(Counted):
    """Noise on each row: randomized response for levels, Gaussian noise for numbers. It has `Output`'s settings, and:

    Args:
        count_share: For levels, the share of epsilon that counts the usable rows. 0 takes every row for usable.
    """

    name: ClassVar[str] = "input"


@checks_keywords
@dataclass(frozen=True, kw_only=True)
class Hellinger(Counted):
    """The exponential mechanism over the posteriors that the rows could give. It has `Input`'s settings, and:

    Args:
        distance: The score: "hellinger", or "tv" for total variation.
    """

    name: ClassVar[str] = "hellinger"
    distance: str = "hellinger"

    def __post_init__(self) -> None:
        super().__post_init__()
        _one_of("distance", self.distance, "hellinger", "tv")


@checks_keywords
@dataclass(frozen=True, kw_only=True)
class OPS:
    """Exact draws from a tempered posterior on a grid, with no other noise.

    Args:
        draws: They share the budget, so more of them are tempered further.
        form: "pure" adds the draws' epsilons. "renyi" composes them by Rényi divergence, and uses delta.
        edge: How near a share may come to 0 or 1. A smaller edge tempers further.
        points: In the grid.
    """

    name: ClassVar[str] = "ops"
    draws: int = 20
    form: str = "pure"
    edge: float = 0.01
    points: int = 2**14

    def __post_init__(self) -> None:
        _bound(self, "draws", 1, MOST_DRAWS)
        _bound(self, "points", 2, 2**20)
        _one_of("form", self.form, "pure", "renyi")
        if not 1e-9 <= positive("edge", self.edge) < 0.5:
            raise HushbayesError(f"edge must be at least 1e-9 and below 0.5, but it is {quoted(self.edge)}.")
        object.__setattr__(self, "edge", float(self.edge))


Settings = Output | Input | Hellinger | OPS
METHODS: dict[str, Any] = {method.name: method for method in (Output, Input, Hellinger, OPS)}


def configured(name: str, settings: Mapping[str, Any]) -> Settings:
    """The method of that name, with those settings. `auto` is `output`."""
    if name != "auto" and name not in METHODS:
        raise HushbayesError(f"{name!r} is not a method for a conjugate family.{suggest(name, ['auto', *METHODS])}")
    hints = dict.fromkeys(["sd", "sigma"], " The rows' deviation is given as a prior: sigma=1.5.")
    method: Settings = with_settings(METHODS.get(name, Output), settings, hints)
    return method
