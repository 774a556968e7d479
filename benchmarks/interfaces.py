"""The ways in which a user hands a case's rows to gpuseed."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

import gpuseed
from benchmarks import datasets
from benchmarks.cases import Case
from benchmarks.ours import OURS
from benchmarks.peers import LLOYD_ITERATIONS, TOP
from benchmarks.timing import Result, timed, timed_only

NEW_PROCESS = """
from time import perf_counter as now
start = now()
import numpy
X = numpy.load({path!r})
{code}
print(now() - start)
"""


def to_numpy(X: Any) -> Any:
    """Only tensors and CuPy arrays change."""
    if hasattr(X, "cpu"):
        return X.float().cpu().numpy()
    return X.get() if hasattr(X, "get") else X


def as_given(case: Case, X: Any, stack: ExitStack) -> Any:
    """X in the form that the interface takes. Files and workers last until `stack` closes."""

    def folder() -> Path:
        return Path(stack.enter_context(tempfile.TemporaryDirectory()))

    def saved(rows: Any) -> Path:
        np.save(path := folder() / "rows.npy", to_numpy(rows))
        return path

    def hdf5() -> Any:
        file = stack.enter_context(import_module("h5py").File(folder() / "rows.h5", "w"))
        return file.create_dataset("X", data=X, chunks=True)

    def chunked() -> Any:
        return import_module("dask.array").from_array(X, (len(X) // 4, -1), name=False).persist()

    def scattered() -> Any:
        import dask.array
        from dask.distributed import Client

        client = Client(n_workers=2, threads_per_worker=1, dashboard_address=None)
        parts = stack.enter_context(client).scatter(np.split(X, 4))
        shape = len(X) // 4, X.shape[1]
        chunks = [dask.array.from_delayed(dask.delayed(part), shape, X.dtype) for part in parts]
        return dask.array.concatenate(chunks).persist()

    def batches(size: int) -> list[Any]:
        host = to_numpy(X)
        return [host[start : start + size].copy() for start in range(0, len(X), size)]

    makers: dict[str, Callable[[], Any]] = {
        **dict.fromkeys(["batched", "subspaces", "ragged", "sparse", "KMeans"], lambda: X),
        **dict.fromkeys(["NumPy", "AVX2 only", "faiss.Kmeans"], lambda: to_numpy(X)),
        **dict.fromkeys(["command line", "new process", "first process"], lambda: saved(X)),
        **dict.fromkeys(["HDF5", "HDF5, read first"], hdf5),
        "CuPy": lambda: import_module("cupy").from_dlpack(X),
        "torch": lambda: import_module("torch").as_tensor(X),
        "torch bfloat16": lambda: import_module("torch").as_tensor(X).bfloat16(),
        "memmap": lambda: np.load(saved(X), mmap_mode="r"),
        "uint8 memmap": lambda: np.load(saved(X.astype(np.uint8)), mmap_mode="r"),
        "batches": lambda: batches(1000),
        "batches of 32": lambda: batches(32),
        "Dask": chunked,
        "Dask cluster": scattered,
        "DataFrame": lambda: import_module("pandas").DataFrame(X),
        "sliced columns": lambda: np.hstack([X, X[:, :8]])[:, :-8],
        "Fortran order": lambda: np.asfortranarray(X),
        "big-endian": lambda: X.astype(">f4"),
    }
    return makers[case.interface]() if case.interface in makers else X.astype(case.interface)


def caller(case: Case) -> Callable[..., Result]:
    """The task through the case's interface, with the signature that it has in `OURS`."""
    others = {
        "KMeans": _estimator,
        "faiss.Kmeans": _faiss_class,
        "command line": _command_line,
        "new process": _new_process,
        "first process": partial(_new_process, compiles=True),
        "HDF5, read first": _read_first,
    }
    run = (
        partial(others[case.interface], case.task) if case.interface in others else OURS[case.task]
    )
    return partial(run, device=case.device, **case.ours)


def python(*arguments: Any, **variables: str) -> str:
    """Runs Python with its bytecode cached, as that of installed packages is."""
    bytecode = str(datasets.cache_directory() / "bytecode")
    variables |= {"PYTHONPYCACHEPREFIX": bytecode, "PYTHONDONTWRITEBYTECODE": ""}
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return done.stdout


def _estimator(task: str, X: Any, k_or_centers: Any, *, device: str, seed: int = 0) -> Result:
    if task == "fit":
        model = gpuseed.KMeans(k_or_centers, random_state=seed, device=device)
    else:
        options = {"init": k_or_centers, "max_iter": LLOYD_ITERATIONS, "tol": 0, "device": device}
        model = gpuseed.KMeans(len(k_or_centers), **options)
    if task in ("fit", "lloyd"):
        return timed(lambda: model.fit(X).cluster_centers_)
    model.fit(k_or_centers)  # Which leaves them in place.
    return timed_only(model.predict if task == "assign" else model.transform, X)


def _faiss_class(task: str, X: Any, k_or_centers: Any, *, device: str, seed: int = 0) -> Result:
    make = partial(import_module("gpuseed.faiss").Kmeans, X.shape[1], gpu=device == "cuda")
    if task == "fit":
        model, centers = make(k_or_centers, seed=seed), None
    else:
        centers = k_or_centers
        model = make(len(centers), niter=LLOYD_ITERATIONS, max_points_per_centroid=len(X))
    if task in ("fit", "lloyd"):
        seconds = timed(lambda: (model.train(X, init_centroids=centers), model.assign(X))).seconds
        return Result(seconds, model.centroids)
    model.train(centers, init_centroids=centers)
    return timed_only(model.index.search, X, TOP if task == "top" else 1)


def _command_line(task: str, path: Path, k: int, *, device: str, seed: int) -> Result:
    method = "exact" if task == "kmeanspp" else task
    flags = ["--iterations", 300] if task == "fit" else ["--method", method]
    output = path.with_name("centers.npy")
    command = "-m", "gpuseed", path, "-k", k, "-o", output, "--seed", seed, "--device", device
    return Result(timed_only(python, *command, *flags).seconds, np.load(output))


def _new_process(
    task: str, path: Path, k: int, *, device: str, seed: int, compiles: bool = False
) -> Result:
    """From the start of a script to its result. On a GPU, from when the rows are there."""
    call = f"gpuseed.{'kmeans' if task == 'fit' else task}(X, {k}, random_state={seed}"
    code = f"import gpuseed; {call}, device='cpu')"
    if device == "cuda":
        code = f"import cupy, gpuseed; X = cupy.asarray(X); start = now(); {call}).get()"
    if task == "import":
        code = "start = now(); import gpuseed"
    with tempfile.TemporaryDirectory() as empty:
        caches = {"NUMBA_CACHE_DIR": empty, "CUPY_CACHE_DIR": empty, "CUDA_CACHE_DISABLE": "1"}
        script = NEW_PROCESS.format(path=str(path), code=code)
        return Result(float(python("-c", script, **(caches if compiles else {}))))


def _read_first(task: str, rows: Any, k: int, **options: Any) -> Result:
    return timed(lambda: OURS[task](rows[:], k, **options).centers)
