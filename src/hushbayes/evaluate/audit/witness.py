"""The likelihood ratio of a method's transcript, as an adversary who knows both tables would work it out.

A method's queries follow from its earlier answers, so no fixed function of the transcript sees much. The witness
stands between the method and the session. It sees what the method sees and no more, works out what each answer
would be without noise on either table, and adds up how much nearer the answers lie to the second table's. It clips by
code of its own, so a fault in the kernel's clipping does not hide itself.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hushbayes.base.arrays import Floats
from hushbayes.base.errors import HushbayesError
from hushbayes.privacy.mechanisms.clipped_sum import ClippedSums, LotSum
from hushbayes.privacy.mechanisms.counts import RowCount
from hushbayes.privacy.mechanisms.loops import BarkerLoop, SumLoop
from hushbayes.privacy.queries import COUNTED_FROM, LENGTH_BINS, ROW_KEY, Answer, Form, Noisy, RowFunction, Sum
from hushbayes.privacy.session import Oracle

_EVIDENCE = "audit: evidence and exposure"
_BIT_WEIGHT = 0.02  # of one Barker decision in the evidence


class Neighbours(NamedTuple):
    """The distinct rows of two tables, and for each table how often it has each."""

    rows: dict[str, Any]
    counts: Floats


def _clipped(xp: Any, vectors: Any, bound: Any) -> Any:
    vectors = xp.where(xp.isfinite(vectors), vectors, 0.0)
    lengths = xp.sqrt((vectors.reshape(len(vectors), -1) ** 2).sum(axis=1))
    return (vectors.T * (bound / xp.maximum(lengths, bound))).T


def _squares(vectors: Floats, width: int) -> Floats:
    vectors = vectors.reshape(len(vectors), -1, width)
    return np.asarray(vectors.swapaxes(1, 2) @ vectors)


def _score_parts(lines: Floats, form: Form) -> list[Floats]:
    """Each row's part in a score, its square, its count and its curvature, for lines in units of the bound."""
    lines = np.where(np.isfinite(lines).all(axis=(1, 2), keepdims=True), lines, 0.0)
    scores = _clipped(np, lines[:, 0], 1.0)
    width = lines.shape[-1]
    lengths = np.linalg.norm(scores, axis=1)
    counts = np.maximum(lengths - COUNTED_FROM, 0) / (1 - COUNTED_FROM)
    room = np.sqrt(np.maximum(2 * (1 - lengths**2) - (0.7 * (1 - counts)) ** 2, 1e-300))
    if form is Form.SCORE_AND_ROOTS:
        curvatures = _squares(_clipped(np, lines[:, 1:], np.sqrt(room)), width)
    else:
        curvatures = _clipped(np, lines[:, 1:], room / np.sqrt(2))
    return [scores, _squares(scores, width), counts, curvatures]


def _parts(vectors: Floats, query: Sum) -> list[Floats]:
    """Each row's part in the fields of a sum's answer, in their order."""
    if query.form.is_score:
        return _score_parts(vectors / query.bound, query.form)
    if query.form is Form.LENGTHS:
        places = np.searchsorted(query.bound * LENGTH_BINS, np.linalg.norm(vectors.reshape(len(vectors), -1), axis=1))
        return [np.eye(len(LENGTH_BINS) + 1)[places]]
    vectors = _clipped(np, vectors.clip(0) if query.form is Form.NON_NEGATIVE else vectors, query.bound)
    squared = query.form in (Form.SQUARE, Form.VECTOR_AND_SQUARE)
    return [vectors, _squares(vectors, vectors.shape[-1])] if squared else [vectors]


def weigh(xp: Any, parts: Any, counts: Any, value: Any, noise_sd: Any) -> Any:
    """The log likelihood ratio of one noisy sum of the rows' `parts`, and the μ² between its two distributions."""
    first, second = counts @ parts.reshape(len(parts), -1)
    shift = (second - first) / noise_sd
    return xp.stack([shift @ (value.ravel() - (first + second) / 2) / noise_sd, shift @ shift])


@partial(jax.jit, static_argnums=0)
def _vectors(function: RowFunction, public: Any, rows: Any) -> Any:
    return jax.vmap(partial(function, public))(rows)


@dataclass(frozen=True)
class _Observed:
    """A stage of a compiled loop, whose state also carries the evidence so far. Its public values are a pair."""

    stage: Any
    is_barker: bool = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stage, name)

    def ask(self, public: Any, key: Any, state: Any) -> Any:
        return {**self.stage.ask(public[0], key, state), _EVIDENCE: state[_EVIDENCE]}

    def row(self, public: Any, state: Any, row: Any) -> Any:
        return self.stage.row(public[0], state, row)

    def offset(self, public: Any, state: Any) -> Any:
        return self.stage.offset(public[0], state)

    def tell(self, public: Any, key: Any, state: Any, answer: Any) -> Any:
        rows, counts = public[1]
        terms = jax.vmap(partial(self.row, public, state))(rows).reshape(counts.shape[1], -1)
        if self.is_barker:
            # One bit has no such ratio. This counts the decisions that went the way the second table pushes, lightly.
            push = jnp.sign((counts[1] - counts[0]) @ jnp.nan_to_num(terms[:, 0]))
            evidence = jnp.stack([_BIT_WEIGHT * push * (answer - 0.5), 0.0])
        else:
            evidence = weigh(jnp, _clipped(jnp, terms, 1.0), counts, *answer)
        return {**self.stage.tell(public[0], key, state, answer), _EVIDENCE: state[_EVIDENCE] + evidence}


class Witness:
    """An `Oracle` that passes every query on. `evidence` is the log likelihood ratio so far, and the μ² behind it."""

    def __init__(self, oracle: Oracle, neighbours: Neighbours) -> None:
        self._oracle = oracle
        self._neighbours = neighbours
        self.evidence = np.zeros(2)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._oracle, name)

    def _add_evidence(self, parts: Any, answer: Noisy, rate: float) -> None:
        if answer.value.size:
            self.evidence += weigh(np, parts, rate * self._neighbours.counts, answer.value, answer.noise_sd)

    def _sums(self, mechanism: ClippedSums) -> dict[str, Answer]:
        answers = self._oracle.ask(mechanism)
        rows, counts = self._neighbours
        keys = {ROW_KEY: np.arange(counts.shape[1], dtype=np.uint64)} if mechanism.keyed else {}
        vectors = _vectors(mechanism.function, mechanism.public, rows | keys)
        for query in mechanism.sums:
            parts = _parts(np.asarray(vectors[query.name], float), query)
            for part, answer in zip(parts, vars(answers[query.name]).values(), strict=False):
                self._add_evidence(part, answer, min(mechanism.rate, 1.0))
        return answers

    def _lot_sum(self, mechanism: LotSum) -> Noisy:
        answer = self._oracle.ask(mechanism)
        vectors = _vectors(mechanism.function, mechanism.public, self._neighbours.rows)[mechanism.name]
        self._add_evidence(
            _clipped(np, np.asarray(vectors, float), mechanism.bound), answer, self._oracle.plan.sampled.rate
        )
        return answer

    def _loop(self, mechanism: Any, **observed: Any) -> dict[str, Floats]:
        loop = replace(
            mechanism.loop,
            public=(mechanism.loop.public, self._neighbours),
            starts=[{**start, _EVIDENCE: np.zeros(2)} for start in mechanism.loop.starts],
            kept=(*mechanism.loop.kept, _EVIDENCE),
        )
        kept: dict[str, Floats] = self._oracle.ask(replace(mechanism, loop=loop, **observed))
        self.evidence += kept.pop(_EVIDENCE)[:, -1].sum(axis=0)
        return kept

    def ask(self, mechanism: Any) -> Any:
        match mechanism:
            case ClippedSums():
                return self._sums(mechanism)
            case LotSum():
                return self._lot_sum(mechanism)
            case SumLoop():
                return self._loop(mechanism, stages=list(map(_Observed, mechanism.stages)))
            case BarkerLoop():
                return self._loop(mechanism, stage=_Observed(mechanism.stage, is_barker=True))
            case RowCount():
                answer = self._oracle.ask(mechanism)
                self._add_evidence(np.ones(self._neighbours.counts.shape[1]), answer, 1.0)
                return answer
        raise HushbayesError(f"The audit cannot overhear the mechanism {type(mechanism).__name__}.")
