"""The forms of a formula's left side. They are apart from its compiler, which needs JAX."""

from enum import Enum

TRIALS_EXAMPLE = "deaths | trials(patients) ~ age"
SURVIVAL_EXAMPLE = "Surv(time, died, cuts=[365, 1825]) ~ age"


class LeftSide(Enum):
    """What the left side of a formula gives. Each value describes it for a message."""

    VALUE = "one value"
    TRIALS = f"successes and trials, as in {TRIALS_EXAMPLE}"
    FOLLOW_UP = f"a time and an event, as in {SURVIVAL_EXAMPLE}"
