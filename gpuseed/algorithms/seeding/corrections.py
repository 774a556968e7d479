"""The D² of a block's candidates, counting the winners of the chains before their own."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ...backends.records import Array, HostArray
from .proposal import Proposal


class Corrections:
    """Few winners change from one run of a block to the next, so most distances still hold.

    Candidates may be appended between calls, and the last chains dropped.
    """

    def __init__(self, proposal: Proposal, rows: Array, committed: Array) -> None:
        """`rows` has room for all the candidates, and `committed` for their uncorrected D²."""
        self._backend, self._pair_work = proposal.backend, proposal.pair_work
        self._rows, self._committed = rows, committed
        self._distances = self._backend.empty(len(committed))
        self._winners: HostArray | None = None  # Those that the distances account for.
        # The chain whose winner gave each candidate its distance, or −1. Read only when needed.
        self._read_causes: Callable[[], HostArray]

    def distances(
        self, owners: HostArray, limits: Array, winners: HostArray, centers: Array
    ) -> Array:
        """Candidate i belongs to chain owners[i], and `limits` holds the same on the backend.

        `winners` identify the `centers` that the chains have now.
        """
        backend, used = self._backend, len(owners)
        out, work = self._distances[:used], used * len(centers) * self._pair_work
        if self._winners is None or work < backend.tuning.round_work:
            rows, labels = backend.dense(self._rows[:used]), backend.empty(used, np.int32)
            backend.nearest(rows, centers, out, labels, start=self._committed[:used], limits=limits)
            self._read_causes = lambda: backend.download(labels)
        else:
            self._update(owners, np.flatnonzero(winners != self._winners[: len(winners)]), centers)
        self._winners = winners
        return out

    def _update(self, owners: HostArray, changed: HostArray, centers: Array) -> None:
        """Candidates meet the changed centers, or all if they are new or their cause is gone."""
        backend, known = self._backend, self._read_causes()
        old = len(known)
        stale = np.append(np.flatnonzero(np.isin(known, changed)), np.arange(old, len(owners)))
        labels = backend.empty(old + len(stale), np.int32)

        def upload(numbers: HostArray) -> Array:
            return backend.upload(numbers.astype(np.int32))

        if len(changed):
            rows, out = backend.dense(self._rows[:old]), self._distances[:old]
            newcomers = backend.take(centers, upload(changed))
            limits = upload(changed.searchsorted(owners[:old]))
            backend.nearest(rows, newcomers, out, labels[:old], start=out, limits=limits)
        if len(stale):
            places, limits = upload(stale), upload(owners[stale])
            rows = backend.dense(backend.take(self._rows, places))
            out = backend.take(self._committed, places)
            backend.nearest(rows, centers, out, labels[old:], start=out, limits=limits)
            backend.put(self._distances, places, out)

        def read_causes() -> HostArray:
            found, causes = backend.download(labels), np.resize(known, len(owners))
            if len(changed):
                lowered = np.flatnonzero(found[:old] >= 0)
                causes[lowered] = changed[found[lowered]]
            causes[stale] = found[old:]
            return causes

        self._read_causes = read_causes
