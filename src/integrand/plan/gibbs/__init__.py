"""Deriving a sweep of conditional updates from a problem's factors."""

from .choice import collapsed_sweep
from .derive import Derived, derive_sweep
from .latents import latent_values, mixture_table

__all__ = ["Derived", "collapsed_sweep", "derive_sweep", "latent_values", "mixture_table"]
