"""The intercept and the coefficients that all rows share, under default priors that give way to the data."""

from __future__ import annotations

import itertools

import numpy as np
from scipy import sparse

from ... import distributions as d
from ... import graph as g
from ...graph import Array, Expr
from ...graph.sparse import times
from ...runtime.errors import listed
from ...runtime.frozen import frozen
from .design import Block
from .information import FillsIn, Matrix
from .pilot import Pilot, Working, fit_pilot
from .predictor import Common
from .scales import INFLUENCE, INTERCEPT_INFLUENCE, REACH, giving_way, rounded, weak_scales
from .sizes import Sizes
from .unknowns import CENTRED, Declarer, per_column


@frozen
class Columns:
    """The columns of one unknown, and the sds and the mean of its weakly informative prior."""

    name: str
    block: Block
    weak: Array
    mean: float = 0.0
    kind: str = "common"  # empty for the intercept, or the thresholds that stand for it

    def labels(self) -> list[str]:
        return [f"{self.name}[{label}]" if label else self.name for label in self.block.labels]


def declare_coefficients(declare: Declarer, common: Common, sizes: Sizes, groups: float) -> None:
    """`groups` is the number of groups in the coarsest group effect, which limits what the rows can tell."""
    if not (every := _columns(declare, common, sizes)):
        return
    matrix, terms = _matrix(every, common.matrix, len(sizes.thresholds) or 1), every[: len(common.blocks)]
    pilot = _pilot(every, matrix, sizes.working)
    sds, unknowns = _prior_sds(declare, every, pilot, 1 if sizes.working.is_latent else groups), []
    for term, sd in zip(terms, sds, strict=False):
        sd = sd.max() if term.block.is_factor_like and not declare.is_weak else sd
        unknowns.append(declare.param(term.name, d.Normal(0, per_column(sd, term.block)), term.block, term.kind))
    if common.is_centred:
        unknowns.append(_declare_intercept(declare, common, sizes, float(rounded(sds[-1].max()))))
    declare.ledger.population += [declare.full(each.name) for each in (*every[len(terms) :], *terms)]
    if collinear := _named(declare, terms, pilot.is_collinear):
        declare.ledger.remarks.append(
            f"The columns of {listed(collinear)} are constant or collinear, so the priors settle what the data cannot."
        )
    if pilot.pseudo_counts.any():
        _bound_separated(declare, every, pilot, sizes.working, matrix, unknowns)


def _columns(declare: Declarer, common: Common, sizes: Sizes) -> list[Columns]:
    """Those of the terms, and then of any intercept. Thresholds are subtracted, each in its own copy of the rows."""
    unit, rows = sizes.unit if common.is_centred else np.hypot(sizes.unit, sizes.level), len(declare.weights)
    scales = weak_scales(list(common.blocks.values()), common.matrix, declare.weights)
    every = [Columns(*term, unit * scale) for term, scale in zip(common.blocks.items(), scales, strict=True)]
    if count := len(sizes.thresholds):
        block = Block(np.arange(count).repeat(rows)[:, None], -np.ones((count * rows, 1)), list(sizes.thresholds))
        return [*every, Columns("threshold", block, np.full(count, REACH), kind="")]
    ones = Block.of(np.ones((rows, 1)), [""])
    return every + [Columns("Intercept", ones, np.full(1, REACH * sizes.unit), sizes.level, "")] * common.is_centred


def _matrix(every: list[Columns], centred: Array, copies: int) -> Matrix:
    """All the columns in order, with those of the dense terms taken from `centred`."""
    parts, start, rows = [], 0, np.tile(np.arange(len(centred)), copies)
    for each in every:
        if each.kind and each.block.is_dense:
            part = centred[:, start : (start := start + each.block.width)]
        else:
            part = each.block.dense() if each.block.is_dense else each.block.sparse()
        parts.append(part[rows] if each.kind and copies > 1 else part)
    if any(map(sparse.issparse, parts)):
        return sparse.hstack(list(map(sparse.csr_array, parts)), "csr")
    return np.hstack(parts)


def _split(every: list[Columns], values: Array) -> list[Array]:
    return np.split(values, np.cumsum([each.block.width for each in every])[:-1])


def _pilot(every: list[Columns], matrix: Matrix, working: Working) -> Pilot:
    """Its estimates are distances from the priors' means."""
    try:
        return fit_pilot(matrix, working.shifted(every[-1].mean / working.scale))
    except FillsIn:
        weak = np.concatenate([each.weak for each in every])
        return Pilot(weak, weak, np.zeros(len(weak), bool), np.zeros(len(weak), bool), np.zeros(len(working.y)))


def _prior_sds(declare: Declarer, every: list[Columns], pilot: Pilot, groups: float) -> list[Array]:
    """No estimate is taken to be known better than `groups` observations would tell it."""
    sds = weak = np.concatenate([each.weak for each in every])
    defaults = [each for each in every if not declare.choice(each.name, each.kind)]
    if defaults and not declare.is_weak:
        has_terms = any(each.kind for each in defaults)
        errors = np.hypot(pilot.errors, weak / REACH * np.where(pilot.is_collinear, 1, groups**-0.5))
        count = sum(each.block.width for each in defaults)
        sds = np.maximum(
            weak, giving_way(pilot.estimates, errors, count, INFLUENCE if has_terms else INTERCEPT_INFLUENCE)
        )
        if has_terms or np.any(_split(every, sds > weak)[-1]):
            declare.ledger.widened += [declare.full(each.name) for each in defaults]
    return _split(every, sds)


def _declare_intercept(declare: Declarer, common: Common, sizes: Sizes, sd: float) -> Expr:
    """Its value, or that of the thresholds, at the means of the columns. A prior of the user's is for columns of 0."""
    name, sign = ("threshold", -1) if sizes.thresholds else ("Intercept", 1)
    digits = 2 - int(np.floor(np.log10(REACH * sizes.unit)))
    default = d.Normal(round(sizes.level, digits) or 0.0, sd)  # never -0.0, which would be printed
    shift = sign * common.shift(declare.scope, declare.design)

    def unknown(name: str) -> Expr:
        return (
            declare.array(name, default, [sizes.thresholds], True) if sizes.thresholds else declare.param(name, default)
        )

    if declare.choice(name) or not common.matrix.size:
        return unknown(name) + shift
    declare.derive(name, (centred := unknown(name + CENTRED)) - shift, [sizes.thresholds] if sizes.thresholds else None)
    declare.hide(name + CENTRED)
    return centred


def _named(declare: Declarer, columns: list[Columns], is_named: Array) -> list[str]:
    labels = itertools.chain.from_iterable(each.labels() for each in columns)
    return list(map(declare.full, itertools.compress(labels, is_named))) if is_named.any() else []


def _bound_separated(
    declare: Declarer, every: list[Columns], pilot: Pilot, working: Working, matrix: Matrix, unknowns: list[Expr]
) -> None:
    """Add Jeffreys' prior, √(p (1 - p)) for each unit of leverage, on the rows that the data leave unbounded."""
    terms, flags = [each for each in every if each.kind], _split(every, pilot.is_unbounded)
    unbounded = [term for term, flag in zip(terms, flags, strict=False) if flag.any()] or every[-1:]
    concerned, how = every if working.is_latent else unbounded, ""
    if not declare.is_weak and not any(declare.choice(each.name, each.kind) for each in concerned):
        rows, joined = np.flatnonzero(pilot.pseudo_counts), g.concatenate([x.reshape(-1) for x in unknowns])
        predictor = times(matrix[rows], joined) if sparse.issparse(matrix) else matrix[rows] @ joined
        z = predictor / working.scale + np.broadcast_to(working.offset, len(working.y))[rows]
        log_density = (pilot.pseudo_counts[rows] / 2 * (g.log_expit(z) + g.log_expit(-z))).sum()
        declare.prior_factor("pseudo-observations", log_density)
        declare.ledger.widened += [declare.full(each.name) for each in concerned]
        how = ", by adding half an observation of each outcome where one is lacking" * (not working.is_latent)
    if pilot.is_unbounded.any() or not working.is_latent:
        names = listed(_named(declare, terms, pilot.is_unbounded) or [declare.full(unbounded[0].name)])
        declare.ledger.remarks.append(
            f"Separation: the data set no limit to the size of {names}, so the prior decides how large{how}. Give a "
            "prior of your own if you know more."
        )
