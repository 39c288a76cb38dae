"""A run of `score` as the pilot of a sampler, and the widening of that sampler's draws."""
