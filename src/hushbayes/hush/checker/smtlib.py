"""Terms as SMT-LIB text. Every name is generated, so nothing of the program's text reaches the solver."""

from collections.abc import Hashable, Iterable
from fractions import Fraction

from hushbayes.hush.checker import terms as t
from hushbayes.hush.checker import theory
from hushbayes.hush.checker.algebra import nonlinear
from hushbayes.hush.checker.terms import Term
from hushbayes.hush.syntax.types import BOOL, INT, REAL, Type

_NATIVE = {"and", "or", "not", "ite", "=", "<=", "+", "*", "/", "to_real"}
_MAX_DEGREE = 64  # Z3 multiplies out repeated squares without counting the work, so higher products stay uninterpreted


class Script:
    """The SMT-LIB text that asserts some formulas.

    With `linear`, products and quotients are uninterpreted: a weaker question that always has a quick answer.
    """

    def __init__(self, formulas: Iterable[Term], numbering: dict[Type, int], *, linear: bool) -> None:
        """Z3 remembers a datatype by its name, so all scripts for one solver share the `numbering` of sorts."""
        self._numbering = numbering
        self.names: dict[Term, str] = {}
        self.exact = True  # no product was left uninterpreted
        self._linear = linear
        self._lines: list[str] = []
        self._sorts = {BOOL: "Bool", INT: "Int", REAL: "Real"}
        self._symbols: dict[Hashable, str] = {}
        self._degrees: dict[Term, int] = {}
        formulas = list(formulas)
        for term in t.subterms(formulas, set()):
            degrees = [self._degrees[arg] for arg in term.args]
            self._degrees[term] = sum(degrees) if term.op in ("*", "/") else max(degrees, default=1)
            self.names[term] = self._define(term)
        self.text = "\n".join([*self._lines, *(f"(assert {self.names[formula]})" for formula in formulas)])

    def _sort(self, sort: Type) -> str:
        if sort not in self._sorts:
            name = self._sorts[sort] = f"S{self._numbering.setdefault(sort, len(self._numbering))}"
            forms = []
            for form, parts in theory.constructors(sort).items():
                fields = [f"({name}_{form}_{index} {self._sort(part)})" for index, part in enumerate(parts)]
                forms.append(f"({' '.join([f'{name}_{form}', *fields])})")
            datatype = f"(declare-datatypes (({name} 0)) (({' '.join(forms)})))"
            self._lines.append(datatype if forms else f"(declare-sort {name} 0)")
        return self._sorts[sort]

    def _define(self, term: Term) -> str:
        if term.op == "const":
            return _constant(term)
        assert _well_sorted(term)
        sort = self._sort(term.sort)
        args = [self.names[arg] for arg in term.args]
        if term.op == "abs":
            zero = _constant(t.coerce(t.ZERO, term.sort))
            body = f"(ite (<= {zero} {args[0]}) {args[0]} (- {args[0]}))"
        elif not args:
            return self._symbol(term)
        else:
            body = f"({self._symbol(term)} {' '.join(args)})"
        name = f"t{len(self.names)}"
        self._lines.append(f"(define-fun {name} () {sort} {body})")
        return name

    def _too_high(self, term: Term) -> bool:
        return self._degrees[term] > _MAX_DEGREE and all(self._degrees[arg] > 1 for arg in term.args)

    def _symbol(self, term: Term) -> str:
        if (self._linear and nonlinear(term)) or (term.op in ("*", "/") and self._too_high(term)):
            self.exact = False
        elif term.op in _NATIVE:
            return term.op
        if term.op == "build":
            return f"{self._sort(term.sort)}_{term.data}"
        if term.op == "is":
            return f"(_ is {self._sort(term.args[0].sort)}_{term.data})"
        if term.op == "field":
            return f"{self._sort(term.args[0].sort)}_{term.data[0]}_{term.data[1]}"
        sorts = " ".join([self._sort(arg.sort) for arg in term.args])
        key = term if term.op == "var" else (term.op, term.data, sorts, term.sort)
        if key not in self._symbols:
            self._symbols[key] = f"f{len(self._symbols)}"
            self._lines.append(f"(declare-fun {self._symbols[key]} ({sorts}) {self._sort(term.sort)})")
        return self._symbols[key]


def _well_sorted(term: Term) -> bool:
    """Whether a term's arguments have the sorts that its symbol takes.

    Z3 would round a `real` that stands for an `int` without a word. Other symbols are declared by their uses.
    """
    sorts = tuple([arg.sort for arg in term.args])
    match term.op:
        case "build":
            return sorts == theory.constructors(term.sort)[term.data]
        case "ite":
            return sorts == (BOOL, term.sort, term.sort)
        case "+" | "*" | "/" | "abs":
            return set(sorts) == {term.sort}
        case "=" | "<=":
            return sorts[0] == sorts[1]
        case "to_real":
            return sorts == (INT,)
    return True


def _constant(term: Term) -> str:
    if term.sort == BOOL:
        return "true" if term.data else "false"
    size = abs(Fraction(term.data))
    text = str(size) if term.sort == INT else f"(/ {size.numerator}.0 {size.denominator}.0)"
    return f"(- {text})" if term.data < 0 else text
