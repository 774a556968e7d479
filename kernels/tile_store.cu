// The distance tile, stored as an (m, k) matrix. `largest` is raised to the largest entry, where
// NaN counts as infinite and a difference that underflowed as the smallest normal number.
#include "tile.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS)
    tile_store(const real* rows, int m, const int* selected, const real* centers, int k, int d,
               int most_splits, real* out, real* largest) {
    Share share({selected, m}, SIDE, blockIdx.x, gridDim.x, most_splits);
    if (share.idle()) return;
    // Single values would each fill only a quarter of the sectors that a warp writes.
    bool whole_runs = k % RUN == 0 && reinterpret_cast<u64>(out) % 16 == 0;
    real top = 0;
    for (int first = share.split * SIDE; first < k; first += share.splits * SIDE) {
        real sums[MICRO][MICRO];
        compute_tile(sums, rows, share, centers, first, k, d);
#pragma unroll
        for (int i = 0; i < MICRO; i++)
#pragma unroll
            for (int j = 0; j < MICRO; j += RUN) {
                Vector<real, RUN> run;
#pragma unroll
                for (int r = 0; r < RUN; r++) {
                    run.at[r] = sums[i][j + r];
                    top = max(top, run.at[r] < infinity() ? run.at[r] : infinity());
                }
                int column = my_column(first, j);
                if (my_position(share, i) >= share.count || column >= k) continue;
                real* target = out + i64(my_position(share, i)) * k + column;
                if (whole_runs) *reinterpret_cast<Vector<real, RUN>*>(target) = run;
#pragma unroll
                for (int r = 0; r < RUN; r++)
                    if (!whole_runs && column + r < k) target[r] = run.at[r];
            }
    }
    // If every entry is 0, all rows and centers should be equal: one pair per thread tells.
    const real* row = rows + i64(share.row(share.first_position + threadIdx.x % SIDE)) * d;
    if (top == 0 && differs(row, centers + i64(threadIdx.x % k) * d, d)) top = SMALLEST_NORMAL;
    top = group_max(top);
    if (lane_number() == 0) atomic_maximum(largest, top);
}
