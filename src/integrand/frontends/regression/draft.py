"""A regression's unknowns and their priors, learnt from a table: all of the model but its likelihood."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from ... import distributions as d
from ... import graph as g
from ...graph import Array, Expr
from ...ir.snapshot import Snapshot
from ...runtime.errors import DataError, ModelError, listed
from ...runtime.frozen import frozen
from . import saved_rows, serial, sizes
from .bases import quantiles
from .coefficients import declare_coefficients
from .design import Design
from .families import FAMILIES
from .formula import Formula, joined
from .groups import declare_group
from .model import RegressionModel
from .predictor import Common, linear_predictor, offset
from .response import EXACT, INTERVAL, LEFT, RIGHT, Outcome, read_outcome, refuse_exact_fit, refuse_uninformative
from .rows import Tally, refuse_near_duplicates
from .scales import rounded
from .sizes import Sizes
from .spatial import declare_field
from .specials import SPECIALS
from .specification import MEAN, Part, Specification
from .unknowns import Declarer, Ledger

MAX_HAZARD_PIECES = 16


@frozen
class Request:
    """What the user asked for, beside the table."""

    texts: list[Any]  # the formulas
    family: str
    link: str
    chosen: dict[str, d.Distribution]  # priors, by name
    fixed: dict[str, Any]  # parameters, by name
    graph: object
    is_weak: bool


@frozen
class Draft:
    """What `draft` declared in a model."""

    outcome: Outcome
    predictors: list[Expr]  # of each part, for the table's rows
    sizes: list[Sizes]  # of each part


def draft(
    model: RegressionModel,
    request: Request,
    formulas: tuple[Formula, ...],
    header: list[str] | None,
    design: Design,
    tally: Tally,
) -> Draft:
    """Give an empty model its unknowns and its recipe. `design` holds the usable rows."""
    table, family, fixed = design.table, FAMILIES[request.family], dict(request.fixed)
    refuse_near_duplicates(joined(formulas), table)
    outcome = read_outcome(formulas[0].response, request.family, design)
    refuse_uninformative(outcome, formulas[0].response.value.name, family)
    if family.kind == "hazard":
        fixed["knots"] = _hazard_knots(outcome)
    spec = Specification(request.family, request.link, formulas, outcome.categories, fixed)
    if request.graph is not None and not spec.whole.fields:
        raise ModelError("A graph is given, but the formula has no spatial term. Add icar(area) or bym2(area).")

    ledger = Ledger(remarks=[*table.remarks, *tally.remarks(), *_remarks(spec, outcome)])
    declare = Declarer(model, design, request.chosen, request.is_weak, ledger, outcome.frequencies, outcome.per_trial)
    declared = _declare(declare, spec, outcome, request.graph)
    ledger.check_all_used(request.chosen)
    _check_name(spec, model)
    model.recipe = {
        "kind": "regression",
        "formula": request.texts[0],
        "other_formulas": request.texts[1:],
        "header": header,
        "family": request.family,
        "link": request.link,
        "fixed": fixed,
        "success": outcome.success,
        "categories": outcome.categories,
        "rows": tally.fitted,
        "dropped": {"rows": tally.incomplete, "by_column": dict(tally.gaps)},
        "table": saved_rows.to_record(table, spec.whole.columns(), spec.whole.labelled()),
        "states": design.states,
        "priors": ledger.priors,
        "population": ledger.population,
        "single": ledger.single,
        "hidden": ledger.hidden,
        "remarks": list(dict.fromkeys(ledger.remarks)),
        "no_evidence": _why_no_evidence(ledger.widened),
    }
    return declared


def _hazard_knots(outcome: Outcome) -> list[float]:
    """Log times that part the events evenly, into about as many pieces as the cube root of their number.

    Each lies between two distinct times, with two or more of those beyond the outermost, so that ties make no spike.
    """
    is_event = outcome.sides != RIGHT
    times, weights = np.log(outcome.values[is_event]), outcome.repeats[is_event]
    if len(distinct := np.unique(times)) < 4:
        raise DataError(f"There are events at {len(distinct)} distinct times, and cox needs 4. Use the weibull family.")
    pieces = int(np.clip(round(weights.sum() ** (1 / 3)), 2, MAX_HAZARD_PIECES))
    after = np.searchsorted(distinct, quantiles(times, weights, np.arange(1, pieces) / pieces), "right")
    after = np.unique(after.clip(2, len(distinct) - 2))
    return ((distinct[after - 1] + distinct[after]) / 2).tolist()


def _declare(declare: Declarer, spec: Specification, outcome: Outcome, graph: object) -> Draft:
    """Every unknown."""
    declared, sd, is_nominal = Draft(outcome, [], []), 1.0, spec.family.kind == "nominal"
    for place, part in enumerate(spec.parts):
        design = replace(declare.design, prefix=part.prefix)
        common = Common.of(part.formula, design, declare.weights)
        shift = offset(part.formula, design) + np.zeros(len(outcome.values))
        size = _sizes(spec, part, place, outcome, shift, sd)
        own = replace(declare, design=design, unit=size.unit, terms=part.formula.terms, shares_priors=is_nominal)
        groups = min((len(design.groups(group.factor)[0]) for group in part.formula.groups), default=np.inf)
        declare_coefficients(own, common, size, groups)
        if place == 0:
            _declare_family(declare, spec, sd := float(rounded(size.sd)))
            _check_name(spec, declare.model)
            _check_residuals(declare, spec, outcome, common, shift)
        for group in part.formula.groups:
            declare_group(own, group)
        for term in part.formula.fields:
            declare_field(own, term, graph)
        for term in part.formula.specials:
            SPECIALS[str(term.callee)].declare(term, own)
        declared.predictors.append(linear_predictor(own.scope, part.formula, design, common))
        declared.sizes.append(size)
    if is_nominal:
        _gather_categories(declare, spec)
    return declared


def _sizes(spec: Specification, part: Part, place: int, outcome: Outcome, shift: Array, sd: float) -> Sizes:
    if part.parameter != MEAN:
        return sizes.of_parameter(outcome, spec.family.others[part.parameter], sd, part.sign, shift)
    match spec.family.kind:
        case "nominal":
            return sizes.of_category(outcome, place + 1, shift)
        case "ordinal":
            return sizes.of_ordinal(outcome, spec.link, shift)
        case "hazard":
            return sizes.of_hazard(outcome, shift)
    return sizes.of_mean(outcome, spec.family, spec.link, shift)


def _declare_family(declare: Declarer, spec: Specification, sd: float) -> None:
    """The parameters beside the mean that have no formula."""
    for name in spec.constant_parameters():
        declare.scale(name, spec.family.others[name].prior(sd))
    if spec.family.kind == "hazard":
        ends = [f"to {time:.6g}" for time in np.exp(spec.fixed["knots"])]
        levels = [declare.design.known_levels(strata)[0]] if (strata := spec.whole.strata()) else []
        declare.array("baseline_shape", d.LogNormal(0, 2), [*levels, [*ends, "later"]])
        declare.hide("Intercept", "baseline_shape")
    if term := spec.formulas[0].serial:
        is_plain = (spec.name, spec.link, spec.constant_parameters()) == ("gaussian", "identity", ["sigma"])
        if not is_plain or spec.response.is_incomplete or spec.response.weights:
            raise ModelError(f"{term.name} needs a plain gaussian response, with one unknown sigma and no weights.")
        serial.declare(term, declare)


def _check_name(spec: Specification, model: Snapshot) -> None:
    if spec.observed in model:
        raise ModelError(
            f"{spec.observed} is the response, so it cannot be a term or a parameter too. Rename or drop it."
        )


def _check_residuals(declare: Declarer, spec: Specification, outcome: Outcome, common: Common, shift: Array) -> None:
    has_default_sigma = "sigma" in spec.constant_parameters() and "sigma" not in declare.chosen
    if spec.link == "identity" and has_default_sigma and not outcome.sides.any() and not spec.family.zeros:
        y = np.log(outcome.values) if spec.family.is_on_logs else outcome.values
        columns = np.column_stack([np.full(len(y), float(common.is_centred)), common.matrix])
        refuse_exact_fit(spec.response.value.name, y - shift, columns)


def _gather_categories(declare: Declarer, spec: Specification) -> None:
    """Show the categories' unknowns of each name as one array, whose last axis runs over the categories."""
    ledger, prefixes = declare.ledger, [part.prefix for part in spec.parts]
    for s in declare.model.statements:
        if s.name.startswith(prefixes[0]) and s.kind != "factor" and s.name not in ledger.hidden:
            names = [prefix + s.name.removeprefix(prefixes[0]) for prefix in prefixes]
            labels = [*s.labels, *[None] * (s.expression.ndim - len(s.labels)), spec.categories[1:]]
            name = s.name.removeprefix(prefixes[0])
            declare.derive(name, g.stack([declare.model[each] for each in names], -1), labels)
            ledger.hidden += names
            for listing in (ledger.population, ledger.single):
                listing[:] = [name if each == s.name else each for each in listing]


def _remarks(spec: Specification, outcome: Outcome) -> list[str]:
    """How the response was read."""
    remarks = []
    if outcome.sides.any():
        words = {EXACT: "exact", RIGHT: "right-censored", LEFT: "left-censored", INTERVAL: "in an interval"}
        counts = {word: outcome.repeats @ (outcome.sides == side) for side, word in words.items()}
        remarks.append(f"Responses: {listed(f'{count:,.10g} {word}' for word, count in counts.items() if count)}.")
    if spec.family.kind == "ordinal":
        remarks.append(f"Categories: {' < '.join(spec.categories)}.")
    if spec.family.kind == "nominal":
        remarks.append(f"Log odds are against {spec.categories[0]!r}.")
    if "q" in spec.fixed:
        remarks.append(
            f"The coefficients are those of the {spec.fixed['q']:g} quantile. Their intervals hold only so far as the "
            "residuals follow this family."
        )
    return remarks


def _why_no_evidence(widened: list[str]) -> str:
    return listed(widened) and (
        f"The default prior of {listed(widened)} is made wide enough to leave the estimate to the data, so a Bayes "
        "factor would measure only that width. Give priors of your own (the key 'common' sets every coefficient's), "
        "or compare the models by loo()."
    )
