"""Sparse symmetric matrices: the order in which to eliminate one, its factor in numbers, and multiscale bases."""

from .factors import factorised, log_determinant
from .multiscale import Lifting, chain_lifting, graph_lifting
from .ordering import Ordering, Round, order
from .shears import Shear, Shears

__all__ = [
    "Lifting", "Ordering", "Round", "Shear", "Shears", "chain_lifting", "factorised", "graph_lifting",
    "log_determinant", "order",
]  # fmt: skip
