"""Files and frames to typed, bounded rows. Trusted: one row of the input gives at most one such row."""
