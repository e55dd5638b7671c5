"""Where compiled code is kept between runs."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
from pathlib import Path

CHECKSUM_BYTES = hashlib.sha256().digest_size
MAX_FILES = 2000  # of each kind; a model's code takes some tens of kilobytes
OWN_NAME = re.compile(r"[0-9a-f]{64}")  # the directory may be one that holds other files


def cache_directory() -> Path | None:
    """The directory for compiled code, or None if it cannot be made or written."""
    if chosen := os.environ.get("INTEGRAND_CACHE_DIR"):
        directory = Path(chosen)
    elif home := os.environ.get("XDG_CACHE_HOME"):
        directory = Path(home, "integrand")
    else:
        from platformdirs import user_cache_path

        directory = user_cache_path("integrand", appauthor=False)
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError:
        return None
    return directory if os.access(directory, os.W_OK | os.X_OK) else None


def read_checked(path: Path) -> bytes | None:
    """What `write_checked` left in a file, or None if it is missing or damaged."""
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if stored[:CHECKSUM_BYTES] == _checksum(path, stored[CHECKSUM_BYTES:]):
            return stored[CHECKSUM_BYTES:]
    return None


def write_checked(path: Path, content: bytes) -> None:
    """Write a whole file or none of it, headed by a checksum. Failure is silent: it costs only time."""
    draft = path.with_suffix(f".{os.urandom(8).hex()}")
    with contextlib.suppress(OSError):
        path.parent.mkdir(exist_ok=True)
        try:
            draft.write_bytes(_checksum(path, content) + content)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
        _prune(path.parent)


def _prune(directory: Path) -> None:
    """Past the limit, the older half goes."""
    files = [path for path in directory.iterdir() if OWN_NAME.fullmatch(path.name)]
    if len(files) > MAX_FILES:
        for path in sorted(files, key=os.path.getmtime)[: len(files) // 2]:
            path.unlink(missing_ok=True)


def _checksum(path: Path, content: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + content).digest()
