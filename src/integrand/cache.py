"""Where compiled code is kept between runs."""

from __future__ import annotations

import os
from pathlib import Path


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
