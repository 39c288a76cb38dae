"""Whether Markov chains can be trusted, from the released chains alone."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hushbayes.base.arrays import Floats
from hushbayes.results.summary import scalars

ENOUGH_DRAWS = 100
HIGHEST_R_HAT = 1.05
_MOST_NAMED = 5


def _split_ranks(chains: Floats) -> Floats:
    """Each chain's two halves, with values replaced by the normal scores of their ranks (Vehtari et al. 2021)."""
    from scipy.special import ndtri

    half = chains.shape[1] // 2
    halves = np.concatenate([chains[:, :half], chains[:, -half:]])
    ordered = np.sort(halves, axis=None)
    ranks = (np.searchsorted(ordered, halves, "left") + np.searchsorted(ordered, halves, "right") + 1) / 2
    return np.asarray(ndtri((ranks - 3 / 8) / (halves.size + 1 / 4)))


def _listed(names: list[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + f" and {more} more" * (more > 0)


def diagnose(draws: Mapping[str, Floats], *, widened: bool = False) -> tuple[dict[str, Any], list[str]]:
    """Each parameter's split R-hat and bulk effective sample size, and a warning if they are poor.

    `widened` says that the released draws allow for the chains' Monte Carlo error.
    """
    from numpyro.diagnostics import effective_sample_size, gelman_rubin

    r_hats = {}
    sizes = {}
    for name, chains in scalars(draws):
        if np.ptp(chains.astype(float)) > 0:  # a constant, such as a correlation matrix's diagonal, has neither
            ranks = _split_ranks(chains)
            with np.errstate(all="ignore"):
                r_hats[name] = float(np.nan_to_num(gelman_rubin(ranks), nan=99.0).clip(max=99))
                sizes[name] = float(np.nan_to_num(effective_sample_size(ranks), nan=1.0).clip(1, ranks.size))
    diagnostics = {"R-hat": r_hats, "effective draws": sizes}
    poor = [name for name in sizes if sizes[name] < ENOUGH_DRAWS or r_hats[name] > HIGHEST_R_HAT]
    if sizes and not poor:
        return diagnostics, []
    r_hat = max(r_hats.values(), default=99.0)
    size = min(sizes.values(), default=1.0)
    mixing = f"as few as {size:.0f} effective draws, and R-hat up to {r_hat:.2f}, for {_listed(poor or list(draws))}"
    if widened:
        return diagnostics, [
            f"The chains are short: they have {mixing}. The intervals have been widened for that, but their shape is "
            "partly a normal approximation. The method score gets more from a budget."
        ]
    return diagnostics, [
        f"The chains are too short to trust: they have {mixing}. Means may be off by {size**-0.5:.1f} deviations or "
        "more, and intervals may be too narrow."
    ]
