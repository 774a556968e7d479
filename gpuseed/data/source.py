"""What algorithms may ask of the rows of X, wherever those are."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from ..backends.interface import Array, Backend, HostArray, Totals


class Summary(NamedTuple):
    n: int
    weight: float
    positive: int  # Rows of positive weight.
    remote: bool  # Whether each request for rows is slow enough to be worth batching.


class Groups(NamedTuple):
    """Centers in groups of neighbours, for Lloyd's bounds."""

    group_of: HostArray  # (k,) int32
    drifts: HostArray  # Each group's longest move, not squared, since the last relabelling.


class Spread(NamedTuple):
    """Unweighted, as scikit-learn's tolerance is."""

    mean: HostArray
    squares: float  # The sum of squared distances to the mean.


class Rows(ABC):
    """A source of n rows, each with a weight and a bound on its distance to the centers.

    Array arguments may be on the host or on `backend`. Rows come back dense, on `backend`, and at
    unit length if `unit`.
    """

    backend: Backend
    summary: Summary
    d: int
    normalize: bool

    @abstractmethod
    def update_min_distances(self, centers: Array, afresh: bool) -> Totals:
        """One pass, which lowers each bound to the distance to the nearest of `centers`."""

    @abstractmethod
    def draw(self, points: Array, indices: Array, rows: Array, bounds: Array) -> None:
        """Fills the last three with the rows at `points`; see `Backend.random_points`."""

    @abstractmethod
    def take(self, indices: HostArray) -> Array: ...

    @abstractmethod
    def everything(self) -> tuple[Array, Array | None, Array]:
        """All rows, weights and bounds. None of them may be written to."""

    @abstractmethod
    def usable(self, count: int) -> HostArray:
        """The first `count` rows that can be centers. May overwrite the bounds."""

    @abstractmethod
    def first_not_finite(self) -> int | None: ...

    @abstractmethod
    def relabel(self, centers: Array, groups: Groups | None, anchors: Array | None) -> Array | None:
        """Gives each row its nearest center's label, and the distance to it as its bound.

        With `anchors`, returns how `sums` has changed since the last relabelling.
        """

    @abstractmethod
    def forget_labels(self) -> None: ...

    @abstractmethod
    def sums(self, anchors: Array) -> HostArray:
        """Per label, d + 2 sums: of w (x - anchor), of w, and of the size of those terms."""

    @abstractmethod
    def totals(self) -> Totals: ...

    @abstractmethod
    def spread(self) -> Spread: ...

    @abstractmethod
    def measure(self, centers: Array) -> Totals:
        """Keeps the whole distance matrix. The totals are over its entries, unweighted."""

    @abstractmethod
    def output(self, name: str) -> Any:
        """The "labels", "bounds" or "matrix" of all rows."""

    @abstractmethod
    def keep_close(self) -> None:
        """Before many passes: moves streamed rows to the GPU for good, if there is room."""

    def drawn(self, points: Array) -> tuple[Array, Array, Array]:
        """`draw` into new arrays."""
        backend, count = self.backend, len(points)
        out = backend.empty(count, np.int64), backend.empty((count, self.d)), backend.empty(count)
        self.draw(points, *out)
        return out

    def refuse_if_not_finite(self, name: str = "X") -> None:
        row = self.first_not_finite()
        if row is not None:
            raise ValueError(f"{name} has NaN or infinity in row {row}")

    def check(self, totals: Totals) -> Totals:
        """Refuses distances that are NaN, or that the working precision cannot hold."""
        limits = np.finfo(self.backend.compute_dtype)
        if not totals.potential < np.inf:
            self.refuse_if_not_finite()
            raise ValueError(
                f"Squared lengths or distances in X, or their weighted sum, do not fit "
                f"{limits.dtype}: rescale X or the weights"
            )
        if 0 < totals.largest < float(limits.tiny) * 1e8 or (
            totals.largest > 0 and totals.potential < 1e-300
        ):
            raise ValueError(
                f"Squared distances in X are too small for {limits.dtype}: rescale X or the weights"
            )
        return totals
