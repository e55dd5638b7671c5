"""The model as data: its statements by name, and the recipe from which a front end built it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import graph as g
from ..distributions.numerical import Fitted
from ..graph import Expr
from ..runtime.errors import ModelError, listed
from ..runtime.frozen import frozen
from . import jeffreys
from .statements import Labels, Statement, labelled
from .weights import repeat_gaps

# JSON that is saved with a fit. Its "kind" names the front end that reads the rest, such as "regression".
Recipe = dict[str, Any]


@frozen
class Quantity:
    """An expression, with the names that a table gives to its elements."""

    name: str
    expression: Expr
    labels: Labels = ()

    def at(self, places: range) -> Expr:
        """The elements at these flat positions."""
        return self.expression if len(places) == self.expression.size else g.take(self.expression, g.wrap(places))

    def row_name(self, place: int) -> str:
        """The name of the element at a flat position, such as `theta[A]`."""
        return labelled(self.name, np.unravel_index(place, self.expression.shape), self.labels)


class Snapshot:
    """All that can be read from a model. `Model` adds the ways to build one; a fit holds a copy of its own."""

    has_truth_values = True  # otherwise a named quantity's draws are 0 and 1

    def __init__(self, statements: Sequence[Statement] = (), recipe: Recipe | None = None) -> None:
        self._statements = {s.name: s for s in statements}
        self._finished: dict[str, Statement] = {}  # the same, once any Jeffreys priors have been derived
        self.recipe = recipe
        self.labelled: dict[Expr, Quantity] = {}  # answers to questions, such as `post.effect`, that carry names

    @property
    def statements(self) -> Sequence[Statement]:
        """The statements in order, with Jeffreys priors derived from the model as it now stands."""
        if not self._finished:
            self._finished = {s.name: s for s in repeat_gaps(jeffreys.derive(list(self._statements.values())))}
        return list(self._finished.values())

    def statement(self, name: str) -> Statement:
        """The statement with this name, or a `ModelError` that suggests one."""
        if not isinstance(name, str) or name not in self._statements:
            import difflib

            close = difflib.get_close_matches(str(name), list(self._statements), 1)
            names = listed(self._statements, 12) or "yet to come"
            hint = f"Did you mean {close[0]!r}?" if close else f"The names are {names}."
            raise ModelError(f"Nothing in the model is called {name!r}. {hint}")
        return self._finished.get(name, self._statements[name])

    def quantity(self, name: str) -> Quantity:
        """A statement, or one of its elements under the name that the summary gives it."""
        spellings = name, ", ".join(map(str.strip, name.split(",")))
        for s in self.statements if name not in self and name.endswith("]") else ():
            if name.startswith(f"{s.name}[") and s.expression.shape and s.expression.size:
                whole = Quantity(s.name, s.expression, s.labels)
                for place in range(s.expression.size):
                    if whole.row_name(place) in spellings:
                        return Quantity(name, g.take(s.expression, place))
                ends = f"{whole.row_name(0)} to {whole.row_name(s.expression.size - 1)}"
                raise ModelError(f"No element of {s.name} is called {name!r}. They run from {ends}.")
        return Quantity(name, self[name], self.statement(name).labels)

    def __getitem__(self, name: str) -> Expr:
        """The expression with this name: an unknown, a derived quantity, or completed data."""
        return self.statement(name).expression

    def __contains__(self, name: object) -> bool:
        return name in self._statements

    def __repr__(self) -> str:
        return "\n".join(s.describe() for s in self._statements.values() if not s.is_carried) or "An empty model."

    def _repr_html_(self) -> str:
        import html

        return f'<pre class="tex2jax_ignore mathjax_ignore">{html.escape(repr(self))}</pre>'

    def shown(self) -> list[str]:
        """The names that a summary shows by default, in order."""
        return [s.name for s in self.statements if s.kind in ("param", "derive")]

    def renumbered(self, text: str) -> str:
        """An engine's text, with elements counted as the model's author counts them."""
        return text

    def notes(self) -> list[str]:
        """Remarks on the model, for the summary."""
        names: dict[str, list[str]] = {}
        for s in self._statements.values():
            if s.kind == "param" and isinstance(s.distribution, Fitted) and not s.is_inherited:
                names.setdefault(s.distribution.describe_fit(), []).append(s.name)
        return [f"The prior of {listed(group)} was {fit}." for fit, group in names.items()]
