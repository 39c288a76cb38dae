"""The subsampled Barker test (Heikkilä, Jälkö, Dikmen and Honkela 2019)."""

import math
from typing import Any

import jax
import jax.numpy as jnp

from hushbayes.privacy.barker_correction import NORMAL_VARIANCE
from hushbayes.privacy.costs import Barker
from hushbayes.privacy.queries import Form
from hushbayes.privacy.sensitivity import SCALE
from hushbayes.privacy.sums.clipping import integer_sums


def parameters(tests: Barker) -> dict[str, Any]:
    """The test as the receipt states it."""
    bound = math.sqrt(tests.batch) / tests.rows
    return {"rows": tests.rows, "batch": tests.batch, "bound": bound, "normal_variance": NORMAL_VARIANCE}


def accepts(terms: jax.Array, keep: jax.Array, rows: Any, offset: Any, normal: Any, correction: Any) -> jax.Array:
    """Test `offset` plus the sum of all `rows` rows' terms, from the float64 `terms` of one batch.

    `normal` and `correction` are new draws. Under `jit`, pass `rows` as an argument, not as a constant.

    Claim: on a secret batch drawn without replacement, the bit costs what `accounting.rdp` says of `Barker`.
    Argument: each term is clamped to ±√b / rows, which is 1 in the units below; one that is not finite or not kept
        is 0. So the estimate is √b times a mean of values in [−1, 1], whose variance s² is at most 1, and `noisy` is
        normal around it with variance 2 − s². That is the release which the paper bounds; the bit is a function of it
        and of values that do not depend on the rows. The sums are exact, as in `clipping`.
    Not covered: the last few operations on those sums, each rounded by one part in 2⁵³.
    """
    batch = terms.shape[0]
    mean, square = integer_sums(terms[:, None], keep, math.sqrt(batch) / rows, Form.VECTOR_AND_SQUARE) / batch
    variance = (square - mean * mean) / SCALE**2
    noisy = math.sqrt(batch) * mean / SCALE + jnp.sqrt(NORMAL_VARIANCE - variance) * normal
    return noisy > -(offset + correction)
