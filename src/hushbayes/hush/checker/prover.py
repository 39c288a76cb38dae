"""Deciding one obligation: ask the solver ever harder questions, until one has no model."""

from collections.abc import Iterator
from typing import NamedTuple

from hushbayes.hush.checker import algebra, instantiate
from hushbayes.hush.checker.obligations import Obligation, ProofState
from hushbayes.hush.checker.smtlib import Script
from hushbayes.hush.checker.solver import GROEBNER, NO_RELEVANCY, Solver, Value
from hushbayes.hush.checker.terms import Term, subterms
from hushbayes.hush.syntax.types import Type

MAX_DEPTH = 3
MAX_STALLS = 2
# In Z3's resource units, which count steps and not time. The machine's speed matters only to a query that stalls, which
# can lose a proof; the diagnostic then says so.
EFFORT = 500_000
LONG_EFFORT = 1_500_000
_MAX_RETRY_DEPTH = 1  # deeper nonlinear queries are tried once, and without identities
_MAX_MODEL_DEPTH = 1  # a larger model is slow to read, so it is read only if there is no other


class Failure(NamedTuple):
    """An unproved obligation. `values` are main's public parameters in a solver's model, which may be impossible."""

    obligation: Obligation
    gave_up: bool
    stalled: bool  # the clock cut an attempt short
    values: dict[str, Value]


class _Attempt(NamedTuple):
    formulas: list[Term]
    depth: int
    linear: bool = False
    variant: int = 0

    @property
    def effort(self) -> int:
        return LONG_EFFORT if self.linear or self.variant == GROEBNER else EFFORT


class Prover:
    def __init__(self, state: ProofState) -> None:
        self._state = state
        self._written = instantiate.longest_written(state)
        self._solver = Solver()
        self._numbering: dict[Type, int] = {}

    def decide(self, obligation: Obligation) -> Failure | None:
        """Try to prove an obligation. Give None if it is proved, and otherwise how the proof failed."""
        self._state.steps = 0
        stalls = 0
        sat_depth = -1  # the greatest depth at which the query has a model
        values: dict[str, Value] = {}
        for attempt in self._attempts(obligation):
            # Identities add no truth, so a model at one depth answers every attempt at or below it.
            if attempt.depth <= sat_depth or (stalls >= MAX_STALLS and not attempt.linear):
                continue
            script = Script(attempt.formulas, self._numbering, linear=attempt.linear)
            wanted = {script.names[v]: name for name, v in self._state.parameters.items() if v in script.names}
            if not script.exact or (values and attempt.depth > _MAX_MODEL_DEPTH):
                wanted = {}
            answer = self._solver.solve(script.text, attempt.effort, wanted, variant=attempt.variant)
            if answer.status == "unsat":
                return None
            stalls += answer.status == "stalled"
            if answer.status == "sat" and script.exact:
                sat_depth = attempt.depth
                values = answer.values or values
        if obligation.fallback is not None:
            failure = next(filter(None, map(self.decide, obligation.fallback)), None)
            if failure is None:
                return None
            stalls += failure.stalled
        return Failure(obligation, gave_up=sat_depth < 0, stalled=stalls > 0, values=values)

    def _attempts(self, obligation: Obligation) -> Iterator[_Attempt]:
        """Yield queries, cheapest first. Each has a model if the obligation is false, so any `unsat` is a proof."""
        query = instantiate.Query(obligation, self._state, self._written)
        inductive = any(frame.calls[0].data.node.recursive for frame in obligation.frames)
        waiting: list[_Attempt] = []
        retries: list[_Attempt] = []
        size = -1
        for depth in range(MAX_DEPTH + 1):
            if depth:
                query.deepen()
            if len(query.formulas) != size:
                size = len(query.formulas)
                plain = list(query.formulas)
                identities = algebra.identities(plain, query.equations, obligation.goal)
                yield _Attempt(plain + identities + algebra.signs(plain + identities), depth, linear=True)
                if any(map(algebra.nonlinear, subterms(plain, set()))):
                    waiting.append(_Attempt(plain, depth))
                    if depth <= _MAX_RETRY_DEPTH:
                        waiting.append(_Attempt(plain + identities, depth))
            if depth or not inductive:  # an inductive step is usually linear after one unfolding, so that goes first
                yield from waiting
                retries += [attempt for attempt in waiting if attempt.depth <= _MAX_RETRY_DEPTH]
                waiting = []
        for variant in (GROEBNER, NO_RELEVANCY):
            yield from (attempt._replace(variant=variant) for attempt in retries)
