// The tensor tile, compared with a radius: bit j of row i is set if their distance may be below
// radii[j].
#include "tensor_tile.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, 2)
    tensor_bits(const unsigned short* row_halves, const float* row_terms, int m,
                const int* selected, const unsigned short* center_halves,
                const float* center_terms, int k, int padded_d, int most_splits,
                const float* __restrict__ radii, unsigned* __restrict__ bits) {
    Share share({selected, m}, SIDE, blockIdx.x, gridDim.x, most_splits);
    if (share.idle()) return;
    int words = (k + WARP - 1) / WARP;
    float bias[MY_ROWS];
    unsigned word[MY_ROWS] = {};
#pragma unroll
    for (int i = 0; i < MY_ROWS; i++)
        bias[i] = row_terms[2 * i64(share.row(my_position(share, i)))];

    for_each_bound(
        {row_halves, row_terms}, share, {center_halves, center_terms}, k, padded_d,
        [&](int first, int i, int j, float bound) {
            int column = my_column(first, j);
            if (column < k && bound + bias[i] < radii[column]) word[i] |= 1u << column % WARP;
            if (j % 8 < 7) return;
            // Four lanes with eight columns each have filled a word.
            unsigned whole = group_sum(word[i], 4);
            word[i] = 0;
            int position = my_position(share, i);
            if (lane_number() % 4 == 0 && position < share.count && column / WARP < words)
                bits[i64(position) * words + column / WARP] = whole;
        },
        [](int) {});
}
