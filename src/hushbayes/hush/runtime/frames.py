"""Where a function keeps its names, and patterns that put values there."""

from collections.abc import Callable, Mapping
from operator import itemgetter

from hushbayes.hush.runtime.values import Failure, Frame, Step, Value
from hushbayes.hush.syntax import tree as s

Matcher = Callable[[Value, Frame], bool]


class Layout:
    """One function's frame, in which each binder has a place of its own."""

    def __init__(self, size: int) -> None:
        self.size = size

    def place(self) -> int:
        self.size += 1
        return self.size - 1


class Scope:
    """How to fetch each name: `local` ones from the frame, and `known` ones, the definitions, without it."""

    def __init__(self, known: Mapping[str, Step], local: Mapping[str, Step], layout: Layout) -> None:
        self.known = known
        self.local = local
        self.layout = layout

    def fetch(self, name: str) -> Step:
        return self.local[name] if name in self.local else self.known[name]

    def with_name(self, name: str | None, fetch: Step) -> "Scope":
        return Scope(self.known, {**self.local, name: fetch}, self.layout) if name else self

    def with_place(self, name: str | None, place: int) -> "Scope":
        return self.with_name(name, itemgetter(place))


def matcher(pattern: s.Pattern, scope: Scope) -> tuple[Matcher, Scope]:
    """A test of a value that also stores the pattern's names, and the scope with those names."""
    if isinstance(pattern, s.NamePattern):
        place = scope.layout.place()

        def store(value: Value, frame: Frame) -> bool:
            frame[place] = value
            return True

        return store, scope.with_place(pattern.name, place)
    parts = []
    for child in pattern.children():
        assert isinstance(child, s.Pattern)
        part, scope = matcher(child, scope)
        parts.append(part)

    def each(values: Value, frame: Frame) -> bool:
        for part, value in zip(parts, values, strict=True):  # noqa: SIM110 (a loop is faster)
            if not part(value, frame):
                return False
        return True

    match pattern:
        case s.ConsPattern():
            head, tail = parts
            return lambda value, frame: value.length > 0 and head(value.head, frame) and tail(value.tail, frame), scope
        case s.ListPattern():
            return lambda value, frame: value.length == len(parts) and each(value, frame), scope
        case s.FamilyPattern(family=family):
            return lambda value, frame: value.kind == family and each(value.parts, frame), scope
    return each, scope


def binding(pattern: s.Pattern, source: Step, scope: Scope, body: Callable[[Scope], Step]) -> Step:
    """Match `source` against the pattern, and go on with `body`."""
    matches, inner = matcher(pattern, scope)
    rest = body(inner)

    def step(frame: Frame) -> Value:
        if not matches(source(frame), frame):
            raise Failure("a value does not fit its pattern", pattern.span)
        return rest(frame)

    return step
