"""Naming the nearest keyword when a public function, class or method is given one that it does not take."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

from hushbayes.base.errors import KeywordError, suggest

Public = TypeVar("Public", bound=Callable[..., Any])

_RECEIVERS = ("self", "cls")


def _checking(function: Callable[..., Any], title: str) -> Callable[..., Any]:
    parameters = inspect.signature(function).parameters.values()
    if any(one.kind is one.VAR_KEYWORD for one in parameters):
        return function
    known = [one.name for one in parameters if one.kind in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY)]
    offered = [name for name in known if name not in _RECEIVERS]

    @functools.wraps(function)
    def checked(*args: Any, **keywords: Any) -> Any:
        for keyword in keywords:
            if keyword not in known:
                advice = suggest(keyword, offered) or " It takes none."
                raise KeywordError(f"{title}() got an unexpected keyword argument {keyword!r}.{advice}")
        return function(*args, **keywords)

    return checked


def _check_methods(cls: type) -> None:
    """Inherited methods are wrapped too, on `cls` itself, so that its bases need no decorator."""
    for name in dir(cls):
        if name.startswith("_") and name != "__init__":
            continue
        member = inspect.getattr_static(cls, name)
        title = cls.__name__ if name == "__init__" else f"{cls.__name__}.{name}"
        if isinstance(member, classmethod | staticmethod):
            setattr(cls, name, type(member)(_checking(member.__func__, title)))
        elif inspect.isfunction(member):
            setattr(cls, name, _checking(member, title))


def checks_keywords(public: Public) -> Public:
    """Make a function, or a class and its public methods, raise `KeywordError` for an unknown keyword.

    On a dataclass it goes above `@dataclass`, which writes the `__init__` that it wraps.
    """
    if inspect.isclass(public):
        _check_methods(public)
        return cast("Public", public)
    return cast("Public", _checking(public, public.__name__))
