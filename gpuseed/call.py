"""One public call: its input, its progress bar and, under torch.distributed, its ranks."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from types import TracebackType
from typing import TYPE_CHECKING, Any

import numpy as np

from .backends.records import Array
from .backends.threads import Result, finish_importing_numpy, no_fork
from .data.columns import are_positions
from .data.matrices import Matrix, is_a
from .data.rows import Rows
from .executors.base import Output
from .executors.threads import ThreadExecutor
from .inputs import Input, describe, is_dask, load_centers
from .progress import Progress

if TYPE_CHECKING:
    from .executors.torch import RankExecutor

_OUT_OF_MEMORY = "gpuseed ran out of memory."
_MEMORY_ADVICE = (
    "Beside X, it needs up to 24 bytes a row to seed and 100 to cluster, the centers, and 256 MB; "
    "greedy seeding adds 32·k rows, and squared_distances n·k values. Free some memory, or keep X "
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
    ) -> Iterator[Input]:
        """An error in this block is raised on every rank. X is opened only after it."""
        with self._together():
            if progress is not None and not isinstance(progress, bool):
                raise TypeError(f"progress must be None, True or False, not {progress!r}")
            self.progress = Progress(progress)
            data = self._input = describe(X, weights, weights_name, metric, device)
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
        if not 1e-290 < weight < 1e290:
            cause = f"sums to {weight}: rescale it" if weight else "is all zero"
            raise ValueError(f"{weights_name} {cause}")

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
        summary = self._rows.summary
        count = summary.n if of_any_weight else summary.positive
        if k - given > count:
            which = "rows of X" if count == summary.n else "rows of positive weight"
            beside = f" and the {given} initial centers" if given else ""
            raise ValueError(f"k={k} is more than the {count} {which}{beside}")

    def load_centers(self, matrix: Matrix, name: str) -> Array:
        """Every rank checks its own, though only the first rank's are used."""
        if self._input.used_columns:
            matrix = self._input.used_columns.narrow(matrix)
        with self._together(), self._computing():
            return load_centers(matrix, name, self._rows.normalize, self._rows.backend)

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

    def exporting(self, callback: Callable[[int, Any, float], Any]) -> Callable[..., bool]:
        """The user's callback, for centers on the backend. It runs under the user's settings."""
        settings = np.geterr()

        def report(iteration: int, centers: Array, inertia: float) -> bool:
            theirs = self.export(self._rows.backend.copy(centers))
            with np.errstate(**settings):
                answer = callback(iteration, theirs, inertia)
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
