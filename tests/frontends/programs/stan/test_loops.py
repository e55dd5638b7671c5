"""Random programs of loops, against the same statements run one by one on floats, as Python."""

import math
import random
import re

import numpy as np
import pytest
from scipy import signal

import integrand as ig
from integrand import graph as g

N = 14


def sizes(k):
    return {"u": (N,), "w": (N,), "small": (k,), "table": (N, k), "s": (), "r": (), "spare": (N * N * 27,)}


class Writer:
    """Writes each statement in both languages. In Python, arrays have an unused element 0."""

    def __init__(self, seed):
        self.random, self.names = random.Random(seed), iter(range(10**6))
        self.k = 13 if seed % 2 else 3  # the longest inner loop, which may be long enough to scan
        self.sizes = sizes(self.k)

    def subscript(self, length, counters):
        options = [str(self.random.randint(1, length))]
        for name, (low, high) in counters.items():
            fitting = [
                f"{name} + {shift}" for shift in (0, 0, 0, -1, -1, -2, 1) if low + shift >= 1 and high + shift <= length
            ]
            options += 2 * fitting + [f"group[{name}]"] * (high <= N) + [f"{length + 1} - {name}"] * (high <= length)
        return self.random.choice(options)

    def element(self, name, counters):
        subscripts = (
            ["position"] if name == "spare" else [self.subscript(n, counters) for n in self.sizes.get(name, (N,))]
        )
        return f"{name}[{', '.join(subscripts)}]" if subscripts else name

    def expression(self, counters, depth=2):
        if not depth or self.random.random() < 0.25:
            return self.element(self.random.choice([*self.used, "x", "y"]), counters)
        a, b = (self.expression(counters, depth - 1) for _ in range(2))
        return self.random.choice([f"0.5 * ({a} + {b})", f"tanh({a} * {b})", f"sin({a}) - 0.3 * {b}"])

    def statement(self, counters, depth):
        kind = self.random.choice(["set"] * 4 + ["add", "term", "move"] + ["for", "if", "if", "exit"] * (depth > 0))
        value, place = self.expression(counters), self.element(self.random.choice(self.used), counters)
        if not counters or (kind == "for" and len(counters) < 2):
            return self.loop(counters, depth)
        counter = self.random.choice([*counters])
        is_small = self.random.choice([f"y[{counter}] > 0.3", f"{counter} < 4", f"x[{counter}] > 0.2"])
        if kind == "if":
            (a, b), (c, e) = self.block(counters, depth - 1), self.block(counters, depth - 1)
            return f"if ({is_small}) {a} else {c}", [f"if {is_small}:", *b, "else:", *e]
        if kind == "exit" and not is_small.startswith("x"):
            word = self.random.choice(["continue", "break"])
            return f"if ({is_small}) {word};", [f"if {is_small}: {word}"]
        if kind == "term":
            left = self.element("y", counters)
            return f"{left} ~ normal({value}, 2);", [f"target += normal({left}, {value}, 2)"]
        line = "position += 1" if kind == "move" else f"{place} {'+=' if kind == 'add' else '='} {value}"
        return f"{line};", [line]

    def block(self, counters, depth):
        parts = [self.statement(counters, depth) for _ in range(self.random.randint(1, 3))]
        return "{ " + " ".join(stan for stan, _ in parts) + " }\n", [
            f"  {line}" for _, lines in parts for line in lines
        ]

    def loop(self, counters, depth):
        name, low = f"i{next(self.names)}", self.random.choice([1, 1, 2, 3])
        outer, k = next(iter(counters), None), self.k
        last, high = self.random.choice([(k, k), (f"group[{outer}]", k), (f"{outer} - 1", N - 1)]) if outer else (N, N)
        stan, python = self.block(counters | {name: (low, high)}, depth - 1)
        return f"for ({name} in {low}:{last}) {stan}", [f"for {name} in range({low}, {last} + 1):", *python]

    def program(self):
        self.used = self.random.sample([*self.sizes], self.random.randint(1, 3))
        return self.block({}, 3)


def normal(x, mean, sd):
    return -0.5 * ((x - mean) / sd) ** 2 - math.log(sd * math.sqrt(2 * math.pi))


def check_program(seed, is_generated=False):
    """Among the generated quantities, a loop that cannot run all at once is run on the draws."""
    rng, writer = np.random.default_rng(seed), Writer(seed)
    (stan, python), shapes = writer.program(), writer.sizes
    data = {"y": rng.normal(size=N), "group": rng.integers(1, writer.k + 1, N), "x": rng.normal(size=N)}
    weights = {name: rng.normal(size=shape) for name, shape in shapes.items()}
    declared = {
        name: f"array[{', '.join(map(str, shape))}] real" if shape else "real" for name, shape in shapes.items()
    }
    body = f"""
      {" ".join(f"{type_} {name} = {name}0;" for name, type_ in declared.items())}  int position = 1;
      x ~ normal(0, 1);
      {stan}
      target += position + s + r / 3;
      {" ".join(f"target += dot_product(to_array_1d({x}), to_array_1d({x}0));" for x in shapes if shapes[x])}"""
    block = f"model {{ {body} }}"
    if is_generated:
        body = re.sub(r"(\w+(?:\[[^~;{}]*\])?) ~ normal\(", r"target += normal_lpdf(\1 | ", body)
        block = f"generated quantities {{ real total = 0; {{ {body.replace('target', 'total')} }} }}"
    model = ig.from_stan(
        f"""data {{ vector[{N}] y; array[{N}] int group; {" ".join(f"{x} {name}0;" for name, x in declared.items())} }}
        parameters {{ vector[{N}] x; }} {block}""",
        data | {f"{name}0": values for name, values in weights.items()},
    )
    point = {model["x"]: np.stack([-data["x"], data["x"]])}
    if is_generated:
        for statement in model.statements[1:-1]:
            point[statement.expression] = statement.distribution.at(point, ()).draw(rng, (2,))
        terms = [model["total"]]
    else:
        terms = [factor.log_density for statement in model.statements for factor in statement.factors]
        terms += [statement.expression for statement in model.statements if not statement.factors]  # a constant

    state = {name: np.pad(x, (1, 0)) if x.ndim else float(x) for name, x in (data | weights).items()}
    state |= {"position": 1, "target": 0, "normal": normal, "sin": math.sin, "tanh": math.tanh}
    exec("\n".join(["if True:", *python]), state)
    expected = state["target"] + state["position"] + state["s"] + state["r"] / 3 + normal(data["x"], 0, 1).sum()
    expected += sum((state[name] * np.pad(x, (1, 0))).sum() for name, x in weights.items() if x.ndim)
    assert sum(g.evaluate(terms, point))[1] == pytest.approx(expected, rel=1e-13, abs=1e-9), stan


@pytest.mark.slow
def test_random_loops_give_what_running_them_in_turn_gives():
    for seed in range(60):
        check_program(seed, is_generated=seed % 3 == 0)


def nodes(code, n):
    data = {"n": n, "y": np.sin(np.arange(n)), "sizes": np.full(n // 2, 2)}
    model = ig.from_stan(
        "data { int n; vector[n] y; array[n %/% 2] int sizes; } parameters { real a; vector[n] z; }"
        f"model {{ vector[n] m; real t; int at = 1; {code} }}",
        data,
    )
    return len(g.walk(factor.log_density for statement in model.statements for factor in statement.factors))


@pytest.mark.parametrize(
    "code",
    [
        "for (i in 1:n) { t = a * z[i]; if (y[i] > 0) y[i] ~ normal(t, 1); else target += t; }",
        "t = 0; for (i in 1:n) t = t + z[i] * y[i]; target += sin(t);",
        "m[1] = a; for (i in 2:n) m[i] = tanh(m[i - 1]) + z[i]; y ~ normal(m, 1);",
        "for (i in 1:n) { m[i] = i < 3 ? a : a * m[i - 2] + y[i - 1]; y[i] ~ normal(m[i], 1); }",
        "t = a; for (i in 1:n) { y[i] ~ normal(t, 1); t += a * (y[i] - t); }",
        "for (k in 1:size(sizes)) { segment(y, at, sizes[k]) ~ normal(z[k], 1); at += sizes[k]; }",
        "for (k in 1:size(sizes)) for (j in 1:sizes[k]) { m[at] = a * z[k]; at += 1; } y ~ normal(m, 1);",
        "for (k in 1:size(sizes)) { t = a; for (j in 1:(n - k)) { y[j] ~ normal(t, 1); t += z[k] * (y[j] - t); } }",
        "vector[2] q = [a, a]'; for (i in 1:n) { at = 1 + (y[i] > 0); y[i] ~ normal(q[at], 1); q[at] *= z[i]; }",
        "m[1] = a; for (i in 2:n) { t = 0; for (j in 1:(i - 1)) t += m[j] * z[i - j]; m[i] = t; } y ~ normal(m, 1);",
        "for (i in 1:n) { m[i] = y[i]; for (j in 1:6) if (i > j) m[i] -= z[j] * m[i - j]; } target += sum(m);",
        "for (i in 1:n) { m[1] = z[i]; for (j in 2:3) m[j] = sin(m[j - 1]); y[i] ~ normal(m[3], 1); }",
        "for (i in 1:n) { at = y[i] > 0 ? 1 : at + 1; y[i] ~ normal(z[at], 1); }",
    ],
)
def test_the_graph_does_not_grow_with_the_data(code):
    assert nodes(code, 400) == nodes(code, 40)


def test_a_recurrence_may_write_ahead_in_all_its_steps_but_the_last():
    n, a = 200, 0.6
    code = """data { int n; vector[n] y; array[n] int lags; } parameters { real a; } model {
      matrix[n, 2] past = rep_matrix(0, n, 2); vector[n] e;
      for (t in 1:n) { e[t] = y[t] - a * sum(past[t]); for (k in 1:lags[t]) past[t + 1, k] = e[t + 1 - k]; }
      target += -dot_self(e); }"""
    y = np.sin(np.arange(n))
    model = ig.from_stan(code, {"n": n, "y": y, "lags": [1, *[2] * (n - 2), 0]})
    assert model.log_density({"a": a}) == pytest.approx(-np.sum(signal.lfilter([1], [1, a, a], y) ** 2))
    (scan,) = (x for x in g.walk([model.statements[1].expression]) if x.operation.body)
    assert scan.size < 10 * n  # no state holds the whole of an array


def test_animals_with_one_history_share_its_probability():
    code = """data { int n; array[n] int last; } parameters { vector<lower=0, upper=1>[11] phi; } model {
      for (i in 1:n) { vector[12] chi; chi[12] = 1;
        for (t in 1:11) chi[12 - t] = 1 - phi[12 - t] + 0.6 * phi[12 - t] * chi[13 - t];
        target += log(chi[last[i]]); } }"""
    last, phi, chi = np.arange(2200) % 11 + 1, np.linspace(0.3, 0.9, 11), np.ones(12)
    for t in reversed(range(11)):
        chi[t] = 1 - phi[t] + 0.6 * phi[t] * chi[t + 1]
    (factor,) = ig.from_stan(code, {"n": len(last), "last": last}).statements[1].factors
    (found,) = g.evaluate_at([factor.pooled_log_density], dict.fromkeys(factor.variables, phi))
    assert found == pytest.approx(np.log(chi[last - 1]).sum())
    assert g.work(factor.pooled_log_density) < 300
