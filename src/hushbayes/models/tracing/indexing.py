"""Finding an index that passes its array's end. JAX raises no error there: it gives the last entry, or NaN."""

from collections.abc import Callable, Collection
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, jaxpr_as_fun
from jax.lax import GatherScatterMode

from hushbayes.base.arrays import Row
from hushbayes.base.errors import HushbayesError
from hushbayes.models.tracing.probes import Probes


def _is_unguarded_lookup(equation: JaxprEqn) -> bool:
    """Whether this indexes an array, and the user did not say what to do past its end."""
    if equation.primitive.name != "gather":
        return False
    mode = equation.params["mode"]
    fill = equation.params["fill_value"]
    fills_with_nan = mode == GatherScatterMode.FILL_OR_DROP and (fill is None or np.isnan(fill))
    return bool(mode == GatherScatterMode.PROMISE_IN_BOUNDS or fills_with_nan)


def _with_mode(part: Any, mode: GatherScatterMode) -> Any:
    """A trace, or one of an equation's parameters, with this mode for every unguarded lookup in it."""
    if isinstance(part, Jaxpr):
        return part.replace(eqns=[_equation_with_mode(equation, mode) for equation in part.eqns])
    if isinstance(part, ClosedJaxpr):
        return part.replace(jaxpr=_with_mode(part.jaxpr, mode))
    if type(part) is tuple:
        return tuple(_with_mode(item, mode) for item in part)
    return part


def _equation_with_mode(equation: JaxprEqn, mode: GatherScatterMode) -> JaxprEqn:
    params = {name: _with_mode(value, mode) for name, value in equation.params.items()}
    if _is_unguarded_lookup(equation):
        dtype = equation.outvars[0].aval.dtype  # type: ignore[attr-defined]
        if np.issubdtype(dtype, np.floating):
            params |= {"mode": mode, "fill_value": np.nan}
        elif np.issubdtype(dtype, np.signedinteger):
            params |= {"mode": mode, "fill_value": np.iinfo(dtype).min}
    return equation.replace(params=params)


def _passes_an_end(function: Callable[[Row], Any], rows: Row) -> Any:
    """For each row, whether the function's value depends on what a lookup gives past an array's end."""
    traced = jax.make_jaxpr(jax.vmap(function))(rows)
    modes = (GatherScatterMode.CLIP, GatherScatterMode.FILL_OR_DROP)
    versions = [jaxpr_as_fun(_with_mode(traced, mode)) for mode in modes]
    clipped, filled = jax.jit(lambda *columns: [version(*columns)[0] for version in versions])(*jax.tree.leaves(rows))
    # Only a gross difference counts, since the compiler may round the two versions differently.
    return np.isfinite(clipped) & ~np.isclose(clipped, filled, rtol=0.01, atol=0.01)


def check_indices(function: Callable[[Row], Any], probes: Probes, unsure: Collection[str] = ()) -> None:
    """Refuse a function of one row that some row of the schema takes past an array's end.

    The `unsure` columns' entries are not the user's, so they are never blamed.
    """
    passes = _passes_an_end(function, probes.rows)
    cause = "" if unsure or not passes.any() else "some rows that the schema allows"
    for name in probes.values:
        always = probes.of(name, passes).all(axis=1)
        if name not in unsure and always.any() and not always.all():
            cause = probes.described(name, int(always.argmax()))
            break
    if cause:
        raise HushbayesError(
            f"An index passes the end of its array for {cause}. JAX would silently use the last entry, or drop those "
            "rows. Indices count from 0: subtract 1 from codes that start at 1, or give the array an entry for each "
            'level. To use the last entry on purpose, write array.at[index].get(mode="clip").'
        )
