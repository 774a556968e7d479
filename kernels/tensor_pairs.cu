// The tensor tile, listing the pairs whose distance may be below the row's radius.
#include "pair_list.cuh"
#include "tensor_tile.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, 2)
    tensor_pairs(PACKED_PARAMETERS, TASK_PARAMETERS, int d, const real* unit_scales,
                 const real* radii, PAIR_LIST_PARAMETERS) {
    Tasks tasks = TASKS;
    const Share& share = find_share(tasks);
    if (share.rows <= 0) return;

    __shared__ float reach[SIDE];  // The radius, in the terms of the tile's values.
    if (int line = threadIdx.x; line < SIDE) {
        int row = tasks.row(share, line);
        bool live = line < share.rows && radii[row] > 0 && !(unit_scales && unit_scales[row] == 0);
        float bias = row_terms[TERMS * i64(PACKED.vector(tasks, share, line)) + BOUND];
        reach[line] = live ? min(float(radii[row]) / shrink(d) - bias, FAR) : -FAR;
    }
    auto list_hits = [&](int first, const float(&values)[MY_ROWS][MY_COLUMNS]) {
        u64 hits = 0;
#pragma unroll
        for (int i = 0; i < MY_ROWS; i++)
#pragma unroll
            for (int j = 0; j < MY_COLUMNS; j++)
                if (values[i][j] < reach[my_line(i)]) hits |= 1ull << (i * MY_COLUMNS + j);
        PAIR_LIST.append(hits, [&](int bit) {
            int center = tasks.center(share, my_place(first, bit % MY_COLUMNS));
            return make_int2(tasks.row(share, my_line(bit / MY_COLUMNS)), center);
        });
    };
    for_each_tile(PACKED, tasks, share, BOUND, list_hits);
}
