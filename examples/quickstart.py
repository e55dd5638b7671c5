"""Two classic models, each fitted as integrand chooses and again by NUTS on generated vector code."""

from pathlib import Path

import numpy as np
import pandas as pd

import integrand as ig


def bioassay():
    """Deaths among five animals at each of four log doses (Racine, Grieve, Flühler and Smith, 1986)."""
    dose, deaths = np.array([-0.86, -0.30, -0.05, 0.73]), [0, 1, 3, 5]
    m = ig.Model()
    alpha = m.param("alpha", ig.Flat())
    beta = m.param("beta", ig.Flat())
    m.observe("deaths", ig.Binomial(5, ig.expit(alpha + beta * dose)), deaths)
    m.derive("LD50", -alpha / beta)
    return m


def radon():
    """Log radon in 919 Minnesota homes, with an effect for each of 85 counties."""
    homes = pd.read_csv(Path(__file__).parent / "data" / "radon.csv")
    county, names = pd.factorize(homes["county"])
    m = ig.Model()
    alpha = m.param("alpha", ig.Normal(0, 5))
    beta = m.param("beta", ig.Normal(0, 5), labels=["first_floor", "uranium"])
    tau = m.param("tau", ig.HalfNormal(1))
    sigma = m.param("sigma", ig.HalfNormal(1))
    u = m.param("u", ig.Normal(0, tau), labels=names)
    mean = alpha + homes[["first_floor", "uranium"]].to_numpy() @ beta + u[county]
    m.observe("log_radon", ig.Normal(mean, sigma), homes["log_radon"])
    return m


for build in (bioassay, radon):
    for method in ("auto", "nuts"):
        print(f"\n== {build.__name__}, method={method!r}\n")
        print(build().fit(seed=1, method=method))
