"""The named family of an expression of conjugate unknowns, given whatever the engines solved for.

Every function here takes an expression in the solution's basic variables, and gives None if it finds no closed form.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from .. import distributions as d
from .. import graph as g
from ..graph import Array, Expr
from ..graph.affine import Entries, TooLarge, affine_subset, coefficients, dense, offsets
from ..graph.products import Power, Product, factorise
from ..plan.solution import Solution

MAX_COEFFICIENTS = 2_000_000
COEFFICIENT_BUDGET = 10_000_000
MAX_DEPTH = 20


def law(x: Expr, solution: Solution) -> d.Distribution | None:
    """The marginal distribution of each element."""
    for find in _FINDERS:
        try:
            family = find(x, solution)
        except TooLarge:
            return None
        if family is not None and not _drawn(solution, *family.expressions()):
            return family
    return None


def joint_law(x: Expr, solution: Solution) -> d.Distribution | None:
    """The distribution of the whole array, dependence included, with numbers for parameters."""
    family = solution.conditionals.get(x)
    if family is not None and not family.is_constant:
        family = _compound(x, family, solution)
    elif family is None and x.ndim == 1:
        try:
            family = _joint_of_noise(x, solution)
        except TooLarge:
            return None
    if family is None and (x.size == 1 or _is_elementwise(x, solution)):
        family = law(x, solution)
    return family if family is not None and family.is_constant else None


def _is_elementwise(x: Expr, solution: Solution) -> bool:
    """Whether each element comes from an element of its own of one variable whose elements are independent."""
    powers = factorise(x).powers
    return len(powers) == 1 and len(np.unique(powers[0].which)) == x.size and _gamma(powers[0], solution) is not None


def _drawn(solution: Solution, *expressions: Expr) -> list[Expr]:
    return [x for x in g.variables(*expressions) if x in solution.conditionals]


def _drawn_directly(x: Expr, solution: Solution) -> d.Distribution | None:
    whole = x.args[0] if g.is_fixed_view(x) else x
    family = solution.conditionals.get(whole)
    if family is not None and _drawn(solution, *family.expressions()):
        family = _compound(whole, family, solution)
    if family is None or family.event_shape or not family.has_closed_forms:
        return None
    places = g.substitute([x], {whole: g.wrap(g.positions(whole.shape))})[0].value.astype(np.intp)

    def pick(parameter: Expr, rank: int) -> Expr:
        if parameter.ndim <= rank:
            return parameter
        event = parameter.shape[parameter.ndim - rank :]
        return g.broadcast_to(parameter, whole.shape + event).reshape(-1, *event)[places]

    return family.map_batch(pick)


def _shifted_category(x: Expr, solution: Solution) -> d.Distribution | None:
    """A whole number that was summed out over a range which does not start at 0."""
    if not x.applies(g.add) or x.shape or len(shifts := [arg.value for arg in x.args if arg.is_constant]) != 1:
        return None
    family = solution.conditionals.get(next(arg for arg in x.args if not arg.is_constant))
    if type(family) is not d.Categorical:
        return None
    return d.Discrete(shifts[0] + np.arange(family.params["p"].size), family.params["p"])


def _complement(x: Expr, solution: Solution) -> d.Distribution | None:
    """1 - p in its own right, since floats cannot tell how near to 1 a p is."""
    if not x.applies(g.subtract) or g.bounds(x.args[0]) != (1, 1) or x.args[1].shape != x.shape:
        return None
    share = _drawn_directly(x.args[1], solution)
    return d.Beta(share.params["b"], share.params["a"]) if type(share) is d.Beta else None


def _exponential(x: Expr, solution: Solution) -> d.Distribution | None:
    inner = _of_noise(x.args[0], solution) if x.applies(g.exp) else None
    return d.LogNormal(*inner.params.values()) if type(inner) is d.Normal else None


def _compound(x: Expr, family: d.Distribution, solution: Solution) -> d.Distribution | None:
    """Predictions of counts, with the conjugate parameter integrated out."""
    params = family.params
    if type(family) is d.Poisson and type(rate := law(params["rate"], solution)) is d.Gamma and x.size == 1:
        return d.NegativeBinomial(rate.params["shape"] / rate.params["rate"], rate.params["shape"])
    if type(family) in (d.Binomial, d.Bernoulli) and type(p := law(params["p"], solution)) is d.Beta and x.size == 1:
        a, b = p.params.values()
        return d.BetaBinomial(params["n"], a, b) if "n" in params else d.Bernoulli(a / (a + b))
    cells = solution.conditionals.get(params["p"]) if type(family) in (d.Multinomial, d.Categorical) else None
    if type(cells) is d.Dirichlet:
        alpha = cells.params["alpha"]
        if x.shape == family.event_shape:
            return d.DirichletMultinomial(params["n"], alpha) if "n" in params else d.Categorical(alpha / alpha.sum())
    return None


def _gamma(power: Power, solution: Solution) -> tuple[Expr, Expr] | None:
    """The shape and rate behind each element."""
    family = solution.conditionals.get(power.leaf)
    if type(family) is not d.Gamma:
        return None
    shape, rate = (g.take(g.broadcast_to(x, power.leaf.shape), g.wrap(power.which)) for x in family.params.values())
    return shape, rate


def _of_gammas(x: Expr, solution: Solution) -> d.Distribution | None:
    """c G^k is gamma, scaled inverse-χ² or generalised gamma; c G1 / G2 is a scaled F."""
    product = factorise(x)
    powers = sorted(product.powers, key=lambda power: -power.exponent)
    gammas = [found for power in powers if (found := _gamma(power, solution))]
    if not powers or len(gammas) < len(powers) or not np.all(product.base > 0):
        return None
    family: d.Distribution
    base, (shape, rate), k = g.wrap(product.base), gammas[0], powers[0].exponent
    if len(powers) == 1:
        rate = rate / base ** (1 / k)
        if k == -1:
            family = d.ScaledInvChi2(2 * shape, rate / shape)
        else:
            family = d.Gamma(shape, rate) if k == 1 else d.GeneralizedGamma(shape, rate, 1 / k)
    elif [power.exponent for power in powers] == [1, -1]:
        if powers[0].leaf is powers[1].leaf and np.any(powers[0].which == powers[1].which):
            return None
        family = d.ScaledF(2 * shape, 2 * gammas[1][0], base * (shape / rate) / (gammas[1][0] / gammas[1][1]))
    else:
        return None
    return family.map(lambda parameter: parameter.reshape(x.shape) if parameter.shape else parameter)


def _cell_weights(x: Expr, solution: Solution) -> tuple[Expr, Array, Array] | None:
    """The Dirichlet variable in which `x` is affine, the matrix of coefficients, and the offsets."""
    used = g.variables(x)
    if len(used) != 1 or type(solution.conditionals.get(used[0])) is not d.Dirichlet or not affine_subset([x], used):
        return None
    offset = offsets([x], {used[0]: np.zeros(())})[0].value.ravel()
    return used[0], dense(coefficients([x], used)[0], (x.size, used[0].size)), offset


def _of_dirichlet_cells(x: Expr, solution: Solution) -> d.Distribution | None:
    """A sum of cells is beta, and so is its share of a larger sum."""
    top = _cell_weights(x.args[0] if x.applies(g.divide) and x.args[0].shape == x.shape else x, solution)
    if top is None:
        return None
    cells, part, offset = top
    row = np.arange(cells.size) // cells.shape[-1]
    whole = (row == row[np.abs(part).argmax(1)][:, None]).astype(float)
    part = part + offset[:, None] * whole
    if x.applies(g.divide):
        bottom = _cell_weights(g.broadcast_to(x.args[1], x.shape), solution)
        if bottom is None or bottom[0] is not cells or np.any(bottom[1] * (1 - whole)):
            return None
        whole = bottom[1] + bottom[2][:, None] * whole
    rest = whole - part
    if not all(np.isin(chosen, (0, 1)).all() and chosen.any(1).all() for chosen in (part, rest)):
        return None
    alpha = g.broadcast_to(solution.conditionals[cells].params["alpha"], cells.shape).ravel()
    return d.Beta((g.wrap(part) @ alpha).reshape(x.shape), (g.wrap(rest) @ alpha).reshape(x.shape))


def _covariance_diagonal(x: Expr, solution: Solution) -> d.Distribution | None:
    """A variance is scaled inverse-χ², and its root a generalised gamma."""
    base, powers = (product := factorise(x)).base, product.powers
    family = solution.conditionals.get((power := powers[0]).leaf) if len(powers) == 1 else None
    if type(family) is not d.InverseWishart or power.leaf.ndim != 2 or not np.all(base > 0):
        return None
    side = len(power.leaf)
    if np.any(power.which % (side + 1)):
        return None
    df, scale = family.params["df"] - side + 1, g.take(family.params["scale"], g.wrap(power.which))
    scale = (scale * base ** (1 / power.exponent)).reshape(x.shape)
    if power.exponent == 1:
        return d.ScaledInvChi2(df, scale / df)
    return d.GeneralizedGamma(df / 2, scale / 2, -1 / power.exponent)


def in_noise(x: Expr, solution: Solution) -> tuple[list[Expr], list[Entries], Expr] | None:
    """`x` as an offset plus coefficients on normal noise."""
    noise = [y for y in _drawn(solution, x) if type(solution.conditionals[y]) in (d.Normal, d.MvNormal)]
    is_small = noise and x.size * sum(y.size for y in noise) <= MAX_COEFFICIENTS
    if not is_small or len(affine_subset([x], noise)) < len(noise):
        return None
    try:
        (parts,) = coefficients([x], noise, COEFFICIENT_BUDGET)
    except TooLarge:
        return None
    return noise, parts, offsets([x], dict.fromkeys(noise, np.zeros(())))[0]


def _studentised(parts: list[Entries], size: int, solution: Solution) -> tuple[Expr, Expr] | None:
    """If each row's coefficients share one factor G^(-1/2) with G gamma, the t's df and its factor of scale."""
    if len(parts) != 1 or len(powers := parts[0].values.powers) != 1 or powers[0].exponent != -0.5:
        return None
    which = np.zeros(size, np.intp)
    which[parts[0].rows] = powers[0].which
    if np.any(which[parts[0].rows] != powers[0].which) or not (
        found := _gamma(Power(powers[0].leaf, which, 1), solution)
    ):
        return None
    return 2 * found[0], g.sqrt(found[1] / found[0])


def _under_wishart(
    noise: list[Expr], parts: list[Entries], size: int, solution: Solution
) -> tuple[Expr, Array, Expr] | None:
    """For noise rows N(0, S), S inverse-Wishart: a t's df, weights by (element, row, column), and its scale."""
    covariances = {solution.conditionals[y].params.get("cov") for y in noise}
    family = solution.conditionals.get(covariances.pop()) if len(covariances) == 1 else None  # type: ignore[arg-type]
    if type(family) is not d.InverseWishart or any(part.values.powers for part in parts):
        return None
    side = family.event_shape[0]
    df = family.params["df"] - side + 1
    return df, dense(parts, (size, sum(y.size for y in noise))).reshape(size, -1, side), family.params["scale"] / df


def _has_rank_one(matrices: Array) -> bool:
    singular = np.linalg.svd(matrices, compute_uv=False)
    return bool(np.all(singular[..., 1:] <= 1e-10 * singular[..., :1]))


def _of_noise(x: Expr, solution: Solution) -> d.Distribution | None:
    if (found := in_noise(x, solution)) is None:
        return None
    noise, parts, offset = found
    family: Callable[[Expr], d.Distribution]
    if any(solution.conditionals[y].event_shape for y in noise):
        wishart = _under_wishart(noise, parts, x.size, solution)
        if wishart is None or not _has_rank_one(wishart[1]):
            return None
        df, weights, scale = wishart
        family = partial(d.StudentT, df, offset)
        spread = g.sqrt(((g.wrap(weights) @ scale) * weights).sum((1, 2)))
    elif student := _studentised(parts, x.size, solution):
        plain = [Entries(parts[0].rows, parts[0].columns, Product(parts[0].values.base))]
        family = partial(d.StudentT, student[0].reshape(x.shape), offset)
        spread = _row_norms(plain, x.size) * student[1]
    else:
        family, spread = partial(d.Normal, offset), _row_norms(parts, x.size)
    # Elements with no noise in them, such as observed ones among missing data, belong to no family.
    return None if spread.is_constant and not np.all(spread.value > 0) else family(spread.reshape(x.shape))


def _row_norms(parts: list[Entries], size: int) -> Expr:
    rows, columns = (np.concatenate([getattr(part, name) for part in parts]) for name in ("rows", "columns"))
    width = int(columns.max(initial=0)) + 1
    cells, place = np.unique(rows * width + columns, return_inverse=True)
    values = g.scatter(cells.shape, [(g.concatenate([part.values.expression() for part in parts]), g.wrap(place))])
    return g.sqrt(g.scatter((size,), [(g.square(values), g.wrap(cells // width))]))


_FINDERS = (
    _drawn_directly,
    _complement,
    _shifted_category,
    _of_gammas,
    _of_dirichlet_cells,
    _of_noise,
    _exponential,
    _covariance_diagonal,
)


def _joint_of_noise(x: Expr, solution: Solution) -> d.Distribution | None:
    if (found := in_noise(x, solution)) is None or not found[2].is_constant:
        return None
    noise, parts, offset = found
    df: Expr | None = None
    if any(solution.conditionals[y].event_shape for y in noise):
        wishart = _under_wishart(noise, parts, x.size, solution)
        if wishart is None or not wishart[2].is_constant:
            return None
        df, weights, scale = wishart
        if not _has_rank_one(weights.swapaxes(0, 1).reshape(weights.shape[1], -1)):
            return None
        covariance = np.einsum("ajk,kl,bjl->ab", weights, scale.value, weights)
    else:
        matrix = dense(parts, (x.size, sum(y.size for y in noise)))
        if any(part.values.powers for part in parts):
            student = _studentised(parts, x.size, solution)
            if student is None or not student[1].is_constant or np.ptp(parts[0].values.powers[0].which):
                return None
            df, matrix = student[0][0], matrix * student[1].value[:, None]
        covariance = matrix @ matrix.T
    covariance = (covariance + covariance.T) / 2
    if not d.Covariance().contains(g.wrap(covariance)).value:
        return None
    return d.MvNormal(offset, covariance) if df is None else d.MvStudentT(df, offset, covariance)


def moments(x: Expr, solution: Solution, depth: int = MAX_DEPTH) -> tuple[Expr, Expr] | None:
    """The mean and variance of each element."""
    if not _drawn(solution, x):
        return x, g.wrap(np.zeros(x.shape))
    family = solution.conditionals.get(x)
    if family is None or not family.has_closed_forms or _drawn(solution, *family.expressions()):
        family = law(x, solution)
    if type(family) is d.Normal:  # some elements may have no noise, and so an sd of 0
        return g.broadcast_to(family.params["mean"], x.shape), g.broadcast_to(g.square(family.params["sd"]), x.shape)
    if family is not None:
        mean, variance = family.moments()
        return g.broadcast_to(mean, x.shape), g.broadcast_to(variance, x.shape)
    if (cells := _cell_weights(x, solution)) is not None:
        return _dirichlet_moments(x, *cells, solution)
    if not depth or not (
        g.is_fixed_view(x) or x.applies(g.add, g.subtract, g.negative, g.multiply, g.divide, g.scatter)
    ):
        return None
    return _combined(x, solution, depth)


def _dirichlet_moments(x: Expr, cells: Expr, weights: Array, offset: Array, solution: Solution) -> tuple[Expr, Expr]:
    alpha = g.broadcast_to(solution.conditionals[cells].params["alpha"], cells.shape).reshape(-1, cells.shape[-1])
    size = alpha.sum(-1)
    share, by_row = alpha / size[:, None], weights.reshape(x.size, *alpha.shape)
    means = (share * by_row).sum(-1)
    variance = ((share * g.square(by_row - means[..., None])).sum(-1) / (size + 1)).sum(-1)
    return (means.sum(-1) + offset).reshape(x.shape), variance.reshape(x.shape)


def _combined(x: Expr, solution: Solution, depth: int) -> tuple[Expr, Expr] | None:
    """From the moments of independent arguments."""
    sources = [solution.ancestors(arg) & solution.conditionals.keys() for arg in x.args]
    if sum(map(len, sources)) > len(set().union(*sources)) or (x.applies(g.divide) and sources[1]):
        return None
    found = [pair for arg in x.args if (pair := moments(arg, solution, depth - 1))]
    if len(found) < len(x.args):
        return None
    means, variances = [pair[0] for pair in found], [pair[1] for pair in found]
    mean = g.apply(x.op, *means, attrs=x.attrs)
    if x.applies(g.multiply):
        variance = g.weigh(variances[0], variances[1] + g.square(means[1])) + g.weigh(variances[1], g.square(means[0]))
        return mean, g.where(variances[0] == 0, g.weigh(g.square(means[0]), variances[1]), variance)
    if x.applies(g.divide):
        return mean, variances[0] / g.square(means[1])
    if x.applies(g.add, g.subtract, g.negative):
        return mean, g.broadcast_to(sum(variances, g.wrap(0)), x.shape)
    if x.applies(g.scatter) and any(len(np.unique(index.value)) < index.size for index in x.args[1::2]):
        return None
    moved = [
        arg if place % 2 else variance for place, (arg, variance) in enumerate(zip(x.args, variances, strict=True))
    ]
    return mean, g.apply(x.op, *moved, attrs=x.attrs)
