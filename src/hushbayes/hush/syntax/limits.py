"""How large a program may be. Past these, it is refused before any work that grows with it."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from threading import Lock

MAX_SOURCE = 100_000  # characters
MAX_NESTING = 200  # levels of the syntax tree; each `let`, `mlet` and operator in a chain is one
MAX_DIGITS = 100  # characters of a number, and the size of its exponent
MAX_ITEMS = 500  # of a written list or tuple, a pattern, or a run of arguments
MAX_TYPE = 2_000  # constructors in one inferred type

_depths: list[int] = []  # Python's own recursion limit, then each that is asked for now
_changing = Lock()


@contextmanager
def stack_of(depth: int) -> Iterator[None]:
    """Python has one recursion limit for all threads, so it falls only when none of them needs it."""
    with _changing:
        _depths.extend([depth] if _depths else [sys.getrecursionlimit(), depth])
        sys.setrecursionlimit(max(_depths))
    try:
        yield
    finally:
        with _changing:
            del _depths[_depths.index(depth, 1)]
            sys.setrecursionlimit(max(_depths) if _depths[1:] else _depths.pop())


def deep_stack() -> AbstractContextManager[None]:
    """Room to recurse over any tree within the limits, which needs several frames a level."""
    return stack_of(30 * MAX_NESTING)
