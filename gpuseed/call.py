"""One public call: its input, its progress bar and, under torch.distributed, its ranks."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from types import TracebackType
from typing import TYPE_CHECKING, Any

import numpy as np

from .backends.records import Array, HostArray
from .backends.threads import Result, finish_importing_numpy, no_fork
from .batch_input import BatchInput, blaming, is_batch
from .data.columns import are_positions
from .data.matrices import Matrix, is_a
from .data.problems import naming
from .data.rows import Rows
from .data.vectors import unpack_vectors
from .executors.base import Output
from .executors.threads import ThreadExecutor
from .inputs import Input, describe, is_dask, load_centers
from .progress import Progress

if TYPE_CHECKING:
    from .executors.torch import RankExecutor

MIN_WEIGHT, MAX_WEIGHT = 1e-290, 1e290  # Of a problem's rows together.

_OUT_OF_MEMORY = "gpuseed ran out of memory."
_MEMORY_ADVICE = (
    "Beside X, it needs up to 24 bytes a row to seed and 100 to cluster, the centers, and 256 MB; "
    "greedy seeding adds 64·k rows, and squared_distances n·k values. Free some memory, or keep X "
    "on the host or in a memmap (device='cuda' streams it), or use afkmc2 for seeding and assign "
    "for distances."
)


class Call:
    """A context that frees the call's memory on exit, and explains a lack of it.

    Within it: check all arguments under `checking`, then `run` a task, then export its results.
    """

    def __init__(self, group: Any = None) -> None:
        finish_importing_numpy()
        self.progress = Progress()
        self.terms: dict[str, Any] = {}  # What the ranks must agree on, by its name in a message.
        self._executor = None if group is None else _join(group)

    @contextmanager
    def checking(
        self,
        X: Any,
        *,
        weights: Any = None,
        weights_name: str = "sample_weight",
        metric: Any = "euclidean",
        device: Any = None,
        progress: Any = None,
        takes_batch: bool = False,
        offsets: Any = None,
    ) -> Iterator[Input]:
        """An error in this block is raised on every rank. X is opened only after it."""
        with self._together():
            if progress is not None and not isinstance(progress, bool):
                raise TypeError(f"progress must be None, True or False, not {progress!r}")
            self.progress = Progress(progress)
            about = weights, weights_name, metric, device
            if not (takes_batch and is_batch(X, offsets)):
                self._input = describe(X, *about)
            elif self._executor is None:
                self._input = BatchInput(unpack_vectors(X, "X"), offsets, *about)
            else:
                raise TypeError("group takes the rows of one problem, not a batch of problems")
            data, self._weights_name = self._input, weights_name
            if self._executor is not None and is_dask(X):
                raise TypeError("group takes each rank's own arrays, not a Dask array")
            yield data
            self.terms |= {
                "metric": metric,
                "the width of X": data.d,
                "having weights": weights is not None,
            }
            if data.columns and not are_positions(data.columns):
                self.terms["the columns of X and their order"] = data.columns
        self._open()
        n, weight = self._rows.summary.n, self._rows.summary.weight
        if not n:
            raise ValueError(f"X is empty: its shape is {(n, data.d)}")
        if data.offsets is None:
            _check_weight(weight, weights_name)

    def _together(self) -> AbstractContextManager[None]:
        return (
            nullcontext() if self._executor is None else self._executor.together(lambda: self.terms)
        )

    def _open(self) -> None:
        data, ranks = self._input, self._executor
        if ranks is not None:
            data.compute_dtype = max(ranks.gather(data.compute_dtype))
        with self._together():
            local = data.open(self.progress)
        if ranks is not None:
            assert isinstance(local, ThreadExecutor)
            ranks.enlist(local)
        dropped = data.used_columns.dropped if data.used_columns else 0
        self._rows = Rows(ranks or local, data.d - dropped, data.normalize, data.backends[0])
        self._rows.dropped_columns = dropped

    def require_rows(self, k: int, given: int = 0, of_any_weight: bool = False) -> None:
        """Checks that each problem can supply k centers."""
        rows, (n, _, positive, _) = self._rows, self._rows.summary
        self._input.check_total(k)
        if rows.problems is None or rows.shard is None:
            _check_supply(k, given, n, n if of_any_weight else positive)
            return
        sizes = counts = weights = rows.problems.sizes
        if not sizes.all():
            raise ValueError(f"Problem {sizes.argmin()}: X has no rows")
        if rows.shard.host_weights is not None:
            with np.errstate(over="ignore"):
                weights = rows.problems.sums(rows.shard.host_weights)
            counts = sizes if of_any_weight else rows.positive
        is_fine = (counts >= k - given) & (weights > MIN_WEIGHT) & (weights < MAX_WEIGHT)
        b = int(is_fine.argmin())
        with naming(b):
            _check_weight(weights[b], self._weights_name)
            _check_supply(k, given, sizes[b], counts[b])

    def load_centers(self, matrix: Matrix, name: str) -> Array:
        """Every rank checks its own, though only the first rank's are used."""
        if self._input.used_columns:
            matrix = self._input.used_columns.narrow(matrix)
        rows, count = self._rows, self._input.count
        load = functools.partial(
            load_centers, name=name, normalize=rows.normalize, backend=rows.backend
        )
        with self._together(), self._computing():
            if self._input.offsets is None:
                return load(matrix)
            with blaming(matrix, np.arange(count + 1) * (matrix.shape[0] // count), load):
                return load(matrix)

    @contextmanager
    def _computing(self) -> Iterator[None]:
        # Overflow and NaN are found in the results, where the row at fault can be named.
        with self._rows.backend.active(), np.errstate(all="ignore"):
            yield

    def run(self, task: Callable[[Rows], Result]) -> Result:
        with self._computing():
            if self._executor is None:
                return task(self._rows)
            return self._executor.run(lambda: task(self._rows), self.progress)

    def export(self, array: Array) -> Any:
        return self._input.export(array)

    def exporting(self, callback: Callable[[int, Any, Any], Any]) -> Callable[..., bool]:
        """The user's callback, for centers on the backend. It runs under the user's settings."""
        settings = np.geterr()

        def report(iteration: int, centers: Array, inertia: HostArray) -> bool:
            theirs = self.export(self._rows.backend.copy(centers))
            with np.errstate(**settings):
                answer = callback(iteration, theirs, self._input.export_numbers(inertia))
            return isinstance(answer, bool | np.bool_) and bool(answer)

        return report

    def per_row(self, output: Output) -> Any:
        """For the rows that this caller passed."""
        return self._input.export_per_row(self._rows.executor.output(output))

    def __enter__(self) -> Call:
        if self._executor is not None:
            self._executor.start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: Any) -> None:
        late_error = None if self._executor is None else self._executor.finish(error)
        self.progress.close()
        if isinstance(error, MemoryError):
            _drop_frames(error, trace)
        backends = self._input.backends if hasattr(self, "_input") else []
        vars(self).clear()  # The rows' arrays must go before the pool is trimmed.
        for backend in backends:
            backend.release()
        if late_error is not None:
            raise late_error
        if isinstance(error, MemoryError) and _OUT_OF_MEMORY not in str(error):
            cause = f" {str(error).rstrip('.')}." if str(error) else ""
            raise MemoryError(f"{_OUT_OF_MEMORY}{cause} {_MEMORY_ADVICE}") from error


def _check_weight(total: float, name: str) -> None:
    if not MIN_WEIGHT < total < MAX_WEIGHT:
        cause = f"sums to {total}: rescale it" if total else "is all zero"
        raise ValueError(f"{name} {cause}")


def _check_supply(k: int, given: int, n: int, usable: int) -> None:
    if k - given > usable:
        which = "rows of X" if usable == n else "rows of positive weight"
        beside = f" and the {given} initial centers" if given else ""
        raise ValueError(f"k={k} is more than the {usable} {which}{beside}")


def _drop_frames(error: BaseException, trace: TracebackType) -> None:
    """The failed frames hold their arrays, which a caller who retries in `except` needs freed."""
    trace.tb_next = None
    cause = error.__cause__
    while cause is not None:
        cause.__traceback__, cause = None, cause.__cause__


def _join(group: Any) -> RankExecutor:
    if not is_a(group, "torch.distributed", "ProcessGroup"):
        raise TypeError(
            f"group must be a torch.distributed group with this rank in it, not {group!r}"
        )
    with no_fork:
        from .executors.torch import RankExecutor

    return RankExecutor(group)
