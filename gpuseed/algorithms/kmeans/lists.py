"""The neighbour lists of local search: when they are renewed, and how long they must be."""

from __future__ import annotations

import numpy as np

from ...backends.interface import Backend
from ...backends.records import Array, HostArray
from ..neighbours import neighbour_lists
from .swaps import Swaps

RENEWAL_TURNS = 4
FIRST_PROBE = 4  # Earlier, rows are still on their way from the descent's labels.
MAX_MISSED = 4e-3  # The share of the inertia that the lists may miss.
MAX_LENGTH = 1024


def missed_share(probed: HostArray) -> float:
    return float(probed[1] / probed[0]) if probed[0] else 0.0


class NeighbourLists:
    def __init__(self, backend: Backend, k: int, problems: int) -> None:
        self._backend, self._k, self._problems = backend, k, problems
        self._length = self._fitted(backend.tuning.neighbours)
        self._lists: Array = None
        self._swaps: Swaps | None = None
        self._turn = self._next_probe = self._uses = 0

    def _fitted(self, length: int) -> int:
        """With up to twice as many centers, meeting them all is as fast as sorting the rows."""
        return self._k if self._k <= 2 * length else length

    def prepare(self, centers: Array, turn: int, swaps: Swaps | None) -> None:
        """For a stage's iteration `turn`, from 1 on. `centers` are those before its `swaps`."""
        backend, self._turn = self._backend, turn
        if turn == 1:
            self._next_probe = FIRST_PROBE
        length = self._length
        if length == self._k:
            self._lists = self._swaps = None
            return
        self._uses += 1
        is_due = self._uses <= 2 or self._uses % RENEWAL_TURNS == 0
        if is_due or self._lists is None or self._lists.shape[1] != length:
            self._lists = neighbour_lists(backend, centers, length, problems=self._problems)
        elif self._swaps is not None:  # The centers that moved take the lists of their new homes.
            theirs = backend.take(self._lists, backend.upload(self._swaps.split))
            backend.put(self._lists, backend.upload(self._swaps.removed), theirs)
        self._swaps = swaps
        if self._swaps is not None:
            # The rows of a split cluster must see its new half. Those of a removed one find its
            # neighbours in their list. Swaps take the last two places in turn.
            places = (self._swaps.split + 1) * length - 1 - turn // 2 % 2
            added = backend.upload(self._swaps.removed.astype(np.int32))
            backend.put(self._lists.reshape(-1), backend.upload(places), added)

    def for_tasks(self) -> Array | None:
        return self._lists

    def nearest_others(self, centers: Array) -> Array:
        backend, lists = self._backend, self._lists
        if lists is None:
            lists = neighbour_lists(backend, centers, 2, problems=self._problems)
        places = backend.upload(np.arange(1, lists.size, lists.shape[1]))
        return backend.take(lists.reshape(-1), places)

    @property
    def wants_probe(self) -> bool:
        return self._turn == self._next_probe and self._length < min(self._k, MAX_LENGTH)

    def note_probe(self, probed: HostArray) -> None:
        if self.wants_probe:
            self._next_probe = 4 * self._turn
            if missed_share(probed) > MAX_MISSED:
                self._length, self._next_probe = self._fitted(2 * self._length), self._turn + 4
