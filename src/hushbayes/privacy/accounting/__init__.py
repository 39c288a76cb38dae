"""Accountants. Each returns an upper bound on the privacy cost, or refuses."""
