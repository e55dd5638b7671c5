"""Predictive checks: a statistic of the data beside its values in replicates, made a block of draws at a time."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
from numpy.typing import ArrayLike

from .. import graph as g
from ..graph import Array, Expr
from ..ir import forward
from ..ir.recorded import Bracketed, Summarized
from ..ir.snapshot import Snapshot
from ..ir.statements import Statement
from ..plan.solve import read_seed
from ..queries import prediction
from ..queries.fit import Fit
from ..runtime.errors import DataError, ModelError, listed
from ..runtime.frozen import frozen
from ..runtime.random import stream
from . import likelihood
from .alternatives import parents
from .predictive_result import PredictiveCheck
from .replicates import has_whole_weights, written_out

BLOCK_ELEMENTS = 2**20
REDUCTIONS = (np.min, np.max, np.amin, np.amax, np.mean, np.median, np.std, np.var, np.sum, np.ptp, np.count_nonzero)

Statistic = Callable[..., ArrayLike]  # of the data, or of the data and one draw of the unknowns
Lookup = Callable[[str], Array]  # a block of the draws of any name


@frozen
class _Block:
    replicates: Array
    lookup: Lookup


class _Draw(Mapping[str, Array]):
    """One draw of the unknowns and derived quantities, by name."""

    def __init__(self, names: Sequence[str], lookup: Lookup, row: int) -> None:
        self._names, self._lookup, self._row = names, lookup, row

    def __getitem__(self, name: str) -> Array:
        if name not in self._names:
            raise KeyError(f"{name!r} is not one of {listed(self._names, 12)}")
        return self._lookup(name)[self._row]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def prior_check(
    model: Snapshot, name: str, statistic: Statistic, count: int, seed: int, given: Mapping[str, Array]
) -> PredictiveCheck:
    (weighted,) = likelihood.observations(model, name)
    statement, made = written_out(weighted), list(model.statements)
    if statement is not weighted:  # later statements may read the rows as they were declared
        made.append(replace(statement, name="", expression=g.wrap(np.zeros(statement.expression.shape))))
    if _needs_completing(statement):
        raise ModelError(
            f"The values of {name} are censored at several limits, or known only to intervals, so there is no way to "
            "record a replicate as they were recorded. Look at m.simulate, or use post.predictive_check."
        )

    def blocks() -> Iterator[_Block]:
        for number, rows in enumerate(_spans(count, sum(s.expression.size for s in made))):
            drawn = forward.simulate(made, rows.stop - rows.start, stream(seed, "replicates", number), given)
            yield _Block(drawn.get("", drawn[name]), drawn.__getitem__)

    return _check(model, statement, statistic, "prior", blocks(), _weight_notes(weighted))


def posterior_check(
    posterior: Fit, name: str, statistic: Statistic, redraw: str | Sequence[str] = (), seed: int | None = None
) -> PredictiveCheck:
    (weighted,) = likelihood.observations(posterior.model, name)
    statement = written_out(weighted)
    family = forward.data_distribution(statement)
    prediction.predictive_shape(posterior, family, statement.shape)
    fresh = _redrawn(posterior.model, [redraw] if isinstance(redraw, str) else list(redraw))
    draws_of = cache(lambda x: posterior[x])
    key = posterior.source.seed if seed is None else read_seed(seed)

    def block(rows: slice, rng: np.random.Generator) -> _Block:
        count, new = rows.stop - rows.start, dict[Expr, Array]()

        def values(*expressions: Expr) -> dict[Expr, Array]:
            return {x: new[x] if x in new else draws_of(x)[rows] for x in g.variables(*expressions)}

        @cache
        def lookup(wanted: str) -> Array:
            x = statement.expression if wanted == name else posterior.model[wanted]
            return forward.typed(np.broadcast_to(g.evaluate([x], values(x))[0], (count, *x.shape)), g.kind(x))

        for s in fresh:
            prior = s.factors[0].distribution
            assert prior is not None
            drawn = forward.draw(prior, values(*prior.expressions()), s.shape, count, rng)
            new[s.unknowns[0].variable] = np.sort(drawn, -1) if s.is_ordered else drawn
        true_values = forward.draw(family, values(*family.expressions()), statement.shape, count, rng)
        return _Block(true_values if _needs_completing(statement) else forward.record(statement, true_values), lookup)

    spans = _spans(posterior.draws, statement.expression.size)
    blocks = (block(rows, stream(key, "replicates", number)) for number, rows in enumerate(spans))
    notes = [*posterior.cautions(), *_weight_notes(weighted)]
    return _check(posterior.model, statement, statistic, "mixed" if fresh else "posterior", blocks, notes)


def _weight_notes(statement: Statement) -> list[str]:
    if np.all((weights := likelihood.weights_of(statement)) == 1):
        return []
    rounded = "" if has_whole_weights(statement) else ", to the nearest whole row"
    return [f"Each row is repeated by its weight{rounded}: {weights.sum():,.0f} rows in all."]


def _spans(count: int, size: int) -> list[slice]:
    """Blocks of draws, each small enough to hold when every draw has `size` numbers."""
    step = max(BLOCK_ELEMENTS // max(size, 1), 1)
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]


def _redrawn(model: Snapshot, names: list[str]) -> list[Statement]:
    """The named unknowns, and those whose priors depend on them."""
    if others := [name for name in names if model.statement(name).kind != "param"]:
        raise ModelError(f"redraw names {listed(others)}, but only an unknown from m.param has a prior to draw from.")
    found: dict[Expr, Statement] = {}
    for s in model.statements:
        if s.kind == "param" and (s.name in names or any(x in found for x in parents(s))):
            if not (s.distribution and s.distribution.is_proper) or s.is_inherited:
                raise ModelError(f"{s.name} cannot be drawn afresh: its prior is improper, or part of a joint one.")
            found[s.unknowns[0].variable] = s
    for s in model.statements:
        if s.has_unknown_normaliser and (bound := [x.name for x in g.variables(s.expression) if x in found]):
            raise ModelError(f"{listed(bound)} cannot be drawn afresh, since {s.name} changes the prior.")
    return list(found.values())


def _censoring_limits(data: Bracketed) -> tuple[float, float] | None:
    """The floor and the ceiling, if all that is inexact comes of an instrument with one of each."""
    is_exact, has_low, has_high = data.low == data.high, np.isfinite(data.low), np.isfinite(data.high)
    floors, ceilings = np.unique(data.high[has_high & ~has_low]), np.unique(data.low[has_low & ~has_high])
    if len(floors) > 1 or len(ceilings) > 1 or np.any(has_low & has_high & ~is_exact):
        return None
    floor, ceiling = floors.max(initial=-np.inf), ceilings.min(initial=np.inf)
    exact = data.low[is_exact]
    return (floor, ceiling) if floor < ceiling and np.all((floor <= exact) & (exact <= ceiling)) else None


def _needs_completing(statement: Statement) -> bool:
    """Whether replicates cannot be recorded as the data were, so that true values must be compared."""
    data = statement.data
    return isinstance(data, Bracketed) and data.step is None and _censoring_limits(data) is None


def _as_recorded(statement: Statement) -> tuple[Array, tuple[float, float] | None]:
    """The data with NaN for what is missing, and the limits at which to censor replicates."""
    data = statement.data
    if isinstance(data, Bracketed):
        limits = _censoring_limits(data)
        is_bounded = np.isfinite(data.low) | np.isfinite(data.high)
        one_end = np.where(np.isfinite(data.low), data.low, np.where(is_bounded, data.high, np.nan))
        return (data.recorded if data.step is not None else one_end), limits
    return np.asarray(data.mean if isinstance(data, Summarized) else data), None


def _check(
    model: Snapshot, statement: Statement, statistic: Statistic, kind: str, blocks: Iterator[_Block], notes: list[str]
) -> PredictiveCheck:
    if not callable(statistic):
        raise ModelError(f"The statistic is {statistic!r}, but it must be a function of the data, such as np.min.")
    recorded, limits = _as_recorded(statement)
    is_missing, is_completed = np.isnan(recorded), _needs_completing(statement)
    if is_missing.all():
        raise DataError(f"Every value of {statement.name} is missing, so there is nothing to check.")
    names = [s.name for s in model.statements if s.kind in ("param", "derive")] if _is_discrepancy(statistic) else None
    measure = _Measure(statistic, names, is_missing, "integer" if forward.is_whole(statement.distribution) else "real")
    is_paired = is_completed or names is not None  # the data's own statistic then differs from draw to draw
    observed, replicates = [], []
    for number, block in enumerate(blocks):
        data = block.lookup(statement.name) if is_completed else np.broadcast_to(recorded, block.replicates.shape)
        if number == 0:
            measure.choose_form(data[:1], block.lookup)
        if is_paired or number == 0:
            observed.append(measure(data if is_paired else data[:1], block.lookup))
        replicates.append(measure(np.clip(block.replicates, *limits) if limits else block.replicates, block.lookup))
    label = f"{getattr(statistic, '__name__', 'statistic').replace('<lambda>', 'statistic')}({statement.name})"
    found, copies = np.concatenate(observed), np.concatenate(replicates)
    if np.isnan(found).any() or np.isnan(copies).any():
        where = "the data" if np.isnan(found).any() else f"{np.isnan(copies).mean():.2%} of the replicates"
        raise DataError(f"{label} is NaN for {where}. Use a statistic that is defined for any possible data.")
    if is_missing.any():
        notes.append(f"The {is_missing.sum():,} missing values are left out of the replicates too.")
    if is_completed:
        notes.append("Each inexact value is replaced by a posterior draw of the true one.")
    if limits and np.isfinite(limits).any():
        notes.append("The replicates are censored as the data were.")
    return PredictiveCheck(label, kind, found if is_paired else found[0], copies, notes)


def _is_discrepancy(statistic: Statistic) -> bool:
    """Whether the statistic needs a second argument, for the unknowns."""
    try:
        inspect.signature(statistic).bind(None)
    except TypeError:
        return True
    except ValueError:  # some built-in functions have no signature
        pass
    return False


@dataclass
class _Measure:
    """Applies the statistic to a block of data sets, all with the same values hidden."""

    statistic: Statistic
    names: list[str] | None  # of what a discrepancy may look up
    is_missing: Array
    kind: str
    drops_missing: bool = False

    def choose_form(self, data: Array, lookup: Lookup) -> None:
        """A statistic that copes with NaN gets the data's own shape. Any other gets only what was observed."""
        if self.is_missing.any():
            is_builtin = any(self.statistic is f for f in (min, max, *REDUCTIONS))  # `min` can overlook a NaN
            self.drops_missing = is_builtin or bool(np.isnan(self(data, lookup)).any())

    def __call__(self, data: Array, lookup: Lookup) -> Array:
        is_reduction = any(self.statistic is f for f in REDUCTIONS)
        if self.drops_missing:
            gaps = self.is_missing.reshape(len(self.is_missing), -1)
            data = data[:, ~gaps.all(1) if np.array_equal(gaps.any(1), gaps.all(1)) else ~self.is_missing]
        elif self.is_missing.any():
            data = np.where(self.is_missing, np.nan, data)
        with np.errstate(all="ignore"):
            if is_reduction:
                return np.asarray(self.statistic(data.reshape(len(data), -1), axis=1), dtype=float)
            data = forward.typed(np.array(data), self.kind)  # a copy, since the statistic may sort it in place
            if self.names is None:
                return _numbers([self.statistic(y) for y in data])
            draw = partial(_Draw, self.names, lookup)
            return _numbers([self.statistic(y, draw(row)) for row, y in enumerate(data)])


def _numbers(results: list[ArrayLike]) -> Array:
    try:
        return np.array(results, dtype=float)
    except (TypeError, ValueError):
        raise ModelError(
            f"The statistic must give a number, or an array of one shape for all data, but it gave {results[0]!r}."
        ) from None
