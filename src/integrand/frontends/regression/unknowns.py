"""Declare a regression's unknowns, each under the user's prior or a default one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from ... import distributions as d
from ... import graph as g
from ...api.model import Model
from ...graph import Array, Expr
from ...ir.problem import Factor
from ...ir.snapshot import Snapshot
from ...ir.statements import Statement
from ...runtime.errors import ModelError
from ...runtime.frozen import frozen
from ...tables.labels import suggestion
from .design import Block, Design
from .formula import Term
from .scales import rounded

CENTRED = "_centered"  # ends the name of an intercept or threshold that is taken at the means of the columns

Axes = Sequence[Sequence[str] | None]  # the labels along each axis


@frozen
class Scope:
    """The unknowns of one linear predictor, by their names less its prefix."""

    model: Snapshot
    prefix: str

    def __getitem__(self, name: str) -> Expr:
        return self.model[self.prefix + name]

    def __contains__(self, name: str) -> bool:
        return self.prefix + name in self.model


@dataclass
class Ledger:
    """What the summary will need to know of the unknowns that were declared."""

    priors: dict[str, str] = field(default_factory=dict)  # in words
    population: list[str] = field(default_factory=list)  # intercepts and coefficients
    single: list[str] = field(default_factory=list)  # effects of single groups
    hidden: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    widened: list[str] = field(default_factory=list)  # those whose priors were fitted to the data
    keys: list[str] = field(default_factory=list)  # under which the user could have given a prior

    def check_all_used(self, chosen: Mapping[str, d.Distribution]) -> None:
        """Raise if a prior of the user's has no unknown."""
        for name in chosen:
            if name not in (*self.keys, "common", "group_specific"):
                hint = f"Give its sd one, as '{name}_sigma'." if f"{name}_sigma" in self.keys else ""
                if (term := name.rpartition("[")[0]) in self.keys:
                    hint = (
                        f"The columns of {term} share the name {term!r}. Give that one prior for all, or one with a "
                        "value for each column in the summary's order, such as Normal([0, 0], [1, 10])."
                    )
                raise ModelError(f"No prior can be set for {name!r}. {hint or suggestion(name, self.keys, 'names')}")


@frozen
class Declarer:
    """Declares the unknowns of one linear predictor. Its methods take names without `design.prefix`."""

    model: Model
    design: Design
    chosen: Mapping[str, d.Distribution]
    is_weak: bool  # whether the default priors stay weakly informative, and are not widened
    ledger: Ledger
    weights: Array  # the number of observations that each row stands for
    response: Array  # in one trial
    unit: float = 1.0  # a sizeable change of the linear predictor
    terms: tuple[Term, ...] = ()  # the predictor's plain ones
    shares_priors: bool = False  # whether a prior that is given without the prefix applies too

    @property
    def scope(self) -> Scope:
        return Scope(self.model, self.design.prefix)

    def full(self, name: str) -> str:
        return self.design.prefix + name

    def choice(self, name: str, kind: str = "") -> d.Distribution | None:
        """The user's prior, under the name or else under the kind."""
        keys = [key for each in filter(None, (name, kind)) for key in (self.full(each), *[each] * self.shares_priors)]
        self.ledger.keys += keys
        return next((self.chosen[key] for key in keys if key in self.chosen), None)

    def param(self, name: str, default: d.Distribution, block: Block | None = None, kind: str = "") -> Expr:
        """One for each column of `block`."""
        prior = self._prior(name, default, kind)
        if block and (shape := prior.batch_shape + prior.event_shape) and (block.is_scalar or shape != (block.width,)):
            raise ModelError(f"The prior of {name} has shape {shape}, but the term has {block.width} column(s).")
        if block is None or block.is_scalar:
            return self.model.param(self._unused(name), prior)
        return self.model.param(self._unused(name), prior, () if prior.event_shape else block.width, block.labels)

    def scale(self, name: str, default: d.Distribution, block: Block | None = None, kind: str = "") -> Expr:
        """An unknown that must be positive."""
        if g.bounds(x := self.param(name, default, block, kind))[0] < 0:
            prior = self.ledger.priors[self.full(name)]
            raise ModelError(f"{name} cannot be negative, so it needs a prior such as HalfNormal, not {prior}.")
        return x

    def array(self, name: str, default: d.Distribution, labels: list[Sequence[str]], ordered: bool = False) -> Expr:
        """An unknown with an axis for each list of labels."""
        prior = self._prior(name, default)
        shape = tuple(map(len, labels))[: len(labels) - len(prior.event_shape)]
        return self.model.param(self._unused(name), prior, shape, labels, ordered)

    def effects(self, name: str, prior: d.Distribution, shape: g.Shape = (), labels: Axes | None = None) -> Expr:
        """Unknowns whose prior is part of the model's structure. A summary shows them only on request."""
        self.ledger.single.append(self.full(name))
        return self.model.param(self._unused(name), prior, shape, labels)

    def derive(self, name: str, expression: Expr, labels: Axes | None = None) -> Expr:
        return self.model.derive(self._unused(name), expression, labels)

    def hide(self, *names: str) -> None:
        self.ledger.hidden += map(self.full, names)

    def prior_factor(self, name: str, value: Expr, distribution: d.Distribution | None = None) -> None:
        """A term of the prior that is no distribution of any one unknown: `value`, or its density."""
        name, total = self._unused(name), distribution.log_density(value).sum() if distribution else value
        self.model._add(Statement(name, "factor", total, factors=(Factor(name, "prior", value, distribution),)))

    def _prior(self, name: str, default: d.Distribution, kind: str = "") -> d.Distribution:
        prior = self.choice(name, kind) or default
        self.ledger.priors[self.full(name)] = _described(prior)
        return prior

    def _unused(self, name: str) -> str:
        if (name := self.full(name)) in self.model:
            raise ModelError(f"Two things in the model would be called {name!r}. Rename the column or drop one term.")
        return name


def per_column(scale: Array, block: Block) -> Array:
    """Rounded, and one number if all the columns have the same."""
    scale = rounded(scale)
    return scale.flat[0] if block.is_scalar or not np.ptp(scale) else scale


def _described(prior: d.Distribution) -> str:
    """Parameters that differ between columns are given by their range."""
    if prior.event_shape or not prior.batch_shape or not all(x.is_constant for x in prior.params.values()):
        return repr(prior)
    ends = [dict.fromkeys(f"{end:g}" for end in (x.value.min(), x.value.max())) for x in prior.params.values()]
    return f"{prior.family}({', '.join(map(' to '.join, ends))})"
