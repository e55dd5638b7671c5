"""Terms as matrices with a fixed number of entries in each row, so that a factor costs one entry however wide it is."""

from __future__ import annotations

import itertools
import math
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import asdict, field
from functools import reduce

import numpy as np
from scipy import sparse

from ... import graph as g
from ...graph import Array, Expr
from ...runtime.errors import DataError, ModelError, listed
from ...runtime.frozen import frozen
from ...tables.labels import respellings, suggestion
from ...tables.table import Table, level_called, renumbered
from . import atoms
from .atoms import Atom, Coding
from .bases import MAX_BASIS, State
from .formula import Term, term_name

MAX_DENSE = 32  # a factor's term with more columns stays sparse
MAX_COLUMNS = 1_000_000  # of one term
MAX_ENTRIES = 500_000_000
MAX_SUGGESTED = 12  # levels, in a message


class NewGroupWarning(UserWarning):
    """New rows name groups that the fit never saw."""


@frozen
class Block:
    """Row i has `values[i, k]` in column `index[i, k]`. A single column of numbers has the empty label."""

    index: Array
    values: Array
    labels: list[str]
    has_factor: bool = False

    @classmethod
    def of(cls, matrix: Array, labels: list[str], has_factor: bool = False) -> Block:
        return cls(np.broadcast_to(np.arange(len(labels)), matrix.shape), matrix, labels, has_factor)

    @classmethod
    def indicators(cls, codes: Array, labels: list[str]) -> Block:
        return cls(codes[:, None], np.ones((len(codes), 1)), labels, True)

    @property
    def width(self) -> int:
        return len(self.labels)

    @property
    def is_scalar(self) -> bool:
        return self.labels == [""]

    @property
    def is_factor_like(self) -> bool:
        """Whether each row has one entry, so that all the columns are in the same units."""
        return self.index.shape[1] == 1

    @property
    def is_dense(self) -> bool:
        return self.width <= max(MAX_DENSE, self.index.shape[1])

    def __mul__(self, other: Block) -> Block:
        """Every product of a column of each."""
        rows = len(self.index)
        index = self.index[:, :, None] * other.width + other.index[:, None, :]
        values = self.values[:, :, None] * other.values[:, None, :]
        labels = [", ".join(filter(None, pair)) for pair in itertools.product(self.labels, other.labels)]
        return Block(index.reshape(rows, -1), values.reshape(rows, -1), labels, self.has_factor or other.has_factor)

    def without(self, first: int, count: int = 1) -> Block:
        """Less `count` columns, from `first` on."""
        is_dropped = (first <= self.index) & (self.index < first + count)
        index = np.where(is_dropped, 0, self.index - count * (self.index > first))
        return Block(index, self.values * ~is_dropped, self.labels[:first] + self.labels[first + count :], True)

    def sparse(self, width: int | None = None) -> sparse.csr_array:
        starts, shape = np.arange(0, self.index.size + 1, self.index.shape[1]), (len(self.index), width or self.width)
        return sparse.csr_array((self.values.flatten(), self.index.flatten(), starts), shape)

    def dense(self) -> Array:
        rows = len(self.index)
        if not self.index.strides[0] and np.array_equal(self.index[:1], [np.arange(self.width)]):
            return self.values
        if self.is_factor_like:
            return np.where(np.arange(self.width)[:, None] == self.index.T, self.values.T, 0.0).T
        places = self.index + self.width * np.arange(rows)[:, None]
        return np.bincount(places.ravel(), self.values.ravel(), rows * self.width).reshape(rows, self.width)


@frozen
class Piece:
    """One term of a linear predictor: numbers from the table, times coefficients that are flattened."""

    matrix: Array | Block | None  # None if the coefficients are added as they are
    coefficients: Expr

    def value(self) -> Expr:
        if self.matrix is None:
            return self.coefficients
        flat, total = self.coefficients.reshape(-1), g.wrap(0)
        if not isinstance(self.matrix, Block):
            return self.matrix @ flat
        for index, values in zip(self.matrix.index.T, self.matrix.values.T, strict=True):
            total += flat[index] if np.all(values == 1) else values * flat[index]
        return total


@frozen
class Design:
    """Builds matrices for a table. What it learns from the first goes into `states`, and holds for later ones."""

    table: Table
    states: dict[str, State]
    prefix: str = ""  # of the names of the linear predictor that is being built
    fitted: Array | None = None  # each row's place among the fitted ones, unless the rows are new
    found_groups: dict[Term, tuple[list[str], Array]] = field(default_factory=dict)  # since matching labels is slow

    def whole_block(self, atom: Atom) -> Block:
        """A column of numbers, or the indicators of all the levels of a factor."""
        return self._factor(atom, True) if self.coding(atom) else Block.of(self.vector(atom)[:, None], [""])

    def vector(self, atom: Atom) -> Array:
        return atoms.as_vector(atom, self.table, self.states)

    def blocks(self, terms: Sequence[Term]) -> dict[Term, Block]:
        """A factor loses a level wherever the term without it is already spanned, as in R."""
        spanned: set[frozenset[Atom]] = set()
        blocks = {}
        for term in terms:
            whole, factors = frozenset(term), [atom for atom in term if self.coding(atom)]
            full = [atom for atom in factors if whole - {atom} not in spanned]
            parts = [self._factor(atom, atom in full) if atom in factors else self._numeric(atom) for atom in term]
            block = self._product(term, parts)
            if factors and full == factors and whole - set(full) in spanned and len(full) == len(term):
                block = block.without(0)
            spanned |= {whole - set(some) for k in range(len(full) + 1) for some in itertools.combinations(full, k)}
            blocks[term] = block
        return blocks

    def dense_matrix(self, blocks: Iterable[Block]) -> Array:
        """Those of the blocks that are dense, side by side."""
        columns = [block.dense().T for block in blocks if block.is_dense]  # whole columns are the quickest to copy
        return np.vstack([np.zeros((0, len(self.table))), *columns]).T

    def _product(self, term: Term, parts: list[Block]) -> Block:
        width = math.prod(part.width for part in parts)
        if width > MAX_COLUMNS or len(self.table) * math.prod(part.index.shape[1] for part in parts) > MAX_ENTRIES:
            raise ModelError(
                f"{term_name(term)} has {width:,} coefficients, too many. Make it a group effect: (1 | a:b)."
            )
        return reduce(Block.__mul__, parts) if parts else Block.of(np.ones((len(self.table), 1)), [""])

    def coding(self, atom: Atom) -> Coding | None:
        if (key := f"coding of {atom.name}") not in self.states:
            coding = atoms.coding_of(atom, self.table)
            self.states[key] = asdict(coding) if coding else {}
        return Coding(**self.states[key]) if self.states[key] else None

    def _numeric(self, atom: Atom) -> Block:
        values = atoms.as_numbers(atom, self.table, self.states)
        return Block.of(values, [""] if values.shape[1] == 1 else list(map(str, range(values.shape[1]))))

    def levels(self, atom: Atom, given: Sequence[str] = ()) -> tuple[list[str], int, Array]:
        """The fitted levels followed by any new ones, the number of fitted ones, and each row's place."""
        key = f"levels of {atom.name}"
        known = given or self.states.get(key, {}).get("levels", ())
        levels, codes = atoms.as_column(atom, self.table, self.states).levels(known)
        if known and not given and len(levels) > len(known):
            levels, codes = _respelt(levels, len(known), codes)
        return levels, len(self.states.setdefault(key, {"levels": list(known or levels)})["levels"]), codes

    def known_levels(self, atom: Atom, given: Sequence[str] = ()) -> tuple[list[str], Array]:
        levels, count, codes = self.levels(atom, given)
        if len(levels) > count:
            hint = suggestion(levels[codes[np.argmax(codes >= count)]], levels[:count], "levels")
            need = f"the model has no such level. {hint}"
            self.table.places.require(codes < count, atom.name, np.array(levels, dtype=object)[codes], need)
        return levels, codes

    def coded_levels(self, atom: Atom) -> tuple[list[str], Array]:
        """The levels in the order that the atom lists or the column has, and each row's place."""
        return self.known_levels(atom, [str(level) for level in (self.coding(atom) or Coding()).levels or ()])

    def ordered_levels(self, atom: Atom) -> tuple[list[str], Array]:
        """The same, where the order matters. The alphabet's is then no guide."""
        column, coding = atoms.as_column(atom, self.table, self.states), self.coding(atom) or Coding()
        is_known = f"levels of {atom.name}" in self.states or coding.levels or column.is_sorted
        if not is_known and np.isnan(column.row_values()).any():
            raise DataError(
                f"{column.name} holds words, whose order is not known. List them from the lowest, as in "
                f"C({column.name}, levels={column.levels()[0][:MAX_SUGGESTED]}), or make the column categorical."
            )
        return self.coded_levels(atom)

    def reference(self, atom: Atom, levels: list[str]) -> str:
        """The level that has no coefficient of its own."""
        coding = self.coding(atom) or Coding()
        usual = levels[0] if coding.contrast == "Treatment" else levels[-1]
        if (reference := usual if coding.reference is None else level_called(coding.reference, levels)) not in levels:
            raise DataError(f"{atom.name} has no level {reference!r}. {suggestion(reference, levels, 'levels')}")
        return reference

    def _factor(self, atom: Atom, is_full: bool) -> Block:
        coding, (levels, codes) = self.coding(atom) or Coding(), self.coded_levels(atom)
        indicators = Block.indicators(codes, levels)
        if is_full:
            return indicators
        if len(levels) < 2:
            raise DataError(
                f"{atom.name} is {levels[0]!r} in every row, so it has no effect to estimate. Leave it out."
            )
        contrasts = indicators.without(levels.index(reference := self.reference(atom, levels)))
        if coding.contrast == "Treatment":
            self.states[f"reference of {atom.name}"] = {"level": reference}
            return contrasts
        if len(levels) > MAX_BASIS:
            raise ModelError(f"{atom.name} has {len(levels):,} levels, and sum coding takes {MAX_BASIS} at most.")
        return Block.of(contrasts.dense() - (codes == levels.index(reference))[:, None], contrasts.labels, True)

    def groups(self, factor: Term) -> tuple[list[str], Array]:
        """The fitted groups, and each row's place among them. New groups are numbered after them."""
        if factor not in self.found_groups:
            self.found_groups[factor] = self._match_groups(factor)
        return self.found_groups[factor]

    def _match_groups(self, factor: Term) -> tuple[list[str], Array]:
        labels, count, codes = self.levels(factor[0]) if len(factor) == 1 else self._crossed_levels(factor)
        if new := labels[count:]:
            message = f"New groups of {term_name(factor)}, drawn from the fitted population: {listed(map(repr, new))}."
            warnings.warn(message, NewGroupWarning, stacklevel=2)
        return labels[:count], codes

    def _crossed_levels(self, factor: Term) -> tuple[list[str], int, Array]:
        """As `levels`, of the combinations that occur."""
        levels, _, codes = zip(*map(self.levels, factor), strict=True)
        used, rows = renumbered(reduce(lambda a, b: renumbered(a)[1] * (b.max() + 1) + b, codes))
        examples = np.empty(len(used), np.intp)
        examples[rows] = np.arange(len(rows))
        names = (np.array(own, dtype=object)[code[examples]] for own, code in zip(levels, codes, strict=True))
        labels = list(map(":".join, zip(*names, strict=True)))
        known = self.states.setdefault(f"levels of {term_name(factor)}", {"levels": labels})["levels"]
        place = {label: i for i, label in enumerate(dict.fromkeys([*known, *labels]))}
        return list(place), len(known), np.array([place[label] for label in labels])[rows]


def _respelt(levels: list[str], count: int, codes: Array) -> tuple[list[str], Array]:
    """A new level that is another spelling of just one of the first `count` is that level."""
    fitted = respellings(levels[count:], levels[:count])
    meant = [fitted.get(level, level) for level in levels]
    place = {level: i for i, level in enumerate(dict.fromkeys(meant))}
    return list(place), np.array([place[level] for level in meant])[codes]
