import gc
import sys

from .cli import main


def run() -> None:
    """The command as a process of its own."""
    # Importing Numba makes many objects and no garbage, and collecting slows a short run.
    gc.set_threshold(200_000)
    status = main()
    gc.freeze()
    sys.exit(status)


if __name__ == "__main__":
    run()
