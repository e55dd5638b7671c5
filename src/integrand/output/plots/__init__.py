"""Pictures of a posterior, with Matplotlib. docs/plots.md shows each."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar

from ...queries.fit import Fit
from ...runtime.frozen import frozen
from . import chains, effects, fitted, joint, marginal, replicated
from .distribution import plot

__all__ = ["Plots", "plot"]

P = ParamSpec("P")
R = TypeVar("R")


def _method(draw: Callable[Concatenate[Fit, P], R]) -> Callable[Concatenate[Plots, P], R]:
    @functools.wraps(draw)
    def method(self: Plots, /, *args: P.args, **options: P.kwargs) -> R:
        return draw(self.posterior, *args, **options)

    return method


@frozen(repr=False)
class Plots:
    """`post.plot`. A picture of one panel returns its Axes, and one of several its Figure; all accept `ax=`.

    A quantity is a name, an element as the summary prints it ("theta[2]"), an expression, or `{label: expression}`.
    """

    posterior: Fit

    density = _method(marginal.density)
    histogram = _method(marginal.histogram)
    prior_posterior = _method(marginal.prior_posterior)
    forest = _method(marginal.forest)
    contour = _method(joint.contour)
    scatter = _method(joint.scatter)
    pair = _method(joint.pair)
    grid = _method(joint.grid)
    trace = _method(chains.trace)
    rank = _method(chains.rank)
    predictive = _method(replicated.predictive)
    curve = _method(fitted.curve)
    effect = _method(effects.effect)

    def __repr__(self) -> str:
        return f"Pictures: {', '.join(f'post.plot.{name}' for name in vars(Plots) if not name.startswith('_'))}."
