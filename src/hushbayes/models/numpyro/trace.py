"""Running a NumPyro function at given parameters."""

import math
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpyro
from jax.extend.core import get_opaque_trace_state
from numpyro import handlers
from numpyro.distributions import constraints
from numpyro.distributions.transforms import biject_to

from hushbayes.base.arrays import Row
from hushbayes.base.errors import HushbayesError
from hushbayes.models.formula.centring import Moments, guessed_moments
from hushbayes.models.formula.expressions import Expression
from hushbayes.models.numpyro.centring import answering
from hushbayes.schema.schema import Categorical, Numeric, Schema

Site = dict[str, Any]
Shapes = tuple[tuple[str, tuple[int, ...]], ...]

# A row may hold, under this prefix and a site's name, a value that stands in for what that site observed.
INSTEAD = "\0site:"

_LOCK = threading.RLock()


@contextmanager
def _validating(on: bool) -> Iterator[None]:
    """NumPyro has one such setting and one stack of handlers for all threads, and a worker traces in several."""
    with _LOCK, numpyro.validation_enabled(on):
        yield


def is_latent(site: Site) -> bool:
    return bool(site["type"] == "sample" and not site["is_observed"])


def log_density(site: Site, *, within_support: bool = True) -> Any:
    """NumPyro gives −∞ outside the support only while it validates, so the user's own setting must not decide."""
    with _validating(within_support):
        return jnp.sum(site["fn"].log_prob(site["value"]) * (1.0 if site["scale"] is None else site["scale"]))


def free_shape(site: Site) -> tuple[int, ...]:
    """The shape of a latent site's unconstrained values."""
    if site["fn"].support.is_discrete:
        raise HushbayesError(
            f"The model's parameter {site['name']!r} is discrete, and the methods need gradients. Sum it out; for a "
            "mixture, use numpyro.distributions.MixtureSameFamily."
        )
    return tuple(biject_to(site["fn"].support).inverse_shape(site["fn"].shape(site["kwargs"]["sample_shape"])))


def _is_boolean(value: Any) -> bool:
    return bool(jnp.issubdtype(jnp.result_type(value), jnp.bool_))


def _stand_in(site: Site, rows: Row) -> Any:
    """What replaces an observed site's value, or None. Bernoulli draws integers, but the model may negate this one."""
    value = rows.get(INSTEAD + site["name"])
    if value is not None and site["fn"].support is constraints.boolean and _is_boolean(site["value"]):
        return value.astype(bool)
    return value


def split(shapes: Shapes, theta: Any) -> dict[str, Any]:
    parts = {}
    start = 0
    for name, shape in shapes:
        parts[name] = theta[start : (start := start + math.prod(shape))].reshape(shape)
    return parts


@dataclass(frozen=True)
class Traced:
    sites: dict[str, Site]
    arguments: dict[str, Any]
    log_jacobian: Any


@dataclass(frozen=True)
class Program:
    """A function, and the columns that are its arguments."""

    function: Callable[..., Any]
    schema: Schema = field(hash=False)
    moments: Moments = field(default_factory=dict, hash=False)
    centred: dict[str, Expression] = field(default_factory=dict, compare=False)  # filled as the function runs
    booleans: frozenset[str] = frozenset()  # the columns that it gets as true or false

    def _moments_of(self, arguments: Mapping[str, Any], given: Any) -> tuple[float, float]:
        name = next((name for name, argument in arguments.items() if argument is given), None)
        if name is None or not isinstance(column := self.schema[name], Numeric):
            raise HushbayesError("center and scale take one of the model's arguments, as it is: a column with bounds.")
        self.centred[name] = Expression("column", (name,), column.lower, column.upper)
        return self.moments.get(name) or guessed_moments(column.lower, column.upper)

    def argument(self, name: str, values: Any) -> Any:
        """Levels that are all numbers are passed as those numbers, and other levels as their positions."""
        column = self.schema[name]
        if isinstance(column, Categorical) and not any(isinstance(level, str) for level in column.levels):
            values = jnp.asarray([level + 0 for level in column.levels])[values]  # type: ignore[operator]
        return self._typed(name, values)

    def _typed(self, name: str, values: Any) -> Any:
        return jnp.asarray(values, bool if name in self.booleans else None)

    def _run(self, model: Callable[..., Any], rows: Row) -> tuple[dict[str, Site], dict[str, Any]]:
        arguments = {name: self.argument(name, rows[name]) for name in self.schema.columns}
        redrawn = {name: rows[INSTEAD + "\0" + name] for name in arguments if INSTEAD + "\0" + name in rows}
        arguments |= {name: self._typed(name, values) for name, values in redrawn.items()}
        # No value may raise. One outside its site's support later gets a density that is not finite.
        with _validating(False), answering(partial(self._moments_of, arguments)):
            return dict(handlers.trace(model).get_trace(**arguments)), arguments

    def at(self, free: Callable[[Site], Any], rows: Row) -> Traced:
        """The trace on a batch of rows, with `free(site)` as each latent site's unconstrained value."""
        log_jacobians = []
        level = get_opaque_trace_state()

        def value_of(site: Site) -> Any:
            name = site["name"]
            if site["type"] == "plate" and site["args"][1] not in (None, site["args"][0]):
                raise HushbayesError(f"The plate {name!r} subsamples. Remove that: the curator does any sampling.")
            if not is_latent(site):
                return _stand_in(site, rows) if site["type"] == "sample" else None
            if get_opaque_trace_state() != level:
                raise HushbayesError(
                    f"The model draws its parameter {name!r} inside scan, cond or another JAX transformation. Draw it "
                    "beforehand, as one vector, and pass it in."
                )
            unconstrained = free(site)
            transform = biject_to(site["fn"].support)
            value = transform(unconstrained)
            log_jacobians.append(jnp.sum(transform.log_abs_det_jacobian(unconstrained, value)))
            return value

        sites, arguments = self._run(handlers.substitute(self.function, substitute_fn=value_of), rows)
        return Traced(sites, arguments, sum(log_jacobians))

    def at_values(self, values: Mapping[str, Any], rows: Row) -> Traced:
        return self.at(lambda site: values[site["name"]], rows)

    def prior_draw(self, key: Any, rows: Row) -> dict[str, Any]:
        """Unconstrained values from the prior. A site that cannot be drawn from gets a wide normal."""
        drawn: dict[str, Any] = {}

        def draw(site: Site) -> Any:
            site_key = jax.random.fold_in(key, len(drawn))
            name = site["name"]
            try:
                drawn[name] = biject_to(site["fn"].support).inv(
                    site["fn"].sample(site_key, site["kwargs"]["sample_shape"])
                )
            except NotImplementedError:
                drawn[name] = 30 * jax.random.normal(site_key, free_shape(site))
            return drawn[name]

        self.at(draw, rows)
        return drawn
