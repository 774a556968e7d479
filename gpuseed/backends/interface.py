"""What a backend must do. Algorithms touch arrays only through these operations and slicing.

Rows and centers are dense, C-ordered (count, d) arrays of the backend's `real` type, and every
distance is squared. A distance is the sum of squared differences; products such as x·c only ever
rule centers out. Indices and labels are int64.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple, TypeAlias, TypeVar

import numpy as np

Array: TypeAlias = Any  # A NumPy or a CuPy array: whichever the backend computes on.
HostArray: TypeAlias = np.ndarray[Any, Any]
Item = TypeVar("Item")
Result = TypeVar("Result")

# What `run_chains` reports for a chain that has no winner.
UNMOVED, AT_ZERO, NOT_FINITE = -1, -2, -3


def spans(count: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


class DeviceContext(NamedTuple):
    """A GPU, and the caller's stream on it."""

    device: int
    stream: Any
    cupy_caller: bool  # Whether scratch memory may stay in CuPy's current pool.
    result_allocator: Callable[[int], Any] | None = None  # Another library's, in CuPy's form.


class StridedView(NamedTuple):
    """Rows as the user stores them, in memory that the backend can read."""

    values: Array  # Any strides. bfloat16 is viewed as a 16-bit integer.
    element: str
    normalize: bool = False  # Read every row at length 1.

    def cut(self, span: slice) -> StridedView:
        return StridedView(self.values[span], self.element, self.normalize)


class Totals(NamedTuple):
    potential: float  # The weighted sum of the distances.
    largest: float  # The largest distance among rows of positive weight.


class RngKey(NamedTuple):
    """One Philox sequence: with an address, it fixes two uniform numbers."""

    key: int
    purpose: int
    generation: int


class Mixture(NamedTuple):
    """Draw by weight x bound with probability `share`, and otherwise by weight."""

    share: float
    potential: float
    weight: float


class Density(NamedTuple):
    """A row's proposal probability per unit of weight is slope x bound + base."""

    slope: float
    base: float
    ceiling: float  # No row's distance / density is above this.


class Candidates(NamedTuple):
    indices: Array
    rows: Array
    bounds: Array
    tests: Array  # Uniform in [0, 1).

    def cut(self, span: slice) -> Candidates:
        return Candidates(*(array[span] for array in self))


class Pairs(NamedTuple):
    """Row i's pairs are columns[offsets[i]:offsets[i + 1]], with their distances."""

    offsets: Array
    columns: Array
    distances: Array


class GreedyParams(NamedTuple):
    """How `pick_greedily` picks, and when it stops."""

    trials: int
    own_term: bool  # Whether a candidate's own row counts toward its score.
    most: int
    potential: float
    stop_at: float


class Points:
    """Rows or centers, with whatever a backend derives from them to compare them fast.

    Comparisons are made relative to an origin taken from `anchors`, which both sides must share.
    """

    def __init__(self, values: Array, anchors: Array | None = None) -> None:
        self.values = values
        self.anchors = values if anchors is None else anchors
        self.derived: dict[str, Any] = {}

    def __len__(self) -> int:
        return len(self.values)

    def parts(self, size: int, keep: bool) -> Iterator[tuple[int, Points]]:
        """Runs of `size` points and where each starts. Only with `keep` is derived data reused."""
        if len(self) <= size:
            yield 0, self
            return
        for span in spans(len(self), size):
            part = Points(self.values[span], self.anchors)
            yield span.start, self.derived.setdefault(f"part {span}", part) if keep else part


class Group(NamedTuple):
    """Some neighbouring centers."""

    centers: Points
    numbers: Array  # Their labels.
    places: Array  # int32: where each of all k centers stands in the group, or -1.
    drift: float  # The longest move since the last relabelling, not squared.


class Backend(ABC):
    scratch_bytes: ClassVar[int] = 64 << 20  # The most that one temporary array should take.
    round_work: ClassVar[float]  # Multiply-adds that take as long as one round of calls.
    draw_work: ClassVar[float]  # Multiply-adds that take as long as drawing one candidate.
    skipping_work: ClassVar[float]  # The k·d from which Lloyd's bounds save time.
    max_suppressed: ClassVar[int]  # The most rows that `suppress` takes.
    context: DeviceContext | None = None

    def __init__(self, compute_dtype: np.dtype[Any]) -> None:
        self.compute_dtype = compute_dtype

    # Memory

    @abstractmethod
    def active(self) -> Any:
        """A context manager that every other operation must run inside."""

    def release(self) -> None:  # noqa: B027
        """Gives freed memory back to the system, once a call is over."""

    @abstractmethod
    def map(self, work: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
        """Results in order, computed side by side where that helps."""

    @abstractmethod
    def block_height(self, k: int, d: int) -> int:
        """How many rows to compare with k centers in one piece of work."""

    @abstractmethod
    def pass_height(self, d: int) -> int:
        """How many rows to give `paired` in one piece of work."""

    @abstractmethod
    def spare_bytes(self) -> int:
        """How much memory optional speed-ups may take."""

    @abstractmethod
    def empty(self, shape: int | tuple[int, ...], dtype: Any = None) -> Array: ...

    @abstractmethod
    def zeros(self, shape: int | tuple[int, ...], dtype: Any = None) -> Array: ...

    @abstractmethod
    def fill(self, out: Array, value: float) -> None:
        """Fills an array of `real`."""

    @abstractmethod
    def copy(self, source: Array, out: Array | None = None) -> Array: ...

    @abstractmethod
    def upload(self, array: Array) -> Array:
        """The array itself if it is already the backend's."""

    @abstractmethod
    def download(self, array: Array) -> HostArray:
        """The array itself if it is already on the host."""

    @abstractmethod
    def stream(
        self, read: Callable[[slice], HostArray], slabs: Sequence[slice], pinned: bool
    ) -> Iterator[Array]:
        """Brings slabs of host rows within reach. Each is valid until the next is asked for."""

    @abstractmethod
    def take(self, source: Array, indices: Array, out: Array | None = None) -> Array: ...

    @abstractmethod
    def load(
        self, stored: StridedView, indices: Array | None = None, out: Array | None = None
    ) -> Array:
        """Stored rows as dense rows: a view if they already are, unless `out` is given."""

    def dense(self, rows: Array) -> StridedView:
        return StridedView(rows, "float32" if self.compute_dtype.itemsize == 4 else "float64")

    # Distances

    @abstractmethod
    def paired(self, stored: StridedView, centers: Array, labels: Array | None, out: Array) -> None:
        """Each row's distance to its label's center, or to the first.

        It is 0 only for an equal row, and for a zero row that is read at unit length.
        """

    @abstractmethod
    def nearest(
        self,
        rows: Points,
        centers: Points,
        distances: Array,
        labels: Array | None = None,
        *,
        limits: Array | None = None,
    ) -> None:
        """Lowers each row's distance, and changes its label, if a center is nearer.

        Ties go to the lowest label. With labels, a distance becomes 0 only for an equal row.
        With int32 `limits`, and on a GPU no labels, row i sees only centers[:limits[i]].
        """

    def nearest_again(
        self, rows: Points, centers: Points, start: Array, limits: Array, memo: list[Array]
    ) -> Array:
        """A copy of `start`, lowered as by `nearest`.

        Between calls with one `memo`, which the backend may fill, rows are appended, a few centers
        change, and the last ones may go. Rows whose limit has changed get an arbitrary result.
        """
        distances = self.copy(start)
        self.nearest(rows, centers, distances, limits=limits)
        return distances

    @abstractmethod
    def clear_of(self, rows: Points, centers: Points, radii: Array) -> HostArray:
        """Whether each row has no center at a distance below its radius."""

    @abstractmethod
    def distance_matrix(self, rows: Points, centers: Points, out: Array) -> Array:
        """Fills `out`. Returns its largest entry, NaN if it has one, as an array of one value."""

    @abstractmethod
    def close_pairs(self, rows: Points, others: Points, radii: Array, least: int) -> Pairs:
        """At least the pairs (i, j) at a distance below radii[j].

        Covers the first rows only if scratch memory runs out, but no fewer than `least`.
        """

    # Sampling

    @abstractmethod
    def mass_table(self, weights: Array | None, bounds: Array | None) -> Any:
        """The cumulative distribution of weight x bound in row order. None counts as 1."""

    @abstractmethod
    def totals(self, table: Any) -> Totals: ...

    @abstractmethod
    def random_points(
        self, stream: RngKey, addresses: HostArray, mixture: Mixture, tests: Array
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
        """The smallest distances that are above test x bound."""

    @abstractmethod
    def reciprocals(self, values: Array) -> Array:
        """1 / value in float64, or 0 for 0."""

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

    # Lloyd

    @abstractmethod
    def renew_bounds(
        self,
        rows: Points,
        group: Group,
        margin: float,
        labels: Array,
        distances: Array,
        bounds: Array,
    ) -> Any:
        """Loosens each row's lower bound on a group by its drift, and measures the bound again
        where it no longer rules the group out. A row's own center does not count.

        `margin` is a distance's relative error. Returns a note for `relabel_contested`.
        """

    @abstractmethod
    def relabel_contested(
        self,
        rows: Points,
        centers: Points,
        group_of: Array,
        margin: float,
        notes: list[Any],
        labels: Array,
        distances: Array,
        bounds: Array,
    ) -> None:
        """`nearest`, for the rows whose (groups, rows) `bounds` leave another center a chance.

        The center that a row leaves counts toward its group's bound from then on.
        """

    @abstractmethod
    def empty_sums(self, k: int, d: int) -> Array:
        """Per cluster, in float64: d sums of w (x - anchor), the sum of w, and then one or more
        parts of the sum of w times the size of the term that was added up."""

    @abstractmethod
    def moves(
        self,
        rows: Array,
        weights: Array | None,
        previous: Array | None,
        labels: Array,
        anchors: Array,
    ) -> Callable[[Array], None]:
        """A function that updates sums for the rows whose label changed.

        Calling these in block order makes the sums repeatable.
        """
