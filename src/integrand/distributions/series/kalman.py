"""The Kalman filter and the simulation smoother, as expressions.

The filter is in covariance form, which stays accurate as any variance goes to 0, and takes one observation at a time.
Static unknowns and flat starts are extra columns of its mean (de Jong 1991), and are then fitted by least squares.
"""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np

from ... import graph as g
from ...graph import Array, Expr
from ...graph.special import LOG_SQRT_2PI
from ...runtime.frozen import frozen
from .diffuse import without_flat_starts
from .system import System

MAX_LOSS = 1e13  # of precision in the least squares, past which the integral is noise
TINY = 1e-100  # keeps the influence of a start, which fades geometrically, from reaching the slow subnormal numbers


class Gains(NamedTuple):
    """The part of the filter that does not depend on the data, for each step."""

    covariances: Expr  # the lower triangle, after the step's observations
    gains: Expr  # (observation, state)
    variances: Expr  # of each observation's innovation


def log_integral(system: System) -> Expr:
    """Of its equations' exp(-|residuals|² / 2), over all their variables."""
    return Filter(*without_flat_starts(system)).log_integral


@frozen
class Filter:
    """With the `diffuse_gains` of `without_flat_starts`, it gives the integral and cannot draw."""

    system: System
    diffuse_gains: Array | None = None

    @cached_property
    def _is_ordinary(self) -> Array:
        """Whether each observation is left to add to the likelihood."""
        return np.ones(self.system.noise.shape) * (self.diffuse_gains is None or ~self.diffuse_gains.any(-1))

    @cached_property
    def log_integral(self) -> Expr:
        rows, beta = self._innovations, self._estimate(self._gram[-1])
        deviance = (self._is_ordinary * g.log(self._gains.variances)).sum() + g.square(rows @ beta).sum()
        value = self.system.log_constant - 0.5 * deviance
        if len(beta) > 1:
            value += (len(beta) - 1) * LOG_SQRT_2PI - g.log(g.diagonal(self._root)).sum()
        return g.where(self.precision_lost < MAX_LOSS, value, g.wrap(np.nan))

    @cached_property
    def precision_lost(self) -> Expr:
        """Vast if the data and priors leave some combination of the static unknowns free."""
        if len(self._gram) == 1:
            return g.wrap(1)
        return g.fixed((g.diagonal(self._gram)[:-1] / g.square(g.diagonal(self._root))).max())

    def draw(self) -> tuple[list[Expr], Expr, Expr]:
        """Standard normal variables, and in terms of them a posterior draw of the series and of the static unknowns.

        It is the posterior mean of a system in which every equation is moved by noise (Durbin and Koopman 2002).
        """
        system, count = self.system, self.system.transition.shape[0]
        shapes = [x.shape[:-1] for x in (system.inputs, system.regressors, system.priors)]
        noise = [g.variable("noise", shape) if all(shape) else g.wrap(np.zeros(shape)) for shape in shapes]
        shocks = (system.mixing.dense() * (g.sqrt(system.shocks) * noise[0])[:, None]).sum(-1, keepdims=True)
        # The noise has a pass of its own, so that the draw is seen to be linear in it.
        moved_means, moved_errors = self._run(shocks, (g.sqrt(system.noise) * noise[1])[..., None])
        moved_rows = g.concatenate([(moved_errors[..., 0] * self._gains.variances**-0.5).ravel(), noise[2]])
        (means, errors), beta = self._means, self._estimate(self._gram[-1] + moved_rows @ self._innovations)
        filtered = (means[:, :count] * beta).sum(-1) + moved_means[:, :count, 0]
        smoothed = filtered + self._corrections((errors * beta).sum(-1) + moved_errors[..., 0])
        return [x for x in noise if x.size], smoothed, beta[:-1]

    @cached_property
    def _triangle(self) -> Array:
        """Where each element of a symmetric matrix is kept. Keeping half makes it exactly symmetric."""
        index = np.arange(self.system.transition.shape[1])
        high, low = np.maximum.outer(index, index), np.minimum.outer(index, index)
        return high * (high + 1) // 2 + low

    @cached_property
    def _gains(self) -> Gains:
        system, triangle = self.system, self._triangle
        (count, size), slots = system.transition.shape, system.loadings.shape[0]
        high, low = np.tril_indices(size)
        # After a step, each element is an old one, a covariance of a new value with the old state, or one of two new.
        source = np.block(
            [
                [len(high) + count * size + np.arange(count**2).reshape(count, count), np.zeros((count, size - count))],
                [len(high) + system.shift[:, None] + size * np.arange(count), triangle[np.ix_(*[system.shift] * 2)]],
            ]
        )[high, low].astype(np.intp)

        def step(state: tuple[Expr, ...], *items: Expr) -> tuple[Expr, ...]:
            transition, mixing, shocks, loadings, noise, *diffuse = items
            mixing, across = system.mixing.matrix(mixing), system.transition.times(transition, state[0][triangle])
            new = system.transition.times(transition, across.T) + (mixing * shocks) @ mixing.T
            lower, gains, variances = g.concatenate([state[0], across.ravel(), new.ravel()])[source], [], []
            for k in range(slots):
                shared = system.loadings.row_times(k, loadings, lower[triangle])
                variances.append(system.loadings.row_times(k, loadings, shared) + noise[k])
                gain = shared * (diffuse[1][k] / variances[-1]) + diffuse[0][k] if diffuse else shared / variances[-1]
                lower -= gain[high] * shared[low]
                if diffuse:  # Joseph's form, for a gain that is not the optimal one
                    lower -= (shared - gain * variances[-1])[high] * gain[low]
                gains.append(gain)
            return lower, g.stack(gains), g.stack(variances)

        items = (system.transition.values, system.mixing.values, system.shocks, system.loadings.values, system.noise)
        start = (np.zeros(len(high)), np.zeros((slots, size)), np.zeros(slots))
        given = () if self.diffuse_gains is None else (self.diffuse_gains, self._is_ordinary)
        return Gains(*g.scan(step, start, *items, *given))

    @cached_property
    def _means(self) -> tuple[Expr, Expr]:
        """With a column for each element of β."""
        return self._run(self.system.inputs, self.system.regressors)

    def _run(self, inputs: Expr, regressors: Expr) -> tuple[Expr, Expr]:
        """The filtered state, and each observation's error of prediction, for each column of the arguments."""
        system = self.system

        def step(state: tuple[Expr, ...], *items: Expr) -> tuple[Expr, ...]:
            transition, inputs, loadings, regressors, gains = items
            new, errors = system.transition.times(transition, state[0]) + inputs, []
            mean = g.concatenate([new, state[0][system.shift]])
            for k in range(len(gains)):
                errors.append(system.loadings.row_times(k, loadings, mean) + regressors[k] + TINY)
                mean -= gains[k][:, None] * errors[-1]
            return mean, g.stack(errors)

        start = (np.zeros((system.transition.shape[1], inputs.shape[-1])), np.zeros(regressors.shape[1:]))
        items = (system.transition.values, inputs, system.loadings.values, regressors, self._gains.gains)
        means, errors = g.scan(step, start, *items)
        return means, errors

    @cached_property
    def _innovations(self) -> Expr:
        """Rows whose products with β are independent and standard normal."""
        errors = self._means[1] * (self._is_ordinary * self._gains.variances**-0.5)[..., None]
        return g.concatenate([errors.reshape(-1, errors.shape[-1]), self.system.priors])

    @cached_property
    def _gram(self) -> Expr:
        return self._innovations.T @ self._innovations

    @cached_property
    def _root(self) -> Expr:
        return g.cholesky(self._gram[:-1, :-1])

    def _estimate(self, products: Expr) -> Expr:
        """β by least squares, given the products of the innovations' columns with the response."""
        if len(self._gram) == 1:
            return g.wrap(np.ones(1))
        half = g.solve_triangular(self._root, products[:-1])
        return g.concatenate([-g.solve_triangular(self._root, half, transposed=True), 1])

    def _corrections(self, errors: Expr) -> Expr:
        """What the later observations add to the filtered mean of each series, as (step, series)."""
        system, (covariances, gains, variances) = self.system, self._gains
        count, size = system.transition.shape

        def step(state: tuple[Expr, ...], *items: Expr) -> tuple[Expr, ...]:
            """`score` is the slope of the later observations' log likelihood in the filtered state."""
            score, (transition, loadings, gains, pulls, cov) = state[0], items
            correction = cov[self._triangle[:count]] @ score
            for k, loading in reversed(list(enumerate(system.loadings.matrix(loadings)))):
                score -= loading * (pulls[k] + gains[k] @ score)
            kept = g.scatter((size,), [(score[count:], g.wrap(system.shift))])
            return score[:count] @ system.transition.matrix(transition) + kept, correction

        items = (system.transition.values, system.loadings.values, gains, errors / variances, covariances)
        return g.scan(step, (np.zeros(size), np.zeros(count)), *items, reverse=True)[1]
