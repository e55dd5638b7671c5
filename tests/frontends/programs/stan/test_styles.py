"""Programs in the styles of several fields, on simulated data. stanli computed their log densities at two points."""

import json
from pathlib import Path

import numpy as np
import pytest

import integrand as ig
from integrand import graph as g

PROGRAMS = sorted((Path(__file__).parents[3] / "data" / "stan" / "styles").glob("*.stan"))
MOST_NODES = {"hawkes": 2500}  # which sums a slice of each length


@pytest.mark.parametrize("path", PROGRAMS, ids=lambda path: path.stem)
def test_a_program_has_stans_density_and_no_loop_written_out(path):
    case = json.loads(path.with_suffix(".json").read_text())
    model = ig.from_stan(path, case["data"])
    assert np.ptp(model.log_density(case["points"]) - case["log_density"]) < 1e-8
    assert not model.recipe["left_out"]
    nodes = g.walk(factor.log_density for statement in model.statements for factor in statement.factors)
    assert len(nodes) < MOST_NODES.get(path.stem, 600)
