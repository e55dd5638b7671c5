"""Which elements of the unknowns belong to each fold, because few other rows depend on them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from .. import distributions as d
from .. import graph as g
from ..graph import Array
from ..ir.problem import Unknown
from ..ir.statements import Statement
from ..runtime.frozen import frozen
from .folds import Folds
from .sparsity import TooDense, incidence, pattern

# An element is a fold's own if the rows that depend on it weigh at most so many times those of the fold.
CONTINUOUS_SHARERS = 2  # each of many pairs errs a little, and all in one direction
DOUBTFUL_SHARERS = 8  # an outlier in a small group
DISCRETE_SHARERS = 200  # one detection in many visits rules out "absent", which is then never drawn
FEW_SHARERS = 5  # a label with no more rows than this may be decided by any one of them
MAX_LEVELS = 8  # of a hierarchy


@frozen(eq=False)
class Ownership:
    unknowns: list[Unknown]  # those of which some fold owns an element
    own: sparse.csr_array  # (folds, the elements of those unknowns)
    is_sole: Array  # for each fold, whether some element has no other
    has_label: Array  # for each fold, whether it may decide a discrete element

    @classmethod
    def of(cls, folds: Folds, is_doubtful: Array) -> Ownership | None:
        """None if no fold owns anything. A fold whose importance weights are doubtful is given more to own."""
        made = folds.model.statements
        if not (unknowns := [u for s in made for u in s.unknowns if _can_move(u)]):
            return None
        try:
            read = _with_ancestors(pattern(folds.row_terms, [u.variable for u in unknowns]), unknowns, made)
        except TooDense:
            return None
        held = (folds.membership @ read).tocoo()
        owner = np.repeat(np.arange(len(unknowns)), [u.variable.size for u in unknowns])
        sharers = np.round((folds.weight @ read)[held.col] / held.data, 6)
        sharers[np.bincount(held.col)[held.col] == len(folds)] = np.inf  # what all depend on belongs to none
        is_discrete = np.array([u.is_discrete for u in unknowns])[owner[held.col]]
        is_own = sharers <= np.select(
            [is_discrete, is_doubtful[held.row]], [DISCRETE_SHARERS, DOUBTFUL_SHARERS], CONTINUOUS_SHARERS
        )
        if not len(used := np.unique(owner[held.col[is_own]])):
            return None
        own = incidence(held.row[is_own], held.col[is_own], held.shape)[:, np.isin(owner, used)]
        marked = held.row[sharers == 1], held.row[is_discrete & (sharers <= FEW_SHARERS)]
        return cls(
            [unknowns[i] for i in used], own.sorted_indices(), *(np.isin(np.arange(len(folds)), x) for x in marked)
        )


def _can_move(unknown: Unknown) -> bool:
    """Whether each element has a range of its own, whatever the others are."""
    support = unknown.support
    return unknown.is_discrete or (
        isinstance(support, d.Interval) and support.low.is_constant and support.high.is_constant
    )


def _with_ancestors(read: sparse.csr_array, unknowns: Sequence[Unknown], made: Sequence[Statement]) -> sparse.csr_array:
    """A row that reads an element also depends on those in its prior, as a pupil does on the school of the class."""
    priors = {f.value: f.pointwise for s in made for f in s.factors if f.is_prior_of(f.value)}
    variables = [u.variable for u in unknowns]
    terms = [priors.get(x, g.wrap(0)) for x in variables]
    term_owner, owner = (np.repeat(np.arange(len(terms)), [x.size for x in each]) for each in (terms, variables))
    rows, columns = pattern(terms, variables).nonzero()
    is_parent = term_owner[rows] != owner[columns]
    events = np.repeat([x.size // term.size for x, term in zip(variables, terms, strict=True)], np.bincount(term_owner))
    parents = incidence(rows[is_parent], columns[is_parent], (len(events), len(owner)))
    parents, step = parents[np.repeat(np.arange(len(events)), events)], read
    for _ in range(MAX_LEVELS):
        if not (step := step @ parents).nnz:
            break
        read = read + step
    return read
