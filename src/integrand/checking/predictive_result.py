"""The result of a predictive check, in figures, in words and as a picture."""

from __future__ import annotations

from dataclasses import field
from typing import TYPE_CHECKING

import numpy as np

from ..graph import Array
from ..queries.fit import Value
from ..runtime.frozen import frozen
from ..runtime.table import brief

if TYPE_CHECKING:
    from matplotlib.axes import Axes

TIES = 1e-12  # statistics that differ by less, relatively, differ only by the order of a sum
BINS = 50
BULK = (0.01, 0.99)  # replicates more than its width beyond it are not drawn: a prior's tails would flatten the rest
SPAN, LOG_TICKS = 15, 8  # on a linear axis, values whose tail is so many times their median crowd into a few bars
REPLICATED, OBSERVED = "#6a9bc3", "#b2332b"


@frozen(eq=False)
class PredictiveCheck:
    """A statistic of the data beside its values in replicates of them.

    `replicates` has a row for each draw. So has `observed`, if it depends on the unknowns.
    """

    label: str
    kind: str  # "prior", "posterior" or "mixed"
    observed: Value
    replicates: Array
    notes: list[str] = field(default_factory=list)

    @property
    def is_paired(self) -> bool:
        """Whether `observed` differs from draw to draw."""
        return np.ndim(self.observed) == self.replicates.ndim

    @property
    def p_value(self) -> Value:
        """The share of replicates at least as large as the data's value. Near 0 or near 1, the model misfits."""
        return self._share(np.greater)

    @property
    def p_lower(self) -> Value:
        """The share of replicates at least as small."""
        return self._share(np.less)

    def _share(self, is_beyond: np.ufunc) -> Value:
        counted = is_beyond(self.replicates, self.observed) | np.isclose(self.replicates, self.observed, TIES, 0)
        return counted.mean(0) if counted.ndim > 1 else float(counted.mean())

    def __repr__(self) -> str:
        observed = np.median(self.observed, axis=0) if self.is_paired else self.observed
        low, high = np.quantile(self.replicates, [0.025, 0.975], axis=0, method="inverted_cdf")
        lines = [
            f"{self.kind.capitalize()} predictive check of {self.label}, with {len(self.replicates):,} replicates",
            f"observed    {brief(observed)}{' (the median over draws)' if self.is_paired else ''}",
            f"replicates  95% from {brief(low)} to {brief(high)}",
            f"share at least as large {brief(self.p_value)}, at least as small {brief(self.p_lower)}",
        ]
        return "\n".join([*lines, *self.notes])

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the replicates against the data, and return the Matplotlib axes."""
        import matplotlib.pyplot as plt

        ax = plt.subplots(figsize=(6, 3.6), layout="constrained")[1] if ax is None else ax
        is_scalar = self.replicates.ndim == 1
        draw = (_pairs if self.is_paired else _histogram) if is_scalar else _intervals
        draw(self, ax)
        title = f"{self.kind.capitalize()} predictive check" + (f": p = {self.p_value:.3g}" if is_scalar else "")
        ax.set_title(title, loc="left")
        ax.legend(frameon=False)
        ax.spines[["top", "right"]].set_visible(False)
        return ax


def _linear_part(values: Array) -> float | None:
    """Where a log axis should turn linear, if the values span so many orders of magnitude that they need one."""
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    small, middle, large = np.quantile(sizes, [0.02, 0.5, 0.99]) if len(sizes) else (1, 1, 1)
    small = 10 * middle if values.min() < 0 < values.max() else small  # or one peak across 0 would look like two
    return float(10 ** np.floor(np.log10(max(small, large / 1e300)))) if large > SPAN * middle else None


def _histogram(check: PredictiveCheck, ax: Axes) -> None:
    values = check.replicates[np.isfinite(check.replicates)]
    if (lost := 1 - len(values) / len(check.replicates)) > 0:
        ax.set_title(f"{lost:.1%} are infinite", loc="right", fontsize="small")
    if linear := _linear_part(values):
        decades = np.log10(np.abs(values).max() / linear)
        ax.set_xscale("symlog", linthresh=linear, linscale=max(1, decades / LOG_TICKS))
        ax.locator_params(axis="x", numticks=LOG_TICKS)
    scale = ax.xaxis.get_transform()
    places = scale.transform(values)
    low, high = np.quantile(places, BULK, method="nearest") if len(values) else (0, 0)
    values = values[(places >= 2 * low - high - (low == high)) & (places <= 2 * high - low + (low == high))]
    low, high = (values.min(), values.max()) if len(values) else (0, 0)
    bins: int | Array = BINS
    if linear:
        first, last = scale.transform(np.array([low, high]))
        bins = scale.inverted().transform(np.linspace(first, last, BINS + 1))
    elif np.all(values == np.round(values)) and high - low < 2**50:
        width = np.ceil((high - low + 1) / BINS)
        bins = np.arange(low - 0.5, high + width, width)
        ax.locator_params(axis="x", integer=True)
    ax.hist(values, np.histogram_bin_edges(values, bins).tolist(), color=REPLICATED, label="replicates")
    ax.axvline(float(check.observed), color=OBSERVED, linewidth=2, label="observed")
    ax.set_xlabel(check.label, parse_math=False)
    ax.set_ylabel("replicates")


def _pairs(check: PredictiveCheck, ax: Axes) -> None:
    ax.scatter(check.observed, check.replicates, s=5, alpha=0.4, linewidths=0, color=REPLICATED, label="draws")
    if linear := _linear_part(np.append(check.observed, check.replicates)):
        ax.set_xscale("symlog", linthresh=linear)
        ax.set_yscale("symlog", linthresh=linear)
    ends = np.quantile(check.observed, [0, 1], method="nearest")
    ax.plot(ends, ends, color=OBSERVED, label="equal")
    ax.set_xlabel(f"{check.label}, observed", parse_math=False)
    ax.set_ylabel(f"{check.label}, replicated", parse_math=False)


def _intervals(check: PredictiveCheck, ax: Axes) -> None:
    replicates = check.replicates.reshape(len(check.replicates), -1)
    places = np.arange(replicates.shape[1])
    if linear := _linear_part(replicates):
        ax.set_yscale("symlog", linthresh=linear)
    for level, width in ((0.95, 1.2), (0.5, 4)):
        ends = np.quantile(replicates, [(1 - level) / 2, (1 + level) / 2], axis=0, method="nearest")
        ax.vlines(places, *ends, color=REPLICATED, linewidth=width, label=f"{level:.0%} of replicates")
    observed = np.median(check.observed, axis=0) if check.is_paired else check.observed
    ax.plot(places, np.ravel(observed), "o", color=OBSERVED, markersize=4, label="observed")
    ax.locator_params(axis="x", integer=True)
    ax.set_xlabel("element")
    ax.set_ylabel(check.label, parse_math=False)
