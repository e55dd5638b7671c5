"""Large tables: fits on a Dask cluster beside one plain read, and a clean CSV file beside pandas.

    python benchmarks/partitioned.py FOLDER [--rows 50000000] [--csv-rows 5000000] [--only cluster|csv]

The data are written to FOLDER once, about 9 GB at the default sizes. The scheduler and the workers are processes on
loopback. Each worker has one thread and is killed by its nanny if it nears 1 GB. A time runs from the unread frame to
the printed summary. CPU seconds are those of the workers and this process together.
"""

import argparse
import resource
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster

import integrand as ig

PARTITION_ROWS, GROUPS = 250_000, 1000
PREDICTORS = [f"x{i}" for i in range(1, 21)]
SLOPES, EFFECTS = np.linspace(-0.5, 0.5, len(PREDICTORS)), np.random.default_rng(0).normal(0, 0.7, GROUPS)
MODELS = {
    "linear mixed": (f"y ~ {' + '.join(PREDICTORS)} + (1 | g)", "gaussian", ["y", "g", *PREDICTORS]),
    "logistic": (f"ill ~ {' + '.join(PREDICTORS)}", "bernoulli", ["ill", *PREDICTORS]),
}
CSV_FORMULA = "y ~ x1 + x2 + x3 + kind"


def simulated(rows, seed):
    rng = np.random.default_rng([rows, seed])
    x, g = rng.normal(size=(len(PREDICTORS), rows)).T, rng.integers(GROUPS, size=rows)
    eta = x @ SLOPES - 1
    y, ill = eta + EFFECTS[g] + rng.normal(size=rows), rng.logistic(eta) > 0
    return pd.DataFrame(x, columns=PREDICTORS).assign(g=g, y=y, ill=ill)


def write_once(path, write):
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        write(partial := path.with_name(f".{path.name}"))
        partial.rename(path)
    return str(path)


def parquet_files(folder, rows):
    def write(number):
        return lambda path: simulated(PARTITION_ROWS, number).to_parquet(path, use_dictionary=["g"])

    return [write_once(folder / f"parquet/{i:04}.parquet", write(i)) for i in range(rows // PARTITION_ROWS)]


def usage():
    """This process's CPU seconds and its peak of resident megabytes."""
    return time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def timed(client, function, *arguments):
    """Seconds, CPU seconds, the largest peak of a worker's memory, and the result."""
    before, start, own = client.run(usage), time.perf_counter(), time.process_time()
    result = function(*arguments)
    seconds, own, after = time.perf_counter() - start, time.process_time() - own, client.run(usage)
    if before.keys() != after.keys():
        sys.exit("A worker was restarted, so it passed the limit of memory.")
    return seconds, own + sum(after[k][0] - before[k][0] for k in after), max(x[1] for x in after.values()), result


def read(files, columns):
    """Into pandas, as any pass does. `len` of the frame itself would read only the footers."""
    return sum(dask.compute(*map(dask.delayed(len), dd.read_parquet(files, columns=columns).to_delayed())))


def fit(files, formula, family):
    str(post := ig.regression(formula, dd.read_parquet(files), family).fit(seed=1))
    return post


@contextmanager
def cluster_of(workers, files):
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": "1GB"}
    with LocalCluster(n_workers=workers, threads_per_worker=1, **local) as cluster, Client(cluster) as client:
        for formula, family, _ in MODELS.values():
            fit(files[:4], formula, family)  # so that every process has made its imports
        yield client


def means(post):
    return np.array([post.mean(x) for x in PREDICTORS])


def on_clusters(files):
    print("| Model, on two workers | Read (s) | Fit (s) | Ratio | CPU ratio | Passes | Peak (MB) | Worst error (sds) |")
    print("| --- " * 8 + "|")
    found = {}
    with cluster_of(2, files) as client:
        read(files, None)  # so that the files are in the page cache for all that is timed
        for name, (formula, family, columns) in MODELS.items():
            plain, plain_cpu, *_ = timed(client, read, files, columns)
            seconds, cpu, peak, post = found[name] = timed(client, fit, files, formula, family)
            worst = np.abs((means(post) - SLOPES) / [post.std(x) for x in PREDICTORS]).max()
            print(
                f"| {name} | {plain:.1f} | {seconds:.1f} | {seconds / plain:.1f} | {cpu / plain_cpu:.1f} | "
                f"{post.model.passes.count} | {peak:.0f} | {worst:.1f} |",
                flush=True,
            )
    with cluster_of(1, files) as client:
        for name, (formula, family, _) in MODELS.items():
            seconds, _, peak, post = timed(client, fit, files, formula, family)
            same = "the same" if np.array_equal(means(post), means(found[name][-1])) else "DIFFERENT"
            print(
                f"{name}, on one worker: {seconds:.1f} s and {peak:.0f} MB, with {same} means. Two are "
                f"{seconds / found[name][0]:.2f} times as fast.",
                flush=True,
            )


def write_csv(rows, path):
    for number, start in enumerate(range(0, rows, PARTITION_ROWS)):
        table = simulated(min(PARTITION_ROWS, rows - start), number)
        table = table[["y", "ill", "g", *PREDICTORS[:4]]].assign(kind=np.array(list("abc"))[table.g % 3])
        table.round(6).to_csv(path, index=False, header=not number, mode="a" if number else "w")


def process(*arguments):
    """The least seconds of three runs, and the CPU seconds of that run."""
    runs = []
    for _ in range(3):
        start, used = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)
        runs.append((time.perf_counter() - start, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used))
    return min(runs)


def on_csv(folder, rows):
    path = write_once(folder / f"{rows}.csv", lambda path: write_csv(rows, path))
    theirs = process("-c", "import pandas, sys; pandas.read_csv(sys.argv[1])", path)
    ours = process("-m", "integrand", "fit", path, CSV_FORMULA, "--seed", "1")
    print(
        f"CSV of {rows:,} rows, as whole processes: {ours[0]:.1f} s to the summary, and {theirs[0]:.1f} s for pandas' "
        f"read_csv. The ratio is {ours[0] / theirs[0]:.1f}, and {ours[1] / theirs[1]:.1f} in CPU time."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=50_000_000)
    parser.add_argument("--csv-rows", type=int, default=5_000_000)
    parser.add_argument("--only", choices=["cluster", "csv"])
    options = parser.parse_args()
    if options.only != "csv":
        on_clusters(parquet_files(options.folder, options.rows))
    if options.only != "cluster":
        on_csv(options.folder, options.csv_rows)


if __name__ == "__main__":
    main()
