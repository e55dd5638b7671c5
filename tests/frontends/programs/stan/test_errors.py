"""Faulty programs and data give an error with a place, and never a traceback."""

import random
import re

import pytest
from frontends.programs.stan.idioms import DATA, IDIOMS, program

import integrand as ig


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("y ~ normal(m, 1)", "Expected ';'"),
        ("y ~ normal(mm, 1);", "mm is not declared"),
        ("y ~ nromal(m, 1);", "Did you mean normal"),
        ("if (0) target += lamb(m);", "lamb is not defined"),
        ("target += bessel_first_kind(1, m);", "bessel_first_kind is not supported"),
        ("complex z;", "complex is not supported"),
        ("tuple(real, real) t = (m, m); target += t;", "A tuple cannot be used here"),
        ("y[1] = 2;", "y cannot be changed here"),
        ("target += normal_rng(0, 1);", "normal_rng cannot be used here"),
        ("for (i in 1:N) y[i + 1] ~ normal(m, 1);", "The subscript of y is 13, but it must be from 1 to 12"),
        ("int n = m;", "n needs int here, but the right side is real"),
        ("y ~ normal(head(y, 3), 1);", r"normal cannot take \(vector of size 12, vector of size 3, int\)"),
        ("target += y * y;", r"\* cannot take vector.*write \.\*"),
        ("vector[N] u; for (i in 2:N) u[i] = m; y ~ normal(2 * u, 1);", r"u\[1\] is NaN, or is read before"),
        ("y ~ poisson(m);", "poisson is for whole numbers"),
        ("k ~ binomial(m, 9);", "takes the number of trials first"),
        ("m ~ normal(0, 1 / 5);", r"sd is 0(.|\n)*1 / 5 is 0"),
        ("if (m) {", "This brace is never closed"),
        ("target += rows(m);", "rows cannot take"),
        ("k ~ bernoulli_logit(m);", r"k\[2\] is 2"),
        ('if (N > 3) reject("too many: ", N);', "rejects these data.*too many"),
        ("real x = m; while (x < 1) x += 1;", "while loop whose length depends on unknowns"),
        ("for (i in 1:2000000000) target += m;", "past the limit"),
        ("matrix[100000, 100000] x;", "past the limit"),
        ("target += " + "(" * 99 + "m" + ")" * 99 + ";", "nested past the limit"),
    ],
)
def test_a_faulty_program_is_refused_at_its_line(model, message):
    with pytest.raises(ig.Error, match=rf"line 5, column \d+: .*{message}"):
        ig.from_stan(program("real m;", model), DATA)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"N": 11}, "y is declared of size 11, but has size 12"),
        ({"k": [0.5] * 12}, r"k\[1\] is 0.5, but it is declared int"),
        ({"group": [1] * 11 + [4]}, r"group\[12\] is 4, but it must be at most 3"),
        ({"y": None, "Y": [1]}, "y is not in the data. Did you mean Y"),
    ],
)
def test_data_are_checked_against_their_declarations(change, message):
    data = {name: value for name, value in (DATA | change).items() if value is not None}
    with pytest.raises(ig.DataError, match=f"line 2, .*{message}"):
        ig.from_stan(program("real m;", "y ~ normal(m, 1);"), data)


def test_a_refusal_counts_elements_from_one():
    code = program("vector[2] b;", "target += -square(b[1]); target += log_inv_logit(b[2]) * inv_logit(b[1]);")
    with pytest.raises(ig.ImproperPosteriorError, match=r"b\[2\]"):
        ig.from_stan(code, DATA).fit(seed=1)


TOKENS = [re.findall(r"\w+(?:\.\d+)?|[+<>=!.][=*]|\S", code) for code, _ in IDIOMS.values()]


def mutated(seed):
    """A token or two is dropped, or replaced by one of its own kind."""
    rng = random.Random(seed)
    tokens = [*rng.choice(TOKENS)]
    for _ in range(rng.choice([1, 1, 2])):
        place, pool = rng.randrange(len(tokens)), rng.choice([tokens, rng.choice(TOKENS)])
        alike = [token for token in (*pool, "0", "-1", "1e400") if token[-1].isalnum() == tokens[place][-1:].isalnum()]
        tokens[place] = " " if rng.random() < 0.1 else rng.choice([token for token in alike if token != " "])
    return " ".join(tokens)


@pytest.mark.slow
def test_a_mutated_program_is_read_or_refused_with_a_place():
    outcomes = []
    for seed in range(400):
        try:
            outcomes.append(bool(ig.from_stan(mutated(seed), DATA).statements))
        except ig.Error as error:
            assert re.search(r"line \d+, column \d+", str(error))
    assert len(outcomes) > 10
