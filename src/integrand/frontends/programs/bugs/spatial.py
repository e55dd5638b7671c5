"""GeoBUGS's conditional autoregressions, whose maps are given as each area's neighbours, one area after another."""

from __future__ import annotations

import numpy as np

from .... import distributions as d
from .... import graph as g
from ....graph import Array, Expr
from ....runtime.errors import DataError, ModelError
from ..arrays import distinct
from .latent import Latent, Piece, itself

MAX_DENSE_AREAS = 3000
TOLERANCE = 1e-6  # weights are typed with few digits


def _numbers(x: Expr, name: str) -> Array:
    if not x.is_constant or x.ndim != 1:
        raise ModelError(f"The {name} of a map must be fixed by the data, and the same throughout any loop.")
    return np.asarray(x.value)


def _pairs(adj: Expr, weights: Expr, num: Expr) -> tuple[Array, Array, Array]:
    """Each area beside each of its neighbours, counted from 0, and the weight of the pair."""
    neighbours, values, counts = _numbers(adj, "neighbours"), _numbers(weights, "weights"), _numbers(num, "counts")
    if not np.isin(counts, np.arange(len(counts))).all() or not len(neighbours) == len(values) == counts.sum():
        raise DataError(
            f"The numbers of neighbours add up to {counts.sum():g}, but there are {len(neighbours)} neighbours and "
            f"{len(values)} weights. The three must agree."
        )
    areas = np.repeat(np.arange(len(counts)), counts.astype(int))
    is_bad = ~np.isin(neighbours - 1, np.arange(len(counts))) | (neighbours - 1 == areas) | ~np.isfinite(values)
    if is_bad.any():
        raise DataError(
            f"Area {areas[is_bad][0] + 1} has the neighbour {neighbours[is_bad][0]:g}, but neighbours are other areas, "
            f"from 1 to {len(counts)}, with finite weights."
        )
    return areas, neighbours.astype(int) - 1, values


def _check_symmetric(areas: Array, neighbours: Array, values: Array) -> None:
    count = areas.max(initial=0) + neighbours.max(initial=0) + 1
    keys, where = np.unique(np.append(areas * count + neighbours, neighbours * count + areas), return_inverse=True)
    excess = np.abs(np.bincount(where, np.append(values, -values)))
    if (is_bad := excess > 1e3 * TOLERANCE * np.bincount(where, np.abs(np.append(values, values)))).any():
        a, b = np.array(divmod(keys[is_bad][0], count)) + 1
        raise DataError(f"Areas {a} and {b} do not give each other the same weight. A map must be symmetric.")


def _dense(count: int, areas: Array, neighbours: Array, values: Array) -> Array:
    _check_symmetric(areas, neighbours, values)
    if count > MAX_DENSE_AREAS:
        raise ModelError(f"Only car.normal with equal weights may have more than {MAX_DENSE_AREAS:,} areas.")
    matrix = np.zeros((count, count))
    np.add.at(matrix, (areas, neighbours), values)
    return 0.5 * (matrix + matrix.T)


def _levels(graph: d.Graph) -> Array:
    """As rows, the shifts of whole components that keep the total at 0. An island stays at 0."""
    members = (graph.component == np.flatnonzero(graph.sizes > 1)[:, None]).astype(float)
    means = members / members.sum(1, keepdims=True)
    return means[1:] - means[:1]


def _eigenvectors(count: int, areas: Array, neighbours: Array, values: Array) -> tuple[Array, Array]:
    """As rows: those of D - W over the roots of their eigenvalues; and those that it leaves flat, but for the total."""
    weights, joined = _dense(count, areas, neighbours, values), distinct(areas)
    precision = (np.diag(weights.sum(1)) - weights)[np.ix_(joined, joined)]
    size = np.abs(precision).max()
    roots, vectors = np.linalg.eigh(precision + 4 * size * len(joined) * np.full(precision.shape, 1 / len(joined)))
    is_flat = np.abs(roots[:-1]) < size * len(joined) * 1e-14
    if np.any((roots[:-1] < 0) & ~is_flat):
        raise DataError("These weights give a precision that is negative in some direction. Check their signs.")
    rows = np.zeros((len(joined) - 1, count))
    rows[:, joined] = vectors.T[:-1]
    return rows[~is_flat] / np.sqrt(roots[:-1][~is_flat, None]), rows[is_flat]


def _map(adj: Expr, weights: Expr, num: Expr) -> tuple[d.Graph, Array, Array, Array]:
    areas, neighbours, values = _pairs(adj, weights, num)
    _check_symmetric(areas, neighbours, values)
    areas, neighbours, values = areas[values != 0], neighbours[values != 0], values[values != 0]
    if not len(areas):
        raise DataError("No area of this map has a neighbour.")
    return d.Graph(num.size, np.stack([areas, neighbours], 1)), areas, neighbours, values


def _with_flat(piece: Piece, basis: Array | None, flat: Array, term: Expr | None = None) -> Latent:
    """The rows of `basis` times the piece, or the piece itself, plus any amount of the flat directions."""
    copies = (*piece.copies[:-1], len(flat))

    def value(x: Expr, level: Expr | None = None) -> Expr:
        x = x if basis is None else x @ basis
        return x if level is None else x + level @ flat

    return Latent([piece, *[Piece("the flat part of {}", d.Flat(), copies)] * bool(len(flat))], value, term=term)


def car_normal(adj: Expr, weights: Expr, num: Expr, sd: Expr) -> Latent:
    """p(x) ∝ tau^((n - k) / 2) exp(-tau Σ w (x_i - x_j)² / 2), over k components, with Σ x = 0 and islands at 0."""
    graph, areas, neighbours, values = _map(adj, weights, num)
    levels = _levels(graph)
    if np.ptp(values) or values[0] < 0 or len(values) != 2 * len(graph.edges):
        basis, flat = _eigenvectors(graph.n, areas, neighbours, values)
        piece = Piece("the waves of {}", d.Normal(0, sd[..., None] if sd.shape else sd), (len(basis),))
        return _with_flat(
            piece, basis, flat, (len(levels) - len(flat)) * g.log(sd) if len(flat) > len(levels) else None
        )
    joined = distinct(areas)
    field = d.ICAR(d.Graph(len(joined), np.searchsorted(joined, graph.edges)), sd / np.sqrt(values[0]))
    if len(joined) == graph.n and not len(levels):
        return itself(field)
    latent = _with_flat(Piece("the field of {}", field), None, levels)

    def value(x: Expr, *level: Expr) -> Expr:
        shape = (*x.shape[:-1], graph.n)
        return latent.value(g.scatter(shape, [(x, g.positions(shape)[..., joined])]), *level)

    return latent._replace(value=value)


def mv_car(adj: Expr, weights: Expr, num: Expr, covariance: Expr) -> Latent:
    """As `car_normal`, with a row for each variable, and the Kronecker product of the two precisions."""
    graph, areas, neighbours, values = _map(adj, weights, num)
    basis, flat = _eigenvectors(graph.n, areas, neighbours, values)
    side = covariance.shape[-1]
    each = covariance[..., None, :, :] if covariance.ndim > 2 else covariance
    pieces = [Piece("the waves of {}", d.MvNormal(np.zeros(side), each), (len(basis),))]
    latent, surplus = _with_flat(Piece("", d.Flat(), (side, 0)), basis, flat), len(flat) - len(_levels(graph))
    term = -surplus * g.log(g.diagonal(g.cholesky(covariance))).sum(-1) if surplus else None
    return Latent(pieces + latent.pieces[1:], lambda x, *level: latent.value(g.swap(x), *level), term=term)


def _spectrum(weights: Expr, adj: Expr, num: Expr, variances: Expr) -> tuple[Array, Array]:
    """The eigenvalues of M^(-1/2) C M^(1/2), and as rows its eigenvectors times M^(1/2)."""
    (areas, neighbours, values), m = _pairs(adj, weights, num), _numbers(variances, "variances")
    if len(m) != num.size or not np.all((m > 0) & (m < np.inf)):
        raise DataError("M needs a conditional variance above 0 for each area.")
    roots, vectors = np.linalg.eigh(_dense(len(m), areas, neighbours, values * np.sqrt(m[neighbours] / m[areas])))
    return roots, vectors.T * np.sqrt(m)


def car_proper(mean: Expr, weights: Expr, adj: Expr, num: Expr, variances: Expr, sd: Expr, gamma: Expr) -> Latent:
    """MvNormal(mean, sd² (I - gamma C)⁻¹ M), whose components along the eigenvectors are independent."""
    roots, basis = _spectrum(weights, adj, num, variances)
    waves = d.Normal(0, sd[..., None] / g.sqrt(1 - gamma[..., None] * roots))
    return Latent([Piece("the waves of {}", waves, (len(roots),))], lambda x: mean + x @ basis)


def car_proper_family(mean: Expr, *others: Expr) -> d.Distribution:
    roots, basis = _spectrum(*others[:4])
    sd, gamma = (x[..., None, None] for x in others[4:])
    return d.MvNormal(mean, (g.wrap(basis.T) * (g.square(sd) / (1 - gamma * roots))) @ basis)


def bound(end: int, *arguments: Expr) -> Expr:
    """The least (0) or the greatest (-1) gamma of `car.proper`."""
    return g.wrap(1 / _spectrum(*arguments)[0][end])


def spatial_exp(mean: Expr, x: Expr, y: Expr, sd: Expr, decay: Expr, power: Expr) -> d.Distribution:
    """Correlations exp(-(decay distance)^power)."""
    distance = g.sqrt(g.square(x[..., None] - x[..., None, :]) + g.square(y[..., None] - y[..., None, :]))
    sd, decay, power = (z[..., None, None] if z.shape else z for z in (sd, decay, power))
    apart = g.exp(-((decay * g.where(distance > 0, distance, 1)) ** power))
    return d.MvNormal(mean, g.square(sd) * g.where(distance > 0, apart, 1))
