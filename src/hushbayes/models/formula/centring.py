"""center(x) and scale(x). A run releases the noisy moments first, and then compiles its model again with them."""

from collections.abc import Mapping
from typing import Any

from lark import Tree

from hushbayes.models.formula.syntax import Source, called

Moments = Mapping[str, tuple[float, float]]
"""From what is centred, as it is written, to its mean and its standard deviation."""

CENTRING = ("center", "centre", "scale")


def guessed_moments(lower: float, upper: float) -> tuple[float, float]:
    """They stand in while a model is checked."""
    return (lower + upper) / 2, (upper - lower) / 4


def _takes_any_number(node: Any, place: int) -> bool:
    """Whether the node's child at that place may have any range."""
    if node.data == "product":
        return place == 0 or node.children[place - 1] != "/"
    if node.data == "power":
        exponent = node.children[1]
        return place == 0 and exponent.data == "number" and exponent.children[0].isdecimal()
    return node.data != "given" and called(node) in (None, "I", "abs", "offset")


def check_places(source: Source, node: Tree, allowed: bool = True) -> None:
    """A centred number's range is known only after the charge, so nothing may then turn on it."""
    if called(node) in CENTRING and not allowed:
        raise source.error(
            node,
            f"{called(node)}() can be added, multiplied, compared or raised to a whole power, but cannot stand here. "
            "Write scale(log(x)) for a function of x. For its missing cells, write center(fill(x, 0)) + is_missing(x).",
        )
    for place, child in enumerate(node.children):
        if isinstance(child, Tree):
            check_places(source, child, allowed and _takes_any_number(node, place))
