"""What two ways to speed up small fits would gain: chains side by side in vector lanes, and reusing a plan.

    python benchmarks/lanes.py growth glmm garch newcomb schools

Lanes: the gradient is compiled for four chains at once and timed. Chains in lanes wait for the longest trajectory, and
run on one core where they now have two. Reuse: the model is fitted again with its first plan, which is the most that
could be saved, since a plan holds sums and factorisations of the data.
"""

import argparse
import time
import timeit
from unittest import mock

import numpy as np
from seeds import from_case

from integrand import graph as g
from integrand.codegen import compile_kernel
from integrand.engines.mcmc.nuts import sampling
from integrand.graph.batching import at_each
from integrand.ir.statements import problem_of
from integrand.plan import solve

CHAINS, CORES = 4, 2


def least_seconds(work, repeats=9):
    return min(timeit.repeat(work, number=1, repeat=repeats))


def gradient_seconds(geometry, chains):
    target = geometry.target
    outputs = [target.log_density, *g.gradient(target.log_density, [target.point])]
    points = g.variable("points", (target.dimension, chains))
    if chains > 1:
        kernel = compile_kernel([x.T for x in at_each(outputs, target.point, points.T)], [points, *target.settings])
    else:
        kernel = compile_kernel(outputs, [target.point, *target.settings])
    rows = np.tile(np.append(geometry.points[:chains].T, geometry.settings), (200, 1))
    results, workspace = np.empty((len(rows), kernel.output_size)), kernel.workspace()
    return least_seconds(lambda: kernel.at_each(rows, results, workspace)) / len(rows)


def in_lanes(build):
    """The speed of drawing in lanes over that on threads, and the share of the fit that drawing takes."""
    spent, run = [], sampling.run

    def timed(*arguments):
        start, trace = time.perf_counter(), run(*arguments)
        spent.append(time.perf_counter() - start)
        return trace

    start = time.perf_counter()
    with mock.patch.object(sampling, "run", timed):
        sampled = build().fit(seed=1).solution.sampled
    share = sum(spent) / (time.perf_counter() - start)
    if sampled is None or sampled.geometry is None:
        return "no chains"
    steps = sampled.statistics["n_steps"].reshape(CHAINS, -1)
    waiting = steps.max(axis=0).mean() / steps.mean()
    alone, together = (gradient_seconds(sampled.geometry, chains) for chains in (1, CHAINS))
    speed = alone * CHAINS / CORES / (together * waiting)
    return (
        f"a gradient takes {alone * 1e6:.2f} us, four in lanes {together / alone:.1f} times that, and waiting adds "
        f"{waiting - 1:.0%}; lanes draw {speed:.2f} times as fast, and drawing is {share:.0%} of the fit"
    )


def with_reuse(build):
    """The speed of a fit that is handed its plan, over that of one that makes it."""
    model = build()
    problem = problem_of(model.statements)

    def fit():
        build()
        model.fit(seed=1).source.draws.evaluate(*problem.unknowns)

    fresh, plan = least_seconds(fit), solve.make_plan(problem, solve.METHODS["auto"][0])
    with mock.patch.object(solve, "make_plan", lambda *_: plan):
        return fresh / least_seconds(fit)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="+")
    for name in parser.parse_args().cases:
        (build := from_case(name))().fit(seed=0)
        print(f"{name}: {in_lanes(build)}. With its plan it is {with_reuse(build):.2f} times as fast.", flush=True)


if __name__ == "__main__":
    main()
