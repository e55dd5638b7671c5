"""What the user gets back from a fit."""

from .joint import Joint
from .posterior import Posterior

__all__ = ["Joint", "Posterior"]
