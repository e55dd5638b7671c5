"""The data beside replicates of them, in the picture that suits their family."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from ... import distributions as d
from ... import graph as g
from ...checking.likelihood import observations
from ...checking.predictive import posterior_check
from ...checking.replicates import Replicated, groups_by_size
from ...graph import Array
from ...ir import forward
from ...ir.recorded import Bracketed
from ...queries.fit import Fit
from ...runtime.errors import ModelError, listed
from ...runtime.frozen import frozen
from . import canvas

MAX_SEPARATE = 30  # up to this many values are shown one by one
FEWEST_TIMES = 10  # for a survival curve
MAX_BARS, TIMES = 40, 200
BAND = (0.025, 0.25, 0.75, 0.975)
BAND_LABEL = "replicates, 50% and 95%"
DATA_STYLE: dict[str, Any] = {"color": "black", "label": "data"}


def predictive(
    posterior: Fit,
    name: str | None = None,
    statistic: Callable[[Array], float] | None = None,
    ax: canvas.Target = None,
    kind: str | None = None,
) -> Axes:
    """The data beside replicates of them; with a `statistic`, its value in the data beside that in the replicates.

    `kind` is "values", "histogram", "rootogram", "calibration" or "survival". By default it suits the data.
    """
    statement, *rest = observations(posterior.model, name)
    if rest:
        raise ModelError(f"Say which data to check: {listed(s.name for s in (statement, *rest))}.")
    if statistic is not None:
        return posterior_check(posterior, statement.name, statistic).plot(canvas.one_panel(ax))
    shown = Replicated.of(posterior, statement)
    kinds = [kind for kind, picture in _PICTURES.items() if picture.can_draw(shown)]
    if kind is not None and kind not in kinds:
        raise ModelError(f"kind is {kind!r}, but {statement.name} can be drawn as {listed(map(repr, kinds))}.")
    kind = kind or next(kind for kind in kinds if _PICTURES[kind].suits(shown))
    axes = canvas.one_panel(ax)
    _PICTURES[kind].draw(axes, shown, canvas.text(statement.name))
    if shown.is_imputed and kind != "survival":
        canvas.remark(axes, "censored values are imputed")
    canvas.legend(axes)
    return axes


def _draw_intervals(ax: Axes, places: Array, replicates: Array, data: Array, width: float = 5) -> None:
    low, first, third, high = np.nanquantile(replicates, BAND, axis=0)
    ax.vlines(places, low, high, color="C0", alpha=0.35, linewidth=width, label=BAND_LABEL)
    ax.vlines(places, first, third, color="C0", alpha=0.7, linewidth=width)
    ax.plot(places, data, "o", markersize=4, **DATA_STYLE)


def _draw_values(ax: Axes, shown: Replicated, name: str) -> None:
    count = shown.data.shape[1]
    _draw_intervals(ax, np.arange(count), shown.replicates, shown.data[0], min(5, 150 / count))
    ax.set(xlabel="observation", ylabel=name, xlim=(-0.7, count - 0.3))
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)


def _edges(shown: Replicated, bins: int) -> Array:
    """The edges of the bins. They take in the data's outliers, since they are what a check is for."""
    data, replicates = shown.data[0], shown.replicates
    ends = [*canvas.window_of(replicates), *np.quantile(data, canvas.LEVELS[[0, -1]], method="inverted_cdf")]
    return canvas.bin_edges(min(ends), max(ends), bins, not np.any(data % 1) and not np.any(replicates[0] % 1))


def _draw_histograms(ax: Axes, shown: Replicated, name: str) -> None:
    edges = _edges(shown, int(np.clip(2 * shown.data.shape[1] ** (1 / 3) + 12, 10, 60)))
    low, first, third, high = np.quantile([canvas.histogram(row, edges) for row in shown.replicates], BAND, axis=0)
    ax.stairs(high, edges, baseline=low, fill=True, color="C0", alpha=0.25, label=BAND_LABEL)
    ax.stairs(third, edges, baseline=first, fill=True, color="C0", alpha=0.45)
    ax.stairs(canvas.histogram(shown.data[0], edges), edges, linewidth=1.2, **DATA_STYLE)
    ax.set(xlabel=name, ylabel="density", ylim=(0, None))
    ax.locator_params(axis="x", integer=_is_count(shown))


def _draw_rootogram(ax: Axes, shown: Replicated, name: str) -> None:
    """How often each count occurs, on a square-root scale, so that a misfit in the tail shows as well as one at 0."""
    least = min(shown.data[0].min(), np.nanmin(shown.replicates))
    bulk = max(np.quantile(shown.data[0], 0.9), np.nanquantile(shown.replicates, 0.9))
    most = max(shown.data[0].max(), np.nanquantile(shown.replicates, canvas.LEVELS[-1]))
    step = np.ceil((bulk - least + 1) / MAX_BARS)
    starts = np.arange(least, min(most + 1, least + step * MAX_BARS), step)
    data, *replicates = (np.histogram(x, np.append(starts, np.inf))[0] for x in (shown.data[0], *shown.replicates))
    _draw_intervals(ax, starts, np.array(replicates), data)
    ax.set_yscale("function", functions=(lambda y: np.sqrt(np.maximum(y, 0)), np.square))
    ax.set(xlabel=name, ylabel="rows, on a square-root scale", ylim=(0, None))
    ax.lines[-1].set_clip_on(False)
    ax.locator_params(axis="x", integer=True)
    remarks = {f"in steps of {step:,.0f}": step > 1, "the last holds all above": most >= starts[-1] + step}
    canvas.remark(ax, "; ".join(filter(remarks.get, remarks)))


def _draw_calibration(ax: Axes, shown: Replicated, name: str) -> None:
    """The share of successes, among rows that have about the same chance. Each draw makes its own groups."""
    trials, tables = shown.each(_trials(shown))[0], []
    means = np.broadcast_to(shown.moments[0] if shown.moments else shown.replicates.mean(0), shown.replicates.shape)
    for rows in zip(means, shown.data, shown.replicates, strict=True):
        groups = groups_by_size(rows[0] / np.maximum(trials, 1))
        tables.append(np.array([np.bincount(groups, x) for x in rows]) / np.maximum(np.bincount(groups, trials), 1))
    shares = np.array([table for table in tables if table.shape == tables[0].shape])  # ties can merge some groups
    chances, data, _ = shares.mean(0)
    _draw_intervals(ax, chances, shares[:, 2], data)
    ax.axline((chances[0], chances[0]), slope=1, color=canvas.MUTED, linewidth=0.8, linestyle="dashed", zorder=0)
    ax.set(xlabel="fitted chance, in groups of rows", ylabel=f"share of successes in {name}")


def _draw_survival(ax: Axes, shown: Replicated, name: str) -> None:
    """The Kaplan-Meier curve, over the survival curves of replicates that nothing censors."""
    from scipy import stats

    low, high = shown.limits
    estimate = stats.ecdf(stats.CensoredData.right_censored(low, high == np.inf)).sf
    start = 0.0 if min(low.min(), np.nanmin(shown.replicates)) >= 0 else low.min()
    times = np.linspace(start, low.max(), TIMES)
    curves = [1 - np.searchsorted(np.sort(x), times, "right") / len(x) for x in shown.replicates]
    least, first, third, most = np.quantile(curves, BAND, axis=0)
    ax.fill_between(times, least, most, color="C0", alpha=0.25, linewidth=0, label=BAND_LABEL)
    ax.fill_between(times, first, third, color="C0", alpha=0.45, linewidth=0)
    steps = np.append(start, estimate.quantiles), np.append(1, estimate.probabilities)
    ax.step(*steps, where="post", color="black", linewidth=1.2, label="data, Kaplan-Meier")
    ax.set(xlabel=name, ylabel="share surviving", ylim=(0, 1.02))


def _is_count(shown: Replicated) -> bool:
    return forward.is_whole(shown.statement.distribution)


def _trials(shown: Replicated) -> g.Expr:
    """The most that each value can be, if the values count successes; otherwise infinite."""
    family = shown.statement.distribution
    if family is None or not isinstance(support := family.support, d.Integers) or g.bounds(support.low) != (0, 0):
        return g.wrap(np.inf)
    counts_successes = support.high.is_constant and ("n" in family.params or g.bounds(support.high) == (1, 1))
    return support.high if counts_successes else g.wrap(np.inf)


def _has_trials(shown: Replicated) -> bool:
    return g.bounds(_trials(shown))[1] < np.inf


def _chances_vary(shown: Replicated) -> bool:
    """Whether there is a calibration to show. With one chance for all rows, only the counts' spread is left."""
    trials = shown.each(_trials(shown))[0]
    return trials.max() == 1 or np.ptp(trials) > 0 or bool(shown.moments and np.ptp(shown.moments[0][0]) > 0)


def _is_survival(shown: Replicated) -> bool:
    low, high = shown.limits
    return bool(np.all(np.isfinite(low) & ((low == high) | (high == np.inf))))


def _is_censored(shown: Replicated) -> bool:
    return isinstance(shown.statement.data, Bracketed) and shown.is_imputed and shown.data.shape[1] >= FEWEST_TIMES


@frozen
class _Picture:
    draw: Callable[[Axes, Replicated, str], None]
    can_draw: Callable[[Replicated], bool] = lambda _: True
    suits: Callable[[Replicated], bool] = lambda _: True


# The default is the first that can draw the data, and suits them.
_PICTURES = {
    "survival": _Picture(_draw_survival, _is_survival, _is_censored),
    "values": _Picture(_draw_values, suits=lambda shown: shown.data.shape[1] <= MAX_SEPARATE),
    "calibration": _Picture(_draw_calibration, _has_trials, _chances_vary),
    "rootogram": _Picture(_draw_rootogram, _is_count),
    "histogram": _Picture(_draw_histograms),
}
