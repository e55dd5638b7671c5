"""Gaussian blocks that unfold in time, integrated out by the Kalman filter."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import field

import numpy as np

from ... import distributions as d
from ... import graph as g
from ...distributions.series.kalman import MAX_LOSS, Filter, log_integral
from ...distributions.series.layout import NotStateSpace, Role
from ...distributions.series.system import Equation, Equations
from ...graph import Expr
from ...graph.affine import TooLarge, affine_subset, coefficients
from ...graph.batching import batched
from ...graph.recurrences import Recurrence
from ...ir.problem import Declined, Elimination, Factor, Problem, total, typical_values
from ...runtime.frozen import frozen
from ...runtime.random import stream
from ..propriety import check_structure
from .whitening import whiten

LONG_RECURRENCE = 200  # steps, from which the dense matrix of a cumulative sum costs more than a filter
FEW_SERIES = 8  # more are usually independent, and a sparse Cholesky factor keeps them apart
PROBES = 3
ROLES = {"prior": Role.PRIOR, "data": Role.DATA, "term": Role.TERM}


class Smoothing(Elimination):
    """One that draws the unknowns back as an affine function of more noise than they have elements."""


@frozen
class _Form:
    """A factor's log density as `rest` - |residuals|² / 2, integrated over any `hidden` variables."""

    equations: list[Equation]
    rest: Expr
    hidden: list[Expr] = field(default_factory=list)
    definitions: dict[Expr, Expr] = field(default_factory=dict)  # of the unknown that the hidden variables stand for


def state_spaces(problem: Problem, is_last_resort: bool = False) -> Iterator[Elimination | Declined]:
    """Residuals that are affine in a block, each reading a few neighbouring steps  =>  the Kalman filter's integral.

    Unless it is the last resort, it leaves to `gaussian_blocks` what that does better.
    """
    real = [x for x, unknown in problem.unknowns.items() if unknown.is_real]
    if not any(map(_may_link_steps, problem.touching(*real))):
        return
    forms = {factor: form for factor in problem.touching(*real) if (form := _form(factor))}
    elsewhere = set(g.variables(*(form.rest for form in forms.values())))
    normal = [x for x in real if x not in elsewhere and all(factor in forms for factor in problem.touching(x))]
    own = [forms[factor] for factor in problem.touching(*normal)]
    roots = [x for form in own for x in (*(e.residuals for e in form.equations), *form.definitions.values())]
    linear = set(affine_subset(roots, [*normal, *(x for form in own for x in form.hidden)]))
    for block in problem.linked(x for x in normal if x in linear):
        factors = problem.touching(*block)
        if not any(map(_may_link_steps, factors)) or problem.spares_priors(block):
            continue
        has_hidden = any(forms[factor].hidden for factor in factors)
        if not all({*forms[f].hidden, *forms[f].definitions} <= linear for f in factors):
            continue
        try:
            if step := _eliminate(problem, block, [forms[factor] for factor in factors], has_hidden or is_last_resort):
                yield step
        except (NotStateSpace, TooLarge) as why:
            if has_hidden and is_last_resort:  # otherwise the other rules' reasons say more
                yield Declined(tuple(x.name for x in block), str(why))


def _may_link_steps(factor: Factor) -> bool:
    """A quick test that spares ordinary hierarchical models."""
    family = factor.distribution
    if family is None:
        return not factor.is_marginal
    if isinstance(family, d.RandomWalk | d.AR1 | d.Seasonal | d.HiddenSeries):
        return True
    reads_itself = factor.role != "data" and g.under_views(factor.value) in factor.parameter_variables
    return reads_itself or g.mentions(family.expressions(), g.cumsum, g.scan)


def _form(factor: Factor) -> _Form | None:
    family = factor.distribution
    if not isinstance(family, d.HiddenSeries):
        form = whiten(factor)
        return form and _Form([Equation(form[0], ROLES[factor.role])] if form[0].size else [], form[1])
    if factor.weight is not None:
        return None
    hidden = family.hidden(factor.shape)
    rest = g.where(family.is_valid(), hidden.rest, -np.inf).sum()
    # Elements of the value that are simply unknown, as are the gaps in data, are defined by the hidden variables.
    is_known, definitions = np.ones(factor.value.shape, bool), {}
    if places := _whole_unknown(factor.value):
        is_known.flat[places[1]] = False
        definitions[places[0]] = g.take(g.broadcast_to(hidden.value, is_known.shape), g.wrap(places[1]))
    known = [Equation((factor.value - hidden.value)[is_known], Role.EXACT_DATA)] if is_known.any() else []
    return _Form([*hidden.equations, *known], rest, hidden.variables, definitions)


def _whole_unknown(value: Expr) -> tuple[Expr, g.Array] | None:
    """If the value is numbers and one unknown, each of whose elements stands once as itself: that, and their places."""
    found = g.variables(value)
    if len(found) != 1 or not affine_subset([value], found):
        return None
    (x,), (parts,) = found, coefficients([value], found)
    is_bare = (
        len(parts) == 1 and np.array_equal(parts[0].columns, np.arange(x.size)) and np.all(parts[0].values.base == 1)
    )
    places = parts[0].rows.reshape(x.shape) if is_bare else None
    if places is None or len(np.unique(places)) < x.size or g.evaluate_at([value], {x: 0})[0].flat[places].any():
        return None
    return x, places


def _eliminate(problem: Problem, block: list[Expr], forms: Sequence[_Form], is_needed: bool) -> Elimination | None:
    definitions = {x: value for form in forms for x, value in form.definitions.items()}
    if len(definitions) < sum(len(form.definitions) for form in forms):
        return None
    for _ in definitions:  # one series may be the mean of another
        definitions = dict(zip(definitions, g.substitute(list(definitions.values()), definitions), strict=True))
    variables = [*(x for x in block if x not in definitions), *(x for form in forms for x in form.hidden)]
    written = _substituted([equation for form in forms for equation in form.equations], definitions)
    unfolded, histories = _unfolded(written, [x for x in variables if x.size > FEW_SERIES])
    equations = Equations(unfolded, [*variables, *histories])
    if not (is_needed or _beats_cholesky(equations, bool(histories))):
        return None
    kalman = Filter(equations.system())
    rest = total(form.rest for form in forms)
    values = typical_values(problem, g.variables(kalman.precision_lost, rest), PROBES, stream(0, "probes"))
    loss, is_valid = g.evaluate([kalman.precision_lost, rest > -np.inf], values)
    if is_valid.any() and not np.any(loss < MAX_LOSS):
        check_structure(problem)  # which raises, and names the combination, if it is wholly free
        raise NotStateSpace("the data and the priors leave some combination of them all but free")
    (noise, states, static), size = kalman.draw(), equations.layout.depth.sum()
    drawn = dict(zip(equations.variables, equations.split(states, static), strict=True))
    return Smoothing(
        [problem.unknowns[x] for x in block],
        problem.touching(*block),
        [Factor.left_by(block[0], rest + log_integral(kalman.system))],
        {x: d.Normal(0, 1) for x in noise},
        f"by the Kalman filter, over {len(kalman.system.noise):,} steps with a state of size {size}",
        dict(zip(block, g.substitute([definitions.get(x, x) for x in block], drawn), strict=True)),
    )


def _beats_cholesky(equations: Equations, is_dense: bool) -> bool:
    """Where all the equations share one scale, a Cholesky factor is found once, and leaves that scale conjugate."""
    steps, series = equations.layout.driver.shape
    scales = {
        tuple((p.leaf.serial, p.exponent, p.which[end]) for p in x.powers)
        for x in equations.products
        for end in ((0, -1) if len(x.base) else ())
    }
    is_long = steps >= LONG_RECURRENCE or len(scales - {()}) > 2  # for two scales, one change of basis serves
    return series <= FEW_SERIES and (is_long if is_dense else equations.layout.has_dynamics and len(scales) > 1)


def _substituted(equations: Sequence[Equation], replacements: dict[Expr, Expr]) -> list[Equation]:
    residuals = g.substitute([equation.residuals for equation in equations], replacements)
    return [Equation(new, equation.role) for new, equation in zip(residuals, equations, strict=True)]


def _unfolded(equations: list[Equation], series: list[Expr]) -> tuple[list[Equation], list[Expr]]:
    """With the states of each cumulative sum or scan of the series as new variables, which exact equations define."""
    steps, histories, replacements = list[Expr](), list[Expr](), {}
    for node in g.dependents([equation.residuals for equation in equations], series):
        if node.applies(g.cumsum):
            histories.append(sums := g.variable("sums", node.shape))
            steps += [sums[..., :1] - node.args[0][..., :1], g.diff(sums) - node.args[0][..., 1:]]
            replacements[node] = sums
        elif node.applies(g.scan) and not (loop := Recurrence.of(node)).is_reversed and not loop.terms:
            own = [g.variable("history", (loop.steps + 1, *x.shape)) for x in loop.states]
            arguments = dict(zip(loop.inputs, node.args, strict=True))
            rows = {x: arguments[x] for x in loop.items} | {x: h[:-1] for x, h in zip(loop.states, own, strict=True)}
            updates = g.substitute(loop.updates, {x: arguments[x] for x in loop.captures if x is not arguments[x]})
            for x, history, update in zip(loop.states, own, batched(updates, rows, loop.steps), strict=True):
                steps += [history[0] - arguments[x], history[1:] - update]
            histories += own
            replacements[node] = g.concatenate([history.ravel() for history in own])
    unfolded = _substituted([*equations, *(Equation(x, Role.DEFINITION) for x in steps)], replacements)
    if histories and len(affine_subset([x.residuals for x in unfolded], histories)) < len(histories):
        raise NotStateSpace("a recurrence multiplies its states")
    return unfolded, histories
