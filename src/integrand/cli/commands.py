"""What each command does. Each returns its exit code."""

from __future__ import annotations

import ast
import contextlib
import itertools
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal
from urllib.parse import quote

from .. import distributions as d
from ..api.model import Model
from ..api.posterior import Posterior
from ..files import as_path, check_writable, replacing
from ..runtime.errors import DataError, Error, ImproperPosteriorError, ModelError, UnreliableFitError, listed
from . import output

if TYPE_CHECKING:
    from distributed import Client

    from ..frontends.regression import RegressionModel
    from ..tables.table import Table

DONE, MISTAKE, NO_ANSWER, SOME_FAILED = 0, 2, 3, 4
DECIMAL_MARKS = {None: None, "point": ".", "comma": ","}
CONNECT_SECONDS = 10


def execute(command: Callable[..., int], options: dict[str, Any]) -> int:
    try:
        return command(**options)
    except Error as error:
        output.complain(str(error))
        return NO_ANSWER if isinstance(error, ImproperPosteriorError | UnreliableFitError) else MISTAKE


def fit(
    file: str,
    formulas: Sequence[str],
    family: str,
    link: str | None,
    quantile: float | None,
    priors: Sequence[str],
    default_priors: Literal["wide", "weak"],
    graph: str | None,
    seed: int | None,
    draws: int,
    level: float,
    as_json: bool,
    groups: bool,
    report: str | None,
    save: str | None,
    by: str | None,
    scheduler: str | None,
    **reading: Any,
) -> int:
    from ..frontends.regression import families, regression
    from ..frontends.regression.formula import joined, parse
    from ..tables import read_table
    from ..tables.partitions import FilePartitions

    formulas, paths = _formulas_and_files(file, formulas, is_spread=bool(scheduler and not by))
    check_outputs([report, save], [file, graph, *map(str, paths or ())])
    parsed, chosen = joined(list(map(parse, formulas))), dict(map(_read_prior, priors))
    families.choose(family, link)
    if paths and by:
        raise ModelError("--by splits one file. For many files, fit each group's own, or use a term such as (1 | g).")
    neighbours = read_table(graph) if graph else None

    def build(rows: object) -> Model:
        return regression(formulas, rows, family, link, chosen, neighbours, default_priors, quantile)

    with output.stage(f"Reading {file}"):
        if paths:
            with _cluster(scheduler), _needing_dask("Reading many files"):
                model = build(FilePartitions(paths, _reading_options(**reading)))
        else:
            table = read_table(
                file, [*parsed.wanted(), *filter(None, [by])], parsed.has_dot, **_reading_options(**reading)
            )
    if by is None:
        posterior = (model if paths else build(table)).fit(draws, seed)
        write_file(posterior.save, save)
        output.show_fit(posterior, level, as_json, groups)
        write_file(posterior.report, report)
        return DONE
    with _cluster(scheduler) as client:
        outcomes = _fit_groups(table.with_labels([by, *parsed.labelled()]).split(by), build, seed, draws, client)
    fitted = {key: outcome for key, outcome in outcomes.items() if isinstance(outcome, Posterior)}
    for key, posterior in fitted.items():
        write_file(posterior.save, _for_group(save, key))
    output.show_groups(by, outcomes, level, as_json, groups)
    for key, posterior in fitted.items():
        write_file(posterior.report, _for_group(report, key))
    return DONE if len(fitted) == len(outcomes) else SOME_FAILED


def _formulas_and_files(file: str, rest: Sequence[str], is_spread: bool) -> tuple[Sequence[str], list[Path] | None]:
    """The formulas, and any files to read in partitions. A shell turns a pattern into many arguments."""
    from ..tables.partitions import find_files

    more = list(itertools.takewhile(os.path.exists, rest[:-1]))
    if not more and not is_spread:
        return rest, find_files(file)
    paths = [path for source in (file, *more) for path in find_files(source) or [as_path(source)]]
    return rest[len(more) :], list(dict.fromkeys(paths))


def _reading_options(decimal: str | None, missing: Sequence[str], **options: Any) -> dict[str, Any]:
    """As `read_table` takes them."""
    return {"decimal": DECIMAL_MARKS[decimal], "missing": missing or None, **options}


def check_outputs(outputs: Sequence[str | None], inputs: Sequence[str | None]) -> None:
    taken = {os.path.realpath(as_path(path)) for path in inputs if path}
    for path in (path for path in outputs if path is not None):
        check_writable(path)
        if os.path.realpath(as_path(path)) in taken:
            raise DataError(f"Writing {path} would overwrite another file of this command. Choose another name.")
        taken.add(os.path.realpath(as_path(path)))


def _read_prior(text: str) -> tuple[str, d.Distribution]:
    """`x=Normal(0, 1)`. The family is looked up, and its arguments must be literal."""
    for place in (i for i, character in enumerate(text) if character in "=~"):
        with contextlib.suppress(SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
            match ast.parse(text[place + 1 :].strip(), mode="eval").body:
                case ast.Call(func=ast.Name(id=name), args=args, keywords=keywords):
                    family = getattr(d, name, None)
                    if isinstance(family, type) and issubclass(family, d.Distribution):
                        named = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in keywords}
                        return text[:place].strip(), family(*map(ast.literal_eval, args), **named)
    raise ModelError(
        f'Cannot read the prior {text!r}. Write a name and a distribution with numbers, such as "x=Normal(0, 1)" or '
        '"sigma=HalfNormal(2)".'
    )


@contextlib.contextmanager
def _needing_dask(what: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise Error(f'{what} needs {error.name}. Install it with: pip install "integrand[dask]"') from None


@contextlib.contextmanager
def _cluster(address: str | None) -> Iterator[Client | None]:
    if address is None:
        yield None
        return
    with _needing_dask("--scheduler"):
        from distributed import Client
    try:
        client = Client(address, timeout=CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise Error(f"Cannot reach a Dask scheduler at {address}: {error}") from None
    with client:
        yield client


def _fit_groups(
    tables: dict[str, Table], build: Callable[[Table], Model], seed: int | None, draws: int, client: Client | None
) -> dict[str, Posterior | Error]:
    """A group whose model cannot be built fails alone. If none can be, the mistake is the command's."""
    from ..api.many import fit_many

    models, failures = {}, {}
    for key, rows in tables.items():
        try:
            models[key] = build(rows)
        except Error as error:
            failures[key] = error
    if not models:
        raise next(iter(failures.values()), DataError("The table has no rows, so there is nothing to fit."))
    outcomes = failures | fit_many(models, seed, client, draws=draws)
    return {key: outcomes[key] for key in tables}


def _for_group(path: str | None, key: str) -> str | None:
    """`fit.html` becomes `fit-north.html`. Percent-encoding keeps a group's name from leading to another folder."""
    return path and str(Path(path).with_stem(f"{Path(path).stem}-{quote(key, safe=' ')}"))


def write_file(write: Callable[[str], None], path: str | None) -> None:
    if path:
        with output.stage(f"Writing {path}"):
            write(path)


def show(saved: str, level: float, as_json: bool, groups: bool, report: str | None, explain: bool) -> int:
    from ..frontends.loading import load

    check_outputs([report], [saved])
    posterior = load(saved)
    output.show_fit(posterior, level, as_json, groups, explain)
    write_file(posterior.report, report)
    return NO_ANSWER if posterior.failed else DONE


def _load_regression(saved: str) -> tuple[Posterior, RegressionModel]:
    from ..frontends.loading import load
    from ..frontends.regression import RegressionModel

    posterior = load(saved).checked()
    if not isinstance(posterior.model, RegressionModel):
        raise ModelError(f"{saved} is not a regression, so it knows no columns. In Python, open it with ig.load.")
    return posterior, posterior.model


def predict(saved: str, file: str, seed: int | None, level: float, as_json: bool, **options: Any) -> int:
    from ..frontends.regression import NewGroupWarning
    from ..frontends.regression.predictions import figures
    from ..tables import read_table
    from ..tables.partitions import find_files

    check_outputs([path := options.pop("output")], [saved, file])
    if find_files(file):
        raise DataError(
            "predict takes one file. For many, use Python: ig.load(SAVED).predict(data=dd.read_parquet(FOLDER))."
        )
    posterior, model = _load_regression(saved)
    table = read_table(file, names := model.needed_columns(), True, **_reading_options(**options))
    table = model.read_rows(table.with_labels(table.names), names)  # every column is written out again
    gaps = table.gaps(names)
    lacking = sorted({int(row) for gap in gaps.values() for row in gap.nonzero()[0]})
    if len(lacking) == len(table):
        raise DataError(f"Every row lacks {listed(gaps)}, so there is nothing to predict.")
    places = listed(table.places[row] for row in lacking)
    remarks = [f"No prediction for {places}, for lack of {listed(gaps)}."] if gaps else []
    with output.stage("Predicting"), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", NewGroupWarning)
        columns = figures(posterior, model.specification, table, seed, level)
    for message in dict.fromkeys([*table.remarks, *remarks, *(str(warning.message) for warning in caught)]):
        output.remark(message)
    text = output.rows_as_text(table.columns, columns, as_json)
    if path is None:
        output.say(text)
    else:
        with replacing(path) as stream:
            stream.write(f"{text}\n".encode())
    return DONE


def effects(saved: str, columns: Sequence[str], by: str | None, ratios: bool, level: float, as_json: bool) -> int:
    posterior, model = _load_regression(saved)
    if ratios:
        summary = posterior.ratios(level)
    elif columns := columns or model.specification.without_groups().whole.predictors():
        summary = posterior.summary([posterior.effect(column, by) for column in columns], level=level)
    else:
        raise ModelError("The formula has no predictor, so there is no effect to print.")
    output.show_table(summary, as_json)
    return DONE


def compare(saved: Sequence[str], as_json: bool) -> int:
    from ..checking.comparison import compare
    from ..frontends.loading import load

    with output.stage("Comparing"):
        comparison = compare({path: load(path).checked() for path in saved})
        text = output.json_text(comparison.to_frame().to_dict("index")) if as_json else repr(comparison)
    output.say(text)
    return DONE
