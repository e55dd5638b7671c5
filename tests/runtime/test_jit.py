"""Compiled loops: how they take arguments, and their disk cache, where whatever befalls costs only time."""

import math
import os
import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pytest

import integrand as ig
from integrand.runtime.jit import jit

CALLEE = "from integrand.runtime.jit import inner\nFACTOR = {}\n@inner\ndef scaled(x):\n    return FACTOR * x\n"
CALLER = (
    "from callee import scaled\nfrom integrand.runtime.jit import jit\n@jit\ndef loop(x):\n    return scaled(x) + 1\n"
)


@pytest.fixture
def call(tmp_path):
    """Runs the loop in a new process. Returns its result, and whether compiling was announced."""
    source = tmp_path / "source"
    source.mkdir()
    (source / "caller.py").write_text(CALLER)

    def call(factor, cache, **settings):
        (source / "callee.py").write_text(CALLEE.format(factor))
        run = subprocess.run(
            [sys.executable, "-B", "-c", "import caller, sys; print(caller.loop(10), 'numba' in sys.modules)"],
            cwd=source,
            env=os.environ | {"INTEGRAND_CACHE_DIR": str(cache)} | settings,
            capture_output=True,
            text=True,
            check=True,
        )
        assert sorted(path.name for path in source.iterdir()) == ["callee.py", "caller.py"]
        result, has_numba = run.stdout.split()
        assert has_numba == str("compiling" in run.stderr)
        return int(result), "compiling" in run.stderr

    return call


@pytest.mark.slow
def test_is_kept_mended_and_never_stale(call, tmp_path):
    cache = tmp_path / "cache"
    assert call(2, cache) == (21, True)
    assert call(2, cache) == (21, False)
    (file,) = (cache / "loops").iterdir()
    damaged = bytearray(file.read_bytes())
    damaged[len(damaged) // 2] ^= 0xFF
    file.write_bytes(damaged)
    assert call(2, cache) == (21, True)
    assert call(2, cache) == (21, False)
    assert call(3, cache) == (31, True)


@pytest.mark.slow
def test_numbas_debugging_settings_neither_linger_nor_stop_a_loop(call, tmp_path):
    assert call(2, tmp_path, NUMBA_BOUNDSCHECK="1") == (21, True)
    assert call(2, tmp_path, NUMBA_DISABLE_JIT="1") == (21, True)
    assert call(2, tmp_path) == (21, False)


@pytest.mark.slow
@pytest.mark.parametrize("blocked", ["cache", "cache/loops"])
def test_works_where_nothing_can_be_written(call, tmp_path, blocked):
    (tmp_path / blocked).parent.mkdir(exist_ok=True)
    (tmp_path / blocked).write_text("a file, where a directory should be")
    assert call(2, tmp_path / "cache") == (21, True)


@pytest.mark.slow
def test_nothing_is_left_to_compile_after_precompile():
    ig.precompile()
    fit = (
        "import integrand as ig; m = ig.Model(); x = m.param('x', ig.StudentT(9, 0, 1), shape=5);"
        "m.observe('y', ig.Poisson(ig.exp(x)), [1, 2, 3, 4, 5]); print(m.fit(method='nuts', seed=1).method)"
    )
    run = subprocess.run([sys.executable, "-c", fit], capture_output=True, text=True, check=True)
    assert (run.stdout, run.stderr) == ("nuts\n", "")


class Weighted(NamedTuple):
    is_negated: bool
    weights: np.ndarray
    shift: float


@jit
def weigh(record, nothing, rows, count):
    for k in range(count):
        rows[k, 1] = (-1 if record.is_negated else 1) * record.weights[k] * rows[k, 0] + record.shift
    return nothing is None, rows[count - 1, 1], count


@pytest.mark.slow
def test_takes_records_and_arrays_in_any_layout():
    for rows in (np.ones((3, 2)), np.ones((2, 6)).T[::2]):
        assert weigh(Weighted(np.True_, np.arange(3), 0.5), None, rows, np.int64(3)) == (True, -1.5, 3)
        assert rows[:, 1].tolist() == [0.5, -0.5, -1.5]


@pytest.mark.slow
def test_a_loop_that_needs_numbas_own_library_is_refused():
    with pytest.raises(TypeError, match="needs numba_gamma"):
        jit(lambda x: math.gamma(x))(2.0)
