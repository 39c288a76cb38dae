"""The search. Floats propose a counterexample, and it is reported only if exact arithmetic confirms it."""

import heapq
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from fractions import Fraction
from functools import cache
from typing import Any

from hushbayes.hush.refutation import events, inputs
from hushbayes.hush.refutation.counterexample import ORDERS, Counterexample, Limit
from hushbayes.hush.refutation.events import Event
from hushbayes.hush.refutation.inputs import Table
from hushbayes.hush.refutation.regions import EXACT, ROUGH
from hushbayes.hush.refutation.replay import Replayer, Run
from hushbayes.hush.runtime import claims
from hushbayes.hush.runtime.printing import plain, written
from hushbayes.hush.runtime.values import Failure, List, Meter, OutOfReach, Value
from hushbayes.hush.syntax.program import Main, Program
from hushbayes.reals.numbers import Real, Unsettled, nearest, tidy

WORK = 200_000  # in calls of the interpreter, or their equal
_MOST_SIGNATURE_WORK = 2_000
_HEAD_START = 100  # of the earlier plans
_TINY = 1e-300

Plan = tuple[int, ...]

# Floats can overflow or divide by zero on extreme inputs, and those inputs are then passed over.
_NO_ANSWER = (OutOfReach, Unsettled, ArithmeticError)


class _Search:
    def __init__(self, program: Program, main: Main, hints: Sequence[Mapping[str, Any]], work: int) -> None:
        self._program = program
        self._main = main
        self._meter = Meter(work)
        self._replayer = Replayer(program, self._meter)
        self._rows = inputs.rows(program, main.row_type)
        self._choices = {
            param: inputs.arguments(program, param.type, _hinted(hints, param.name)) for param in main.public
        }
        self._setting, self._run = cache(self._find_setting), cache(self._find_run)
        self._compared: set[Hashable] = set()

    def _find_setting(self, plan: Plan, size: int) -> tuple[list[Value], list[Limit]] | None:
        """Main's arguments, with blank rows, and what it claims for them."""
        main = self._main
        interpreter = self._replayer.interpreter
        ranks = iter(plan)
        values: list[Value] = []
        with suppress(Failure, *_NO_ANSWER), self._meter.limited(_MOST_SIGNATURE_WORK):
            for param in main.definition.params:
                if param is main.rows:
                    values.append(List.of([()] * size))
                    continue
                allowed = [x for x in self._choices[param] if not claims.unmet(interpreter, main, [*values, x])]
                if not allowed:
                    return None
                values.append(allowed[next(ranks) % len(allowed)])
            if main.grade.kind == "dp":
                return values, [Limit(*claims.grade(interpreter, main, values))]
            costs = [(order, claims.grade(interpreter, main, values, order)[0]) for order in ORDERS]
            return values, [
                Limit(cost * (order if main.grade.kind == "zcdp" else 1), 0, order) for order, cost in costs
            ]
        return None

    def _table(self, table: Table) -> List:
        return List.of([self._rows[kind] for kind in table])

    def _find_run(self, plan: Plan, table: Table, size: int) -> Run | None:
        setting = self._setting(plan, size)
        assert setting
        given = zip(self._main.definition.params, setting[0], strict=True)
        return self._replayer.run([self._table(table) if param is self._main.rows else x for param, x in given])

    def _broken(self, first: Run, second: Run, limits: list[Limit]) -> tuple[Event, Limit] | None:
        meter = self._meter
        tried = set()
        rough_limits = [Limit(*[part if part is None else nearest(part) for part in limit]) for limit in limits]
        for event in events.candidates(first, second):
            meter.spend(len(event))
            if (rough := tuple(condition.rough() for condition in event)) in tried:
                continue
            tried.add(rough)
            if (least := events.chance(first, rough, ROUGH, False, meter)) <= 0:
                continue
            most = events.chance(second, rough, ROUGH, True, meter)
            for limit, rough_limit in zip(limits, rough_limits, strict=True):
                if rough_limit.broken(least, most, ROUGH):
                    if self._confirmed(first, second, event, limit):
                        return self._shortened(first, second, event, limit), limit
                    break
        return None

    def _confirmed(self, first: Run, second: Run, event: Event, limit: Limit) -> bool:
        self._meter.spend(200)
        least = events.chance(first, event, EXACT, False, self._meter)
        return limit.broken(least, events.chance(second, event, EXACT, True, self._meter), EXACT)

    def _shortened(self, first: Run, second: Run, event: Event, limit: Limit) -> Event:
        """Without the conditions that it can do without."""
        with suppress(*_NO_ANSWER):
            for condition in event[:8]:
                rest = tuple(other for other in event if other is not condition)
                if rest and self._confirmed(first, second, rest, limit):
                    event = rest
        return event

    def _compare(self, plan: Plan, tables: tuple[Table, Table]) -> Counterexample | None:
        size = len(tables[0]) if self._program.neighbours == "replace" else 0
        if not (setting := self._setting(plan, size)):
            return None
        first, second = (self._run(plan, table, size) for table in tables)
        if not first or not second or first.signature == second.signature:
            return None
        if second.fails:  # a failure is the plainest event
            first, second, tables = second, first, (tables[1], tables[0])
        claimed = tuple(nearest(limit.epsilon) + nearest(limit.delta) for limit in setting[1])
        for runs, pair in (((first, second), tables), ((second, first), tables[::-1])):
            if (key := (claimed, runs[0].signature, runs[1].signature)) not in self._compared:
                self._compared.add(key)
                if violation := self._broken(*runs, setting[1]):
                    return self._described(setting[0], pair, runs, *violation)
        return None

    def _described(
        self, values: list[Value], tables: Sequence[Table], runs: Sequence[Run], event: Event, limit: Limit
    ) -> Counterexample:
        main = self._main
        chances = [events.chance(run, event, EXACT, upper, Meter()) for run in runs for upper in (False, True)]
        least, first_most, second_least, most = map(nearest, chances)
        if most < _TINY and isinstance(chances[-1], Real):
            most = _TINY  # a bound, where a float would show 0 for what is possible
        given = [pair for pair in zip(main.definition.params, values, strict=True) if pair[0] is not main.rows]
        first, second = (plain(self._table(table), main.rows.type) for table in tables)
        return Counterexample(
            arguments={param.name or "_": plain(value, param.type) for param, value in given},
            tables=(first, second),
            event=" and ".join(map(str, event)),
            probabilities=(least, most),
            exact=(least, most) == (first_most, second_least),
            reason=limit.reason(most),
            written_arguments={param.name or "_": written(plain(x, param.type), param.type) for param, x in given},
            written_tables=(written(first, main.rows.type), written(second, main.rows.type)),
        )

    def first(self) -> Counterexample | None:
        plans = inputs.plans(len(self._main.public))
        pairs = inputs.neighbours(len(self._rows), self._program.neighbours)
        # The plan at place k gets work in proportion to 1 / k, so that a costly one cannot crowd out the others.
        turns = [(_HEAD_START * place * place, place, 0) for place in range(1, len(plans) + 1)]
        while turns and pairs and not self._meter.exhausted:
            used, place, pair = heapq.heappop(turns)
            before = self._meter.spent
            with suppress(*_NO_ANSWER):
                self._meter.spend(5)
                if counterexample := self._compare(plans[place - 1], pairs[pair]):
                    return counterexample
            if pair + 1 < len(pairs):
                heapq.heappush(turns, (used + place * (self._meter.spent - before), place, pair + 1))
        return None


def _hinted(hints: Sequence[Mapping[str, Any]], name: str | None) -> list[Value]:
    values = [hint.get(name or "") for hint in hints]
    return [tidy(value) for value in values if isinstance(value, int | Fraction) and not isinstance(value, bool)]


def refute(program: Program, hints: Sequence[Mapping[str, Any]] = (), work: int = WORK) -> Counterexample | None:
    """Public arguments, two neighbouring tables and an event that break main's claim, if `work` is enough to find them.

    `hints` are values of main's parameters to try early.
    """
    return _Search(program, program.main, hints, work).first() if program.main else None
