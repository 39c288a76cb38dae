"""Identities that expand products, so that the solver's linear reasoning can take the inductive step.

Each product is equated with a sum of monomials. A monomial such as `c * hamming l m` then gets the unfolding of its
factor, with `c` multiplied into each case. Every identity is guarded by its divisors being non-zero.
"""

from collections.abc import Iterable, Mapping
from fractions import Fraction
from itertools import islice, product

from hushbayes.hush.checker import terms as t
from hushbayes.hush.checker.terms import Term
from hushbayes.hush.checker.theorems import Unfolding
from hushbayes.hush.syntax.types import INT

_MAX_MONOMIALS = 48  # in one expansion
_MAX_DEGREE = 12
_MAX_COEFFICIENT_BITS = 1024
_MAX_CASE_DEPTH = 4  # nested `ite`s that a factor is multiplied into
_MAX_IDENTITIES = 600
_MAX_COMPARISONS = 64
_GAPS = ("abs", "distance", "hellinger")
_SENSITIVITIES = (Fraction(1), Fraction(2), Fraction(3), Fraction(4), Fraction(1, 2))

Monomial = tuple[tuple[Term, int], ...]  # factors with their non-zero powers, in the order in which they were first met
Polynomial = dict[Monomial, Fraction]


def nonlinear(term: Term) -> bool:
    return term.op == "/" or (term.op == "*" and term.args[0].op != "const")


def identities(formulas: Iterable[Term], equations: Mapping[Term, Unfolding], goal: Term) -> list[Term]:
    """State identities for the products in `formulas`, and bounds that bring the goal within linear reach."""
    algebra = _Algebra(equations)
    for term in t.subterms(formulas, set()):
        if term.sort.name in ("int", "real"):
            algebra.expand(term)
            if nonlinear(term) and len(algebra.identities) < _MAX_IDENTITIES:
                algebra.state(algebra.nonzero[term], term, algebra.term(algebra.polynomials[term]))
    algebra.bound_clamped_products()
    if goal.op == "<=":
        algebra.compare(*map(algebra.expand, goal.args))
    while algebra.pending and len(algebra.identities) < _MAX_IDENTITIES:
        algebra.split(algebra.pending.pop(0))
    return list(algebra.identities)


def signs(formulas: Iterable[Term]) -> list[Term]:
    """State the rule of signs for each product and quotient, for a query that leaves them uninterpreted."""
    return [_rule_of_signs(term) for term in filter(nonlinear, t.subterms(formulas, set()))]


def _rule_of_signs(term: Term) -> Term:
    a, b = term.args
    same_signs = t.or_(t.and_(t.positive(a), t.positive(b)), t.and_(_negative(a), _negative(b)))
    opposite_signs = t.or_(t.and_(t.positive(a), _negative(b)), t.and_(_negative(a), t.positive(b)))
    rule = t.and_(t.eq(t.positive(term), same_signs), t.eq(_negative(term), opposite_signs))
    defined = _not_zero(b) if term.op == "/" else t.TRUE
    return t.implies(defined, rule)


class _Algebra:
    def __init__(self, equations: Mapping[Term, Unfolding]) -> None:
        self.equations = equations
        self.polynomials: dict[Term, Polynomial] = {}
        self.nonzero: dict[Term, Term] = {}  # the condition under which a term equals its polynomial
        self.order: dict[Term, int] = {}
        self.monomials: dict[Monomial, Term] = {}
        self.pending: list[Monomial] = []
        self.identities: dict[Term, None] = {}

    def state(self, guard: Term, a: Term, b: Term) -> None:
        if (identity := t.implies(guard, t.eq(a, b))) is not t.TRUE:
            self.identities[identity] = None

    def factor(self, term: Term, power: int = 1) -> Polynomial:
        self.order.setdefault(term, len(self.order))
        return {((term, power),): Fraction(1)}

    def expand(self, term: Term) -> Polynomial:
        """Write a term as a polynomial. One that would be too large stays a single factor."""
        if term not in self.polynomials:
            result: Polynomial | None = None
            guard = t.TRUE
            if term.op == "const":
                result = {(): Fraction(term.data)} if term.data else {}
            elif term.op in ("to_real", "+", "*", "/"):
                parts = [self.expand(arg) for arg in term.args]
                guard = t.and_(*[self.nonzero[arg] for arg in term.args])
                if term.op == "/":
                    inverse, defined = self.inverse(parts[1])
                    result = self.times(parts[0], inverse)
                    guard = t.and_(guard, defined)
                else:
                    result = self.times(*parts) if term.op == "*" else _plus(parts)
            if result is None or _too_large(result):
                result = self.factor(term)
                guard = t.TRUE
            self.polynomials[term] = result
            self.nonzero[term] = guard
        return self.polynomials[term]

    def times(self, a: Polynomial, b: Polynomial) -> Polynomial:
        products = []
        for first, x in a.items():
            for second, y in b.items():
                powers = dict(first)
                for factor, power in second:
                    powers[factor] = powers.get(factor, 0) + power
                monomial = sorted((item for item in powers.items() if item[1]), key=lambda item: self.order[item[0]])
                products.append({tuple(monomial): x * y})
        return _plus(products)

    def inverse(self, divisor: Polynomial) -> tuple[Polynomial, Term]:
        """The reciprocal, and when it is one. That of a sum is a new factor, shared by all multiples of the sum."""
        if not divisor:
            return {}, t.FALSE
        if len(divisor) == 1:
            ((monomial, scale),) = divisor.items()
            result: Polynomial = {(): 1 / scale}
            for factor, power in monomial:
                for _ in range(abs(power)):
                    result = self.times(result, self.factor(factor, -1) if power > 0 else self.expand(factor))
            guards = [t.and_(_not_zero(factor), self.nonzero.get(factor, t.TRUE)) for factor, _ in monomial]
            return result, t.and_(*guards)
        ordered = sorted(divisor, key=lambda monomial: [(self.order[factor], power) for factor, power in monomial])
        scale = divisor[ordered[0]]
        unit = {monomial: divisor[monomial] / scale for monomial in ordered}
        whole = self.term(unit)
        reciprocal = self.factor(whole, -1)
        defined = t.and_(_not_zero(whole), _defined(unit))
        self.state(defined, self.term(self.times(unit, reciprocal)), t.ONE)
        return self.times(reciprocal, {(): 1 / scale}), defined

    def term(self, polynomial: Polynomial) -> Term:
        return t.real(t.total([t.mul(t.number(scale), self.monomial(each)) for each, scale in polynomial.items()]))

    def monomial(self, monomial: Monomial) -> Term:
        if monomial not in self.monomials:
            result = t.ONE
            for factor, power in monomial:
                for _ in range(abs(power)):
                    result = t.mul(result, t.real(factor) if power > 0 else t.div(t.ONE, factor))
            self.monomials[monomial] = result
            if nonlinear(result):
                self.pending.append(monomial)
        return self.monomials[monomial]

    def split(self, monomial: Monomial) -> None:
        """Multiply the rest of a monomial into the cases of each factor that has some."""
        for factor, power in monomial:
            unfolding = self.equations.get(factor) or (Unfolding(t.TRUE, factor) if factor.op == "ite" else None)
            if power < 0 or not (unfolding or factor.sort == INT):
                continue
            rest = self.times({monomial: Fraction(1)}, self.factor(factor, -1))
            if factor.sort == INT:  # between neighbours, a count of changes is 0 or 1
                self.state(t.eq(factor, t.ZERO), self.monomials[monomial], t.ZERO)
                self.state(t.and_(t.eq(factor, t.ONE), _defined(rest)), self.monomials[monomial], self.term(rest))
            if unfolding:
                cases, defined = self.distribute(rest, unfolding.body)
                self.state(t.and_(unfolding.guard, defined, _defined(rest)), self.monomials[monomial], cases)

    def bound_clamped_products(self) -> None:
        """Bound products of clamped values by their bounds': if |x| <= |a| and |y| <= |b| then |x y| <= |a b|."""
        clamped: list[tuple[Term, list[Term]]] = []
        unclamped: list[tuple[Term, list[Term]]] = []
        for monomial, term in self.monomials.items():
            degree = sum(power for _, power in monomial)
            if degree == 2 and all(power > 0 and factor.sort != INT for factor, power in monomial):
                factors = [factor for factor, power in monomial for _ in range(power)]
                is_clamped = any(factor.op == "ite" for factor in factors)
                (clamped if is_clamped else unclamped).append((term, factors))
        for (small, (x, y)), (large, bounds) in islice(product(clamped, unclamped), _MAX_COMPARISONS):
            for a, b in (bounds, bounds[::-1]):
                inside = t.and_(t.le(t.abs_(x), t.abs_(a)), t.le(t.abs_(y), t.abs_(b)))
                self.identities[t.implies(inside, t.le(t.abs_(small), t.abs_(large)))] = None

    def compare(self, cost: Polynomial, budget: Polynomial) -> None:
        """Reduce a bound on a cost to a bound on its gap: if |gap| <= k |d|, then |gap^p q / d^p| <= k^p |q|.

        Here q is a monomial of the budget, and k a likely sensitivity.
        """
        for (monomial, scale), (share, allowed) in islice(product(cost.items(), budget.items()), _MAX_COMPARISONS):
            gaps = [(factor, power) for factor, power in monomial if factor.op in _GAPS and power in (1, 2)]
            if len(gaps) != 1:
                continue
            ((gap, power),) = gaps
            powers = dict(share)
            for factor, exponent in monomial:
                powers[factor] = powers.get(factor, 0) - (0 if factor is gap else exponent)
            if any(exponent % power for exponent in powers.values()):
                continue
            size, common, defined = self.without_common_factors(gap)
            unit: Polynomial = {(): Fraction(1)}
            roots = [(factor, exponent // power) for factor, exponent in powers.items()]
            reciprocals = [(factor, -exponent) for factor, exponent in common]
            for factor, exponent in roots + reciprocals:
                unit = self.times(unit, self.factor(factor, exponent))
            defined = t.and_(defined, _defined(unit), *[_not_zero(factor) for factor in powers if factor is not gap])
            cost_size = t.abs_(self.monomial(monomial))
            share_size = t.abs_(self.monomial(share))
            sensitivities = list(_SENSITIVITIES)
            if power == 1:
                sensitivities.append(abs(allowed / scale))
            for k in dict.fromkeys(sensitivities):
                near = t.le(size, t.mul(t.number(k), t.abs_(self.term(unit))))
                bound = t.le(cost_size, t.mul(t.number(k**power), share_size))
                self.identities[t.implies(t.and_(defined, near), bound)] = None

    def without_common_factors(self, gap: Term) -> tuple[Term, Monomial, Term]:
        """Split |x / c - y / c| into |x - y| and 1 / c, and say when it is the size of their product."""
        inside = self.expand(gap.args[0]) if gap.op == "abs" else {}
        common = tuple([item for item in next(iter(inside), ()) if all(item in monomial for monomial in inside)])
        if len(inside) < 2 or not common:
            return t.abs_(gap), (), t.TRUE
        rest = {tuple([item for item in monomial if item not in common]): scale for monomial, scale in inside.items()}
        defined = t.and_(self.nonzero[gap.args[0]], *[_not_zero(factor) for factor, _ in common])
        return t.abs_(self.term(rest)), common, defined

    def distribute(self, rest: Polynomial, body: Term, depth: int = _MAX_CASE_DEPTH) -> tuple[Term, Term]:
        """Multiply `rest` into each case of `body`. Give the product, and the condition under which it is right."""
        if body.op == "ite" and depth:
            test, then, otherwise = body.args
            then_product, then_guard = self.distribute(rest, then, depth - 1)
            else_product, else_guard = self.distribute(rest, otherwise, depth - 1)
            return t.ite(test, then_product, else_product), t.ite(test, then_guard, else_guard)
        whole = self.times(rest, self.expand(body))
        return (t.ZERO, t.FALSE) if _too_large(whole) else (self.term(whole), self.nonzero[body])


def _plus(parts: list[Polynomial]) -> Polynomial:
    result: Polynomial = {}
    for part in parts:
        for monomial, scale in part.items():
            result[monomial] = result.get(monomial, 0) + scale
    return {monomial: scale for monomial, scale in result.items() if scale}


def _too_large(polynomial: Polynomial) -> bool:
    degrees = [sum(abs(power) for _, power in monomial) for monomial in polynomial]
    bits = [part.bit_length() for scale in polynomial.values() for part in scale.as_integer_ratio()]
    return (
        len(polynomial) > _MAX_MONOMIALS
        or max(degrees, default=0) > _MAX_DEGREE
        or max(bits, default=0) > _MAX_COEFFICIENT_BITS
    )


def _negative(term: Term) -> Term:
    return t.lt(term, t.ZERO)


def _not_zero(term: Term) -> Term:
    return t.not_(t.eq(term, t.ZERO))


def _defined(polynomial: Polynomial) -> Term:
    return t.and_(*[_not_zero(factor) for monomial in polynomial for factor, power in monomial if power < 0])
