"""The passes of `score` on an equation that is already set up, for the methods that build on them."""

import numpy as np

from hushbayes.methods.score.diagnosis import diagnose, warnings_of
from hushbayes.methods.score.equation import Equation
from hushbayes.methods.score.measure import measure
from hushbayes.methods.score.method import Scored
from hushbayes.methods.score.posterior import evidence
from hushbayes.methods.score.purse import Purse
from hushbayes.methods.score.search import search
from hushbayes.methods.score.solver import Solver
from hushbayes.methods.score.spread import Spread


def solve(
    equation: Equation, purse: Purse, people: float, rng: np.random.Generator, draws: int, clip: float | None = None
) -> Scored:
    """What `run_score` does after its survey."""
    solver = Solver(purse, equation, people, rng)
    search(solver)
    measured = measure(solver, clip)
    found = evidence(measured, people, rng)
    thetas, warnings = equation.draws(found, draws)
    diagnosis = diagnose(measured, found, solver.tail, equation.prior)
    gaps = equation.prior.root @ (solver.position - equation.prior.mean)
    cut = float(solver.tail.rows_cut(measured.clip))
    warnings = warnings_of(diagnosis, equation.model.names[: solver.d], cut, people, gaps) + warnings
    return Scored(thetas, equation.model, people, measured, found, solver.tail, diagnosis, warnings)


def likelihood_weight(spread: Spread | None) -> float:
    """The factor by which an equation's scores and curvatures exceed the log likelihood's."""
    return float(spread.params.variance) if spread else 1.0
