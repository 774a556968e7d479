"""How many chains to run side by side, and how far back to read them. It changes only the speed."""

from __future__ import annotations

import math

import numpy as np

from ...backends.records import CHAINS, STEP_BITS, HostArray
from .proposal import Proposal

STEPS_AHEAD = 64


class BatchSchedule:
    def __init__(self, proposal: Proposal, wait: float) -> None:
        self._proposal = proposal
        self._wait = wait  # The mean number of steps until a chain leaves the dummy state.
        self.max_chains = 32
        self.first_window = 1  # The least for the next block's first chain, which ran out of room.

    def plan(self, chain_length: int | None) -> tuple[int, int]:
        """The number of chains in the next block, and their first window."""
        proposal = self._proposal
        whole = None if proposal.covered else chain_length  # With no ceiling, every step counts.
        # Larger blocks take fewer rounds, but corrections grow with the square of their size.
        chain_work = (whole or 2 * self._wait) * proposal.pair_work
        balanced = int(math.sqrt(5 * proposal.backend.tuning.round_work / chain_work))
        chains = max(1, min(proposal.missing, self.max_chains, max(balanced, proposal.done // 16)))
        if whole:
            window = depth = held = whole
        else:
            longest = chain_length or 1 << 31
            window = min(self._window(chains, chains), longest)
            depth = min(max(STEPS_AHEAD, int(12 * self._wait), window), longest)
            held = max(window, 3 * min(int(self._wait), window))
        if proposal.rows.summary.remote:
            chains = max(1, min(chains, proposal.capacity // depth))
            self._read_ahead(chains, min(window, proposal.capacity), min(depth, proposal.capacity))
        return max(1, min(chains, (proposal.capacity - self.first_window + 1) // held)), window

    def extra_steps(self, lengths: HostArray, stalled: bool) -> HostArray:
        """How much to lengthen the windows, of `lengths`, of the chains that have not moved."""
        return np.maximum(self._window(len(lengths), 0), 2 * lengths if stalled else lengths // 2)

    def draws_in_a_round(self) -> int:
        """As many as take the time of a few rounds."""
        return int(4 * self._proposal.backend.tuning.round_work / self._draw_work(0))

    def _draw_work(self, rivals: int) -> float:
        proposal = self._proposal
        centers = proposal.done - proposal.covered + rivals
        return centers * proposal.pair_work + proposal.backend.tuning.draw_work

    def wants_correction(self, candidates: int, chains: int, stuck: int) -> bool:
        """Corrections are wasted while many chains have no winner yet, unless they cost nothing."""
        work = candidates * chains * self._proposal.pair_work
        return work < self._proposal.backend.tuning.round_work or 16 * stuck <= chains

    def learn(self, lengths: HostArray, window: int, settled: int) -> None:
        """Waits are geometric, so the share of chains that outgrew their window gives the mean."""
        outgrown = (np.count_nonzero(lengths > window) + 0.5) / (len(lengths) + 1)
        self._wait = max(1.0, min(window / -math.log(outgrown), float(lengths.mean())))
        self.max_chains = max(1, 3 * settled)

    def _window(self, chains: int, rivals: int) -> int:
        """Long enough for every chain if that costs less than a round, or else for about half."""
        backend, step_work = self._proposal.backend, chains * self._draw_work(rivals)
        ample = (math.log(chains) + 3) * self._wait
        return math.ceil(min(max(backend.tuning.round_work / step_work, 0.6 * self._wait), ample))

    def _read_ahead(self, chains: int, window: int, depth: int) -> None:
        proposal = self._proposal
        ahead = min(proposal.missing, max(chains, 256, 8 * (proposal.done - proposal.covered)))
        numbers = proposal.done + np.arange(min(ahead, proposal.capacity // depth + 1))
        ends = (numbers[[0, chains - 1]] << STEP_BITS) + window - 1
        proposal.read_ahead(
            CHAINS, ends, lambda: ((numbers[:, None] << STEP_BITS) + np.arange(depth)).ravel()
        )
