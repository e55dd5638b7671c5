"""Each package imports only from those before it, and start-up loads only what is used."""

import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import pytest

import integrand as ig

ROOT = Path(ig.__file__).parent
LAYERS = [
    "runtime", "files", "linalg", "graph", "codegen", "distributions", "ir", "numerics", "engines", "plan", "queries",
    "checking", "priors", "elicit", "output", "api", "tables", "frontends", "cli", "__main__",
]  # fmt: skip


def module_name(path):
    parts = path.relative_to(ROOT).with_suffix("").parts
    return parts[:-1] if parts[-1] == "__init__" else parts


MODULES = {module_name(path): path for path in ROOT.rglob("*.py")}


def imports(module):
    """The modules of the package that it names anywhere, within functions and for type checkers too."""
    package = MODULES[module].relative_to(ROOT).parts[:-1]
    for node in ast.walk(ast.parse(MODULES[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.level:
            source = (*package[: len(package) - node.level + 1], *filter(None, (node.module or "").split(".")))
            yield from ((*source, x.name) if (*source, x.name) in MODULES else source for x in node.names)
        elif isinstance(node, ast.ImportFrom | ast.Import):
            names = [node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]
            assert not any(name.split(".")[0] == "integrand" for name in names), f"{module} has an absolute import"


@pytest.fixture(scope="module")
def graph():
    return {module: set(imports(module)) - {()} for module in MODULES if module}


@pytest.mark.slow
def test_packages_import_only_from_earlier_ones(graph):
    later = [(a, b) for a, used in graph.items() for b in used if LAYERS.index(b[0]) > LAYERS.index(a[0])]
    assert later == []


def test_no_files_import_one_another_in_a_circle(graph):
    """Otherwise the sorter raises an error that names the circle."""
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(graph)


def test_every_public_name_resolves_and_is_listed_for_type_checkers():
    stub = ast.parse((ROOT / "__init__.pyi").read_text(encoding="utf-8"))
    (listed,) = [ast.literal_eval(node.value) for node in stub.body if isinstance(node, ast.Assign)]
    assert sorted(listed) == sorted(ig.__all__)
    assert all(getattr(ig, name) is not None for name in listed)


HEAVY = ["scipy.stats", "pandas", "matplotlib", "arviz_stats"]
COMPILERS = ["numba", "llvmlite"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("import integrand", ["numpy"]),
        ("import integrand; integrand.Model()", ["scipy", *HEAVY, *COMPILERS]),
        *[
            (f"import textbook; str(textbook.model('{case}').fit(seed=1))", HEAVY + COMPILERS)
            for case in ("newcomb", "bioassay_flat", "mvn_niw", "eight_schools")
        ],
        ("import textbook; str(textbook.model('bioassay_flat').fit(seed=1, method='nuts'))", [*HEAVY, "numba"]),
    ],
)
def test_start_up_loads_only_what_is_used(code, absent):
    if "nuts" in code:
        exec(code)  # which leaves the loops compiled
    probe = f"{code}\nimport sys\nprint(*[name for name in {absent} if name in sys.modules])"
    run = subprocess.run([sys.executable, "-c", probe], cwd=Path(__file__).parent, capture_output=True, text=True)
    assert (run.returncode, run.stdout.strip()) == (0, ""), run.stderr
