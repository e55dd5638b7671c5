"""One self-contained HTML page about a fit. It has no scripts and fetches nothing."""

from __future__ import annotations

import base64
import io
import itertools
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from html import escape
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.layout_engine import TightLayoutEngine

from .. import __version__
from ..checking import misfit
from ..checking.alternatives import parents
from ..files import PathLike, check_writable, replacing
from ..graph import Expr
from ..ir.snapshot import Snapshot
from ..queries.fit import Fit
from ..queries.rows import RowModel
from ..runtime.errors import Error, listed
from ..runtime.table import as_html
from .notation import Notation
from .plots import Plots
from .plots.quantities import choose
from .summary import Summary

MAX_LINES, MAX_LINE = 60, 400  # of any list, and the characters in one
MAX_PANELS, MAX_PAIRED, MAX_FOREST_ROWS, MAX_FORESTS, MAX_CHECKED = 9, 4, 30, 3, 3
MIN_FOREST_ROWS = 3
MAX_TESTED = 5  # sets of data
PRIORS_NOTE = "Priors: "  # a front end that chose the priors words them itself, in a note that starts so
RASTER_DPI = 130
POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c1c1c; background: #fff; max-width: 58rem; margin: 2rem auto;
       padding: 0 1rem; overflow-wrap: anywhere; }
h1 { font-size: 1.6rem; margin-bottom: 0.3rem; }
h2 { font-size: 1.2rem; margin-top: 2.2rem; border-bottom: 1px solid #ddd; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; font-size: 0.93rem; }
th, td { padding: 0.15rem 0.5rem; text-align: right; border-bottom: 1px solid #eee; white-space: nowrap; }
th:first-child { text-align: left; padding-left: 0; white-space: normal; }
tbody th { font-weight: normal; }
@media (max-width: 60rem) {
  thead { display: none; }
  table, tbody { display: block; }
  tr { display: flex; flex-wrap: wrap; gap: 0 0.7rem; padding: 0.3rem 0; border-bottom: 1px solid #eee; }
  tbody th { flex-basis: 100%; font-weight: 600; }
  th, td { padding: 0; border: 0; text-align: left; }
  td { min-width: 3.7rem; }
  td:empty { display: none; }
  td::before { content: attr(data-label); display: block; font-size: 0.75rem; color: #555; }
}
pre { white-space: pre-wrap; background: #f6f6f4; padding: 0.7rem 1rem; font-size: 0.88rem; }
figure { margin: 1.8rem 0; break-inside: avoid; }
img { max-width: 100%; }
figcaption, footer, section div p { color: #555; font-size: 0.9rem; }
.verdict { padding: 0.1rem 1rem; border-left: 4px solid #888; background: #f4f4f2; }
.verdict p { margin: 0.5rem 0; }
.verdict.passed { border-color: #2a7d46; background: #eef7f0; }
.verdict.misfit { border-color: #b26a00; background: #fdf3e1; }
.verdict.failed { border-color: #b3261e; background: #fcebea; }
footer { margin-top: 3rem; }
"""
FIGURE_NAMES = {
    "quadrature_error": ("Relative error of the quadrature", "{:.1g}"),
    "rhat": ("Largest R-hat", "{:.3f}"),
    "ess_bulk": ("Fewest effective draws, bulk", "{:,.0f}"),
    "ess_tail": ("Fewest effective draws, tails", "{:,.0f}"),
    "divergences": ("Divergent transitions", "{:,.0f}"),
}

Picture = tuple[str, Callable[..., object]]  # a caption, and a function of ax=


def write_report(posterior: Fit, path: PathLike) -> None:
    check_writable(path)
    page = _page(posterior)
    with replacing(path) as stream:
        stream.write(page.encode("utf-8", "replace"))


def _page(posterior: Fit) -> str:
    title = escape((posterior.model.recipe or {}).get("formula") or "Posterior report")
    shown = list(posterior.quantities(posterior.model.shown()))
    table, notes = Summary(posterior.estimates, posterior.model, shown, 0.95, []).cells()
    found, unchecked = _findings(posterior)
    model, priors = _equations(posterior.model)
    remarks = posterior.notes()
    if worded := next((note for note in remarks if note.startswith(PRIORS_NOTE)), None):
        remarks.remove(worded)
        priors = worded.removeprefix(PRIORS_NOTE).removesuffix(".").split("; ")
    sections = {
        "Estimates": as_html(table, remarks + notes),
        "Model": _lines(model),
        "Priors": _lines(priors),
        "Does the model fit?": _fit_to_data(found, unchecked),
        "Is the computation sound?": _checks(posterior) + _lines(posterior.solution.story),
        "Pictures": "\n".join(_figure(*picture) for picture in _pictures(posterior)),
    }
    if program := (posterior.model.recipe or {}).get("program"):  # its author knows it best in their own words
        sections["Model"] = f"<pre>{escape(program.strip())}</pre>"
        del sections["Priors"]
    verdict = _verdict(posterior, found, unchecked)
    body = "\n".join(f"<h2>{name}</h2>\n<section>{content}</section>" for name, content in sections.items())
    return f"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{POLICY}">
<title>{title}</title>
<style>{STYLE}</style>
</head>
<body>
<h1>{title}</h1>
{verdict}
{body}
<footer>integrand {__version__}; seed {posterior.options.seed}; {posterior.draws:,} draws.</footer>
</body>
</html>
"""


def _findings(posterior: Fit) -> tuple[list[misfit.Finding], list[str]]:
    """The results of the standard predictive checks, and a sentence on any data that had none."""
    observed = [s for s in posterior.model.statements if s.kind == "observe"]
    found, unchecked = list[misfit.Finding](), list[str]()
    for statement in observed[:MAX_TESTED]:
        try:
            found += misfit.findings(posterior, statement)
        except Error as error:
            unchecked.append(f"{statement.name} was not checked. {error}")
    terms = [s for s in posterior.model.statements if s.kind == "factor" and not s.expression.is_constant]
    others = [s.name for s in (*observed[MAX_TESTED:], *terms) if not s.is_carried]
    if others:
        unchecked.append(f"Not checked: {listed(others)}.")
    return found, unchecked


def _verdict(posterior: Fit, found: Sequence[misfit.Finding], unchecked: Sequence[str]) -> str:
    """The box at the top. It is green only if the computation passed, and all the data were checked and passed too."""
    approximations = posterior.solution.approximations
    computation = (
        ("The computation failed its checks.", "Do not rely on this fit.")
        if posterior.failed
        else ("The computation passed its checks.", " ".join([f"Method: {posterior.method}.", *approximations]))
    )
    by_data = itertools.groupby((each for each in found if each.complaint), lambda each: each.data)
    complaints = "; ".join(f"{name} {listed(each.complaint for each in some)}" for name, some in by_data)
    gaps = " ".join(unchecked)
    if complaints:
        model = "The model does not fit the data.", f"Beside replicates from it, {complaints}."
    elif found:
        model = "No misfit was found.", f"The checks are few, and cannot show that the model is right. {gaps}"
    else:
        model = "The model's fit to data was not checked.", gaps
    style = "failed" if posterior.failed else "misfit" if complaints else "passed" if found and not gaps else ""
    lines = "".join(f"<p><strong>{head}</strong> {escape(text)}</p>" for head, text in (computation, model))
    return f'<div class="verdict {style}">{lines}</div>'


def _equations(model: Snapshot) -> tuple[list[str], list[str]]:
    """The equations of the data and of the levels of a hierarchy; and those of the remaining priors."""
    notation, made = Notation(), [s for s in model.statements if not s.is_carried]
    priors = [s for s in made if s.kind not in ("observe", "derive") and not parents(s)]
    if isinstance(model, RowModel):
        structure = model.equations()
    else:
        ordered = sorted(
            (s for s in made[::-1] if s not in priors), key=lambda s: (s.kind == "derive", s.kind != "observe")
        )
        structure = [notation.equation(s) for s in ordered]
    parts = structure, [notation.equation(s) for s in priors]
    first, second = (lines + notation.legend(" ".join(lines)) for lines in parts)
    return first, second


def _fit_to_data(found: Sequence[misfit.Finding], unchecked: Sequence[str]) -> str:
    if not found:
        return as_html([], unchecked or ["There are no observed data."])
    table = [["", "data", "replicates, 2.5%", "97.5%", "share above", ""]]
    for each in found:
        figures = (f"{x:.3g}" for x in (each.observed, each.low, each.high))
        table.append(
            [f"{each.data}: {each.statistic}", *figures, f"{each.p_value:.3f}", "MISFIT" if each.complaint else ""]
        )
    method = (
        "Each statistic is set beside its values in data replicated from the fitted model. It is a misfit if at most "
        f"{misfit.RARE:.2%} of them are as extreme."
    )
    return as_html(table, [method, *unchecked])


def _lines(lines: Iterable[str]) -> str:
    whole = list(lines)
    shown = [line if len(line) <= MAX_LINE else line[:MAX_LINE] + "…" for line in whole[:MAX_LINES]]
    if len(whole) > MAX_LINES:
        shown.append(f"… and {len(whole) - MAX_LINES:,} more")
    return f"<pre>{escape(chr(10).join(shown))}</pre>" if shown else ""


def _checks(posterior: Fit) -> str:
    checks = posterior.diagnostics
    rows = [
        f"<tr><th>{name}</th><td>{form.format(value)}</td></tr>"
        for field, (name, form) in FIGURE_NAMES.items()
        if (value := getattr(checks, field)) is not None
    ]
    table = f"<table><tbody>{''.join(rows)}</tbody></table>" if rows else "<p>There is no sampler or grid to check.</p>"
    return table + (_lines(checks.problems) if checks.problems else "")


def _pictures(posterior: Fit) -> Iterator[Picture]:
    """The report's pictures, limited in number and size however large the model."""
    plot, model = Plots(posterior), posterior.model
    names = [name for name in model.shown() if not model[name].is_constant]
    arrays = [name for name in names if model[name].size >= MIN_FOREST_ROWS]
    unknowns = [name for name in names if model.statement(name).kind == "param"]
    leading = _leading(posterior, [name for name in names if name not in arrays] or names, MAX_PANELS)
    paired = _leading(posterior, [name for name in unknowns if name not in arrays] or names, MAX_PAIRED)
    if _has_curve(posterior):
        yield "The fitted mean response, with other predictors at typical values", plot.curve
    yield "Each quantity's posterior, and its prior over the same range", partial(plot.prior_posterior, leading)
    for name in arrays[:MAX_FORESTS]:
        count = min(model[name].size, MAX_FOREST_ROWS)
        part = "Each element" if count == model[name].size else f"The first {count} of {model[name].size:,} elements"
        yield f"{part} of {name}", partial(plot.forest, _leading(posterior, [name], count))
    if len(paired) == 2:
        yield "The joint density, at 0.05, 0.15, …, 0.95 of its mode", partial(plot.contour, paired)
    elif len(paired) > 2:
        yield "Draws of the leading quantities, pair by pair", partial(plot.pair, paired)
    for name in [s.name for s in model.statements if s.kind == "observe"][:MAX_CHECKED]:
        yield f"The data {name}, beside replicates from the fitted model", partial(plot.predictive, name)
    if posterior.solution.sampled:
        yield "The four chains, which should overlap", partial(plot.trace, leading)
        yield "The ranks of each chain's draws, which should be level", partial(plot.rank, leading)


def _has_curve(posterior: Fit) -> bool:
    """Whether there is a fitted curve to draw, as in a regression with a predictor."""
    try:
        return isinstance(posterior.model, RowModel) and bool(posterior.model.conditional())
    except Error:
        return False


def _leading(posterior: Fit, names: Sequence[str], most: int) -> dict[str, Expr]:
    return {element.label: element.x for element in choose(posterior, names[:most], most)[0]}


def _figure(caption: str, draw: Callable[..., object]) -> str:
    """An SVG image whose text is left to the browser, which has fonts for every script."""
    figure, image = Figure(), io.BytesIO()
    settings: Any = {
        "svg.fonttype": "none",
        "svg.hashsalt": "integrand",
        "svg.image_inline": True,
        "text.usetex": False,
    }
    with rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        try:
            draw(ax=figure)
        except Error as error:
            return f"<figure><figcaption>{escape(f'{caption}: not drawn. {error}')}</figcaption></figure>"
        figure.set_layout_engine(None)  # or saving would measure every label three times
        TightLayoutEngine(pad=0.6).execute(figure)
        figure.savefig(image, format="svg", dpi=RASTER_DPI, metadata={"Date": None})
    source = f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"
    return f'<figure><img src="{source}" alt="{escape(caption)}"><figcaption>{escape(caption)}.</figcaption></figure>'
