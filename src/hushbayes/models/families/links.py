"""Link functions, which map an outcome's mean to the linear predictor.

NumPy and SciPy are imported where they are used, since `hushbayes --help` loads this file.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

LARGEST_LOG_MEAN = 40.0  # NumPy draws no count past about exp(43)


@dataclass(frozen=True)
class Link(ABC):
    """A link function and its inverse, on numbers and NumPy arrays."""

    name: ClassVar[str]  # as receipts state it
    mean_range: ClassVar[tuple[float, float]]
    is_linear: ClassVar[bool] = False

    @abstractmethod
    def __call__(self, mean: Any) -> Any:
        """The linear predictor that gives this mean."""

    @abstractmethod
    def inverse(self, eta: Any) -> Any:
        """The mean at this linear predictor."""

    @abstractmethod
    def convexity(self, eta: float) -> float:
        """The slope of the logarithm of the inverse link's derivative."""

    def capped_inverse(self, eta: Any) -> Any:
        """The mean, held low enough that outcomes can be drawn around it."""
        return self.inverse(eta)


class Identity(Link):
    name = "identity"
    mean_range = (-math.inf, math.inf)
    is_linear = True

    def __call__(self, mean: Any) -> Any:
        return mean

    def inverse(self, eta: Any) -> Any:
        return eta

    def convexity(self, eta: float) -> float:
        return 0.0


class Logit(Link):
    name = "logit"
    mean_range = (0.0, 1.0)

    def __call__(self, mean: Any) -> Any:
        from scipy.special import logit

        return logit(mean)

    def inverse(self, eta: Any) -> Any:
        from scipy.special import expit

        return expit(eta)

    def convexity(self, eta: float) -> float:
        return -math.tanh(eta / 2)


class Log(Link):
    name = "log"
    mean_range = (0.0, math.inf)

    def __call__(self, mean: Any) -> Any:
        import numpy as np

        return np.log(mean)

    def inverse(self, eta: Any) -> Any:
        import numpy as np

        return np.exp(eta)

    def convexity(self, eta: float) -> float:
        return 1.0

    def capped_inverse(self, eta: Any) -> Any:
        import numpy as np

        return np.exp(np.minimum(eta, LARGEST_LOG_MEAN))


IDENTITY = Identity()
LOGIT = Logit()
LOG = Log()
