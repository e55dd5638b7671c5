"""Against the estimates of R's own packages on real tables. tests/data/tables/reference.R computes them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import integrand as ig

pytestmark = pytest.mark.slow

TABLES = Path(__file__).parents[2] / "data" / "tables"
REFERENCE = pd.read_csv(TABLES / "reference.csv").groupby("case")
SATISFACTION = "weighted(C(Sat, levels=['Low', 'Medium', 'High']), Freq) ~ Infl + Cont"
ORDINAL = ["Infl", "Cont", "threshold"]
LUNG = "Surv(time, status) ~ age + sex + ph.ecog"
COUNTS = ["Intercept", "kid5", "ment"]

# The table, the formula, the family, the link, and the names in R's order.
CASES = {
    "polr logistic": ("housing", SATISFACTION, "cumulative", None, ORDINAL),
    "polr probit": ("housing", SATISFACTION, "cumulative", "probit", ORDINAL),
    "polr cloglog": ("housing", SATISFACTION, "cumulative", "cloglog", ORDINAL),
    "multinom": (
        "housing", SATISFACTION, "categorical", None,
        [f"{name}{level}]" for level in ("Medium", "High")
         for name in ("Intercept[", "Infl[Low, ", "Infl[Medium, ", "Cont[Low, ")],
    ),
    "zeroinfl poisson": (
        "chemists", ["art ~ kid5 + ment", "zi ~ ment"], "zero_inflated_poisson", None,
        [*COUNTS, "zi_Intercept", "zi_ment"],
    ),
    "zeroinfl negbin": (
        "chemists", ["art ~ kid5 + ment", "zi ~ ment"], "zero_inflated_negativebinomial", None, COUNTS,
    ),
    "hurdle poisson": (
        "chemists", ["art ~ kid5 + ment", "psi ~ ment"], "hurdle_poisson", None, [*COUNTS, "psi_Intercept", "psi_ment"],
    ),
    "hurdle negbin": (
        "chemists", ["art ~ kid5 + ment", "psi ~ ment"], "hurdle_negativebinomial", None,
        [*COUNTS, "psi_Intercept", "psi_ment"],
    ),
    **{
        f"survreg {family}": ("lung", LUNG, family, None, ["Intercept", "age", "sex", "ph.ecog"])
        for family in ("weibull", "lognormal", "exponential")
    },
    "coxph": ("lung", LUNG, "cox", None, ["age", "sex", "ph.ecog"]),
    "coxph entry": ("lung", "Surv(age, age + time / 365, status) ~ sex + ph.ecog", "cox", None, ["sex", "ph.ecog"]),
    "tobit": (
        "lung", "censored(I(time + (time < 200) * (200 - time)), I(-(time <= 200))) ~ age + sex", "gaussian", None,
        ["Intercept", "age", "sex"],
    ),
    "gls": (
        "ovary", "follicles ~ sin(2 * np.pi * Time) + ar(visit, Mare)", "gaussian", None,
        ["Intercept", "sin(2 * np.pi * Time)"],
    ),
}  # fmt: skip


def assert_agree(case, draws):
    """A posterior median differs from a maximum by the likelihood's skew."""
    reference = REFERENCE.get_group(case)[: draws.shape[1]]
    low, median, high = np.quantile(draws, [0.159, 0.5, 0.841], axis=0)
    assert np.all(np.abs(median - reference.estimate) < 0.35 * reference.error)
    assert (high - low) / 2 == pytest.approx(reference.error.values, rel=0.25)


def fit(file, *arguments):
    return ig.regression(arguments[0], pd.read_csv(TABLES / f"{file}.csv"), *arguments[1:]).fit(seed=1)


@pytest.mark.parametrize("case", CASES)
def test_coefficients(case):
    post = fit(*CASES[case][:-1])
    assert_agree(case, np.column_stack([post[name] for name in CASES[case][-1]]))


@pytest.mark.parametrize(
    ("case", "file", "response", "column", "family"),
    [("gam", "mcycle", "accel", "times", "gaussian"), ("gam poisson", "chemists", "art", "ment", "poisson")],
)
def test_smooths(case, file, response, column, family):
    post = fit(file, f"{response} ~ s({column})", family)
    assert_agree(case, post[post.expected({column: REFERENCE.get_group(case).name.astype(float)})])
    assert (post.method == "grid") == (family == "gaussian")


def test_ordinal_group_effects():
    """clmm conditions on its estimate of the sd, 1.131, which nine judges leave far from sure. So does this."""
    priors = {"1|judge_sigma": ig.Uniform(1.12, 1.14)}
    post = fit("wine", "rating ~ temp + contact + (1 | judge)", "cumulative", None, priors)
    assert_agree("clmm", np.column_stack([post[name] for name in ("threshold", "temp", "contact")]))


def test_survival_curves():
    post = fit("lung", "Surv(time, status) ~ sex", "cox")
    reference = REFERENCE.get_group("survfit")
    curve = post.median(post.survival(reference.name.astype(float), {"sex": [2]}))[0]
    assert np.all(np.abs(curve - reference.estimate) < 0.6 * reference.error)  # the reference is a step function


DEATHS, ARTICLES = "died ~ age * sex + ph.ecog", "art ~ kids + log(ment + 1)"
# The table, the formula, the family, the column, and the column to average by.
EFFECTS = {
    "logistic slope": ("lung", DEATHS, "bernoulli", "age", None),
    "logistic contrast": ("lung", DEATHS, "bernoulli", "sex", None),
    "logistic slopes by group": ("lung", DEATHS, "bernoulli", "ph.ecog", "sex"),
    "curved slope": ("lung", "log(time) ~ age + I(age**2) + sex", "gaussian", "age", None),
    "poisson slope": ("chemists", ARTICLES, "poisson", "ment", None),
    "poisson contrast": ("chemists", ARTICLES, "poisson", "kids", None),
    "zeroinfl slope": ("chemists", ["art ~ kid5 + ment", "zi ~ ment"], "zero_inflated_poisson", "ment", None),
    "polr contrast": ("wine", "rating ~ temp + contact", "cumulative", "temp", None),
}


@pytest.mark.parametrize("case", EFFECTS)
def test_average_effects_are_those_of_marginaleffects(case):
    file, formula, family, column, by = EFFECTS[case]
    table = pd.read_csv(TABLES / f"{file}.csv")
    if file == "lung":
        table = table.assign(died=table.status - 1, sex=table.sex.map({1: "a", 2: "b"}))
    elif file == "chemists":
        table = table.assign(kids=np.where(table.kid5 > 0, "yes", "no"))
    post = ig.regression(formula, table, family).fit(seed=1)
    draws = post[post.effect(column, by)]
    assert_agree(case, draws.reshape(len(draws), -1))
