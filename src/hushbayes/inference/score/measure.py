"""The passes that the posterior rests on, which take most of the budget."""

import numpy as np

from hushbayes.inference.common.budget_tracker import ALMOST_ALL
from hushbayes.inference.common.tuning import COMMON
from hushbayes.inference.score.pooling import Measurement
from hushbayes.inference.score.search import is_white
from hushbayes.inference.score.solver import Move, Solver
from hushbayes.inference.score.tuning import TUNING

_MOST_PASSES = 8
_LEAST_LEFT = 0.35  # for the last pass
_SURPRISE = 2.5  # deviations by which a count must pass its forecast to call for another histogram
_SURPRISE_PRECISION = 8.0  # the rows that are sought, over that histogram's noise
_LARGEST_LOOK = 0.2  # of what is left
_STALE_SHIFT = 0.4  # a step that moves a typical score by this much of its length outdates the histograms
_STALE_BEND = 0.3
# Changes in the log of the variance.
_STALE_SPREAD = 0.4
_FAR_SPREAD = 1.2
_NEGLIGIBLE = 0.03  # of the sampling variance: with less error than this, another pass is not worth its time
_SCEPTICAL = 0.15  # a quantile of the tail
# Of the first one's share.
_LATER_LOOK = 0.7
_SMALL_LOOK = 0.25
_TOKEN_LOOK = 0.1
_SAMPLED_LOOK = 8.0  # times the people that a search round reads


def _is_far(move: Move) -> bool:
    """Whether the last step, beyond its noise, was so long that the lengths have changed."""
    moved = move.shift > _STALE_SHIFT or move.bend > _STALE_BEND
    return moved and not move.is_noise


def _is_enough(measured: Measurement) -> bool:
    """Whether each source of error adds next to nothing to the sampling variance."""
    variance, jacobian = (np.diag(part.value).mean() for part in (measured.variance, measured.jacobian))
    errors = (
        measured.score.noise_sd**2 + np.diag(measured.bias + measured.slip).max(),
        measured.variance.noise_sd,
        2 * variance * measured.jacobian.noise_sd / abs(jacobian),
    )
    return bool(max(errors) < _NEGLIGIBLE * variance)


def _clip(solver: Solver, share: float, is_trial: bool) -> float:
    if is_trial:
        # Its count should be of the rows that a clip would cut if the histogram's faint far bins were noise.
        return TUNING.early_widening * solver.best_clip(share, COMMON.coherence, level=_SCEPTICAL)
    return solver.best_clip(share, COMMON.coherence)


def measure(solver: Solver, least_clip: float | None) -> Measurement:
    """Read the score until the budget is spent. Each pass but the last shows whether the position and the clip hold."""
    purse = solver.purse
    spread = solver.equation.spread
    rate = purse.rough_rate(solver.d, solver.people / _SAMPLED_LOOK)
    if least_clip:
        solver.readings = [one for one in solver.readings if one.clip >= least_clip * solver.tail.typical_length]
    solver.look(TUNING.look_share, TUNING.sizes_share, rate)
    whole = purse.left  # the share of the readings that will be pooled
    is_trial = True
    ready = False
    for number in range(_MOST_PASSES):
        is_last = ready or number == _MOST_PASSES - 1 or purse.left * (1 - TUNING.early_portion) < _LEAST_LEFT
        share = purse.left * (ALMOST_ALL if is_last else TUNING.early_portion)
        spread_share = TUNING.spread_portion * share if spread else 0.0
        clip = _clip(solver, whole, is_trial and not is_last)
        solver.set_limits(max(clip, (least_clip or 0) * solver.tail.typical_length), whole)
        count = solver.read(share - spread_share, spread_share, searching=False)
        unforeseen, sd = solver.hear_count(count)
        move = solver.step()
        surprised = unforeseen > _SURPRISE * sd
        spread_moved = bool(spread and spread.moved > _STALE_SPREAD)
        if is_last or (not (surprised or spread_moved) and _is_enough(solver.measurement())):
            break
        is_trial = False
        change = solver.whitening()
        far = _is_far(move)
        unsettled = move.bend > _STALE_BEND or bool(spread and spread.moved > _FAR_SPREAD)
        ready = not (far or surprised or unsettled)
        if surprised:
            wanted_sd = unforeseen / _SURPRISE_PRECISION
            share = purse.share_for(
                purse.square_reach, wanted_sd, _SMALL_LOOK * TUNING.look_share, _LARGEST_LOOK * purse.left
            )
            solver.look(share, _SMALL_LOOK * TUNING.sizes_share, again=not far)
            whole = purse.left
        elif far or not is_white(change, TUNING.whiteness + solver.blur):
            solver.whiten(change)
            solver.look(_LATER_LOOK * TUNING.look_share, _LATER_LOOK * TUNING.sizes_share, rate)
            is_trial = True
            whole = purse.left
        elif spread_moved:  # this look is for the spread's sake
            solver.look(_TOKEN_LOOK * TUNING.look_share, TUNING.sizes_share, rate, again=True)
    return solver.measurement()
