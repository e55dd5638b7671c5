"""Several models of the same data: Bayes factors, posterior probabilities, cross-validation, and averaging."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from .. import distributions as d
from .. import graph as g
from ..distributions.univariate import Univariate
from ..graph import Array
from ..plan.solve import read_seed
from ..queries.evidence import Evidence, log_evidence
from ..queries.fit import Fit, Query
from ..runtime.errors import DataError, Error, ModelError, listed, require
from ..runtime.frozen import frozen
from ..runtime.table import Row, Tabular
from . import likelihood
from .averaging import Average
from .same_data import TOLERANCE, Record, check_same, record_of, stated_records
from .scores import Loo, loo, observed_loo, standard_error

Result = TypeVar("Result")


def compare(posteriors: Mapping[str, Fit], prior: Mapping[str, float] | None = None) -> Comparison:
    """Compare fits of the same data. `prior` gives each model's prior probability, or weight; by default, equal."""
    if not isinstance(posteriors, Mapping) or len(posteriors) < 2:
        raise ModelError('compare needs two or more fits by name, as in ig.compare({"null": post0, "trend": post1}).')
    for name, posterior in posteriors.items():
        if not isinstance(posterior, Fit):
            raise ModelError(f"{name} is a {type(posterior).__name__}, but compare needs the result of m.fit().")
    stated = stated_records({name: posterior.model for name, posterior in posteriors.items()})
    records = stated or {name: record_of(posterior.model) for name, posterior in posteriors.items()}
    check_same(records)
    if not stated:
        _check_same_masses(posteriors)
    return Comparison(dict(posteriors), _prior(list(posteriors), prior), records)


def _check_same_masses(posteriors: Mapping[str, Fit]) -> None:
    """Refuse to set a probability against a density, since their ratio changes with the units of the data."""
    (first, reference), *others = ((name, _with_density(posterior)) for name, posterior in posteriors.items())
    for name, values in others:
        if len(values) != len(reference) or not np.allclose(values, reference, rtol=TOLERANCE, atol=0):
            odd = listed(f"{value:g}" for value in np.setxor1d(values, reference)) or "some values"
            raise DataError(
                f"{first} and {name} cannot be compared: one has a point mass at {odd}, where the other gives a "
                "density, so the result would change with the units. Give both the point mass, or observe "
                "ig.rounded(y, step) in both."
            )


def _with_density(posterior: Fit) -> Array:
    """The distinct exact values to which the model gives a density and not a probability."""
    found = []
    for s in likelihood.observations(posterior.model):
        assert s.distribution is not None
        low, high = likelihood.limits(s)
        values = low.reshape(s.shape + s.distribution.event_shape)
        has_density = (low == high) & ~_is_mass(s.distribution, values).reshape(low.shape)
        rows = likelihood.counted_rows(s)
        found.append(low[rows][has_density[rows]])
    return np.unique(np.concatenate(found))


def _is_mass(family: d.Distribution, values: Array) -> Array:
    if family.event_shape:
        return np.full(values.shape, family.is_discrete)
    if isinstance(family, Univariate) and family.is_discrete:
        with np.errstate(invalid="ignore"):
            return np.broadcast_to(family.could_give(values), values.shape)
    if isinstance(family, d.Mixture) and len(family.parts) == 1:
        spread = np.repeat(values[..., None], family.params["weights"].shape[-1], -1)
        return np.asarray(_is_mass(family.parts[0], spread).any(-1))
    return np.asarray(np.any([np.zeros(values.shape, bool), *(_is_mass(part, values) for part in family.parts)], 0))


def _prior(names: list[str], prior: Mapping[str, float] | None) -> dict[str, float]:
    prior = dict.fromkeys(names, 1.0) if prior is None else prior
    if not isinstance(prior, Mapping) or set(prior) != set(names):
        raise ModelError(f"prior must map each of {listed(map(str, names), 20)} to a probability, but it is {prior!r}.")
    shares = g.to_floats([prior[name] for name in names], "prior")
    require((shares >= 0) & (shares < np.inf), "prior", shares, "a prior probability must be finite, and 0 or more")
    if shares.ndim != 1 or not shares.any():
        raise DataError(f"prior is {prior!r}, but it needs one number for each model, and some above 0.")
    return dict(zip(names, (shares / shares.sum()).tolist(), strict=True))


@frozen(eq=False, repr=False)
class Comparison(Tabular):
    """Each score is computed when it is first needed. The table leaves out what a model lacks, and says why."""

    posteriors: dict[str, Fit]
    prior: dict[str, float]
    _records: dict[str, Record]

    formats = {
        "log_evidence": ".3f", "error": ".2g", "bayes_factor": ".4g", "probability": ".4g",
        "elpd_loo": ".2f", "p_loo": ".1f", "elpd_diff": ".2f", "se_diff": ".2f",
    }  # fmt: skip

    def _each(self, compute: Callable[[Fit], Result]) -> dict[str, Result | Error]:
        found: dict[str, Result | Error] = {}
        for name, posterior in self.posteriors.items():
            try:
                found[name] = compute(posterior)
            except Error as error:
                found[name] = error
        return found

    @cached_property
    def _evidence(self) -> dict[str, Evidence | Error]:
        return self._each(lambda posterior: log_evidence(posterior, "auto"))

    @cached_property
    def _loo(self) -> dict[str, Loo | Error]:
        is_stated = all(likelihood.stated(posterior.model) for posterior in self.posteriors.values())
        return self._each(loo if is_stated else observed_loo)

    def _needed(self, found: Mapping[str, Result | Error], name: str) -> Result:
        if name not in found:
            raise ModelError(f"No model is called {name!r}. They are {listed(map(str, found), 20)}.")
        if isinstance(result := found[name], Error):
            raise type(result)(f"In {name}: {result}")
        return result

    @property
    def evidence(self) -> dict[str, Evidence]:
        """Each model's log marginal likelihood, with its error."""
        return {name: self._needed(self._evidence, name) for name in self.posteriors}

    @property
    def loo(self) -> dict[str, Loo]:
        """Each model's leave-one-out cross-validation."""
        return {name: self._needed(self._loo, name) for name in self.posteriors}

    @property
    def probabilities(self) -> dict[str, float]:
        """Each model's posterior probability. Raises, with the reason, if any has no evidence."""
        with np.errstate(divide="ignore"):
            logs = np.log(list(self.prior.values())) + [each.value for each in self.evidence.values()]
        return dict(zip(self.posteriors, np.exp(logs - np.logaddexp.reduce(logs)).tolist(), strict=True))

    def bayes_factor(self, name: str, against: str) -> float:
        """How many times likelier the data are under the first model than under the second."""
        with np.errstate(over="ignore"):
            return float(np.exp(self._needed(self._evidence, name).value - self._needed(self._evidence, against).value))

    def average(
        self, x: Query | Mapping[str, Query] | Callable[[Any], Query | Array], seed: int | None = None
    ) -> Average:
        """A quantity averaged over the models, by their posterior probabilities.

        `x` is a name that they share, a mapping from each model's name to its own query, or a function that takes a
        posterior and gives a query or an array of draws.
        """
        if isinstance(x, Mapping) and set(x) != set(self.posteriors):
            raise ModelError(f"Give the quantity for each of {listed(map(str, self.posteriors), 20)}.")
        queries = {
            name: x[name] if isinstance(x, Mapping) else x(posterior) if callable(x) else x
            for name, posterior in self.posteriors.items()
        }
        key = next(iter(self.posteriors.values())).source.seed if seed is None else read_seed(seed)
        return Average.of(self.posteriors, queries, self.probabilities, key)

    def predict(self, what: object = None, seed: int | None = None, data: object = None) -> Array:
        """Predictive draws averaged over the models. `what` may be a function from a posterior to a distribution."""
        return self.average(lambda post: post.predict(what(post) if callable(what) else what, seed, data), seed).draws

    @property
    def rows(self) -> list[Row]:
        """The table, as a dict for each model."""
        evidence, scores = self._evidence_columns(), self._loo_columns()
        return [{"model": str(name), **evidence[name], **scores[name]} for name in self.posteriors]

    def _evidence_columns(self) -> dict[str, dict[str, float]]:
        known = {name: each for name, each in self._evidence.items() if isinstance(each, Evidence)}
        columns = ("log_evidence", "error", "bayes_factor", "probability")
        table = {name: dict.fromkeys(columns, math.nan) for name in self.posteriors}
        shares = self.probabilities if len(known) == len(table) else {}
        for name, each in known.items():
            best = max(known, key=lambda name: known[name].value)
            factor = self.bayes_factor(name, best) if len(known) > 1 else math.nan
            table[name] = dict(zip(columns, (each.value, each.error, factor, shares.get(name, math.nan)), strict=True))
        return table

    def _loo_columns(self) -> dict[str, dict[str, float]]:
        known = {name: each for name, each in self._loo.items() if isinstance(each, Loo)}
        columns = ("elpd_loo", "p_loo", "elpd_diff", "se_diff")
        table = {name: dict.fromkeys(columns, math.nan) for name in self.posteriors}
        for name, each in known.items():
            best = max(known, key=lambda name: known[name].elpd)
            error = math.nan
            if self._leaves_out_alike and self._records[name].pairs_with(self._records[best]):
                error = standard_error((each.pointwise - known[best].pointwise) / each.repeats, each.repeats)
            gap = each.elpd - known[best].elpd if self._leaves_out_alike else math.nan
            table[name] = dict(zip(columns, (each.elpd, each.p, gap, error), strict=True))
        return table

    @property
    def _leaves_out_alike(self) -> bool:
        return len({score.repeats.sum() for score in self._loo.values() if isinstance(score, Loo)}) <= 1

    @property
    def notes(self) -> list[str]:
        """The lines under the table."""
        notes = ["The Bayes factor is against the model with the most evidence, and elpd_diff against the best elpd."]
        if len(set(self.prior.values())) > 1:
            notes.append(f"Prior probabilities: {listed((f'{k} {p:.3g}' for k, p in self.prior.items()), 20)}.")
        if not self._leaves_out_alike:
            notes.append("The models split the data into rows differently, so their elpds cannot be compared.")
        for name, score in self._loo.items():
            failures = [str(result) for result in (self._evidence[name], score) if isinstance(result, Error)]
            notes += [f"{name}: {note}" for note in failures + (score.notes if isinstance(score, Loo) else [])]
        return notes
