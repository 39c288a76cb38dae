"""The passes that the posterior rests on, which take most of the budget."""

import math

import numpy as np

from hushbayes.methods.score.pooling import Measurement
from hushbayes.methods.score.search import is_white
from hushbayes.methods.score.solver import Move, Solver
from hushbayes.methods.score.tuning import TUNING

_MOST_PASSES = 8
_LEAST_LEFT = 0.35  # for the last pass
_SURPRISE = 2.5  # deviations by which a count must pass its forecast to call for another histogram
_SURPRISE_PRECISION = 8.0  # the rows that are sought, over that histogram's noise
_LARGEST_LOOK = 0.2  # of what is left
_STALE_CLIPS = 0.2  # a step that moves a typical score by this much of the clip outdates the histograms
_STALE_BEND = 0.3
_NEGLIGIBLE = 0.03  # of the sampling variance: with less error than this, another pass is not worth its time
_SAMPLED_LOOK = 8.0  # times the people that a search round reads


def _is_far(solver: Solver, move: Move) -> bool:
    """Whether the last step, beyond its noise, was so long that the lengths have changed."""
    moved = move.length * math.sqrt(solver.d) > _STALE_CLIPS * solver.clip or move.bend > _STALE_BEND
    return moved and move.length > 2 * move.noise


def _is_enough(measured: Measurement) -> bool:
    error = measured.score.noise_sd**2 + measured.bias + measured.slip
    return bool(error < _NEGLIGIBLE * np.trace(measured.variance.value) / len(measured.position))


def measure(solver: Solver, fixed_clip: float | None) -> Measurement:
    """Read the score until the budget is spent. Each pass but the last shows whether the position and the clip hold."""
    purse, spread = solver.purse, solver.equation.spread
    rate = purse.rough_rate(solver.d, solver.people / _SAMPLED_LOOK)
    solver.look(TUNING.look_share, TUNING.sizes_share, rate)
    ready = False
    for number in range(_MOST_PASSES):
        is_last = ready or number == _MOST_PASSES - 1 or purse.left * (1 - TUNING.early_portion) < _LEAST_LEFT
        share = purse.left * (1 - 1e-9 if is_last else TUNING.early_portion)
        spread_share = TUNING.spread_portion * share if spread else 0.0
        solver.choose_limits(purse.left if number != 1 else purse.left / (1 - TUNING.early_portion), 1.0, fixed_clip, coherence=TUNING.coherence)
        reading = solver.read(share - spread_share, spread_share, "measure")
        unforeseen, sd = solver.tail.surprise(reading.clip, reading.count)
        move = solver.step()
        if is_last:
            break
        surprised = unforeseen > _SURPRISE * sd and fixed_clip is None
        spread_moved = bool(spread and spread.moved)
        if not (surprised or spread_moved) and _is_enough(solver.measurement()):
            break
        change = solver.whitening()
        ready = not _is_far(solver, move) and not surprised
        if surprised:
            wanted_sd, most = unforeseen / _SURPRISE_PRECISION, _LARGEST_LOOK * purse.left
            share = purse.share_for(purse.square_reach, wanted_sd, TUNING.look_share / 4, most)
            solver.look(share, TUNING.sizes_share / 4, again=not _is_far(solver, move))
        elif not ready or not is_white(change):
            solver.whiten(change)
            solver.look(TUNING.look_share * 2 / 3, TUNING.sizes_share * 2 / 3, rate)
        elif spread_moved:
            solver.look(TUNING.look_share / 10, TUNING.sizes_share, rate, again=True)
    return solver.measurement()
