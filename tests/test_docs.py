"""The documentation's code runs, its links resolve, and the gallery shows its scripts as they are."""

import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
GALLERY_PAGES = sorted(ROOT.glob("docs/gallery/*.md"))
SCRIPTS = sorted(path.stem for path in ROOT.glob("examples/gallery/*.py"))
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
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


@pytest.mark.parametrize("page", [page for page in PAGES if python_blocks(page)], ids=lambda page: page.name)
def test_the_code_of_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for block in python_blocks(page):
        exec(compile(block, str(page), "exec"), namespace)
    assert "ig" in namespace, "a reader must be able to paste the page's code, imports and all"


@pytest.mark.parametrize("page", PAGES + GALLERY_PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    links = re.findall(r"\]\((?!\w+:)([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page)))
    assert [link for link in links if not resolves(page, link)] == []


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_gallery_script_runs(name):
    printed, picture = gallery.run(name)
    saved = gallery.GALLERY / f"{name}.png"
    assert re.search(r"\d", printed)
    assert saved.exists() == (picture is not None)
    assert picture is None or saved.stat().st_size < LARGEST_PICTURE


def test_the_gallery_holds_the_current_scripts():
    pages = "".join(map(text, GALLERY_PAGES))
    stale = [name for name in SCRIPTS if gallery.introduction(name) not in pages]
    assert stale == [], "run python examples/build_gallery.py"
    assert len(re.findall(r"^## ", pages, re.MULTILINE)) == len(SCRIPTS)
