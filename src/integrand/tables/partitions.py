"""Tables in parts that are read one at a time, wherever Dask runs them: a Dask data frame, or many files."""

from __future__ import annotations

import glob
import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import unquote

import numpy as np

from ..runtime.blas import one_blas_thread
from ..runtime.errors import DataError, Error
from ..runtime.frozen import frozen
from . import cells
from .frames import Data, as_table, is_dask_frame
from .labels import header_as_wanted, tidy
from .reading import PARQUET_START, read_table
from .table import Places, Table, text_column

if TYPE_CHECKING:
    from dask.delayed import Delayed

Result = TypeVar("Result")

MERGED_AT_ONCE = 4
PARQUET_CELLS = 2**24  # a file's row groups are read together up to this size
HIVE_GAP = "__HIVE_DEFAULT_PARTITION__"


@frozen(kw_only=True)
class Partitions(ABC):
    """A table that is too large to hold."""

    measured: tuple[str, ...] = ()  # see `as_table`

    @abstractmethod
    def parts(self, wanted: Collection[str], everything: bool) -> dict[str, Delayed]:
        """What `as_table` takes for each part, under a name that the user would know it by."""

    def first(self, wanted: Collection[str]) -> Table:
        """Every column of the first part that has rows, or else of the last."""
        for name, part in self.parts(wanted, True).items():
            if len(table := as_table(_computed(part, {name: part}), wanted, True)):
                break
        return table

    def reduce(
        self, wanted: Collection[str], summarise: Callable[[Table], Result], merge: Callable[[Sequence[Result]], Result]
    ) -> Result:
        """One pass. Results merge in a fixed order, so that neither the workers nor their deaths change a digit."""
        from dask import delayed

        parts, each = self.parts(wanted, False), delayed(partial(_summarise, summarise, list(wanted), self.measured))
        level, merged = [each(part, name) for name, part in parts.items()], delayed(merge)
        while len(level) > 1:
            level = [merged(level[i : i + MERGED_AT_ONCE]) for i in range(0, len(level), MERGED_AT_ONCE)]
        return _computed(level[0], parts)


def _summarise(
    summarise: Callable[[Table], Result], wanted: list[str], measured: Collection[str], data: Data, name: str
) -> Result:
    try:
        table = as_table(data, wanted, measured=measured)
        sources = np.broadcast_to(np.array(name, dtype=object), len(table))
        with one_blas_thread():
            return summarise(replace(table, places=replace(table.places, sources=sources)))
    except DataError as error:
        raise error if name in str(error) else DataError(f"In {name}: {error}") from None


def _computed(task: Delayed, parts: dict[str, Delayed]) -> Any:
    """Dask's own errors do not say which part they are from, so after one the parts are read in turn."""
    from dask import delayed
    from dask.base import get_scheduler

    client = getattr(get_scheduler(), "__self__", None)
    if client is not None and not client.nthreads():
        print(
            f"integrand: waiting for a worker: start one with `dask worker {client.scheduler.address}`.",
            file=sys.stderr,
        )
    try:
        return task.compute()
    except Error:
        raise
    except Exception as error:
        if type(error).__name__ == "KilledWorker":
            raise Error(f"The workers keep dying. If memory ran out, make the partitions smaller. {error}") from None
        for name, part in parts.items():
            try:
                delayed(len)(part).compute()
            except Exception as cause:
                raise DataError(f"Cannot read {name}: {cause}") from cause
        raise


def as_partitions(data: Data) -> Partitions | None:
    """None for a table that is in memory."""
    return FramePartitions(data) if is_dask_frame(data) else data if isinstance(data, Partitions) else None


@frozen
class FramePartitions(Partitions):
    frame: Data

    def parts(self, wanted: Collection[str], everything: bool) -> dict[str, Delayed]:
        import dask

        frame, header = self.frame, as_table(self.frame._meta, wanted)
        if not everything:
            used = {header[name].name for name in wanted}
            frame = frame[[key for key, name in zip(frame.columns, header.names, strict=True) if name in used]]
        with dask.config.set({"optimization.tune.active": False}):  # which would join partitions, and renumber them
            return {f"partition {number}": part for number, part in enumerate(frame.to_delayed())}


def find_files(source: str) -> list[Path] | None:
    """Those in a folder or of a pattern, less the hidden ones and the likes of `_SUCCESS`. None for a single file."""
    path = Path(source).expanduser()
    if path.is_file() or not (path.is_dir() or re.search(r"[*?[]", source)):
        return None
    found = []
    for match in [path] if path.is_dir() else map(Path, glob.glob(str(path), recursive=True)):
        inside = [each for each in match.rglob("*") if not any(map(_is_hidden, each.relative_to(match).parts))]
        found += [each for each in (match, *inside) if each.is_file() and not _is_hidden(each.name)]
    if not found:
        raise DataError(f"There is no file {'in' if path.is_dir() else 'that matches'} {source}.")
    return sorted(set(found))


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "_")) and "=" not in name


@frozen
class FilePartitions(Partitions):
    """Parquet files are read by row groups, and others whole. A folder called `year=2020` gives its files a column."""

    paths: Sequence[Path]
    options: dict[str, Any]  # of `read_table`

    def parts(self, wanted: Collection[str], everything: bool) -> dict[str, Delayed]:
        from dask import delayed

        parts = {}
        for path in self.paths:
            pairs = [folder.split("=", 1) for folder in path.parts[:-1] if "=" in folder]
            names = header_as_wanted([unquote(key) for key, _ in pairs], wanted)
            keys = {key: unquote(value) for key, (_, value) in zip(names, pairs, strict=True)}
            own = [name for name in wanted if name not in keys]
            readers = self._readers(path, own, everything)
            for number, reader in enumerate(readers, 1):
                name = f"{path}{f' (part {number})' * (len(readers) > 1)}"
                parts[name] = delayed(partial(_read, reader, name, keys))()
        return parts

    def _readers(self, path: Path, wanted: list[str], everything: bool) -> list[Callable[[], Table]]:
        from pyarrow import ArrowException, parquet

        try:
            with path.open("rb") as stream:
                if not re.match(PARQUET_START, stream.read(8)):
                    return [partial(read_table, path.absolute(), wanted, everything, **self.options)]
            metadata = parquet.read_metadata(path)
        except (OSError, ArrowException) as error:
            raise DataError(f"Cannot read {path}: {error}") from None
        sizes = np.array([metadata.row_group(i).num_rows for i in range(metadata.num_row_groups)], dtype=int)
        starts, width = sizes.cumsum() - sizes, metadata.num_columns if everything else len(wanted)
        batches = starts * width // PARQUET_CELLS
        groups = [np.flatnonzero(batches == batch).tolist() for batch in np.unique(batches)]
        return [
            partial(_row_groups, path.absolute(), some, starts[some[0]], wanted, everything, self.measured)
            for some in groups
        ]


def _row_groups(
    path: Path, groups: list[int], start: int, wanted: list[str], everything: bool, measured: Collection[str]
) -> Table:
    from pyarrow import parquet, types

    with parquet.ParquetFile(path) as file:
        keys = file.schema_arrow.names
        names = header_as_wanted(list(map(tidy, keys)), wanted)
        chosen = [key for key, name in zip(keys, names, strict=True) if everything or name in wanted]
        read = file.read_row_groups(groups, chosen, use_threads=False)
    columns = {  # levels are sorted, as those of a single file are
        key: (x.cast(x.type.value_type) if types.is_dictionary(x.type) else x).to_pandas()
        for key, x in zip(read.column_names, read.columns, strict=True)
    }
    places = Places("row", np.arange(start, start + read.num_rows))
    return replace(as_table(columns, wanted, everything, measured), names=names, places=places)


def _read(reader: Callable[[], Table], name: str, keys: dict[str, str]) -> Table:
    try:
        table = reader()
    except DataError as error:
        raise DataError(f"In {name}: {error}") from None
    codes = np.zeros(len(table), np.intp)
    added = {
        key: text_column(key, codes, ["" if value == HIVE_GAP else tidy(value)], ".", cells.MISSING)
        for key, value in keys.items()
    }
    names = [*(name for name in table.names if name not in added), *added]
    remarks = tuple(f"In {name}: {remark}" for remark in table.remarks)
    return replace(table, names=names, columns=table.columns | added, remarks=remarks)
