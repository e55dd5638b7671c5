"""Draws as CODA files: an index of the nodes, and for each chain a file of iteration numbers and values."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ....api.posterior import Posterior
from ....files import PathLike, as_path, replacing
from ..model import CHAINS


def coda_files(folder: PathLike) -> list[Path]:
    """The index, then the chains, named as JAGS names them."""
    return [as_path(folder) / name for name in ["CODAindex.txt", *(f"CODAchain{k + 1}.txt" for k in range(CHAINS))]]


def write_coda(posterior: Posterior, names: Sequence[str], folder: PathLike) -> None:
    """Write the elements that the program defines, for `coda::read.openbugs` or `coda::read.coda` in R."""
    length, columns = posterior.draws // CHAINS, {}
    for name in names:
        quantity, draws = posterior.model.quantity(name), np.asarray(posterior[name], float)
        for place, column in enumerate(draws.reshape(len(draws), -1).T):
            if not np.isnan(column).all():
                columns[quantity.row_name(place).replace(" ", "")] = np.array_split(column, CHAINS)
    index, *chains = coda_files(folder)
    for number, path in enumerate(chains):
        with replacing(path) as stream:
            for parts in columns.values():
                lines = (f"{i} {value!r}\n" for i, value in enumerate(parts[number][:length].tolist(), 1))
                stream.write("".join(lines).encode())
    with replacing(index) as stream:
        lines = (f"{name} {k * length + 1} {(k + 1) * length}\n" for k, name in enumerate(columns))
        stream.write("".join(lines).encode())
