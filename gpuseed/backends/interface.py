"""What a backend must do. Algorithms touch arrays only through these operations and slicing.

Centers are dense, C-ordered (k, d) arrays of the compute dtype, and every distance is squared. An
exact distance is the sum of squared differences; products such as x·c only rule centers out.
Labels are int32, indices into X are int64, and weights are float64 or None for all 1. Results
repeat bit for bit, and no operation writes to anything but its outputs.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from ..tuning import Tuning
from .records import (
    Array,
    Candidates,
    ClusterSums,
    Density,
    DeviceContext,
    GreedyParams,
    HostArray,
    Mixture,
    Pairs,
    RngKey,
    Seeding,
    StridedView,
    Tasks,
    Totals,
    Update,
)
from .sparse_rows import SparseRows

# Told how many more rows are done, about once a second or more often. It may raise to cancel.
Report: TypeAlias = Callable[[int], None] | None


class Memory(ABC):
    """Allocation and transfer."""

    context: DeviceContext | None = None

    def __init__(self, compute_dtype: np.dtype[Any], tuning: Tuning) -> None:
        self.compute_dtype, self.tuning = compute_dtype, tuning

    @abstractmethod
    def active(self) -> Any:
        """A context manager that every other operation must run inside."""

    def release(self) -> None:  # noqa: B027
        """Gives freed memory back to the system, once a call is over."""

    def side_by_side(self, work: Callable[[slice], None], parts: Sequence[slice]) -> None:
        """Runs independent parts of a call, at the same time where that helps."""
        for part in parts:
            work(part)

    @abstractmethod
    def free_bytes(self) -> int: ...

    def can_copy(self, size: int) -> bool:
        """Whether there is room for a copy that only saves time."""
        return size <= self.tuning.max_copy_bytes and 2 * size <= self.free_bytes()

    @abstractmethod
    def empty(self, shape: int | tuple[int, ...], dtype: Any = None) -> Array: ...

    @abstractmethod
    def zeros(self, shape: int | tuple[int, ...], dtype: Any = None) -> Array: ...

    @abstractmethod
    def copy(self, source: Array, out: Array | None = None) -> Array: ...

    @abstractmethod
    def convert(self, source: Array, out: Array) -> Array:
        """Copies float64 to float32."""

    @abstractmethod
    def upload(self, array: Array) -> Array:
        """The array itself if it is already the backend's."""

    @abstractmethod
    def download(self, array: Array) -> HostArray:
        """The array itself if it is already on the host."""

    def download_all(self, arrays: Sequence[Array]) -> list[HostArray]:
        """With one wait. Arrays of larger elements must come first."""
        here = [array for array in arrays if not isinstance(array, np.ndarray)]
        if len(here) < 2:
            return list(map(self.download, arrays))
        ends = np.cumsum([array.nbytes for array in here]).tolist()
        joined = self.empty(ends[-1], np.uint8)
        for array, end in zip(here, ends, strict=True):
            self.copy(array.reshape(-1).view(np.uint8), joined[end - array.nbytes : end])
        parts = iter(np.split(self.download(joined), ends[:-1]))
        return [
            array
            if isinstance(array, np.ndarray)
            else next(parts).view(array.dtype).reshape(array.shape)
            for array in arrays
        ]

    @abstractmethod
    def stream(
        self, read: Callable[[slice], HostArray], slabs: Sequence[slice], pinned: bool
    ) -> Iterator[Array]:
        """Brings slabs of host rows within reach. Each is valid until the next is asked for."""

    @abstractmethod
    def take(self, source: Array, indices: Array, out: Array | None = None) -> Array:
        """source[indices], for int32 or int64 indices."""

    @abstractmethod
    def put(self, target: Array, indices: Array, values: Array) -> None:
        """target[indices] = values, for distinct int32 or int64 indices."""

    @abstractmethod
    def load(
        self, rows: StridedView, indices: Array | None = None, out: Array | None = None
    ) -> Array:
        """Stored rows as dense rows: a view if they already are, unless `out` is given.

        `indices` are int64.
        """

    def load_sparse(self, csr: Any, normalize: bool) -> SparseRows | None:
        """A canonical CSR matrix as rows for a StridedView, or None if they must be dense.

        `take` keeps such rows sparse. They become dense in a dense `out`, and in `download`.
        """
        return None

    @abstractmethod
    def pack(self, rows: StridedView, centers: Array) -> StridedView:
        """The rows with a compact copy for many passes, if that helps and `can_copy` allows.

        `centers` show where the data lies. Later passes may have other centers.
        """

    def dense(self, rows: Array) -> StridedView:
        return StridedView(rows, "float32" if self.compute_dtype.itemsize == 4 else "float64")


class Backend(Memory):
    """The compute operations."""

    # One tile of distances over tasks, with three endings. Without tasks, all rows meet all
    # centers. Outputs are indexed by row, and a tie goes to the center that its task lists first.

    @abstractmethod
    def nearest(
        self,
        rows: StridedView,
        centers: Array,
        distances: Array,
        labels: Array | None = None,
        *,
        tasks: Tasks | None = None,
        start: Array | None = None,
        limits: Array | None = None,
        only_labels: bool = False,
        report: Report = None,
    ) -> None:
        """Each row's exact nearest center and its distance.

        A row that is no nearer to any center than its `start` gets that distance and the label
        −1. `start` may be `distances` itself. With int32 `limits`, which need `start`, row i sees
        only its first limits[i] centers. A row with no finite distance, and a zero row read at
        length 1, take their first center, at infinity and ZERO_ROW_DISTANCE.
        With `only_labels`, which takes no `start`, a distance may be an upper bound.
        """

    @abstractmethod
    def nearest_several(
        self,
        rows: StridedView,
        centers: Array,
        count: int,
        *,
        tasks: Tasks | None = None,
        exact: bool = True,
        report: Report = None,
    ) -> tuple[Array, Array]:
        """The (n, count) labels and distances of each row's nearest centers, nearest first.

        Every task with rows has at least `count` centers. NaN counts as infinity. If not `exact`,
        a low-precision distance may stand where its error bound is under a sixth of it. A zero
        row read at length 1 takes its first centers, at ZERO_ROW_DISTANCE if `exact` and else 0.
        """

    @abstractmethod
    def pairs_within(
        self,
        rows: StridedView,
        radii: Array,
        centers: Array,
        max_pairs: int,
        *,
        tasks: Tasks | None = None,
    ) -> Pairs | None:
        """At least the pairs at a distance below the row's radius, with their exact distances.

        None if there are too many: always above `max_pairs`, and never if all pairs would fit.
        """

    # Other distances

    @abstractmethod
    def paired_distances(
        self,
        rows: StridedView,
        centers: Array,
        labels: Array | None,
        out: Array,
        report: Report = None,
    ) -> None:
        """Each row's distance to its label's center, or to the first.

        It is 0 only for an equal row, and for a zero row that is read at length 1. Other rows
        whose distance underflows get 1 to 32 times the smallest normal number.
        """

    @abstractmethod
    def distance_matrix(
        self, rows: StridedView, centers: Array, out: Array, report: Report = None
    ) -> float:
        """Fills the (n, k) `out`. Returns its largest entry, where NaN counts as infinity."""

    # Sampling

    @abstractmethod
    def mass_table(self, weights: Array | None, bounds: Array | None) -> Any:
        """The cumulative distribution of weight x bound in row order. None counts as 1.

        A row of weight 0 has no mass, whatever its bound.
        """

    @abstractmethod
    def totals(self, table: Any) -> Totals: ...

    @abstractmethod
    def random_points(
        self, rng: RngKey, addresses: HostArray, mixture: Mixture, tests: Array
    ) -> Array:
        """A point of the mixture for each address, and its uniform number in `tests`.

        A point with the sign bit set lies in the distribution of the weights alone.
        """

    @abstractmethod
    def locate(
        self,
        points: Array,
        n: int,
        by_weight: Any,
        by_potential: Any,
        indices: Array,
        bounds: Array,
    ) -> None:
        """The row of positive mass at each point, and its bound (infinite with no table)."""

    @abstractmethod
    def radii(self, bounds: Array, tests: Array) -> Array:
        """The smallest normal distances that are above test x bound."""

    @abstractmethod
    def reciprocals(self, values: Array) -> Array:
        """1 / value in float64, or 0 for 0."""

    # Seeding

    @abstractmethod
    def run_chains(
        self,
        candidates: Candidates,
        distances: Array,
        order: Array,
        offsets: Array,
        full_length: int,
        density: Density,
        placeholder: Array,
        centers: Array,
        indices: Array,
    ) -> HostArray:
        """Runs one chain per row of `centers` and returns the winners' places in `candidates`.

        Chain c's candidates are order[offsets[c]:offsets[c + 1]], last step first. With
        `full_length` of them it starts at its first draw, and otherwise at a dummy state of ratio
        `density.ceiling`. Winners go to `centers` and `indices`; a chain without one gets
        `placeholder` as its center.
        """

    @abstractmethod
    def suppress(self, rows: Array, radii: Array) -> HostArray:
        """In order, keeps each row that has no earlier kept row within its radius."""

    @abstractmethod
    def pick_greedily(
        self,
        members: Array,
        radii: Array,
        pairs: Pairs,
        weights: Array | None,
        distances: Array,
        params: GreedyParams,
    ) -> tuple[HostArray, int, float]:
        """From each `trials` live candidates in turn, picks the one that lowers `distances` most.

        Candidate i is row members[i] of the sample, and is live while that row's distance is at
        least radii[i]. Returns the picked rows, the candidates used up and the potential left.
        """

    # k-means

    @abstractmethod
    def sort_by_label(self, labels: Array, k: int) -> tuple[Array, Array]:
        """The int32 stable order, and where each label starts in it, of shape (k + 1,)."""

    @abstractmethod
    def add_moves(
        self,
        rows: StridedView,
        weights: Array | None,
        previous: Array | None,
        labels: Array | None,
        references: Array,
        totals: Array,
    ) -> None:
        """Moves rows from their previous cluster's `ClusterSums.totals` to their new one's.

        With no `previous` all rows join, and with no `labels` they join cluster 0. Rows of weight
        0, and zero rows that are read at length 1, add nothing.
        """

    @abstractmethod
    def update_centers(
        self,
        sums: ClusterSums,
        change: Array,
        centers: Array,
        normalize: bool,
        running: Array | None = None,
    ) -> Update:
        """Adds `change`, which on the CPU may be None, to the sums. Returns the means as centers.

        A cluster is not filled, and keeps its center, if its weight is at most 1e-6 of its peak,
        or if under `normalize` its mean is at most 1e-6 long. A mean within 4 epsilons of length 1
        is not scaled again. A cluster is imprecise if a sum is below 1e-6 of its peak, or if,
        without `normalize`, its reference's largest value is over 1e4 times its mean's.

        `running` has a bool for each of the problems that share out the centers. One that is not
        running keeps its centers, and has a record of zeros. None stands for one running problem.
        """

    @abstractmethod
    def reassign(
        self,
        nearest: tuple[Array, Array],
        weights: Array | None,
        previous: Array,
        k: int,
        by_label: tuple[Array, Array] | None,
        cluster_weights: Array | None,
        labels: Array,
    ) -> Array:
        """Gives each row one of its two `nearest` centers. `by_label` is `previous` sorted, if that
        is at hand.

        That is the first, unless `cluster_weights` are given. Then it is Hartigan's choice: with
        N = max(cluster's weight / row's weight, MIN_HARTIGAN_SIZE), the distance to the previous
        center counts N / (N − 1) times, and another N / (N + 1) times. Rows of weight 0 take the
        first, and add to no sum.

        Returns float64 (k, 4) sums by previous label: of w x the first distance, of w x (second −
        first distance) for rows whose first center is their previous one, of w, and of 1.
        """

    @abstractmethod
    def split_clusters(
        self, rows: Array, weights: Array, starts: Array, uniforms: Array
    ) -> tuple[Array, Array]:
        """Cuts each run of dense rows, from int32 `starts`, in two by weighted 2-means.

        The halves start at the mean and a fifth of the way from it to a row, which the run's
        uniform number draws by w x distance to the mean. SPLIT_STEPS steps follow, in which a tie
        goes to the first half. Returns the (2 x runs, d) halves, side by side, and float64
        (runs, 2) distances per unit of weight: to the mean, and what the cut saves of that. If a
        half is empty it saves 0, and the halves are arbitrary.
        """

    # Many problems at once

    @abstractmethod
    def seed_problems(
        self,
        rows: StridedView,
        weights: Array | None,
        offsets: HostArray,
        seeding: Seeding,
        max_rejections: HostArray,
        centers: Array,
        indices: Array,
    ) -> Array:
        """Seeds each run of rows, from int64 `offsets`, by the sequential algorithm.

        `max_rejections` is int32 (problems, k), by the number of centers so far.
        Completes the (problems x k, d) `centers`, and the (problems, k) `indices` within each run.
        Returns float64 (problems, 5): the `Totals` of the last pass, or 1s if there was none, the
        distinct centers, and all centers.
        """

    @abstractmethod
    def run_totals(self, distances: Array, weights: Array | None, starts: Array) -> Array:
        """The float64 (3, runs) `Totals` of each run of rows, from int32 `starts`.

        Without weights, a row may have several distances.
        """

    @abstractmethod
    def sampling_rates(
        self, labels: Array, distances: Array, weights: Array | None, density: Array
    ) -> Array:
        """weight x (a + b x distance) in float64, where a and b are the label's line of `density`.

        A row of weight 0 gets 0, whatever its distance.
        """

    @abstractmethod
    def spaced_rows(
        self, order: Array, weights: Array | None, runs: Array, total: int, phase: float
    ) -> tuple[Array, Array]:
        """`total` evenly spaced entries of the int32 `order` as int64, and their weights or 1s.

        A line of the int64 `runs` is (start, length, size, place). For each i below its size,
        result[place + i] is order[start + floor((i + phase) x length / size)].
        """

    @abstractmethod
    def remainders(self, labels: Array, k: int) -> Array:
        """labels % k as int64."""
