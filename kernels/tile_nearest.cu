// The distance tile, fused with an argmin. Each block along grid y leaves its nearest center in
// its own slot of (slots, m) arrays, by position in the selection, for settle.cu to merge.
#include "tile.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS)
    tile_nearest(const real* rows, int m, const int* selected, const real* centers, int k, int d,
                 real* slot_distances, int* slot_centers) {
    Selection selection(selected, m);
    if (first_position() >= selection.count) return;

    // Of the 16 threads that share MICRO rows, thread i remembers the best for row i.
    int remembered = threadIdx.x % ACROSS;
    real best = infinity();
    int best_center = 0;
    for (int first = blockIdx.y * SIDE; first < k; first += gridDim.y * SIDE) {
        real sums[MICRO][MICRO];
        compute_tile(sums, rows, selection, centers, first, k, d);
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
    if (remembered < MICRO && my_position(remembered) < selection.count) {
        i64 slot = i64(blockIdx.y) * m + my_position(remembered);
        slot_distances[slot] = best;
        slot_centers[slot] = best_center;
    }
}
