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
from dataclasses import dataclass

import numpy as np

from ..backends.interface import AT_ZERO, NOT_FINITE, UNMOVED, Array, HostArray, Points, Totals
from .proposal import CHAINS, Proposal, empty_candidates

STEP_BITS = 32  # An address is a center's number followed by a step.
STEPS_AHEAD = 64


@dataclass
class Pace:
    """What earlier blocks suggest for the next. It changes only the speed."""

    most_chains: int = 32
    wait: float = 4.0  # The mean number of steps until a chain leaves the dummy state.
    least_window: int = 1


def extend_by_chains(proposal: Proposal, chain_length: int | None) -> None:
    """Adds the missing centers. A `chain_length` of None is endless."""
    pace, rerun = Pace(), -1
    while proposal.missing:
        length = chain_length
        if proposal.done == rerun and chain_length is not None:
            length, pace.most_chains = None, 1
        failure = _run_block(proposal, length, pace)
        if failure == UNMOVED and length is not None:
            failure = _run_in_pieces(proposal, length)
        if failure is not None:
            # The chain ran out of patience or ended on a center. It reruns as an endless one.
            proposal.rebuild()
            pace, rerun = Pace(wait=2.0), proposal.done


class Block:
    """The candidates of some consecutive chains, and their D² to the committed centers."""

    def __init__(self, proposal: Proposal, chains: int, capacity: int) -> None:
        self.proposal, self.backend = proposal, proposal.backend
        self.lengths = np.zeros(chains, np.int64)
        self.room = capacity
        self.addresses = np.empty(0, np.int64)
        self._candidates = empty_candidates(self.backend, capacity, proposal.rows.d)
        self._committed = self.backend.empty(capacity)
        self._centers = proposal.uncovered()
        self._layout: tuple[Array, Array, Array] | None = None

    def lengthen(self, chains: HostArray, extra: HostArray) -> None:
        """Draws `extra` earlier steps for each of `chains`."""
        firsts = ((self.proposal.done + chains) << STEP_BITS) + self.lengths[chains]
        ends = extra.cumsum()
        self.add(np.repeat(firsts - (ends - extra), extra) + np.arange(ends[-1]))
        self.lengths[chains] += extra

    def add(self, addresses: HostArray) -> None:
        span = slice(len(self.addresses), len(self.addresses) + len(addresses))
        new = self.proposal.draw(CHAINS, addresses, self._candidates.cut(span))
        distances = self.backend.copy(new.bounds, self._committed[span])
        self.backend.nearest(Points(new.rows, self._centers.anchors), self._centers, distances)
        self.addresses = np.concatenate([self.addresses, addresses])
        self.room -= len(addresses)
        self._layout = None

    def keep(self, chains: int) -> None:
        if chains < len(self.lengths):
            self.lengths, self._layout = self.lengths[:chains], None

    def run(self, full_length: int, corrected: bool) -> HostArray:
        """Runs the chains, and puts their winners in place after the committed centers.

        If `corrected`, each candidate's D² also counts the winners that the last run left for the
        chains before its own.
        """
        proposal, backend = self.proposal, self.backend
        chains, used = len(self.lengths), len(self.addresses)
        if self._layout is None:
            owners = (self.addresses >> STEP_BITS) - proposal.done
            order = np.argsort(self.addresses, kind="stable")[: self.lengths.sum()]
            parts = owners * (owners < chains), [0], self.lengths.cumsum(), order
            packed = backend.upload(np.concatenate(parts, dtype=np.int32, casting="unsafe"))
            self._layout = (
                packed[:used],
                packed[used : used + chains + 1],
                packed[used + chains + 1 :],
            )
            self._rows = Points(self._candidates.rows[:used], proposal.centers[: proposal.done])
        limits, offsets, order = self._layout
        target = slice(proposal.done, proposal.done + chains)
        distances = self._committed[:used]
        if corrected:
            distances = backend.copy(distances)
            winners = Points(proposal.centers[target][:-1], self._rows.anchors)
            backend.nearest(self._rows, winners, distances, limits=limits)
        # A chain without a winner stands in as a committed center, which changes no D².
        results = backend.run_chains(
            *(self._candidates, distances, order, offsets, full_length, proposal.density()),
            *(proposal.centers[0], proposal.centers[target], proposal.indices[target]),
        )
        if results.min() == NOT_FINITE:
            proposal.rows.check(Totals(math.inf, math.inf))
        return results


def _run_block(proposal: Proposal, chain_length: int | None, pace: Pace) -> int | None:
    """Commits the centers of some chains. If the chain after them can never win, says why."""
    chains, window = _plan_block(proposal, chain_length, pace)
    if chain_length is None:
        longest = proposal.patience(proposal.missing - np.arange(chains))
    else:
        longest = np.full(chains, min(chain_length, proposal.capacity))
    first_windows = np.minimum(window, longest)
    needed = int(first_windows.sum())
    capacity = min(proposal.capacity, 4 * needed + 2 * int(longest[0]), int(longest.sum()))
    block = Block(proposal, chains, max(needed, capacity, int(longest[0])))
    block.lengthen(np.arange(chains), first_windows)

    assumed = np.full(chains, UNMOVED)  # The winners that this run's distances account for.
    corrected, stuck_before, failure = False, chains + 1, None
    while True:
        winners = block.run(chain_length or 0, corrected)
        # A chain's result is final if the winners before it are, and are those that it assumed.
        wrong = np.flatnonzero((winners != assumed) | (winners < 0))
        if not len(wrong):
            settled = len(winners)
            break
        settled = int(wrong[0]) + int(winners[wrong[0]] >= 0)
        hopeless = (winners == AT_ZERO) | ((winners == UNMOVED) & (block.lengths == longest))
        if settled == len(winners):
            break
        if hopeless[wrong[0]]:
            failure = int(winners[settled])
            break

        # Chains after a hopeless one will be redrawn, and those out of room wait for a new block.
        chains = int(hopeless.argmax()) + 1 if hopeless.any() else len(winners)
        stuck = np.flatnonzero(((winners == UNMOVED) & ~hopeless)[:chains])
        if len(stuck):
            lengths = block.lengths[stuck]
            extra = np.maximum(_window(proposal, len(stuck), 0, pace), lengths // 2)
            if len(stuck) >= stuck_before:
                extra = np.maximum(extra, 2 * lengths)
            extra = np.minimum(extra, longest[stuck] - lengths)
            fitting = int(extra.cumsum().searchsorted(block.room, side="right"))
            if fitting < len(stuck):
                chains = int(stuck[fitting])
            if chains <= settled:
                pace.least_window = int(lengths[0] + extra[0])
                break
            if fitting:
                block.lengthen(stuck[:fitting], extra[:fitting])
        block.keep(chains)
        longest, stuck_before = longest[:chains], len(stuck) or chains + 1
        # Corrections are wasted while many chains have no winner yet, unless they cost nothing.
        cheap = len(block.addresses) * chains * proposal.pair_work < proposal.backend.round_work
        corrected = corrected or cheap or 16 * len(stuck) <= chains
        assumed = np.maximum(winners[:chains], UNMOVED) if corrected else assumed[:chains]

    _learn(pace, block.lengths, window, settled)
    proposal.advance(settled)
    return failure


def _run_in_pieces(proposal: Proposal, chain_length: int) -> int | None:
    """Runs one chain that is too long to hold, from its first draw on."""
    last_step = proposal.done << STEP_BITS
    state, winner = last_step + chain_length - 1, AT_ZERO
    for stop in range(state, last_step, 1 - proposal.capacity):
        addresses = np.append(np.arange(max(last_step, stop + 1 - proposal.capacity), stop), state)
        block = Block(proposal, 1, len(addresses))
        block.add(addresses)
        block.lengths[0] = len(addresses)
        winner = int(block.run(len(addresses), corrected=False)[0])
        state = int(addresses[winner]) if winner >= 0 else state
    if winner < 0:
        return AT_ZERO
    proposal.advance(1)
    return None


def _window(proposal: Proposal, chains: int, rivals: int, pace: Pace) -> int:
    """Long enough for every chain if that costs less than a round, or else for about half."""
    backend = proposal.backend
    centers = proposal.done - proposal.covered + rivals
    affordable = backend.round_work / (chains * (centers * proposal.pair_work + backend.draw_work))
    return math.ceil(min(max(affordable, 0.6 * pace.wait), (math.log(chains) + 3) * pace.wait))


def _plan_block(proposal: Proposal, chain_length: int | None, pace: Pace) -> tuple[int, int]:
    """How many chains to run next, and their first window."""
    bounded = proposal.covered > 0
    steps = 2 * pace.wait if bounded or chain_length is None else chain_length
    # Larger blocks take fewer rounds, but corrections grow with the square of their size.
    balanced = int(math.sqrt(5 * proposal.backend.round_work / (steps * proposal.pair_work)))
    chains = max(1, min(proposal.missing, pace.most_chains, max(balanced, proposal.done // 16)))
    if bounded or chain_length is None:
        window = max(_window(proposal, chains, chains, pace), pace.least_window)
        window = min(window, chain_length or window)
        depth = min(max(STEPS_AHEAD, int(12 * pace.wait), window), chain_length or 1 << 31)
        held = max(window, 3 * min(int(pace.wait), window))
    else:
        window = depth = held = chain_length
    chains = max(
        1, min(chains, proposal.capacity // (depth if proposal.rows.summary.distant else held))
    )
    pace.least_window = 1

    def addresses(count: int) -> HostArray:
        numbers = proposal.done + np.arange(min(count, proposal.capacity // depth + 1))
        return ((numbers[:, None] << STEP_BITS) + np.arange(min(depth, proposal.capacity))).ravel()

    ends = (
        (proposal.done + np.array([0, chains - 1]) << STEP_BITS)
        + min(window, proposal.capacity)
        - 1
    )
    ahead = min(proposal.missing, max(chains, 256, 8 * (proposal.done - proposal.covered)))
    proposal.read_ahead(CHAINS, ends, lambda: addresses(ahead))
    return chains, window


def _learn(pace: Pace, lengths: HostArray, window: int, settled: int) -> None:
    """Waits are geometric, so the share of chains that outgrew their window gives the mean."""
    outgrown = (np.count_nonzero(lengths > window) + 0.5) / (len(lengths) + 1)
    pace.wait = max(1.0, min(window / -math.log(outgrown), float(lengths.mean())))
    pace.most_chains = max(1, 3 * settled)
