"""The command line, as a script would use it."""

import csv
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import integrand as ig
from integrand.cli import main
from integrand.frontends.regression.families import FAMILIES, LINKS

LEVELS = ["=1+1", "[bold]b[/bold]", "../c\x1b[2J"]


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    x = rng.normal(size=30).round(4)
    frame = pd.DataFrame({"x": x, "y": (2 * x + rng.normal(size=30)).round(4), "g": LEVELS * 10, "k": (x > 0) * 1})
    frame.to_csv("data.csv", index=False)
    return frame


def run(*arguments, code=0):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def strict(text):
    return json.loads(text, parse_constant=pytest.fail)


def modules_after(*arguments):
    script = "import atexit, sys; from integrand.cli import main; atexit.register(lambda: print(*sys.modules)); main()"
    done = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True, check=True)
    return set(done.stdout.splitlines()[-1].split())


def test_help_loads_no_numerical_library():
    assert not modules_after("fit", "--help") & {"numpy", "scipy", "pandas", "numba", "formulaic"}


def test_help_names_every_family_and_link():
    text = run("fit", "--help").stdout
    assert all(name in text for name in [*FAMILIES, *LINKS])


@pytest.mark.slow
def test_a_linear_fit_loads_nothing_that_it_does_not_use(table):
    unused = {"numba", "llvmlite", "scipy.stats", "matplotlib", "rich", "duckdb", "clevercsv"}
    assert not modules_after("fit", "data.csv", "y ~ x") & unused


def test_json_is_the_librarys_answer(table):
    result = run("fit", "data.csv", "y ~ x", "--json", "--seed", "3", "--prior", "x=Normal(0, sd=0.5)")
    post = ig.regression("y ~ x", table, priors={"x": ig.Normal(0, 0.5)}).fit(seed=3)
    found = strict(result.stdout)
    assert (found["method"], list(found["parameters"]), result.stderr) == ("grid", ["Intercept", "x", "sigma"], "")
    assert found["parameters"]["x"] == pytest.approx(post.summary().to_dict()["x"])


def test_a_moment_that_does_not_exist_is_null(table):
    table[:2].to_csv("two.csv", index=False)
    found = strict(
        run("fit", "two.csv", "y ~ 0 + x", "--json", "--prior", "x=Flat()", "--prior", "sigma=LogFlat()").stdout
    )
    assert found["parameters"]["x"]["sd"] is None


def test_labels_stay_text(table):
    printed = run("fit", "data.csv", "y ~ 0 + g").stdout
    assert "g[[bold]b[/bold]]" in printed and "\x1b" not in printed


def test_save_show_and_predict(table, tmp_path):
    printed = run("fit", "data.csv", "y ~ x + g", "--save", "fit").stdout
    assert run("show", "fit").stdout == printed
    assert "Integrated out" in run("show", "fit", "--explain").stdout
    (tmp_path / "new.csv").write_text("g;x\n=1+1;-0,5\n")
    run("predict", "fit", "new.csv", "--seed", "1", "--output", "out.csv")
    draws = ig.load("fit").predict(data={"g": ["=1+1"], "x": [-0.5]}, seed=1)
    (row,) = csv.DictReader((tmp_path / "out.csv").read_text().splitlines())
    assert (row["g"], row["x"], float(row["mean"])) == ("'=1+1", "-0.5", pytest.approx(draws.mean()))
    assert strict(run("predict", "fit", "new.csv", "--json").stdout)[0]["g"] == "=1+1"


def test_the_fit_is_saved_before_it_is_printed(table, monkeypatch):
    monkeypatch.setattr("integrand.cli.output.say", lambda text: 1 / 0)
    for options, path in (([], "fit"), (["--by", "k"], "fit-1")):
        with pytest.raises(ZeroDivisionError):
            run("fit", "data.csv", "y ~ x", "--save", "fit", *options)
        assert "x" in ig.load(path).model


def test_predictions_of_logs_are_headed_as_logs(table):
    run("fit", "data.csv", "log(abs(y)) ~ x", "--save", "fit")
    header = run("predict", "fit", "data.csv").stdout.splitlines()[0].split(",")
    assert "mean of log(abs(y))" in header and "mean" not in header


def test_predict_keeps_the_files_columns_and_passes_over_gaps(table, tmp_path):
    run("fit", "data.csv", "y ~ x", "sigma ~ x", "--save", "fit", "--seed", "1")
    (tmp_path / "new.csv").write_text('id,x,note,cost\n007,1,NA,"1,234"\n008,,late,"2,500"\n')
    result, post = run("predict", "fit", "new.csv"), ig.load("fit")
    first, second = csv.DictReader(result.stdout.splitlines())
    assert [first[name] for name in ("id", "note", "cost")] == ["007", "NA", "1,234"]
    found = [float(first[f"expected{end}"]) for end in (" 2.5%", "", " 97.5%")]
    assert found == pytest.approx(np.quantile(post["Intercept"] + post["x"], [0.025, 0.5, 0.975]))
    assert (second["note"], second["expected"], second["mean"]) == ("late", "", "") and "line 3" in result.stderr


def test_predict_writes_codes_as_they_were_spelt(table, tmp_path):
    run("fit", "data.csv", "y ~ x", "--save", "fit")
    (tmp_path / "new.csv").write_text("code,x\n12.1,1\n12.10,2\n")
    rows = csv.DictReader(run("predict", "fit", "new.csv").stdout.splitlines())
    assert [row["code"] for row in rows] == ["12.1", "12.10"]


def test_predict_gives_the_chance_of_each_category(table):
    run("fit", "data.csv", "g ~ x", "--family", "categorical", "--save", "fit")
    row = strict(run("predict", "fit", "data.csv", "--json").stdout)[0]
    assert sum(row[f"P({level})"] for level in LEVELS) == pytest.approx(1)


def test_effects_and_compare(table):
    for name, formula in (("small", "y ~ k"), ("large", "y ~ x + g")):
        run("fit", "data.csv", formula, "--save", name, "--seed", "1")
    effects = strict(run("effects", "large", "--json").stdout)
    assert len(effects) == 3 and effects["effect of x"]["mean"] == pytest.approx(ig.load("large").mean("x"))
    assert "no ratio" in run("effects", "large", "--ratios", code=2).stderr
    scores = strict(run("compare", "small", "large", "--json").stdout)
    assert scores["large"]["elpd_loo"] == pytest.approx(ig.load("large").loo().elpd) and "small" in scores


def test_single_groups_are_printed_on_request(table):
    command = ["fit", "data.csv", "y ~ (1 | g)"]
    assert ["1|g[=1+1]" in run(*command, *option).stdout for option in ([], ["--groups"])] == [False, True]


@pytest.mark.slow
def test_report(table, tmp_path):
    run("fit", "data.csv", "y ~ x", "--report", "report.html")
    assert "y ~ x" in (tmp_path / "report.html").read_text()


def test_spatial_term(table, tmp_path):
    pd.DataFrame({"from": LEVELS[:2], "to": LEVELS[1:]}).to_csv("pairs.csv", index=False)
    assert (
        "icar(g)[=1+1]"
        in strict(run("fit", "data.csv", "y ~ icar(g)", "--graph", "pairs.csv", "--json").stdout)["parameters"]
    )


def test_groups_fail_alone(table, tmp_path):
    table.assign(x=table.x.where(table.g != LEVELS[1])).to_csv("data.csv", index=False)
    result = run("fit", "data.csv", "y ~ x", "--by", "g", "--json", "--save", "fit.out", code=4)
    groups, alone = strict(result.stdout)["groups"], ig.regression("y ~ x", table[table.g == LEVELS[0]]).fit()
    assert groups[LEVELS[0]]["parameters"]["x"]["mean"] == pytest.approx(alone.mean("x"))
    assert "Every row lacks" in groups[LEVELS[1]]["error"] and "Every row lacks" in result.stderr
    assert len(list(tmp_path.glob("fit-*.out"))) == 2


def test_a_cluster_gives_the_same_answer(table):
    distributed = pytest.importorskip("distributed")
    command = ["fit", "data.csv", "y ~ x", "--by", "g", "--seed", "1"]
    options = {
        "n_workers": 1,
        "processes": False,
        "host": "127.0.0.1",
        "protocol": "tcp://",
        "dashboard_address": "127.0.0.1:0",
    }
    with distributed.LocalCluster(**options) as cluster:
        assert run(*command, "--scheduler", cluster.scheduler_address).stdout == run(*command).stdout


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["fit", "absent.csv", "y ~ x"], 2, "Cannot read absent.csv"),
        (["fit", "data.csv", "y ~ xx"], 2, "Did you mean 'x'?"),
        (["fit", "data.csv", "y ~ xx", "--by", "g"], 2, "Did you mean 'x'?"),
        (["fit", "absent.csv", "y ~ x", "--report", "nowhere/r.html"], 2, "no folder"),
        (["fit", "data.csv", "y ~ x", "--save", "data.csv"], 2, "overwrite"),
        (["fit", "data.csv", "y ~ x", "--prior", "x=print(1)"], 2, "Cannot read the prior"),
        (["fit", "data.csv", "y ~ x", "--encoding", "klingon"], 2, "encoding"),
        (
            ["fit", "data.csv", "k ~ x", "--family", "bernoulli", "--prior", "x=Flat()", "--prior", "Intercept=Flat()"],
            3,
            "x",
        ),
        (["show", "data.csv"], 2, "data.csv"),
    ],
)
def test_mistakes_get_a_message_and_a_code(table, arguments, code, message):
    result = run(*arguments, code=code)
    assert message in result.stderr and not result.stdout


def test_predict_names_new_groups(table, tmp_path):
    run("fit", "data.csv", "y ~ (1 | g)", "--save", "fit")
    (tmp_path / "new.csv").write_text("g\nelsewhere\n")
    assert "New groups of g, drawn from the fitted population: 'elsewhere'" in run("predict", "fit", "new.csv").stderr


def test_a_dot_leaves_out_the_column_of_groups(table):
    dotted, spelt = (
        strict(run("fit", "data.csv", formula, "--by", "g", "--json", "--seed", "1").stdout)["groups"]
        for formula in ("y ~ .", "y ~ x + k")
    )
    assert [group["parameters"] for group in dotted.values()] == [group["parameters"] for group in spelt.values()]
