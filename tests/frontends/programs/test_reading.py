"""Programs and data as people keep them, and what is said when they are wrong."""

import re

import numpy as np
import pandas as pd
import pytest
from frontends.programs.idioms import IDIOMS

import integrand as ig
from integrand.frontends.programs.data import as_numbers, read_data

NA = np.nan
Y = [[1, 2, NA], [-4, 5, 0.06]]
SPELLINGS = {
    "dump": '"N" <- 2L\n`y` <-\nstructure(c(1, -4, 2, 5, NA, 6e-2), .Dim = as.integer(c(2,\n3)))',
    "dump of R 4": "N = 2; y <- structure(c(1, -4, 2, 5, NA_real_, .06), dim = 2:3, dimnames = list(c('a','b'), NULL))",
    "list": "# data\nlist(N=2, y = structure(\n.Data = c(1, 2, NA, # first\n-4, 5, 6.0E-2), .Dim = c(2, 3)))",
    "dput": "list(N = 2, y = structure(c(1, -4, 2, 5, NA, 0.06), .Dim = c(2L, 3L)))",
    "assigned list": "data <- list('N' = 2, y = structure(c(1, -4, 2, 5, NA, 0.06), dim = c(2, 3)))",
    "chains": "list(list(N = 2, y = structure(.Data = c(1, 2, NA, -4, 5, 0.06), .Dim = c(2, 3))), list(N = 3))",
    "columns": "list(N = 2)\ny[,1]\ty[, 3] y[,2] # study\n1 NA 2 # Smith 1999\n-4 .06\n5\nEND\n\x1a",
    "json": '{"N": 2, "y": [[1, 2, null], [-4, 5, 0.06]]}',
    "json of R": '{"N": 2, "y": [[1, 2, "NA"], [-4, 5, 0.06]]}',
    "typeset": "list(“N” = 2,\u00a0y = structure(.Data = c(1, 2, NA, – 4, 5, 6.0E−2), .Dim = c(2, 3)))",
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_every_spelling_of_the_data_gives_the_same_arrays(name):
    found = read_data(SPELLINGS[name])
    assert found.keys() == {"N", "y"} and found["N"] == 2
    np.testing.assert_array_equal(as_numbers("y", found["y"]), Y)


def test_a_name_after_a_number_is_not_its_suffix():
    assert read_data("W <- 100\nL <- 24L\nM <- 3") == {"W": 100, "L": 24, "M": 3}


def test_json_may_spell_out_what_is_not_finite():
    found = read_data('{"y": ["NaN", "inf", "-Infinity", "+Inf"]}')
    np.testing.assert_array_equal(as_numbers("y", found["y"]), [NA, np.inf, -np.inf, np.inf])


def test_columns_may_have_several_subscripts():
    np.testing.assert_array_equal(read_data("y[,1,2] y[,1,1]\n1 2\n3 4\nEND")["y"], [[[2, 1]], [[4, 3]]])


def test_sources_combine_and_only_what_is_used_must_be_numbers():
    frame = pd.DataFrame({"x": [1, None], "town": ["Leeds", "York"]})
    model = ig.from_bugs("model { a <- sum(x[]) + n }", [frame, "x <- c(NA, 5)", {"n": 2}])
    assert model["a"].value == 8 and "does not use town" in model.notes()[0]


CLEAN = "model {\n  # the ± effect\n  effect ~ dnorm(-1, 1.0E-6) I(, 4)\n  fit <- effect * 2 - 1\n}\n"
TYPESET = "model {\n  eﬀect ∼ dnorm(−1, 1.0E – 6)I(, 4)\u2028\u00a0ﬁt < − eﬀect ∗ 2 − 1\u200b\n}"


@pytest.mark.parametrize(
    "content",
    [
        TYPESET.encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r").encode("utf-16"),
        CLEAN.replace("-", "–").encode("cp1252"),
        CLEAN.replace("model", "/* a\ntitle */ model;").replace(" I(", " %_% I(").replace("<-", "=").encode(),
        CLEAN.replace("model", "MODEL Effects").encode(),
        CLEAN.replace("model", "effects.model <- function()").encode(),
    ],
)
def test_a_program_reads_the_same_however_it_was_saved(content, tmp_path):
    (path := tmp_path / "model.txt").write_bytes(content)
    assert repr(ig.from_bugs(path)) == repr(ig.from_bugs(CLEAN))


@pytest.mark.parametrize(("text", "total", "is_noted"), [("1:n-1", 6, True), ("1+1:n", 9, True), ("1:(n-1)", 6, False)])
def test_a_range_binds_as_in_winbugs_and_says_so(text, total, is_noted):
    model = ig.from_bugs(f"model {{ a <- sum({text}) }}", {"n": 4})
    assert model["a"].value == total and ("WinBUGS" in model.notes()[0]) == is_noted


DATA = {"y": [1, 2, 3], "x": [1, NA, 0], "M": np.eye(2), "Z": 1}
MISTAKES = {
    "mu ~ dnorm(0, 1)  a <- Mu": "column 26: Mu is neither in the data nor defined by a relation. Did you mean mu?",
    "a ~ dnrom(0, 1)": "No distribution called dnrom is supported. Did you mean dnorm?",
    "a <- sqr(2)": "Did you mean sqrt?",
    "a ~ dnorm(0)": "Write dnorm(mean, precision)",
    "a ~ dnorm(0, sd = 1)": "Named arguments are not supported",
    "a ~ dnorm(0, 1)  b <- cut(a)": "cut is not supported",
    "y[1] ~ dsum(1, 2)": "last term of dsum must be a random node",
    "if (Z) { a <- 1 }": "Use step or ifelse",
    "for (i in 1:4) { a[i] <- y[i] }": "The subscript of y is 4 when i = 4, but it must be from 1 to 3",
    "a <- y[x[3]]": "Codes must count from 1",
    "a <- y[1.5]": "must be a whole number, but this is 1.5",
    "a <- M[1]": "M has 2 by 2 elements, so it needs 2 subscripts",
    "a[1] <- 1\na[1] <- 2": "line 3, column 1: a[1] is defined here and on line 2",
    "for (i in 1:2) { a ~ dnorm(0, 1) }": "a is defined more than once",
    "y[2] <- 1": "y[2] is defined here, but is also given in the data",
    "a ~ dexp(1)  b <- a  b ~ dexp(1)": "b is defined both by <- and by ~",
    "a ~ dnorm(b, 1)  b <- a + 1": "a depends on itself, through b",
    "a <- a + 1": "a depends on itself",
    "for (i in 1:3) { y[i] ~ dnorm(x[i], 1) }": "x[2] is needed when i = 2, but is NA in the data",
    "a[2] <- 1  b <- sum(a[])": "a[1] is needed, but no relation defines it",
    "n ~ dpois(1)  for (i in 1:n) { a[i] <- 1 }": "n sets a loop, a range or a size",
    "u ~ dunif(1, 3)  a <- y[u]": "A subscript of y is continuous",
    "for (i in 1:3) { a[i] ~ dnorm(0, 2 - i) }": "precision of dnorm must be a finite number above 0, but it is 0",
    "p ~ dunif(0, 1)  for (i in 1:3) { y[i] ~ dbin(p, 2) }": "y[3] is 3, which dbin cannot give",
    "a ~ dnorm(y[], 1)": "The mean of dnorm must be a single number, but it has 3 elements",
    "y[] ~ dnorm(0, 1)": "Write a loop",
    "a[1:2] <- y[]": "The left side has 2 elements, but the right side has 3",
    "a[1:2] ~ dmnorm(y[1:2], -M)": "symmetric and positive definite",
    "a ~ dnorm(0, 1)  z ~ dnorm(a, 1)": "z is not in the data, which have an unused Z",
    "Z ~ dinterval(y[1], 2)": "These data are impossible",
    "a ~ dnorm(0, 1": "Expected ')', but found '}'",
    "for (i in 1:2) { a[i] <- 1": "This brace is never closed",
    "a <- 1 } list(n = 1": "give data and starts separately",
    "for (i in 1:1e5) { for (j in 1:1e5) { a[i, j] <- 1 } }": "past the limit of 50,000,000",
    "a[1e12] <- 1": "past the limit of 50,000,000",
    f"a <- {'(' * 99}1{')' * 99}": "nested past the limit",
}


@pytest.mark.parametrize("body", MISTAKES, ids=lambda body: body[:40])
def test_a_mistake_is_placed_and_explained(body):
    with pytest.raises(ig.Error, match=r"^The program, line \d, column \d+: ") as caught:
        ig.from_bugs(f"model {{\n  {body}\n}}", DATA)
    assert MISTAKES[body] in str(caught.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("list(y = c(1, 2 3))", "column 17: Expected ','"),
        ("y <- system('ls')", "nothing in a data file is run"),
        ("list(y = structure(.Data = c(1, 2, 3), .Dim = c(2, 2)))", "has 3 values, but its .Dim is 2 by 2"),
        ("list(y = structure(.Data = c(1, 2), .dim = c(1, 2)))", "are called .Dim"),
        ("x[] y[]\n1 2\n3\n4 5\n6\nEND", "line 3, column 1: This row has 1 values under 2 headings"),
        ("x[] y[]\n1,5 2\nEND", "Expected a number or END"),
        ('{"y": [1, 2}', "This is not JSON"),
        ("y <- 1\ny <- 2", "y is given twice"),
        ("y <- 1:1e12", "past the limit"),
    ],
)
def test_a_mistake_in_the_data_is_explained(text, message):
    with pytest.raises(ig.DataError, match=re.escape(message)):
        read_data(text)


@pytest.mark.slow
def test_a_long_sum_and_a_long_line_of_names_do_not_recurse():
    chain = "\n".join(f"a{k} <- a{k + 1} + 1" for k in range(1100))
    assert ig.from_bugs(f"model {{ {chain}\na1100 <- {' + '.join(['1'] * 1500)} }}")["a0"].value == 2600


def mutated(text, rng):
    tokens = re.findall(r"[\w.]+|<-|\s+|\S", text)
    places = [k for k, token in enumerate(tokens) if not token.isspace()]
    place, other = rng.choice(places, 2)
    alike = [token for token in tokens if token[0].isalpha() == tokens[place][0].isalpha()]
    odd = ["", "0", "-1", "1e9", "0.5", "NA", "[]", "1:2", "1/0"]
    tokens[place] = rng.choice([tokens[other], rng.choice(alike), rng.choice(alike), rng.choice(odd)])
    return "".join(tokens)


def outcome(read, *arguments):
    try:
        return read(*arguments)
    except ig.Error as error:
        return error


@pytest.mark.slow
def test_mutated_programs_and_data_give_a_model_or_an_error():
    rng = np.random.default_rng(0)
    found = [outcome(ig.from_bugs, mutated(text, rng), data) for text, data in [f() for f in IDIOMS.values()] * 10]
    assert 5 < sum(isinstance(x, ig.Model) for x in found) < len(found)
    found = [outcome(read_data, mutated(text, rng)) for text in [*SPELLINGS.values()] * 50]
    assert 5 < sum(isinstance(x, dict) for x in found) < len(found)
