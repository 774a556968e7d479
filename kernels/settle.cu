// Merges a tile kernel's slots into each row's distance and label. One thread per row.
//
// Slots from the direct tile hold distances. Slots from the tensor tile hold lower bounds, and
// `runners_up` a bound for all other centers behind that slot: every slot that could win is
// measured here, and a row that a runner-up could still win is listed in `close_calls`.
#include "common.cuh"

// The direct tile's sum, bit for bit.
__device__ inline real direct_distance(const real* row, const real* center, int d) {
    constexpr int WIDTH = 16 / sizeof(real);
    real sum = 0;
    int column = 0;
    if ((reinterpret_cast<u64>(row) | reinterpret_cast<u64>(center)) % 16 == 0) {
#pragma unroll 4
        for (; column + WIDTH <= d; column += WIDTH) {
            auto x = *reinterpret_cast<const Vector<real, WIDTH>*>(row + column);
            auto c = *reinterpret_cast<const Vector<real, WIDTH>*>(center + column);
#pragma unroll
            for (int i = 0; i < WIDTH; i++) sum = fma(x.at[i] - c.at[i], x.at[i] - c.at[i], sum);
        }
    }
    for (; column < d; column++)
        sum = fma(row[column] - center[column], row[column] - center[column], sum);
    return sum;
}

// `side`, `blocks` and `most_splits` are the tile kernel's, and a split fills `sharers` slots.
extern "C" __global__ void settle(const real* rows, int m, const int* selected, const real* centers,
                                  int first_label, int d, int side, int blocks, int most_splits,
                                  int sharers, const real* slot_distances, const int* slot_centers,
                                  const real* runners_up, real* distances, i64* labels,
                                  int* close_calls) {
    Share share({selected, m}, side, 0, blocks, most_splits);
    int position = int(thread_number()), slots = share.splits * sharers, row = 0;
    bool close_call = false;
    if (position < share.count) {
        row = share.row(position);
        const real* x = rows + i64(row) * d;
        real best = distances[row];
        i64 label = labels ? labels[row] : 0;
        auto slot = [&](int s) { return i64(s) * share.count + position; };
        auto measure = [&](int s) {
            if (slot_distances[slot(s)] > best) return;
            int center = slot_centers[slot(s)];
            const real* c = centers + i64(center) * d;
            real distance = runners_up ? direct_distance(x, c, d) : slot_distances[slot(s)];
            if (distance == 0 && differs(x, c, d)) distance = SMALLEST_NORMAL;
            if (distance < best || (distance == best && first_label + center < label)) {
                best = distance;
                label = first_label + center;
            }
        };

        // The most promising slot goes first, since it usually rules out the others. No load in
        // either scan waits for another, and the lanes of a warp measure at the same time.
        int favourite = 0;
        real lowest = infinity(), runner_up = infinity();
#pragma unroll 8
        for (int s = 0; s < slots; s++) {
            real value = slot_distances[slot(s)];
            if (value < lowest) favourite = s;
            lowest = min(lowest, value);
            if (runners_up) runner_up = min(runner_up, runners_up[slot(s)]);
        }
        measure(favourite);
        for (int first = 0; first < slots; first += WARP) {
            unsigned open = 0;
#pragma unroll 8
            for (int s = first; s < min(first + WARP, slots); s++)
                open |= unsigned(slot_distances[slot(s)] <= best && s != favourite) << s % WARP;
            for (; open; open &= open - 1) measure(first + __ffs(open) - 1);
        }
        distances[row] = best;
        if (labels) labels[row] = label;
        close_call = runner_up <= best;
    }
    if (runners_up) append_if(close_call, row, close_calls);
}
