"""From a table and a formula to an ordinary model. Nothing here does any inference."""

from .design import NewGroupWarning
from .model import RegressionModel, regression
from .reading import read_table

__all__ = ["NewGroupWarning", "RegressionModel", "read_table", "regression"]
