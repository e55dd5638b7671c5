"""Numbers and missing values, as people type them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..graph import Array

MISSING = frozenset({
    "", "na", "n/a", "n.a.", "n.a", "<na>", "nan", "null", "\\n", ".", "..", "?", "-", "--", "–", "—", "#n/a",
})  # fmt: skip
NOTHING = frozenset({"none", "nil"})  # a missing value, or a dose of 0
MISSING_NUMBER = MISSING | NOTHING | {"missing", "unknown", "nd", "n.d."}  # among words, these are levels
DASHES = frozenset({"-", "--", "–", "—"})  # missing values, or grades beside + and ++
OTHER_MARK = {".": ",", ",": "."}
TRUTH = {"true": 1.0, "false": 0.0}

_SPREADSHEET_ERROR = re.compile(r"#[¡¿]?[^\W\d][\w/]*[!?]|#(NA|NV|N/[ABD]|#+)|Err:\d{3}")  # in any language
_SPACES = " '’\u00a0\u202f\u2009"
_SIGNS = str.maketrans("−–－＋．，", "---+.,", "$€£¥")
_NEGATIVE = re.compile(r"\((\d.*)\)|(\d.*)-")  # as accountants write it
_NUMERAL = re.compile(rf"[-+−–<>≤≥~(]?\s*[$€£¥]?\s*-?[.,]?\d[\d.,{_SPACES}]*([eE][-+]?\d+)?\s*[%$€£¥)*]?")
_MEASUREMENT = re.compile(r"[-+−]?\d+([.,]\d+)?\s*([^\d\s]\D*\d?)?|\D*\d+[.,]\d+\D*")
_MOMENT = re.compile(r"(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d)(:\d\d)?(?:\.0+)?)?")


class Coded(NamedTuple):
    """A column's cells, as places among its distinct texts."""

    codes: Array
    texts: list[str]

    @classmethod
    def of(cls, column: list[str] | Array) -> Coded:
        codes, distinct = pd.factorize(np.asarray(column, dtype=object))
        return cls(codes, distinct.tolist())


def _notation(decimal: str, thousands: str) -> tuple[re.Pattern[str], dict[int, int | None]]:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{thousands}]\d{{3}})+)"
    pattern = rf"[-+]?({whole}([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?|[-+]?(?i:inf|infinity)"
    return re.compile(pattern), str.maketrans(decimal, ".", thousands)


_NOTATIONS = {".": _notation(".", "," + _SPACES), ",": _notation(",", "." + _SPACES)}


def read_numbers(texts: Sequence[str], decimal: str) -> Array:
    """The value of each text with this decimal mark, or NaN."""
    joined = "".join(texts)
    if not any(mark in joined for mark in ("_", "," if decimal == "." else ".")):
        try:
            return np.array(texts if decimal == "." else [text.replace(",", ".") for text in texts], dtype=float)
        except ValueError:
            pass
    pattern, plain = _NOTATIONS[decimal]
    signed = (_signed(text.translate(_SIGNS).strip()) for text in texts)
    return np.array([float(text.translate(plain)) if pattern.fullmatch(text) else np.nan for text in signed])


def _signed(text: str) -> str:
    return f"-{match[1] or match[2]}" if (match := _NEGATIVE.fullmatch(text)) else text


def word(text: str) -> str:
    """The text as the sets of missing values above hold it."""
    return "#n/a" if _SPREADSHEET_ERROR.fullmatch(text) else text.lower()


def resembles_number(text: str) -> bool:
    """True also of `<0.5` and `12%`, which are not read, but are no levels of a factor either."""
    return _NUMERAL.fullmatch(text) is not None


def resembles_measurement(text: str) -> bool:
    """A number, perhaps with a unit."""
    return _MEASUREMENT.fullmatch(text) is not None


def is_moment(text: str) -> bool:
    return _MOMENT.fullmatch(text) is not None


def moment(text: str) -> str:
    """One spelling for each ISO date or time. Other texts stay as they are."""
    match = _MOMENT.fullmatch(text)
    return f"{match[1]} {match[2] or '00:00'}{match[3] or ':00'}" if match else text


def decimal_marks(texts: Sequence[str]) -> set[str]:
    """The decimal marks without which some of the texts are not numbers."""
    point, comma = (~np.isnan(read_numbers(texts, mark)) for mark in ".,")
    return {mark for mark, only in ((".", point & ~comma), (",", comma & ~point)) if only.any()}


def number_label(value: float) -> str:
    """308.0 is `308`, whichever type or notation it came in."""
    return repr(float(value) + 0.0).removesuffix(".0")
