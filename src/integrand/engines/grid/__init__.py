"""Self-placing quadrature in one to three dimensions. docs/internals/quadrature.md describes the method."""

from .audit import Witnesses, along_ridges, census
from .problem import GridFailure
from .quadrature import integrate
from .result import Grid

__all__ = ["Grid", "GridFailure", "Witnesses", "along_ridges", "census", "integrate"]
