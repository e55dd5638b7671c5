"""Which areas are neighbours, by the names that the table gives them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ... import distributions as d
from ...distributions import graphs
from ...runtime.errors import DataError, ModelError
from ...tables.frames import as_table
from ...tables.table import Table
from .atoms import Atom
from .scales import rounded
from .unknowns import Declarer


def declare_field(declare: Declarer, term: Atom, neighbours: Any) -> None:
    """The unknowns of `icar(area)` or `bym2(area)`."""
    areas, graph = read_graph(term.name, neighbours)
    declare.design.known_levels(term, areas)
    sd = declare.scale(f"{term.name}_sigma", d.HalfNormal(rounded(declare.unit)))
    if term.callee == "icar":
        declare.effects(term.name, d.ICAR(graph, sd), labels=[areas])
    else:
        mixing = declare.param(f"{term.name}_mixing", d.Beta(1, 1))
        declare.effects(term.name, d.BYM2(graph, sd, mixing), labels=[areas])


def read_graph(term: str, graph: Any) -> tuple[list[str], graphs.Graph]:
    """The areas' names and their graph.

    It is given as a mapping from each area to its neighbours, as pairs (a list, or a table of two columns), or as
    anything that `ig.ICAR` takes, whose areas are numbered from 0 unless it names them.
    """
    if graph is None:
        raise ModelError(f"{term} needs to know which areas are neighbours. Give graph= (or --graph FILE).")
    if isinstance(graph, Mapping):
        graph = [(area, other) for area, others in graph.items() for other in (area, *others)]
    if isinstance(graph, list | tuple):
        if not all(np.shape(pair) == (2,) for pair in graph):
            raise DataError('A graph that is a list must hold pairs of areas, such as [("a", "b"), ("b", "c")].')
        graph = as_table({"area": [a for a, _ in graph], "neighbour": [b for _, b in graph]}, everything=True)
    if isinstance(graph, Table) or hasattr(graph, "columns"):
        pairs = as_table(graph, everything=True)
        return _from_pairs(pairs.with_labels(pairs.names))
    numbered = graphs.read_graph(graph)
    names = getattr(graph, "unique_ids", getattr(graph, "id_order", range(numbered.n)))  # libpysal's two kinds
    return list(map(str, names)), numbered


def _from_pairs(pairs: Table) -> tuple[list[str], graphs.Graph]:
    """An area that is paired with itself or with nothing is listed, but gains no neighbour."""
    if len(pairs.names) != 2 or not len(pairs):
        raise DataError("A table of neighbours needs a header, two columns, and a row for each pair of areas.")
    first, second = pairs.names
    pairs.require_complete([first], "every pair starts with an area")
    joined = pairs.take(np.flatnonzero(pairs[second].codes >= 0))
    areas, ends = joined[second].levels(pairs[first].levels()[0])
    edges = np.column_stack([joined[first].levels(areas)[1], ends])
    return areas, graphs.Graph(len(areas), edges[edges[:, 0] != edges[:, 1]])
