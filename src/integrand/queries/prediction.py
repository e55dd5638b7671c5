"""Draws of new data, one for each posterior draw."""

from __future__ import annotations

from collections.abc import Sequence

from .. import distributions as d
from .. import graph as g
from ..graph import Array, Expr
from ..ir import forward, statements
from ..ir.problem import Unknown
from ..ir.statements import Statement
from ..plan.sample import StreamKey
from ..plan.solve import read_seed
from ..runtime.errors import DataError, ModelError
from .fit import Fit

MAX_INVALID_MASS = 1e-6

ShapeLike = int | Sequence[int]


def predictive_shape(fit: Fit, distribution: d.Distribution, shape: ShapeLike) -> g.Shape:
    statements.check_distribution("A prediction", distribution)
    for parameter in distribution.expressions():
        fit.expression(parameter)
    distribution._need_proper("predictions")
    invalid = ~distribution.is_valid().all()
    if (mass := 0.0 if invalid.is_constant else float(fit.estimates.average(invalid))) > MAX_INVALID_MASS:
        raise DataError(
            f"A parameter of {distribution!r} is invalid on {mass:.2g} of the posterior, so there is nothing to "
            "predict there. Use a link that keeps it valid, or condition on its validity with post.given."
        )
    return statements.copies("the prediction", distribution, shape)


def new(fit: Fit, distribution: d.Distribution, shape: ShapeLike = (), name: str = "new") -> Expr:
    """A new unknown of this fit, drawn given the others."""
    copies = predictive_shape(fit, distribution, shape)
    support = distribution.support
    x = Unknown.declare(name, copies + distribution.event_shape, support).variable
    if type(support) is d.Range:  # points and intervals mixed, so the ends may have mass
        x = g.variable(name, x.shape, bounds=(g.bounds(support.low)[0], g.bounds(support.high)[1]))
    fit.invented.append((x, distribution))
    fit.solution.add(x, distribution)
    fit.source.forget_derived()
    return x


def predict(fit: Fit, what: str | d.Distribution, seed: int | None = None) -> Array:
    """One draw for each posterior draw: a replicate of the observed data with this name, or of any distribution."""
    statement = fit.model.statement(what) if isinstance(what, str) else None
    if statement is not None and statement.kind != "observe":
        raise ModelError(f"{what} is not observed data. Its draws are post[{what!r}]; to predict, give a distribution.")
    family = forward.data_distribution(fit.model.statement(what)) if isinstance(what, str) else what
    shape = predictive_shape(fit, family, statement.shape if statement else ())
    if seed is None:
        fit.source.predictions += 1
    seed, number = (fit.source.seed, fit.source.predictions) if seed is None else (read_seed(seed), 0)
    if statement:
        return replicates(fit, statement, seed, ("predictions", number))
    return _typed(family, fit.source.draws.draw_from(family, shape, seed, ("predictions", number))[fit.kept])


def replicates(fit: Fit, statement: Statement, seed: int, key: StreamKey) -> Array:
    """New data for each posterior draw, rounded as the data were."""
    family = forward.data_distribution(statement)
    draws = fit.source.draws.draw_from(family, statement.shape, seed, key)[fit.kept]
    return _typed(family, forward.record(statement, draws))


def _typed(family: d.Distribution, draws: Array) -> Array:
    return forward.typed(draws, "integer" if forward.is_whole(family) else "real", is_spare=True)
