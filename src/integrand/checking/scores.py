"""How well a model predicts: leave-one-out cross-validation, and the deviance information criterion."""

from __future__ import annotations

import math
from dataclasses import field

import numpy as np

from .. import graph as g
from ..graph import Array, Expr
from ..ir.problem import total
from ..numerics import batches
from ..plan.sample import Sample, in_chunks
from ..queries.conditioning import check_whole
from ..queries.fit import Fit
from ..runtime.errors import ModelError, listed
from ..runtime.frozen import frozen
from . import likelihood, weights
from .folds import By, Folds
from .normal_rows import NormalRows
from .own_effects import OwnEffects
from .ownership import Ownership
from .refits import Refits

MAX_QUICK_REFITS = 50
MANY_FOLDS = 1000  # with more, only folds that have a heavy weight are smoothed
BLOCK_ELEMENTS = 2**22  # so many log likelihoods are held at a time
SMOOTHING_WIDTH = 4  # numbers held for each draw of a row
HEAVY_WEIGHT = 10  # times the mean. If none is heavier, even a tail of shape 0.9 adds only a fortieth to their sum
SMOOTHED_DRAWS = 10  # on normal models, smoothing makes up for an unseen share of about so many draws
NOTABLE_ERROR, MAX_ERROR = 0.002, 0.15  # in one term: worth integrating out the effects that it shares, and too much
NOISY_VARIANCE = 0.25  # of a log likelihood, from which 500 draws leave an error of over 0.02
TOLERATED_ERROR, TOLERATED_SHARE = 0.5, 0.1  # in the score: so much, or that share of its standard error

# For each fold: its log predictive density without and with it, its Pareto shape, and the error of the first.
FIELDS = "left_out", "fitted", "shape", "error"
SCORES = np.dtype([(name, float) for name in FIELDS])


@frozen(eq=False)
class Loo:
    """A cross-validated score, from `post.loo()`. Higher is better.

    The arrays run over the rows that count, statement after statement; with `by=`, over the groups in `labels`.
    """

    elpd: float  # the sum of each row's log predictive density, given all the others
    se: float
    p: float  # the effective number of parameters
    pointwise: Array  # summed over a weighted row's repeats
    pareto_k: Array
    refitted: list[str]  # the rows whose terms come from a fit without them
    unreliable: list[str]  # the rows whose terms cannot be trusted
    notes: list[str]
    repeats: Array  # how many rows each entry stands for
    labels: list[str] | None

    @property
    def reliable(self) -> bool:
        """Whether every row's term can be trusted."""
        return not self.unreliable

    def __repr__(self) -> str:
        count = f"{self.repeats.sum():,.0f} {'rows' if self.labels is None else 'groups'}"
        score = f"elpd_loo {self.elpd:.2f} ± {self.se:.2f} over {count}; p_loo {self.p:.2f}"
        return "\n".join(sorted([score, *self.notes], key=lambda line: not line.startswith("NOT SCORED")))


@frozen(eq=False)
class Dic:
    """Lower is better. In the output of BUGS, the fields are DIC, pD, Dbar and Dhat."""

    value: float
    p: float
    mean_deviance: float
    deviance_at_mean: float
    notes: list[str] = field(default_factory=list)

    def __float__(self) -> float:
        return self.value

    def __repr__(self) -> str:
        head = f"DIC {self.value:.2f}; pD {self.p:.2f}, Dbar {self.mean_deviance:.2f}, Dhat {self.deviance_at_mean:.2f}"
        return "\n".join([head, *self.notes])


def standard_error(terms: Array, repeats: Array) -> float:
    """The standard error of a sum of terms, each of which occurs `repeats` times."""
    if repeats.sum() <= 1 or not np.isfinite(terms).all():
        return math.nan
    return math.sqrt(repeats @ np.square(terms - np.average(terms, weights=repeats)))


def loo(posterior: Fit, name: str | None = None, refit: bool | None = None, by: By | None = None) -> Loo:
    """Of the log likelihood that a program computes, unless data are named, refitted or grouped."""
    stated = likelihood.stated(posterior.model)
    if stated is None or (name != stated.name and (name or refit or by is not None)):
        return observed_loo(posterior, name, refit, by)
    if refit or by is not None:
        raise ModelError(f"The rows of {name} cannot be refitted or grouped. Name the data, or sum {name} by group.")
    check_whole(posterior, "Cross-validation")
    by_draw = posterior.source.draws.evaluate(stated.expression.ravel())[0]
    if len(gaps := np.flatnonzero(~np.isfinite(by_draw).all(0))):
        raise ModelError(f"{stated.row_name(gaps[0])} is not finite in some draws. Check that it is given a value.")
    if len(by_draw) < weights.MIN_DRAWS:
        raise ModelError(f"Cross-validation needs {weights.MIN_DRAWS} draws or more, but there are {len(by_draw)}.")
    scores, ones = _reweighted(by_draw, posterior.source.threads), np.ones(by_draw.shape[1])
    terms, unreliable = scores["left_out"].copy(), [*map(stated.row_name, _doubtful(scores, ones))]
    notes = [*posterior.cautions(), f"The rows are those of {stated.name}, as the program computes it."]
    notes += _loo_notes([], unreliable, "To integrate out each row's own effects, name the data in post.loo.")
    error, effective = standard_error(terms, ones), float((scores["fitted"] - terms).sum())
    return Loo(float(terms.sum()), error, effective, terms, scores["shape"].copy(), [], unreliable, notes, ones, None)


def observed_loo(posterior: Fit, name: str | None = None, refit: bool | None = None, by: By | None = None) -> Loo:
    """Reweight the draws to leave out each fold, with its own effects integrated out; refit where that fails."""
    check_whole(posterior, "Cross-validation")
    folds = Folds.of(posterior, name, by)
    if not len(folds) or posterior.draws < weights.MIN_DRAWS:
        raise ModelError(
            f"Cross-validation needs some data and {weights.MIN_DRAWS} draws or more, but there are {len(folds)} rows "
            f"and {posterior.draws} draws."
        )
    scores, effects = _scores(posterior, folds)
    terms, doubtful = scores["left_out"].copy(), _doubtful(scores, folds.repeats)
    if refit is None:
        refit = posterior.solution.sampled is None and len(doubtful) <= MAX_QUICK_REFITS
    refits, refitted, unreliable = Refits(posterior, folds, effects), list[str](), list[str]()
    for fold, label in zip(doubtful, folds.names(doubtful), strict=True):
        term = refits.log_density(fold) if refit else None
        terms[fold] = terms[fold] if term is None else term
        (unreliable if term is None else refitted).append(label)
    remedy = "A fit without them did not settle it." if refit else "post.loo(refit=True) fits without each."
    notes = [*posterior.cautions(), *likelihood.unscored(posterior.model), *_loo_notes(refitted, unreliable, remedy)]
    notes += likelihood.scored_whole(folds.statements)
    elpd, effective = float(folds.repeats @ terms), float(folds.repeats @ (scores["fitted"] - terms))
    error, pointwise, shapes = standard_error(terms, folds.repeats), terms * folds.repeats, scores["shape"].copy()
    return Loo(elpd, error, effective, pointwise, shapes, refitted, unreliable, notes, folds.repeats, folds.labels)


def _scores(posterior: Fit, folds: Folds) -> tuple[Array, OwnEffects | None]:
    """Each fold's `SCORES`: from plain reweighting, and then better where something can be integrated out."""
    sample, scores = posterior.source.draws, _plain_scores(posterior.source.draws, folds)
    for statement, rows in folds.by_statement(np.arange(len(folds))) if folds.series else ():
        if statement in folds.series:
            scores[rows] = _reweighted(folds.series[statement].log_likelihoods(posterior), sample.threads)
    fitted, ownership = scores["fitted"].copy(), Ownership.of(folds, scores["error"] > NOTABLE_ERROR)
    is_sole, has_label = (ownership.is_sole, ownership.has_label) if ownership else np.zeros((2, len(folds)), bool)
    _distrust(scores, has_label)  # until it is summed out, since values that are never drawn leave no tail
    if effects := OwnEffects.of(folds, ownership):
        noisy = _integrate_out(scores, effects, sample, effects.folds, is_sole)
        if 2 * len(noisy) < len(effects.folds):
            _integrate_out(scores, effects, sample, noisy, is_sole)
    for statement, rows in folds.by_statement(_doubtful(scores, folds.repeats)) if folds.labels is None else ():
        if statement not in folds.series and (normal := NormalRows.of_effects(posterior, statement)):
            is_its_own = folds.source == folds.source[rows[0]]
            scores[is_its_own] = _reweighted(normal.log_likelihoods(posterior), sample.threads)
    scores["fitted"] = np.where(has_label, scores["fitted"], fitted)  # p counts a fold's own effects, but no labels
    return scores, effects


def _plain_scores(sample: Sample, folds: Folds) -> Array:
    scores, left = np.zeros(len(folds), SCORES), np.arange(len(folds))
    if len(folds) > MANY_FOLDS:
        scores, is_even = _unsmoothed(sample, folds.log_likelihood(left))
        left = left[~is_even]
    step = max(BLOCK_ELEMENTS // sample.count, 1)
    for block in (left[start : start + step] for start in range(0, len(left), step)):
        scores[block] = _reweighted(sample.evaluate(folds.log_likelihood(block))[0], sample.threads)
    return scores


@np.errstate(all="ignore")
def _unsmoothed(sample: Sample, terms: Expr) -> tuple[Array, Array]:
    """The scores from raw weights, in one pass over the draws; and whether they stand, since no weight is heavy."""
    first = sample.evaluate(terms, rows=1)[0][0]
    outputs, values = sample.prepare([g.exp(first - terms)])
    evaluate = batches.evaluator(outputs, list(values), sample.count, sample.threads)
    step = max(BLOCK_ELEMENTS // SMOOTHING_WIDTH // terms.size, 1) if values else sample.count
    totals, inverses, largest = np.zeros((3, terms.size))
    for start in range(0, sample.count, step):
        (ratios,) = evaluate(*(value[start : start + step] for value in values.values()))
        totals, largest = totals + ratios.sum(0), np.maximum(largest, ratios.max(0))
        inverses += np.reciprocal(ratios, out=ratios).sum(0)
    count, scores = sample.count if values else 1, np.zeros(terms.size, SCORES)
    scores["left_out"], scores["fitted"] = first - np.log(totals / count), first + np.log(inverses / count)
    scores["shape"] = np.nan
    return scores, (largest < _heavy_share(sample.count) * sample.count * totals / count) & np.isfinite(inverses)


def _integrate_out(scores: Array, effects: OwnEffects, sample: Sample, wanted: Array, is_sole: Array) -> Array:
    """Rescore these folds without their own effects. Returns those whose terms vary enough to be worth more draws."""
    is_noisy = np.zeros(len(scores), bool)
    for some, by_draw, is_accurate in effects.log_likelihoods(sample, wanted) if len(wanted) else ():
        scores[some[is_accurate]] = _reweighted(by_draw, sample.threads)[is_accurate]
        _distrust(scores, some[~is_accurate & is_sole[some]])
        if len(by_draw) < sample.count:
            is_noisy[some[is_accurate]] = by_draw[:, is_accurate].var(0) > NOISY_VARIANCE
    return np.flatnonzero(is_noisy)


def _distrust(scores: Array, which: Array) -> None:
    scores["shape"][which] = scores["error"][which] = np.inf


def _heavy_share(draws: int) -> float:
    """The share of a fold's weights from which one draw counts as heavy."""
    return min(HEAVY_WEIGHT / draws, 1 / 20)


def _reweighted(by_draw: Array, threads: int | None) -> Array:
    """The `SCORES` of each column of log likelihoods.

    A ratio times its likelihood is 1, so a row's weighted likelihoods sum to the draws, but for the smoothing.
    """
    draws = len(by_draw)

    @np.errstate(all="ignore")
    def score(_: int, rows: slice) -> Array:
        terms = np.ascontiguousarray(by_draw[:, rows].T)
        lifts, log_totals, shapes = weights.smoothing(-terms)
        left_out = np.log(draws + np.expm1(lifts).sum(1)) - log_totals
        is_heavy = ~(-terms.min(1) - log_totals < math.log(_heavy_share(draws)))
        errors = np.zeros(len(terms))
        errors[is_heavy] = np.maximum(-np.log1p(-weights.unseen_share(terms[is_heavy])) - SMOOTHED_DRAWS / draws, 0)
        errors[is_heavy & ((shapes > weights.shape_limit(draws)) | ~(errors < MAX_ERROR))] = np.inf
        return np.column_stack([left_out, weights.log_sums(terms) - math.log(draws), shapes, errors])

    return in_chunks(score, by_draw.shape[1], (len(FIELDS),), threads, SMOOTHING_WIDTH * draws).view(SCORES)[:, 0]


def _doubtful(scores: Array, repeats: Array) -> Array:
    """The fewest folds to distrust so that the others' errors, which all have one sign, add up to little.

    Where that is over a quarter of them, any other with a heavy tail has passed by chance, as in a lasso with few rows.
    """
    errors, se = scores["error"] * repeats, standard_error(scores["left_out"], repeats)
    order = np.argsort(errors)
    is_doubtful = np.zeros(len(scores), bool)
    is_doubtful[order] = np.cumsum(errors[order]) > np.fmax(TOLERATED_ERROR, TOLERATED_SHARE * se)
    return np.flatnonzero(is_doubtful | ((scores["shape"] > weights.PRIOR_SHAPE) & (is_doubtful.mean() > 1 / 4)))


def _loo_notes(refitted: list[str], unreliable: list[str], remedy: str) -> list[str]:
    why = "changes the posterior too much for reweighting to follow"
    notes = [f"Leaving out any of {listed(refitted)} {why}, so the model was fitted without each."] if refitted else []
    if unreliable:
        notes.append(
            f"THIS SCORE IS UNRELIABLE, and probably too high: leaving out any of {listed(unreliable)} {why}. Each is "
            f"an outlier, or most of what is known of some unknown. {remedy}"
        )
    return notes


def dic(posterior: Fit, name: str | None) -> Dic:
    """Spiegelhalter, Best, Carlin and van der Linde (2002), with the unknowns' means on their declared scales."""
    check_whole(posterior, "DIC")
    deviance = -2 * total(likelihood.pointwise(s).sum() for s in likelihood.observations(posterior.model, name))
    parents = g.variables(deviance)
    if discrete := [x.name for x in parents if g.kind(x) != "real"]:
        raise ModelError(
            f"DIC puts the posterior mean in place of each unknown, which makes no sense for the discrete "
            f"{listed(discrete)}. Use post.loo()."
        )
    means = {x: posterior.mean(x) for x in parents}
    at_mean = float(g.evaluate_at([deviance], means)[0])
    if not math.isfinite(at_mean):
        lacking = [x.name for x, mean in means.items() if not np.isfinite(mean).all()]
        reason = f"{listed(lacking)} has no posterior mean" if lacking else "the data are impossible at the mean"
        raise ModelError(f"There is no DIC, since {reason}. Use post.loo().")
    sample = posterior.source.best_sample(deviance)
    mean = float(np.average(sample.evaluate(deviance)[0], weights=sample.weights))
    notes = [*posterior.cautions(), *likelihood.unscored(posterior.model)]
    if mean < at_mean:
        notes.append("pD is negative: the posterior mean is a poor estimate here, so DIC misleads. Use post.loo().")
    return Dic(2 * mean - at_mean, mean - at_mean, mean, at_mean, notes)
