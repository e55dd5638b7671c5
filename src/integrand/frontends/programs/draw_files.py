"""Draws as CmdStan's CSV files and as CODA files. Independent draws are dealt into as many chains as samplers run."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter
from pathlib import Path

import numpy as np
import orjson

from ...api.posterior import Posterior
from ...engines.mcmc.settings import CHAINS
from ...files import PathLike, as_path, replacing
from ...graph import Array

# Readers look for CmdStan's settings in the comments.
_HEADER = """\
# model = integrand
# method = sample (Default)
#   sample
#     num_samples = {length}
#     num_warmup = 0
#     save_warmup = 0
#     thin = 1
# id = {chain}
"""


def csv_files(folder: PathLike) -> list[Path]:
    return [as_path(folder) / f"output_{chain + 1}.csv" for chain in range(CHAINS)]


def write_csv(posterior: Posterior, names: Sequence[str], folder: PathLike) -> None:
    """`theta[2, 1]` is the column `theta.2.1`, and the first subscript runs fastest."""
    length, headings, blocks = posterior.draws // CHAINS, list[str](), []
    for name in names:
        draws = posterior[name]
        stem = name.replace(".", ":").replace("[", ".").replace(",", ".").replace(" ", "").removesuffix("]")
        indices = (index[::-1] for index in np.ndindex(draws.shape[:0:-1]))
        headings += [".".join([stem, *(str(i + 1) for i in index)]) for index in indices]
        blocks.append(draws.reshape(len(draws), math.prod(draws.shape[1:]), order="F"))
    runs = [list(run) for _, run in groupby(filter(np.size, blocks), attrgetter("dtype"))]
    tables = [np.array_split(np.hstack(run) if run[1:] else run[0], CHAINS) for run in runs]
    for chain, path in enumerate(csv_files(folder)):
        with replacing(path) as stream:
            stream.write(f"{_HEADER.format(length=length, chain=chain + 1)}{','.join(headings)}\n".encode())
            stream.writelines(b",".join(_joined(x[chain][row]) for x in tables) + b"\n" for row in range(length))


def coda_files(folder: PathLike) -> list[Path]:
    """The index, then the chains, named as JAGS names them."""
    return [as_path(folder) / name for name in ["CODAindex.txt", *(f"CODAchain{k + 1}.txt" for k in range(CHAINS))]]


def write_coda(posterior: Posterior, names: Sequence[str], folder: PathLike) -> None:
    """Write the elements that the program defines, for `coda::read.openbugs` or `coda::read.coda` in R."""
    length, columns = posterior.draws // CHAINS, {}
    for name in names:
        quantity, draws = posterior.model.quantity(name), posterior[name]
        for place, column in enumerate(draws.reshape(len(draws), -1).T):
            if not np.isnan(column).all():
                columns[quantity.row_name(place).replace(" ", "")] = np.array_split(column, CHAINS)
    index, *chains = coda_files(folder)
    for number, path in enumerate(chains):
        with replacing(path) as stream:
            for parts in columns.values():
                values = _joined(parts[number][:length]).split(b",")
                stream.write(b"".join(b"%d %b\n" % pair for pair in enumerate(values, 1)))
    with replacing(index) as stream:
        lines = (f"{name} {k * length + 1} {(k + 1) * length}\n" for k, name in enumerate(columns))
        stream.write("".join(lines).encode())


def _joined(row: Array) -> bytes:
    """orjson writes exact digits several times sooner than Python does, but it has no NaN or infinity."""
    if np.isfinite(row).all():
        return orjson.dumps(np.ascontiguousarray(row), option=orjson.OPT_SERIALIZE_NUMPY)[1:-1]
    return ",".join(map(repr, row.tolist())).encode()
