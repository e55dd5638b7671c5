"""Time what users call after a fit, at the usual size and at ten times that, beside the fit itself.

python benchmarks/queries.py
"""

from __future__ import annotations

import io
import tempfile
import time
from pathlib import Path

import matplotlib
import numpy as np

import integrand as ig

matplotlib.use("Agg")


def grouped(rows: int, is_normal: bool) -> ig.Model:
    rng, groups, m = np.random.default_rng(1), rows // 20, ig.Model()
    x, group = rng.normal(size=(rows, 3)), rng.integers(0, groups, rows)
    truth = 0.3 * x.sum(1) + rng.normal(0, 0.5, groups)[group]
    u = m.param("u", ig.Normal(0, m.param("tau", ig.HalfNormal(1))), shape=groups)
    eta = m.param("alpha", ig.Normal(0, 5)) + x @ m.param("beta", ig.Normal(0, 5), shape=3) + u[group]
    if is_normal:
        m.observe("y", ig.Normal(eta, m.param("sigma", ig.HalfNormal(1))), truth + rng.normal(size=rows))
    else:
        m.observe("y", ig.Poisson(ig.exp(eta)), rng.poisson(np.exp(truth)))
    return m


def drawn(axes) -> None:
    axes.figure.savefig(io.BytesIO(), format="png")
    matplotlib.pyplot.close(axes.figure)


QUERIES = {
    "draws of u": lambda post, folder: post["u"],
    "print": lambda post, folder: str(post),
    "whole table": lambda post, folder: post.summary().to_dict(),
    "given an event": lambda post, folder: post.given(post.model["tau"] > post.median("tau")).mean("beta"),
    "given a value": lambda post, folder: post.given({"tau": 0.5}).mean("beta"),
    "predict": lambda post, folder: post.predict("y"),
    "evidence": lambda post, folder: post.log_evidence(),
    "loo": lambda post, folder: post.loo(),
    "sensitivity": lambda post, folder: post.sensitivity("beta", "tau"),
    "density plot": lambda post, folder: drawn(post.plot.density("tau")),
    "report": lambda post, folder: post.report(folder / "report.html"),
    "save": lambda post, folder: post.save(folder / "saved.fit"),
    "load": lambda post, folder: ig.load(folder / "saved.fit"),
}


def seconds(function, *arguments) -> float:
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def column(rows: int, is_normal: bool, folder: Path) -> list[float]:
    """Each query gets a fresh posterior, so that none is paid for by another."""

    def fit() -> ig.Posterior:
        return grouped(rows, is_normal).fit(seed=1)

    return [seconds(fit), *(seconds(query, fit(), folder) for query in QUERIES.values())]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for is_normal in (True, False):  # imports and compilation
            column(200, is_normal, Path(folder))
        columns = {
            f"{'normal' if is_normal else 'Poisson'} {rows:,}": column(rows, is_normal, Path(folder))
            for is_normal in (True, False)
            for rows in (1000, 10_000)
        }
    print(f"{'seconds':<16}" + "".join(f"{name:>16}" for name in columns))
    for place, name in enumerate(["fit", *QUERIES]):
        print(f"{name:<16}" + "".join(f"{times[place]:>16.3f}" for times in columns.values()))


if __name__ == "__main__":
    main()
