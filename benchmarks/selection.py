"""Enumerating 2^15 linear models: `ig.select_variables` beside a loop of NumPy solves.

Usage: python benchmarks/selection.py [PREDICTORS]
"""

import math
import sys
import timeit

import numpy as np

import integrand as ig

ROWS, REPEATS = 200, 3


def by_solves(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Inclusion probabilities under the same prior, with the cross products computed once."""
    n, count = x.shape
    x, y = x - x.mean(axis=0), y - y.mean()
    gram, moments, squares = x.T @ x, x.T @ y, y @ y
    models = (np.arange(2**count)[:, None] >> np.arange(count)) % 2 == 1
    heights = np.empty(len(models))
    for number, model in enumerate(models):
        used = moments[model]
        explained = used @ np.linalg.solve(gram[model][:, model], used) / squares
        penalty = len(used) / 2 * math.log1p(n) + math.log(math.comb(count, len(used)))
        heights[number] = -penalty - (n - 1) / 2 * math.log1p(n * (1 - explained))
    weights = np.exp(heights - heights.max())
    return weights @ models / weights.sum()


def by_integrand(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.array(list(ig.select_variables(x, y, seed=1).inclusion.values()))


def main(count: int) -> None:
    rng = np.random.default_rng(0)
    x = rng.normal(size=(ROWS, count))
    y = x @ 0.5 ** np.arange(count) + rng.normal(size=ROWS)
    gap = np.abs(by_integrand(x, y) - by_solves(x, y)).max()
    ours, loop = (min(timeit.repeat(lambda f=f: f(x, y), number=1, repeat=REPEATS)) for f in (by_integrand, by_solves))
    print(f"{2**count:,} models: integrand {1e3 * ours:.1f} ms, NumPy solves {1e3 * loop:.0f} ms, {loop / ours:.0f}x.")
    print(f"The inclusion probabilities differ by at most {gap:.1g}.")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 15)
