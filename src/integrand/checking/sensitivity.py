"""How far conclusions move when a prior changes: by reweighting the draws where that is sound, or by a new fit."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from .. import distributions as d
from .. import graph as g
from ..graph import Array, Expr
from ..ir.snapshot import Quantity
from ..plan.sample import LARGE, Sample
from ..queries.conditioning import check_whole
from ..queries.fit import Fit, Query
from ..queries.stacking import each_of
from ..runtime.errors import Error, ModelError, listed
from ..runtime.frozen import frozen
from ..runtime.table import Row, Tabular
from . import alternatives as priors
from . import weights
from .alternatives import Change, PriorCheck

Priors = Sequence[str] | Mapping[str, d.Distribution | Sequence[d.Distribution]] | None

METHODS = ("auto", "reweight", "refit")
LEVELS = np.array([0.5, 0.025, 0.975])
NORMAL_WIDTH = 3.92  # of a 95% interval, in sds
MAX_SHAPE, MIN_EFFECTIVE_SHARE = 0.5, 0.25  # stricter than for a mean, since the ends of intervals are wanted
NOTABLE_SHIFT, NOTABLE_WIDENING = 0.2, 0.1
MOST_DRAWS, DRAWN_ELEMENTS, BLOCK_ELEMENTS = 2**15, 2**19, 2**22
ROWS_SHOWN = 30
ROUNDING = 1e-14  # a constant that is computed, such as the diagonal of a correlation matrix, varies by less


@frozen(eq=False)
class Outcome:
    """What one change does to every conclusion. The figures have rows for the estimate and the interval's ends."""

    prior: str
    change: str
    method: str  # "reweighted" or "refitted"
    figures: Array


@frozen(eq=False, repr=False)
class Sensitivity(Tabular):
    """The estimate is the median; for an event, its probability; and for a bounded whole number, its mean.

    `shift` is its move in posterior sds, and `width` is that of the new 95% interval over the old.
    """

    conclusions: list[str]
    baseline: Array
    scale: Array
    is_averaged: Array
    outcomes: list[Outcome]
    priors: dict[str, PriorCheck]
    remarks: list[str]

    formats = {
        "before": ".4g", "after": ".4g", "2.5%": ".4g", "97.5%": ".4g", "shift": "+z.2f", "width": ".2f", "method": "s",
    }  # fmt: skip

    @cached_property
    def _rows(self) -> list[Row]:
        rows = []
        for outcome in self.outcomes:
            (before, old_low, old_high), (after, low, high) = self.baseline, outcome.figures
            with np.errstate(all="ignore"):
                shift = np.where(_is_same(after, before), 0, (after - before) / self.scale)
                is_constant = _is_same(low, high) & _is_same(old_low, old_high)
                width = np.where(self.is_averaged | is_constant, np.nan, (high - low) / (old_high - old_low))
            for name, *figures in zip(self.conclusions, before, after, low, high, shift, width, strict=True):
                labels = {"conclusion": name, "prior": outcome.prior, "change": outcome.change}
                rows.append(labels | dict(zip(self.formats, [*map(float, figures), outcome.method], strict=True)))
        return rows

    @property
    def rows(self) -> list[Row]:
        """The whole table, as a dict for each conclusion and change."""
        return self._rows

    @property
    def sensitive(self) -> list[str]:
        """The conclusions that some change moves by a fifth of an sd, or makes a tenth wider or narrower."""
        return list(dict.fromkeys(row["conclusion"] for row in self.rows if _movement(row) > 1))

    @property
    def conflicts(self) -> list[str]:
        """The unknowns whose priors the data contradict."""
        return [name for name, each in self.priors.items() if each.is_in_conflict]

    def _shown(self) -> list[Row]:
        return self.rows if len(self.rows) <= ROWS_SHOWN else sorted(self.rows, key=_movement)[::-1][:ROWS_SHOWN]

    @property
    def notes(self) -> list[str]:
        """The lines under the table."""
        notes = []
        if len(self.rows) > ROWS_SHOWN:
            notes.append(f"These are the {ROWS_SHOWN} largest of {len(self.rows):,} moves; .to_frame() has all.")
        if self.sensitive:
            culprits = listed(row["prior"] for row in self.rows if _movement(row) > 1)
            notes.append(f"Sensitive to the prior of {culprits}: {listed(self.sensitive)}.")
        elif self.rows:
            notes.append(f"Nothing moves by {NOTABLE_SHIFT} sd, or in width by {NOTABLE_WIDENING:.0%}.")
        return [*notes, *filter(None, (_verdict(*item) for item in self.priors.items())), *self.remarks]


def _is_same(a: Array, b: Array) -> Array:
    return np.isclose(a, b, rtol=ROUNDING, atol=0)


def _movement(row: Row) -> float:
    """How far a conclusion moves or widens, on a scale where 1 is notable."""
    moves = [abs(row["shift"]) / NOTABLE_SHIFT, abs(row["width"] - 1) / NOTABLE_WIDENING]
    return max((move for move in moves if not math.isnan(move)), default=0)


def _verdict(name: str, check: PriorCheck) -> str:
    parts = []
    if math.isfinite(check.sd_ratio):
        short = f"short of the {priors.JUST_PROPER} of a just proper prior"
        rule = "so it is just proper" if check.is_just_proper else short
        parts.append(f"is {check.sd_ratio:.3g} times as wide as the posterior, {rule}")
    if check.is_in_conflict:
        parts.append(f"CONFLICTS WITH THE DATA (p = {check.conflict_p:.1g})")
    return f"The prior of {name} {'; it '.join(parts)}." if parts else ""


def sensitivity(posterior: Fit, conclusions: Sequence[Query], chosen: Priors, method: str) -> Sensitivity:
    if method not in METHODS:
        raise ModelError(f"method is {method!r}, but it must be one of {listed(map(repr, METHODS))}.")
    check_whole(posterior, "Sensitivity to the priors")
    names = conclusions or posterior.model.shown()
    quantities = [posterior.quantity(x) for x in names]
    varied = _changes(posterior, chosen)
    if not varied:
        raise ModelError("The model has no priors to vary.")
    changes = [change for each in varied.values() for change in each]
    pieces = [piece for quantity in quantities for piece in _pieces(quantity, posterior.draws)]
    baseline = _estimates(posterior, pieces)
    reweighted = {} if method == "refit" else _reweighted(posterior, changes, pieces, baseline)
    outcomes, remarks = [], posterior.cautions()
    for change in changes:
        try:
            outcomes.append(_outcome(posterior, change, pieces, reweighted.get(change), method))
        except Error as error:
            remarks.append(f"NO ANSWER for the prior of {change.old.name} changed to {change.label}. {error}")
    remarks += [priors.why_fixed(posterior.model.statement(name)) for name, each in varied.items() if not each]
    is_averaged = np.concatenate([np.full(x.size, _is_averaged(x)) for x in pieces])
    scale = [np.ravel(posterior.std(x)) if _is_averaged(x) else np.zeros(x.size) for x in pieces]
    return Sensitivity(
        [quantity.row_name(place) for quantity in quantities for place in range(quantity.expression.size)],
        baseline,
        np.where(is_averaged, np.concatenate(scale), (baseline[2] - baseline[1]) / NORMAL_WIDTH),
        is_averaged,
        outcomes,
        priors.check_priors(posterior, list(varied)),
        remarks,
    )


def _changes(posterior: Fit, chosen: Priors) -> dict[str, list[Change]]:
    """The changes to try, by the name of the unknown whose prior they replace."""
    made = list(posterior.model.statements)
    if chosen is None:
        chosen = [s.name for s in made if s.kind == "param" and not priors.is_structural(s, made)]
    chosen = [chosen] if isinstance(chosen, str) else chosen
    if not isinstance(chosen, Mapping | Sequence):
        raise ModelError(f"priors is {chosen!r}, but it must be a list of names, or map names to other priors.")
    found = {}
    for name in chosen:
        if (old := posterior.model.statement(name)).kind != "param":
            raise ModelError(f"{name} is not an unknown, so it has no prior to vary.")
        if isinstance(chosen, Mapping):
            given = chosen[name]
            others = given if isinstance(given, Sequence) else [given]
            found[name] = [priors.replaced(posterior, old, other) for other in others]
        else:
            found[name] = priors.powered(old)
    return found


def _pieces(quantity: Quantity, draws: int) -> list[Expr]:
    """The quantity in parts that are short enough for their draws to be sorted at once."""
    x, step = quantity.expression, max(BLOCK_ELEMENTS // draws, 1)
    return [x] if x.size <= step else [x.reshape(-1)[i : i + step] for i in range(0, x.size, step)]


def _is_averaged(x: Expr) -> bool:
    """Whether to show its mean, since the median of a few whole numbers hides all but the largest moves."""
    return g.kind(x) != "real" and bool(np.isfinite(g.bounds(x)).all())


def _estimates(posterior: Fit, pieces: list[Expr]) -> Array:
    """Rows for the estimate and the two ends of the interval, with a column for each element."""
    quantiles = each_of(posterior.source, pieces, lambda x: posterior.quantile(x, LEVELS))
    found = [each.astype(float).reshape(len(LEVELS), -1) for each in quantiles]
    for x, figures in zip(pieces, found, strict=True):
        if _is_averaged(x):
            figures[0] = np.ravel(posterior.prob(x) if g.kind(x) == "boolean" else posterior.mean(x))
    return np.concatenate(found, axis=1)


def _outcome(posterior: Fit, change: Change, pieces: list[Expr], figures: Array | None, method: str) -> Outcome:
    if figures is not None:
        return Outcome(change.old.name, change.label, "reweighted", figures)
    if method == "reweight":
        raise ModelError('It is too far from the present one for reweighting. Use method="auto".')
    return Outcome(change.old.name, change.label, "refitted", _estimates(change.refit(posterior), pieces))


def _reweighted(posterior: Fit, changes: list[Change], pieces: list[Expr], baseline: Array) -> dict[Change, Array]:
    """The figures under each change for which the weights are sound."""
    source = posterior.source
    size = max(sum(u.variable.size for s in posterior.model.statements for u in s.unknowns), *(x.size for x in pieces))
    count = min(DRAWN_ELEMENTS // size, MOST_DRAWS)  # independent draws are cheap
    is_own = source.solution.sampled is not None or count <= source.count
    sample = source.draws if is_own else Sample(source.solution, source.seed, count, source.threads, LARGE)
    shares = {change: found for change in changes if (found := _weights(sample, change)) is not None}
    if not shares:
        return {}
    even, start = np.full(sample.count, 1 / sample.count), 0
    figures = {change: baseline.copy() for change in shares}
    for x in pieces:
        values = sample.evaluate(x)[0].reshape(sample.count, -1).T
        order = np.argsort(values)
        ascending, columns = np.take_along_axis(values, order, 1), slice(start, start + x.size)
        plain = _weighted_estimates(ascending, even[order], _is_averaged(x))
        for change, share in shares.items():
            # The two share most of their Monte Carlo error, so their difference is added to the better baseline.
            with np.errstate(invalid="ignore"):
                moved = baseline[:, columns] + _weighted_estimates(ascending, share[order], _is_averaged(x)) - plain
            figures[change][:, columns] = np.clip(moved, *g.bounds(x))
        start += x.size
    return figures


def _weights(sample: Sample, change: Change) -> Array | None:
    """The importance weights that turn the draws into those under the new prior; None if they are too uneven."""
    if (log_ratio := change.log_ratio) is None or sample.count < weights.MIN_DRAWS:
        return None
    shares, shape = weights.smoothed(sample.evaluate(log_ratio)[0])
    return shares if shape <= MAX_SHAPE and weights.effective_share(shares) >= MIN_EFFECTIVE_SHARE else None


def _weighted_estimates(ascending: Array, shares: Array, is_averaged: bool) -> Array:
    below = shares.cumsum(1)
    places = np.stack([np.minimum((below < level).sum(1), below.shape[1] - 1) for level in LEVELS], 1)
    figures = np.take_along_axis(ascending, places, 1).T
    if is_averaged:
        figures[0] = (shares * ascending).sum(1)
    return figures
