"""Time and peak memory of large models, each at a tenth of its size and at full size, in a fresh process.

python benchmarks/scale.py [--only mixed map]
"""

from __future__ import annotations

import argparse
import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import integrand as ig


def sample(rows, rng):
    m = ig.Model()
    m.observe("y", ig.Normal(m.param("mu", ig.Flat()), m.param("sigma", ig.LogFlat())), rng.normal(size=rows))
    return m


def regression(rows, rng):
    x, m = rng.normal(size=(rows, 50)), ig.Model()
    mean = m.param("alpha", ig.Normal(0, 5)) + x @ m.param("beta", ig.Normal(0, 5), shape=50)
    m.observe("y", ig.Normal(mean, m.param("sigma", ig.HalfNormal(1))), x @ rng.normal(size=50) + rng.normal(size=rows))
    return m


def with_effects(rows, levels, rng):
    x, m = rng.normal(size=(rows, 3)), ig.Model()
    mean = m.param("alpha", ig.Normal(0, 5)) + x @ m.param("beta", ig.Normal(0, 5), shape=3)
    y = x.sum(1) + rng.normal(size=rows)
    for k, count in enumerate(levels):
        group = rng.integers(0, count, rows)
        mean += m.param(f"u{k}", ig.Normal(0, m.param(f"tau{k}", ig.HalfNormal(1))), shape=count)[group]
        y += rng.normal(0, 0.5, count)[group]
    m.observe("y", ig.Normal(mean, m.param("sigma", ig.HalfNormal(1))), y)
    return m


def mixed(rows, rng):
    return with_effects(rows, [rows // 100], rng)


def crossed(rows, rng):
    return with_effects(rows, [rows // 30, rows // 60], rng)


def disease_map(areas, rng):
    side = round(areas**0.5)
    place = np.arange(side**2).reshape(side, side)
    edges = [
        *zip(place[1:].flat, place[:-1].flat, strict=True),
        *zip(place[:, 1:].flat, place[:, :-1].flat, strict=True),
    ]
    walks = rng.normal(0, 0.05, (2, side)).cumsum(1)
    risk = (walks[0] + walks[1][:, None]).ravel() + rng.normal(0, 0.1, side**2)
    expected, m = rng.uniform(5, 40, side**2), ig.Model()
    spatial = m.param("spatial", ig.ICAR(ig.Graph(side**2, edges), m.param("sigma_s", ig.HalfNormal(1))))
    local = m.param("local", ig.Normal(0, m.param("sigma_u", ig.HalfNormal(1))), shape=side**2)
    rate = expected * ig.exp(m.param("alpha", ig.Normal(0, 2)) + spatial + local)
    m.observe("y", ig.Poisson(rate), rng.poisson(expected * np.exp(risk)))
    return m


MODELS = {
    "sample": (sample, 10_000_000),
    "regression": (regression, 500_000),
    "mixed": (mixed, 1_000_000),
    "crossed": (crossed, 100_000),
    "map": (disease_map, 10_000),
}


def measure(name: str, size: int) -> str:
    start = time.perf_counter()
    post = MODELS[name][0](size, np.random.default_rng(1)).fit(seed=1, check=False)
    fitted = time.perf_counter()
    str(post)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    figures = f"{fitted - start:>9.2f}{time.perf_counter() - fitted:>11.2f}{peak:>9.0f}"
    return f"{name:<12}{size:>12,}{post.method:>8}{figures}  {'FAILED' if post.failed else 'ok'}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=MODELS, default=list(MODELS))
    names = parser.parse_args().only
    ig.precompile()
    print(f"{'model':<12}{'size':>12}{'method':>8}{'fit_s':>9}{'summary_s':>11}{'rss_mb':>9}")
    for name in names:
        for size in (MODELS[name][1] // 10, MODELS[name][1]):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                print(pool.submit(measure, name, size).result(), flush=True)


if __name__ == "__main__":
    main()
