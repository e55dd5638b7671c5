"""What is wrong with a lattice: too coarse, too short, or cut by a wall."""

from __future__ import annotations

import numpy as np

from ...graph import Array
from .axes import Axis
from .lattice import Lattice, raise_root

NEGLIGIBLE = 1e-8  # a share of the mass
MOMENT_WEIGHT = 1e-3  # second moments are followed until this much more than NEGLIGIBLE of them is left
MAX_EMPHASIS = 1e12
HEAVY_RATIO = 4.0  # of the variance to the squared mean deviation: 1.6 for a normal, 2.5 for a t with 3 degrees
WALL_MASS = 1e-6  # the share next to zero density from which a wall is worth finding


def faces(values: Array, axis: int) -> Array:
    """The sums over all the other axes."""
    return values.sum(axis=tuple(k for k in range(values.ndim) if k != axis))


def emphasise(lattice: Lattice, values: Array) -> Array:
    """The weights, raised where the second moments of `values` lie, if those are dying away at the edges."""
    weights = lattice.weights.ravel()
    squares = np.square(values - values[weights.argmax()]).T
    shares = np.where(weights > 0, weights * squares, 0)
    shares = (shares / shares.sum(axis=1, keepdims=True)).reshape(-1, *lattice.heights.shape)
    exists = np.ones(len(shares), dtype=bool)
    for k, axis in enumerate(lattice.axes):
        if len(axis.nodes) > 3:
            sums = shares.sum(axis=tuple(j + 1 for j in range(len(lattice.axes)) if j != k))
            ends = (sums * axis.open_ends)[:, [0, -1, 1, -2]]
            exists &= (ends[:, :2] <= 0.99 * ends[:, 2:] + NEGLIGIBLE).all(axis=1)
    return lattice.weights + np.minimum(MOMENT_WEIGHT * shares[exists].sum(axis=0), MAX_EMPHASIS * lattice.weights)


def is_heavy_tailed(lattice: Lattice) -> bool:
    weights = lattice.weights.ravel()
    distances = np.abs(lattice.points - weights @ lattice.points)
    return bool((weights @ distances**2 > HEAVY_RATIO * (weights @ distances) ** 2).any())


def beyond(axis: Axis, masses: Array, outward: slice) -> tuple[float, int]:
    """From the masses of the faces along an axis: the mass past one end, and the nodes that would leave none."""
    masses = (masses * axis.open_ends)[outward]
    last, before = masses[-1], masses[-2:][0]
    if last < 1e-3 * NEGLIGIBLE:
        return float(last), 0
    decay = last / before
    if not decay < 0.999:
        return float(1e3 * last), len(masses)
    left = last * decay / (1 - decay)
    return float(left), int(np.ceil(np.log(0.1 * NEGLIGIBLE / left) / np.log(decay))) if left > NEGLIGIBLE else 0


def aliasing(lattice: Lattice, k: int) -> float:
    """How far the sum would move if every other node of axis k were left out."""
    axis, marginal = lattice.axes[k], faces(lattice.weights, k)
    if axis.integer:
        return float(axis.interpolation_error(marginal / axis.weights, 0) @ axis.weights)
    return float(abs(marginal[::2].sum() - marginal[1::2].sum()))


def roughness(lattice: Lattice, k: int) -> float:
    """The share of the mass that interpolation along axis k may misplace."""
    axis, root = lattice.axes[k], lattice.root
    change = raise_root(root + axis.interpolation_error(root, k)) - raise_root(root)
    return float((change * lattice.volumes).sum() / lattice.total)


def wobble(lattice: Lattice, k: int) -> float:
    """How far interpolation along axis k may misplace the lines inside it, in their own scales."""
    total = 0.0
    for j, table in enumerate(lattice.tables[k + 1 :], start=k + 1):
        if len(table):
            errors, scale = lattice.axes[k].interpolation_error(table, k + 1), np.exp(table[1])
            nearness = np.exp(-np.abs(table[2:] - table[0]) / scale)
            shift = errors[1] + (errors[0] + (errors[2:] * nearness).sum(axis=0)) / scale
            total += (np.fmin(shift, 1) * lattice.line_masses(j)).sum()
    return float(total)


def at_walls(lattice: Lattice, k: int) -> Array:
    """Which nodes have some mass, and a neighbour of zero density along axis k."""
    dead = np.moveaxis(lattice.heights == -np.inf, k, 0)
    beside = np.zeros_like(dead)
    beside[1:] = dead[:-1]
    beside[:-1] |= dead[1:]
    return np.moveaxis(beside, 0, k) & (lattice.weights > WALL_MASS)
