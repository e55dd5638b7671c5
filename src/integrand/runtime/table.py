"""Tables that print as text, show as HTML in a notebook, and convert to a data frame."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    import pandas as pd

Row = dict[str, Any]  # text or a number, by column


def printable(line: str) -> str:
    """With control characters spelt out, so that none reaches a terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in line)


def brief(numbers: ArrayLike) -> str:
    """A number or an array to four figures, with the middle of a long one left out."""
    return np.array2string(np.asarray(numbers), threshold=12, formatter={"all": "{:.4g}".format})


def as_text(table: Sequence[Sequence[str]], notes: Sequence[str], labels: int = 1) -> str:
    """The first row is the heading. The first `labels` columns are set to the left, and the others to the right."""
    table = [list(map(printable, row)) for row in table]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = [
        "  ".join([*map(str.ljust, row[:labels], widths), *map(str.rjust, row[labels:], widths[labels:])]).rstrip()
        for row in table
    ]
    return "\n".join([*lines, "", *notes]).strip("\n")


def as_html(table: Sequence[Sequence[str]], notes: Sequence[str]) -> str:
    import html

    def line(row: Sequence[str], tag: str) -> str:
        """Each cell carries its heading, for a narrow page to show beside it."""
        pairs = zip(map(html.escape, table[0][1:]), map(html.escape, row[1:]), strict=True)
        cells = "".join(f'<{tag} data-label="{heading}">{x}</{tag}>' for heading, x in pairs)
        return f"<tr><th>{html.escape(row[0])}</th>{cells}</tr>"

    head, body = "".join(line(row, "th") for row in table[:1]), "".join(line(row, "td") for row in table[1:])
    text = "".join(f"<p>{html.escape(note)}</p>" for note in notes)
    content = f"<table><thead>{head}</thead><tbody>{body}</tbody></table>{text}"
    return f'<div class="tex2jax_ignore mathjax_ignore">{content}</div>'


class Tabular:
    """A result made of `rows` and `notes`. The columns with no entry in `formats` come first, and name the row."""

    formats: dict[str, str]

    @property
    def rows(self) -> list[Row]:
        raise NotImplementedError

    @property
    def notes(self) -> list[str]:
        raise NotImplementedError

    def _shown(self) -> list[Row]:
        return self.rows

    def _cells(self) -> list[list[str]]:
        def cell(column: str, value: str | float) -> str:
            if isinstance(value, str):
                return value
            return "-" if math.isnan(value) else format(value, self.formats[column])

        rows = self._shown()
        return [list(rows[0]), *([cell(*item) for item in row.items()] for row in rows)] if rows else []

    def __repr__(self) -> str:
        cells = self._cells()
        return as_text(cells, self.notes, sum(column not in self.formats for row in cells[:1] for column in row))

    def _repr_html_(self) -> str:
        return as_html(self._cells(), self.notes)

    def to_frame(self) -> pd.DataFrame:
        """Every row, as a pandas data frame."""
        import pandas as pd

        frame = pd.DataFrame(self.rows)
        return frame.set_index([column for column in frame if column not in self.formats]) if self.rows else frame
