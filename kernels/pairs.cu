// Turns a bit matrix into a list of (row, column) pairs in row-major order. One warp per row.
#include "common.cuh"

extern "C" __global__ void count_pairs(const unsigned* bits, int m, int words, i64* counts) {
    i64 row = warp_number();
    if (row >= m) return;
    int count = 0;
    for (int word = lane_number(); word < words; word += WARP)
        count += __popc(bits[row * words + word]);
    count = group_sum(count);
    if (lane_number() == 0) counts[row] = count;
}

extern "C" __global__ void list_pairs(const unsigned* bits, int m, int words, const i64* offsets,
                                      i64* rows, i64* columns) {
    i64 row = warp_number();
    if (row >= m) return;
    i64 start = offsets[row];
    for (int first = 0; first < words; first += WARP) {
        int word = first + lane_number();
        unsigned rest = word < words ? bits[row * words + word] : 0;
        int end = inclusive_scan(__popc(rest));
        for (i64 pair = start + end - __popc(rest); rest; rest &= rest - 1, pair++) {
            rows[pair] = row;
            columns[pair] = i64(word) * WARP + __ffs(rest) - 1;
        }
        start += __shfl_sync(ALL_LANES, end, WARP - 1);
    }
}
