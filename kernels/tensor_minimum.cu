// The tensor tile, fused with a minimum: lowers bounds[row] to a lower bound on the row's distance
// to every center but skipped[labels[row]].
#include "tensor_tile.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, 2)
    tensor_minimum(const unsigned short* row_halves, const float* row_terms, int m,
                   const int* selected, const unsigned short* center_halves,
                   const float* center_terms, int k, int padded_d, int most_splits,
                   const i64* labels, const int* skipped, float* bounds) {
    Share share({selected, m}, SIDE, blockIdx.x, gridDim.x, most_splits);
    if (share.idle()) return;

    float lowest[MY_ROWS];
    int skip[MY_ROWS];
#pragma unroll
    for (int i = 0; i < MY_ROWS; i++) {
        lowest[i] = infinity();
        skip[i] = skipped[labels[share.row(my_position(share, i))]];
    }
    for_each_bound(
        {row_halves, row_terms}, share, {center_halves, center_terms}, k, padded_d,
        [&](int first, int i, int j, float bound) {
            if (my_column(first, j) != skip[i]) lowest[i] = min(lowest[i], bound);
        },
        [](int) {});

#pragma unroll
    for (int i = 0; i < MY_ROWS; i++) {
        i64 row = share.row(my_position(share, i));
        float bound = group_min(lowest[i], 4) + row_terms[2 * row];
        if (lane_number() % 4 == 0 && my_position(share, i) < share.count)
            atomic_minimum(bounds + row, bound > 0 ? bound : 0.0f);
    }
}
