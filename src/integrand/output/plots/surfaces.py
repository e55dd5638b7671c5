"""Densities of two numbers: exact where a change of variables gives them, and smoothed from draws elsewhere."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from ... import distributions as d
from ... import graph as g
from ...graph import Array, Expr
from ...ir.problem import Factor, Problem, Unknown
from ...plan.coordinates import build_target, to_point
from ...queries.fit import Fit
from ...runtime.frozen import frozen
from ...runtime.random import stream
from . import canvas
from .quantities import prior_statements

LogDensity = Callable[[Array], Array]  # of points, (count, 2)

CONTOURS = np.linspace(0.05, 0.95, 10)  # as shares of the modal density
FINE, COARSE = 160, 48  # nodes along each side of a window
EDGE = 0.02  # a window holds all that is above this share of the modal density
WINDOW_ROUNDS, MAX_GROWTH = 14, 1000
NEWTON_STEPS, LONGEST_STEP, SOLVED = 40, 1.5, 1e-7  # in interquartile ranges of the draws
BANDWIDTH = 0.9  # of Scott's rule, which smooths too much for anything but a normal


@frozen
class Window:
    low: Array
    high: Array

    @classmethod
    def around(cls, points: Array) -> Window:
        return cls(*np.transpose([canvas.window_of(column) for column in points.T]))

    def edges(self, count: int) -> Array:
        return np.linspace(self.low, self.high, count + 1).T

    def nodes(self, count: int) -> Array:
        """The middles of the cells, (count, count, 2): never on a boundary, where a density may be infinite."""
        edges = self.edges(count)
        return np.stack(np.meshgrid(*(edges[:, 1:] + edges[:, :-1]) / 2, indexing="ij"), -1)


@frozen
class Surface:
    window: Window
    densities: Array  # at the window's nodes, relative to the highest
    is_smoothed: bool = False

    @classmethod
    def over(cls, log_density: LogDensity, window: Window, count: int = FINE) -> Surface:
        with np.errstate(all="ignore"):
            logs = log_density(window.nodes(count).reshape(-1, 2)).reshape(count, count)
        logs = np.where(np.isfinite(logs), logs, -np.inf)
        return cls(window, np.exp(logs - max(logs.max(), -np.finfo(float).max)))

    @classmethod
    def framed(cls, log_density: LogDensity, start: Window) -> Surface:
        """The surface on a window that just holds its contours; or on `start`, if they never close."""
        window, widths = start, start.high - start.low
        for _ in range(WINDOW_ROUNDS):
            cells = np.argwhere(cls.over(log_density, window, COARSE).densities > EDGE)
            span = window.high - window.low
            if not len(cells) or np.any(span > MAX_GROWTH * widths) or np.any(span < widths / MAX_GROWTH):
                break
            first, last = cells.min(0), cells.max(0) + 1
            low = window.low + span * np.where(first == 0, -1, (first - 2) / COARSE)
            high = window.low + span * np.where(last == COARSE, 2, (last + 2) / COARSE)
            window = Window(low, high)
            if np.all((first > 0) & (last < COARSE) & (last - first > COARSE / 4)):
                return cls.over(log_density, window)
        return cls.over(log_density, start)

    @classmethod
    def smoothed(cls, points: Array, weights: Array | None, bounds: Array) -> Surface:
        """A normal kernel shaped like the points, corrected for its mass outside `bounds`, a row for each number."""
        weights = np.ones(len(points)) if weights is None else weights
        typical = stream(0, "pictures").choice(points, 4 * canvas.MAX_POINTS, p=weights / weights.sum())
        window = Window(*np.transpose([canvas.window_of(x, ends) for x, ends in zip(typical.T, bounds, strict=True)]))
        masses = np.histogram2d(points[:, 0], points[:, 1], list(window.edges(FINE)), weights=weights)[0]
        cells = np.argwhere(masses > 0)
        count = weights.sum() ** 2 / np.square(weights).sum()
        spread = np.cov(cells.T, aweights=masses[masses > 0], ddof=0) * (BANDWIDTH * count ** (-1 / 6)) ** 2
        offsets = np.stack(np.meshgrid(*[np.arange(-FINE // 2, FINE // 2 + 1)] * 2, indexing="ij"), -1)
        kernel = np.exp(-0.5 * np.sum(offsets @ np.linalg.inv(spread + np.eye(2) / 4) * offsets, -1))
        densities = _blurred(masses, kernel) / _blurred(np.ones_like(masses), kernel)
        return cls(window, densities / densities.max(), is_smoothed=True)


def _blurred(cells: Array, kernel: Array) -> Array:
    """Their convolution, on the same cells. Importing SciPy's would take longer than drawing the picture."""
    size, start = (2 * len(cells),) * 2, len(kernel) // 2
    whole = np.fft.irfft2(np.fft.rfft2(cells, size) * np.fft.rfft2(kernel, size), size)
    return whole[start : start + len(cells), start : start + len(cells)]


def draw_contours(ax: Axes, surface: Surface, label: str | None, **style: Any) -> None:
    colour = style.pop("color", None) or canvas.next_colour(ax)
    style = {"linewidth": 0.9, "linestyle": "solid", **style}
    if surface.densities.min() < CONTOURS[-1] < surface.densities.max():
        x, y = np.moveaxis(surface.window.nodes(len(surface.densities)), -1, 0)
        lines = {f"{name}s" if name in ("linewidth", "linestyle") else name: value for name, value in style.items()}
        limits, is_high = ax.dataLim.frozen(), surface.densities > EDGE
        ax.contour(x, y, np.ma.masked_equal(surface.densities, 0), CONTOURS, colors=[colour], **lines)
        ax.dataLim.set(limits)  # frame the contours of every layer, and not this layer's whole window
        ax.update_datalim(np.column_stack([x[is_high], y[is_high]]))
        ax.use_sticky_edges = False
        ax.autoscale()
    ax.plot([], [], color=colour, label=label, **style)


def exact_posterior(posterior: Fit, pair: Expr, most_terms: float = np.inf) -> LogDensity | None:
    """Where the pair has a named family, or is a one-to-one function of just two numbers of the solution.

    `most_terms` declines a density that is a sum of more terms than that.
    """
    family = posterior.closed_form(pair)
    if family is not None and family.event_shape and isinstance(family.support, d.Interval):
        return family.logpdf
    solution = posterior.solution
    expanded, holds = solution.expand(pair, posterior.estimates.holds)
    used = solution.ancestors(expanded, holds)
    parts = [part for part in solution.parts if not used.isdisjoint(part.variables)]
    laws = {x: law for x, law in solution.conditionals.items() if x in used}
    unknowns = [u for part in parts for u in part.unknowns] + [Unknown(x, law.support) for x, law in laws.items()]
    factors = [f for part in parts for f in part.factors] + [Factor(x.name, "prior", x, law) for x, law in laws.items()]
    if sum(factor.value.size for factor in factors) > most_terms or not all(part.factors for part in parts):
        return None
    return _carried(posterior, Problem(unknowns, [*factors, Factor("event", "term", g.log(holds))]), expanded)


def exact_prior(posterior: Fit, pair: Expr) -> LogDensity | None:
    statements = prior_statements(posterior, pair)
    unknowns = [unknown for s in statements for unknown in s.unknowns]
    problem = Problem(unknowns, [factor for s in statements for factor in s.factors])
    return None if any(unknown.is_latent for unknown in unknowns) else _carried(posterior, problem, pair)


def _carried(posterior: Fit, problem: Problem, pair: Expr) -> LogDensity | None:
    """p(pair) = p(z) / |det d pair / d z|, where z is the problem's unconstrained point."""
    is_countable = any(
        type(unknown.support) in (d.Integers, d.Range, d.Counts) for unknown in problem.unknowns.values()
    )
    if is_countable or problem.dimension != 2 or not set(g.variables(pair)) <= set(problem.unknowns):
        return None
    target = build_target(problem)
    (image,) = g.substitute([pair], {x: block.value for x, block in zip(problem.unknowns, target.blocks, strict=True)})
    slopes = g.stack([g.gradient(image[i], [target.point])[0] for i in range(2)])
    draws = posterior.source.draws.evaluate(*problem.unknowns)
    known = to_point(problem, dict(zip(problem.unknowns, draws, strict=True)))[posterior.kept]
    mapping = _Mapping(g.Evaluator([image, slopes], [target.point]), known[np.isfinite(known).all(1)])
    if not mapping.is_one_to_one():
        return None

    def log_density(points: Array) -> Array:
        z = mapping.invert(points)
        log_densities, slope = g.evaluate([target.log_density, slopes], {target.point: z})
        return np.where(np.isnan(z).any(1), -np.inf, log_densities - np.log(np.abs(_determinant(slope))))

    return log_density


def _determinant(m: Array) -> Array:
    return m[:, 0, 0] * m[:, 1, 1] - m[:, 0, 1] * m[:, 1, 0]


@frozen
class _Mapping:
    """A smooth map of the plane."""

    evaluate: g.Evaluator  # gives the image and its Jacobian
    known: Array  # typical points

    def is_one_to_one(self) -> bool:
        """Judged on the typical points: a fold shows as a change of orientation."""
        with np.errstate(all="ignore"):
            slopes = self.evaluate(self.known)[1]
            turn = _determinant(slopes) / np.abs(slopes[:, 0] * slopes[:, 1, ::-1]).sum(1)
        return len(turn) > 1 and bool(np.all(turn > SOLVED) or np.all(turn < -SOLVED))

    def invert(self, wanted: Array) -> Array:
        """The points that map to these, by damped Newton steps from the nearest typical point; NaN if unreached."""
        from scipy.spatial import KDTree

        images = self.evaluate(self.known)[0]
        units, spread = (np.subtract(*np.quantile(x, [0.75, 0.25], axis=0)) for x in (images, self.known))
        z = self.known[KDTree(images / units).query(wanted / units)[1]]
        unsolved = np.arange(len(z))
        for count in range(NEWTON_STEPS):
            image, slope = self.evaluate(z[unsolved])
            gap = wanted[unsolved] - image
            (a, b), (c, e) = slope.transpose(1, 2, 0)
            step = np.stack([e * gap[:, 0] - b * gap[:, 1], a * gap[:, 1] - c * gap[:, 0]], 1)
            step /= _determinant(slope)[:, None]
            z[unsolved] += step / np.maximum(np.abs(step / spread).max(1, keepdims=True) / LONGEST_STEP / 1.5**count, 1)
            unsolved = unsolved[~(np.abs(gap / units).max(1) < SOLVED) & np.isfinite(z[unsolved]).all(1)]
            if not len(unsolved):
                break
        z[unsolved] = np.nan
        return z
