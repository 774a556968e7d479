"""Checks the CUDA backend on a GPU in under 8 minutes, from a bare checkout with no network.

    python benchmarks/gpu_check.py [-o REPORT]

Runs the tests, compute-sanitizer and the timings, each in its own process and with a time limit.
The report is rewritten after each, so it is there whatever fails.
"""

from __future__ import annotations

import argparse
import importlib.util
import os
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
MOST_LINES = 150  # Of one step's output in the report.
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
    markdown: bool = False


def steps() -> list[Step]:
    python = [sys.executable, "-u"]
    pytest = [*python, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
    workers = min(8, os.cpu_count() or 1)
    parallel = ["-n", str(workers)] if importlib.util.find_spec("xdist") else []
    sanitizer = shutil.which("compute-sanitizer") or "/usr/local/cuda/bin/compute-sanitizer"
    checked = [sanitizer, "--error-exitcode", "1", "--print-limit", "10"]
    small_shapes = [*pytest, "tests/test_every_kernel.py"]
    targets = [*python, "-m", "benchmarks.gpu_targets"]
    sweep = [*python, "-m", "benchmarks.sweep", "--device", "cuda", "--budget", "1"]
    return [
        Step("The GPU", 30, [*python, "-c", DESCRIBE]),
        # Alone first, so that the suite's workers find most kernels compiled.
        Step("Every kernel", 45, small_shapes),
        Step("Tests", 150, [*pytest, *parallel, "-m", "not compile and not network"]),
        *(
            Step(f"compute-sanitizer: {tool}", 40, [*checked, "--tool", tool, *small_shapes])
            for tool in ("memcheck", "racecheck", "synccheck")
        ),
        Step("Seeding targets", 110, [*targets, "seeding", "first_call"], markdown=True),
        Step("Other targets", 70, [*targets, "inputs", "large"], markdown=True),
        Step("Every function", 90, [*sweep, "--data", "sift", "-k", "1024"], markdown=True),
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
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)  # Its workers too.
                process.wait()
        log.seek(0)
        return verdict, "".join(log.readlines()[-MOST_LINES:]).strip()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("-o", "--output", type=Path, default=Path("gpu-report.md"))
    output, deadline = parser.parse_args().output, time.monotonic() + TOTAL_SECONDS
    report, verdicts = "# GPU check\n", []
    output.write_text(report, encoding="utf-8")
    for step in steps():
        start = time.monotonic()
        verdict, text = run(step.command, min(step.seconds, deadline - start))
        heading = f"{step.title}: {verdict} ({time.monotonic() - start:.0f} s)"
        print(heading, flush=True)
        body = text if step.markdown and verdict == "ok" else f"```\n{text}\n```"
        report += f"\n## {heading}\n\n{body}\n"
        output.write_text(report, encoding="utf-8")
        verdicts.append(verdict)
        if verdicts[0] != "ok":  # There is no GPU.
            break
    print(f"Wrote {output}")
    return int(set(verdicts) != {"ok"})


if __name__ == "__main__":
    sys.exit(main())
