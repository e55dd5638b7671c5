"""Discrete unknowns with finitely many values, whose elements are independent or form chains, summed out."""

from __future__ import annotations

import itertools
from collections.abc import Container, Iterator, Sequence

import numpy as np

from ... import distributions as d
from ... import graph as g
from ...engines.protocol import MAX_GRID_DIMENSION
from ...graph import Array, Expr
from ...graph.affine import affine_subset
from ...ir.problem import Declined, Elimination, Factor, Problem, Unknown, total
from .features import NoMatch
from .markov import Chains, forward_algorithm
from .paths import sum_over_paths
from .reach import Reach, summands
from .thinning import sum_thinned
from .whitening import whiten

MAX_VALUES = 100_000
MAX_TABLE = 1_000_000  # operations, past which a table of more than FEW_VALUES loses to sampling
FEW_VALUES = 32
MAX_WHOLE_TABLE = 30_000_000  # elements, however few the values
MAX_NEIGHBOURS = 2  # with more discrete unknowns in its terms, sum would nest within sum, at exponential cost
MAX_CONFIGURATIONS = 4096
# Tied elements cost a whole evaluation of the density each. So many can afford it: always, and if as many others go.
ALWAYS_TIED, FEW_TIED = 12, 128


class _Tied(NoMatch):
    """Some term reads several elements of the unknown."""


def finite_sums(problem: Problem, spared: Container[str] = ()) -> Iterator[Elimination | Declined]:
    """Sum out each discrete unknown but the `spared`: element by element, or else along chains."""
    for unknown in reversed(list(problem.unknowns.values())):
        if unknown.is_discrete and unknown.name not in spared and unknown.variable in problem.unknowns:
            neighbours = {y for factor in problem.touching(unknown.variable) for y in factor.variables}
            try:
                if sum(problem.unknowns[y].is_discrete for y in neighbours) > 1 + MAX_NEIGHBOURS:
                    if unknown.dimension <= MAX_GRID_DIMENSION or not _is_closed(problem, neighbours):
                        raise NoMatch("it meets too many other discrete unknowns")
                    yield _sum_chains(problem, unknown, neighbours)
                    continue
                try:
                    is_endless = g.bounds(unknown.variable)[1] == np.inf
                    yield (sum_thinned if is_endless else sum_out)(problem, unknown)
                except _Tied:
                    yield _sum_chains(problem, unknown, neighbours)
            except NoMatch as why:
                yield Declined((unknown.name,), str(why))


def _is_closed(problem: Problem, variables: set[Expr]) -> bool:
    """Whether the discrete ones meet no other discrete unknown, so that one sum can take them all."""
    factors = problem.touching(*(x for x in variables if problem.unknowns[x].is_discrete))
    return all(x in variables or not problem.unknowns[x].is_discrete for f in factors for x in f.variables)


def _sum_chains(problem: Problem, unknown: Unknown, neighbours: set[Expr]) -> Elimination:
    """Its discrete neighbours may be the first states of its chains. If not, a few can stay as their parameters."""
    group = [y for y, other in problem.unknowns.items() if y in neighbours and other.is_discrete]

    def summed(states: list[Expr]) -> Elimination:
        chains = Chains(problem, {y: _finite_ends(problem, problem.unknowns[y]) for y in states})
        return sum_over_paths(chains) or forward_algorithm(chains)

    try:
        return summed(group)
    except NoMatch:
        if not 0 < sum(y.size for y in group) - unknown.dimension <= MAX_GRID_DIMENSION:
            raise
        return summed([unknown.variable])


def _finite_ends(problem: Problem, unknown: Unknown) -> tuple[Array, Array]:
    low, high = integer_ends(unknown)
    if not np.max(high - low) < MAX_VALUES:
        raise NoMatch("it has too many values to sum over")
    if bounded := bounded_by(problem, unknown.variable):
        raise NoMatch(f"the range of {bounded[0].name} depends on it")
    return low, high


def sum_out(problem: Problem, unknown: Unknown) -> Elimination:
    """p(z) ∝ Π_i exp(t_i(z_i))  =>  each z_i is Categorical(softmax(t_i)), and the sum is Π_i Σ_k exp(t_i(k))."""
    x, factors = unknown.variable, problem.touching(unknown.variable)
    low, high = _finite_ends(problem, unknown)
    count = np.max(high - low) + 1
    terms, others = summands([factor.pointwise for factor in factors], x)
    terms, idle = _without_idle_rows(x, terms, low)
    wanted = low + np.arange(count).reshape(-1, *[1] * x.ndim)
    table = _table(x, terms, np.minimum(wanted, high))
    table = g.where(g.wrap((wanted <= high).reshape(table.shape)), table, -np.inf)
    marginal = g.logsumexp(table, 0).reshape(x.shape)
    drawn = Unknown.declare(x.name, x.shape, d.Integers(0, count - 1)).variable if low.any() else x
    whose = "its" if x.size == 1 else "each element's"
    return Elimination(
        [unknown],
        factors,
        [Factor(x.name, "term", marginal), *(Factor(x.name, "term", term) for term in others + idle)],
        {drawn: d.Categorical(g.softmax(table.T.reshape(*x.shape, -1)))},
        f"by a sum over {whose} {count:,.0f} values",
        {x: drawn + low} if low.any() else {},
    )


def _without_idle_rows(x: Expr, terms: list[Expr], low: Array) -> tuple[list[Expr], list[Expr]]:
    """The rows that read x, and the others. Where x fills gaps in data, those would tie its sum to every other gap."""
    busy, idle = [], list[Expr]()
    for term, reads in zip(terms, Reach(x, terms).reads, strict=True):
        if reads.all() or not reads.any():
            busy.append(term)
        else:
            busy.append(term.ravel()[reads])
            idle.append(term.ravel()[~reads])
    return busy, g.substitute(idle, {x: g.wrap(low)})


def integer_ends(unknown: Unknown) -> tuple[Array, Array]:
    """The least and greatest value of each element, whatever the other unknowns are."""
    support, x = unknown.support, unknown.variable
    assert isinstance(support, d.Integers)
    low, high = (
        np.broadcast_to(end.value if end.is_constant else bound, x.shape)
        for end, bound in zip((support.low, support.high), g.bounds(x), strict=True)
    )
    return np.ceil(low), np.floor(high)


def bounded_by(problem: Problem, x: Expr) -> list[Unknown]:
    """The unknowns whose support moves with x."""
    neighbours = {y: problem.unknowns[y] for factor in problem.touching(x) for y in factor.variables}
    return [unknown for unknown in neighbours.values() if x in set(g.variables(*unknown.support.ends))]


def _table(x: Expr, terms: Sequence[Expr], values: Array) -> Expr:
    """The terms that read each element of x, summed, at each of its values: an array of (values, elements)."""
    count = len(values)
    if x.size == 1 and count > FEW_VALUES:
        running = {term: _running_sums(x, term, values) for term in terms}
        rest = [term for term in terms if running[term] is None]
        sums = total(found for term in terms if (found := running[term]) is not None)
        return g.broadcast_to(sums + (_direct_table(x, rest, values).ravel() if rest else 0), (count,)).reshape(-1, 1)
    return _direct_table(x, terms, values)


def _direct_table(x: Expr, terms: Sequence[Expr], values: Array) -> Expr:
    reach, count = Reach(x, terms), len(values)
    if reach.colour_count > 1:
        raise _Tied("its elements depend on one another, so the sum does not split")
    sizes = [count * node.size for node in g.dependents(terms, [x])]
    if max(sizes) > MAX_WHOLE_TABLE or (count > FEW_VALUES and sum(sizes) > MAX_TABLE):
        raise NoMatch("the sum over its values would cost more than sampling them")
    return reach.local(g.at_each(terms, x, g.wrap(values)), (count,))


def _running_sums(x: Expr, term: Expr, values: Array) -> Expr | None:
    """Where each row only switches once as x grows, as at a change point, two passes over the rows give every sum."""
    masks = [
        node
        for node in g.dependents([term], [x])
        if node.applies(g.less, g.less_equal) and node.size > 1 and len(g.variables(node)) == 1
    ]
    if len({mask.shape for mask in masks}) != 1 or not all(_is_monotone(mask, x) for mask in masks):
        return None
    count, (places, *other_places) = len(values), (_switches(mask, x, values.ravel()) for mask in masks)
    if any(np.any(other != places) for other in other_places):
        return None
    switched = g.variable("switched", masks[0].shape, True, (0, 1))
    firsts = g.substitute(masks, {x: values[0]})
    (term,) = g.substitute([term], {mask: switched != first for mask, first in zip(masks, firsts, strict=True)})
    if x in set(g.variables(term)) or Reach(switched, [term]).colour_count > 1:
        return None
    table = _direct_table(switched, [term], np.stack([np.zeros(switched.shape), np.ones(switched.shape)]))
    before = g.scatter((count + 1,), [(table[0], count - places)]).cumsum()[count - 1 :: -1]
    return before + g.scatter((count + 1,), [(table[1], places)]).cumsum()[:count]


def _is_monotone(mask: Expr, x: Expr) -> bool:
    is_elementwise = all(node is x or node.operation.is_elementwise for node in g.dependents([mask], [x]))
    return is_elementwise and bool(affine_subset(mask.args, [x]))


def _switches(mask: Expr, x: Expr, values: Array) -> Array:
    """For each element of the mask, the place of the first value at which it has changed, by bisection."""

    def at(places: Array) -> Array:
        new = {x: g.wrap(values[places])}
        for node in list(g.dependents([mask], [x]))[1:]:
            new[node] = g.apply(node.op, *[new.get(arg, arg) for arg in node.args], attrs=node.attrs)
        return np.asarray(new[mask].value)

    low, high = np.zeros(mask.shape, np.intp), np.full(mask.shape, len(values))
    first = at(low)
    while np.any(high - low > 1):
        is_same = at(middle := (low + high) // 2) == first
        low, high = np.where(is_same, middle, low), np.where(is_same, high, middle)
    return high.ravel()


def lone_arrays(problem: Problem) -> Iterator[Elimination]:
    """A small discrete array that shares no factor with another unknown is summed over all its configurations."""
    for x, unknown in list(problem.unknowns.items()):
        factors = problem.touching(x)
        if not unknown.is_discrete or x.size <= MAX_GRID_DIMENSION or any(len(f.variables) > 1 for f in factors):
            continue
        (low, high), density = integer_ends(unknown), total(factor.log_density for factor in factors)
        largest = max(node.size for node in g.dependents([density], [x]))
        if np.log(high - low + 1).sum() > np.log(min(MAX_CONFIGURATIONS, MAX_WHOLE_TABLE / largest) + 0.5):
            continue
        ranges = [np.arange(a, b + 1) for a, b in zip(low.ravel(), high.ravel(), strict=True)]
        every = np.reshape(list(itertools.product(*ranges)), (-1, *x.shape))
        (log_masses,) = g.evaluate([density], {x: every})
        if np.isfinite(log_masses.max()):
            drawn = Unknown.declare(f"the configuration of {x.name}", (), d.Integers(0, len(every) - 1)).variable
            marginal, family = Factor(x.name, "term", g.logsumexp(log_masses)), d.Categorical(g.softmax(log_masses))
            reason = f"by a sum over its {len(every):,} configurations"
            yield Elimination([unknown], factors, [marginal], {drawn: family}, reason, {x: g.wrap(every)[drawn]})


def selects_normals(problem: Problem, unknown: Unknown) -> bool:
    """Whether a few indicators choose the priors of Gaussian effects. Summed out, they would leave a spike in each."""
    x = unknown.variable
    chosen = [f.value for f in problem.touching(x) if f.role == "prior" and f.value is not x]
    return (
        bool(chosen)
        and x.size <= FEW_TIED
        and all(y in problem.unknowns and all(map(whiten, problem.touching(y))) for y in chosen)
    )


def moves_a_wall(problem: Problem, unknown: Unknown) -> bool:
    """Whether one number shares a constraint with continuous unknowns. Summed out, it would leave them a jump."""
    walls = [f for f in problem.touching(unknown.variable) if f.distribution is None and g.guard(f.value) is not None]
    return unknown.dimension == 1 and any(not problem.unknowns[y].is_discrete for f in walls for y in f.variables)


def is_seen_in_steps(problem: Problem, unknown: Unknown) -> bool:
    """Whether the data see a long array only through comparisons, as they do the utilities of a multinomial probit.

    No gradient then shows where the walls are, and a trajectory meets one at once: `utilities_behind_choices`.
    """
    x = unknown.variable
    if x.size <= ALWAYS_TIED or not isinstance(unknown.support, d.Interval) or bounded_by(problem, x):
        return False
    inputs = [y for factor in problem.touching(x) if not factor.is_prior_of(x) for y in factor.inputs]
    jumps = {node for node in g.dependents(inputs, [x]) if node.args and node.operation.smoothness == "jumps"}
    return bool(jumps) and x not in set(g.walk(inputs, known=jumps))


def ties_discrete(step: Elimination, problem: Problem) -> Declined | None:
    """Refuse to integrate out what many elements that move in steps share, while they can move side by side."""
    leaving = {unknown.variable for unknown in step.unknowns}
    gain = sum(x.size for x in leaving)
    for x in {x: None for factor in step.marginal for x in factor.variables if x not in leaving}:
        unknown = problem.unknowns[x]
        if x.size > np.clip(gain, ALWAYS_TIED, FEW_TIED) and (
            unknown.is_discrete or is_seen_in_steps(problem, unknown)
        ):
            before, after = (
                Reach(x, summands([factor.pointwise for factor in factors], x)[0]).colour_count
                for factors in (problem.touching(x), step.marginal)
            )
            if after > before:
                names = tuple(unknown.name for unknown in step.unknowns)
                return Declined(names, f"that would tie the elements of {x.name} together, and make each update costly")
    return None
