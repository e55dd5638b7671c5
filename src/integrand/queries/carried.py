"""Whether a fit leans on a prior that was fitted to an earlier posterior, further out than that posterior was read."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from .. import distributions as d
from .. import graph as g
from ..distributions.numerical import Numerical, NumericalArray
from ..graph import Expr
from ..graph.special import scipy_special
from ..ir.statements import Statement
from .source import Source

LEAST_MASS = 1e-7  # a quadrature's tails are trusted this far
JOINT_MASS = 1e-3  # and a mixture that was fitted to draws, this far
MAX_SWAY = 0.15  # posterior sds


def beyond_priors(source: Source, statements: Sequence[Statement]) -> Iterator[str]:
    """Past where it was read, a prior's log density may be wrong by about e + e² / 2, at e log units beyond.

    To first order, such an error moves a mean by its covariance with the unknown. So data that are far sharper than
    the prior may go some way out, and others may not.
    """
    for s in statements:
        if s.kind == "param" and s.distribution and not s.is_inherited:
            for excess, mass in _excesses(s.distribution, s.expression):
                if _sway(source, s.expression, g.clip(excess, 0, 1e50).sum()) > MAX_SWAY:
                    yield (
                        f"The data take {s.name} further into a tail of its prior than the earlier posterior was read "
                        f"(a probability of {mass:.1g}), so the answer would rest on a guess at that tail. The old and "
                        "new data conflict. Fit them in one model."
                    )


def _sway(source: Source, x: Expr, excess: Expr) -> float:
    """The largest shift in the mean of an element, in its posterior sds."""
    from .estimates import Estimates

    points = Estimates(source).points(g.concatenate([(excess + g.square(excess) / 2).ravel(), x.ravel()]))
    centred = points.values - np.average(points.values, 0, points.weights)
    covariances, variances = (
        np.average(centred[:, 1:] * y, 0, points.weights) for y in (centred[:, :1], centred[:, 1:])
    )
    return float(np.max(np.abs(covariances) / np.sqrt(np.maximum(variances, np.finfo(float).tiny))))


def _excesses(family: d.Distribution, x: Expr) -> Iterator[tuple[Expr, float]]:
    """How many log units less probable x is than the prior's last trusted tail; and the mass of that tail."""
    if isinstance(family, Numerical):
        mass = float(family.params["resolution"].value.max()) if "resolution" in family.params else LEAST_MASS
        yield np.log(mass) - g.minimum(family.log_cdf(x), family.log_sf(x - family.is_discrete)), mass
    elif isinstance(family, NumericalArray) and x.shape == family.event_shape:
        # The distance to the nearest component, in its own sds, and half the χ² that holds all but the tail.
        whitened = (np.linalg.inv(family.factors) * (family.scores(x) - family.params["means"])[:, None, :]).sum(-1)
        limit = scipy_special("gammainccinv")(whitened.shape[-1] / 2, JOINT_MASS)
        yield 0.5 * g.square(whitened).sum(-1).min() - limit, JOINT_MASS
    elif isinstance(family, d.Truncated):
        yield from _excesses(family.parts[0], x)
