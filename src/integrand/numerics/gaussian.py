"""A normal approximation, kept as the affine map that whitens it."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np

from ..graph import Array
from ..runtime.frozen import frozen

EPSILON = float(np.finfo(float).eps)


def principal_axes(bends: Array) -> tuple[Array, Array]:
    """`eigh` of measured curvatures. LAPACK can fail on entries that span a hundred orders, so the least go."""
    sizes = np.abs(bends)
    values, vectors = np.linalg.eigh(
        np.where(sizes < EPSILON**2 * sizes.max((-2, -1), keepdims=True, initial=0), 0, bends)
    )
    return values, vectors


@frozen(eq=False)
class Gaussian:
    """x = centre + scale * (y, stretched along some orthonormal axes), for standard normal y. Points are rows."""

    centre: Array
    scale: Array
    axes: Array
    stretches: Array

    @classmethod
    def diagonal(cls, centre: Array, scale: Array | float = 1.0) -> Self:
        return cls(centre, scale * np.ones(len(centre)), np.empty((0, len(centre))), np.empty(0))

    @classmethod
    def from_basis(cls, centre: Array, basis: Array) -> Self:
        """The one whose covariance is `basis @ basis.T`."""
        scale = np.linalg.norm(basis, axis=1)
        axes, stretches, _ = np.linalg.svd(basis / scale[:, None])
        return cls(centre, scale, axes.T, np.maximum(stretches, EPSILON))

    @cached_property
    def basis(self) -> Array:
        """A square root of the covariance."""
        return self.scale[:, None] * self.stretched(np.eye(len(self.centre)))

    @cached_property
    def log_volume(self) -> float:
        return float(np.log(self.scale).sum() + np.log(self.stretches).sum())

    def stretched(self, rows: Array, power: int = 1) -> Array:
        if not len(self.axes):
            return rows
        return rows + (rows @ self.axes.T * (self.stretches**power - 1)) @ self.axes

    def place(self, y: Array) -> Array:
        return self.centre + self.scale * self.stretched(y)

    def whiten(self, x: Array) -> Array:
        return self.stretched((x - self.centre) / self.scale, -1)

    def distance(self, x: Array) -> Array:
        """From the centre, in standard deviations."""
        return np.linalg.norm(self.whiten(x), axis=-1)

    def scaled(self, factor: Array | float) -> Self:
        return replace(self, scale=factor * self.scale)

    def composed(self, factor: Array) -> Self:
        """The one that has the covariance `factor' factor` in this one's whitened coordinates."""
        whole = self.stretched(factor)
        marginal = np.linalg.norm(whole, axis=0)
        try:
            conditional = 1 / np.linalg.norm(np.linalg.inv(whole), axis=1)
            scale = np.sqrt(marginal * conditional)  # between the two, the fewest axes need stretching
            stretches, axes = _singular(whole / scale)
        except np.linalg.LinAlgError:
            return self
        return type(self)(self.centre, self.scale * scale, axes, np.maximum(stretches, EPSILON * stretches[0]))


def _singular(matrix: Array) -> tuple[Array, Array]:
    """Singular values, descending, and right vectors as rows. The Gram matrix gives them sooner, to half the digits."""
    squares, vectors = np.linalg.eigh(matrix.T @ matrix)
    if squares[0] > np.sqrt(EPSILON) * squares[-1]:
        return np.sqrt(squares[::-1]), np.ascontiguousarray(vectors.T[::-1])
    return np.linalg.svd(matrix)[1:]
