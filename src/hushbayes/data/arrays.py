"""Arrays whose first axis is the person, as rows. Their types and their other axes are public."""

from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from hushbayes.base.errors import HushbayesError
from hushbayes.data.table import Table

_CELLS_AT_ONCE = 2**22


@dataclass(frozen=True)
class Examples:
    """A pytree of arrays. A row that is not `usable` must contribute nothing; `notices` are for the custodian alone."""

    arrays: Any = field(repr=False)
    usable: NDArray[np.bool_] = field(repr=False)
    notices: tuple[str, ...] = field(default=(), repr=False)

    @classmethod
    def of_table(cls, table: Table) -> "Examples":
        return cls(dict(table.columns), table.usable)


def checked_array(leaf: Any) -> NDArray[Any]:
    # The type that NumPy infers for a list or a frame depends on single cells, so only real arrays will do.
    if not isinstance(leaf, np.ndarray | jax.Array) or np.ma.isMaskedArray(leaf):
        raise HushbayesError(
            f"data must be NumPy or JAX arrays, alone or in a tuple or dict, but it holds a {type(leaf).__name__}. "
            "Convert it with an explicit dtype, or give a table with a schema."
        )
    if leaf.ndim == 0 or leaf.dtype.kind not in "biuf":
        raise HushbayesError("Each array in data needs a first axis of rows, and a boolean, integer or float dtype.")
    return np.asarray(leaf)


def read_arrays(data: Any) -> Examples:
    """The arrays as they are, with no copy. Row i is usable if its own cells are all finite."""
    arrays = jax.tree.map(checked_array, data)
    leaves = jax.tree.leaves(arrays)
    if len({len(leaf) for leaf in leaves}) > 1:
        raise HushbayesError("The arrays in data differ in length. The first axis of each must be the row.")
    if not leaves or not len(leaves[0]):
        raise HushbayesError("data has no rows.")
    usable = np.ones(len(leaves[0]), bool)
    for leaf in leaves:
        if leaf.dtype.kind == "f":
            step = max(1, _CELLS_AT_ONCE // max(leaf[0].size, 1))
            for start in range(0, len(leaf), step):
                usable[start : start + step] &= np.isfinite(leaf[start : start + step]).all(tuple(range(1, leaf.ndim)))
    bad = len(usable) - np.count_nonzero(usable)
    notices = (f"left out {bad:,} row{'s' * int(bad != 1)} with a cell that is not finite",) if bad else ()
    return Examples(arrays, usable, notices)
