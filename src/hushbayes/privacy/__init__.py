"""Entropy, clipping, noise, accounting and the curator. Trusted: the privacy claim rests on this package."""
