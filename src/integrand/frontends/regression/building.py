"""`ig.regression`: from formulas and a table to the statements of an ordinary model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, Literal

import numpy as np

from ... import distributions as d
from ...ir.statements import check_distribution
from ...runtime.blas import one_blas_thread
from ...runtime.errors import ModelError
from ...tables.partitions import as_partitions
from .design import Design
from .draft import Request, draft
from .families import FAMILIES, choose
from .formula import joined
from .model import RegressionModel
from .rows import read_formulas, usable_rows


@one_blas_thread()
def regression(
    formula: str | Sequence[str],
    data: object,
    family: str = "gaussian",
    link: str | None = None,
    priors: Mapping[str, d.Distribution | float | Mapping[str, d.Distribution]] | None = None,
    graph: object = None,
    default_priors: Literal["wide", "weak"] = "wide",
    quantile: float | None = None,
) -> RegressionModel:
    """A regression in Bambi's syntax, such as `y ~ x + (1 + x | g)`, on a pandas or Polars frame or a dict of columns.

    A list of formulas models other parameters too: `["y ~ x", "sigma ~ x"]`. `priors` replaces defaults, by the names
    in the summary; a number fixes a parameter such as `nu`. The defaults are wide enough to leave the estimates to the
    data, and `default_priors="weak"` makes them weakly informative. `graph` says which areas are neighbours, for
    `icar(area)` and `bym2(area)`. `quantile` is the one that the asymmetriclaplace family models, by default the
    median. Rows that lack a value which a formula needs are dropped, and counted in the summary.

    A Dask data frame is never gathered: it is summed in a few passes, on the current `Client` if there is one.

    >>> table = {"cases": [2, 3, 6, 7, 12], "dose": [0, 1, 2, 3, 4]}
    >>> ig.regression("cases ~ dose", table, family="poisson").fit(seed=1).median("dose")
    0.43...
    """
    family, link = choose(family, link)
    if default_priors not in ("wide", "weak"):
        raise ModelError(f"default_priors is {default_priors!r}, but it must be 'wide' or 'weak'.")
    chosen, fixed = _read_priors(priors, family, quantile)
    texts = list(formula) if isinstance(formula, list | tuple) and formula else [formula]
    request = Request(texts, family, link, chosen, fixed, graph, default_priors == "weak")
    if partitions := as_partitions(data):
        from .partitioned.building import partitioned_regression

        return partitioned_regression(request, partitions)
    formulas, table, header = read_formulas(texts, data)
    table, is_kept, tally = usable_rows(joined(formulas), table)
    tally.refuse_empty(formulas[0])
    model, design = RegressionModel(), Design(table, {}, fitted=np.arange(len(table)))
    declared = draft(model, request, formulas, header, design, tally)
    model.recipe["dropped"]["positions"] = np.flatnonzero(~is_kept)
    spec, outcome = model.specification, declared.outcome
    law = spec.law(model, design, declared.predictors, is_fitting=True)
    model.observe(spec.observed, law, outcome.data(), outcome.weights)
    return model


def _read_priors(
    priors: object, family: str, quantile: float | None
) -> tuple[dict[str, d.Distribution], dict[str, Any]]:
    """The user's priors, with those that are nested under a parameter's name made flat, and the fixed parameters."""
    if not isinstance(priors, Mapping | None):
        raise ModelError(f"priors must map names to distributions, as in {{'x': ig.Normal(0, 1)}}, not be {priors!r}.")
    chosen, fixed = dict[str, Any](), dict[str, Any]()
    for name, prior in (priors or {}).items():
        if isinstance(prior, Mapping):
            chosen |= {f"{name}_{term}": inner for term, inner in prior.items()}
        elif isinstance(prior, Real) and name in FAMILIES[family].others:
            fixed[name] = float(prior)
        elif isinstance(prior, Real) and (name, family) == ("kappa", "asymmetriclaplace"):  # as Bambi gives it
            quantile = float(prior) ** 2 / (1 + float(prior) ** 2)
        else:
            chosen[str(name)] = prior
    for name, prior in chosen.items():
        check_distribution(f"The prior of {name}", prior)
    if family == "asymmetriclaplace":
        if not isinstance(quantile, Real | None) or not (quantile is None or 0 < quantile < 1):
            raise ModelError(f"quantile is {quantile!r}, but it must be a number between 0 and 1, such as 0.9.")
        fixed["q"] = 0.5 if quantile is None else float(quantile)
    elif quantile is not None:
        raise ModelError(f"A quantile needs the asymmetriclaplace family, but the family is {family}.")
    return chosen, fixed
