"""A linear map of determinant 1, as a sequence of sparse updates made in place."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..runtime.frozen import frozen

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Array = np.ndarray


class Shear(NamedTuple):
    """x[rows] += weights * x[columns], summed where a row repeats. No element is both a row and a column."""

    rows: Array
    columns: Array
    weights: Array


@frozen(eq=False)
class Shears:
    size: int
    stages: tuple[Shear, ...]

    @cached_property
    def transposed(self) -> Shears:
        return Shears(self.size, tuple(Shear(x.columns, x.rows, x.weights) for x in reversed(self.stages)))

    @property
    def inverse(self) -> Shears:
        return Shears(self.size, tuple(x._replace(weights=-x.weights) for x in reversed(self.stages)))

    @property
    def entries(self) -> int:
        return sum(len(stage.rows) for stage in self.stages)

    def __call__(self, x: Array) -> Array:
        """The map, along the first axis."""
        result = np.array(x, order="C")
        flat = result.reshape(self.size, -1)
        for changed, update in self._updates:
            flat[changed] += update @ flat
        return result

    def matrix(self) -> csr_array:
        from scipy import sparse

        product = sparse.eye_array(self.size, format="csr")
        everything = np.arange(self.size)
        for stage in self.stages:
            places = np.append(everything, stage.rows), np.append(everything, stage.columns)
            product = compressed(*places, np.append(np.ones(self.size), stage.weights), product.shape) @ product
        return product

    @cached_property
    def _updates(self) -> list[tuple[Array, csr_array]]:
        """For each stage, the elements that it changes, and the matrix that gives their changes."""
        updates = []
        for stage in self.stages:
            changed, rows = np.unique(stage.rows, return_inverse=True)
            updates.append((changed, compressed(rows, stage.columns, stage.weights, (len(changed), self.size))))
        return updates


def compressed(rows: Array, columns: Array, values: Array, shape: tuple[int, int]) -> csr_array:
    """A CSR matrix. SciPy's own way from coordinates takes several times as long for a small one."""
    from scipy import sparse

    order = np.argsort(rows, kind="stable")
    return sparse.csr_array((values[order], columns[order], rows[order].searchsorted(np.arange(shape[0] + 1))), shape)
