"""The linear predictor of any rows, in terms of a model's unknowns. Fitting and prediction share it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from ... import graph as g
from ...graph import Array, Expr
from ...runtime.frozen import frozen
from .design import Block, Design, Piece
from .formula import Formula, Grouped, Term, term_name
from .specials import SPECIALS
from .unknowns import CENTRED, Scope

Noise = Callable[[g.Shape], Expr]  # makes new standard normal unknowns


@frozen
class Common:
    """The terms that all rows share, less the intercept. `matrix` holds the dense ones side by side."""

    blocks: dict[str, Block]
    matrix: Array
    is_centred: bool  # as it is if there is an intercept

    @classmethod
    def of(cls, formula: Formula, design: Design, weights: Array | None = None) -> Common:
        """`weights` are those of the fitted rows, from which the centres are learnt."""
        blocks = {term_name(term): block for term, block in design.blocks(formula.terms).items() if term}
        for term in formula.specials:
            blocks |= SPECIALS[str(term.callee)].unpenalised(term, design)
        matrix = design.dense_matrix(blocks.values())
        if () in formula.terms:
            if (key := f"{design.prefix}centres") not in design.states:
                shares = design.table.repeats if weights is None else weights
                means = np.where((matrix != matrix[0]).any(0), shares @ matrix / shares.sum(), matrix[0])
                design.states[key] = {"means": means.tolist()}
            matrix -= design.states[key]["means"]
        return cls(blocks, matrix, () in formula.terms)

    def shift(self, scope: Scope, design: Design) -> Expr:
        """The centred intercept less the plain one."""
        return self._dense(np.array(design.states[f"{design.prefix}centres"]["means"]), scope).value()

    def _dense(self, matrix: Array, scope: Scope) -> Piece:
        coefficients = [scope[name].reshape(-1) for name, block in self.blocks.items() if block.is_dense]
        return Piece(matrix, g.concatenate(coefficients)) if coefficients else Piece(None, g.wrap(0))

    def pieces(self, scope: Scope, design: Design) -> list[Piece]:
        """Under an ordinal family they are on the scale of the thresholds that were declared, centred or not."""
        pieces = [self._dense(self.matrix, scope)]
        if self.is_centred:
            pieces += [Piece(None, scope[name]) for name in ("Intercept" + CENTRED, "Intercept") if name in scope][:1]
            if not any(name + CENTRED in scope for name in ("Intercept", "threshold")):
                pieces.append(Piece(None, self.shift(scope, design)))
        return pieces + [Piece(block, scope[name]) for name, block in self.blocks.items() if not block.is_dense]


def effect_name(term: Term, group: Grouped) -> str:
    return f"{term_name(term, '1')}|{term_name(group.factor)}"


def joint_name(group: Grouped) -> str:
    """Of the array that holds a group's correlated effects together."""
    return f"({' + '.join(term_name(term, '1') for term in group.terms)}|{term_name(group.factor)})"


def split_effects(joint: Expr, blocks: Mapping[Term, Block]) -> dict[Term, Expr]:
    ends = np.cumsum([block.width for block in blocks.values()]).tolist()
    return {
        term: joint[:, end - 1] if block.is_scalar else joint[:, end - block.width : end]
        for (term, block), end in zip(blocks.items(), ends, strict=True)
    }


def _group_pieces(scope: Scope, group: Grouped, design: Design, noise: Noise | None) -> list[Piece]:
    """Groups that the fit never saw get new effects from the fitted population."""
    blocks, (known, codes) = design.blocks(group.terms), design.groups(group.factor)
    effects = {term: scope[effect_name(term, group)] for term in blocks}
    if noise and (count := int(codes.max()) + 1 - len(known)) > 0:
        standard = noise((count, sum(block.width for block in blocks.values())))
        if joint_name(group) in scope:
            standard = standard @ g.cholesky(scope[f"{joint_name(group)}_corr"]).T
        for term, new in split_effects(standard, blocks).items():
            effects[term] = g.concatenate([effects[term], new * scope[f"{effect_name(term, group)}_sigma"]])
    return [
        Piece(replace(block, index=block.index + block.width * codes[:, None]), effects[term])
        for term, block in blocks.items()
    ]


def offset(formula: Formula, design: Design) -> Array:
    return sum(map(design.vector, formula.offsets), np.zeros(()))


def pieces(scope: Scope, formula: Formula, design: Design, common: Common, noise: Noise | None = None) -> list[Piece]:
    """The terms of the linear predictor, less the offset."""
    found = common.pieces(scope, design)
    for group in formula.groups:
        found += _group_pieces(scope, group, design, noise)
    for field in formula.fields:
        areas, codes = design.known_levels(field)
        found.append(Piece(Block.indicators(codes, areas), scope[field.name]))
    return found + [SPECIALS[str(term.callee)].predictor(term, design, scope) for term in formula.specials]


def linear_predictor(
    scope: Scope, formula: Formula, design: Design, common: Common, noise: Noise | None = None
) -> Expr:
    """One value for each row, or a single one if all rows have the same."""
    terms = (piece.value() for piece in pieces(scope, formula, design, common, noise))
    return sum(terms, g.wrap(0)) + offset(formula, design)
