"""`s(x)` and `gp(x)`: curves and surfaces as normal coefficients on a basis, which a Gaussian model integrates out."""

from __future__ import annotations

import functools
import itertools

import numpy as np

from ... import distributions as d
from ... import graph as g
from ...graph import Array, Expr
from ...runtime.errors import DataError, ModelError
from ...runtime.random import stream
from .atoms import Atom
from .bases import MAX_BASIS, State
from .design import Block, Design, Piece
from .scales import REACH, rounded
from .unknowns import Declarer, Scope

SPLINE_SIZES = {1: 10, 2: 30}  # mgcv's, by the number of variables
MIN_KNOTS = {1: 100, 2: 300}  # the distinct points are thinned to these
KERNEL_AT_ONCE = 2**14  # entries
SPLINE_REACH = 2 * REACH  # a wiggly curve needs an sd far above its own size, since the first column bears most of it
PROCESS_SIZES = {1: 48, 2: 10}  # sines along each axis
MARGIN = 2.5  # the sines vanish at this many half-ranges from the middle of the data
LENGTH_PRIOR = 3, 0.8  # the shape and scale of an inverse gamma that is mostly from 0.1 to 1.8 half-ranges


def _points(term: Atom, design: Design) -> Array:
    return np.column_stack([design.vector(atom) for atom in term.inputs()[0]])


def _size(term: Atom, default: int, least: int, most: int) -> int:
    options = term.inputs()[1]
    if options.get("bs", "tp") != "tp":
        raise ModelError(
            f"{term.name} must be a thin-plate spline. For a cycle use cc(x, df=5), and for groups (1 | g)."
        )
    if not isinstance(size := options.get("k", default), int) or not least <= size <= most:
        raise ModelError(f"In {term.name}, k must be a whole number from {least} to {most} for these data.")
    return size


def _by(term: Atom, design: Design) -> Block:
    """What the curve is multiplied by: 1, a number, or the indicators of a factor, which give each level a curve."""
    by = term.inputs()[1].get("by")
    return design.whole_block(by) if by else Block.of(np.ones((len(design.table), 1)), [""])


def _curves(by: Block, basis: Array, coefficients: Expr) -> Piece:
    """`coefficients` has a row for each column of `by`."""
    return Piece(by * Block.of(basis, [""] * basis.shape[1]) if by.width > 1 else by.values * basis, coefficients)


def _radial(points: Array, knots: Array) -> Array:
    """The thin-plate kernel: r³ on a line, and r² log r in a plane."""
    squares = sum(np.square(points[:, axis, None] - knots[:, axis]) for axis in range(knots.shape[1]))
    return squares * (np.sqrt(squares) if knots.shape[1] == 1 else np.log(np.where(squares > 0, squares, 1)) / 2)


def _radial_times(points: Array, knots: Array, matrix: Array) -> Array:
    """The kernel times a matrix, for a few points at a time, so that the kernel stays in the cache."""
    parts = np.array_split(points, 1 + len(points) * len(knots) // KERNEL_AT_ONCE)
    return np.vstack([_radial(part, knots) @ matrix for part in parts])


def learn_spline(term: Atom, points: Array, weights: Array) -> State:
    """Wood's (2003) thin-plate regression spline, on a basis whose penalty is the identity.

    The columns are orthogonal to one another and to straight lines, and their mean squares add up to 1.
    """
    shares, dimension = weights / weights.sum(), points.shape[1]
    centre = shares @ points
    spread = np.sqrt(shares @ np.square(points - centre))
    distinct, which = _distinct(points)
    if len(distinct) < dimension + 2 or not np.ptp(points, 0).all():
        raise DataError(
            f"{term.name} has {len(distinct)} distinct points, too few for a curve. Use a line or a factor."
        )
    most = min(len(distinct), MAX_BASIS)
    size, distinct = _size(term, min(SPLINE_SIZES[dimension], most), dimension + 2, most), (distinct - centre) / spread
    count = min(len(distinct), max(MIN_KNOTS[dimension], 2 * size))
    evenly = np.linspace(0, len(distinct) - 1, count).round().astype(int)
    chosen = evenly if dimension == 1 else stream(0, "spline knots").choice(len(distinct), count, replace=False)
    knots = distinct[chosen]

    values, vectors = np.linalg.eigh(_radial(knots, knots))
    kept = np.argsort(-np.abs(values))[:size]
    free = np.linalg.qr(vectors[:, kept].T @ _affine(knots), mode="complete")[0][:, dimension + 1 :]
    penalties, axes = np.linalg.eigh(free.T * values[kept] @ free)
    to_basis = vectors[:, kept] @ free @ axes / np.sqrt(np.abs(penalties))

    root = np.sqrt(np.bincount(which, shares))[:, None]
    basis, lines = root * _radial_times(distinct, knots, to_basis), root * _affine(distinct)
    trend = np.linalg.lstsq(lines, basis)[0]
    _, lengths, rotation = np.linalg.svd(basis - lines @ trend, full_matrices=False)
    rotation = rotation.T / np.linalg.norm(lengths)
    state = {
        "centre": centre,
        "spread": spread,
        "knots": knots,
        "basis": to_basis @ rotation,
        "trend": trend @ rotation,
    }
    return {name: array.tolist() for name, array in state.items()}


def _distinct(points: Array) -> tuple[Array, Array]:
    """The distinct points in order, and each row's place among them. Complex numbers sort far faster than rows do."""
    keys, which = np.unique(points[:, 0] if points.shape[1] == 1 else points @ [1, 1j], return_inverse=True)
    return keys.view(float).reshape(len(keys), -1), which


def _affine(points: Array) -> Array:
    return np.column_stack([np.ones(len(points)), points])


def _standard_points(term: Atom, design: Design) -> tuple[Array, State]:
    points = _points(term, design)
    if term.name not in design.states:
        design.states[term.name] = learn_spline(term, points, design.table.repeats)
    return (points - design.states[term.name]["centre"]) / design.states[term.name]["spread"], design.states[term.name]


def spline_lines(term: Atom, design: Design) -> dict[str, Block]:
    """The straight part, which bears no penalty. A curve that multiplies a number has a constant too."""
    points, by = _standard_points(term, design)[0], _by(term, design)
    names = [atom.name for atom in term.inputs()[0]]
    if "by" in term.inputs()[1] and not by.has_factor:
        points, names = _affine(points), ["1", *names]
    return {f"{term.name}_linear": by * Block.of(points, names if len(names) > 1 else [""])}


def declare_spline(term: Atom, declare: Declarer) -> None:
    """Each curve has its own sd, which is about the size of its departure from a straight line."""
    by, width = _by(term, declare.design), len(declare.design.states[term.name]["basis"][0])
    default = d.HalfStudentT(4, rounded(SPLINE_REACH * declare.unit / _typical(by, declare.weights)))
    sd = declare.scale(f"{term.name}_sigma", default, by)
    declare.effects(term.name, d.Normal(0, sd[..., None]), (*sd.shape, width))
    declare.hide(term.name)


def _typical(by: Block, weights: Array) -> float:
    return float(np.sqrt(np.average(np.square(by.values[:, 0]), weights=weights))) or 1.0


def spline(term: Atom, design: Design, scope: Scope) -> Piece:
    """The penalised part."""
    points, state = _standard_points(term, design)
    distinct, which = _distinct(points)
    basis = _radial_times(distinct, np.array(state["knots"]), np.array(state["basis"]))
    basis -= _affine(distinct) @ state["trend"]
    return _curves(_by(term, design), basis[which], scope[term.name])


def declare_process(term: Atom, declare: Declarer) -> None:
    """A squared-exponential kernel, with a length for each variable in its own units."""
    points, by = _points(term, declare.design), _by(term, declare.design)
    if not np.ptp(points, 0).all():
        raise DataError(f"A variable of {term.name} is the same in every row. Leave it out.")
    dimension, half = points.shape[1], np.ptp(points, 0) / 2
    size = _size(term, PROCESS_SIZES[dimension], 2, MAX_BASIS if dimension == 1 else 3 * PROCESS_SIZES[dimension])
    declare.design.states[term.name] = {"centre": (points.min(0) + half).tolist(), "half": half.tolist(), "size": size}
    declare.scale(
        f"{term.name}_sigma", d.HalfStudentT(4, rounded(REACH * declare.unit / _typical(by, declare.weights)))
    )
    names = [atom.name for atom in term.inputs()[0]] if dimension > 1 else [""]
    prior = d.InverseGamma(LENGTH_PRIOR[0], rounded(LENGTH_PRIOR[1] * half).squeeze())
    declare.scale(f"{term.name}_length", prior, Block.of(points, names))
    declare.effects(term.name, d.Normal(0, 1), (by.width, size**dimension))
    declare.hide(term.name)


def process(term: Atom, design: Design, scope: Scope) -> Piece:
    """Solin and Särkkä's (2020) sines, each weighted by the root of the kernel's spectral density at its frequency."""
    state = design.states[term.name]
    points, half = _points(term, design) - state["centre"], np.array(state["half"])
    need = "the process reaches only so far beyond the fitted rows. For a longer forecast, use s() or ig.Matern."
    is_near = np.all(np.abs(points) <= half * (1 + MARGIN) / 2, axis=1)
    design.table.places.require(is_near, term.name, (points + state["centre"])[:, 0], need)
    orders = np.array(list(itertools.product(range(1, state["size"] + 1), repeat=len(half))))
    frequencies, ends = np.pi * orders / (2 * MARGIN * half), MARGIN * half
    sines = (np.sin((points[:, [axis]] + end) * frequencies[:, axis]) / np.sqrt(end) for axis, end in enumerate(ends))
    lengths = scope[f"{term.name}_length"].reshape(-1)
    log_density = (g.log(np.sqrt(2 * np.pi) * lengths) - 0.5 * g.square(lengths * frequencies)).sum(-1)
    weights = scope[f"{term.name}_sigma"] * g.exp(log_density / 2)
    return _curves(_by(term, design), functools.reduce(np.multiply, sines), weights * scope[term.name])
