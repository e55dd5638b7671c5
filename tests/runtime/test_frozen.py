"""`frozen` against the standard library's frozen dataclasses."""

import pickle
from dataclasses import FrozenInstanceError, asdict, dataclass, field, replace
from functools import cached_property

import pytest

from integrand.runtime.frozen import frozen


def define(decorate):
    @decorate
    class Base:
        a: int
        b: tuple = ()

    @decorate
    class Derived(Base):
        c: list = field(default_factory=list, compare=False, repr=False)
        d: int = field(default=4, kw_only=True)
        e: int = field(init=False)

        def __post_init__(self):
            object.__setattr__(self, "e", 2 * self.a)

        @cached_property
        def total(self):
            return self.a + self.d

    return Derived


OURS, STANDARD = define(frozen), define(dataclass(frozen=True))


@frozen(eq=False)
class Unique:
    a: int


@pytest.mark.parametrize(("args", "keywords"), [((1,), {}), ((1, (2,), [3]), {"d": 5}), ((), {"b": (), "a": 2})])
def test_behaves_as_a_frozen_dataclass(args, keywords):
    ours, standard = OURS(*args, **keywords), STANDARD(*args, **keywords)
    assert (asdict(ours), repr(ours), hash(ours)) == (asdict(standard), repr(standard), hash(standard))
    assert list(vars(ours)) == list(vars(standard))
    assert ours.total == standard.total
    assert ours == replace(ours, c=[9]) != replace(ours, a=9)
    assert ours != standard and OURS(1).c is not OURS(1).c
    with pytest.raises(FrozenInstanceError):
        ours.a = 0


@pytest.mark.parametrize(("args", "keywords"), [((), {}), ((1, 2, 3, 4), {}), ((1,), {"a": 1}), ((1,), {"e": 1})])
def test_refuses_the_same_arguments(args, keywords):
    for cls in (OURS, STANDARD):
        with pytest.raises(TypeError):
            cls(*args, **keywords)


def test_without_eq_each_instance_is_its_own():
    x = Unique(1)
    assert len({x, copy := pickle.loads(pickle.dumps(x))}) == 2 and copy.a == 1
