"""The container: an uncompressed zip of one JSON document and numbered .npy arrays."""

from __future__ import annotations

import base64
import json
import math
import os
import zipfile
from collections.abc import Sequence
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

from ... import __version__
from ...files import FileError, PathLike, as_path, replacing
from ...graph import Array

FORMAT, VERSION = "integrand posterior", 1
DOCUMENT = "posterior.json"
NPY_VERSION = (1, 0)
ZIP_SIGNATURE, ZIP_HEADER_BYTES = b"PK\x03\x04", 30


def write_archive(path: PathLike, document: dict[str, object], arrays: Sequence[Array]) -> None:
    heading = {"format": FORMAT, "version": VERSION, "written by": __version__}
    text = json.dumps(heading | document, allow_nan=False, separators=(",", ":"), default=_plain)
    with replacing(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        archive.writestr(zipfile.ZipInfo(DOCUMENT), text)
        for number, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"arrays/{number}.npy"), "w", force_zip64=True) as member:
                npy.write_array(member, array, NPY_VERSION, allow_pickle=False)


def _plain(value: object) -> object:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray) and value.ndim == 1 and (kind := value.dtype.kind) in "if":  # in a recipe
        return {"kind": kind, "base64": base64.b64encode(np.ascontiguousarray(value, f"<{kind}8").data).decode()}
    raise FileError(f"The posterior holds {value!r}, which is not plain data, so it cannot be saved.")


def _unpacked(record: dict[str, Any]) -> object:
    if record.keys() != {"kind", "base64"} or not isinstance(record["base64"], str):
        return record
    return np.frombuffer(base64.b64decode(record["base64"]), "<i8" if record["kind"] == "i" else "<f8")


def read_archive(path: PathLike) -> tuple[dict[str, Any], list[Array]]:
    """The document and the arrays. A damaged file raises whatever zipfile, json or NumPy make of it."""
    with _open(path) as stream:
        start = stream.read(ZIP_HEADER_BYTES + len(DOCUMENT))
        if not start.startswith(ZIP_SIGNATURE[: len(start)]) or start[ZIP_HEADER_BYTES:] not in DOCUMENT.encode():
            raise _foreign(path)
        with zipfile.ZipFile(stream) as archive:
            members = archive.infolist()
            # With no compression and no overlap, nothing that is read can be larger than the file.
            is_packed = any(member.compress_type != zipfile.ZIP_STORED for member in members)
            if is_packed or sum(member.file_size for member in members) > os.fstat(stream.fileno()).st_size:
                raise ValueError("its members are compressed, or claim to be larger than the file")
            document = json.loads(archive.read(DOCUMENT), object_hook=_unpacked)
            _check_heading(path, document)
            return document, [_read_array(archive, f"arrays/{number}.npy") for number in range(len(members) - 1)]


def _open(path: PathLike) -> BinaryIO:
    file = as_path(path)
    try:
        return file.open("rb")
    except OSError as error:
        raise FileError(f"Cannot read {path}: {error.strerror}.") from None


def _foreign(path: PathLike) -> FileError:
    return FileError(f"{path} is not a saved posterior. ig.load reads the files that post.save writes.")


def _check_heading(path: PathLike, document: object) -> None:
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise _foreign(path)
    if document["version"] > VERSION:
        raise FileError(
            f"{path} is in format version {document['version']}, from a newer integrand "
            f"({document.get('written by')}); this one ({__version__}) reads up to version {VERSION}. Upgrade it."
        )


def _read_array(archive: zipfile.ZipFile, name: str) -> Array:
    with archive.open(name) as member:
        npy.read_magic(member)
        shape, _, dtype = npy.read_array_header_1_0(member)
        if dtype.kind not in "biuf":
            raise ValueError(f"{name} does not hold numbers")
        if math.prod(shape) * dtype.itemsize != archive.getinfo(name).file_size - member.tell():
            raise ValueError(f"{name} does not hold an array of shape {shape}, as it claims")
        member.seek(0)
        return npy.read_array(member, allow_pickle=False)
