"""A bisection that ends on the safe side."""

from collections.abc import Callable


def edge(safe: Callable[[float], bool], good: float, bad: float, tolerance: float) -> float:
    """The point nearest `bad` that was seen to be safe. Both ends are positive, and `good` is safe."""
    while abs(good / bad - 1) > tolerance:
        middle = good**0.5 * bad**0.5
        if safe(middle):
            good = middle
        else:
            bad = middle
    return good
