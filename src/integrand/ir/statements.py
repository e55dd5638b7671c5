"""The user's statements, each checked and turned into unknowns and factors as it is made."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from .. import distributions as d
from .. import graph as g
from ..distributions.formulas import pick
from ..graph import Array, Expr
from ..runtime.errors import DataError, ModelError, require
from ..runtime.frozen import frozen
from . import sufficient
from .problem import Factor, Problem, Unknown
from .recorded import Bracketed, Summarized

Labels = tuple[tuple[str, ...] | None, ...]  # for each leading axis


@frozen(eq=False)
class Statement:
    name: str
    kind: Literal["param", "observe", "derive", "factor", "constrain"]
    expression: Expr  # the unknown, the completed data, the derived value, the term or the event
    distribution: d.Distribution | None = None
    unknowns: tuple[Unknown, ...] = ()
    factors: tuple[Factor, ...] = ()
    labels: Labels = ()
    data: Array | Bracketed | Summarized | None = None
    weights: Array | None = None

    @property
    def shape(self) -> g.Shape:
        """Of the independent copies."""
        shape = self.expression.shape
        return shape[: len(shape) - len(self.distribution.event_shape)] if self.distribution else shape

    def describe(self) -> str:
        shape = f" {list(self.expression.shape)}" if self.expression.shape else ""
        if self.distribution is None:
            return f"{self.name}{shape}{' =' if self.kind == 'derive' else ':'} {self.expression!r}"
        if self.is_inherited:
            return f"{self.name}{shape} ~ an earlier posterior, jointly"
        remark = ", observed" if self.kind == "observe" else ", ordered" if self.is_ordered else ""
        return f"{self.name}{shape} ~ {self.distribution!r}{remark}"

    @property
    def is_ordered(self) -> bool:
        return self.kind == "param" and isinstance(self.unknowns[0].support, d.Ordered)

    @property
    def has_unknown_normaliser(self) -> bool:
        """Whether it leaves the prior's total mass unknown."""
        if self.is_ordered and self.distribution:
            return not (isinstance(self.distribution.support, d.Ordered) or _is_exchangeable(self.distribution))
        return self.kind in ("factor", "constrain") and not self.is_carried

    @property
    def is_inherited(self) -> bool:
        """Whether it is an unknown whose factors are an earlier model's, which `distribution` only approximates."""
        return self.kind == "param" and self.factors[0].name != self.name

    @property
    def is_carried(self) -> bool:
        """Whether it is a hidden part of an earlier model, which is now a normalised prior."""
        return self.kind == "factor" and bool(self.factors) and all(factor.role == "prior" for factor in self.factors)


def problem_of(statements: Sequence[Statement]) -> Problem:
    return Problem([u for s in statements for u in s.unknowns], [f for s in statements for f in s.factors])


def check_distribution(name: str, distribution: object) -> None:
    if not isinstance(distribution, d.Distribution):
        raise ModelError(
            f"{name} needs one of integrand's distributions, such as ig.Normal(0, 1), but got {distribution!r}."
        )


def as_shape(name: str, shape: Any) -> g.Shape:
    lengths = tuple(shape) if isinstance(shape, Sequence | np.ndarray) and np.ndim(shape) else (shape,)
    if not all(isinstance(n, int | np.integer) and not isinstance(n, bool) and n > 0 for n in lengths):
        raise ModelError(
            f"The shape of {name} is {shape!r}, but it must be a whole number above 0, or a tuple of them."
        )
    return tuple(map(int, lengths))


def copies(name: str, distribution: d.Distribution, shape: int | Sequence[int]) -> g.Shape:
    """The shape of the independent copies, by default that of the parameters."""
    shape = as_shape(name, shape) or distribution.batch_shape
    if not broadcasts_to(distribution.batch_shape, shape):
        raise ModelError(
            f"{name} has shape {shape}, but the parameters of {distribution!r} have shape {distribution.batch_shape}, "
            "which does not broadcast to it. `shape` is the whole shape of the copies; leave it out to use theirs."
        )
    return shape


def broadcasts_to(small: g.Shape, large: g.Shape) -> bool:
    return len(small) <= len(large) and all(n in (1, m) for n, m in zip(small[::-1], large[::-1], strict=False))


def read_labels(labels: Any) -> Labels:
    """One list of labels is for the first axis; a list of lists has one (or None) for each axis."""
    if labels is None:
        return ()
    if isinstance(labels, str) or not np.iterable(labels):
        raise ModelError(f"labels is {labels!r}, but it must be a list with a label for each element.")
    entries = list(labels.values() if isinstance(labels, dict) else labels)
    is_nested = all(axis is None or (np.iterable(axis) and not isinstance(axis, str)) for axis in entries)
    return tuple(None if axis is None else tuple(map(str, axis)) for axis in (entries if is_nested else [entries]))


def labelled(name: str, index: Sequence[int | np.integer], labels: Labels) -> str:
    """An element's name, such as `effect[Leeds, 0]`."""
    axes = (*labels, *[None] * len(index))
    parts = [str(i) if axis is None else axis[i] for i, axis in zip(index, axes, strict=False)]
    return f"{name}[{', '.join(parts)}]" if parts else name


def check_labels(name: str, labels: Labels, shape: g.Shape) -> None:
    counts = tuple(
        n if axis is None else len(axis) for axis, n in zip(labels, (*shape, *[0] * len(labels)), strict=False)
    )
    if counts != shape[: len(labels)]:
        raise ModelError(f"{name} has shape {shape}, but its labels number {counts}. Give one for each element.")
    for axis in filter(None, labels):
        if len(set(axis)) < len(axis):
            repeated = next(label for place, label in enumerate(axis) if label in axis[:place])
            raise ModelError(f"The labels of {name} hold {repeated!r} twice. Give each element its own.")


def param(name: str, prior: d.Distribution, shape: int | Sequence[int], labels: Any, ordered: bool) -> Statement:
    check_distribution(name, prior)
    named = read_labels(labels)
    if named and all(named) and np.size(shape) == 0 and not prior.batch_shape and not prior.event_shape:
        shape = [len(axis or ()) for axis in named]
    whole = copies(name, prior, shape) + prior.event_shape
    check_labels(name, named, whole)
    support = prior.support
    if ordered:
        if not whole or not isinstance(support, d.Interval):
            raise ModelError(
                f"ordered=True needs a vector of continuous numbers, and {name} is {prior!r}, of shape {whole}."
            )
        support = d.Ordered(support)
    elif type(support) is d.Range and isinstance(prior, d.Discrete):
        return _listed_values(name, prior, whole, named)
    elif type(support) is d.Range:
        support.constrain(g.wrap(0), ())  # raises, with the remedy
    unknown = Unknown.declare(name, whole, support)
    factors = [Factor(name, "prior", unknown.variable, prior)]
    if ordered and _is_exchangeable(prior):
        factors.append(Factor(name, "prior", g.wrap(math.prod(whole[:-1]) * math.lgamma(whole[-1] + 1))))
    return Statement(name, "param", unknown.variable, prior, (unknown,), tuple(factors), named)


def prediction(name: str, family: d.Distribution, shape: g.Shape) -> Statement:
    """A draw on which no data depend. As missing data are, it is taken out first and drawn last."""
    statement = param(name, family, shape, None, False)
    return replace(statement, unknowns=(replace(statement.unknowns[0], is_latent=True, is_prediction=True),))


def _listed_values(name: str, prior: d.Discrete, shape: g.Shape, labels: Labels) -> Statement:
    """Values that are not whole numbers are reached through their place in the list."""
    choice = d.Categorical(prior.params["p"])
    place = Unknown.declare(f"the place of {name}", shape, choice.support)
    factor = Factor(name, "prior", place.variable, choice)
    return Statement(name, "param", pick(prior.params["values"], place.variable), prior, (place,), (factor,), labels)


def _is_exchangeable(prior: d.Distribution) -> bool:
    """Whether the elements along the last axis are copies of one distribution."""
    is_same: list[bool] = []

    def look(x: Expr, rank: int) -> Expr:
        axis = x.ndim - rank - 1
        is_same.append(axis < 0 or x.shape[axis] == 1 or (x.is_constant and not np.ptp(x.value, axis).any()))
        return x

    prior.map_batch(look)
    return all(is_same) and not prior.event_shape


def observe(name: str, distribution: d.Distribution, data: Any, weights: ArrayLike | None) -> Statement:
    check_distribution(name, distribution)
    if g.holds_expression(data) and not g.constant(data).is_constant:
        raise ModelError(
            f"The data of {name} depend on unknowns. To add their density, use m.factor(name, d.logpdf(x))."
        )
    if not isinstance(data, Bracketed | Summarized):
        data = g.to_floats(data, name)
    shape = (data.low if isinstance(data, Bracketed) else data.n if isinstance(data, Summarized) else data).shape
    events = _event_copies(name, distribution, shape)
    if weights is not None:
        weights = _weights(name, weights, events)
    statement = Statement(name, "observe", g.wrap(0), distribution, data=data, weights=weights)
    if isinstance(data, Summarized):
        return _observe_summary(statement, distribution, data)
    if isinstance(data, Bracketed):
        return _observe_inexact(statement, distribution, data.low, data.high)
    distribution.check_data(name, data)
    if np.isnan(data.sum()):
        return _observe_inexact(statement, distribution, np.fmax(data, -np.inf), np.fmin(data, np.inf))
    factor = Factor(name, "data", g.wrap(data), distribution, None if weights is None else g.wrap(weights))
    return replace(statement, expression=factor.value, factors=tuple(sufficient.reduce(factor)))


def _event_copies(name: str, distribution: d.Distribution, shape: g.Shape) -> g.Shape:
    event, batch = distribution.event_shape, distribution.batch_shape
    events = shape[: max(len(shape) - len(event), 0)]
    if shape[len(events) :] != event or not broadcasts_to(batch, events):
        is_column = 1 in shape or 1 in batch
        raise ModelError(
            f"The data of {name} have shape {shape}, but {distribution!r} gives values of shape {batch + event}, which "
            "does not broadcast to it. "
            + (
                "If one of them is a column, flatten it."
                if is_column
                else "Give each value its own parameters, or share them."
            )
        )
    return events


def _weights(name: str, weights: ArrayLike | None, shape: g.Shape) -> Array:
    weights = g.to_floats(weights, f"The weights of {name}")
    if not broadcasts_to(weights.shape, shape):
        raise ModelError(f"The weights of {name} have shape {weights.shape}, but its values have shape {shape}.")
    require(
        (weights >= 0) & (weights < np.inf), "weights", weights, f"the weights of {name} must be finite, and 0 or more"
    )
    return np.broadcast_to(weights, shape)


def _observe_summary(statement: Statement, distribution: d.Distribution, data: Summarized) -> Statement:
    if type(distribution) is not d.Normal:
        raise ModelError(f"A mean and an sd summarise only a Normal sample, but {statement.name} is {distribution!r}.")
    factors = sufficient.normal_summary(statement.name, distribution, data.n, data.mean, (data.n - 1) * data.sd**2)
    if statement.weights is not None:
        factors = [replace(factor, weight=g.wrap(statement.weights)) for factor in factors]
    return replace(statement, expression=g.wrap(data.mean), factors=tuple(factors))


def _observe_inexact(statement: Statement, distribution: d.Distribution, low: Array, high: Array) -> Statement:
    """The values that are not known exactly become an unknown, with the data's distribution as its prior."""
    name, is_exact = statement.name, low == high
    is_missing = np.isneginf(low) & np.isposinf(high)
    distribution.check_data(name, np.where(is_exact, low, np.nan))
    axes = tuple(range(-len(distribution.event_shape), 0))
    if axes and not np.all(is_exact | is_missing):
        raise ModelError(f"Only single numbers can be rounded or censored, but {name} is {distribution!r}.")
    complete_rows = np.asarray(is_exact.all(axes))
    partial_rows = np.asarray(~complete_rows & is_exact.any(axes))
    open_rows = np.asarray(~complete_rows & ~partial_rows)
    weights = (
        np.ones(open_rows.shape) if statement.weights is None else np.where(is_missing.all(axes), 1, statement.weights)
    )
    places, known = g.positions(low.shape), np.where(is_exact, low, 0)

    def factor(role: Literal["prior", "data"], rows: Array, value: Expr) -> Factor:
        weight = None if np.all(weights[rows] == 1) else g.wrap(weights[rows])
        return Factor(name, role, value, select_rows(distribution, rows), weight)

    factors = (
        sufficient.reduce(factor("data", complete_rows, g.wrap(known[complete_rows]))) if complete_rows.any() else []
    )
    unknowns, pieces = [], [(g.wrap(known), places)]
    if open_rows.any():
        family = select_rows(distribution, open_rows)  # once, so that a gap's support is seen to be the family's own
        support = _narrowed(name, family, low, high, open_rows)
        unknowns.append(Unknown.declare(name, places[open_rows].shape, support, is_latent=True))
        factors.append(replace(factor("prior", open_rows, unknowns[-1].variable), distribution=family))
        pieces.append((unknowns[-1].variable, places[open_rows]))
    if partial_rows.any():
        gaps = is_missing & partial_rows.reshape(partial_rows.shape + (1,) * len(axes))
        if not isinstance(distribution.support, d.Interval | d.Integers):
            require(
                ~gaps, name, np.where(gaps, np.nan, 0), f"a value of {distribution.family} is known whole or not at all"
            )
        support = distribution.support if distribution.is_discrete else d.Interval()
        unknowns.append(Unknown.declare(f"the gaps in {name}", (int(gaps.sum()),), support, is_latent=True))
        pieces.append((unknowns[-1].variable, places[gaps]))
        partial = factor("data", partial_rows, g.scatter(low.shape, [pieces[0], pieces[-1]])[partial_rows])
        factors += _weighing_known_parts(partial, known[partial_rows], is_exact[partial_rows])
    return replace(statement, expression=g.scatter(low.shape, pieces), unknowns=tuple(unknowns), factors=tuple(factors))


def _weighing_known_parts(whole: Factor, known: Array, is_known: Array) -> list[Factor]:
    """A weight counts what was seen: p(seen)^w p(gaps | seen) = p(seen, gaps) p(seen)^(w - 1)."""
    if whole.weight is None or whole.distribution is None:
        return [whole]
    factors, excess = [replace(whole, weight=None)], whole.weight.value - 1
    for pattern in np.unique(is_known[excess != 0], axis=0):
        rows = (is_known == pattern).all(-1)
        if (marginal := select_rows(whole.distribution, rows).marginal(np.flatnonzero(pattern))) is None:
            return [whole]  # `repeat_gaps` writes such rows out
        seen = Factor(whole.name, "data", g.wrap(known[rows][:, pattern]), marginal, g.wrap(excess[rows]))
        factors.append(seen if excess[rows].min() >= 0 else Factor(whole.name, "data", seen.pointwise))
    return factors


def select_rows(distribution: d.Distribution, rows: Array) -> d.Distribution:
    """The batch elements where the mask is true, in a row."""

    def subset(x: Expr, rank: int) -> Expr:
        return x if x.ndim <= rank else g.broadcast_to(x, rows.shape + x.shape[x.ndim - rank :])[rows]

    return distribution.map_batch(subset)


def _narrowed(name: str, family: d.Distribution, low: Array, high: Array, rows: Array) -> d.Support:
    """The part of the family's support that lies in each recorded interval."""
    support = family.support
    if not isinstance(support, d.Range) or not (np.isfinite(low[rows]).any() or np.isfinite(high[rows]).any()):
        return support
    if isinstance(support, d.Integers):
        low, high = np.ceil(low), np.floor(high)
    least, most = np.maximum(low, g.bounds(support.low)[0]), np.minimum(high, g.bounds(support.high)[1])
    is_empty = rows & (least > most if family.is_discrete else least >= most)
    if is_empty.any():
        index = tuple(np.argwhere(is_empty)[0])
        raise DataError(
            f"{name}{list(map(int, index)) or ''} is said to lie from {low[index]:g} to {high[index]:g}, but "
            f"{family.family} has no mass there. Check which side is censored, or drop the row."
        )
    return type(support)(g.maximum(support.low, low[rows]), g.minimum(support.high, high[rows]))
