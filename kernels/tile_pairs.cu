// The direct tile, listing the pairs at a distance below the row's radius.
#include "pair_list.cuh"
#include "tile.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS)
    tile_pairs(OPERAND_PARAMETERS, TASK_PARAMETERS, const real* radii, PAIR_LIST_PARAMETERS) {
    __shared__ RowTile rows;
    __shared__ real reach[SIDE];
    Tasks tasks = TASKS;
    Share share = tasks.share(blockIdx.x);
    if (share.rows <= 0) return;
    if (int line = threadIdx.x; line < SIDE) {
        int row = tasks.row(share, line);
        reach[line] = line < share.rows && OPERANDS.scale(row) != 0 ? radii[row] : 0;
    }
    rows.open(OPERANDS, tasks, share);

    for (int first = share.split * SIDE; first < share.centers; first += share.splits * SIDE) {
        real sums[MICRO][MICRO];
        compute_tile(sums, OPERANDS, tasks, share, rows, first);
        u64 hits = 0;
#pragma unroll
        for (int i = 0; i < MICRO; i++)
#pragma unroll
            for (int j = 0; j < MICRO; j++)
                if (sums[i][j] < reach[my_line(i)] && my_place(first, j) < share.centers)
                    hits |= 1ull << (i * MICRO + j);
        PAIR_LIST.append(hits, [&](int bit) {
            int center = tasks.center(share, my_place(first, bit % MICRO));
            return make_int2(rows.numbers[my_line(bit / MICRO)], center);
        });
    }
}
