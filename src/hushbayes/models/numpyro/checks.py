"""Finding a function's parameters on invented rows, and refusing what cannot be taken one row at a time."""

import inspect
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr

from hushbayes.base.arrays import LONG, Row
from hushbayes.base.errors import HushbayesError, suggest
from hushbayes.models.invented import invented_rows
from hushbayes.models.numpyro.closure import held_lengths
from hushbayes.models.numpyro.trace import Program, Shapes, Site, Traced, free_shape, is_latent, log_density
from hushbayes.models.tracing.flags import Names, choose_booleans, counts_no_then_yes, fewest_booleans
from hushbayes.schema.schema import Categorical, Column, Schema

MAX_PARAMETERS = 1_000
_BATCHES = (7, 11)
_MIXES_ROWS = (
    "The model mixes rows: {}. One person could then move every row's term, which no clipping can bound. Replace "
    "statistics of a column, such as x.mean(), len(x) or unique(g), by public constants, or use hb.center(x) or "
    "hb.scale(x)."
)


@dataclass(frozen=True)
class Layout:
    latents: Shapes
    observed: tuple[str, ...]  # the sites that make up a row's likelihood
    derived: tuple[str, ...]  # deterministic sites that depend on the parameters alone


def columns_of(function: Callable[..., Any], schema: Schema) -> list[str]:
    """The function's parameters that name columns. Any other must have a default."""
    columns = []
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        if name in schema.columns:
            columns.append(name)
        elif parameter.default is parameter.empty:
            raise HushbayesError(
                f"The model's argument {name!r} is not a column of the schema.{suggest(name, schema.columns)} "
                "Give any other argument a default."
            )
    if not columns:
        raise HushbayesError("The model has no argument that is named after a column of the schema.")
    return columns


@contextmanager
def explained(function: Callable[..., Any]) -> Iterator[None]:
    """Turn a failure of the user's function on invented rows into advice."""
    try:
        yield
    except HushbayesError:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {next(iter(str(error).strip().splitlines()), '')[:300]}"
        if isinstance(error, jax.errors.JAXTypeError | jax.errors.JAXIndexError):
            advice = (
                "It must use jax.numpy, not NumPy, `if` or a mask, on columns and parameters. If it takes a statistic "
                "of a column, such as unique(g), that mixes rows: use a public constant."
            )
        elif long := [name for length, name in held_lengths(function).items() if length >= LONG]:
            # The error may state that array's length or values.
            cause = type(error).__name__
            advice = f"It closes over a long array, through {long[0]}. Columns must come in as arguments."
        else:
            advice = (
                "Plates must take their size from a column, as in len(y); an index column needs levels in the schema."
            )
        raise HushbayesError(f"The model fails on invented rows ({cause}). {advice}") from error


def _means_no_or_yes(column: Column) -> bool:
    """Whether the model would get 0 for no and 1 for yes. Numbers arrive as they are, so their order is no matter."""
    return counts_no_then_yes(column) or (isinstance(column, Categorical) and set(column.levels) == {0, 1})


def trace_of(program: Program) -> ClosedJaxpr:
    """The trace of every site's density, on a row with no values."""

    def densities(rows: Row) -> list[Any]:
        sites = program.at(lambda site: jnp.zeros(free_shape(site)), rows).sites
        return [log_density(site) for site in sites.values() if site["type"] == "sample"]

    return jax.make_jaxpr(densities)(invented_rows(program.schema, 1))


def with_booleans(program: Program) -> Program:
    """The program, with the columns that its function is to get as true or false."""
    schema = program.schema
    possible = [name for name, column in schema.columns.items() if _means_no_or_yes(column)]
    booleans = choose_booleans(lambda chosen: trace_of(replace(program, booleans=chosen)), schema, possible)
    return replace(program, booleans=booleans)


def needed_as_booleans(function: Callable[..., Any], schema: Schema, unknown: Collection[str]) -> Names:
    """Those of the `unknown` columns, which have invented bounds in `schema`, that the function needs as booleans."""
    used = schema.only(columns_of(function, schema))

    def works(booleans: Names) -> bool:
        invented = Schema({**used.columns, **dict.fromkeys(booleans, Categorical((False, True)))})
        with suppress(Exception):  # the user's code may raise anything, and `compile` reports it
            program = with_booleans(Program(function, invented))
            trace_of(program)
            return booleans <= program.booleans
        return False

    return fewest_booleans(works, frozenset(unknown) & set(used.columns))


def _shapes(traced: Traced) -> Shapes:
    for name, site in traced.sites.items():
        if site["type"] in ("param", "mutable"):
            raise HushbayesError(f"The model's {name!r} has no prior. Use numpyro.sample in place of numpyro.param.")
    return tuple((name, free_shape(site)) for name, site in traced.sites.items() if is_latent(site))


def _close(one: Any, other: Any) -> bool:
    return np.shape(one) == np.shape(other) and bool(np.allclose(one, other, rtol=1e-7, atol=1e-9, equal_nan=True))


def _outcome(site: Site) -> Any:
    """Invented rows need not lie in a site's support, and the checks need their densities all the same."""
    return log_density(site, within_support=False) if site["type"] == "sample" else site["value"]


def find_layout(program: Program) -> Layout:
    rng = np.random.default_rng(0)
    values: dict[Any, Any] = {}

    def free(site: Site) -> Any:
        # Small values keep most likelihoods finite whatever the columns' units.
        key = (site["name"], free_shape(site))
        return jnp.asarray(values.setdefault(key, rng.uniform(0.001, 0.01, key[1]) * rng.choice([-1, 1], key[1])))

    batches = [invented_rows(program.schema, count, seed=count) for count in _BATCHES]
    first, second = (program.at(free, rows) for rows in batches)
    shapes = _shapes(first)
    others = _shapes(second)
    if shapes != others:
        name, shape = next(iter(sorted(set(shapes) ^ set(others))))
        if _BATCHES[0] not in dict(shapes).get(name, shape) and len(shapes) == len(others):
            raise HushbayesError(_MIXES_ROWS.format(f"the size of {name!r} depends on the table"))
        raise HushbayesError(
            f"The model has a latent variable for each row ({name!r}). Its posterior would describe one person, and "
            "so cannot be published. Sum it out, as MixtureSameFamily, StudentT and NegativeBinomial2 do."
        )
    if not 0 < (size := sum(int(np.prod(shape)) for _, shape in shapes)) <= MAX_PARAMETERS:
        raise HushbayesError(f"A model takes 1 to {MAX_PARAMETERS:,} parameters, but this one has {size:,}.")

    singles = [program.at(free, {n: c[i : i + 1] for n, c in batches[0].items()}) for i in range(_BATCHES[0])]
    if any(set(other.sites) != set(first.sites) for other in (second, *singles)):
        raise HushbayesError("The model's sites change with the rows. Observe whole columns, with no loop over rows.")
    observed = []
    derived = []
    for name, site in first.sites.items():
        if site["type"] not in ("sample", "deterministic"):
            continue
        fixed = all(_close(_outcome(site), _outcome(other.sites[name])) for other in (second, *singles))
        if site["type"] == "deterministic":
            derived += [name] * fixed
        elif is_latent(site) and not fixed:
            raise HushbayesError(_MIXES_ROWS.format(f"the prior of {name!r} depends on the table"))
        elif not is_latent(site) and not (
            fixed and np.isfinite(_outcome(site)) and _BATCHES[0] not in np.shape(site["value"])
        ):
            if not _close(_outcome(site), sum(_outcome(single.sites[name]) for single in singles)):
                raise HushbayesError(_MIXES_ROWS.format(f"{name!r} is not the same one row at a time"))
            observed.append(name)
    if not observed:
        raise HushbayesError("The model observes no column. Is the outcome an argument, named as in the schema?")
    return Layout(shapes, tuple(observed), tuple(derived))
