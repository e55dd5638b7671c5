"""The first pass: a small weighted table that stands for the whole, and is the same however that is partitioned.

Equal rows are pooled, and if few are left they are the whole table. Otherwise rows are chosen by a hash of their
contents. Each class of the response, such as the events, gets its own sample, its own extremes of every number and its
own example of every level. So the stand-in has every level and range, and is separated by one only if the whole is.
"""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from ....graph import Array
from ....runtime.errors import DataError, ModelError, listed
from ....runtime.frozen import frozen
from ....tables.joining import end_to_end
from ....tables.partitions import Partitions
from ....tables.table import Column, Table
from ..atoms import Atom
from ..design import Design
from ..families import COUNTS, Family
from ..formula import Formula, term_name
from ..rows import Tally
from .passes import label_atoms, prepared

MAX_POOLED = 100_000  # distinct rows, as a sixteenth of the hashes tells their number
SAMPLED = 10_000
MAX_LEVELS = 1_000_000
MAX_REMARKS = 5
HASHES = 2**64
HASHED_AT_ONCE = 2**15
ODD = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio


@frozen
class Survey:
    """Of some partitions."""

    tally: Tally
    tables: list[Table]  # none, or one of distinct rows, each with the weight of all its copies
    totals: Counter[int]  # the weight of each class
    is_whole: bool  # whether every distinct row is there
    remarks: tuple[str, ...]


@frozen
class Surveyor:
    formula: Formula
    family: Family

    def survey(self, partitions: Partitions) -> tuple[Table, Tally, bool]:
        """The stand-in, the count of the rows, and whether the stand-in is exact."""
        found = partitions.reduce(self.formula.columns(), self._of_partition, self._merge)
        found.tally.refuse_empty(self.formula)
        more = (f"There are such remarks on {len(found.remarks) - MAX_REMARKS:,} more.",)
        remarks = found.remarks[:MAX_REMARKS] + more * (len(found.remarks) > MAX_REMARKS)
        table = replace(found.tables[0], remarks=remarks)
        return table if found.is_whole else self._weighted_up(table, found.totals), found.tally, found.is_whole

    def _of_partition(self, raw: Table) -> Survey:
        table, tally = prepared(self.formula, self.family, raw)
        if not len(table):
            sources = raw.places.sources
            blank = listed(name for name, count in tally.gaps.items() if count == len(raw))
            remarks = [f"{blank} is missing in all of {sources[0]}."] if blank and sources is not None else []
            return Survey(tally, [], Counter(), True, (*raw.remarks, *remarks))
        classes, keys = pd.factorize(self._classes(table))
        totals = Counter(dict(zip(keys.tolist(), np.bincount(classes, table.weights).tolist(), strict=True)))
        return self._thinned(Survey(tally, [table], totals, True, raw.remarks))

    def _merge(self, parts: Sequence[Survey]) -> Survey:
        tables = [table for part in parts for table in part.tables]
        for table in tables[1:]:
            _refuse_other_schema(tables[0], table)
        merged = Survey(
            sum((part.tally for part in parts), Tally()),
            tables and [end_to_end(tables)],
            sum((part.totals for part in parts), Counter()),
            all(part.is_whole for part in parts),
            sum((part.remarks for part in parts), ()),
        )
        return self._thinned(merged) if tables else merged

    def _thinned(self, survey: Survey) -> Survey:
        (table,) = survey.tables
        hashes = _hashed(map(_bits, table.columns.values()), len(table))
        is_whole = survey.is_whole and len(pd.unique(hashes[hashes < HASHES // 16])) <= MAX_POOLED // 16
        if not is_whole:
            rows = np.flatnonzero(self._chosen(table, hashes))
            table, hashes = table.take(rows), hashes[rows]
        which, distinct = pd.factorize(hashes, sort=True)
        firsts = np.empty(len(distinct), np.intp)
        firsts[which[::-1]] = np.arange(len(which))[::-1]
        pooled = replace(table.take(firsts), weights=np.bincount(which, table.repeats))
        return replace(survey, tables=[pooled], is_whole=is_whole)

    def _chosen(self, table: Table, hashes: Array) -> Array:
        """Whatever is chosen from the whole is also chosen from any part that holds it."""
        classes, is_chosen = self._classes(table), np.zeros(len(table), bool)
        for name, keys in self._strata(table):
            cells, distinct = pd.factorize(_hashed([classes, *keys], len(table)))
            if len(distinct) > MAX_LEVELS:
                raise ModelError(f"{name} has over {MAX_LEVELS:,} levels, which is the limit for a partitioned table.")
            least = np.full(len(distinct), HASHES - 1, np.uint64)
            np.minimum.at(least, cells, hashes)
            is_chosen |= hashes == least[cells]
        for _, rows, is_sampled in _samples(classes, hashes):
            own = hashes[rows]
            for x in (column.values[rows] for column in table.columns.values() if column.is_plain):
                for ties in (np.flatnonzero(x == extreme) for extreme in (x.min(), x.max())):
                    is_sampled[ties[own[ties] == own[ties].min()]] = True
            is_chosen[rows] |= is_sampled
        return is_chosen

    def _weighted_up(self, table: Table, totals: Counter[int]) -> Table:
        """The sampled rows of a class share the weight of those that were left out."""
        hashes, weights = _hashed(map(_bits, table.columns.values()), len(table)), table.repeats.copy()
        for key, rows, is_sampled in _samples(self._classes(table), hashes):
            weights[rows] *= 1 + is_sampled * (totals[key] - weights[rows].sum()) / weights[rows][is_sampled].sum()
        return replace(table, weights=weights)

    def _classes(self, table: Table) -> Array:
        """A key for each row's category or censoring, and for whether a count is at an end of its range."""
        response, design = self.formula.response, Design(table, {})
        is_label = self.family.has_categories or (self.family.kind in ("binary", "trials") and not response.trials)
        atoms = filter(None, [*[response.value] * is_label, response.event, response.status])
        keys = [key for atom in atoms for key in _keys(atom, table)]
        is_count = not is_label and (self.family.values is COUNTS or self.family.zeros)
        if is_count and all(table[name].kind == "numbers" for name in response.columns()):
            y = design.vector(response.value)
            keys += [y > 0, *([y < design.vector(response.trials)] if response.trials else [])]
        return _hashed(keys, len(table))

    def _strata(self, table: Table) -> Iterator[tuple[str, list[Array]]]:
        """The name and the keys of each factor, and of each combination of factors that the formula crosses."""
        formula, words = self.formula, [Atom.of(ast.Name(name)) for name, x in table.columns.items() if not x.is_plain]
        labels = dict.fromkeys([*label_atoms(formula, self.family), *words])
        crossed = [*formula.terms, *(term for group in formula.groups for term in (*group.terms, group.factor))]
        terms = [tuple(atom.inner for atom in term if atom in labels) for term in (*crossed, *((x,) for x in labels))]
        for term in filter(None, dict.fromkeys(terms)):
            yield term_name(term), [key for atom in term for key in _keys(atom, table)]


def _refuse_other_schema(first: Table, other: Table) -> None:
    for name, column in first.columns.items():
        if column.is_plain != other[name].is_plain:
            numbers, words = (first, other) if column.is_plain else (other, first)
            raise DataError(
                f"{name} is the number {numbers[name].values[0]:g} in {numbers.places[0]}, but the text "
                f"{words[name].row_texts()[0]!r} in {words.places[0]}. Give it one type in every partition; if it is a "
                f"factor, write C({name})."
            )


def _samples(classes: Array, hashes: Array) -> Iterator[tuple[int, Array | slice, Array]]:
    """Each class's key and rows, and which of those rows have the least of its distinct hashes."""
    keys = pd.unique(classes).tolist()
    if len(keys) > SAMPLED // 10:
        raise DataError(f"The response has over {SAMPLED // 10:,} different values, too many for this family.")
    size = SAMPLED // len(keys)
    for key in keys:
        own = hashes[rows := np.flatnonzero(classes == key) if len(keys) > 1 else slice(None)]
        least = np.unique(own[own < 2 * size * HASHES // max(len(own), 4 * size)])  # most often enough, and quick
        least = least if len(least) >= size else np.unique(own)
        yield key, rows, own <= least[:size][-1]


def _keys(atom: Atom, table: Table) -> list[Array]:
    """Numbers that are equal in the rows that have the same level."""
    columns = [table[name] for name in atom.columns()]
    if all(column.is_plain for column in columns):
        return [_bits(Column.of_numbers(atom.name, Design(table, {}).vector(atom.inner)))]
    return [_bits(column) for column in columns if not column.is_plain]


def _bits(column: Column) -> Array:
    if column.texts is None:
        return np.ascontiguousarray(column.values).view(np.uint64)
    return pd.util.hash_array(column.texts, categorize=False)[column.codes]


def _hashed(keys: Iterable[Array], length: int) -> Array:
    """pandas' own hash of rows takes longer than reading them, since each of its steps leaves the cache."""
    columns, hashes = [*keys, *[np.broadcast_to(ODD, length)] * 2], np.full(length, ODD)
    spare = np.empty(HASHED_AT_ONCE, np.uint64)
    for start in range(0, length, HASHED_AT_ONCE):
        own = hashes[start : start + HASHED_AT_ONCE]
        for column in columns:
            own ^= column[start : start + HASHED_AT_ONCE]
            own ^= np.right_shift(own, 32, out=spare[: len(own)])
            own *= ODD
    return hashes
