"""Each case's programs beside its Python spelling: the method, and the CPU time from text or code to draws.

python benchmarks/programs.py bug|stan [CASE ...]
"""

import runpy
import sys
import time
from functools import partial
from pathlib import Path

import integrand as ig

REPEATS = 3


def measure(build, variables):
    """The method, and the most effective draws per CPU second of some fits after the first."""
    rates = []
    for seed in range(1 + REPEATS):
        start = time.process_time()
        post = build().fit(seed=seed, threads=1)
        for name in variables:
            post[name]
        rates.append((post.diagnostics.ess_bulk or post.draws) / (time.process_time() - start))
    return post.method, max(rates[1:])


language, *names = sys.argv[1:]
read = {"bug": ig.from_bugs, "stan": ig.from_stan}[language]
for program in sorted(Path(__file__).parent.glob(f"cases/*/model.{language}")):
    if names and program.parent.name not in names:
        continue
    case = runpy.run_path(str(program.with_name("data.py")))
    build, data = runpy.run_path(str(program.with_name("with_integrand.py")))["build"], case["load"]()
    (ours, rate), (theirs, by_hand) = (
        measure(make, case["VARIABLES"]) for make in (partial(read, program, data), partial(build, data))
    )
    rates = f"{language} {ours:5} {rate:9,.0f}  Python {theirs:5} {by_hand:9,.0f}"
    print(f"{program.parent.name:12} {rates}  {rate / by_hand:.2f}", flush=True)
