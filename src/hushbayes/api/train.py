"""`train`: examples and a one-example loss in, private parameters out."""

import inspect
import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from numbers import Real
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from hushbayes.api.admission import admit
from hushbayes.api.fit import declared_rows
from hushbayes.api.spending import LedgerPath
from hushbayes.base import console
from hushbayes.base.arguments import positive, whole
from hushbayes.base.errors import HushbayesError, quoted
from hushbayes.data.arrays import Examples, read_arrays
from hushbayes.data.constants import stop_at_delta
from hushbayes.data.frames import is_frame
from hushbayes.data.naming import TableName
from hushbayes.data.read import open_table
from hushbayes.data.tally import Tally
from hushbayes.inference.gradient.descent import Descent, history
from hushbayes.inference.gradient.factors import RowGradient
from hushbayes.privacy import custodian
from hushbayes.privacy.accounting import compose
from hushbayes.privacy.booking import Booking
from hushbayes.privacy.budget import Budget, Neighbours
from hushbayes.privacy.record import check_found
from hushbayes.privacy.rng import Entropy
from hushbayes.privacy.spent import saying_what_was_spent
from hushbayes.privacy.sums.batches import LEAST_CLIP, MOST_CLIP
from hushbayes.privacy.sums.isolation import each_row, usual_rules
from hushbayes.privacy.trainer import Trainer, blank_example
from hushbayes.privacy.training import Schedule, Tallies
from hushbayes.release.trained import Trained
from hushbayes.report.wording import budget_warnings
from hushbayes.schema.dialect import Dialect
from hushbayes.schema.schema import Schema, SchemaSource

_EPOCHS = 10
_MOST_CONSTANTS = 1_000  # in one array


def _table_schema(data: Any, schema: SchemaSource | None, dialect: Dialect | None, unit: str | None) -> Schema | None:
    """The schema of a file or a frame. Arrays have none."""
    if isinstance(data, str | os.PathLike) or is_frame(data):
        if schema is None:
            raise HushbayesError("A table needs a schema: the bounds or levels of each column that the loss reads.")
        known = Schema.of(schema)
        if not known.columns:
            raise HushbayesError("The schema has no columns. List each column that the loss reads.")
        check_found(known, unit)
        return known
    if schema is not None or dialect is not None:
        raise HushbayesError("schema and dialect are for a file or a frame. Arrays need neither.")
    if unit is not None:
        raise HushbayesError(
            "unit names a column of a file or a frame. With arrays, make one example of each person: put their rows "
            "on a second axis, padded and with a mask, and let the loss average over it."
        )
    return None


def _examples(
    data: Any, schema: Schema | None, dialect: Dialect, unit: str | None
) -> tuple[Examples, Any, dict[str, Any]]:
    """The rows, the person of each if there is a unit, and what is public about them."""
    if schema is not None:
        table = open_table(data, schema, dialect, unit).joined()
        custodian.review(table.tally, schema, table.tally.usable)
        return Examples.of_table(table), table.units, {"schema": schema.to_dict()}
    examples = read_arrays(data)
    custodian.review(Tally(len(examples.usable)), Schema({}), int(examples.usable.sum()))
    return examples, None, {"example": [f"{a.dtype}{list(a.shape[1:])}" for a in jax.tree.leaves(examples.arrays)]}


def _constants(gradient: RowGradient) -> list[float]:
    """The numbers in the loss. A large array holds frozen weights, among which some would match by chance."""
    held = (np.asarray(each) for each in gradient.held() if jnp.issubdtype(jax.typeof(each).dtype, jnp.floating))
    return [float(number) for each in held if each.size <= _MOST_CONSTANTS for number in each.flat]


def _checked_params(params: Any) -> Any:
    leaves = jax.tree.leaves_with_path(params)
    for path, leaf in leaves:
        name = f"params{jax.tree_util.keystr(path)}"
        if not isinstance(leaf, float) and getattr(leaf, "dtype", None) not in (np.float32, np.float64):
            raise HushbayesError(f"{name} must be a float32 or float64 array. Let the loss close over all else.")
        if not np.isfinite(leaf).all():
            raise HushbayesError(f"{name} is not finite. Start from finite parameters.")
    if not sum(np.size(leaf) for _, leaf in leaves):
        raise HushbayesError("params holds no numbers. Give the starting parameters, as a pytree of arrays.")
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), params)


def _checked_range(loss_range: Any) -> tuple[float, float]:
    with suppress(TypeError, ValueError):
        low, high = loss_range
        if isinstance(low, Real) and isinstance(high, Real) and -1e30 < float(low) < float(high) < 1e30:
            return float(low), float(high)
    raise HushbayesError(f"loss_range must be two finite numbers, the lower first, but it is {quoted(loss_range)}.")


@contextmanager
def _explained(what: str) -> Iterator[None]:
    """The user's code runs here on values that are abstract or public, so its errors hold no cell."""
    try:
        yield
    except HushbayesError:
        raise
    except Exception as error:
        cause = next(iter(str(error).strip().splitlines()), "")
        raise HushbayesError(f"{what} It raised {type(error).__name__}: {cause}") from error


def _traced(loss: Any, params: Any, examples: Examples, fast: bool) -> tuple[RowGradient, Any]:
    """The loss's gradient, and the example and key without values on which it was traced."""
    keyed = False
    with suppress(TypeError, ValueError):
        key = inspect.signature(loss).parameters.get("key")
        keyed = key is not None and key.default is key.empty

    def one(params: Any, row: Any) -> Any:
        extra = {"key": jax.random.wrap_key_data(row[1], impl="threefry2x32")} if keyed else {}
        return loss(params, row[0], **extra)

    blank = blank_example(examples.arrays), jax.ShapeDtypeStruct((2,), np.uint32) if keyed else None
    pair = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct((2, *leaf.shape), leaf.dtype), blank)
    with _explained("loss(params, example) must give one number for one example, with no batch axis, in JAX."):
        # The loss is vetted as written, since differentiation can drop what it must be refused for.
        jax.eval_shape(lambda *both: each_row(one, *both), params, pair)
        gradient = RowGradient(one, params, blank, fast)
        jax.eval_shape(lambda *both: each_row(gradient, *both), params, pair)
    return gradient, blank


def _check_optimizer(learner: Descent) -> None:
    with _explained("optimizer must be an optax optimiser that needs only gradients, such as optax.adam(1e-3)."):
        state = learner.start(1, 1.0)
        jax.eval_shape(learner.tell, state, state.params, Tallies(*np.ones(4, np.float32)))


def _warnings(params: Any, tallies: Tallies, expected_lot: float) -> list[str]:
    warnings = []
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(params)):
        warnings.append("The parameters are not finite: the optimiser diverged. Lower its learning rate.")
    late = tallies.count[len(tallies.count) // 2 :]
    spread = math.hypot(tallies.noise_sd, math.sqrt(expected_lot)) / math.sqrt(len(late))
    if late.mean() + 4 * spread < 0.8 * expected_lot:
        warnings.append(
            f"Late in the run only about {max(late.mean(), 0) / expected_lot:.0%} of the expected rows contributed. "
            "The rest were unusable or had a loss or gradient that is not finite, or rows= is too large."
        )
    return warnings


@saying_what_was_spent()
@usual_rules()
def train(
    loss: Callable[..., Any],
    params: Any,
    data: Any,
    *,
    epsilon: float,
    delta: float = 1e-6,
    optimizer: Any = None,
    epochs: float | None = None,
    steps: int | None = None,
    lot: int = 512,
    batch: int | None = None,
    clip: float | None = None,
    clipped_share: float = 0.35,
    loss_range: tuple[float, float] = (0.0, 5.0),
    neighbours: str = "replace",
    unit: str | None = None,
    one_row_each: bool = False,
    ledger: LedgerPath | None = None,
    rows: int | None = None,
    schema: SchemaSource | None = None,
    dialect: Dialect | None = None,
    fast: bool = True,
    insecure_seed: int | None = None,
    progress: bool = True,
) -> Trained:
    """Minimise the mean of `loss` by DP-SGD, under (epsilon, delta)-differential privacy. Each call spends it again.

    Args:
        loss: `loss(params, example)` for one example, in JAX. If it also takes `key`, each example gets a new one.
        params: The starting parameters, any pytree of float arrays. They must not come from these rows.
        data: A pytree of arrays whose first axis is the person, such as `(images, labels)`; or a file or frame with
            a `schema`, whose examples are dicts of clamped numbers and of levels' positions.
        epsilon: The privacy budget. The noise is the least that meets it.
        delta: The chance allowed for the bound to fail. 1e-6 is usual.
        optimizer: Any optax optimiser. By default Adam, at a rate that falls from 0.003 to zero.
        epochs: How often each row is used, on average. The default is 10.
        steps: The number of lots, in place of `epochs`.
        lot: The expected number of rows in a step.
        batch: The most rows computed at once. It changes memory and speed, and the result only by rounding.
        clip: A fixed bound on each example's gradient. By default the bound adapts, privately.
        clipped_share: The share of the examples that an adaptive bound aims to clip.
        loss_range: Where each loss is clamped for the noisy loss curve. It does not touch the gradients.
        neighbours: "replace" hides any change in one person's example, and "add-remove" whether they are there.
        unit: For a table, the column that names each person. Lots are then of people, each of whom gives one of their
            rows at random; `lot`, `epochs` and `rows` count people, and the loss is averaged over people.
        one_row_each: For a table, says that every row is a different person, although an identifier repeats.
        ledger: A ledger's file, which is charged before the first lot, and refuses an overspend.
        rows: A number of rows that is public knowledge. Without it, 3% of epsilon buys a noisy count.
        schema: For a table, each column's public bounds or levels.
        dialect: How a text file is written, where that is ambiguous.
        fast: Whether dense layers may skip forming each example's gradient, where that is valid.
        insecure_seed: Makes the run repeatable, and so NOT private. For tests only.
        progress: Whether to show a progress bar.

    Raises:
        HushbayesError: For bad input. Its message ends by saying whether budget was spent.
    """
    budget = Budget(epsilon, delta, Neighbours.named(neighbours), unit)
    entropy = Entropy(insecure_seed)
    declared = declared_rows(rows)
    schedule = Schedule(lot, _EPOCHS if epochs is None and steps is None else epochs, steps)
    batch = None if batch is None else whole("batch", batch)
    loss_range = _checked_range(loss_range)
    if clip is not None and not LEAST_CLIP <= (clip := positive("clip", clip)) <= MOST_CLIP:
        raise HushbayesError(f"clip must lie between {LEAST_CLIP:g} and {MOST_CLIP:g}, but it is {quoted(clip)}.")
    if positive("clipped_share", clipped_share) >= 1:
        raise HushbayesError(f"clipped_share must lie strictly between 0 and 1, but it is {quoted(clipped_share)}.")
    learner = Descent(_checked_params(params), optimizer, clip, float(clipped_share))
    _check_optimizer(learner)

    known = _table_schema(data, schema, dialect, unit)
    dialect = dialect or Dialect()
    booking = Booking(ledger, "train", cost := compose.gaussian_charge(budget), entropy)
    examples, keys, public = _examples(data, known, dialect, unit)
    gradient, blank = _traced(loss, learner.first_params, examples, fast)
    trainer = Trainer(examples, keys, budget, entropy, booking, declared)
    trainer.refuse_held_rows(gradient)
    if known is None:
        examples.check_constants(_constants(gradient))
        stop_at_delta(budget.delta, len(examples.usable))
        booking.table = TableName(None, tuple(public["example"]))
    else:
        booking.table = admit(data, dialect, known, cost, one_row_each, _constants(gradient))
    custodian.tell(examples.notices)
    with console.progress_bar(progress) as report:
        state, clips, tallies = trainer.run(
            gradient, blank, learner, schedule, batch=batch, loss_range=loss_range, progress=report
        )

    settings = {
        "lot": int(lot),
        "clip": clip or f"adapts to clip {clipped_share:.0%} of the examples",
        "loss range": list(loss_range),
        "parameters": sum(map(math.prod, gradient.shapes)),
        "parameters on the fast path": sum(math.prod(size) for size in gradient.sizes if len(size) == 2),
    }
    public |= {"method": {"name": "train", "settings": settings}, **({"declared rows": declared} if declared else {})}
    receipt = trainer.receipt(public)
    warnings = (*budget_warnings(receipt), *_warnings(state.params, tallies, float(state.expected_lot)))
    return booking.kept(Trained(state.params, receipt, history(clips, tallies, loss_range), warnings))
