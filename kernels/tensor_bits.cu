// The tensor tile, compared with a radius: bit j of row i is set if their distance may be below
// radii[j].
#include "tensor_tile.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, 2)
    tensor_bits(const unsigned short* row_halves, const float* row_terms, int m,
                const int* selected, const unsigned short* center_halves,
                const float* center_terms, int k, int padded_d, const float* __restrict__ radii,
                unsigned* __restrict__ bits) {
    Selection selection(selected, m);
    if (first_position() >= selection.count) return;
    int words = (k + WARP - 1) / WARP;
    float bias[MY_ROWS];
    unsigned word[MY_ROWS] = {};
#pragma unroll
    for (int i = 0; i < MY_ROWS; i++) bias[i] = row_terms[2 * i64(selection.row(my_position(i)))];

    for_each_bound(
        {row_halves, row_terms}, selection, {center_halves, center_terms}, k, padded_d,
        [&](int first, int i, int j, float bound) {
            int column = my_column(first, j);
            if (column < k && bound + bias[i] < radii[column]) word[i] |= 1u << column % WARP;
            if (j % 8 < 7) return;
            // Four lanes with eight columns each have filled a word.
            unsigned whole = group_sum(word[i], 4);
            word[i] = 0;
            if (lane_number() % 4 == 0 && my_position(i) < selection.count && column / WARP < words)
                bits[i64(my_position(i)) * words + column / WARP] = whole;
        },
        [](int) {});
}
