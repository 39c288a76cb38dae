"""Private Markov chains: `barker`, `penalty` and `hmc`.

Privacy argument: the pilot asks only for `Sum`s, and the chains run inside the session's loops, which charge every
step first. Steps, proposals and clip bounds follow from public values and the pilot's noisy answers. So the guarantee
holds whether or not a chain converges.
"""
