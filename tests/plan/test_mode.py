"""The mode where the density is not smooth, or is highest on an edge."""

import numpy as np
import pytest

import integrand as ig


def test_a_kink_has_an_estimate_and_no_standard_error():
    m, y = ig.Model(), [1.0, 2.0, 5.0]
    m.observe("y", ig.Laplace(m.param("centre", ig.Flat()), 1), y)
    mode = m.mode()
    assert mode["centre"] == pytest.approx(np.median(y))
    assert np.isnan(mode.se["centre"])


@pytest.mark.parametrize("counts", [[0, 3, 7], [3, 7, 0]])
def test_an_empty_category_is_refused_wherever_it_stands(counts):
    m = ig.Model()
    m.observe("y", ig.Multinomial(10, m.param("p", ig.Dirichlet([1, 1, 1]))), counts)
    with pytest.raises(ig.UnreliableFitError, match="no peak inside the support"):
        m.mode()
