"""`integrand run`: fit a program as it is written."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from ..api.posterior import Posterior
from ..checking.scores import Dic
from ..files import FileError, as_path
from ..frontends.programs.bugs import from_bugs
from ..frontends.programs.draw_files import coda_files, csv_files, write_coda, write_csv
from ..frontends.programs.stan import from_stan
from ..runtime.errors import ModelError
from . import output
from .commands import DONE, check_outputs, write_file


def run(
    program: str,
    data: Sequence[str],
    inits: str | None,
    monitor: Sequence[str],
    dic: bool,
    seed: int | None,
    draws: int,
    level: float,
    as_json: bool,
    report: str | None,
    save: str | None,
    folder: str | None,
) -> int:
    is_stan = Path(program).suffix.lower() == ".stan"
    read, files_in, write = (from_stan, csv_files, write_csv) if is_stan else (from_bugs, coda_files, write_coda)
    with output.stage(f"Reading {program}"):
        model = read(as_path(program), [as_path(path) for path in data], inits and as_path(inits))
    if names := [name.strip() for text in monitor for name in re.findall(r"(?:[^,\[]|\[[^\]]*\]?)+", text)]:
        model.monitor(*filter(None, names))
    check_outputs([report, save, *map(str, files_in(_made(folder)) if folder else [])], [program, *data, inits])
    posterior = model.fit(draws, seed)
    write_file(posterior.save, save)
    written = model.recipe["outputs"] if is_stan and not names else model.shown()  # CmdStan writes them all
    write_file(lambda path: write(posterior, written, path), folder)
    score = _dic(posterior) if dic else None
    output.show_fit(posterior, level, as_json, False, False, **({"dic": asdict(score)} if score else {}))
    if score and not as_json:
        output.say(repr(score))
    write_file(posterior.report, report)
    return DONE


def _dic(posterior: Posterior) -> Dic | None:
    try:
        return posterior.dic()
    except ModelError as error:  # the fit is still worth showing
        output.remark(str(error))
        return None


def _made(folder: str) -> str:
    try:
        as_path(folder).mkdir(exist_ok=True)
    except OSError as error:
        raise FileError(f"Cannot make the folder {folder}: {error.strerror}.") from None
    return folder
