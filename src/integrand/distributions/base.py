"""What all distributions share.

A family declares `domains`, a `support` and formulas, which are the methods that take the parameters by name. Formulas
assume valid parameters and a value in the support; the checks and guards around them are all here.
"""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, reduce, wraps
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from .. import graph as g
from ..graph import Array, Expr, Shape
from ..runtime.errors import ModelError, require
from .domains import Domain
from .formulas import NAN, Moments, Value, guard
from .tails import UNKNOWN_TAIL, Tails

Record = dict[str, Any]  # JSON

FAMILIES: dict[str, type[Distribution]] = {}
_TRUE = g.wrap(1)


class LocationScale(NamedTuple):
    """x = location + scale z, element by element, where z follows the family's `standardized()` form."""

    location: Expr
    scale: Expr
    is_log: bool = False  # whether that holds of log x instead


class Distribution:
    """The base of every family. Parameters are numbers, arrays or expressions, and broadcast as in NumPy.

    The methods have SciPy's names. They give numbers for numbers, and expressions where there are unknowns.
    """

    domains: ClassVar[dict[str, Domain]] = {}
    location_scale_names: ClassVar[tuple[str | None, str] | None] = None  # a location of None is 0
    support: Any
    params: dict[str, Expr]
    definition: Record | None = None  # whatever else it takes to make this member
    parts: tuple[Distribution, ...] = ()  # the distributions that a composite is built from

    def __init_subclass__(cls) -> None:
        FAMILIES[cls.__name__] = cls
        if "__init__" in vars(cls):
            cls.__init__ = _showing_usage(cls.__init__)  # type: ignore[method-assign]

    def __init__(self, *values: object) -> None:
        """Takes a value for each of the `domains`, in their order."""
        self.params = {}
        for (name, domain), value in zip(self.domains.items(), values, strict=True):
            self.params[name] = self._accept(name, domain, value)
        self.batch_shape  # noqa: B018  (raises if the shapes do not fit)
        self._check(**self.params)

    def _accept(self, name: str, domain: Domain, value: Any) -> Expr:
        if value is None and domain.is_optional:
            return g.wrap(domain.default)
        if value is None or isinstance(value, Distribution):
            raise ModelError(
                f"{self.family} needs numbers or an expression for {name}, but got {value!r}. "
                f'To make it an unknown, declare it first: {name} = m.param("{name}", prior).'
            )
        domain.check_size(self.family, name, getattr(value, "shape", ()))  # before a vast array is copied
        x = g.constant(value, f"{self.family}'s {name}")
        domain.check(self.family, name, x)
        return x

    @classmethod
    def unchecked(
        cls, params: dict[str, Expr], parts: Sequence[Distribution] = (), definition: Record | None = None
    ) -> Self:
        """A member with these parameters, which the caller vouches for."""
        new = object.__new__(cls)
        new.params, new.parts, new.definition = params, tuple(parts), definition
        return new

    # The formulas.

    def _log_density(self, *args: Any, **params: Any) -> Expr:
        """Takes x."""
        raise NotImplementedError

    def _moments(self, *args: Any, **params: Any) -> Moments:
        """The mean and variance."""
        raise NotImplementedError

    def _tails(self, *args: Any, **params: Any) -> Tails:
        return UNKNOWN_TAIL, UNKNOWN_TAIL

    def _draw(self, *args: Any, **params: Any) -> Array:
        """Takes a generator and the size of the batch, and gets the parameters as arrays."""
        raise NotImplementedError

    def _check(self, *args: Any, **params: Any) -> None:
        """Raise if the parameters, each right by itself, cannot go together."""

    def _agree(self, *args: Any, **params: Any) -> Value:
        """Where the parameters go together."""
        return True

    # What it is.

    @property
    def family(self) -> str:
        """The name of the class."""
        return type(self).__name__

    @property
    def event_shape(self) -> Shape:
        """The shape of one value."""
        return ()

    @property
    def is_discrete(self) -> bool:
        """Whether all its mass lies on single points."""
        return False

    @cached_property
    def is_proper(self) -> bool:
        """Whether the total mass is finite."""
        return all(part.is_proper for part in self.parts)

    @property
    def has_closed_forms(self) -> bool:
        """Whether its CDF, moments and draws are known. Otherwise they must be found from its density."""
        return all(part.has_closed_forms for part in self.parts)

    @property
    def can_be_drawn(self) -> bool:
        """Whether its draws are known, if nothing else is."""
        return self.has_closed_forms

    @property
    def is_constant(self) -> bool:
        """Whether every parameter is a number, with no unknown in it."""
        return all(x.is_constant for x in self.expressions())

    @property
    def tails(self) -> Tails:
        """The lower and the upper `Tail` of each element."""
        return self._tails(**self.params)

    @property
    def tail_index(self) -> tuple[Expr, Expr]:
        """The `index` of each tail: inf if it is lighter than any power, and NaN if it is not known."""
        lower, upper = self.tails
        return lower.index, upper.index

    @property
    def location_scale(self) -> LocationScale | None:
        """None unless the family's members are shifted and stretched copies of one another."""
        if self.location_scale_names is None:
            return None
        location, scale = (g.wrap(0) if name is None else self.params[name] for name in self.location_scale_names)
        return LocationScale(location, scale)

    def standardized(self) -> Distribution:
        """The distribution of z in `location_scale`."""
        assert self.location_scale_names is not None
        pairs = zip(self.location_scale_names, (0.0, 1.0), strict=True)
        fixed = {name: g.wrap(np.full((1,) * self.domains[name].rank, value)) for name, value in pairs if name}
        return self.unchecked(self.params | fixed)

    @property
    def _part_axes(self) -> int:
        """How many of the last batch axes of the parts this distribution uses up."""
        return 0

    @cached_property
    def batch_shape(self) -> Shape:
        """The shape of the independent values that the parameters describe."""
        shapes = {name: x.shape[: x.ndim - self.domains[name].rank] for name, x in self.params.items()}
        for i, part in enumerate(self.parts):
            shapes[f"{part.family} (part {i})"] = part.batch_shape[: len(part.batch_shape) - self._part_axes]
        try:
            return g.broadcast_shapes(*shapes.values())
        except ModelError as error:
            listed = " and ".join(f"{name} has batch shape {shape}" for name, shape in shapes.items() if shape)
            raise ModelError(f"In {self.family}, {listed}. {error}") from None

    def __getattr__(self, name: str) -> Any:
        if name in vars(self).get("params", ()):
            return plain(self.params[name])
        return object.__getattribute__(self, name)

    def __repr__(self) -> str:
        return f"{self.family}({', '.join(map(repr, self.params.values()))})"

    def __reduce__(self) -> tuple[object, ...]:
        return self.unchecked, (self.params, self.parts, self.definition)

    # The same family with other parameters.

    def expressions(self) -> list[Expr]:
        """Every parameter, those of nested distributions too."""
        return [*self.params.values(), *(x for part in self.parts for x in part.expressions())]

    def map(self, function: Callable[[Expr], Expr]) -> Self:
        """The same family with each parameter replaced, unchecked."""
        params = {name: function(x) for name, x in self.params.items()}
        return self.unchecked(params, [part.map(function) for part in self.parts], self.definition)

    def map_batch(self, function: Callable[[Expr, int], Expr], axes: int = 0) -> Self:
        """Rearrange the batch. The function gets a parameter, and how many of its last axes are not batch axes."""
        params = {name: function(x, axes + self.domains[name].rank) for name, x in self.params.items()}
        parts = [part.map_batch(function, axes + self._part_axes) for part in self.parts]
        new = self.unchecked(params, parts, self.definition)
        new.is_proper = self.is_proper  # a drawn shape that underflows to 0 is invalid, not improper
        return new

    def at(self, values: Mapping[Expr, Array], shape: Shape) -> Self:
        """Constant parameters from a batch of draws, with a batch shape that broadcasts to `(count, *shape)`."""
        if not (unknown := [x for x in dict.fromkeys(self.expressions()) if not x.is_constant]):
            return self
        drawn = dict(zip(unknown, g.evaluate(unknown, values), strict=True))

        def fill(x: Expr, rank: int) -> Expr:
            if x.is_constant:
                return x
            return g.wrap(drawn[x].reshape(len(drawn[x]), *[1] * (len(shape) + rank - x.ndim), *x.shape))

        return self.map_batch(fill)

    def select(self, mask: Array) -> Self:
        """The batch elements where the mask is true, in a row. The parameters must be constant."""

        def subset(x: Expr, rank: int) -> Expr:
            if x.ndim <= rank:
                return x
            return g.wrap(np.broadcast_to(x.value, mask.shape + x.shape[x.ndim - rank :])[mask])

        return self.map_batch(subset)

    def marginal(self, kept: Array) -> Self | None:
        """The distribution of these elements of a vector, where that is in the same family."""
        return None

    # Expressions.

    def _conditions(self) -> list[Expr]:
        """What the parameters must satisfy. Kept apart, a condition that all rows share is tested once."""
        own = [self.domains[name].holds(x) for name, x in self.params.items()]
        return [x for x in (*own, g.constant(self._agree(**self.params))) if x is not _TRUE]

    def is_valid(self) -> Expr:
        """Where the parameters are valid, by batch element."""
        return g.broadcast_to(reduce(operator.and_, self._conditions() or [_TRUE]), self.batch_shape)

    def _if_valid(self, value: Expr) -> Expr:
        for condition in sorted(self._conditions(), key=lambda condition: -condition.size):
            value = guard(condition, value)
        return value

    def _result_shape(self, x: Expr) -> Shape:
        batch_axes = x.ndim - len(self.event_shape)
        if batch_axes < 0 or x.shape[batch_axes:] != self.event_shape:
            raise ModelError(f"A value of {self!r} has shape {self.event_shape}, which does not end shape {x.shape}.")
        return g.broadcast_shapes(x.shape[:batch_axes], self.batch_shape)

    def _contains(self, x: Expr) -> Expr:
        return self.support.contains(x)

    def log_density(self, x: Value) -> Expr:
        """One value for each event: -inf outside the support, and where the parameters are invalid."""
        x = g.constant(x, "x")
        shape = self._result_shape(x)
        return g.broadcast_to(self._if_valid(guard(self._contains(x), self._log_density(x, **self.params))), shape)

    def moments(self) -> tuple[Expr, Expr]:
        """The mean and variance of each element: inf or NaN where they do not exist."""
        shape = self.batch_shape + self.event_shape
        if not self.is_proper:
            return g.broadcast_to(NAN, shape), g.broadcast_to(NAN, shape)
        is_valid = self.is_valid().reshape(self.batch_shape + (1,) * len(self.event_shape))
        mean, variance = (g.broadcast_to(g.where(is_valid, x, NAN), shape) for x in self._moments(**self.params))
        return mean, variance

    # Numbers.

    def _arrays(self) -> dict[str, Array]:
        return {name: x.value for name, x in self.params.items()}

    def _need_proper(self, wanted: str) -> None:
        if not self.is_proper:
            raise ModelError(f"{self!r} is improper, so it has no {wanted}. Use a proper distribution, or bound it.")

    def _need_numbers(self, wanted: str) -> None:
        if not self.is_constant:
            raise ModelError(
                f"{self!r} depends on unknowns, so it has no {wanted} yet. "
                "Use m.simulate before the fit, or post.predict or post.new after it."
            )

    @cached_property
    def _is_all_valid(self) -> bool:
        return all(condition.value.min(initial=1) for condition in self._conditions())

    def _where_valid(self, shape: Shape, function: Callable[..., Array], *arrays: Array) -> Array:
        """`function(distribution, shape, *arrays)` on the valid part of the batch, and NaN on the rest."""
        if g.broadcast_shapes(self.batch_shape, shape) != shape:
            raise ModelError(f"{self!r} has batch shape {self.batch_shape}, which does not broadcast to {shape}.")
        with np.errstate(all="ignore"):
            if self._is_all_valid:
                return np.asarray(function(self, shape, *arrays), dtype=float)
            result, mask = np.full(shape + self.event_shape, np.nan), np.broadcast_to(self.is_valid().value != 0, shape)
            if mask.any():
                subsets = (np.broadcast_to(x, shape)[mask] for x in arrays)
                result[mask] = function(self.select(mask), (int(mask.sum()),), *subsets)
            return result

    def draw(self, rng: np.random.Generator, shape: Shape) -> Array:
        """Floats of shape `shape + event_shape`; NaN where the parameters are invalid."""
        self._need_proper("draws")
        self._need_numbers("draws")
        return self._where_valid(tuple(shape), lambda d, size: d._draw(rng, size, **d._arrays()))

    def check_data(self, name: str, values: Value) -> None:
        """Raise a DataError for the first value that no values of the unknowns could give. NaN is skipped."""
        values = np.asarray(values, dtype=float)
        self._result_shape(g.wrap(values))
        require(~np.isinf(values), name, values, f"{self.family} needs finite numbers", "Mark a gap with NaN.")
        self._check_data(name, values)

    def _check_data(self, name: str, values: Array) -> None:
        """What the family asks of finite data."""

    # Under SciPy's names: numbers in, numbers out.

    def logpdf(self, x: Value) -> Any:
        """The log density, or the log mass if discrete."""
        return plain(self.log_density(x))

    def pdf(self, x: Value) -> Any:
        """The density, or the mass if discrete."""
        return plain(g.exp(self.log_density(x)))

    def mean(self) -> Any:
        """The mean of each element: inf or NaN where there is none."""
        return plain(self.moments()[0])

    def var(self) -> Any:
        """The variance of each element: inf or NaN where there is none."""
        return plain(self.moments()[1])

    def std(self) -> Any:
        """The standard deviation of each element: inf or NaN where there is none."""
        return plain(g.sqrt(self.moments()[1]))

    def sample(self, size: int | Sequence[int] = (), seed: int | np.random.Generator | None = None) -> Any:
        """Independent copies, in an array of shape `size + batch_shape + event_shape`."""
        copies = tuple(size) if isinstance(size, Sequence) else (size,)
        if not all(isinstance(n, int | np.integer) and n >= 0 for n in copies):
            raise ModelError(f"size is {size!r}, but it must be a whole number, 0 or more, or a tuple of them.")
        shape = (*map(int, copies), *self.batch_shape)
        g.check_batch(1, shape + self.event_shape)
        draws = self.draw(np.random.default_rng(seed), shape)
        if self.is_discrete and np.all((draws == np.floor(draws)) & (np.abs(draws) < 2**63)):
            draws = draws.astype(np.int64)
        return draws if draws.ndim else draws.item()

    def _only_for_scalars(self, *args: Any, **kwargs: Any) -> Any:
        raise ModelError(
            f"A value of {self!r} has shape {self.event_shape}, but CDFs, quantiles, censoring and truncation need a "
            "distribution of one number."
        )

    log_cdf = log_sf = log_between = draw_between = truncated = _only_for_scalars
    cdf = sf = logcdf = logsf = ppf = median = interval = _only_for_scalars


def plain(x: Expr) -> Any:
    """A float or an array if the expression is constant; otherwise the expression."""
    if not x.is_constant:
        return x
    return np.array(x.value) if x.ndim else float(x.value)


def _showing_usage(constructor: Callable[..., None]) -> Callable[..., None]:
    """Libraries differ in their parameters, so a call with the wrong ones is told the right ones."""

    @wraps(constructor)
    def checked(self: Distribution, *args: object, **kwargs: object) -> None:
        try:
            constructor(self, *args, **kwargs)
        except TypeError as error:
            if error.__traceback__ and error.__traceback__.tb_next:  # from within, so the arguments were taken
                raise
            names = ", ".join(inspect.signature(type(self)).parameters)
            raise ModelError(f"Write {self.family}({names}): {str(error).split('() ', 1)[-1]}.") from None

    return checked
