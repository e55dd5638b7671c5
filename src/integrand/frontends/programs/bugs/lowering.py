"""From scheduled parts to a model's statements: priors on whole arrays, likelihoods, and every name of the program."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np

from .... import distributions as d
from .... import graph as g
from ....checking.likelihood import pointwise
from ....graph import Array, Expr
from ....ir import statements
from ....ir.problem import Factor, Unknown, total
from ....ir.recorded import between
from ....ir.statements import Labels, Statement
from ....queries.conditioning import check_inside
from ....runtime.errors import DataError, Error, ModelError
from ..arrays import NamedArray, numbering, span_name
from ..data import as_numbers
from ..functions import squeezed
from ..stating import added_term, constraint, shown_from_one
from ..syntax import Call
from .dependence import Part
from .distributions import log_likelihood, with_fractions
from .latent import Latent, itself
from .laws import Law, truncated
from .layout import Layout
from .recurrences import Scan
from .schedule import Action, schedule
from .scope import StandIns
from .tree import Reference, references, walk


class Lowering:
    """`computed` names the arrays that a data block defined. `starts` gets the `inits` of each statement."""

    def __init__(self, layout: Layout, inits: Mapping[str, object], computed: Collection[str]) -> None:
        self.layout, self.inits, self.computed = layout, inits, computed
        self.statements: dict[str, Statement] = {}
        self.starts: dict[str, Array] = {}
        self.fitted: set[str] = set()  # the arrays with unknowns on which data depend
        self.notes: list[str] = []
        self.has_data = False  # of any kind: values, intervals or constraints
        self._simplexes: set[Expr] = set()
        self._declared: dict[Part, Unknown] = {}
        self._names: set[str] = set()
        self._inputs = walk(*(root for own in layout.relations.values() for x in own for root in x.inputs))
        for action, part in schedule(layout):
            if isinstance(part, Scan) or not part.is_random:
                part.assign(layout)
                continue
            with part.relation.target.place.blamed():
                if action is Action.DECLARE:
                    self._declare(part)
                else:
                    self._draw(Law(layout, part, self._simplexes), action is Action.PREDICT)
        self._add_deviance()
        for name in [*layout.relations, *computed]:
            if name not in self.statements and (array := layout.arrays.get(name)) and array.size:
                self._add(Statement(name, "derive", array.whole(), labels=numbering(array.shape)))

    # Names.

    def _add(self, statement: Statement) -> Expr:
        self.statements[statement.name] = statement
        self.has_data |= statement.kind in ("observe", "constrain")
        return statement.expression

    def _name(self, array: NamedArray, targets: Array, template: str = "{}") -> tuple[str, Labels]:
        """The array's own name if these are all its elements in order, and otherwise the ranges that they span."""
        if targets.shape == array.shape and np.array_equal(targets.ravel(), np.arange(array.size)):
            name, labels = array.name, numbering(array.shape)
        else:
            name, labels = span_name(array.name, array.shape, targets), ()
        name = template.format(name)
        name += f" ({len(self._names)})" * (name in self._names)
        self._names.add(name)
        return name, labels

    # Random nodes.

    def _draw(self, law: Law, is_predicted: bool) -> None:
        array, is_known = self.layout.array(law.draw.target), law.part.known(self.layout)
        self.has_data |= law.draw.is_recorded
        if not is_known.any() and not is_predicted:
            self.fitted.add(array.name)
        if law.part in self._declared:
            self._close(law, self._declared.pop(law.part))
        elif is_known.any() or law.name == "dloglik" or self._is_censored_data(law):
            self._observe(law, array)
        elif (latent := law.latent()) is not None:
            self._latent(law, array, latent, is_predicted)
        elif isinstance(law.family.support, d.Counts) and not is_predicted:
            raise ModelError(
                "Data may depend on an unobserved dmulti node only if it has one trial. Write it with dbin."
            )
        elif any(law.draw.censoring):
            self._bounded(law, array)
        else:
            self._latent(law, array, itself(law.family), is_predicted)

    def _latent(self, law: Law, array: NamedArray, latent: Latent, is_predicted: bool = False) -> None:
        shape, unknowns = law.frame.shape, []
        own = law.part.targets(self.layout)
        for template, prior, copies in latent.pieces:
            if template == "{}":
                own = law.targets(prior.event_shape)
            name, labels = self._name(array, own, template)
            is_ordered = name == array.name and not is_predicted and self._is_only_sorted(array, prior)
            if is_predicted:
                statement = statements.prediction(name, prior, shape + copies)
            else:
                statement = statements.param(name, prior, shape + copies, None, is_ordered)
            if is_ordered:
                self.layout.increasing.add(statement.expression)
                self.notes.append(f"{name} is used only through sort, so it is reported in increasing order.")
            is_alike = statement.expression.shape == own.shape
            unknowns.append(self._add(replace(statement, labels=labels if is_alike else ())))
            if isinstance(prior.support, d.Simplex):
                self._simplexes.add(unknowns[-1])
        value = latent.value(*unknowns)
        targets = law.targets(value.shape[len(shape) :])
        array.assign(targets, value)
        if latent.start:
            self._start(unknowns[0].name, array, targets, latent)
        if latent.term is not None:
            name = self._name(array, targets, "the constant of {}")[0]
            self._add(added_term(name, g.broadcast_to(latent.term, shape)))

    def _is_only_sorted(self, array: NamedArray, prior: d.Distribution) -> bool:
        """Copies of one prior that are only ever sorted have a mode for each order, and one stands for them all."""
        if len(array.shape) != 1 or prior.batch_shape or prior.event_shape or prior.is_discrete:
            return False
        uses = {node for node in self._inputs if isinstance(node, Reference) and node.name == array.name}
        sorts = {x for node in self._inputs if isinstance(node, Call) and node.name == "sort" for x in node.arguments}
        if not uses or not uses <= sorts:
            return False
        reads = [(node, part.frame) for part in self.layout.parts for node in references(*part.relation.inputs)]
        return all(self.layout.event_shape(*read) == array.shape for read in reads if read[0] in uses)

    def _bounded(self, law: Law, array: NamedArray) -> None:
        """I(,) and C(,) leave the density as it is. That is truncation if the mass that is kept is a constant."""
        family, targets = law.family, law.targets(law.family.event_shape)
        low, high = law.ends(law.draw.censoring, law.part, len(family.event_shape))
        if isinstance(family, d.Univariate) and family.is_constant and low.is_constant and high.is_constant:
            return self._latent(law, array, itself(truncated(family, low, high)))
        name, labels = self._name(array, targets)
        self.has_data |= not family.is_constant
        if not family.is_constant and not law.draw.is_recorded:
            self.notes.append(
                f"The bounds of {name} were read as censoring, as in WinBUGS, so they count as evidence about the "
                "arguments of its distribution. For truncation, write T(,)."
            )
        unknown = Unknown.declare(name, targets.shape, _narrowed(family.support, low, high))
        x = unknown.variable
        self._add(Statement(name, "param", x, family, (unknown,), (Factor(name, "prior", x, family),), labels))
        array.assign(targets, x)
        self._start(name, array, targets)

    def _declare(self, part: Part) -> None:
        """Its support is the widest that its family could have. The density will say the rest."""
        law = Law(StandIns(self.layout), part, ())
        latent, array = law.latent() or itself(law.family), self.layout.array(part.relation.target)
        template, family, _ = latent.pieces[0]
        targets, support = law.targets(family.event_shape), family.support
        if isinstance(support, d.Range):
            low, high = (x if x.is_constant else g.bounds(x)[side] for side, x in enumerate(support.ends))
            support = _narrowed(type(support)(low, high), *law.ends(law.draw.censoring, part, len(family.event_shape)))
        name = self._name(array, targets, template)[0]
        unknown = self._declared[part] = Unknown.declare(name, targets.shape, support)
        array.assign(targets, latent.value(unknown.variable))

    def _close(self, law: Law, unknown: Unknown) -> None:
        latent, x = law.latent() or itself(law.family), unknown.variable
        family, array = latent.pieces[0].prior, self.layout.array(law.draw.target)
        factor = Factor(x.name, "prior", x, family)
        if x not in factor.parameter_variables:  # it comes back to itself through another unknown, so this is no prior
            factor = replace(factor, role="term")
        labels = numbering(x.shape) if x.name == array.name else ()
        self._add(Statement(x.name, "param", x, family, (unknown,), (factor,), labels))
        self._start(x.name, array, law.targets(family.event_shape), latent)

    def _start(self, name: str, array: NamedArray, targets: Array, latent: Latent | None = None) -> None:
        """Starts only add a place from which to search, so one with gaps or outside the support is left out."""
        if array.name not in self.inits:
            return
        given = as_numbers(array.name, self.inits[array.name])
        if squeezed(given.shape) == squeezed(array.shape) and np.isfinite(values := given.ravel()[targets]).all():
            values = np.asarray(latent.start(values) if latent and latent.start else values)
            with suppress(Error):
                check_inside(self.statements[name].unknowns[0], values)
                self.starts[name] = values

    # Data.

    def _is_censored_data(self, law: Law) -> bool:
        ends = [end for end in law.draw.censoring if end]
        is_data = bool(ends) and law.draw.target.name in self.layout.data and not law.family.event_shape
        return is_data and bool(self.layout.is_known(ends, law.frame).all())

    def _observe(self, law: Law, array: NamedArray) -> None:
        targets = law.targets(law.family.event_shape)
        (name, labels), values = self._name(array, targets), np.asarray(array.values[targets])
        is_known = array.is_known(targets)
        if law.name == "dloglik":
            values, is_known = np.where(is_known, values, 0), np.array(True)
            array.assign(targets, g.wrap(values))
        elif law.name == "dbern" and np.isin(values, (0, 1)).all() and _is_event(chance := law.arguments[0]):
            return self._constrain(law, name, chance if np.all(values == 1) else chance == g.wrap(values))
        family = self._trick(law, array) or law.family
        if law.name in ("dpois", "dbin") and is_known.all() and np.any(values % 1) and not any(law.draw.truncation):
            self.notes.append(f"{array.name} has counts that are not whole, which were accepted as WinBUGS does.")
            family = with_fractions(law.name, law.arguments)
        _check_data(law, family, array, targets, is_known)
        if any(law.draw.censoring) and not np.isnan(array.values[self.layout.is_drawn[array.name]]).any():
            self.notes.append(
                f"No value of {array.name} is NA, so its bounds have no effect, as in WinBUGS. Write NA for a censored "
                "value, or T(,) for truncation."
            )
        if any(law.draw.censoring) and not is_known.all():
            statement = statements.observe(name, family, between(*self._limits(law, values, is_known)), None)
        elif isinstance(family, d.Discrete) and (latent := law.latent()):
            statement = shown_from_one(statements.observe(name, latent.pieces[0].prior, values - 1, None), values)
        else:
            statement = statements.observe(name, family, values, None)
        self._add(replace(statement, labels=labels or _subscripts(array, targets)))
        if not is_known.all():
            array.assign(targets[~is_known], _completed(statement, ~is_known))

    def _limits(self, law: Law, values: Array, is_known: Array) -> tuple[Array, Array]:
        """As in WinBUGS, the bounds of a value that is observed are ignored."""
        if law.family.event_shape:
            raise ModelError("Bounds on a vector that is partly observed are not supported.")
        open_part = replace(law.part, frame=law.frame.select(~is_known))
        limits = np.array([values, values])
        for side, end in enumerate(law.ends(law.draw.censoring, open_part, 0)):
            limits[side, ...][~is_known] = open_part.frame.flat(end.value)
        if (is_bad := limits[0] > limits[1]).any():
            raise DataError(f"The lower bound is above the upper{law.frame.where(is_bad)}.")
        return limits[0], limits[1]

    def _constrain(self, law: Law, name: str, event: Expr) -> None:
        if event.is_constant and not event.value.all():
            when = law.frame.where(event.value == 0)
            raise DataError(f"These data are impossible{when}, whatever the unknowns are. Check them and their bounds.")
        if not event.is_constant:
            self._add(constraint(f"the constraint of {name}", event))

    def _trick(self, law: Law, array: NamedArray) -> d.Distribution | None:
        """Zeros from dpois, or ones from dbern, that only serve to add a term to the log likelihood.

        WinBUGS does not ask that the mean be positive or the chance below 1, so programs often leave out the constant
        that would make it so. Real data are told apart by not being made up by the program nor having a log density.
        """
        if law.name not in ("dpois", "dbern") or any(law.draw.truncation):
            return None
        (x,), is_zeros = law.arguments, law.name == "dpois"
        if not np.all(array.values[self.layout.is_drawn[array.name]] == (0 if is_zeros else 1)):
            return None
        if (g.bounds(x)[0] >= 0 if is_zeros else g.bounds(x)[1] <= 1) or x.is_constant:
            return None
        is_made_up = array.name in self.computed or array.name not in self.layout.data
        if is_made_up or g.mentions([x], *((g.log, g.log1p, g.lgamma, g.square) if is_zeros else (g.exp,))):
            return log_likelihood(-x if is_zeros else g.where(x >= 0, g.log(x), -np.inf))
        return None

    def _add_deviance(self) -> None:
        observed = [s for s in self.statements.values() if s.kind == "observe"]
        if observed and "deviance" not in self.layout.arrays:
            terms = [pointwise(s).sum() if s.unknowns else total(f.log_density for f in s.factors) for s in observed]
            self._add(Statement("deviance", "derive", -2 * total(terms)))


def _subscripts(array: NamedArray, targets: Array) -> Labels:
    """For each axis of a piece of an array, the program's subscripts that vary along it."""
    index, labels = np.array(g.subscripts(targets, array.shape or (1,))) + 1, []
    for axis, length in enumerate(targets.shape):
        rows = np.moveaxis(index, axis + 1, 1).reshape(len(index), length, -1)[..., 0]
        varying = rows[np.ptp(rows, axis=1) > 0] if length > 1 else rows
        labels.append(tuple(map(", ".join, zip(*varying.astype(str).tolist(), strict=True))))
    return tuple(labels)


def _is_event(chance: Expr) -> bool:
    return g.kind(chance) != "real" and 0 <= g.bounds(chance)[0] <= g.bounds(chance)[1] <= 1


def _narrowed(support: d.Support, low: Expr, high: Expr) -> d.Support:
    if g.bounds(low)[1] == -np.inf and g.bounds(high)[0] == np.inf:
        return support
    if not isinstance(support, d.Interval | d.Integers):
        raise ModelError("Bounds are not supported on this distribution.")
    if isinstance(support, d.Integers):
        low, high = -g.floor(-low), g.floor(high)
    return type(support)(d.formulas.larger(support.low, low), d.formulas.smaller(support.high, high))


def _completed(statement: Statement, is_open: Array) -> Expr:
    """The values that the data leave open. Where they are one unknown, that itself, since its range is known."""
    if len(statement.unknowns) != 1 or statement.unknowns[0].variable.size != np.count_nonzero(is_open):
        return statement.expression[is_open]
    x = statement.unknowns[0].variable.ravel()
    is_codes = isinstance(statement.factors[-1].distribution, d.Categorical | d.OrderedLogistic | d.OrderedProbit)
    return x + 1 if is_codes else x


def _check_data(law: Law, family: d.Distribution, array: NamedArray, targets: Array, is_known: Array) -> None:
    """Name the first value that is impossible, as the program would name it."""
    values = np.asarray(array.values[targets])
    is_bad = is_known & ~np.isfinite(values)
    if isinstance(family, d.Univariate) and not is_bad.any():
        is_bad = is_known & ~np.asarray(family.could_give(values))
    if is_bad.any():
        raise DataError(
            f"{array.element(targets[is_bad][0])} is {values[is_bad][0]:.15g}, which {law.name} cannot give with these "
            "arguments. Correct it, or mark it as missing with NA."
        )
