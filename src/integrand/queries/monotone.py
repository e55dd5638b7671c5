"""Monotone functions peeled off an expression: quantiles pass straight through them."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from .. import graph as g
from ..graph import Array, Expr
from ..runtime.frozen import frozen


@frozen
class Layer:
    """`outer` is a monotone function of each element of `inner`."""

    outer: Expr
    inner: Expr
    is_rising: Array
    inverse: Callable[[Array], Array]  # past the function's range, it gives the infinity on that side

    def forward(self, values: Array) -> Array:
        """For a batch of values."""
        return g.evaluate([self.outer], {self.inner: values})[0]


def select_first(x: Expr) -> Expr:
    """f(a)[index] as f(a[index]), so that f can be peeled off."""
    if not g.is_fixed_view(x) or not x.args[0].operation.is_elementwise:
        return x
    whole = x.args[0]
    args = [
        g.apply(x.op, g.broadcast_to(a, whole.shape), *x.args[1:], attrs=x.attrs) if a.shape else a for a in whole.args
    ]
    return g.broadcast_to(g.apply(whole.op, *args, attrs=whole.attrs), x.shape)


def peel(x: Expr) -> Layer | None:
    moving = [arg for arg in x.args if not arg.is_constant]
    if len(moving) != 1 or moving[0].shape != x.shape:
        return None
    inner, is_first = moving[0], x.args[0] is moving[0]
    number = x.args[is_first and len(x.args) > 1].value

    def layer(is_rising: Array | bool, inverse: Callable[[Array], Array]) -> Layer:
        return Layer(x, inner, np.broadcast_to(is_rising, x.shape), inverse)

    if x.operation.inverse is not None:
        return layer(True, x.operation.inverse)
    if x.applies(g.negative):
        return layer(False, np.negative)
    if x.applies(g.add):
        return layer(True, lambda t: t - number)
    if x.applies(g.subtract):
        return layer(is_first, lambda t: t + number if is_first else number - t)
    if x.applies(g.multiply) and number.all():
        return layer(number > 0, lambda t: t / number)
    if x.applies(g.divide) and is_first and number.all():
        return layer(number > 0, lambda t: t * number)
    if g.bounds(inner)[0] < 0:
        return None
    if x.applies(g.divide) and number.all():
        return layer(number < 0, lambda t: 1 / np.maximum(t / number, 0))
    if exponent := g.constant_exponent(x):
        return layer(exponent > 0, lambda t: np.maximum(t, 0) ** (1 / exponent))
    return None
