"""Ordinary tables and formulas that are easy to misread."""

import datetime
import gzip
import re

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest

import integrand as ig
from integrand.frontends.regression import NewGroupWarning
from integrand.tables import read_table

RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"g": np.repeat(list("abc"), 20), "x": RNG.normal(size=60).round(2)})
DATA["y"] = (DATA.x + 3 * (DATA.g == "b") + RNG.normal(size=60)).round(2)
CSV = DATA.to_csv(index=False)


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        (path := tmp_path / "table").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, **options)

    return read


def with_levels(*levels):
    return DATA.assign(g=np.repeat(levels, 20))


def test_the_inverse_link_does_not_shrink_a_small_mean():
    y = np.random.default_rng(0).gamma(4, np.repeat([1, 100], 20) / 4)
    post = ig.regression("y ~ g", {"g": np.repeat(["a", "b"], 20), "y": y}, "gamma").fit(seed=1)
    assert post.mean("Intercept") == pytest.approx(1 / y[:20].mean(), rel=0.03)


def test_the_identity_link_does_not_shrink_a_rare_large_mean():
    y = np.random.default_rng(0).gamma(4, np.repeat([1, 100], [995, 5]) / 4)
    post = ig.regression("y ~ g", {"g": np.repeat(["a", "b"], [995, 5]), "y": y}, "gamma", "identity").fit(seed=1)
    shape = 5 * post.mean("alpha")  # under a flat prior, the mean of b is inverse gamma
    assert post.mean("g[b]") + 1 == pytest.approx(y[-5:].mean() * shape / (shape - 2), rel=0.03)


def test_an_offset_gives_the_priors_of_the_difference():
    data = DATA.assign(before=50 * DATA.x)
    first, second = (ig.regression(f, data).recipe["priors"] for f in ("y ~ g + offset(before)", "I(y - before) ~ g"))
    assert first == second


@pytest.mark.parametrize("end", ["Total,5,140\nSource: lab book\n", "Mean,0,2\nSD,1,1\n", "SD,1,1\n", "5,140,Total\n"])
def test_summary_rows_are_refused(read, end):
    with pytest.raises(ig.DataError, match="may sum up the others"):
        read(CSV + end)


def test_bands_are_levels_although_their_ends_look_like_numbers(read):
    assert read(with_levels("<25", "25-34", ">34").to_csv(index=False))["g"].kind == "levels"


def test_levels_that_sound_like_summaries_are_data(read):
    assert len(read(with_levels("poor", "good", "average").to_csv(index=False))) == 60
    assert len(read("state,y\nAL,1\nNY,2\nSD,3\n")) == 3


def test_a_stray_comma_is_judged_by_its_column(read):
    with pytest.raises(ig.DataError, match=r"could be 1234 or.* 1\.234"):
        read(CSV + 'c,"1,234",1\n')
    assert read(CSV + 'c,"1,234",1\n', decimal=".").numbers("x")[-1] == 1234
    assert read('g,x\na,950.5\nb,"1,234"\n').numbers("x")[-1] == 1234


def test_a_wrong_decimal_option_is_blamed(read):
    with pytest.raises(ig.DataError, match="--decimal says"):
        read(CSV, decimal=",")


@pytest.mark.parametrize(
    "content",
    [
        DATA.to_csv(sep="\t", index_label=False),
        DATA.y.to_csv(index=False).replace(".", ","),
        gzip.compress(CSV.encode()),
    ],
    ids=["row names", "one column with decimal commas", "gzip"],
)
def test_layouts(read, content):
    assert read(content).numbers("y").tolist() == DATA.y.tolist()


def test_merged_labels_belong_to_all_their_rows(tmp_path):
    DATA.set_index(["g", DATA.index]).to_excel(path := tmp_path / "book.xlsx")
    assert read_table(path, ["g", "y"])["g"].row_texts() == DATA.g.tolist()


@pytest.mark.parametrize(("formula", "levels"), [("y ~ C(g)", ["none", "10", "20"]), ("y ~ g", ["-", "+", "++"])])
def test_control_groups_are_kept(read, formula, levels):
    post = ig.regression(formula, read(with_levels(*levels).to_csv(index=False))).fit(seed=1)
    means = post.mean(post.model.mean_at(post, read(f"g,x\n{levels[0]},1\n")))
    assert means == pytest.approx([DATA.y[:20].mean()], abs=0.05)


def test_numbers_as_text_are_numbers():
    assert ig.regression("y ~ x", DATA.astype({"x": str}))["x"].shape == ()


def test_groups_are_matched_or_announced():
    post = ig.regression("y ~ (1 | g)", with_levels("a", "New York", "c")).fit(seed=1)
    draws = post.predict(data={"g": ["New York"]}, seed=1)
    assert np.array_equal(post.predict(data={"g": ["new  york "]}, seed=1), draws)
    with pytest.warns(NewGroupWarning, match="'New Yrok'"):
        post.predict(data={"g": ["New Yrok"]})


def test_a_date_is_one_group_in_any_form():
    days = pd.date_range("2020-01-01", periods=3)
    post = ig.regression("y ~ (1 | g)", DATA.assign(g=days.repeat(20))).fit(seed=1)
    means = [
        post.mean(post.model.mean_at(post, {"g": [k]})) for k in (days[1], datetime.date(2020, 1, 2), "2020-01-02")
    ]
    assert means[0] == means[1] == means[2]


def test_series_are_paired_by_their_labels():
    paired = ig.regression("y ~ x", {"y": DATA.y, "x": DATA.x.sort_values()}).fit(seed=1)
    assert paired.mean("x") == pytest.approx(np.polyfit(DATA.x, DATA.y, 1)[0], abs=0.01)
    with pytest.raises(ig.DataError, match="cannot be paired"):
        ig.regression("y ~ x + g", {"y": DATA.y, "x": DATA.x.sort_values(), "g": DATA.g.tolist()})


def test_rows_keep_their_own_labels(read):
    gappy = DATA.assign(x=DATA.x.mask(DATA.index == 11))
    model = ig.regression("y ~ x + (1 | g)", gappy[10:])
    assert (model.row_labels()[:2], model.kept_rows()[:3].tolist()) == (["10", "12"], [True, False, True])
    assert pd.DataFrame(model.fitted_rows())[["g", "x", "y"]].values.tolist() == gappy[10:].dropna().values.tolist()
    assert ig.regression("y ~ x", read(gappy[10:].to_csv(index=False))).row_labels()[:2] == ["line 2", "line 4"]


@pytest.mark.parametrize(
    "other",
    ["NORTH END", "North End.", "Ｎｏｒｔｈ Ｅｎｄ", "North  End", "North-End", "<b>North</b> End", "Nörth End"],
)
@pytest.mark.parametrize("formula", ["y ~ g", "y ~ C(g)", "y ~ (1 | g)", "y ~ I(g == 'North End')"])
def test_labels_that_differ_only_in_spelling_are_named(other, formula):
    with pytest.raises(ig.DataError, match=re.escape(f"{other!r} (row 20)")):
        ig.regression(formula, with_levels("North End", other, "South"))


def test_labels_can_be_said_to_differ():
    genotypes = with_levels("AA", "Aa", "aa")
    for term in ("C(g, distinct=True)", "C(g, levels=['aa', 'Aa', 'AA'])"):
        assert ig.regression(f"y ~ {term}", genotypes)[term].shape == (2,)
    assert ig.regression("y ~ g", genotypes.astype({"g": "category"}))["g"].shape == (2,)


@pytest.mark.parametrize(
    "levels", [("A", "A+", "A-"), ("1-2", "12", "1.2x"), ("a1.5", "a15", "a.15"), ("か", "が", "?")]
)
def test_signs_and_digits_keep_labels_apart(levels):
    assert ig.regression("y ~ C(g)", with_levels(*levels))["C(g)"].shape == (2,)


@pytest.mark.parametrize("levels", [("EU", "NA", "SA"), ("Ca", "Na", "K")])
def test_a_code_that_may_be_a_missing_value_is_named(read, levels):
    content = with_levels(*levels).to_csv(index=False)
    with pytest.raises(ig.DataError, match="line 22, which could be a missing value"):
        ig.regression("y ~ g", read(content))
    assert [ig.regression("y ~ g", read(content, missing=words)).recipe["rows"] for words in ([], levels[1:2])] == [
        60,
        40,
    ]


@pytest.mark.parametrize("levels", [("M", "NA", "F"), ("no", "NA", "yes"), ("NO", "NA", "YES")])
def test_among_other_labels_it_is_missing(read, levels):
    assert ig.regression("y ~ g", read(with_levels(*levels).to_csv(index=False))).recipe["rows"] == 40


def test_a_column_is_found_in_any_case_if_only_one_fits(read):
    for data in (DATA.rename(columns=str.upper), read(CSV.upper())):
        assert ig.regression("y ~ .", data).shown() == ["Intercept", "G", "X", "sigma"]
    with pytest.raises(ig.DataError, match="no column 'ab'"):
        ig.regression("y ~ ab", DATA.assign(Ab=DATA.x, AB=-DATA.x))


SURVEY = DATA.assign(y=np.where(DATA.y > 1, "yes", "no"))
QUESTIONS = ["Where do you live?", "How old are you?", "Do you agree?"]


def test_further_rows_of_a_header_are_no_data(read):
    names, data = SURVEY.to_csv(index=False).split("\n", 1)
    codes = ",".join(f'"{{""ImportId"":""QID{i}""}}"' for i in range(3))
    model = ig.regression("y['yes'] ~ g", read("\n".join([names, ",".join(QUESTIONS), codes, data])), "bernoulli")
    assert model.recipe["rows"] == 60 and "Took line 2 and line 3 for part of the header." in model.notes()
    with pytest.raises(ig.DataError, match="Line 2 shares no label"):
        read("g,y\nWhere?,Agreed?\n" + SURVEY[["g", "y"]].to_csv(index=False, header=False))


@pytest.mark.parametrize("wanted", [[], ["g"], ["g", "x", "y"]])
@pytest.mark.parametrize(
    ("top", "merged"),
    [([["g", "x", "y"], []], ["A1:A2", "B1:B2", "C1:C2"]), ([["g", "Measured"], [None, "x", "y"]], ["A1:A2", "B1:C1"])],
)
def test_a_header_merged_over_two_rows(tmp_path, top, merged, wanted):
    book = openpyxl.Workbook()
    for row in [*top, *DATA.values.tolist()]:
        book.active.append(row)
    for cells in merged:
        book.active.merge_cells(cells)
    book.save(tmp_path / "book.xlsx")
    table = read_table(tmp_path / "book.xlsx", wanted)
    assert (table.names, table["g"].row_texts()) == (["g", "x", "y"], DATA.g.tolist())


@pytest.mark.parametrize("label", ["", "Итого"])
def test_a_total_is_known_by_its_figures(read, label):
    with pytest.raises(ig.DataError, match="line 62, holds the sum"):
        read(f"{CSV}{label},{DATA.x.sum():.2f},{DATA.y.sum():.2f}\n")


def test_so_is_a_row_of_means(read):
    with pytest.raises(ig.DataError, match="line 62, holds the mean"):
        read(f"{CSV},{DATA.x.mean():.2f},{DATA.y.mean():.2f}\n")
    assert len(read(f"{CSV}a,{DATA.x.mean():.2f},{DATA.y.mean() + 0.2:.2f}\n")) == 61  # the centre of a design


@pytest.mark.parametrize("data", [DATA, DATA[["g"]]])
def test_another_programs_file_is_named(tmp_path, data):
    data.to_stata(tmp_path / "table.dta")
    with pytest.raises(ig.DataError, match="export it as CSV"):
        read_table(tmp_path / "table.dta")


def test_a_dot_does_not_stand_for_row_names(read):
    for data in (read(DATA.to_csv(index_label="rownames")), DATA.reset_index(names="Unnamed: 0")):
        assert ig.regression("y ~ .", data).shown() == ["Intercept", "g", "x", "sigma"]
    numbered = DATA.assign(t=range(1, 61))
    with pytest.raises(ig.DataError, match=re.escape("Write . - t")):
        ig.regression("y ~ .", numbered)
    assert ["t" in ig.regression(f"y ~ . {sign} t", numbered) for sign in "+-"] == [True, False]


def test_narrow_floats_are_what_they_print_as(tmp_path):
    doses = with_levels(0.1, 0.2, 1.0)
    pl.DataFrame({"y": DATA.y.values, "g": doses.g.values.astype("f4")}).write_parquet(tmp_path / "doses")
    for data in (doses.astype({"g": "f4"}), doses.astype({"g": "Float32"}), read_table(tmp_path / "doses")):
        assert ig.regression("y ~ T(g, 1.0)", data).statement("T(g, 1.0)").labels == (("0.1", "0.2"),)
        slope = ig.regression("y ~ I(g > 0.1)", data).fit(seed=1).mean("I(g > 0.1)")
        assert slope == pytest.approx(DATA.y[20:].mean() - DATA.y[:20].mean(), abs=0.01)


def test_spellings_from_r():
    model = ig.regression("y ~ as.factor(g) + poly(x, 2, raw=TRUE)", DATA)
    assert model["factor(g)"].shape == (2,)
    counts = {"x": [0, 1, 2], "s": [2, 5, 8], "N": [10] * 3}
    assert ig.regression("cbind(s, N - s) ~ x", counts, "binomial").needed_columns() == ["x", "N"]


@pytest.mark.parametrize(
    ("formula", "data", "priors", "message"),
    [
        ("y ~ g - offset(x)", DATA, None, "+ offset(-(x))"),
        ("y ~ g", DATA.assign(g=DATA.g.mask(DATA.g.duplicated())), None, "Fill the labels down"),
        ("y ~ te(x, y)", DATA, None, "s(x, z)"),
        ("y ~ x", DATA.assign(x=DATA.x.astype(str) + " mg"), None, "look like numbers"),
        ("y ~ g", with_levels("none", "10", "20"), None, "write C(g)"),
        ("y ~ x", DATA.assign(y=3 * DATA.x + 1), None, "give y exactly"),
        ("y ~ g", DATA, {"g[b]": ig.Normal(0, 1)}, "share the name 'g'"),
    ],
)
def test_causes_are_named(formula, data, priors, message):
    with pytest.raises(ig.Error, match=re.escape(message)):
        ig.regression(formula, data, priors=priors)


def test_whole_numbers_are_one_level_with_or_without_a_point(read):
    table = read(with_levels("1", "1.0", "2.0").to_csv(index=False))
    assert ig.regression("y ~ 0 + C(g)", table).statement("C(g)").labels == (("1", "2"),)


def test_a_code_that_may_have_lost_its_zeros_is_refused(read):
    table = read(with_levels("007", "7", "8").to_csv(index=False))
    with pytest.raises(ig.DataError, match=r"'007' \(line 2\) and '7' \(line 22\), which may be one label"):
        ig.regression("y ~ (1 | g)", table)
    assert ig.regression("y ~ (1 | C(g, distinct=True))", table)["1|C(g, distinct=True)"].size == 3


def test_dates_in_a_file_do_not_become_a_factor(read):
    with pytest.raises(ig.DataError, match="holds dates"):
        ig.regression("y ~ g", read(DATA.assign(g=pd.date_range("2020", periods=30).repeat(2)).to_csv(index=False)))
