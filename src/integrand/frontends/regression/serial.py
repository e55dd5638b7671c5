"""`ar(time, group)`: residuals that follow a stationary first-order autoregression within each group."""

from __future__ import annotations

import numpy as np

from ... import distributions as d
from ... import graph as g
from ...graph import Array, Expr
from ...ir.snapshot import Snapshot
from ...runtime.errors import DataError, ModelError
from . import atoms
from .atoms import Atom
from .design import Design
from .formula import Response
from .unknowns import Declarer

NAME = "ar"
WHOLE = 1e-6  # a gap this near to a multiple of the shortest is that multiple


def _steps(term: Atom, design: Design) -> tuple[Array, Array]:
    """For each row, the one before it in its series, and how many steps before; 0 for the first of a series."""
    time, group = term.time_and_series()
    if term.inputs()[1].get("p", 1) != 1:
        raise ModelError(f"{term.name} must be of order 1. For a higher order, write the model with ig.ARMA.")
    rows = np.arange(len(design.table))
    times = design.vector(time) if time else rows.astype(float)
    series = atoms.as_column(group, design.table, design.states).levels()[1] if group else 0 * rows
    order = np.lexsort((times, series))
    previous, follows = np.empty_like(rows), np.zeros(len(rows), bool)
    previous[order], follows[order[1:]] = np.roll(order, 1), np.diff(series[order]) == 0
    gaps = np.where(follows, times - times[previous], 0)
    need = "another row of its series has the same time. Name the series, as in ar(time, subject)."
    design.table.places.require(~follows | (gaps > 0), time.name if time else "", times, need)
    if not follows.any():
        raise DataError(f"Each series of {term.name} has one row, so there is no correlation to estimate.")
    steps = gaps / gaps[follows].min()
    is_regular = np.allclose(steps, steps.round(), rtol=0, atol=WHOLE)
    return previous, steps.round() if is_regular else gaps / np.median(gaps[follows])


def declare(term: Atom, declarer: Declarer) -> None:
    """The correlation at one step. Between irregular times it must be positive, and a step is the median gap."""
    steps = _steps(term, declarer.design)[1]
    declarer.param(NAME, d.Uniform(-1 if np.array_equal(steps, steps.round()) else 0, 1))


def mean_and_sd(
    term: Atom, response: Response, model: Snapshot, design: Design, mean: Expr, is_fitting: bool
) -> tuple[Expr, Expr]:
    """In fitting, given the row before; otherwise marginally. `sigma` is the sd of the innovations, as in brms."""
    marginal_sd = model["sigma"] / g.sqrt(1 - g.square(model[NAME]))
    if not is_fitting:
        return mean, marginal_sd
    previous, steps = _steps(term, design)
    distinct, which = np.unique(steps, return_inverse=True)
    correlations = model[NAME] ** np.maximum(distinct, distinct[1]) * (distinct > 0)
    residuals = design.vector(response.value) - mean
    return mean + correlations[which] * residuals[previous], (marginal_sd * g.sqrt(1 - g.square(correlations)))[which]
