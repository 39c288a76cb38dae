"""One row's gradient, with each dense layer's part left as the two vectors whose outer product it is.

Claim: the parts, multiplied out, are the gradient.
Argument: the decision is read off the traced gradient itself. A leaf is factored only if the trace computes it as one
    product with nothing to sum over, followed by steps that only move entries. A weight that is used twice, penalised,
    or applied to several vectors has a sum there, so its leaf is formed in full.
Not covered: nothing here bears on privacy. `privacy.sums.batches` clips whatever the parts stand for.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, jaxpr_as_fun

from hushbayes.privacy.sums.isolation import plain_trace

_CALLS = ("jit", "closed_call", "core_call", "remat", "remat2", "checkpoint")
_RESHAPES = ("reshape", "squeeze", "broadcast_in_dim", "copy", "copy_p", "convert_element_type")


@dataclass(frozen=True)
class Layout:
    """How a flat outer product becomes a leaf: each move reshapes, and then permutes the axes."""

    moves: tuple[tuple[tuple[int, ...], tuple[int, ...]], ...] = ()

    def arrange(self, entries: Any, shape: tuple[int, ...]) -> Any:
        for before, axes in self.moves:
            entries = entries.reshape(before).transpose(axes)
        return entries.reshape(shape)


@dataclass(frozen=True)
class _Outer:
    left: Any
    right: Any
    layout: Layout = Layout()

    def transposed(self, shape: tuple[int, ...], axes: tuple[int, ...]) -> "_Outer":
        if not self.layout.moves and axes == (1, 0) and shape == (self.left.size, self.right.size):
            return _Outer(self.right, self.left)  # the usual case, which then moves no memory
        return replace(self, layout=Layout((*self.layout.moves, (shape, axes))))


_Known = tuple[Any, _Outer | None]  # a value, and its factors if it has them


def _outer(equation: JaxprEqn, inputs: Sequence[_Known]) -> _Outer | None:
    """The factors of the equation's result, if it surely has them."""
    name = equation.primitive.name
    settings = equation.params
    if name not in ("dot_general", "transpose", *_RESHAPES):
        return None
    avals: list[Any] = [var.aval for var in (*equation.invars, *equation.outvars)]
    value, factors = inputs[0]
    result = avals[-1]
    if not all(jnp.issubdtype(aval.dtype, jnp.floating) for aval in avals):
        return None
    if name == "dot_general":
        (summed, _), (paired, _) = settings["dimension_numbers"]
        single = all(jnp.shape(value)[axis] == 1 for axis in (*summed, *paired))
        return _Outer(jnp.ravel(value), jnp.ravel(inputs[1][0])) if single else None
    if factors is None:
        return None
    if name == "transpose":
        return factors.transposed(value.shape, tuple(map(int, settings["permutation"])))
    permutes = name == "reshape" and settings.get("dimensions") is not None
    return None if permutes or math.prod(result.shape) != value.size else factors


def _evaluate(traced: ClosedJaxpr, arguments: Sequence[_Known]) -> list[_Known]:
    """Run a trace one equation at a time, into nested calls. The compiler later drops the products left unused."""
    jaxpr = traced.jaxpr
    known: dict[Any, _Known] = {var: (value, None) for var, value in zip(jaxpr.constvars, traced.consts, strict=True)}
    known.update(zip(jaxpr.invars, arguments, strict=True))

    def read(var: Any) -> _Known:
        return (var.val, None) if isinstance(var, Literal) else known[var]

    for equation in jaxpr.eqns:
        inputs = list(map(read, equation.invars))
        inner = equation.params.get("jaxpr")
        if equation.primitive.name in _CALLS and inner is not None:
            results = _evaluate(inner if isinstance(inner, ClosedJaxpr) else ClosedJaxpr(inner, ()), inputs)
        else:
            free = list(dict.fromkeys(var for var in equation.invars if not isinstance(var, Literal)))
            alone = jaxpr.replace(constvars=[], invars=free, outvars=equation.outvars, eqns=[equation])
            values = jaxpr_as_fun(ClosedJaxpr(alone, ()))(*(known[var][0] for var in free))
            results = [(value, _outer(equation, inputs)) for value in values]
        known.update(zip(equation.outvars, results, strict=True))
    return list(map(read, jaxpr.outvars))


def factored(traced: ClosedJaxpr, arguments: Sequence[Any], fast: bool) -> list[tuple[tuple[Any, ...], Layout]]:
    """Each result of the trace as two factors or as one flat vector, with its layout."""
    return [
        ((outer.left, outer.right), outer.layout)
        if fast and outer and min(outer.left.size, outer.right.size) > 1
        else ((jnp.ravel(value),), Layout())
        for value, outer in _evaluate(traced, [(argument, None) for argument in arguments])
    ]


def _constants(value: Any) -> Iterator[Any]:
    if isinstance(value, ClosedJaxpr):
        yield from value.consts
        value = value.jaxpr
    if isinstance(value, Jaxpr):
        for equation in value.eqns:
            yield from (var.val for var in equation.invars if isinstance(var, Literal))
            yield from _constants(tuple(equation.params.values()))
    elif isinstance(value, tuple | list):
        for item in value:
            yield from _constants(item)


class RowGradient:
    """A one-example loss and its gradient, traced once on an example with no values."""

    def __init__(self, loss: Callable[[Any, Any], Any], params: Any, example: Any, fast: bool = True) -> None:
        self.traced = plain_trace(jax.make_jaxpr(jax.value_and_grad(loss))(params, example))
        self.shapes = [jnp.shape(leaf) for leaf in jax.tree.leaves(params)]
        self._fast = fast
        self.layouts: list[Layout] = []
        _, parts = jax.eval_shape(self, params, example)
        self.sizes = [tuple(factor.size for factor in part) for part in parts]

    def held(self) -> list[Any]:
        """The arrays that the loss closes over, also inside its own `jit` or `scan`."""
        return list(_constants(self.traced))

    def __call__(self, params: Any, example: Any) -> tuple[Any, list[tuple[Any, ...]]]:
        """The loss, and for each leaf of the parameters its gradient's one or two vectors."""
        ((loss,), _), *leaves = factored(self.traced, jax.tree.leaves((params, example)), self._fast)
        self.layouts = [layout for _, layout in leaves]
        return loss[0], [tuple(factor.astype(jnp.float32) for factor in part) for part, _ in leaves]
