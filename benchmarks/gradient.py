"""Time one logistic log density with its gradient: integrand's generated code beside JAX's jit.

    PEERS_PYTHON=/path/to/python-with-jax python benchmarks/gradient.py

Both work in float64 and are called from Python, whose overhead is counted. Each runs in a process of its own, and
their answers are compared. Use an otherwise idle machine.
"""

import argparse
import ctypes
import json
import os
import subprocess
import sys
import time
import timeit

import numpy as np

SIZES = [(3000, 5), (20_000, 25)]
PRIOR_SD = 2.5


def problem(rows, columns):
    rng = np.random.default_rng(0)
    X, point = rng.normal(size=(rows, columns)), rng.normal(size=1 + columns) / np.sqrt(columns)
    return X, rng.logistic(size=rows) < point[0] + X @ point[1:], point


def with_integrand(X, y, at):
    from integrand import graph as g
    from integrand.codegen import compile_kernel

    point = g.variable("point", at.shape)
    p = g.expit(point[0] + X @ point[1:])
    log_density = g.log(g.where(y, p, 1 - p)).sum() - 0.5 * g.square(point / PRIOR_SD).sum()
    kernel = compile_kernel([log_density, *g.gradient(log_density, [point])], [point])
    function = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(kernel.address)
    workspace = kernel.workspace()
    workspace[: kernel.input_size] = at
    addresses, start, size = (workspace.ctypes.data, kernel.table.ctypes.data), kernel.output_offset, kernel.output_size

    def call(keep_alive=kernel):
        function(*addresses)
        return workspace[start : start + size]

    return call


def with_jax(X, y, at):
    import jax

    jax.config.update("jax_enable_x64", True)

    def log_density(point, X, signs):
        return jax.nn.log_sigmoid(signs * (point[0] + X @ point[1:])).sum() - 0.5 * ((point / PRIOR_SD) ** 2).sum()

    function = jax.jit(jax.value_and_grad(log_density))
    arguments = jax.device_put((at, X, np.where(y, 1.0, -1.0)))
    return lambda: jax.block_until_ready(function(*arguments))


ENGINES = {"integrand": with_integrand, "jax": with_jax}


def measure(engine, rows, columns, seconds):
    """The best of many short runs, in microseconds a call, and the answer."""
    call = ENGINES[engine](*problem(rows, columns))
    answer, runs, end = np.hstack(call()).tolist(), [], time.perf_counter() + seconds
    while not runs or time.perf_counter() < end:
        runs.append(timeit.timeit(call, number=100) / 100)
    return 1e6 * min(runs), answer


def measure_apart(python, engine, seconds):
    command = [python, __file__, "--engine", engine, "--seconds", str(seconds)]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=2, help="how long to time each engine at each size")
    parser.add_argument("--engine", choices=ENGINES, help="time this engine alone, and print JSON")
    options = parser.parse_args()
    if options.engine:
        print(json.dumps([measure(options.engine, *size, options.seconds) for size in SIZES]))
        return
    ours = measure_apart(sys.executable, "integrand", options.seconds)
    theirs = measure_apart(os.environ.get("PEERS_PYTHON", sys.executable), "jax", options.seconds)
    print(f"{'rows':>6} {'columns':>8} {'integrand µs':>13} {'JAX µs':>8} {'speed-up':>9}")
    for (rows, columns), (our_time, our_answer), (their_time, their_answer) in zip(SIZES, ours, theirs, strict=True):
        np.testing.assert_allclose(our_answer, their_answer, rtol=1e-9)
        print(f"{rows:>6} {columns:>8} {our_time:>13.1f} {their_time:>8.1f} {their_time / our_time:>8.1f}x")


if __name__ == "__main__":
    main()
