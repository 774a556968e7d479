// The distance tile, fused with an argmin. Each split of the centers leaves its nearest one in
// its own slot of (slots, selected rows) arrays, for settle.cu to merge.
#include "tile.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS)
    tile_nearest(const real* rows, int m, const int* selected, const real* centers, int k, int d,
                 int most_splits, real* slot_distances, int* slot_centers) {
    Share share({selected, m}, SIDE, blockIdx.x, gridDim.x, most_splits);
    if (share.idle()) return;

    // Of the 16 threads that share MICRO rows, thread i remembers the best for row i.
    int remembered = threadIdx.x % ACROSS;
    real best = infinity();
    int best_center = 0;
    for (int first = share.split * SIDE; first < k; first += share.splits * SIDE) {
        real sums[MICRO][MICRO];
        compute_tile(sums, rows, share, centers, first, k, d);
#pragma unroll
        for (int i = 0; i < MICRO; i++) {
            // Columns past k repeat center k - 1 and lose the tie.
            real nearest = infinity();
#pragma unroll
            for (int j = 0; j < MICRO; j++) nearest = min(nearest, sums[i][j]);
            nearest = group_min(nearest, ACROSS);
            int center = k - 1;
#pragma unroll
            for (int j = 0; j < MICRO; j++)
                if (sums[i][j] == nearest) center = min(center, my_column(first, j));
            center = group_min(center, ACROSS);
            if (i == remembered && nearest < best) {
                best = nearest;
                best_center = center;
            }
        }
    }
    if (remembered < MICRO && my_position(share, remembered) < share.count) {
        i64 slot = i64(share.split) * share.count + my_position(share, remembered);
        slot_distances[slot] = best;
        slot_centers[slot] = best_center;
    }
}
