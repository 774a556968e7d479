"""Rows grouped by label on a GPU. See kernels/sort.cu."""

from __future__ import annotations

import numpy as np

from ..interface import Array
from .memory import THREADS, WARP, CudaMemory, blocks

MAX_DIGIT_BITS = 8
MIN_SEGMENT_ROWS = 512  # A segment has a count for each digit, so a shorter one would not pay.
SEGMENTS_PER_MULTIPROCESSOR = 32


class CudaSorting(CudaMemory):
    def sort_by_label(self, labels: Array, k: int) -> tuple[Array, Array]:
        """A stable sort of n < 2³¹ int32 labels in [0, k), with no host wait.

        Returns int32 `order` (n,) and `starts` (k + 1,): the rows with label j are
        order[starts[j]:starts[j + 1]]. Takes 3 launches for each 8 bits of k - 1, and one more.
        """
        n, label_bits = len(labels), max(1, (k - 1).bit_length())
        if not n:
            return self.empty(0, np.int32), self.zeros(k + 1, np.int32)
        passes = blocks(label_bits, MAX_DIGIT_BITS)
        bits = blocks(label_bits, passes)
        max_segments = SEGMENTS_PER_MULTIPROCESSOR * self.hardware.multiprocessors
        length = max(MIN_SEGMENT_ROWS, blocks(n, max_segments * WARP) * WARP)
        segments = blocks(n, length)
        scan_threads = min(THREADS, blocks(segments, 2 * WARP) * WARP)

        counts, totals = (
            self.empty((1 << bits, segments), np.int32),
            self.empty(1 << bits, np.int32),
        )
        buffers = [
            (self.empty(n, np.int32), self.empty(n, np.int32)) for _ in range(min(passes, 2))
        ]
        order = None
        for turn in range(passes):
            digits, out = (labels, n, segments, length, turn * bits, bits), buffers[turn % 2]
            self.launch("count_digits", segments * WARP, *digits, counts)
            self.kernel("scan_digit_counts")((1 << bits,), scan_threads, counts, segments, totals)
            self.launch("scatter_digits", segments * WARP, *digits, counts, totals, order, *out)
            labels, order = out
        starts = self.empty(k + 1, np.int32)
        self.launch("label_starts", k + 1, labels, n, k, starts)
        return order, starts
