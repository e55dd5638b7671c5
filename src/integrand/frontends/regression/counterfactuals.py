"""The fitted rows with some columns changed: the rows behind average effects and conditional curves."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ...graph import Array
from ...runtime.errors import ModelError
from ...runtime.frozen import frozen
from ...tables.labels import respellings, suggestion
from ...tables.table import Column, Table
from .atoms import CODINGS, Atom
from .bases import State, quantiles
from .formula import Formula

MAX_LEVELS = 200  # to compare, or to average by
STEP = 1e-5  # of a central difference, as a share of the column's sd


@frozen
class Levels:
    labels: list[str]
    codes: Array  # each row's place among them
    reference: int = 0

    def example(self, place: int) -> int:
        """A row that has this level."""
        return int(np.argmax(self.codes == place))


@frozen
class FittedRows:
    table: Table
    formula: Formula
    states: Mapping[str, State]

    @property
    def weights(self) -> Array:
        return self.table.repeats

    def called(self, name: object, choices: list[str]) -> str:
        """The column that the user means."""
        if (found := respellings([str(name)], choices).get(str(name), name)) not in choices:
            hint = suggestion(str(name), choices, "columns") if choices else "It has no predictor."
            raise ModelError(f"The formula has no column {name!r} to use here. {hint}")
        return str(found)

    def _coded_as(self, name: str) -> Atom | None:
        """The atom that makes the column a factor, if one does."""
        for atom in self.formula.atoms():
            if atom.inner.name == name and f"levels of {atom.name}" in self.states:
                return atom
        return None

    def is_factor(self, name: str) -> bool:
        return bool(self._coded_as(name)) or self.table[name].kind != "numbers"

    def levels(self, name: str) -> Levels:
        """Those that occur, in the model's order. A column of numbers has one for each distinct value."""
        atom = self._coded_as(name)
        self.table.require_complete([name], "its levels are needed")
        labels, codes = self.table[name].levels(self.states[f"levels of {atom.name}"]["levels"] if atom else ())
        used, codes = np.unique(codes, return_inverse=True)
        if len(labels := [labels[i] for i in used]) > MAX_LEVELS:
            raise ModelError(f"{name} has {len(labels):,} different values, and the limit here is {MAX_LEVELS}.")
        reference = self.states.get(f"reference of {atom and atom.name}", {}).get("level")
        return Levels(labels, codes, labels.index(reference) if reference in labels else 0)

    def changed(self, columns: Mapping[str, Column]) -> Table:
        return replace(self.table, columns=self.table.columns | dict(columns))

    def at_level(self, name: str, row: int) -> Table:
        """With every row given the value that this one has."""
        return self.changed({name: self.table[name].take(np.full(len(self.table), row))})

    def nudged(self, name: str) -> tuple[Table, Table, Array]:
        """With the column a little lower, and a little higher, and the distance between the two."""
        for atom in self.formula.atoms():
            if name in atom.columns() and any(map(_is_step, ast.walk(atom.tree))):
                raise ModelError(
                    f"{atom.name} jumps, so {name} has no slope. Compare post.expected() at two values of {name}."
                )
        x = self.table[name].row_values()
        size = np.abs(np.where(x == 0, np.inf, x))  # so that a positive value stays positive
        step = np.fmin(STEP * (np.nanstd(x) or 1), STEP * size)
        lower, upper = (self.changed({name: Column.of_numbers(name, x + sign * step)}) for sign in (-1, 1))
        return lower, upper, (x + step) - (x - step)

    def quartiles(self, name: str) -> Array:
        x = self.table[name].row_values()
        return quantiles(x[~np.isnan(x)], self.weights[~np.isnan(x)], np.array([0.25, 0.5, 0.75]))

    def typical(self, name: str) -> tuple[Column, str, Array]:
        """One row at the commonest level or the median; that value in words; and which rows are at it, or near it."""
        column = self.table[name]
        if self.is_factor(name):
            codes = column.levels()[1]
            is_commonest = codes == np.argmax(np.bincount(codes, self.weights))
            held = column.take(np.flatnonzero(is_commonest)[:1])
            return held, held.row_texts()[0], is_commonest
        (low, median, high), x = self.quartiles(name), column.row_values()
        return Column.of_numbers(name, np.array([median])), f"{median:.4g}", (low <= x) & (x <= high)


def _is_step(node: ast.AST) -> bool:
    is_floor = isinstance(node, ast.Call) and Atom.of(node).callee in ("floor", *CODINGS)
    return is_floor or isinstance(node, ast.Compare | ast.Mod | ast.FloorDiv | ast.BitAnd | ast.BitOr)
