"""What Hush programs mean: one interpreter, which is given its randomness by a `values.World`.

`live` runs a program on the kernel's mechanisms, and `outcomes` follows every random choice to give exact
probabilities. Only `traced`, `row_functions` and `nuts` import JAX, and each loads when a program first needs it.
"""
