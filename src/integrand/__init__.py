"""Bayesian inference that integrates out what it can, samples the rest on generated code, and checks the answer."""

import lazy_loader

# The public names are listed in __init__.pyi. Each is imported at its first use, so that start-up pays only for those.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__version__ = "0.1.0"
