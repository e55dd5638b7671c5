"""Latent Gaussian processes in a problem, each with a linear map from standard coordinates to its values."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from .. import distributions as d
from .. import graph as g
from ..distributions.formulas import Value
from ..distributions.neighbours import Neighbours
from ..graph import Array, Expr
from ..graph.sparse import shear
from ..ir.problem import Factor, Problem
from ..linalg.shears import Shear, Shears
from ..runtime.frozen import frozen
from .coordinates import MAX_SEQUENTIAL_EFFECTS
from .rules.process import conditioned

MIN_LENGTH = 5  # a shorter normal vector is a few correlated effects
NEGLIGIBLE_INFORMATION = 0.01  # beside the prior's, which leaves room for a length a third of the pilot's

STRONG_SIGNAL = 300  # a χ² past which a sparse field's scales are known well enough to fix its weights, at 3x the speed

Values = Mapping[Expr, Expr]  # a constant for each unknown


@frozen
class Quadratic:
    """The log likelihood of a field as exp(log_gain) (pull' e - e' H e / 2), with e its distance from `centre`."""

    centre: Array
    information: Array  # the row sums of H, which stand for H unless there is a `root`
    root: Array | None  # H = root' root
    pull: Expr  # in the other unknowns
    log_gain: Expr

    def pull_at(self, x: Expr) -> Expr:
        """The slope at x."""
        distance = self.centre - x
        bend = self.information * distance if self.root is None else distance @ self.root.T @ self.root
        return g.exp(self.log_gain) * (self.pull + bend)

    def truncated(self, cov: Array) -> Quadratic:
        """With H kept only in the directions where it counts beside this prior, if those are few."""
        if self.centre.ndim > 1 or not np.isfinite(cov).all():
            return self
        root = np.diag(np.sqrt(self.information)) if self.root is None else self.root
        ratios, directions = np.linalg.eigh(root @ cov @ root.T)
        count = max(int(np.sum(ratios > NEGLIGIBLE_INFORMATION)), 1)
        return replace(self, root=directions[:, -count:].T @ root) if 2 * count < len(cov) else self


class Process(Protocol):
    x: Expr
    priors: list[Factor]
    is_dense: bool

    def standardised(self, z: Expr, pilot: Values, fit: Quadratic | None) -> tuple[Expr, Expr]:
        """The field in terms of z, and the log density of its prior times the Jacobian."""


def find_processes(problem: Problem) -> list[Process]:
    found: list[Process] = []
    for x, unknown in problem.unknowns.items():
        if x.size < MIN_LENGTH or not unknown.ranges_over(-np.inf, np.inf):
            continue
        prior = problem.prior_of(x)
        if prior and isinstance(prior.distribution, d.Matern) and prior.distribution.approximation is not None:
            found.append(SparseProcess(x, [prior], prior.distribution, prior.distribution.approximation))
        elif process := DenseProcess.of(problem, x, prior):
            found.append(process)
    return found


@dataclass
class DenseProcess:
    """A density that reads x through `whitened`, which is L⁻¹ (x - mean) for a triangular L."""

    x: Expr
    priors: list[Factor]
    whitened: Expr
    mean: Expr
    is_dense: bool = True

    @classmethod
    def of(cls, problem: Problem, x: Expr, prior: Factor | None) -> DenseProcess | None:
        """It matches the density, so a multivariate t, or a normal written in `m.factor`, is found too."""
        length, is_flat = x.shape[-1], prior is not None and isinstance(prior.distribution, d.Flat)
        if x.size > length and length <= MAX_SEQUENTIAL_EFFECTS:
            return None
        terms = [factor for factor in problem.touching(x) if factor.role == "term" and not factor.is_marginal]
        for factor in terms if is_flat else filter(None, [prior]):
            for node in g.dependents([factor.log_density], [x]):
                if not node.applies(g.solve_triangular) or node.attrs[0] or node.shape != (length, x.size // length):
                    continue
                root, residuals = node.args[0], node.args[1].T.reshape(x.shape)
                probe = g.wrap(np.cos(np.arange(x.size)).reshape(x.shape))
                (slope,) = g.gradient((probe * residuals).sum(), [x])
                is_shift = slope.is_constant and np.allclose(slope.value, probe.value, 1e-12, 0)
                is_worthwhile = not root.is_constant or length > MAX_SEQUENTIAL_EFFECTS
                if is_shift and is_worthwhile and x not in set(g.variables(root)):
                    priors = [factor, prior] if is_flat and prior else [factor]
                    return cls(x, priors, node, -g.substitute([residuals], {x: 0})[0])
        return None

    def standardised(self, z: Expr, pilot: Values, fit: Quadratic | None) -> tuple[Expr, Expr]:
        factor, length = self.whitened.args[0], z.shape[-1]
        root = factor if factor.applies(g.cholesky) else g.lower(factor)
        log_jacobian = z.size // length * g.log(g.abs(g.diagonal(root))).sum()
        if fit is not None:
            cov = root.args[0] if root.applies(g.cholesky) else root @ root.T
            fit = fit.truncated(g.substitute([cov], pilot)[0].value)
            gain, half = g.exp(fit.log_gain), g.exp(0.5 * fit.log_gain)
            if (rows := fit.root) is None:
                sizes = np.sqrt(fit.information)
                forward = backward = lambda y: half * sizes * y
                signal = sizes[..., None] * sizes[..., None, :] * cov
            else:
                forward, backward = lambda y: half * (y @ rows.T), lambda y: half * (y @ rows)
                signal = rows @ cov @ rows.T
            spread = g.cholesky(gain * signal + np.eye(signal.shape[-1]))
            pull = fit.pull_at(self.mean) @ root
            maps = lambda y: forward(y @ root.T), lambda y: backward(y) @ root
            z = pull + conditioned(z, forward(pull @ root.T), spread, *maps)
            log_jacobian -= g.log(g.diagonal(spread)).sum()
        value = self.mean + z @ root.T
        (density,) = g.substitute([self.priors[0].log_density], {self.whitened: z.reshape(-1, length).T, self.x: value})
        return value, density + log_jacobian


@dataclass
class SparseProcess:
    """A field in Vecchia's approximation. Its map is a sparse triangular solve."""

    x: Expr
    priors: list[Factor]
    family: d.Matern
    near: Neighbours
    is_dense: bool = False

    def standardised(self, z: Expr, pilot: Values, fit: Quadratic | None) -> tuple[Expr, Expr]:
        factor, origin = self._prior_factor(self.family), self.family.location
        if fit is not None:
            scales = {name: g.substitute([self.family.params[name]], pilot)[0] for name in ("sd", "length")}
            typical = self.family.unchecked(self.family.params | scales)
            fixed = self._prior_factor(typical)
            added = incomplete_factor(fixed, fit.information.reshape(-1, z.shape[-1]).mean(0))
            fixed, factor = fixed.plus(*added), factor.plus(*(g.exp(fit.log_gain) * x for x in added))
            if np.sum(fit.information * np.square(fit.centre - fit.centre.mean())) > STRONG_SIGNAL:
                factor = fixed._replace(precisions=factor.precisions)
            # Two Newton steps follow the mode. The first, at the pilot's scales, follows an intercept or a trend, so
            # that the second, whose factor is rougher at other scales, has little left to do.
            origin = fit.centre + fixed.colour(fixed.transposed(_slope(typical, g.wrap(fit.centre)) + fit.pull))
            z = z + factor.transposed(_slope(self.family, origin) + fit.pull_at(origin))
        value = origin + factor.colour(z)
        (density,) = g.substitute([self.priors[0].log_density], {self.x: value})
        return value, density - 0.5 * z.size / z.shape[-1] * g.log(factor.precisions).sum()

    def _prior_factor(self, family: d.Matern) -> Regressions:
        """For the average of any copies."""
        weights, log_sds = self.near.regressions(family.params["length"].mean())
        return Regressions(self.near, weights, g.exp(-2 * log_sds) / g.square(family.params["sd"].mean()))


def _slope(family: d.Matern, at: Expr) -> Expr:
    x = g.variable("x", at.shape)
    return g.substitute(g.gradient(family.log_density(x).sum(), [x]), {x: at})[0]


class Regressions(NamedTuple):
    """A normal field, as the regression of each point on its parents: a sparse factor of its precision."""

    near: Neighbours
    weights: Expr  # by neighbour and point
    precisions: Expr

    def plus(self, diagonal: Value, edges: Value) -> Regressions:
        precisions = self.precisions + diagonal
        return Regressions(self.near, (self.precisions * self.weights - edges) * (1 / precisions), precisions)

    def colour(self, noise: Expr) -> Expr:
        """From standard normal noise to the field."""
        levels, residuals = self.near.levels, noise / g.sqrt(self.precisions)
        if self.weights.is_constant:
            return shear(self._shears(), residuals)
        places, field = np.argsort(np.concatenate(levels)), residuals[..., levels[0]]
        for level in levels[1:]:
            parents = places[self.near.parents[level].T]
            parents[parents >= field.shape[-1]] = 0  # padding, whose weights are 0
            own = residuals[..., level] + (self.weights[:, level] * field[..., parents]).sum(-2)
            field = g.concatenate([field, own], -1)
        return field[..., places]

    def transposed(self, slope: Expr) -> Expr:
        """The transpose of `colour`."""
        noise = g.variable("noise", slope.shape)
        return g.gradient(self.colour(noise), [noise], slope)[0]

    def _shears(self) -> Shears:
        stages = []
        for level in self.near.levels[1:]:
            rows, columns = np.broadcast_arrays(level[:, None], self.near.parents[level])
            stages.append(Shear(*(x[rows != columns] for x in (rows, columns, self.weights.value.T[level]))))
        return Shears(len(self.precisions), tuple(stages))


def incomplete_factor(prior: Regressions, information: Array) -> tuple[Array, Array]:
    """What the data add to each point's precision, and to its products with its parents, once later points are gone.

    It is the incomplete Cholesky factor of the prior precision plus diag(information), in the prior's own pattern
    (Schäfer, Katzfuss and Owhadi, 2021). Fill outside the pattern goes to the diagonal, so that the factor is exact for
    a constant field, and an intercept is followed exactly. The data's part is kept apart, so that nothing cancels.
    """
    parents, weights, precisions = prior.near.parents, prior.weights.value.T, prior.precisions.value
    n, m = parents.shape
    keys = (np.arange(n)[:, None] * n + parents).ravel()
    by_key = np.argsort(keys)
    ordered = keys[by_key]
    diagonal, edges = information.copy(), np.zeros(n * m)
    for level in reversed(prior.near.levels):
        diagonal[level] = np.maximum(diagonal[level], 0)
        q, own, b, e = precisions[level, None], diagonal[level, None], weights[level], edges.reshape(n, m)[level]
        fill = (own * b + e)[:, :, None] * ((q * b - e) / (q + own))[:, None] + b[:, :, None] * e[:, None]
        rows, columns = np.broadcast_arrays(parents[level, :, None], parents[level, None])
        places = np.minimum(ordered.searchsorted(rows * n + columns), n * m - 1)
        is_edge = (ordered[places] == rows * n + columns) & (rows != columns)
        np.add.at(edges, by_key[places[is_edge]], fill[is_edge])
        is_lumped = ~(is_edge | is_edge.swapaxes(1, 2))
        np.add.at(diagonal, rows[is_lumped], fill[is_lumped])
    return diagonal, edges.reshape(n, m).T
