"""A standard set of predictive checks, which asks nothing of the user. Passing them does not make a model right."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ..graph import Array
from ..ir import forward
from ..ir.statements import Statement
from ..queries.fit import Fit
from ..runtime.frozen import frozen
from .replicates import Replicated

RARE = 0.0025  # the share of replicates in each tail. With ten tails, a right model raises under one alarm in 40
FEWEST_VALUES = 8  # with fewer, no statistic but the spread means much


@frozen
class Finding:
    """One statistic of some data, beside its 95% interval in their replicates."""

    data: str
    statistic: str
    observed: float
    low: float
    high: float
    p_value: float  # the share of replicates at least as large
    complaint: str  # empty unless the data's value is rare


@np.errstate(all="ignore")
def findings(posterior: Fit, statement: Statement) -> list[Finding]:
    """The standard checks of some data. Residuals use each draw's own mean and sd, so that overfit is no misfit."""
    shown, found = Replicated.of(posterior, statement), []
    pairs = zip(_statistics(shown, shown.data), _statistics(shown, shown.replicates), strict=True)
    for (name, observed, too_low, too_high), (_, replicated, *_) in pairs:
        above, below = np.mean(replicated >= observed), np.mean(replicated <= observed)
        if np.isfinite(observed + replicated).all():
            complaint = too_high if above <= RARE else too_low if below <= RARE else ""
            low, high = np.quantile(replicated, [0.025, 0.975])
            found.append(Finding(statement.name, name, float(np.median(observed)), low, high, float(above), complaint))
    return found


def _statistics(shown: Replicated, y: Array) -> Iterator[tuple[str, Array, str, str]]:
    """A name, a value for each draw, and what it means if that of the data is too low and if it is too high."""
    mean, variance = shown.moments or (np.median(shown.data), np.ones(1))
    residuals = np.where(variance > 0, (y - mean) / np.sqrt(np.where(variance > 0, variance, 1)), 0)
    spread = np.square(residuals).mean(1)
    yield "variance of the residuals", spread, "is too little spread out", "is too spread out"
    if y.shape[1] < FEWEST_VALUES:
        return
    is_count = forward.is_whole(shown.statement.distribution) and shown.replicates.max() > 1
    if is_count and not (shown.data.all() and shown.replicates.all()):
        yield "share of zeros", (y == 0).mean(1), "has too few zeros", "has too many zeros"
    scaled = residuals / np.sqrt(np.where(spread > 0, spread, 1))[:, None]
    skewness = np.vecdot(np.square(scaled), scaled) / y.shape[1]
    yield "skewness of the residuals", skewness, "is skewed to the left", "is skewed to the right"
    yield "largest residual, in sds", np.abs(scaled).max(1), "", "has an outlier"
    if shown.groups.any():
        pairs = zip(shown.groups, scaled, strict=True)
        trend = np.array([(np.bincount(groups, row) ** 2 / np.bincount(groups)).sum() for groups, row in pairs])
        yield "trend of the residuals, χ²", trend, "", "has residuals that vary with the fitted mean"
