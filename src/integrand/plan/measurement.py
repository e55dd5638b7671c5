"""Reading what normal data with an unknown sd say of each element of a chain."""

from __future__ import annotations

import numpy as np

from .. import graph as g
from ..graph import Expr
from ..ir.problem import Problem, total, typical_values
from ..runtime.random import stream
from .chains import Chain, Measured
from .rules.reach import Reach
from .rules.whitening import whiten


def measurements(problem: Problem, chain: Chain) -> dict[Expr, Measured]:
    """Of the chain and its first states, where normal residuals are linear in them, and too few to fix their own sd."""
    forms = (whiten(factor) for factor in problem.touching(chain.prior.value) if factor.role == "data")
    residuals = [form[0] for form in forms if form]
    read = set(g.variables(*residuals))
    states = [x for x in chain.prior.variables if x in read and _is_state(problem, x, chain, residuals)]
    if chain.prior.value not in set(states):
        return {}
    own = {x: g.variable(x.name, x.shape) for x in states}
    residuals = g.substitute(residuals, {x: g.exp(y) if chain.is_log else y for x, y in own.items()})
    slopes = g.gradient(total(g.square(r).sum() for r in residuals) / 2, [*own.values()])
    zero, one, two = ({y: np.full(y.shape, k) for y in own.values()} for k in range(3))
    found = {}
    for (x, y), slope in zip(own.items(), slopes, strict=True):
        at_zero, precision = g.substitute([slope, *g.gradient(slope.sum(), [y])], zero)
        (at_one,), (at_two,) = g.substitute([slope], one), g.substitute([slope], two)
        values = typical_values(problem, g.variables(at_zero, precision, at_one), 1, stream(0, "probes"))
        (curvature,), *rises = g.evaluate([precision, at_one - at_zero, at_two - at_one], values)
        if not precision.is_constant and np.allclose(rises, curvature, rtol=1e-6):
            precision = g.where(curvature > 0, precision, 1)
            found[x] = Measured(curvature > 0, -at_zero / precision, 1 / g.sqrt(precision))
    return found


def _is_state(problem: Problem, x: Expr, chain: Chain, residuals: list[Expr]) -> bool:
    """Whether x has the chain's range, each residual reads at most one element, and most elements have no second."""
    if not problem.unknowns[x].ranges_over(0 if chain.is_log else -np.inf, np.inf):
        return False
    whole = g.variable(x.name, (2, *x.shape))  # a lone number would be taken to reach every residual
    reach = Reach(whole, g.substitute(residuals, {x: whole[1]}))
    return reach.colour_count == 1 and sum(map(np.count_nonzero, reach.reads)) < 2 * x.size
