"""Deciding one obligation: ask the solver ever harder questions, until one has no model."""

from collections.abc import Iterator
from typing import NamedTuple

from hushbayes.hush.checker import algebra, instantiate
from hushbayes.hush.checker.obligations import Obligation, ProofState
from hushbayes.hush.checker.smtlib import Script
from hushbayes.hush.checker.solver import Solver, Value
from hushbayes.hush.checker.terms import Term, subterms
from hushbayes.hush.syntax.types import Type

MAX_DEPTH = 3
MAX_STALLS = 2
# In Z3's resource units, which count steps and not time. The machine's speed matters only to a query that stalls, which
# can lose a proof; the diagnostic then says so.
EFFORT = 500_000
LONG_EFFORT = 1_500_000


class Failure(NamedTuple):
    """`values` are main's public parameters in one of the solver's models, which may be an impossible one."""

    obligation: Obligation
    gave_up: bool
    stalled: bool  # the clock cut an attempt short
    values: dict[str, Value]


class _Attempt(NamedTuple):
    formulas: list[Term]
    depth: int
    linear: bool = False
    variant: int = 0


class Prover:
    def __init__(self, state: ProofState) -> None:
        self._state = state
        self._written = instantiate.longest_written(state)
        self._solver = Solver()
        self._numbering: dict[Type, int] = {}

    def decide(self, obligation: Obligation) -> Failure | None:
        """None if the obligation is proved."""
        self._state.steps = 0
        stalls = 0
        satisfiable = -1  # the greatest depth at which the query has a model
        values: dict[str, Value] = {}
        for attempt in self._attempts(obligation):
            # Identities add no truth, so a model at one depth answers every attempt at or below it.
            if attempt.depth <= satisfiable or (stalls >= MAX_STALLS and not attempt.linear):
                continue
            script = Script(attempt.formulas, self._numbering, linear=attempt.linear)
            wanted = {script.names[v]: name for name, v in self._state.parameters.items() if v in script.names}
            effort = EFFORT if attempt.variant != 1 and not attempt.linear else LONG_EFFORT
            if not script.exact or (values and attempt.depth > 1):  # a large model is slow to read
                wanted = {}
            answer = self._solver.solve(script.text, effort, wanted, variant=attempt.variant)
            if answer.status == "unsat":
                return None
            stalls += answer.status == "stalled"
            if answer.status == "sat" and script.exact:
                satisfiable = attempt.depth
                values = answer.values or values
        if obligation.fallback is not None:
            if not (failure := next(filter(None, map(self.decide, obligation.fallback)), None)):
                return None
            stalls += failure.stalled
        return Failure(obligation, satisfiable < 0, stalls > 0, values)

    def _attempts(self, obligation: Obligation) -> Iterator[_Attempt]:
        """Cheap questions first. Each has a model if the obligation is false, so any `unsat` is a proof."""
        query = instantiate.Query(obligation, self._state, self._written)
        inductive = any(frame.calls[0].data.node.recursive for frame in obligation.frames)
        waiting: list[_Attempt] = []
        retries: list[_Attempt] = []
        size = -1
        for depth in range(MAX_DEPTH + 1):
            if depth:
                query.deepen()
            if size != (size := len(query.formulas)):
                plain = list(query.formulas)
                extra = algebra.identities(plain, query.equations, obligation.goal)
                yield _Attempt(plain + extra + algebra.signs(plain + extra), depth, linear=True)
                if any(map(algebra.nonlinear, subterms(plain, set()))):
                    waiting += [_Attempt(plain, depth), _Attempt(plain + extra, depth)][: 2 if depth < 2 else 1]
            if depth or not inductive:  # an inductive step is usually linear after one unfolding, so that goes first
                yield from waiting
                retries += [attempt for attempt in waiting if attempt.depth < 2]
                waiting = []
        for variant in (1, 2):
            yield from (attempt._replace(variant=variant) for attempt in retries)
