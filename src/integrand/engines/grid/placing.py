"""Where each line of a lattice should have been: its centre and scale, judged from what it saw."""

from __future__ import annotations

import numpy as np

from ...graph import Array
from ...numerics.density import LogDensity
from ...numerics.newton import climb
from ...numerics.settings import Newton
from ...runtime.frozen import frozen
from .axes import log_slope, place
from .lattice import Lattice, pad
from .settings import Placing


@frozen
class Lines:
    """Where the lines of one axis should have been."""

    table: Array  # centres and log scales
    resolved: Array  # whether each line's nodes saw the shape of its density
    is_open: bool  # whether an unresolved line may hold any amount of mass
    unresolved_mass: float  # the share that unresolved lines seem to hold


def fit_lines(lattice: Lattice, k: int) -> Lines:
    """By moments in u of the squared density, which heavy tails cannot sway."""
    u, table = lattice.axes[k].nodes, lattice.tables[k]
    log_densities = 2 * lattice.marginals[k] - log_slope(u, table[..., None])
    top = log_densities.argmax(axis=-1)
    shares = np.exp(log_densities - log_densities.max(axis=-1, keepdims=True))
    shares /= shares.sum(axis=-1, keepdims=True)
    mean = shares @ u
    spread = np.sqrt(np.maximum(2 * (shares @ u**2 - mean**2), 0))
    least = Placing.unresolved * (u[1] - u[0])
    at_end = (top == 0) | (top == len(u) - 1)
    resolved = (spread > least) & ~at_end
    spread = np.where(at_end, np.maximum(spread, 2), np.maximum(spread, least))
    below, centre, above = (place(mean + side * spread, table) for side in (-1, 0, 1))
    fitted = _fill(np.stack([centre, np.log((above - below) / 2)]), table[:2])
    # Neighbouring integers need not be alike, so a line that rises to its end may have any mass beyond.
    is_open = bool(lattice.axes[0].integer and (at_end & np.isfinite(mean)).any())
    return Lines(fitted, resolved, is_open, float(lattice.line_masses(k)[~resolved].sum()))


def chase_lines(density: LogDensity, lattice: Lattice, k: int, placing: Lines) -> Array:
    """The table of `placing`, with each unresolved line moved to the peak that is reached from its highest node."""
    lines, dimension = placing.resolved.size, len(lattice.axes)
    log_densities = lattice.log_densities_of_x.reshape(lines, -1)
    lost = np.flatnonzero(~placing.resolved.ravel() & (log_densities.max(axis=1) > -np.inf))
    if not len(lost):
        return placing.table
    best = log_densities[lost].argmax(axis=1)
    bases = np.zeros((len(lost), dimension, dimension - k))
    for j in range(k, dimension):
        scales = np.broadcast_to(pad(np.exp(lattice.tables[j][1]), dimension), lattice.log_densities.shape)
        bases[:, lattice.order[j], j - k] = scales.reshape(lines, -1)[lost, best]
    starts = lattice.points.reshape(lines, -1, dimension)[lost, best]
    ends = climb(density, starts, bases, iterations=Newton.patience)
    coordinate, table = lattice.order[k], placing.table.reshape(2, -1).copy()
    peaks = np.stack([ends.points[:, coordinate], np.log(np.linalg.norm(ends.bases[:, coordinate], axis=1))])
    table[:, lost[ends.converged]] = peaks[:, ends.converged]
    return table.reshape(placing.table.shape)


def _fill(table: Array, fallback: Array) -> Array:
    """Give each line of zero density the entries of the nearest line that has some."""
    for axis in reversed(range(table.ndim - 1)):
        known = np.isfinite(table).all(axis=0)
        if known.all():
            break
        count = known.shape[axis]
        places = pad(np.arange(count), known.ndim - axis)
        before = np.maximum.accumulate(np.where(known, places, -count), axis=axis)
        after = np.flip(np.minimum.accumulate(np.flip(np.where(known, places, 2 * count), axis), axis=axis), axis)
        nearest = np.clip(np.where(places - before <= after - places, before, after), 0, count - 1)
        table = np.take_along_axis(table, nearest[None], axis=axis + 1)
    return np.where(np.isfinite(table).all(axis=0), table, fallback)
