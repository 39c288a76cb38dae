"""Methods that follow noisy clipped gradients: the learner of `train`, `vi` and `sgld`.

Privacy argument: they hold no rows. Every gradient comes from the session, clipped, noised and charged, and its bound,
its share and its public values follow from earlier noisy answers. All else is post-processing.
"""
