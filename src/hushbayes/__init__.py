"""Differentially private Bayesian inference, with honest intervals and a receipt."""

import lazy_loader

# The names in __init__.pyi load on first use: JAX and SciPy take seconds to import, and most commands need neither.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
