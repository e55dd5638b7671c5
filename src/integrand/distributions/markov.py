"""Markov chains on finitely many states."""

from __future__ import annotations

import math
from dataclasses import replace
from itertools import accumulate

import numpy as np
from numpy.random import Generator

from .. import graph as g
from ..graph import Array, Expr, Shape
from ..runtime.errors import ModelError, require
from .base import Distribution
from .categories import Categorical
from .domains import NONNEGATIVE, SIMPLEX, VECTOR, Domain
from .fields import LENGTH, OfLength
from .formulas import Moments, Value, guard, pick
from .supports import Integers, Simplex
from .tails import Tails
from .variates import category_draws

TRANSITIONS = replace(SIMPLEX, rank=3, whole=lambda x: Simplex().contains(x).all((-2, -1)))  # time, from, to


class MarkovChain(OfLength):
    """`n` states, counted from 0. The first is Categorical(initial), and the one after i is Categorical(transition[i]).

    `transition` may have a leading axis of length n - 1, whose entry t leads from step t to step t + 1. Any axes before
    that one, like `shape=` in `m.param`, give independent chains. The forward algorithm sums hidden states out.

    >>> ig.MarkovChain(3, [1, 0], [[0.5, 0.5], [0, 1]]).mean()
    array([0.  , 0.5 , 0.75])
    """

    domains = {"n": LENGTH, "initial": SIMPLEX, "transition": TRANSITIONS}

    def __init__(self, n: int, initial: Value, transition: Value) -> None:
        super().__init__(n, initial, transition)

    def _accept(self, name: str, domain: Domain, value: object) -> Expr:
        if domain is not TRANSITIONS:
            return super()._accept(name, domain, value)
        x = super()._accept(name, SIMPLEX, value)
        return x[None] if x.ndim == 2 else x

    def _check(self, n: Expr, initial: Expr, transition: Expr) -> None:
        states = initial.shape[-1]
        if transition.shape[-2:] != (states, states):
            raise ModelError(
                f"initial gives MarkovChain {states} states, so transition needs {states} rows of {states} "
                f"probabilities, but its last axes have shape {transition.shape[-2:]}."
            )
        if transition.shape[-3] not in (1, self.length - 1):
            raise ModelError(
                f"A MarkovChain of {self.length} steps makes {self.length - 1} moves, but transition has "
                f"{transition.shape[-3]} matrices. Give one for each move; for one for each chain, transition[:, None]."
            )

    @property
    def is_discrete(self) -> bool:
        return True

    @property
    def support(self) -> Integers:
        return Integers(0, self.params["initial"].shape[-1] - 1)

    def _tails(self, initial: Expr, **_: Expr) -> Tails:
        return Categorical.unchecked({"p": initial[..., None, :]}).tails

    def _contains(self, x: Expr) -> Expr:
        return g.wrap(1)  # the density tests each step, so that none of its terms reads the whole chain

    def _log_density(self, x: Expr, n: Expr, initial: Expr, transition: Expr) -> Expr:
        is_state, states = g.broadcast_to(self.support.contains(x), x.shape), initial.shape[-1]
        first = guard(is_state[..., 0], pick(g.log(initial), x[..., 0]))
        if self.length == 1:
            return first
        moves = g.log(transition).reshape(*transition.shape[:-2], states**2)
        return first + guard(is_state[..., 1:], pick(moves, states * x[..., :-1] + x[..., 1:])).sum(-1)

    def _moments(self, n: Expr, initial: Expr, transition: Expr) -> Moments:
        states = np.arange(initial.shape[-1])
        first = g.broadcast_to(initial, (*self.batch_shape, len(states)))
        moves = g.broadcast_to(transition, (*transition.shape[:-3], self.length - 1, len(states), len(states)))
        later = g.scan(lambda p, move: (p[..., None] * move).sum(-2), first, g.moveaxis(moves, -3, 0))
        return Categorical.unchecked({"p": g.moveaxis(g.concatenate([first[None], later]), 0, -2)}).moments()

    def _draw(self, rng: Generator, size: Shape, n: Array, initial: Array, transition: Array) -> Array:
        """Each step draws where every state would go. One loop then follows those moves through all the chains."""
        states = initial.shape[-1]
        uniform, moves = rng.random((*size, self.length, 1)), np.zeros((*size, self.length, states))
        below_first, below_next = initial[..., None, None, :].cumsum(-1), transition.cumsum(-1)
        for k in range(states - 1):
            moves[..., :1, :] += uniform[..., :1, :] >= below_first[..., k] / below_first[..., -1]
            moves[..., 1:, :] += uniform[..., 1:, :] >= below_next[..., k] / below_next[..., -1]
        rows = g.variable("moves", (math.prod(size) * self.length, states), True, (0, states - 1))
        path = g.scan(lambda state, row: g.take(row, state), 0, rows)
        return g.evaluate([path], {rows: moves.reshape(1, *rows.shape)})[0].reshape(*size, self.length)

    def _check_data(self, name: str, values: Array) -> None:
        states = self.params["initial"].shape[-1]
        need = f"the states of this MarkovChain are the whole numbers from 0 to {states - 1}"
        require(np.isnan(values) | np.isin(values, np.arange(states)), name, values, need, Categorical.data_remedy)


class BackwardPaths(Distribution):
    """Hidden chains given their data, as backward sampling draws them: a row for each chain, from its last step back.

    A value is a *window* of consecutive states, as one number whose last digit is the latest. `last` has the chances of
    each window, as (kind, window), and `earlier` those of the state before it, as (kind, move, window, state). Chains
    of one of the `kinds` share these, so a draw costs far less than from the `MarkovChain` that this amounts to.
    """

    domains = {"last": replace(NONNEGATIVE, rank=2), "earlier": replace(NONNEGATIVE, rank=4), "kinds": VECTOR}

    @property
    def event_shape(self) -> Shape:
        return self.params["kinds"].size, self.params["earlier"].shape[-3] + 1

    @property
    def is_discrete(self) -> bool:
        return True

    @property
    def support(self) -> Integers:
        return Integers(0, self.params["last"].shape[-1] - 1)

    def _tails(self, last: Expr, **_: Expr) -> Tails:
        return Categorical.unchecked({"p": last[..., :1, None, :]}).tails

    def _contains(self, x: Expr) -> Expr:
        return self.support.contains(x).all((-2, -1))

    def _log_density(self, x: Expr, last: Expr, earlier: Expr, kinds: Expr) -> Expr:
        (windows, states), own = earlier.shape[-2:], kinds.value.astype(np.intp)
        state = g.floor(x[..., 1:] / (windows // states))
        chances = pick(earlier.reshape(*earlier.shape[:-2], -1)[..., own, :, :], states * x[..., :-1] + state)
        moves = guard(x[..., 1:] == _moved_back(x[..., :-1], state, windows, states), g.log(chances))
        return (g.log(pick(last[..., own, :], x[..., 0])) + moves.sum(-1)).sum(-1)

    def _moments(self, last: Expr, earlier: Expr, kinds: Expr) -> Moments:
        def advance(p: Expr, move: Expr) -> Expr:
            states = move.shape[-1]
            joint = (p[..., None] * move).reshape(*p.shape[:-1], -1, states, states).sum(-2)
            return g.moveaxis(joint, -1, -2).reshape(p.shape)

        chances = g.concatenate([last[None], g.scan(advance, last, g.moveaxis(earlier, -3, 0))])
        mean, variance = Categorical.unchecked({"p": g.moveaxis(chances, 0, -2)}).moments()
        return mean[..., (own := kinds.value.astype(np.intp)), :], variance[..., own, :]

    def _draw(self, rng: Generator, size: Shape, last: Array, earlier: Array, kinds: Array) -> Array:
        (chains, steps), (windows, states), own = self.event_shape, earlier.shape[-2:], kinds.astype(np.intp)
        count, rows = math.prod(size), windows * own
        first, moves = g.variable("first", (chains,), True, (0, windows - 1)), g.variable("moves", earlier.shape[-4:])
        uniforms = g.variable("uniforms", (steps - 1, chains))

        def advance(window: Expr, move: Expr, uniform: Expr) -> Expr:
            chances = [g.take(move, states * (rows + window) + k) for k in range(states - 1)]
            state = sum(below <= uniform for below in accumulate(chances))
            return _moved_back(window, g.wrap(0) + state, windows, states)

        path = g.concatenate([first[None], g.scan(advance, first, g.moveaxis(moves, 1, 0), uniforms)]).T
        values = {
            first: category_draws(rng, last[..., own, :], (*size, chains)).reshape(count, chains).astype(float),
            moves: np.broadcast_to(earlier, size + moves.shape).reshape(count, *moves.shape),
            uniforms: rng.random((count, *uniforms.shape)),
        }
        return g.evaluate([path], values)[0].reshape(*size, chains, steps)


def _moved_back(window: Expr, state: Expr, windows: int, states: int) -> Expr:
    """The window one step earlier, which starts with `state`."""
    return state if windows == states else windows // states * state + g.floor(window / states)
