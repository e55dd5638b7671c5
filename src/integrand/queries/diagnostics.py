"""How accurate a fit is, in figures and in words."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..ir.recorded import Bracketed
from ..ir.statements import Statement
from ..runtime.frozen import frozen
from .carried import beyond_priors
from .source import Source


@frozen
class Checks:
    """The figures of MCMC are the worst over all that was sampled, and None if nothing was."""

    method: str
    passed: bool
    problems: tuple[str, ...] = ()
    quadrature_error: float | None = None  # of the log integral
    rhat: float | None = None
    ess_bulk: float | None = None
    ess_tail: float | None = None
    divergences: int | None = None
    approximation_error: float | None = None  # of nested Laplace: the worst in any mean, in posterior sds
    evaluations: int = 0  # of the density; 0 for a fit that was loaded from a file


def checks_of(source: Source, statements: Sequence[Statement]) -> Checks:
    solution = source.solution
    error = sum(part.grid.error for part in solution.quadratures) if solution.quadratures else None
    problems = (*(solution.sampled.problems if solution.sampled else ()), *beyond_priors(source, statements))
    figures: dict[str, Any] = solution.sampled.figures if solution.sampled else {}
    return Checks(solution.method, not problems, problems, error, **figures, evaluations=solution.evaluations)


def notes_on(source: Source, statements: Sequence[Statement]) -> list[str]:
    checks, draws = checks_of(source, statements), f"{source.count:,}"
    if checks.rhat is not None:
        accuracy = (
            f"{draws} draws in 4 chains; over what was sampled, R-hat at most {checks.rhat:.3f}, effective draws at "
            f"least {checks.ess_bulk:.0f} (bulk) and {checks.ess_tail:.0f} (tail), {checks.divergences} divergences"
        )
    elif (error := checks.approximation_error) is not None:
        accuracy = f"an approximation, with means estimated to be within {error:.1g} sd; {draws} draws"
    elif checks.quadrature_error is not None:
        accuracy = f"quadrature with a relative error under {checks.quadrature_error:.1g}; {draws} independent draws"
    elif source.solution.sampled:  # all that was saved of a quadrature
        accuracy = f"{draws} independent draws"
    else:
        accuracy = f"closed forms; {draws} independent draws"
    failure = [] if checks.passed else ["THIS FIT FAILED ITS CHECKS. Do not rely on it.", *checks.problems]
    gaps = [(s.name, _missing(s), s.expression.size) for s in statements if s.kind == "observe" and s.unknowns]
    remarks = [f"{name}: {count:,} of {size:,} values missing, and imputed." for name, count, size in gaps if count]
    if (omitted := source.solution.omitted_mass) is not None:
        remarks.append(f"Your grid omits {100 * omitted:.2g}% of the posterior's mass.")
    remarks += [part.labelling for part in (*source.solution.quadratures, source.solution.sampled) if part]
    return [*failure, f"Method: {checks.method} ({accuracy}).", *filter(None, remarks)]


def _missing(statement: Statement) -> int:
    data = statement.data
    if isinstance(data, Bracketed):
        return int(np.sum(np.isneginf(data.low) & np.isposinf(data.high)))
    return int(np.isnan(data).sum()) if isinstance(data, np.ndarray) else 0
