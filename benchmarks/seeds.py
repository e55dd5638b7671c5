"""How much the cost of a fit varies with its seed: the slowest of ten over their median, in CPU seconds.

    python benchmarks/seeds.py CASE... [--stan PROGRAM DATA]...

A case is a folder of `cases`. Each model is first fitted once untimed, so that its code is compiled.
"""

import argparse
import gc
import runpy
import statistics
import time
from functools import partial
from pathlib import Path

import integrand as ig

SEEDS = range(1, 11)


def from_case(name):
    folder = Path(__file__).with_name("cases") / name
    data = runpy.run_path(str(folder / "data.py"))["load"]()
    return partial(runpy.run_path(str(folder / "with_integrand.py"))["build"], data)


def seconds(build, seed):
    gc.collect()  # a full collection takes longer than a small fit, and would fall on any seed
    start = time.process_time()
    build().fit(seed=seed)
    return time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*")
    parser.add_argument("--stan", nargs=2, action="append", default=[], type=Path, metavar=("PROGRAM", "DATA"))
    options = parser.parse_args()
    builders = {name: from_case(name) for name in options.cases}
    builders |= {program.stem: partial(ig.from_stan, program, data) for program, data in options.stan}
    for name, build in builders.items():
        seconds(build, 0)
        median = statistics.median(times := [seconds(build, seed) for seed in SEEDS])
        print(f"{name}: median {median:.3f} s, slowest {max(times) / median:.1f} times that", flush=True)


if __name__ == "__main__":
    main()
