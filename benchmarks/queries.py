"""Time what users call after a fit, at the usual size and at ten times that, beside the fit itself.

    python benchmarks/queries.py [WORD ...]

It prints CPU seconds, summed over threads. With words, it runs only the calls whose names contain one of them.
"""

from __future__ import annotations

import io
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import integrand as ig
from integrand.frontends.programs.draw_files import write_coda, write_csv

plt.switch_backend("Agg")

SIZES = (1000, 10_000)
ROWS_IN_GROUP = 20
STAN = """
data { int N, G; vector[N] x; array[N] int g, y; }
parameters { real alpha, beta; real<lower=0> tau; vector[G] u; }
model {
  alpha ~ normal(0, 5); beta ~ normal(0, 5); tau ~ normal(0, 1); u ~ normal(0, tau);
  y ~ poisson_log(alpha + beta * x + u[g]);
}
generated quantities {
  vector[N] log_lik;
  array[N] int y_rep;
  for (n in 1:N) {
    log_lik[n] = poisson_log_lpmf(y[n] | alpha + beta * x[n] + u[g[n]]);
    y_rep[n] = poisson_log_rng(alpha + beta * x[n] + u[g[n]]);
  }
}
"""

Query = Callable[[ig.Posterior], object]


def table(rows: int, family: str) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(1)
    (x, z, w), group = rng.normal(size=(3, rows)), np.arange(rows) // ROWS_IN_GROUP
    eta = 0.3 * (x + z + w) + rng.normal(0, 0.5, rows)[group]
    y = rng.normal(eta) if family == "gaussian" else rng.poisson(np.exp(eta))
    return {"y": y, "x": x, "z": z, "w": w, "g": group}


def regression(family: str, rows: int) -> ig.Model:
    return ig.regression("y ~ x + z + w + (1 | g)", table(rows, family), family, default_priors="weak")


def program(rows: int) -> ig.Model:
    data = table(rows, "poisson")
    return ig.from_stan(
        STAN, {"N": rows, "G": rows // ROWS_IN_GROUP, "x": data["x"], "g": data["g"] + 1, "y": data["y"]}
    )


def drawn(picture) -> None:
    picture.figure.savefig(io.BytesIO(), format="png")
    plt.close("all")


def of_regressions(folder: Path) -> dict[str, Query]:
    new_rows = table(100, "gaussian")
    return {
        "print": str,
        "whole table": lambda post: post.summary().to_dict(),
        "draws of the effects": lambda post: post["1|g"],
        "given an event": lambda post: post.given(post.model["1|g_sigma"] > post.median("1|g_sigma")).mean("x"),
        "given a value": lambda post: post.given({"1|g_sigma": 0.5}).mean("x"),
        "explain": lambda post: post.explain(),
        "shortest interval": lambda post: post.hdi("x"),
        "probability": lambda post: post.prob(post.model["x"] > post.model["z"]),
        "rare probability": lambda post: post.prob((post.model["x"] < 0) & (post.model["z"] < 0)),
        "a new group": lambda post: post.interval(post.new(ig.Normal(0, post.model["1|g_sigma"]))),
        "marginal as a prior": lambda post: post.marginal("1|g_sigma"),
        "joint as a prior": lambda post: post.joint("x", "1|g_sigma"),
        "exponential of a slope": lambda post: str(post.summary(ig.exp(post.model["x"]))),
        "log likelihood": lambda post: post.log_likelihood("y"),
        "predict the data": lambda post: post.predict("y"),
        "predict 100 rows": lambda post: post.predict(data=new_rows),
        "expected, 100 rows": lambda post: post.interval(post.expected(new_rows)),
        "expected, all rows": lambda post: post.interval(post.expected()),
        "effect": lambda post: str(post.summary(post.effect("x"))),
        "r2": lambda post: str(post.summary(post.r2())),
        "predictive check": lambda post: post.predictive_check("y", np.max),
        "sensitivity": lambda post: post.sensitivity(),
        "evidence": lambda post: post.log_evidence(),
        "loo": lambda post: post.loo(),
        "loo by group": lambda post: post.loo(by="g"),
        "compare": lambda post: str(ig.compare({"a": post, "b": post})),
        "dic": lambda post: post.dic(),
        "plot a density": lambda post: drawn(post.plot.density("x")),
        "plot a forest": lambda post: drawn(post.plot.forest("1|g")),
        "plot contours": lambda post: drawn(post.plot.contour("x", "z")),
        "plot pairs": lambda post: drawn(post.plot.pair("x", "z", "w")),
        "plot an effect": lambda post: drawn(post.plot.effect("x")),
        "plot replicates": lambda post: drawn(post.plot.predictive()),
        "report": lambda post: post.report(folder / "report.html"),
        "save": lambda post: post.save(folder / "saved.fit"),
        "save and load": lambda post: (post.save(folder / "saved.fit"), ig.load(folder / "saved.fit")),
        "ArviZ": lambda post: post.to_arviz(),
    }


def of_programs(folder: Path) -> dict[str, Query]:
    return {
        "print": str,
        "generated log_lik": lambda post: post["log_lik"],
        "generated y_rep": lambda post: post["y_rep"],
        "CODA, parameters": lambda post: write_coda(post, post.model.shown(), folder),
        "CSV, everything": lambda post: write_csv(post, post.model.recipe["outputs"], folder),
    }


def seconds(function: Callable[[], object]) -> float:
    start = time.process_time()
    function()
    return time.process_time() - start


def column(model: Callable[[], ig.Model], queries: dict[str, Query], saved: Path) -> list[float]:
    """Each query gets a posterior that is fresh from the file, so that none is paid for by another."""
    start = time.process_time()
    post = model().fit(seed=1)
    fit = time.process_time() - start
    post.save(saved)
    return [fit, *(seconds(partial(query, ig.load(saved))) for query in queries.values())]


def show(models: dict[str, Callable[[int], ig.Model]], queries: dict[str, Query], saved: Path) -> None:
    queries = {name: query for name, query in queries.items() if any(word in name for word in sys.argv[1:] or [""])}
    columns = {}
    for name, model in models.items() if queries else ():
        column(partial(model, 200), queries, saved)  # imports and compilation
        columns |= {f"{name} {rows:,}": column(partial(model, rows), queries, saved) for rows in SIZES}
    print(f"\n{'CPU seconds':<22}" + "".join(f"{name:>17}" for name in columns))
    for name, *times in zip(["fit", *queries], *columns.values(), strict=True):
        print(f"{name:<22}" + "".join(f"{time:>17.3f}" for time in times))


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        regressions = {family: partial(regression, family) for family in ("gaussian", "poisson")}
        show(regressions, of_regressions(folder), folder / "fit")
        show({"Stan": program}, of_programs(folder), folder / "fit")


if __name__ == "__main__":
    main()
