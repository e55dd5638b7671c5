"""The table of a posterior, as text, HTML or a data frame. Only the rows that are shown are computed."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np

from .. import graph as g
from ..engines.mcmc import diagnostics
from ..graph import Array, Expr
from ..ir.snapshot import Quantity, Snapshot
from ..queries.estimates import Estimates, Moments
from ..queries.fit import central_levels
from ..queries.marginals import ROUNDING
from ..queries.source import Source
from ..queries.stacking import stackable
from ..runtime.blas import one_blas_thread_for
from ..runtime.errors import listed
from ..runtime.frozen import frozen
from ..runtime.table import as_html, as_text

if TYPE_CHECKING:
    import pandas as pd

    from .pooling import Pooler

MAX_ROWS = 40  # a longer table shows only the start of each long array
ROWS_OF_LONG_ARRAY = 6
BATCH_ELEMENTS = 2**23
LARGE_ARRAY = 5000  # elements; from here on it pays to cut the solution down to the rows in hand


@frozen
class Rows:
    names: list[str]
    columns: dict[str, Array]
    notes: list[str]


class Summary:
    """Medians and central intervals first, then the mean, the sd, and how accurate they are.

    It prints the start of each long array. `to_dict()` and `to_frame()` have every row.
    """

    def __init__(
        self, estimates: Estimates, model: Snapshot, quantities: Sequence[Quantity], level: float, notes: Sequence[str]
    ) -> None:
        self._model = model
        self._estimates, self._quantities, self._level, self.notes = estimates, quantities, level, list(notes)
        self._pooler: Pooler | None = None

    def _columns(self, estimates: Estimates, x: Expr) -> tuple[dict[str, Array], Moments]:
        """The figures of each element of x, flat."""
        levels = [0.5, *central_levels(self._level)]
        names, moments = ["median", *(f"{100 * end:g}%" for end in levels[1:])], estimates.moments(x)
        columns = dict(zip(names, estimates.quantile(x, np.array(levels)), strict=True))
        columns |= {"mean": moments.mean, "sd": moments.sd, "mcse": moments.error}
        if estimates.source.solution.sampled:
            chains = estimates.chains(x, estimates.points(x).values)
            figures = np.full((3, *x.shape), np.nan) if chains is None else diagnostics.rank_diagnostics(chains)
            columns |= {"ess_bulk": figures[1], "ess_tail": figures[2], "r_hat": figures[0]}
        return {name: np.broadcast_to(values, x.shape).ravel() for name, values in columns.items()}, moments

    def _rows(self, estimates: Estimates, quantity: Quantity, places: Array, x: Expr) -> Rows:
        (columns, moments), names = self._columns(estimates, x), [quantity.row_name(place) for place in places]
        notes = [_why_lacking(quantity.name, names, moments, self._model)] if moments.reason else []
        if moments.caution:
            notes.append(f"{quantity.name}: {moments.caution}.")
        return Rows(names, columns, notes)

    def _shown(self) -> Iterator[tuple[Rows, int]]:
        """Each quantity's rows, and the number left out."""
        rows = [(quantity, defined_places(quantity.expression)) for quantity in self._quantities]
        is_long = sum(len(places) for _, places in rows) > MAX_ROWS
        rows = [(quantity, places) for quantity, places in rows[:MAX_ROWS] if len(places)]
        pieces = [(q, _first_unknown(q.expression, x) if is_long and len(x) > MAX_ROWS // 2 else x) for q, x in rows]
        for (_, places), found in zip(rows, self._batch(pieces), strict=True):
            yield found, len(places) - len(found.names)

    def _batch(self, pieces: Sequence[tuple[Quantity, Array]]) -> list[Rows]:
        expressions = [
            q.expression if len(places) == q.expression.size else g.take(q.expression, g.wrap(places))
            for q, places in pieces
        ]
        estimates = self._estimates_for(expressions)
        with one_blas_thread_for(sum(x.size for x in expressions)):
            estimates.prepare([x for x in expressions if estimates.source.is_sampled(x)])
            found: dict[int, Rows] = {}
            for group in stackable(estimates.source, expressions):
                columns, moments = self._columns(estimates, g.stack([expressions[i].reshape(()) for i in group]))
                for row, i in enumerate([] if moments.reason or moments.caution else group):  # a note needs one owner
                    quantity, (place,) = pieces[i]
                    found[i] = Rows([quantity.row_name(place)], {name: x[[row]] for name, x in columns.items()}, [])
            return [found.get(i) or self._rows(estimates, *pieces[i], x) for i, x in enumerate(expressions)]

    def _estimates_for(self, expressions: list[Expr]) -> Estimates:
        """Estimates that avoid drawing every one of very many groups, where these few rows do not need them."""
        source, event = self._estimates.source, self._estimates.event
        sizes = (node.size for node in g.walk(source.solution.expand(*expressions)) if not node.is_constant)
        groups = sum(x.size for x in source.solution.conditionals)  # a few hundred can have a large, dense factor
        if groups < LARGE_ARRAY or max(sizes, default=0) < LARGE_ARRAY:
            return self._estimates
        from .narrowing import narrowed
        from .pooling import Pooler

        self._pooler = self._pooler or Pooler(LARGE_ARRAY)
        solution = narrowed(source.solution, expressions + ([] if event is None else [event]), self._pooler)
        return Estimates(Source(solution, source.seed, source.count, source.threads), event)

    def cells(self) -> tuple[list[list[str]], list[str]]:
        """The table as it is printed, heading first, and the lines under it."""
        table: list[list[str]] = []
        notes: list[str] = []
        for rows, omitted in self._shown():
            if not table:
                table.append(["", *rows.columns])
            table += [
                [name, *_format_row({k: v[i] for k, v in rows.columns.items()})] for i, name in enumerate(rows.names)
            ]
            if omitted:
                table.append([f"... {omitted:,} more", *[""] * len(rows.columns)])
            notes += rows.notes
        if len(self._quantities) > MAX_ROWS:
            notes.append(f"{len(self._quantities) - MAX_ROWS:,} more quantities are in summary().to_frame().")
        return table, [*self.notes, *notes]

    def __repr__(self) -> str:
        return as_text(*self.cells())

    def _repr_html_(self) -> str:
        return as_html(*self.cells())

    def to_dict(self) -> dict[str, dict[str, float]]:
        """Every row, by name."""
        step = max(BATCH_ELEMENTS // self._estimates.source.count, 1)
        batches: list[list[tuple[Quantity, Array]]] = [[]]
        for quantity in self._quantities:
            defined = defined_places(quantity.expression)
            for start in range(0, len(defined), step):
                if sum(len(places) for _, places in batches[-1]) >= step:
                    batches.append([])
                batches[-1].append((quantity, defined[start : start + step]))
        return {
            name: {column: float(values[i]) for column, values in rows.columns.items()}
            for batch in batches
            for rows in self._batch(batch)
            for i, name in enumerate(rows.names)
        }

    def to_frame(self) -> pd.DataFrame:
        """Every row, as a pandas data frame."""
        import pandas as pd

        return pd.DataFrame.from_dict(self.to_dict(), orient="index")


def _why_lacking(quantity: str, rows: list[str], moments: Moments, model: Snapshot) -> str:
    """It names the rows that lack a moment, or the whole quantity if they all do."""
    lacking = list(compress(rows, ~np.isfinite(np.broadcast_to(np.ravel(moments.sd), len(rows)))))
    whose = lacking if 0 < len(lacking) < len(rows) else [quantity]
    what = "sd" if np.isfinite(moments.mean).all() else "mean or sd"
    verb, each = ("have", "for each, ") if len(whose) > 1 else ("has", "")
    return f"{listed(whose)} {verb} no {what} to report: {each}{model.renumbered(moments.reason)}."


def defined_places(x: Expr) -> Array:
    """The flat positions of all but those elements that are NaN by construction, as in a ragged array."""
    is_hole = np.isnan(x.value).ravel() if x.is_constant else np.zeros(x.size, bool)
    for piece, places in _scattered(x):
        if piece.is_constant:
            is_hole[places[np.broadcast_to(np.isnan(piece.value), places.shape)]] = True
    return np.flatnonzero(~is_hole)


def _first_unknown(x: Expr, places: Array) -> Array:
    """The rows that stand for a long array. In a series with gaps, those are the imputed values and not the data."""
    is_unknown = np.zeros(x.size, bool)
    for piece, filled in _scattered(x):
        is_unknown[filled] |= not piece.is_constant
    unknown = places[is_unknown[places]]
    return (unknown if len(unknown) else places)[:ROWS_OF_LONG_ARRAY]


def _scattered(x: Expr) -> list[tuple[Expr, Array]]:
    """The pieces of an array that is assembled from several, each with its flat positions if those are fixed."""
    pairs = zip(x.args[::2], x.args[1::2], strict=True) if x.applies(g.scatter) else ()
    return [(piece, index.value.astype(np.intp)) for piece, index in pairs if index.is_constant]


def _format_row(row: dict[str, float]) -> list[str]:
    """Enough digits to show about a hundredth of the interval's width, and no more."""
    _, low, high, *_ = row.values()
    if not 0 < (width := high - low) < math.inf:
        width = max(abs(row["median"]), 1e-300) if math.isfinite(row["median"]) else 1
    decimals = 2 - math.floor(math.log10(width / 4)) if high != low else 6

    is_skewed = low > 0 and round(row["median"], decimals) == 0  # over several orders of magnitude

    def number(value: float) -> str:
        if value == 0 or not math.isfinite(value):
            return f"{value:zg}"
        if is_skewed:
            return f"{value:.3g}"
        if -3 <= decimals <= 8 and abs(value) < 1e12 and high != low:
            return f"{value:z.{max(decimals, 0)}f}"
        size = min(abs(value), max(abs(low), abs(high)) or math.inf)  # a mean far outside the interval needs no more
        return f"{value:.{min(max(math.floor(math.log10(size)) + decimals + 1, 3), 15)}g}"

    formats = {"mcse": "{:.2g}", "ess_bulk": "{:.0f}", "ess_tail": "{:.0f}", "r_hat": "{:.3f}"}
    if high == low and math.isfinite(row["sd"]):  # a nearly certain event, whose interval says nothing of its digits
        row = row | {"sd": row["sd"] * (row["sd"] > ROUNDING * abs(row["mean"]))}
        formats["sd"] = "{:.3g}"
    return [
        ("-" if math.isnan(value) else formats[name].format(value)) if name in formats else number(value)
        for name, value in row.items()
    ]
