"""Terms with unknowns of their own beside a coefficient: smooths, processes, monotonic effects, gaps and strata."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ... import distributions as d
from ... import graph as g
from ...graph import Array
from ...runtime.errors import DataError, ModelError
from ...runtime.frozen import frozen
from . import smooths
from .atoms import Atom
from .bases import MAX_BASIS
from .design import Block, Design, Piece
from .scales import rounded
from .unknowns import Declarer, Scope

IMPUTATION_REACH = 25  # sds of the imputed column for each sd of another, which leaves room for collinear ones


@frozen
class Special:
    unpenalised: Callable[[Atom, Design], dict[str, Block]]  # columns that get ordinary coefficients, by their name
    declare: Callable[[Atom, Declarer], None]  # the other unknowns
    predictor: Callable[[Atom, Design, Scope], Piece]  # what those add to each row


def _ranks(term: Atom, design: Design) -> tuple[list[str], Array]:
    levels, ranks = design.ordered_levels(term.arguments(1)[0])
    if not 2 < len(levels) <= MAX_BASIS:
        raise DataError(f"{term.name} has {len(levels):,} levels, but it needs from 3 to {MAX_BASIS}.")
    return levels, ranks


def _even_steps(term: Atom, design: Design) -> dict[str, Block]:
    """As in brms, the coefficient is the average step from one level to the next."""
    return {term.name: Block.of(_ranks(term, design)[1][:, None].astype(float), [""])}


def _declare_steps(term: Atom, declare: Declarer) -> None:
    levels = _ranks(term, declare.design)[0]
    declare.array(f"{term.name}_shares", d.Dirichlet(np.ones(len(levels) - 1)), [levels[1:]])


def _uneven_steps(term: Atom, design: Design, scope: Scope) -> Piece:
    levels, ranks = _ranks(term, design)
    heights = g.concatenate([np.zeros(1), g.cumsum(scope[f"{term.name}_shares"])]) * (len(levels) - 1)
    return Piece(Block.indicators(ranks, levels), scope[term.name] * (heights - np.arange(len(levels))))


def _with_gaps(term: Atom, design: Design) -> tuple[Array, Array]:
    """The column with the mean of the fitted rows in its gaps, and where those are."""
    (atom,) = term.arguments(1)
    is_gap = design.table[atom.name].codes < 0
    values = np.zeros(len(is_gap))
    values[~is_gap] = Design(design.table.take(np.flatnonzero(~is_gap)), {}).vector(atom)
    if term.name not in design.states:
        if design.table.weights is not None or len(np.unique(values[~is_gap])) < 3:
            raise ModelError(
                f"{term.name} needs a column of measurements with 3 or more values, and rows without weights."
            )
        design.states[term.name] = {"mean": values[~is_gap].mean(), "gaps": np.flatnonzero(is_gap).tolist()}
    return np.where(is_gap, design.states[term.name]["mean"], values), is_gap


def _filled(term: Atom, design: Design) -> dict[str, Block]:
    return {term.name: Block.of(_with_gaps(term, design)[0][:, None], [""])}


def _declare_gaps(term: Atom, declare: Declarer) -> None:
    """The column is normal, about a regression on the formula's plain terms."""
    values, is_gap = _with_gaps(term, declare.design)
    if not is_gap.any():
        return
    others, sd = declare.design.dense_matrix(declare.design.blocks(declare.terms).values()), values[~is_gap].std()
    others = others[:, np.ptp(others, 0) > 0]
    standard = np.column_stack([np.ones(len(values)), (others - others.mean(0)) / others.std(0)])
    slopes = declare.effects(f"{term.name}_regression", d.Normal(0, rounded(IMPUTATION_REACH * sd)), standard.shape[1:])
    line = values.mean() + standard @ slopes
    spread = declare.scale(f"{term.name}_sigma", d.HalfStudentT(4, rounded(sd)))
    declare.prior_factor(f"{term.name} where it is known", g.wrap(values[~is_gap]), d.Normal(line[~is_gap], spread))
    labels = [declare.design.table.places[row] for row in np.flatnonzero(is_gap)]
    declare.effects(f"{term.name}_imputed", d.Normal(line[is_gap], spread), labels=[labels])
    declare.hide(f"{term.name}_regression", f"{term.name}_sigma")
    declare.ledger.remarks.append(f"Imputed {len(labels):,} values of {term.arguments(1)[0].name}.")


def _imputed(term: Atom, design: Design, scope: Scope) -> Piece:
    state, rows = design.states[term.name], np.flatnonzero(_with_gaps(term, design)[1])
    if design.fitted is None or not len(rows):
        return Piece(None, g.wrap(0))
    departures = scope[f"{term.name}_imputed"][np.searchsorted(state["gaps"], design.fitted[rows])] - state["mean"]
    return Piece(None, g.scatter((len(design.table),), [(scope[term.name] * departures, g.wrap(rows))]))


def _stratum_levels(term: Atom, design: Design) -> dict[str, Block]:
    """Each stratum's log cumulative hazard at the middle knot, against the first's."""
    levels, codes = design.known_levels(term.arguments(1)[0])
    if not 1 < len(levels) <= MAX_BASIS:
        raise DataError(f"{term.name} has {len(levels):,} levels, but it needs from 2 to {MAX_BASIS}.")
    return {term.name: Block.indicators(codes, levels).without(0)}


def _declare_strata(term: Atom, declare: Declarer) -> None:
    """The family has declared their shapes. Like the rest of a baseline, they are not shown."""
    declare.hide(term.name)


SPECIALS = {
    "s": Special(smooths.spline_lines, smooths.declare_spline, smooths.spline),
    "gp": Special(lambda term, design: {}, smooths.declare_process, smooths.process),
    "mo": Special(_even_steps, _declare_steps, _uneven_steps),
    "strata": Special(_stratum_levels, _declare_strata, lambda term, design, scope: Piece(None, g.wrap(0))),
    "mi": Special(_filled, _declare_gaps, _imputed),
}
