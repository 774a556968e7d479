// Metropolis-Hastings chains, one warp each.
//
// Chain c's candidates are order[offsets[c] .. offsets[c + 1]), last step first. The warp looks at
// 32 steps at once, and a ballot finds the next one that the current state accepts.
#include "common.cuh"

constexpr int UNMOVED = -1, AT_ZERO = -2, NOT_FINITE = -3;

// A chain with `full_length` candidates starts at its first draw; a shorter one at a dummy state
// of ratio `ceiling`. The winner's row and index go to `centers` and `center_indices`. A chain
// without one gets `placeholder` as its center.
extern "C" __global__ void run_chains(const int* order, const int* offsets, int chains,
                                      int full_length, const real* distances, const real* bounds,
                                      const double* tests, double slope, double base,
                                      double ceiling, const real* rows, const i64* indices, int d,
                                      const real* placeholder, real* centers, i64* center_indices,
                                      int* winners) {
    i64 chain = warp_number();
    if (chain >= chains) return;
    int lane = lane_number(), begin = offsets[chain], end = offsets[chain + 1];
    double state = ceiling;
    int winner = UNMOVED;
    bool finite = true;
    for (int top = end; top > begin; top -= WARP) {
        bool present = top - 1 - lane >= begin;
        int candidate = present ? order[top - 1 - lane] : 0;
        double ratio = 0, test = 0;
        if (present) {
            finite &= distances[candidate] < infinity();
            ratio = distances[candidate] / (slope > 0 ? slope * bounds[candidate] + base : base);
            test = tests[candidate];
        }
        bool forced = lane == 0 && top == end && end - begin == full_length;
        int taken = -1;
        while (unsigned moves = __ballot_sync(
                   ALL_LANES, present && lane > taken && (forced || ratio > test * state))) {
            taken = __ffs(moves) - 1;
            state = __shfl_sync(ALL_LANES, ratio, taken);
            winner = __shfl_sync(ALL_LANES, candidate, taken);
        }
    }
    if (winner >= 0 && state == 0) winner = AT_ZERO;
    if (!__all_sync(ALL_LANES, finite)) winner = NOT_FINITE;

    const real* row = winner >= 0 ? rows + i64(winner) * d : placeholder;
    for (int column = lane; column < d; column += WARP) centers[chain * d + column] = row[column];
    if (lane != 0) return;
    winners[chain] = winner;
    if (winner >= 0) center_indices[chain] = indices[winner];
}
