"""Proved Hush programs and the conjugate methods as subjects, on tables of a few rows."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np

from hushbayes.base.arrays import Floats
from hushbayes.base.errors import HushbayesError
from hushbayes.evaluate.audit.subject import Asked, Pair, Subject
from hushbayes.models.families import usual_name
from hushbayes.privacy.budget import Neighbours
from hushbayes.privacy.rng import Entropy
from hushbayes.schema.schema import Categorical, Column, Numeric, Schema

_MOST_NUMBERS = 1_000
_FAR = 10**6

CONJUGATE = ("input", "output", "hellinger", "ops")
# Each family's column, the cells to try, and what it must be told. None is a missing cell.
_FAMILIES: dict[str, tuple[Column, list[Any], Any]] = {
    "beta-bernoulli": (Categorical(("no", "yes")), ["no", "yes", None], None),
    "dirichlet-categorical": (Categorical(("a", "b", "c")), ["a", "b", "c", None], None),
    "normal-mean": (Numeric(-1, 1), [-_FAR, _FAR, None], {"sigma": 0.5}),
}

Runner = Callable[[], Sequence[float]]
_SHORT = {"ops": {"draws": 1}}  # a guarantee holds at any settings, and these make a run short


def _pairs(kinds: Sequence[Any], rows: int, relation: Neighbours, load: Callable[[list[Any]], Runner]) -> list[Pair]:
    """Tables of one kind of row, against those with one row of another. `load` makes a table ready to be run."""
    if relation is Neighbours.REPLACE:
        changes = [([one], [other]) for one, other in combinations(kinds, 2)]
    else:
        changes = [([], [one]) for one in kinds]

    def draw(runners: list[Runner], side: int, count: int) -> Floats:
        # A result's length is released too, and a missing number counts as 0.
        results = [[len(numbers := runners[side]()), *numbers[:_MOST_NUMBERS]] for _ in range(count)]
        width = max(map(len, results))
        return np.array([[*result, *[0.0] * (width - len(result))] for result in results], float)

    pairs = []
    for old, new in changes:
        tables = [[kinds[0]] * (rows - 1) + differing for differing in (old, new)]
        change = f"changes from {old[0]} to {new[0]}" if old else f"is added: {new[0]}"
        words = f"a row that {change}" + f", beside {rows - 1:,} of {kinds[0]}" * (rows > 1)
        pairs.append(Pair(words, partial(draw, list(map(load, tables)))))
    return pairs


def conjugate(name: str, asked: Asked, entropy: Entropy) -> Subject:
    import polars as pl

    from hushbayes.api.conjugate import prepare
    from hushbayes.evaluate.exact import totals_of
    from hushbayes.privacy.session import Session

    family = usual_name(asked.family or "beta-bernoulli")
    column, kinds, priors = _FAMILIES.get(family, _FAMILIES["beta-bernoulli"])
    settings = _SHORT.get(name, {}) | asked.settings
    prepared = prepare("x", family, Schema({"x": column}), asked.budget, priors=priors, method=name, settings=settings)

    def transcript(totals: Any) -> Sequence[float]:
        session = Session.invented(totals, prepared.cost, entropy)
        session.charge(prepared.plan)
        prepared.ask(session)
        return list(np.concatenate(session.transcript()))

    def load(cells: list[Any]) -> Runner:
        return partial(transcript, totals_of(prepared, pl.DataFrame({"x": cells})))

    cost = prepared.cost
    mu = math.sqrt(2 * cost.rho) if cost.gaussian and cost.rho else None
    pairs = _pairs(kinds, max(asked.rows or 0, 2), cost.neighbours, load)
    return Subject(cost.epsilon, cost.delta, cost.neighbours, pairs, 4_000, 250, mu)


def _row_kinds(scalars: Sequence[str]) -> list[tuple[Any, ...]]:
    """Small values, for codes and counts; and far ones, which reach whatever the program clamps to."""

    def row(values: Sequence[int]) -> tuple[Any, ...]:
        return tuple(value > 0 if kind == "bool" else value for kind, value in zip(scalars, values, strict=True))

    rest = len(scalars) - 1
    mixed = [[-_FAR] + [_FAR] * rest, [_FAR] * rest + [-_FAR]]
    return list(dict.fromkeys(map(row, [*([value] * len(scalars) for value in (0, 1, _FAR, -_FAR)), *mixed])))


def program(source: Any, asked: Asked, entropy: Entropy) -> Subject:
    """The claim and the relation are those that the checker proved."""
    from hushbayes.api.check import check
    from hushbayes.hush.execution import proved_main
    from hushbayes.hush.proofs import proof_of
    from hushbayes.hush.runtime.arguments import RowLayout, public_values
    from hushbayes.hush.runtime.claims import with_rows
    from hushbayes.hush.runtime.interpreter import Interpreter
    from hushbayes.hush.runtime.live import Live
    from hushbayes.hush.runtime.mechanisms import Mechanisms
    from hushbayes.hush.runtime.printing import plain
    from hushbayes.privacy.mechanisms.program import ProofPlan
    from hushbayes.results import results

    proved, main = proved_main(checked := check(source))
    public = public_values(main, asked.settings)
    rows = asked.rows or 1
    mechanisms = Mechanisms(entropy)
    proof = proof_of(checked, public, rows)
    layout = _layout(partial(RowLayout, main.row_type), asked.row_length)

    def run(table: Any) -> Sequence[float]:
        with suppress(HushbayesError):  # a stop shows as a result with no numbers
            world = Live(mechanisms, len(layout.kinds))
            value = Interpreter(proved, world).call("main", *with_rows(main, public, table))
            return list(results.numbers(plain(value, main.result_type)))
        return []

    pairs = _pairs(_row_kinds(layout.kinds), rows, proof.neighbours, lambda table: partial(run, layout.rows(table)))
    if not any(pair.draw(0, 1)[0, 0] for pair in pairs):
        raise HushbayesError(
            "The program stops, or returns no number, on every invented table. Give the shape that it needs with "
            "--rows and --row-length."
        )
    cost = ProofPlan(proof, asked.budget.delta).charge
    return Subject(cost.epsilon, cost.delta, proof.neighbours, pairs, 3_000, 100)


def _layout(layout_for: Callable[[int], Any], length: int | None) -> Any:
    """With no length given, the fewest columns that a row can have."""
    for count in () if length else range(1, 65):
        with suppress(HushbayesError):
            return layout_for(count)
    return layout_for(length or 1)
