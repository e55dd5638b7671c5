"""Time elicitation beside PreliZ on the same statements: `python benchmarks/elicitation.py`, with both installed.

Each answer is scored with SciPy, by its largest error in the stated moments or probabilities.
"""

import argparse
import timeit
import warnings

import numpy as np
import preliz as pz
from scipy import stats

import integrand as ig

LEVELS = np.array([0.25, 0.5, 0.75])
DRAWS = np.random.default_rng(1).gamma(3, 0.5, 2000)
# Each family in SciPy, and PreliZ's names for its parameters.
IN_SCIPY = {
    "Normal": (stats.norm, ("mu", "sigma")),
    "Beta": (stats.beta, ("alpha", "beta")),
    "Gamma": (lambda shape, rate: stats.gamma(shape, scale=1 / rate), ("alpha", "beta")),
    "LogNormal": (lambda mean, sd: stats.lognorm(sd, scale=np.exp(mean)), ("mu", "sigma")),
    "Weibull": (lambda shape, scale: stats.weibull_min(shape, scale=scale), ("alpha", "beta")),
}


def updated(family, fit):
    """PreliZ fits a distribution in place."""
    distribution = getattr(pz, family)()
    fit(distribution)
    return distribution


def quartiles(family, values):
    return (
        f"quartiles, {family}",
        family,
        lambda: ig.elicit.from_quantiles(family, dict(zip(LEVELS, values, strict=True))),
        lambda: updated(family, lambda d: pz.quartile(d, *values, plot=False)),
        lambda found: np.abs(found.cdf(values) - LEVELS).max(),
    )


def moments(family, mean, sd):
    return (
        f"moments, {family}",
        family,
        lambda: ig.elicit.from_moments(family, mean=mean, sd=sd),
        lambda: updated(family, lambda d: pz.match_moments(pz.Normal(mean, sd), d, plot=False)),
        lambda found: max(abs(found.mean() - mean), abs(found.std() - sd)) / sd,
    )


CASES = [
    quartiles("Normal", [-1, 0.1, 1]),
    quartiles("Beta", [0.2, 0.3, 0.45]),
    quartiles("Gamma", [2, 4, 7]),
    quartiles("LogNormal", [2, 4, 7]),
    quartiles("Weibull", [2, 4, 7]),
    moments("Beta", 0.3, 0.1),
    moments("Gamma", 4, 2),
    moments("Weibull", 4, 2),
    (
        "draws, Gamma",
        "Gamma",
        lambda: ig.elicit.from_draws("Gamma", DRAWS),
        lambda: updated("Gamma", lambda d: pz.mle([d], DRAWS, plot=0)),
        lambda found: stats.kstest(DRAWS, found.cdf).statistic,
    ),
]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=50)
    repeats = parser.parse_args().repeats
    warnings.simplefilter("ignore")
    print(f"{'statements':<22}{'integrand ms':>14}{'PreliZ ms':>11}{'ratio':>8}{'our error':>11}{'theirs':>10}")
    for name, family, ours, theirs, error in CASES:
        frozen, their_names = IN_SCIPY[family]
        found = [fit() for fit in (ours, theirs)]  # the first call also pays for imports and compilation
        parameters = [found[0].params.values(), [getattr(found[1], name) for name in their_names]]
        errors = [error(frozen(*map(float, values))) for values in parameters]
        a, b = (1e3 * np.median(timeit.repeat(fit, number=1, repeat=repeats)) for fit in (ours, theirs))
        print(f"{name:<22}{a:>14.3f}{b:>11.3f}{b / a:>8.1f}{errors[0]:>11.1e}{errors[1]:>10.1e}")


if __name__ == "__main__":
    main()
