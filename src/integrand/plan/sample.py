"""Draws of any expression, made only when asked for.

Each basic variable has its own random streams, keyed by the seed, the variable's place and a fixed chunk of draws. So
neither the order of queries nor the number of threads changes a draw.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

import numpy as np

from .. import distributions as d
from .. import graph as g
from ..distributions.variates import SAFE_SHAPE, log_gamma_draws
from ..engines.protocol import UNCONSTRAINED
from ..graph import Array, Expr
from ..ir.forward import draw
from ..ir.problem import Unknown
from ..numerics import batches
from ..runtime.blas import in_parallel
from ..runtime.random import stream
from .solution import OWN_NOISE, Quadrature, Solution

CHUNK_ELEMENTS = 2**18  # threads that make short calls spend their time handing over the interpreter
KEPT_ELEMENTS = 2**22
SHARED_ELEMENTS = 2**17  # from here on, draws repay a second thread
# Floats are far sparser near 1 than near 0, so a beta's second shape must be larger than its first.
SAFE_SHAPES: dict[type, dict[str, float]] = {
    d.Gamma: {"shape": SAFE_SHAPE},
    d.Dirichlet: {"alpha": SAFE_SHAPE},
    d.Beta: {"a": SAFE_SHAPE, "b": 0.4},
}
DRAWS, LARGE = "draws", "estimates"  # the purposes of the streams: what users see, and a larger sample for summaries

StreamKey = tuple[str, *tuple[int, ...]]  # a purpose, and numbers within it


def in_chunks(
    make: Callable[[int, slice], Array], count: int, shape: g.Shape, threads: int | None, width: int
) -> Array:
    """Rows made by `make(chunk number, rows)`, which needs `width` numbers for each."""
    g.check_batch(count, shape)
    total = count * math.prod(shape)
    pieces = 1 if total < SHARED_ELEMENTS else 2 * math.ceil(total / CHUNK_ELEMENTS / 2)  # even, to share out evenly
    step = max(min(math.ceil(count / pieces), KEPT_ELEMENTS // 4 // width), 1)
    result = np.empty((count, *shape))

    def fill(chunk: int) -> None:
        rows = slice(chunk * step, min((chunk + 1) * step, count))
        result[rows] = make(chunk, rows)

    in_parallel(fill, math.ceil(count / step), threads)
    return result


def _factorisation(*expressions: Expr) -> Expr | None:
    """The last one that the expressions need."""
    return next(reversed([node for node in g.walk(expressions) if node.applies(g.cholesky)]), None)


class Sample:
    """`count` draws from a solution. With `refined`, that quadrature gives weighted points in place of draws."""

    def __init__(
        self,
        solution: Solution,
        seed: int,
        count: int,
        threads: int | None,
        purpose: str = DRAWS,
        refined: Quadrature | None = None,
    ) -> None:
        self.solution, self.seed, self.count, self.threads, self.purpose = solution, seed, count, threads, purpose
        self.weights: Array | None = None
        self._values: dict[Expr, Array] = {}
        self._encodings = {x: value for part in solution.quadratures for x, value in part.values.items()}
        if refined is not None:
            self._values[refined.target.point], self.weights = refined.refined(count)
            self.count = len(self.weights)
        if solution.sampled:
            for unknown in solution.sampled.unknowns:
                self._keep(unknown, solution.sampled.values)

    def _keep(self, unknown: Unknown, values: Mapping[str, Array]) -> None:
        """Draws that round to a bound are held by their coordinates, so that their logs stay right."""
        x, free = unknown.variable, values.get(UNCONSTRAINED + unknown.name)
        if free is None:
            self._values[x] = values[x.name]
        else:
            self._values[held := g.variable(x.name, x.shape)] = free
            self._encodings[x] = unknown.support.constrain(held, x.shape)[0]

    def evaluate(self, *expressions: Expr, rows: int | None = None) -> list[Array]:
        """Each with a row for every draw, or for the first `rows` of them."""
        encoded, values = self.prepare(expressions)
        count = min(rows or self.count, self.count)
        results = batches.evaluate(encoded, {x: value[:count] for x, value in values.items()}, self.threads)
        return [x if len(x) == count else np.repeat(x, count, axis=0) for x in results]

    def prepare(self, expressions: Sequence[Expr]) -> tuple[list[Expr], dict[Expr, Array]]:
        """The expressions in terms of variables that have been drawn, and those draws."""
        return self._prepare_expanded(self._with_blocks_drawn(self.solution.expand(*expressions)))

    def _with_blocks_drawn(self, expanded: list[Expr]) -> list[Expr]:
        """Unknowns that share a factorisation for each draw are drawn together, once, and then stand for themselves."""
        if _factorisation(*expanded) is None:
            return expanded
        reached = {*expanded, *(arg for node in g.walk(expanded, known=self._blocks) for arg in node.args)}
        for block in {id(block): block for x, block in self._blocks.items() if x in reached}.values():
            if next(iter(block.values())) not in self._values:
                drawn = batches.evaluate(*self._prepare_expanded(list(block)), self.threads)
                self._values |= zip(block.values(), drawn, strict=True)
        return g.substitute(expanded, {x: block[x] for x, block in self._blocks.items() if x in reached})

    @cached_property
    def _blocks(self) -> dict[Expr, dict[Expr, Expr]]:
        """For each definition that is small enough to keep, those of its block, with a variable to hold each."""
        blocks: dict[Expr, dict[Expr, Expr]] = {}
        room: dict[Expr, int] = {}
        for x in sorted(dict.fromkeys(self.solution.definitions.values()), key=lambda x: x.size):
            if (shared := _factorisation(x)) is not None and all(y.name != OWN_NOISE for y in g.variables(x)):
                room[shared] = room.get(shared, KEPT_ELEMENTS) - x.size * self.count
                if room[shared] >= 0:
                    blocks.setdefault(shared, {})[x] = g.variable("drawn", x.shape)
        return {x: block for block in blocks.values() for x in block}

    def _prepare_expanded(self, expanded: list[Expr]) -> tuple[list[Expr], dict[Expr, Array]]:
        needed = self.solution.ancestors(*expanded)
        for place, x in enumerate(self.solution.conditionals):
            if x in needed and x not in self._values and x not in self._encodings:
                self._draw_conditional(x, place)
        return self._encode(expanded)

    def draw_from(self, family: d.Distribution, shape: g.Shape, seed: int, key: StreamKey) -> Array:
        """An array of `shape` copies for each draw of the unknowns in the parameters."""
        encoded, values = self.prepare(family.expressions())
        return self._draw(family, encoded, values, shape, seed, key)

    def _draw(
        self,
        family: d.Distribution,
        encoded: list[Expr],
        values: dict[Expr, Array],
        shape: g.Shape,
        seed: int,
        key: StreamKey,
    ) -> Array:
        family = family.map(dict(zip(family.expressions(), encoded, strict=True)).__getitem__)

        def make(chunk: int, rows: slice) -> Array:
            given = {x: value[rows] for x, value in values.items()}
            return draw(family, given, shape, rows.stop - rows.start, stream(seed, *key, chunk))

        if not family.has_closed_forms:  # a program's statement is dear to start, and parts the draws itself
            return make(0, slice(0, self.count))
        width = max([1, *(x.size for x in encoded if not x.is_constant)])
        return in_chunks(make, self.count, shape + family.event_shape, self.threads, width)

    def _noise(self, shape: g.Shape, key: StreamKey) -> Array:
        def make(chunk: int, rows: slice) -> Array:
            return stream(self.seed, *key, chunk).standard_normal((rows.stop - rows.start, *shape))

        return in_chunks(make, self.count, shape, self.threads, 1)

    def _encode(self, expanded: Sequence[Expr]) -> tuple[list[Expr], dict[Expr, Array]]:
        encoded = g.substitute(
            expanded, {x: self._encodings[x] for x in g.variables(*expanded) if x in self._encodings}
        )
        used = g.variables(*encoded)
        for place, part in enumerate(self.solution.quadratures):
            if part.target.point not in self._values and part.target.point in set(used):
                self._values[part.target.point] = part.draw(stream(self.seed, self.purpose, 0, place), self.count)
        return encoded, {x: self._values[x] for x in used if x in self._values}

    def _shapes_that_round(self, x: Expr, family: d.Distribution) -> list[Array]:
        """The shapes of the gammas behind x, if so small that x would round to 0 or 1 unless in logs."""
        safe = SAFE_SHAPES.get(type(family), {})
        parameters = [family.params[name] for name in safe]
        if all(g.bounds(p)[0] >= least for p, least in zip(parameters, safe.values(), strict=True)):
            return []
        drawn = batches.evaluate(*self._encode(parameters), self.threads)
        shapes = [a.reshape(len(a), *[1] * (x.ndim + 1 - a.ndim), *a.shape[1:]) for a in drawn]
        is_small = any(np.any(a < least) for a, least in zip(shapes, safe.values(), strict=True))
        return [np.where(a > 0, a, np.nan) for a in shapes] if is_small else []

    def _draw_conditional(self, x: Expr, place: int) -> None:
        family, key = self.solution.conditionals[x], (self.purpose, 1, place)
        if type(family) is d.Normal and [*map(g.bounds, family.expressions())] == [(0, 0), (1, 1)]:
            self._values[x] = self._noise(x.shape, key)
        elif shapes := self._shapes_that_round(x, family):
            rng, logs = stream(self.seed, *key), g.variable(x.name, x.shape)
            first, *second = (log_gamma_draws(rng, shape, (self.count, *x.shape)) for shape in shapes)
            self._values[logs] = first - second[0] if second else first
            if isinstance(family, d.Gamma):
                self._encodings[x] = self._encode([g.exp(logs) / family.params["rate"]])[0][0]
            else:
                self._encodings[x] = g.expit(logs) if second else g.softmax(logs)
        elif type(family) is d.MvNormal:  # centred noise, whose drawn covariance needs no check
            standard = g.variable(x.name, x.shape)
            self._values[standard] = self._noise(x.shape, key)
            self._values[x] = g.evaluate(*self._encode([standard @ g.cholesky(family.params["cov"]).T]))[0]
        else:
            shape = x.shape[: x.ndim - len(family.event_shape)]
            self._values[x] = self._draw(family, *self._encode(family.expressions()), shape, self.seed, key)
