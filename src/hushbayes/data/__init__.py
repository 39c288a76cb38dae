"""Files and frames to typed, bounded rows. Trusted."""
