// The tensor tile, leaving refine.cu each row's CANDIDATES lowest values and their places, and a
// runner-up: a value that no other center is below.
//
// Eight threads share a row. Each finds its two lowest values in a tile, and keeps its two lowest
// over all tiles. At the end, one thread for each row merges those sixteen.
#include "nearest.cuh"
#include "tensor_tile.cuh"

// A value's column rides in its four lowest bits, which packed.cuh leaves room for.
__device__ inline int column_of(float tagged) { return __float_as_uint(tagged) & 15u; }
__device__ inline float untagged(float tagged) {
    return __uint_as_float(__float_as_uint(tagged) & ~15u);
}

extern "C" __global__ void __launch_bounds__(THREADS, 2)
    tensor_nearest(PACKED_PARAMETERS, TASK_PARAMETERS, int exact, float* slot_values,
                   int* slot_places, float* runners_up) {
    Tasks tasks = TASKS;
    const Share& share = find_share(tasks);
    if (share.rows <= 0) return;

    // Seldom touched after the first tiles, so kept out of the registers.
    __shared__ Vector<float, 2> kept_values[MY_ROWS][THREADS];
    __shared__ Vector<int, 2> kept_places[MY_ROWS][THREADS];
    float runner_up[MY_ROWS];
#pragma unroll
    for (int i = 0; i < MY_ROWS; i++) {
        runner_up[i] = infinity();
        kept_values[i][threadIdx.x] = {runner_up[i], runner_up[i]};
        kept_places[i][threadIdx.x] = {-1, -1};
    }
    // Always ~15. As a constant it would be loaded anew for each of a tile's 64 values.
    unsigned high_bits = ~15u | unsigned(size) >> 31;
    auto keep_lowest = [&](int first, const float(&values)[MY_ROWS][MY_COLUMNS]) {
        float lowest[MY_ROWS], second[MY_ROWS];
#pragma unroll
        for (int j = 0; j < MY_COLUMNS; j++)
#pragma unroll
            for (int i = 0; i < MY_ROWS; i++) {
                float tagged = __uint_as_float((__float_as_uint(values[i][j]) & high_bits) | j);
                second[i] = j ? min(second[i], max(lowest[i], tagged)) : float(infinity());
                lowest[i] = j ? min(lowest[i], tagged) : tagged;
            }
#pragma unroll
        for (int i = 0; i < MY_ROWS; i++) {
            if (untagged(lowest[i]) >= runner_up[i]) continue;
            Vector<float, 2>& my_values = kept_values[i][threadIdx.x];
            Vector<int, 2>& my_places = kept_places[i][threadIdx.x];
            Lowest<float, 2> kept;
#pragma unroll
            for (int r = 0; r < 2; r++)
                kept.values[r] = my_values.at[r], kept.places[r] = my_places.at[r];
            auto insert = [&](float tagged) {
                return kept.insert(untagged(tagged), my_place(first, column_of(tagged)));
            };
            float left_out = insert(lowest[i]);
            insert(second[i]);
            my_values = {kept.values[0], kept.values[1]};
            my_places = {kept.places[0], kept.places[1]};
            // Whatever the second displaced is above it, as are this tile's other values.
            runner_up[i] = min(runner_up[i], min(left_out, untagged(second[i])));
            // An exact 0 turns subnormal with its column, and the minimum flushes that away.
            if (lowest[i] == 0 || second[i] == 0) runner_up[i] = -FAR;
        }
    };
    for_each_tile(PACKED, tasks, share, exact ? BOUND : ESTIMATE, keep_lowest);

    __shared__ float half_runners_up[2][SIDE];
#pragma unroll
    for (int i = 0; i < MY_ROWS; i++) {
        float lowest = group_min(runner_up[i], 4);
        if (lane_number() % 4 == 0) half_runners_up[warp_column() / 64][my_line(i)] = lowest;
    }
    __syncthreads();
    int line = threadIdx.x;
    if (line >= share.rows) return;

    Lowest<float, CANDIDATES> merged;
    float others = min(half_runners_up[0][line], half_runners_up[1][line]);
#pragma unroll 1
    for (int sharer = 0; sharer < 8; sharer++) {
        int thread = (line / 32 * 2 + sharer / 4) * WARP + line % 8 * 4 + sharer % 4;
        Vector<float, 2> values = kept_values[line % 32 / 8][thread];
        Vector<int, 2> places = kept_places[line % 32 / 8][thread];
#pragma unroll
        for (int r = 0; r < 2; r++) others = min(others, merged.insert(values.at[r], places.at[r]));
    }
    i64 slot = tensor_slot(share, share.split, line, size);
    Vector<float, CANDIDATES> values;
    Vector<int, CANDIDATES> places;
#pragma unroll
    for (int r = 0; r < CANDIDATES; r++)
        values.at[r] = merged.values[r], places.at[r] = merged.places[r];
    reinterpret_cast<Vector<float, CANDIDATES>*>(slot_values)[slot] = values;
    reinterpret_cast<Vector<int, CANDIDATES>*>(slot_places)[slot] = places;
    runners_up[slot] = others;
}
