// The tensor tile, keeping each thread's lowest bound, its center, and the next lowest bound.
// Eight threads share a row, so a block fills 8 slots of (slots, selected rows) arrays for
// settle.cu.
#include "tensor_tile.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, 2)
    tensor_nearest(const unsigned short* row_halves, const float* row_terms, int m,
                   const int* selected, const unsigned short* center_halves,
                   const float* center_terms, int k, int padded_d, int most_splits,
                   float* slot_bounds, int* slot_centers, float* runners_up) {
    Share share({selected, m}, SIDE, blockIdx.x, gridDim.x, most_splits);
    if (share.idle()) return;

    float lowest[MY_ROWS], second[MY_ROWS];
    // Touched once a tile, so kept out of the registers.
    __shared__ float earlier_lowest[MY_ROWS][THREADS];
    __shared__ int lowest_tile[MY_ROWS][THREADS];
#pragma unroll
    for (int i = 0; i < MY_ROWS; i++) {
        lowest[i] = second[i] = earlier_lowest[i][threadIdx.x] = infinity();
        lowest_tile[i][threadIdx.x] = 0;
    }
    // Always ~15. As a constant it would be loaded anew for each of a tile's 64 bounds.
    unsigned high_bits = ~15u | unsigned(share.count) >> 31;
    for_each_bound(
        {row_halves, row_terms}, share, {center_halves, center_terms}, k, padded_d,
        [&](int, int i, int j, float bound) {
            // The column rides in the low four bits, which pack.cu leaves room for.
            float tagged = __uint_as_float((__float_as_uint(bound) & high_bits) | j);
            second[i] = min(second[i], max(lowest[i], tagged));
            lowest[i] = min(lowest[i], tagged);
        },
        [&](int first) {
#pragma unroll
            for (int i = 0; i < MY_ROWS; i++)
                if (lowest[i] < earlier_lowest[i][threadIdx.x]) {
                    earlier_lowest[i][threadIdx.x] = lowest[i];
                    lowest_tile[i][threadIdx.x] = first;
                }
        });

    int sharer = warp_column() / 64 * 4 + lane_number() % 4;
#pragma unroll
    for (int i = 0; i < MY_ROWS; i++) {
        if (my_position(share, i) >= share.count) continue;
        float bias = row_terms[2 * i64(share.row(my_position(share, i)))];
        int column = my_column(lowest_tile[i][threadIdx.x], __float_as_uint(lowest[i]) & 15);
        i64 slot = (i64(share.split) * 8 + sharer) * share.count + my_position(share, i);
        slot_bounds[slot] = lowest[i] + bias;
        slot_centers[slot] = min(column, k - 1);
        // A bound of exactly 0 turns subnormal with its column, and the minimum flushes that away.
        runners_up[slot] = (lowest[i] == 0 ? 0 : second[i]) + bias;
    }
}
