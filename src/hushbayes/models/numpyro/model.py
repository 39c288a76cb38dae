"""A NumPyro function as a prior and a one-row log likelihood."""

import hashlib
import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal, jaxprs_in_params
from numpyro.distributions import ExpandedDistribution, Independent, MaskedDistribution

from hushbayes.base.arrays import LONG, Floats, Row
from hushbayes.base.errors import HushbayesError
from hushbayes.models.formula.centring import Moments
from hushbayes.models.formula.expressions import Expression
from hushbayes.models.invented import invented_rows
from hushbayes.models.model import Normal
from hushbayes.models.numpyro.checks import Layout, columns_of, explained, find_layout, with_booleans
from hushbayes.models.numpyro.closure import held_lengths
from hushbayes.models.numpyro.support import check_support
from hushbayes.models.numpyro.trace import INSTEAD, Program, Site, Traced, is_latent, log_density, split
from hushbayes.models.tracing.indexing import check_indices
from hushbayes.models.tracing.probes import Probes, found_columns
from hushbayes.privacy.guards import HeldTable
from hushbayes.privacy.sums.isolation import row_arithmetic, vet
from hushbayes.schema.schema import Categorical, Numeric, Schema

_MOST_ENUMERATED = 16  # outcomes of one row
_SMALL_PARAMETER = 0.01  # keeps most likelihoods finite, whatever the columns' units


class OutcomeKind(Enum):
    """How the other outcomes that a row might have had can be found."""

    ENUMERATED = auto()
    DRAWN = auto()
    UNKNOWN = auto()


@jax.tree_util.register_static
@dataclass(frozen=True)
class NumPyroModel:
    program: Program
    layout: Layout
    # Of the traced computation: a function whose globals have changed must not reuse what was compiled before.
    fingerprint: str = ""
    constants: tuple[float, ...] = field(default=(), compare=False)
    warnings: tuple[str, ...] = field(default=(), compare=False)
    censored = ()

    @classmethod
    def compile(cls, function: Callable[..., Any], schema: Schema, moments: Moments | None = None) -> "NumPyroModel":
        program = with_booleans(Program(function, schema.only(columns_of(function, schema)), moments or {}))
        with explained(function):
            model = cls(program, find_layout(program))
            traced = jax.jit(
                lambda theta, row: (model.log_likelihood(theta, row), model._named(theta), model.log_prior(theta))
            ).trace(np.zeros(model.size), model.any_row())
            code = traced.lower().as_text()
        model._refuse_long_constants(code)
        # From JAX 0.12, the text leaves out the values of large constants.
        constants = list(map(np.asarray, _constants(traced.lojax.jaxpr)))
        held = (constant.tobytes() for constant in constants if constant.size > 1)
        fingerprint = hashlib.sha256(b"".join([code.encode(), *held])).hexdigest()
        return cls(
            program,
            model.layout,
            fingerprint,
            tuple({float(abs(x)) for one in constants for x in one.flat if x.dtype != bool}),
        )

    def checked(self, unsure: Collection[str] = ()) -> "NumPyroModel":
        """Refuse levels and bounds that pass a site's support or an array's end, and note what is only doubtful.

        Until the schema has been found, the entries of the `unsure` columns are stand-ins.
        """
        schema = self.schema
        found = found_columns(schema)
        is_found = any(name in found for name in unsure)
        invented = [name for name in schema.columns if name in unsure and not is_found]
        padded = [name for name in schema.columns if name in found and isinstance(schema[name], Numeric)]
        probes = Probes.over(schema)

        def observed_at(theta: Any, row: Row) -> list[Site]:
            sites = self._trace(theta, row).sites
            return [sites[name] for name in self.layout.observed]

        with explained(self.program.function), row_arithmetic():
            thetas = jnp.asarray(np.random.default_rng(0).uniform(0, _SMALL_PARAMETER, (2, self.size)))
            vet(self.log_likelihood, thetas[0], probes.rows)  # nothing that is refused may run, even on these rows
            warnings = check_support(observed_at, thetas, probes, invented)
            check_indices(partial(self.log_likelihood, thetas[0]), probes, [*invented, *padded])
        return replace(self, warnings=warnings)

    @property
    def centred(self) -> Mapping[str, Expression]:
        return self.program.centred

    @property
    def size(self) -> int:
        return sum(math.prod(shape) for _, shape in self.layout.latents)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(
            f"{name}[{','.join(map(str, index))}]" if index else name
            for name, shape in self.layout.latents
            for index in np.ndindex(shape)
        )

    @property
    def schema(self) -> Schema:
        return self.program.schema

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(self.schema.columns)

    @property
    def _level_counts(self) -> set[int]:
        return {len(column.levels) for column in self.schema.columns.values() if isinstance(column, Categorical)}

    def _refuse_long_constants(self, code: str) -> None:
        """A long array in the computation may be part of the table, unless the levels or parameters explain it."""
        explained = {self.size, *self._level_counts, *(size for _, shape in self.layout.latents for size in shape)}
        shapes = re.findall(r'(?:dense<["\[][^>]*> :|%arg\d+:) tensor<([\dx]+)x[a-z]', code)
        if any(int(size) >= LONG and int(size) not in explained for shape in shapes for size in shape.split("x")):
            raise HushbayesError(
                f"The model closes over an array of {LONG} or more values that is not one for each level or parameter. "
                "If it holds rows, they would bypass the curator and reach the release. Take it as a column."
            )

    def held_table(self) -> HeldTable:
        return HeldTable(held_lengths(self.program.function), self._level_counts)

    def any_row(self) -> Row:
        return {name: values[0] for name, values in invented_rows(self.schema, 1).items()}

    def _trace(self, theta: Any, row: Row) -> Traced:
        batch = {name: value if name.startswith(INSTEAD) else jnp.asarray(value)[None] for name, value in row.items()}
        return self.program.at_values(split(self.layout.latents, theta), batch)

    def log_likelihood(self, theta: Any, row: Row) -> Any:
        sites = self._trace(theta, row).sites
        return sum(log_density(sites[name]) for name in self.layout.observed)

    def log_prior(self, theta: Any) -> Any:
        traced = self._trace(theta, self.any_row())
        sites = (s for name, s in traced.sites.items() if s["type"] == "sample" and name not in self.layout.observed)
        return traced.log_jacobian + sum(map(log_density, sites))

    def _observed(self) -> list[Site]:
        sites = self._trace(jnp.zeros(self.size), self.any_row()).sites
        return [sites[name] for name in self.layout.observed]

    @property
    def outcome_kind(self) -> OutcomeKind:
        """Whether a row's other possible outcomes can be enumerated or drawn."""
        return _outcome_kind(self)

    def outcomes(self, theta: Any, row: Row, key: Any, count: int) -> tuple[Row, Any]:
        """Copies of the row along a first axis, with other outcomes that it might have had, and each one's weight."""
        if self.outcome_kind is OutcomeKind.ENUMERATED:
            (name,) = self.layout.observed
            site = self._trace(theta, row).sites[name]
            values = site["fn"].enumerate_support(expand=False).reshape(-1, *[1] * jnp.ndim(site["value"]))
            rows = jax.vmap(lambda value: {**row, INSTEAD + name: value})(values)
            return rows, jax.nn.softmax(jax.vmap(partial(self.log_likelihood, theta))(rows))
        return jax.vmap(partial(self._redrawn, theta, row))(jax.random.split(key, count)), jnp.full(count, 1 / count)

    def _redrawn(self, theta: Any, row: Row, key: Any) -> Row:
        row = dict(row)
        for number, name in enumerate(self.layout.observed):
            traced = self._trace(theta, row)
            site = traced.sites[name]
            site_key = jax.random.fold_in(key, number)
            shape = jnp.broadcast_shapes(site["fn"].shape(), jnp.shape(site["value"]))
            value = site["fn"].expand(shape[: len(shape) - site["fn"].event_dim]).sample(site_key)
            row[INSTEAD + name] = value
            # A later site may depend on this outcome through its column.
            row |= {f"{INSTEAD}\0{n}": value for n, given in traced.arguments.items() if given is site["value"]}
        return row

    def rough_prior(self) -> Normal:
        return _rough_prior(self)

    def prior_centre(self) -> Floats:
        return self.rough_prior().mean

    def _named(self, theta: Any) -> list[Any]:
        sites = self._trace(theta, self.any_row()).sites
        return [sites[name]["value"] for name in self._names]

    @property
    def _names(self) -> list[str]:
        return [*dict(self.layout.latents), *self.layout.derived]

    def values(self, thetas: Floats) -> dict[str, Floats]:
        names = (f"`{name}`" if name in ("chain", "draw") else name for name in self._names)
        return dict(zip(names, map(np.asarray, _all_named(self, thetas)), strict=True))

    def describe(self) -> dict[str, Any]:
        sites = self._trace(jnp.zeros(self.size), self.any_row()).sites
        function = getattr(self.program.function, "func", self.program.function)
        return {
            "numpyro": getattr(function, "__name__", type(function).__name__),
            "sha256 of its computation": self.fingerprint,
            "priors": {name: _distribution_name(site["fn"]) for name, site in sites.items() if is_latent(site)},
        }


def _constants(traced: Any) -> Iterator[Any]:
    jaxpr = getattr(traced, "jaxpr", traced)
    constants = list(getattr(traced, "consts", ()))
    constants += [var.val for equation in jaxpr.eqns for var in equation.invars if isinstance(var, Literal)]
    constants += [var.val for var in jaxpr.outvars if isinstance(var, Literal)]
    yield from (value for value in constants if jnp.issubdtype(jax.typeof(value).dtype, np.generic))
    for equation in jaxpr.eqns:
        for inner in jaxprs_in_params(equation.params):
            yield from _constants(inner)


def _distribution_name(distribution: Any) -> str:
    while isinstance(distribution, ExpandedDistribution | Independent | MaskedDistribution):
        distribution = distribution.base_dist
    return f"{type(distribution).__name__}, as the model's code has it"


@partial(jax.jit, static_argnums=0)
def _all_named(model: NumPyroModel, thetas: Any) -> Any:
    return jax.vmap(model._named)(thetas)


def _holds_a_mask(distributions: Any) -> bool:
    """Whether any of the distributions, or any that they are built from, is masked."""

    def is_masked(node: Any) -> bool:
        return isinstance(node, MaskedDistribution)

    return any(map(is_masked, jax.tree.leaves(distributions, is_leaf=is_masked)))


@lru_cache(maxsize=64)
def _outcome_kind(model: NumPyroModel) -> OutcomeKind:
    kinds = []

    def classify() -> None:
        sites = model._observed()
        distributions = [site["fn"] for site in sites]
        # A factor has no outcome to draw, and a masked site's outcome may decide its own mask, as under censoring.
        if any(jnp.size(s["value"]) == 0 for s in sites) or _holds_a_mask(distributions):
            raise NotImplementedError
        model._redrawn(jnp.zeros(model.size), model.any_row(), jax.random.key(0, impl="threefry2x32"))
        kinds.append(OutcomeKind.DRAWN)
        is_scalar = len(sites) == 1 and jnp.size(sites[0]["value"]) == 1
        is_finite = is_scalar and distributions[0].has_enumerate_support
        if is_finite and len(distributions[0].enumerate_support(expand=False)) <= _MOST_ENUMERATED:
            kinds.append(OutcomeKind.ENUMERATED)

    with suppress(NotImplementedError, ValueError, jax.errors.JAXTypeError):
        jax.eval_shape(classify)
    return kinds[-1] if kinds else OutcomeKind.UNKNOWN


@lru_cache(maxsize=64)
def _rough_prior(model: NumPyroModel) -> Normal:
    """Fit a normal to quantiles of prior draws, since a heavy-tailed prior has no moments."""
    row = {name: np.asarray(value)[None] for name, value in model.any_row().items()}

    def draw(key: Any) -> Any:
        drawn = model.program.prior_draw(key, row)
        return jnp.concatenate([drawn[name].ravel() for name, _ in model.layout.latents])

    draws = np.asarray(jax.jit(jax.vmap(draw))(jax.random.split(jax.random.key(0), 2_000)))
    low, middle, high = np.nanquantile(np.clip(draws, -1e12, 1e12), [0.025, 0.5, 0.975], axis=0)
    return Normal(middle, np.diag(3.5 / np.maximum(high - low, 1e-12)))
