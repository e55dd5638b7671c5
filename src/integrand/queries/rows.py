"""What a model that was built from a table can answer, beyond what its statements say."""

from __future__ import annotations

from abc import ABC, abstractmethod

from numpy.typing import ArrayLike

from ..graph import Array, Expr
from ..ir.snapshot import Quantity
from ..runtime.frozen import frozen
from .fit import Fit


@frozen
class Curve:
    """The expected response along an axis, and the observed points that are comparable with it."""

    label: str
    y: Expr
    seen_x: Array  # for a factor, the places of the levels
    seen_y: Array


@frozen
class Conditional:
    """How the expected response changes with one column, while the others are held at the values in `held`."""

    column: str
    x: Array  # numbers, or the labels of levels
    curves: list[Curve]  # one for each value of the column `by`, or for each category of the response
    by: str | None
    held: dict[str, str]
    response: str = ""  # its name


class RowModel(ABC):
    """A model that turns new rows of a table into predictions."""

    @abstractmethod
    def predict_rows(self, posterior: Fit, data: object, seed: int | None) -> Array:
        """A draw of each new row's response for each posterior draw; without `data`, of the rows that were fitted."""

    @abstractmethod
    def row_labels(self) -> list[str] | None:
        """Each fitted row's name in the user's table. Like the next two, None for a fit that was saved without them."""

    @abstractmethod
    def kept_rows(self) -> Array | None:
        """For each row of the user's table, whether it was fitted."""

    @abstractmethod
    def fitted_rows(self) -> dict[str, Array] | None:
        """The columns that the model uses, in the fitted rows."""

    @abstractmethod
    def single_groups(self) -> list[str]:
        """The names of the effects that a summary shows only on request."""

    @abstractmethod
    def equations(self) -> list[str]:
        """The model in statistical notation, less the priors."""

    @abstractmethod
    def conditional(self, column: str | None = None, by: str | None = None) -> Conditional:
        """For a picture of a column's effect; by default, that of the first numeric one."""

    @abstractmethod
    def expected(self, posterior: Fit, rows: object = None, groups: bool = True) -> Quantity:
        """See `Posterior.expected`."""

    @abstractmethod
    def effect(self, posterior: Fit, column: str, by: str | None = None) -> Quantity:
        """See `Posterior.effect`."""

    @abstractmethod
    def r2(self, posterior: Fit) -> Quantity:
        """See `Posterior.r2`."""

    @abstractmethod
    def survival(self, posterior: Fit, times: ArrayLike, rows: object = None, groups: bool = True) -> Quantity:
        """See `Posterior.survival`."""

    @abstractmethod
    def ratios(self) -> list[Quantity]:
        """See `Posterior.ratios`."""
