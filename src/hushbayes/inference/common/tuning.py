"""The constants that all the methods share and that were chosen by trial. None bears on privacy.

`scripts/tune_score.py` refits them together with those of `score`. A share is a fraction of the budget's μ².
"""

from dataclasses import dataclass


@dataclass
class CommonTuning:
    # The noisy marginals.
    marginals_noise: float = 0.03  # the noise wanted in a histogram's count, as a fraction of the people
    marginals_share: float = 0.04  # the most for one round

    # The tail of the lengths. A slope is the log of the ratio of neighbouring bins' counts.
    slope_memory: float = 0.6  # how much of a slope the next one keeps
    slope_drift: float = 0.5  # how much steeper it then gets
    slope_sd: float = 0.5  # the standard deviation around that
    tail_end: float = 0.05  # the chance that a bin is the last
    clip_quantile: float = 0.78  # of the length that a clip cuts off, which stands for it when the clip is chosen
    tail_quantile: float = 0.7  # and in the posterior

    # The choice of a clip.
    insurance: float = 0.3  # the error that a wider clip may add, in geometric means of the least and sampling errors
    free_noise: float = 0.02  # the clip is at least so wide that noise adds this fraction to the variance

    # The bias that clipping gives the summed score, over the length that it cuts off.
    coherence: float = 0.55  # when the clip is chosen
    coherence_decay: float = 0.3  # the power of the dimension by which it falls
    allowance: float = 0.45  # in the posterior


COMMON = CommonTuning()
