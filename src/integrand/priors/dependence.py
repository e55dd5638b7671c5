"""Draws of several arrays as a chain of conditionals: a mixture of normals, fitted to their warped coordinates."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .. import distributions as d
from .. import graph as g
from ..distributions.numerical import SUPPORTS, NumericalArray, arcsinh, continuous
from ..distributions.warp import Warp
from ..graph import Array, Expr
from ..graph.special import ndtr
from ..ir.forward import draw
from ..queries.joint import Link
from ..runtime.errors import ModelError, listed
from ..runtime.frozen import frozen
from ..runtime.random import stream
from .warping import fit_warp, graded, stacked

COMPONENTS = (2, 4, 8, 16)
EM_STEPS, EM_SETTLED = 40, 5e-4  # the gain in mean log density at which to stop
MAX_TRIAL_DRAWS = 4096  # on which the number of components is chosen
MIN_GAIN = 2e-3  # in the mean log density of held-out draws, for which more components are worth having
DRAWS_PER_DIMENSION = 4
SINGULAR = 1e-13
STRAIGHT = 1e3  # arcsinh is as good as straight on a scale of this many sds
MAX_FREE = 700.0  # a draw that rounds to a bound has an infinite coordinate
SCORES = np.linspace(-3, 3, 41)
MISFIT_LEVELS = np.array([0.1, 0.25, 0.5, 0.75, 0.9])
MISFIT_DRAWS, MISFIT_ELEMENTS, MISFIT_DIRECTIONS = 2**14, 2**18, 12


@frozen
class Block:
    name: str
    values: Array
    support: d.Support
    limits: d.Range  # of every element
    mean: Array
    sd: Array

    def free(self, values: Array, rng: np.random.Generator) -> Array:
        """A row of unconstrained coordinates for each draw. Whole numbers are spread over what rounds to them."""
        spread = rng.uniform(-0.5, 0.5, values.shape) if isinstance(self.support, d.Integers) else 0
        free = continuous(self.support).unconstrain(g.wrap(values + spread)).value.reshape(len(values), -1)
        return np.nan_to_num(free, posinf=MAX_FREE, neginf=-MAX_FREE)


class Normals(NamedTuple):
    weights: Array
    means: Array
    covariances: Array

    def shares(self, z: Array) -> tuple[Array, float]:
        """Each component's share of each row, and the mean log density up to a constant."""
        roots = np.linalg.inv(np.linalg.cholesky(self.covariances))
        whitened = roots @ (z.T - self.means[..., None])
        log_peaks = np.log(self.weights) + np.log(np.diagonal(roots, 0, 1, 2)).sum(1)
        terms = log_peaks[:, None] - 0.5 * np.einsum("kdn,kdn->kn", whitened, whitened)
        top = terms.max(0)
        shares = np.exp(terms - top)
        return shares / shares.sum(0), float(np.mean(top + np.log(shares.sum(0))))


class _Candidate(NamedTuple):
    held_out: float  # the mean log density of free coordinates that it was not fitted to
    centre: Array
    scale: Array
    warp: Warp
    scores: Array
    normals: Normals


def fit_chain(blocks: Sequence[Block]) -> tuple[Link, ...]:
    rng = stream(0, "carried")
    columns = [block.free(block.values, rng) for block in blocks]
    free = np.hstack(columns)
    _check_spread(free, listed(block.name for block in blocks))
    best = max((_candidate(free, is_warped) for is_warped in (False, True)), key=lambda found: found.held_out)
    best = best._replace(normals=_refined(best.scores, best.normals.shares(best.scores)[0]))
    links = _links(blocks, [len(x.T) for x in columns], best)
    count = max(min(MISFIT_DRAWS, MISFIT_ELEMENTS // len(free.T)), len(free))
    values: dict[Expr, Array] = {}
    for link in links:
        values[link.variable] = draw(link.distribution, values, (), count + len(free), rng)
    fresh = np.hstack([block.free(x, rng) for block, x in zip(blocks, values.values(), strict=True)])
    gaps = {"misfit": _gap(free, fresh[:count]), "noise": _gap(fresh[count:], fresh[:count])}
    measured = {name: g.wrap(gap) for name, gap in gaps.items()}
    return tuple(Link(x.variable, NumericalArray.unchecked(x.distribution.params | measured)) for x in links)


def _check_spread(free: Array, names: str) -> None:
    count, dimension = free.shape
    if count < DRAWS_PER_DIMENSION * (dimension + 10):
        raise ModelError(
            f"{count:,} draws are too few to describe the {dimension:,} dimensions of {names} jointly. "
            "Ask for more draws, or carry over only what the next model shares, such as the mean and sd of effects."
        )
    if not np.ptp(free, axis=0).all() or np.linalg.eigvalsh(np.atleast_2d(np.corrcoef(free.T)))[0] < SINGULAR:
        raise ModelError(
            f"Some elements of {names} are fixed, or follow from the others, so they have no joint density. "
            "Leave those out, by their names or by indexing."
        )


def _candidate(free: Array, is_warped: bool) -> _Candidate:
    """Warps take care of skew and heavy tails, but bend a narrow straight ridge, so both ways are tried."""
    centre, (first, third) = np.median(free, axis=0), np.quantile(free, [0.25, 0.75], axis=0)
    scale = np.where(third > first, third - first, free.std(0)) if is_warped else STRAIGHT * free.std(0)
    v = arcsinh(g.wrap((free - centre) / scale)).value
    straight = Warp(*map(g.wrap, (0, STRAIGHT, [0], [1], [0])))
    warp = stacked([_to_normal(column) if is_warped else straight for column in v.T])
    point = g.variable("v", centre.shape)
    scores, slopes = g.evaluate([warp.score(point), warp.derivative(point)], {point: v})
    cut = 3 * len(free) // 4  # after MCMC, this holds out one whole chain
    normals, held_out = _mixture(scores[: cut : 1 + cut // MAX_TRIAL_DRAWS], scores[cut:])
    stretch = np.log(slopes / (scale * np.cosh(v)))[cut:].sum(1).mean()
    return _Candidate(held_out + stretch, centre, scale, warp, scores, normals)


def _to_normal(v: Array) -> Warp:
    from scipy.special import ndtri

    ordered = np.sort(v)
    nodes = graded(np.unique(np.quantile(ordered, ndtr(SCORES))))
    below = (ordered.searchsorted(nodes) + 0.5) / (len(v) + 1)
    scores = ndtri(below)
    return fit_warp(nodes, scores, np.sqrt(2 * np.pi * below * (1 - below) / len(v)) * np.exp(0.5 * scores**2))


def _mixture(z: Array, held_out: Array) -> tuple[Normals, float]:
    """Components are split in two for as long as held-out draws gain by it."""
    best = _refined(z, np.ones((1, len(z))))
    score = best.shares(held_out)[1]
    for count in COMPONENTS:
        if len(z) < DRAWS_PER_DIMENSION * count * (z.shape[1] + 10):
            break
        trials = [_refined(z, _split(z, best, by_distance)) for by_distance in (False, True)]
        scores = [trial.shares(held_out)[1] for trial in trials]
        if max(scores) < score + MIN_GAIN:
            break
        best, score = trials[int(np.argmax(scores))], max(scores)
    return best, score


def _split(z: Array, normals: Normals, by_distance: bool) -> Array:
    """Each component's rows in two halves: across its longest axis, or into the near and the far."""
    variances, axes = np.linalg.eigh(normals.covariances)
    whitened = (z - normals.means[:, None]) @ axes / np.sqrt(variances)[:, None]
    side = np.square(whitened).mean(-1) > 1 if by_distance else whitened[..., -1] > 0
    shares = normals.shares(z)[0]
    return np.vstack([shares * side, shares * ~side])


def _refined(z: Array, shares: Array) -> Normals:
    """The EM algorithm. Each covariance is pulled a little towards their mean, which keeps it from collapsing."""
    last, pull = -np.inf, z.shape[1] + 1
    for _ in range(EM_STEPS):
        shares = shares[shares.sum(1) > 1]
        counts = shares.sum(1)
        means = shares @ z / counts[:, None]
        centred = z.T - means[..., None]
        scatter = (centred * shares[:, None]) @ centred.swapaxes(1, 2)
        covariances = (scatter + pull * scatter.sum(0) / len(z)) / (counts + pull)[:, None, None]
        normals = Normals(counts / counts.sum(), means, covariances)
        shares, score = normals.shares(z)
        if score < last + EM_SETTLED:
            break
        last = score
    return normals


def _links(blocks: Sequence[Block], sizes: list[int], fit: _Candidate) -> list[Link]:
    """Given the earlier blocks, a mixture of normals is another, with new weights and shifted means."""
    links: list[Link] = []
    weights, means, covariances = fit.normals
    earlier: list[Expr] = []
    log_weights, start = g.wrap(np.log(weights)), 0
    for block, size in zip(blocks, sizes, strict=True):
        own, before = slice(start, start + size), slice(0, start)
        slopes = np.linalg.solve(covariances[:, before, before], covariances[:, before, own]).swapaxes(1, 2)
        left = covariances[:, own, own] - slopes @ covariances[:, before, own]
        is_whole, shape = isinstance(block.support, d.Integers), block.values.shape[1:]
        centres = g.wrap(means[:, own])
        if earlier:
            centres = centres + (slopes * (g.concatenate(earlier) - means[:, before])[:, None, :]).sum(-1)
        numbers = {
            "layout": [list(SUPPORTS).index(type(block.support)), *shape],
            "centre": fit.centre[own],
            "scale": fit.scale[own],
            "expectation": np.ravel(block.mean),
            "sd": np.ravel(block.sd),
            "factors": np.linalg.cholesky(left * np.eye(size) if is_whole else left),
            "misfit": 0,
            "noise": 0,
        } | {name: x.value[own] for name, x in fit.warp._asdict().items()}
        family = NumericalArray.unchecked(
            {name: g.wrap(value) for name, value in numbers.items()}
            | {"low": block.limits.low, "high": block.limits.high, "log_weights": log_weights, "means": centres}
        )
        x = g.variable(block.name, shape, is_whole)
        links.append(Link(x, family))
        terms = family.component_terms(x)
        log_weights, earlier, start = terms - g.logsumexp(terms), [*earlier, family.scores(x)], own.stop
    return links


def _gap(found: Array, reference: Array) -> float:
    """The largest gap between quantiles, in interquartile ranges: of each coordinate, of mixes, and of the radius."""
    centre, spread = np.median(reference, axis=0), np.ptp(np.quantile(reference, [0.25, 0.75], axis=0), axis=0)
    found, reference = (np.arcsinh((x - centre) / (3 * spread)) for x in (found, reference))  # tames heavy tails
    root = np.linalg.inv(np.linalg.cholesky(np.atleast_2d(np.cov(reference.T))))
    mixes = stream(0, "directions").normal(size=(len(root), MISFIT_DIRECTIONS))

    def quantiles(x: Array) -> Array:
        whitened = x @ root.T
        return np.quantile(np.column_stack([x, whitened @ mixes, np.linalg.norm(whitened, axis=1)]), MISFIT_LEVELS, 0)

    expected = quantiles(reference)
    return float(np.max(np.abs(quantiles(found) - expected) / (expected[3] - expected[1])))
