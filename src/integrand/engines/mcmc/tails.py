"""Long tails as the draws show them. R-hat and effective sizes look no further out than the 5% quantiles."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ... import graph as g
from ...graph import Array
from ...numerics.target import Block
from ...runtime.frozen import frozen
from .settings import Gates, Tails

ONE_SD = 0.8413  # the normal probability below it


@frozen(eq=False)
class Tail:
    """One side of a coordinate. Distances along it are in *widths*, which for a normal are standard deviations."""

    name: str  # of the unknown
    coordinate: int
    median: float
    width: float  # negative on the lower side
    is_bounded: bool  # on the declared scale
    distances: Array  # of each draw of each chain

    def matters(self, distances: Array, shares: Array | float) -> bool:
        """Whether far mass so placed would add much to the variance or, short of a bound, move the outer quantiles."""
        if self.is_bounded:
            return bool(np.sum(shares * (distances > Tails.far)) > Gates.rare)
        return bool(np.sum(shares * np.square(distances) * (distances > Tails.far)) > Tails.variance)

    @property
    def is_long(self) -> bool:
        return self.matters(self.distances, 1 / self.distances.size)

    @property
    def stay(self) -> float:
        """How many draws in a row are far out, with each stay counted by its part in the variance."""
        far = np.square(self.distances) * (self.distances > Tails.far)
        return float(far.sum() / np.maximum(np.diff(far, prepend=0), 0).sum())

    @property
    def entries(self) -> float:
        """Of the draws that begin a stay far out."""
        return float(np.mean(np.diff(self.distances > Tails.far, prepend=False) & (self.distances > Tails.far)))


def likeliest_tails(points: Array, blocks: Sequence[Block]) -> list[Tail]:
    """For each continuous unknown and side, the element whose draws reach furthest; the furthest of those first."""
    flat, found = points.reshape(-1, points.shape[2]), []
    some = flat[:: math.isqrt(len(flat)) // 4]
    reaches = (np.array([flat.min(axis=0), flat.max(axis=0)]) - some.mean(axis=0)) / some.std(axis=0)
    for block in blocks:
        for side, reach in enumerate(np.nan_to_num(np.abs(reaches[:, block.coordinates]))):
            if block.integer_range is None and reach.size:
                found.append((reach.max(), block, block.coordinates.start + int(reach.argmax()), side))
    tails = []
    for _, block, coordinate, side in sorted(found, key=lambda each: -each[0])[: Tails.most]:
        ascending = np.sort(flat[:, coordinate])
        median = ascending[len(flat) // 2]
        if width := ascending[int(len(flat) * (ONE_SD if side else 1 - ONE_SD))] - median:
            is_bounded, distances = (
                math.isfinite(g.bounds(block.value)[side]),
                (points[..., coordinate] - median) / width,
            )
            tails.append(Tail(block.name, coordinate, median, width, is_bounded, distances))
    return tails
