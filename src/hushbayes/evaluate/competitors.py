"""What a comparison runs: the built-in methods, and proved Hush programs with their noise set to cost each ε."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from hushbayes.api.names import column_list
from hushbayes.base.arrays import Floats
from hushbayes.base.errors import HushbayesError, suggest
from hushbayes.evaluate.problem import MOST_VALUES, Problem
from hushbayes.inference import choice
from hushbayes.inference.conjugate import settings as conjugate
from hushbayes.privacy import custodian
from hushbayes.privacy.accounting.bisection import edge
from hushbayes.privacy.budget import Budget, Neighbours
from hushbayes.release.release import Release
from hushbayes.results import results
from hushbayes.results.summary import scalars


class Result(NamedTuple):
    draws: Mapping[str, Floats]  # of each single number; one draw is a point estimate
    release: Release
    chosen: str = ""  # the value that a program's open parameter was given


Competitor = Callable[[pl.DataFrame, Budget, int, Sequence[str]], Result]
"""From a table, a budget, a seed and the parameters' names. It raises a `HushbayesError` to refuse."""


def flat(draws: Mapping[str, Floats]) -> dict[str, Floats]:
    """Pool the chains of each single number's draws."""
    return {name: values.ravel().astype(float) for name, values in scalars(draws)}


@dataclass(frozen=True)
class _BuiltIn:
    problem: Problem
    method: Any

    def __call__(self, frame: pl.DataFrame, budget: Budget, seed: int, names: Sequence[str]) -> Result:
        if (name := getattr(self.method, "name", self.method)) not in ("auto", *self.problem.methods):
            raise HushbayesError(
                f"{name} is for {'formulas and NumPyro models' if self.problem.exact else 'conjugate families'}."
            )
        release = self.problem.private(frame, self.method, budget, seed)
        return Result(flat(release.draws), release)


class _Program:
    """A proved Hush program as a competitor.

    Its result's distributions, or else its numbers, stand for the model's parameters in their order.
    """

    def __init__(self, path: str, arguments: Mapping[str, Any], problem: Problem, columns: Sequence[str]) -> None:
        from hushbayes.api.check import check  # Z3 and the parser are needed for programs alone

        self._checked = check(Path(path))
        self._arguments = arguments
        self._schema = problem.schema
        self._columns = columns
        if not (self._checked and self._checked.program and self._checked.program.main):
            raise HushbayesError(
                f"Only a proved program with a `main` is compared, and {path} is not one.\n\n{self._checked}"
            )
        if problem.request.where is not None:
            raise HushbayesError("A Hush program reads every row, so it cannot be compared under --where.")
        self._main, self._neighbours = self._checked.program.main, Neighbours.named(self._checked.program.neighbours)
        types = {param.name or "_": param.type.name for param in self._main.public}
        if unknown := [name for name in arguments if name not in types]:
            raise HushbayesError(f"{path} has no public parameter {unknown[0]!r}.{suggest(str(unknown[0]), types)}")
        self._open = {name: kind for name, kind in types.items() if name not in arguments}
        if len(self._open) > 1 or not {"real", "int"}.issuperset(self._open.values()):
            raise HushbayesError(
                f"{path} has no value for {', '.join(self._open)}. Give them as in {Path(path).name}:NAME=VALUE,"
                "NAME=VALUE, all but the one number that sets its cost, which is chosen for each epsilon."
            )
        self._chosen: dict[tuple[Budget, int], dict[str, Any]] = {}

    def _values(self, value: float) -> dict[str, Any]:
        return {name: round(value) if kind == "int" else float(f"{value:.6g}") for name, kind in self._open.items()}

    def _cost(self, value: float, budget: Budget, rows: int) -> float:
        from hushbayes.hush.proofs import proof_of
        from hushbayes.hush.runtime.arguments import public_values
        from hushbayes.privacy.mechanisms.program import ProofPlan

        public = public_values(self._main, {**self._arguments, **self._values(value)})
        cost = ProofPlan(proof_of(self._checked, public, rows), budget.delta).charge
        epsilon = cost.epsilon
        delta = cost.delta
        return epsilon if delta <= budget.delta else math.inf

    def _choose(self, budget: Budget, rows: int) -> dict[str, Any]:
        """The open parameter's value that spends the most of the budget."""
        costs = {}
        faults = []

        def fits(value: float) -> bool:
            try:
                costs[value] = self._cost(value, budget, rows)
            except HushbayesError as error:
                costs[value] = math.inf
                faults.append(str(error))
            return costs[value] <= budget.epsilon * (1 + 1e-9)

        if fits(budget.epsilon) and (not self._open or math.isclose(costs[budget.epsilon], budget.epsilon)):
            return self._values(budget.epsilon)
        grid = [10.0**power for power in range(0 if "int" in self._open.values() else -8, 9)] if self._open else []
        if not (affordable := list(filter(fits, grid))):
            cause = f" {faults[0]}" if len(faults) > len(grid) else ""
            raise HushbayesError(
                f"With these arguments it cannot be made to cost as little as that epsilon and delta.{cause}"
            )
        best = max(affordable, key=costs.__getitem__)
        beyond = [value for value in grid if value not in affordable and 0.05 < value / best < 20]
        return self._values(edge(fits, best, min(beyond, key=costs.__getitem__), 1e-3) if beyond else best)

    def __call__(self, frame: pl.DataFrame, budget: Budget, seed: int, names: Sequence[str]) -> Result:
        from hushbayes.api.run import run

        if self._neighbours is not budget.neighbours:
            raise HushbayesError(
                f"It is proved for {self._neighbours} neighbours, so it needs --neighbours {self._neighbours}."
            )
        if (key := (budget, len(frame))) not in self._chosen:
            self._chosen[key] = self._choose(*key)
        with custodian.not_sensitive():
            release = run(
                self._checked,
                frame,
                columns=self._columns,
                arguments={**self._arguments, **self._chosen[key]},
                delta=budget.delta,
                schema=self._schema,
                insecure_seed=seed,
            )
        values = list(flat(release.draws).values()) or [np.array([number]) for number in results.numbers(release.value)]
        if len(values) != len(names):
            raise HushbayesError(
                f"Its result has {len(values):,} distributions or numbers, and must have one for each of: "
                f"{', '.join(names)}."
            )
        chosen = "".join(f"{name}={value:g}" for name, value in self._chosen[key].items())
        return Result(dict(zip(names, values, strict=True)), release, chosen)


def _labelled(name: str, settings: Mapping[str, Any]) -> str:
    written = (f"{key}={str(value).lower() if isinstance(value, bool) else value}" for key, value in settings.items())
    return f"{name}:{','.join(written)}" if settings else name


def _competitor(given: Any, problem: Problem, columns: Sequence[str]) -> tuple[str, Competitor]:
    kinds = {**choice.METHODS, **conjugate.METHODS}
    if is_dataclass(given) and type(given) in kinds.values():
        changed = {
            field.name: value for field in fields(given) if (value := getattr(given, field.name)) != field.default
        }
        return _labelled(given.name, changed), _BuiltIn(problem, given)  # type: ignore[union-attr]
    name, settings = given if isinstance(given, tuple) and len(given) == 2 else (given, {})
    if not (isinstance(name, str | os.PathLike) and isinstance(settings, Mapping)):
        raise HushbayesError(
            "A method is a name, a settings object, a Hush program's path, or a pair of a name or path and a dict."
        )
    if (name := os.fspath(name)).endswith(".hush"):
        return _labelled(Path(name).name, settings), _Program(name, settings, problem, columns)
    if name == "auto" and not settings:
        return name, _BuiltIn(problem, name)
    if name not in kinds:
        raise HushbayesError(
            f"{name!r} is not a method, nor a file that ends in .hush.{suggest(name, problem.methods)}"
        )
    method = (choice if name in choice.METHODS else conjugate).configured(name, settings)
    return _labelled(name, settings), _BuiltIn(problem, method)


def competitors(methods: Any, problem: Problem, columns: str | Sequence[str] | None) -> dict[str, Competitor]:
    """Build the competitors, by label. A mistake in a name, a setting or a program is raised before anything runs."""
    given = (
        list(problem.usual) if methods is None else list(methods) if isinstance(methods, list | tuple) else [methods]
    )
    given = [each for one in given for each in (problem.methods if isinstance(one, str) and one == "all" else [one])]
    if not 1 <= len(given) <= MOST_VALUES:
        raise HushbayesError(f"Compare 1 to {MOST_VALUES} methods at a time.")
    names = column_list(columns or ())
    for name in names:
        if name not in problem.schema.columns and name != "@usable":
            raise HushbayesError(f"The model reads no column {name!r}.{suggest(str(name), problem.schema.columns)}")
    by_label: dict[str, Competitor] = {}
    for place, one in enumerate(given, 1):
        label, competitor = _competitor(one, problem, list(names or problem.schema.columns))
        by_label[f"{label} ({place})" if label in by_label else label] = competitor
    return by_label
