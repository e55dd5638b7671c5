"""A quantity averaged over models: the mixture of its posteriors."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ..graph import Array
from ..queries.fit import Fit, Query, Value, central_levels, read_levels
from ..runtime.errors import ModelError
from ..runtime.frozen import frozen
from ..runtime.random import stream
from ..runtime.table import brief


@frozen(eq=False)
class _Component:
    probability: float
    draws: Array
    moments: Callable[[], tuple[Value, Value]]  # the mean and sd, from a closed form where there is one


@frozen(eq=False)
class Average:
    """A quantity averaged over models, from `Comparison.average`. `np.asarray` of it gives its draws."""

    components: list[_Component]
    seed: int

    @classmethod
    def of(
        cls,
        posteriors: Mapping[str, Fit],
        queries: Mapping[str, Query | Array],
        probabilities: Mapping[str, float],
        seed: int,
    ) -> Average:
        found = {name: _component(name, post, queries[name], probabilities[name]) for name, post in posteriors.items()}
        if len({each.draws.shape[1:] for each in found.values()}) > 1:
            shapes = ", ".join(f"{each.draws.shape[1:]} in {name}" for name, each in found.items())
            raise ModelError(f"The quantity must have one shape in every model, but it has {shapes}.")
        return cls([each for each in found.values() if each.probability > 0], seed)

    @cached_property
    def draws(self) -> Array:
        """As many as the shortest fit has, in random order. Each model gives its share, to the nearest draw."""
        rng, count = stream(self.seed, "averaging"), min(len(each.draws) for each in self.components)
        edges = np.cumsum([each.probability for each in self.components])[:-1]
        counts = np.bincount(
            np.searchsorted(edges, (np.arange(count) + rng.random()) / count), minlength=len(edges) + 1
        )
        chosen = [rng.choice(each.draws, n, replace=False) for each, n in zip(self.components, counts, strict=True)]
        return rng.permutation(np.concatenate(chosen))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.draws, dtype, copy=copy)

    def mean(self) -> Value:
        """The mean over models; for an event, its probability."""
        with np.errstate(invalid="ignore"):
            return sum(each.probability * each.moments()[0] for each in self.components)

    def std(self) -> Value:
        """The sd, with the spread between the models in it."""
        centre, moments = self.mean(), [(each.probability, *each.moments()) for each in self.components]
        with np.errstate(invalid="ignore"):
            return np.sqrt(sum(share * (np.square(sd) + np.square(mean - centre)) for share, mean, sd in moments))

    def quantile(self, q: ArrayLike) -> Value:
        """From all the draws of every model. With several levels, they run along the first axis."""
        values = np.concatenate([each.draws for each in self.components]).astype(float)
        shares = np.concatenate([np.full(len(c.draws), c.probability / len(c.draws)) for c in self.components])
        return np.quantile(values, read_levels(q), axis=0, weights=shares, method="inverted_cdf")

    def median(self) -> Value:
        """The median over models."""
        return self.quantile(0.5)

    def interval(self, level: float = 0.95) -> Array:
        """The lower and upper ends of the central interval."""
        return np.asarray(self.quantile(central_levels(level)))

    def __repr__(self) -> str:
        figures = (self.median(), *self.interval(), self.mean(), self.std())
        return "Averaged over models: median {}, 95% from {} to {}; mean {}, sd {}".format(*map(brief, figures))


def _component(name: str, posterior: Fit, query: Query | Array, probability: float) -> _Component:
    if isinstance(query, np.ndarray) and query.shape[:1] == (posterior.draws,):
        return _Component(probability, query, lambda: (query.mean(0), query.std(0)))
    if isinstance(query, str) and query not in posterior.model:
        raise ModelError(
            f"{name} has nothing called {query!r}. Where a model fixes it, say so with m.derive({query!r}, value), or "
            "give a mapping from each model's name to its own quantity."
        )
    x = posterior.expression(query)
    return _Component(probability, posterior[x], lambda: (posterior.mean(x), posterior.std(x)))
