"""Comparing the schema with the support of each observed site. A row outside it would silently contribute nothing."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import ExpandedDistribution, Independent, MaskedDistribution, constraints

from hushbayes.base.arrays import Row
from hushbayes.base.errors import HushbayesError
from hushbayes.models.numpyro.trace import Site
from hushbayes.models.tracing.probes import Probes, found_columns
from hushbayes.schema.schema import Categorical

_MOST_OUTSIDE = 0.5  # of a declared range; more is taken for a mistake in the units or the distribution


class _Observed(NamedTuple):
    """What one site observed, by row and then by entry."""

    value: Any
    inside: Any  # the support
    counted: Any  # not masked
    limits: Any  # of the support, all in one axis


@dataclass(frozen=True)
class _Kind:
    name: str
    is_discrete: bool
    is_coded: bool  # its outcomes are a few codes, as for Bernoulli and Categorical, and not a count or a measure


def _unwrapped(distribution: Any) -> tuple[Any, Any]:
    """The distribution of one entry, and which entries are not masked."""
    counted = jnp.asarray(True)
    event_dim = distribution.event_dim
    while isinstance(distribution, ExpandedDistribution | Independent | MaskedDistribution):
        if isinstance(distribution, MaskedDistribution):
            mask = jnp.asarray(distribution._mask, bool)
            counted &= mask.reshape(mask.shape + (1,) * min(event_dim, distribution.event_dim))
        distribution = distribution.base_dist
    return distribution, counted


def _observe(sites: list[Site], kinds: dict[str, _Kind]) -> dict[str, _Observed]:
    """Also fills `kinds`. Sites that any real number suits, or whose entries constrain one another, are left out."""
    observed = {}
    for site in sites:
        distribution, counted = _unwrapped(site["fn"])
        support = distribution.support
        if support is None or constraints.is_dependent(support) or support is constraints.real or support.event_dim:
            continue
        is_coded = distribution.has_enumerate_support and not hasattr(distribution, "total_count")
        kinds[site["name"]] = _Kind(type(distribution).__name__, support.is_discrete, is_coded)
        value = jnp.asarray(site["value"], float)
        inside = support(value)
        if vars(distribution).get("_validate_args") is False and support.is_discrete:
            inside |= value != jnp.round(value)  # fractions, which the user allows on purpose
        entries = map(jnp.ravel, jnp.broadcast_arrays(value, inside, counted))
        limits = jnp.concatenate([jnp.zeros(0), *map(jnp.ravel, jax.tree.leaves(support))])
        observed[site["name"]] = _Observed(*entries, limits)  # type: ignore[call-arg]
    return observed


def _varies(probes: Probes, name: str, results: Any) -> bool:
    by_value = probes.of(name, results)
    return not np.array_equal(by_value, np.broadcast_to(by_value[:1], by_value.shape), equal_nan=True)


def _judge(probes: Probes, name: str, entry: _Observed, kind: _Kind, site: str) -> str | None:
    """Refuse, warn of, or pass the one column that an entry of a site observes."""
    value = probes.of(name, entry.value)[:, 0]
    counted = probes.of(name, entry.counted)
    inside = probes.of(name, entry.inside)
    has_levels = isinstance(probes.schema[name], Categorical)
    # Bounds say nothing of whether a column is whole, so a discrete outcome is judged on whole numbers.
    judged = counted.any(axis=1) & (has_levels or not kind.is_discrete or value == np.round(value))
    outside = judged & ~(inside & counted).any(axis=1)
    if not outside.any():
        return None

    fault = f"{kind.name} cannot give {probes.described(name, int(outside.argmax()))}, at the site {site!r}"
    # A bound may lie on the edge of an open support, as 0 does for LogNormal.
    only_at_bounds = not has_levels and not kind.is_discrete and not outside[1:-1].any()
    if only_at_bounds and counted[outside].all():
        return (
            f"{fault}, so any rows at or past that bound were left out. To keep them, move the bound inside the "
            "support, or model them apart, as a hurdle does."
        )

    share = outside.sum() / judged.sum()
    # Under a mask, a value outside may be the code for "not observed", unless the codes plainly start too high.
    starts_too_high = kind.is_coded and not (value == 0).any()
    if share < 1 and not counted[outside].all() and not starts_too_high:
        return None
    is_declared = name not in found_columns(probes.schema)
    if has_levels or share == 1 or (is_declared and (kind.is_coded or share > _MOST_OUTSIDE)):
        remedy = "Change the bounds, the column's units or the distribution."
        if has_levels or kind.is_coded:
            remedy = (
                f"Bernoulli, Categorical and OrderedLogistic count from 0, so for codes from 1 write obs={name} - 1. "
                "Otherwise change the distribution, or take the value out of the schema."
            )
        raise HushbayesError(f"{fault}: it is outside the support, so those rows would be left out. {remedy}")
    return f"{fault}. Any rows outside its support were left out."


def check_support(
    sites_at: Callable[[Any, Row], list[Site]], thetas: Any, probes: Probes, invented: Collection[str]
) -> tuple[str, ...]:
    """Refuse levels or bounds that a site cannot observe. Return warnings of bounds that lie partly outside.

    `thetas` are two parameter vectors, and `invented` the columns whose entries in the schema are stand-ins.
    """
    kinds: dict[str, _Kind] = {}
    each_row = jax.vmap(lambda theta, row: _observe(sites_at(theta, row), kinds), in_axes=(None, 0))
    observe = jax.jit(each_row)
    if not observe.eval_shape(thetas[0], probes.rows):
        return ()
    first, second = (jax.device_get(observe(theta, probes.rows)) for theta in thetas)

    warnings = []
    for site, observed in first.items():
        pairs = zip(observed, second[site], strict=True)
        follows_parameters = not all(np.array_equal(*pair, equal_nan=True) for pair in pairs)
        if follows_parameters or any(_varies(probes, name, observed.limits) for name in invented):
            continue
        for value, inside, counted in zip(observed.value.T, observed.inside.T, observed.counted.T, strict=True):
            columns = [name for name in probes.values if _varies(probes, name, value)]
            if len(columns) == 1 and columns[0] not in invented:
                entry = _Observed(value, inside, counted, observed.limits)
                warnings.append(_judge(probes, columns[0], entry, kinds[site], site))
    return tuple(dict.fromkeys(filter(None, warnings)))
