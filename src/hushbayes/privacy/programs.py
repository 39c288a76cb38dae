"""What passes between a Hush program and the trusted core."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from numpy.typing import NDArray

from hushbayes.base.arrays import Floats
from hushbayes.privacy.budget import Neighbours
from hushbayes.privacy.queries import RowFunction


@dataclass(frozen=True)
class Proof:
    """The checker's word that a program's result costs at most `grade`, at these public `arguments`.

    `cost` is the grade's value, rounded up: ε and δ under `dp`, ρ under `zcdp`, and under `rdp` the divergence at
    each of the accountant's orders, infinite where none is known.
    """

    sha256: str
    neighbours: Neighbours
    grade: str  # as it is written
    kind: str
    cost: tuple[float, ...]
    arguments: Mapping[str, Any]
    mechanisms: tuple[str, ...]  # that its text names, whether or not they run


class RowQuery(NamedTuple):
    """`function(public, row)["term"]` is a row's vector, and `gather` gives the columns at some of `rows` positions."""

    function: RowFunction
    public: Floats
    gather: Callable[[NDArray[Any]], Mapping[str, Floats]]
    rows: int
