"""Sparse symmetric matrices: the order in which to eliminate one, its factor in numbers, and multiscale bases."""

from .factors import factorised, log_determinant
from .multiscale import Level, chain_levels, graph_levels, synthesis
from .ordering import Ordering, Round, order

__all__ = [
    "Level", "Ordering", "Round", "chain_levels", "factorised", "graph_levels", "log_determinant", "order", "synthesis",
]  # fmt: skip
