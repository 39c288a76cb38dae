"""The constants of `score` that were chosen by trial. None bears on privacy.

`scripts/tune_score.py` refits them on benchmarks/tuning_models.csv, whose tables no reported figure uses. A share is a
fraction of the budget's μ².
"""

from dataclasses import dataclass


@dataclass
class Tuning:
    # The search.
    search_share: float = 0.04  # the most for one round's score
    first_search_share: float = 0.012  # the least for the first round's; each later one gets half as much again
    search_look_share: float = 0.006  # the most for one round's histogram of lengths
    search_blur: float = 0.2  # the noise wanted in a round's Jacobian, as a fraction of its eigenvalues
    worst_blur: float = 0.7  # the most that is of any use
    search_reserve: float = 0.68  # the search ends before less than this is left
    search_coherence: float = 0.8  # `CommonTuning.coherence`, for a search round's clip
    lost_curvature: float = 3.0  # a step takes every direction to have this times the share that was cut
    level_floor: float = 0.15  # whitening takes a level to have this much of the curvature that its share implies
    number_floor: float = 2.0  # and a number with outlying rows, at most this many times what its spread implies
    whitened_rows: float = 12.0  # a level with fewer telling rows than this, over μ, is not fully whitened

    # The last stage.
    look_share: float = 0.04  # for the histogram of the scores' lengths
    sizes_share: float = 0.008  # for the histogram of the curvatures' sizes
    early_portion: float = 0.3  # of what is left, for a pass that is not the last
    early_widening: float = 1.25  # of such a pass's clip, so that its count is of the rows that the last will cut
    whiteness: float = 1.4  # the most that a new whitener may stretch one direction over another, and be done without
    spread_portion: float = 0.04  # of each pass, for sigma or the dispersion
    blur_cost: float = 1.0  # an interval grows by this many times the square of the Jacobian's relative noise
    jacobian_shrinkage: float = 0.65  # the most of the Jacobian's noise that shrinking its eigenvalues may remove

    # How the clipping bias's variance falls on each term: in proportion to its kurtosis, within limits.
    usual_kurtosis: float = 3.5
    usual_level_kurtosis: float = 6.0
    kurtosis_by_reach: float = 0.3  # times the square of the deviations from a term's mean to its further bound
    least_tail_weight: float = 0.8
    most_tail_weight: float = 3.0


TUNING = Tuning()
