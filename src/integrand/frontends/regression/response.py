"""The left side of a formula, read from the table and checked against the family."""

from __future__ import annotations

import ast
from dataclasses import field
from functools import cached_property

import numpy as np

from ...graph import Array
from ...ir import recorded
from ...runtime.errors import DataError, ImproperPosteriorError, ModelError
from ...runtime.frozen import frozen
from ...tables.labels import suggestion
from . import atoms
from .atoms import Atom
from .design import Design
from .families import COUNTS, FAMILIES, Family
from .formula import Response

ROUNDING = 2e-14  # residuals below this share of the response are rounding errors
SPARE_ROWS = 20
MAX_CATEGORIES = 100
CODES = "codes of the response"  # the key of their state
LEFT, EXACT, RIGHT, INTERVAL = -1, 0, 1, 2  # how a value is censored, in brms's numbers
SIDES = {"left": LEFT, "none": EXACT, "right": RIGHT, "interval": INTERVAL}


@frozen
class Outcome:
    values: Array
    known: dict[str, Array]  # the family's parameters that the table gives
    weights: Array | None
    sides: Array  # of each row's censoring
    upper: Array | None = None  # the far end, where a row is known to an interval
    success: str | None = None  # the level that counts as 1
    categories: list[str] = field(default_factory=list)

    @cached_property
    def per_trial(self) -> Array:
        return self.values / np.maximum(self.known.get("trials", 1), 1)

    @cached_property
    def repeats(self) -> Array:
        return np.ones(len(self.values)) if self.weights is None else self.weights

    @cached_property
    def frequencies(self) -> Array:
        """The number of observations that each row stands for."""
        return self.repeats * self.known.get("trials", 1)

    def data(self) -> Array | recorded.Bracketed:
        """As `Model.observe` takes them."""
        if self.upper is not None:
            high = np.select([self.sides == RIGHT, self.sides == INTERVAL], [np.inf, self.upper], self.values)
            return recorded.between(np.where(self.sides == LEFT, -np.inf, self.values), high)
        if self.sides.any():
            return recorded.censored(self.values, left=self.sides == LEFT, right=self.sides == RIGHT)
        return self.values


def read_outcome(response: Response, name: str, design: Design) -> Outcome:
    """`name` is the family's. How the response is coded is learnt from the first table, and holds for later ones."""
    family, places, label = FAMILIES[name], design.table.places, response.value.name
    if response.trials and family.kind != "trials":
        raise ModelError(f"Successes out of trials need the binomial family, but the family is {name}.")
    if response.errors and name not in ("gaussian", "t"):
        raise ModelError(f"Known standard errors need the gaussian or t family, but the family is {name}.")
    if response.is_incomplete and (family.kind not in ("number", "hazard") or family.zeros):
        raise ModelError(f"The {name} family takes no censored or truncated response. For times, use weibull or cox.")
    success, categories = None, list[str]()
    if family.has_categories:
        values, categories = _categories(response.value, family.kind == "ordinal", design)
    elif family.kind in ("binary", "trials") and not response.trials:
        values, success = _binary(response, design)
    else:
        values = _numbers(response, design)
    places.require(family.values.allows(values), label, values, f"the {name} family needs {family.values.words}.")
    known = known_parameters(response, name, design)
    if "trials" in known:
        need = "it cannot exceed the number of trials. Give that as p(successes, trials)."
        places.require(values <= known["trials"], label, values, need)
    _check_bounds(response, values, design)
    sides, upper = _censoring(response, values, design)
    return Outcome(values, known, design.table.weights, sides, upper, success, categories)


def refuse_uninformative(outcome: Outcome, label: str, family: Family) -> None:
    """Of all the fitted rows together."""
    values, known = outcome.values, outcome.known
    if "trials" in known and not known["trials"].any():
        raise DataError("Every row has 0 trials, so there is nothing to fit.")
    if "sigma" in family.others and not known and max(len(values), outcome.repeats.sum()) > 1 and not np.ptp(values):
        raise DataError(f"{label} is {values[0]:g} in every row, so its spread cannot be estimated. Check the column.")
    if family.zeros and not values.any():
        raise DataError(f"{label} is 0 in every row, so there is nothing to fit beside the zeros. Check the column.")
    if np.all(outcome.sides == RIGHT) or np.all(outcome.sides == LEFT):
        raise DataError(f"Every value of {label} is censored on one side, so there is nothing to fit.")


def refuse_exact_fit(name: str, y: Array, matrix: Array) -> None:
    """With no residual, the likelihood grows without bound as sigma shrinks. A few rows are tried first."""
    for count in (matrix.shape[1] + SPARE_ROWS, len(y)):
        coefficients, _, rank, _ = np.linalg.lstsq(matrix[:count], y[:count], rcond=None)
        residuals = y[:count] - matrix[:count] @ coefficients
        if rank >= len(y) or np.abs(residuals).max() > ROUNDING * np.abs(y).max():
            return
    raise ImproperPosteriorError(
        f"The terms give {name} exactly, in every row, so there is no noise from which to estimate sigma. Was {name} "
        "computed from them? Drop such a term, or give the known errors: se(y, s)."
    )


def known_parameters(response: Response, family: str, design: Design) -> dict[str, Array]:
    """The standard errors or the trials of each row."""
    places = design.table.places
    if response.errors:
        errors = design.vector(response.errors)
        places.require(errors > 0, response.errors.name, errors, "a standard error must be above 0.")
        return {"sigma": errors}
    if response.trials:
        trials = design.vector(response.trials)
        places.require(COUNTS.allows(trials), response.trials.name, trials, "trials are whole, 0 or more.")
        return {"trials": trials}
    return {"trials": np.ones(len(design.table))} if FAMILIES[family].kind == "trials" else {}


def _numbers(response: Response, design: Design) -> Array:
    column = design.table.columns.get(response.value.name)
    is_words = column is not None and column.kind != "numbers" and np.isnan(column.row_values()).all()
    if response.success is not None or is_words:
        raise DataError(
            f"The response {response.value.name} holds levels, but the family needs numbers. For one level against the "
            "rest, use the bernoulli family; for all the levels, cumulative or categorical."
        )
    return design.vector(response.value)


def _binary(response: Response, design: Design) -> tuple[Array, str | None]:
    """Of two levels, the later counts as 1, as in R."""
    atom, success = response.value, response.success
    if success is None and design.coding(atom) is None:
        return design.vector(atom), None
    column = atoms.as_column(atom, design.table, design.states)
    levels = design.states.setdefault(CODES, {"levels": column.levels()[0]})["levels"]
    if success is None and len(levels) != 2:
        raise DataError(
            f"The response {atom.name} has {len(levels)} levels, where two are needed. Name the one that counts as a "
            f"success: {atom.name}[{levels[-1]!r}]."
        )
    success = success or levels[1]
    is_success = column.levels([success])[1] == 0
    if not design.states[CODES].setdefault("occurs", bool(is_success.any())):
        raise DataError(f"{atom.name} is never {success!r}. {suggestion(success, levels, 'levels')}")
    return is_success.astype(float), success


def _categories(atom: Atom, is_ordered: bool, design: Design) -> tuple[Array, list[str]]:
    """Each row's category, counted from 0, and those that occur. Of unordered ones, the reference comes first."""
    levels, codes = design.ordered_levels(atom) if is_ordered else design.coded_levels(atom)
    used = np.array(design.states.setdefault(CODES, {"used": np.unique(codes).tolist()})["used"])
    if not is_ordered and design.coding(atom):
        used = used[np.argsort(used != levels.index(design.reference(atom, levels)), kind="stable")]
    if not 1 < len(used) <= MAX_CATEGORIES:
        raise DataError(
            f"The response {atom.name} has {len(used):,} different values, but categories must number from 2 to "
            f"{MAX_CATEGORIES}. Group them, or choose another family."
        )
    return np.argsort(used)[np.searchsorted(np.sort(used), codes)].astype(float), [levels[i] for i in used]


def _check_bounds(response: Response, values: Array, design: Design) -> None:
    for bound, is_inside, word in (
        (response.entry, np.greater, "after the start"),
        (response.low, np.greater_equal, "at least the lower bound"),
        (response.high, np.less_equal, "at most the upper bound"),
    ):
        if bound:
            need = f"it must be {word}, {bound.name}. For values that are cut off at a limit, use censored(y, status)."
            design.table.places.require(is_inside(values, design.vector(bound)), response.value.name, values, need)


def _censoring(response: Response, values: Array, design: Design) -> tuple[Array, Array | None]:
    """How each row is censored, and the far ends of intervals."""
    places, sides = design.table.places, np.zeros(len(values), int)
    if response.event:
        sides = np.where(_events(response.event, design), EXACT, RIGHT)
    elif status := response.status:
        levels, codes = atoms.as_column(status, design.table, design.states).levels()
        meanings = SIDES | {str(side): side for side in SIDES.values()}
        sides = np.array([meanings.get(level.lower(), np.nan) for level in levels])[codes]
        need = "it must be 'left', 'none', 'right' or 'interval' (or -1, 0, 1 or 2). For events, use Surv(time, event)."
        places.require(~np.isnan(sides), status.name, np.array(levels, dtype=object)[codes], need)
        need = "no far end is given. Write censored(low, high, status)."
        places.require((sides != INTERVAL) | bool(response.upper), status.name, ["interval"] * len(sides), need)
    if not response.upper:
        return sides, None
    upper = design.vector(response.upper)
    need = f"it must be above {response.value.name}."
    places.require((sides != INTERVAL) | (upper > values), response.upper.name, upper, need)
    return sides, upper


def _events(atom: Atom, design: Design) -> Array:
    """As in R's Surv: 1 is an event and 0 is none, unless the codes are 1 and 2."""
    if isinstance(atom.tree, ast.Name) and np.isnan(design.table[atom.name].row_values()).all():
        level = design.table[atom.name].levels()[0][-1]
        raise DataError(f"{atom.name} holds words. Say which is an event, as in Surv(time, {atom.name} == {level!r}).")
    codes = design.vector(atom)
    events = codes - design.states.setdefault(CODES, {"none": int(codes.min() >= 1 and codes.max() == 2)})["none"]
    need = f"events are coded 0 and 1, or 1 and 2. Say which code is an event: Surv(time, {atom.name} == 1)."
    design.table.places.require((events == 0) | (events == 1), atom.name, codes, need)
    return events == 1
