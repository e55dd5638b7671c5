"""The routines of dense linear algebra. Up to some hundreds of rows, tiles are two or three times as fast as LAPACK."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from .ir import DOUBLE, INT32, POINTER, Function, Value, select
from .routines import Place, routine

TINY_FACTOR, TINY_SYSTEM = 12, 6  # rows, up to which tiles would be mostly padding
LARGE = 500  # rows, from which LAPACK makes better use of the cache


def cholesky_routine(side: int) -> str:
    return "cholesky" if side <= TINY_FACTOR else "cholesky_in_tiles" if side < LARGE else "potrf"


def substitution_routine(side: int) -> str:
    return "substitute" if side <= TINY_SYSTEM else "substitute_in_tiles" if side < LARGE else "trsm"


class _Strided(NamedTuple):
    """A matrix, with the distances between its rows and between its columns."""

    start: Value
    down: Value | int
    across: Value | int

    def at(self, row: Value, column: Value) -> Value:
        return self.start.at(row * self.down).at(column * self.across)


def _fill_with(code: Function, target: Value, count: Value, value: float) -> None:
    code.loop(count, lambda i: target.at(i).store(code.constant(value, DOUBLE)))


def _finish_factor(code: Function, matrix: Value, side: Value, has_failed: Value) -> None:
    code.loop(side, lambda i: _fill_with(code, matrix.at(i * side + i + 1), side - i - 1, 0))
    _fill_with(code, matrix, select(has_failed, side * side, 0), math.nan)


def _solve_tile(
    lanes: int, height: int, x: _Strided, factor: _Strided, side: Value, count: Value, i: Value, j: Value,
    pivots: bool = False,
) -> None:  # fmt: skip
    """One step of substitution, for some rows from i and two vectors of columns from j. Its sums stay in registers.

    If it `pivots`, the tile starts on the diagonal of a Cholesky factor that is still being found.
    """
    code = i.code
    rows = [select(i + r < side, i + r, side - 1) for r in range(height)]  # any past the end are not stored
    starts = [j, select(j + lanes < count, j + lanes, j)]

    def vectors(row: Value) -> list[Value]:
        return [x.at(row, start).load(DOUBLE, lanes) for start in starts]

    def less(sums: Sequence[Value], later: Sequence[Value], k: Value, known: Sequence[Value]) -> list[Value]:
        weights = [factor.at(row, k).load().splat(lanes) for row in later]
        return [total - a * b for total, (a, b) in zip(sums, itertools.product(weights, known), strict=True)]

    sums = code.loop(i, lambda k, *sums: less(sums, rows, k, vectors(k)), *itertools.chain(*map(vectors, rows)))
    for r, row in enumerate(rows):
        pivot = sums[0].lane(r).intrinsic("sqrt") if pivots else factor.at(row, row).load()
        solved = [total * (1 / pivot).splat(lanes) for total in sums[:2]]
        for number, (start, value) in enumerate(zip(starts, solved, strict=True)):
            is_inside = code.is_inside(j + number * lanes, select(i + r < side, count, 0), lanes)
            x.at(row, start).store(select(is_inside, value, x.at(row, start).load(DOUBLE, lanes)))
        sums = less(sums[2:], rows[r + 1 :], row, solved)


def _solve_by_tiles(lanes: int, height: int, x: Value, factor: Value, side: Value, count: Value, back: Value) -> None:
    """With a lower triangle, or with its transpose, which is a lower triangle when read from the end."""
    is_back, code = back.differs(0), x.code
    unknowns = _Strided(x.at(back * (side - 1) * count), select(is_back, 0 - count, count), 1)
    lower = _Strided(factor.at(back * (side * side - 1)), select(is_back, -1, side), select(is_back, 0 - side, 1))
    tile = partial(_solve_tile, lanes, height, unknowns, lower, side, count)
    code.loop(count, lambda j: code.loop(side, lambda i: tile(i, j), step=height), step=2 * lanes)


@routine("core")
def _substitute(code: Function, lanes: int, x: Place, factor: Place, side: Value, count: Value, back: Value) -> None:
    _solve_by_tiles(lanes, 1, x, factor, side, count, back)


@routine("core")
def _substitute_in_tiles(
    code: Function, lanes: int, x: Place, factor: Place, side: Value, count: Value, back: Value
) -> None:
    _solve_by_tiles(lanes, lanes, x, factor, side, count, back)


@routine("core")
def _cholesky(code: Function, lanes: int, matrix: Place, side: Value) -> None:
    at = _Strided(matrix, side, 1).at

    def one_row(i: Value, has_failed: Value) -> list[Value]:
        def reduced(j: Value) -> Value:
            return code.loop(j, lambda k, rest: [rest - at(i, k).load() * at(j, k).load()], at(i, j).load())[0]

        code.loop(i, lambda j: at(i, j).store(reduced(j) / at(j, j).load()))
        pivot = reduced(i)
        at(i, i).store(pivot.intrinsic("sqrt"))
        return [has_failed | ~(pivot > 0)]

    _finish_factor(code, matrix, side, *code.loop(side, one_row, side < 0))


@routine("core")
def _cholesky_in_tiles(code: Function, lanes: int, matrix: Place, side: Value) -> None:
    """Vectors must run along the rows of the transposed factor, so that is found first, above the diagonal."""
    plain, turned = _Strided(matrix, side, 1), _Strided(matrix, 1, side)

    def mirror(source: _Strided, target: _Strided) -> None:
        code.loop(side, lambda i: code.loop(i, lambda j: target.at(i, j).store(source.at(i, j).load())))

    def some_rows(i: Value) -> None:
        tile, rest = partial(_solve_tile, lanes, lanes, plain, turned, side, side, i), i + 2 * lanes
        tile(i, pivots=True)
        code.loop(side - rest, lambda j: tile(rest + j), step=2 * lanes)

    mirror(plain, turned)
    code.loop(side, some_rows, step=lanes)
    mirror(turned, plain)
    _finish_factor(code, matrix, side, ~(matrix.at(side * side - 1).load() > 0))  # a bad pivot leaves NaN from there on


def _fortran(code: Function, name: str, *args: Value | str | float) -> None:
    """Call BLAS or LAPACK, which take everything by reference and see each of our matrices as its transpose."""

    def by_reference(x: Value | str | float) -> Value:
        if isinstance(x, str):
            x = code.constant(ord(x))
        if not isinstance(x, Value):
            return code.on_stack(code.constant(x, DOUBLE))
        return x if x.element == POINTER else code.on_stack(x.cast("trunc", INT32))

    code.run(f"scipy.linalg.cython_{name}", *map(by_reference, args))


@routine("lapack")
def _potrf(code: Function, lanes: int, matrix: Place, side: Value) -> None:
    status = code.on_stack(code.constant(0, INT32))
    _fortran(code, "lapack.dpotrf", "U", side, matrix, side, status)
    _finish_factor(code, matrix, side, status.load(INT32).differs(0))


@routine("lapack")
def _trsm(code: Function, lanes: int, x: Place, factor: Place, side: Value, count: Value, back: Value) -> None:
    transposition = ord("N") + back * (ord("T") - ord("N"))
    _fortran(code, "blas.dtrsm", "R", "U", transposition, "N", count, side, 1.0, factor, side, x, count)


@routine("lapack")
def _gesv(code: Function, lanes: int, x: Place, matrix: Place, pivots: Place, side: Value, count: Value) -> None:
    """Here both matrices are stored by columns."""
    status = code.on_stack(code.constant(0, INT32))
    _fortran(code, "lapack.dgesv", side, count, matrix, side, pivots, x, side, status)
    _fill_with(code, x, select(status.load(INT32).differs(0), side * count, 0), math.nan)


@routine("lapack")
def _syev(code: Function, lanes: int, matrix: Place, work: Place, side: Value, work_size: Value) -> None:
    """The eigenvectors replace the rows, and the eigenvalues follow them."""
    status = code.on_stack(code.constant(0, INT32))
    _fortran(code, "lapack.dsyev", "V", "U", side, matrix, side, matrix.at(side * side), work, work_size, status)
    _fill_with(code, matrix, select(status.load(INT32).differs(0), side * (side + 1), 0), math.nan)


@routine("lapack")
def _gemm(
    code: Function, lanes: int, product: Place, a: Place, b: Place, rows: Value, columns: Value, inner: Value,
    a_flag: Value, a_pitch: Value, b_flag: Value, b_pitch: Value,
) -> None:  # fmt: skip
    _fortran(
        code, "blas.dgemm", b_flag, a_flag, columns, rows, inner, 1.0, b, b_pitch, a, a_pitch, 0.0, product, columns
    )
