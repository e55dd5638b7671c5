"""Finding the model in the terms of `target`: a prior for each parameter, and a likelihood for each array of data.

Whatever is neither stays as a term, so the log density is always the program's own.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from .... import distributions as d
from .... import graph as g
from ....distributions.formulas import is_surely, larger, smaller
from ....distributions.halves import half_of
from ....graph import Array, Expr, Shape
from ....ir import statements
from ....ir.problem import Factor, total
from ....ir.statements import Labels, Statement
from ....runtime.errors import DataError
from ..arrays import distinct, numbering, span_name
from ..stating import added_term, constraint, shown_from_one
from .branching import Branching
from .declarations import Parameter
from .distributions import log_jacobian, log_probability
from .fields import intrinsic_field, series
from .regrouping import regrouped
from .terms import as_in_source, as_one, recorded, reshaped, weighted_density, with_censoring, without_unweighted_rows
from .values import Term, pick, positions, substituted_terms

NEGLIGIBLE = 1e-9  # a constant in the log density, left by rounding


class Piece(NamedTuple):
    """Elements of a parameter, and the terms that are to be their prior."""

    places: Array  # in order
    prior: Term | None
    terms: Sequence[Term] = ()  # as they were before they were joined into `prior`


class Recovery:
    """`statements` are in new variables, and `replacements` gives each parameter's unknown in terms of them."""

    def __init__(
        self, parameters: Sequence[Parameter], terms: Sequence[Term], reserved: set[str], branching: Branching
    ) -> None:
        self.statements: list[Statement] = []
        self.replacements: dict[Expr, Expr] = {}
        self.constant, self._names = 0.0, set(reserved)
        terms = [term for term in map(without_unweighted_rows, terms) if 0 not in term.shape]
        parameters, terms, joined = regrouped(parameters, terms)
        self._unknowns = [parameter.unknown for parameter in parameters]
        self._left = dict.fromkeys(terms)
        bases = {x: parameter for parameter in parameters for x in (parameter.unknown.variable, parameter.value)}
        self._candidates: dict[Parameter, dict[Term, Array]] = defaultdict(dict)
        for term in self._left:
            if term.law and term.weight is None and (found := _elements_of(term, bases)):
                self._candidates[found[0]][term] = found[1]
        self._declare_in_order(parameters)
        self._add_the_rest(branching)
        self.replacements |= zip(joined, g.substitute([*joined.values()], self.replacements), strict=True)

    # Priors.

    def _declare_in_order(self, parameters: Sequence[Parameter]) -> None:
        pending = {parameter: self._pieces(parameter) for parameter in parameters}
        needs = {parameter: _needs(parameter, pieces) for parameter, pieces in pending.items()}
        while pending:
            ready = next((parameter for parameter in pending if needs[parameter] <= self.replacements.keys()), None)
            parameter = ready or next(iter(pending))  # in a circle of priors, the first becomes a plain term
            pieces = pending.pop(parameter)
            with parameter.declaration.place.blamed():
                self._declare(parameter, pieces if ready else [_flat_piece(parameter.unknown.variable)])

    def _pieces(self, parameter: Parameter) -> list[Piece]:
        x, support = parameter.unknown.variable, parameter.unknown.support
        has_fixed_range = type(support) is d.Interval and support.low.is_constant and support.high.is_constant
        if has_fixed_range and (found := series(self._candidates[parameter], x, self._unknowns)):
            return [Piece(np.arange(x.size), *found)]
        is_taken, chosen = np.zeros(x.size, bool), defaultdict(list)
        for term, places in self._candidates[parameter].items():
            if not is_taken[places].any() and len(distinct(places)) == places.size and _suits(term, parameter, places):
                is_taken[places] = True
                chosen[term.law].append(term)
        pieces = []
        for terms in chosen.values():
            places = np.concatenate([self._candidates[parameter][term].ravel() for term in terms])
            width = places.size // sum(math.prod(term.shape) for term in terms)
            pieces.append(Piece(np.sort(places), as_one(terms, np.argsort(places[::width])), terms))
        if not is_taken.all():
            pieces.append(Piece(np.flatnonzero(~is_taken), None))
        is_chain = any(x in {*g.variables(*piece.prior.operands[1:])} for piece in pieces if piece.prior)
        if len(pieces) > 1 and (is_chain or isinstance(support, d.Ordered)):
            return [_flat_piece(x)]
        return [_flat_piece(x)] if is_chain and not _is_chain(pieces[0].prior, parameter) else pieces

    def _declare(self, parameter: Parameter, pieces: list[Piece]) -> None:
        x, parts = parameter.unknown.variable, []
        if not any(piece.prior for piece in pieces) and (field := self._as_field(parameter)) is not None:
            self.replacements[x] = field
            return
        for piece in pieces:
            with (piece.prior or parameter.declaration).place.blamed():
                parts.append((self._declare_piece(parameter, piece), piece.places))
        is_whole = len(parts) == 1
        self.replacements[x] = (
            parts[0][0] if is_whole else g.scatter(x.shape, [(y, places.reshape(y.shape)) for y, places in parts])
        )

    def _as_field(self, parameter: Parameter) -> Expr | None:
        """A vector that sums to zero, or whose prior is written out as differences between neighbours."""
        x, support = parameter.unknown.variable, parameter.unknown.support
        if not isinstance(support, d.ZeroSum) and not parameter.unknown.ranges_over(-np.inf, np.inf):
            return None
        for term in self._left if x.ndim == 1 else ():
            if (prior := intrinsic_field(term, x)) is None:
                continue
            del self._left[term]
            self.constant = math.nan  # not worth a determinant, since there is no evidence either way
            if isinstance(support, d.ZeroSum):
                return self._unknown(x.name, prior, ())
            level = self._unknown(f"the mean of {x.name}", d.Flat(), ())
            self.replacements[x.sum()] = x.size * level  # which programs hold near 0
            return self._unknown(f"{x.name} less its mean", prior, ()) + level
        if isinstance(support, d.ZeroSum):
            free = self._unknown(f"the coordinates of {x.name}", d.Flat(), support.free_shape(x.shape))
            return support.constrain(free, x.shape)[0]
        return None

    def _unknown(self, name: str, prior: d.Distribution, shape: Shape) -> Expr:
        statement = statements.param(name, prior, shape, None, False)
        self.statements.append(replace(statement, labels=numbering(statement.expression.shape)))
        return statement.expression

    def _declare_piece(self, parameter: Parameter, piece: Piece) -> Expr:
        x, support = parameter.unknown.variable, parameter.unknown.support
        rank = _rank(support) or (piece.prior.ranks[0] if piece.prior else 0)
        event, is_whole = x.shape[x.ndim - rank :], piece.places.size == x.size
        count = piece.places.size // math.prod(event)
        shape = x.shape[: x.ndim - rank] if is_whole else (count,) * (count > 1)
        name = x.name if is_whole else self._unique(span_name(x.name, x.shape, piece.places))
        given = None
        if piece.prior and piece.prior.law:
            arguments = g.substitute(reshaped(piece.prior, shape).operands[1:], self.replacements)
            given = piece.prior.law.family(*arguments)
        if is_ordered := isinstance(support, d.Ordered):
            support = support.interval
        if isinstance(support, d.Interval) and not rank:
            ends = g.substitute(support.ends, self.replacements)
            if not is_whole:
                places = piece.places.reshape(shape)
                ends = [pick(g.broadcast_to(end, x.shape), places) if end.shape else end for end in ends]
            prior, is_used = self._bounded(given, ends[0], ends[1], shape)
        else:
            prior, is_used = given or self._flat(support, shape, event), given is not None
        statement = statements.param(name, prior, shape, None, is_ordered)
        self.constant -= sum(float(factor.value) for factor in statement.factors[1:])
        y = statement.expression
        if x in statement.factors[0].parameter_variables:  # a chain, whose elements depend on earlier ones
            own = statement.factors[0].substitute({x: y})
            statement = replace(statement, distribution=own.distribution, factors=(own,))
        self.statements.append(replace(statement, labels=numbering(y.shape) if is_whole else ()))
        if rank and type(support) is d.Interval and not parameter.unknown.ranges_over(-np.inf, np.inf):  # a series
            is_inside = (support.low < y) & (y < support.high)
            self.statements.append(constraint(self._unique(f"the bounds of {name}"), is_inside))
        for term in piece.terms if is_used else ():
            del self._left[term]
        if not is_used and _rank(support) == 2:
            factor, is_correlation = g.cholesky(y), isinstance(support, d.Correlation)
            # Jeffreys' prior stands in for the flat one, and what is flat in a factor is not flat in the matrix.
            change = 0 if is_correlation else (event[0] + 1) * g.log(g.diagonal(factor)).sum(-1)
            change = change - (log_jacobian(factor, is_correlation) if parameter.is_factor else g.wrap(0))
            self._left[Term(parameter.declaration.place, shape, (change,))] = None
        return y

    def _flat(self, support: d.Support, shape: Shape, event: Shape) -> d.Distribution:
        if isinstance(support, d.Covariance):
            return d.JeffreysCovariance(event[0])
        prior = d.Dirichlet(np.ones(event)) if isinstance(support, d.Simplex) else d.LKJ(event[0], 1)
        self.constant -= math.prod(shape) * float(prior.log_density(prior.mean()))
        return prior

    def _bounded(
        self, given: d.Distribution | None, low: Expr, high: Expr, shape: Shape
    ) -> tuple[d.Distribution, bool]:
        """The prior between declared bounds, and whether it includes the given one. Bounds do not renormalise."""
        if isinstance(given, d.Univariate):
            own = given.support
            cuts_low, cuts_high = not _is_at_most(low, own.low), not _is_at_most(own.high, high)
            if not cuts_low and not cuts_high:
                return given, True
            if g.bounds(low) == (0, 0) and not cuts_high and (half := half_of(given)):
                self.constant -= math.prod(shape) * math.log(2)
                return half, True
            if given.is_constant and low.is_constant and high.is_constant:
                self.constant += float(g.broadcast_to(given.log_between(low, high), shape).sum())
                low, high = larger(low, own.low), smaller(high, own.high)
                return d.Uniform(low, high) if type(given) is d.Uniform else given.truncated(low, high), True
        flat = d.Flat(low, high)
        width = g.where(g.abs(high - low) < np.inf, g.log(high - low), 0) if flat.is_proper else g.wrap(0)
        self._add_term("the width between the declared bounds", g.broadcast_to(width, shape))
        return flat, False

    # Likelihoods and other terms.

    def _unique(self, name: str) -> str:
        found, count = name, 1
        while found in self._names:
            found = f"{name} ({(count := count + 1)})"
        self._names.add(found)
        return found

    def _add_the_rest(self, branching: Branching) -> None:
        groups: dict[Hashable, list[Term]] = defaultdict(list)
        for term in with_censoring([*self._left]):
            events = tuple(x.shape[x.ndim - rank :] for x, rank in zip(term.operands, term.ranks, strict=True))
            is_fixed = term.weight is None or term.weight.is_constant
            origin = term.source.name if term.source and term.law else (term.place.source.name, term.place.offset)
            groups[origin, term.law, events, term.operands[0].is_constant, is_fixed].append(term)
        joined = [as_in_source(terms) for terms in groups.values()]
        final = substituted_terms([term for term, _ in joined], self.replacements)
        varying = [terms for terms in groups.values() if not all(x.is_constant for x in terms[0].operands)]
        for terms, term, (_, labels) in zip(groups.values(), final, joined, strict=True):
            is_partial = branching.is_partial(terms, [x for others in varying if others is not terms for x in others])
            with term.place.blamed():
                self._add(term, labels, is_partial)
        if not abs(self.constant) <= NEGLIGIBLE:
            name = "the constant from declared bounds and from target"  # it matters only to the evidence
            self.statements.append(Statement(name, "factor", g.wrap(np.nan_to_num(self.constant))))

    def _add(self, term: Term, labels: Labels | None, is_partial: bool) -> None:
        name, law, weight = f"line {term.place.line}", term.law, term.weight
        if law is None or law.is_factor or not (weight is None or weight.is_constant):
            return self._add_term(name, weighted_density(term))
        y, family = term.operands[0], law.family(*term.operands[1:])
        y = g.broadcast_to(y, term.shape + family.event_shape)
        if y.is_constant:
            return self._observe(term, family, y.value, labels, is_partial)
        name, weight = self._unique(name), None if weight is None else g.broadcast_to(weight, term.shape)
        factor = Factor(name, "term", y - law.first, family, weight)
        self.statements.append(Statement(name, "factor", factor.pointwise, factors=(factor,)))

    def _add_term(self, name: str, x: Expr) -> None:
        if not x.is_constant:
            self.statements.append(added_term(self._unique(name), x))
        elif math.isfinite(constant := float(x.sum())):
            self.constant += constant
        else:
            raise DataError(f"This adds {constant} to target, whatever the parameters are. Check the data.")

    def _observe(
        self, term: Term, family: d.Distribution, values: Array, labels: Labels | None, is_partial: bool
    ) -> None:
        assert term.law
        first, source, labels = term.law.first, term.source, labels or numbering(values.shape)
        is_bad = ~np.isfinite(values)
        if isinstance(family, d.Univariate) and not is_bad.any() and not term.law.uncensored:
            is_bad = ~np.broadcast_to(family.could_give(values - first), values.shape)
        if is_bad.any():
            what = statements.labelled(source.name if source else "", np.argwhere(is_bad)[0].tolist(), labels)
            what = what if source else "A value on the left"
            raise DataError(f"{what} is {values[is_bad][0]:.15g}, which this distribution cannot give. Correct it.")
        if (family.is_constant and (not source or term.law.uncensored)) or (is_partial and term.law.uncensored):
            return self._add_term(f"line {term.place.line}", weighted_density(term))
        name = self._unique(source.name if source and not is_partial else f"line {term.place.line}")
        weights = None if term.weight is None else term.weight.value
        statement = statements.observe(name, family, recorded(term, values), weights)
        if term.law.is_own:  # it is fitted as it was written, and may not be normalised
            statement = replace(statement, factors=(Factor(name, "term", log_probability(term), weight=term.weight),))
            self.constant = math.nan
        if is_partial:  # the rules still see its family, but nothing replicates or scores it
            density, labels = total(x.log_density for x in statement.factors), ()
            statement = Statement(name, "factor", density, factors=statement.factors)
        elif first:
            statement = shown_from_one(statement, values)
        self.statements.append(replace(statement, labels=labels))


def _rank(support: d.Support) -> int:
    return 1 if isinstance(support, d.Simplex) else 2 if isinstance(support, d.Covariance | d.Correlation) else 0


def _is_at_most(a: Expr, b: Expr) -> bool:
    return a is b or g.bounds(a)[1] <= g.bounds(b)[0] or (a.shape == b.shape and is_surely(a <= b))


def _elements_of(term: Term, bases: dict[Expr, Parameter]) -> tuple[Parameter, Array] | None:
    """The parameter whose elements the term's value is, and their positions in it."""
    assert term.law
    y = base = term.operands[0]
    while g.is_fixed_view(base):
        base = base.args[0]
    parameter = bases.get(base)
    if parameter is None or (base is not parameter.unknown.variable) != (parameter.is_factor and term.law.is_factor):
        return None
    places = g.substitute([y], {base: g.wrap(g.positions(base.shape))})[0].value
    return parameter, np.broadcast_to(places, term.shape + y.shape[y.ndim - term.ranks[0] :]).astype(np.intp)


def _suits(term: Term, parameter: Parameter, places: Array) -> bool:
    """Whether the term could be the prior of these elements: its values are whole ones of the declared type."""
    assert term.law
    x, support, rank = parameter.unknown.variable, parameter.unknown.support, term.ranks[0]
    if isinstance(support, d.ZeroSum):
        return False
    if term.law.is_factor != parameter.is_factor or not rank:
        return not rank and not _rank(support)
    event = places.shape[-rank:]
    rows = places.reshape(-1, width := math.prod(event))
    if event != x.shape[-rank:] or np.any(rows[:, 0] % width) or np.any(rows - rows[:, :1] != np.arange(width)):
        return False
    with term.place.blamed():
        own = term.law.family(*term.operands[1:]).support
    return type(own) is type(support) and (_rank(support) > 0 or parameter.unknown.ranges_over(-np.inf, np.inf))


def _needs(parameter: Parameter, pieces: list[Piece]) -> set[Expr]:
    arguments = [x for piece in pieces if piece.prior for x in piece.prior.operands[1:]]
    return {*g.variables(*parameter.unknown.support.ends, *arguments)} - {parameter.unknown.variable}


def _flat_piece(x: Expr) -> Piece:
    return Piece(np.arange(x.size), None)


def _is_chain(prior: Term | None, parameter: Parameter) -> bool:
    """Whether each element's prior depends only on those before it, so that together they are a distribution."""
    x = parameter.unknown.variable
    if prior is None or prior.ranks[0] or not parameter.unknown.ranges_over(-np.inf, np.inf):
        return False
    arguments = reshaped(prior, x.shape).operands[1:]
    latest = {x: positions(x.shape)}  # for each element of a node, the last element of x on which it may depend
    for node in [*g.dependents(arguments, [x])][1:]:
        parts = [latest.get(arg, np.full(arg.shape, -1)) for arg in node.args]
        if node.operation.is_elementwise:
            latest[node] = reduce(np.maximum, parts)
        elif g.is_fixed_view(node):
            latest[node] = g.apply(node.op, g.wrap(parts[0]), *node.args[1:], attrs=node.attrs).value
        elif node.applies(g.sum):
            latest[node] = parts[0].max(node.attrs[0])
        elif node.applies(g.scatter) and all(index.is_constant for index in node.args[1::2]):
            latest[node] = np.full(node.shape, -1.0)
            for part, index in zip(parts[::2], node.args[1::2], strict=True):
                np.maximum.at(latest[node].reshape(-1), index.value.astype(np.intp), part)
        else:
            return False
    return all(np.all(latest.get(argument, -1) < latest[x]) for argument in arguments)
