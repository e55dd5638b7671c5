"""Saving and loading: the same answers to the last bit, and clear errors for everything else."""

import copy
import dataclasses
import errno
import io
import json
import os
import pickle
import subprocess
import sys
import zipfile
from functools import cache
from pathlib import Path

import exchange_cases as cases
import numpy as np
import pytest
import textbook
from scipy import stats

import integrand as ig
from integrand import distributions as d
from integrand import graph as g
from integrand.files import FileError, check_writable
from integrand.output.storage import vocabulary

TESTS = Path(__file__).parents[1]
FORMAT_1 = TESTS / "data" / "format-1"


@cache
def pristine(case):
    return cases.FITS[case]()


def fit(case):
    return copy.deepcopy(pristine(case))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.integrand"


def run(code, *args):
    return subprocess.run([sys.executable, "-c", code, *args], cwd=TESTS, capture_output=True, text=True, timeout=120)


def assert_alike(a, b, seen):
    """Field by field, so that a field which the file leaves out is noticed."""
    if (id(a), id(b)) in seen:
        return
    seen[id(a), id(b)] = a, b
    if isinstance(a, np.ndarray | float | int | np.generic):
        np.testing.assert_array_equal(a, b)
        return
    assert type(a) is type(b)
    if isinstance(a, ig.Expr):
        a, b = ([x.op, x.shape, x.attrs, x.value, x.args] for x in (a, b))
    elif isinstance(a, ig.Distribution):
        a, b = ([x.params, x.parts] for x in (a, b))
    elif isinstance(a, ig.Model):
        a, b = ([x.statements, json.dumps(x.recipe, default=np.ndarray.tolist)] for x in (a, b))
    elif dataclasses.is_dataclass(a):
        # A sampler's geometry is not kept: the evidence finds it again from the seed.
        names = [f.name for f in dataclasses.fields(a) if not f.name.startswith("_") and f.name != "geometry"]
        a, b = ([getattr(x, name) for name in names] for x in (a, b))
    elif isinstance(a, dict | d.Support):
        a, b = (list((x if isinstance(x, dict) else vars(x)).items()) for x in (a, b))
    if not isinstance(a, list | tuple):
        assert a == b
        return
    for pair in zip(a, b, strict=True):
        assert_alike(*pair, seen)


@pytest.mark.slow
@pytest.mark.parametrize("case", cases.FITS)
def test_a_loaded_or_unpickled_posterior_is_the_original(case, path):
    original = cases.FITS[case]() if case != "sampled" else fit(case)
    original.save(path)
    twins = [ig.load(path), pickle.loads(pickle.dumps(original))]
    for twin in twins:
        assert_alike(original, twin, {})
    expected = cases.answers(original)
    for twin in twins:
        cases.assert_same(cases.answers(twin), expected)


@pytest.mark.slow
def test_another_process_gives_the_same_answers_without_compilers(tmp_path):
    expected = {}
    for case in ("exact", "grid", "sampled", "history"):
        (post := fit(case)).save(tmp_path / case)
        expected[case] = cases.answers(post)
    done = run(
        "import pathlib, pickle, sys, integrand as ig, exchange_cases as cases\n"
        "folder = pathlib.Path(sys.argv[1])\n"
        "loaded = {file.name: ig.load(file) for file in folder.iterdir()}\n"
        "assert not {'numba', 'llvmlite', 'pandas'} & set(sys.modules)\n"
        "(folder / 'answers').write_bytes(pickle.dumps({k: cases.answers(post) for k, post in loaded.items()}))",
        str(tmp_path),
    )
    assert done.returncode == 0, done.stderr
    for case, found in pickle.loads((tmp_path / "answers").read_bytes()).items():
        cases.assert_same(found, expected[case])


def test_the_original_expressions_and_later_conditioning_work(path):
    m = textbook.model("bioassay_flat")
    post = m.fit(seed=2, draws=400)
    new = post.new(ig.Normal(m["alpha"], 1))
    post.save(path)
    loaded, rising = ig.load(path), m["beta"] > 5
    assert loaded.prob(rising) == post.prob(rising)
    np.testing.assert_array_equal(loaded.given(rising)[new], post.given(rising)[new])
    np.testing.assert_array_equal(loaded.given({"alpha": 1})["LD50"], post.given({"alpha": 1})["LD50"])


def test_a_loaded_regression_predicts_new_rows_and_groups(path):
    (post := fit("regression")).save(path)
    rows = {"x": [0.5, 3.0], "group": ["a", "never seen"]}
    np.testing.assert_array_equal(ig.load(path).predict(data=rows), post.predict(data=rows))


def test_a_failed_fit_stays_failed(path):
    post = fit("sampled")
    part = post.source.solution.sampled
    post.source.solution.sampled = dataclasses.replace(
        part, problems=("No good.",), figures=part.figures | {"rhat": np.inf}
    )
    post.save(path)
    assert ig.load(path).failed
    assert ig.load(path).diagnostics == post.diagnostics


PRIORS = {
    "field": lambda: ig.BYM2(ig.Graph(4, [(0, 1), (1, 2)]), 1, 0.5),
    "walk": lambda: ig.RandomWalk(4, 1),
    "jeffreys": lambda: ig.Jeffreys(),
    "numerical": lambda: pristine("grid").marginal("LD50"),
    "steps": lambda: ig.elicit.from_histogram([0, 1, 2], [0.3, 0.7]),
}


@pytest.mark.parametrize("prior", PRIORS)
def test_priors_that_are_derived_or_fitted_are_kept(prior, path):
    m = ig.Model()
    x = m.param("x", PRIORS[prior]())
    m.observe("y", ig.Normal(x, 1), np.ones(x.shape))
    (post := m.fit(seed=1, draws=20)).save(path)
    for twin in (ig.load(path), pickle.loads(pickle.dumps(post))):
        assert_alike(post, twin, {})
        np.testing.assert_array_equal(twin["x"], post["x"])


def test_every_support_has_a_word():
    def descendants(kind):
        return {x for child in kind.__subclasses__() for x in (child, *descendants(child))}

    ours = {kind for kind in descendants(d.Support) if kind.__module__.startswith("integrand")}
    assert ours == {kind for kind, _ in vocabulary.SUPPORTS.values()}


def test_saving_is_repeatable_and_stores_the_data_once(path, tmp_path):
    m, y = ig.Model(), np.random.default_rng(0).standard_t(5, 20_000)
    m.observe("y", ig.Normal(m.param("mu", ig.Flat()), 1), y, weights=2.0)
    post = m.fit(seed=1)
    post.save(path), post.save(tmp_path / "again")
    assert path.read_bytes() == (tmp_path / "again").read_bytes()
    assert path.stat().st_size < 1.2 * y.nbytes


def test_a_deep_expression_needs_no_recursion(path):
    m = ig.Model()
    x = m.param("x", ig.Normal(0, 1))
    for _ in range(1500):
        x = ig.sin(x)
    m.derive("deep", x)
    (post := m.fit(seed=1, draws=8)).save(path)
    np.testing.assert_array_equal(ig.load(path)["deep"], post["deep"])


# Files of every released format. They are never written again.


@pytest.mark.parametrize("case", ["exact", "grid", "sampled", "history", "own_grid", "field", "regression"])
def test_a_file_of_format_1_still_opens(case):
    post, saved = ig.load(FORMAT_1 / f"{case}.integrand"), json.loads((FORMAT_1 / "medians.json").read_text())[case]
    assert post.method == saved["method"]
    for name, median in saved["medians"].items():
        assert np.all(np.abs(post.median(name) - median) <= 0.05 * np.diff(post.interval(name), axis=0)[0])
    assert len(cases.answers(post, thorough=False)["new"]) == post.draws


def test_files_of_format_1_keep_their_meaning():
    exact, grid = (ig.load(FORMAT_1 / f"{case}.integrand") for case in ("exact", "grid"))
    np.testing.assert_allclose(exact.interval("rate"), stats.gamma(2 + 2, scale=1 / (1 + 5.5)).interval(0.95))
    assert "mu[$right$]" in exact.summary().to_dict()
    assert grid.median("beta") == pytest.approx(textbook.model("bioassay_flat").fit(seed=1).median("beta"), abs=0.01)
    rows = {"x": [0.0, 1.0], "group": ["a", "b"]}
    assert ig.load(FORMAT_1 / "regression.integrand").predict(data=rows).shape == (200, 2)


# Bad files.


def rewritten(path, edit, compression=zipfile.ZIP_STORED):
    """Apply `edit(document, other members)` to a saved grid fit."""
    pristine("grid").save(path)
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    document = json.loads(members.pop("posterior.json"))
    edit(document, members)
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in {"posterior.json": json.dumps(document), **members}.items():
            archive.writestr(name, content)
    return path


def test_a_truncated_file_is_called_so(path):
    pristine("grid").save(path)
    whole = path.read_bytes()
    for size in [0, 3, 35, 100, len(whole) // 2, len(whole) - 30, len(whole) - 1]:
        path.write_bytes(whole[:size])
        with pytest.raises(FileError, match="truncated or damaged"):
            ig.load(path)


def test_no_flipped_bit_gives_a_wrong_answer(path):
    pristine("exact").save(path)
    whole, refused = path.read_bytes(), 0
    for place in np.random.default_rng(0).choice(len(whole), 150):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :])
        try:
            assert_alike(pristine("exact"), ig.load(path), {})
        except FileError:
            refused += 1
    assert refused > 75


def test_foreign_files_are_called_so(path):
    buffer = io.BytesIO()
    np.savez(buffer, x=np.zeros(3))
    for content in (b"y,x\n1,2\n", pickle.dumps({"a": 1}), buffer.getvalue()):
        path.write_bytes(content)
        with pytest.raises(FileError, match="not a saved posterior"):
            ig.load(path)
    for wrong in (path.parent / "absent", path.parent, None):
        with pytest.raises(FileError, match=r"Cannot read|not the name of a file"):
            ig.load(wrong)


def npy(array=None, shape=None):
    buffer = io.BytesIO()
    if shape is None:
        np.save(buffer, array, allow_pickle=True)
    else:
        np.lib.format.write_array_header_1_0(buffer, {"descr": "<f8", "fortran_order": False, "shape": shape})
    return buffer.getvalue()


EDITS = {
    "newer integrand": lambda doc, _: doc.update(version=2),
    "the distribution 'Novel'": lambda doc, _: doc["model"][0]["law"].update(family="Novel"),
    "the operation 'print'": lambda doc, _: doc["nodes"].append(["print", [], [0]]),
    "does not hold numbers": lambda _, members: members.update({"arrays/0.npy": npy(np.array([{}]))}),
    "as it claims": lambda _, members: members.update({"arrays/0.npy": npy(shape=(10**6, 10**6))}),
    "draws is 10000000000000": lambda doc, _: doc["streams"].update(draws=10**13),
    "past the limit": lambda doc, _: doc["nodes"].append(["broadcast", [[10**9, 10**9]], [0]]),
    "a reference is -1": lambda doc, _: doc["model"][0].update(node=-1),
    "wrong arguments": lambda doc, _: doc["nodes"].append(["exp", [], [0, 0]]),
    "leaves out some unknowns": lambda doc, _: doc["answer"].update(grids=[]),
    "its labels number": lambda doc, _: doc["model"][0].update(labels=[["a", "b"]]),
    "KeyError": lambda doc, _: doc.pop("terms"),
}


@pytest.mark.parametrize("message", EDITS)
def test_content_that_makes_no_sense_is_refused(message, path):
    with pytest.raises(FileError, match=message):
        ig.load(rewritten(path, EDITS[message]))


def test_compressed_members_are_never_unpacked(path):
    with pytest.raises(FileError, match="compressed"):
        ig.load(rewritten(path, lambda *_: None, zipfile.ZIP_DEFLATED))


# Writing.


def test_a_full_disk_leaves_the_old_file_whole(path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    path.write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(FileError, match="No space left"):
        pristine("grid").save(path)
    assert path.read_text() == "old"
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="needs a limit on the size of files")
@pytest.mark.parametrize("handler", ["SIG_DFL", "SIG_IGN"])
def test_a_save_that_is_killed_or_refused_halfway_leaves_the_old_file_whole(handler, path):
    pristine("exact").save(path)
    old = path.read_bytes()
    done = run(
        "import resource, signal, sys, integrand as ig\n"
        "post = ig.load(sys.argv[2])\n"
        f"signal.signal(signal.SIGXFSZ, signal.{handler})\n"
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))\n"
        "post.save(sys.argv[1])",
        str(path),
        str(FORMAT_1 / "grid.integrand"),
    )
    assert done.returncode < 0 if handler == "SIG_DFL" else "FileError: Cannot write" in done.stderr
    assert path.read_bytes() == old


def test_bad_paths_are_reported_and_checking_leaves_nothing(tmp_path):
    for wrong, why in [
        (tmp_path, "folder"),
        (tmp_path / "no" / "x", "no folder"),
        ("", "not the name"),
        (3, "not the"),
    ]:
        with pytest.raises(ig.Error, match=why):
            check_writable(wrong)
    check_writable(tmp_path / "fine")
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(os.name != "posix", reason="needs links and modes")
def test_saving_follows_a_link_and_keeps_the_mode(path, tmp_path):
    path.touch(0o600)
    (link := tmp_path / "latest").symlink_to(path)
    pristine("grid").save(link)
    assert (link.is_symlink(), path.stat().st_mode & 0o777, ig.load(path).method) == (True, 0o600, "grid")


def test_a_pickle_keeps_the_nodes_that_expressions_share():
    shared = g.exp(g.variable("x", (3,)) * np.arange(3.0))
    first, second = pickle.loads(pickle.dumps([g.sin(shared), g.cos(shared)]))
    assert first.args[0] is second.args[0]
