"""Noise, and exact draws. They charge nothing, so only a mechanism or a proved program may call them."""
