"""From formulas and a partitioned table to an ordinary model."""

from __future__ import annotations

from dataclasses import replace

from ....runtime.errors import ModelError
from ....tables.partitions import Partitions
from ..design import Design
from ..draft import Request, draft
from ..families import FAMILIES
from ..formula import Formula, joined, parse
from ..rows import read_formulas
from ..saved_rows import to_record
from .likelihood import REMEDY, as_statement, summarise
from .marginals import learn_states
from .model import KIND, NO_CHECKS, PartitionedModel
from .passes import Passes
from .saving import margins
from .survey import Surveyor


def partitioned_regression(request: Request, partitions: Partitions) -> PartitionedModel:
    """The passes are made here. The fit that follows sees no rows."""
    formulas, header, remarks = tuple(map(parse, request.texts)), None, tuple[str, ...]()
    if formulas[0].has_dot:
        first = replace(partitions.first(joined(formulas).wanted()), remarks=())
        formulas, first, header = read_formulas(request.texts, first)
        remarks = first.remarks
    formula, family = joined(formulas), FAMILIES[request.family]
    _refuse_tied_rows(formula)
    partitions = replace(partitions, measured=formula.measured())
    table, tally, is_whole = Surveyor(formula, family).survey(partitions)
    model, passes = PartitionedModel(), Passes(partitions, formula, family, tally.fitted)
    design = Design(replace(table, remarks=remarks + table.remarks), {} if is_whole else learn_states(passes, table))
    sizes, spec = draft(model, request, formulas, header, design, tally).sizes, model.specification
    likelihood = summarise(model, spec, design, sizes, passes, is_whole)
    model._add(as_statement(spec, likelihood.factors))
    model.recipe["remarks"].append(likelihood.remark)
    model.recipe |= {"kind": KIND, "answers": {}, "no_rows": NO_CHECKS, "no_evidence": NO_CHECKS}
    model.recipe |= {"is_approximate": likelihood.is_approximate}
    model.recipe["table"] = to_record(margins(table), formula.columns(), formula.labelled())
    model.is_whole, model.has_rows = is_whole, likelihood.has_rows or any(s.is_carried for s in model.statements)
    model.stand_in, model.passes = table, passes
    return model


def _refuse_tied_rows(formula: Formula) -> None:
    if formula.serial:
        raise ModelError(f"{formula.serial.name} ties each row to another, which may be in another partition. {REMEDY}")
    for term in formula.specials:
        if term.callee == "mi":
            raise ModelError(
                f"{term.name} needs an unknown for each gap, which a sum over partitions cannot have. {REMEDY}"
            )
