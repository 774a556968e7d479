// The distance tile, stored as an (m, k) matrix. `largest` is raised to the largest entry, where
// NaN counts as infinite and a difference that underflowed as the smallest normal number.
#include "tile.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS)
    tile_store(const real* rows, int m, const int* selected, const real* centers, int k, int d,
               real* out, real* largest) {
    Selection selection(selected, m);
    if (first_position() >= selection.count) return;
    real top = 0;
    for (int first = blockIdx.y * SIDE; first < k; first += gridDim.y * SIDE) {
        real sums[MICRO][MICRO];
        compute_tile(sums, rows, selection, centers, first, k, d);
#pragma unroll
        for (int i = 0; i < MICRO; i++)
#pragma unroll
            for (int j = 0; j < MICRO; j++) {
                top = max(top, sums[i][j] < infinity() ? sums[i][j] : infinity());
                if (my_position(i) < selection.count && my_column(first, j) < k)
                    out[i64(my_position(i)) * k + my_column(first, j)] = sums[i][j];
            }
    }
    // If every entry is 0, all rows and centers should be equal: one pair per thread tells.
    const real* row = rows + i64(selection.row(first_position() + threadIdx.x % SIDE)) * d;
    if (top == 0 && differs(row, centers + i64(threadIdx.x % k) * d, d)) top = SMALLEST_NORMAL;
    top = group_max(top);
    if (lane_number() == 0) atomic_maximum(largest, top);
}
