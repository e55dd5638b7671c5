"""The progress of a long fit: a bar where somebody is watching, and otherwise records of the logger "integrand"."""

from __future__ import annotations

import sys
import threading
import time
from typing import Any

QUIET_SECONDS = 1.5
SECONDS_BETWEEN_RECORDS = 10

_screen = threading.Lock()  # of several fits at once, one draws


class Progress:
    """Call `update` now and then, and `close` at the end, which erases the bar."""

    def __init__(self) -> None:
        self._began = time.monotonic()
        self._due = self._began + QUIET_SECONDS
        self._bar: Any = None

    def update(self, stage: str, done: int, total: int | None) -> None:
        if self._bar is None:
            if time.monotonic() < self._due:
                return
            if not (_is_watched() and _screen.acquire(blocking=False)):
                self._log(stage, done, total)
                return
            self._bar = _new_bar()
            self._bar.start()
        self._bar.update(self._bar.task_ids[0], description=stage, completed=done, total=total, refresh=True)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.stop()
            self._bar = None
            _screen.release()

    def _log(self, stage: str, done: int, total: int | None) -> None:
        import logging

        now, share = time.monotonic(), f", {done / total:.0%} done" if total else ""
        logging.getLogger("integrand").info("%s%s (%.0f s into the fit)", stage, share, now - self._began)
        self._due = now + SECONDS_BETWEEN_RECORDS


def _is_watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


def _new_bar() -> Any:
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        console=Console(stderr=True, force_terminal=True, force_jupyter=False),  # a notebook then needs no widgets
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    bar.add_task("", total=None)
    return bar
