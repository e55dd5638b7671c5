"""Opening a saved posterior, with the kind of model that its recipe names."""

from __future__ import annotations

from ..api.model import Model
from ..api.posterior import Posterior
from ..files import PathLike
from ..ir.snapshot import Recipe
from ..output import storage


def load(path: PathLike) -> Posterior:
    """The posterior that `post.save` wrote. It answers every query as the original did; no code in the file is run."""
    return Posterior(**vars(storage.read(path, lambda recipe: _kind_of_model(recipe).from_statements)))


def _kind_of_model(recipe: Recipe | None) -> type[Model]:
    if recipe is not None and recipe.get("kind", "regression") == "regression":  # the first release wrote no kind
        from .regression import RegressionModel

        return RegressionModel
    if recipe is not None and recipe["kind"] == "partitioned regression":
        from .regression.partitioned.model import PartitionedModel

        return PartitionedModel
    if recipe is not None and recipe["kind"] == "bugs":
        from .programs.model import ProgramModel

        return ProgramModel
    if recipe is not None and recipe["kind"] == "stan":
        from .programs.stan import StanModel

        return StanModel
    return Model
