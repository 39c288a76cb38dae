"""The curator of a training run: DP-SGD (Abadi et al. 2016) over examples that only it holds."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import chain, product
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from hushbayes.base.arrays import Floats
from hushbayes.base.errors import BudgetError, HushbayesError
from hushbayes.base.progress import Progress
from hushbayes.data.arrays import Examples
from hushbayes.inference.gradient.factors import RowGradient
from hushbayes.privacy.accounting import compose, gdp
from hushbayes.privacy.budget import SMALLEST_DELTA, SMALLEST_EPSILON, Budget, Neighbours
from hushbayes.privacy.charge import Account, Charge
from hushbayes.privacy.costs import Lots
from hushbayes.privacy.held import LONG, about_as_long
from hushbayes.privacy.queries import Form
from hushbayes.privacy.receipt import SMALLER_DELTA, Mechanism, Receipt
from hushbayes.privacy.record import Record
from hushbayes.privacy.rng import Entropy
from hushbayes.privacy.samplers import gaussian, normals
from hushbayes.privacy.sums import batches
from hushbayes.privacy.sums.clipping import MAX_ROWS
from hushbayes.privacy.sums.isolation import each_row, row_arithmetic
from hushbayes.privacy.training import Learner, Schedule, Tallies

if TYPE_CHECKING:
    import polars as pl

# What a noisy count of the rows takes of ε and of δ, where their number was not declared.
_COUNT_EPSILON = 0.03
_COUNT_DELTA = 0.1
_BATCH_ENTRIES = 2**22  # of gradients and factors, held at once by default

ASSUMPTIONS = (
    "The loss, the optimiser and the starting parameters hold nothing that was computed from these rows.",
    "Float32 rounding is charged to the sensitivity. A row's gradient does not depend on its place in a batch.",
)


def shuffled_lot(entropy: Entropy, rows: int, rate: float) -> NDArray[np.intp]:
    """A Poisson sample in uniformly random order: each row joins by itself, with a chance of at most `rate`.

    A row's coin is a 72-bit number. Its first byte nearly always decides, so the rest is drawn only on a tie.
    """
    first, rest = divmod(int(rate * 2**72), 2**64)
    coins = entropy.words(-(-rows // 8)).view(np.uint8)[:rows]
    near = np.flatnonzero(coins <= min(first, 255))
    lot = near[(coins[near].astype(int) < first) | (entropy.words(len(near)) < np.uint64(rest))]
    return lot[np.argsort(entropy.words(len(lot)))]


class RowPicker:
    """Who holds which rows. Without `keys`, each row is a person; with them, a row with no key is nobody's."""

    def __init__(self, usable: NDArray[np.bool_], keys: "pl.Series | None") -> None:
        # For each person, whether they have a usable row.
        self.usable = usable
        self._rows = None
        if keys is not None:
            rows = np.flatnonzero(usable)
            person = keys.rank("dense").fill_null(0).to_numpy().astype(np.intp)[rows] - 1
            self._counts = np.bincount(person, minlength=keys.drop_nulls().n_unique())
            self._starts = np.cumsum(self._counts) - self._counts
            self.usable = self._counts > 0
            self._rows = np.append(rows[np.argsort(person, kind="stable")], 0)

    def lot(self, entropy: Entropy, rate: float) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
        """A row for each person in a new lot, drawn from their usable ones, and whether they have any.

        A person's draw is independent of all else. So it can be taken to move with the person, who then is one row.
        """
        lot = shuffled_lot(entropy, len(self.usable), rate)
        if self._rows is None:
            return lot, self.usable[lot]
        own = entropy.words(len(lot)) % np.maximum(self._counts[lot], 1).astype(np.uint64)
        return self._rows[self._starts[lot] + own.astype(np.intp)], self.usable[lot]


def _batch_size(gradient: RowGradient, expected_lot: float, most: int | None) -> int:
    """The size that pads least when a lot is two deviations above its mean."""
    fitting = _BATCH_ENTRIES // max(sum(map(sum, gradient.sizes)), 1)
    limit = max(1, min(most or fitting, batches.MOST_BATCH))
    large = expected_lot + 2 * math.sqrt(expected_lot)
    size = math.ceil(large / math.ceil(large / limit))
    return batches.allowed(min(limit, -(-size // 16) * 16))


def _aligned(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """A new array that starts on a 64-byte boundary, which JAX reads in place and would otherwise copy."""
    size = math.prod(shape) * dtype.itemsize
    raw = np.empty(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)


def _gathered(at: NDArray[np.intp], array: NDArray[Any], one: Any) -> NDArray[Any]:
    if array.dtype == one.dtype and array.flags.c_contiguous:  # `take` would copy any other array whole
        return array.take(at, axis=0, out=_aligned((len(at), *one.shape), one.dtype), mode="clip")
    with np.errstate(all="ignore"):  # a warning would tell of a cell too large for float32
        return array[at].astype(one.dtype)


def blank_example(arrays: Any) -> Any:
    """One example's shapes, in the types that JAX gives them under the present settings."""
    return jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape[1:], jax.dtypes.canonicalize_dtype(a.dtype)), arrays)


class Trainer:
    """Runs one learner on one set of examples, within one budget.

    Claim: all that the learner hears is, together, (ε, δ)-DP under the budget's neighbour relation.
    Argument: the rate, the steps and the noise are fixed, and charged, before the first lot. Each step releases the
        total of a Poisson lot of people, each of whom gives one row and so moves it by at most `batches.radius` clip
        bounds, with new Gaussian noise of the planned multiple of that. The bound and the parameters follow from
        earlier releases, which the accountant allows. If the schedule follows from a noisy count, PLD cannot compose
        the two, so their ε and δ are added: whatever the count, the lots are calibrated to the same remainder.
    Not covered: running time, and what `core.batches` leaves out.
    """

    def __init__(
        self,
        examples: Examples,
        keys: "pl.Series | None",
        budget: Budget,
        entropy: Entropy,
        account: Account,
        declared_rows: int | None = None,
    ) -> None:
        """`keys` name each row's person, where the budget has a unit. `rows` then counts people.

        It is declared or noisy, and never exact, since the rate would show it.
        """
        if len(examples.usable) > MAX_ROWS:
            raise HushbayesError(f"A table may have at most {MAX_ROWS:,} rows.")
        if (keys is None) != (budget.unit is None):
            raise ValueError("A budget for each person needs each row's person, and no other does.")
        self._arrays = examples.arrays
        self._people = RowPicker(examples.usable, keys)
        self._budget = budget
        self._entropy = entropy
        self._account = account
        self._record = Record()
        self.rows: float | None = declared_rows
        self._accountant: dict[str, Any] = {}
        self._used = False

    def refuse_held_rows(self, gradient: RowGradient) -> None:
        """A loss that holds the table itself would put it in every row's gradient."""
        arrays = [array for array in jax.tree.leaves(self._arrays) if len(array) > 1]
        explained = set(chain(*gradient.shapes, *(array.shape[1:] for array in arrays)))  # lengths that the model has
        for held, array in product(gradient.held(), arrays):
            alike = np.ndim(held) == array.ndim and np.shape(held)[1:] == array.shape[1:]
            same = (np.shape(held) == one.shape and np.allclose(held, one, equal_nan=True) for one in (array, array.T))
            # Such as a frame's columns, stacked.
            row_for_row = len(array) >= LONG and len(array) in set(np.shape(held)) - explained
            if (alike and about_as_long(len(held), len(array))) or row_for_row or any(same):
                raise HushbayesError(
                    "The loss closes over an array like one in data, or with an entry for each row. Its rows would "
                    "bypass the clipping and reach the parameters. Read each value from the loss's example argument."
                )

    def _count(self) -> Budget:
        """Charge the whole budget, set `rows` from a noisy count of the usable ones, and return what is left.

        One person moves the count by at most 1 under either relation.
        """
        whole = self._budget
        epsilon = whole.epsilon * _COUNT_EPSILON
        delta = whole.delta * _COUNT_DELTA
        if epsilon < SMALLEST_EPSILON or delta < SMALLEST_DELTA:
            raise BudgetError("This budget is too small to count the rows. Declare a public number with rows=.")
        parameters = gaussian.parameters(
            Form.NON_NEGATIVE, 1.0, 1.0, gaussian.deviation(1, gdp.mu_of(epsilon, delta), 1)
        )
        self._account.charge(Charge(whole.epsilon, whole.delta, whole.neighbours, whole.unit))
        purpose = "count of usable rows" if whole.unit is None else "count of people with a usable row"
        self._record.charge(Mechanism("gaussian", purpose, _COUNT_EPSILON, parameters))
        total = np.float64(np.count_nonzero(self._people.usable))
        noise_sd = parameters["noise_sd"]
        noisy = float(gaussian.add_noise(total, self._entropy.normal(()), noise_sd, parameters["grid"]))
        self.rows = max(noisy, noise_sd, 1.0)
        self._accountant["added to"] = {"noisy count": noisy, "epsilon": epsilon, "delta": delta}
        left = 1 - 1e-12
        return replace(whole, epsilon=(whole.epsilon - epsilon) * left, delta=(whole.delta - delta) * left)

    def _charge(self, schedule: Schedule, size: int) -> tuple[Lots, Mapping[str, Any]]:
        if self._used:
            raise BudgetError("The budget is spent.")
        self._used = True
        budget = self._count() if self.rows is None else self._budget
        assert self.rows is not None
        lots = compose.calibrate_lots(budget, *schedule.over(self.rows))
        spent = compose.spent((lots,), budget.delta, budget.neighbours)
        if spent.epsilon > budget.epsilon:
            raise BudgetError(f"This schedule costs more than epsilon = {budget.epsilon:g}.")
        if budget is self._budget:
            self._account.charge(compose.charge((lots,), budget))
        self._accountant |= compose.statement((lots,), budget)
        if budget is not self._budget:  # the lots follow from the count, so only their calibrated cost is a promise
            del self._accountant[SMALLER_DELTA]
        # The accountant takes `noise` in units of one row's reach, and itself allows for the relation.
        reach = batches.radius(size)
        sides = 2 if budget.neighbours is Neighbours.REPLACE else 1
        parameters = {**gaussian.parameters(Form.VECTOR, 1.0, sides * reach, lots.noise * reach), "rate": lots.rate}
        purpose = "gradients over the clip bound, with a count, a vote on the bound and the loss"
        share = 1.0 if budget is self._budget else 1 - _COUNT_EPSILON
        self._record.charge(Mechanism("sampled gaussian", purpose, share, parameters, lots.steps))
        return lots, parameters

    def _batches(self, rate: float, size: int, blank: Any) -> Iterator[tuple[Any, NDArray[np.bool_]]]:
        """The next lot, in one or more batches of one shape. Who is in it, and how many, stays here."""
        example, key = blank
        lot, usable = self._people.lot(self._entropy, rate)
        if not (count := len(lot)):
            lot = np.zeros(1, np.intp)
            usable = np.zeros(1, bool)
        # A row's key is independent of all else, so it can be taken to move with the row.
        keys = self._entropy.words(len(lot)).view(np.uint32).reshape(-1, 2)
        for start in range(0, len(lot), size):
            places = np.arange(start, start + size)  # what lies past the count repeats the last row, and is not kept
            rows = jax.tree.map(partial(_gathered, lot.take(places, mode="clip")), self._arrays, example)
            own = None if key is None else keys.take(places, axis=0, mode="clip")
            yield (rows, own), usable.take(places, mode="clip") & (places < count)

    def run(
        self,
        gradient: RowGradient,
        blank: Any,
        learner: Learner,
        schedule: Schedule,
        *,
        batch: int | None,
        loss_range: tuple[float, float],
        progress: Progress,
    ) -> tuple[Any, Floats, Tallies]:
        """The last state, and each step's clip bound and tallies. `blank` is what `gradient` was traced on."""
        size = sum(map(math.prod, gradient.shapes))
        batch = _batch_size(gradient, min(schedule.lot, self.rows or math.inf), batch)
        batches.check_arithmetic(gradient.sizes, batch)
        lots, parameters = self._charge(schedule, size)
        assert self.rows is not None
        state = learner.start(lots.steps, lots.rate * self.rows)
        add, release = _compiled(gradient, learner, loss_range, parameters["noise_sd"], parameters["grid"])
        heard = np.empty((lots.steps, 1 + batches.TALLIES))
        pairs = math.ceil((size + batches.TALLIES) / 2)
        with row_arithmetic():
            total = batches.empty_total(gradient.sizes)
            last = None
            for step in range(lots.steps):
                for number, (rows, keep) in enumerate(self._batches(lots.rate, batch, blank)):
                    # JAX returns at once. Waiting for the batch before keeps at most two in memory.
                    total[1].block_until_ready()
                    total = add(total, np.bool_(number == 0), state, rows, keep)
                polar = self._entropy.fill_polar(_aligned((2, pairs), np.dtype(np.float64)))
                if last is not None:
                    heard[step - 1] = last
                state, last = release(total, state, normals.from_polar(polar))
                progress("Training", step / lots.steps)
            heard[-1] = last
        clips, *tallies = heard.T
        return state, clips, Tallies(*tallies, parameters["noise_sd"] * batches.UNIT / batches.TALLY)  # type: ignore[call-arg]

    def receipt(self, public: Mapping[str, Any]) -> Receipt:
        """The receipt, of which the account gets a copy."""
        receipt = self._record.receipt(
            private=self._entropy.private,
            epsilon=self._budget.epsilon,
            delta=self._budget.delta,
            neighbours=self._budget.neighbours,
            accountant=self._accountant,
            public=public,
            assumptions=ASSUMPTIONS,
            unit=self._budget.unit,
        )
        self._account.file(receipt)
        return receipt


def _compiled(
    gradient: RowGradient, learner: Learner, loss_range: tuple[float, float], noise_sd: float, grid: float
) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """The two functions of a run: one adds a batch to the total, and one noises it and tells the learner."""
    wide = jax.config.jax_enable_x64  # type: ignore[attr-defined, unused-ignore]

    def bound(state: Any) -> jax.Array:
        return jnp.clip(jnp.nan_to_num(learner.clip(state).astype(jnp.float64)), batches.LEAST_CLIP, batches.MOST_CLIP)

    def add_batch(total: Any, first: jax.Array, state: Any, rows: Any, keep: jax.Array) -> Any:
        with jax.enable_x64(wide):
            losses, parts = each_row(gradient, learner.params(state), rows)
        sums = batches.clipped_sums(losses, parts, keep, bound(state), jnp.array(loss_range))
        return jax.tree.map(lambda held, new: jnp.where(first, 0, held) + new, total, sums)

    def release(total: Any, state: Any, normal: jax.Array) -> Any:
        flat = [*total[0], total[1]]
        clip = bound(state)
        own = jnp.split(normal.ravel(), np.cumsum([len(part) for part in flat]))[:-1]
        *sums, tallies = (
            gaussian.add_noise(p / batches.UNIT, n, noise_sd, grid) for p, n in zip(flat, own, strict=True)
        )
        # From here on all is post-processing.
        params, tree = jax.tree.flatten(learner.params(state))
        leaves = [
            layout.arrange((part * clip).astype(leaf.dtype), leaf.shape)
            for layout, part, leaf in zip(gradient.layouts, sums, params, strict=True)
        ]
        tallies = jnp.append(tallies, noise_sd) * (batches.UNIT / batches.TALLY)
        told = Tallies(*tallies.astype(jnp.float32))
        with jax.enable_x64(wide):
            state = learner.tell(state, jax.tree.unflatten(tree, leaves), told)
        return state, jnp.append(clip, tallies[:-1])

    return jax.jit(add_batch, donate_argnums=0), jax.jit(release, donate_argnums=1)
