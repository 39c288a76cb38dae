"""One Poisson lot's noisy sum, and one Barker test, for a caller that has been charged for them."""

from functools import partial
from typing import Any

import jax
import numpy as np

from hushbayes.base.arrays import Floats
from hushbayes.hush.runtime.row_query import RowQuery
from hushbayes.privacy import sensitivity
from hushbayes.privacy.budget import Neighbours
from hushbayes.privacy.costs import Barker, Lots
from hushbayes.privacy.queries import Form, RowFunction
from hushbayes.privacy.rng import Entropy
from hushbayes.privacy.samplers import gaussian
from hushbayes.privacy.sums import barker, clipping
from hushbayes.privacy.sums.isolation import each_row, row_arithmetic
from hushbayes.privacy.sums.summation import Rows


def lot_sum(entropy: Entropy, query: RowQuery, lots: Lots, bound: float) -> Floats:
    """The clipped sum over a new lot, with noise.

    Claim: for a public function of one row, this costs what `accounting.rdp` says of one step of `lots`.
    Argument: each row joins by itself and in secret. `clipping` bounds its part, and the noise is `lots.noise` times
        that bound. An empty lot gets noise too.
    Not covered: as in `gaussian`.
    """
    bound = clipping.valid_bound(bound)
    lot = entropy.lot(query.rows, lots.rate)
    rows = Rows(query.gather(lot), np.ones(len(lot), bool))
    (integers,) = rows.integers(query.function, (("term", Form.VECTOR),), query.public, [bound])
    total = clipping.flat_total(integers.value(), Form.VECTOR, bound, Neighbours.ADD_REMOVE)
    noise_sd = lots.noise * sensitivity.of_clipped_sum(Form.VECTOR, bound, len(total), Neighbours.ADD_REMOVE)
    return np.asarray(gaussian.add_noise(total, entropy.normal(total.shape), noise_sd, gaussian.grid_of(noise_sd)))


@partial(jax.jit, static_argnums=0)
def _accepts(function: RowFunction, public: Any, batch: Any, keep: Any, given: Any) -> jax.Array:
    return barker.accepts(each_row(function, public, batch)["term"].reshape(keep.shape), keep, *given)


def barker_test(entropy: Entropy, query: RowQuery, test: Barker, offset: float) -> bool:
    """Whether `offset` plus the rows' terms passes the test.

    Claim: for a public function and offset, this costs what `accounting.rdp` says of one step of `test`.
    Argument: the batch is drawn in secret and without replacement, and `barker.accepts` does the rest.
    Not covered: as in `barker`.
    """
    batch = dict(query.gather(entropy.batches(test.rows, test.batch, 1)[0]))
    given = np.array([test.rows, offset, *entropy.normal(1), *entropy.corrections(1)])
    with row_arithmetic():
        return bool(_accepts(query.function, query.public, batch, np.ones(test.batch, bool), given))
