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

extern "C" __global__ void settle(const real* rows, int m, const int* selected, const real* centers,
                                  int first_label, int d, int slots, const real* slot_distances,
                                  const int* slot_centers, const real* runners_up, real* distances,
                                  i64* labels, int* close_calls) {
    Selection selection(selected, m);
    int position = int(thread_number()), row = 0;
    bool close_call = false;
    if (position < selection.count) {
        row = selection.row(position);
        const real* x = rows + i64(row) * d;
        real best = distances[row];
        i64 label = labels ? labels[row] : 0;

        // The most promising slot goes first, since it usually rules out the others.
        int favourite = 0;
        for (int s = 1; s < slots; s++)
            if (slot_distances[i64(s) * m + position] < slot_distances[i64(favourite) * m + position])
                favourite = s;
        for (int turn = 0; turn < slots; turn++) {
            i64 slot = i64((favourite + turn) % slots) * m + position;
            if (slot_distances[slot] > best) continue;
            int center = slot_centers[slot];
            const real* c = centers + i64(center) * d;
            real distance = runners_up ? direct_distance(x, c, d) : slot_distances[slot];
            if (distance == 0 && differs(x, c, d)) distance = SMALLEST_NORMAL;
            if (distance < best || (distance == best && first_label + center < label)) {
                best = distance;
                label = first_label + center;
            }
        }
        distances[row] = best;
        if (labels) labels[row] = label;
        for (int s = 0; runners_up && s < slots; s++)
            close_call |= runners_up[i64(s) * m + position] <= best;
    }
    if (runners_up) append_if(close_call, row, close_calls);
}
