"""Small problems take one operation, which seeds each of them a draw at a time.

It picks the rows that the rounds of the other modules pick.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ...backends.records import CHAINS, FIRST, TRIALS, Array, HostArray, Seeding, Totals
from ...data.rows import Rows
from ..distances import checked
from .greedy import scores_all_rows, scoring_work, usual_trials
from .proposal import max_rejections

DRAWS_PER_CENTER, PASS_WORK = 3, 8
MAX_CHAIN_LENGTH = 4096  # A chain may be read to its start, and Ctrl-C is not heard meanwhile.


def suits(rows: Rows, k: int, purpose: int | None, option: int | None) -> HostArray:
    """For each problem, so that a large one does not send the small ones through rounds."""
    if purpose is None or not _is_possible(rows, purpose, option):
        return np.zeros(rows.count, bool)
    tuning = rows.backend.tuning
    n = rows.summary.n if rows.problems is None else rows.problems.sizes
    work: Any = (n * float(PASS_WORK) + DRAWS_PER_CENTER * k * k) * (rows.d + 16)
    if purpose == TRIALS:  # Its rows are already in lanes.
        work += scoring_work(rows, k, n, option) / 3
    limit = tuning.max_short_work
    if rows.count > 1:
        large = np.count_nonzero(work > tuning.max_batch_seeding_work)
        limit = max(tuning.max_batch_seeding_work, large * tuning.turn_work)
    is_short = np.atleast_1d(work <= limit)
    return is_short & scores_all_rows(rows, k) if purpose == TRIALS else is_short


def _is_possible(rows: Rows, purpose: int, option: int | None) -> bool:
    if rows.shard is None or rows.is_sparse or not rows.shard.in_place:
        return False
    return purpose != CHAINS or (option or 0) <= MAX_CHAIN_LENGTH


def seed_sequentially(
    rows: Rows, seeding: Seeding, centers: Array, indices: Array
) -> tuple[HostArray, HostArray]:
    """Completes `centers` and `indices`. Returns each problem's distinct centers, and all."""
    backend, shard, k = rows.backend, rows.shard, len(centers) // rows.count
    assert shard is not None
    limits = np.empty((0, k), np.int32)
    if seeding.purpose == TRIALS:
        seeding = seeding._replace(option=seeding.option or usual_trials(k))
    elif seeding.purpose != FIRST:
        n, missing = rows.positive[:, None], np.arange(k, 0, -1)
        limits = max_rejections(rows, n, k, missing).astype(np.int32)
    offsets = np.array([0, shard.n]) if rows.problems is None else rows.problems.offsets
    inputs = shard.view, shard.weights, offsets, seeding, limits
    records = backend.download(backend.seed_problems(*inputs, centers, indices.reshape(-1, k)))
    checked(rows, Totals(*records.T[:3]), centers, None)
    distinct, done = records.T[3:].astype(np.int64)
    return distinct, done
