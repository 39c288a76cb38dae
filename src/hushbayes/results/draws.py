"""A NumPyro model's draws, which NumPyro's `Predictive` can take as they are.

By default `Predictive` takes the first axis alone for the draws. It would then pass a whole chain to the model as
one value, which can broadcast against the rows and give a wrong answer with no error. It learns the axes in one
place: its constructor reads `shape[:batch_ndims]` from each of `items()`. So that one caller is told of both axes,
and runs as it does with `batch_ndims=2`. Every other caller sees an ordinary dict.
"""

import inspect
from dataclasses import dataclass
from types import FrameType, SimpleNamespace
from typing import Any

import jax

from hushbayes.base.arrays import Floats

_PREDICTIVE = ("numpyro.infer.util", "Predictive.__init__")


@dataclass(frozen=True)
class _ChainsAndDraws:
    """Stands in for an array's shape. Its leading part is always the chains and the draws."""

    shape: tuple[int, ...]

    def __getitem__(self, leading: slice) -> tuple[int, ...]:
        return self.shape[:2]


def _is_predictive_with_one_axis(caller: FrameType | None) -> bool:
    if caller is None or (caller.f_globals.get("__name__"), caller.f_code.co_qualname) != _PREDICTIVE:
        return False
    return caller.f_locals.get("batch_ndims") == 1


class NumPyroDraws(dict[str, Floats]):
    """Each parameter's draws, by chain and draw."""

    def items(self) -> Any:
        frame = inspect.currentframe()
        if _is_predictive_with_one_axis(frame and frame.f_back):
            return [(name, SimpleNamespace(shape=_ChainsAndDraws(self[name].shape))) for name in self]
        return super().items()


def _flatten(draws: dict[str, Floats]) -> tuple[list[Any], tuple[str, ...]]:
    names = tuple(sorted(draws))
    return [(jax.tree_util.DictKey(name), draws[name]) for name in names], names


def _unflatten(names: tuple[str, ...], arrays: Any) -> Any:
    """A plain dict, since what JAX computes from the draws need not be by chain and draw."""
    return dict(zip(names, arrays, strict=True))


# JAX takes a subclass of dict for a single leaf, unless it is registered.
jax.tree_util.register_pytree_with_keys(NumPyroDraws, _flatten, _unflatten)
