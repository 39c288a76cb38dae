"""The Barker test's logistic noise, split into a normal part and a correction.

The correction is a symmetric Gaussian mixture, fitted by `scripts/fit_barker_correction.py`. Its error touches the
chain's accuracy alone: privacy comes from the normal part.
"""

import numpy as np

from hushbayes.base.arrays import Floats

NORMAL_VARIANCE = 2.0
COMPONENT_SD = 0.05

# A pair of components stands at ± each place, and shares its weight.
PLACES = (0.0, 2.95, 3.0, 9.35, 9.4)
WEIGHTS = (0.8666244, 0.11129731, 0.01990617, 0.00215667, 1.545e-05)


def draw_corrections(generator: np.random.Generator, count: int) -> Floats:
    places = generator.choice(PLACES, count, p=np.divide(WEIGHTS, sum(WEIGHTS)))
    return generator.choice([-1, 1], count) * places + COMPONENT_SD * generator.standard_normal(count)
