"""Quantifier-free terms over simple types. Equal terms are one object, and constructors fold what is plain.

Every term has a value. An operation outside its domain, such as `x / 0` or `head []`, has one that nothing is known of.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from fractions import Fraction
from threading import Lock
from typing import Any
from weakref import WeakValueDictionary

from hushbayes.hush.syntax.types import BOOL, INT, REAL, Type

CODE = Type("code")  # the one sort of functions and computations: a piece of code with what it captured
_MAX_FOLDED_BITS = 4096


class Term:
    """A symbol `op` applied to `args`.

    `data` tells apart the symbols that share an `op`. `runs` has bit 1 or 2 set if a variable of that run occurs.
    """

    __slots__ = ("__weakref__", "args", "data", "op", "runs", "sort")

    def __init__(self, op: str, args: tuple[Term, ...], sort: Type, data: Any, runs: int) -> None:
        self.op = op
        self.args = args
        self.sort = sort
        self.data = data
        self.runs = runs

    def __repr__(self) -> str:
        if self.op in ("var", "const"):
            return f"{self.data}{f'@{self.runs}' if self.runs else ''}"
        return f"({' '.join([self.op, *map(repr, self.args)])})"


_interned: WeakValueDictionary[Hashable, Term] = WeakValueDictionary()
_interning = Lock()


def make(op: str, args: Iterable[Term], sort: Type, data: Hashable = None) -> Term:
    """An application. The solver takes any `op` that it does not know for an uninterpreted function."""
    args = tuple(args)
    key = (op, args, sort, data)
    if (term := _interned.get(key)) is None:
        runs = 0
        for arg in args:
            runs |= arg.runs
        with _interning:  # another thread may have made it since
            term = _interned.setdefault(key, Term(op, args, sort, data, runs))
    return term


def fresh(name: str | None, sort: Type, run: int = 0) -> Term:
    """A new variable. `run` only guides which pairs of terms get facts, so no proof rests on it."""
    return Term("var", (), CODE if sort.name in ("fun", "M") else sort, name, run)


def subterms(roots: Iterable[Term], seen: set[Term]) -> Iterator[Term]:
    """Each term not yet in `seen`, after its arguments."""
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        term, ready = stack.pop()
        if ready:
            yield term
        elif term not in seen:
            seen.add(term)
            stack.append((term, True))
            stack += [(arg, False) for arg in reversed(term.args) if arg not in seen]


def number(value: int | Fraction) -> Term:
    return make("const", (), INT if isinstance(value, int) else REAL, value)


TRUE = make("const", (), BOOL, True)
FALSE = make("const", (), BOOL, False)
ZERO = number(0)
ONE = number(1)


def truth(value: bool) -> Term:
    return TRUE if value else FALSE


def not_(term: Term) -> Term:
    if term.op == "const":
        return truth(not term.data)
    return term.args[0] if term.op == "not" else make("not", (term,), BOOL)


def and_(*terms: Term) -> Term:
    return _junction("and", TRUE, terms)


def or_(*terms: Term) -> Term:
    return _junction("or", FALSE, terms)


def _junction(op: str, unit: Term, terms: tuple[Term, ...]) -> Term:
    parts = dict.fromkeys(part for term in terms for part in (term.args if term.op == op else (term,)))
    parts.pop(unit, None)
    if not_(unit) in parts or any(part.op == "not" and part.args[0] in parts for part in parts):
        return not_(unit)
    return make(op, parts, BOOL) if len(parts) > 1 else next(iter(parts), unit)


def implies(premise: Term, conclusion: Term) -> Term:
    return or_(not_(premise), conclusion)


def real(term: Term) -> Term:
    if term.sort != INT:
        return term
    return number(Fraction(term.data)) if term.op == "const" else make("to_real", (term,), REAL)


def coerce(term: Term, sort: Type) -> Term:
    return real(term) if sort == REAL else term


def _alike(a: Term, b: Term) -> tuple[Term, Term]:
    return (a, b) if a.sort == b.sort else (real(a), real(b))


def ite(test: Term, a: Term, b: Term) -> Term:
    a, b = _alike(a, b)
    if a is b:
        return a
    if test.op == "const":
        return a if test.data else b
    return make("ite", (test, a, b), a.sort)


def eq(a: Term, b: Term) -> Term:
    a, b = _alike(a, b)
    if a is b or a.op == b.op == "const":
        return truth(a.data == b.data)
    return make("=", (a, b), BOOL)


def le(a: Term, b: Term) -> Term:
    a, b = _alike(a, b)
    if a is b or a.op == b.op == "const":
        return truth(a is b or a.data <= b.data)
    return make("<=", (a, b), BOOL)


def lt(a: Term, b: Term) -> Term:
    return not_(le(b, a))


def positive(term: Term) -> Term:
    return lt(ZERO, term)


def _foldable(a: Term, b: Term) -> bool:
    """Whether both are constants, and short: repeated squaring would otherwise build a number too long to print."""
    if a.op != "const" or b.op != "const":
        return False
    return sum(part.bit_length() for term in (a, b) for part in term.data.as_integer_ratio()) < _MAX_FOLDED_BITS


def _is(term: Term, value: int) -> bool:
    return term.op == "const" and term.data == value


def add(a: Term, b: Term) -> Term:
    a, b = _alike(a, b)
    if _foldable(a, b):
        return number(a.data + b.data)
    if _is(a, 0):
        return b
    return a if _is(b, 0) else make("+", (a, b), a.sort)


def total(terms: Iterable[Term]) -> Term:
    result = ZERO
    for term in terms:
        result = add(result, term)
    return result


def neg(term: Term) -> Term:
    return mul(number(-1), term)


def sub(a: Term, b: Term) -> Term:
    return coerce(ZERO, a.sort) if a is b else add(a, neg(b))


def mul(a: Term, b: Term) -> Term:
    a, b = _alike(a, b)
    if _foldable(a, b):
        return number(a.data * b.data)
    if b.op == "const":
        a, b = b, a
    if _is(a, 0):
        return a
    return b if _is(a, 1) else make("*", (a, b), a.sort)


def square(term: Term) -> Term:
    return mul(term, term)


def div(a: Term, b: Term) -> Term:
    a = real(a)
    b = real(b)
    if b.op == "const" and b.data:
        return mul(number(1 / b.data), a)
    return make("/", (a, b), REAL)


def abs_(term: Term) -> Term:
    return number(abs(term.data)) if term.op == "const" else make("abs", (term,), term.sort)


def min_(a: Term, b: Term) -> Term:
    return ite(le(a, b), a, b)


def max_(a: Term, b: Term) -> Term:
    return ite(le(a, b), b, a)
