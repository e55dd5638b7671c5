"""A whole fit: integrate over the hyperparameters, draw the latent field given them, and measure the error."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from ... import graph as g
from ...graph import Array, Expr
from ...graph.affine import TooLarge
from ...ir.problem import Problem
from ...numerics.batches import CHUNK_WORK
from ...numerics.target import Target
from ...runtime.blas import one_blas_thread
from ...runtime.errors import ModelError, element_name, listed
from ...runtime.frozen import frozen
from ...runtime.random import stream
from ..mcmc import settings as sampling
from ..protocol import Options, Outcome, Sampled
from .field import LatentField, split
from .hyperparameters import Hyperparameters, draw_hyperparameters
from .rivals import has_rival
from .settings import Gates
from .skewed import Conditional, Draws, Tally
from .structure import Structure

PROBED_NUMBERS = 10_000  # in the noise that estimates the next term


@frozen
class _Error:
    size: float
    element: str


def fit(problem: Problem, flows: Mapping[Expr, Expr], structure: Structure, outer: Target, options: Options) -> Outcome:
    """`outer` holds the hyperparameters, and `flows` gives any constrained field in terms of free unknowns."""
    with np.errstate(all="ignore"), one_blas_thread():
        return _Fit(problem, flows, structure, outer, options).finish()


class _Fit:
    def __init__(
        self, problem: Problem, flows: Mapping[Expr, Expr], structure: Structure, outer: Target, options: Options
    ) -> None:
        self.problem, self.outer, self.wanted, self.rng = problem, outer, options.draws, stream(options.seed, "laplace")
        settings = {x: block.value for x, block in zip(structure.outer.unknowns, self.outer.blocks, strict=True)}
        self.latent_names = listed(x.name for x in structure.latent)
        try:
            self.field = LatentField(structure, self.outer, settings)
        except TooLarge:
            raise ModelError(
                f'method="laplace" cannot apply, as the Cholesky factor of {self.latent_names} would be too large. '
                'Use method="auto".'
            ) from None
        if all(self.field.mode(start)[1] == -np.inf for start in self.outer.starts):
            raise ModelError(
                f'method="laplace" found no smooth peak in {self.latent_names}, climbing from zero. It needs a '
                "likelihood that is above zero and smooth for any value of the predictor, as with a log link. "
                'Use method="auto".'
            )
        given = [(x, options.init.get(x.name) if x in problem.unknowns else None) for x in structure.latent]
        self.given = np.concatenate([np.full(x.size, np.nan) if v is None else v.ravel() for x, v in given])
        flat = g.variable("field", (self.field.size,))
        known = settings | split(flat, structure.latent)
        declared = dict(
            zip(problem.unknowns, g.substitute([flows.get(x, x) for x in problem.unknowns], known), strict=True)
        )
        inner = g.dependents(declared.values(), [flat])
        self.latent = {x: value for x, value in declared.items() if value in inner}
        self.hyper = {x: value for x, value in declared.items() if value not in inner}
        self.unpack = g.Evaluator(list(self.latent.values()), [flat])
        self.count = max(options.draws, sampling.Gates.full_draws // sampling.CHAINS)
        g.check_batch(self.count, flat.shape)
        self.values = {x: np.zeros((self.count, *x.shape)) for x in self.latent}
        self.tallies = {x: Tally() for x in self.latent}
        self.impossible, self.chunk = 0, max(CHUNK_WORK // self.field.site_count, 2)

    def finish(self) -> Outcome:
        first = draw_hyperparameters(self.outer, self.field, self.count, self.rng)
        omitted = self._omitted(first)
        found = first.reweighted(omitted, self.rng)
        self._draw_field(found)
        hyper = g.evaluate(list(self.hyper.values()), {self.outer.point: found.draws})
        self.values |= dict(zip(self.hyper, hyper, strict=True))
        errors = self._errors(first.draws, omitted)
        mean, sd = (max((each[k] for each in errors), key=lambda error: error.size) for k in (0, 1))
        measured = (
            f"at most {mean.size:.2f} sd in a mean (that of {mean.element}) and {sd.size:.0%} in an sd (that of "
            f"{sd.element})"
        )
        problems = [*found.problems, *self._problems(mean, sd, measured), *self._other_modes(found)]
        values = {x.name: self.values[x][: self.wanted] for x in self.problem.unknowns}
        parts = tuple(self.problem.unknowns.values()), tuple(self.problem.factors)
        sampled = Sampled(*parts, "laplace", values, {}, {"approximation_error": mean.size}, tuple(problems))
        return Outcome(sampled, self._story(found, measured), self.field.evaluations)

    def _conditionals(self, found: Hyperparameters) -> Iterator[tuple[Array, Conditional]]:
        for rows in found.groups:
            point = found.draws[rows].mean(0)
            if (expansion := self.field.expansion(point)) is None:
                self.impossible += self.count
            else:
                yield rows, Conditional(self.field, point, expansion)

    def _omitted(self, found: Hyperparameters) -> Array:
        """For each draw, what Laplace's method left out of its log density."""
        size, omitted = self.field.size, np.zeros(self.count)
        count = min(PROBED_NUMBERS // size + 1, self.chunk)
        probes = self.rng.standard_normal((count, size))  # shared, so that their errors cancel
        for rows, conditional in self._conditionals(found) if self.hyper else ():
            omitted[rows] = conditional.next_term(probes)
        return omitted

    def _draw_field(self, found: Hyperparameters) -> None:
        for rows, conditional in self._conditionals(found):
            for part in np.array_split(rows, -(-len(rows) // self.chunk)):
                noise = self.rng.standard_normal((len(part), self.field.size))
                self._record(part, conditional.at.mode, conditional.draw(noise))

    def _record(self, rows: Array, mode: Array, draws: Draws) -> None:
        is_possible = np.isfinite(draws.pull).all(1)
        self.impossible += int(np.sum(~is_possible))
        pull = np.where(is_possible[:, None], draws.pull, draws.skew)
        unpacked = map(self.unpack, (mode[None], draws.normal, draws.skew, pull))
        for x, centre, *pieces in zip(self.latent, *unpacked, strict=True):
            self.values[x][rows] = centre + pieces[0] + pieces[1]
            self.tallies[x].add(Draws(*pieces))

    def _errors(self, points: Array, omitted: Array) -> list[list[_Error]]:
        """For each unknown, the worst in a mean and in an sd. Those of hyperparameters are on their free scale."""
        errors = [[_worst(x, gap) for gap in tally.errors(self.values[x].std(0))] for x, tally in self.tallies.items()]
        scores, omitted = (points - points.mean(0)) / points.std(0), (omitted - omitted.mean()) / self.count
        gaps = Gates.doubted_share * omitted @ scores, Gates.doubted_share * omitted @ np.square(scores) / 2
        return errors + [
            [_Error(_size(gap[block.coordinates]).max(), block.name) for gap in gaps] for block in self.outer.blocks
        ]

    def _problems(self, mean: _Error, sd: _Error, measured: str) -> list[str]:
        remedy = 'Use method="auto", which makes no such approximation.'
        if self.impossible > sampling.Gates.divergent_share * self.count:
            return [f"Given the rest, {self.latent_names} can reach values at which the density is zero. {remedy}"]
        if max(mean.size, sd.size) > Gates.error:
            return [
                f"The Laplace approximation is too rough for this model: its error is estimated as {measured}, and the "
                f"limits are {Gates.error} sd and {Gates.error:.0%}. This happens when each effect has only a few "
                f"binary values or small counts. {remedy}"
            ]
        return []

    def _other_modes(self, found: Hyperparameters) -> list[str]:
        if not has_rival(self.field, np.median(found.draws, axis=0), self.given, self.rng):
            return []
        return [f'{self.latent_names} has several modes, and the approximation is about one. Use method="auto".']

    def _story(self, found: Hyperparameters, measured: str) -> list[str]:
        names = listed(x.name for x in self.hyper)
        given = f"Given {names}, approximated" if names else "Approximated"
        return [
            f"{given} {self.latent_names} ({self.field.size:,} dimensions) by Laplace's method, corrected for skew.",
            *([f"Integrated over {names}, to second order. {found.description}"] if names else []),
            "From the gradient of the exact density at the draws, and the size of the last term kept, the error is "
            f"estimated as {measured}.",
        ]


def _size(gaps: Array) -> Array:
    return np.nan_to_num(np.abs(gaps), nan=np.inf, posinf=np.inf)


def _worst(x: Expr, gaps: Array) -> _Error:
    sizes = _size(gaps)
    return _Error(float(sizes.max()), element_name(x.name, tuple(map(int, np.unravel_index(sizes.argmax(), x.shape)))))
