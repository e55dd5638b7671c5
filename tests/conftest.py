import os
from dataclasses import replace
from pathlib import Path

import pytest

# Compiled code is shared between test runs and workers, but kept out of the user's own cache.
os.environ["INTEGRAND_CACHE_DIR"] = str(Path(__file__).parents[1] / ".test_cache")
os.environ["MPLBACKEND"] = "Agg"


@pytest.fixture
def runs_after_a_near_miss(monkeypatch):
    """The draws of each run that a sampler checks, when the first is made to fall just short."""
    from integrand.engines.mcmc import driver

    runs, check = [], driver.check

    def fails_once(series, *rest):
        runs.append(series)
        figures, problems = check(series, *rest)
        return (figures, problems) if runs[1:] else (replace(figures, ess_bulk=300, passed=False), ["Too few."])

    monkeypatch.setattr(driver, "check", fails_once)
    return runs
