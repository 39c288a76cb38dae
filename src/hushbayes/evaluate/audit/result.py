"""What an audit found."""

from dataclasses import asdict, dataclass
from typing import Any

from hushbayes.base.keywords import checks_keywords


@checks_keywords
@dataclass(frozen=True, repr=False)
class Audit:
    """Lower bounds on one subject's real privacy loss. An audit can refute a claim, and can never prove one.

    Args:
        epsilon: The claim, with `delta` and `neighbours`.
        mu: The μ of the Gaussian release that the subject claims to match, if it does.
        epsilon_lower: The real ε at `delta` is at least this, at `confidence`. So is the real μ at least `mu_lower`.
        smallest_violation: The least real ε that about 9 such audits in 10 would flag; None if there is none.
        exposed: The share of the claimed μ that the neighbours showed, where that is known.
        runs: On each table. Only `scored` of them give the bounds; the others chose the test.
    """

    subject: str
    epsilon: float
    delta: float
    neighbours: str
    mu: float | None
    epsilon_lower: float
    mu_lower: float | None
    confidence: float
    smallest_violation: float | None
    exposed: float | None
    runs: int
    scored: int
    tables: str
    test: str

    @property
    def violated(self) -> bool:
        return self.epsilon_lower > self.epsilon or (self.mu_lower or 0) > (self.mu or 0)

    def to_dict(self) -> dict[str, Any]:
        return {**asdict(self), "violated": self.violated}

    def _power(self) -> str:
        if self.smallest_violation is None:
            return "these runs are too few to find any violation"
        shown = "in full" if self.exposed is None else f"as they do ({self.exposed:.0%} of the claimed shift)"
        return (
            f"9 audits in 10 would find a real epsilon of {self.smallest_violation:.3g} or more, from too little "
            f"{'Gaussian' if self.delta else 'Laplace'} noise that these tables show {shown}"
        )

    def __repr__(self) -> str:
        claimed = ""
        mu_bound = ""
        if self.mu is not None:
            claimed = f"; Gaussian with mu = {self.mu:.3g}"
            mu_bound = f" and mu >= {self.mu_lower:.3g}"
        lines = (
            f"{self.subject}: {'VIOLATION FOUND' if self.violated else 'no violation found'}",
            f"claim:  epsilon = {self.epsilon:.4g}, delta = {self.delta:g}, under {self.neighbours}{claimed}",
            f"found:  epsilon >= {self.epsilon_lower:.3g}{mu_bound}, with {self.confidence * 100:g}% confidence",
            f"power:  {self._power()}",
            f"tables: {self.tables}",
            f"test:   {self.test}, chosen on {self.runs - self.scored:,} other runs a table",
        )
        return "\n  ".join(lines)
