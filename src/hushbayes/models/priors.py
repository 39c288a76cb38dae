"""Priors on one number, written as in `normal(0, 2.5)`."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from hushbayes.base.errors import HushbayesError
from hushbayes.models.near_miss import near_miss

# The grid on which `Prior.updated` samples, in unconstrained units.
_GRID_POINTS = 601
_GRID_HALF_WIDTH = 40
_GRID_REFINEMENTS = 4
_NEGLIGIBLE_LOG_MASS = 15  # a point this far below the mode is outside the bulk


@dataclass(frozen=True)
class _Distribution:
    arguments: tuple[str, ...]  # under NumPyro's names
    support: Callable[..., tuple[float, float]]
    log_density: Callable[..., Any]  # of an array module, a value and the arguments; up to a constant
    rough: Callable[..., tuple[float, float]]  # a centre and a deviation


def _real(*_: float) -> tuple[float, float]:
    return -math.inf, math.inf


def _positive(*_: float) -> tuple[float, float]:
    return 0.0, math.inf


def _student(xp: Any, x: Any, df: float, loc: float, scale: float) -> Any:
    return -(df + 1) / 2 * xp.log1p(((x - loc) / scale) ** 2 / df)


_DISTRIBUTIONS = {
    "normal": _Distribution(
        ("loc", "scale"), _real, lambda xp, x, m, s: -(((x - m) / s) ** 2) / 2, lambda m, s: (m, s)
    ),
    "student_t": _Distribution(("df", "loc", "scale"), _real, _student, lambda df, m, s: (m, s * (1 + 30 / df**2))),
    "cauchy": _Distribution(
        ("loc", "scale"), _real, lambda xp, x, m, s: _student(xp, x, 1, m, s), lambda m, s: (m, 30 * s)
    ),
    "laplace": _Distribution(("loc", "scale"), _real, lambda xp, x, m, s: -abs(x - m) / s, lambda m, s: (m, 3 * s)),
    "uniform": _Distribution(
        ("low", "high"), lambda a, b: (a, b), lambda xp, x, a, b: 0 * x, lambda a, b: ((a + b) / 2, b - a)
    ),
    "half_normal": _Distribution(("scale",), _positive, lambda xp, x, s: -((x / s) ** 2) / 2, lambda s: (s / 2, s)),
    "half_cauchy": _Distribution(
        ("scale",), _positive, lambda xp, x, s: _student(xp, x, 1, 0, s), lambda s: (s, 30 * s)
    ),
    "exponential": _Distribution(("rate",), _positive, lambda xp, x, r: -r * x, lambda r: (1 / r, 2 / r)),
    "gamma": _Distribution(
        ("concentration", "rate"),
        _positive,
        lambda xp, x, a, r: (a - 1) * xp.log(x) - r * x,
        lambda a, r: (a / r, 2 * math.sqrt(a) / r),
    ),
    "log_normal": _Distribution(
        ("loc", "scale"),
        _positive,
        lambda xp, x, m, s: -(((xp.log(x) - m) / s) ** 2) / 2 - xp.log(x),
        lambda m, s: (math.exp(m), math.exp(m) * math.expm1(2 * s)),
    ),
}

# Of a NumPy generator, a count and the arguments.
_SAMPLERS: dict[str, Callable[..., Any]] = {
    "normal": lambda rng, n, m, s: rng.normal(m, s, n),
    "student_t": lambda rng, n, df, m, s: m + s * rng.standard_t(df, n),
    "cauchy": lambda rng, n, m, s: m + s * rng.standard_cauchy(n),
    "laplace": lambda rng, n, m, s: rng.laplace(m, s, n),
    "uniform": lambda rng, n, a, b: rng.uniform(a, b, n),
    "half_normal": lambda rng, n, s: abs(rng.normal(0, s, n)),
    "half_cauchy": lambda rng, n, s: abs(s * rng.standard_cauchy(n)),
    "exponential": lambda rng, n, r: rng.exponential(1 / r, n),
    "gamma": lambda rng, n, a, r: rng.gamma(a, 1 / r, n),
    "log_normal": lambda rng, n, m, s: rng.lognormal(m, s, n),
}


def _arguments(names: tuple[str, ...], written: str) -> dict[str, str]:
    """Order the written values as `names` are. Each is given by its position or by its name."""
    pairs = (argument.rpartition("=") for argument in written.split(","))
    values = {key.strip() or name: value for name, (key, _, value) in zip(names, pairs, strict=True)}
    return {name: values[name] for name in names}


@dataclass(frozen=True)
class Prior:
    kind: str
    arguments: tuple[float, ...]

    def __str__(self) -> str:
        return f"{self.kind}({', '.join(f'{argument:.6g}' for argument in self.arguments)})"

    @classmethod
    def of(cls, given: Any) -> "Prior":
        """Parse a prior from its text, or take it from the NumPyro distribution of that name."""
        written = re.fullmatch(r"\s*([\w-]+)\s*\((.*)\)\s*", given) if isinstance(given, str) else None
        if isinstance(given, str) and not written:
            raise HushbayesError(f"{given!r} is not a prior. Write one as in normal(0, 2.5).")
        name = written[1] if written else type(given).__name__
        kind = {key.replace("_", ""): key for key in _DISTRIBUTIONS}.get(re.sub("[_-]", "", name.lower()))
        if kind is None:
            raise HushbayesError(f"{name!r} is not a prior that formulas know.{near_miss(name, _DISTRIBUTIONS)}")
        names = _DISTRIBUTIONS[kind].arguments
        try:
            values = _arguments(names, written[2]) if written else {key: getattr(given, key) for key in names}
            prior = cls(kind, tuple(float(value) for value in values.values()))
            valid = all(float(values[key]) > 0 for key in names if key not in ("loc", "low", "high"))
            valid = valid and all(abs(value) < 1e100 for value in prior.arguments) and 1e-100 < prior.rough[1] < 1e100
        except (KeyError, ValueError, TypeError, ArithmeticError):
            valid = False
        if not valid:
            raise HushbayesError(f"write {kind}({', '.join(names)}) with finite numbers, and a spread above 0.")
        return prior

    @property
    def support(self) -> tuple[float, float]:
        return _DISTRIBUTIONS[self.kind].support(*self.arguments)

    @property
    def rough(self) -> tuple[float, float]:
        """The centre and deviation of a normal that covers the prior; exact for a normal."""
        return _DISTRIBUTIONS[self.kind].rough(*self.arguments)

    def log_density(self, xp: Any, value: Any) -> Any:
        """Compute the log density up to a constant, inside the support. `xp` is NumPy or JAX's NumPy."""
        return _DISTRIBUTIONS[self.kind].log_density(xp, value, *self.arguments)

    def draws(self, count: int, rng: Any) -> Any:
        return _SAMPLERS[self.kind](rng, count, *self.arguments)

    def updated(self, log_likelihood: Callable[[Any], Any], near: float, count: int, rng: Any) -> Any:
        """Draw from a positive parameter's posterior, unconstrained, on a grid that is refined around the mass."""
        grid = self.free(np, near, near * 1e-3) + np.linspace(-_GRID_HALF_WIDTH, _GRID_HALF_WIDTH, _GRID_POINTS)
        for _ in range(_GRID_REFINEMENTS):
            with np.errstate(all="ignore"):
                values, log_jacobians = self.constrain(np, grid)
                log_mass = self.log_density(np, values) + log_jacobians + log_likelihood(values)
            log_mass = np.nan_to_num(log_mass, nan=-1e300, neginf=-1e300)
            bulk = np.flatnonzero(log_mass >= log_mass.max() - _NEGLIGIBLE_LOG_MASS)
            coarse = grid
            first = max(bulk[0] - 1, 0)
            last = min(bulk[-1] + 1, len(grid) - 1)
            grid = np.linspace(grid[first], grid[last], _GRID_POINTS)
            if len(bulk) > _GRID_POINTS // 2:
                break
        mass = np.exp(log_mass - log_mass.max())
        return np.interp(rng.random(count), (mass.cumsum() - mass / 2) / mass.sum(), coarse)

    def constrain(self, xp: Any, free: Any) -> tuple[Any, Any]:
        """Map a real number into the support, and give that map's log Jacobian."""
        low, high = self.support
        if math.isinf(low):
            return free, 0 * free
        if math.isinf(high):
            return xp.exp(free), free
        log_sigmoid = -xp.logaddexp(0, -free)
        log_complement = -xp.logaddexp(0, free)
        return low + (high - low) * xp.exp(log_sigmoid), log_sigmoid + log_complement + math.log(high - low)

    def log_slope(self, xp: Any, free: Any) -> Any:
        return self.constrain(xp, free)[1]

    def free(self, xp: Any, value: Any, margin: Any) -> Any:
        """Invert `constrain`, after moving `value` at least `margin` inside the support."""
        low, high = self.support
        if math.isinf(low):
            return value
        margin = xp.minimum(margin, (high - low) / 4)
        value = xp.clip(value, low + margin, high - margin)
        return xp.log(value) if math.isinf(high) else xp.log((value - low) / (high - value))
