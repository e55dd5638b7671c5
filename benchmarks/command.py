"""Whole processes, from a CSV file to a printed summary: `integrand fit` beside Bambi with nutpie.

    python benchmarks/command.py --peer PYTHON [--rows 200 100000] [--models linear ordinal ...] [--repeats 3]

PYTHON has bambi and nutpie installed, and defaults to $PEERS_PYTHON. Each side uses its default priors and keeps 4,000
draws. It runs once untimed, so that its compiled code is on disk, and the median of the later runs is reported.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

MODELS = {
    "linear": ("y ~ x1 + x2 + x3 + kind", "gaussian"),
    "logistic": ("success ~ x1 + x2 + x3 + kind", "bernoulli"),
    "mixed": ("score ~ x1 + x2 + x3 + kind + (1 | school)", "gaussian"),
    "ordinal": ("grade ~ x1 + x2 + x3 + kind", "cumulative"),
    "zeros": ("visits ~ x1 + x2 + x3 + kind", "zero_inflated_poisson"),
    "survival": ("censored(time, status) ~ x1 + x2 + x3 + kind", "weibull"),
    "smooth": ("curved ~ x1 + s(x2) + x3 + kind", "gaussian"),
}
IN_BAMBI = {"s(x2)": "spline(x2)"}  # as many columns, with no penalty to learn

BAMBI = """
import sys
import arviz, bambi, formulae, pandas

def spline(x):  # nutpie cannot name a term that has a comma in it
    return formulae.transforms.BSpline()(x, df=10)

path, formula, family = sys.argv[1:]
table = pandas.read_csv(path)
table["grade"] = pandas.Categorical(table.grade, ordered=True)
fit = bambi.Model(formula, table, family=family).fit(
    draws=1000, chains=4, inference_method="nutpie", random_seed=1, progressbar=False
)
print(arviz.summary(fit, round_to="none").astype(float).to_json(orient="index"))
"""


def write_table(path, rows):
    rng, schools = np.random.default_rng(rows), round(rows**0.5)
    x, kind, school = rng.normal(size=(rows, 3)), rng.integers(3, size=rows), rng.integers(schools, size=rows)
    eta = 0.3 + x @ [0.8, -0.5, 0.2] + 0.4 * (kind == 1)
    table = pd.DataFrame(x, columns=["x1", "x2", "x3"]).assign(
        kind=np.array(list("abc"))[kind],
        school=[f"s{number}" for number in school],
        y=eta + rng.normal(size=rows),
        success=(eta + rng.logistic(size=rows) > 0).astype(int),
        score=eta + 0.7 * rng.normal(size=schools)[school] + rng.normal(size=rows),
        grade=np.digitize(eta + rng.logistic(size=rows), [-1, 0, 1, 2]),
        visits=rng.poisson(np.exp(eta)) * (rng.random(rows) < 0.7),
        time=np.minimum(lifetime := np.exp(eta) * rng.weibull(1.5, rows), 3) + 1e-5,
        status=np.where(lifetime > 3, "right", "none"),
        curved=eta + np.sin(2 * x[:, 1]) + rng.normal(size=rows),
    )
    table.to_csv(path, index=False, float_format="%.6f")


def timed(command, repeats, limit):
    """The median seconds and the last output; infinity and None for a run that passes the limit."""
    seconds = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        try:
            done = subprocess.run(command, capture_output=True, text=True, timeout=limit)
        except subprocess.TimeoutExpired:
            return float("inf"), None
        if done.returncode:
            sys.exit(f"{command[0]} failed:\n{done.stderr}")
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[1:]), done.stdout


def compare(path, formula, family, options):
    """Both times, and the distance between the two posterior means of x1, in sds."""
    command = [sys.executable, "-m", "integrand", "fit", path, formula, "--family", family, "--seed", "1", "--json"]
    ours, printed = timed(command, options.repeats, options.limit)
    for own_term, peer_term in IN_BAMBI.items():
        formula = formula.replace(own_term, peer_term)
    theirs, peer_printed = timed([options.peer, "-c", BAMBI, path, formula, family], options.repeats, options.limit)
    if printed is None or peer_printed is None:
        return ours, theirs, float("nan")
    own, other = json.loads(printed)["parameters"]["x1"], json.loads(peer_printed.splitlines()[-1])["x1"]
    return ours, theirs, abs(own["mean"] - other["mean"]) / own["sd"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peer", default=os.environ.get("PEERS_PYTHON"), required="PEERS_PYTHON" not in os.environ)
    parser.add_argument("--rows", type=int, nargs="+", default=[200, 100_000])
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--limit", type=float, default=1800, help="seconds for one run")
    options = parser.parse_args()
    print("| Model | Rows | integrand (s) | Bambi (s) | Ratio | Gap in x1 (sds) |")
    print("| --- " * 6 + "|")
    with tempfile.TemporaryDirectory() as folder:
        for rows in options.rows:
            write_table(path := str(Path(folder) / "table.csv"), rows)
            for name in options.models:
                ours, theirs, gap = compare(path, *MODELS[name], options)
                print(
                    f"| {name} | {rows:,} | {ours:.2f} | {theirs:.2f} | {theirs / ours:.1f} | {gap:.2f} |", flush=True
                )


if __name__ == "__main__":
    main()
