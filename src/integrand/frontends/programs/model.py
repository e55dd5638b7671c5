"""What a program's model adds to any other: the names that its summary shows, notes on its reading, and its starts."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import wraps
from typing import Any

from numpy.typing import ArrayLike

from ...api.model import Model
from ...api.posterior import Posterior
from ...graph import Array
from ...ir.snapshot import Recipe
from ...runtime.errors import Error


class ProgramModel(Model):
    """The model of a program. Its recipe holds the program's text, and what its summary shows."""

    recipe: Recipe
    starts: Mapping[str, Array] = {}
    has_truth_values = False

    def shown(self) -> list[str]:
        """The unknowns, the single numbers and the final results of the program, and any statements added since."""
        added = [s.name for s in self.statements[self.recipe["statements"] :] if s.kind in ("param", "derive")]
        return [*self.recipe["shown"], *added]

    def monitor(self, *names: str) -> None:
        """Choose the names, such as "beta" or "beta[2]", for summaries and reports. All can still be asked for."""
        for name in names:
            self.quantity(name)
        self.recipe = self.recipe | {"shown": list(dict.fromkeys(names))}

    def notes(self) -> list[str]:
        """Remarks on how the program and its data were read."""
        return [*self.recipe["notes"], *super().notes()]

    @wraps(Model.fit)
    def fit(self, *args: Any, **kwargs: Any) -> Posterior:
        try:
            return super().fit(*args, **kwargs)
        except Error as error:
            error.args = (self.renumbered(str(error)), *error.args[1:])
            raise

    def renumbered(self, text: str) -> str:
        """The engines count elements from 0, and programs from 1."""
        names = "|".join(re.escape(unknown.name) for s in self.statements for unknown in s.unknowns)
        return re.sub(rf"(?<![\w.])({names})\[(\d+(?:, \d+)*)\]", _from_one, text) if names else text

    def _values(self, values: Mapping[str, ArrayLike] | None, argument: str) -> dict[str, Array]:
        given = super()._values(values, argument)
        return {**self.starts, **given} if argument == "init" else given


def _from_one(element: re.Match[str]) -> str:
    return f"{element[1]}[{', '.join(str(int(index) + 1) for index in element[2].split(','))}]"
