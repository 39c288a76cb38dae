"""Constraints between simple types: equalities, and flows that let an `int` stand for a `real`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from hushbayes.hush.syntax import limits
from hushbayes.hush.syntax.diagnostics import InvalidProgram, Span
from hushbayes.hush.syntax.types import Type


class Unknown:
    """A type, or a kind of monad, that is not known yet."""

    def __init__(self, *, numeric: bool = False, default: str = "unit") -> None:
        self.link: Open | None = None
        self.numeric = numeric
        self.default = default


class Known(NamedTuple):
    """As `Type`, but `M T` and `model T` are "monad" of a kind and `T`, so that the kind can be unknown."""

    name: str
    args: tuple[Open, ...] = ()


Open = Unknown | Known
INT = Known("int")
REAL = Known("real")
BOOL = Known("bool")


def opened(type_: Type, variables: Mapping[str, Open]) -> Open:
    args = tuple([opened(arg, variables) for arg in type_.args])
    if type_.name in ("M", "model"):
        return Known("monad", (Known(type_.name), *args))
    return variables.get(type_.name) or Known(type_.name, args)


def resolve(type_: Open) -> Open:
    root = type_
    while isinstance(root, Unknown) and root.link is not None:
        root = root.link
    while isinstance(type_, Unknown) and type_.link is not None:
        type_.link, type_ = root, type_.link
    return root


def closed(type_: Open, span: Span, *, final: bool = True) -> Type:
    """The simple type, with defaults for what nothing settled; or, unless `final`, with `_` there."""
    _parts(type_, span)

    def close(part: Open) -> Type:
        part = resolve(part)
        if isinstance(part, Unknown):
            if part.numeric:
                return Type("int" if final else "number")
            return Type(part.default if final or part.default == "M" else "_")
        args = tuple([close(arg) for arg in part.args])
        return Type(args[0].name, args[1:]) if part.name == "monad" else Type(part.name, args)

    return close(type_)


def _parts(type_: Open, span: Span) -> list[Open]:
    """Every part of a type. Sharing lets a short program have a huge one, hence the limit."""
    parts: list[Open] = []
    level = [resolve(type_)]
    for _ in range(limits.MAX_NESTING + 2):
        parts += level
        if len(parts) > limits.MAX_TYPE:
            break
        if not (level := [resolve(arg) for part in level if isinstance(part, Known) for arg in part.args]):
            return parts
    raise InvalidProgram("H002", "the type of this is too large", span, "nest fewer tuples, lists and functions")


def _numeric(type_: Open) -> bool:
    return type_.numeric if isinstance(type_, Unknown) else type_.name in ("int", "real")


class Constraints:
    """Flows between numbers wait until `solve`, which makes `real` only what must be."""

    def __init__(self) -> None:
        self._undecided: list[tuple[Open, Open, Span]] = []
        self._numbers: list[tuple[Open, Open, Span]] = []

    def equal(self, actual: Open, wanted: Open, span: Span) -> None:
        _parts(actual, span)
        if not self._unify(actual, wanted, span):
            raise _mismatch(actual, wanted, span)

    def flow(self, actual: Open, wanted: Open, span: Span) -> None:
        """A value of type `actual` is used where `wanted` is expected."""
        actual = resolve(actual)
        wanted = resolve(wanted)
        if _numeric(actual) or _numeric(wanted):
            for side in (actual, wanted):
                if isinstance(side, Unknown):
                    side.numeric = True
                elif not _numeric(side):
                    raise _mismatch(actual, wanted, span)
            self._numbers.append((actual, wanted, span))
        elif isinstance(actual, Unknown) and isinstance(wanted, Unknown):
            self._undecided.append((actual, wanted, span))
        elif isinstance(actual, Known) and isinstance(wanted, Known) and actual.name == wanted.name == "fun":
            _parts(actual, span)
            self.flow(wanted.args[0], actual.args[0], span)
            self.flow(actual.args[1], wanted.args[1], span)
        else:
            self.equal(actual, wanted, span)

    def settle(self) -> None:
        """Retry the flows between two unknowns, until none of them learns more."""
        count = -1
        while count != len(self._undecided):
            waiting = self._undecided
            self._undecided = []
            count = len(waiting)
            for flow in reversed(waiting):
                self.flow(*flow)

    def solve(self) -> None:
        self.settle()
        for flow in self._undecided:
            self.equal(*flow)
        onward: dict[Open, list[tuple[Open, Span]]] = {}
        for actual, wanted, span in self._numbers:
            onward.setdefault(resolve(actual), []).append((resolve(wanted), span))
        reached: list[Open] = [REAL]
        while reached:
            for wanted, span in onward.pop(reached.pop(), []):
                if wanted == INT:
                    raise _mismatch(REAL, INT, span)
                if isinstance(wanted, Unknown):
                    wanted.link = REAL
                    reached.append(wanted)

    def _unify(self, left: Open, right: Open, span: Span) -> bool:
        left = resolve(left)
        right = resolve(right)
        if left is right:
            return True
        if isinstance(left, Unknown):
            if isinstance(right, Unknown):
                right.numeric |= left.numeric
            elif (left.numeric and not _numeric(right)) or any(part is left for part in _parts(right, span)):
                return False
            left.link = right
            return True
        if isinstance(right, Unknown):
            return self._unify(right, left, span)
        same = left.name == right.name and len(left.args) == len(right.args)
        return same and all(self._unify(a, b, span) for a, b in zip(left.args, right.args, strict=True))


def _mismatch(actual: Open, wanted: Open, span: Span) -> InvalidProgram:
    have = closed(actual, span, final=False)
    want = closed(wanted, span, final=False)
    names = {have.name, want.name}
    if names == {"M", "model"}:
        hint = "a `model` holds no mechanism and an `M` holds no `observe`; go between them with `infer` and `sample`"
    elif names == {"int", "real"}:
        hint = "a point or `/` makes a `real`, and a `real` is never accepted as an `int`"
    elif have.name in ("M", "model") and want.name != have.name:
        hint = "name its result with `mlet x = .. in`"
    elif want.name in ("M", "model") and want.name != have.name:
        hint = "write `return` before a plain value"
    elif len(names) == 2 and "fun" in names:
        hint = "check the number of arguments, and the parentheses around them"
    elif str(have).replace("int", "real") == str(want).replace("int", "real"):
        hint = "only a whole `int` is accepted as a `real`; convert a list with `map (fun x -> x)`"
    else:
        hint = "change the expression, or the type that is declared for it"
    return InvalidProgram("H005", f"expected `{want}`, found `{have}`", span, hint)
