"""Fits that between them use every kind of record that a saved posterior can hold."""

import numpy as np
import textbook

import integrand as ig


def awkward_data():
    m = ig.Model()
    mu = m.param("mu", ig.Normal(0, 10), labels=["<b>left</b>", "$right$"])
    m.observe("gaps", ig.Normal(mu, 1), [[1.2, np.nan], [0.7, 2.0], [0.1, 2.5]], weights=1.0)
    rate = m.param("rate", ig.Gamma(2, 1))
    m.observe("times", ig.Exponential(rate), ig.censored([0.5, 2.0, 3.0], right=[False, False, True]))
    m.observe("summary", ig.Normal(m.param("level", ig.Flat()), 2), ig.summarized(n=12, mean=3.0, sd=1.5))
    m.derive("gap", mu[1] - mu[0])
    return m


def constrained():
    m = ig.Model()
    cuts = m.param("cuts", ig.Normal(0, 2), shape=2, ordered=True)
    share = m.param("share", ig.Dirichlet([4, 4]))
    m.observe("y", ig.Mixture(share, ig.Normal(cuts, 1)), [-2.5, -2.0, -1.4, 1.7, 2.2, 2.9])
    correlation = m.param("correlation", ig.LKJ(2, 3))
    spread = m.param("spread", ig.Normal(1, 1).truncated(low=0))
    m.factor("pull", -((correlation[0, 1] - spread / 4) ** 2))
    m.constrain(cuts[0] > -20)
    return m


def with_history():
    """Conditioned on a value and an event, with a new unknown, after two predictions."""
    m = textbook.model("eight_schools")
    post = m.fit(seed=3, draws=400).given({"mu": 5.0})
    new = post.new(ig.Normal(m["mu"], m["tau"]))
    post = post.given(new > 0)
    post.predict("y"), post.predict("y")
    return post


def table():
    x, group = np.linspace(0, 2, 12), list("abc") * 4
    y = 1 + 2 * x + np.tile([0.9, -0.7, 0.1], 4) + np.sin(np.arange(12.0) ** 2)
    return {"y": y, "x": x, "group": group}


def on_own_grid():
    axes = {"alpha": np.linspace(-4, 8, 12), "beta": np.linspace(-5, 35, 12)}
    return textbook.model("bioassay_flat").fit(seed=1, draws=200, grid=axes)


def with_a_field():
    m = ig.Model()
    m.observe("y", ig.Poisson(ig.exp(m.param("u", ig.ICAR(ig.Graph(3, [(0, 1), (1, 2)]), 0.5)))), [1, 0, 3])
    return m.fit(seed=1, draws=200)


FITS = {
    "exact": lambda: awkward_data().fit(seed=1, draws=200),
    "grid": lambda: textbook.model("bioassay_flat").fit(seed=1, draws=200),
    "sampled": lambda: constrained().fit(seed=1, draws=200, method="nuts", check=False, init={"spread": 1.0}),
    "history": with_history,
    "own_grid": on_own_grid,
    "field": with_a_field,
    "regression": lambda: ig.regression("y ~ x + (1 | group)", table()).fit(seed=1, draws=200),
}


def answers(post, thorough=True):
    """What a posterior says, as a flat mapping. It changes the posterior, as `new` and `predict` do."""
    found = {"explain": post.explain(), "model": repr(post.model), "checks": repr(post.diagnostics)}
    for s in post.model.statements:
        if s.kind in ("param", "derive", "observe"):
            found[f"draws of {s.name}"] = post[s.name]
        if s.kind == "observe":
            found[f"replicates of {s.name}"] = post.predict(s.name)
        if s.kind in ("param", "derive") and thorough:
            found[f"figures of {s.name}"] = np.array([post.mean(s.name), post.std(s.name), *post.interval(s.name)])
    first = post.model[post.model.statements[0].name].sum()
    return found | {"new": post[post.new(ig.Normal(first, 1))]}


def assert_same(ours, theirs):
    assert list(ours) == list(theirs)
    for name in ours:
        np.testing.assert_array_equal(ours[name], theirs[name], err_msg=name, strict=True)
