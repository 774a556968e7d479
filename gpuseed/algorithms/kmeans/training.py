"""The rows that iterations run on: all of them, a sample, or those of the unfinished problems."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ...backends.interface import Backend
from ...backends.records import Array, HostArray, StridedView
from ...data.problems import Problems
from ...data.rows import Rows
from ...data.shard import MAX_BLOCK_ROWS, Shard


class Training(NamedTuple):
    """What a shard trains on."""

    copy: StridedView | None  # Of some rows. None stands for the shard's own.
    weights: Array | None
    members: HostArray | None = None  # The rows of positive weight, if any have weight 0.
    problems: Problems | None = None  # Of the copy, in a batch.

    def rows_of(self, shard: Shard) -> Shard:
        if self.copy is None:
            return shard
        return Shard.of(self.copy, shard.backend, shard.progress, self.problems)

    def members_by_label(self, backend: Backend, labels: Array, k: int) -> tuple[Array, Array]:
        """As `sort_by_label`, without the rows of weight 0."""
        if self.members is None:
            return backend.sort_by_label(labels[:MAX_BLOCK_ROWS], k)
        members = backend.upload(self.members[self.members < MAX_BLOCK_ROWS].astype(np.int32))
        order, starts = backend.sort_by_label(backend.take(labels, members), k)
        return backend.take(members, order), starts


def or_all_rows(training: Training | None, shard: Shard) -> Training:
    """Lloyd writes no state for its rows until it drops some."""
    return training or Training(None, shard.weights)


def drop_finished(rows: Rows, states: tuple[str, str], running: HostArray, centers: Array) -> None:
    """Once half of a batch's rows belong to finished problems, goes on with a copy of the others.

    `states` names the training rows and their labels.
    """
    if rows.count == 1 or rows.is_sparse:
        return
    k = len(centers) // rows.count
    kept = rows.each(_worth_keeping, running, k, reads=states[:1])[0]
    if kept is not None:
        rows.each(_kept_labels, kept, reads=states[1:], writes=states[1])
        rows.each(_kept_rows, kept, centers, reads=states[:1], writes=states[0])


def _worth_keeping(
    shard: Shard, training: Training | None, running: HostArray, k: int
) -> HostArray | None:
    backend, problems = shard.backend, (training and training.problems) or shard.problems
    assert problems is not None
    n, left = int(problems.offsets[-1]), int(problems.sizes[running].sum())
    pays = 0 < 2 * left <= n and (n - left) * k * (shard.d + 16) > backend.tuning.round_work / 8
    if not (pays and backend.can_copy(left * shard.d * backend.compute_dtype.itemsize)):
        return None
    return np.flatnonzero(running.repeat(problems.sizes))


def _kept_labels(shard: Shard, labels: Array, kept: HostArray) -> tuple[Array, None]:
    return shard.backend.take(labels, shard.backend.upload(kept)), None


def _kept_rows(shard: Shard, training: Training | None, kept: HostArray, centers: Array) -> Any:
    training = or_all_rows(training, shard)
    shard, backend, members = training.rows_of(shard), shard.backend, training.members
    assert shard.problems is not None
    indices, view = backend.upload(kept), shard.view
    # At their own lengths, so that a zero row stays one under cosine.
    copy = backend.dense(backend.load(view._replace(normalize=False), indices))
    copy = copy._replace(normalize=view.normalize)
    if view.packed is not None:
        copy = backend.pack(copy, centers)
    weights = None if training.weights is None else backend.take(training.weights, indices)
    if members is not None:
        members = np.flatnonzero(np.isin(kept, members, assume_unique=True))
    return Training(copy, weights, members, shard.problems.among(kept)), None
