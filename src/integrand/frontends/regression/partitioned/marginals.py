"""What `scale`, `poly`, splines and smooths learn from a column, learnt from all its rows.

A sample would not do, since a coefficient's meaning would then be less certain than its value.
"""

from __future__ import annotations

import ast
from collections.abc import Sequence
from functools import partial

import numpy as np

from ....graph import Array
from ....tables.table import Table
from .. import atoms, smooths
from ..atoms import Atom
from ..bases import LEARNERS, State
from .passes import Passes


def learn_states(passes: Passes, stand_in: Table) -> dict[str, State]:
    """One pass if the formula has any such call, and one more for each depth to which they are nested."""
    formula, states = passes.formula, dict[str, State]()
    pending = [call for atom in (*formula.response.atoms(), *formula.atoms()) for call in _learners(atom)]
    pending += [term for term in formula.specials if term.callee == "s" and len(term.inputs()[0]) == 1]
    while pending := [call for call in dict.fromkeys(pending) if call.name not in states]:
        ready = [call for call in pending if all(x.name in states for x in _learners(_argument(call)))]
        edges = {x: np.unique(atoms.as_vector(x, stand_in, states)) for x in map(_argument, ready)}
        sums = passes.run(partial(_binned, edges, states), _added)
        for call in ready:
            points, weights = _points(edges[x := _argument(call)], sums[x])
            if call.callee == "s":
                states[call.name] = smooths.learn_spline(call, points[:, None], weights)
            else:
                atoms.learn(call.tree, points, weights, states)
    return states


def _learners(atom: Atom) -> list[Atom]:
    calls = (Atom.of(node) for node in ast.walk(atom.tree) if isinstance(node, ast.Call))
    return [call for call in calls if call.callee in LEARNERS]


def _argument(call: Atom) -> Atom:
    return Atom.of(call.tree.args[0])


def _anchors(edges: Array) -> Array:
    """Each bin's lower edge; for the one below them all, its upper."""
    return np.append(edges[0], edges)


def _binned(edges: dict[Atom, Array], states: dict[str, State], table: Table) -> dict[Atom, Array]:
    """In each bin, the weighted sums of the powers 0, 1 and 2 of the distance from its anchor."""
    sums = {}
    for atom, own in edges.items():
        bins = np.searchsorted(own, x := atoms.as_vector(atom, table, states), "right")
        distances = x - _anchors(own)[bins]
        sums[atom] = np.array([np.bincount(bins, table.repeats * distances**k, len(own) + 1) for k in range(3)])
    return sums


def _added(parts: Sequence[dict[Atom, Array]]) -> dict[Atom, Array]:
    return {atom: np.sum([part[atom] for part in parts], 0) for atom in parts[0]}


def _points(edges: Array, sums: Array) -> tuple[Array, Array]:
    """Two weighted points in each bin with its mean and variance: the anchor, and one more (Gauss-Radau's rule)."""
    total, first, second = sums
    distances = np.divide(second, first, np.zeros(len(total)), where=first != 0)
    far = np.divide(first, distances, np.zeros(len(total)), where=first != 0)
    points, weights = np.append(_anchors(edges), _anchors(edges) + distances), np.append(total - far, far)
    return points[is_used := weights > 1e-9 * np.tile(total, 2)], weights[is_used]
