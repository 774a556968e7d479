"""AFK-MC² and K-MC² (Bachem, Lucic, Hassani and Krause, NIPS 2016 and AAAI 2016).

Each center is the last state of a Metropolis-Hastings chain of draws from the proposal q. With
r = w·D²/q, a chain moves from x to y when r(y) > u·r(x). Two things make that fast, and neither
changes the answer (docs/algorithms.md):

* A chain is read from its end. Step 0 is its last, and only a window of steps is drawn, entered at
  a dummy state that no row's r exceeds. Once the chain leaves that state, earlier steps are moot.
* A block of chains runs side by side, and is rerun against the winners of the chains before each
  one until no winner changes.
"""

from __future__ import annotations

import math

import numpy as np

from ...backends.records import (
    AT_ZERO,
    CHAINS,
    NOT_FINITE,
    STEP_BITS,
    UNMOVED,
    Array,
    HostArray,
    Totals,
)
from .corrections import Corrections
from .proposal import Proposal, empty_candidates
from .schedule import BatchSchedule

SPARE_CANDIDATES = 1024


def extend_by_chains(proposal: Proposal, chain_length: int | None) -> None:
    """Adds the missing centers. A `chain_length` of None is endless."""
    schedule, rerun = BatchSchedule(proposal, wait=4.0), -1
    while proposal.missing:
        length = chain_length
        if proposal.done == rerun and chain_length is not None:
            length, schedule.max_chains = None, 1
        failure = _run_block(proposal, length, schedule)
        if failure == UNMOVED and length is not None:
            failure = _run_in_pieces(proposal, length)
        if failure is not None:
            # The chain ran out of patience or ended on a center. It reruns as an endless one.
            proposal.rebuild()
            schedule, rerun = BatchSchedule(proposal, wait=2.0), proposal.done


class Block:
    """The candidates of some consecutive chains, and their D² to the committed centers."""

    def __init__(self, proposal: Proposal, longest: HostArray, capacity: int) -> None:
        self.proposal, self.backend = proposal, proposal.backend
        self.lengths, self.longest = np.zeros_like(longest), longest  # Of each chain's window.
        self.addresses = np.empty(0, np.int64)
        self._candidates = empty_candidates(proposal.rows, capacity)
        self._committed = self.backend.empty(capacity)
        self._centers = proposal.uncovered()
        self._corrections = Corrections(proposal, self._candidates.rows, self._committed)
        self._winners = np.full(len(longest), UNMOVED)
        self._layout: tuple[HostArray, Array, Array, Array] | None = None
        self._stuck_before = math.inf

    def __len__(self) -> int:
        return len(self.lengths)

    def add(self, addresses: HostArray) -> None:
        span = slice(len(self.addresses), len(self.addresses) + len(addresses))
        new = self.proposal.draw(CHAINS, addresses, self._candidates.cut(span))
        backend, distances = self.backend, self._committed[span]
        if len(self._centers):
            backend.nearest(backend.dense(new.rows), self._centers, distances, start=new.bounds)
        else:
            backend.copy(new.bounds, distances)
        self.addresses, self._layout = np.concatenate([self.addresses, addresses]), None

    def lengthen(self, chains: HostArray, extra: HostArray) -> None:
        """Draws `extra` earlier steps for each of `chains`."""
        firsts = ((self.proposal.done + chains) << STEP_BITS) + self.lengths[chains]
        ends = extra.cumsum()
        self.add(np.repeat(firsts - (ends - extra), extra) + np.arange(ends[-1]))
        self.lengths[chains] += extra

    def read_further(self, stuck: HostArray, schedule: BatchSchedule) -> None:
        """Lengthens the chains that have not moved. Those out of room wait for a new block."""
        stalled, self._stuck_before = len(stuck) >= self._stuck_before, len(stuck) or math.inf
        if not len(stuck):
            return
        lengths, room = self.lengths[stuck], len(self._committed) - len(self.addresses)
        extra = np.minimum(schedule.extra_steps(lengths, stalled), self.longest[stuck] - lengths)
        if stalled:  # If the first of them never moves, the draws of the others are wasted.
            room = min(room, max(int(extra[0]), schedule.draws_in_a_round()))
        fitting = int(extra.cumsum().searchsorted(room, side="right"))
        if fitting:
            self.lengthen(stuck[:fitting], extra[:fitting])
        else:
            schedule.first_window = int(lengths[0] + extra[0])
        if fitting < len(stuck):
            self.keep(int(stuck[fitting]))

    def keep(self, chains: int) -> None:
        self.lengths, self.longest = self.lengths[:chains], self.longest[:chains]
        self._layout = None

    def run(self, full_length: int, corrected: bool) -> HostArray:
        """Runs the chains, and puts their winners in place after the committed centers.

        If `corrected`, each candidate's D² also counts the winners that the last run left for the
        chains before its own.
        """
        proposal, backend = self.proposal, self.backend
        chains, used = len(self.lengths), len(self.addresses)
        if self._layout is None:
            owners = (self.addresses >> STEP_BITS) - proposal.done
            owners *= owners < chains
            order = np.argsort(self.addresses, kind="stable")[: self.lengths.sum()]
            parts = owners, [0], self.lengths.cumsum(), order
            packed = backend.upload(np.concatenate(parts, dtype=np.int32, casting="unsafe"))
            self._layout = (
                owners,
                packed[:used],
                packed[used : used + chains + 1],
                packed[used + chains + 1 :],
            )
        owners, limits, offsets, order = self._layout
        target = slice(proposal.done, proposal.done + chains)
        distances = self._committed[:used]
        if corrected and chains > 1:
            winners, centers = self._winners[: chains - 1], proposal.centers[target][:-1]
            distances = self._corrections.distances(owners, limits, winners, centers)
        # A chain without a winner stands in as a committed center, which changes no D².
        results = backend.run_chains(
            *(self._candidates, distances, order, offsets, full_length, proposal.density()),
            *(proposal.centers[0], proposal.centers[target], proposal.indices[target]),
        )
        if results.min() == NOT_FINITE:
            proposal.rows.check(Totals(math.inf, math.inf))
        self._winners = np.maximum(results, UNMOVED)
        return results


def _run_block(proposal: Proposal, chain_length: int | None, schedule: BatchSchedule) -> int | None:
    """Commits the centers of some chains. If the chain after them can never win, says why."""
    chains, window = schedule.plan(chain_length)
    if chain_length is None:
        longest = proposal.max_rejections(proposal.missing - np.arange(chains))
    else:
        longest = np.full(chains, min(chain_length, proposal.capacity))
    windows = np.minimum(window, longest)
    windows[0], schedule.first_window = min(max(window, schedule.first_window), longest[0]), 1
    ample = min(proposal.capacity, 8 * windows.sum() + SPARE_CANDIDATES, longest.sum())
    block = Block(proposal, longest, int(max(windows.sum(), ample)))
    block.lengthen(np.arange(chains), windows)
    lengths = block.lengths  # A view that outlasts `keep`.

    assumed = np.full(chains, UNMOVED)  # The winners that this run's distances account for.
    corrected, failure = False, None
    while True:
        winners = block.run(chain_length or 0, corrected)
        # A chain's result is final if the winners before it are, and are those that it assumed.
        wrong = np.flatnonzero((winners != assumed) | (winners < 0))
        settled = int(wrong[0]) + int(winners[wrong[0]] >= 0) if len(wrong) else len(winners)
        if settled == len(winners):
            break
        hopeless = (winners == AT_ZERO) | ((winners == UNMOVED) & (block.lengths == block.longest))
        if hopeless[wrong[0]]:
            failure = int(winners[settled])
            break

        if hopeless.any():  # The chains after a hopeless one will be redrawn.
            block.keep(int(hopeless.argmax()) + 1)
        stuck = np.flatnonzero(((winners == UNMOVED) & ~hopeless)[: len(block)])
        block.read_further(stuck, schedule)
        if len(block) <= settled:
            break
        corrected = corrected or schedule.wants_correction(
            len(block.addresses), len(block), len(stuck)
        )
        assumed = (np.maximum(winners, UNMOVED) if corrected else assumed)[: len(block)]

    schedule.learn(lengths, window, settled)
    proposal.advance(settled)
    return failure


def _run_in_pieces(proposal: Proposal, chain_length: int) -> int | None:
    """Runs one chain that is too long to hold, from its first draw on."""
    last_step = proposal.done << STEP_BITS
    state, winner = last_step + chain_length - 1, AT_ZERO
    for stop in range(state, last_step, 1 - proposal.capacity):
        addresses = np.append(np.arange(max(last_step, stop + 1 - proposal.capacity), stop), state)
        block = Block(proposal, np.array([len(addresses)]), len(addresses))
        block.add(addresses)
        block.lengths[0] = len(addresses)
        winner = int(block.run(len(addresses), corrected=False)[0])
        state = int(addresses[winner]) if winner >= 0 else state
    if winner < 0:
        return AT_ZERO
    proposal.advance(1)
    return None
