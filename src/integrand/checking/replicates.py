"""Weighted rows written out, and replicates of the data from some of a posterior's draws."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from .. import graph as g
from ..graph import Array, Expr
from ..ir import forward
from ..ir.recorded import Bracketed, Summarized
from ..ir.statements import Statement
from ..queries.fit import Fit
from ..runtime.errors import DataError, Error, ModelError
from ..runtime.frozen import frozen
from ..runtime.random import stream
from . import likelihood

MAX_ROWS = 2**22  # once weights are written out
SHOWN_ELEMENTS, FEWEST_REPLICATES, MOST_REPLICATES = 2**22, 400, 1000  # for a picture or a standard check
GROUP_SIZE, MAX_GROUPS = 15, 10


def has_whole_weights(statement: Statement) -> bool:
    return bool(np.all(likelihood.weights_of(statement) % 1 == 0))


def repeats(statement: Statement) -> Array:
    """The flat position of each row, as often as its weight says. Fractions are carried on to the next row.

    The result keeps the later axes of the data if the weights vary only along the first.
    """
    places = np.arange(np.prod(statement.shape, dtype=int)).reshape(statement.shape or (1,))
    weights = likelihood.weights_of(statement).reshape(len(places), -1)
    if np.ptp(weights, axis=1).any():
        places, weights = places.ravel(), weights.reshape(-1, 1)
    if not 1 <= (total := weights.sum().round()) <= MAX_ROWS:
        raise DataError(
            f"The weights of {statement.name} stand for {total:,.0f} rows, but replicates of them need from 1 to "
            f"{MAX_ROWS:,}. post.predict({statement.name!r}) replicates each row once."
        )
    return np.repeat(places, np.diff(weights[:, 0].cumsum().round(), prepend=0).astype(int), axis=0)


def written_out(statement: Statement) -> Statement:
    """The statement with each row repeated by its weight."""
    return statement if np.all(likelihood.weights_of(statement) == 1) else select(statement, repeats(statement))


def select(statement: Statement, rows: Array) -> Statement:
    """The data and distribution of the rows at these flat positions, with no weights. It adds nothing to a density."""
    assert statement.distribution is not None and statement.data is not None
    places = np.arange(statement.expression.size).reshape(-1, *statement.distribution.event_shape)[rows]
    data = statement.data
    if isinstance(data, np.ndarray):
        data = data.take(places)
    else:
        data = replace(data, **{name: x.take(places) for name, x in vars(data).items() if x is not None})
    completed = g.take(statement.expression, g.wrap(places))
    return Statement(statement.name, "observe", completed, likelihood.family_of_rows(statement, rows), data=data)


def recorded(statement: Statement) -> Array:
    """The data as they were written down; for a summarised sample, its mean."""
    data = statement.data
    return np.array(
        data.recorded if isinstance(data, Bracketed) else data.mean if isinstance(data, Summarized) else data
    )


def spread_draws(posterior: Fit, most: int) -> Array:
    """The positions of at most `most` draws, evenly spaced."""
    kept = np.arange(posterior.source.count)[posterior.kept]
    return kept[np.linspace(0, len(kept) - 1, min(len(kept), most)).astype(int)]


@frozen(eq=False)
class Replicated:
    """The values that were seen, flat, with replicates of them. Of very many rows, it holds a random sample."""

    posterior: Fit
    statement: Statement
    draws: Array
    is_seen: Array

    @classmethod
    def of(cls, posterior: Fit, statement: Statement) -> Replicated:
        statement = written_out(statement)
        rows, most = likelihood.counted_rows(statement), SHOWN_ELEMENTS // FEWEST_REPLICATES
        if not len(rows):
            raise ModelError(f"Every value of {statement.name} is missing, so there is nothing to check.")
        width = statement.expression.size // len(likelihood.weights_of(statement))
        if len(rows) * width > most:
            rows = np.sort(stream(0, "pictures").choice(rows, max(most // width, 1), replace=False))
        statement = select(statement, rows)
        low, high = likelihood.limits(statement)
        count = min(SHOWN_ELEMENTS // low.size, MOST_REPLICATES)
        return cls(posterior, statement, spread_draws(posterior, count), np.isfinite(low) | np.isfinite(high))

    def each(self, x: Expr) -> Array:
        """An expression that broadcasts to the data, for each draw and each value that was seen."""
        (found,) = g.evaluate(*self._prepared([g.broadcast_to(x, self.is_seen.shape)]))
        return np.broadcast_to(found[:, self.is_seen], (len(self.draws), self.is_seen.sum()))

    def _prepared(self, expressions: Sequence[Expr]) -> tuple[list[Expr], dict[Expr, Array]]:
        encoded, values = self.posterior.source.draws.prepare(expressions)
        return encoded, {x: value[self.draws] for x, value in values.items()}

    @property
    def limits(self) -> tuple[Array, Array]:
        low, high = likelihood.limits(self.statement)
        return low[self.is_seen], high[self.is_seen]

    @property
    def is_imputed(self) -> bool:
        data = self.statement.data
        return isinstance(data, Bracketed) and data.step is None and not np.array_equal(*self.limits)

    @cached_property
    def data(self) -> Array:
        """The data, for each draw. Leaving censored values out would bias a check, so draws of them stand in."""
        return self.each(self.statement.expression if self.is_imputed else g.wrap(recorded(self.statement)))

    @cached_property
    def replicates(self) -> Array:
        """New data for each draw, rounded as the data were."""
        family = forward.data_distribution(self.statement)
        encoded, given = self._prepared(family.expressions())
        family = family.map(dict(zip(family.expressions(), encoded, strict=True)).__getitem__)
        drawn = forward.draw(family, given, self.statement.shape, len(self.draws), stream(0, "pictures", 1))
        return forward.record(self.statement, drawn)[:, self.is_seen]

    @cached_property
    def moments(self) -> tuple[Array, Array] | None:
        """Each value's mean and variance under each draw, if the family has them."""
        try:
            mean, variance = map(self.each, forward.data_distribution(self.statement).moments())
        except (Error, NotImplementedError):
            return None
        return (mean, variance) if np.isfinite(mean + variance).all() else None

    @cached_property
    def groups(self) -> Array:
        """For each draw, the values in groups by their means in it. The posterior's own have followed the residuals."""
        return np.array([groups_by_size(means) for means in self.moments[0]]) if self.moments else np.zeros(1, int)


def groups_by_size(values: Array) -> Array:
    """A number for each value, which puts them in order into groups of about one size. Ties stay together."""
    count = int(np.clip(len(values) // GROUP_SIZE, 2, MAX_GROUPS))
    if len(distinct := np.unique(values)) <= count:
        return np.searchsorted(distinct, values)
    edges = np.quantile(values, np.arange(1, count) / count)
    return np.unique(np.searchsorted(edges, values), return_inverse=True)[1]
