"""Opening a saved posterior, with the kind of model that its recipe names."""

from __future__ import annotations

from collections.abc import Sequence

from ..api.model import Model
from ..api.posterior import Posterior
from ..files import PathLike
from ..ir.snapshot import Recipe
from ..ir.statements import Statement
from ..output import storage


def load(path: PathLike) -> Posterior:
    """The posterior that `post.save` wrote. It answers every query as the original did; no code in the file is run."""
    return Posterior(**vars(storage.read(path, _model)))


def _model(statements: Sequence[Statement], recipe: Recipe | None) -> Model:
    if recipe is not None and recipe.get("kind", "regression") == "regression":  # the first release wrote no kind
        from .regression import RegressionModel

        return RegressionModel.from_statements(statements, recipe)
    if recipe is not None and recipe["kind"] == "partitioned regression":
        from .regression.partitioned.model import PartitionedModel

        return PartitionedModel.from_statements(statements, recipe)
    if recipe is not None and recipe["kind"] == "bugs":
        from .programs.model import ProgramModel

        return ProgramModel.from_statements(statements, recipe)
    if recipe is not None and recipe["kind"] == "stan":
        from .programs.stan import StanModel

        return StanModel.from_statements(statements, recipe)
    return Model.from_statements(statements, recipe)
