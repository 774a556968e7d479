"""One public call: its input, its progress bar and, under torch.distributed, its ranks."""

from __future__ import annotations

from collections.abc import Callable
from types import TracebackType
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from .arguments import check_shape
from .backends.interface import Array, Result
from .inputs import Input, describe
from .progress import Progress
from .rows.sharded import ShardedRows
from .rows.source import Rows

if TYPE_CHECKING:
    from .rows.ranks import RankCrew

Settings = TypeVar("Settings")


class Call(Generic[Settings]):
    """Checks arguments on entry, and explains a lack of memory on exit.

    `check` turns the call's other arguments into `settings`. It runs inside the agreement between
    ranks, so that its errors reach them all. `shared` names the values that must be equal on all.
    """

    def __init__(
        self,
        X: Any,
        check: Callable[[Input], Settings],
        *,
        weights: Any = None,
        weights_name: str = "sample_weight",
        metric: Any = "euclidean",
        device: Any = None,
        group: Any = None,
        progress: bool | None = None,
        shared: dict[str, Any] | None = None,
    ) -> None:
        def prepare() -> None:
            if progress is not None and not isinstance(progress, bool):
                raise TypeError(f"progress must be None, True or False, not {progress!r}")
            self._input = describe(X, weights, weights_name, metric, device)
            self.settings = check(self._input)

        self.progress = Progress(progress)
        self._crew: RankCrew | None = None
        if group is None:
            prepare()
            check_shape(self._input.n, self._input.d)
            self._local = self._rows = self._input.open(self.progress)
        else:
            self._join(group, prepare, {"metric": metric, **(shared or {})})
        summary = self._rows.summary
        if not 1e-290 < summary.weight < 1e290:
            cause = (
                "is all zero" if summary.weight == 0 else f"sums to {summary.weight}: rescale it"
            )
            raise ValueError(f"{weights_name} {cause}")

    def _join(self, group: Any, prepare: Callable[[], None], shared: dict[str, Any]) -> None:
        from .rows.ranks import RankCrew, agree

        def terms() -> dict[str, Any]:
            prepare()
            data = self._input
            return {
                **shared,
                "the width of X": data.d,
                "having weights": data.weighted,
                "": data.real,
            }

        everyone = agree(group, terms)
        self._input.real = max(terms.pop("") for terms in everyone)
        for name, value in everyone[0].items():
            if any(terms[name] != value for terms in everyone):
                values = [terms[name] for terms in everyone]
                raise ValueError(f"The ranks must agree on {name}, but have {values}")

        def open_rows() -> Any:
            self._local = self._input.open(self.progress)
            return self._local.summary

        summaries = agree(group, open_rows)
        check_shape(sum(summary.n for summary in summaries), self._input.d)
        self._crew = RankCrew(group, self._local)
        self._rows = ShardedRows(
            self._crew, summaries, self._input.d, self._input.unit, self._local.backend
        )

    def require_rows(self, k: int, given: int = 0) -> None:
        summary = self._rows.summary
        if k - given > summary.positive:
            which = "rows of X" if summary.positive == summary.n else "rows of positive weight"
            beside = f" and the {given} initial centers" if given else ""
            raise ValueError(f"k={k} is more than the {summary.positive} {which}{beside}")

    def run(self, task: Callable[[Rows], Result]) -> Result:
        with self._rows.backend.active():
            if self._crew is None:
                return task(self._rows)
            return self._crew.run(lambda: task(self._rows))

    def export(self, array: Array) -> Any:
        return self._input.export(array)

    def per_row(self, name: str) -> Any:
        """An output of `Rows.output` for the rows that this caller passed."""
        if not self._local.summary.n:
            return self.export(np.empty(0, np.int64))
        return self._input.export_per_row(self._local.output(name))

    def __enter__(self) -> Call[Settings]:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        self.progress.close()
        backends = self._input.backends
        del self._rows, self._local, self._crew  # Their arrays must go before the pool is trimmed.
        for backend in backends:
            backend.release()
        if isinstance(error, MemoryError):
            raise MemoryError(
                f"gpuseed ran out of memory. {error} Beside X, it needs up to 24 bytes a row to "
                "seed and 100 to cluster, the centers, and 256 MB; greedy seeding adds 32·k rows, "
                "and squared_distances n·k values. Free some memory, or keep X on the host or in "
                "a memmap (device='cuda' streams it), or use afkmc2 for seeding and assign for "
                "distances."
            ) from error
