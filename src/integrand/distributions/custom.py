"""A family that the user writes."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

import numpy as np
from numpy.random import Generator

from .. import graph as g
from ..graph import Array, Expr, Shape
from ..runtime.errors import ModelError, listed
from .base import Record
from .domains import Domain
from .elementwise import Formula, run
from .formulas import NAN, Moments, Value
from .supports import Integers, Interval, Range
from .univariate import Univariate

# The ends, and whether the values are whole numbers.
SUPPORTS = {
    "real": (-math.inf, math.inf, False),
    "positive": (0, math.inf, False),
    "unit": (0, 1, False),
    "integer": (-math.inf, math.inf, True),
    "count": (0, math.inf, True),
}
# The methods of NumPy's generators that draw one number for each element, with their parameters.
VARIATES = {
    **dict.fromkeys(["random", "standard_normal", "standard_exponential", "standard_cauchy"], ()),
    **dict.fromkeys(["normal", "laplace", "logistic", "gumbel"], ("loc", "scale")),
    **dict.fromkeys(["exponential", "rayleigh"], ("scale",)),
    **dict.fromkeys(["binomial", "negative_binomial"], ("n", "p")),
    **dict.fromkeys(["chisquare", "standard_t"], ("df",)),
    **dict.fromkeys(["pareto", "power", "weibull", "zipf"], ("a",)),
    **dict.fromkeys(["geometric", "logseries"], ("p",)),
    "uniform": ("low", "high"), "beta": ("a", "b"), "gamma": ("shape", "scale"), "standard_gamma": ("shape",),
    "lognormal": ("mean", "sigma"), "poisson": ("lam",), "f": ("dfnum", "dfden"), "vonmises": ("mu", "kappa"),
    "wald": ("mean", "scale"), "triangular": ("left", "mode", "right"), "noncentral_chisquare": ("df", "nonc"),
}  # fmt: skip
ANYTHING = Domain("a number", lambda _: True)


class Custom(Univariate):
    """A family of your own, for `param` or `observe`.

    `log_density(x)` is normalised, and applies to each element of x. It is called on an expression, and may use any
    unknown, and arrays with a value for each row. `support` is "real", "positive", "unit", "integer", "count", or a
    pair of bounds. `sample(rng, size)` is needed only to predict and simulate. It is written as for a NumPy generator,
    and may use the same unknowns.

    >>> rate = 2.0
    >>> waiting = ig.Custom(lambda x: ig.log(rate) - rate * x, "positive", lambda rng, size: rng.exponential(1 / rate))
    >>> waiting.pdf(1)
    0.270...
    """

    has_closed_forms = False
    data_remedy = "Check the value, or the support that Custom was given."
    definition: Record

    def __init__(
        self,
        log_density: Callable[[Expr], Value],
        support: str | tuple[Value | None, Value | None] = "real",
        sample: Callable[..., Value] | None = None,
    ) -> None:
        low, high, is_discrete = _read_support(support)
        x, rng = g.variable("x", integer=is_discrete), _RecordingGenerator()
        density = _traced_density(log_density, x)
        drawn = None if sample is None else _traced_sample(sample, rng)
        name = getattr(log_density, "__name__", "<lambda>").replace("<lambda>", "...")
        self._define(name, x, density, (low, high), rng, drawn)

    @classmethod
    def from_expression(cls, name: str, x: Expr, log_density: Expr) -> Custom:
        """On all the reals or all the integers, as the scalar variable x is."""
        family = object.__new__(cls)
        family._define(name, x, log_density, (g.wrap(-np.inf), g.wrap(np.inf)), _RecordingGenerator(), None)
        return family

    def _define(
        self, name: str, x: Expr, density: Expr, ends: tuple[Expr, Expr], rng: _RecordingGenerator, drawn: Expr | None
    ) -> None:
        formula, (low, high) = Formula([x, *rng.results]), ends
        self.definition = {
            "name": name,
            "discrete": g.kind(x) != "real",
            "density": formula.add(density),
            "variates": [[name, {key: formula.add(y) for key, y in args.items()}] for name, args in rng.calls],
            "draw": None if drawn is None else formula.add(drawn),
            "steps": formula.steps,
        }
        self.params = {"low": low, "high": high} | {str(k): y for k, y in enumerate(formula.parameters)}
        self.batch_shape  # noqa: B018  (raises if the shapes do not fit)

    @property
    def domains(self) -> dict[str, Domain]:  # type: ignore[override]
        return dict.fromkeys(self.params, ANYTHING)

    def __repr__(self) -> str:
        return f"Custom({self.definition['name']})"

    @property
    def support(self) -> Range:
        return (Integers if self.definition["discrete"] else Interval)(self.params["low"], self.params["high"])

    def _conditions(self) -> list[Expr]:
        return []  # the formula decides where it holds

    def _run(self, step: int, inputs: Sequence[Expr]) -> Expr:
        return run(self.definition["steps"], step, inputs, list(self.params.values())[2:])

    def _log_density(self, x: Expr, **_: Expr) -> Expr:
        return self._run(self.definition["density"], [x])

    def _moments(self, **_: Expr) -> Moments:
        return NAN, NAN

    def _draw(self, rng: Generator, size: Shape, **_: Array) -> Array:
        if self.definition["draw"] is None:
            raise ModelError(f"{self!r} cannot be drawn from. Give it a function sample(rng, size) that draws from it.")
        inputs = [NAN]  # the density's own input
        for name, steps in self.definition["variates"]:
            args = {key: self._run(steps[key], inputs).value for key in VARIATES[name] if key in steps}
            args |= {"n": args["n"].astype(np.int64)} if name == "binomial" else {}
            try:
                inputs.append(g.wrap(getattr(rng, name)(**args, size=size)))
            except ValueError as error:
                raise ModelError(f"The sample function of {self!r} gave rng.{name} a bad value: {error}.") from None
        return np.array(np.broadcast_to(self._run(self.definition["draw"], inputs).value, size))

    def _no_closed_form(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ModelError(
            f"{self!r} has only a density, so it has no CDF, quantiles, moments or truncation. Use its sample, or "
            "make it the prior of an unknown and ask the fit. To truncate it, write that into its density and support."
        )

    _log_tail = _log_mass = quantile = mean = var = std = _no_closed_form


def _read_support(support: object) -> tuple[Expr, Expr, bool]:
    if isinstance(support, str) and support in SUPPORTS:
        low, high, is_discrete = SUPPORTS[support]
        return g.wrap(low), g.wrap(high), is_discrete
    if not isinstance(support, tuple | list) or len(support) != 2:
        names = ", ".join(map(repr, SUPPORTS))
        raise ModelError(f"support is {support!r}, but it must be one of {names}, or a pair (low, high).")
    start, end = (
        g.constant(far if x is None else x, "support") for x, far in zip(support, (-np.inf, np.inf), strict=True)
    )
    if g.bounds(start - end)[0] >= 0:
        raise ModelError(f"support is {support!r}, which holds nothing. Give the lower bound first.")
    return start, end, False


def _traced_density(log_density: Callable[[Expr], Value], x: Expr) -> Expr:
    if not callable(log_density):
        raise ModelError(f"Custom needs a function of x for log_density, but got {log_density!r}.")
    density = g.constant(log_density(x), "What log_density returns")
    if x not in set(g.variables(density)):
        return density
    shape = (2, *density.shape)  # on a single number, a sum over all of x would pass for elementwise
    with suppress(ModelError):  # from shapes that do not fit
        if g.constant(log_density(g.variable("x", shape, g.kind(x) != "real"))).shape == shape:
            return density
    raise ModelError("log_density must give one value for each element of x. Leave out any sum over the elements.")


def _traced_sample(sample: Callable[..., Value], rng: _RecordingGenerator) -> Expr:
    if not callable(sample):
        raise ModelError(f"Custom needs a function sample(rng, size), but got {sample!r}.")
    takes_size = len(inspect.signature(sample).parameters) > 1
    return g.constant(sample(rng, ()) if takes_size else sample(rng), "What sample returns")


class _RecordingGenerator:
    """Stands in for a NumPy generator, so that its arguments may be expressions. A call gives one number a row."""

    def __init__(self) -> None:
        self.calls: list[tuple[str, Mapping[str, Expr]]] = []
        self.results: list[Expr] = []

    def __getattr__(self, name: str) -> Callable[..., Expr]:
        if name not in VARIATES:
            names = listed(sorted(VARIATES), len(VARIATES))
            raise ModelError(f"The rng of a Custom family has no {name}. Its methods are {names}.")
        return partial(self._record, name)

    def _record(self, name: str, *args: Value, size: object = None, **kwargs: Value) -> Expr:
        if strangers := kwargs.keys() - VARIATES[name]:
            raise ModelError(f"rng.{name} takes {listed([*VARIATES[name], 'size'])}, but got {listed(strangers)}.")
        given = dict(zip(VARIATES[name], args, strict=False)) | kwargs  # one more is the size
        self.calls.append((name, {key: g.constant(x, f"The {key} of rng.{name}") for key, x in given.items()}))
        self.results.append(g.variable(name))
        return self.results[-1]
