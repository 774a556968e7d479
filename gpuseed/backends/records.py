"""The values that cross between algorithms and backends."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Array: TypeAlias = Any  # A NumPy or a CuPy array: whichever the backend computes on.
HostArray: TypeAlias = np.ndarray[Any, Any]

# What `run_chains` reports for a chain that has no winner.
UNMOVED, AT_ZERO, NOT_FINITE = -1, -2, -3
ZERO_ROW_DISTANCE = 2  # Under cosine, a zero row has similarity 0 to every center.
MIN_HARTIGAN_SIZE = 16  # All rows move at once, which diverges if smaller clusters count as such.
SPLIT_STEPS = 6
UNDERFLOW = 64  # To a seeder, distances up to this many times the smallest normal number are 0.

# The purposes of the random streams.
FIRST, CHAINS, REJECTION, SAMPLE, TRIALS = range(5)
STEP_BITS = 32  # A chain's address is a center's number followed by a step,
PHASE_BITS = 40  # and greedy seeding's is a phase's number followed by a position.


def spans(count: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


class DeviceContext(NamedTuple):
    """A GPU, and the caller's stream on it."""

    device: int
    stream: Any
    cupy_caller: bool  # Whether scratch memory may stay in CuPy's current pool.
    result_allocator: Callable[[int], Any] | None = None  # For results that stay on the GPU.


class StridedView(NamedTuple):
    """Up to 2³⁰ rows as the user stores them, in memory that the backend can read."""

    values: Array  # (n, d), any strides. bfloat16 is viewed as a 16-bit integer.
    element: str
    normalize: bool = False  # Read every row at length 1.
    packed: Any = None  # A compact copy, from `Backend.pack`.

    def cut(self, span: slice) -> StridedView:
        return StridedView(self.values[span], self.element, self.normalize)


class Tasks(NamedTuple):
    """Task t compares rows[row_starts[t]:row_starts[t + 1]] with the like run of `centers`.

    A list that is None counts from 0. Every row is in exactly one task. A task may have no rows,
    and in `pairs_within` no centers.
    """

    rows: Array | None  # int32
    row_starts: Array  # int32 (tasks + 1,)
    centers: Array | None  # int32
    center_starts: Array  # int64 (tasks + 1,)
    max_centers: int  # No task has more.


class Pairs(NamedTuple):
    """Center j's pairs are rows[starts[j]:starts[j + 1]], with their distances."""

    starts: Array  # int32
    rows: Array  # int32
    distances: Array


class Totals(NamedTuple):
    """Of some rows' distances. Rows of weight 0 count only toward `finite`.

    In a batch, a field may be an array with a value for each problem.
    """

    potential: Any  # The weighted sum.
    largest: Any
    finite: Any = True

    def of(self, problem: int) -> Totals:
        return Totals(*(field[problem].item() if np.ndim(field) else field for field in self))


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


class GreedyParams(NamedTuple):
    """How `pick_greedily` picks, and when it stops."""

    trials: int
    own_term: bool  # Whether a candidate's own row counts toward its score.
    most: int
    potential: float
    stop_at: float


class Seeding(NamedTuple):
    """How `seed_problems` picks. The arrays are on the host, with a line for each problem."""

    purpose: int  # The stream that it reads: CHAINS, REJECTION, TRIALS, or FIRST for random rows.
    option: int  # In that order: the chain length or 0, nothing, the trials, or the most draws.
    repeat: bool  # Once distinct rows run out, whether to repeat centers or take unused rows.
    keys: HostArray  # uint64
    given: HostArray  # int64: the centers that are in place.


class ClusterSums(NamedTuple):
    """Running sums, which only the rows that move update.

    References near the centers keep the sums small, and make the mean of equal rows exact.
    """

    references: Array  # (k, d)
    totals: Array  # float64 (k, d + 2): of w·(x − reference), of w, and of w·‖x − reference‖₁.
    peaks: Array  # float64 (k, 2): the most that the last two have been.


class Update(NamedTuple):
    """What `update_centers` leaves on the backend."""

    centers: Array
    filled: Array  # bool (k,)
    # float64 (3, problems): the sum of squared moves, the clusters not filled, the imprecise ones.
    record: Array
