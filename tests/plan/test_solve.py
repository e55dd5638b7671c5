"""What one engine hands to the next, and when a fit stops trying."""

import numpy as np
import pytest

import integrand as ig
from integrand.engines.grid import GridFailure, quadrature
from integrand.engines.mcmc.settings import Budgets, Gates
from integrand.numerics.landmarks import Landmarks


def test_a_peak_that_only_a_failed_grid_met_is_where_the_sampler_starts(monkeypatch):
    """The peak holds nearly all the mass, and is too narrow for a search that takes no starts from the data."""
    m, peak = ig.Model(), np.array([0.7312, -1.2345])
    x = m.param("x", ig.Normal(0, 1), shape=2)
    m.factor("peak", ig.logaddexp(0, 40 - ig.square(x - peak).sum() * 1e10))

    def summed(problem, *_):
        problem(peak[None])
        raise GridFailure("No luck.")

    monkeypatch.setattr(Landmarks, "__bool__", lambda _: False)
    monkeypatch.setattr(quadrature, "_summed", summed)
    post = m.fit(seed=1)
    assert post.method == "nuts"
    np.testing.assert_allclose(post.mean("x"), peak, atol=1e-4)


def test_a_fit_that_no_affordable_run_could_pass_stops_after_one_retry(monkeypatch):
    monkeypatch.setattr(Gates, "least_ess", 1e7)
    m = ig.Model()
    m.param("x", ig.Logistic(0, 1), shape=4)
    with pytest.raises(ig.UnreliableFitError) as refusal:
        m.fit(seed=1, method="nuts")
    assert refusal.value.posterior.explain().count("was made again") == 1
    assert refusal.value.posterior.diagnostics.evaluations < Budgets.evaluations[1] / 20
