"""A regression's formulas and family together, and the distribution that they give to any rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import field, replace
from functools import cached_property
from typing import Any

import numpy as np

from ... import distributions as d
from ... import graph as g
from ...graph import Expr
from ...ir.snapshot import Snapshot
from ...runtime.errors import ModelError, listed
from ...runtime.frozen import frozen
from . import serial
from .design import Design
from .families import COMPLEMENTS, FAMILIES, LINKS, OTHER_NAMES, Family
from .formula import Formula, Response, columns_of, joined
from .predictor import Common, Noise, linear_predictor
from .response import known_parameters
from .unknowns import CENTRED, Scope

MEAN = "mean"


@frozen
class Part:
    """One linear predictor: of the mean, of one category's log odds, or of another parameter."""

    parameter: str
    formula: Formula
    prefix: str = ""  # of the names of its unknowns
    sign: int = 1  # -1 if the formula is for the complement of a chance


@frozen
class Specification:
    name: str  # of the family
    link: str
    formulas: tuple[Formula, ...]  # the response's comes first
    categories: Sequence[str] = ()
    fixed: Mapping[str, Any] = field(default_factory=dict)  # parameters that are the same known numbers in every row

    @property
    def family(self) -> Family:
        return FAMILIES[self.name]

    @property
    def response(self) -> Response:
        return self.formulas[0].response

    @property
    def observed(self) -> str:
        """The name of the statement that holds the data."""
        return self.response.value.columns()[0] if self.family.has_categories else self.response.value.name

    @property
    def is_linear(self) -> bool:
        """Whether the expected response is the linear predictor itself."""
        return self.link == "identity" and self.family.mean_is_expected and not self.response.is_incomplete

    @cached_property
    def whole(self) -> Formula:
        """All the formulas' terms together, for the columns that they read."""
        return joined(self.formulas)

    @cached_property
    def parts(self) -> list[Part]:
        main = self.formulas[0]
        if self.family.kind in ("ordinal", "hazard") and () not in main.terms:
            raise ModelError(f"The {self.name} family has its own baseline, so the formula takes no 0 or - 1.")
        if self.whole.strata() and self.family.kind != "hazard":
            raise ModelError(
                f"strata() gives each level a baseline hazard, so it needs the cox family, not {self.name}."
            )
        prefixes = [f"{category}: " for category in self.categories[1:]] if self.family.kind == "nominal" else [""]
        parts = [Part(MEAN, main, prefix) for prefix in prefixes]
        for formula in self.formulas[1:]:
            written, free = formula.response.value.name, self._free(parts)
            if (parameter := OTHER_NAMES.get(written, written)) not in free or formula.has_dot or formula.serial:
                choices = f"The {self.name} family has {listed(free)} left" if free else "No parameter is left"
                raise ModelError(
                    f"A further formula is for another parameter, as in 'sigma ~ x', and takes no dot or ar(). There "
                    f"is one for {written}. {choices} to model."
                )
            parts.append(Part(parameter, formula, f"{written}_", -1 if written in COMPLEMENTS else 1))
        return parts

    def _free(self, parts: Sequence[Part]) -> list[str]:
        taken = {*self.fixed, *(part.parameter for part in parts), *["sigma"] * bool(self.response.errors)}
        return [name for name in self.family.others if name not in taken]

    def constant_parameters(self) -> list[str]:
        """Those beside the mean that are one unknown for all the rows."""
        return self._free(self.parts)

    def without_groups(self) -> Specification:
        """With the group and spatial effects at 0."""
        return replace(self, formulas=tuple(replace(formula, groups=(), fields=()) for formula in self.formulas))

    def needed_columns(self, is_expected: bool = False) -> list[str]:
        """Those that new rows need for a prediction, or only for their expected response."""
        response = self.response
        bounds = columns_of(response.low, response.high)
        known = [] if is_expected and not (response.low or response.high) else [response.trials, response.errors]
        return list(dict.fromkeys(self.whole.predictors() + bounds + columns_of(*known)))

    def predictors(self, model: Snapshot, design: Design, noise: Noise | None = None) -> list[Expr]:
        """The linear predictor of each part."""
        found = []
        for part in self.parts:
            own = replace(design, prefix=part.prefix)
            found.append(
                linear_predictor(Scope(model, part.prefix), part.formula, own, Common.of(part.formula, own), noise)
            )
        return found

    def parameters(self, model: Snapshot, design: Design, predictors: Sequence[Expr]) -> tuple[Expr, dict[str, Any]]:
        """What the family's law takes, less what the table gives: the mean, and the others by name."""
        family, others = self.family, {name: model[name] for name in self.constant_parameters()} | dict(self.fixed)
        main = [eta for part, eta in zip(self.parts, predictors, strict=True) if part.parameter == MEAN]
        for part, eta in zip(self.parts[len(main) :], predictors[len(main) :], strict=True):
            others[part.parameter] = LINKS[family.others[part.parameter].link].invert(part.sign * eta)
        match family.kind:
            case "nominal":
                return g.stack(main, -1), others
            case "ordinal":
                threshold = model["threshold" + CENTRED * ("threshold" + CENTRED in model)]
                return main[0], others | {"threshold": threshold, "link": self.link}
            case "hazard":
                shapes, strata = model["baseline_shape"], self.whole.strata()
                shapes = shapes[design.known_levels(strata)[1]] if strata else shapes
                return main[0], others | {"baseline_shape": shapes}
        return LINKS[self.link].invert(main[0]), others

    def law(self, model: Snapshot, design: Design, predictors: Sequence[Expr], is_fitting: bool = False) -> Any:
        """The distribution of each row's response. In fitting, it is given the row's start and any row before it."""
        mean, others = self.parameters(model, design, predictors)
        if term := self.formulas[0].serial:
            mean, others["sigma"] = serial.mean_and_sd(term, self.response, model, design, mean, is_fitting)
        law: Any = self.family.law(mean, **others, **known_parameters(self.response, self.name, design))
        bounds = [self.response.low or (self.response.entry if is_fitting else None), self.response.high]
        return law.truncated(*(bound and design.vector(bound) for bound in bounds)) if any(bounds) else law

    def expected(self, model: Snapshot, design: Design, noise: Noise | None = None) -> Expr:
        """Each row's expected response, in one trial; or its chance of each category."""
        predictors, rows = self.predictors(model, design, noise), len(design.table)
        if self.response.low or self.response.high:
            return g.broadcast_to(self.law(model, design, predictors).moments()[0], (rows,))
        mean, others = self.parameters(model, design, predictors)
        if self.family.mean_is_expected and not self.family.has_categories:
            return g.broadcast_to(mean, (rows,))
        law: d.Distribution = self.family.law(mean, **others, **({"trials": 1} if self.family.kind == "trials" else {}))
        if not self.family.has_categories:
            return g.broadcast_to(law.moments()[0], (rows,))
        chances = g.exp(law.log_density(np.arange(len(self.categories))[:, None])).T
        return g.broadcast_to(chances, (rows, len(self.categories)))
