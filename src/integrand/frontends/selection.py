"""Which predictors belong in a regression, and estimates averaged over that choice."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .. import distributions as d
from .. import graph as g
from ..api.model import MAX_DRAWS, MIN_DRAWS, Model
from ..engines.subsets import Subsets, enumerate_models
from ..graph import Array, Expr
from ..plan.solve import read_count, read_seed
from ..runtime.errors import DataError, ModelError, UnreliableFitError, listed, require
from ..runtime.frozen import frozen
from ..runtime.random import stream
from ..runtime.table import as_text, printable

MAX_ENUMERATED = 20
MODELS_KEPT = 1000
MIN_ROWS = 4
INTERCEPT_SD = 10.0
CERTAIN = 100.0  # log odds that stand for a probability of 1: no data count so much against a predictor
INTERCEPT = "Intercept"

Seed = int | np.random.Generator | None

# The distribution of the response, given the linear predictor and, for the first, the residual sd.
FAMILIES: dict[str, Callable[..., d.Distribution]] = {
    "gaussian": d.Normal,
    "bernoulli": lambda eta: d.Bernoulli(g.expit(eta)),
    "poisson": lambda eta: d.Poisson(g.exp(eta)),
}


@frozen(eq=False)
class _Fit:
    """On standardised predictors. A row of coefficients has the intercept first."""

    method: str
    prior: str
    models: Array  # a row of indicators for each of the most probable, in order
    probabilities: Array
    inclusion: Array
    means: Array
    draw: Callable[[], tuple[Array, ...]]  # rows of coefficients, and any further parameter of the family
    problems: tuple[str, ...] = ()


@frozen(eq=False, repr=False)
class Selection:
    """A posterior over the subsets of the predictors. `selection[name]` holds a coefficient's averaged draws."""

    names: tuple[str, ...]
    family: str
    _centre: Array
    _spread: Array
    _fit: _Fit

    @property
    def method(self) -> str:
        """`"exact"` if every model was enumerated, and `"gibbs"` if they were sampled."""
        return self._fit.method

    @property
    def inclusion(self) -> dict[str, float]:
        """The probability that each predictor is in the model."""
        return dict(zip(self.names, self._fit.inclusion.tolist(), strict=True))

    @property
    def median_model(self) -> tuple[str, ...]:
        """The predictors that are at least as likely in as out (Barbieri and Berger 2004)."""
        return self._named(self._fit.inclusion >= 0.5)

    def best(self, count: int = 5) -> dict[tuple[str, ...], float]:
        """The most probable models, with their probabilities."""
        count = read_count("count", count, 1, MODELS_KEPT)
        return dict(zip(map(self._named, self._fit.models[:count]), self._fit.probabilities.tolist(), strict=False))

    @property
    def coefficients(self) -> dict[str, float]:
        """Posterior means on the scale of the data, in which a model counts a predictor that it leaves out as 0."""
        return dict(zip((INTERCEPT, *self.names), self._unscaled(self._fit.means).tolist(), strict=True))

    def __getitem__(self, name: str) -> Array:
        if name not in (names := (INTERCEPT, *self.names)):
            raise ModelError(f"No coefficient is called {name!r}. The names are {listed(names, 12)}.")
        return self._unscaled(self._draws[0])[:, names.index(name)]

    def predict(self, x: ArrayLike | Mapping[str, ArrayLike], seed: Seed = None) -> Array:
        """Model-averaged predictive draws, with a column for each row of new predictors."""
        if hasattr(x, "keys") or hasattr(x, "columns"):
            x = self._by_name(x)
        rows = _finite("x", x)
        if rows.ndim not in (1, 2) or rows.shape[-1] != len(self.names):
            raise DataError(f"x has shape {rows.shape}, but each new row needs {len(self.names)} predictors.")
        coefficients, *others = self._draws
        standard = (np.atleast_2d(rows) - self._centre) / self._spread
        g.check_batch(len(coefficients), standard.shape[:1])
        eta = coefficients[:, :1] + coefficients[:, 1:] @ standard.T
        drawn = FAMILIES[self.family](eta, *(other[:, None] for other in others)).sample(seed=read_seed(seed))
        return drawn if rows.ndim == 2 else drawn[:, 0]

    def __repr__(self) -> str:
        shares, means = {INTERCEPT: 1.0} | self.inclusion, self.coefficients
        table = [[name, f"{share:.3f}", f"{means[name]:.4g}"] for name, share in shares.items()]
        how = f"all {2 ** len(self.names):,} models enumerated" if self.method == "exact" else "models sampled"
        notes = [
            f"Median probability model: {listed(self.median_model, 12) or 'the intercept alone'}.",
            *(f"  {p:.3f}  {listed(names, 12) or 'the intercept alone'}" for names, p in self.best(3).items()),
            f"Method: {self.method} ({how}). Prior: {self._fit.prior}.",
        ]
        return "\n".join([as_text([["", "inclusion", "averaged mean"], *table], []), *map(printable, notes)])

    @cached_property
    def _draws(self) -> tuple[Array, ...]:
        return self._fit.draw()

    def _by_name(self, x: Any) -> Array:
        """From a data frame, a series or a mapping."""
        keys = {str(key): key for key in (x.columns if hasattr(x, "columns") else x.keys())}
        if not set(self.names) <= set(keys):
            raise DataError(f"The new rows need the columns {listed(self.names)}, but have {listed(keys)}.")
        columns = [_finite(name, x[keys[name]]) for name in self.names]
        if len({column.shape for column in columns}) > 1:
            raise DataError(f"The new rows need equally many values for each of {listed(self.names)}.")
        return np.stack(columns, axis=-1)

    def _named(self, is_in: Array) -> tuple[str, ...]:
        return tuple(self.names[j] for j in np.flatnonzero(is_in))

    def _unscaled(self, coefficients: Array) -> Array:
        slopes = coefficients[..., 1:] / self._spread
        return np.concatenate([coefficients[..., :1] - (slopes @ self._centre)[..., None], slopes], axis=-1)


def select_variables(
    x: ArrayLike,
    y: ArrayLike,
    family: str = "gaussian",
    names: Sequence[str] | None = None,
    inclusion: ArrayLike | Mapping[str, float] | None = None,
    scale: float = 1.0,
    draws: int = 4000,
    seed: Seed = None,
) -> Selection:
    """Weigh the regressions of y on every subset of the columns of x, an array or a data frame. Each has an intercept.

    Every size of model is equally probable, unless `inclusion` gives each predictor's prior probability. Gaussian
    slopes have Zellner's prior with g = n scale². In other families a standardised predictor's slope is N(0, scale).

    >>> found = ig.select_variables(frame[["age", "dose", "weight"]], frame["response"], seed=1)
    >>> found.inclusion, found.best(3), found.coefficients
    """
    if family not in FAMILIES:
        raise ModelError(f"family is {family!r}, but it must be one of {listed(map(repr, FAMILIES))}.")
    columns, response = _finite("x", x), _finite("y", y)
    if columns.ndim != 2 or not columns.shape[1] or response.shape != columns.shape[:1] or len(response) < MIN_ROWS:
        raise DataError(
            f"x has shape {columns.shape} and y has shape {response.shape}, but x needs a column for each predictor "
            f"and a row for each value of y, of which there must be {MIN_ROWS} or more."
        )
    labels = _labels(getattr(x, "columns", None) if names is None else names, columns.shape[1])
    if constant := [labels[j] for j in np.flatnonzero(np.ptp(columns, axis=0) == 0)]:
        raise DataError(f"{listed(constant)} never varies. Drop it: every model has an intercept already.")
    share = None if inclusion is None else _shares(inclusion, labels)
    centre, spread = columns.mean(axis=0), columns.std(axis=0)
    fit = _linear if family == "gaussian" else partial(_spike_and_slab, FAMILIES[family])
    options = _scale(scale), read_count("draws", draws, MIN_DRAWS, MAX_DRAWS), read_seed(seed)
    found = fit((columns - centre) / spread, response, share, *options)
    selection = Selection(labels, family, centre, spread, found)
    if found.problems:
        raise UnreliableFitError("\n".join(["The search over models failed its checks.", *found.problems]), selection)
    return selection


def _finite(name: str, values: object) -> Array:
    array = g.to_floats(values, name)
    require(np.isfinite(array), name, array, "variable selection needs finite numbers", "Drop that row, or fill it in.")
    return array


def _scale(value: object) -> float:
    number = g.to_floats(value, "scale")
    if number.shape or not 0 < number < math.inf:
        raise ModelError(f"scale is {value!r}, but it must be one finite number above 0.")
    return float(number)


def _shares(inclusion: object, labels: tuple[str, ...]) -> Array:
    """From one probability for all, or one for each predictor, in order or by name."""
    named = {str(key): value for key, value in inclusion.items()} if hasattr(inclusion, "items") else None
    if named is not None and set(named) != set(labels):
        raise ModelError(f"inclusion must name each of {listed(labels)}, but it names {listed(named)}.")
    shares = g.to_floats(inclusion if named is None else [named[name] for name in labels], "inclusion")
    if shares.shape not in ((), (len(labels),)) or not np.all((shares > 0) & (shares <= 1)) or np.all(shares == 1):
        raise ModelError(
            f"inclusion is {inclusion!r}, but it must be one number above 0 and below 1, or one for each of the "
            f"{len(labels)} predictors, of which some may be 1."
        )
    return np.broadcast_to(shares, len(labels))


def _labels(names: Iterable[object] | None, count: int) -> tuple[str, ...]:
    labels = tuple(f"x{j}" for j in range(count)) if names is None else tuple(map(str, names))
    if len(labels) != count or len({INTERCEPT, *labels}) != count + 1:
        raise ModelError(f"The {count} predictors need a name each, other than {INTERCEPT!r}, but have {labels}.")
    return labels


def _describe_sizes(share: Array | None) -> str:
    if share is None:
        return "every size of model equally probable"
    chances = f"{share.min():g}" + (f" to {share.max():g}" if np.ptp(share) else "")
    return f"each predictor in with probability {chances}"


def _linear(x: Array, y: Array, share: Array | None, scale: float, draws: int, seed: int) -> _Fit:
    """With a flat intercept and p(sigma) ∝ 1 / sigma, p(y | model) ∝ (1 + g)^(-k/2) (1 + g (1 - R²))^(-(n-1)/2)."""
    if np.ptp(y) == 0:
        raise DataError(f"Every value of y is {y[0]:g}, so there is nothing for a predictor to explain.")
    (n, count), zellner = x.shape, len(x) * scale**2
    table, sizes = np.column_stack([x, (y - y.mean()) / y.std()]), np.arange(count + 1)
    log_prior, odds = np.zeros(count + 1), np.zeros(count)
    if share is None:
        log_prior = np.array([math.lgamma(k + 1) + math.lgamma(count - k + 1) for k in sizes])
    else:
        with np.errstate(divide="ignore"):
            odds = np.minimum(np.log(share / (1 - share)), CERTAIN)
    subsets = Subsets(table.T @ table / n, log_prior - sizes * math.log1p(zellner) / 2, (n - 1) / 2, zellner, odds)
    prior = f"Zellner's with g = {zellner:g}, {_describe_sizes(share)}"
    if count > MAX_ENUMERATED:
        from ..engines.mcmc.gibbs.subsets import sample_models

        chains = sample_models(subsets, max(draws, MODELS_KEPT), seed)
        models = chains.values["included"] == 1
        drawn = _linear_draws(subsets, y, models[np.arange(draws) * len(models) // draws], seed)
        return replace(_from_draws(prior, models, drawn), problems=tuple(chains.problems))
    probabilities, slopes = enumerate_models(subsets)

    def bits(numbers: Array) -> Array:
        return (numbers[:, None] >> sizes[:-1]) % 2 == 1

    top = np.argpartition(-probabilities, min(MODELS_KEPT, len(probabilities) - 1))[:MODELS_KEPT]
    top = top[np.argsort(-probabilities[top], kind="stable")]
    chosen = stream(seed, "models").choice(len(probabilities), draws, p=probabilities)
    inclusion = np.array([probabilities.reshape(-1, 2, 2**j)[:, 1].sum() for j in range(count)]).clip(0, 1)
    means = np.concatenate([[y.mean()], y.std() * slopes * zellner / (1 + zellner)])
    draw = partial(_linear_draws, subsets, y, bits(chosen), seed)
    return _Fit("exact", prior, bits(top), probabilities[top], inclusion, means, draw)


def _linear_draws(subsets: Subsets, y: Array, models: Array, seed: int) -> tuple[Array, Array]:
    """The coefficients and sigma given each model, from their normal-inverse-χ² posterior."""
    rng, n, shrinkage = stream(seed, "coefficients"), len(y), subsets.g / (1 + subsets.g)
    slopes, sigma = np.zeros(models.shape), np.empty(len(models))
    distinct, which = np.unique(models, axis=0, return_inverse=True)
    for number, model in enumerate(distinct):
        rows, used = np.flatnonzero(which == number), np.flatnonzero(model)
        root = np.linalg.inv(np.linalg.cholesky(subsets.correlations[np.ix_(used, used)]))
        explained = root @ subsets.correlations[used, -1]
        sigma[rows] = np.sqrt(n * (1 - shrinkage * min(explained @ explained, 1)) / rng.chisquare(n - 1, len(rows)))
        noise = math.sqrt(shrinkage / n) * sigma[rows, None] * rng.standard_normal((len(rows), len(used)))
        slopes[np.ix_(rows, used)] = (shrinkage * explained + noise) @ root
    intercept = y.mean() + y.std() * sigma / math.sqrt(n) * rng.standard_normal(len(models))
    return np.column_stack([intercept, y.std() * slopes]), y.std() * sigma


def _spike_and_slab(
    family: Callable[[Expr], d.Distribution],
    x: Array,
    y: Array,
    share: Array | None,
    scale: float,
    draws: int,
    seed: int,
) -> _Fit:
    m = Model()
    chance = m.param("share", d.Beta(1, 1)) if share is None else np.where(share < 1, share, 0.5)
    included = m.param("included", d.Bernoulli(chance), shape=x.shape[1])
    if share is not None and np.any(share == 1):
        included = g.where(g.wrap(share < 1), included, 1)
    slopes = included * m.param("slab", d.Normal(0, scale), shape=x.shape[1])
    intercept = m.param(INTERCEPT, d.Normal(0, INTERCEPT_SD))
    m.observe("y", family(intercept + x @ slopes), y)
    post = m.fit(draws, seed, check=False)
    prior = (
        f"N(0, {scale:g}) for standardised slopes, N(0, {INTERCEPT_SD:g}) for the intercept, {_describe_sizes(share)}"
    )
    fit = _from_draws(prior, post[included] == 1, (post[g.concatenate([intercept, slopes])],))
    return replace(fit, problems=post.diagnostics.problems)


def _from_draws(prior: str, models: Array, drawn: tuple[Array, ...]) -> _Fit:
    distinct, counts = np.unique(models, axis=0, return_counts=True)
    top = np.argsort(-counts, kind="stable")[:MODELS_KEPT]
    shares = counts[top] / len(models)
    return _Fit(
        "gibbs", prior, distinct[top], shares, models.mean(axis=0), drawn[0].mean(axis=0), partial(tuple, drawn)
    )
