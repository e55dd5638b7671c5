"""What is wrong with a lattice: too coarse, too short, or cut by a wall."""

from __future__ import annotations

import numpy as np

from ...graph import Array
from .lattice import Lattice, raise_root
from .settings import Gates


def faces(values: Array, axis: int) -> Array:
    """The sums over all the other axes."""
    return values.sum(axis=tuple(k for k in range(values.ndim) if k != axis))


def emphasise(lattice: Lattice, values: Array) -> Array:
    """The weights, raised where the second moments of `values` lie, if those are dying away at the edges."""
    weights = lattice.weights.ravel()
    columns = np.ascontiguousarray(values.T)
    shares = np.where(weights > 0, weights * np.square(columns - columns[:, weights.argmax(), None]), 0)
    shares = (shares / shares.sum(axis=1, keepdims=True)).reshape(-1, *lattice.log_densities.shape)
    exists = np.ones(len(shares), dtype=bool)
    for k, axis in enumerate(lattice.axes):
        if len(axis.nodes) > 3:
            sums = shares.sum(axis=tuple(j + 1 for j in range(len(lattice.axes)) if j != k))
            ends = (sums * axis.open_ends)[:, [0, -1, 1, -2]]
            exists &= (ends[:, :2] <= 0.99 * ends[:, 2:] + Gates.negligible).all(axis=1)
    return lattice.weights + Gates.moments * shares[exists].sum(axis=0)


def is_heavy_tailed(lattice: Lattice) -> bool:
    weights = lattice.weights.ravel()
    distances = np.abs(lattice.points - weights @ lattice.points)
    return bool((weights @ distances**2 > Gates.heavy_ratio * (weights @ distances) ** 2).any())


def beyond(masses: Array) -> tuple[float, int]:
    """From the masses of faces, outermost last: the mass past the end, and the nodes that would leave none."""
    last, before = masses[-1], masses[-2:][0]
    if last < 1e-3 * Gates.negligible:
        return float(last), 0
    decay = last / before
    if not decay < 0.999:
        return float(1e3 * last), len(masses)
    left = last * decay / (1 - decay)
    nodes = np.ceil(np.log(0.1 * Gates.negligible / left) / np.log(decay)) if left > Gates.negligible else 0
    return float(left), int(nodes)


def aliasing(lattice: Lattice, k: int) -> float:
    """How far the sum would move if every other node of axis k were left out."""
    axis, marginal = lattice.axes[k], faces(lattice.weights, k)
    if axis.integer:
        return float(axis.interpolation_error(marginal / axis.weights, 0) @ axis.weights)
    waves = np.exp(1j * np.pi * np.array([[1], [Gates.slower_wave]]) * np.arange(len(marginal)))
    return float(np.abs(waves @ marginal).max())


def roughness(lattice: Lattice, k: int) -> float:
    """The share of the mass that interpolation along axis k may misplace."""
    axis, root = lattice.axes[k], lattice.root
    change = raise_root(root + axis.interpolation_error(root, k)) - raise_root(root)
    return float((change * lattice.volumes).sum() / lattice.total)


def wobble(lattice: Lattice, k: int) -> float:
    """How far interpolation along axis k may misplace the lines inside it, in their own scales."""
    total = 0.0
    for j, table in enumerate(lattice.tables[k + 1 :], start=k + 1):
        if len(table) and not lattice.axes[k].is_complete:
            errors, scale = lattice.axes[k].interpolation_error(table, k + 1), np.exp(table[1])
            nearness = np.exp(-np.abs(table[2:] - table[0]) / scale)
            shift = errors[1] + (errors[0] + (errors[2:] * nearness).sum(axis=0)) / scale
            total += (np.fmin(shift, 1) * lattice.line_masses(j)).sum()
    return float(total)


def at_walls(lattice: Lattice, k: int) -> Array:
    """Which nodes have some mass, and a neighbour of zero density along axis k."""
    dead = np.moveaxis(lattice.log_densities == -np.inf, k, 0)
    beside = np.zeros_like(dead)
    beside[1:] = dead[:-1]
    beside[:-1] |= dead[1:]
    return np.moveaxis(beside, 0, k) & (lattice.weights > Gates.negligible)
