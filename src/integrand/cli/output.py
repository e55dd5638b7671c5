"""Results go to standard output, and everything else to standard error. Users' text stays text in both."""

from __future__ import annotations

import contextlib
import csv
import io
import json
import math
import sys
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from ..api.posterior import Posterior
from ..graph import Array
from ..output.summary import Summary
from ..queries.rows import RowModel
from ..runtime.errors import Error
from ..runtime.table import printable

if TYPE_CHECKING:
    from ..tables.table import Column

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")  # a spreadsheet would run a cell that starts so


def _printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def say(text: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    click.echo(_printable_lines(text).encode(encoding, "backslashreplace").decode(encoding))


def complain(text: str) -> None:
    click.echo(f"{click.style('Error:', fg='red', bold=True)} {_printable_lines(text)}", err=True)


def remark(text: str) -> None:
    click.echo(f"Note: {_printable_lines(text)}", err=True)


def stage(text: str) -> contextlib.AbstractContextManager[object]:
    """A spinner while somebody is watching. The engines draw their own progress."""
    if not sys.stderr.isatty():
        return contextlib.nullcontext()
    from rich.console import Console
    from rich.text import Text

    return Console(stderr=True).status(Text(_printable_lines(text)))


def show_fit(
    posterior: Posterior, level: float, as_json: bool, groups: bool = False, explain: bool = False, **more: object
) -> None:
    """`more` holds further fields for the JSON."""
    if as_json:
        say(json_text(_record(posterior, level) | ({"explanation": posterior.explain()} if explain else {}) | more))
    else:
        say(posterior.explain() if explain else repr(_summary(posterior, level, groups)))


def show_table(summary: Summary, as_json: bool) -> None:
    say(json_text(summary.to_dict()) if as_json else repr(summary))


def show_groups(by: str, outcomes: Mapping[str, Posterior | Error], level: float, as_json: bool, groups: bool) -> None:
    records: dict[str, object] = {}
    for key, outcome in outcomes.items():
        if isinstance(outcome, Error):
            complain(f"{by} = {key}: {outcome}")
            records[key] = {"error": str(outcome)}
        elif as_json:
            records[key] = _record(outcome, level)
        else:
            say(f"{by} = {key}\n{_summary(outcome, level, groups)!r}\n")
    if as_json:
        say(json_text({"by": by, "groups": records}))


def _summary(posterior: Posterior, level: float, groups: bool) -> Summary:
    single = posterior.model.single_groups() if groups and isinstance(posterior.model, RowModel) else []
    return posterior.summary(*dict.fromkeys([*posterior.model.shown(), *single]), level=level)


def _record(posterior: Posterior, level: float) -> dict[str, object]:
    summary = _summary(posterior, level, groups=True)
    return {
        "method": posterior.method,
        "parameters": summary.to_dict(),
        "diagnostics": asdict(posterior.diagnostics),
        "notes": summary.notes,
    }


def json_text(data: object) -> str:
    return json.dumps(_finite(data), indent=2, allow_nan=False)


def _finite(data: object) -> object:
    """JSON has no NaN or infinity, so a figure that does not exist is null."""
    if isinstance(data, dict):
        return {key: _finite(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return list(map(_finite, data))
    return None if isinstance(data, float) and not math.isfinite(data) else data


def rows_as_text(inputs: Mapping[str, Column], figures: Mapping[str, Array], as_json: bool) -> str:
    """Each row's inputs and then its figures, as CSV or as a JSON list."""
    columns = {f"{name} (input)" if name in figures else name: _cells(column) for name, column in inputs.items()}
    columns |= {name: values.tolist() for name, values in figures.items()}
    rows = list(zip(*columns.values(), strict=True))
    if as_json:
        return json_text([dict(zip(columns, row, strict=True)) for row in rows])
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_csv_cell, row) for row in [tuple(columns), *rows])
    return text.getvalue().removesuffix("\n")


def _cells(column: Column) -> list[str | float]:
    """Numbers where the column is numeric, except for codes with leading zeros and the like. A gap is NaN."""
    column = column if column.kind == "numbers" else column.keeping(bool)  # `NA` in a note is kept as it was written
    texts, values = column.row_texts(), column.row_values().tolist()
    spellings = Counter(dict(zip(texts, values, strict=True)).values())
    return [
        text if code >= 0 and (column.kind != "numbers" or _is_code(text, value, spellings[value])) else value
        for text, value, code in zip(texts, values, column.codes.tolist(), strict=True)
    ]


def _is_code(text: str, value: float, spellings: int) -> bool:
    """Whether the number would lose something of the text, as of `<5`, of `007`, or of `12.10` beside `12.1`."""
    if text.isdecimal():
        return text != f"{value:.0f}"
    return math.isnan(value) or (spellings > 1 and value % 1 > 0 and text.replace(".", "").isdecimal())


def _csv_cell(cell: str | float) -> str:
    if isinstance(cell, str):
        return f"'{cell}" if cell.startswith(FORMULA_STARTS) else cell
    return "" if math.isnan(cell) else repr(cell).removesuffix(".0")
