"""The coordinates that NUTS moves within a sweep, with the others held as settings of its density."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from .... import graph as g
from ....graph import Array, Expr
from ....numerics.target import Effect, Target
from ....runtime.frozen import frozen
from ..adaptation.centring import Centring
from ..adaptation.metric import Metric
from ..adaptation.warmup import Effort, adapt
from ..hamiltonian import trajectory
from ..hamiltonian.chain import Schedule, Trace
from ..hamiltonian.running import Region, mode_table
from ..pool import Pool
from ..search.surface import survey
from ..settings import Warmup
from .loop import Hamiltonian
from .program import hoisted
from .steps import Sweep


@frozen(eq=False, kw_only=True)
class Conditional(Target):
    held: Expr  # the other coordinates, and then `shared`
    shared: list[Expr]  # what a whole trajectory needs only once, in terms of the whole target's point
    order: Array  # the place of each input among the whole target's point, its settings and `shared`

    @property
    def settings(self) -> list[Expr]:
        return [*super().settings, self.held]


def conditional(sweep: Sweep) -> Conditional:
    """With no smooth coordinates nothing will evaluate it, so its density is left out."""
    whole, smooth = sweep.target, sweep.smooth
    rest = np.setdiff1d(np.arange(whole.dimension), smooth)
    point, held = g.variable("smooth", smooth.shape), g.variable("others", rest.shape)
    roots = [whole.log_density, *(x for effect in whole.effects for x in (effect.value, effect.location, effect.scale))]
    readers = {}
    for node in g.walk(roots):
        if node.applies(g.take) and node.args[0] is whole.point and node.args[1].is_constant:
            for part, places in ((point, smooth), (held, rest)):
                if np.isin(node.args[1].value, places).all():
                    readers[node] = g.take(part, g.wrap(np.searchsorted(places, node.args[1].value)))
    joined = g.scatter(whole.point.shape, [(point, smooth), (held, rest)])
    density, *parts = g.substitute(roots, readers | {whole.point: joined})
    moving = [point, *whole.settings]
    still = [x for x in hoisted([density], moving) if g.under_views(x) is not held] if len(smooth) else []
    shared = g.substitute(still, {held: g.take(whole.point, rest)})
    ends = np.cumsum([0, *(x.size for x in [held, *still])])
    inputs = g.variable("held", (int(ends[-1]),))
    pieces = {x: g.take(inputs, start + g.positions(x.shape)) for x, start in zip([held, *still], ends, strict=False)}
    density, *parts = g.substitute([density, *parts], pieces)
    effects = []
    for effect, value, location, scale in zip(whole.effects, parts[::3], parts[1::3], parts[2::3], strict=True):
        span = slice(*np.searchsorted(smooth, [effect.coordinates.start, effect.coordinates.stop]))
        effects.append(Effect(span, value, location, scale, effect.information, effect.pull))
    state = whole.dimension + sum(x.size for x in whole.settings)
    order = np.concatenate([smooth, np.arange(whole.dimension, state), rest, state + np.arange(ends[-1] - held.size)])
    density = density if len(smooth) else g.wrap(0)
    return Conditional(point, density, (), whole.start[smooth], tuple(effects), held=inputs, shared=shared, order=order)


class SmoothBlock:
    """The metric, the step size and the centring of effects, which the chains share."""

    def __init__(self, target: Conditional, pool: Pool) -> None:
        self.target, self.pool, self.centring = target, pool, Centring(target, pool)
        self.region = Region(Metric.diagonal(target.start), 0, np.empty(0), target.dimension <= Warmup.always_dense)

    def for_chain(self, trace: Trace, rejection: float) -> Hamiltonian:
        states, steps = np.zeros((trajectory.SLOTS, 3, self.target.dimension)), np.array([self.region.step])
        table = mode_table([self.region], True)
        return Hamiltonian(table, Schedule(float(rejection)), steps, states, np.ones(1), trace, self.target.order)

    def spread_over_modes(self, memories: list[Array], rng: np.random.Generator) -> int:
        """Search with the rest held as in the first chain, and start chains in different modes. Returns their number.

        Sweeps do not jump between modes, so any that hold mass then show as chains that disagree.
        """
        size, order = self.target.dimension, self.target.order
        self.pool.settings[:] = memories[0][order[size:]]
        plain = replace(self.target, effects=(), given=memories[0][order[:size]])
        modes = survey(plain, self.pool, Centring(plain, self.pool), rng).modes
        modes = [mode for mode in modes if mode.is_regular]
        for chain, memory in enumerate(memories if len(modes) > 1 else ()):
            memory[order[:size]] = modes[chain % len(modes)].point
        return len(modes)

    def adapt(self, trace: Trace, memories: list[Array], effort: Effort) -> bool:
        """Tune to a window of draws, and hand the chains any new centring. Returns whether the tuning has settled."""
        is_settled = adapt(self.pool, self.region, trace, effort, self.centring, False)
        settings = self.pool.settings[: len(self.pool.settings) - self.target.held.size]
        for memory, point in zip(memories, self.region.points, strict=True):
            memory[self.target.order[: len(point) + len(settings)]] = np.concatenate([point, settings])
        return is_settled
