"""Several unknowns with their dependence kept, as a chain of conditionals that a new model can declare."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import field, replace

import numpy as np

from .. import distributions as d
from .. import graph as g
from ..distributions.base import plain
from ..distributions.numerical import Fitted
from ..graph import Array, Expr
from ..graph.affine import Entries, dense
from ..graph.products import Product, factorise
from ..ir.problem import Factor, Unknown, moved, substituted
from ..ir.statements import Statement, param
from ..plan.solution import Solution
from ..runtime.errors import listed
from ..runtime.frozen import frozen
from .closed_forms import in_noise, joint_law


@frozen(eq=False)
class Link:
    """`variable` follows `distribution`, whose parameters may hold the variables of earlier links."""

    variable: Expr
    distribution: d.Distribution


@frozen(eq=False)
class Joint:
    """Pass it to `Model.params`. A named family's parameters are attributes, and are listed in `parameters`.

    With `statements`, the prior is the earlier model's own density, normalised, and the links serve only to simulate.
    """

    names: tuple[str, ...]
    links: tuple[Link, ...]
    family: str = "Joint"
    parameters: dict[str, float | Array] = field(default_factory=dict)
    statements: tuple[Statement, ...] = ()

    @property
    def misfit(self) -> float:
        """The largest gap found between its quantiles and the posterior's, in interquartile ranges: 0 if exact."""
        return 0.0 if self.statements else float(getattr(self.links[0].distribution, "misfit", 0))

    def declarations(self) -> list[Statement]:
        """Statements for a new model, in variables of its own."""
        new: dict[Expr, Expr] = {}
        made = []
        for link in () if self.statements else self.links:
            x, prior = link.variable, substituted(link.distribution, new)
            made.append(param(x.name, prior, x.shape[: x.ndim - len(prior.event_shape)], None, False))
            new[x] = made[-1].expression
        for s in self.statements:
            unknowns = []
            for old in s.unknowns:
                is_hidden = s.kind != "param"
                name = _behind(old.name, self.names) if is_hidden else old.name
                unknowns.append(Unknown.declare(name, old.variable.shape, moved(old.support, new), is_hidden))
                new[old.variable] = unknowns[-1].variable
            factors = tuple(factor.substitute(new) for factor in s.factors)
            family = s.distribution and substituted(s.distribution, new)
            expression = new.get(s.expression, s.expression)
            made.append(
                replace(s, expression=expression, distribution=family, unknowns=tuple(unknowns), factors=factors)
            )
        return made

    def __getattr__(self, name: str) -> float | Array:
        if name in vars(self).get("parameters", ()):
            return self.parameters[name]
        raise AttributeError(name)

    def __getitem__(self, name: str) -> d.Distribution:
        """The distribution of one unknown, given those before it."""
        return {link.variable.name: link.distribution for link in self.links}[name]

    def __repr__(self) -> str:
        if self.statements:
            return f"Joint of {listed(self.names)}: the posterior density itself, with no misfit"
        if isinstance(first := self.links[0].distribution, Fitted):
            return f"Joint of {listed(self.names)}: {first.describe_fit()}"
        shown = ", ".join(f"{name}={g.wrap(value)!r}" for name, value in self.parameters.items())
        chain = "; ".join(f"{link.variable.name} ~ {link.distribution!r}" for link in self.links)
        return f"{self.family}({shown}): {chain}" if shown else f"{self.family}: {chain}"


def carried_statements(
    statements: Sequence[Statement], links: Sequence[Link], log_mass: float
) -> tuple[Statement, ...]:
    """A whole model as a prior. What the links do not name stays in it, hidden, to be integrated out again."""
    linked = {link.variable.name: link for link in links}
    own = {linked[s.name].variable: s.expression for s in statements if s.name in linked}
    names = list(linked)
    carried = []
    for s in statements:
        factors = tuple(replace(factor, name=_behind(factor.name, names), role="prior") for factor in s.factors)
        if s.name in linked:
            carried.append(replace(s, distribution=substituted(linked[s.name].distribution, own), factors=factors))
        elif factors:
            carried.append(Statement(_behind(s.name, names), "factor", g.wrap(0), None, s.unknowns, factors))
    name, constant = _behind("the normaliser", names), g.wrap(-log_mass)
    return (*carried, Statement(name, "factor", constant, factors=(Factor(name, "prior", constant),)))


def _behind(name: str, names: Sequence[str]) -> str:
    return f"{name} (behind {listed(sorted(names))})"


def closed_joint(named: Mapping[str, Expr], solution: Solution) -> Joint | None:
    """For expressions in the basic variables: scales and proportions first, then whatever is normal given them."""
    links: list[Link] = []
    carried: dict[Expr, Expr] = {}  # basic variables, in terms of the links' variables
    normal: dict[str, Expr] = {}
    for name, x in named.items():
        used = g.variables(x)
        if any(type(solution.conditionals.get(y)) in (d.Normal, d.MvNormal) for y in used):
            normal[name] = x
            continue
        family, powers = joint_law(x, solution), factorise(x).powers
        if family is None or len(used) != 1 or used[0] in carried or used[0].shape != x.shape or len(powers) != 1:
            return None
        is_whole = powers[0].leaf is used[0] and np.array_equal(powers[0].which, np.arange(x.size))
        if len(named) > 1 and not (is_whole and solution.conditionals[used[0]].is_constant):
            return None  # it depends on another unknown, or its own variable cannot be read back from it
        links.append(Link(g.variable(name, x.shape, bounds=g.bounds(used[0])), family))
        carried[used[0]] = (links[-1].variable / factorise(x).base.reshape(x.shape)) ** (1 / powers[0].exponent)
    following = _normal_links(normal, carried, solution) if normal else []
    if following is None:
        return None
    return Joint(tuple(named), (*links, *following), *_name(links, following, carried, solution))


def _normal_links(normal: Mapping[str, Expr], carried: Mapping[Expr, Expr], solution: Solution) -> list[Link] | None:
    stacked = g.concatenate([x.ravel() for x in normal.values()])
    found = in_noise(stacked, solution)
    if found is None or not found[2].is_constant:
        return None
    noise, parts, offset = found
    matrix = dense(parts, (stacked.size, sum(y.size for y in noise)))
    covariance = matrix @ matrix.T
    if not d.Covariance().contains(g.wrap((covariance + covariance.T) / 2)).value:
        return None
    if any(solution.conditionals[y].event_shape for y in noise):
        shared, *others = {solution.conditionals[y].params.get("cov") for y in noise}
        if others or shared is None or shared not in carried or any(part.values.powers for part in parts):
            return None
        return _under_covariance(normal, offset, matrix, carried[shared])
    if (scaling := _row_scales(parts, stacked.size)) is None:
        return None
    scales, kinds = scaling
    if np.any((covariance != 0) & (kinds != kinds[:, None])) or not set(g.variables(scales)) <= set(carried):
        return None
    return _chain(normal, offset.value, covariance, g.substitute([scales], carried)[0], kinds)


def _under_covariance(normal: Mapping[str, Expr], mean: Expr, matrix: Array, shared: Expr) -> list[Link] | None:
    """x = m + Σ_k c_k z_k for numbers c_k and rows z_k ~ N(0, S)  =>  x ~ N(m, S Σ_k c_k²)."""
    (name, x), *more = normal.items()
    multiples = matrix[0, :: len(shared)]
    if more or x.shape != shared.shape[:1] or not np.array_equal(matrix, np.kron(multiples, np.eye(x.size))):
        return None
    return [Link(g.variable(name, x.shape), d.MvNormal(mean, float(multiples @ multiples) * shared))]


def _row_scales(parts: list[Entries], size: int) -> tuple[Expr, Array] | None:
    """If all of each row's coefficients have one factor: that, and numbers that are equal where the factors are."""
    kinds, pieces = np.full(size, -1), []
    seen: dict[tuple[object, ...], int] = {}
    for part in parts:
        rows, first, place = np.unique(part.rows, return_index=True, return_inverse=True)
        powers = part.values.at(first).powers
        if np.any(kinds[rows] >= 0) or len(powers) > 1:
            return None
        if powers and not np.array_equal(powers[0].which[place], part.values.powers[0].which):
            return None
        keys = [tuple((p.leaf.serial, p.exponent, p.which[k]) for p in powers) for k in range(len(rows))]
        kinds[rows] = [seen.setdefault(key, len(seen)) for key in keys]
        pieces.append((Product(np.ones(len(rows)), powers).expression(), rows))
    return pieces[0][0] if len(pieces) == 1 else g.scatter((size,), pieces), kinds


def _chain(normal: Mapping[str, Expr], mean: Array, covariance: Array, scales: Expr, kinds: Array) -> list[Link] | None:
    links: list[Link] = []
    start = 0
    for name, x in normal.items():
        own, before = slice(start, start + x.size), slice(0, start)
        slopes = np.linalg.solve(covariance[before, before], covariance[before, own]).T
        left = covariance[own, own] - slopes @ covariance[before, own]
        centre = g.wrap(mean[own])
        if slopes.any():
            centre = centre + slopes @ (g.concatenate([link.variable.ravel() for link in links]) - mean[before])
        family: d.Distribution
        if np.count_nonzero(left) == x.size:
            family = d.Normal(centre.reshape(x.shape), (np.sqrt(np.diag(left)) * _tidy(scales[own])).reshape(x.shape))
        elif x.ndim == 1 and not np.ptp(kinds[own]):
            family = d.MvNormal(centre, _tidy(g.square(scales[start])) * ((left + left.T) / 2))
        else:
            return None
        links.append(Link(g.variable(name, x.shape), family))
        start = own.stop
    return links


def _tidy(x: Expr) -> Expr:
    return factorise(x).expression().reshape(x.shape)


def _name(
    scales: list[Link], normal: list[Link], carried: Mapping[Expr, Expr], solution: Solution
) -> tuple[str, dict[str, float | Array]]:
    """The two conjugate pairs that textbooks name, with their parameters as in BDA3."""
    if len(scales) != 1 or len(normal) != 1:
        return "Joint", {}
    ((basic, value),) = carried.items()
    mean, spread = normal[0].distribution.params.values()
    scale, source = scales[0].variable, solution.conditionals[basic]
    if not any(power.leaf is scale for power in factorise(spread).powers):
        return "Joint", {}
    if type(source) is d.InverseWishart:
        kappa = 1 / float(factorise(spread).base[0])
        return "NormalInverseWishart", {"mean": plain(mean), "kappa": kappa, "df": source.df, "scale": source.scale}
    if type(source) is not d.Gamma or basic.shape:
        return "Joint", {}
    precision, unit_spread = g.substitute([value, spread], {scale: 1})
    is_vector = isinstance(normal[0].distribution, d.MvNormal)
    kappa = plain((g.inv(unit_spread) if is_vector else unit_spread**-2) / precision)
    df = 2 * source.params["shape"]
    return "NormalInverseChi2", {
        "mean": plain(mean),
        "kappa": kappa,
        "df": plain(df),
        "s2": plain(2 * source.params["rate"] / df),
    }
