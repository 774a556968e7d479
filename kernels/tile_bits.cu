// The direct tile of some rows against themselves, for suppress.cu: bit j of row i says that their
// distance is below radii[j]. Words wholly left of the diagonal may be left unwritten.
#include "tile.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS)
    tile_bits(OPERAND_PARAMETERS, TASK_PARAMETERS, const real* radii, unsigned* bits) {
    __shared__ RowTile rows;
    Tasks tasks = TASKS;
    Share share = tasks.share(blockIdx.x);
    rows.open(OPERANDS, tasks, share);

    constexpr int SHARERS = WARP / RUN;  // Threads whose runs make up one word.
    int words = (size + WARP - 1) / WARP;
    for (int first = share.split * SIDE; first < size; first += share.splits * SIDE) {
        if (first < share.position) continue;
        real sums[MICRO][MICRO];
        compute_tile(sums, OPERANDS, tasks, share, rows, first);
#pragma unroll
        for (int j = 0; j < MICRO; j += RUN) {
            int place = my_place(first, j);
            real radius[RUN];
#pragma unroll
            for (int r = 0; r < RUN; r++) radius[r] = place + r < size ? radii[place + r] : 0;
#pragma unroll
            for (int i = 0; i < MICRO; i++) {
                unsigned word = 0;
#pragma unroll
                for (int r = 0; r < RUN; r++) word |= unsigned(sums[i][j + r] < radius[r]) << r;
                word = group_sum(word << place % WARP, SHARERS);
                if (place % WARP == 0 && place < size && my_line(i) < share.rows)
                    bits[i64(share.position + my_line(i)) * words + place / WARP] = word;
            }
        }
    }
}
