"""Python programs that run in a process of their own."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
HANG_SECONDS = 150


def python(script, *arguments, env=(), **options):
    """Starts it in the checkout. `env` adds to the environment."""
    return subprocess.Popen(
        [sys.executable, "-c", script, *arguments],
        env=os.environ | dict(env),
        text=True,
        **{"cwd": ROOT, "stdout": subprocess.PIPE, **options},
    )


def printed_by(child):
    """Its output, once it has ended without an error."""
    with child:
        try:
            printed = child.communicate(timeout=HANG_SECONDS)[0]
        finally:
            child.kill()
    assert child.returncode == 0, printed
    return printed
