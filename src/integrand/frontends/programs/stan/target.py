"""The log density in the program's own parameters, which the model's unknowns may have recast."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from .... import graph as g
from ....graph import Array, Expr
from ....ir.problem import total
from ....runtime.errors import ModelError
from .declarations import Parameter
from .terms import total_of
from .values import Term


class Target:
    def __init__(self, parameters: Sequence[Parameter], terms: Sequence[Term], others: Sequence[Expr]) -> None:
        self.parameters = {parameter.declaration.name: parameter for parameter in parameters}
        self.terms, self.others = terms, others

    def at(self, values: Mapping[str, ArrayLike]) -> float | Array:
        """Leading axes of the values broadcast into a batch."""
        arrays, batches = {}, []
        for name, parameter in self.parameters.items():
            x, array = parameter.unknown.variable, g.to_floats(values[name], name)
            shape = parameter.value.shape
            if array.shape[max(array.ndim - len(shape), 0) :] != shape:
                raise ModelError(f"The values of {name} have shape {array.shape}, not ending in {shape}.")
            arrays[x] = parameter.to_unknown(g.wrap(array)).value
            batches.append(array.shape[: array.ndim - len(shape)])
        batch = g.broadcast_shapes(*batches)
        free = {x: g.variable(x.name, x.shape) for x in arrays}  # with no range, so that the supports are tested
        inside = [p.unknown.support.contains(free[p.unknown.variable]).all() for p in self.parameters.values()]
        rows = {free[x]: np.broadcast_to(a, batch + x.shape).reshape(-1, *x.shape) for x, a in arrays.items()}
        found, *is_inside = g.evaluate(
            g.substitute([total_of(self.terms) + total(x.sum() for x in self.others), *inside], free), rows
        )
        result = np.where(np.all(np.broadcast_arrays(found == found, *is_inside), 0), found, -np.inf)
        return result.reshape(batch) if batch else float(result[0])
