// The tensor tile, listing the pairs whose distance may be below the row's radius.
#include "pair_list.cuh"
#include "tensor_tile.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, 2)
    tensor_pairs(PACKED_PARAMETERS, TASK_PARAMETERS, int d, const real* unit_scales,
                 const real* radii, PAIR_LIST_PARAMETERS) {
    Tasks tasks = TASKS;
    Share share = tasks.share(blockIdx.x);
    if (share.rows <= 0 || share.centers == 0) return;

    float reach[MY_ROWS];  // The radius, in the terms of the tile's values.
#pragma unroll
    for (int i = 0; i < MY_ROWS; i++) {
        int line = my_line(i), row = tasks.row(share, line);
        bool live = line < share.rows && radii[row] > 0 && !(unit_scales && unit_scales[row] == 0);
        float bias = PACKED.terms(tasks, share, line)[BOUND];
        reach[i] = live ? min(float(radii[row]) / shrink(d) - bias, FAR / 2) : -FAR;
    }
    auto list_hits = [&](int first, const float(&values)[MY_ROWS][MY_COLUMNS]) {
        auto hits_of = [&](int i) {
            unsigned hits = 0;
            if (lowest_of<MY_COLUMNS>(values[i]) >= reach[i]) return hits;
#pragma unroll
            for (int j = 0; j < MY_COLUMNS; j++)
                if (values[i][j] < reach[i]) hits |= 1u << j;
            return hits;
        };
#pragma unroll
        for (int i = 0; i < MY_ROWS; i += 2)
            PAIR_LIST.append(hits_of(i) | u64(hits_of(i + 1)) << MY_COLUMNS, [&](int bit) {
                int center = tasks.center(share, my_place(first, bit % MY_COLUMNS));
                return make_int2(tasks.row(share, my_line(i + bit / MY_COLUMNS)), center);
            });
    };
    for_each_tile(PACKED, tasks, share, BOUND, list_hits);
}
