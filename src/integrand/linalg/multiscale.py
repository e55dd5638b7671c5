"""Wavelets on chains and graphs, by Sweldens' lifting scheme.

Each level keeps some nodes, predicts the others from them, and stores what the prediction misses as *details*. It then
moves the kept values so that they carry the local mean. Details are thus both local and of one wavelength, so a
smoothing prior and pointwise data are both close to diagonal in them. The whole transform has determinant 1.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from .ordering import independent_set

Array = np.ndarray

NEGLIGIBLE_WEIGHT = 0.05  # in a prediction


@dataclass(frozen=True)
class Level:
    """x[coarse] = means - update @ details, and x[fine] = details + predict @ x[coarse]. The matrices are sparse."""

    coarse: Array
    fine: Array
    predict: Any
    update: Any


def chain_levels(size: int, order: int) -> list[Level]:
    """Down to `order` nodes, which stand for the polynomials of lower degree than that."""
    from scipy import sparse

    times, mass, levels = np.arange(float(size)), np.ones(size), []
    while len(times) > order:
        count = max((len(times) + 1) // 2, order)
        coarse = np.round(np.linspace(0, len(times) - 1, count)).astype(np.intp)
        fine, width = np.delete(np.arange(len(times)), coarse), min(2 * order, len(coarse))
        first = np.clip(np.searchsorted(coarse, fine) - width // 2, 0, len(coarse) - width)
        stencil = first[:, None] + np.arange(width)
        weights = _lagrange(times[coarse][stencil], times[fine])
        rows = np.repeat(np.arange(len(fine)), width)
        predict = sparse.csr_array((weights.ravel(), (rows, stencil.ravel())), shape=(len(fine), len(coarse)))
        level, mass = _lifted(coarse, fine, predict, mass)
        levels.append(level)
        times = times[coarse]
    return levels


def _lagrange(nodes: Array, at: Array) -> Array:
    """For each row of nodes, the weights that interpolate a polynomial through them."""
    is_other = ~np.eye(nodes.shape[1], dtype=bool)
    gaps = np.where(is_other, nodes[:, :, None] - nodes[:, None, :], 1)
    return np.where(is_other, (at[:, None] - nodes)[:, None, :] / gaps, 1).prod(-1)


def graph_levels(adjacency: Any) -> list[Level]:
    """Down to one node for each component, which stands for its mean."""
    from scipy import sparse

    mass, levels = np.ones(adjacency.shape[0]), []
    while adjacency.nnz:
        size, edges = adjacency.shape[0], sparse.tril(adjacency).tocoo()
        is_coarse = independent_set(np.zeros(size), edges.row, edges.col)
        coarse, fine = np.flatnonzero(is_coarse), np.flatnonzero(~is_coarse)
        across, among = adjacency[fine][:, coarse], adjacency[fine][:, fine]
        smoothed = _averaging(across + among @ _averaging(across))
        smoothed = smoothed.multiply((smoothed > NEGLIGIBLE_WEIGHT) + (across > 0))
        level, mass = _lifted(coarse, fine, _averaging(smoothed), mass)
        levels.append(level)
        owner = np.cumsum(is_coarse) - 1
        owner[fine] = np.asarray(level.predict.multiply(across > 0).argmax(axis=1)).ravel()
        merge = sparse.csr_array((np.ones(size), (np.arange(size), owner)))
        upper = sparse.triu(merge.T @ adjacency @ merge, 1)
        adjacency = sparse.csr_array(upper + upper.T)
    return levels


def _averaging(weights: Any) -> Any:
    return (weights * (1 / weights.sum(axis=1))[:, None]).tocsr()


def _lifted(coarse: Array, fine: Array, predict: Any, mass: Array) -> tuple[Level, Array]:
    """The level whose details leave the total unchanged, and the mass that each coarse node then stands for."""
    carried = mass[coarse] + predict.T @ mass[fine]
    return Level(coarse, fine, predict, (predict.T * mass[fine] * (1 / carried)[:, None]).tocsr()), carried


def synthesis(levels: list[Level], size: int) -> Any:
    """The sparse matrix that takes the details of each level, and then the last means, to the values."""
    from scipy import sparse

    values = sparse.csr_array(sparse.identity(len(levels[-1].coarse) if levels else size))
    for level in reversed(levels):
        coarse = sparse.hstack([-level.update, values], format="csr")
        fine = level.predict @ coarse + sparse.eye(len(level.fine), coarse.shape[1])
        values = sparse.csr_array(sparse.vstack([coarse, fine]))[np.argsort(np.r_[level.coarse, level.fine])]
    return values
