"""The documentation's code runs, its links resolve, and the gallery shows what its scripts print."""

import re
import runpy
import shlex
from pathlib import Path
from types import SimpleNamespace

import matplotlib.pyplot as plt
import pytest
from click.testing import CliRunner

from integrand.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("docs/internals/*.md"))]
GALLERY_PAGES = sorted(ROOT.glob("docs/gallery/*.md"))
SCRIPTS = sorted(path.stem for path in ROOT.glob("examples/gallery/*.py"))
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
NUMBER = re.compile(r"(?<![\w.])-?\d+(?:\.\d+)?(?:e[-+]\d+)?")
LARGEST_PICTURE = 60_000

gallery = SimpleNamespace(**runpy.run_path(str(ROOT / "examples" / "build_gallery.py")))


def text(page):
    return page.read_text(encoding="utf-8")


def prose(page):
    return FENCED.sub("", text(page))


def python_blocks(page):
    """Each is padded to its place in the page, so that a traceback gives the page's line."""
    source = text(page)
    blocks = (block for block in FENCED.finditer(source) if block[1] == "python")
    return ["\n" * source.count("\n", 0, block.start(2)) + block[2] for block in blocks]


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    if not anchor or not target.exists():
        return target.exists()
    return anchor in map(gallery.slug, re.findall(r"^#+ (.*)", prose(target), re.MULTILINE))


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if python_blocks(page)], ids=lambda page: page.name)
def test_the_code_of_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for block in python_blocks(page):
        exec(compile(block, str(page), "exec"), namespace)
    assert "ig" in namespace, "a reader must be able to paste the page's code, imports and all"


@pytest.mark.slow
@pytest.mark.parametrize("line", re.findall(r"^integrand (.*)", text(ROOT / "README.md"), re.MULTILINE))
def test_the_commands_of_the_readme_run(line, monkeypatch):
    monkeypatch.chdir(ROOT)
    result = CliRunner().invoke(main, [*shlex.split(line), "--seed", "1"])
    assert result.exit_code == 0
    assert "median" in result.stdout


@pytest.mark.parametrize("page", PAGES + GALLERY_PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    links = re.findall(r"\]\((?!\w+:)([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page)))
    assert [link for link in links if not resolves(page, link)] == []


def figures(printed):
    """Each printed number, with how far another CPU's rounding or another stream of draws may move it.

    In a summary that is a share of the row's sd. The figures that describe the computation itself are left out.
    """
    columns = []
    for line in printed.splitlines():
        cells = line.split()
        if "mcse" in cells or not cells:
            columns = cells
        elif columns:
            row = dict(zip(columns, cells[-len(columns) :], strict=True))
            sd = (float(row["97.5%"]) - float(row["2.5%"])) / 4
            for cell in (row[name] for name in columns[: columns.index("mcse")]):
                yield float(cell), last_digit(cell) + sd * (0.3 if "r_hat" in row else 0.02)
        elif not line.startswith("Method:"):
            for cell in NUMBER.findall(line):
                yield float(cell), (0 if "e" in cell else 3 * last_digit(cell)) + 0.04 * abs(float(cell)) + 1e-4


def last_digit(cell):
    return 10.0 ** -len(cell.partition(".")[2])


def disagreements(printed, shown):
    pairs = zip(figures(printed), figures(shown), strict=True)
    return [(new, old) for (new, _), (old, slack) in pairs if new != pytest.approx(old, abs=slack, nan_ok=True)]


def output_on_its_page(name):
    pages = "".join(map(text, GALLERY_PAGES))
    return FENCED.search(pages.partition(gallery.introduction(name))[2])[2]


@pytest.mark.slow
@pytest.mark.parametrize("name", SCRIPTS)
def test_a_gallery_script_prints_the_figures_on_its_page(name):
    printed, picture = gallery.run(name)
    saved = gallery.GALLERY / f"{name}.png"
    assert list(figures(printed))
    assert disagreements(printed, output_on_its_page(name)) == []
    assert saved.exists() == (picture is not None)
    assert picture is None or saved.stat().st_size < LARGEST_PICTURE


@pytest.mark.parametrize(("old", "new"), [("26.21  23.57", "26.31  23.57"), ("1.32266", "1.42266")])
def test_a_figure_that_moves_is_noticed(old, new):
    shown = output_on_its_page("newcomb")
    assert len(disagreements(shown.replace(old, new), shown)) == 1


def test_the_gallery_holds_the_current_scripts():
    pages = "".join(map(text, GALLERY_PAGES))
    stale = [name for name in SCRIPTS if gallery.introduction(name) not in pages]
    assert stale == [], "run python examples/build_gallery.py"
    assert len(re.findall(r"^## ", pages, re.MULTILINE)) == len(SCRIPTS)
