"""A posterior as ArviZ's data tree."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from arviz_base import dict_to_dataset
from xarray import Dataset, DataTree

from .. import __version__
from ..checking import likelihood, replicates
from ..engines.mcmc.settings import CHAINS
from ..graph import Array, Expr
from ..ir.problem import total
from ..ir.statements import Statement
from ..queries import prediction
from ..queries.fit import Fit
from ..runtime.errors import ModelError

Coordinates = Sequence[Sequence[str | int] | None]  # for each leading axis

SAMPLE_DIMS = ["chain", "draw"]
MAX_POINTWISE = 2**27  # numbers in the log likelihood of one set of data: a gigabyte
RENAMED_STATISTICS = {"log_density": "lp", "steps": "n_steps"}  # as the first release saved them


def to_arviz(posterior: Fit) -> DataTree:
    """The tree's groups of data hold only the rows that count, each as often as its weight says."""
    statements = posterior.model.statements
    drawn = {s.name: posterior[s.name] for s in statements if s.kind in ("param", "derive") or s.unknowns}
    observed = {s: rows for s in statements if s.kind == "observe" and (rows := _rows(posterior, s)).size}
    affordable = {s: rows for s, rows in observed.items() if _is_affordable(posterior, s, rows)}
    by_row = {
        "log_likelihood": {s.name: posterior[_log_likelihood(s, rows)] for s, rows in affordable.items()},
        "posterior_predictive": dict(_replicates(posterior, affordable)),
    }
    by_draw = {
        "posterior": drawn,
        "log_prior": {s.name: posterior[_log_prior(s)] for s in statements if s.kind != "observe" and s.factors},
        "sample_stats": _statistics(posterior),
    }
    # An event leaves chains of unequal lengths, which an array cannot hold.
    chains = CHAINS if posterior.event is None and posterior.draws % CHAINS == 0 else 1
    attrs = {
        "inference_library": "integrand",
        "inference_library_version": __version__,
        "method": posterior.method,
        "failed_checks": " ".join(posterior.diagnostics.problems),
    }
    names, labels = _Names(statements), {s.name: s.labels for s in statements}
    row_labels = {s.name: _row_labels(posterior, s, rows) for s, rows in observed.items()}
    groups = {
        group: names.dataset(
            {name: x.reshape(chains, -1, *x.shape[1:]) for name, x in arrays.items()},
            row_labels if group in by_row else labels if group == "posterior" else {},
            SAMPLE_DIMS,
            attrs,
        )
        for group, arrays in (by_draw | by_row).items()
        if arrays
    }
    if observed:
        data = {s.name: replicates.recorded(replicates.select(s, rows)) for s, rows in observed.items()}
        groups["observed_data"] = names.dataset(data, row_labels, [], attrs)
    return DataTree.from_dict(groups)


def _rows(posterior: Fit, statement: Statement) -> Array:
    """The flat positions of the rows to export, in the data's shape unless some are missing or repeated."""
    is_short = 1 <= likelihood.weights_of(statement).sum() <= min(replicates.MAX_ROWS, MAX_POINTWISE / posterior.draws)
    if statement.weights is not None and is_short and replicates.has_whole_weights(statement):
        rows = replicates.repeats(statement)
    else:
        rows = np.arange(len(likelihood.weights_of(statement))).reshape(statement.shape)
    is_counted = np.isin(rows, likelihood.counted_rows(statement))
    return rows if is_counted.all() else rows[is_counted]


def _is_affordable(posterior: Fit, statement: Statement, rows: Array) -> bool:
    assert statement.distribution is not None
    is_whole = statement.weights is not None and replicates.has_whole_weights(statement)
    count = likelihood.weights_of(statement).sum() if is_whole else rows.size
    if is_large := posterior.draws * count * np.prod(statement.distribution.event_shape) > MAX_POINTWISE:
        warnings.warn(
            f"The log likelihood and replicates of {statement.name} are left out, as they would take over a gigabyte "
            "each. post.loo() needs neither.",
            stacklevel=5,
        )
    return not is_large


def _log_likelihood(statement: Statement, rows: Array) -> Expr:
    """The terms of these rows. Fractional weights cannot be written out as repeats, so they multiply."""
    terms = likelihood.of_rows(statement, rows.ravel()).reshape(rows.shape)
    return terms if replicates.has_whole_weights(statement) else terms * likelihood.weights_of(statement)[rows]


def _replicates(posterior: Fit, observed: Mapping[Statement, Array]) -> Iterator[tuple[str, Array]]:
    for number, (s, rows) in enumerate(observed.items()):
        with contextlib.suppress(ModelError):  # a family of the user's own may have no sampler
            yield (
                s.name,
                prediction.replicates(posterior, replicates.select(s, rows), posterior.source.seed, ("arviz", number)),
            )


def _log_prior(statement: Statement) -> Expr:
    return total(factor.log_density for factor in statement.factors)


def _statistics(posterior: Fit) -> dict[str, Array]:
    """The sampler's statistics. If it kept no log density, `lp` is the whole model's, on the declared scales."""
    if (sampled := posterior.solution.sampled) is None:
        return {}
    found = {RENAMED_STATISTICS.get(name, name): x[posterior.kept] for name, x in sampled.statistics.items()}
    if "lp" in found or not sampled.factors:
        return found
    return found | {"lp": posterior[posterior.whole_problem().log_density]}


def _row_labels(posterior: Fit, statement: Statement, rows: Array) -> Coordinates:
    """The user's own names for the rows, if no row is repeated."""
    if rows.ndim != 1 or len(np.unique(rows)) < len(rows):
        return ()
    names = [name[len(statement.name) + 1 : -1] for name in likelihood.row_names(posterior.model, statement, rows)]
    if len(set(names)) < len(names):
        return ()
    return (list(map(int, names)) if all(map(str.isdecimal, names)) else names,)


class _Names:
    """A tree's names may hold no slash, and those of variables must differ from those of the sample's axes."""

    def __init__(self, statements: Sequence[Statement]) -> None:
        names = [s.name for s in statements]
        self._renamed: dict[str, str] = {}
        for name in names:
            if "/" in name or name in SAMPLE_DIMS:
                new = name.replace("/", "_")
                while new in (*names, *SAMPLE_DIMS, *self._renamed.values()):
                    new += "_"
                self._renamed[name] = new

    def dataset(
        self,
        arrays: Mapping[str, Array],
        labels: Mapping[str, Coordinates],
        sample_dims: list[str],
        attrs: Mapping[str, str],
    ) -> Dataset:
        data, dims, coords = dict[Any, Any](), dict[Any, Any](), dict[Any, Any]()
        for name, values in arrays.items():
            new = self._renamed.get(name, name)
            data[new], dims[new] = values, [f"{new}_dim_{i}" for i in range(values.ndim - len(sample_dims))]
            labelled = zip(dims[new], labels.get(name, ()), strict=False)
            coords |= {dim: list(axis) for dim, axis in labelled if axis is not None}
        return dict_to_dataset(
            data, attrs=dict(attrs), coords=coords, dims=dims, sample_dims=sample_dims, check_conventions=False
        )
