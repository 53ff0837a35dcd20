"""Frequentist inference from simulations.

Start with `fit`, which takes pairs (theta, x) or a simulator, and gives an `Analysis`: estimates, confidence
regions that cover at every parameter value, and the evidence that they do.
"""

import lazy_loader

__version__ = "0.1.0"

# The names are listed in __init__.pyi. Each loads on first use, so that the command line starts without JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
