"""Frozen dataclasses that are quick to define.

`dataclass(frozen=True)` compiles up to six methods for each class, which was nearly half the time of importing the
package. These share theirs. They are still dataclasses, so `field`, `replace` and `asdict` work as usual.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from dataclasses import MISSING, FrozenInstanceError, field, fields
from functools import partial
from typing import Any, TypeVar, dataclass_transform, overload

Class = TypeVar("Class", bound=type)


@overload
def frozen(cls: Class, /) -> Class: ...
@overload
def frozen(*, eq: bool = True, repr: bool = True, kw_only: bool = False) -> Callable[[Class], Class]: ...
@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(cls: Any = None, /, *, eq: bool = True, repr: bool = True, kw_only: bool = False) -> Any:
    """As `dataclass(frozen=True, ...)`."""
    if cls is None:
        return partial(frozen, eq=eq, repr=repr, kw_only=kw_only)
    cls.__doc__ = cls.__doc__ or cls.__name__  # or one is made from the signature, which is slow
    dataclasses.dataclass(cls, init=False, repr=False, eq=False, kw_only=kw_only)
    methods: dict[str, Callable[..., Any]] = {
        "__init__": _initialiser(cls),
        "__setattr__": _refuse,
        "__delattr__": _refuse,
    }
    methods |= {"__repr__": _describe} if repr else {}
    methods |= _comparisons([x.name for x in fields(cls) if x.compare]) if eq else {}
    for name, method in methods.items():
        if vars(cls).get(name) is None:
            setattr(cls, name, method)
    return cls


def _initialiser(cls: type) -> Callable[..., None]:
    given = {x.name: x for x in fields(cls) if x.init}
    positional, has_post_init = [name for name, x in given.items() if not x.kw_only], hasattr(cls, "__post_init__")

    defaults = {name: x.default for name, x in given.items()}  # in the order in which `vars` must list the fields

    def __init__(self: Any, /, *arguments: object, **keywords: object) -> None:
        values = dict(zip(positional, arguments))  # noqa: B905  (the keyword would cost a fifth of the call)
        if keywords or not len(values) == len(arguments) == len(given):
            values |= keywords
            if len(values) < len(arguments) + len(keywords) or len(values := defaults | values) > len(given):
                raise TypeError(f"{cls.__name__} takes at most one value for each of {', '.join(given)}.")
            for name in given:
                if values[name] is MISSING:
                    if (make := given[name].default_factory) is MISSING:
                        raise TypeError(f"{cls.__name__} needs a value for {name}.")
                    values[name] = make()
        object.__setattr__(self, "__dict__", values)
        if has_post_init:
            self.__post_init__()

    return __init__


def _comparisons(names: list[str]) -> dict[str, Callable[..., Any]]:
    def values(self: object) -> tuple[object, ...]:
        return tuple([getattr(self, name) for name in names])

    return {
        "__eq__": lambda self, other: values(self) == values(other) if type(other) is type(self) else NotImplemented,
        "__hash__": lambda self: hash(values(self)),
    }


def _describe(self: Any) -> str:
    shown = (f"{x.name}={getattr(self, x.name)!r}" for x in fields(self) if x.repr)
    return f"{type(self).__qualname__}({', '.join(shown)})"


def _refuse(self: object, name: str, *_: object) -> None:
    raise FrozenInstanceError(f"cannot assign to field {name!r}")
