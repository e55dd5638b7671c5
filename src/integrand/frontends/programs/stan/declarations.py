"""What the declarations of the outermost variables mean: checks on data, and the supports of parameters."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from .... import distributions as d
from .... import graph as g
from ....distributions.supports import TOLERANCE
from ....graph import Expr, Shape
from ....ir.problem import Unknown
from ....runtime.errors import DataError, ModelError
from ....runtime.frozen import frozen
from ..arrays import check_size, element_name
from ..data import as_numbers
from ..syntax import suggestion
from . import transforms
from .distributions import LAWS
from .interpreter import Interpreter
from .matrices import placed
from .tree import Declaration
from .values import Source, Term, Value, positions, sizes

HOLLOWNESS = 5  # keeps the vector behind a unit_vector from 0, where its direction jumps and trajectories diverge


def _member(name: str, given: object, number: int) -> object:
    """Of a tuple, or of each in a list. CmdStan's JSON writes one as {"1": ..., "2": ...}."""
    if isinstance(given, list):
        return [_member(name, each, number) for each in given]
    items = given.items() if isinstance(given, Mapping) else enumerate(given, 1) if isinstance(given, tuple) else ()
    if (found := {str(key): value for key, value in items}.get(str(number))) is None:
        raise DataError(f'{name} is not in the data. Give a tuple as {{"1": ..., "2": ...}}.')
    return found


def read_value(declaration: Declaration, shape: Shape, data: Mapping[str, object]) -> Value:
    name = declaration.name
    check_size(math.prod(max(n, 1) for n in shape), f"The elements of {name} number")
    whole, *members = [name] if name in data else name.split(".")
    if whole not in data and 0 not in shape:
        hint = suggestion(whole, data) or " Add it, or remove its declaration."
        raise DataError(f"{whole} is not in the data.{hint}")
    given = data.get(whole, [])
    for number in members:
        given = _member(name, given, int(number))
    values = as_numbers(name, given)
    if values.shape != shape and not (values.size == math.prod(shape) and values.size < 2):  # as R writes them
        found = f"has size {sizes(values.shape)}" if values.shape else "is a single number"
        raise DataError(f"{name} is declared {f'of size {sizes(shape)}' if shape else 'as one number'}, but {found}.")
    values = values.reshape(shape)
    if declaration.type.kind == "int" and (is_bad := ~np.isfinite(values) | (values != np.floor(values))).any():
        element, found = element_name(name, shape, int(is_bad.argmax())), values[is_bad][0]
        remedy = "Stan has no missing values, so leave that row out." if np.isnan(found) else "Give a whole number."
        raise DataError(f"{element} is {found:.15g}, but it is declared int. {remedy}")
    return Value(g.wrap(values), declaration.type, source=Source(name, positions(shape), shape))


def bounds_of(declaration: Declaration, shape: Shape, machine: Interpreter) -> tuple[Expr, Expr]:
    ends = []
    for node, default in ((declaration.lower, -np.inf), (declaration.upper, np.inf)):
        value = machine.evaluate(node, machine.root) if node else None
        if value and value.shape != shape[len(shape) - value.rank :]:
            raise ModelError(f"A bound of {declaration.name} is {value.describe()}, which does not fit it.")
        ends.append(value.x if value else g.wrap(default))
    return g.wrap(0) if declaration.written == "positive_ordered" else ends[0], ends[1]


def requirements(declaration: Declaration, x: Expr, low: Expr, high: Expr) -> Iterator[tuple[Expr, str]]:
    """The events that a declaration asks for, unless they are sure. Equalities are checked only on numbers."""
    written, (least, most) = declaration.written, g.bounds(x)
    if not x.size:
        return
    if "simplex" in written or "stochastic" in written:
        low = g.wrap(0)
    if g.bounds(low)[1] > -np.inf and (x.is_constant or not least >= g.bounds(low)[1]):
        yield x >= low, f"at least {low!r}" if not low.shape else "at least its lower bound"
    if g.bounds(high)[0] < np.inf and (x.is_constant or not most <= g.bounds(high)[0]):
        yield x <= high, f"at most {high!r}" if not high.shape else "at most its upper bound"
    if "ordered" in written:
        yield (g.diff(x) > 0).all(-1), "in increasing order"
    if not x.is_constant:
        return
    if "simplex" in written or "stochastic" in written or written == "unit_vector":
        total = (g.square(x) if written == "unit_vector" else x).sum(-2 if "column" in written else -1)
        yield g.abs(total - 1) <= TOLERANCE, "of length 1" if written == "unit_vector" else "such that it sums to 1"
    elif written.startswith("sum_to_zero"):
        for axis in (-1, -2)[: declaration.type.rank - declaration.type.arrays]:
            yield g.abs(x.sum(axis)) <= TOLERANCE * g.maximum(g.abs(x).sum(axis), 1), "such that it sums to 0"
    elif written in ("cov_matrix", "corr_matrix"):
        support = d.Covariance() if written == "cov_matrix" else d.Correlation()
        yield support.contains(x), f"a {written}: symmetric and positive definite"
    elif written.startswith("cholesky"):
        is_factor = (x == g.lower(x)).all((-2, -1)) & (g.diagonal(x) > 0).all(-1)
        yield is_factor, "lower triangular, with a positive diagonal"


def check(declaration: Declaration, x: Expr, machine: Interpreter) -> list[Expr]:
    """Raise for a requirement that fails for certain, and return those that depend on unknowns."""
    events = []
    for event, need in requirements(declaration, x, *bounds_of(declaration, x.shape, machine)):
        if not event.is_constant:
            events.append(event)
        elif not event.value.all():
            first = int(event.value.argmin())
            found = f" is {x.value.flat[first]:.15g}, but it" if x.is_constant and event.shape == x.shape else ""
            raise DataError(
                f"{element_name(declaration.name, event.shape, first)}{found} must be {need}, as it is declared."
            )
    return events


@frozen(eq=False)
class Parameter:
    """The program sees `value`, a function of the unknown. That is the unknown itself for most types."""

    declaration: Declaration
    unknown: Unknown
    value: Expr
    to_unknown: Callable[[Expr], Expr] = lambda value: value
    terms: tuple[Term, ...] = ()  # that the type itself adds to the log density

    @property
    def is_factor(self) -> bool:
        """Whether the unknown is L L', and the value L."""
        return self.value.applies(g.cholesky)


def parameter(declaration: Declaration, shape: Shape, machine: Interpreter) -> Parameter:
    name, written = declaration.name, declaration.written
    check_size(math.prod(shape), f"The elements of {name} number")
    if written == "int":
        raise ModelError(f"{name} is an int, which cannot be a parameter in Stan. Sum it out, or declare it real.")
    low, high = bounds_of(declaration, shape, machine)
    if low.is_constant and high.is_constant and not (low.value < high.value).all():
        raise DataError(f"The lower bound of {name} is not below its upper bound. Check them.")
    interval = d.Interval(low, high)
    if written == "unit_vector":  # the direction of a vector whose density depends only on its length
        x = (unknown := Unknown.declare(f"the direction of {name}", shape, interval)).variable
        squares = g.square(x).sum(-1, keepdims=True)
        normal = Term(declaration.place, shape, (x, g.wrap(0), g.wrap(1)), LAWS["normal"])
        hollow = Term(declaration.place, squares.shape, (HOLLOWNESS * g.log(squares),))
        return Parameter(declaration, unknown, x / g.sqrt(squares), terms=(normal, hollow))
    if written == "sum_to_zero_vector":
        unknown = Unknown.declare(name, shape, d.ZeroSum(g.wrap(np.zeros(shape[-1]))))
        return Parameter(declaration, unknown, unknown.variable)
    if written == "column_stochastic_matrix":
        unknown = Unknown.declare(f"the columns of {name}", (*shape[:-2], shape[-1], shape[-2]), d.Simplex())
        return Parameter(declaration, unknown, g.swap(unknown.variable), g.swap)
    if written == "sum_to_zero_matrix":
        unknown = Unknown.declare(f"the coordinates of {name}", (*shape[:-2], shape[-2] - 1, shape[-1] - 1), interval)
        return Parameter(declaration, unknown, transforms.zero_sums(unknown.variable), transforms.from_zero_sums)
    if written == "cholesky_factor_cov" and shape[-2] != shape[-1]:
        return _tall_factor(declaration, shape)
    if written.startswith("cholesky"):
        unknown = Unknown.declare(f"{name} {name}'", shape, d.Correlation() if "corr" in written else d.Covariance())
        return Parameter(declaration, unknown, g.cholesky(unknown.variable), lambda x: x @ g.swap(x))
    supports = {
        **dict.fromkeys(("simplex", "row_stochastic_matrix"), d.Simplex()),
        **dict.fromkeys(("ordered", "positive_ordered"), d.Ordered(interval)),
        "cov_matrix": d.Covariance(),
        "corr_matrix": d.Correlation(),
    }
    unknown = Unknown.declare(name, shape, supports.get(written, interval))
    return Parameter(declaration, unknown, unknown.variable)


def _tall_factor(declaration: Declaration, shape: Shape) -> Parameter:
    """Its product with its transpose is singular, so the unknown is the list of its free elements."""
    *copies, rows, columns = shape
    if rows < columns:
        raise ModelError(f"{declaration.name} is {rows} by {columns}, but it needs at least as many rows as columns.")
    places = np.tril_indices(rows, 0, columns)
    support = d.Interval(g.wrap(np.where(places[0] == places[1], 0, -np.inf)), g.wrap(np.inf))
    unknown = Unknown.declare(f"the elements of {declaration.name}", (*copies, len(places[0])), support)
    value = placed(unknown.variable, rows, columns, places)
    return Parameter(declaration, unknown, value, lambda x: x[(..., *places)])


def log_jacobian(declaration: Declaration, x: Expr, machine: Interpreter) -> Expr:
    """What Stan's own coordinates for a parameter add to `target`."""
    multiplier = machine.evaluate(declaration.multiplier, machine.root).x if declaration.multiplier else g.wrap(1)
    return transforms.declared_jacobian(declaration.written, x, *bounds_of(declaration, x.shape, machine), multiplier)


def only_value(declaration: Declaration, shape: Shape) -> Expr | None:
    """Of a parameter that has no freedom, such as an empty vector or a simplex of one element."""
    written = declaration.written
    if 0 in shape or (written.startswith("sum_to_zero") and 1 in shape[declaration.type.arrays :]):
        return g.wrap(np.zeros(shape))
    is_one = written in ("simplex", "row_stochastic_matrix", "corr_matrix", "cholesky_factor_corr") and shape[-1] == 1
    is_one |= written == "column_stochastic_matrix" and shape[-2] == 1
    return g.wrap(np.ones(shape)) if is_one else None
