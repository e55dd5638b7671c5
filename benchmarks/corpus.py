"""Fit the hard models of tests/corpus over many seeds, and count right, wrong and refused answers.

    python benchmarks/corpus.py --seeds 20
    python benchmarks/corpus.py --only searches,funnel --method nuts
    python benchmarks/corpus.py --set integrand.engines.mcmc.settings.Tails.most=0 --json without.json

Cost is in evaluations of the density, which do not depend on the machine, beside the median that `--record` last saved.
The exit status is 1 if any case falls short that is not in tests/corpus/known_faults.txt.
"""

from __future__ import annotations

import argparse
import ast
import collections
import importlib.util
import json
import multiprocessing
import resource
import shutil
import signal
import statistics
import sys
import tempfile
import time
import traceback
from multiprocessing.connection import Connection
from pathlib import Path

TESTS = Path(__file__).parents[1] / "tests"
RECORD = TESTS / "corpus" / "evaluations.json"
VERDICTS = ("right", "wrong", "refused", "crashed", "ran away")
MEMORY_LIMIT = 4 << 30


def _defined_by(statement: ast.stmt) -> list[str]:
    if isinstance(statement, ast.Assign | ast.AnnAssign):
        return [x.id for x in ast.walk(statement) if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store)]
    return [statement.name] if isinstance(statement, ast.ClassDef) else []


def edit_constants(settings: list[str], folder: Path) -> None:
    """Import integrand from an edited copy, so that derived constants, imported names and compiled loops all follow."""
    shutil.copytree(Path(importlib.util.find_spec("integrand").origin).parent, folder / "integrand")
    for setting in settings:
        dotted, _, value = setting.partition("=")
        parts = dotted.split(".")
        files = {n: folder.joinpath(*parts[:n]).with_suffix(".py") for n in range(1, len(parts))}
        length = max((n for n, file in files.items() if file.exists()), default=None)
        if length is None or not value:
            sys.exit(f"--set needs integrand.module.NAME=value or integrand.module.RECORD.field=value, not {setting}")
        (name, *fields), source = parts[length:], files[length].read_text()
        statement = next((x for x in reversed(ast.parse(source).body) if name in _defined_by(x)), None)
        if statement is None:
            sys.exit(f"{'.'.join(parts[:length])} does not define {name}. Name the module that does.")
        if isinstance(statement, ast.ClassDef):
            name = ".".join([name, *fields])
        elif fields:
            value = f"{name}._replace({fields[0]}={value})"
        lines = source.splitlines()
        lines.insert(statement.end_lineno, f"{name} = {value}")
        files[length].write_text("\n".join(lines))
    sys.path.insert(0, str(folder))


def serve(connection: Connection, cases: dict, limit: float) -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT, MEMORY_LIMIT))
    while True:
        name, method, seed = connection.recv()
        signal.setitimer(signal.ITIMER_PROF, limit)  # its signal ends the process, even inside compiled code
        start = time.process_time()
        try:
            result = cases[name].run(method, seed)._asdict()
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            result = {"verdict": "crashed", "detail": f"{error!r} at {Path(place.filename).name}:{place.lineno}"}
        connection.send(result | {"seconds": time.process_time() - start})


class Worker:
    """A process that fits one case at a time, and is replaced when a case kills it."""

    def __init__(self, cases: dict, limit: float) -> None:
        self.cases, self.limit = cases, limit
        self.start()

    def start(self) -> None:
        self.connection, theirs = multiprocessing.Pipe()
        context = multiprocessing.get_context("fork")
        self.process = context.Process(target=serve, args=(theirs, self.cases, self.limit), daemon=True)
        self.process.start()
        theirs.close()

    def run(self, name: str, method: str, seed: int) -> dict:
        self.connection.send((name, method, seed))
        try:
            result = self.connection.recv()
        except EOFError:
            self.process.join()
            if self.process.exitcode == -signal.SIGPROF:
                result = {"verdict": "ran away", "detail": f"over {self.limit:g} CPU seconds", "seconds": self.limit}
            else:
                result = {"verdict": "crashed", "detail": f"exit status {self.process.exitcode}", "seconds": 0.0}
        if not self.process.is_alive():
            self.start()
        return {"case": name, "method": method, "seed": seed, "evaluations": None, "engine": ""} | result


def median_evaluations(runs: list[dict]) -> int | None:
    counts = [run["evaluations"] for run in runs if run["evaluations"] is not None]
    return statistics.median_low(counts) if counts else None


def row(label: str, runs: list[dict], evaluations: int | None, recorded: int | None) -> str:
    tally, engines = collections.Counter(run["verdict"] for run in runs), {run["engine"] for run in runs} - {""}
    verdicts = "".join(f"{tally[verdict] or '.':>9}" for verdict in VERDICTS)
    counts = "".join(f"{'.' if count is None else format(count, ','):>13}" for count in (evaluations, recorded))
    return f"{label:<48}{verdicts}{counts}{sum(run['seconds'] for run in runs):>8.1f}  {','.join(sorted(engines))}"


def run_corpus(args: argparse.Namespace) -> int:
    sys.path.insert(0, str(TESTS))
    import corpus

    cases, known = corpus.all_cases(), corpus.known_faults()
    only = set(args.only.split(",")) if args.only else set(cases)
    if strangers := only - set(cases) - {case.kind for case in cases.values()}:
        sys.exit(f"No case or module of the corpus is called {', '.join(sorted(strangers))}.")
    chosen = [
        (case, method)
        for case in cases.values()
        for method in case.methods
        if {case.name, case.kind} & only and args.method in (None, method)
        if case.name in (args.only or "").split(",") or not known.get((case.name, method), "").startswith("runs away")
    ]
    recorded = json.loads(RECORD.read_text()) if RECORD.exists() else {}
    worker, everything, medians, surprises = Worker(cases, args.limit), [], {}, []
    print(f"{'':<48}{''.join(f'{verdict:>9}' for verdict in VERDICTS)}{'evaluations':>13}{'recorded':>13}{'CPU s':>8}")
    for case, method in chosen:
        label = f"{case.name} {method}"
        runs = [worker.run(case.name, method, seed) for seed in range(args.first, args.first + args.seeds)]
        everything += runs
        medians[label] = median_evaluations(runs)
        print(row(label, runs, medians[label], recorded.get(label)), flush=True)
        if failed := [run for run in runs if not case.accepts(method, run["verdict"])]:
            is_known = (case.name, method) in known
            surprises += [] if is_known else [label]
            print(f"    {'known, ' * is_known}seed {failed[0]['seed']}: {failed[0]['detail'][:300]}", flush=True)
    totals = [sum(counts.get(label) or 0 for label in medians) for counts in (medians, recorded)]
    print(row(f"{len({case.name for case, _ in chosen})} models", everything, *totals))
    if surprises:
        print("Not among the known faults:", ", ".join(surprises))
    if args.json:
        args.json.write_text(json.dumps(everything, indent=1))
    if args.record:
        RECORD.write_text(json.dumps(recorded | medians, indent=1, sort_keys=True) + "\n")
    return int(bool(surprises))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, default=1, help="how many")
    parser.add_argument("--first", type=int, default=1, help="the first seed")
    parser.add_argument("--only", help="cases, or modules of the corpus, with commas between them")
    parser.add_argument("--method", help="run only the cases that list this method, and only under it")
    parser.add_argument("--set", action="append", default=[], metavar="integrand.module.NAME=value")
    parser.add_argument("--limit", type=float, default=60, help="CPU seconds for one fit, with any compiling")
    parser.add_argument("--json", type=Path, help="a file for every run's outcome")
    parser.add_argument("--record", action="store_true", help="save the median counts of evaluations")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if args.set:
            edit_constants(args.set, Path(folder))
        return run_corpus(args)


if __name__ == "__main__":
    sys.exit(main())
