"""Cheap rounds that find a position near the estimate, and coordinates in which the noise does least harm."""

import math
from collections.abc import Iterator
from itertools import islice, repeat

import numpy as np

from hushbayes.base.arrays import Floats
from hushbayes.inference.common.budget_tracker import Purse
from hushbayes.inference.score.limits import CURVATURE_REACH, FIRST_CAP, ROOM
from hushbayes.inference.score.solver import Solver
from hushbayes.inference.score.tuning import TUNING

_GROWTH = 1.5
_LOOK_PART = 0.15  # of the least share for a score
_LOOK_NOISES = 0.015, 0.04  # wanted in a histogram's count, and the most of any use, as fractions of the people
_SMALL_TABLE = 4.0  # how many times its usual share a round may take, where less would be of no use
_SIZES_PART = 0.5  # of a look's share
_SPREAD_PART = 0.2  # of a reading's
_WHITE = 1.8  # the most that a whitener may stretch one direction over another, and count as unchanged
_NEAR_BEND = 0.45  # a step that changes the log of the curvature by less has all but arrived
_NEAR_SHIFT = 0.55  # and so has one that moves a typical score by less of its length
_LAST_SAMPLE = 0.2  # the estimate from a fifth of the rows lies two standard errors from the whole table's


def is_white(change: Floats, most: float = _WHITE) -> bool:
    stretches = np.linalg.svd(change, compute_uv=False)
    return bool(stretches[0] < most * stretches[-1])


def _rates(rough: float) -> Iterator[float]:
    """Each round's sampling rate. On a very large table, samples that grow can bring the search all the way."""
    yield from repeat(rough, 3)
    yield from repeat(max(rough, min(8 * rough, _LAST_SAMPLE)))


def _share(purse: Purse, reach: float, noises: tuple[float, float], least: float, most: float) -> float:
    """The share that buys the wanted noise; or more than `most`, if that would not even buy a useful one."""
    wanted, useful = noises
    return max(purse.share_for(reach, wanted, least, most), purse.share_for(reach, useful, least, _SMALL_TABLE * most))


def search(solver: Solver) -> None:
    """Take rounds of a Newton step and a new whitener, until both stop changing or the search has had its share."""
    purse = solver.purse
    equation = solver.equation
    rates = islice(_rates(purse.rough_rate(solver.d, solver.people)), equation.most_rounds)
    # The reach of the Jacobian's noise, for each unit of its deviation.
    reach = CURVATURE_REACH * FIRST_CAP * equation.start.size / ROOM[equation.form] * math.sqrt(2 * solver.d)
    for number, rate in enumerate(rates):
        left = purse.left
        people = solver.people * rate
        least = min(TUNING.first_search_share * _GROWTH**number, TUNING.search_share)
        look = _share(purse, purse.square_reach / people, _LOOK_NOISES, _LOOK_PART * least, TUNING.search_look_share)
        share = _share(purse, reach / people, (TUNING.search_blur, TUNING.worst_blur), least, TUNING.search_share)
        solver.look(look, _SIZES_PART * look, rate)
        solver.set_limits(solver.best_clip(share, TUNING.search_coherence, rate), share, rate)
        # So rough a histogram cannot be held to the count, which is left unheard.
        solver.read(share, _SPREAD_PART * share, searching=True, rate=rate)
        move = solver.step()
        change = solver.whitening()
        solver.whiten(change)
        arrived = move.is_noise or (move.bend < _NEAR_BEND and move.shift < _NEAR_SHIFT)
        after_another = purse.left - (left - purse.left)
        if (arrived and is_white(change)) or after_another < TUNING.search_reserve:
            return
