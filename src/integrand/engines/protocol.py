"""What every engine is given, and what it gives back."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import field
from enum import Enum, auto
from typing import TYPE_CHECKING, Protocol

from .. import graph as g
from ..graph import Array, Expr
from ..ir.problem import Factor, Problem, Unknown
from ..runtime.frozen import frozen

if TYPE_CHECKING:
    from .mcmc.driver import Geometry

MAX_GRID_DIMENSION = 3
UNCONSTRAINED = "unconstrained "  # before a name, among draws: the coordinates of values that have rounded to a bound


@frozen
class Options:
    """The arguments of a fit."""

    draws: int
    seed: int
    method: str = "auto"
    threads: int | None = None
    init: Mapping[str, Array] = field(default_factory=dict)
    may_ask_for_labels: bool = False  # whether an engine may raise `NeedsLabels`
    modes: Sequence[Mapping[str, Array]] = ()  # from which sweeps start
    share: float = 1.0  # of a sampler's usual budget


class Collapse(Enum):
    """How much the planner integrates out before an engine starts."""

    EVERYTHING = auto()
    WHAT_HELPS = auto()  # a discrete unknown is left where a grid sums it more cheaply
    WHAT_PAYS = auto()  # and so is a field that a sampler should get through sooner
    ALL_BUT_A_GRID = auto()
    FINITE_SUMS = auto()
    DECLARED_SUMS = auto()  # only of discrete unknowns as declared: thresholds are not split into intervals
    LEAVES = auto()  # unknowns that nothing else depends on

    @property
    def is_thorough(self) -> bool:
        """Whether continuous unknowns are integrated out."""
        return self in (Collapse.EVERYTHING, Collapse.WHAT_HELPS, Collapse.WHAT_PAYS, Collapse.ALL_BUT_A_GRID)


@frozen(eq=False)
class Part:
    """Unknowns that no rule could integrate out, with their marginal density."""

    unknowns: tuple[Unknown, ...]
    factors: tuple[Factor, ...]

    @property
    def problem(self) -> Problem:
        return Problem(self.unknowns, self.factors)

    @property
    def variables(self) -> list[Expr]:
        return [unknown.variable for unknown in self.unknowns]

    def at_draws(self, expressions: Sequence[Expr], count: int) -> list[Array]:
        """Expressions of the unknowns at about `count` posterior draws."""
        raise NotImplementedError


@frozen(eq=False)
class Sampled(Part):
    """Draws from any sampler, four chains one after another."""

    method: str
    values: dict[str, Array]  # by the name of the unknown
    statistics: dict[str, Array]  # of each draw, under ArviZ's names
    figures: dict[str, float]  # the worst rhat, ess_bulk and ess_tail, and the divergences
    problems: tuple[str, ...]  # the checks that failed, as sentences for the user
    geometry: Geometry | None = None  # not kept in a saved fit
    labelling: str = ""  # how components that can trade places, or change sign, are reported

    def at_draws(self, expressions: Sequence[Expr], count: int) -> list[Array]:
        draws = {x: self.values[x.name] for x in self.variables}
        return g.evaluate(expressions, {x: each[:: max(len(each) // count, 1)] for x, each in draws.items()})


@frozen
class Outcome:
    """An engine's answer for one part."""

    part: Part
    story: list[str]  # for `explain`
    evaluations: int  # of the log density, with or without its gradient


class GaveUp(Exception):
    """The engine has no answer, but another may. The message is a sentence for users."""

    missed: Mapping[str, Array] = {}  # a point above every mode that its search found, for the next engine to start at


class NeedsLabels(Exception):
    """A mixture has several modes in each labelling. Sweeps that draw its labels pass between those more readily."""

    def __init__(self, modes: Sequence[Mapping[str, Array]], is_last_resort: bool) -> None:
        self.modes, self.is_last_resort = modes, is_last_resort


@frozen
class Job:
    """An engine's offer to solve one problem."""

    cost: float  # of an effective draw, in evaluations of the gradient
    run: Callable[[], Outcome]  # may raise `GaveUp`


class Engine(Protocol):
    """A numerical method for the unknowns that the planner leaves."""

    name: str  # as in `fit(method=...)`
    collapse: Collapse  # when the user asks for this engine
    takes_parts_apart: bool  # otherwise it gets all that is left at once, so that its draws line up

    def objection(self, problem: Problem) -> str | None:
        """Why the engine cannot take the problem, to follow its name in a sentence."""

    def prepare(self, problem: Problem, options: Options) -> Job | None:
        """Do no more than it takes to estimate the cost. None says that the engine should not be tried unasked."""
