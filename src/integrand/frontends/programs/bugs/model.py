"""`from_bugs`: from a program and its data to a model."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from .... import graph as g
from ....files import PathLike
from ....graph import Array
from ....runtime.errors import DataError, ModelError, listed
from ....runtime.random import stream
from ..data import DataLike, read_data, read_starts
from ..model import ProgramModel
from ..source import read_source
from .laws import Law
from .layout import Layout
from .lowering import Lowering
from .parser import Program, parse
from .recurrences import Scan
from .schedule import schedule
from .tree import Draw, references


def from_bugs(program: PathLike, data: DataLike = None, inits: DataLike = None) -> ProgramModel:
    """The model of a WinBUGS, OpenBUGS or JAGS program.

    `program` is a path or the text. `data` is a mapping, a path or text (an R dump, `list(...)`, columns that end in
    `END`, or JSON), or a list of those. `inits` are optional starting values, in the same forms. Every node can be
    asked for by name, and labels count from 1: `theta[1]` in a summary is `post["theta"][:, 0]`.

    >>> model = ig.from_bugs("model { p ~ dbeta(1, 1)  y ~ dbin(p, n) }", {"y": 3, "n": 8})
    >>> round(model.fit().mean("p"), 3)
    0.4
    """
    source = read_source(program, "program")
    parsed, given = parse(source), read_data(data)
    with np.errstate(all="ignore"):
        computed, read = _data_block(parsed, given)
        layout = Layout(parsed.model, parsed.declarations, given | computed)
        lowered = Lowering(layout, read_starts(inits), computed)
    unused = [name for name in given if name not in layout.arrays and name not in read]
    _check_spelling(layout, unused, lowered)
    notes = list(dict.fromkeys(parsed.notes + lowered.notes))
    notes += [f"The program does not use {listed(unused)}, from the data."] * bool(unused)
    if any(isinstance(relation, Draw) for relation in parsed.data):
        notes.append("The random numbers in the data block are the same for every seed.")
    if not lowered.has_data:
        notes.append("No node is observed, so these are the priors.")
    recipe = {"kind": "bugs", "program": source.text, "shown": _shown(parsed, layout, lowered), "notes": notes}
    model = ProgramModel.from_statements(
        [*lowered.statements.values()], recipe | {"statements": len(lowered.statements)}
    )
    model.starts = lowered.starts
    return model


def _data_block(program: Program, data: Mapping[str, object]) -> tuple[dict[str, Array], set[str]]:
    """The arrays that it defines, and the names that it mentions."""
    if not program.data:
        return {}, set()
    layout, rng = Layout(program.data, program.declarations, data), stream(0, "data block")
    for _, part in schedule(layout) if layout.parts else ():
        if isinstance(part, Scan) or not part.is_random:
            part.assign(layout)
            continue
        with part.relation.target.place.blamed():
            law = Law(layout, part, ())
            if part.known(layout).any() or any(law.draw.censoring):
                raise ModelError("In a data block ~ simulates, so nothing can be observed or censored there.")
            values = g.wrap(law.family.draw(rng, part.frame.shape))
            layout.array(law.draw.target).assign(law.targets(law.family.event_shape), values)
    arrays = {name: layout.arrays[name] for name in layout.relations}
    return {name: array.values.reshape(array.shape) for name, array in arrays.items()}, set(layout.arrays)


def _check_spelling(layout: Layout, unused: list[str], lowered: Lowering) -> None:
    """With data under a name that differs in case, a likelihood would quietly become a prediction."""
    spellings = {name.lower(): name for name in unused}
    for name, relations in layout.relations.items():
        is_predicted = layout.is_drawn[name].any() and name not in lowered.fitted and name not in layout.data
        other = spellings.get(name.lower()) if is_predicted else None
        if other and np.size(np.asarray(layout.data[other], object)) == layout.arrays[name].size:
            message = f"{name} is not in the data, which have an unused {other}. Rename one of them, or remove {other}."
            raise relations[0].target.place.error(message, DataError)


def _shown(program: Program, layout: Layout, lowered: Lowering) -> list[str]:
    """Long arrays that only lead to other nodes are left out. The smallest come first."""
    used = {node.name for x in program.model for node in references(*x.inputs) if node.name != x.target.name}
    varying = [name for name in layout.relations if layout.arrays[name].pieces]
    chosen = [
        name
        for name in varying
        if name in lowered.fitted or layout.arrays[name].size == 1 or (name not in used and name not in layout.data)
    ]
    deviance = ["deviance"] * ("deviance" in lowered.statements and "deviance" not in layout.arrays)
    return sorted(chosen, key=lambda name: layout.arrays[name].size) + deviance
