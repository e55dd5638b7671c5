"""The updates that make up a sweep, as expressions in a target's point."""

from __future__ import annotations

from collections.abc import Callable

from ....graph import Array, Expr
from ....numerics.target import Block, Target
from ....runtime.frozen import frozen

NORMAL, LOG_GAMMA, CATEGORY, NORMAL_ABOVE = range(4)


@frozen(eq=False)
class Variate:
    """Standard random numbers. The parameter is a gamma's shape, probabilities on a last axis, or a lower bound."""

    kind: int
    variable: Expr
    parameter: Expr | None = None


@frozen(eq=False)
class Draw:
    """An exact draw from a full conditional: new coordinates in terms of the point and some variates."""

    variates: tuple[Variate, ...]
    values: tuple[tuple[slice, Expr], ...]
    is_discrete: bool = False


@frozen(eq=False)
class Walk:
    """Metropolis steps for each element of `own`, which stands for some coordinates. A colour's elements move together.

    `density` is the log density as a function of `own`: one number, or for each element the terms that can read it.
    """

    coordinates: slice
    own: Expr
    density: Expr
    colours: Array
    ends: tuple[Array, Array] | None = None  # of whole numbers
    jump_share: float = 0.0  # of proposals that are uniform between the ends

    @property
    def is_discrete(self) -> bool:
        return self.ends is not None

    @property
    def is_count(self) -> bool:
        return self.ends is not None and self.jump_share < 1 and self.ends[0].min() >= 0


@frozen(eq=False)
class Sweep:
    """The steps in turn, and then NUTS on the `smooth` coordinates, which hold all the target's effects."""

    target: Target
    steps: tuple[Draw | Walk, ...]
    smooth: Array
    hidden: int = 0  # the last blocks only serve the steps, and their draws are not kept
    modes: tuple[Array, ...] = ()  # points to start from, of which only the continuous coordinates count
    relabel: Callable[[dict[str, Array]], dict[str, Array]] | None = None  # of draws, where labels can switch

    @property
    def kept(self) -> tuple[Block, ...]:
        return self.target.blocks[: len(self.target.blocks) - self.hidden]
