"""A map with at most one normal observation in each area, integrated out in the basis that makes them independent.

With independent effects beside the field, as in BYM2, the data cannot tell their sd from that of the errors. That ridge
needs very many evaluations of the marginal density, which here take no factorisation.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ... import distributions as d
from ... import graph as g
from ...graph import Array, Expr
from ...graph.affine import affine_subset, coefficients, dense
from ...ir.problem import Elimination, Factor, Problem
from .gaussian import DIAGONALISED_SIZES
from .process import MAX_COEFFICIENTS


def observed_maps(problem: Problem) -> Iterator[Elimination]:
    """u ~ ICAR(sd), v ~ N(0, s), y ~ N(m + u + v, t)  =>  U'(y - m) ~ N(0, √(sd² σ² + s² + t²)), on u's axes U."""
    for u in list(problem.unknowns):
        field = problem.prior_of(u) if u in problem.unknowns and u.ndim == 1 and u.size in DIAGONALISED_SIZES else None
        if not field or not isinstance(field.distribution, d.ICAR):
            continue
        for v in dict.fromkeys(x for factor in problem.touching(u) for x in factor.variables if x is not u):
            effects = problem.prior_of(v) if v.shape == u.shape else None
            if effects and (step := _eliminate(problem, field, effects)):
                yield step
                break


def _mean_and_sd(factor: Factor) -> tuple[Expr, Expr] | None:
    """Of a normal factor whose elements share one sd."""
    if type(factor.distribution) is not d.Normal or factor.weight is not None:
        return None
    mean, sd = factor.distribution.params.values()
    sd = sd if sd.compact is None else sd.compact
    return (mean, sd.reshape(())) if sd.size == 1 and g.bounds(sd)[0] > 0 else None


def _area_of_each_row(errors: Expr, block: list[Expr]) -> Array | None:
    """If each row just subtracts the element of every array for its own area, and no area has two rows."""
    if errors.ndim != 1 or len(affine_subset([errors], block)) < len(block):
        return None
    (parts,) = coefficients([errors], block)
    if not parts or any(part.values.powers or np.any(part.values.base != -1) for part in parts):
        return None
    rows, columns = np.hstack([(part.rows, part.columns) for part in parts])
    if np.any(np.bincount(rows, minlength=errors.size) != len(block)):
        return None
    areas = columns[np.lexsort((columns, rows))].reshape(errors.size, -1) - block[0].size * np.arange(len(block))
    return areas[:, 0] if np.all(areas == areas[:, :1]) and len(np.unique(areas)) == errors.size else None


def _principal_axes(family: d.ICAR, area: Array) -> tuple[Array, Array, Array, float]:
    """U, σ and R such that the unit field is R w, for standard normal w, and U' (R w)[area] = σ w; and log |R|."""
    flat = family.length - family.rank  # the field has no part in the first directions
    spectrum, basis = np.linalg.eigh(family.precision()[0][1].toarray())
    scales = spectrum[flat:] ** -0.5
    root, log_volume = basis[:, flat:] * scales, np.log(scales).sum()
    if len(area) == family.length:
        return np.roll(basis, -flat, axis=1)[area], scales, root, log_volume
    left, scales, right = np.linalg.svd(root[area])
    return left, scales, root @ right.T, log_volume


def _as_regression(errors: Expr) -> tuple[Array, Expr] | None:
    """A constant matrix and a short vector whose product they are, so that the matrix is rotated just once."""
    unknowns = g.variables(errors)
    width = sum(x.size for x in unknowns)
    if width > MAX_COEFFICIENTS or len(affine_subset([errors], unknowns)) < len(unknowns):
        return None
    design = dense(coefficients([errors], unknowns)[0], (errors.size, width))
    (offset,) = g.substitute([errors], dict.fromkeys(unknowns, 0))
    return np.column_stack([offset.value, design]), g.concatenate([np.ones(1), *(x.ravel() for x in unknowns)])


def _eliminate(problem: Problem, field: Factor, effects: Factor) -> Elimination | None:
    u, v, family = field.value, effects.value, field.distribution
    data, *others = [factor for factor in problem.touching(u, v) if factor not in (field, effects)] or [field]
    if others or data.role != "data" or field.weight is not None or not problem.unknowns[v].is_real:
        return None
    if not (of_effects := _mean_and_sd(effects)) or not (of_data := _mean_and_sd(data)):
        return None
    assert isinstance(family, d.ICAR)
    (centre, s), (mean, t), sd = of_effects, of_data, family.params["sd"]
    deviation = g.variable(v.name, v.shape)
    (errors,) = g.substitute([data.value - mean], {v: centre + deviation})
    if sd.shape or {u, v} & set(g.variables(sd, s, t)) or (area := _area_of_each_row(errors, [u, deviation])) is None:
        return None
    (errors,) = g.substitute([errors], {u: 0, deviation: 0})
    if (regression := _as_regression(errors)) is None:
        return None
    axes, scales, root, log_volume = _principal_axes(family, area)
    scales, noise = np.pad(scales, (0, u.size - len(scales))), g.square(s) + g.square(t)
    rotated = (axes.T @ regression[0]) @ regression[1]
    sds = g.sqrt(g.square(sd) * scales[: area.size] ** 2 + noise)

    z_field, z_effects = g.variable("noise", (family.rank,)), g.variable("noise", v.shape)
    signal = sd * scales[: family.rank]  # 0 along the axes that no row sees
    total, paired = g.square(signal) + noise, np.minimum(np.arange(family.rank), area.size - 1)
    field_sds = sd * g.sqrt(noise / total)
    drawn = (sd * signal / total * rotated[paired] + field_sds * z_field) @ root.T
    row, is_seen = np.zeros(u.size, int), np.isin(np.arange(u.size), area)
    row[area] = np.arange(area.size)
    effect_means = is_seen * g.square(s) / noise * (errors[row] - drawn)
    effect_sds = s * g.where(is_seen, t / g.sqrt(noise), 1)
    return Elimination(
        [problem.unknowns[u], problem.unknowns[v]],
        [field, effects, data],
        [replace(Factor.left_by(u, rotated), distribution=d.Normal(0, sds))],
        dict.fromkeys([z_field, z_effects], d.Normal(0, 1)),
        "by the Gaussian integral, they are independent normals in the eigenvectors of the map",
        {u: drawn, v: g.substitute([centre], {u: drawn})[0] + effect_means + effect_sds * z_effects},
        g.log(field_sds).sum() + g.log(effect_sds).sum() + log_volume,
    )
