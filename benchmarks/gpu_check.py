"""Checks the CUDA backend on a GPU in under 8 minutes, from a bare checkout with no network.

    python benchmarks/gpu_check.py [-o REPORT]

Runs the tests, compute-sanitizer and the timings, each in its own process and with a time limit.
The report is rewritten after each, so it is there whatever fails. The output of a step that fails
is printed too. The timings also go beside the report, as lines for benchmarks/results.jsonl.
"""

from __future__ import annotations

import argparse
import contextlib
import importlib.util
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
TOTAL_SECONDS = 460
END_LINES = 120  # The report keeps this many from each end of a step's output.
ALL_SKIPPED = re.compile(r"\d+ skipped")  # pytest names failures and passes first.
DESCRIBE = """
import cupy
from cupy.cuda import nvrtc, runtime
print(runtime.getDeviceProperties(0)["name"].decode(), "x", runtime.getDeviceCount())
print("CuPy", cupy.__version__, "driver", runtime.driverGetVersion(), "NVRTC", nvrtc.getVersion())
"""


class Step(NamedTuple):
    title: str
    seconds: float
    command: list[str]


def steps(results: Path) -> list[Step]:
    """The most important first, since the last go without if all the others are slow."""
    python = [sys.executable, "-u"]
    pytest = [*python, "-m", "pytest", "-q", "--tb=short", "--maxfail=10", "-p", "no:cacheprovider"]
    workers = min(8, os.cpu_count() or 1)
    parallel = ["-n", str(workers)] if importlib.util.find_spec("xdist") else []
    sanitizer = shutil.which("compute-sanitizer") or "/usr/local/cuda/bin/compute-sanitizer"
    checked = [sanitizer, "--error-exitcode", "1", "--print-limit", "10"]
    checked += ["--report-api-errors", "no", "--tool"]
    small_shapes = [*pytest, "tests/test_every_kernel.py"]
    interop = [*pytest, "-rfEs", "tests/test_interop.py", "-k"]
    timings = [*python, "-m", "benchmarks", "--device", "cuda", "-o", str(results.resolve())]
    return [
        Step("The GPU", 30, [*python, "-c", DESCRIBE]),
        # Alone first, so that the suite's workers find most kernels compiled.
        Step("Every kernel", 70, small_shapes),
        Step("torch tensors on a side stream", 25, [*interop, "side_stream"]),
        Step("CuPy chunks under Dask", 30, [*interop, "dask"]),
        Step("A one-rank NCCL group", 30, [*interop, "nccl"]),
        Step("Tests", 130, [*pytest, *parallel, "-m", "not compile and not network"]),
        Step("compute-sanitizer: memcheck", 40, [*checked, "memcheck", *small_shapes]),
        Step("Seeding targets", 100, [*timings, "^seeding", "^start-up"]),
        Step("compute-sanitizer: racecheck", 50, [*checked, "racecheck", *small_shapes]),
        Step("Large inputs", 70, [*timings, "^large", "^inputs"]),
        Step("Every function", 70, [*timings, "^functions", "^interfaces"]),
        Step("compute-sanitizer: synccheck", 40, [*checked, "synccheck", *small_shapes]),
    ]


def run(command: list[str], seconds: float) -> tuple[str, str]:
    """The verdict and the output."""
    if seconds < 1:
        return "not run, for lack of time", ""
    # Without this, the suite would pass on the emulator if CuPy could not use the GPU.
    environment = {**os.environ, "GPUSEED_TEST_GPU": "1"}
    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as log:
        try:
            process = subprocess.Popen(
                command, cwd=ROOT, env=environment, stdout=log, stderr=log, start_new_session=True
            )
        except OSError as error:
            return "not run", str(error)
        try:
            verdict = "failed" if process.wait(seconds) else "ok"
        except subprocess.TimeoutExpired:
            verdict = "out of time"
            process.send_signal(signal.SIGINT)  # pytest then prints the failures so far.
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(5)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # Its workers too.
            process.wait()
        log.seek(0)
        lines = log.readlines()
    if verdict == "ok" and lines and ALL_SKIPPED.match(lines[-1]):
        verdict = "skipped"
    if len(lines) > 2 * END_LINES:
        lines[END_LINES:-END_LINES] = ["...\n"]
    return verdict, "".join(lines).strip()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("-o", "--output", type=Path, default=Path("gpu-report.md"))
    output, deadline = parser.parse_args().output, time.monotonic() + TOTAL_SECONDS
    report, verdicts = "# GPU check\n", []
    output.write_text(report, encoding="utf-8")
    for step in steps(output.with_suffix(".jsonl")):
        start = time.monotonic()
        verdict, text = run(step.command, min(step.seconds, deadline - start))
        heading = f"{step.title}: {verdict} ({time.monotonic() - start:.0f} s)"
        print(heading if verdict == "ok" else f"{heading}\n{text}\n", flush=True)
        report += f"\n## {heading}\n\n```\n{text}\n```\n"
        output.write_text(report, encoding="utf-8")
        verdicts.append(verdict)
        if verdicts[0] != "ok":  # There is no GPU.
            break
    print(f"Wrote {output}")
    return int(not set(verdicts) <= {"ok", "skipped"})


if __name__ == "__main__":
    sys.exit(main())
