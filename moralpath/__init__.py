"""Steers a language model to a chosen mix of values, and finds where in the model they part.

import moralpath

steering = moralpath.load("out/causal.h5")
with steering.apply(model, alpha=0.7):
    model.generate(**inputs)

Its names, listed in __init__.pyi, are imported on first use, so that the command line starts at once.
"""

import lazy_loader

from moralpath.version import VERSION

__version__ = VERSION
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
