"""The diffusion model of a choice between two responses, and of the time that it takes."""

from __future__ import annotations

import math

import numpy as np

from .. import graph as g
from ..graph import Expr
from .domains import NONNEGATIVE, POSITIVE, REAL, Domain
from .formulas import LOG_2PI, Moments, Value, guard
from .skewed import LOG_STEPS
from .supports import LINE
from .tails import Tails, exponential_tail
from .univariate import Univariate

SHARE = Domain("a number strictly between 0 and 1", lambda x: (x > 0) & (x < 1), "For no bias, give 0.5.")
# Before this time the series of images is used, and after it that of modes. With these terms both are good to 1e-14.
SWITCH, IMAGES, MODES = 0.35, np.arange(-2.0, 3), np.arange(1.0, 5)


class Wiener(Univariate):
    """A response time, positive if the upper boundary was reached and negative if the lower one was.

    It is `delay` plus the time that a Brownian motion of unit variance and this `drift` takes to reach 0 or
    `boundary`, from `bias * boundary`. See Navarro and Fuss (2009).

    >>> ig.Wiener(2, 0.3, 0.5, 1).sf(0)
    0.880...
    """

    domains = {"boundary": POSITIVE, "delay": NONNEGATIVE, "bias": SHARE, "drift": REAL}
    support = LINE

    def __init__(self, boundary: Value, delay: Value, bias: Value, drift: Value) -> None:
        super().__init__(boundary, delay, bias, drift)

    def _log_density(self, x: Expr, boundary: Expr, delay: Expr, bias: Expr, drift: Expr) -> Expr:
        time, start, away = _standard(x, boundary, delay, bias, drift)
        return guard(time > 0, _log_passage(time, start, away) - 2 * g.log(boundary))

    def _log_tail(self, upper: bool, x: Expr, boundary: Expr, delay: Expr, bias: Expr, drift: Expr) -> Expr:
        time, start, away = _standard(x, boundary, delay, bias, drift)
        early, late = g.clip(time, np.finfo(float).eps ** 2, SWITCH), g.maximum(time, SWITCH)
        between = _by(g.wrap(SWITCH), start, away) - _by(early, start, away)
        beyond = _log_after(late, start, away)
        beyond = g.where(time < SWITCH, g.log(g.exp(beyond) + g.maximum(between, 0)), beyond)
        return g.where((x > 0) == upper, beyond, g.log1mexp(g.minimum(beyond, 0)))

    def _tails(self, boundary: Expr, drift: Expr, **_: Expr) -> Tails:
        tail = exponential_tail(0.5 * (g.square(drift) + g.square(math.pi / boundary)))
        return tail, tail

    def _moments(self, **params: Expr) -> Moments:
        """By the trapezoidal rule in the log of the time, at each boundary."""
        boundary, delay, bias, drift = (x[..., None] for x in params.values())
        sign, time = np.repeat([-1, 1], len(LOG_STEPS)), g.wrap(np.tile(np.exp(LOG_STEPS / 2 - 10), 2))
        _, start, away = _standard(g.wrap(sign), boundary, delay, bias, drift)
        weights = g.softmax(_log_passage(time, start, away) + g.log(time))
        x = sign * (delay + time * g.square(boundary))
        mean = (weights * x).sum(-1)
        return mean, (weights * g.square(x - mean[..., None])).sum(-1)


def _standard(x: Expr, boundary: Expr, delay: Expr, bias: Expr, drift: Expr) -> tuple[Expr, Expr, Expr]:
    """With the boundaries 1 apart: the time, the start's distance from the one reached, and the drift away from it."""
    away = g.where(x > 0, -1, 1) * drift * boundary
    return (g.abs(x) - delay) / g.square(boundary), g.where(x > 0, 1 - bias, bias), away


def _log_passage(time: Expr, start: Expr, away: Expr) -> Expr:
    early, late, w = g.minimum(time, SWITCH), g.maximum(time, SWITCH), start[..., None]
    images = ((w + 2 * IMAGES) * g.exp(-2 * IMAGES * (w + IMAGES) / early[..., None])).sum(-1)
    by_images = g.log(images) - 0.5 * (g.square(start) / early + 3 * g.log(early) + LOG_2PI)
    by_modes = g.log(_modes(late, start).sum(-1)) - 0.5 * math.pi**2 * late
    return g.where(time < SWITCH, by_images, by_modes) - away * (start + 0.5 * away * time)


def _modes(time: Expr, start: Expr) -> Expr:
    """Each relative to the decay of the first."""
    decay = g.exp(-0.5 * math.pi**2 * (MODES**2 - 1) * time[..., None])
    return math.pi * MODES * g.sin(math.pi * MODES * start[..., None]) * decay


def _log_after(time: Expr, start: Expr, away: Expr) -> Expr:
    """Of the chance of reaching the boundary after a late time."""
    rates = 0.5 * (g.square(away)[..., None] + (math.pi * MODES) ** 2)
    return g.log((_modes(time, start) / rates).sum(-1)) - away * start - rates[..., 0] * time


def _by(time: Expr, start: Expr, away: Expr) -> Expr:
    """The chance of reaching it by an early time: each image adds or takes away an inverse Gaussian CDF."""
    t, w, v = (x[..., None] for x in (time, start, away))
    distance = g.abs(w + 2 * IMAGES)
    parts = [g.exp(g.log_normal_cdf((s * t - distance) / g.sqrt(t)) - s * distance - v * w) for s in (v, -v)]
    return (np.where(IMAGES < 0, -1, 1) * (parts[0] + parts[1])).sum(-1)
