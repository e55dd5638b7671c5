"""Rows of a file that sum up other rows, and are not data.

`Total knee` and `Average` can be levels, so amid the data such a row counts as a summary only if its figures add up.
"""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from ..graph import Array
from ..runtime.errors import DataError, listed
from ..runtime.frozen import frozen
from . import cells
from .cells import Coded
from .table import Places, renumbered

LOG_CHANCE = math.log(1e-3)  # figures that would agree more often than this by accident prove nothing
MAX_DECIMALS = 9
SAMPLE_ROWS = 1000

_SUM_WORDS = r"(?:sub-? ?)?totals?|sum|(?:zwischen|gesamt)?summe|gesamt"
_MEAN_WORDS = r"means?|average|avg"
_HINTS = ("total", "sum", "gesamt", "mean", "average", "avg")  # far quicker than the patterns that they guard
_HINT = re.compile("|".join(_HINTS))
_NOT_LETTERS = bytes(byte for byte in range(256) if not bytes([byte]).isalpha())
_SUM, _MEAN = (re.compile(rf"^(?:{words})\b|\b(?:{words})\W*$", re.IGNORECASE) for words in (_SUM_WORDS, _MEAN_WORDS))
_STATISTIC = re.compile(
    r"(grand |sub-? ?|overall |column )?"
    r"(totals?|sum|means?|average|avg|median|st(an)?d(ard)?\.? ?(dev(iation)?|err(or)?)"
    r"|(?P<short>s\.?d|s\.?e|sem|std|min|max|count|n))\.?\s*(\(.*\))?\s*:?",
    re.IGNORECASE,
)


@frozen
class Labelled:
    """A row with figures, and a label such as `Total`, `Subtotal North` or `North average`."""

    place: int  # among the rows below the header
    label: str
    filled: int  # the number of cells that are not empty


def filled(row: Sequence[str]) -> int:
    return sum(1 for cell in row if cell.strip())


def _has_figures(row: Sequence[str]) -> bool:
    return any(cells.resembles_number(cell.strip()) for cell in row)


def label_column(row: Sequence[str], above: int | None = None) -> int | None:
    """Where the row's label is, if it has one. `SD` or `Count` is a label only in the column of the one `above`."""
    found = above if above is not None and _STATISTIC.fullmatch(row[above].strip()) else None
    if found is None and _HINT.search("".join(row).lower()):
        found = next((i for i, cell in enumerate(row) if _names_sum_or_mean(cell.strip())), None)
    return found if found is not None and _has_figures(row) else None


def has_hint(lines: bytes) -> bool:
    """A quick test, which lines must pass if they hold a label. Single letters are far quicker to find than words."""
    letters = lines.translate(None, _NOT_LETTERS).lower()
    return any(all(map(letters.__contains__, hint)) and hint in letters for hint in map(str.encode, _HINTS))


def may_hold_labels(lines: bytes) -> bool:
    """Whether any cell has a label's word in it. Without their digits, few of the lines differ."""
    word = re.compile(rf"\b(?:{_SUM_WORDS}|{_MEAN_WORDS})\b".encode())
    return any(map(word.search, set(lines.translate(None, b"0123456789").lower().splitlines())))


def _names_sum_or_mean(text: str) -> bool:
    return bool(_SUM.search(text) or _MEAN.search(text))


def find_subtotals(
    labelled: Sequence[Labelled], columns: Iterable[Coded], places: Places, sample: list[list[str]]
) -> list[Labelled]:
    """The labelled rows, if each is the sum of its group, or none if they are data. Raises if it is in doubt."""
    rows = np.array([each.place for each in labelled], dtype=int)
    if not len(rows) or rows[0] == len(places.numbers) - len(rows):  # all at the end, or nothing else
        return []
    checked = rows[[_names_sum_or_mean(each.label) for each in labelled]]
    findings = [_compare(values, rows, checked) for values in map(_numbers, columns)]
    are_sums = all(_SUM.search(each.label) for each in labelled)
    if are_sums and len(rows) > 1 and any(of_sums < LOG_CHANCE for of_sums, _ in findings):
        return list(labelled)
    log_chance = sum(of_either for _, of_either in findings) + math.log(len(findings) or 1)  # any column might agree
    if log_chance < LOG_CHANCE or (are_sums and _stand_apart(labelled, sample)):
        raise DataError(
            f"Some rows may sum up the others: {described(labelled, places)}. Delete them and any like them, or, if "
            "they are data, change the labels."
        )
    return []


def described(rows: Iterable[Labelled], places: Places) -> str:
    return listed(f"{each.label!r} in {places[each.place]}" for each in rows)


def _numbers(column: Coded | Array, step: int = 1) -> Array:
    """Of every `step`th row, counted from the last."""
    if isinstance(column, Coded):
        entries, codes = renumbered(column.codes[::-step])
        texts = [column.texts[entry].strip() for entry in entries]
        values = min((cells.read_numbers(texts, mark) for mark in ".,"), key=lambda x: np.isnan(x).sum())[codes]
    else:
        values = column[::-step]
    return np.where(np.isfinite(values), values, np.nan)[::-1]


def _compare(values: Array, labelled: Array, rows: Array) -> tuple[float, float]:
    """Log chances of an accident: that all of `rows` are sums of their groups, and that most are sums or means."""
    stated, is_data = values[rows], ~np.isnan(values)
    is_data[labelled] = False
    if not is_data.any():
        return 0.0, 0.0
    data, unit, above = values[is_data], _last_digit(stated), np.cumsum(is_data)[rows]
    edges = np.unique([0, *above, len(data)])
    group, of_sums, of_either = np.searchsorted(edges, above), 0.0, 0.0
    grand = _chances(stated, data, edges[:1], np.zeros_like(group), unit)
    for side in (group - 1, group):  # each row's group lies above it, or below it
        sums, means = np.fmin(_chances(stated, data, edges[:-1], side.clip(0, len(edges) - 2), unit), grand)
        of_sums = min(of_sums, 0.0 if np.isnan(sums).any() else _log_chance(sums))
        of_either = min(of_either, _log_chance(np.fmin(sums, means)))
    return of_sums, of_either


def _last_digit(values: Array) -> float:
    """The unit to which they were rounded."""
    known = values[~np.isnan(values)]
    decimals = next((k for k in range(MAX_DECIMALS) if np.array_equal(known.round(k), known)), MAX_DECIMALS)
    return 10.0**-decimals


def _chances(stated: Array, data: Array, starts: Array, group: Array, unit: float) -> Array:
    """How readily each figure could be its group's sum, and its mean, by accident. NaN where it is not."""
    total, size, count = (np.add.reduceat(x, starts)[group] for x in (data, np.abs(data), np.ones(len(data))))
    low, high = (extreme.reduceat(data, starts)[group] for extreme in (np.minimum, np.maximum))
    is_exact = np.array_equal(data, data.round())
    slack = unit / 2 * (1 if is_exact else np.sqrt(count + 1)) + 1e-12 * size  # the cells may be rounded too
    largest = np.maximum(np.abs(low), np.abs(high))
    with np.errstate(divide="ignore"):
        of_sum = np.where(size > largest, 2 * slack / size, 1)  # a lone value may just be repeated
        of_sum /= np.where(np.abs(stated) > np.abs(data).max(), len(data), 1)  # few rows exceed all the rest
        of_mean = 4 * unit / (high - low)
    agrees = [np.abs(stated - total) <= slack, np.abs(stated - total / count) <= 0.51 * unit]
    return np.where(agrees, np.minimum([of_sum, of_mean], 1), np.nan)


def _log_chance(chances: Array) -> float:
    """That so many rows agree by accident, whichever they are. Fewer than half of those that could tell are no sign."""
    telling, misses = chances[chances < 1], int(np.isnan(chances).sum())
    log_ways = math.lgamma(len(telling) + misses + 1) - math.lgamma(len(telling) + 1) - math.lgamma(misses + 1)
    return log_ways + float(np.log(telling).sum()) if len(telling) >= misses else 0.0


def _stand_apart(labelled: Sequence[Labelled], sample: list[list[str]]) -> bool:
    """Totals that are out of date do not add up, but they are emptier than any data, or each names a level."""
    data = [row for row in sample if _has_figures(row) and label_column(row) is None]
    if max(each.filled for each in labelled) < min(map(filled, data), default=0):
        return True
    levels, labels = {cell.strip() for row in data for cell in row} - {""}, {each.label for each in labelled}
    named = sum(_SUM.sub("", label).strip(" :-–()") in levels for label in labels)
    return len(labels) == len(labelled) and named > 1


def refuse_closing_summaries(tail: Sequence[tuple[int, list[str]]], sample: list[list[str]], unit: str) -> None:
    """Raise if a row below the last full row of data is labelled as a statistic, whatever its figures are."""
    usual = np.median(list(map(filled, sample)))
    for number, row in reversed(tail):
        if not _has_figures(row):
            continue
        labelled = [i for i, cell in enumerate(row) if _STATISTIC.fullmatch(cell.strip())]
        for i in labelled:
            if not _is_level(label := row[i].strip(), [other[i].strip() for other in sample if i < len(other)]):
                raise DataError(
                    f"A row at the end, {unit} {number}, is labelled {label!r} and may sum up the others. Delete it "
                    "and any like it, or change the label."
                )
        if not labelled and filled(row) >= usual:
            return


def refuse_unlabelled_summary(columns: Iterable[Coded | Array], places: Places) -> None:
    """Raise if the last row holds the sums or the means of the others, whatever its label is.

    Whole columns are read only if a sample of each makes that likely. Means prove little, so all must agree.
    """
    last, step = np.array([len(places.numbers) - 1]), len(places.numbers) // SAMPLE_ROWS + 1
    samples = ((column, _numbers(column, step)[::-1]) for column in columns)
    figures = [(column, x[0], x[1:][~np.isnan(x[1:])]) for column, x in samples if not np.isnan(x[0])]
    figures = [each for each in figures if len(each[2])]
    large = [column for column, stated, rest in figures if abs(stated) > np.abs(rest).max()]
    is_sum = sum(_compare(_numbers(column), last, last)[0] for column in large) < LOG_CHANCE
    is_central = all(abs(stated - rest.mean()) <= rest.std() / 2 for _, stated, rest in figures)
    of_means = [_compare(_numbers(column), last, last)[1] for column, _, _ in figures if is_central]
    if is_sum or (sum(of_means) < LOG_CHANCE and max(of_means) < 0):
        raise DataError(
            f"The last row, {places[-1]}, holds the {'sum' if is_sum else 'mean'} of the others. Delete it or, if it "
            "is data, move it further up."
        )


def _is_level(label: str, column: list[str]) -> bool:
    """Whether it recurs, or is a short code among others that occur once, as SD is among states."""
    counts, match = Counter(column), _STATISTIC.fullmatch(label)
    codes = [text for text, n in counts.items() if n == 1 and text.isalpha() and not _STATISTIC.fullmatch(text)]
    return counts[label] > 1 or bool(match and match["short"] and codes)
