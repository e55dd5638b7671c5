"""`integrand fit` on a folder or a pattern, against the same rows in one file."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from integrand.cli import main
from integrand.tables import partitions

pytestmark = pytest.mark.slow
FORMULA = "y ~ x + site + C(year)"


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=60), "y": rng.normal(size=60), "year": np.arange(60) // 20 + 2020})
    frame["site"] = pd.Categorical(["b", "a"] * 29 + ["last"] * 2, ["last", "b", "a"])
    frame.to_csv("whole.csv", index=False)
    frame.to_parquet("hive", partition_cols=["year"], row_group_size=8)
    Path("hive/_SUCCESS").touch()
    Path("text").mkdir()
    for year, rows in frame.groupby("year"):
        rows.to_csv(f"text/{year}.csv", index=False, sep=";" if year % 2 else ",")
    return frame


def fit(*arguments, code=0):
    result = CliRunner().invoke(main, ["fit", *arguments, "--json", "--seed", "1"], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return (
        result.stderr if code else {name: row["mean"] for name, row in json.loads(result.stdout)["parameters"].items()}
    )


@pytest.mark.parametrize("sources", ["hive", "hive/*/*.parquet", "text", "text/2020.csv text/2021.csv text/2022.csv"])
def test_many_files_give_the_answer_of_one(table, sources, monkeypatch):
    monkeypatch.setattr(partitions, "PARQUET_CELLS", 30)
    assert fit(*sources.split(), FORMULA) == pytest.approx(fit("whole.csv", FORMULA), abs=1e-4)


def test_a_dot_stands_for_the_columns_of_folders_too(table):
    assert fit("hive", "y ~ .") == pytest.approx(fit("whole.csv", "y ~ ."), rel=1e-3)


def test_a_bad_file_is_named(table):
    table.assign(x=table.x.astype(object).where(table.index != 3, "oops")).to_csv("text/bad.csv", index=False)
    assert f"'oops' in line 5 of {Path('text/bad.csv')}" in fit("text", FORMULA, code=2)
    table.drop(columns="x").to_parquet("hive/year=2021/other.parquet")
    assert "other.parquet: The table has no column 'x'" in fit("hive", FORMULA, code=2)
    assert "no file that matches" in fit("*.tsv", FORMULA, code=2)
    assert "would overwrite" in fit("text", FORMULA, "--save", "text/2020.csv", code=2)
