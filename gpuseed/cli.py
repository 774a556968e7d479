"""The `gpuseed` command: centers and labels for feature files on disk."""

from __future__ import annotations

import argparse
import functools
import re
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from . import arguments, files
from .backends.cuda.devices import find_context
from .backends.interface import HostArray
from .clustering import assign, kmeans
from .seeding import afkmc2, kmc2, kmeanspp

FAILED, MISUSED, INTERRUPTED = 1, 2, 130


def _kmc2(X: Any, k: int, *, metric: str, progress: bool | None, **others: Any) -> HostArray:
    """`kmc2` has its authors' arguments, which lack these two."""
    return kmc2(X, k, afkmc2=False, **others)


METHODS: dict[str, Callable[..., HostArray]] = {
    "greedy": kmeanspp,
    "exact": functools.partial(kmeanspp, n_local_trials=1),
    "afkmc2": afkmc2,
    "kmc2": _kmc2,
}


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(argv)
    if options.method == "kmc2" and options.metric == "cosine":
        parser.error("--method kmc2 has no --metric cosine: use --method afkmc2")
    said: set[str] = set()

    def warn(message: Warning | str, *_: object, **__: object) -> None:
        if str(message) not in said:  # Seeding and Lloyd can both find too few distinct rows.
            said.add(str(message))
            _say(f"warning: {message}")

    try:
        with warnings.catch_warnings():
            warnings.showwarning = warn
            _run(options)
    except KeyboardInterrupt:
        _say("interrupted")
        return INTERRUPTED
    except (OSError, ValueError, RuntimeError, MemoryError) as error:
        _say(f"error: {error}".replace("device='cpu'", "--device cpu"))
        return FAILED
    return 0


def _say(message: str) -> None:
    print("gpuseed:", " ".join(message.splitlines()), file=sys.stderr, flush=True)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        _say(f"error: {message} (see gpuseed --help)")
        self.exit(MISUSED)


def _integer(least: int, most: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"must be between {least} and {most:,}, not {text}")
        return int(text)

    return integer


def _device(text: str) -> str:
    try:
        arguments.parse_device(None if text == "auto" else text)
    except ValueError:
        message = f"must be auto, cpu, cuda or cuda:N, not {text!r}"
        raise argparse.ArgumentTypeError(message) from None
    return text


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="gpuseed",
        description="Picks k-means centers for the rows of feature files, without loading them.",
        epilog="example: gpuseed features.npy -k 4096 -o centers.npy",
    )
    add = parser.add_argument
    add("inputs", nargs="+", metavar="FILE", help=".npy, .fvecs or .bvecs; several are row shards")
    add("-k", required=True, type=_integer(1, arguments.MAX_CENTERS), help="number of centers")
    add("-o", "--output", required=True, metavar="PATH", help="where the centers go, as .npy")
    add("--labels", metavar="PATH", help="where each row's nearest center goes, as .npy")
    add(
        "--method",
        choices=METHODS,
        default="greedy",
        help="greedy k-means++ (default), exact k-means++, AFK-MC2 or K-MC2",
    )
    add(
        "--iterations",
        type=_integer(0, arguments.MAX_STEPS),
        default=0,
        metavar="N",
        help="the most Lloyd iterations after seeding (default: 0)",
    )
    add("--metric", choices=["euclidean", "cosine"], default="euclidean", help="default: euclidean")
    add("--seed", type=_integer(0, (1 << 64) - 1), metavar="N", help="makes the run repeatable")
    add(
        "--device",
        type=_device,
        default="auto",
        help="cpu, cuda or cuda:N (default: auto, a GPU if there is one)",
    )
    add(
        "--progress",
        action=argparse.BooleanOptionalAction,
        help="show a bar (default: on a terminal, after two seconds)",
    )
    return parser


def _choose_device(wanted: str) -> str:
    if wanted == "cpu":
        return wanted
    try:
        number = None if wanted == "auto" else arguments.parse_device(wanted)[1]
        return f"cuda:{find_context(number).device}"
    except RuntimeError:
        if wanted != "auto":
            raise
        return "cpu"


def _run(options: argparse.Namespace) -> None:
    outputs = [path for path in (options.output, options.labels) if path is not None]
    shards = files.map_shards(options.inputs)
    files.check_outputs(outputs, options.inputs)
    n, d = sum(map(len, shards)), shards[0].shape[1]
    if options.k > n:
        raise ValueError(f"-k {options.k} is more than the {n:,} rows of the input")
    device = _choose_device(options.device)
    _say(f"{n:,} x {d:,} rows, k = {options.k:,}, on {device}")
    try:
        results = _cluster(shards, device, options)
    except ValueError as error:
        raise ValueError(_name_the_file(str(error), options.inputs, shards)) from error
    files.write_arrays(dict(zip(outputs, results, strict=False)))


def _cluster(shards: list[HostArray], device: str, options: argparse.Namespace) -> list[HostArray]:
    """The centers, then the labels if they were asked for or came free."""
    k, seed = options.k, options.seed
    common = {"metric": options.metric, "device": device, "progress": options.progress}
    centers = METHODS[options.method](shards, k, random_state=seed, **common)
    if options.iterations:
        fit = kmeans(
            shards, k, init=centers, max_iter=options.iterations, random_state=seed, **common
        )
        _say(f"inertia {fit.inertia:.7g} after iteration {fit.n_iter}")
        return [fit.centers, fit.labels]
    if options.labels is None:
        return [centers]
    return [centers, assign(shards, centers, **common)[0]]


def _name_the_file(message: str, paths: list[str], shards: list[HostArray]) -> str:
    """The library counts rows across all shards."""
    if match := re.fullmatch(r"X (has NaN or infinity in row) (\d+)", message):
        row = int(match[2])
        for path, shard in zip(paths, shards, strict=True):
            if row < len(shard):
                return f"{path} {match[1]} {row}"
            row -= len(shard)
    return message
