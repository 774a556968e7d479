"""Times the cases whose names match any PATTERN, or all, and prints the misses, worst first.

Each result replaces its case's line in benchmarks/results.jsonl, and the docs are then rewritten.
With -o, --shrink or --data, neither changes.
"""

from __future__ import annotations

import argparse
import datetime
import os
import platform
import re
import subprocess
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path

from benchmarks import cases, datasets, pages, results
from benchmarks.cases import Case
from benchmarks.measure import measure
from benchmarks.results import Record


def machine(device: str) -> str:
    if device == "cuda":
        import cupy

        return cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return f"{model[1] if model else platform.machine()}, {os.cpu_count()} cores"


def shrunk(case: Case, factor: int) -> Case:
    n, k = max(case.n // factor, min(case.n, 2000)), max(case.k // factor, min(case.k, 16))
    problems = case.problems if case.problems <= 32 else max(case.problems // factor, 32)
    k = case.k if case.interface == "subspaces" else k  # Which must stay a power of 2.
    return case._replace(n=n, k=k, problems=problems, base=case.base and shrunk(case.base, factor))


def run(case: Case, shrink: int) -> Record:
    if not case.environment.items() <= os.environ.items():  # Libraries read it as they load.
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "result.jsonl"
            command = [sys.executable, "-m", "benchmarks", f"^{re.escape(case.name)}$", "-o", path]
            environment = {**os.environ, **case.environment}
            subprocess.check_output([*command, "--shrink", str(shrink)], env=environment)
            return results.load(path)[case.name]
    commit = subprocess.getoutput(f'git -C "{pages.ROOT}" rev-parse --short HEAD')
    commit = commit if commit.isalnum() else "unknown"
    timings = measure(shrunk(case, shrink))
    return Record(timings, machine(case.device), str(datetime.date.today()), commit)


def print_misses(chosen: list[Case], records: dict[str, Record]) -> None:
    done = [(case, records[case.name]) for case in chosen if case.name in records]
    found = [(*miss, c.name, str(r)) for c, r in done for miss in results.misses(c, r)]
    print(f"\n{len(found)} targets missed, in {len(done)} of {len(chosen)} cases with results")
    for factor, target, name, record in sorted(found, reverse=True):
        print(f"{factor:7.3f}x short of {target}: {name}: {record}")


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("patterns", nargs="*", metavar="PATTERN", help="a regular expression")
    add("--device", choices=["cpu", "cuda"], default="cpu")
    add("--slow", action="store_true", help="also the cases that take minutes")
    add("--list", action="store_true", help="only print the names")
    add("--report", action="store_true", help="time nothing, and use the saved results")
    add("-o", "--output", type=Path, help="another results file")
    add("--shrink", type=int, default=1, help="divide n, k and B by this, for a quick trial")
    add("--data", help="time every function on this data set, or .npy or .npz file")
    add("-k", type=int, default=256, help="centers for --data")
    options = parser.parse_args(arguments)
    table = cases.CASES
    if options.data:
        n = datasets.load(options.data).shape[0]
        table = list(cases.every_function(options.data, n, options.k, options.device))
    chosen = [
        case
        for case in table
        if case.device == options.device
        and (options.slow or options.report or not case.slow)
        and any(re.search(pattern, case.name) for pattern in options.patterns or [""])
    ]
    if not chosen:
        parser.error("no case matches: see --list, --slow and --device")
    if options.list:
        print(*(case.name for case in chosen), sep="\n")
        return 0
    path = options.output or (None if options.data or options.shrink > 1 else results.PATH)
    records, failed = results.load(path) if options.report and path else {}, []
    for case in () if options.report else chosen:
        start = time.monotonic()
        try:
            with warnings.catch_warnings(action="ignore"):  # Of duplicate rows, and few rows.
                records[case.name] = record = run(case, options.shrink)
        except Exception:  # One broken peer should not cost the other cases.
            traceback.print_exc()
            failed.append(case.name)
            continue
        missed = "".join(f"; MISSED {target}" for _, target in results.misses(case, record))
        print(f"[{time.monotonic() - start:5.1f} s] {case.name}: {record}{missed}", flush=True)
        if path:
            results.save(case.name, record, path)
    print_misses(chosen, records)
    for name in failed:
        print(f"FAILED: {name}")
    if path == results.PATH:
        pages.write(results.load())
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
