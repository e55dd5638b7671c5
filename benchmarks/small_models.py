"""Random models of a real unknown `a` and a positive one `b`, each checked against brute force.

The brute force shares no code with the library: it writes each density with SciPy, and sums it over nested grids.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import special, stats

import integrand as ig

LEVELS = np.array([0.025, 0.5, 0.975])
TOLERANCE = 0.003  # in the probability below a quantile, before any Monte Carlo error
MOMENT_TOLERANCE = 0.03  # in sds
MAX_Z = 5.5
FAR_A, FAR_B = 24.0, 16.0  # the reach of the grids, in arcsinh a and in log b
ERROR_SD, TRIALS = 0.3, 20
MOST_SPIKES = 4
COARSE, FINE = 90, 300  # nodes along each axis
LEGIBLE = 1e10  # a larger log density has too few digits left to show a slope

REAL_PRIORS = [
    (ig.Normal(0, 2), stats.norm(0, 2)),
    (ig.Normal(0, 100), stats.norm(0, 100)),
    (ig.Normal(0, 1000), stats.norm(0, 1000)),
    (ig.Cauchy(0, 2.5), stats.cauchy(0, 2.5)),
    (ig.StudentT(3, 0, 10), stats.t(3, 0, 10)),
    (ig.Laplace(0, 30), stats.laplace(0, 30)),
]
POSITIVE_PRIORS = [
    (ig.HalfNormal(2), stats.halfnorm(0, 2)),
    (ig.HalfNormal(100), stats.halfnorm(0, 100)),
    (ig.HalfCauchy(5), stats.halfcauchy(0, 5)),
    (ig.Gamma(1.5, 0.01), stats.gamma(1.5, scale=100)),
    (ig.LogNormal(0, 1), stats.lognorm(1)),
    (ig.InverseGamma(0.5, 0.5), stats.invgamma(0.5, scale=0.5)),
]
MEANS = {  # each takes `exp`, so that it serves both arrays and expressions
    "constant": lambda a, b, x, exp: a + 0 * x,
    "line": lambda a, b, x, exp: a + b * x,
    "decay": lambda a, b, x, exp: a * exp(-b * x),
    "saturation": lambda a, b, x, exp: a * x / (b + x),
}
QUANTITIES = {"a": (1, 0), "b": (0, 1), "1 / b": (0, -1), "a / b": (1, -1)}  # by their powers of a and b


def _log_normal(y, mean, sd):
    return -0.5 * np.square((y - mean) / sd) - np.log(sd)


@dataclass(frozen=True)
class Family:
    make: Callable  # the library's distribution, from a linear predictor and a scale
    log_density: Callable  # up to a constant
    has_scale: bool = True
    peak: Callable = lambda y: y  # about where one row's likelihood is highest


FAMILIES = {
    "normal": Family(ig.Normal, _log_normal),
    "t": Family(lambda m, s: ig.StudentT(4, m, s), lambda y, m, s: -2.5 * np.log1p(((y - m) / s) ** 2 / 4) - np.log(s)),
    "mixture": Family(
        lambda m, s: ig.Mixture([0.9, 0.1], [ig.Normal(m, s), ig.Normal(0, 30)]),
        lambda y, m, s: np.logaddexp(np.log(9) + _log_normal(y, m, s), _log_normal(y, 0, 30)),
    ),
    "poisson": Family(
        lambda m, _: ig.Poisson(ig.exp(m)), lambda y, m, _: y * m - np.exp(m), False, lambda y: np.log(y + 0.5)
    ),
    "binomial": Family(
        lambda m, _: ig.Binomial(TRIALS, ig.expit(m)),
        lambda y, m, _: y * m - TRIALS * np.logaddexp(0, m),
        False,
        lambda y: special.logit((y + 0.5) / (TRIALS + 1)),
    ),
}


class SmallModel:
    """`b` is the scale if the mean is constant. With `has_errors`, the predictor is known only to within an error."""

    def __init__(self, seed: int) -> None:
        rng = np.random.default_rng([seed, 1])
        self.has_errors = rng.random() < 0.12
        self.family = rng.choice(["normal", "binomial"] if self.has_errors else list(FAMILIES))
        means = list(MEANS)[not FAMILIES[self.family].has_scale :]
        self.mean = "line" if self.has_errors else rng.choice([*means, means[0]])
        self.priors = [options[rng.integers(len(options))] for options in (REAL_PRIORS, POSITIVE_PRIORS)]
        rows = int(rng.choice([3, 5] if self.has_errors else [2, 3, 6, 20]))
        self.x = rng.uniform(0, 3, rows)
        a, b = rng.normal(0, 1) + 2 * (self.mean in ("decay", "saturation")), rng.uniform(0.3, 1.2)
        true_x = self.x + self.has_errors * rng.normal(0, ERROR_SD, rows)
        self.y = np.array(self._distribution(a, b, true_x).sample(1, seed)[0], float)
        if self.has_errors and self.family == "binomial":  # so that each row's likelihood has a peak to sum about
            self.y = np.clip(self.y, 1, TRIALS - 1)
        if rows > 3 and rng.random() < 0.3:
            self.y[rng.choice(rows, rows // 4, replace=False)] = np.nan
        can_repeat = not self.has_errors and (self.mean != "constant" or self.family == "normal")  # else it is improper
        self.weights = rng.integers(1, 5, rows) if can_repeat and rng.random() < 0.3 else None

    def __str__(self) -> str:
        traits = {"weights": self.weights is not None, "gaps": np.isnan(self.y).any(), "errors": self.has_errors}
        priors = f"a ~ {self.priors[0][0]}, b ~ {self.priors[1][0]}"
        return ", ".join([self.family, self.mean, f"{len(self.y)} rows", *filter(traits.get, traits), priors])

    def _scale(self, b):
        return b if self.mean == "constant" else 0.5

    def _distribution(self, a, b, x):
        return FAMILIES[self.family].make(MEANS[self.mean](a, b, x, ig.exp), self._scale(b))

    def build(self) -> ig.Model:
        m = ig.Model()
        a, b = m.param("a", self.priors[0][0]), m.param("b", self.priors[1][0])
        x = m.param("x", ig.Normal(self.x, ERROR_SD)) if self.has_errors else self.x
        m.observe("y", self._distribution(a, b, x), self.y, self.weights)
        return m

    def log_density(self, u: np.ndarray, v: np.ndarray) -> np.ndarray:
        """Of u = arcsinh a and v = log b."""
        a, b = np.sinh(u), np.exp(v)
        total = self.priors[0][1].logpdf(a) + np.log(np.cosh(u)) + self.priors[1][1].logpdf(b) + v
        for x, y, weight in zip(
            self.x, self.y, np.ones(len(self.y)) if self.weights is None else self.weights, strict=True
        ):
            if not np.isnan(y):
                total += weight * self._log_likelihood(y, MEANS[self.mean](a, b, x, np.exp), b)
        return np.nan_to_num(total, nan=-1e300, neginf=-1e300)

    def misfits(self, u: np.ndarray, v: np.ndarray) -> np.ndarray:
        """Of the rows of least x, along a last axis. Each is monotone in u and v, and a spike may lie at its zero."""
        rows = np.argsort(np.where(np.isnan(self.y), np.inf, self.x))[: min(MOST_SPIKES, np.isfinite(self.y).sum())]
        return MEANS[self.mean](np.sinh(u), np.exp(v), self.x[rows], np.exp) - FAMILIES[self.family].peak(self.y[rows])

    def _log_likelihood(self, y, mean, b):
        log_density = FAMILIES[self.family].log_density
        if not self.has_errors:
            return log_density(y, mean, self._scale(b))
        sd = ERROR_SD * b
        if self.family == "normal":
            return log_density(y, mean, np.hypot(self._scale(b), sd))
        # Gauss-Hermite, about the product of the error's density and the likelihood's normal approximation.
        information = y * (1 - y / TRIALS)
        variance = 1 / (sd**-2 + information)
        centre = variance * (mean / sd**2 + information * special.logit(y / TRIALS))
        total = -np.inf
        for node, weight in zip(*special.roots_hermitenorm(9), strict=True):
            eta = centre + np.sqrt(variance) * node
            total = np.logaddexp(
                total, log_density(y, eta, None) + _log_normal(eta, mean, sd) + node**2 / 2 + np.log(weight)
            )
        return total + 0.5 * np.log(variance)


def _adapted(log_density: Callable, nodes: np.ndarray, passes: int, size: int) -> np.ndarray:
    """For each row of nodes, `size` new ones that lie where the mass is, though some stay everywhere."""
    for _ in range(passes):
        values = log_density(nodes)
        peaks = np.exp((np.maximum(values[:, 1:], values[:, :-1]) - values.max(1, keepdims=True)) / 4) * np.diff(nodes)
        shares = 0.75 * peaks / peaks.sum(1, keepdims=True) + 0.25 * np.diff(nodes) / np.ptp(nodes)
        levels = np.linspace(0, 1, size)
        nodes = np.array([np.interp(levels, np.r_[0, s.cumsum()], row) for s, row in zip(shares, nodes, strict=True)])
    return nodes


def _lines(log_density: Callable, misfits: Callable, count: int, reach: float, size: int) -> tuple[np.ndarray, ...]:
    """Nodes along `count` lines, with a ladder about the zero of each misfit; and the log density at them."""
    low, high = np.full((count, 1), -reach), np.full((count, 1), reach)
    sign = np.sign(misfits(low))
    for _ in range(50):
        middle = (low + high) / 2
        is_short = np.sign(misfits(middle)) == sign
        low, high = np.where(is_short, middle, low), np.where(is_short, high, middle)
    offsets = np.outer([-1, 1], np.geomspace(1e-9, 1, size // 4)).ravel()  # to meet a spike of any width
    ladders = np.clip(low[..., None] + offsets, -reach, reach).reshape(count, -1)
    nodes = np.sort(np.hstack([np.tile(np.linspace(-reach, reach, size), (count, 1)), ladders]))
    nodes = np.sort(np.hstack([_adapted(log_density, nodes, 3, size), ladders]))
    return nodes, log_density(nodes)


def _log_cells(nodes: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The log mass between neighbours, taking the log density to be straight there."""
    drop = np.maximum(np.abs(np.diff(values)), 1e-9)
    return np.maximum(values[..., 1:], values[..., :-1]) + np.log(-np.expm1(-drop) / drop * np.diff(nodes))


def _log_integral(nodes: np.ndarray, values: np.ndarray) -> np.ndarray:
    return special.logsumexp(_log_cells(nodes, values), -1)


def _share_below(t: np.ndarray, nodes: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.interp(t, nodes, np.r_[0, special.softmax(_log_cells(nodes, values)).cumsum()])


def _ends(reach: float) -> np.ndarray:
    return np.array([-reach, 2 - reach, 4 - reach, reach - 4, reach - 2, reach])


def _rise(inner: float, middle: float, outer: float) -> float:
    """The last slope. One that is still falling may turn down beyond the grids, so it is called undecided."""
    slope = (outer - middle) / 2 if outer > -LEGIBLE else -np.inf
    return min(slope, -0.1) if slope < (middle - inner) / 2 - 0.02 else slope


class BruteForce:
    def __init__(self, model: SmallModel, size: int) -> None:
        self.model = model
        even = np.linspace(-FAR_B, FAR_B, COARSE)[None]
        (self.v,) = _adapted(self._worth, even, 2, size)
        self.u, self.values = self._rows(self.v, size)
        self.far_rows, far = self._rows(_ends(FAR_B), size), _ends(FAR_A)[:, None]
        self.far_columns = _lines(
            lambda v: model.log_density(far + 0 * v, v), partial(model.misfits, far), len(far), FAR_B, size
        )

    def _worth(self, v: np.ndarray) -> np.ndarray:
        """The log of the mass, or of the second moment of a, since a faint ridge can hold most of that."""
        u, values = self._rows(v[0], COARSE)
        both = np.array([_log_integral(u, values + power * np.log(np.cosh(u))) for power in (0, 2)])
        return (both - both.max(1, keepdims=True)).max(0, keepdims=True)

    def _rows(self, v: np.ndarray, size: int) -> tuple[np.ndarray, ...]:
        density, misfits = (partial(f, v=v[:, None]) for f in (self.model.log_density, self.model.misfits))
        return _lines(density, misfits, len(v), FAR_A, size)

    def share_below(self, name: str, t: np.ndarray) -> np.ndarray:
        marginal = _log_integral(self.u, self.values)
        if name == "b":
            fall = (marginal[-2] - marginal[-1]) / (self.v[-1] - self.v[-2])  # a heavy tail goes on past the grid
            beyond = np.exp(marginal[-1] - _log_integral(self.v, marginal)) / fall if fall > 0.25 else 0
            return _share_below(np.log(t), self.v, marginal) / (1 + beyond)
        shares = np.array([_share_below(np.arcsinh(t), *row) for row in zip(self.u, self.values, strict=True)])
        return special.softmax(_log_cells(self.v, marginal)) @ (shares[1:] + shares[:-1]) / 2

    def growth(self, of_a: int, of_b: int) -> float:
        """The fastest rise of the log integrand of E |a|^of_a b^of_b on any way out: below 0 if it converges."""
        u, values = self.far_rows
        rows = _log_integral(u, values + of_a * np.log(np.cosh(u))) + of_b * _ends(FAR_B)
        v, values = self.far_columns
        columns = _log_integral(v, values + of_b * v) + of_a * np.abs(_ends(FAR_A))
        # A plateau may lie so far below a ridge that it overtakes it only beyond the grids, but a slice shows it.
        along_b = self.model.log_density(np.full(6, 0.1), _ends(FAR_B)) + of_b * _ends(FAR_B)
        along_a = self.model.log_density(_ends(FAR_A), np.full(6, 0.1)) + of_a * np.abs(_ends(FAR_A))
        return max(_rise(*end) for ends in (rows, columns, along_a, along_b) for end in (ends[2::-1], ends[3:]))

    def moment(self, of_a: int, of_b: int) -> float:
        """Each sign of a is summed apart, in logs, since a conditional moment can grow very fast between nodes."""
        values, total = self.values + of_b * self.v[:, None], _log_integral(self.v, _log_integral(self.u, self.values))
        cells, middles = _log_cells(self.u, values), np.sinh((self.u[:, 1:] + self.u[:, :-1]) / 2) ** of_a
        parts = [np.fmax(special.logsumexp(cells, -1, np.maximum(sign * middles, 0)), -1e300) for sign in (1, -1)]
        return np.subtract(*(np.exp(_log_integral(self.v, part) - total) for part in parts))


def faults(model: SmallModel, post: ig.Posterior) -> list[str]:
    """What the fit has wrong. The brute force is made finer before it is believed against the library."""
    found = []
    for size in (COARSE, FINE):
        with np.errstate(all="ignore"):
            brute = BruteForce(model, size)
            if not (found := list(_faults(post, brute))):
                break
    return found


def _faults(post: ig.Posterior, brute: BruteForce) -> Iterator[str]:
    a, b, effective = post.model["a"], post.model["b"], post.diagnostics.ess_tail
    for name in "ab":
        shares = brute.share_below(name, post.quantile(name, LEVELS))
        if np.any(np.abs(shares - LEVELS) > TOLERANCE + MAX_Z * np.sqrt(LEVELS * (1 - LEVELS) / (effective or np.inf))):
            yield f"the quantiles of {name} have {shares.round(4)} below them"
    for name, (of_a, of_b) in QUANTITIES.items():
        x = a**of_a * b**of_b if of_a and of_b else a if of_a else b**of_b
        found, growths = (post.mean(x), post.std(x)), [brute.growth(k * of_a, k * of_b) for k in (1, 2)]
        # A fall too slow to be a power may be a power of a logarithm, which no finite grid can judge.
        exists = [
            np.isfinite(value) if -0.25 < growth < -0.005 else growth < -0.005
            for value, growth in zip(found, growths, strict=True)
        ]
        if effective and all(exists) and np.isfinite(found[0]) and np.isnan(found[1]):
            sd = np.sqrt(brute.moment(2 * of_a, 2 * of_b) - brute.moment(of_a, of_b) ** 2)
            if sd < np.sqrt(2) * post[x].std():  # it is rightly withheld if the draws miss most of the variance
                yield f"the sd of {name} is withheld, though it is {sd:.3g} and the draws show that"
        elif np.isfinite(found).tolist() != [exists[0], all(exists)]:
            yield f"the mean and sd of {name} are {found}, but the integrands grow at {np.round(growths, 2)}"
        elif not effective and max(growths) < -0.5 and not post.mcse(x):
            mean = brute.moment(of_a, of_b)
            sd = np.sqrt(brute.moment(2 * of_a, 2 * of_b) - mean**2)
            if np.abs(np.subtract(found, (mean, sd))).max() > MOMENT_TOLERANCE * sd:
                yield f"the mean and sd of {name} are {found}, not {(float(mean), float(sd))}"
