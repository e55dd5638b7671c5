"""The vectorised lowering, against the scalar interpreter and against models written by hand."""

import math

import numpy as np
import pytest
from frontends.programs.idioms import IDIOMS
from frontends.programs.scalar_bugs import disagreement

from integrand import graph as g
from integrand.frontends.programs.bugs import from_bugs
from integrand.ir.statements import problem_of

CONSTANTS = {"latent_utilities": math.log(2)}  # one order of the cutpoints stands for both


def assert_agrees(program, data, constant=0.0, points=2):
    model, rng = from_bugs(program, data), np.random.default_rng(0)
    for _ in range(points):
        ours, naive = disagreement(model, program, data, rng)
        assert ours - constant == pytest.approx(naive, rel=1e-9, abs=1e-7), program


@pytest.mark.parametrize("name", IDIOMS)
def test_idioms_agree_with_the_scalar_interpreter(name):
    assert_agrees(*IDIOMS[name](), CONSTANTS.get(name, 0.0), points=1)


def nodes(model):
    return len(g.walk([problem_of(model.statements).log_density]))


@pytest.mark.parametrize(
    "name", ["occupancy", "counts_on_a_walk", "moving_average_errors", "nested_offsets", "network_of_trials"]
)
def test_the_graph_does_not_grow_with_the_data(name):
    assert nodes(from_bugs(*IDIOMS[name](12))) <= nodes(from_bugs(*IDIOMS[name](3))) + 5


class RandomProgram:
    """Arrays in turn, each of a random form and made from earlier ones. The relations are then shuffled."""

    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        self.data = {"n": rng.integers(1, 4, 4), "x": rng.normal(size=(4, 3)), "g": rng.integers(1, 5, 4)}
        self.terms = ["x[{i},{j}]", "{i}", "0.5", "sum(x[{i},1:n[{i}]])"]
        self.relations = []
        for number in range(6):
            form = rng.choice(["scalar", "vector", "pieces", "matrix", "ragged", "chain", "choice", "long"])
            getattr(self, form)(f"v{number}")
        self.data["y"] = np.where(rng.random((4, 3)) < 0.2, np.nan, rng.normal(size=(4, 3)))
        self.relations.append(f"for (j in 1:3) {{ for (i in 1:4) {{ y[i,j] ~ dnorm({self.value('i', 'j')}, 2) }} }}")
        self.text = "model {\n" + "\n".join(rng.permutation(self.relations)) + "\n}"

    def value(self, i=None, j=None, depth=2):
        rng = self.rng
        if not depth:
            term = self.terms[-1 - min(rng.geometric(0.2) - 1, len(self.terms) - 1)]
            i = rng.choice([i, i, f"g[{i}]", f"(5 - {i})"]) if i else rng.integers(1, 5)
            return term.format(i=i, j=j or rng.integers(1, 4))
        form = rng.choice(["{} + {}", "sin({}) * ({})", "{} - ({}) / 2", "max({}, {})", "ifelse({} > 0.3, {}, 1)"])
        return form.format(self.value(i, j, depth - 1), self.value(i, j, depth - 1))

    def relation(self, target, value):
        forms = ["{} <- {}", "logit({}) <- {}", "{} ~ dnorm({}, 2)", "{} ~ dgamma(2, 1 + abs({}))"]
        return self.rng.choice([*forms, "{} ~ dlogis(sin({}), 1) T(-1,)"]).format(target, value)

    def scalar(self, name):
        self.relations.append(self.relation(name, self.value()))
        self.terms.append(name)

    def vector(self, name):
        self.relations.append(f"for (i in 1:4) {{ {self.relation(f'{name}[i]', self.value('i'))} }}")
        self.terms += [f"mean({name}[])", f"prod({name}[1:{{i}}])", f"{name}[{{i}}]"]

    def pieces(self, name):
        self.relations.append(self.relation(f"{name}[1]", self.value()))
        self.relations.append(f"for (i in 1:3) {{ {self.relation(f'{name}[5-i]', self.value('i'))} }}")
        self.terms += [f"inprod({name}[1:3], x[{{i}},])", f"{name}[{{i}}]"]

    def matrix(self, name):
        relation = self.relation(f"{name}[i,j]", self.value("i", "j"))
        self.relations.append(f"for (j in 1:3) {{ for (i in 1:4) {{ {relation} }} }}")
        self.terms += [f"sd({name}[,{{j}}] + x[,1])", f"{name}[{{i}},] %*% x[2,]", f"{name}[{{i}},{{j}}]"]

    def ragged(self, name):
        relation = self.relation(f"{name}[i,j]", self.value("i", "j"))
        self.relations.append(f"for (i in 1:4) {{ for (j in 1:n[i]) {{ {relation} }} }}")
        self.terms += [f"{reduce}({name}[{{i}},1:n[{{i}}]])" for reduce in ("mean", "min", "sum")]

    def chain(self, name):
        self.relations.append(f"for (i in 1:4) {{ {self.relation(f'{name}[i,1]', self.value('i'))} }}")
        relation = self.relation(f"{name}[i,j]", f"sin({name}[g[i],j-1]) + {self.value('i', 'j')}")
        self.relations.append(f"for (i in 1:4) {{ for (j in 2:3) {{ {relation} }} }}")
        self.terms.append(f"{name}[{{i}},{{j}}]")

    def choice(self, name):
        self.data[name] = np.where(self.rng.random(4) < 0.6, np.nan, self.rng.integers(1, 4, 4))
        self.relations.append(f"for (i in 1:4) {{ {name}[i] ~ dcat(abs(x[i,])) }}")
        self.terms += [term.replace("{j}", f"{name}[{{i}}]") for term in self.terms if "[{i},{j}]" in term]

    def long(self, name):
        lag = self.rng.integers(1, 3)
        self.relations.append(f"for (t in 1:{lag}) {{ {self.relation(f'{name}[t]', self.value('t'))} }}")
        self.relations.append(
            f"for (t in {lag}:39) {{ {name}.m[t] <- sin({name}[t] + t) / 3 - {name}[t-{lag}+1] / 2 }}"
        )
        relation = self.rng.choice(["{} <- {}", "{} ~ dnorm({}, 2)"]).format(
            f"{name}[t]", f"{name}.m[t-1] + {self.value()}"
        )
        self.relations.append(f"for (t in {lag + 1}:40) {{ {relation} }}")
        self.terms.append(f"{name}[35 + {{i}}]")


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(25))
def test_random_programs_agree_with_the_scalar_interpreter(seed):
    program = RandomProgram(seed)
    assert_agrees(program.text, program.data, points=1)


def test_a_last_chance_of_entry_that_rounds_above_one_is_one():
    m = from_bugs("model { b[1:3] ~ ddirch(a[])  y ~ dbern(b[3] / (1 - sum(b[1:2]))) }", {"a": np.ones(3), "y": 1})
    shares = np.random.default_rng(0).dirichlet(np.ones(3), 50)
    assert (shares[:, 2] / (1 - shares[:, :2].sum(1)) > 1).any()
    np.testing.assert_allclose(m.log_density({"b": shares}), np.log(2))
