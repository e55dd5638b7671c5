"""Self-placing quadrature in one to three dimensions. docs/internals/quadrature.md describes the method."""

from .problem import GridFailure
from .quadrature import integrate
from .result import Grid

__all__ = ["Grid", "GridFailure", "integrate"]
