"""The order in which to eliminate a sparse symmetric matrix, found from its pattern alone."""

from .ordering import Ordering, Round, order

__all__ = ["Ordering", "Round", "order"]
