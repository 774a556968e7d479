// The distance tile, compared with a radius: bit j of row i says that the distance between them
// is below radii[j]. With `upper`, words wholly left of the diagonal may be left unwritten.
#include "tile.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS)
    tile_bits(const real* rows, int m, const int* selected, const real* centers, int k, int d,
              int most_splits, const real* radii, int upper, unsigned* bits) {
    Share share({selected, m}, SIDE, blockIdx.x, gridDim.x, most_splits);
    if (share.idle()) return;
    constexpr int SHARERS = WARP / RUN;  // Threads whose runs make up one word.
    int words = (k + WARP - 1) / WARP;
    for (int first = share.split * SIDE; first < k; first += share.splits * SIDE) {
        if (upper && first < share.first_position) continue;
        real sums[MICRO][MICRO];
        compute_tile(sums, rows, share, centers, first, k, d);
#pragma unroll
        for (int j = 0; j < MICRO; j += RUN) {
            int column = my_column(first, j);
            real radius[RUN];
#pragma unroll
            for (int r = 0; r < RUN; r++) radius[r] = column + r < k ? radii[column + r] : 0;
#pragma unroll
            for (int i = 0; i < MICRO; i++) {
                unsigned word = 0;
#pragma unroll
                for (int r = 0; r < RUN; r++) word |= unsigned(sums[i][j + r] < radius[r]) << r;
                word = group_sum(word << column % WARP, SHARERS);
                if (column % WARP == 0 && column < k && my_position(share, i) < share.count)
                    bits[i64(my_position(share, i)) * words + column / WARP] = word;
            }
        }
    }
}
