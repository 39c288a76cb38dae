"""Running a function on each row by itself.

Claim: a row's result depends on that row and on public values alone, and leaves only as the result.
Argument: the function is traced once, on a row with no values. Only that trace runs, under `vmap`, which gives each
    row its own copy. A trace is refused unless all its primitives are JAX's own and are listed in `primitives`. It
    runs in a loop over the rows if batching one of them could let one row reach another.
Not covered: hostile Python that patches JAX, and running time.
"""

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Primitive, jaxpr_as_fun

from hushbayes.base.errors import HushbayesError
from hushbayes.privacy.sums import primitives

_THREEFRY_KEY = "key<fry>"

# What to say of the unlisted primitives that users meet most. These only choose a message: `primitives` decides.
_CALLBACK = "a callback ({name}), which could copy a row out. Remove it."
_SEES_BATCH = "{name}, which lets one row affect another. Remove it."
_REASONS = {
    "pure_callback": _CALLBACK,
    "io_callback": _CALLBACK,
    "debug_callback": _CALLBACK,
    "debug_print": _CALLBACK,
    "custom_vmap_call": _SEES_BATCH,
    "rng_bit_generator": _SEES_BATCH,
    "axis_index": _SEES_BATCH,
    "unvmap_any": _SEES_BATCH,  # from Equinox's error_if
    "svd": (
        "svd, perhaps through pinv, lstsq or a matrix's 2-norm, which one row's infinite value could stall. "
        "Use eigh, qr, cholesky or solve; for a fixed matrix, use NumPy's function."
    ),
}
_UNLISTED = (
    "the primitive {name}, which is not among those known to keep rows apart. "
    "Write that step with ordinary functions of jax.numpy, jax.scipy or jax.lax."
)
_FOREIGN = "another library's primitive named {name}, which could do anything with the rows. Use JAX's own functions."
_UNCLEARED = "{name}, whose memory on an accelerator could still hold another row's values. Use jnp.zeros."
_SIDE_EFFECT = "a side effect ({name}), which could copy a row out. Remove it."


@contextmanager
def usual_rules() -> Iterator[None]:
    """JAX's default rules for mixing shapes, types and devices. Stricter ones would stop a run after its charge."""
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"), jax.transfer_guard("allow"):
        yield


@contextmanager
def row_arithmetic() -> Iterator[None]:
    """Compute in float64, and never stop or print on a row's value. The user's own JAX settings are left alone."""
    with usual_rules(), jax.enable_x64(True), jax.debug_nans(False), jax.debug_infs(False), jax.disable_jit(False):
        yield


def plain_trace(traced: ClosedJaxpr) -> ClosedJaxpr:
    """The trace with JAX's high-level primitives written out. Each hides a computation, and its own batching rule."""
    if not traced.jaxpr.is_high:
        return traced
    return jax.jit(jaxpr_as_fun(traced)).trace(*traced.in_avals).lojax.jaxpr


def _inner(value: Any) -> Iterator[Jaxpr]:
    if isinstance(value, ClosedJaxpr):
        yield value.jaxpr
    elif isinstance(value, Jaxpr):
        yield value
    elif isinstance(value, tuple | list):
        for item in value:
            yield from _inner(item)


def _equations(jaxpr: Jaxpr) -> Iterator[JaxprEqn]:
    """Every equation, innermost first, so that a refusal names the cause and not a `jit` around it."""
    for equation in jaxpr.eqns:
        for inner in _inner(tuple(equation.params.values())):
            yield from _equations(inner)
        yield equation


def _jax_primitives() -> set[Primitive]:
    """The primitives that JAX itself defines. A name proves nothing: any library may give a primitive any name."""
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("jax.") and module]
    return {value for module in modules for value in list(vars(module).values()) if issubclass(type(value), Primitive)}


def _refusal(equation: JaxprEqn, own: set[Primitive]) -> str | None:
    """Why a row function may not have this equation, as a template for the primitive's name. None if it may."""
    if equation.primitive.name not in primitives.ALLOWED:
        return _REASONS.get(equation.primitive.name, _UNLISTED)
    if equation.primitive not in own:
        return _FOREIGN
    if equation.primitive.name == "empty" and 0 not in equation.params["shape"] and jax.default_backend() != "cpu":
        return _UNCLEARED
    # Under vmap, some other key types draw every row's numbers from the first row's key.
    types = {str(getattr(result.aval, "dtype", "")) for result in equation.outvars}
    if any(kind.startswith("key<") and kind != _THREEFRY_KEY for kind in types):
        return _SEES_BATCH
    return _SIDE_EFFECT if equation.effects else None


def _check(jaxpr: Jaxpr) -> None:
    jax_primitives = _jax_primitives()
    for equation in _equations(jaxpr):
        if reason := _refusal(equation, jax_primitives):
            raise HushbayesError("The model uses " + reason.format(name=equation.primitive.name))


def _batches_safely(jaxpr: Jaxpr) -> bool:
    return all(equation.primitive.name in primitives.BATCHED for equation in _equations(jaxpr))


def each_row(function: Callable[[Any, Any], Any], public: Any, rows: Any) -> Any:
    """`function(public, row)` for each row of `rows`, a pytree of arrays whose first axis is the row."""
    if re.search(r"--xla_cpu_enable_fast_math(?!=(?:false|0))", os.environ.get("XLA_FLAGS", ""), re.IGNORECASE):
        raise HushbayesError(
            "XLA_FLAGS has --xla_cpu_enable_fast_math, under which the compiler may drop the steps that bound a row. "
            "Remove that flag."
        )
    one = jax.tree.map(lambda column: jax.ShapeDtypeStruct(column.shape[1:], column.dtype), rows)
    traced, result = jax.make_jaxpr(function, return_shape=True)(public, one)
    traced = plain_trace(traced)
    _check(traced.jaxpr)

    def run(row: Any) -> Any:
        return jaxpr_as_fun(traced)(*jax.tree.leaves((public, row)))

    results = jax.vmap(run)(rows) if _batches_safely(traced.jaxpr) else jax.lax.map(run, rows)
    return jax.tree.unflatten(jax.tree.structure(result), results)


def vet(function: Callable[[Any, Any], Any], public: Any, rows: Any) -> None:
    """Refuse now, on invented rows and before any charge, what `each_row` would refuse later."""
    with row_arithmetic():
        jax.eval_shape(lambda known, invented: each_row(function, known, invented), public, rows)
