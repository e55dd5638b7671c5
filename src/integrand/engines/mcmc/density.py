"""The generated log density as loops see it: called by address, in whitened coordinates.

A *frame* is a metric packed into one array: rows CENTRE, SCALE and GAINS, then the axes in fours. It places whitened
coordinates y at x = centre + scale * (y + U' diag(gains) U y). With as many axes as coordinates, the rows hold the
symmetric matrix U' diag(gains) U itself.
"""

from __future__ import annotations

from typing import NamedTuple

from ...graph import Array
from ...runtime.calling import call_kernel
from ...runtime.jit import inner, jit

CENTRE, SCALE, GAINS, AXES = range(4)
AXES_AT_ONCE = 4
EVALUATIONS, ITERATIONS, STOP = range(3)


class Density(NamedTuple):
    """A kernel with one thread's memory."""

    address: int
    table: int  # the address of the kernel's table
    output_offset: int
    workspace: Array
    scratch: Array
    signals: Array  # EVALUATIONS and ITERATIONS so far, for another thread to read, and STOP, for it to set


@inner
def dot(a: Array, b: Array) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@inner
def copy(source: Array, out: Array) -> None:
    for i in range(len(source)):
        out[i] = source[i]


@inner
def stretch(frame: Array, v: Array, out: Array) -> None:
    """Add U' diag(gains) U v to `out`."""
    size, rank = len(v), len(frame) - AXES
    last = size - 1
    for k in range(0, rank, AXES_AT_ONCE):
        a, b, c, d = frame[AXES + k], frame[AXES + k + 1], frame[AXES + k + 2], frame[AXES + k + 3]
        if rank >= size:
            p, q, r, s = v[k], v[min(k + 1, last)], v[min(k + 2, last)], v[min(k + 3, last)]
        else:
            p = q = r = s = 0.0
            for i in range(size):
                p += a[i] * v[i]
                q += b[i] * v[i]
                r += c[i] * v[i]
                s += d[i] * v[i]
            gains = frame[GAINS]
            p, q, r, s = p * gains[k], q * gains[k + 1], r * gains[k + 2], s * gains[k + 3]
        for i in range(size):
            out[i] += p * a[i] + q * b[i] + r * c[i] + s * d[i]


@inner
def place(frame: Array, y: Array, x: Array) -> None:
    copy(y, x)
    stretch(frame, y, x)
    for i in range(len(y)):
        x[i] = frame[CENTRE, i] + frame[SCALE, i] * x[i]


@inner
def evaluate(density: Density, frame: Array, y: Array, gradient: Array) -> float:
    """The log density at whitened coordinates, with its gradient in them."""
    workspace, scaled = density.workspace, density.scratch
    place(frame, y, workspace)
    call_kernel(density.address, workspace, density.table)
    density.signals[EVALUATIONS] += 1
    outputs = workspace[density.output_offset :]
    for i in range(len(y)):
        gradient[i] = scaled[i] = frame[SCALE, i] * outputs[1 + i]
    stretch(frame, scaled, gradient)
    return outputs[0]


@jit
def evaluate_all(density: Density, frame: Array, points: Array, log_densities: Array, gradients: Array) -> None:
    for k in range(len(points)):
        if not density.signals[STOP]:
            log_densities[k] = evaluate(density, frame, points[k], gradients[k])
