"""The `integrand` command. This module declares it and loads no numerical library, so that help is instant."""

from __future__ import annotations

import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

import click

from .. import __version__

EXIT_CODES = """\b
Exit codes:
  0    done
  2    a mistake in the command, the formula or a file
  3    no trustworthy answer: an improper posterior, or failed checks
  4    with --by, some groups failed; the others are reported
  130  interrupted"""
INTERRUPTED = 130

LEVEL = click.option(
    "--level",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    default=0.95,
    show_default=True,
    metavar="P",
    help="Probability inside each interval.",
)
SEED = click.option("--seed", type=click.IntRange(0), metavar="N", help="Makes the result repeatable.")
DRAWS = click.option("--draws", type=int, default=4000, show_default=True, metavar="N", help="Posterior draws to keep.")
JSON = click.option("--json", "as_json", is_flag=True, help="Print every parameter as JSON, in place of the table.")
GROUPS = click.option("--groups", is_flag=True, help="Print the effects of single groups too.")
REPORT = click.option("--report", metavar="OUT.html", help="Write a self-contained report with pictures.")


def _file_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option("--encoding", metavar="NAME", help="Of a text file that is not UTF-8, UTF-16 or Windows-1252."),
        click.option("--missing", multiple=True, metavar="TEXT", help="A missing value, in place of NA and the like."),
        click.option("--decimal", type=click.Choice(["point", "comma"]), help="The decimal mark, if it is in doubt."),
        click.option("--sheet", metavar="NAME", help="The sheet of a workbook, if several could be meant."),
    ):
        command = option(command)
    return command


def _run(command: str, options: dict[str, Any], module: str = ".commands") -> None:
    try:
        function = getattr(import_module(module, __name__), command)
        sys.exit(import_module(".commands", __name__).execute(function, options))
    except KeyboardInterrupt:
        click.echo("Interrupted.", err=True)
        sys.exit(INTERRUPTED)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}, epilog=EXIT_CODES)
@click.version_option(__version__, prog_name="integrand")
def main() -> None:
    """Bayesian inference, from a table, or a BUGS or Stan program, to a checked answer.

    \b
    integrand fit sleep.csv 'reaction ~ days + (days | subject)' --save sleep.fit
    integrand show sleep.fit --report sleep.html
    integrand predict sleep.fit new.csv
    integrand effects sleep.fit days
    integrand compare sleep.fit other.fit
    integrand run seeds.bug seeds-data.R
    """


@main.command(epilog=EXIT_CODES)
@click.argument("file")
@click.argument("formulas", nargs=-1, required=True, metavar="FORMULA...")
@click.option(
    "--family",
    default="gaussian",
    show_default=True,
    metavar="F",
    help="gaussian, t, bernoulli, binomial, beta_binomial, poisson, negativebinomial, gamma, beta, lognormal, "
    "exponential, weibull, cox, asymmetriclaplace, cumulative, categorical, zero_inflated_poisson, "
    "zero_inflated_negativebinomial, zero_inflated_binomial, hurdle_poisson, hurdle_negativebinomial, hurdle_gamma or "
    "hurdle_lognormal.",
)
@click.option("--link", metavar="L", help="identity, log, inverse, logit, probit or cloglog.  [default: the family's]")
@click.option("--quantile", type=float, metavar="Q", help="For the asymmetriclaplace family.  [default: 0.5]")
@click.option("--prior", "priors", multiple=True, metavar="NAME=LAW", help='Such as "x=Normal(0, 1)". Repeatable.')
@click.option(
    "--default-priors",
    type=click.Choice(["wide", "weak"]),
    default="wide",
    show_default=True,
    help="Wide ones leave the estimates to the data; weakly informative ones shrink them.",
)
@click.option("--graph", metavar="FILE", help="Pairs of neighbouring areas, for icar(area) and bym2(area).")
@SEED
@DRAWS
@LEVEL
@JSON
@GROUPS
@REPORT
@click.option("--save", metavar="OUT", help="Save the fit, for show, predict and ig.load.")
@click.option("--by", metavar="COLUMN", help="Fit each group apart. Its name is added to those of the output files.")
@click.option("--scheduler", metavar="ADDRESS", help="A Dask cluster, to read the files or to run the fits of --by.")
@_file_options
def fit(**options: Any) -> None:
    """Fit FORMULA to the table in FILE (CSV, TSV, Excel or Parquet).

    \b
    y ~ x + group + x:group          numbers, factors and interactions
    log(y) ~ bs(x, df=5) + I(z**2)   transforms and splines
    y ~ x + (1 + x | g) + (1 | h)    group effects; || makes them independent
    p(deaths, n) ~ dose              with --family binomial
    cases ~ x + offset(log(years))   with --family poisson
    se(effect, error) ~ (1 | study)  a meta-analysis
    Surv(time, died) ~ x + s(age)    with --family cox or weibull, and a smooth
    'y ~ x' 'sigma ~ x'              a second formula, for another parameter
    weighted(y, w) ~ `body mass`     weights, and a name with a space

    Put the formula in single quotes. Rows with missing values are dropped and counted.

    FILE may be a folder or a pattern of Parquet or CSV files. They are then summed a part at a time, with Dask, and
    may together be larger than memory.
    """
    _run("fit", options)


@main.command("run", epilog=EXIT_CODES)
@click.argument("program")
@click.argument("data", nargs=-1)
@click.option("--inits", metavar="FILE", help="Starting values, which are seldom needed.")
@click.option("--monitor", multiple=True, metavar="A,B", help="The nodes to show and write.  [default: the main ones]")
@click.option("--dic", is_flag=True, help="Add the deviance information criterion.")
@SEED
@DRAWS
@LEVEL
@JSON
@REPORT
@click.option("--save", metavar="OUT", help="Save the fit, for show and ig.load.")
@click.option("--output", "folder", metavar="DIR", help="Write the draws there: CODA files, or CmdStan's CSV for Stan.")
def run_program(**options: Any) -> None:
    """Fit a WinBUGS, OpenBUGS, JAGS or Stan PROGRAM as it is written. The name of a Stan program ends in .stan.

    Each DATA file is an R dump, a list(...), columns that end in END, or JSON.
    """
    _run("run", options, ".run")


@main.command()
@click.argument("saved")
@LEVEL
@JSON
@GROUPS
@REPORT
@click.option("--explain", is_flag=True, help="Say what was integrated out, and how the rest was computed.")
def show(**options: Any) -> None:
    """Print the summary of a SAVED fit."""
    _run("show", options)


@main.command()
@click.argument("saved")
@click.argument("file")
@SEED
@LEVEL
@click.option("--json", "as_json", is_flag=True, help="Write JSON in place of CSV.")
@click.option("--output", metavar="OUT", help="Write to this file, not to standard output.")
@_file_options
def predict(**options: Any) -> None:
    """Predict each row of FILE from a SAVED regression.

    Writes the file's columns, the expected value with its interval, and then the mean, sd, median and interval of a new
    observation. A row that lacks a value is left empty. Groups that the fit never saw get new effects.
    """
    _run("predict", options)


@main.command()
@click.argument("saved")
@click.argument("columns", nargs=-1, metavar="[COLUMN]...")
@click.option("--by", metavar="COLUMN", help="Average over the rows at each of its levels.")
@click.option("--ratios", is_flag=True, help="Print odds, rate, hazard or time ratios instead.")
@LEVEL
@JSON
def effects(**options: Any) -> None:
    """Print the average effects of columns on the response of a SAVED regression; by default, of every predictor."""
    if options["ratios"] and (options["columns"] or options["by"]):
        raise click.UsageError("--ratios prints those of all the coefficients, so it takes no COLUMN or --by.")
    _run("effects", options)


@main.command()
@click.argument("saved", nargs=-1, required=True)
@JSON
def compare(**options: Any) -> None:
    """Compare two or more SAVED fits of the same data, by cross-validation and any Bayes factors."""
    if len(set(options["saved"])) < 2:
        raise click.UsageError("Give two or more saved fits.")
    _run("compare", options)
