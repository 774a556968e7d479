"""The `gpuseed` command: centers and labels for feature files on disk."""

from __future__ import annotations

import argparse
import functools
import re
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from . import __version__, arguments, formats, outputs
from .backends.records import HostArray
from .clustering import assign, kmeans
from .data.matrices import Matrix, precision_for
from .data.shard_lists import as_shards
from .inputs import compute_context
from .seeding import afkmc2, kmc2, kmeanspp

FAILED, MISUSED, INTERRUPTED = 1, 2, 130


def _kmc2(X: Any, k: int, *, metric: str, **others: Any) -> HostArray:
    """`kmc2` has its authors' arguments, which lack a metric."""
    return kmc2(X, k, afkmc2=False, **others)


METHODS: dict[str, Callable[..., HostArray]] = {
    "greedy": kmeanspp,
    "exact": functools.partial(kmeanspp, n_local_trials=1),
    "afkmc2": afkmc2,
    "kmc2": _kmc2,
}
INITS = {"greedy": "k-means++", "exact": "exact", "afkmc2": "afkmc2"}  # As `kmeans` names them.


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(argv)
    if options.method == "kmc2" and options.metric == "cosine":
        parser.error("--method kmc2 has no --metric cosine: use --method afkmc2")
    said: set[str] = set()

    def warn(message: Warning | str, *_: object, **__: object) -> None:
        if str(message) not in said:  # K-MC² and k-means can both find too few distinct rows.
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
        arguments.parse_device(text)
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
    add(
        "inputs",
        nargs="+",
        metavar="FILE",
        help="row shards: .npy, .npz, .fvecs, .bvecs, .ivecs, .fbin, .u8bin, .i8bin, .parquet, "
        ".h5 or .safetensors",
    )
    add("--key", metavar="NAME", help="the array or column to read, where a file has several")
    add("-k", required=True, type=_integer(1, arguments.MAX_CENTERS), help="number of centers")
    add(
        "-o", "--output", required=True, metavar="PATH", help="where the centers go: .npy or .fvecs"
    )
    add("--labels", metavar="PATH", help="where each row's nearest center goes: .npy or .ivecs")
    add(
        "--force", action="store_true", help="replace an output even if it is not an earlier result"
    )
    add(
        "--method",
        choices=METHODS,
        help="greedy or exact k-means++, AFK-MC2 or K-MC2 (default: greedy, or by the size of the "
        "problem if local search follows)",
    )
    add(
        "--iterations",
        type=_integer(0, arguments.MAX_STEPS),
        default=0,
        metavar="N",
        help="the most k-means iterations after seeding (default: 0)",
    )
    add(
        "--algorithm",
        choices=["local", "lloyd"],
        default="local",
        help="local search (default) or Lloyd's exact iterations",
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
    add("--version", action="version", version=f"gpuseed {__version__}")
    return parser


def _run(options: argparse.Namespace) -> None:
    shards = formats.open_shards(options.inputs, options.key)
    n, d = sum(shard.shape[0] for shard in shards), shards[0].shape[1]
    dtype = max(precision_for(shard.element) for shard in shards)
    wanted = [outputs.centers_output(options.output, options.k, d, dtype)]
    if options.labels is not None:
        wanted.append(outputs.labels_output(options.labels))
    outputs.check_outputs(wanted, options.inputs, options.force)
    if options.k > n:
        raise ValueError(f"-k {options.k} is more than the {n:,} rows of the input")
    is_too_wide = options.device == "auto" and d > arguments.MAX_COLUMNS  # For a GPU.
    context = None if is_too_wide else compute_context(None, arguments.parse_device(options.device))
    device = "cpu" if context is None else f"cuda:{context.device}"
    _say(f"{n:,} x {d:,} rows, k = {options.k:,}, on {device}")
    try:
        results = _cluster(as_shards(shards, "X"), device, options)
    except ValueError as error:
        raise ValueError(_name_the_file(str(error), options.inputs, shards)) from error
    outputs.write_arrays({out.path: array for out, array in zip(wanted, results, strict=False)})


def _cluster(shards: list[Matrix], device: str, options: argparse.Namespace) -> list[HostArray]:
    """The centers, then the labels if they were asked for or came free."""
    k, seed = options.k, options.seed
    common = {"metric": options.metric, "device": device, "progress": options.progress}
    seeder = functools.partial(METHODS[options.method or "greedy"], shards, k, random_state=seed)
    if options.iterations:
        init = seeder(**common) if options.method == "kmc2" else INITS.get(options.method, "auto")
        fit = kmeans(
            *(shards, k),
            init=init,
            algorithm=options.algorithm,
            max_iter=options.iterations,
            random_state=seed,
            **common,
        )
        _say(f"inertia {fit.inertia:.7g} after iteration {fit.n_iter}")
        return [fit.centers, fit.labels]
    centers = seeder(**common)
    if options.labels is None:
        return [centers]
    return [centers, assign(shards, centers, **common)[0]]


def _name_the_file(message: str, paths: list[str], shards: list[Matrix]) -> str:
    """The library counts rows across all shards."""
    if match := re.fullmatch(r"X (has NaN or infinity in row) (\d+)", message):
        row = int(match[2])
        for path, shard in zip(paths, shards, strict=True):
            if row < shard.shape[0]:
                return f"{path} {match[1]} {row}"
            row -= shard.shape[0]
    return message
