"""Rows grouped by label on a GPU. See kernels/sort.cu."""

from __future__ import annotations

import numpy as np

from ..records import Array
from .memory import THREADS, WARP, CudaMemory, blocks

MAX_DIGIT_BITS = 10
STEPS_PER_MULTIPROCESSOR = 32


class CudaSorting(CudaMemory):
    def sort_by_label(self, labels: Array, k: int) -> tuple[Array, Array]:
        if not len(labels):
            return self.empty(0, np.int32), self.zeros(k + 1, np.int32)
        order, starts = self.sort_moves(len(labels), None, labels, k)
        return order.view(np.int32), starts.view(np.int32)

    def sort_moves(
        self, n: int, previous: Array | None, labels: Array | None, k: int
    ) -> tuple[Array, Array]:
        """The uint32 order and starts of n > 0 rows or, with `previous`, of their moves.

        Takes 2 launches for each digit of k − 1, and one more.
        """
        items, label_bits = n if previous is None else 2 * n, max(1, (k - 1).bit_length())
        bits = blocks(label_bits, blocks(label_bits, MAX_DIGIT_BITS))
        max_steps = STEPS_PER_MULTIPROCESSOR * self.hardware.multiprocessors
        steps = min(max_steps, blocks(items, max(2 << bits, 256)))

        def empty_counts(shift: int) -> Array:
            digits = min(1 << bits, blocks(k, 1 << shift))
            return self.empty((digits, steps + (1 << shift)), np.uint32)

        counts, order, starts = empty_counts(0), None, None
        digits, segments = counts.shape
        self.launch(
            "count_digits", segments * WARP, items, steps, bits, digits, labels, previous, counts
        )
        for shift in range(0, label_bits, bits):
            (digits, segments), buckets = counts.shape, min(k, 1 << (shift + bits))
            next_counts = empty_counts(shift + bits) if buckets < k else None
            totals = self.empty(digits, np.uint32)
            this_pass = items, steps, shift, bits, starts, counts, totals, next_counts
            self.kernel("scan_digit_counts")(
                (digits,),
                min(THREADS, blocks(segments, 2 * WARP) * WARP),
                *(*this_pass, 0 if next_counts is None else next_counts.size),
            )
            new_order, starts = self.empty(items, np.uint32), self.empty(buckets + 1, np.uint32)
            self.launch(
                "scatter_digits",
                segments * WARP,
                *(*this_pass, digits, labels, previous, order, new_order, buckets, starts),
            )
            counts, order = next_counts, new_order
        return order, starts
