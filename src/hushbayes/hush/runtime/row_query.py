"""A row function, as the interpreter hands it to a sampled mechanism."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from numpy.typing import NDArray

from hushbayes.base.arrays import Floats
from hushbayes.privacy.queries import RowFunction


class RowQuery(NamedTuple):
    """`function(public, row)["term"]` is a row's vector, and `gather` gives the columns at some of `rows` positions."""

    function: RowFunction
    public: Floats
    gather: Callable[[NDArray[Any]], Mapping[str, Floats]]
    rows: int
