"""Random finite programs: whatever is proved must be true of the exact output distributions."""

import math
import os
import random
from itertools import product

import pytest
from hush_support import hush

from hushbayes.hush.checker import check_program, mechanisms
from hushbayes.hush.checker import terms as t
from hushbayes.hush.runtime.outcomes import Evaluator
from hushbayes.hush.runtime.values import Failure, rough_key
from hushbayes.hush.syntax import load
from hushbayes.reals import numbers as n

pytestmark = pytest.mark.slow

PROGRAMS = int(os.environ.get("HUSH_PROGRAMS", 80))
ORDERS = (1.1, 2, 4, 16)
TABLES = [table for size in range(4) for table in product((False, True), repeat=size)]


class Generator:
    """Writes the body of a `main`. `ints` and `bools` are the results drawn so far."""

    def __init__(self, seed):
        self.rng, self.ints, self.bools = random.Random(seed), [], []

    def one_of(self, *options):
        option = self.rng.choice(options)
        return option() if callable(option) else option

    def number(self, secrecy, depth=2):
        if self.rng.random() < secrecy / 2:
            return self.one_of("count rows", "count rows", "count_where (fun x -> not x) rows", "length rows")
        if not depth or self.rng.random() < 0.3:
            return self.one_of("0", "1", "2", *self.ints, *self.ints)
        a, b = (f"({self.number(secrecy, depth - 1)})" for _ in range(2))
        branch = lambda: f"if {self.test(secrecy, depth - 1)} then {a} else {b}"  # noqa: E731
        return self.one_of(f"{a} + {b}", f"{a} - {b}", f"min {a} {b}", f"abs {a}", f"2 * {a}", f"clamp 0 1 {a}", branch)

    def test(self, secrecy, depth=1):
        compared = f"({self.number(secrecy, depth)}) {self.one_of('>', '=', '<=')} ({self.number(secrecy / 2, depth)})"
        return self.one_of(compared, compared, *self.bools, *["first_or false rows"] * (self.rng.random() < secrecy))

    def step(self):
        """A mechanism, and the list that its result's name joins."""
        weight = self.one_of("0.25", "0.5", "0.5", "1")
        if self.rng.random() < 0.15:
            weight = f"({weight} / (1 + abs ({self.number(0.2, 1)})))"
        kind = self.rng.random()
        if kind < 0.35:
            return f"randomized_response {weight} ({self.test(1)})", self.bools
        if kind < 0.5:
            return f"sample (bernoulli (1 / (1 + abs ({self.number(0.6, 1)}))))", self.bools
        candidates = self.one_of("[0, 1]", "[0, 1]", "(range 0 2)", lambda: f"[0, {self.number(0.3, 0)}]")
        x = self.number(1.4)
        score = self.one_of(f"-abs (c - ({x}))", f"if c = 0 then {x} else -({x})", f"c * ({x})")
        return f"exponential {weight} {candidates} (fun c -> {score})", self.ints

    def body(self, steps):
        if not steps:
            quotient = f"1 / ({self.number(0.3, 1)})" if self.rng.random() < 0.1 else "0"
            return f"return ([{', '.join([*self.ints, self.number(0.15), quotient])}], [{', '.join(self.bools)}])"
        if self.rng.random() < 0.2:
            test, before, arms = self.test(0.3), (self.ints, self.bools), []
            for _ in range(2):
                self.ints, self.bools = map(list, before)
                arms.append(self.body(steps))
            return f"if {test} then ({arms[0]}) else ({arms[1]})"
        mechanism, names = self.step()
        names.append(name := f"r{steps}")
        return f"mlet {name} = {mechanism} in\n  {self.body(steps - 1)}"

    def program(self):
        relation, epsilon = self.one_of("replace", "add_remove"), self.one_of("0.5", "1", "1", "1.5", "2")
        grade = self.one_of(f"dp({epsilon})", f"dp({epsilon})", f"zcdp({epsilon} * {epsilon} / 2)")
        return (
            f"neighbours {relation}\nimport counts\nimport lists\n"
            f"def main (rows : private bool list) : M[{grade}] (real list * bool list) =\n"
            f"  {self.body(self.one_of(1, 1, 2))}"
        ), float(epsilon)


def neighbouring(first, second, relation):
    if relation == "replace":
        return len(first) == len(second) and sum(a != b for a, b in zip(first, second, strict=True)) == 1
    shorter, longer = sorted((first, second), key=len)
    return any(shorter == longer[:i] + longer[i + 1 :] for i in range(len(longer)))


def loss(program, epsilon):
    """The largest share of its claim that the program uses on small tables; over 1 if the claim is false."""
    evaluator = Evaluator(program)
    try:
        exact = {table: evaluator.distribution("main", hush(list(table))) for table in TABLES}
    except Failure:
        return float("inf")
    chances = {table: {rough_key(x): n.nearest(p) for x, p in found} for table, found in exact.items()}
    worst = 0
    for first, second in product(TABLES, repeat=2):
        if neighbouring(first, second, program.neighbours):
            pairs = [(p, chances[second].get(x, 0)) for x, p in chances[first].items()]
            if not all(q for _, q in pairs):
                return float("inf")
            if program.main.grade.kind == "dp":
                worst = max(worst, *[math.log(p / q) / epsilon for p, q in pairs])
            else:
                divergences = {a: math.log(sum(p * (p / q) ** (a - 1) for p, q in pairs)) / (a - 1) for a in ORDERS}
                worst = max(worst, *[found / (a * epsilon**2 / 2) for a, found in divergences.items()])
    return worst


@pytest.fixture(scope="module")
def programs():
    """Each program with its `loss`."""
    written = (Generator(seed).program() for seed in range(PROGRAMS))
    return [(program := load(text), loss(program, epsilon)) for text, epsilon in written]


def false_but_proved(programs, using=""):
    false = (program for program, used in programs if used > 1 + 1e-9 and using in program.source.text)
    return (program.source.text for program in false if check_program(program))


def test_whatever_is_proved_is_true(programs):
    assert list(false_but_proved(programs)) == []
    proved = [used for program, used in programs if used <= 1 + 1e-9 and check_program(program)]
    telling, tight = (sum(used > share for used in proved) for share in (1e-9, 0.99))
    print(f"{len(proved)} of {PROGRAMS} proved; {telling} depend on the rows, and {tight} use all of their claim")
    assert len(proved) >= PROGRAMS / 3
    assert telling >= PROGRAMS / 5
    assert tight


def halved(rule):
    def planted(use):
        cost = rule(use)
        return cost._replace(amount=t.div(cost.amount, t.number(2)))

    return planted


@pytest.mark.parametrize("mechanism", ["exponential", "randomized_response", "sample"])
def test_a_planted_unsound_rule_is_caught(monkeypatch, programs, mechanism):
    if mechanism == "sample":  # of a secret distribution
        monkeypatch.setattr(mechanisms, "_sample", lambda use, kind: mechanisms.Cost(kind, t.ZERO))
    else:
        monkeypatch.setitem(mechanisms._COSTS, mechanism, halved(mechanisms._COSTS[mechanism]))
    assert any(false_but_proved(programs, mechanism))
