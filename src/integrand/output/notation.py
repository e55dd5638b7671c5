"""A model's statements as equations, with a letter for each array of data."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

import numpy as np

from .. import graph as g
from ..graph import Expr
from ..graph.records import restore
from ..ir.statements import Statement

SHORT = 6  # a vector no longer than this is written out


class Notation:
    """The same array has the same letter in every equation: X for a matrix, j for an index and x for the rest."""

    def __init__(self) -> None:
        self._lettered: dict[Expr, Expr] = {}
        self._arrays: dict[str, Expr] = {}
        self._counts: Counter[str] = Counter()

    def equation(self, statement: Statement) -> str:
        """Such as `y ~ Normal(a[j1] + b * x1, sigma), for 80 observations`."""
        name, family, count = statement.name, statement.distribution, int(np.prod(statement.shape))
        if family is None or statement.is_inherited:
            return replace(statement, expression=self._with_letters(statement.expression)).describe()
        unit = "observations" if statement.kind == "observe" else "elements"
        remarks = {
            f"for {count:,} {unit}": count > 1,
            "with weights": statement.weights is not None,
            "in order": statement.is_ordered,
        }
        return ", ".join([f"{name} ~ {family.map(self._with_letters)!r}", *filter(remarks.get, remarks)])

    def legend(self, text: str) -> list[str]:
        """A line for each letter that the text uses."""
        words = set("".join(c if c.isalnum() else " " for c in text).split())
        return [
            f"{letter}: {' × '.join(f'{n:,}' for n in x.shape)} numbers, "
            f"from {x.value.min():.4g} to {x.value.max():.4g}"
            for letter, x in self._arrays.items()
            if letter in words
        ]

    def _with_letters(self, x: Expr) -> Expr:
        """x with letters for its arrays. It is rebuilt without simplifying, and serves only to be printed."""
        for node in g.walk([x], known=self._lettered):
            args = [self._argument(arg, node.applies(g.take) and place == 1) for place, arg in enumerate(node.args)]
            self._lettered[node] = restore(node.op, node.attrs, args) if args else node
        return self._argument(x, False)

    def _argument(self, x: Expr, is_index: bool) -> Expr:
        array = x if x.compact is None else x.compact
        if x.is_constant and self._lettered[x] is x and (array.size > SHORT or array.ndim > 1):
            kind = "j" if is_index else "X" if np.count_nonzero(np.array(array.shape) > 1) > 1 else "x"
            self._counts[kind] += 1
            self._arrays[letter := f"{kind}{self._counts[kind]}"] = array
            self._lettered[x] = g.variable(letter, x.shape)
        return self._lettered[x]
