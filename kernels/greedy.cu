// Steps through a pool of scored candidates, picking one center from each `trials` live ones.
//
// Each pick depends on the last, and reads only some hundred pairs, so one block runs and its time
// is that of loads that wait for one another. A round scores enough candidates for a whole pick,
// LANES lanes each, live or not. Every warp then finds the same best one, and all threads apply it.
#include "common.cuh"

constexpr int THREADS = 1024, LANES = 16, ROUND = THREADS / LANES;
constexpr int IN_FLIGHT = 4;  // Pairs whose loads a lane waits for together.

// `out` gets the number of picks, the number of candidates that they used up, the potential that
// is left, and then each pick's row in the sample.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
    pick_greedily(const i64* members, const real* radii, int pool, const int* starts,
                  const int* rows, const real* pair_distances, const double* weights,
                  real* distances, int trials, int own_term, int most, double potential,
                  double stop_at, double* out) {
    __shared__ double gains[ROUND];
    __shared__ i64 scores[ROUND];  // Their bits, which order as they do, or -1 if not live.
    int group = threadIdx.x / LANES, lane = lane_number();
    int picks = 0, used = 0;
    while (picks < most && potential > stop_at) {
        int next = used, missing = trials, best = 0;
        i64 best_score = -1;
        double best_gain = 0;
        while (missing > 0 && next < pool) {
            int candidate = min(next + group, pool - 1), member = int(members[candidate]);
            unsigned begin = starts[candidate], end = starts[candidate + 1];
            real radius = radii[candidate], distance = distances[member];
            double gain = 0, own = 0;
            for (begin += threadIdx.x % LANES; begin < end; begin += IN_FLIGHT * LANES) {
                int row[IN_FLIGHT];
                real before[IN_FLIGHT], after[IN_FLIGHT];
                double weight[IN_FLIGHT];
#pragma unroll
                for (int i = 0; i < IN_FLIGHT; i++) {
                    unsigned pair = min(begin + i * LANES, end - 1);
                    row[i] = rows[pair], after[i] = pair_distances[pair];
                    before[i] = distances[row[i]], weight[i] = weights ? weights[row[i]] : 1.0;
                }
#pragma unroll
                for (int i = 0; i < IN_FLIGHT; i++)
                    if (begin + i * LANES < end && after[i] < before[i]) {
                        double saved = double(before[i]) - after[i];
                        (row[i] == member ? own : gain) += weight[i] * saved;
                    }
            }
            gain = group_sum(gain, LANES);
            own = group_sum(own, LANES);
            if (threadIdx.x % LANES == 0) {
                bool live = next + group < pool && distance >= radius;
                gains[group] = gain + own;
                scores[group] = live ? __double_as_longlong(own_term ? gain + own : gain) : -1;
            }
            __syncthreads();

            for (int first = 0; first < ROUND && missing > 0; first += WARP) {
                i64 score = scores[first + lane];
                unsigned alive = __ballot_sync(ALL_LANES, score >= 0);
                bool tried = score >= 0 && __popc(alive & ((1u << lane) - 1)) < missing;
                unsigned tried_lanes = __ballot_sync(ALL_LANES, tried);
                i64 top = group_max(tried ? score : -1);
                int first_top = __ffs(__ballot_sync(ALL_LANES, tried && score == top)) - 1;
                if (top > best_score) {
                    best_score = top;
                    best_gain = gains[first + first_top];
                    best = next + first_top;
                }
                missing -= __popc(tried_lanes);
                next += missing > 0 ? WARP : WARP - __clz(tried_lanes);
            }
            __syncthreads();
        }
        if (missing > 0) break;

        for (i64 pair = i64(starts[best]) + threadIdx.x; pair < starts[best + 1]; pair += THREADS)
            distances[rows[pair]] = min(distances[rows[pair]], pair_distances[pair]);
        if (threadIdx.x == 0) out[3 + picks] = double(members[best]);
        potential -= best_gain;
        used = next;
        picks++;
        __syncthreads();
    }
    if (threadIdx.x != 0) return;
    out[0] = picks;
    out[1] = used;
    out[2] = potential;
}
