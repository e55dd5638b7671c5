"""Partitioned tables, against the fit in memory. The limits are lowered, so that a small table counts as large."""

import os

import dask
import dask.dataframe as dd
import distributed
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from matplotlib.figure import Figure
from scipy import special

import integrand as ig
from integrand.frontends.regression.partitioned import likelihood, survey

pytestmark = pytest.mark.slow
ROWS = 4000


def simulated():
    rng = np.random.default_rng(0)
    t = pd.DataFrame({"x": rng.normal(size=ROWS), "z": rng.uniform(1, 5, ROWS), "f": rng.choice(list("abc"), ROWS)})
    t = t.assign(g=rng.integers(0, 6, ROWS), h=rng.integers(0, 5, ROWS), w=rng.integers(0, 4, ROWS))
    eta = 0.5 * t.x + 0.3 * (t.f == "b") + rng.normal(0, 0.5, 6)[t.g]
    t = t.assign(
        y=eta + np.sin(2 * t.z) + rng.normal(size=ROWS), ill=rng.logistic(eta) > 0, died=rng.random(ROWS) < 0.7
    )
    t = t.assign(k=rng.poisson(np.exp(eta) * t.z * rng.gamma(2, 0.5, ROWS)), s=rng.binomial(t.w, special.expit(eta)))
    t = t.assign(days=rng.gamma(3, 100 * np.exp(eta)), grade=np.digitize(rng.logistic(eta), [-1, 1]))
    t["r"] = t.f.where(t.index < ROWS - 6, "rare")  # in the last partition alone, and with no event
    t.loc[t.r == "rare", "ill"] = False
    t.loc[5:50, "x"] = np.nan
    return t


TABLE = simulated()


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(survey, "MAX_POOLED", 320)
    monkeypatch.setattr(survey, "SAMPLED", 600)
    with dask.config.set(scheduler="synchronous"):
        yield


def parted(table=TABLE, count=3):
    return dd.from_pandas(table, count)


def of_parts(*parts):
    return dd.from_delayed(list(map(dask.delayed, parts)), meta=parts[0][:0], verify_meta=False)


def figures(summary):
    return pd.DataFrame(summary.to_dict()).T[["median", "sd"]].astype(float)


def assert_alike(ours, whole, sds):
    ours, whole = figures(ours), figures(whole)
    assert list(ours.index) == list(whole.index)
    np.testing.assert_allclose((ours["median"] - whole["median"]) / whole.sd, 0, atol=sds)
    np.testing.assert_allclose(ours.sd, whole.sd, rtol=sds)


EXACT, SAMPLED = 0.02, 0.15  # in sds: the priors differ a little, and draws add 0.03 or so on either side


@pytest.mark.parametrize(
    ("formula", "family", "sds"),
    [
        ("weighted(y, w) ~ x * f + C(r == 'rare') + scale(z) + (1 | g)", "gaussian", EXACT),
        ("I(y + 1e9) ~ poly(z, 3) + bs(center(x), df=4)", "gaussian", EXACT),
        ("y ~ x + s(z)", "gaussian", 0.05),
        ("se(y, z) ~ x + (1 | g) + (1 | h)", "gaussian", EXACT),
        ("days ~ x + f", "lognormal", EXACT),
        ("ill ~ f * C(h)", "bernoulli", SAMPLED),
        ("ill ~ x + r", "bernoulli", SAMPLED),
        ("p(s, w) ~ x + (1 | g)", "binomial", SAMPLED),
        ("k ~ x + f + offset(log(z))", "negativebinomial", SAMPLED),
        ("days ~ z + f", "gamma", SAMPLED),
        ("Surv(days, died) ~ x", "weibull", SAMPLED),
        ("grade ~ x", "cumulative", SAMPLED),
        ("y ~ 1", "asymmetriclaplace", SAMPLED),  # brought back whole
        (["y ~ x", "sigma ~ z"], "gaussian", SAMPLED),
    ],
)
def test_the_answer_is_that_of_the_whole_table(formula, family, sds):
    ours, whole = (ig.regression(formula, data, family).fit(seed=1) for data in (parted(), TABLE))
    assert_alike(ours.summary(), whole.summary(), sds)
    assert ours.model.notes()[:2] == whole.model.notes()[:2]  # the rows that were fitted and dropped


def test_sums_give_the_density_of_the_rows_under_correlated_and_nested_effects():
    priors = {"Intercept": ig.Normal(0, 1), "common": ig.Normal(0, 1), "sigma": ig.Gamma(9, 9)}
    priors |= {"(1 + x|g)_corr": ig.LKJ(2, 2)} | {f"{name}_sigma": ig.Gamma(2, 2) for name in ("1|g", "x|g", "1|g:h")}
    ours, whole = (ig.regression("y ~ x + z + (x | g) + (1 | g:h)", data, priors=priors) for data in (parted(), TABLE))
    draws = whole.simulate(5, seed=1)
    values = {s.name: draws[s.name] for s in whole.statements if s.kind == "param"}
    np.testing.assert_allclose(np.diff(ours.log_density(values)), np.diff(whole.log_density(values)), rtol=1e-9)


def test_nearly_collinear_columns_agree_with_least_squares():
    table = TABLE.assign(year=2000 + 5 * TABLE.z)
    model = ig.regression("y ~ year + I(year**2) + I(year**3)", parted(table), priors={"common": ig.Flat()})
    post = model.fit(seed=1, draws=100_000)  # it is sampled, and this puts its error at a fifth of the tolerance
    reference = smf.ols("y ~ t + I(t**2) + I(t**3)", table.assign(t=table.year - 2015)).fit()
    assert post.mean("I(year ** 3)") == pytest.approx(reference.params.iloc[3], abs=0.01 * reference.bse.iloc[3])
    assert post.std("I(year ** 3)") == pytest.approx(reference.bse.iloc[3], rel=0.01)


@pytest.mark.parametrize(("formula", "family"), [("y ~ x + r + (1 | g)", "gaussian"), ("ill ~ x + f", "bernoulli")])
def test_the_partitioning_changes_nothing(formula, family):
    shuffled = TABLE.sample(frac=1, random_state=0)
    unknown = parted(shuffled, 7).astype({"f": "category", "r": "category"})
    with_empty = of_parts(TABLE[:0], TABLE[:5], TABLE[5:51], TABLE[51:].astype({"g": float}))
    first, *others = (ig.regression(formula, x, family).fit(seed=1) for x in (parted(count=1), unknown, with_empty))
    for other in others:
        assert other.model.recipe["priors"] == first.model.recipe["priors"]
        assert_alike(other.summary(), first.summary(), 1e-4)


def test_declared_categories_keep_their_order():
    table = TABLE.assign(f=pd.Categorical(TABLE.f, ["c", "unused", "a", "b"])).sort_values("f", ignore_index=True)
    assert ig.regression("y ~ f", parted(table)).statement("f").labels == (("a", "b"),)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda t: t.assign(x=t.x.astype(object).where(t.index != 3000, "12 kg")),
            "'12 kg' in row 3000 of partition 1",
        ),
        (lambda t: t.assign(x=t.f), "x is the number .* partition 0, but the text .* partition 1"),
        (lambda t: t.assign(z=t.z.where(t.index != 2500, -1)), r"log\(z\) is nan in row 2500 of partition 1"),
        (lambda t: t.assign(f=t.f.str.upper()), "may be one label"),
        (lambda t: t.drop(columns="z"), "partition 1"),
    ],
)
def test_a_bad_partition_is_named(change, message):
    with pytest.raises(ig.DataError, match=message):
        ig.regression("y ~ x + log(z) + f", of_parts(TABLE[:2000], change(TABLE[2000:])))


def test_a_frame_that_changes_between_passes_is_refused():
    sizes = iter([3000, 2000])
    frame = parted(count=1).map_partitions(lambda part: part[: next(sizes)], meta=TABLE[:0])
    with pytest.raises(ig.DataError, match="must not change"):
        ig.regression("y ~ z", frame)


@pytest.mark.parametrize(
    ("formula", "family", "message"),
    [
        ("y ~ x + ar(z)", "gaussian", "ties each row"),
        ("y ~ mi(x)", "gaussian", "each gap"),
        ("y ~ x", "asymmetriclaplace", "no curvature"),
        ("ill ~ x", "negativebinomial", "too far from normal"),
        ("ill ~ x + r", "bernoulli", "too many to keep"),
    ],
)
def test_refusals(formula, family, message, monkeypatch):
    monkeypatch.setattr(likelihood, "MAX_KEPT", 5 if "keep" in message else ROWS // 2)
    with pytest.raises(ig.Error, match=message):
        ig.regression(formula, parted(), family)


def test_averages_are_over_all_the_rows():
    rows = TABLE.dropna()
    post, whole = (ig.regression("ill ~ x * f", x, "bernoulli").fit(1000, seed=1) for x in (parted(rows), rows))
    chances = post[post.expected(rows)]
    slopes = (
        chances * (1 - chances) * (post["x"][:, None] + np.insert(post["x:f"], 0, 0, 1)[:, rows.f.map("abc".index)])
    )
    by_level = np.column_stack([slopes[:, rows.f == level].mean(1) for level in "abc"])
    np.testing.assert_allclose(post[post.effect("x", by="f")], by_level, atol=0.3 * by_level.std(0).min())
    assert_alike(*(x.summary(x.effect("f"), x.r2()) for x in (post, whole)), 0.25)


def test_a_loaded_fit_owns_to_its_sampling_error(tmp_path, monkeypatch):
    monkeypatch.setattr(survey, "SAMPLED", 20)
    original = ig.regression("y ~ x * z + f", parted(TABLE.assign(y=TABLE.y + TABLE.x * TABLE.z))).fit(1000, seed=1)
    original.save(tmp_path / "fit")
    loaded = ig.load(tmp_path / "fit")
    assert str(loaded) == str(original)
    sampled, exact = (figures(post.summary(post.effect("x"))).iloc[0] for post in (loaded, original))
    assert "from a sample" in sampled.name
    assert sampled.sd > 5 * exact.sd
    assert sampled["median"] == pytest.approx(exact["median"], abs=3 * np.sqrt(sampled.sd**2 - exact.sd**2))
    for query in (loaded.loo, loaded.expected, loaded.predict, lambda: loaded.effect("z", by="f")):
        with pytest.raises(ig.ModelError, match="needs the fitted rows"):
            query()


def test_a_saved_fit_keeps_its_answers_and_no_record(tmp_path):
    post = ig.regression("ill ~ x * f + z", parted(TABLE.sort_values("f", ignore_index=True)), "bernoulli").fit(seed=1)
    asked = post.summary(post.effect("x", by="f"))
    post.save(tmp_path / "fit")
    loaded = ig.load(tmp_path / "fit")
    assert_alike(loaded.summary(loaded.effect("x", by="f")), asked, 0.1)
    for ask in (lambda fit: fit.effect("f"), lambda fit: fit.r2()):
        assert np.all(np.abs(loaded.mean(ask(loaded)) - post.mean(ask(post))) < 2 * loaded.std(ask(loaded)))
    kept = loaded.model.table
    assert len(pd.DataFrame({"x": kept.numbers("x"), "z": kept.numbers("z")}).merge(TABLE)) < 5  # by chance
    assert np.median(kept.numbers("z")) == pytest.approx(TABLE.z.median(), abs=0.2)
    axes = loaded.plot.effect("x", by="f", ax=Figure().subplots())
    assert (len(axes.get_legend().get_texts()), axes.get_ylabel()) == (3, "ill")


def test_prediction_is_mapped_over_partitions():
    post, rows = ig.regression("y ~ x", parted()).fit(200, seed=1), TABLE[45:60]
    predicted = post.predict(data=of_parts(rows[:0], rows[:5], rows[5:])).compute()
    assert predicted.index.equals(rows.index)
    assert predicted.expected.isna().equals(rows.x.isna())
    np.testing.assert_allclose(predicted.expected.dropna(), np.median(post[post.expected(rows.dropna())], 0))


def test_a_cluster_gives_the_same_digits_though_a_worker_is_killed(tmp_path, monkeypatch):
    def fatal_in_the_second_pass(part):
        (tmp_path / f"read {len(list(tmp_path.glob('read *')))}").touch()
        if (tmp_path / "read 4").exists() and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os._exit(1)
        return part

    monkeypatch.undo()  # the workers have the true limits
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(120_000, 2)), columns=["x", "y"])
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": tmp_path}
    cluster = distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options)
    with cluster, distributed.Client(cluster) as client, dask.config.set(scheduler=client):
        remote = ig.regression("y ~ x", parted(table).map_partitions(fatal_in_the_second_pass, meta=table)).fit(seed=1)
    assert (tmp_path / "killed").exists()
    np.testing.assert_array_equal(remote["x"], ig.regression("y ~ x", parted(table)).fit(seed=1)["x"])


@pytest.mark.parametrize(
    ("formula", "family", "rows"),
    [
        ("y ~ z + (1 | g)", "gaussian", 200),
        ("ill ~ z", "bernoulli", 200),
        ("ill ~ z + r", "bernoulli", ROWS),
        (["y ~ z + f", "sigma ~ z"], "gaussian", 200),
    ],
)
def test_a_saved_fit_holds_no_row_that_was_pooled_or_kept(formula, family, rows, tmp_path):
    post = ig.regression(formula, parted(TABLE[-rows:]), family).fit(seed=1)
    post.effect("z")
    post.save(tmp_path / "fit")
    loaded, z = ig.load(tmp_path / "fit"), TABLE.z.to_numpy()[-rows:]
    steps = np.abs(np.subtract.outer(z[-6:], z[-6:]))  # which centring leaves as they are
    for array in np.load(tmp_path / "fit").values():
        if isinstance(array, np.ndarray) and 6 <= array.size <= 10 * rows and array.dtype == float:
            x = np.unique(array[np.isfinite(array)])
            assert not np.isclose(x[:, None], x + steps.max(), rtol=0, atol=1e-13).any()
    np.testing.assert_allclose(loaded["z"], post["z"], rtol=1e-12)
    assert_alike(loaded.summary(), post.summary(), 0.06)
    assert_alike(*(x.summary(x.effect("z")) for x in (loaded, post)), 0.2)
    assert loaded.prob(loaded.model["z"] > 50) == 0
    if formula != "y ~ z + (1 | g)":
        for query in (loaded.mode, lambda: loaded.given({"z": 0})):
            with pytest.raises(ig.ModelError, match="was not saved"):
                query()
