"""Exact totals of clipped contributions. They hold no noise, so only a mechanism may see them."""
