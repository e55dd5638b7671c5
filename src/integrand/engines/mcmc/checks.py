"""The gates on a run, and what to tell the user when it fails them."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from ...graph import Array
from ...runtime.errors import element_name, listed
from ...runtime.frozen import frozen
from .diagnostics import Mapper, rank_diagnostics
from .settings import Budgets, Gates


@frozen
class Diagnostics:
    """The worst figures of a run, and the limits that applied."""

    rhat: float
    rhat_of: str
    ess_bulk: float
    ess_tail: float
    divergences: int
    rhat_limit: float
    ess_limit: float
    passed: bool
    evaluations: int = 0  # of the gradient, with a sweep counted as one

    @property
    def shortfall(self) -> float:
        """About how many times longer the run would have to be."""
        ratios = [
            self.ess_limit / self.ess_bulk,
            self.ess_limit / self.ess_tail,
            (self.rhat - 1) / (self.rhat_limit - 1),
        ]
        return float(np.nan_to_num(np.max(ratios), nan=math.inf))

    @property
    def is_near(self) -> bool:
        """Whether the run passed, or would have if it were twice as long."""
        return self.passed or (self.shortfall < 2 and not self.divergences)

    @property
    def is_stuck(self) -> bool:
        return not self.rhat < Budgets.stuck_rhat

    @property
    def worst(self) -> dict[str, float]:
        """The figures that a fit reports."""
        return {key: getattr(self, key) for key in ("rhat", "ess_bulk", "ess_tail", "divergences")}

    @property
    def brief(self) -> str:
        return f"R-hat {self.rhat:.4g}, ESS {min(self.ess_bulk, self.ess_tail):.0f}, {self.divergences} divergences"


def limits(draws: int, unknowns: int) -> tuple[float, float, int]:
    """For R-hat, ESS and divergences. The worst of many healthy figures strays as the log of their count."""
    widening = (1 + math.log(max(unknowns / 10, 1)) / 10) * max(Gates.full_draws / draws, 1)
    return 1 + Gates.rhat_excess * widening, Gates.least_ess / widening, int(Gates.divergent_share * draws)


def check(
    series: Mapping[str, Array], diverging: Array, discrete: Collection[str] = (), mapper: Mapper = map
) -> tuple[Diagnostics, list[str]]:
    """Gate named arrays of shape (chains, draws, ...). Returns the figures, and a sentence for each failed gate."""
    flat = [
        (_without_settled(x) if name in discrete else x).reshape(*diverging.shape, -1) for name, x in series.items()
    ]
    rhats, bulks, tails = np.concatenate([_figures(x, mapper) for x in flat], axis=1)
    rhat_limit, ess_limit, divergence_limit = limits(diverging.size, len(rhats))
    divergences, sizes, problems = int(diverging.sum()), np.minimum(bulks, tails), []
    if not (rhats <= rhat_limit).all():
        problems.append(
            f"The chains disagree about {_listed(series, rhat_limit - rhats)}: R-hat is up to {rhats.max():.4g}, and "
            f"the limit is {rhat_limit:.3f}. The data may not identify these unknowns, or the posterior may be "
            "improper or have several modes. Give them more informative priors, or remove redundant ones."
        )
    if not (sizes >= ess_limit).all():
        problems.append(
            f"The chains move too slowly through {_listed(series, sizes - ess_limit)}: as few as {sizes.min():.0f} "
            f"draws are effective, and {ess_limit:.0f} are needed. Use priors with lighter tails, write the model in "
            "unknowns that the data tell apart, or ask for more draws."
        )
    if divergences > divergence_limit:
        problems.append(
            f"{divergences} of {diverging.size} draws followed a divergence, and the limit is {divergence_limit}; they "
            f"gather at unusual values of {_listed(series, _divergent_pull(flat, diverging))}. The density has a neck, "
            "a jump or a NaN there. Keep scales away from zero with their priors, write effects as "
            "location + scale * z, or declare the bounds outside which the density is undefined."
        )
    r, b, t = int(np.argmax(rhats)), int(np.argmin(bulks)), int(np.argmin(tails))
    worst = float(rhats[r]), _name(series, r), float(bulks[b]), float(tails[t])
    return Diagnostics(*worst, divergences, rhat_limit, ess_limit, not problems), problems


def _without_settled(x: Array) -> Array:
    """An element that nearly always has one value, the same in chains that started apart, is known well enough.

    Its R-hat and effective size would rest on a handful of excursions, and fail by chance.
    """
    usual = np.median(x[0, :: math.isqrt(x.shape[1])], axis=0)
    is_settled = (x != usual).mean(axis=1).max(axis=0) <= Gates.rare
    return np.where(is_settled, usual, x) if is_settled.any() else x


def _figures(x: Array, mapper: Mapper) -> Array:
    figures = rank_diagnostics(x, mapper)
    suspects = np.flatnonzero(np.abs(x[0, 0] - x[-1, -1]) <= Gates.rounding * np.abs(x[0, 0]))
    constant = suspects[np.ptp(x[:, :, suspects], axis=(0, 1)) <= Gates.rounding * np.abs(x[0, 0, suspects])]
    figures[:, constant] = np.array([[1], [x.shape[0] * x.shape[1]], [x.shape[0] * x.shape[1]]])
    return figures


def _divergent_pull(flat: Sequence[Array], diverging: Array) -> Array:
    """Negative for the elements whose divergent draws lie furthest to one side of their other draws."""
    pulls = np.concatenate([np.abs((x < np.median(x[diverging], axis=0)).mean(axis=(0, 1)) - 0.5) for x in flat])
    return 0.9 * pulls.max() - pulls - 1e-9


def _name(series: Mapping[str, Array], index: int) -> str:
    for name, x in series.items():  # noqa: B007
        if index < x[0, 0].size:
            break
        index -= x[0, 0].size
    return element_name(name, tuple(int(i) for i in np.unravel_index(index, x.shape[2:])))


def _listed(series: Mapping[str, Array], margins: Array) -> str:
    """The elements whose margin is negative or NaN, worst first."""
    margins = np.nan_to_num(margins, nan=-math.inf)
    failing = np.argsort(margins)[: np.count_nonzero(margins < 0)]
    return listed(_name(series, int(i)) for i in failing)
