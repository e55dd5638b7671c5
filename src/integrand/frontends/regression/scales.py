"""The sds of the default priors: weakly informative ones from the columns alone, widened until they give way."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...graph import Array
from .design import Block
from .information import invert

REACH = 2.5  # a weak prior's sd, in units of the response for each sd of a column
INFLUENCE = 0.02  # the most, in standard errors, by which the widened priors together may move any estimate
INTERCEPT_INFLUENCE = 0.2  # the same for an intercept alone, whose prior depends on no coding


def rounded(x: Array | float) -> Array:
    """To three digits, so that the prior that is printed is the one that is used."""
    return np.vectorize(lambda value: float(f"{value:.3g}"), otypes=[float])(x)


def weak_scales(blocks: Sequence[Block], matrix: Array, weights: Array) -> list[Array]:
    """For each block, REACH over its columns' spread.

    `matrix` holds the dense blocks, centred if there is an intercept. Where other columns nearly explain one, as with
    `year` and `year:group`, its coefficient may be large and cancel theirs, so its scale grows by the root of its
    variance inflation factor.
    """
    shares = weights / weights.sum()
    spread = np.sqrt(np.einsum("i,ij,ij->j", shares, matrix, matrix))
    spread[spread == 0] = 1
    inflation = np.maximum(np.square(invert(matrix, shares).root()[0]).sum(1) * spread**2, 1)
    scales, start = [], 0
    for block in blocks:
        if block.is_dense:
            own = slice(start, start := start + block.width)
            scales.append(REACH * np.sqrt(inflation[own]) / (_step(block, shares) if block.has_factor else spread[own]))
        else:
            scales.append(np.full(block.width, REACH / _step(block, shares)))
    return scales


def _step(block: Block, weights: Array) -> float:
    """The spread that an indicator has in a balanced design, so that a rare level gets no wilder a prior."""
    used = weights @ (block.values != 0).sum(1)
    return float(np.sqrt(weights @ np.square(block.values).sum(1) / used)) / 2 if used else 1.0


def giving_way(distances: Array, errors: Array, count: int, influence: float) -> Array:
    """Prior sds under which `count` normal priors move no estimate by more than `influence` standard errors.

    A prior with sd s, whose mean is at a distance d from an estimate with standard error e, moves any combination of
    the estimates by at most d e / s² of its own error, and shrinks its variance by at most the share e² / s². The
    effects of several priors add up.
    """
    return np.sqrt(count * errors * (np.abs(distances) + errors) / influence)
