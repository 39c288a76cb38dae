"""`audit`: lower bounds on the real privacy loss, from many runs on invented neighbours. It reads no table."""

import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hushbayes.base import console
from hushbayes.base.arguments import positive, whole
from hushbayes.base.arrays import Floats
from hushbayes.base.errors import HushbayesError, quoted, suggest
from hushbayes.base.keywords import checks_keywords
from hushbayes.base.progress import Progress
from hushbayes.evaluate.audit import bounds, programs
from hushbayes.evaluate.audit.mechanisms import MECHANISMS
from hushbayes.evaluate.audit.result import Audit
from hushbayes.evaluate.audit.subject import Asked, Pair, Subject
from hushbayes.privacy import custodian
from hushbayes.privacy.accounting import gdp
from hushbayes.privacy.budget import Budget, Neighbours
from hushbayes.privacy.rng import Entropy

LEAST_RUNS = 40
MOST_RUNS = 50_000_000
MOST_ROWS = 100_000
_MOST_NUMBERS = 250_000_000  # held for one table
_HUGE = 1e100


def is_program(subject: Any) -> bool:
    return isinstance(subject, os.PathLike) or "\n" in subject or subject.endswith(".hush") or " " in subject


def _subject(name: Any, asked: Asked, entropy: Entropy) -> Subject:
    if is_program(name):
        return programs.program(name, asked, entropy)
    if name in programs.CONJUGATE:
        return programs.conjugate(name, asked, entropy)
    if asked.family or asked.row_length or (name in MECHANISMS and asked.rows):
        raise HushbayesError(f"{name} is audited on tables of its own, so it takes no such option.")
    if asked.settings and name in (*MECHANISMS, "schema"):
        raise HushbayesError(f"{name} has no settings.")
    if name in MECHANISMS:
        return MECHANISMS[name](asked.budget, entropy)
    from hushbayes.evaluate.audit import methods  # JAX is slow to import
    from hushbayes.inference.choice import METHODS

    if name == "schema":
        return methods.schema_search(asked, entropy)
    if name not in METHODS:
        known = [*MECHANISMS, *METHODS, *programs.CONJUGATE, "schema"]
        raise HushbayesError(f"{name!r} is not a mechanism, a method or a .hush file.{suggest(name, known)}")
    return methods.method(name, asked, entropy)


def _sample(pair: Pair, runs: int, batch: int, advance: Progress) -> tuple[Floats, Floats]:
    """`runs` on each table, all of one width and finite."""
    sides: tuple[list[Floats], list[Floats]] = [], []
    for done in range(0, runs, batch):
        advance("Running", done / runs)
        for side, drawn in enumerate(sides):
            drawn.append(
                np.nan_to_num(pair.draw(side, min(batch, runs - done)), nan=-2 * _HUGE).clip(-2 * _HUGE, _HUGE)
            )
        if runs * sides[0][-1].shape[1] > _MOST_NUMBERS:
            raise HushbayesError(f"{runs:,} runs of this subject would not fit in memory. Ask for fewer.")
    width = max(part.shape[1] for drawn in sides for part in drawn)
    first, second = (
        np.vstack([np.pad(part, ((0, 0), (0, width - part.shape[1]))) for part in drawn]) for drawn in sides
    )
    return first, second


def _likeliest(pairs: Sequence[Pair], runs: int, batch: int, advance: Progress) -> Pair:
    """The pair whose runs differ most. Each round keeps the better half, and together they take about `runs`."""
    rounds = math.ceil(math.log2(len(pairs)))
    while len(pairs) > 1:
        each = max(runs // (rounds * len(pairs)), 10)
        ranked = sorted(pairs, key=lambda pair: -bounds.separation(*_sample(pair, each, batch, advance)))
        pairs = ranked[: math.ceil(len(pairs) / 2)]
    return pairs[0]


@checks_keywords
def audit(
    subject: str | os.PathLike[str],
    *,
    epsilon: float = 1.0,
    delta: float = 1e-6,
    neighbours: str = "replace",
    settings: Mapping[str, Any] | None = None,
    family: str | None = None,
    rows: int | None = None,
    row_length: int | None = None,
    runs: int | None = None,
    confidence: float = 0.99,
    seed: int | None = None,
    progress: bool = True,
) -> Audit:
    """Try to refute a privacy claim by experiment. No real table is read, and no budget is spent.

    Args:
        subject: A mechanism ("gaussian", "laplace", "response", "exponential", "sum", "person-sum"), a method's name,
            "schema" for the search for a schema, or the path or text of a proved Hush program.
        epsilon: The budget to run at, with `delta` and `neighbours`. A program's own grade and relation stand.
        settings: A method's settings, or a program's public arguments.
        family: For a conjugate method; "beta-bernoulli" by default.
        rows: The size of the invented tables.
        row_length: The number of columns in a program's row, where its type leaves that open.
        runs: Runs on each table. By default millions for a mechanism, and hundreds for a method.
        confidence: The chance, at the least, that a true claim passes.
        seed: Makes the audit repeatable.
        progress: Whether to show a progress bar.
    """
    if not isinstance(subject, str | os.PathLike) or not isinstance(settings, Mapping | None):
        raise HushbayesError("audit takes a name or a program's path, and settings such as {'steps': 50}.")
    if not 0.5 <= positive("confidence", confidence) <= 1 - 1e-9:
        raise HushbayesError(f"confidence must be at least 0.5 and below 1, but it is {quoted(confidence)}.")
    for name, value, least, most in (
        ("runs", runs, LEAST_RUNS, MOST_RUNS),
        ("rows", rows, 1, MOST_ROWS),
        ("row_length", row_length, 1, 1_000),
    ):
        if value is not None:
            whole(name, value, least, most)
    asked = Asked(Budget(epsilon, delta, Neighbours.named(neighbours)), dict(settings or {}), family, rows, row_length)
    entropy = Entropy(None if seed is None else whole("seed", seed, least=0))

    with custodian.not_sensitive(), console.progress_bar(progress) as advance:
        claim = _subject(subject, asked, entropy)
        runs = runs or claim.runs
        pair = _likeliest(claim.pairs, runs // 2, claim.batch, advance)
        samples = _sample(pair, runs, claim.batch, advance)
    verdict = bounds.judge(*samples, claim.delta, confidence, claim.mu is not None, pair.number)
    exposed = claim.exposed and claim.exposed() / gdp.mu_of(claim.epsilon, claim.delta)
    return Audit(
        subject="the program" if "\n" in str(subject) else os.fspath(subject),
        epsilon=claim.epsilon,
        delta=claim.delta,
        neighbours=str(claim.neighbours),
        mu=claim.mu,
        epsilon_lower=verdict.epsilon,
        mu_lower=verdict.mu,
        confidence=confidence,
        smallest_violation=bounds.smallest_violation(
            claim.epsilon, claim.delta, claim.mu, verdict.scored, confidence, 1.0 if exposed is None else exposed
        ),
        exposed=exposed,
        runs=runs,
        scored=verdict.scored,
        tables=pair.words,
        test=verdict.test,
    )
