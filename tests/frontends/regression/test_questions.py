"""Expected values, effects, R² and ratios of a loaded fit, against arithmetic on its draws."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import integrand as ig

RNG = np.random.default_rng(0)
ROWS = 80
TABLE = pd.DataFrame({"x": RNG.normal(size=ROWS), "f": RNG.choice(list("abc"), ROWS), "g": np.arange(ROWS) % 8})
TABLE["w"] = RNG.integers(1, 4, ROWS)
TABLE["y"] = RNG.logistic(TABLE.x + (TABLE.f == "b") + RNG.normal(size=8)[TABLE.g]) > 0


@pytest.fixture(scope="module")
def post(tmp_path_factory):
    model = ig.regression("weighted(y, w) ~ x + I(x**2) + T(f, 'b') + (1 | g)", TABLE, "bernoulli")
    model.fit(seed=1).save(path := tmp_path_factory.mktemp("fits") / "fit")
    return ig.load(path)


def chances(post, rows, groups=True):
    levels = np.insert(post["T(f, 'b')"], 1, 0, axis=1)[:, rows.f.map("abc".index)]
    eta = post["Intercept"][:, None] + np.outer(post["x"], rows.x) + np.outer(post["I(x ** 2)"], rows.x**2) + levels
    return special.expit(eta + (post["1|g"][:, rows.g] if groups else 0))


def test_expected(post):
    np.testing.assert_allclose(post[post.expected()], chances(post, TABLE))
    new = TABLE[["x", "f"]][:3]
    np.testing.assert_allclose(post[post.expected(new, groups=False)], chances(post, new, groups=False))


def test_a_slope_is_averaged_over_the_weighted_rows(post):
    p = chances(post, TABLE)
    slopes = p * (1 - p) * (post["x"][:, None] + 2 * np.outer(post["I(x ** 2)"], TABLE.x))
    np.testing.assert_allclose(post[post.effect("x")], np.average(slopes, 1, TABLE.w), atol=1e-8)
    by_level = [np.average(slopes, 1, TABLE.w * (level == TABLE.f)) for level in "abc"]
    np.testing.assert_allclose(post[post.effect("x", by="f")], np.transpose(by_level), atol=1e-8)


def test_a_factor_is_compared_with_its_reference(post):
    a, b, c = (np.average(chances(post, TABLE.assign(f=level)), 1, TABLE.w) for level in "abc")
    np.testing.assert_allclose(post[post.effect("f")], np.column_stack([a - b, c - b]), atol=1e-12)
    assert list(post.summary(post.effect("f", by="w")).to_dict())[:3] == [
        "effect of f[1, a]", "effect of f[1, c]", "effect of f[2, a]",
    ]  # fmt: skip


def test_r2_is_that_of_the_repeated_rows(post):
    p = chances(post, TABLE.loc[TABLE.index.repeat(TABLE.w)])
    explained = p.var(1, ddof=1)
    np.testing.assert_allclose(post[post.r2()], explained / (explained + (p * (1 - p)).mean(1)))


def test_ratios(post):
    row = post.ratios().to_dict()["odds ratio of T(f, 'b')[c]"]
    assert row["median"] == pytest.approx(np.exp(post.median("T(f, 'b')[c]")), rel=1e-3)


def test_a_picture_says_what_is_held_and_draws_rows_near_it(post):
    from matplotlib.figure import Figure

    axes, commonest = post.plot.effect("x", ax=Figure()), TABLE.groupby("f").w.sum().idxmax()
    assert f"at f = {commonest}" in axes.get_title("right")
    assert axes.collections[-1].get_offsets()[:, 0].tolist() == TABLE.x[commonest == TABLE.f].tolist()
    assert [label.get_text() for label in post.plot.effect("f", "x", ax=Figure()).get_xticklabels()] == list("abc")


def test_the_expected_value_counts_the_zeros():
    table = TABLE.assign(y=np.random.default_rng(1).poisson(np.exp(TABLE.x)) * TABLE.y)
    post = ig.regression("y ~ x + f", table, "hurdle_poisson").fit(seed=1)
    rate = np.exp(post["Intercept"] + post["x"])
    np.testing.assert_allclose(post[post.expected({"x": [1], "f": ["a"]})][:, 0], post["psi"] * rate / -np.expm1(-rate))


@pytest.mark.parametrize(
    ("question", "message"),
    [
        (lambda post: post.effect("x"), "jumps, so x has no slope"),
        (lambda post: post.effect("ff"), "Did you mean 'f'?"),
        (lambda post: post.ratios(), "post.effect"),
    ],
)
def test_questions_without_an_answer(question, message):
    with pytest.raises(ig.ModelError, match=message):
        question(ig.regression("w ~ I(x > 0) + f", TABLE).fit(seed=1))


def test_a_linear_effect_is_the_coefficient_plus_the_mean_of_any_group_slopes():
    rng, g = np.random.default_rng(0), np.arange(60) % 5
    table = {"y": rng.normal(size=60), "x": rng.normal(size=60), "z": rng.normal(size=60), "g": g}
    post = ig.regression("y ~ x + z + (0 + z | g)", table).fit(200, seed=1)
    np.testing.assert_allclose(post[post.effect("x")], post["x"], atol=1e-7)
    np.testing.assert_allclose(post[post.effect("z")], post["z"] + post["z|g"].mean(1), atol=1e-7)
