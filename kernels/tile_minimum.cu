// The distance tile, fused with a minimum: lowers each row's distance to its nearest center's.
// A row sees only the centers below limits[row], and not center skipped[labels[row]].
#include "tile.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS)
    tile_minimum(const real* rows, int m, const int* selected, const real* centers, int k, int d,
                 int most_splits, const int* limits, const i64* labels, const int* skipped,
                 real* distances) {
    Share share({selected, m}, SIDE, blockIdx.x, gridDim.x, most_splits);
    if (share.idle()) return;

    __shared__ int limit[SIDE], skip[SIDE];
    if (threadIdx.x < SIDE) {
        int row = share.row(share.first_position + threadIdx.x);
        limit[threadIdx.x] = limits ? min(limits[row], k) : k;
        skip[threadIdx.x] = skipped ? skipped[labels[row]] : -1;
    }
    __syncthreads();
    int reach = 0;
    for (int line = lane_number(); line < SIDE; line += WARP) reach = max(reach, limit[line]);
    reach = group_max(reach);

    for (int first = share.split * SIDE; first < reach; first += share.splits * SIDE) {
        real sums[MICRO][MICRO];
        compute_tile(sums, rows, share, centers, first, k, d);
#pragma unroll
        for (int i = 0; i < MICRO; i++) {
            int line = spread(threadIdx.x / ACROSS, i);
            real nearest = infinity();
#pragma unroll
            for (int j = 0; j < MICRO; j++) {
                int column = my_column(first, j);
                if (column < limit[line] && column != skip[line]) nearest = min(nearest, sums[i][j]);
            }
            nearest = group_min(nearest, ACROSS);
            if (threadIdx.x % ACROSS == 0 && my_position(share, i) < share.count)
                atomic_minimum(distances + share.row(my_position(share, i)), nearest);
        }
    }
}
