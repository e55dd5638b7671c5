"""Search a family for the member that meets some statements best."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from .. import distributions as d
from .. import graph as g
from ..distributions.domains import PROBABILITY, REAL
from ..graph import Array
from ..graph.special import expit, scipy_special
from .families import LIKELIEST, LINE, LINES, QUICK_CDFS, UNIT, Choice

MAX_STEPS, MAX_MOVE = 100, 2.0  # a move is in logs, or in the starting spread
NUDGE = 1e-7  # for a derivative
SOLVED, STALLED = 1e-10, 1e-5  # the size of the residuals; their relative gain
MAX_DF = 1e4  # beyond this a t is a normal, and its df is not searched for
NOTABLE_MISFIT = 0.01
QUARTILES = np.array([0.25, 0.5, 0.75])

Residuals = Callable[[d.Univariate], Array]  # from a column of parameters to a row of residuals for each


class MisfitWarning(UserWarning):
    """No member of the family meets all the statements. The message says how near the closest comes."""


def search(choice: Choice, start: Mapping[str, float], spread: float, residuals: Residuals) -> dict[str, float]:
    """The Gauss-Newton method, halving a step that does not gain. One call gives residuals and derivatives."""
    names, parameters = choice.free, partial(_parameters, choice, start, spread)
    nudges = NUDGE * np.eye(len(names) + 1, len(names), -1)
    best, step, least = np.zeros(len(names)), np.zeros(len(names)), math.inf
    with np.errstate(all="ignore"):
        for _ in range(MAX_STEPS):
            trials = {name: g.wrap(x) for name, x in parameters((best + step + nudges)[:, None]).items()}
            rows = residuals(choice.family.unchecked(trials))
            size = math.sqrt(rows[0] @ rows[0])
            if size < least and np.isfinite(rows).all():
                best, least, slopes = best + step, size, (rows[1:] - rows[0]).T / NUDGE
                step = np.linalg.lstsq(slopes, -rows[0], rcond=NUDGE / 10)[0]
                if size < SOLVED or np.linalg.norm(rows[0] + slopes @ step) > (1 - STALLED) * size:
                    break
                step /= max(1, np.abs(step).max() / MAX_MOVE)
            elif np.abs(step := step / 2).max() < SOLVED:
                break
    return {name: float(x) for name, x in parameters(best).items()}


def _parameters(choice: Choice, start: Mapping[str, float], spread: float, moves: Array) -> dict[str, Any]:
    moved = {name: _moved(choice, name, start[name], moves[..., i], spread) for i, name in enumerate(choice.free)}
    return {**start, **moved}


def _moved(choice: Choice, name: str, start: float, move: Array, spread: float) -> Array:
    domain = choice.family.domains[name]
    if domain is REAL:
        return start + spread * move
    if domain is PROBABILITY:
        return expit(math.log(start / (1 - start)) + move)
    return np.minimum(start * np.exp(move), MAX_DF if name == "df" and "scale" in choice.family.domains else np.inf)


def through(choice: Choice, levels: Array, values: Array, allowed: float = 0.0) -> d.Univariate:
    """The member whose CDF at the values is closest to the levels, by least squares."""
    is_inner = (levels > 0) & (levels < 1)
    start, spread = _start(choice, levels[is_inner], values[is_inner])
    is_determined = len(levels) == len(choice.free)
    if is_determined and choice.free == choice.location_scale:
        return with_misfit(choice.family(**start), 0.0)
    x, scores = g.wrap(values), scipy_special("ndtri")(levels)

    if is_determined:  # normal scores are nearly linear in the parameters, and keep the digits of a far tail
        found = search(choice, start, spread, lambda family: scipy_special("ndtri_exp")(log_cdf(family, x)) - scores)
    else:
        found = search(choice, start, spread, lambda family: np.exp(log_cdf(family, x)) - levels)
    fitted = choice.family(**found)
    reached = np.exp(log_cdf(fitted, x))
    gaps = np.abs(reached - levels)
    return with_misfit(fitted, gaps.max(), [f"P(x <= {value:g})" for value in values], levels, reached, allowed)


def log_cdf(family: d.Univariate, x: g.Expr) -> Array:
    """The log CDF, by the bare formula where that is safe, since its guards cost several times as much."""
    if type(family) in QUICK_CDFS:
        with np.errstate(all="ignore"):
            return np.log(QUICK_CDFS[type(family)](x.value, **family._arrays()))
    may_be_outside = isinstance(family, d.Uniform | d.Pareto) or family.is_discrete
    return (family._tail(False, x) if may_be_outside else family._log_tail(False, x, **family.params)).value


def _start(choice: Choice, levels: Array, values: Array) -> tuple[dict[str, float], float]:
    """Parameters to search from, and a spread: from a line through the values against their standard scores."""
    form, (low, high) = choice.form, choice.range
    values = values + 0.5 * choice.is_discrete  # a count stands for the interval that rounds to it
    y = values if form.range == LINE else np.log(values / (1 - values) if form.range == UNIT else values)
    standard = choice.match(1, 1) if choice.location_scale else {}
    if choice.location_scale and form.range == LINE:
        standard |= dict(zip(choice.location_scale, (0.0, 1.0), strict=True))
        family = choice.family.unchecked({name: g.wrap(x) for name, x in standard.items()})
        with np.errstate(all="ignore"):
            scores = family._quantile(np.log(levels), np.log1p(-levels), **family._arrays())
    else:
        scores = LINES.get(choice.family, [scipy_special("ndtri")])[0](levels)
    centred = scores - scores.mean()
    spread = float(centred @ y / (centred @ centred)) if centred.any() else 1.0
    middle = float(y.mean() - spread * scores.mean())
    if choice.location_scale:
        return standard | dict(zip(choice.location_scale, (middle, spread), strict=True)) | {**choice.known}, spread
    if choice.family in LINES:
        line = LINES[choice.family][1](middle, spread)
        return dict(zip(choice.family.domains, line, strict=True)) | {**choice.known}, spread
    if form.range == LINE:
        return choice.match(middle, spread**2), spread
    if form.range == UNIT:
        mean = float(expit(np.array(middle / math.sqrt(1 + spread**2 / 3))))
        return choice.match(mean, mean * (1 - mean) / (1 + 1 / (mean * (1 - mean) * spread**2))), spread
    if choice.family is d.Gamma and spread > 1:  # a shape below 1 has a rate below the exponential's
        return {"shape": spread**-2, "rate": -math.log1p(-levels[-1]) / values[-1], **choice.known}, spread
    mean = min(math.exp(middle + min(spread, 1) ** 2 / 2), low + 0.99 * (high - low))
    return _feasible(choice, mean, (mean * spread) ** 2), spread


def _feasible(choice: Choice, mean: float, variance: float) -> dict[str, float]:
    least, most = choice.variances(mean)
    return choice.match(mean, min(max(variance, 1.1 * least), (least + most) / 2))


def most_likely(choice: Choice, values: Array, shares: Array) -> dict[str, float]:
    """The maximum likelihood estimate, from sorted distinct values. The search starts from their quartiles."""
    if choice.family in LIKELIEST and not choice.known:
        return dict(zip(choice.free, LIKELIEST[choice.family](values, shares), strict=True))
    if choice.family is d.Uniform:
        return {"low": values[0], "high": values[-1], **choice.known}
    if choice.family is d.Pareto:
        scale = choice.known.get("scale", values[0])
        return {"shape": 1 / (shares @ np.log(values / scale)), "scale": scale, **choice.known}
    if choice.is_discrete:
        mean = shares @ values
        start, spread = _feasible(choice, mean, shares @ np.square(values - mean)), 1.0
    else:
        start, spread = _start(choice, QUARTILES, np.interp(QUARTILES, shares.cumsum() - shares / 2, values))

    from scipy.optimize import minimize

    def loss(moves: Array) -> float:
        trial = {name: g.wrap(x) for name, x in _parameters(choice, start, spread, moves).items()}
        return float(np.nan_to_num(-choice.family.unchecked(trial).logpdf(g.wrap(values)) @ shares, nan=np.inf))

    with np.errstate(all="ignore"):
        best = minimize(loss, np.zeros(len(choice.free)), method="BFGS", jac="3-point", options={"gtol": 1e-7}).x
    return {name: float(x) for name, x in _parameters(choice, start, spread, best).items()}


def with_misfit(
    fitted: Any,
    misfit: float,
    what: Sequence[str] = (),
    stated: Iterable[float] = (),
    reached: Iterable[float] = (),
    allowed: float = 0.0,
) -> Any:
    """The fitted distribution with its `misfit` attached, after a warning if that is notable."""
    fitted.misfit = float(misfit)
    if not misfit <= NOTABLE_MISFIT + allowed:
        rows = "; ".join(f"{x} is {b:.3g}, not {a:.3g}" for x, a, b in zip(what, stated, reached, strict=True))
        message = f"The closest {fitted.family} is {fitted!r}, with a misfit of {misfit:.3g}: {rows}."
        warnings.warn(f"{message} If that matters, try another family.", MisfitWarning, stacklevel=4)
    return fitted
